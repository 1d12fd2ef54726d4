import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

import bendlab as bl

COMMAND = [sys.executable, "-m", "bendlab", "regions"]
NETWORK = bl.Network(bl.mlp([2, 8, 8, 8, 1], bias_std=0.5).layers[:-1])


@pytest.fixture
def run_regions(tmp_path):
    def run_command(*arguments, network=NETWORK):
        bl.save(network, tmp_path / "scene.json")
        command = [*COMMAND, "scene.json", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run_command


def test_regions_are_counted_and_written_with_affine_maps(run_regions, tmp_path):
    result = run_regions("-o", "new/regions.JSON")
    assert result.stdout.startswith("151 regions")
    assert "After layer 3: 151" in result.stdout
    regions = json.loads((tmp_path / "new/regions.JSON").read_text())["regions"]
    assert sum(region["area"] for region in regions) == pytest.approx(16)
    for region in regions:
        mapped = np.array(region["polygon"]) @ np.transpose(region["A"]) + region["b"]
        np.testing.assert_allclose(mapped, NETWORK(region["polygon"]), atol=1e-12)


def test_window_accepts_negative_bounds(run_regions, tmp_path):
    run_regions("--window", "-1", "0.5", "-3", "-1", "-o", "regions.npz")
    with np.load(tmp_path / "regions.npz") as archive:
        assert archive["areas"].sum() == pytest.approx(3)
        assert archive["A"].shape == (len(archive["starts"]) - 1, 8, 2)


@pytest.mark.parametrize(
    ("arguments", "network", "cause"),
    [
        ([], bl.mlp([2, 4, 1], "gelu"), "'gelu' is not made of straight pieces"),
        (["--limit", "100"], NETWORK, "at most 100 regions"),
        (["-o", "scene.json"], NETWORK, "replace the input file"),
        (["-o", "regions"], NETWORK, ".json, .npz"),
        (["-o", "regions.txt"], NETWORK, ".json, .npz"),
    ],
)
def test_error_is_one_line_and_preserves_the_output_file(
    run_regions, tmp_path, arguments, network, cause
):
    result = run_regions(*arguments, network=network)
    assert result.returncode == 1
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
    assert bl.load(tmp_path / "scene.json").network == network


def test_terminal_shows_progress_and_ctrl_c_stops_the_search(tmp_path):
    bl.save(bl.mlp([2, *[256] * 8, 1], bias_std=0.5), tmp_path / "wide.json")
    primary_fd, secondary_fd = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*COMMAND, tmp_path / "wide.json"],
        stderr=secondary_fd,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(secondary_fd)
        for expected_text in (b" regions", b"Stopped at"):
            terminal_output = b""
            while expected_text not in terminal_output:
                terminal_output += os.read(primary_fd, 4096)
            if expected_text == b" regions":
                process.send_signal(signal.SIGINT)
    os.close(primary_fd)
    assert process.returncode == 130
