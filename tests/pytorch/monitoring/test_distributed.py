import json
import os
import subprocess
import sys

import pytest

RANK_SCRIPT = """
import json, sys
from contextlib import nullcontext
import torch
import torch.distributed as dist
import bendlab as bl

rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)


def run_training(is_monitored):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(1, 4), torch.nn.ReLU(), torch.nn.Dropout(0.2), torch.nn.Linear(4, 1)
    )
    # Rank 0 turns on only unit 0, and rank 1 only unit 1.
    model[0].weight.data = torch.tensor([[1.0], [-1.0], [0.1], [0.1]])
    model[0].bias.data = torch.tensor([0.0, 0.0, -9.0, -9.0])
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    torch.manual_seed(rank)
    records = []
    losses = []
    monitor = bl.monitor_training(wrapped, optimizer, 5, lambda metrics, step: records.append(step))
    with monitor if is_monitored else nullcontext() as history:
        for _ in range(11):
            inputs = (torch.rand(32, 1) + 1) * (1 - 2 * rank)
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(wrapped(inputs), inputs)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return model.state_dict(), history, records, losses


expected = run_training(False)[0]
weights, history, records, losses = run_training(True)
assert all(torch.equal(weights[name], expected[name]) for name in expected)
report = history.get_report(0)
print(json.dumps({
    "steps": history.steps,
    "logged_steps": records,
    "samples": report.samples,
    "silent": report.sites[0].silent,
    "loss": report.loss,
    "local_loss": losses[0],
}))
dist.destroy_process_group()
"""


def test_statistics_are_reduced_and_only_rank_zero_publishes(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", RANK_SCRIPT, str(rank)],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=300) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], outputs
    results = [json.loads(stdout) for stdout, _ in outputs]
    mean_loss = sum(result["local_loss"] for result in results) / 2
    for result in results:
        assert result["steps"] == [0, 5, 10]
        assert result["samples"] == 64
        assert result["silent"] == [2, 3]
        assert result["loss"] == pytest.approx(mean_loss)
    assert [result["logged_steps"] for result in results] == [[0, 5, 10], []]
    assert ["Bendlab: Step 0" in stderr for _, stderr in outputs] == [True, False]
    assert len(list(tmp_path.glob("bendlab-runs/*.jsonl"))) == 1
