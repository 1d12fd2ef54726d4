"""The sizes of values, the structure, the data and the loss, against direct computation."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import astuple
from torch import nn

import bendlab as bl
from bendlab.pytorch.inspection.sampling import SAMPLE_SIZE, ValueSample, build_histogram


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


class ResidualBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.Linear(1, 1)
        self.last = nn.Linear(4, 4)
        self.first = nn.Linear(4, 4)
        self.norm = nn.LayerNorm(4)

    def forward(self, x):
        return x + self.last(self.first(self.norm(x)).relu())


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.ReLU(inplace=True), nn.SiLU(inplace=True)])
def test_value_statistics_are_exact_for_small_data(activation):
    model = nn.Sequential(nn.Linear(4, 8), activation)
    x = torch.randn(100, 4)
    z = model[0](x).detach()
    y = activation(z.clone())
    report = bl.inspect(model, x)
    (site,) = report.sites
    expected = np.array([y.square().mean().sqrt(), y.abs().max(), y.var(0).mean().sqrt()])
    assert [site.rms, site.max_magnitude, site.variation] == pytest.approx(expected, 1e-5)
    output = report.output
    assert [output.rms, output.max_magnitude, output.variation] == pytest.approx(expected, 1e-5)
    assert site.input_rms == pytest.approx(z.square().mean().item() ** 0.5, 1e-5)
    assert site.input_histogram.counts == np.histogram(z, site.input_histogram.edges)[0].tolist()
    assert report.layers[0].rms == pytest.approx(site.input_rms)
    assert sum(site.input_histogram.counts) == z.numel()
    assert (site.module, output.last_site, output.last_module) == ("1", 0, "1")


@pytest.mark.parametrize(
    "activation", [nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.Sigmoid(), nn.Tanh()]
)
def test_activity_of_smooth_function_matches_autograd(activation):
    z = torch.linspace(-20, 20, 200_000, dtype=torch.float64, requires_grad=True)
    (slopes,) = torch.autograd.grad(activation(z).sum(), z)
    expected = (slopes.abs() >= 1e-3).view(-1, 100).double().mean(0)
    assert bl.inspect(activation, z.detach().view(-1, 100)).sites[0].activity == expected.tolist()


@pytest.mark.parametrize("batch_size", [1, 8])
def test_variation_of_large_images_is_estimated_across_samples(batch_size):
    offsets = 100 * torch.rand(1, 8, 64, 64) + 10
    x = offsets + 0.5 * torch.randn(32, 8, 64, 64)
    assert bl.inspect(nn.ReLU(), x.split(batch_size)).output.variation == pytest.approx(0.5, 0.03)
    assert bl.inspect(nn.ReLU(), offsets.expand_as(x).split(batch_size)).sites[0].variation == 0


def test_sample_is_bounded_and_uniform_over_batches_and_units():
    sample = ValueSample()
    for batch_index in range(400):
        sample.add(torch.arange(4.0).repeat(250, 1) + 4 * (batch_index // 100))
    values = sample.fetch_values()
    assert SAMPLE_SIZE / 2 <= len(values) <= SAMPLE_SIZE
    assert np.bincount(values.astype(int)) / len(values) == pytest.approx([1 / 16] * 16, 0.15)


@pytest.mark.parametrize(
    "values", [[0.0], [3.0, 3.0], [1e-300, 2e-300], [-1e300, 1e300], [1, 1 + 1e-8], [1, 1 + 1e-15]]
)
def test_histogram_counts_every_value_of_any_range(values):
    histogram = build_histogram(np.array([*values, np.nan]))
    assert (sum(histogram.counts), histogram.non_finite_count) == (len(values), 1)


def test_gradient_histogram_counts_zeros_apart():
    x = torch.tensor([[-1.0, 1, 1, 1]])
    scales = torch.tensor([1, 1e-6, -1e-6, 100])
    report = bl.inspect(nn.ReLU(), x, loss=lambda y: (y * scales).sum())
    histogram = report.sites[0].gradient_histogram
    assert (histogram.zero_count, histogram.counts[0], histogram.counts[-1]) == (1, 2, 1)
    assert [histogram.edges[0], histogram.edges[-1]] == pytest.approx([-6, 2], abs=0.01)


def test_structure_and_parameter_order_follow_the_forward_pass():
    report = bl.inspect(nn.Sequential(ResidualBlock(), ResidualBlock()), torch.randn(5, 4))
    assert astuple(report.traits) == (4, 2, 2, False, False, [], False)
    modules = [entry.name.removesuffix(".weight") for entry in report.parameters[::2]]
    assert modules[:3] == ["0.norm", "0.first", "0.last"]
    assert [entry.use_index for entry in report.parameters] == [*range(12), *[None] * 4]
    assert not any(entry.is_frozen for entry in report.parameters)


def test_classification_loss_and_data_are_described():
    model = nn.Sequential(nn.Linear(4, 5), nn.Softmax(1))
    x = torch.randn(6, 4).repeat(2, 1)
    labels = torch.tensor([0, 0, 0, 0, 0, 0, 1, 1, 2, 2, -100, -100])
    report = bl.inspect(model, (x, labels), loss=nn.CrossEntropyLoss(), label="step 3")
    accuracy = (model(x).argmax(1) == labels).sum().item() / 10
    expected = ("cross_entropy", True, "softmax", "1", 5, True, False, accuracy)
    assert astuple(report.loss_statistics) == expected
    assert astuple(report.targets)[-3:] == (10, 3, 0.6)
    assert astuple(report.inputs)[-3:] == (12, 6, 1 / 6)
    assert (report.label, report.sites, report.output.width) == ("step 3", [], 5)
    assert report.samples == 12


@pytest.mark.filterwarnings("ignore:Using a target size")
def test_broadcast_regression_loss_is_recorded():
    batch = (torch.randn(6, 4), torch.randn(6))
    assert bl.inspect(nn.Linear(4, 1), batch, loss=F.mse_loss).loss_statistics.is_broadcast
    report = bl.inspect(nn.Linear(4, 1), batch, loss=lambda y, t: 2 * F.mse_loss(y[:, 0], t))
    assert not (report.loss_statistics.is_broadcast or report.loss_statistics.is_mean)


def test_only_untrained_batch_norm_uses_batch_statistics():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU()).eval()
    model[0].bias.data.fill_(-50)
    x = torch.randn(64, 4)
    report = bl.inspect(model, x, loss=torch.sum)
    assert (report.traits.batch_statistics, report.sites[0].silent) == (["1"], [])
    assert report.loss == pytest.approx(copy.deepcopy(model).train()(x).sum().item())
    assert (model[1].training, model[1].track_running_stats) == (False, True)
    assert not model[1].running_mean.any()
    assert bl.inspect(model, x[:1]).traits.batch_statistics == []

    model.train()(x)
    report = bl.inspect(model, x, loss=torch.sum)
    assert (report.traits.batch_statistics, report.traits.has_trained_norms) == ([], True)
    assert report.loss == pytest.approx(model.eval()(x).sum().item())


@pytest.mark.parametrize("options", [{"label": 3}, {"gradients": "yes"}])
def test_invalid_option_is_named(options):
    with pytest.raises(bl.InputError, match=next(iter(options))):
        bl.inspect(nn.ReLU(), torch.ones(2, 2), **options)
