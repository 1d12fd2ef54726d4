"""Compare the findings of `bl.inspect` with whether each of many small models in fact trains.

    python benchmarks/findings.py [--split calibration|held-out|pretrained] [--cache DIRECTORY]

The thresholds were set on the calibration split only.
"""

import argparse
import copy
import json
import warnings
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from findings_models import CLASS_COUNT, build_case, draw_specification, train_model
lazy import transformers

import bendlab as bl

SPLIT_SEEDS = {"calibration": range(150), "held-out": range(3000, 3120)}
LEARNING_RATES = (3e-3, 5e-4)
ROUND_COUNT = 5
STEPS_PER_ROUND = 40
MIN_SCORE = 0.6
INSPECTION_BATCH_SIZE = 256
LANGUAGE_MODELS = {
    "distilbert/distilgpt2": "AutoModelForCausalLM",
    "google-t5/t5-small": "AutoModelForSeq2SeqLM",
    "distilbert/distilbert-base-uncased": "AutoModelForMaskedLM",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "AutoModelForCausalLM",
}
REPOSITORY = Path(__file__).resolve().parent.parent


@torch.no_grad()
def compute_score(model, data):
    """Return R² for a regression, or the accuracy scaled from chance (0) to perfect (1).

    A classifier that never predicts one of the classes scores 0.
    """
    inputs, targets = data
    outputs = model(inputs).reshape(len(inputs), -1)
    if not outputs.isfinite().all():
        return 0.0
    if targets.is_floating_point():
        return float(1 - (outputs - targets).square().mean() / targets.var(dim=0).mean())
    predictions = outputs.argmax(dim=1)
    if len(predictions.unique()) < CLASS_COUNT:
        return 0.0
    accuracy = float((predictions == targets).float().mean())
    return (CLASS_COUNT * accuracy - 1) / (CLASS_COUNT - 1)


def check_trainability(model, data, loss):
    """Return whether Adam takes a copy of `model` to `MIN_SCORE`, first layer included."""
    for rate in LEARNING_RATES:
        trained = copy.deepcopy(model)
        optimizer = torch.optim.Adam(trained.parameters(), rate, fused=True)
        for _ in range(ROUND_COUNT):
            train_model(trained, data, loss, optimizer, STEPS_PER_ROUND)
            if compute_score(trained, data) >= MIN_SCORE:
                weight = model.stem.weight
                return not (weight.requires_grad and weight.equal(trained.stem.weight))
    return False


def evaluate_small_models(split, cache_directory):
    """Yield the description, group, trainability and report of each model of `split`."""
    for seed in SPLIT_SEEDS[split]:
        specification = draw_specification(seed)
        label_path = cache_directory / f"{seed}.label"
        report_path = cache_directory / f"{seed}.json"
        if not (label_path.exists() and report_path.exists()):
            model, data, loss = build_case(specification)
            if not label_path.exists():
                label_path.write_text(json.dumps(check_trainability(model, data, loss)))
            batches = zip(*(tensor.split(INSPECTION_BATCH_SIZE) for tensor in data), strict=True)
            bl.inspect(model, batches, loss=loss).save(report_path)
        is_trainable = json.loads(label_path.read_text())
        yield str(specification), specification.group, is_trainable, bl.load(report_path).report


def inspect_language_model(name):
    """Return the report of a pretrained model on 256 tokens of the manual."""
    model = getattr(transformers, LANGUAGE_MODELS[name]).from_pretrained(name, dtype=torch.float32)
    text = (REPOSITORY / "docs" / "teaching.md").read_text()[:3000]
    token_ids = transformers.AutoTokenizer.from_pretrained(name)(text)["input_ids"]
    tokens = torch.tensor(token_ids[:256]).reshape(4, 64)
    return bl.inspect(model, {"input_ids": tokens, "labels": tokens}, loss=lambda out: out.loss)


def inspect_resnet(name):
    """Return the report of a pretrained image classifier on 32 smooth random images."""
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    torch.manual_seed(0)
    images = torch.nn.functional.interpolate(torch.randn(32, 3, 12, 12), size=64, mode="bicubic")
    batch = {"pixel_values": images, "labels": torch.randint(1000, (32,))}
    return bl.inspect(model, batch, loss=lambda out: out.loss)


def evaluate_pretrained_models(cache_directory):
    """Yield the same as `evaluate_small_models`, for pretrained models. All count as trainable."""
    for name in [*LANGUAGE_MODELS, "microsoft/resnet-50"]:
        report_path = cache_directory / f"{name.partition('/')[2]}.json"
        if not report_path.exists():
            inspect_model = inspect_language_model if name in LANGUAGE_MODELS else inspect_resnet
            inspect_model(name).save(report_path)
        yield name, "pretrained", True, bl.load(report_path).report


def print_results(results):
    """Print the verdicts by label, and then each miss and false alarm."""
    counts = Counter()
    errors = []
    for description, _, is_trainable, report in results:
        level = report.verdict.level
        counts[is_trainable, level if level in ("fault", "warning") else "fine"] += 1
        if is_trainable == (level == "fault") or (is_trainable and level == "warning"):
            outcome = "trains" if is_trainable else "does not train"
            errors.append(f"- {description}: {outcome}. {report.verdict.text}")
    print("| Models | Fault | Warning | Neither |\n|---|--:|--:|--:|")
    for is_trainable, title in ((False, "Do not train"), (True, "Train")):
        cells = " | ".join(str(counts[is_trainable, key]) for key in ("fault", "warning", "fine"))
        print(f"| {title} | {cells} |")
    print("", *errors, sep="\n")


def main():
    """Evaluate one split."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=[*SPLIT_SEEDS, "pretrained"], default="held-out")
    parser.add_argument("--cache", type=Path, help="keeps the labels and reports between runs")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Vanishing gradients are many times slower otherwise.
    warnings.filterwarnings("ignore", "Using a target size")
    with TemporaryDirectory() as temporary_directory:
        cache_directory = arguments.cache or Path(temporary_directory)
        cache_directory.mkdir(parents=True, exist_ok=True)
        if arguments.split == "pretrained":
            print_results(evaluate_pretrained_models(cache_directory))
        else:
            print_results(evaluate_small_models(arguments.split, cache_directory))


if __name__ == "__main__":
    main()
