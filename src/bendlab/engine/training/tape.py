"""Recording of one training step's NumPy calls, for replay without the Python code around them.

On a batch of ten, arithmetic is nearly free: the time goes into calls and allocations. So the
layers' passes run once, on arrays that record every call. Each result keeps its buffer, and a
slice or a transpose is a view of one, so the same calls stay correct when the inputs change.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bendlab.engine.types import Array

Call = Callable[[], object]
_AnyArray = NDArray[Any]


class _Entry(NamedTuple):
    call: Call
    inputs: tuple[_AnyArray, ...]
    output: _AnyArray


class Tape:
    """A list of NumPy calls on preallocated buffers. Traced code must not branch on values.

    Attributes:
        allocated_bytes: The total size of the buffers for intermediate results.
    """

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self.allocated_bytes = 0

    def trace_array(self, array: _AnyArray) -> Array:
        """Return a view of `array` whose operations are recorded instead of executed."""
        traced = array.view(_TracedArray)
        traced.tape = self
        return traced

    def extract_calls(self, *outputs: _AnyArray) -> list[Call]:
        """Return the calls that `outputs` depend on, in order, and clear the tape."""
        live_buffers = {_get_buffer_id(array) for array in outputs}
        calls = []
        for entry in reversed(self._entries):
            if _get_buffer_id(entry.output) in live_buffers:
                live_buffers.update(map(_get_buffer_id, entry.inputs))
                calls.append(entry.call)
        # Entries refer back to the tape through their arrays' bases. The garbage collector does
        # not follow those references, so it would never free this cycle.
        self._entries.clear()
        return calls[::-1]

    def record_call(self, function: Any, inputs: Iterable[Any], out: Any, **options: Any) -> Array:
        """Record a call, in the equivalent form that is fastest on small arrays.

        Args:
            function: A ufunc, a ufunc's method, or `np.where`.
            inputs: Its positional arguments.
            out: The array to write to, or None to allocate one.
            **options: Its keyword arguments.

        Returns:
            A traced view of the output buffer.
        """
        arrays = [np.asarray(value) for value in inputs]
        if out is None:
            example = function(*arrays, **options)
            out = self._allocate_buffer(example.shape, example.dtype)
        out = np.asarray(out)
        if function is np.matmul:
            self._append_entry(partial(arrays[0].dot, arrays[1], out), arrays, out)
        elif function == np.add.reduce:
            self._record_sum(arrays[0], options["axis"], out)
        elif function is np.where:
            condition = self._record_broadcast(arrays[0], out.shape)
            if_true = self._record_broadcast(arrays[1], out.shape)
            self._record_copy(arrays[2], out)
            call = partial(np.putmask, out, condition, if_true)
            self._append_entry(call, [condition, if_true], out)
        elif function is np.multiply and arrays[0].dtype == bool and _is_constant_one(arrays[1]):
            self._record_copy(arrays[0], out)
        elif isinstance(function, np.ufunc) and not options:
            arrays = [
                self._record_broadcast(array, out.shape) if array.ndim else array
                for array in arrays
            ]
            if function in (np.maximum, np.minimum):  # These two require `out` as a keyword.
                self._append_entry(partial(function, *arrays, out=out), arrays, out)
            else:
                self._append_entry(partial(function, *arrays, out), arrays, out)
        else:
            self._append_entry(partial(function, *arrays, out=out, **options), arrays, out)
        return self.trace_array(out)

    def _record_sum(self, matrix: _AnyArray, axis: int, out: _AnyArray) -> None:
        # A product with ones takes a third of the time of a reduction.
        rows = matrix if axis in (1, -1) else matrix.T
        call = partial(rows.dot, np.ones(rows.shape[1]), out.reshape(-1))
        self._append_entry(call, [matrix], out)

    def _record_broadcast(self, array: _AnyArray, shape: tuple[int, ...]) -> _AnyArray:
        # Copying to the full shape and then operating is twice as fast as NumPy's broadcasting.
        if array.shape == shape:
            return array
        buffer = self._allocate_buffer(shape, array.dtype)
        self._record_copy(array, buffer)
        return buffer

    def _record_copy(self, source: _AnyArray, out: _AnyArray) -> None:
        self._append_entry(partial(out.__setitem__, ..., source), [source], out)

    def _allocate_buffer(self, shape: tuple[int, ...], dtype: Any) -> _AnyArray:
        buffer = np.zeros(shape, dtype)
        self.allocated_bytes += buffer.nbytes
        return buffer

    def _append_entry(self, call: Call, inputs: Iterable[_AnyArray], output: _AnyArray) -> None:
        self._entries.append(_Entry(call, tuple(inputs), output))


class _TracedArray(np.ndarray[Any, Any]):
    """An array that forwards NumPy operations to its tape."""

    tape: Tape

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, _TracedArray):
            self.tape = parent.tape

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: Any, /, *inputs: Any, out: Any = (None,), **options: Any
    ) -> Any:
        (out,) = out
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.tape.record_call(function, inputs, out, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.where:
            return self.tape.record_call(function, args, None)
        # Any other function would run once, unrecorded, and leave a stale value in later steps.
        return NotImplemented


def _get_buffer_id(array: _AnyArray) -> int:
    """Return an identifier that an array shares with all its views."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array)


def _is_constant_one(array: _AnyArray) -> bool:
    return array.base is None and array.ndim == 0 and float(array) == 1
