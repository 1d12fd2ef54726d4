"""`bl.block`, compared with the feed-forward branch of the model itself."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from tiny_models import (
    DECODER_CONFIG,
    FAMILIES,
    FEED_FORWARD_CONFIG,
    T5_BRANCH_PATHS,
    TEXT,
    VOCABULARY_SIZE,
    build_tiny_model,
    build_word_tokenizer,
)
from torch import nn

import bendlab as bl
from bendlab.engine.numerics import get_pixel_centers
from bendlab.lab.model.block import BlockSlice
from bendlab.lab.views.block.slicing import apply_block_slice, compute_variance_fractions
from bendlab.pytorch.huggingface.loading import load_pretrained

GRID_RESOLUTION = 12

PROGRAM_WITHOUT_TORCH = """
import sys

sys.modules["torch"] = None

import bendlab as bl
from bendlab.lab.model.block import BlockSlice
from bendlab.lab.views.block.slicing import apply_block_slice

scene = apply_block_slice(bl.load("block.json"), BlockSlice("units", residual=True))
print(scene.network([1, 2]))
"""


@pytest.fixture(scope="module")
def tokenizer():
    return build_word_tokenizer()


def build_reference_branch(model, tokenizer, branch_paths):
    """Return the model's branch as a float64 function, and its input at each token of `TEXT`."""
    modules = [model.get_submodule(path) for path in branch_paths]
    recorded_inputs = []
    token_ids = torch.tensor([tokenizer(TEXT)["input_ids"]])
    stack = model.encoder if model.config.is_encoder_decoder else model
    hook = modules[0].register_forward_pre_hook(lambda _, args: recorded_inputs.append(args[0]))
    with hook, torch.no_grad():
        stack(input_ids=token_ids)
    states = recorded_inputs[0].flatten(0, -2).double().numpy()
    branch = nn.Sequential(*modules).double().requires_grad_(False)

    def run_branch(inputs):
        return branch(torch.tensor(inputs)[None])[0].numpy()

    return run_branch, states


def to_homogeneous(points):
    return np.column_stack([points, np.ones(len(points))])


def assert_matches_branch(scene, run_branch, states):
    """Check that the network is an orthogonal projection of the branch over the whole window."""
    token_states = states[[token.position for token in scene.block.tokens[:3]]]
    token_points = np.array([sample.at for sample in scene.samples])
    grid_points = get_pixel_centers(scene.window, GRID_RESOLUTION, GRID_RESOLUTION).T
    # Rows 0 to 2 of these arrays are the tokens, and the other rows are the grid.
    points = np.vstack([token_points, grid_points])
    barycentric = to_homogeneous(points) @ np.linalg.inv(to_homogeneous(token_points))
    inputs = barycentric @ token_states
    outputs = run_branch(inputs)
    plane_points = outputs[:3]
    if scene.cut.residual:
        outputs = outputs + inputs
        plane_points = token_states
    output_basis = np.linalg.qr((plane_points[1:] - plane_points[0]).T).Q
    expected = (outputs - outputs[0]) @ output_basis
    actual = scene.network(points) - scene.network(points[0])

    # Gram matrices do not depend on the orientation of the output plane's axes.
    expected_gram = expected @ expected.T
    np.testing.assert_allclose(actual @ actual.T, expected_gram, atol=2e-5 * expected_gram.max())

    explained_fraction, affine_fraction = compute_variance_fractions(scene)
    projected_variance = expected[3:].var(axis=0).sum()
    total_variance = outputs[3:].var(axis=0).sum()
    assert explained_fraction == pytest.approx(projected_variance / total_variance, abs=1e-4)
    residual_variance = np.linalg.lstsq(barycentric[3:], expected[3:])[1].sum() / len(grid_points)
    assert affine_fraction == pytest.approx(1 - residual_variance / projected_variance, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_slice_matches_model_branch(family, tokenizer):
    model = build_tiny_model(family)
    scene = bl.block(model, 1, TEXT, tokenizer=tokenizer)
    run_branch, states = build_reference_branch(model, tokenizer, FAMILIES[family].branch_paths)
    assert_matches_branch(scene, run_branch, states)
    assert scene.block.skip == (family not in ("gemma2", "olmo2", "phi", "gpt_neox"))
    if scene.block.skip:
        residual_scene = apply_block_slice(scene, BlockSlice(residual=True))
        assert_matches_branch(residual_scene, run_branch, states)
    else:
        with pytest.raises(bl.InputError, match="does not simply add"):
            apply_block_slice(scene, BlockSlice(residual=True))


@pytest.mark.parametrize("family", ["t5", "gpt2", "llama", "bert"])
def test_unit_plane_is_centered_on_zero_preactivations(family, tokenizer):
    scene = bl.block(build_tiny_model(family), 1, TEXT, tokenizer=tokenizer)
    scene = apply_block_slice(scene, BlockSlice("units", (0, 1, 5), (2, 1)))
    *input_layers, up, _ = scene.network.layers
    center = bl.Network(input_layers)([0, 0]) if input_layers else np.zeros(2)
    preactivations = up.compute_preactivation(center[:, None])
    np.testing.assert_allclose(preactivations[list(scene.block.units[1:3])], 0, atol=1e-8)
    (token,) = scene.samples
    assert token.label == scene.block.tokens[5].text
    assert max(map(abs, token.at)) < scene.window[1]

    # The token lies on both planes, so its hidden activations must be equal on both.
    token_scene = apply_block_slice(scene, BlockSlice("tokens", (0, 1, 5)))
    np.testing.assert_allclose(
        bl.Network(scene.network.layers[:-1])(token.at),
        bl.Network(token_scene.network.layers[:-1])(token_scene.samples[2].at),
        atol=1e-9,
    )


def test_tokens_are_selected_by_word_or_position(tokenizer):
    model = build_tiny_model("gpt2").train()
    scene = bl.block(model, -1, TEXT, tokens=["modify", 1, "the"], tokenizer=tokenizer)
    assert [sample.label for sample in scene.samples] == ["modify", "General", "the"]
    assert len({token.text.lower() for token in scene.block.tokens}) == 8
    for token in scene.block.tokens:
        assert token.position > 0
        assert TEXT.split()[token.position] == token.text
    assert all(module.training and not module._forward_hooks for module in model.modules())


def test_decoder_layers_follow_encoder_layers_with_shifted_tokens(tokenizer):
    scene = bl.block(build_tiny_model("t5"), 2, TEXT, tokens=["General"], tokenizer=tokenizer)
    assert "decoder.block.0" in scene.block.name
    assert scene.block.tokens[0].position == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": 2}, "layer from 0 to 1"),
        ({"text": "free software"}, "four tokens"),
        ({"text": __file__}, "names a file"),
        ({"tokens": [0]}, "Token 0"),
        ({"tokens": [3, 3]}, "different positions"),
        ({"tokens": ["freeware"]}, "not among.*'free'"),
        ({"tokenizer": None}, "tokenizer"),
        ({"model": 3}, "Expected a model"),
    ],
)
def test_invalid_argument_error_names_the_cause(arguments, message, tokenizer):
    defaults = {"model": build_tiny_model("gpt2"), "layer": 0, "text": TEXT, "tokenizer": tokenizer}
    with pytest.raises(bl.InputError, match=message):
        bl.block(**(defaults | arguments))


def test_mixture_of_experts_is_rejected(tokenizer):
    with pytest.raises(bl.InputError, match="mixture of experts"):
        bl.block(build_tiny_model("mixtral", **DECODER_CONFIG), 0, TEXT, tokenizer=tokenizer)


def test_saved_block_loads_and_changes_slice_without_pytorch(tokenizer, tmp_path):
    scene = bl.block(build_tiny_model("llama"), 0, TEXT, tokenizer=tokenizer)
    bl.save(scene, tmp_path / "block.json")
    assert bl.load(tmp_path / "block.json") == scene
    command = [sys.executable, "-c", PROGRAM_WITHOUT_TORCH]
    stdout = subprocess.check_output(command, cwd=tmp_path, text=True)
    expected = apply_block_slice(scene, BlockSlice("units", residual=True)).network([1, 2])
    assert stdout.strip() == str(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layer", "activation", "branch_paths"),
    [
        ("google-t5/t5-small", 1, "relu", T5_BRANCH_PATHS),
        ("distilbert/distilgpt2", 3, "gelu", ["h.3.ln_2", "h.3.mlp"]),
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            15,
            "silu",
            ["layers.15.post_attention_layernorm", "layers.15.mlp"],
        ),
    ],
)
def test_slice_matches_pretrained_model_branch(name, layer, activation, branch_paths):
    scene = bl.block(name, layer, TEXT, tokens=["General", "software", "modify"])
    assert scene.network.layers[2].activation == activation
    model, tokenizer = load_pretrained(name)
    run_branch, states = build_reference_branch(model.base_model, tokenizer, branch_paths)
    residual_scene = apply_block_slice(scene, BlockSlice(residual=True))
    assert_matches_branch(scene, run_branch, states)
    assert_matches_branch(residual_scene, run_branch, states)
    _, affine_fraction = compute_variance_fractions(scene)
    _, residual_affine_fraction = compute_variance_fractions(residual_scene)
    assert affine_fraction < 0.95
    assert residual_affine_fraction > 0.98


def test_missing_transformers_error_names_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ModuleNotFoundError, match="pip install transformers") as exc_info:
        bl.block("model", 0, TEXT)
    assert exc_info.value.name == "transformers"


@pytest.mark.parametrize(
    ("family", "text_family", "vision_family"),
    [("llava", "llama", "clip_vision_model"), ("gemma3", "gemma3_text", "siglip_vision_model")],
)
def test_layer_index_skips_vision_layers(family, text_family, vision_family, tokenizer):
    vision_config = FEED_FORWARD_CONFIG | {
        "model_type": vision_family,
        "image_size": 8,
        "patch_size": 4,
    }
    text_config = DECODER_CONFIG | {"model_type": text_family, "vocab_size": VOCABULARY_SIZE}
    config = transformers.AutoConfig.for_model(
        family, text_config=text_config, vision_config=vision_config
    )
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    for layer in (0, 1, -1):
        block = bl.block(model, layer, TEXT, tokenizer=tokenizer).block
        expected = bl.block(model.language_model, layer, TEXT, tokenizer=tokenizer).block
        assert block.name.endswith(f"language_model.layers.{layer % 2}")
        assert np.array_equal(block.weight, expected.weight)
    with pytest.raises(bl.InputError, match="from 0 to 1"):
        bl.block(model, 2, TEXT, tokenizer=tokenizer)
