"""Small models and data for the tests of the repairs."""

import torch
from torch import nn
from torch.nn import functional as F


def build_clusters(sample_count=512):
    """Return inputs of 16 features in 10 overlapping classes, and their labels."""
    generator = torch.Generator().manual_seed(1)
    centers = torch.randn(10, 16, generator=generator)
    labels = torch.randint(10, (sample_count,), generator=generator)
    return centers[labels] + 0.6 * torch.randn(sample_count, 16, generator=generator), labels


def train_model(model, optimizer, inputs, labels, step_count):
    """Train on batches of 64, and return the accuracy on all the data."""
    model.train()
    for _ in range(step_count):
        indices = torch.randint(len(inputs), (64,))
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[indices]), labels[indices]).backward()
        optimizer.step()
    with torch.no_grad():
        return float((model.eval()(inputs).argmax(1) == labels).float().mean())


def copy_state(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def assert_state_equal(model, expected):
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=0, equal_nan=True)


def silence_units(layer, units, bias=-1000):
    with torch.no_grad():
        layer.bias[units] = bias


def build_mlp(activation=nn.ReLU, depth=2, width=32, input_count=16):
    layers = []
    for index in range(depth):
        layers += [nn.Linear(width if index else input_count, width), activation()]
    return nn.Sequential(*layers, nn.Linear(width, 10))


class Custom(nn.Module):
    """A model with named layers, whose forward pass is `function(self, x)`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def build_swiglu(input_count, width):
    return Custom(
        lambda self, x: F.silu(self.gate(x)) * self.up(x),
        gate=nn.Linear(input_count, width),
        up=nn.Linear(input_count, width),
    )


class BasicBlock(nn.Module):
    def __init__(self, input_count, width, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(input_count, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.shortcut = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(input_count, width, 1, stride, bias=False)
            self.shortcut = nn.Sequential(projection, nn.BatchNorm2d(width))

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += self.shortcut(x)
        return self.relu(out)


def build_resnet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.ReLU(),
        BasicBlock(8, 8, 1),
        BasicBlock(8, 12, 2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(12, 10),
    )


def _build_resnet_case():
    model = build_resnet()
    images = torch.randn(32, 3, 8, 8)
    for _ in range(30):  # Sets the running statistics.
        model(images).detach()
    silence_units(model[2].bn1, [1, 2])
    silence_units(model[3].bn2, [5])
    return model, images


def _build_cnn_case(*middle, bias=-1000, activation=nn.ReLU):
    images = torch.randn(32, 3, 8, 8)
    features = nn.Sequential(nn.Conv2d(3, 6, 3), activation(), *middle, nn.Flatten())
    model = nn.Sequential(*features, nn.Linear(features(images).shape[1], 10))
    silence_units(model[0], [1, 4], bias)
    return model, images


def _build_dense_case(function, units=(1, 4), **layers):
    layers = {"a": nn.Linear(16, 8), "b": nn.Linear(8, 10)} | layers
    model = Custom(function, **layers)
    silence_units(model.a, list(units))
    return model, torch.randn(128, 16)


def _build_depthwise_case():
    model, images = _build_cnn_case(nn.Conv2d(6, 6, 3, padding=1, groups=6), nn.ReLU())
    silence_units(model[2], slice(None), 0.5)
    return model, images


CASES = {
    "resnet": (_build_resnet_case, 3),
    "pooling_and_flatten": (lambda: _build_cnn_case(nn.MaxPool2d(2), nn.Dropout()), 2),
    "constant_into_convolution": (
        lambda: _build_cnn_case(nn.Conv2d(6, 4, 3), bias=1000, activation=nn.ReLU6),
        2,
    ),
    "constant_into_reflection_padding": (
        lambda: _build_cnn_case(
            nn.Conv2d(6, 4, 3, padding=1, padding_mode="reflect"), bias=1000, activation=nn.ReLU6
        ),
        2,
    ),
    "transposed_convolution": (lambda: _build_cnn_case(nn.ConvTranspose2d(6, 4, 2, 2)), 2),
    "depthwise": (_build_depthwise_case, 2),
    "saturated_gelu": (lambda: _build_dense_case(lambda m, x: m.b(F.gelu(m.a(x)))), 2),
    "saturated_tanh": (lambda: _build_dense_case(lambda m, x: m.b(m.a(x).tanh())), 2),
    "swiglu": (
        lambda: _build_dense_case(lambda m, x: m.b(F.silu(m.a(x)) * m.c(x)), c=nn.Linear(16, 8)),
        2,
    ),
    "glu": (
        lambda: _build_dense_case(lambda m, x: m.b(F.glu(m.a(x))), (9, 12), a=nn.Linear(16, 16)),
        2,
    ),
    "concatenation": (
        lambda: _build_dense_case(
            lambda m, x: m.b(torch.cat([x, m.a(x).relu()], 1)), b=nn.Linear(24, 10)
        ),
        2,
    ),
    "two_consumers": (
        lambda: _build_dense_case(
            lambda m, x: m.b(hidden := m.a(x).clamp(min=0)) + m.c(hidden), c=nn.Linear(8, 10)
        ),
        2,
    ),
    "matrix_products": (
        lambda: _build_dense_case(
            lambda m, x: (x @ m.a.weight.T + m.a.bias).relu() @ m.b.weight.t() + m.b.bias
        ),
        2,
    ),
    "residual_branch": (
        lambda: _build_dense_case(
            lambda m, x: m.c(x + m.b(m.a(x).relu())), b=nn.Linear(8, 16), c=nn.Linear(16, 10)
        ),
        2,
    ),
}
"""For each model that can be repaired, a builder of it and its inputs, and a unit count."""


def _build_tied_case():
    return _build_dense_case(lambda m, x: m.b(m.a(x).relu()) + m.a.weight.sum())


UNSUPPORTED_CASES = {
    "zero_padding": (
        lambda: _build_cnn_case(nn.Conv2d(6, 4, 3, padding=1), bias=1000, activation=nn.ReLU6),
        "pads with zeros",
    ),
    "no_bias": (
        lambda: _build_cnn_case(nn.Conv2d(6, 4, 3, bias=False), bias=1000, activation=nn.ReLU6),
        "has no bias",
    ),
    "grouped": (lambda: _build_cnn_case(nn.Conv2d(6, 4, 3, groups=2)), "grouped convolution"),
    "later_norm": (lambda: _build_cnn_case(nn.GroupNorm(2, 6)), "statistics across"),
    "softmax": (
        lambda: _build_dense_case(lambda m, x: m.b(m.a(x).relu().softmax(1))),
        "`softmax`",
    ),
    "output": (
        lambda: _build_dense_case(lambda m, x: {"y": m.b(h := m.a(x).relu()), "hidden": h}),
        "outputs of the model",
    ),
    "tied": (_build_tied_case, "a.weight is also used by `sum`"),
    "auxiliary_head": (
        lambda: _build_dense_case(
            lambda m, x: m.b(h := m.a(x).relu()) + (m.c(h) if m.training else 0), c=nn.Linear(8, 10)
        ),
        "only in training mode",
    ),
}
"""For each model whose silent units must be skipped, a builder and a part of the reason."""
