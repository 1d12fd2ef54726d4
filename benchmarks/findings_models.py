"""Small random models, each with a task and a condition, for `findings.py`."""

import math
import random
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

SAMPLE_COUNT = 512
CLASS_COUNT = 4
FEATURE_COUNT = 16
IMAGE_SIZE = 6
SEQUENCE_LENGTH = 8
VOCABULARY_SIZE = 16
BATCH_SIZE = 32

ACTIVATIONS = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}
DEPTHS = {
    "mlp": [1, 2, 3, 4, 6, 8, 12, 16, 24],
    "cnn": [2, 3, 4, 8, 14],
    "autoencoder": [2, 4, 6, 12],
    "rnn": [1, 2, 3],
    "transformer": [1, 2, 4],
}
CONDITIONS = {
    "initial": ["default"] * 5 + ["kaiming", "kaiming", "frozen", "zero_head"],
    "trained": ["trained"] * 4,
    "high rate": ["adam_0.1", "adam_1", "adam_1", "sgd_3"],
    "initialization": ["small", "large", "unit_normal", "zeros", "negative_bias"],
    "miswired": ["detach", "round", "output_relu", "output_squash", "wrong_loss", "zero_input"],
    "data": ["large_inputs", "nan_input"],
}


@dataclass(frozen=True)
class Specification:
    """Everything that determines one model."""

    seed: int
    family: str
    activation: str
    depth: int
    width: int
    has_norm: bool
    has_residual: bool
    is_regression: bool
    group: str
    condition: str

    def __str__(self):
        traits = {"norm": self.has_norm, "residual": self.has_residual, "mse": self.is_regression}
        names = " ".join(name for name, is_present in traits.items() if is_present)
        size = f"{self.depth}x{self.width}"
        return f"{self.seed} {self.family} {self.activation} {size} {names} [{self.condition}]"


def draw_specification(seed):
    """Return a random architecture. Consecutive seeds cycle through the conditions."""
    generator = random.Random(seed)
    conditions = [(group, name) for group, names in CONDITIONS.items() for name in names]
    group, condition = conditions[seed % len(conditions)]
    family = generator.choices(list(DEPTHS), weights=[9, 4, 2, 2, 3])[0]
    is_transformer = family == "transformer"
    return Specification(
        seed=seed,
        family=family,
        activation=generator.choice(["relu", "relu", *ACTIVATIONS]),
        depth=generator.choice(DEPTHS[family]),
        width=generator.choice([16, 32, 64] if family in ("mlp", "autoencoder") else [12, 16]),
        has_norm=generator.random() < (0.9 if is_transformer else 0.25) and family != "rnn",
        has_residual=generator.random() < (0.9 if is_transformer else 0.2) and family != "rnn",
        is_regression=family == "autoencoder" or generator.random() < 0.3,
        group=group,
        condition=condition,
    )


def create_data(specification):
    """Return the inputs and targets of a task that a shallow model of the family learns."""
    clusters = torch.randint(2 * CLASS_COUNT, (SAMPLE_COUNT,))
    if specification.family in ("rnn", "transformer"):
        inputs = torch.randint(VOCABULARY_SIZE, (SAMPLE_COUNT, SEQUENCE_LENGTH))
        inputs = torch.where(torch.rand(inputs.shape) < 0.7, clusters[:, None], inputs)
    else:
        is_image = specification.family == "cnn"
        shape = (1, IMAGE_SIZE, IMAGE_SIZE) if is_image else (FEATURE_COUNT,)
        centers = torch.randn(2 * CLASS_COUNT, *shape)
        inputs = centers[clusters] + 0.3 * torch.randn(SAMPLE_COUNT, *shape)
    if specification.family == "autoencoder":
        targets = inputs.clone()
    elif specification.is_regression:
        targets = torch.linspace(-1.5, 1.5, 2 * CLASS_COUNT)[clusters, None]
    else:
        targets = clusters % CLASS_COUNT
    if specification.condition == "large_inputs" and inputs.is_floating_point():
        inputs = 128 + 64 * inputs
    if specification.condition == "nan_input" and inputs.is_floating_point():
        inputs[::16, 0] = math.nan
    return inputs, targets


class Block(nn.Module):
    """Layers in sequence, with an optional residual connection."""

    def __init__(self, layers, has_residual):
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.has_residual = has_residual

    def forward(self, x):
        return x + self.layers(x) if self.has_residual else self.layers(x)


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.projection = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x):
        return self.output(
            functional.scaled_dot_product_attention(*self.projection(x).chunk(3, -1))
        )


class Recurrence(nn.Module):
    """An LSTM, or an Elman cell that is unrolled in Python. It returns the last state."""

    def __init__(self, specification):
        super().__init__()
        width = specification.width
        self.lstm = None
        if specification.depth > 1:
            self.lstm = nn.LSTM(width, width, specification.depth - 1, batch_first=True)
        else:
            self.cell = nn.Linear(2 * width, width)
            self.activation = ACTIVATIONS[specification.activation]()

    def forward(self, x):
        if self.lstm:
            return self.lstm(x)[0][:, -1]
        state = torch.zeros_like(x[:, 0])
        for step_input in x.unbind(1):
            state = self.activation(self.cell(torch.cat([step_input, state], dim=1)))
        return state


def build_body(specification):
    """Return the first layer, the later layers, and the number of features after pooling."""
    width = specification.width
    activation = ACTIVATIONS[specification.activation]
    if specification.family == "rnn":
        return nn.Embedding(VOCABULARY_SIZE, width), [Recurrence(specification)], width
    blocks = []
    for index in range(specification.depth):
        is_image = specification.family == "cnn"
        norm_type = nn.BatchNorm2d if is_image else nn.LayerNorm
        norm = [norm_type(width)] if specification.has_norm else []
        if specification.family == "transformer":
            second_norm = [nn.LayerNorm(width)] if norm else []
            feed_forward = [nn.Linear(width, 2 * width), activation(), nn.Linear(2 * width, width)]
            blocks.append(Block([*norm, Attention(width)], specification.has_residual))
            blocks.append(Block([*second_norm, *feed_forward], specification.has_residual))
        elif index == 0:
            blocks.append(Block([*norm, activation()], has_residual=False))
        else:
            layer = nn.Conv2d(width, width, 3, padding=1) if is_image else nn.Linear(width, width)
            blocks.append(Block([layer, *norm, activation()], specification.has_residual))
    if specification.family == "transformer":
        pooling = [nn.AdaptiveAvgPool2d((1, width)), nn.Flatten()]
        return nn.Embedding(VOCABULARY_SIZE, width), blocks + pooling, width
    if specification.family == "cnn":
        return nn.Conv2d(1, width, 3), [*blocks, nn.MaxPool2d(2), nn.Flatten()], 4 * width
    if specification.family == "autoencoder":
        blocks.insert(len(blocks) // 2, nn.Sequential(nn.Linear(width, 8), nn.Linear(8, width)))
    return nn.Linear(FEATURE_COUNT, width), blocks, width


class Model(nn.Module):
    """A model of any family, with the wiring of its condition."""

    def __init__(self, specification, output_count):
        super().__init__()
        self.specification = specification
        self.stem, layers, feature_count = build_body(specification)
        self.body = nn.Sequential(*layers)
        self.head = nn.Linear(feature_count, output_count)

    def forward(self, x):
        condition = self.specification.condition
        x = self.stem(x)
        if condition == "detach":
            x = x.detach()
        elif condition == "round":
            x = x.round()
        elif condition == "zero_input":
            x = x * torch.zeros_like(x)
        x = self.head(self.body(x))
        if condition == "output_relu":
            return x.relu()
        if condition == "output_squash":
            return x.sigmoid() if self.specification.is_regression else x.softmax(dim=1)
        if condition == "wrong_loss" and x.shape[1] == 1:
            return x[:, 0]  # Broadcasts against targets of shape (samples, 1).
        return x


@torch.no_grad()
def initialize_model(model, condition):
    """Overwrite PyTorch's default initialization as `condition` says."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1:
            if condition == "negative_bias" and "bias" in name and "head" not in name:
                parameter.fill_(-3)
            elif condition in ("zeros", "small", "kaiming") and "bias" in name:
                parameter.zero_()
        elif condition == "kaiming":
            nn.init.kaiming_normal_(parameter)
        elif condition == "small":
            parameter.normal_(std=0.01)
        elif condition == "large":
            parameter.mul_(6)
        elif condition == "unit_normal":
            parameter.normal_()
        elif condition == "zeros" or (condition == "zero_head" and "head" in name):
            parameter.zero_()
    if condition == "frozen":
        model.stem.requires_grad_(False)


def train_model(model, data, loss, optimizer, step_count):
    """Take `step_count` optimizer steps on random batches of `data`."""
    inputs, targets = data
    model.train()
    for _ in range(step_count):
        indices = torch.randint(len(inputs), (BATCH_SIZE,))
        optimizer.zero_grad()
        loss(model(inputs[indices]), targets[indices]).backward()
        optimizer.step()


def build_case(specification):
    """Return the model in the state to diagnose, its (inputs, targets), and its loss."""
    torch.manual_seed(specification.seed)
    condition = specification.condition
    inputs, targets = create_data(specification)
    model = Model(specification, targets.shape[1] if specification.is_regression else CLASS_COUNT)
    initialize_model(model, condition)
    loss = nn.NLLLoss() if condition == "wrong_loss" else nn.CrossEntropyLoss()
    if specification.is_regression:
        loss = nn.MSELoss()
    if specification.group in ("trained", "high rate"):
        optimizer_name, rate = ("adam_0.005" if condition == "trained" else condition).split("_")
        optimizer_type = torch.optim.Adam if optimizer_name == "adam" else torch.optim.SGD
        optimizer = optimizer_type(model.parameters(), float(rate), fused=True)
        train_model(
            model, (inputs, targets), loss, optimizer, 100 if condition == "trained" else 40
        )
    return model, (inputs, targets), loss
