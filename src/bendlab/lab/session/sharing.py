"""Selection of the scene fields that go into a shared link, an embed or a published page."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from bendlab.lab.lessons.runner import build_step_scene
from bendlab.lab.model.prepared_dataset import get_data_source
from bendlab.lab.model.scene import Scene, create_default_scene
from bendlab.lab.model.workspaces import WORKSPACE_FIELDS
from bendlab.lab.session.published import to_published_link
from bendlab.lab.storage.scene_links import encode_link
from bendlab.lab.views.block.slicing import load_example_block
from bendlab.lab.views.editing import set_field
from bendlab.lab.views.registry import get_view

_PAGE_FIELDS = ("view", "title", "hidden", "lesson")
_DATA_FIELDS = ("samples", "classes")
_NETWORK_FIELDS = (
    *(name for name in WORKSPACE_FIELDS if name not in _DATA_FIELDS),
    "field",
    "method",
)
_DEPTH_FIELDS = ("overlay", "progress", "depth", "random_draws")
_PLANE_FIELDS = (*_NETWORK_FIELDS, "overlay", "progress", "spare", "target", "step_size")
_TRAINING_FIELDS = ("training", "epoch", "training_history", "data", "random_draws")

VIEW_FIELDS: dict[str, tuple[str, ...]] = {
    "plane": (*_PAGE_FIELDS, *_PLANE_FIELDS, *_DATA_FIELDS, "shows_decisions"),
    "backprop": (*_PAGE_FIELDS, *_PLANE_FIELDS),
    "depth": (*_PAGE_FIELDS, *_NETWORK_FIELDS, *_DATA_FIELDS, *_DEPTH_FIELDS),
    "train": (*_PAGE_FIELDS, *_NETWORK_FIELDS, *_TRAINING_FIELDS),
    "report": (*_PAGE_FIELDS, "report", "site"),
    "history": (*_PAGE_FIELDS, "history", "history_step", "site"),
    "block": (*_PAGE_FIELDS, *_PLANE_FIELDS, "samples", "block", "cut"),
}
"""The `Scene` fields that each view reads. A field that is not listed is never shared."""


class SharedLink(Struct, frozen=True):
    """The content of the Share dialog.

    Attributes:
        link: The URL fragment, or None if the view's fields are too large for a link.
        link_data: Descriptions of the user's data in the link.
        file_data: Descriptions of the user's data in a saved file, which holds the whole scene.
    """

    link: str | None
    link_data: list[str]
    file_data: list[str]


def create_shared_link(scene: Scene, library: Sequence[Scene] = ()) -> SharedLink:
    """Create the link to the current view of `scene`.

    Args:
        scene: The whole scene.
        library: The session's library. On a static site, a link can refer to one of its scenes.

    Returns:
        The link, with descriptions of the user's data in it and in `scene`.
    """
    shared = extract_view(scene)
    link = to_published_link(shared, library) or encode_link(shared)
    return SharedLink(link, describe_user_data(shared), describe_user_data(scene))


def extract_view(scene: Scene) -> Scene:
    """Copy the fields that the current view reads into an otherwise new scene.

    Args:
        scene: The whole scene.

    Returns:
        A scene that draws the same view. Other views start from their defaults, whether or not
        their tabs are hidden.

    Raises:
        InputError: If `scene.view` is not the name of a view.
    """
    fields = {name: getattr(scene, name) for name in VIEW_FIELDS[get_view(scene.view).name]}
    if "data" in fields and get_data_source(scene).kind != "own":
        del fields["data"]
    if "random_draws" in fields:
        unused = {"examples": None} if scene.view == "depth" else {"stacks": ()}
        fields["random_draws"] = replace(scene.random_draws, **unused)
    return _create_base_scene(scene).replace(**fields)


def _create_base_scene(scene: Scene) -> Scene:
    """Create the scene that supplies the fields that are not shared."""
    progress = scene.lesson
    if progress is None:
        return create_default_scene()
    buttons = progress.lesson.steps[progress.step].buttons
    if not any("view" in button.set for button in buttons):
        return create_default_scene()
    # The button opens a view that an earlier step may have configured.
    return set_field(build_step_scene(progress.lesson, progress.step), "view", scene.view)


def describe_user_data(scene: Scene) -> list[str]:
    """Describe the data in `scene` that came from the user's files, drawing or models.

    Args:
        scene: Any scene.

    Returns:
        One noun phrase for each kind of data, such as "150 rows of training data".
    """
    descriptions = []
    if scene.data is not None and len(scene.data):
        descriptions.append(f"{_format_count(len(scene.data), 'row')} of training data")
    if scene.stored_data:
        descriptions.append(_format_count(len(scene.stored_data), "inactive data set"))
    if scene.report is not None:
        descriptions.append("the report on your model")
    if scene.history is not None:
        descriptions.append("the history of your training run")
    if scene.block is not None and scene.block != load_example_block():
        descriptions.append("tokens of your text and weights of your model")
    samples = {name: workspace.samples for name, workspace in scene.shelf.items()}
    samples[scene.view] = scene.samples
    samples.pop("block", None)  # These are tokens of `scene.block`.
    points = [point for group in samples.values() for point in group]
    if points:
        descriptions.append(_format_count(len(points), "labelled sample"))
    image_count = sum(point.image is not None for point in points)
    if image_count:
        descriptions.append(f"{_format_count(image_count, 'thumbnail')} of your images")
    return descriptions


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
