"""The hyperparameters of gradient descent."""

from dataclasses import dataclass

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.training.optimizers import OPTIMIZERS
from bendlab.engine.validation import as_count, as_number


@dataclass(frozen=True)
class Hyperparameters:
    """The settings that may change in the middle of a run.

    Attributes:
        optimizer: "sgd", "momentum" or "adam".
        learning_rate: The step size.
        batch_size: The number of points in each step.
        l1: Adds l1·|w| to the loss for each entry w of a matrix. Biases and norms are exempt.
        l2: Adds l2·w²/2 likewise.
        seed: The seed that shuffles the batches.

    Raises:
        InputError: If `optimizer` is unknown, or a number is out of range.
    """

    optimizer: str = "sgd"
    learning_rate: float = 0.03
    batch_size: int = 10
    l1: float = 0.0
    l2: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, str) or self.optimizer not in OPTIMIZERS:
            raise InputError(
                f"Expected optimizer to be one of {', '.join(OPTIMIZERS)}, "
                f"got {format_value(self.optimizer)}."
            )
        for name in ("learning_rate", "l1", "l2"):
            self.__dict__[name] = as_number(getattr(self, name), name, minimum=0)
        for name, minimum in (("batch_size", 1), ("seed", 0)):
            self.__dict__[name] = as_count(getattr(self, name), name, minimum)
