"""Scenes of a model's block: the network, window and color scale of each slice."""

import gzip
from functools import cache
from importlib.resources import files

import msgspec
import numpy as np

from bendlab.engine.errors import InputError
from bendlab.engine.geometry.subspaces import compute_affine_fraction
from bendlab.engine.numerics import get_pixel_centers, ignore_float_errors
from bendlab.lab.model.block import SAMPLE_RESOLUTION, Block, BlockSlice
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.schema import deserialize
from bendlab.lab.rendering.scale_fitting import fit_color_scale, round_to_two_digits

_OUTPUT_TOLERANCE = 1e-6


def build_block_scene(block: Block) -> Scene:
    """Create the scene of the default slice of `block`."""
    default_slice = BlockSlice()
    scene = Scene(block.build_network(default_slice), view="block", block=block)
    return apply_block_slice(scene, default_slice)


@ignore_float_errors
def apply_block_slice(scene: Scene, block_slice: BlockSlice) -> Scene:
    """Show another slice of a scene's block.

    Args:
        scene: A scene with a block.
        block_slice: The slice to show.

    Returns:
        The scene with that slice's network and color scale. The window and v are reset only if
        the input plane changes.

    Raises:
        InputError: If `scene` has no block, or its block has no such slice.
    """
    if scene.block is None:
        raise InputError("Expected a scene of a real block, such as bl.block gives.")
    geometry = scene.block.compute_slice_geometry(block_slice)
    network = scene.block.build_network(block_slice)
    if geometry.samples != scene.samples:
        # v starts away from the tokens and from the center, which may be on a kink.
        _, right, _, top = geometry.window
        v = (round_to_two_digits(0.75 * right), round_to_two_digits(0.3 * top))
        scene = scene.replace(window=geometry.window, v=v, samples=geometry.samples)
    return fit_color_scale(scene.replace(network=network, cut=block_slice, output_window=None))


@ignore_float_errors
def compute_variance_fractions(scene: Scene) -> tuple[float, float] | None:
    """Measure a slice over its default window.

    Args:
        scene: Any scene.

    Returns:
        The fraction of the output's variance that the drawn plane explains, and the fraction of
        the drawn map's variance that an affine map explains. None unless the scene's network is
        the slice `scene.cut` of its block.
    """
    block = scene.block
    if block is None or scene.cut.key not in block.kept:
        return None
    window = block.compute_slice_geometry(scene.cut).window
    points = get_pixel_centers(window, SAMPLE_RESOLUTION, SAMPLE_RESOLUTION)
    images = scene.network(points.T)
    expected = block.build_network(scene.cut)(points.T)
    # Rounding differs between machines, so compare the networks' outputs and not their weights.
    if images.shape != expected.shape:
        return None
    if not np.abs(images - expected).max() <= _OUTPUT_TOLERANCE * np.abs(expected).max():
        return None
    return block.kept[scene.cut.key], compute_affine_fraction(points, images.T)


@cache
def load_example_block() -> Block:
    """Load the bundled block, which lessons use without a model. scripts/example-block makes it."""
    compressed = files("bendlab.lab").joinpath("lessons/content/t5-small.json.gz").read_bytes()
    return deserialize(msgspec.json.decode(gzip.decompress(compressed)), Block, "The example block")
