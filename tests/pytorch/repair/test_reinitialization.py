"""Reinitialized units leave the outputs unchanged, fire, and learn."""

import copy

import pytest
import torch
from repair_models import (
    CASES,
    UNSUPPORTED_CASES,
    assert_state_equal,
    build_clusters,
    build_mlp,
    copy_state,
    silence_units,
    train_model,
)
from tiny_models import VOCABULARY_SIZE, build_tiny_model
from torch import nn, optim

import bendlab as bl
from bendlab import reinitialize_units


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def count_inactive_units(model, inputs):
    return sum(len(site.silent) + len(site.saturated) for site in bl.inspect(model, inputs).sites)


@pytest.mark.parametrize("case", CASES)
def test_outputs_are_preserved_and_units_fire(case):
    build_case, unit_count = CASES[case]
    model, inputs = build_case()
    expected = model.eval()(inputs)
    summary = reinitialize_units(model, inputs.split(12))
    assert summary.title == f"Reinitialized {unit_count} units."
    torch.testing.assert_close(model(inputs), expected, rtol=1e-4, atol=1e-5)
    assert count_inactive_units(model, inputs) == 0


@pytest.mark.parametrize("case", UNSUPPORTED_CASES)
def test_unsupported_units_are_named_and_unchanged(case):
    build_case, reason = UNSUPPORTED_CASES[case]
    model, inputs = build_case()
    state = copy_state(model)
    (part,) = reinitialize_units(model, inputs).skipped
    assert part.units == (1, 4)
    assert reason in part.reason
    assert_state_equal(model, state)


def test_layer_norm_units_get_a_new_gain_and_shift():
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.ReLU(), nn.Linear(8, 2))
    silence_units(model[1], [3])
    inputs = torch.randn(256, 4)
    expected = model(inputs)
    assert reinitialize_units(model, inputs).units == {"2": [3]}
    torch.testing.assert_close(model(inputs), expected)
    assert count_inactive_units(model, inputs) == 0


def test_unit_that_fires_with_batch_statistics_is_skipped():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    inputs = torch.randn(256, 4)
    expected = model(inputs)
    model[1].running_mean[2] = 100
    (part,) = reinitialize_units(model, inputs).skipped
    assert part == ("2", "the units fire in training mode, with batch statistics", (2,))
    torch.testing.assert_close(model(inputs), expected)


def test_conv1d_units_of_gpt2_fire_again():
    model = build_tiny_model("gpt2")
    silence_units(model.h[0].mlp.c_fc, [3, 5])
    batch = {"input_ids": torch.randint(1, VOCABULARY_SIZE, (8, 16))}
    expected = model(**batch)[0]
    assert reinitialize_units(model, batch).units == {"h.0.mlp.act": [3, 5]}
    torch.testing.assert_close(model(**batch)[0], expected)
    assert count_inactive_units(model, batch) == 0


def test_model_recovers_from_a_large_learning_rate():
    inputs, labels = build_clusters()
    model = build_mlp(depth=3)
    optimizer = optim.Adam(model.parameters(), 0.5)
    train_model(model, optimizer, inputs, labels, 60)
    optimizer.param_groups[0]["lr"] = 3e-3
    control = copy.deepcopy((model, optimizer))
    reinitialize_units(model, inputs, optimizer=optimizer)
    assert train_model(*control, inputs, labels, 200) < 0.5
    assert train_model(model, optimizer, inputs, labels, 200) > 0.9


def test_entirely_silent_model_learns():
    inputs, labels = build_clusters()
    model = build_mlp(depth=3)
    for layer in model[:-1:2]:
        silence_units(layer, slice(None))
    assert reinitialize_units(model, inputs).title == "Reinitialized 96 units."
    assert train_model(model, optim.Adam(model.parameters(), 1e-2), inputs, labels, 60) > 0.9


def test_dormant_units_follow_the_score_and_the_tolerance():
    inputs, _ = build_clusters()
    model = build_mlp(depth=1)
    with torch.no_grad():
        model[0].weight[[2, 6]] *= 0.01
        model[0].bias[[2, 6]] *= 0.01
    magnitudes = model[:2](inputs).abs().mean(0)
    expected_units = (magnitudes / magnitudes.mean() <= 0.025).nonzero().flatten().tolist()
    assert expected_units == [2, 6]
    expected = model(inputs).detach()
    state = copy_state(model)

    assert reinitialize_units(model, inputs).units == {}
    summary = reinitialize_units(model, inputs, dormancy_threshold=0.025, tolerance=1e-6)
    assert "above the tolerance" in summary.skipped[0].reason
    assert_state_equal(model, state)
    summary = reinitialize_units(model, inputs, dormancy_threshold=0.025)
    assert summary.units == {"1": expected_units}
    change = (model(inputs).detach() - expected).abs().max() / expected.abs().max()
    assert summary.output_change == pytest.approx(float(change))
    assert summary.output_change < 0.01


OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, 0.01, momentum=0.9, nesterov=True),
    "adam": lambda parameters: optim.Adam(parameters, 0.01),
    "fused_adam": lambda parameters: optim.Adam(parameters, 0.01, fused=True),
    "adamw": lambda parameters: optim.AdamW(parameters, 0.01, weight_decay=0.1, amsgrad=True),
    "rmsprop": lambda parameters: optim.RMSprop(parameters, momentum=0.5, centered=True),
    "adagrad": lambda parameters: optim.Adagrad(parameters, initial_accumulator_value=0.1),
    "adadelta": optim.Adadelta,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_new_weights_update_as_in_a_new_optimizer(name):
    inputs = build_clusters()[0].double()
    model = build_mlp(depth=1).double()
    optimizer = OPTIMIZERS[name](model.parameters())
    train_model(model, optimizer, inputs, build_clusters()[1], 30)
    silence_units(model[0], [1, 4])
    continued, continued_optimizer = copy.deepcopy((model, optimizer))
    assert reinitialize_units(model, inputs, optimizer=optimizer).units == {"1": [1, 4]}
    restarted = copy.deepcopy(model)
    optimizers = [optimizer, continued_optimizer, OPTIMIZERS[name](restarted.parameters())]
    copies = list(zip(*(item.parameters() for item in (model, continued, restarted)), strict=True))
    for step in range(12):
        for parameters in copies:
            gradient = torch.randn_like(parameters[0])
            for parameter in parameters:
                parameter.grad = None if step == 3 else gradient.clone()
        for item in optimizers:
            item.step()

    is_new = torch.zeros(32, dtype=torch.bool)
    is_new[[1, 4]] = True
    masks = [is_new[:, None], is_new, is_new[None], torch.tensor(False)]
    for mask, (actual, old, new) in zip(masks, copies, strict=True):
        torch.testing.assert_close(actual, torch.where(mask, new, old))


def test_frozen_and_unoptimized_weights_are_skipped():
    inputs, _ = build_clusters()
    model = build_mlp(depth=1)
    silence_units(model[0], [1])
    state = copy_state(model)
    summary = reinitialize_units(model, inputs, optimizer=optim.SGD(model[0].parameters()))
    assert summary.skipped == [("1", "2.weight is not in the optimizer", (1,))]
    model[0].requires_grad_(False)
    assert reinitialize_units(model, inputs).skipped == [("1", "0.weight is frozen", (1,))]
    assert_state_equal(model, state)


def test_interrupt_restores_model_and_optimizer():
    inputs, labels = build_clusters()
    model = build_mlp()
    optimizer = optim.Adam(model.parameters())
    train_model(model, optimizer, inputs, labels, 3)
    silence_units(model[0], [1])
    state = copy_state(model)
    optimizer_state = copy.deepcopy(optimizer.state_dict()["state"])

    bias = model[0].bias.detach().numpy()

    def interrupt_after_change(model, batch):
        if bias[1] > -1000:
            raise KeyboardInterrupt
        return model(batch)

    with pytest.raises(KeyboardInterrupt):
        reinitialize_units(model, inputs, optimizer=optimizer, call=interrupt_after_change)
    assert_state_equal(model, state)
    torch.testing.assert_close(optimizer.state_dict()["state"], optimizer_state, rtol=0, atol=0)


def test_invalid_arguments_are_refused():
    model = build_mlp()
    inputs, _ = build_clusters()
    with pytest.raises(bl.InputError, match="state of LBFGS"):
        reinitialize_units(model, inputs, optimizer=optim.LBFGS(model.parameters()))
    with pytest.raises(bl.InputError, match="dormancy_threshold"):
        reinitialize_units(model, inputs, dormancy_threshold=-1)
    with pytest.raises(bl.InputError, match="at least one batch"):
        reinitialize_units(model, iter([]))
    with pytest.raises(bl.InputError, match="without NaN"):
        reinitialize_units(model, inputs * torch.nan)
