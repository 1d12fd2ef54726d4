"""The public names of the package, with and without PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

import bendlab as bl

ROOT = Path(__file__).parents[2]


def run_python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_import_loads_no_submodule_or_numpy():
    modules = run_python("-c", "import sys, bendlab; print(*sys.modules)").split()
    assert [name for name in modules if name.startswith(("bendlab.", "numpy"))] == []


def test_every_public_name_resolves():
    assert [getattr(bl, name).__name__ for name in bl.__all__] == bl.__all__


def test_help_and_error_message_without_torch():
    script = """
import pydoc, sys
sys.modules["torch"] = None
import bendlab as bl
assert "Needs PyTorch" in pydoc.render_doc(bl)
try:
    bl.inspect(None, None)
except ModuleNotFoundError as error:
    print(error)
"""
    assert run_python("-c", script) == "bl.inspect needs PyTorch: pip install torch\n"


def test_public_names_pass_strict_mypy(tmp_path):
    """Only `bendlab/__init__.py` is analyzed, since it alone decides what is exported."""
    program = tmp_path / "program.py"
    names = [*bl.__all__, "__version__"]
    program.write_text("import bendlab as bl\n" + "".join(f"bl.{name}\n" for name in names))
    options = ["--strict", "--config-file=", "--follow-imports=skip", "--cache-dir", os.devnull]
    run_python("-m", "mypy", *options, program, "src/bendlab/__init__.py", cwd=ROOT)
