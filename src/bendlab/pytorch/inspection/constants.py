"""Recognizes tensors that do not depend on the data: filled tensors and functions of weights."""

import re

from torch import Tensor

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.activation_detection import ResultHandler
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.provenance import Provenance
from bendlab.pytorch.inspection.tensor_registry import TensorInfo

_FILL_VALUES = {"zeros": 0.0, "zeros_like": 0.0, "new_zeros": 0.0, "ones": 1.0, "ones_like": 1.0}
_RANDOM_PATTERN = re.compile(
    "rand|dropout|bernoulli|normal|uniform|exponential|gumbel|nomial|poisson"
)


def trace_factory(call: Call, tensors: list[Tensor]) -> ResultHandler | None:
    """Trace an operation that creates a tensor without reading the values of another.

    Args:
        call: Any operation.
        tensors: Its tensor arguments.

    Returns:
        The handler of its result, or None if `call` is not a factory function.
    """
    name = call.name
    if name in _FILL_VALUES or name in ("full", "full_like"):
        value = _FILL_VALUES.get(name, call.get_argument(1, "fill_value"))
        if isinstance(value, int | float):
            return lambda _: TensorInfo(
                Provenance(key=hash(value), is_constant=True, fill_value=float(value))
            )
    if tensors and not name.startswith("new_") and not name.endswith("_like"):
        return None

    def handle_result(result: Tensor) -> TensorInfo:
        if "tensor" in name and result.numel() == 1 and not result.is_complex():
            return TensorInfo(Provenance(key=hash(float(result.detach())), is_constant=True))
        return TensorInfo(Provenance())

    return handle_result


def trace_constant(
    call: Call, tensors: list[Tensor], operands: list[TensorInfo]
) -> ResultHandler | None:
    """Trace an operation on weights alone, as in pruning or weight normalization.

    Args:
        call: Any operation.
        tensors: Its tensor arguments, at least one.
        operands: The information about each of `tensors`.

    Returns:
        The handler of its result, or None if the result is random or depends on the data.
    """
    first = operands[0].provenance
    if not first.is_constant or _RANDOM_PATTERN.search(call.name):
        return None
    has_scalar_indices = call.name == "getitem" and all(index.ndim == 0 for index in tensors[1:])
    if not has_scalar_indices and not all(operand.provenance.is_constant for operand in operands):
        return None
    numbers = [value for value in call.args if isinstance(value, int | float)]
    call_key = hash((call.name, *numbers, *[operand.provenance.key for operand in operands]))
    fill_value = first.fill_value if call.name in operations.VIEWS else None

    def handle_result(result: Tensor) -> TensorInfo:
        key = hash((call_key, result.storage_offset()))
        return TensorInfo(Provenance(key=key, is_constant=True, fill_value=fill_value))

    return handle_result
