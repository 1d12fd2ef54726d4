"""The Block view's fields."""

from typing import Any

from bendlab.engine.errors import InputError
from bendlab.engine.jacobian_fields import Quantity
from bendlab.lab.model.block import BlockSlice
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.scale_fitting import fit_color_scale
from bendlab.lab.views.base import Field
from bendlab.lab.views.block.slicing import apply_block_slice, load_example_block


def set_block_slice(scene: Scene, block_slice: BlockSlice) -> Scene:
    """Show a slice of the scene's block, or of the example block if it has none.

    Args:
        scene: A scene in the Block view.
        block_slice: The slice to show.

    Returns:
        The scene of that slice.

    Raises:
        InputError: If `scene` is in another view, or its block has no such slice.
    """
    if scene.view != "block":
        raise InputError(f'Expected the view "block" before `cut` is set, got "{scene.view}".')
    return apply_block_slice(scene.replace(block=scene.block or load_example_block()), block_slice)


def _set_quantity(scene: Scene, quantity: Quantity) -> Scene:
    scene = scene.replace(field=quantity)
    return fit_color_scale(scene) if scene.view == "block" or scene.samples else scene


FIELDS: list[Field[Any]] = [
    Field("cut", BlockSlice, set_block_slice, lambda scene: scene.cut),
    Field("field", Quantity, _set_quantity, lambda scene: scene.field),
]
