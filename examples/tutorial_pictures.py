"""Run the code of docs/tutorial.md, and make its pictures in docs/pictures."""

import contextlib
import re
import runpy
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

TUTORIAL_PATH = Path(__file__).resolve().parents[1] / "docs" / "tutorial.md"
OUTPUT_DIRECTORY = Path("docs/pictures")
WINDOW_LENGTH = 10


def run_tutorial() -> dict:
    """Run the page's Python blocks in a temporary directory, and return their variables."""
    text = TUTORIAL_PATH.read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("tutorial.py").write_text("\n".join(blocks), encoding="utf-8")
        return runpy.run_path("tutorial.py")


def draw_recovery(variables: dict, path: Path) -> None:
    figure = Figure(figsize=(8, 3.2), dpi=150, layout="constrained")
    ax = figure.subplots()
    repair_step = len(variables["stalled"])
    curves = [
        ("stalled", "Original run", 0, "#30343f", "-"),
        ("unrepaired", "Lower rate alone", repair_step, "#c2410c", "--"),
        ("repaired", "Lower rate and\nbl.reinitialize_units", repair_step, "#0f766e", "-"),
    ]
    for name, label, start_step, color, line_style in curves:
        means = variables[name].view(-1, WINDOW_LENGTH).mean(1).tolist()
        steps = [start_step + WINDOW_LENGTH * (index + 0.5) for index in range(len(means))]
        ax.plot(steps, means, line_style, color=color, linewidth=2)
        ax.annotate(
            label, (steps[-1], means[-1]), (0, -12 if means[-1] > 0.5 else 12),
            textcoords="offset points", color=color, ha="right",
            va="top" if means[-1] > 0.5 else "bottom",
        )  # fmt: skip
    for step, label in [(150, "Rate × 100"), (repair_step, "Repair")]:
        ax.axvline(step, color="#8a8c94", linestyle=":", linewidth=1)
        ax.text(step, 1.06, label, color="#555861", ha="center", va="bottom")
    ax.set(xlabel="optimizer step", ylabel=f"accuracy, mean of {WINDOW_LENGTH} steps")
    ax.set(xlim=(0, 2 * repair_step), ylim=(0, 1.05))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


variables = run_tutorial()
OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
variables["history"].plot().savefig(OUTPUT_DIRECTORY / "tutorial-stalled.png", dpi=130)
draw_recovery(variables, OUTPUT_DIRECTORY / "tutorial-recovery.png")
print(f"Wrote tutorial-stalled.png and tutorial-recovery.png in {OUTPUT_DIRECTORY}")
