"""Projection of a feed-forward branch onto the subspace that a scene stores."""

from itertools import combinations

import msgspec
import numpy as np

from bendlab.engine.geometry.subspaces import (
    compose_with_affine,
    compute_explained_variance,
    orthonormalize,
    restrict_to_plane,
)
from bendlab.engine.layers import Chain, Layer
from bendlab.engine.numerics import get_pixel_centers
from bendlab.engine.types import Array
from bendlab.lab.model.block import MAX_UNITS, SAMPLE_RESOLUTION, Block, BlockSlice, Token
from bendlab.pytorch.huggingface.feed_forward import FeedForwardBranch
from bendlab.pytorch.importing.verification import verify_outputs

# Rounding error accumulates over the model's full width, which the projected network lacks.
_MIN_MACHINE_EPSILON = 1e-5
# The factor on a unit's score for each selection criterion that it fails.
_SCORE_PENALTY = 1e-3
_MAX_GATE_CONTENT_COSINE = 0.15
_MAX_UNIT_COSINE = 0.3


def project_branch(name: str, branch: FeedForwardBranch, tokens: tuple[Token, ...]) -> Block:
    """Express a branch in coordinates on the span of some tokens and a few of its units.

    Args:
        name: The block's display name.
        branch: The branch at the model's full width.
        tokens: At least three tokens, whose positions index `branch.states`.

    Returns:
        A block that is exact on every plane that the lab offers.

    Raises:
        InputError: If the block does not reproduce the model's outputs at the first three tokens.
    """
    norm = branch.norm
    down = branch.down
    width = down.outputs
    positions = [token.position for token in tokens]
    states = branch.states[positions]
    gain = np.ones(width) if norm is None or norm.gain is None else norm.gain
    units = _select_units(branch, gain, states)

    # Each row of these arrays is a vector in the residual stream. The ones vector is included
    # because LayerNorm subtracts a multiple of it.
    unit_normals = gain * _get_preactivation_weight(branch.up)[units]
    input_vectors = np.vstack([np.ones(width), states, unit_normals])
    layers = [branch.up, down] if norm is None else [norm, branch.up, down]
    output_vectors = np.vstack([Chain(layers).forward(states.T).T, down.weight.T[units]])
    basis = orthonormalize(np.vstack([input_vectors, output_vectors]))
    input_basis = basis[:, : len(input_vectors)]

    norm_bias = None if norm is None else norm.bias
    up = compose_with_affine(branch.up, gain[:, None] * input_basis, norm_bias)
    down_bias = np.zeros(width) if down.bias is None else down.bias
    block = Block(
        name=name,
        tokens=tokens,
        units=tuple(units),
        states=states @ input_basis,
        width=width,
        norm=None if norm is None else norm.kind,  # type: ignore[arg-type]
        eps=0.0 if norm is None else norm.eps,
        weight=up.weight,
        bias=up.bias,
        gate=up.gate,
        gate_bias=up.gate_bias,
        activation=up.activation,
        beta=up.beta,
        readout=basis.T @ down.weight,
        readout_bias=basis.T @ down_bias,
        skip=branch.has_skip,
        kept={},
    )
    _verify_block(block, branch.outputs[positions[:3]] @ basis, branch.machine_epsilon)
    return msgspec.structs.replace(block, kept=_compute_explained_variances(block, down, basis))


def _verify_block(block: Block, token_outputs: Array, machine_epsilon: float) -> None:
    """Compare the default slice with the model's outputs at its tokens, in block coordinates."""
    _, output_axes, _, samples = block.compute_slice_geometry(BlockSlice())
    verify_outputs(
        block.build_network(BlockSlice()),
        points=np.array([sample.at for sample in samples]),
        expected=token_outputs @ output_axes,
        machine_epsilon=max(machine_epsilon, _MIN_MACHINE_EPSILON),
    )


def _get_preactivation_weight(layer: Layer) -> Array:
    return layer.weight if layer.gate is None else layer.gate


def _select_units(branch: FeedForwardBranch, gain: Array, states: Array) -> list[int]:
    """Return units with large weights, a sign change among `states`, and dissimilar directions."""
    up = branch.up
    inputs = states.T if branch.norm is None else branch.norm.forward(states.T)
    # These arrays have one row or element for each unit.
    preactivations = up.compute_preactivation(inputs)
    input_weights = gain * _get_preactivation_weight(up)
    output_weights = branch.down.weight.T
    input_norms = np.linalg.norm(input_weights, axis=1)
    output_norms = np.linalg.norm(output_weights, axis=1)
    scores = input_norms * output_norms

    if up.gate is not None:
        # Gating is visible only where the content is nearly constant along the gate's direction.
        content_weights = gain * up.weight
        content_norms = np.linalg.norm(content_weights, axis=1)
        cosines = np.sum(content_weights * input_weights, axis=1) / content_norms / input_norms
        scores *= np.median(np.abs(up.compute_content(inputs)), axis=1)
        scores[np.abs(cosines) > _MAX_GATE_CONTENT_COSINE] *= _SCORE_PENALTY
    changes_sign = (preactivations.min(axis=1) < 0) & (preactivations.max(axis=1) > 0)
    scores[~changes_sign] *= _SCORE_PENALTY

    units: list[int] = []
    for _ in range(min(MAX_UNITS, up.outputs)):
        unit = int(np.argmax(scores))
        units.append(unit)
        for weights, norms in ((input_weights, input_norms), (output_weights, output_norms)):
            cosines = np.nan_to_num(weights @ weights[unit] / (norms * norms[unit]))
            scores[np.abs(cosines) > _MAX_UNIT_COSINE] *= _SCORE_PENALTY
        scores[units] = -1.0
    return units


def _list_slices(block: Block) -> list[BlockSlice]:
    """Return one slice, without the residual, for each plane that the lab offers."""
    token_count = len(block.tokens)
    slices = [BlockSlice("tokens", tokens) for tokens in combinations(range(token_count), 3)]
    for units in combinations(range(len(block.units)), 2):
        for token in range(token_count):
            # Only the last token affects the plane, but all three must be different.
            tokens = ((token + 1) % token_count, (token + 2) % token_count, token)
            slices.append(BlockSlice("units", tokens, units))
    return slices


def _compute_explained_variances(block: Block, down: Layer, basis: Array) -> dict[str, float]:
    """Return, by slice key, the fraction of the full output's variance in the output plane."""
    up = block.up
    down_weight = down.weight.astype(np.float32)
    fractions = {}
    for block_slice in _list_slices(block):
        plane, output_axes, window, _ = block.compute_slice_geometry(block_slice)
        # These arrays have one column for each sample point of the window.
        points = get_pixel_centers(window, SAMPLE_RESOLUTION, SAMPLE_RESOLUTION)
        hidden = Chain(restrict_to_plane(plane, block.subspace_norm, up)).forward(points)
        hidden = hidden - hidden.mean(axis=1, keepdims=True)
        outputs = (down_weight @ hidden.astype(np.float32)).astype(np.float64)
        fractions[block_slice.key] = compute_explained_variance(basis @ output_axes, outputs)
        if block.skip:
            input_axes = basis[:, : up.inputs] @ plane.basis
            key = msgspec.structs.replace(block_slice, residual=True).key
            fractions[key] = compute_explained_variance(input_axes, outputs + input_axes @ points)
    return fractions
