"""A unit is silent if it is flat on every sample, and dead only if its bounds prove that."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

import bendlab as bl


@pytest.fixture(autouse=True)
def seed_and_disable_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def disable_units(layer, *units, bias=-1.0):
    """Zero the filters of `units`. The others get a positive bias, so that they are not silent."""
    layer.bias.fill_(0.5)
    layer.weight[list(units)] = 0
    layer.bias[list(units)] = bias
    return layer


class EightSiteModel(nn.Module):
    """Every axis has size 8, so that the unit axis cannot be inferred from a shape."""

    def __init__(self):
        super().__init__()
        self.conv = disable_units(nn.Conv2d(8, 8, 3, padding=1), 1)
        self.conv_act = nn.ReLU()
        self.mix = nn.Conv2d(8, 8, 1)
        self.norm = disable_units(nn.BatchNorm2d(8), 2)
        self.norm_act = nn.ReLU()
        self.tokens = disable_units(nn.Linear(8, 8), 3)
        self.token_act = nn.ReLU()
        self.plain = disable_units(nn.Linear(8, 8), 4)
        self.first = disable_units(nn.Linear(8, 8), 5)
        self.second = disable_units(nn.Linear(8, 8), 6, 0)
        self.shared = nn.ReLU()
        self.inner = disable_units(nn.Linear(8, 8), 7)
        self.in_place = nn.ReLU(inplace=True)
        self.head = disable_units(nn.Linear(8, 8))
        self.healthy = nn.ReLU()

    def forward(self, x):
        x = self.norm_act(self.norm(self.mix(self.conv_act(self.conv(x)) + x))) + x
        x = (x - x.mean(0)).mean(3).transpose(1, 2) * 20
        x = x + self.token_act(self.tokens(x))
        x = x + F.relu(self.plain(x))
        x = x + self.shared(self.first(x))
        x = x + self.shared(self.second(x))
        x = x + self.in_place(self.inner(x))
        return self.healthy(self.head(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_dead_units_are_reported_at_each_of_eight_sites(dtype):
    report = bl.inspect(EightSiteModel().to(dtype), torch.randn(32, 8, 8, 8).split(8))
    assert [(site.name, site.dead) for site in report.sites] == [
        ("conv_act", [1]),
        ("norm_act", [2]),
        ("token_act", [3]),
        ("relu", [4]),
        ("shared#1", [5]),
        ("shared#2", [0, 6]),
        ("in_place", [7]),
        ("healthy", []),
    ]
    assert all(site.silent == site.dead for site in report.sites)
    assert report.findings[0].title == "8 units are dead"


class TransformedLayer(nn.Module):
    def __init__(self, layer, transform):
        super().__init__()
        self.layer = layer
        self.transform = transform

    def forward(self, x):
        return self.transform(self.layer(x)).relu()


def build_transposed_convolution():
    layer = nn.ConvTranspose2d(6, 6, 2, stride=2, groups=2)
    layer.bias.fill_(0.5)[2] = -1
    layer.weight[:3, 2] = 0
    return layer


def build_pruned_layer():
    layer = disable_units(nn.Linear(6, 6))
    layer.bias[2] = 0
    mask = torch.ones(6, 6)
    mask[2] = 0
    return prune.custom_from_mask(layer, "weight", mask)


def build_layer(spatial_rank, unit_count=6):
    """Build a linear layer or a pointwise convolution whose unit 2 is dead."""
    if spatial_rank == 0:
        return disable_units(nn.Linear(6, unit_count), 2)
    convolution_class = [nn.Conv1d, nn.Conv2d, nn.Conv3d][spatial_rank - 1]
    return disable_units(convolution_class(6, unit_count, kernel_size=1), 2)


@pytest.mark.parametrize(
    ("layer_factory", "transform", "ndim"),
    [
        (lambda: build_layer(1), lambda z: z, 3),
        (lambda: build_layer(2), lambda z: z, 3),
        (lambda: build_layer(3), lambda z: z, 5),
        (lambda: build_layer(0), lambda z: z, 4),
        (build_transposed_convolution, lambda z: z, 4),
        (build_pruned_layer, lambda z: z, 3),
        (lambda: build_layer(2), lambda z: z.contiguous(memory_format=torch.channels_last), 4),
        (lambda: build_layer(2), lambda z: z.permute(0, 2, 3, 1), 4),
        (lambda: build_layer(2), lambda z: z.flatten(2).transpose(1, 2).contiguous(), 4),
        (lambda: build_layer(2), lambda z: F.max_pool2d(z, 2), 4),
        (lambda: build_layer(2), lambda z: F.adaptive_avg_pool2d(z, 1).flatten(1), 4),
        (lambda: build_layer(2), lambda z: z.mean((2, 3)), 4),
        (lambda: build_layer(2), lambda z: F.dropout2d(z, training=False) * 2 - 0.1, 4),
        (lambda: build_layer(0), lambda z: z.mT.reshape(6, 6, 2, 3), 3),
        (lambda: build_layer(0), lambda z: z[:, 0], 3),
        (lambda: build_layer(1, 12), lambda z: z.chunk(2, 1)[0], 3),
        (lambda: build_layer(1), lambda z: torch.cat([z[:, :1], z[:, 1:]], 1), 3),
    ],
)
def test_unit_axis_is_propagated_from_source_layer(layer_factory, transform, ndim):
    report = bl.inspect(
        TransformedLayer(layer_factory(), transform), list(3 * torch.randn(8, *[6] * ndim))
    )
    site = report.sites[-1]
    assert (site.units, site.silent, site.dead, report.unseen) == (6, [2], [2], [])


def test_large_negative_bias_is_no_proof_for_unbounded_input():
    model = nn.Sequential(disable_units(nn.Linear(4, 4)), nn.ReLU())
    model[0].bias[1] = -1e4
    (site,) = bl.inspect(model, torch.randn(99, 4)).sites
    assert (site.silent, site.dead) == ([1], [])


@pytest.mark.parametrize(
    ("previous_layer", "weights", "critical_bias"),
    [
        (nn.Sigmoid(), [1, 2, -3, 0], -3),
        (nn.Tanh(), [1, 2, -3, 0], -6),
        (nn.ReLU6(), [1, 2, -3, 0], -18),
        (nn.ReLU(), [-1, -2, -3, -4], 0),
        (nn.LayerNorm(4), [2, 2, 0, 0], -4),
        (nn.RMSNorm(4), [3, 4, 0, 0], -10),
    ],
)
def test_bounded_input_proves_dead_unit_below_critical_bias(previous_layer, weights, critical_bias):
    layer = nn.Linear(4, 2)
    layer.weight[:] = torch.tensor(weights)
    layer.bias[:] = torch.tensor([critical_bias - 0.01, critical_bias + 0.01])
    x = torch.rand(5, 4) + torch.tensor([0, 0, 2, 0])
    site = bl.inspect(nn.Sequential(previous_layer, layer, nn.ReLU()), x).sites[-1]
    assert (site.silent, site.dead) == ([0, 1], [0])


def test_bounds_include_zero_padding():
    """Inside, the input is at least 1 and the unit is off; at a border it is on."""
    layer = nn.Conv1d(1, 1, 3, padding=1, stride=2)
    layer.weight[:] = torch.tensor([0, 0, -1.0])
    layer.bias[:] = 0.5
    model = nn.Sequential(nn.Hardtanh(1, 2), layer, nn.ReLU())
    site = bl.inspect(model, torch.randn(4, 1, 6)).sites[-1]
    assert (site.silent, site.dead) == ([0], [])
    assert model(torch.randn(1, 1, 5)).max() > 0


@pytest.mark.parametrize("seed", range(20))
def test_dead_units_are_zero_on_random_inputs(seed):
    torch.manual_seed(seed)
    layer_factories = [
        nn.ReLU,
        nn.Tanh,
        nn.GELU,
        nn.ReLU6,
        lambda: nn.LayerNorm(5),
        lambda: nn.BatchNorm1d(5),
    ]
    layers = [nn.Linear(5, 5), nn.Sigmoid()]
    for index in torch.randint(len(layer_factories), (4,)):
        layers += [nn.Linear(5, 5), layer_factories[index]()]
    model = nn.Sequential(*layers, nn.Linear(5, 200), nn.ReLU()).eval()
    for weight in model.parameters():
        weight.normal_()
    model[-2].bias.uniform_(-1, 0).mul_(torch.logspace(0, 4, 200))
    dead = bl.inspect(model, torch.zeros(1, 5)).sites[-1].dead
    assert dead
    inputs = torch.randn(4000, 5) * torch.logspace(-1, 3, 4000)[:, None]
    assert not model(inputs)[:, dead].any()


@pytest.mark.parametrize(
    "reduce_features",
    [lambda x: x.amax(1), lambda x: x[..., :2], lambda x: F.max_pool1d(x.mT, 2).mT],
)
def test_norm_ellipsoid_is_dropped_after_reduction_or_slice(reduce_features):
    """Normalized features sum to zero; their maxima, or some of them, do not."""
    norm = nn.LayerNorm(4, elementwise_affine=False)
    layer = nn.Linear(reduce_features(torch.ones(1, 2, 4)).shape[-1], 1)
    layer.weight[:] = 1
    layer.bias[:] = -0.5
    report = bl.inspect(
        layer, torch.zeros(1, 2, 4), call=lambda model, x: model(reduce_features(norm(x))).relu()
    )
    assert (report.sites[0].silent, report.sites[0].dead) == ([0], [])
    assert layer(reduce_features(norm(torch.randn(99, 2, 4)))).max() > 0


def test_weight_clipping_in_forward_keeps_one_site():
    def call_with_weight_clipping(layer, x):
        layer.weight.clamp_(-0.1, 0.1)
        return layer(x).relu()

    assert (
        len(
            bl.inspect(
                nn.Linear(3, 3), [torch.randn(5, 3)] * 4, call=call_with_weight_clipping
            ).sites
        )
        == 1
    )


def test_data_dependent_weights_prevent_proof():
    class Hypernetwork(nn.Module):
        def forward(self, x):
            return F.linear(x, x[:2] * 0).relu()

    (site,) = bl.inspect(Hypernetwork(), torch.randn(5, 3)).sites
    assert (site.silent, site.dead) == ([0, 1], [])


def test_proof_does_not_exceed_recursion_limit():
    model = nn.Sequential(nn.Sigmoid(), *[nn.Linear(1, 1) for _ in range(1200)], nn.ReLU())
    model[-2].bias[:] = -1e6
    assert bl.inspect(model, torch.randn(2, 1)).sites[-1].dead == [0]


def test_vanished_filter_is_reported_but_not_dead():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, bias=False), disable_units(nn.BatchNorm2d(4)), nn.ReLU()
    )
    model[0].weight[1] *= 1e-8
    model[1].bias[1] = -0.2
    (site,) = bl.inspect(model, torch.randn(8, 3, 8, 8)).sites
    assert (site.vanished, site.silent, site.dead) == ([1], [1], [])


@pytest.mark.parametrize("activation", [nn.GELU(), nn.SiLU(), nn.Tanh(), nn.ELU(), nn.Softplus()])
def test_smooth_units_are_classified_by_slope_and_contribution(activation):
    model = nn.Sequential(nn.Linear(4, 8), activation, nn.Linear(8, 3))
    model[0].bias[:2] = torch.tensor([-2.0, -1000.0])
    model[2].weight[:, 2] = 0
    model[0].weight[3] *= 1e-4
    model[2].weight[:, 3] *= 1e4
    (site,) = bl.inspect(model, torch.rand(200, 4)).sites
    assert (site.silent, site.saturated, site.faint) == ([], [1], [2])
    assert site.saturation == pytest.approx(1 - site.active)


def test_gated_unit_is_dead_only_if_both_partial_derivatives_are_zero():
    class GatedBlock(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate = disable_units(nn.Linear(4, 5), 0, 1, bias=0)
            self.up = disable_units(nn.Linear(4, 5), 0, 2, bias=0)
            self.gate.bias[3] = -4

        def forward(self, x):
            return F.silu(self.gate(x)) * self.up(x)

    (site,) = bl.inspect(GatedBlock(), torch.randn(99, 4)).sites
    assert (site.silent, site.dead, site.faint, site.vanished) == ([0], [0], [1, 2], [0, 1, 2])


def test_both_flat_pieces_of_relu6_count_as_silent():
    x = torch.tensor([[-1.0, 7, 7, 0], [7, 9, 3, 0]])
    assert bl.inspect(nn.ReLU6(), x).sites[0].silent == [0, 1, 3]


def test_nan_unit_is_broken_and_not_silent():
    report = bl.inspect(nn.ReLU(), torch.tensor([[torch.nan, -1, 1]]))
    (site,) = report.sites
    assert (site.broken, site.silent, site.mean) == ([0], [1], None)
    assert "NaN" in report.findings[0].title


def test_bfloat16_counts_exactly():
    x = torch.ones(70_001, 3, dtype=torch.bfloat16)
    x[1:, 1] = -1
    x[0, 2] = -1
    (site,) = bl.inspect(nn.ReLU(), x).sites
    assert site.activity == [1, 1 / 70_001, 70_000 / 70_001]


@pytest.mark.parametrize("batch_size", [7, 100, 3000])
def test_silent_unit_curve_is_independent_of_batch_size(batch_size):
    x = torch.randn(3000, 200) - torch.linspace(0, 4, 200)
    report = bl.inspect(nn.ReLU(), x.split(batch_size))
    assert (report.seen[0], report.seen[-1]) == (1, 3000)
    assert report.asleep() == [int((x[:count] <= 0).all(0).sum()) for count in report.seen]


def test_image_counts_as_one_sample():
    model = nn.Sequential(nn.Conv2d(3, 50, 1), nn.ReLU())
    x = torch.randn(40, 3, 2, 2) / 3
    report = bl.inspect(model, x.split(16))
    assert report.samples == 40
    expected = [int((model(x[:count]).amax((0, 2, 3)) == 0).sum()) for count in report.seen]
    assert report.asleep() == expected
