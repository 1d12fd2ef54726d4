"""The package installs with no Node on the PATH, and runs outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from driving import run_server

ROOT = Path(__file__).resolve().parents[1]


def run_command(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def environment_without_node(tmp_path):
    (bin_directory := tmp_path / "tools").mkdir()
    for name in ("git", "sh", "uname"):
        (bin_directory / name).symlink_to(shutil.which(name))
    return os.environ | {"PATH": str(bin_directory), "PYTHONPATH": ""}


def assert_lab_opens(open_lab, command, **options):
    with run_server(command=command, **options) as process:
        lab = open_lab(url=process.url)
        assert lab.get_value("Gradient at v") == "1.581"
        assert (
            "The tour" in lab.click("Lessons").get_by_role("dialog", "Choose a lesson").inner_text()
        )


def test_wheel_built_from_the_sdist_serves_the_lab(open_lab, tmp_path, environment_without_node):
    run_command(
        sys.executable, "-m", "build", "-n", "-o", tmp_path, ROOT, env=environment_without_node
    )
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    site_packages = next(path for path in sys.path if Path(path, "numpy").is_dir())
    paths = os.pathsep.join([str(tmp_path / "site"), site_packages])
    command = (sys.executable, "-S", "-m", "bendlab")  # -S leaves the checkout off the path.
    assert_lab_opens(
        open_lab, command, cwd=tmp_path, env=environment_without_node | {"PYTHONPATH": paths}
    )


@pytest.mark.slow
def test_git_url_installs_into_a_new_environment(open_lab, tmp_path, environment_without_node):
    run_command(sys.executable, "-m", "venv", tmp_path / "env")
    scripts = tmp_path / "env" / Path(sysconfig.get_path("scripts")).name
    run_command(
        scripts / "python",
        "-m",
        "pip",
        "install",
        f"git+{ROOT.as_uri()}",
        env=environment_without_node,
    )
    assert_lab_opens(open_lab, [scripts / "bendlab"], cwd=tmp_path, env=environment_without_node)
    script = "import bendlab as bl\ntry: bl.inspect(None, None)\nexcept ImportError as e: print(e)"
    assert (
        run_command(scripts / "python", "-c", script)
        == "bl.inspect needs PyTorch: pip install torch\n"
    )
