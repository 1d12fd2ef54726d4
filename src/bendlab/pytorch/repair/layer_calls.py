"""Recognizes the calls that apply a model's weights as a layer."""

from collections import Counter
from typing import Any, Literal, NamedTuple, override

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.tensor_registry import list_tensors
from bendlab.pytorch.repair.weights import get_weights

_TRANSPOSES = frozenset({"t", "T", "mT", "transpose", "permute", "swapaxes"})
IDENTITIES = operations.COPIES | {"detach", "data"}
"""Operations that return the values of their first argument, and read no other tensor's."""


class Layer(NamedTuple):
    """A linear layer, a convolution or a norm. Its tensors are given by name, or None if absent.

    Attributes:
        kind: "linear" includes convolutions. A "channel_norm" treats each unit separately, and a
            "mixing_norm" computes statistics across units.
        weight: The weight, or a norm's gain.
        bias: The bias, or a norm's shift.
        unit_axis: The axis of the input and of the output that indexes units. It is negative.
        output_axis: The axis of `weight` that indexes output units.
        group_count: The number of groups of a convolution.
        is_padded: Whether some taps of a convolution read zeros instead of the input.
        running_mean: The running mean of a batch norm.
        running_variance: Its running variance.
    """

    kind: Literal["linear", "channel_norm", "mixing_norm"]
    weight: str | None
    bias: str | None
    unit_axis: int = -1
    output_axis: int = 0
    group_count: int = 1
    is_padded: bool = False
    running_mean: str | None = None
    running_variance: str | None = None

    @property
    def tensor_names(self) -> list[str]:
        """The names of the tensors that are present."""
        names = (self.weight, self.bias, self.running_mean, self.running_variance)
        return [name for name in names if name is not None]


class WeightView(NamedTuple):
    """A weight, a cast of it, a transposed matrix, or a reshaped vector.

    Attributes:
        name: The name of the weight.
        is_transposed: Whether the axes of a matrix are swapped.
    """

    name: str
    is_transposed: bool = False


class LayerTracer(TorchFunctionMode):
    """A function mode that reports layers and other operations to the methods of a subclass.

    Create it inside `guard_model`, which replaces the model's buffers.

    Args:
        model: The model that will run.

    Attributes:
        aliased_names: The weights that share their memory with another weight.
    """

    def __init__(self, model: Module) -> None:
        super().__init__()
        self._views: Any = WeakIdKeyDictionary()
        addresses = {}
        with torch._C.DisableTorchFunction():
            for name, weight in get_weights(model).items():
                is_plain = type(weight) in (Tensor, torch.nn.Parameter)
                if is_plain and weight.is_floating_point() and weight.layout == torch.strided:
                    self._views[weight] = WeightView(name)
                    addresses[name] = weight.data_ptr()
        address_counts = Counter(addresses.values())
        self.aliased_names = [name for name in addresses if address_counts[addresses[name]] > 1]

    def get_view(self, tensor: object) -> WeightView | None:
        """Return the weight that `tensor` is a view of, if there is one."""
        return self._views.get(tensor) if isinstance(tensor, Tensor) else None

    def handle_layer(self, layer: Layer, x: Tensor, output: Tensor) -> None:
        """Handle a call of `layer` on the input `x`."""

    def handle_operation(self, call: Call, tensors: list[Tensor], outputs: list[Tensor]) -> None:
        """Handle any other call, given its tensor arguments and results."""

    def prepare_operation(self, call: Call, tensors: list[Tensor]) -> None:
        """Handle a call that is about to run, and may overwrite an argument."""

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operation = operations.classify_function(func)
        if operation is None or operation.name.startswith("new_"):
            return func(*args, **kwargs)
        call = Call(operation.name, func, args, kwargs, operation.in_place)
        tensors = list_tensors((*args, *kwargs.values()))
        # An enclosing tracer must not record the handlers' own operations.
        with torch._C.DisableTorchFunction():
            self.prepare_operation(call, tensors)
        result = func(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            outputs = list_tensors((result,))
            if tensors and not self._record_view(call, tensors[0], outputs):
                match = self._match_layer(call)
                if match is None:
                    self.handle_operation(call, tensors, outputs)
                else:
                    self.handle_layer(*match, result)
        return result

    def _record_view(self, call: Call, x: Tensor, outputs: list[Tensor]) -> bool:
        """Record the result if it is another view of a weight, and return whether it is."""
        view = self.get_view(x)
        if view is None or len(outputs) != 1 or call.in_place:
            return False
        output = outputs[0]
        is_vector = x.numel() in x.shape and output.numel() == x.numel() in output.shape
        if call.name in _TRANSPOSES and x.ndim == 2:
            is_swapped = output.stride() != x.stride() or output.shape != x.shape
            view = WeightView(view.name, view.is_transposed != is_swapped)
        elif call.name not in IDENTITIES:
            is_reshape = call.name in operations.RESHAPES or call.name == "getitem"
            if not (is_vector and is_reshape and x.data_ptr() == output.data_ptr()):
                return False
            if output.ndim == 2 and x.ndim == 2:  # It could be a transpose.
                return False
        self._views[output] = view
        return True

    def _match_layer(self, call: Call) -> tuple[Layer, Tensor] | None:
        """Return the layer that `call` applies and its input, if all its weights are named."""
        match = _parse_layer_call(call)
        if match is None:
            return None
        layer, x, tensors = match
        views = {role: self.get_view(tensor) for role, tensor in tensors.items()}
        if any(views[role] is None and tensors[role] is not None for role in tensors):
            return None
        if self.get_view(x) or x.is_nested or x.layout != torch.strided or not x.ndim:
            return None
        names: dict[str, Any] = {role: view.name for role, view in views.items() if view}
        weight = views["weight"]
        if weight and weight.is_transposed:
            names["output_axis"] = 1 - layer.output_axis
        return layer._replace(**names), x


def _parse_layer_call(call: Call) -> tuple[Layer, Tensor, dict[str, Tensor | None]] | None:
    """Return an unnamed layer, its input, and its tensors by the name of their field."""
    x = call.get_argument(0, "input")
    if call.name in operations.NORMS:
        return _parse_norm_call(call, x)
    layer = Layer("linear", None, None)
    weight = call.get_argument(1, "weight")
    bias = call.get_argument(2, "bias")
    if call.name in operations.CONVOLUTIONS:
        is_transposed = "transpose" in call.name
        padding = call.get_argument(4, "padding", 0)
        sizes = padding if isinstance(padding, tuple | list) else [padding]
        layer = layer._replace(
            unit_axis=1 - weight.ndim,
            output_axis=int(is_transposed),
            group_count=call.get_argument(6, "groups", 1),
            is_padded=is_transposed or any(size not in (0, "valid") for size in sizes),
        )
        if is_transposed and layer.group_count > 1:
            return None
        return layer, x, {"weight": weight, "bias": bias}
    if call.name in ("matmul", "mm", "addmm") and len(call.args) > 1 and not call.kwargs:
        x, weight = call.args[-2:]
        bias = call.args[0] if call.name == "addmm" else None
        layer = layer._replace(output_axis=1)
    elif call.name != "linear":
        return None
    if weight.ndim != 2 or (bias is not None and bias.shape != (weight.shape[layer.output_axis],)):
        return None
    return layer, x, {"weight": weight, "bias": bias}


def _parse_norm_call(
    call: Call, x: Tensor
) -> tuple[Layer, Tensor, dict[str, Tensor | None]] | None:
    if call.name in ("batch_norm", "instance_norm"):
        if "weight" not in call.kwargs:  # `torch.batch_norm` has another argument order than `F`'s.
            return None
        tensors = {
            "weight": call.kwargs["weight"],
            "bias": call.kwargs["bias"],
            "running_mean": call.get_argument(1, "running_mean"),
            "running_variance": call.get_argument(2, "running_var"),
        }
        return Layer("channel_norm", None, None, 1 - x.ndim), x, tensors
    tensors = {
        "weight": call.get_argument(2, "weight"),
        "bias": None if call.name == "rms_norm" else call.get_argument(3, "bias"),
    }
    if call.name == "group_norm":
        if call.get_argument(1, "num_groups") == x.shape[1]:
            return Layer("channel_norm", None, None, 1 - x.ndim), x, tensors
        return Layer("mixing_norm", None, None, 1 - x.ndim), x, tensors
    if len(call.get_argument(1, "normalized_shape")) > 1:
        return None
    return Layer("mixing_norm", None, None), x, tensors
