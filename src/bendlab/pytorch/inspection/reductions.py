"""Running reductions and norms that stay on a tensor's device until their result is read."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from bendlab.engine.types import Array

CPU_BLOCK_SIZE = 1 << 18
"""The number of values that are measured at a time, so that the temporaries stay in cache."""
_MAX_PENDING_COUNT = 32
_MIN_FLOAT32_NORM = 1e-14
"""Below this norm, the squares of the elements may have underflowed in float32."""
_UFUNCS: dict[Callable[..., Tensor], np.ufunc] = {
    torch.sum: np.add,
    torch.amax: np.maximum,
    torch.amin: np.minimum,
}
_thread_state = threading.local()


def borrow_buffer(like: Tensor, index: int = 0) -> Tensor:
    """Return an uninitialized tensor like `like`, which is valid until `index` is borrowed again.

    A new block of this size comes from the operating system, and its page faults cost more than
    the arithmetic in it. Accelerators have a caching allocator, so they get a new tensor.
    """
    is_reusable = like.is_cpu and like.dtype == torch.float32 and like.is_contiguous()
    if not is_reusable or like.numel() > CPU_BLOCK_SIZE:
        return torch.empty_like(like)
    buffers: dict[int, Tensor] = vars(_thread_state).setdefault("buffers", {})
    if index not in buffers:
        with torch.inference_mode(False):
            buffers[index] = like.new_empty(CPU_BLOCK_SIZE)
    return buffers[index].as_strided(like.shape, like.stride())


def promote_precision(tensor: Tensor) -> Tensor:
    """Convert to at least float32: bfloat16 cannot count past 256 or resolve a small slope."""
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def get_widest_dtype(tensor: Tensor) -> torch.dtype:
    """Return float64, or float32 on Apple's GPUs, which lack it."""
    return torch.float32 if tensor.is_mps else torch.float64


def keep_finite(value: float) -> float | None:
    """Return `value`, or None if it is NaN or infinite."""
    return float(value) if math.isfinite(value) else None


class RunningReduction:
    """The element-wise sum, maximum or minimum of a stream of small tensors of one shape.

    On an accelerator they are reduced in groups, which takes far fewer kernel launches. On the CPU
    none is retained: small live blocks fragment the heap, so that the model's own tensors would
    need new pages.

    Args:
        reduce: `torch.sum`, `torch.amax` or `torch.amin`.
    """

    def __init__(self, reduce: Callable[[Tensor, int], Tensor]) -> None:
        self._reduce = reduce
        self._pending: list[Tensor] = []
        self._device_total: Tensor | None = None
        self._host_total: Array | None = None

    def add(self, tensor: Tensor) -> None:
        """Include `tensor`, which must not be modified afterward."""
        if tensor.is_cpu:
            self._add_on_host(tensor)
            return
        self._pending.append(tensor)
        if len(self._pending) == _MAX_PENDING_COUNT:
            self._reduce_pending()

    def fetch_array(self, default: Array) -> Array:
        """Return the result on the host, or `default` if nothing was added."""
        self._reduce_pending()
        if self._device_total is not None:
            self._add_on_host(self._device_total.cpu())
            self._device_total = None
        return default if self._host_total is None else self._host_total.copy()

    def fetch_number(self) -> float:
        """Return the result of a stream of scalars, or 0 if nothing was added."""
        return float(self.fetch_array(np.zeros(())))

    def _add_on_host(self, tensor: Tensor) -> None:
        values = promote_precision(tensor) if tensor.is_floating_point() else tensor
        if self._host_total is None:
            self._host_total = values.numpy(force=True).astype(np.float64)
            return
        with np.errstate(all="ignore"):
            _UFUNCS[self._reduce](self._host_total, values.numpy(force=True), out=self._host_total)

    def _reduce_pending(self) -> None:
        if not self._pending:
            return
        rows = torch.stack(self._pending)
        rows = rows.to(get_widest_dtype(rows))
        if self._device_total is not None:
            rows = torch.cat([rows, self._device_total[None]])
        self._device_total = self._reduce(rows, 0)
        self._pending.clear()


class RunningNorm:
    """The Euclidean norm of a stream of tensors, without overflow or underflow in float32."""

    def __init__(self) -> None:
        self._cpu_norm = 0.0
        self._device_squares = RunningReduction(torch.sum)

    def add(self, tensor: Tensor) -> None:
        """Include the elements of `tensor`."""
        if tensor.is_cpu:
            self._cpu_norm = math.hypot(self._cpu_norm, _compute_cpu_norm(tensor))
        else:
            norm = torch.linalg.vector_norm(tensor, dtype=get_widest_dtype(tensor))
            self._device_squares.add(norm.square_())

    def fetch_norm(self) -> float:
        """Return the norm of everything that was added."""
        return math.hypot(self._cpu_norm, math.sqrt(self._device_squares.fetch_number()))


def compute_norms(tensors: Sequence[Tensor]) -> list[float]:
    """Compute the Euclidean norm of each tensor, with one transfer from each accelerator.

    Args:
        tensors: Tensors of any dtype and device. They can be sparse.

    Returns:
        The norms. One is 0 only if every element is, and not finite only if an element is not.
    """
    values = [_get_real_values(tensor) for tensor in tensors]
    norms = [0.0] * len(values)
    groups: dict[tuple[torch.device, torch.dtype], list[int]] = {}
    for index, tensor in enumerate(values):
        if tensor.is_cpu:
            norms[index] = _compute_cpu_norm(tensor)
        elif tensor.numel():
            groups.setdefault((tensor.device, tensor.dtype), []).append(index)
    for (_, dtype), indices in groups.items():
        norm_dtype = torch.promote_types(dtype, torch.float32)
        group_norms = torch._foreach_norm([values[index] for index in indices], 2, norm_dtype)
        for index, norm in zip(indices, torch.stack(group_norms).tolist(), strict=True):
            norms[index] = norm if _is_accurate(norm) else _compute_scaled_norm(values[index])
    return norms


def _get_real_values(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.coalesce().values() if tensor.is_sparse else tensor.values()
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor if tensor.is_floating_point() and tensor.itemsize > 1 else tensor.float()


def _compute_cpu_norm(tensor: Tensor) -> float:
    """`dot` is several times as fast as `vector_norm`, and blocks limit its rounding error."""
    if not tensor.is_contiguous():  # This order makes a transposed tensor contiguous.
        tensor = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    values = tensor.reshape(-1)
    blocks = torch.split(values, CPU_BLOCK_SIZE) if values.numel() > CPU_BLOCK_SIZE else (values,)
    squared_norm = 0.0
    for block in map(promote_precision, blocks):
        squared_norm += block.dot(block).item()
    norm = math.sqrt(squared_norm)
    return norm if _is_accurate(norm) or not values.numel() else _compute_scaled_norm(values)


def _is_accurate(norm: float) -> bool:
    return _MIN_FLOAT32_NORM < norm < math.inf


def _compute_scaled_norm(tensor: Tensor) -> float:
    scale: float = tensor.abs().max().item()
    if scale == 0 or not math.isfinite(scale):
        return scale
    return scale * float(torch.linalg.vector_norm(tensor.to(get_widest_dtype(tensor)) / scale))
