"""Each implementation of a sparse autoencoder's activation is one site with correct statistics."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import bendlab as bl

LATENT_COUNT = 64
K = 3


class Autoencoder(nn.Module):
    def __init__(self, activation):
        super().__init__()
        torch.manual_seed(0)
        self.encoder_weight = nn.Parameter(torch.randn(4, LATENT_COUNT) / 2)
        self.encoder_bias = nn.Parameter(torch.randn(LATENT_COUNT))
        self.log_threshold = nn.Parameter(torch.randn(LATENT_COUNT) / 2)
        self.decoder = nn.Linear(LATENT_COUNT, 4)
        self.activation = activation

    def encode(self, x):
        return x @ self.encoder_weight + self.encoder_bias

    def activate(self, z):
        return self.activation(z, self.log_threshold.exp())

    def forward(self, x):
        return self.decoder(self.activate(self.encode(x)))


def scatter_after_relu(z, _):
    values, indices = z.relu().topk(K)
    return torch.zeros_like(z).scatter(-1, indices, values)


def scatter_in_place(z, _):
    top = torch.topk(z, k=K, dim=-1)
    result = torch.zeros_like(z)
    result.scatter_(-1, top.indices, F.relu(top.values))
    return result


def scatter_signed_values(z, _):
    values, indices = z.topk(K, sorted=False)
    return z.new_zeros(z.shape).scatter(dim=-1, index=indices, src=values)


def multiply_by_scattered_mask(z, _):
    mask = torch.zeros_like(z).scatter_(-1, z.topk(K).indices, 1.0)
    return z.relu() * mask


def fill_outside_mask(z, _):
    y = z.relu()
    mask = torch.zeros_like(y, dtype=torch.bool).scatter(-1, y.detach().topk(K)[1], True)
    return y.masked_fill(~mask, 0)


def compare_with_cutoff(z, _):
    return z * (z >= z.topk(K).values[..., -1:]).float()


def select_above_kth_value(z, _):
    cutoff = z.kthvalue(LATENT_COUNT - K, dim=-1, keepdim=True).values
    return torch.where(z > cutoff, z, torch.zeros_like(z))


def scatter_over_batch(z, _):
    y = F.relu(z)
    top = y.flatten().topk(K * len(z))
    return torch.zeros_like(y.flatten()).scatter(-1, top.indices, top.values).reshape(y.shape)


def compare_with_batch_cutoff(z, _):
    y = z.relu()
    return y * (y >= y.view(-1).topk(K * len(z)).values.min())


class JumpRelu(torch.autograd.Function):
    @staticmethod
    def forward(context, z, threshold):
        context.save_for_backward(z, threshold)
        return (z * (z > threshold)).to(z)

    @staticmethod
    def backward(context, upstream):
        z, threshold = context.saved_tensors
        is_near = (z - threshold).abs() < 0.1
        return upstream * (z > threshold), -(upstream * threshold * is_near).sum(0)


class Step(torch.autograd.Function):
    @staticmethod
    def forward(context, z, threshold):
        return (z > threshold).to(z.dtype)

    @staticmethod
    def backward(context, upstream):
        return None, -upstream.sum(0)


class StraightThroughTopK(torch.autograd.Function):
    @staticmethod
    def forward(context, z, _):
        result = scatter_after_relu(z, None)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context, upstream):
        return upstream * (context.saved_tensors[0] > 0), None


IMPLEMENTATIONS = [
    ("topk", scatter_after_relu),
    ("topk", scatter_in_place),
    ("topk", scatter_signed_values),
    ("topk", multiply_by_scattered_mask),
    ("topk", fill_outside_mask),
    ("topk", compare_with_cutoff),
    ("topk", select_above_kth_value),
    ("topk", StraightThroughTopK.apply),
    ("batch_topk", scatter_over_batch),
    ("batch_topk", compare_with_batch_cutoff),
    ("jumprelu", lambda z, threshold: z * (z > threshold)),
    ("jumprelu", lambda z, threshold: (z > threshold) * F.relu(z)),
    ("jumprelu", lambda z, threshold: z.relu() * (z.relu() > threshold).float()),
    ("jumprelu", lambda z, threshold: z.relu() * (z - threshold > 0).float()),
    ("jumprelu", lambda z, threshold: torch.where(z > threshold, z, 0.0)),
    ("jumprelu", lambda z, threshold: z.masked_fill(z <= threshold, 0)),
    ("jumprelu", lambda z, threshold: z * Step.apply(z, threshold)),
    ("jumprelu", lambda z, _: z.relu() * (z > 1.5)),
    ("jumprelu", JumpRelu.apply),
    ("custom", lambda z, threshold: (z - threshold > 0).float() * F.relu(z * threshold)),
]


def make_inputs():
    return torch.randn(50, 4, generator=torch.Generator().manual_seed(1))


def compute_loss(output):
    return output.square().sum()


@pytest.mark.parametrize(("name", "activation"), IMPLEMENTATIONS)
def test_sparse_activation_matches_direct_computation(name, activation):
    model = Autoencoder(activation)
    x = make_inputs()
    z = model.encode(x)
    y = model.activate(z)
    output_gradient, input_gradient = torch.autograd.grad(compute_loss(model.decoder(y)), [y, z])
    silent_units = (y == 0).all(0).nonzero().flatten().tolist()
    assert 0 < len(silent_units) < LATENT_COUNT

    for report in (bl.inspect(model, x), bl.inspect(model, x, loss=compute_loss)):
        (site,) = report.sites
        assert (site.activation, site.units, report.unseen) == (name, LATENT_COUNT, [])
        assert (site.silent, site.dead) == (silent_units, [])
        assert site.activity == pytest.approx((y != 0).double().mean(0).tolist())
        assert site.mean == pytest.approx(y.mean().item(), abs=1e-6)
    expected_ratio = input_gradient.abs().sum() / output_gradient.abs().sum()
    assert site.gradient == pytest.approx(expected_ratio.item(), rel=1e-4)


def test_top_k_with_sparse_decoder_is_one_site():
    def decode_sparsely(model, x):
        values, indices = model.encode(x).relu().topk(K)
        weight = model.decoder.weight.T
        decoded = F.embedding_bag(indices, weight, per_sample_weights=values, mode="sum")
        return decoded + model.decoder.bias

    model = Autoencoder(scatter_after_relu)
    (expected,) = bl.inspect(model, make_inputs()).sites
    for loss in (None, compute_loss):
        (site,) = bl.inspect(model, make_inputs(), call=decode_sparsely, loss=loss).sites
        assert (site.activation, site.silent) == ("topk", expected.silent)
        assert site.activity == expected.activity
    assert site.gradient > 0


def test_top_k_latent_is_silent_only_if_no_batch_selects_it():
    model = Autoencoder(scatter_after_relu)
    x = make_inputs()
    (site,) = bl.inspect(model, list(x.split(7))).sites
    assert site.silent == bl.inspect(model, x).sites[0].silent


def route_by_softmax(z, _):
    weights, indices = z.softmax(-1).topk(K)
    return torch.zeros_like(z).scatter(-1, indices, weights)


def log_largest_values(z, _):
    y = z.relu()
    y.topk(K).values.mean().item()
    return y


@pytest.mark.parametrize(
    ("activation", "names"),
    [
        (route_by_softmax, []),
        (log_largest_values, ["relu"]),
        (lambda z, _: z.relu().flatten().view_as(z), ["relu"]),
        (lambda z, _: scatter_signed_values(F.gelu(z), None), ["gelu_exact", "topk"]),
    ],
)
def test_other_rankings_are_not_merged_into_top_k(activation, names):
    report = bl.inspect(Autoencoder(activation), make_inputs())
    assert [site.activation for site in report.sites] == names
