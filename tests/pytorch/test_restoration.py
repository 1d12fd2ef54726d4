"""After Bendlab has run a model, it computes exactly what an untouched copy does."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from tiny_models import (
    BASE_CONFIG,
    DECODER_CONFIG,
    FAMILIES,
    FEED_FORWARD_CONFIG,
    TEXT,
    build_tiny_model,
    build_word_tokenizer,
)
from torch import nn
from torch.utils._pytree import tree_leaves

import bendlab as bl

DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 2}
CONFIGURATIONS = [
    *((family, {}) for family in FAMILIES),
    ("roberta", FEED_FORWARD_CONFIG),
    ("albert", FEED_FORWARD_CONFIG),
    ("modernbert", FEED_FORWARD_CONFIG | {"cls_token_id": 1, "sep_token_id": 2}),
    ("bart", BART | {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24}),
    ("mixtral", DECODER_CONFIG | {"num_local_experts": 2}),
    ("llama", DECODER_CONFIG | {"rope_parameters": DYNAMIC_ROPE, "max_position_embeddings": 4}),
    ("rwkv", BASE_CONFIG | {"rescale_every": 1}),  # It rescales its weights in place in eval mode.
    ("vit", FEED_FORWARD_CONFIG | {"image_size": 8, "patch_size": 4}),
    ("resnet", {"embedding_size": 8, "hidden_sizes": [8, 8], "depths": [1, 1]}),
]


def make_inputs(model, length):
    generator = torch.Generator().manual_seed(length)
    if model.main_input_name == "pixel_values":
        inputs = {"pixel_values": torch.randn(2, 3, 8, 8, generator=generator)}
    else:
        inputs = {"input_ids": torch.randint(1, 40, (2, length), generator=generator)}
        if hasattr(model.config, "use_cache"):
            inputs["use_cache"] = False
        if model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = inputs["input_ids"]
    return inputs | {"output_hidden_states": True}


def run_training_step(model, *args, **kwargs):
    torch.manual_seed(1)
    outputs = tree_leaves(model(*args, **kwargs))
    outputs = [output for output in outputs if isinstance(output, torch.Tensor)]
    sum(output.float().square().mean() for output in outputs).backward()
    return outputs, [parameter.grad for parameter in model.parameters()], model.state_dict()


def assert_same_step(model, reference, *args, **kwargs):
    actual = run_training_step(model, *args, **kwargs)
    expected = run_training_step(reference, *args, **kwargs)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("family", "options"), CONFIGURATIONS)
def test_inspected_family_matches_untouched_copy(family, options, training):
    model = build_tiny_model(family, **options).train(training)
    reference = copy.deepcopy(model)
    loss = (lambda output: output[0].sum()) if training else None
    assert bl.inspect(model, make_inputs(model, 9), loss=loss).sites
    assert_same_step(model, reference, **make_inputs(model, 6))
    # Now the capture hooks are installed, and must survive.
    bl.inspect(model, make_inputs(model, 9))
    assert_same_step(model, reference, **make_inputs(model, 6))


@pytest.mark.parametrize("family", ["bert", "llama", "t5"])
def test_block_leaves_model_matching_untouched_copy(family):
    model = build_tiny_model(family).train()
    model.config.output_hidden_states = True
    reference = copy.deepcopy(model)
    bl.block(model, 1, TEXT, tokenizer=build_word_tokenizer())
    assert_same_step(model, reference, **make_inputs(model, 6))


class StepHistory:
    def __init__(self):
        self.steps = {"sizes": []}


class LazyModel(nn.Module):
    """Installs hooks and fills caches as it runs."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)
        self.state = SimpleNamespace(is_ready=False, history=StepHistory())
        self.counter = torch.zeros(())
        self.array = np.zeros(1)
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        if not self.state.is_ready:
            self.state.is_ready = True
            self.linear.register_forward_hook(lambda module, args, output: output * 2)
            self.linear.weight.register_hook(lambda gradient: gradient * 3)
            self.linear.bias.requires_grad_(False)
            self.extra = nn.Tanh()
        self.state.history.steps["sizes"].append(self.rng.random())
        self.counter += 1
        self.array += 1
        return self.extra(self.linear(x)).relu()


ENTRY_POINTS = {
    "inspect": lambda model: bl.inspect(model, torch.ones(3, 2)),
    "inspect_with_loss": lambda model: bl.inspect(model, torch.ones(3, 2), loss=torch.sum),
    "from_torch": bl.from_torch,
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_lazily_installed_state_is_removed(entry_point):
    torch.manual_seed(0)
    model = LazyModel()
    reference = copy.deepcopy(model)
    ENTRY_POINTS[entry_point](model)
    assert not hasattr(model, "extra")
    assert model.linear.bias.requires_grad
    assert_same_step(model, reference, torch.randn(50, 2))
    assert model.state.history.steps == reference.state.history.steps
    assert (model.counter.item(), model.array.item()) == (1, 1)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_autocast_cache_keeps_later_gradients(entry_point):
    model = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 2))
    reference = copy.deepcopy(model)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        ENTRY_POINTS[entry_point](model)
        assert_same_step(model, reference, torch.randn(5, 2))


class MergingLinear(nn.Linear):
    """Adds an adapter to its weight in eval mode, as LoRA layers do."""

    def __init__(self):
        super().__init__(2, 4)
        self.adapter = nn.Parameter(torch.randn(4, 2))
        self.is_merged = False

    def train(self, mode=True):
        if mode == self.is_merged:
            self.weight.data += -self.adapter.data if mode else self.adapter.data
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (x @ self.adapter.T if self.training else 0)


def test_overridden_train_runs_and_is_undone_exactly():
    torch.manual_seed(0)
    model = nn.Sequential(MergingLinear(), nn.ReLU())
    reference = copy.deepcopy(model)
    x = torch.randn(200, 2)
    expected = copy.deepcopy(model).eval()(x).detach()
    assert bl.inspect(model, x).sites[0].activity == (expected > 0).double().mean(0).tolist()
    assert bl.from_torch(model)(x.numpy()) == pytest.approx(expected.numpy(), abs=1e-5)
    assert_same_step(model, reference, x)


def test_training_loop_named_train_is_not_called():
    class ModelWithTrainingLoop(nn.Sequential):
        def train(self, epochs=10):
            raise AssertionError("The training loop ran.")

    model = ModelWithTrainingLoop(nn.Dropout(0.9), nn.ReLU())
    assert bl.inspect(model, torch.ones(50, 2)).sites[0].active == 1
    assert model.training
    assert "train" not in vars(model)


def test_exported_module_is_inspected():
    x = torch.ones(3, 2)
    model = torch.export.export(nn.Sequential(nn.Linear(2, 4), nn.ReLU()), (x,)).module()
    assert [site.units for site in bl.inspect(model, x).sites] == [4]


def test_model_made_in_inference_mode_is_inspected():
    with torch.inference_mode():
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.ReLU())
    assert [site.units for site in bl.inspect(model, torch.ones(3, 2)).sites] == [4]


@pytest.fixture
def process_group():
    """A group of one rank that opens no sockets."""
    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_fsdp_model_is_refused_and_keeps_training(process_group, entry_point):
    from torch.distributed.fsdp import fully_shard

    model = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2))
    reference = copy.deepcopy(model)
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (1,)))
    x = torch.randn(5, 2)
    for _ in range(2):
        with pytest.raises(bl.InputError, match="unsharded"):
            ENTRY_POINTS[entry_point](model)
        output = model(x)
        output.sum().backward()
        assert output.equal(reference(x))
