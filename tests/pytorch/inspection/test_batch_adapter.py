"""Each form of batches gives the same report, and an invalid one raises an InputError."""

import copy

import pytest
import torch
import torch._lazy.ts_backend
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bendlab as bl

torch.manual_seed(0)
MODEL = nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 3))
INPUTS = torch.randn(40, 4)
TARGETS = torch.randint(3, (40,))


@pytest.mark.parametrize(
    "batches",
    [
        INPUTS,
        INPUTS.double().numpy(),
        {"input": INPUTS},
        (INPUTS, TARGETS),
        [INPUTS, TARGETS],
        INPUTS.chunk(2),
        [INPUTS[:20], INPUTS[20:]],
        [{"input": INPUTS[:9]}, {"input": INPUTS[9:]}],
        [({"input": INPUTS}, TARGETS)],
        [((INPUTS,), TARGETS)],
        ((INPUTS,), TARGETS),
        (INPUTS, TARGETS.tolist()),
        (INPUTS.numpy(), TARGETS.numpy().astype(str)),
        (INPUTS.numpy()[::-1], TARGETS.numpy()[::-1]),
        TensorDataset(INPUTS, TARGETS),
        DataLoader(TensorDataset(INPUTS), 7),
        DataLoader(TensorDataset(INPUTS, TARGETS), 7, shuffle=True),
    ],
)
def test_batch_forms_give_same_report(batches):
    report = bl.inspect(MODEL, batches)
    assert report.samples == 40
    assert report.sites[0].activity == (MODEL[0](INPUTS) > 0).double().mean(0).tolist()


@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(), F.cross_entropy])
@pytest.mark.parametrize("call", [None, lambda model, batch: model(batch[0])])
def test_loss_receives_targets(loss, call):
    y = MODEL[:2](INPUTS)
    output_gradient = torch.autograd.grad(F.cross_entropy(MODEL[2](y), TARGETS), y)[0].abs()
    (site,) = bl.inspect(MODEL, [(INPUTS, TARGETS)], loss=loss, call=call).sites
    assert site.gradient == pytest.approx(
        (output_gradient[y > 0].sum() / output_gradient.sum()).item()
    )


def test_loss_accepts_mapping_targets_and_inference_tensors():
    expected = bl.inspect(MODEL, (INPUTS, TARGETS), loss=F.cross_entropy)
    with torch.inference_mode():
        batch = (INPUTS.clone(), {"class": TARGETS.numpy()})
        report = bl.inspect(
            MODEL, batch, loss=lambda y, targets: F.cross_entropy(y, targets["class"])
        )
    assert report == expected


def test_report_is_independent_of_device():
    """PyTorch's lazy device cannot be mixed with CPU tensors, like a GPU."""
    torch._lazy.ts_backend.init()
    model = nn.Sequential(*copy.deepcopy(MODEL), nn.GELU(), nn.Linear(3, 3))
    model[0].weight.data[2] = 0
    model[0].bias.data[2] = -1
    cpu_report = bl.inspect(model, (INPUTS, TARGETS), loss=F.cross_entropy)
    lazy_report = bl.inspect(model.to("lazy"), (INPUTS, TARGETS), loss=F.cross_entropy)
    assert lazy_report.sites[0].dead == [2]
    for cpu_site, lazy_site in zip(cpu_report.sites, lazy_report.sites, strict=True):
        assert lazy_site.activity == cpu_site.activity
        assert lazy_site.gradient == pytest.approx(cpu_site.gradient, rel=1e-5)
    with pytest.raises(bl.InputError, match="Move it to the CPU"):
        bl.from_torch(model, INPUTS)


def test_proof_is_independent_of_default_device():
    model = nn.Sequential(nn.Linear(4, 2), nn.Sigmoid(), nn.Linear(2, 2), nn.ReLU())
    model[2].bias.data = torch.tensor([-9.0, 9.0])
    with torch.device("meta"):
        assert bl.inspect(model, INPUTS).sites[1].dead == [0]


@pytest.mark.parametrize(
    ("model", "batches", "options", "message"),
    [
        (torch.relu, INPUTS, {}, "a PyTorch module"),
        (MODEL, "some text", {}, "Expected batches"),
        (MODEL, [], {}, "at least one batch"),
        (MODEL, [(INPUTS, INPUTS, TARGETS)], {}, "call="),
        (MODEL, (INPUTS, INPUTS + 1), {}, "or two batches"),
        (MODEL, INPUTS, {"loss": nn.MSELoss()}, "takes targets"),
        (MODEL, (INPUTS, TARGETS), {"loss": nn.CrossEntropyLoss}, r"loss=CrossEntropyLoss\(\)"),
        (MODEL, INPUTS, {"loss": "mse"}, "a function"),
        (MODEL, INPUTS, {"loss": lambda y: y.sum().item()}, "a tensor"),
        (MODEL, INPUTS, {"loss": lambda y: y.detach().sum()}, "no gradient"),
        (MODEL, INPUTS, {"call": lambda batch: MODEL(batch)}, r"\(model, batch\)"),
        (MODEL, INPUTS[:0], {}, "no samples"),
        (nn.LazyLinear(3), INPUTS, {}, "lazy"),
        (nn.Linear(4, 4, device="meta"), INPUTS, {}, "meta"),
    ],
)
def test_invalid_argument_raises_input_error(model, batches, options, message):
    with pytest.raises(bl.InputError, match=message):
        bl.inspect(model, batches, **options)
