"""The integrations without their libraries, and `log=wandb.log` in wandb's offline mode."""

import json
import os
import subprocess
import sys

import pytest

import bendlab as bl

WANDB_SCRIPT = """
import json, torch, wandb
import bendlab as bl

model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 3))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
settings = wandb.Settings(
    console="off", x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True
)
with wandb.init(settings=settings) as run:
    with bl.monitor_training(model, optimizer, interval=3, log=wandb.log) as history:
        for inputs in torch.randn(7, 256, 4):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), inputs[:, :3].argmax(1)).backward()
            optimizer.step()
    wandb.log({})  # Commits the last step.
    print(json.dumps({"summary": dict(run.summary), "expected": history.to_metrics()}))
"""


def run_python(script, **options):
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_help_imports_no_optional_library():
    script = """
import pydoc, sys
sys.modules.update(dict.fromkeys(["lightning", "tensorboard", "transformers", "wandb"]))
import bendlab as bl
assert "create_lightning_callback" in pydoc.render_doc(bl, renderer=pydoc.plaintext)
"""
    run_python(script)


@pytest.mark.parametrize(
    ("package", "use_integration"),
    [
        ("lightning", lambda: bl.create_lightning_callback()),
        ("tensorboard", lambda: bl.TensorBoardLog("events")),
        ("transformers", lambda: bl.create_transformers_callback()),
    ],
)
def test_missing_library_is_named(package, use_integration, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {package}$"):
        use_integration()


def test_wandb_receives_the_metrics_and_the_step(tmp_path):
    directories = ["WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"]
    environment = os.environ | dict.fromkeys(directories, str(tmp_path))
    environment |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    result = json.loads(run_python(WANDB_SCRIPT, cwd=tmp_path, env=environment))
    assert result["summary"]["_step"] == 6
    assert "sites/1/gradient_norm" in result["expected"]
    assert result["expected"].items() <= result["summary"].items()
