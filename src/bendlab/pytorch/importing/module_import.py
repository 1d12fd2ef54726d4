"""Tracing of a module on a plane of its inputs, and the check of the result."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.geometry.subspaces import Plane
from bendlab.engine.layers import Layer
from bendlab.engine.network import Network
from bendlab.engine.types import Array
from bendlab.engine.validation import as_float_array
from bendlab.pytorch.importing.ir import Linear, TracedValue
from bendlab.pytorch.importing.lowering import lower_steps
from bendlab.pytorch.importing.operands import Shape
from bendlab.pytorch.importing.tracer import ModuleTracer
from bendlab.pytorch.importing.verification import verify_outputs
from bendlab.pytorch.state_guard import EagerDispatchMode, guard_evaluation

# Probes cover several scales, because data-dependent control flow could match at only one.
_PROBE_SCALES = np.repeat([0.01, 0.3, 1.0, 3.0, 30.0], 12)
_MATRIX_PRODUCTS = frozenset({"mm", "mv", "bmm", "addmm", "convolution"})


def import_network(
    module: nn.Module,
    input_shape: Shape,
    plane: Plane,
    sample_points: Array,
    args: Sequence[object] = (),
    kwargs: Mapping[str, object] | None = None,
) -> Network:
    """Trace a module on a plane, and verify the result against its forward pass.

    Args:
        module: The module. It is not modified.
        input_shape: The shape of one sample.
        plane: The plane in the space of flattened samples.
        sample_points: The plane coordinates of the samples, (samples, 2). They are verified along
            with random probes.
        args: Further positional arguments of `forward`, as for a batch of one sample.
        kwargs: Its keyword arguments, likewise.

    Returns:
        The network from plane coordinates to the module's logits or first output.

    Raises:
        InputError: If the module uses an unsupported operation, fails to run or disagrees with
            the network, or if `args` or `kwargs` has the wrong type.
    """
    if not isinstance(args, list | tuple):
        raise InputError(f"Expected args to be a tuple, such as (t,), got {format_value(args)}.")
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"Expected kwargs to be a dictionary, got {format_value(kwargs)}.")
    fixed_arguments = (tuple(args), dict(kwargs or {}))

    def call_module(batch: Tensor) -> Tensor:
        # Copies, since `forward` may write to its arguments.
        positional, keywords = tree_map_only(Tensor, Tensor.clone, fixed_arguments)
        return _select_output(module(batch, *positional, **keywords))

    input_value = TracedValue(input_width=2)
    radius = 1.0
    if math.prod(input_shape) > 2:
        input_value = input_value.apply_steps(Linear(plane.basis, plane.origin))
        radius = float(np.abs(sample_points).max())
    directions = np.random.default_rng(0).normal(size=(len(_PROBE_SCALES), 2))
    probes = np.concatenate([sample_points, radius * _PROBE_SCALES[:, None] * directions])
    inputs = (plane.origin + probes @ plane.basis.T).reshape(-1, *input_shape)
    # Fixed tensors have the batch size 1, so the module then takes one probe at a time.
    has_fixed_tensors = any(isinstance(leaf, Tensor) for leaf in tree_leaves(fixed_arguments))
    batches = np.split(inputs, len(inputs)) if has_fixed_tensors else [inputs]

    hint = _get_failure_hint(module, len(sample_points) > 0, *fixed_arguments)
    with guard_evaluation(module), _translate_errors(input_shape, hint):
        # Sliced in NumPy: on some devices, a tensor view would fail before the tracer's check.
        sample = _create_input_tensor(module, inputs[:1])
        tracer = ModuleTracer(module)
        output_value = tracer.trace_call(call_module, sample, input_value)
        with _FullPrecisionMode():  # type: ignore[no-untyped-call]
            outputs = [call_module(_create_input_tensor(module, batch)) for batch in batches]
        arrays = [as_float_array(output, "the module's output") for output in outputs]
    network = Network(lower_steps(output_value.steps, input_width=2) or [Layer(np.eye(2))])
    expected = np.stack(arrays) if has_fixed_tensors else arrays[0]
    verify_outputs(network, probes, expected, tracer.machine_epsilon)
    return network


class _FullPrecisionMode(EagerDispatchMode):  # type: ignore[no-untyped-call]
    """Computes float32 matrix products in float64, to which TF32 and similar flags do not apply.

    Changing the flags instead would affect other threads.
    """

    @override
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = func.overloadpacket.__name__ in _MATRIX_PRODUCTS and "out" not in func.__name__
        # MPS has neither float64 nor a reduced precision.
        if is_product and args[0].dtype == torch.float32 and args[0].device.type != "mps":
            return func(*tree_map_only(Tensor, Tensor.double, args), **(kwargs or {})).float()
        return func(*args, **(kwargs or {}))


def _select_output(output: Any) -> Tensor:
    """Return the `logits` of a module's output if it has them, and otherwise its first tensor."""
    if isinstance(output, Mapping):
        candidates = [output.get("logits"), *output.values()]
    else:
        candidates = [getattr(output, "logits", None), output]
    for leaf in tree_leaves(candidates):
        if isinstance(leaf, Tensor):
            return leaf
    raise InputError(
        "Expected the module to return a tensor, or a tuple or dictionary with one, "
        f"got a {type(output).__name__}."
    )


def _create_input_tensor(module: nn.Module, inputs: Array) -> Tensor:
    """Copy `inputs` to the dtype and device of the module's first floating-point tensor."""
    for tensor in chain(module.parameters(), module.buffers()):
        if tensor.is_floating_point():
            return torch.tensor(inputs, dtype=tensor.dtype, device=tensor.device)
    return torch.tensor(inputs, dtype=torch.float64)


def _get_failure_hint(
    module: nn.Module, has_samples: bool, args: Sequence[object], kwargs: dict[str, object]
) -> str:
    """Return the sentence, if any, to append to the error when the forward pass fails."""
    try:
        inspect.signature(module.forward).bind(None, *args, **kwargs)
    except TypeError:
        return "Pass the other arguments of `forward` as `args` or `kwargs`."
    except ValueError:  # A scripted module has no signature.
        pass
    if not has_samples:
        return "If it takes more than two inputs, pass three of them as `samples`."
    return "Give `args` and `kwargs` as for a batch of one sample." if args or kwargs else ""


@contextmanager
def _translate_errors(input_shape: Shape, hint: str) -> Iterator[None]:
    """Raise a failure of the module's forward pass as an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        message = f"The module failed on an input of shape {(1, *input_shape)}: {reason}. {hint}"
        raise InputError(message.rstrip()) from error
