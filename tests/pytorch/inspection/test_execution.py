"""Unusual ways to write a model work or are refused by name, and leave the model unchanged."""

import copy
import warnings

import accelerate
import peft
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils import checkpoint as checkpointing
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import bendlab as bl

LOSSES = pytest.mark.parametrize("loss", [None, torch.sum], ids=["forward", "backward"])


def build_mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))


def make_inputs():
    return torch.randn(20, 4, generator=torch.Generator().manual_seed(1))


class Wrapper(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.layers = build_mlp()
        self.run = run

    def forward(self, x):
        return self.run(self.layers, x)


def inspect_and_check_state(model, batches, loss):
    state = copy.deepcopy(model.state_dict())
    flags = [parameter.requires_grad for parameter in model.parameters()]
    report = bl.inspect(model, batches, loss=loss)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert [parameter.requires_grad for parameter in model.parameters()] == flags
    assert all(parameter.grad is None for parameter in model.parameters())
    assert "apply" not in vars(checkpointing.CheckpointFunction)
    return report


def assert_matches_plain_model(report, loss):
    expected = bl.inspect(build_mlp(), make_inputs(), loss=loss)
    assert [site.activity for site in report.sites] == [site.activity for site in expected.sites]
    assert [site.gradient for site in report.sites] == pytest.approx(
        [site.gradient for site in expected.sites]
    )


def compute_force(layers, x):
    x.requires_grad_(True)
    energy = layers(x)
    return torch.autograd.grad(energy.sum(), x, create_graph=True)[0] + energy


def compute_force_in_grad_mode(layers, x):
    with torch.enable_grad():
        return compute_force(layers, x.detach())


def compute_saliency(layers, x):
    x = x.clone().requires_grad_()
    y = layers(x)
    y.sum().backward(retain_graph=True)
    return y * x.grad


@LOSSES
@pytest.mark.parametrize("run", [compute_force, compute_force_in_grad_mode, compute_saliency])
def test_forward_pass_can_differentiate(run, loss):
    x = make_inputs()
    report = inspect_and_check_state(Wrapper(run), x, loss)
    expected = bl.inspect(build_mlp(), x)
    assert [site.activity for site in report.sites] == [site.activity for site in expected.sites]
    assert not x.requires_grad


def test_gradient_of_parameters_in_forward_pass_needs_a_loss():
    def add_gradient_penalty(layers, x):
        y = layers(x)
        return y + torch.autograd.grad(y.sum(), layers[0].weight, create_graph=True)[0].sum()

    model = Wrapper(add_gradient_penalty)
    with pytest.raises(bl.InputError, match="Pass a loss"):
        bl.inspect(model, make_inputs())
    assert len(inspect_and_check_state(model, make_inputs(), torch.sum).sites) == 2


@LOSSES
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("is_sequential", [False, True])
def test_checkpointed_model_matches_plain_model(is_sequential, is_reentrant, is_frozen, loss):
    def run_checkpointed(layers, x):
        if is_sequential:
            return checkpoint_sequential(layers[1:], 2, layers[0](x), use_reentrant=is_reentrant)
        return checkpoint(layers[1:], layers[0](x), use_reentrant=is_reentrant)

    model = Wrapper(run_checkpointed).requires_grad_(not is_frozen)
    assert_matches_plain_model(inspect_and_check_state(model, make_inputs(), loss), loss)


def test_checkpoint_recomputes_again_after_inspection():
    model = Wrapper(lambda layers, x: checkpoint(layers, x, use_reentrant=False))
    bl.inspect(model, make_inputs(), loss=torch.sum)
    calls = []
    model.layers[0].register_forward_pre_hook(lambda *args: calls.append(args))
    model(make_inputs()).sum().backward()
    assert len(calls) == 2


@LOSSES
def test_forward_pass_can_register_gradient_hooks(loss):
    def record_gradient(layers, x):
        features = layers[:2](x)
        features.register_hook(lambda gradient: None)
        features.retain_grad()
        return layers[2:](features)

    report = inspect_and_check_state(Wrapper(record_gradient), make_inputs(), loss)
    assert_matches_plain_model(report, loss)
    with pytest.raises(RuntimeError, match="require"):
        make_inputs().register_hook(print)


class ThreeInputModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = build_mlp()

    def forward(self, first, second, third, scale=1):
        return scale * self.layers(first + second - third)


@LOSSES
@pytest.mark.parametrize(
    "wrap_batch", [tuple, list, lambda batch: [batch], lambda batch: [(batch,)]]
)
def test_tuple_holds_inputs_of_model(wrap_batch, loss):
    x = make_inputs()
    batches = wrap_batch((x, torch.zeros_like(x), torch.zeros_like(x)))
    assert_matches_plain_model(inspect_and_check_state(ThreeInputModel(), batches, loss), loss)


def test_item_after_inputs_is_the_targets():
    x = make_inputs()
    targets = torch.ones(20, 1)
    report = bl.inspect(ThreeInputModel(), (x, 0 * x, 0 * x, targets), loss=F.mse_loss)
    expected = bl.inspect(build_mlp(), [(x, targets)], loss=F.mse_loss)
    assert report.sites[0].gradient == pytest.approx(expected.sites[0].gradient)


def test_model_can_unpack_its_one_input():
    x = make_inputs()
    model = Wrapper(lambda layers, inputs: layers(sum(inputs)))
    assert_matches_plain_model(bl.inspect(model, ((x, 0 * x, 0 * x), torch.ones(20))), None)


def test_tuple_that_does_not_fit_model_is_refused():
    x = make_inputs()
    for model, batch in ((ThreeInputModel(), x), (build_mlp(), (x, x[:, 0], x[:, 1]))):
        with pytest.raises(bl.InputError, match="call=lambda"):
            bl.inspect(model, batch)


@LOSSES
def test_static_quantization_is_refused(loss):
    quantization = torch.ao.quantization
    model = nn.Sequential(quantization.QuantStub(), *build_mlp(), quantization.DeQuantStub()).eval()
    model.qconfig = quantization.default_qconfig
    with warnings.catch_warnings(action="ignore"):  # PyTorch deprecates this API.
        model = quantization.prepare(model)
        model(make_inputs())
        model = quantization.convert(model)
    with pytest.raises(bl.InputError, match="statically quantized"):
        bl.inspect(model, make_inputs(), loss=loss)


def add_device_hooks(model):
    return accelerate.dispatch_model(model, {"": "cpu"}, force_hooks=True)


def add_adapter(model):
    return peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["0", "2"]))


def add_weight_norm(model):
    parametrizations.weight_norm(model[4])
    return model


def add_pruning_mask(model):
    prune.identity(model[2], "weight")
    return model


def add_backward_hooks(model):
    model[2].register_full_backward_hook(lambda *args: None)
    return model


@LOSSES
@pytest.mark.parametrize(
    "transform",
    [add_device_hooks, add_adapter, add_weight_norm, add_pruning_mask, add_backward_hooks],
)
def test_transformed_model_matches_plain_model(transform, loss):
    model = transform(build_mlp())
    expected = model(make_inputs())
    assert_matches_plain_model(inspect_and_check_state(model, make_inputs(), loss), loss)
    assert torch.equal(model(make_inputs()), expected)


@LOSSES
def test_offloaded_model_is_refused(loss):
    model = accelerate.cpu_offload(build_mlp(), torch.device("cpu"))
    with pytest.raises(bl.InputError, match="device_map"):
        bl.inspect(model, make_inputs(), loss=loss)
