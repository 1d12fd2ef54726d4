"""Saving and restoring the values that a scene draws from seeds.

NumPy does not guarantee its random streams, so files store these values. A link stores them if
they fit, and otherwise their fingerprints.
"""

from typing import Any

import numpy as np

from bendlab.engine.data.dataset import Dataset
from bendlab.engine.errors import InputError
from bendlab.engine.network import Network
from bendlab.lab.model.depth_settings import StackConfig, get_cached_network
from bendlab.lab.model.prepared_dataset import get_data_source, get_prepared_dataset
from bendlab.lab.model.random_draws import RandomDraws, StoredExamples, StoredStack, unpack_mask
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.schema import (
    Serializable,
    compute_fingerprint,
    compute_network_fingerprint,
    is_same_fingerprint,
    serialize,
)


class UneditedStack(Serializable, frozen=True):
    """States that the Depth view's network is exactly the one that `config` built."""

    config: StackConfig
    fingerprint: float


class SavedDraws(Serializable, frozen=True, omit_defaults=True):
    """The `random_draws` object of a file or link."""

    unedited_stack: UneditedStack | None = None
    rival: StoredStack | None = None
    rival_fingerprint: float | None = None
    examples: StoredExamples | None = None
    examples_fingerprint: float | None = None

    def count_values(self) -> int:
        """Return the number of stored weights and point coordinates."""
        weight_count = self.rival.network.parameter_count if self.rival else 0
        data = self.examples.data if self.examples else None
        return weight_count + (0 if data is None else data.points.size)

    def encode(self) -> Any:
        """Return the JSON types of this object, with all but the smallest arrays packed."""
        return serialize(self, max_inline_size=16)


def collect_draws(scene: Scene) -> SavedDraws:
    """Return every seeded value that `scene` shows, in an active or inactive view."""
    draws = scene.random_draws
    stack = scene.depth.stack
    network = _get_workspace_network(scene, "depth")
    unedited_stack = None
    if network is not None and network == draws.get_stack(stack):
        unedited_stack = UneditedStack(stack, compute_network_fingerprint(network))
    rival = scene.depth.rival
    return SavedDraws(
        unedited_stack=unedited_stack,
        rival=None if rival is None else StoredStack(rival, draws.get_stack(rival)),
        examples=_collect_examples(scene),
    )


def reduce_to_fingerprints(scene: Scene, saved: SavedDraws) -> SavedDraws | None:
    """Replace the values in `saved` with fingerprints.

    Returns:
        The reduced draws, or None if the seeds of `scene` do not give those values here.
    """
    rival_fingerprint = None
    if saved.rival is not None:
        rival_fingerprint = compute_network_fingerprint(saved.rival.network)
    reduced = SavedDraws(
        unedited_stack=saved.unedited_stack,
        rival_fingerprint=rival_fingerprint,
        examples_fingerprint=_fingerprint_examples(saved.examples),
    )
    if scene.random_draws == RandomDraws():
        return reduced
    return None if _find_mismatch(scene.replace(random_draws=RandomDraws()), reduced) else reduced


def restore_draws(scene: Scene, saved: SavedDraws, name: str) -> Scene:
    """Return `scene` with those values of `saved` that its seeds do not reproduce.

    Args:
        scene: A decoded scene, with no `random_draws` yet.
        saved: The draws that were stored with it.
        name: The file name to use in error messages.

    Raises:
        InputError: If `saved` has a fingerprint that the seed's values do not match.
    """
    mismatch = _find_mismatch(scene, saved)
    if mismatch is not None:
        raise make_seed_error(name, mismatch)
    stacks = []
    if saved.rival is not None and saved.rival.config == scene.depth.rival:
        stacks.append(saved.rival)
    network = _get_workspace_network(scene, "depth")
    unedited = saved.unedited_stack
    if (
        unedited is not None
        and network is not None
        and unedited.config == scene.depth.stack
        and is_same_fingerprint(compute_network_fingerprint(network), unedited.fingerprint)
    ):
        stacks.append(StoredStack(unedited.config, network))
    is_reproduced = saved.examples is None or saved.examples == _collect_examples(scene)
    draws = RandomDraws(
        stacks=tuple(item for item in stacks if item.network != get_cached_network(item.config)),
        examples=None if is_reproduced else saved.examples,
    )
    return scene.replace(random_draws=draws)


def make_seed_error(name: str, values: str) -> InputError:
    """Return the error for a link whose seed gives different `values`, such as "weights"."""
    return InputError(
        f"{name} holds a seed in place of some {values}, and here that seed gives other "
        f"{values}, perhaps because NumPy has changed. Open it where it was made, and save it "
        "as a file."
    )


def _find_mismatch(scene: Scene, saved: SavedDraws) -> str | None:
    """Return the kind of values whose fingerprint in `saved` the seeds do not reproduce."""
    rival = scene.depth.rival
    if saved.rival_fingerprint is not None and rival is not None:
        fingerprint = compute_network_fingerprint(get_cached_network(rival))
        if not is_same_fingerprint(fingerprint, saved.rival_fingerprint):
            return "weights"
    if saved.examples_fingerprint is not None:
        actual = _fingerprint_examples(_collect_examples(scene))
        if actual is None or not is_same_fingerprint(actual, saved.examples_fingerprint):
            return "training and test rows"
    return None


def _get_workspace_network(scene: Scene, view: str) -> Network | None:
    """Return the network of `view`, whether that view is active or not; None if it has none."""
    if scene.view == view:
        return scene.network
    return scene.shelf[view].network if view in scene.shelf else None


def _collect_examples(scene: Scene) -> StoredExamples | None:
    if _get_workspace_network(scene, "train") is None:
        return None
    try:
        dataset = get_prepared_dataset(scene)
    except InputError:  # The Train view reports an invalid source; it must not prevent saving.
        return None
    source = get_data_source(scene)
    if source.kind == "own" and not dataset.test.any():
        return None
    data = None if source.kind == "own" else Dataset(dataset.points, dataset.targets)
    return StoredExamples(source, len(dataset.test), np.packbits(dataset.test).tobytes(), data)


def _fingerprint_examples(examples: StoredExamples | None) -> float | None:
    if examples is None:
        return None
    # Row indices, since the sums of two random masks are too often equal.
    arrays = [np.sqrt(np.flatnonzero(unpack_mask(examples.test_bits, examples.row_count)))]
    if examples.data is not None:
        arrays += [examples.data.points, examples.data.targets]
    return compute_fingerprint(arrays)
