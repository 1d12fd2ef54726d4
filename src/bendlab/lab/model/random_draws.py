"""Values that a scene's seeds gave when it was saved.

Each entry records the settings that it was drawn for, and applies only while the scene has them.
"""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta

from bendlab.engine import limits
from bendlab.engine.data.dataset import Dataset
from bendlab.engine.errors import InputError
from bendlab.engine.network import Network
from bendlab.engine.types import Mask
from bendlab.lab.model.depth_settings import StackConfig, get_cached_network
from bendlab.lab.model.schema import Serializable
from bendlab.lab.model.training_settings import DataSource


def unpack_mask(bits: bytes, count: int) -> Mask:
    """Return the mask of shape (count,) that `np.packbits` encoded as `bits`."""
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=count).astype(bool)


class StoredStack(Serializable, frozen=True):
    """The network that `config` built."""

    config: StackConfig
    network: Network


class StoredExamples(Serializable, frozen=True):
    """The test split that `source` gave, and its rows if it is a built-in data set."""

    source: DataSource
    row_count: Annotated[int, Meta(ge=1, le=limits.MAX_DATA_ROWS)]
    test_bits: bytes
    """One bit a row, as `np.packbits` writes them; 1 marks a test row."""
    data: Dataset | None = None

    def __post_init__(self) -> None:
        if (
            len(self.test_bits) != math.ceil(self.row_count / 8)
            or unpack_mask(self.test_bits, self.row_count).all()
        ):
            raise InputError(
                f"Expected test_bits to have one bit for each of {self.row_count:,} rows, "
                "and at least one training row"
            )
        if (self.data is None) != (self.source.kind == "own"):
            raise InputError("Expected data to be stored for a built-in data set, and only for one")
        if self.data is not None and (
            len(self.data) != self.row_count or self.data.targets.dtype.kind == "U"
        ):
            raise InputError(f"Expected data to have {self.row_count:,} numeric targets")


class RandomDraws(Serializable, frozen=True):
    """The saved values that differ from those that the same seeds give in this process."""

    stacks: tuple[StoredStack, ...] = ()
    examples: StoredExamples | None = None

    def get_stack(self, config: StackConfig) -> Network:
        """Return the saved network of `config` if there is one, or else build it from its seed."""
        for stack in self.stacks:
            if stack.config == config:
                return stack.network
        return get_cached_network(config)

    def get_examples(self, source: DataSource, row_count: int) -> StoredExamples | None:
        """Return the saved examples if they were drawn for `source` and `row_count`."""
        stored = self.examples
        is_match = stored is not None and (stored.source, stored.row_count) == (source, row_count)
        return stored if is_match else None
