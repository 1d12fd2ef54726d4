"""The cost of `bl.inspect` relative to a bare pass, without and with a loss.

`--all` adds models from the Hub. Any other argument selects the rows whose label contains it.
"""

import sys
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from measurement import measure_cpu_time, print_header, print_row
from torch import nn
lazy import transformers

import bendlab as bl
from bendlab.pytorch.huggingface.loading import load_pretrained
from bendlab.pytorch.huggingface.text_batches import build_text_batches

REPEAT_COUNT = 5


class Case(NamedTuple):
    """A model, its batches, and the target for the ratio of times, if it has one."""

    label: str
    model: nn.Module
    batches: list
    target: float | None = None


class WrappedModel(nn.Module):
    """Centers each batch, so that `bl.inspect` cannot join its batches."""

    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, x):
        """Call the body."""
        return self.body(x - x.mean(0))


def build_mlp(*widths, activation=nn.ReLU):
    """Return an MLP with `activation` after every layer but the last."""
    modules = []
    for in_features, out_features in pairwise(widths):
        modules += [nn.Linear(in_features, out_features), activation()]
    return nn.Sequential(*modules[:-1])


def build_convnet(*channel_counts):
    """Return stages of convolution, batch norm, ReLU and pooling."""
    modules = []
    for in_channels, out_channels in pairwise(channel_counts):
        modules += [
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        ]
    return nn.Sequential(*modules)


def build_depthwise_convnet(channel_count, block_count):
    """Return blocks of depthwise and pointwise convolutions, each with batch norm and SiLU."""
    modules = []
    for _ in range(block_count):
        depthwise = nn.Conv2d(channel_count, channel_count, 3, padding=1, groups=channel_count)
        pointwise = nn.Conv2d(channel_count, channel_count, 1)
        for convolution in (depthwise, pointwise):
            modules += [convolution, nn.BatchNorm2d(channel_count), nn.SiLU()]
    return nn.Sequential(*modules)


def create_batches(batch_count, *batch_shape):
    """Return a list of random tensors."""
    return list(torch.randn(batch_count, *batch_shape))


def iter_synthetic_cases():
    """Yield a case for each randomly initialized model."""
    model = build_mlp(32, 64, 64, 2)
    batches = create_batches(100, 32, 32)
    yield Case("MLP 32–64–64–2, 100 batches of 32", model, batches, target=4)
    yield Case("The same after `x - x.mean(0)`", WrappedModel(model), batches, target=4)

    batches = create_batches(20, 256, 784)
    yield Case("MLP 784–512–512–10, 20 batches of 256", build_mlp(784, 512, 512, 10), batches)
    yield Case("The same with GELU", build_mlp(784, 512, 512, 10, activation=nn.GELU), batches)

    model = build_convnet(3, 64, 128, 256)
    yield Case("Three convolutions, 256 images of 32²", model, create_batches(4, 64, 3, 32, 32))

    model = build_depthwise_convnet(channel_count=96, block_count=4)
    batches = create_batches(4, 8, 96, 28, 28)
    yield Case("Depthwise convolutions with SiLU, 32 images", model, batches, target=1.5)

    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 4)
    yield Case("nn.TransformerEncoder, 4,096 tokens", model, create_batches(4, 8, 128, 256))


def iter_pretrained_cases():
    """Yield a case for each model from the Hugging Face Hub."""
    text = Path(torch.nn.modules.transformer.__file__).read_text(encoding="utf-8")
    for name in ("t5-small", "distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        pretrained = load_pretrained(name)
        batches, _ = build_text_batches(pretrained, text, max_tokens=1024, sequence_length=128)
        yield Case(f"{name}, 1,024 tokens", pretrained.model.float(), batches, target=1.15)
    resnet = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    batches = create_batches(2, 8, 3, 224, 224)
    yield Case("microsoft/resnet-50, 16 images", resnet, batches, target=1.15)


def compute_loss(output):
    """Return the mean square of a tensor, or of a Transformers model's first output."""
    return (output if isinstance(output, torch.Tensor) else output[0]).square().mean()


def run_bare_passes(model, batches, loss):
    """Run `model` on every batch, with a backward pass if there is a `loss`."""
    with torch.set_grad_enabled(loss is not None):
        for batch in batches:
            output = model(**batch) if isinstance(batch, dict) else model(batch)
            if loss is not None:
                loss(output).backward()
                model.zero_grad()


def measure_case(case, loss):
    """Return the minimum CPU seconds of the bare passes and of `bl.inspect`, run in turn."""
    inspect = partial(bl.inspect, loss=loss)
    bare_times = []
    inspect_times = []
    for _ in range(REPEAT_COUNT):
        bare_times.append(measure_cpu_time(run_bare_passes, case.model, case.batches, loss))
        inspect_times.append(measure_cpu_time(inspect, case.model, case.batches))
    return min(bare_times), min(inspect_times)


def main():
    """Print one row for each model."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    cases = iter_synthetic_cases()
    if "--all" in sys.argv:
        cases = chain(cases, iter_pretrained_cases())
    patterns = [argument for argument in sys.argv[1:] if argument != "--all"] or [""]
    titles = ("Model", "Forward", "`bl.inspect`", "Forward and backward", "With a loss", "Target")
    print_header(*titles, align_right=True)
    for case in cases:
        if not any(pattern in case.label for pattern in patterns):
            continue
        if case.model.training:  # Sets the running statistics, so that both sides use them.
            run_bare_passes(case.model, case.batches[:1], None)
        case.model.eval()
        cells = []
        for loss in (None, compute_loss):
            bare_time, inspect_time = measure_case(case, loss)
            cells += [f"{bare_time * 1e3:,.1f} ms", f"{inspect_time / bare_time:.2f}×"]
        print_row(case.label, *cells, f"≤ {case.target}×" if case.target else "")


if __name__ == "__main__":
    main()
