"""Associates tracing information with the live tensors of a forward pass."""

import weakref
from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

from bendlab.pytorch.inspection.candidates import Candidate, ElementwiseTrace
from bendlab.pytorch.inspection.provenance import Provenance
from bendlab.pytorch.state_guard import get_storage_id


@dataclass(slots=True)
class TensorInfo:
    """Everything that the tracer knows about one tensor.

    Attributes:
        provenance: How it was computed.
        trace: Its expression, if it is an element-wise function of one other tensor.
        candidate: The candidate that a use of this tensor finalizes.
    """

    provenance: Provenance
    trace: ElementwiseTrace | None = None
    candidate: Candidate | None = None

    @property
    def root_provenance(self) -> Provenance:
        """The provenance of the trace's root, or of the tensor itself if it has no trace."""
        return self.trace.root.provenance if self.trace else self.provenance


def get_version(tensor: Tensor) -> int:
    """Return the version counter of `tensor`, or 0 for an inference tensor, which has none."""
    return 0 if tensor.is_inference() else tensor._version


class TensorRegistry:
    """Maps tensors to their `TensorInfo`, without keeping them alive or setting attributes on them.

    Args:
        model: The model whose parameters and buffers are constants.

    Attributes:
        weights_changed: Whether a forward pass wrote to a weight, which invalidates all bounds.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self.weights_changed = False
        self._buffers = {id(buffer): buffer for buffer in model.buffers()}
        self._entries: dict[int, tuple[TensorInfo, int, weakref.ref[Tensor]]] = {}
        # Keyed by storage, because PyTorch's version counter misses writes through `.data`.
        self._write_counts: Counter[int] = Counter()
        self._weight_storages = weakref.WeakValueDictionary[int, torch.UntypedStorage]()
        for weight in (*model.parameters(), *model.buffers()):
            self.register_weight(weight)

    def __getitem__(self, tensor: Tensor) -> TensorInfo:
        tensor_id = id(tensor)
        entry = self._entries.get(tensor_id)
        if entry is not None:
            info, version, _ = entry
            if version == self._get_write_version(tensor):
                return info
            # The tensor was written through another view.
            info = TensorInfo(info.provenance.copy_without_bounds(), candidate=info.candidate)
        elif isinstance(tensor, torch.nn.Parameter) or tensor_id in self._buffers:
            info = TensorInfo(Provenance(key=tensor_id, is_constant=True))
        else:
            info = TensorInfo(Provenance())
        self[tensor] = info
        return info

    def __setitem__(self, tensor: Tensor, info: TensorInfo) -> None:
        unit_axis = info.provenance.unit_axis
        if unit_axis is not None and -unit_axis > tensor.ndim:
            info.provenance = Provenance()
        entries = self._entries
        tensor_id = id(tensor)
        reference = weakref.ref(tensor, lambda _: entries.pop(tensor_id, None))
        entries[tensor_id] = (info, self._get_write_version(tensor), reference)

    def register_weight(self, weight: Tensor) -> None:
        """Detect writes to `weight`, whose values are read only after the last batch."""
        storage_id = get_storage_id(weight)
        if storage_id:
            self._weight_storages[storage_id] = weight.untyped_storage()

    def record_write(self, tensor: Tensor) -> None:
        """Invalidate the entries of all tensors that share storage with `tensor`."""
        storage_id = get_storage_id(tensor)
        if storage_id:
            self._write_counts[storage_id] += 1
            self.weights_changed |= storage_id in self._weight_storages

    def clear(self) -> None:
        """Discard the entries of the last forward pass."""
        self._entries.clear()
        self._write_counts.clear()

    def _get_write_version(self, tensor: Tensor) -> int:
        version = get_version(tensor)
        if self._write_counts:
            return version + self._write_counts.get(get_storage_id(tensor), 0)
        return version


def list_tensors(values: tuple[object, ...]) -> list[Tensor]:
    """Return the tensors in `values`, including those directly inside a list or a tuple."""
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += [item for item in value if isinstance(item, Tensor)]
    return tensors
