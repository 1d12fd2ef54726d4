"""Size limits. Larger input is rejected before any work is done on it."""

from bendlab.engine.errors import InputError

MAX_FORMULA_LENGTH = 1_000
MAX_KINKS = 255
MAX_LAYERS = 256
MAX_RESIDUAL_NESTING = 16
MAX_WEIGHTS = 50_000_000
MAX_WIDTH = 65_536
MAX_WINDOW_VALUES = 4_000_000
MAX_MULTIPLICATIONS = 1_000_000_000
MAX_FEATURES = 64
MAX_DATA_ROWS = 1_000_000
MAX_DATA_BYTES = 256_000_000
MAX_CLASSES = 100
MAX_EPOCHS = 1_000_000
MAX_REGIONS = 5_000_000


def require_at_most(count: int, limit: int, description: str) -> None:
    """Check a count against a limit.

    Args:
        count: The actual number of items.
        limit: The largest valid number.
        description: A plural noun phrase for the items, such as "units in a layer".

    Raises:
        InputError: If `count` exceeds `limit`.
    """
    if count > limit:
        raise InputError(f"Expected at most {limit:,} {description}, got {count:,}.")
