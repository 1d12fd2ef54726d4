from itertools import islice

import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.data.synthetic import generate_classification_data
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.training import Hyperparameters, checkpoints
from bendlab.engine.training.comparison import Comparison
from bendlab.engine.training.training_data import prepare_training_data

POINTS = np.random.default_rng(0).normal(size=(60, 2))
TARGETS = POINTS[:, 0] * POINTS[:, 1]
NETWORK = bl.mlp([2, 8, 8, 1], bias_std=0.3)


def find_silent_units(network):
    x = POINTS.T
    units = set()
    for index, layer in enumerate(network.layers[:-1]):
        x = np.maximum(layer.weight @ x + layer.bias[:, None], 0)
        units |= {(index, int(unit)) for unit in np.flatnonzero(~x.any(axis=1))}
    return units


@pytest.fixture(scope="module")
def run_with_silent_units():
    return bl.train(NETWORK, POINTS, TARGETS, 30, optimizer="adam", learning_rate=0.3, batch_size=5)


@pytest.mark.parametrize("scale", [False, True])
def test_every_epoch_is_reproduced_from_few_checkpoints(monkeypatch, scale):
    monkeypatch.setattr(checkpoints, "MAX_CHECKPOINTS", 6)
    run = bl.train(NETWORK, POINTS, TARGETS, 0, optimizer="adam", batch_size=7, scale=scale)
    networks = [run.network]
    run.advance(70, lambda run: networks.append(run.network))
    assert len(run._store.checkpoints) <= 6
    assert [run.at(epoch) for epoch in range(71)] == networks
    expected = [np.mean((network(POINTS)[:, 0] - TARGETS) ** 2) for network in networks]
    assert run.losses == pytest.approx(expected, rel=1e-9)


def test_abandoned_epoch_does_not_affect_run():
    points = np.tile(POINTS, (40, 1))
    run = bl.train(NETWORK, points, points[:, 0], 0, learning_rate=0.001, batch_size=1)
    list(islice(run.train_epoch(), 2))
    assert run.epochs == 0
    uninterrupted = bl.train(NETWORK, points, points[:, 0], 1, learning_rate=0.001, batch_size=1)
    assert run.advance(1).network == uninterrupted.network


def test_branch_shares_history_and_leaves_parent_unchanged(run_with_silent_units):
    assert run_with_silent_units.branch(10).advance(20).network == run_with_silent_units.network
    branch = run_with_silent_units.branch(3, learning_rate=0.01).advance(27)
    assert branch.at(2) == run_with_silent_units.at(2)
    assert branch.losses[:4].tolist() == run_with_silent_units.losses[:4].tolist()
    assert branch.losses[-1] < run_with_silent_units.losses[-1]
    assert run_with_silent_units.settings.learning_rate == 0.3


def test_many_branches_evict_oldest_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_CHECKPOINTS", 6)
    run = bl.train(NETWORK, POINTS, TARGETS, 1)
    for _ in range(20):
        run = run.branch(learning_rate=0.01).advance(2)
    assert len(run._store.checkpoints) <= 6
    with pytest.raises(bl.InputError, match=f"from {run.first_epoch} to 41"):
        run.at(0)


def test_silence_events_match_every_epoch_and_have_a_cause(run_with_silent_units):
    for epoch in range(31):
        reported = {
            event[:2]
            for event in run_with_silent_units.silences
            if event.epoch <= epoch < (event.until or 99)
        }
        assert reported == find_silent_units(run_with_silent_units.at(epoch))
        assert run_with_silent_units.silent_counts[epoch] == len(reported)
    events = [event for event in run_with_silent_units.silences if event.epoch]
    assert len(events) > 3
    for silence in events:
        step = run_with_silent_units.cause(silence)
        assert silence[:2] in find_silent_units(step.after) - find_silent_units(step.before)
        assert len(step.rows) == 5


def test_cause_is_one_update_on_its_rows():
    run = bl.train(NETWORK, POINTS, TARGETS, 3, learning_rate=0.25, batch_size=5)
    step = run.cause(next(event for event in run.silences if event.epoch))
    repeated = bl.train(step.before, POINTS[step.rows], TARGETS[step.rows], 1, learning_rate=0.25)
    assert np.allclose(repeated.network(POINTS), step.after(POINTS))


@pytest.mark.parametrize(("activation", "count"), [("relu", 1), ("gelu", 0), ("sigmoid", 0)])
@pytest.mark.parametrize("gated", [False, True])
def test_underflowed_slope_is_not_silent(activation, count, gated):
    weight = np.eye(2)
    bias = [0, -1e4]
    gate = {"gate": weight, "gate_bias": bias} if gated else {}
    network = bl.Network([bl.Residual([bl.Layer(weight, bias, activation=activation, **gate)])])
    assert bl.train(network, POINTS, POINTS, 0).silent_counts.tolist() == [count]


def test_revive_activates_units_and_preserves_outputs(run_with_silent_units):
    revived = run_with_silent_units.revive()
    assert find_silent_units(run_with_silent_units.network)
    assert not find_silent_units(revived.network)
    assert np.allclose(revived.network(POINTS), run_with_silent_units.network(POINTS))
    assert (
        revived.branch(learning_rate=0.01).advance(60).losses[-1]
        < run_with_silent_units.losses[-1] / 3
    )


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("network", "options", "advice"),
    [
        (bl.mlp([2, 4, 2, 1], "tanh"), {"learning_rate": 1, "batch_size": 1}, "rate of 0.1"),
        (bl.mlp([2, 1]), {"learning_rate": 1, "batch_size": 1}, "rate of 0.1"),
        (bl.mlp([2, 4, 1], "tanh"), {"learning_rate": 0.3, "l2": 10}, "rate × L2"),
        (NETWORK, {"learning_rate": 1e300}, "step 1 of epoch 1"),
    ],
)
def test_divergence_stops_at_last_finite_loss(network, options, advice, scale):
    run = bl.train(network, POINTS, TARGETS, 500, scale=scale, **options)
    assert run.diverged is True
    assert advice in run.divergence
    assert np.isfinite(run.losses).all()
    assert run.at(run.epochs) == run.network
    error = (run.network(POINTS)[:, 0] - TARGETS) / np.sqrt(60)
    assert error @ error == pytest.approx(run.losses[-1])
    assert not run.branch(0, learning_rate=0.01, l2=0).advance(3).diverged


@pytest.mark.parametrize("features", [[], [bl.Features(["x", "y"])]])
def test_scaled_training_is_invariant_to_data_units(features):
    network = bl.Network([*features, *bl.mlp([2, 6, 1], "silu", gated=True, gain=0.5).layers])
    reference = bl.train(network, POINTS, TARGETS, 20, scale=True)
    points = POINTS * [1e-6, 3e4] + [0, 2e6]
    run = bl.train(network, points, TARGETS * 1e5 + 7e6, 20, scale=True)
    assert np.allclose((run.network(points) - 7e6) / 1e5, reference.network(POINTS), atol=1e-7)
    assert run.losses == pytest.approx(reference.losses * 1e10, rel=1e-6)


def test_class_names_are_preserved_and_test_data_is_not_trained_on():
    names = np.array(["b", "c", "a"])[(POINTS > 0).sum(axis=1)].tolist()
    network = bl.mlp([2, 8, 3])
    run = bl.train(network, POINTS, names, 150, "cross_entropy", "adam", test=(-POINTS, names))
    assert [run.classes[index] for index in run.network(POINTS).argmax(axis=1)] == names
    assert run.network == bl.train(network, POINTS, names, 150, "cross_entropy", "adam").network
    assert run.test_losses[-1] > 1 > run.losses[-1]


def test_single_point_with_single_class_trains():
    run = bl.train(NETWORK, [[3, 0]], ["only"], 50, "cross_entropy", scale=True)
    assert run.losses[-1] < run.losses[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": TARGETS[1:]}, "one for each point"),
        ({"targets": POINTS}, r"shape \(60, 1\)"),
        ({"targets": TARGETS * np.nan}, "finite"),
        ({"targets": ["a"] * 60}, "cross_entropy"),
        ({"targets": [*"abc"] * 20, "loss": "cross_entropy"}, "3 outputs"),
        ({"loss": "cross_entropy"}, "between 0 and 1"),
        ({"loss": "cross_entropy", "network": bl.mlp([2, 3])}, "class numbers from 0 to 2"),
        ({"points": np.zeros((0, 2))}, "one or more"),
        ({"loss": "hinge"}, "hinge"),
        ({"optimizer": "lion"}, "lion"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": 10**9}, "at most"),
        ({"network": bl.mlp([2, 3, 1], "log(z)")}, "undefined"),
        ({"network": bl.Network([bl.Features(["x"])])}, "weights to train"),
    ],
)
def test_invalid_argument_error_names_cause(arguments, message):
    with pytest.raises(bl.InputError, match=message):
        bl.train(**{"network": NETWORK, "points": POINTS, "targets": TARGETS} | arguments)


def test_comparison_matches_standalone_runs():
    factories = {
        "ReLU": lambda seed: bl.mlp([2, 4, 1], seed=seed),
        "SwiGLU": lambda seed: bl.mlp([2, 4, 1], "silu", gated=True, seed=seed),
    }
    data = generate_classification_data("xor", 40)
    examples = data.points, data.targets
    comparison = Comparison(
        prepare_training_data(NETWORK, examples, "cross_entropy", scale=True),
        factories,
        Hyperparameters(),
        5,
        seed_count=2,
    )
    list(islice(comparison.run_variants(), 7))
    run_to_completion(comparison.run_variants())
    assert [variant.parameter_count for variant in comparison.variants] == [17, 29]
    standalone = bl.train(factories["SwiGLU"](1), *examples, 5, "cross_entropy", seed=1, scale=True)
    assert comparison.variants[1].losses[1].tolist() == standalone.losses.tolist()


def test_progress_must_be_callable():
    with pytest.raises(bl.InputError, match="progress to be a function"):
        bl.train(bl.mlp([2, 1]), [[0, 1]], [1], progress=True)
