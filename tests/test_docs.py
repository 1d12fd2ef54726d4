"""The manual's examples run, and its relative links resolve."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import bendlab as bl

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def get_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def find_pages_with_language(language):
    return [pytest.param(page, id=page.name) for page in PAGES if get_code_blocks(page, language)]


@pytest.mark.parametrize("page", find_pages_with_language("python"))
def test_documentation_code_blocks_run(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(get_code_blocks(page, "python")))
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=240
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("page", "language"), [("teaching.md", "toml"), ("scenes.md", "json")])
def test_example_files_open(page, language, tmp_path):
    (path := tmp_path / f"example.{language}").write_text(
        get_code_blocks(ROOT / "docs" / page, language)[0]
    )
    assert bl.load(path).v == (-1, -1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_links_resolve(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
