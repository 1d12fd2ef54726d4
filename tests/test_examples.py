"""Every script in examples/ runs, in an empty directory."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
EXPECTED_OUTPUTS = {
    "readme_pictures.py": ["docs/pictures/four-modes.png", "docs/pictures/lab.png"],
    "regions_by_depth.py": ["regions.pdf"],
    "train_spiral.py": ["spiral.png"],
    "vanishing_gradients.py": ["gradients.png"],
}


def test_every_example_is_tested():
    tested_with_pytorch = {"dead_units.py", "tutorial_pictures.py"}
    assert {
        path.name for path in ROOT.glob("examples/*.py")
    } == EXPECTED_OUTPUTS.keys() | tested_with_pytorch


def run_example(name, expected_images, tmp_path):
    """Run the script, check that it writes exactly `expected_images`, and return its result."""
    script = ROOT / "examples" / name
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout
    output_paths = [path for path in tmp_path.rglob("*.*") if path.stat().st_size > 10_000]
    assert sorted(output_paths) == [tmp_path / path for path in expected_images]
    return result


@pytest.mark.parametrize("name", EXPECTED_OUTPUTS)
def test_example_writes_its_images(name, tmp_path):
    run_example(name, EXPECTED_OUTPUTS[name], tmp_path)


def test_tutorial_quotes_its_first_announcement_and_has_its_images(tmp_path):
    images = ["docs/pictures/tutorial-recovery.png", "docs/pictures/tutorial-stalled.png"]
    announcements = run_example("tutorial_pictures.py", images, tmp_path).stderr.split("Bendlab:")
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    (quotation,) = re.findall(r"```text\nBendlab:(.*?)```", page, re.DOTALL)
    _, first, _, _ = announcements
    assert first.split() == quotation.split()
