import copy
import json
import logging
import math
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import _get_current_function_mode_stack
from torch.utils.checkpoint import checkpoint

import bendlab as bl
from bendlab.pytorch.inspection.collector import SiteCollector
from bendlab.pytorch.inspection.tracer import ActivationTracer

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


class Snake(nn.Module):
    def forward(self, z):
        return z + torch.sin(z) ** 2


class Network(nn.Module):
    def __init__(self, use_reentrant=None):
        super().__init__()
        self.use_reentrant = use_reentrant
        self.stem = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True))
        self.block = nn.Sequential(
            nn.Linear(16, 16), nn.GELU(), nn.Dropout(0.2), nn.Linear(16, 16), Snake()
        )
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        x = self.stem(x)
        if self.use_reentrant is None:
            return self.head(self.block(x))
        return self.head(checkpoint(self.block, x, use_reentrant=self.use_reentrant))


def create_mlp():
    return nn.Sequential(
        nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 3)
    )


def create_cnn():
    return nn.Sequential(
        nn.Unflatten(1, (2, 2, 2)),
        nn.Conv2d(2, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 8, 3, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32, 3),
    )


def create_transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(
        nn.Unflatten(1, (2, 4)),
        nn.Linear(4, 8),
        nn.TransformerEncoder(layer, 2),
        nn.Flatten(),
        nn.Linear(16, 3),
    )


def draw_batch(size=32):
    inputs = torch.randn(size, 8)
    return inputs, inputs[:, :3].argmax(1)


def run_step(model, optimizer, size=32):
    inputs, targets = draw_batch(size)
    optimizer.zero_grad()
    F.cross_entropy(model(inputs), targets).backward()
    optimizer.step()


def run_accumulated_step(model, optimizer):
    optimizer.zero_grad()
    for _ in range(2):
        inputs, targets = draw_batch()
        (F.cross_entropy(model(inputs), targets) / 2).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    optimizer.step()


def run_closure_step(model, optimizer):
    def compute_loss():
        inputs, targets = draw_batch()
        optimizer.zero_grad()
        loss = F.cross_entropy(model.head(model.block(model.stem(inputs))), targets)
        loss.backward()
        return loss

    optimizer.step(closure=compute_loss)


def run_validated_step(model, optimizer):
    model.eval()
    with torch.no_grad():
        output = model(draw_batch(100)[0])
    model(draw_batch(100)[0])
    model.train()
    run_step(model, optimizer)
    return output


def run_autocast_step(model, optimizer):
    inputs, targets = draw_batch()
    optimizer.zero_grad()
    with torch.autocast("cpu"):
        loss = F.cross_entropy(model(inputs), targets)
    loss.backward()
    optimizer.step()


def run_training(create_model, step_function, is_monitored, wrap=lambda model: model):
    torch.manual_seed(0)
    model = create_model()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    wrapped = wrap(model)
    with bl.monitor_training(model, optimizer, 3) if is_monitored else nullcontext() as history:
        outputs = [step_function(wrapped, optimizer) for _ in range(7)]
    assert_no_hooks(model, optimizer)
    tensors = [*model.state_dict().values(), torch.get_rng_state()]
    return tensors + [output for output in outputs if output is not None], history


def assert_no_hooks(model, optimizer):
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert not optimizer._optimizer_step_pre_hooks
    assert not optimizer._optimizer_step_post_hooks
    assert not _get_current_function_mode_stack()


def assert_identical(tensors, expected_tensors):
    for tensor, expected in zip(tensors, expected_tensors, strict=True):
        assert torch.equal(tensor, expected)


def get_gradient_norms(report):
    return [item.gradient_norm for item in (*report.sites, *report.parameters)]


@pytest.mark.parametrize(
    ("create_model", "step_function", "sample_count"),
    [
        (Network, run_step, 32),
        (Network, run_accumulated_step, 64),
        (Network, run_closure_step, 32),
        (Network, run_autocast_step, 32),
        (Network, run_validated_step, 32),
        (create_transformer, run_validated_step, 64),
        (create_cnn, run_step, 32),
    ],
)
def test_run_is_unchanged(create_model, step_function, sample_count):
    expected, _ = run_training(create_model, step_function, False)
    tensors, history = run_training(create_model, step_function, True)
    assert_identical(tensors, expected)
    assert history.steps == [0, 3, 6]
    for observation in history.observations:
        assert observation.report.samples == sample_count
        assert {site.gradient_state for site in observation.report.sites} == {"finite"}


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_gives_same_run_and_statistics(use_reentrant):
    expected, _ = run_training(lambda: Network(use_reentrant), run_step, False)
    tensors, history = run_training(lambda: Network(use_reentrant), run_step, True)
    assert_identical(tensors, expected)
    _, plain = run_training(Network, run_step, True)
    for step in (0, 3):
        report = history.get_report(step)
        assert [site.values for site in report.sites] == [32, 32, 32]
        expected_norms = get_gradient_norms(plain.get_report(step))
        assert get_gradient_norms(report) == pytest.approx(expected_norms, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("is_in_place", [False, True])
def test_compiled_model_is_compiled_once(is_in_place):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    def compile_model(model):
        torch.compiler.reset()
        if not is_in_place:
            return torch.compile(model, backend=record_graph, fullgraph=True)
        model.compile(backend=record_graph, fullgraph=True)
        return model

    expected, plain = run_training(Network, run_step, True)
    tensors, history = run_training(Network, run_step, True, compile_model)
    assert_identical(tensors, expected)
    assert len(graphs) == 1
    assert history.to_metrics() == pytest.approx(plain.to_metrics(), rel=1e-4, abs=1e-6)


def test_metrics_match_autograd():
    model = create_mlp()
    original = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    inputs, targets = draw_batch(300)
    records = []
    with bl.monitor_training(model, optimizer, log=lambda *args: records.append(args)):
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
    z = original[:3](inputs)
    loss = F.cross_entropy(original[3:](z), targets)
    z_gradient, weight_gradient = torch.autograd.grad(loss, [z, original[0].weight])
    scores = z.relu().mean(0) / z.relu().mean()
    expected = {
        "loss": loss,
        "sites/3/gradient_norm": z_gradient.norm(),
        "sites/3/dormant_fraction": (scores <= 0.025).float().mean(),
        "sites/3/silent_fraction": (scores == 0).float().mean(),
        "parameters/0.weight/gradient_norm": weight_gradient.norm(),
        "parameters/0.weight/update_ratio": 0.1
        * weight_gradient.norm()
        / original[0].weight.norm(),
    }
    ((metrics, step),) = records
    assert step == 0
    assert all(type(value) is float for value in metrics.values())
    for name, value in expected.items():
        assert metrics[name] == pytest.approx(value.item(), rel=1e-3), name


@pytest.mark.parametrize("form", ["quotient", "in_place", "sum"])
def test_loss_is_mean_of_loss_function(form):
    model = create_mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    inputs, targets = draw_batch()
    expected = F.cross_entropy(model(inputs), targets).item()
    with bl.monitor_training(model, optimizer) as history:
        loss = F.cross_entropy(model(inputs), targets, reduction="sum" if form == "sum" else "mean")
        (loss.div_(32) if form == "in_place" else loss / 32).backward()
        optimizer.step()
    assert history.get_report().loss == pytest.approx(expected)


def create_scaled_step(scaler):
    def run_scaled_step(model, optimizer):
        inputs, targets = draw_batch()
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = F.cross_entropy(model(inputs), targets)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    return run_scaled_step


def test_scaler_is_divided_out_and_overflow_is_no_fault():
    def run_scaled(scale, is_monitored=True):
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        return *run_training(create_mlp, create_scaled_step(scaler), is_monitored), scaler

    _, plain = run_training(create_mlp, run_step, True)
    report = run_scaled(1024.0)[1].get_report(0)
    assert report.loss == pytest.approx(plain.get_report(0).loss, rel=0.01)
    expected_norms = get_gradient_norms(plain.get_report(0))
    assert get_gradient_norms(report) == pytest.approx(expected_norms, rel=0.05)

    tensors, history, scaler = run_scaled(2.0**21)
    assert scaler.get_scale() < 2**21
    assert_identical(tensors, run_scaled(2.0**21, is_monitored=False)[0])
    assert history.steps
    assert not history.findings


def test_run_that_scaler_skips_forever_is_reported():
    model = create_mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    run_scaled_step = create_scaled_step(torch.amp.GradScaler("cpu", init_scale=1024.0))
    with bl.monitor_training(model, optimizer, 20) as history:
        for step in range(50):
            if step == 12:
                model[2].weight.data[0, 0] = math.nan
            run_scaled_step(model, optimizer)
    finding = history.findings[0]
    assert (finding.kind, finding.step, finding.location) == ("non_finite", 12, "2.weight")
    assert_no_hooks(model, optimizer)


@pytest.mark.parametrize(
    ("create_model", "batch_size"),
    [(create_mlp, 32), (create_mlp, 2), (create_cnn, 32), (create_transformer, 32)],
)
def test_healthy_run_is_quiet(create_model, batch_size, caplog):
    model = create_model()
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    with bl.monitor_training(model, optimizer, 25) as history:
        for _ in range(151):
            run_step(model, optimizer, batch_size)
    assert history.steps == list(range(0, 151, 25))
    assert not history.findings
    assert not caplog.records


@pytest.mark.parametrize("batch_size", [8, 64])
def test_high_learning_rate_is_dated_and_announced_once(batch_size, caplog):
    model = create_mlp()
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    with caplog.at_level(logging.WARNING), bl.monitor_training(model, optimizer, 10) as history:
        for step in range(120):
            optimizer.param_groups[0]["lr"] = 3.0 if 41 <= step < 60 else 0.005
            run_step(model, optimizer, batch_size)
    assert history.findings[0].step == 50
    assert all("initialize_weights" not in finding.code for finding in history.findings)
    for finding in history.findings:
        assert sum(finding.format_headline() in message for message in caplog.messages) == 1


@pytest.mark.parametrize(("batch_size", "interval"), [(4, 70), (32, 70), (32, 1)])
def test_silenced_layer_is_dated_at_any_batch_size(batch_size, interval):
    model = create_mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with bl.monitor_training(model, optimizer, interval) as history:
        for step in range(70 + 256 // batch_size):
            if step == 70:
                model[2].bias.data[2:] = -100
            run_step(model, optimizer, batch_size)
    (finding,) = [finding for finding in history.findings if finding.kind == "silent_units"]
    assert (finding.step, finding.site) == (70, "3")


@pytest.mark.parametrize("is_function", [False, True])
def test_late_or_enclosing_compilation_leaves_run_unchanged(is_function):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    expected, _ = run_training(Network, run_step, False)
    torch.manual_seed(0)
    torch.compiler.reset()
    model = Network()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    warning = (
        pytest.warns(RuntimeWarning, match="no training pass") if is_function else nullcontext()
    )
    with warning, bl.monitor_training(model, optimizer, 3) as history:
        compiled = torch.compile(
            (lambda x: model(x)) if is_function else model, backend=record_graph
        )
        for _ in range(7):
            run_step(compiled, optimizer)
    assert_identical([*model.state_dict().values(), torch.get_rng_state()], expected)
    assert len(graphs) <= 2
    assert history.steps[-2:] == ([] if is_function else [3, 6])


def test_site_that_one_sample_switches_off_is_no_fault():
    model = nn.Sequential(nn.Linear(8, 2, bias=False), nn.ReLU(), nn.Linear(2, 3))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with bl.monitor_training(model, optimizer, 2) as history:
        for _ in range(30):
            run_step(model, optimizer, 1)
    assert any(item.report.sites[0].active == 0 for item in history.observations)
    assert not history.findings


def test_fully_silent_site_is_logged_at_once():
    model = create_mlp()
    model[0].bias.data[:] = -100
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    records = []
    with bl.monitor_training(model, optimizer, log=lambda metrics, step: records.append(metrics)):
        run_step(model, optimizer)
    assert records[0]["sites/1/silent_fraction"] == 1


def test_fused_optimizer_with_scaler_is_unchanged():
    def run_scaled(is_monitored):
        torch.manual_seed(0)
        model = create_mlp()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        run_scaled_step = create_scaled_step(torch.amp.GradScaler("cpu", init_scale=2.0**22))
        with bl.monitor_training(model, optimizer, 3) if is_monitored else nullcontext() as history:
            for _ in range(10):
                run_scaled_step(model, optimizer)
        return list(model.parameters()), history

    tensors, history = run_scaled(True)
    assert_identical(tensors, run_scaled(False)[0])
    assert history.steps[0] > 0
    assert history.steps[-1] == 9
    assert not history.findings


def test_detached_layer_is_located():
    model = Network()
    model.block.register_forward_hook(lambda module, args, output: output.detach())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with bl.monitor_training(model, optimizer) as history:
        run_step(model, optimizer)
    assert history.findings[0].kind == "no_gradient"
    assert "detach" in history.findings[0].text


def test_no_module_hook_remains_between_observations():
    model = Network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with bl.monitor_training(model, optimizer):
        run_step(model, optimizer, 256)
        assert not any(module._forward_pre_hooks for module in model.modules())
        assert not _get_current_function_mode_stack()


def test_exception_removes_hooks_and_keeps_history():
    model = create_mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):  # noqa: SIM117
        with bl.monitor_training(model, optimizer, 1) as history:
            run_step(model, optimizer)
            model(torch.zeros(2, 5))
    assert_no_hooks(model, optimizer)
    assert history.steps == [0]
    assert json.loads(history.path.read_text().splitlines()[1])["step"] == 0


@pytest.mark.parametrize(
    ("owner", "name"), [(SiteCollector, "measure_site"), (ActivationTracer, "_register_output")]
)
def test_monitor_failure_warns_and_leaves_run_unchanged(owner, name, monkeypatch):
    def raise_error(*args):
        raise ZeroDivisionError

    def create_model():
        return nn.Sequential(nn.Dropout(0.2), Network())

    expected, _ = run_training(create_model, run_step, False)
    monkeypatch.setattr(owner, name, raise_error)
    with pytest.warns(RuntimeWarning, match="stopped at step 0: ZeroDivisionError"):
        tensors, _ = run_training(create_model, run_step, True)
    assert_identical(tensors, expected)


def test_failing_logger_warns_once():
    model = create_mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    monitor = bl.monitor_training(
        model, optimizer, 1, log=lambda metrics, step: 1 / 0, start_step=5
    )
    with pytest.warns(RuntimeWarning, match="log raised") as records, monitor as history:
        run_step(model, optimizer)
        run_step(model, optimizer)
    assert len(records) == 1
    assert history.steps == [5, 6]


def test_default_paths_are_distinct():
    assert len({run_training(create_mlp, run_step, True)[1].path for _ in range(2)}) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interval": 0}, "interval"),
        ({"log": 3}, "log"),
        ({"path": 3}, "path"),
        ({"optimizer": None}, "optimizer"),
        ({"model": nn.Linear(1, 1)}, "holds none"),
    ],
)
def test_invalid_argument_is_rejected(options, message):
    model = create_mlp()
    arguments = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), 0.1), **options}
    with pytest.raises(bl.InputError, match=message), bl.monitor_training(**arguments):
        pass
