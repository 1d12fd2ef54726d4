"""`bl.create_transformers_callback` in real runs of `transformers.Trainer`."""

import pytest
import torch
import transformers

import bendlab as bl

TOKENS = torch.randint(40, (64, 16), generator=torch.Generator().manual_seed(0))
DATASET = [{"input_ids": row, "labels": row} for row in TOKENS]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    """The monitor writes its history under the working directory."""
    monkeypatch.chdir(tmp_path)


class FailingCallback(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, **kwargs):
        if state.global_step == 2:
            raise ZeroDivisionError


def create_trainer(output_directory, *callbacks, **options):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=40, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    defaults = {"max_steps": 4, "save_strategy": "no"}
    arguments = transformers.TrainingArguments(
        output_directory,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=1,
        **defaults | options,
    )
    return transformers.Trainer(
        transformers.GPT2LMHeadModel(config),
        arguments,
        train_dataset=DATASET,
        eval_dataset=DATASET[:3],
        callbacks=list(callbacks),
    )


def count_hooks(trainer):
    modules = list(trainer.model.modules())
    count = sum(len(module._forward_hooks) + len(module._forward_pre_hooks) for module in modules)
    optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
    count += len(optimizer._optimizer_step_pre_hooks) + len(optimizer._optimizer_step_post_hooks)
    return count + torch._C._len_torch_function_stack()


@pytest.mark.parametrize("activation_checkpointing", [False, True])
def test_run_is_observed_and_unchanged(activation_checkpointing, tmp_path):
    expected = create_trainer(tmp_path, activation_checkpointing=activation_checkpointing)
    expected.train()
    metrics = {}
    callback = bl.create_transformers_callback(
        interval=2, log=lambda values, step: metrics.update({step: values})
    )
    trainer = create_trainer(tmp_path, callback, activation_checkpointing=activation_checkpointing)
    trainer.train()

    weights = trainer.model.state_dict()
    torch.testing.assert_close(weights, expected.model.state_dict(), rtol=0, atol=0)
    assert count_hooks(trainer) == count_hooks(expected)
    assert list(metrics) == callback.history.steps == [0, 2]
    assert callback.history.findings == []
    sites = callback.history.get_report().sites
    assert [site.name for site in sites] == [f"transformer.h.{index}.mlp.act" for index in (0, 1)]
    assert all(site.gradient_norm > 0 for site in sites)
    assert metrics[2]["parameters/transformer.h.0.mlp.c_fc.weight/update_ratio"] > 0


def test_resumed_run_continues_the_step_numbers(tmp_path):
    create_trainer(tmp_path, save_strategy="steps", save_steps=4).train()
    callback = bl.create_transformers_callback(interval=2)
    create_trainer(tmp_path, callback, max_steps=8).train(resume_from_checkpoint=True)
    assert callback.history.steps == [4, 6]


def test_exception_removes_the_hooks_and_keeps_the_history(tmp_path):
    callback = bl.create_transformers_callback(interval=2)
    trainer = create_trainer(tmp_path, callback, FailingCallback())
    with pytest.raises(ZeroDivisionError), callback:
        trainer.train()
    assert count_hooks(trainer) == 0
    assert callback.history.steps == [0]
