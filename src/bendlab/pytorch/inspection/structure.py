"""Records a model's layers, norms and residual connections, and the order of its parameters."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from bendlab.lab.model.measurements import LayerStatistics, ModelTraits
from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.batch_norms import has_initial_statistics
from bendlab.pytorch.inspection.observers import TensorTable
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.sampling import compute_rms, sample_values
from bendlab.pytorch.inspection.tensor_registry import list_tensors

_LAYER_SAMPLE_SIZE = 1024
_MAX_LAYER_COUNT = 4096
_VALUE_PRESERVING = operations.COPIES | operations.RESHAPES | operations.VIEWS | {"detach", "data"}
_LAYERS = operations.CONVOLUTIONS | {"linear", "bilinear", "multi_head_attention_forward"}


class Lineage(NamedTuple):
    """How a tensor of the first batch was computed.

    Attributes:
        operation: The last operation that changed its values.
        module_name: The path of the module that ran that operation.
        layer_bits: A bit set of the layer calls that it depends on.
        is_weight: Whether it was computed from parameters alone.
    """

    operation: str = ""
    module_name: str = ""
    layer_bits: int = 0
    is_weight: bool = False


_DATA_LINEAGE = Lineage()
_WEIGHT_LINEAGE = Lineage(is_weight=True)


class StructureRecorder:
    """Observes the structure in the first batch, and the use of parameters in every batch.

    Args:
        model: The model that will run.

    Attributes:
        use_indices: The position in the order of first use of each used parameter, by its `id`.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self.use_indices: dict[int, int] = {}
        self._model = model
        self._unused_ids = {id(parameter) for parameter in model.parameters()}
        self._lineages: TensorTable[Lineage] | None = TensorTable()
        self._layer_samples: list[tuple[str, Tensor]] = []
        self._layer_count = 0
        self._norm_count = 0
        self._residual_count = 0

    def get_lineage(self, tensor: Tensor) -> Lineage:
        """Return how `tensor` was computed. After the first batch, nothing is known."""
        if isinstance(tensor, torch.nn.Parameter):
            return _WEIGHT_LINEAGE
        return (self._lineages and self._lineages.get(tensor)) or _DATA_LINEAGE

    def record_call(self, call: Call, tensors: list[Tensor], result: Any, module_name: str) -> None:
        """Record an operation, as `CallObserver` does."""
        if self._unused_ids:
            for tensor_id in map(id, tensors):
                if tensor_id in self._unused_ids:
                    self._unused_ids.remove(tensor_id)
                    self.use_indices[tensor_id] = len(self.use_indices)
        if self._lineages is None or not tensors:
            return
        outputs = list_tensors((result,))
        if outputs:
            lineage = self._derive_lineage(call, tensors, outputs[0], module_name)
            for output in outputs:
                self._lineages[output] = lineage

    def finish_batch(self) -> None:
        """Stop recording the structure."""
        self._lineages = None

    def build_layers(self) -> list[LayerStatistics]:
        """Return the size of each layer's output in the first batch."""
        return [
            LayerStatistics(name=name, rms=compute_rms(sample.cpu().double().numpy()))
            for name, sample in self._layer_samples
        ]

    def build_traits(self, batch_statistics: list[str]) -> ModelTraits:
        """Return the model's traits, given the paths of the norms that used batch statistics."""
        modules = list(self._model.modules())
        return ModelTraits(
            layer_count=self._layer_count,
            norm_count=self._norm_count,
            residual_count=self._residual_count,
            is_pretrained=_is_pretrained(self._model),
            has_trained_norms=any(map(_is_trained_norm, modules)),
            batch_statistics=batch_statistics,
        )

    def _derive_lineage(
        self, call: Call, tensors: list[Tensor], output: Tensor, module_name: str
    ) -> Lineage:
        name = call.name
        if name in _VALUE_PRESERVING or call.is_inactive_dropout:
            return self.get_lineage(tensors[0])
        operands = [self.get_lineage(tensor) for tensor in tensors]
        weight_count = sum(operand.is_weight for operand in operands)
        if weight_count == len(operands):
            return _WEIGHT_LINEAGE
        layer_bits = 0
        for operand in operands:
            layer_bits |= operand.layer_bits

        if name in _LAYERS or (name in operations.PRODUCTS and weight_count):
            layer_bits |= 1 << self._layer_count
            self._add_layer(output, module_name)
            name = "linear" if name in operations.PRODUCTS else name
        elif name in operations.NORMS or (name == "rsqrt" and operands[0].operation == "add"):
            self._norm_count += 1  # A hand-written norm computes rsqrt(variance + epsilon).
        elif name == "add" and len(operands) == 2 and not weight_count:
            left, right = (operand.layer_bits for operand in operands)
            is_ancestor = left != right and layer_bits in (left, right)
            self._residual_count += is_ancestor and _have_same_shape(*tensors)
        return Lineage(name, module_name, layer_bits)

    def _add_layer(self, output: Tensor, module_name: str) -> None:
        self._layer_count += 1
        if self._layer_count <= _MAX_LAYER_COUNT and is_measurable(output):
            sample = sample_values(output.detach(), _LAYER_SAMPLE_SIZE)
            self._layer_samples.append((module_name, sample))


def is_measurable(tensor: Tensor) -> bool:
    """Return whether `tensor` is a dense, nonempty array of real numbers outside `torch.func`."""
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    is_transformed = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return is_dense and not (tensor.is_complex() or is_transformed) and tensor.numel() > 0


def _have_same_shape(left: Tensor, right: Tensor) -> bool:
    return not (left.is_nested or right.is_nested) and left.shape == right.shape


def _is_pretrained(model: torch.nn.Module) -> bool:
    """Transformers' `from_pretrained` sets this flag on every parameter that it loads.

    `config.name_or_path` is no evidence: a model built from a downloaded config has it too.
    """
    return any(getattr(tensor, "_is_hf_initialized", False) for tensor in model.parameters())


def _is_trained_norm(module: torch.nn.Module) -> bool:
    if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
        return module.running_mean is not None and not has_initial_statistics(module)
    gain = module._parameters.get("weight")
    if "Norm" not in type(module).__name__ or gain is None or not gain.numel():
        return False
    return bool(gain.min() != gain.max())  # The initial gain is 1, or 0 in Gemma's norms.
