"""Minibatch gradient descent: a forward pass, a backward pass and an update for each batch."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bendlab.engine.layers import Chain
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.tasks import Task
from bendlab.engine.training.hyperparameters import Hyperparameters
from bendlab.engine.training.optimizers import OPTIMIZERS
from bendlab.engine.training.tape import Call, Tape
from bendlab.engine.training.training_data import TrainingData
from bendlab.engine.types import Array

MAX_TAPE_BYTES = 4_000_000
"""A batch whose intermediate results would be larger accumulates its gradient in chunks."""

_MIN_CHUNK_SIZE = 16
_MICROSECONDS_PER_YIELD = 1500
_SHUFFLE_STREAM = 2
"""Separates the shuffle's random numbers from other uses of the same seed."""

_FLUSH_THRESHOLD = 1e-200
"""Optimizer state below this magnitude is set to zero at the start of an epoch."""


class _GradientProgram(NamedTuple):
    """Recorded calls that read a batch from `buffer` and write its gradient."""

    buffer: Array
    calls: list[Call]


class GradientDescent:
    """The steps that update one state vector.

    An epoch depends only on the state and the epoch's number, so it can be replayed exactly.

    Attributes:
        data: The training data.
        chain: The initial layers, which supply the structure.
        settings: The hyperparameters.
        parameter_count: The number of weights.
        state: The flattened weights, followed by the optimizer's state.
        current_chain: The layers, with weights that are views of `state`.
        batch_size: The batch size, at most the number of points.
        steps_per_epoch: The number of batches. The last may be smaller.
        processed_count: The number of points processed in the current epoch.
    """

    def __init__(self, data: TrainingData, chain: Chain, settings: Hyperparameters) -> None:
        self.data = data
        self.chain = chain
        self.settings = settings
        parameters = chain.parameters()
        self._shapes = [array.shape for array in parameters]
        self.parameter_count = sum(array.size for array in parameters)
        self._optimizer = OPTIMIZERS[settings.optimizer]
        self._state_sizes = self._optimizer.get_state_sizes(self.parameter_count)
        self.state = np.zeros(self.parameter_count + sum(self._state_sizes))
        self.state[: self.parameter_count] = np.concatenate([array.ravel() for array in parameters])
        self.current_chain = bind_state(chain, self.state)
        self.batch_size = min(settings.batch_size, data.sample_count)
        self.steps_per_epoch = -(-data.sample_count // self.batch_size)
        self.processed_count = 0
        self._gradient = np.zeros(self.parameter_count)
        self._update_calls = self._record_update()
        self._programs: dict[tuple[int, int], _GradientProgram] = {}

        # Recording one point measures the memory per point, and roughly the time per step.
        tape = Tape()
        call_count = len(self._record_gradient(tape, column_count=1, batch_size=1).calls)
        self._chunk_size = max(_MIN_CHUNK_SIZE, MAX_TAPE_BYTES // tape.allocated_bytes)
        microseconds_per_step = (
            call_count / 3
            + self.batch_size * (tape.allocated_bytes + self.parameter_count) / 8000
            + self.parameter_count / 200
        )
        self._steps_per_yield = max(1, int(_MICROSECONDS_PER_YIELD / microseconds_per_step))

    def shuffle_rows(self, epoch: int) -> NDArray[np.int64]:
        """Return the order of the points, (N,), in the epoch that follows `epoch` complete ones."""
        rng = np.random.default_rng([self.settings.seed, _SHUFFLE_STREAM, epoch])
        return rng.permutation(self.data.sample_count)

    def run_steps(self, epoch: int, start: int = 0, stop: int | None = None) -> Task[None]:
        """Update `state` by the steps of one epoch.

        Args:
            epoch: The number of complete epochs before this one.
            start: The index of the first step.
            stop: The index after the last step. By default, the end of the epoch.

        Yields:
            None, every few milliseconds.
        """
        batch_size = self.batch_size
        if start == 0:
            # A silent unit's optimizer state decays into subnormal numbers, which are very slow.
            optimizer_state = self.state[self.parameter_count :]
            optimizer_state[np.abs(optimizer_state) < _FLUSH_THRESHOLD] = 0
        stop_row = None if stop is None else stop * batch_size
        rows = self.shuffle_rows(epoch)[start * batch_size : stop_row]

        # Full batches that fit in one chunk run many at a time.
        fast_count = len(rows) - len(rows) % batch_size if batch_size <= self._chunk_size else 0
        rows_per_yield = self._steps_per_yield * batch_size
        for first in range(0, fast_count, rows_per_yield):
            last = min(first + rows_per_yield, fast_count)
            self._run_full_batches(self.data.table.take(rows[first:last], axis=1))
            self.processed_count = last
            yield

        # A short last batch, or a very large one, accumulates its gradient chunk by chunk.
        for first in range(fast_count, len(rows), batch_size):
            batch = rows[first : first + batch_size]
            total = np.zeros(self.parameter_count)
            for offset in range(0, len(batch), self._chunk_size):
                chunk = batch[offset : offset + self._chunk_size]
                self._accumulate_gradient(total, chunk, len(batch))
                self.processed_count = first + offset
                yield
            self._gradient[:] = total
            _replay_calls(self._update_calls)

    @ignore_float_errors
    def _run_full_batches(self, columns: Array) -> None:
        buffer, gradient_calls = self._get_program(self.batch_size, self.batch_size)
        calls = gradient_calls + self._update_calls
        for batch in columns.reshape(len(columns), -1, self.batch_size).swapaxes(0, 1):
            buffer[...] = batch
            for call in calls:
                call()

    @ignore_float_errors
    def _accumulate_gradient(self, total: Array, rows: NDArray[np.int64], batch_size: int) -> None:
        buffer, calls = self._get_program(len(rows), batch_size)
        buffer[...] = self.data.table.take(rows, axis=1)
        _replay_calls(calls)
        total += self._gradient

    def _get_program(self, column_count: int, batch_size: int) -> _GradientProgram:
        key = (column_count, batch_size)
        if key not in self._programs:
            self._programs[key] = self._record_gradient(Tape(), column_count, batch_size)
        return self._programs[key]

    @ignore_float_errors
    def _record_gradient(self, tape: Tape, column_count: int, batch_size: int) -> _GradientProgram:
        """Record backpropagation for `column_count` points of a batch of `batch_size`."""
        buffer = np.zeros((len(self.data.table), column_count))
        batch = tape.trace_array(buffer)
        chain = bind_state(self.chain, tape.trace_array(self.state))
        x = batch[: self.data.input_count]
        targets = batch[self.data.input_count :]

        y, caches = chain.linearize(x)
        output_gradient = self.data.loss.compute_gradient(y, targets, batch_size)
        _, gradients = chain.backward(caches, output_gradient)

        destinations = _split_into_views(tape.trace_array(self._gradient), self._shapes)
        for gradient, destination in zip(gradients, destinations, strict=True):
            gradient.sum_over_points(out=destination)
        return _GradientProgram(buffer, tape.extract_calls(self._gradient))

    @ignore_float_errors
    def _record_update(self) -> list[Call]:
        """Record the penalties' gradients and the optimizer's update."""
        tape = Tape()
        settings = self.settings
        shapes = [(size,) for size in (self.parameter_count, *self._state_sizes)]
        weights, *optimizer_state = _split_into_views(tape.trace_array(self.state), shapes)
        gradient = tape.trace_array(self._gradient)
        if settings.l1 or settings.l2:
            is_matrix_entry = np.concatenate(
                [np.full(math.prod(shape), len(shape) == 2) for shape in self._shapes]
            )
            if settings.l1:
                gradient += settings.l1 * is_matrix_entry * np.sign(weights)
            if settings.l2:
                gradient += settings.l2 * is_matrix_entry * weights
        self._optimizer.apply_update(weights, gradient, settings.learning_rate, optimizer_state)
        return tape.extract_calls(self.state)


def bind_state(chain: Chain, state: Array) -> Chain:
    """Return the layers of `chain` with weights that are views of the flat vector `state`."""
    shapes = (array.shape for array in chain.parameters())
    return chain.bind_parameters(iter(_split_into_views(state, shapes)))


@ignore_float_errors
def _replay_calls(calls: list[Call]) -> None:
    for call in calls:
        call()


def _split_into_views(flat: Array, shapes: Iterable[tuple[int, ...]]) -> list[Array]:
    views = []
    start = 0
    for shape in shapes:
        stop = start + math.prod(shape)
        views.append(flat[start:stop].reshape(shape))
        start = stop
    return views
