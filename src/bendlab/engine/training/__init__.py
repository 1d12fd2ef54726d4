"""Training by gradient descent, with a history that can be rewound.

Suggested reading order: `losses`, `optimizers`, `gradient_descent`, `evaluation`, `run`. `tape`
only makes the steps faster, and `checkpoints` only bounds the memory of a run.
"""

from collections.abc import Callable

from numpy.typing import ArrayLike

from bendlab.engine.network import Network, require_network
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.training.hyperparameters import Hyperparameters
from bendlab.engine.training.run import Run
from bendlab.engine.training.training_data import Examples, prepare_training_data

__all__ = ["Hyperparameters", "Run", "train"]


def train(
    network: Network,
    points: ArrayLike,
    targets: ArrayLike,
    epochs: int = 100,
    loss: str = "mse",
    optimizer: str = "sgd",
    learning_rate: float = 0.03,
    batch_size: int = 10,
    seed: int = 0,
    *,
    l1: float = 0.0,
    l2: float = 0.0,
    test: Examples | None = None,
    scale: bool = False,
    progress: Callable[[Run], object] | None = None,
) -> Run:
    """Train a network by minibatch gradient descent, starting from its given weights.

    Args:
        network: The initial network. It is not modified.
        points: (N, 2).
        targets: (N,) or (N, outputs). For cross-entropy: class indices, class names, integer
            labels such as −1 and 1, or probabilities. With one output it is binary.
        epochs: The number of passes over the data.
        loss: "mse" or "cross_entropy", averaged as in PyTorch.
        optimizer: "sgd", "momentum" or "adam".
        learning_rate: The step size.
        batch_size: The number of points in each step.
        seed: The seed that shuffles the batches.
        l1: Adds l1·|w| to the loss for each entry w of a weight matrix.
        l2: Adds l2·w²/2 likewise.
        test: A pair (points, targets) that is evaluated after each epoch and never trained on.
        scale: Whether to train on standardized data. `network` is then assumed to take
            standardized inputs, as a new one should, while every network of the run takes and
            returns the data's own units.
        progress: Called with the run after each epoch.

    Returns:
        The run. If it diverged, it ends at the last weights with a finite loss.

    Raises:
        InputError: If an argument is invalid, the data does not fit the network, or the initial
            loss is not finite.
    """
    settings = Hyperparameters(
        optimizer=optimizer,
        learning_rate=learning_rate,
        batch_size=batch_size,
        l1=l1,
        l2=l2,
        seed=seed,
    )
    data = prepare_training_data(require_network(network), (points, targets), loss, test, scale)
    run = run_to_completion(Run.start(data, data.convert_to_data_units(network), settings))
    return run.advance(epochs, progress)
