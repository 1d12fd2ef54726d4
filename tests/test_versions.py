"""The declared dependencies, and the Python version of the code that a static site ships."""

import ast
import gzip
import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from bendlab.hosts.site import pyodide_runtime
from bendlab.hosts.site.builder import build_site_files, read_shipped_sources
from bendlab.lab.model.scene import create_default_scene

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
SHIPPED = [
    Path("src", name)
    for name, content in read_shipped_sources()
    if content and name.endswith(".py")
]


def get_requirements():
    project = PYPROJECT["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    requirements = map(Requirement, project["dependencies"] + extras)
    return [requirement for requirement in requirements if requirement.name != project["name"]]


def find_third_party_imports(path):
    """The top-level names of the packages that `path` imports, inside functions too."""
    modules = set()
    for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.add(node.module)
    return {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"bendlab"}


def find_undeclared_imports(paths, declared):
    distributions = packages_distributions()
    declared = set(map(canonicalize_name, declared))
    return [
        (str(path), name)
        for path in paths
        for name in find_third_party_imports(path)
        if declared.isdisjoint(map(canonicalize_name, distributions.get(name, [])))
    ]


def test_every_third_party_import_is_declared():
    declared = [requirement.name for requirement in get_requirements()]
    assert find_undeclared_imports(ROOT.glob("src/**/*.py"), declared) == []


def test_every_dependency_has_a_lower_bound_that_the_installed_version_meets():
    for requirement in get_requirements():
        bounds = [clause.version for clause in requirement.specifier if clause.operator == ">="]
        assert len(bounds) == 1, requirement
        assert Version(bounds[0]) <= Version(version(requirement.name)), requirement


def test_shipped_code_imports_only_shipped_wheels_of_allowed_versions():
    wheels = dict(wheel.split("-") for wheel in pyodide_runtime.WHEELS)
    assert find_undeclared_imports(SHIPPED, wheels) == []
    for requirement in get_requirements():
        if requirement.name in wheels:
            assert wheels[requirement.name] in requirement.specifier


def test_ruff_checks_every_shipped_file_against_pyodides_python():
    expected = "py" + pyodide_runtime.PYTHON.replace(".", "")
    targets = PYPROJECT["tool"]["ruff"]["per-file-target-version"]
    patterns = [pattern for pattern, target in targets.items() if target == expected]
    assert Path("src/bendlab/lab/session/session.py") in SHIPPED
    assert [path for path in SHIPPED if not any(map(path.full_match, patterns))] == []


def run_mypy(paths, python_version):
    """The errors as (file name, line), with third-party packages untyped to save time."""
    options = ["--python-version", python_version, "--config-file=", "--cache-dir", os.devnull]
    options += ["--no-site-packages", "--follow-imports=skip", "--output=json"]
    command = [sys.executable, "-m", "mypy", *options, *paths]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    return {(Path(error["file"]).name, error["line"]) for error in errors}


def test_shipped_code_uses_only_the_builtins_and_standard_library_of_pyodides_python(tmp_path):
    """mypy sees function bodies, which an import does not run. Each control line needs 3.15."""
    control = tmp_path / "control.py"
    control.write_text("import math\nimport profiling\nfrozendict\nmath.signbit\n")
    paths = [control, *SHIPPED]
    current_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    new_errors = run_mypy(paths, pyodide_runtime.PYTHON) - run_mypy(paths, current_version)
    assert new_errors == {("control.py", line) for line in (2, 3, 4)}


UNDER_PYODIDE = """
import importlib, json, sys
from pathlib import Path
import msgspec
from bendlab.hosts.site.worker import start

class Message(bytes):
    def to_bytes(self):
        return self

request = Message(msgspec.msgpack.encode({"is_initial": True}))
reply = msgspec.msgpack.decode(start("library", 0)(request))
loaded_at_start = sorted(sys.modules)
for path in Path("bendlab").rglob("*.py"):
    importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
import bs4, openpyxl
json.dumps([sys.version, reply["settings"]["title"], loaded_at_start])
"""
DENO_SCRIPT = """
import { loadPyodide } from "./pyodide.mjs";
const python = await loadPyodide({ indexURL: Deno.cwd() });
for (const name of Deno.args) python.unpackArchive(Deno.readFileSync(name), "zip");
console.log(python.runPython(Deno.readTextFileSync("check.py")));
"""


def test_every_shipped_module_imports_under_pyodide_and_start_up_skips_the_readers(tmp_path):
    fetched = pyodide_runtime.load_runtime(print)
    for name in pyodide_runtime.PYODIDE_FILES:
        (tmp_path / name).write_bytes(fetched[name])
    site = build_site_files({"a.html": create_default_scene().replace(title="Published")}, print)
    archives = []
    for path, content in site.items():
        if (name := Path(path).name).startswith(("packages-", "readers-", "bendlab-")):
            (tmp_path / name).write_bytes(gzip.decompress(content))
            archives.append(name)
    (tmp_path / "check.py").write_text(UNDER_PYODIDE)
    (tmp_path / "check.mjs").write_text(DENO_SCRIPT)
    permissions = ["--allow-read", "--allow-env", "--no-remote", "--no-prompt"]
    command = [sys.executable, "-m", "deno", "run", *permissions, "check.mjs", *archives]
    environment = os.environ | {"DENO_NO_UPDATE_CHECK": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    python_version, title, loaded_at_start = json.loads(result.stdout)
    assert python_version.startswith(f"{pyodide_runtime.PYTHON}.")
    assert title == "Published"
    assert {"bs4", "openpyxl"}.isdisjoint(loaded_at_start)
