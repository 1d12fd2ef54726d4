"""No unit is reported dead if data that passes through Python can activate it."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import bendlab as bl

SMALL_INPUT = torch.full((2, 4), 0.5)
LARGE_INPUT = torch.full((100, 4), 100.0)


class ForwardFunctionModel(nn.Module):
    """`linear` is below zero on inputs in [0, 1], and `zero` is -1 on any input."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.linear = nn.Linear(4, 3)
        self.zero = nn.Linear(4, 3)
        self.relu = nn.ReLU()
        self.head = nn.Sequential(nn.ReLU(), self.linear, nn.ReLU())
        self.register_buffer("scale", torch.ones(()))
        nn.init.constant_(self.linear.weight, 0.1)
        nn.init.constant_(self.linear.bias, -3)
        nn.init.zeros_(self.zero.weight)
        nn.init.constant_(self.zero.bias, -1)

    def forward(self, x):
        return self.function(self, x)


def assert_silent_but_not_dead(model, context=torch.no_grad):
    with context():
        site = bl.inspect(model, SMALL_INPUT.clone()).sites[-1]
        assert model(LARGE_INPUT.clone()).max() > 0
    assert (site.silent, site.dead) == ([0, 1, 2], [])


READERS = {
    "item": lambda x: x.max().item(),
    "float": lambda x: float(x.max()),
    "int": lambda x: int(x.max()),
    "index": lambda x: len(range(x.max().long())),
    "tolist": lambda x: x.tolist()[0][0],
    "numpy": lambda x: float(x.numpy().max()),
    "array": lambda x: float(x.__array__().max()),
    "format": lambda x: float(f"{x.max():.1f}"),
    "bool": lambda x: 100 if x.max() > 1 else 1,
    "equal": lambda x: 1 if torch.equal(x, SMALL_INPUT) else 100,
    "allclose": lambda x: 1 if torch.allclose(x, x.clamp(max=1)) else 100,
    "contains": lambda x: 100 if 100 in x else 1,
    "len": len,
    "shape": lambda x: x.shape[0],
    "size": lambda x: x.size(0),
    "numel": lambda x: x.numel() / 4,
    "iter": lambda x: sum(1 for _ in x),
    "unbind": lambda x: len(x.unbind()),
    "split": lambda x: len(x.split(1)),
    "like": lambda x: len(torch.zeros_like(x)),
}


def branch_after_layer(model, x, read):
    z = model.zero(x)
    if read(x) > 50:
        z = z + 5
    return model.relu(z)


USES = {
    "scale": lambda model, x, read: model.linear(x.sigmoid() * read(x)).relu(),
    "tensor": lambda model, x, read: model.linear(
        x.sigmoid() * torch.tensor(float(read(x)))
    ).relu(),
    "weight": lambda model, x, read: F.linear(
        x.sigmoid(), model.linear.weight * read(x), model.linear.bias
    ).relu(),
    "submodule": lambda model, x, read: model.head(x.sigmoid() * read(x)),
    "threshold": lambda model, x, read: model.zero(x).clamp(min=read(x) / 1000),
    "branch": branch_after_layer,
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("use", USES)
def test_python_value_from_data_prevents_proof(reader, use):
    assert_silent_but_not_dead(
        ForwardFunctionModel(lambda model, x: USES[use](model, x, READERS[reader]))
    )


def test_size_computed_by_tensor_operations_prevents_proof():
    assert_silent_but_not_dead(
        ForwardFunctionModel(
            lambda model, x: model.linear(x.sigmoid() * torch.ones_like(x).sum() / 4).relu()
        )
    )


def test_branch_in_earlier_module_or_hook_prevents_proof():
    def select_input(_, x):
        bounded = x.sigmoid()
        return x if x.max() > 1 else bounded

    first = ForwardFunctionModel(select_input)
    assert_silent_but_not_dead(nn.Sequential(first, first.linear, nn.ReLU()))
    first.linear.register_forward_pre_hook(lambda module, args: select_input(module, *args))
    assert_silent_but_not_dead(nn.Sequential(first.linear, nn.ReLU()))


def test_number_in_batch_prevents_proof():
    class ScaledModel(ForwardFunctionModel):
        def forward(self, x, scale):
            return self.linear(x.sigmoid() * scale).relu()

    site = bl.inspect(ScaledModel(None), {"x": SMALL_INPUT, "scale": 1.0}).sites[-1]
    assert (site.silent, site.dead) == ([0, 1, 2], [])


WRITERS = {
    "data_in_place": lambda model, hidden, x: hidden.data.mul_(x),
    "data_item": lambda model, hidden, x: hidden.data.__setitem__(..., x),
    "data_assignment": lambda model, hidden, x: setattr(hidden, "data", x),
    "detach": lambda model, hidden, x: hidden.detach().copy_(x),
    "out": lambda model, hidden, x: torch.add(hidden, x, out=hidden.data),
    "foreach": lambda model, hidden, x: torch._foreach_add_([x.clone(), hidden.data], [x, x]),
    "numpy": lambda model, hidden, x: hidden.numpy().__iadd__(x.numpy()),
    "weight_in_place": lambda model, hidden, x: model.linear.bias.data.add_(x.mean()),
    "weight_assignment": lambda model, hidden, x: setattr(model.linear.bias, "data", x[0, :3] - 3),
    "buffer": lambda model, hidden, x: model.scale.data.copy_(x.max()),
}


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("writer", WRITERS)
def test_write_through_alias_prevents_proof(writer, context):
    def forward(model, x):
        hidden = x.sigmoid()
        WRITERS[writer](model, hidden, x)
        return model.linear(hidden * model.scale).relu()

    assert_silent_but_not_dead(ForwardFunctionModel(forward), context)


def read_after_site(model, x):
    y = model.linear(x.sigmoid()).relu()
    return y / len(x)


@pytest.mark.parametrize(
    "forward",
    [
        lambda model, x: model.linear(x.sigmoid() * 2).relu(),
        lambda model, x: model.linear(x.sigmoid() * model.scale.item()).relu(),
        lambda model, x: model.linear(x.sigmoid() / model.linear.weight.shape[1]).relu(),
        lambda model, x: model.zero(x.view(x.size(0), -1)).relu(),
        read_after_site,
    ],
)
def test_proof_is_kept_when_no_data_reaches_it_through_python(forward):
    assert bl.inspect(ForwardFunctionModel(forward), [SMALL_INPUT] * 2).sites[-1].dead == [0, 1, 2]


def test_proof_inside_library_module_is_kept_after_escape():
    model = ForwardFunctionModel(lambda model, x: model.head(x[: len(x) - 1]))
    model.head[0] = nn.Sigmoid()
    assert bl.inspect(model, SMALL_INPUT).sites[-1].dead == [0, 1, 2]


def test_size_that_is_assigned_inside_reshape_escapes():
    class ScaledByBatchSize(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 3)
            nn.init.constant_(self.linear.weight, 0.1)
            nn.init.constant_(self.linear.bias, -3)

        def forward(self, x):
            hidden = x.sigmoid().view(row_count := len(x), -1)
            return self.linear(hidden * (row_count / 64)).relu()

    model = ScaledByBatchSize()
    site = bl.inspect(model, torch.zeros(64, 4)).sites[-1]
    assert (site.silent, site.dead) == ([0, 1, 2], [])
    assert model(torch.zeros(2048, 4)).all()
