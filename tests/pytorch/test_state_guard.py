"""A model and its data are restored exactly, and no tensor of a batch is retained."""

import copy
import gc
import random
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import bendlab as bl
from bendlab.pytorch.state_guard import guard_batch


class StatefulModel(nn.Module):
    """Mutates its buffers, attributes and weights and the random state, even in eval mode."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(9, 4, max_norm=0.1)
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU())
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("last", torch.zeros(4))
        self.count = 0
        self.should_raise = False

    def forward(self, ids):
        self.calls += 1
        self.count += 1
        self.body[0].bias.data.add_(1)
        self.body[1].bias.data = torch.ones(4)
        noise = torch.rand(4) + random.random() + np.random.rand()  # noqa: NPY002
        y = self.body(self.embed(ids) + noise)
        self.last = y.detach()[0]
        self.cache = self.last
        if self.should_raise:
            raise KeyError("raised by the model")
        return y


def capture_state(model):
    return {
        "values": {name: value.tolist() for name, value in model.state_dict().items()},
        "tensors": [id(tensor) for tensor in (*model.parameters(), *model.buffers())],
        "grads": [
            (weight.requires_grad, weight.grad is None or weight.grad.tolist())
            for weight in model.parameters()
        ],
        "modes": [module.training for module in model.modules()],
        "attributes": [
            {
                name: len(value) if isinstance(value, dict) else repr(value)
                for name, value in vars(module).items()
            }
            for module in model.modules()
        ],
        "random": (torch.get_rng_state().tolist(), random.getstate()),
        "numpy": repr(np.random.get_state()[1:3]),  # noqa: NPY002
        "autograd": (torch.is_grad_enabled(), torch.overrides.has_torch_function([model.calls])),
    }


@pytest.mark.parametrize("loss", [None, torch.sum])
@pytest.mark.parametrize("should_raise", [False, True])
def test_model_state_is_restored(loss, should_raise):
    model = StatefulModel()
    model.should_raise = should_raise
    model.body[2].eval()
    model.body[0].weight.grad = torch.ones(4, 4)
    model.body[1].weight.requires_grad_(False)
    model.body.register_forward_hook(lambda *_: None)
    original = capture_state(model)
    if should_raise:
        with pytest.raises(KeyError, match="raised by the model"):
            bl.inspect(model, torch.arange(9), loss=loss)
    else:
        assert bl.inspect(model, [torch.arange(9)] * 2, loss=loss).samples == 18
    assert capture_state(model) == original


@pytest.mark.parametrize("loss", [None, torch.sum])
@pytest.mark.parametrize("call", [None, lambda model, batch: model(batch["input"])])
def test_batch_is_restored_after_in_place_first_layer(loss, call):
    model = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.ReLU())
    data = torch.randn(12, 4)
    original = data.clone()
    batches = [{"input": data[:8]}, {"input": data[4:]}]
    report = bl.inspect(model, batches, loss=loss, call=call)
    assert data.equal(original)
    assert not data.requires_grad
    model[0].inplace = False
    assert report == bl.inspect(model, [original[:8], original[4:]], loss=loss)


def test_batch_is_restored_after_exception():
    data = -torch.ones(3, 5)
    with pytest.raises(RuntimeError, match="shapes"):
        bl.inspect(nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4)), data[:2])
    assert data.equal(-torch.ones(3, 5))


def test_only_written_tensors_are_copied(monkeypatch):
    copied_shapes = []
    original_clone = torch.Tensor.clone

    def record_clone(tensor):
        copied_shapes.append(tensor.shape)
        return original_clone(tensor)

    monkeypatch.setattr(torch.Tensor, "clone", record_clone)
    inputs = torch.randn(100, 4)
    targets = torch.zeros(100)
    with guard_batch((inputs[:8], targets[:8])) as before_write:
        for written in (torch.randn(8, 4), inputs[0], inputs[1]):
            before_write(written)
    assert copied_shapes == [(8, 4)]


def test_from_torch_restores_stateful_module():
    class CountingLinear(nn.Linear):
        def forward(self, x):
            self.calls += 1
            self.weight.data.clamp_(-0.01, 0.01)
            self.last = x
            return super().forward(x)

    model = CountingLinear(2, 2)
    model.register_buffer("calls", torch.zeros(()))
    original = capture_state(model)
    assert np.abs(bl.from_torch(model).layers[0].weight).max() == pytest.approx(0.01)
    assert capture_state(model) == original


def test_statistics_use_eval_mode():
    model = nn.Sequential(nn.Linear(4, 9), nn.BatchNorm1d(9), nn.Dropout(0.9), nn.ReLU())
    x = torch.randn(50, 4) + 3
    model(x)  # An untrained batch norm would use the statistics of the batch.
    expected = (copy.deepcopy(model).eval()(x) > 0).double().mean(0)
    assert bl.inspect(model, x).sites[0].activity == expected.tolist()


def test_pending_backward_pass_is_unaffected():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU())
    x = torch.randn(8, 4)
    loss = model(x).sum()
    expected = torch.autograd.grad(loss, model[0].weight, retain_graph=True)[0]
    bl.inspect(model, x, loss=torch.sum)
    loss.backward()
    assert model[0].weight.grad.equal(expected)


def test_data_loader_generator_is_restored():
    generator = torch.Generator().manual_seed(0)
    loader = torch.utils.data.DataLoader(torch.randn(9, 4), 3, shuffle=True, generator=generator)
    original = generator.get_state()
    bl.inspect(nn.ReLU(), loader)
    assert generator.get_state().equal(original)


def test_tracing_does_not_change_model_output():
    model = nn.Sequential(nn.Linear(4, 8), nn.SiLU(True), nn.GLU(), nn.PReLU(), nn.ReLU(True))
    x = torch.randn(8, 4)
    outputs = []
    bl.inspect(model, x, call=lambda model, x: outputs.append(model(x)))
    assert outputs[0].equal(model(x))


@pytest.mark.parametrize("loss", [None, torch.sum])
def test_tensors_are_released_before_next_batch(loss):
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 4), nn.ReLU(True))
    storage_references = []
    live_storage_counts = []
    for layer in model:
        layer.register_forward_hook(
            lambda _, __, y: storage_references.append(weakref.ref(y.untyped_storage()))
        )

    def generate_batches():
        for _ in range(5):
            live_storage_counts.append(
                sum(reference() is not None for reference in storage_references)
            )
            yield torch.randn(8, 4)

    gc.disable()
    try:
        bl.inspect(model, generate_batches(), loss=loss)
    finally:
        gc.enable()
    assert live_storage_counts == [0] * 5


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_frozen_model_gradients_are_measured_in_any_grad_mode(context):
    model = nn.Sequential(nn.Linear(4, 9), nn.ReLU(True), nn.Linear(9, 2))
    x = torch.randn(50, 3, 4)
    expected = bl.inspect(model, x, loss=torch.sum).sites[0].gradient
    with context():
        report = bl.inspect(model.requires_grad_(False), x.clone(), loss=torch.sum)
    assert 0 < report.sites[0].gradient == expected < 1
