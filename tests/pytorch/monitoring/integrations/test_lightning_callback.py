"""`bl.create_lightning_callback` in real runs of `lightning.Trainer`."""

import csv
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import bendlab as bl

pytestmark = pytest.mark.filterwarnings(
    # Lightning's advice about data loader workers, logging intervals and unused accelerators.
    "ignore::lightning.fabric.utilities.warnings.PossibleUserWarning",
    # Lightning constructs a class that PyTorch has deprecated.
    r"ignore:`isinstance\(treespec, LeafSpec\)` is deprecated:FutureWarning",
)

INPUTS = torch.randn(1024, 4, generator=torch.Generator().manual_seed(0))
LOADER = DataLoader(TensorDataset(INPUTS, INPUTS[:, :3].argmax(1)), batch_size=256)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    """The monitor writes its history under the working directory."""
    monkeypatch.chdir(tmp_path)


class Classifier(lightning.LightningModule):
    """Has no `forward`. Unit 5 is silent."""

    def __init__(self, failing_step=None):
        super().__init__()
        torch.manual_seed(0)
        layers = [nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 3)]
        self.net = nn.Sequential(*layers)
        self.net[0].bias.data[:] = 0
        self.net[0].bias.data[5] = -100
        self.failing_step = failing_step

    def training_step(self, batch):
        logits = self.net(batch[0])
        if self.global_step == self.failing_step:
            raise ZeroDivisionError
        return nn.functional.cross_entropy(logits, batch[1])

    def validation_step(self, batch):
        # Inputs this large would activate unit 5.
        self.net(batch[0] * 1e4)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def create_trainer(*callbacks, **options):
    defaults = {"max_steps": 8, "logger": False, "val_check_interval": 2, "limit_val_batches": 1}
    return lightning.Trainer(
        accelerator="cpu",
        callbacks=list(callbacks),
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
        **defaults | options,
    )


def count_hooks(trainer):
    modules = list(trainer.lightning_module.modules())
    count = sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in modules)
    optimizer = trainer.optimizers[0]
    count += len(optimizer._optimizer_step_pre_hooks) + len(optimizer._optimizer_step_post_hooks)
    return count + torch._C._len_torch_function_stack()


@pytest.mark.parametrize(
    "options",
    [{}, {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5, "precision": "bf16-mixed"}],
)
def test_run_is_observed_and_unchanged(options, tmp_path):
    expected = Classifier()
    create_trainer(**options).fit(expected, LOADER, LOADER)
    model = Classifier()
    callback = bl.create_lightning_callback(interval=4)
    trainer = create_trainer(callback, logger=CSVLogger(tmp_path), **options)
    trainer.fit(model, LOADER, LOADER)

    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert count_hooks(trainer) == 0
    assert callback.history.steps == [0, 4]
    (site,) = callback.history.get_report().sites
    assert (site.name, site.silent) == ("net.1", [5])
    assert site.gradient_norm > 0
    rows = list(csv.DictReader(Path(trainer.log_dir, "metrics.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows] == callback.history.steps
    assert float(rows[-1]["bendlab/sites/net.1/silent_fraction"]) == 1 / 16
    assert float(rows[-1]["bendlab/parameters/net.0.weight/update_ratio"]) > 0


class TwoOptimizers(lightning.LightningModule):
    """Calls its layers one by one, and steps two optimizers itself."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.automatic_optimization = False
        self.encoder = nn.Sequential(nn.Linear(4, 16), nn.Tanh())
        self.hidden = nn.Linear(16, 16)
        self.head = nn.Linear(16, 3)

    def training_step(self, batch):
        self.zero_grad()
        logits = self.head(self.hidden(self.encoder(batch[0])).relu())
        self.manual_backward(nn.functional.cross_entropy(logits, batch[1]))
        for optimizer in self.optimizers():
            optimizer.step()

    def configure_optimizers(self):
        parameters = list(self.parameters())
        return [torch.optim.SGD(group, 0.1) for group in (parameters[:2], parameters[2:])]


def test_selected_optimizer_counts_the_steps_of_a_manual_loop():
    callback = bl.create_lightning_callback(interval=2, optimizer_index=1)
    create_trainer(callback).fit(TwoOptimizers(), LOADER)
    assert callback.history.steps == [0, 2]
    assert callback.history.findings == []
    assert [site.activation for site in callback.history.get_report().sites] == ["tanh", "relu"]
    assert callback.history.to_metrics()["parameters/head.weight/update_ratio"] > 0


def test_resumed_run_continues_the_step_numbers(tmp_path):
    trainer = create_trainer()
    trainer.fit(Classifier(), LOADER, LOADER)
    trainer.save_checkpoint(tmp_path / "run.ckpt")
    steps = []
    callback = bl.create_lightning_callback(interval=4, log=lambda _, step: steps.append(step))
    trainer = create_trainer(callback, max_steps=16)
    trainer.fit(Classifier(), LOADER, LOADER, ckpt_path=tmp_path / "run.ckpt")
    assert steps == [8, 12]


def test_exception_removes_the_hooks_and_keeps_the_history():
    callback = bl.create_lightning_callback(interval=4)
    trainer = create_trainer(callback)
    with pytest.raises(ZeroDivisionError):
        trainer.fit(Classifier(failing_step=4), LOADER, LOADER)
    assert count_hooks(trainer) == 0
    assert callback.history.steps == [0]


def test_invalid_options_are_refused():
    with pytest.raises(bl.InputError, match=r"among interval.*got 'intervall'"):
        bl.create_lightning_callback(intervall=4)
    trainer = create_trainer(bl.create_lightning_callback(optimizer_index=1))
    with pytest.raises(bl.InputError, match=r"optimizer_index.*length 1, got 1"):
        trainer.fit(Classifier(), LOADER, LOADER)
