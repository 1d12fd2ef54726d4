"""Classifies PyTorch's functions by their role in activation detection."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ACTIVATIONS = _split_names(
    "relu relu6 leaky_relu rrelu elu selu celu gelu silu mish softplus sigmoid tanh hardtanh "
    "hardsigmoid hardswish hardshrink softshrink tanhshrink softsign log_sigmoid threshold"
)
NONSMOOTH = _split_names(
    "gt ge lt le greater greater_equal less less_equal "
    "clamp clamp_min clamp_max maximum minimum max min where masked_fill abs sign"
)
ACTIVATION_LIKE = ACTIVATIONS | (NONSMOOTH - {"abs", "sign"}) | {"erf"}
"""An expression that contains one of these is likely to be an activation."""
SMOOTH = _split_names(
    "pow rpow square sqrt rsqrt exp expm1 log log1p erf sin cos atan reciprocal rdiv"
)
ARITHMETIC = _split_names("add sub rsub mul div neg")
ELEMENTWISE = ACTIVATIONS | NONSMOOTH | SMOOTH | ARITHMETIC

COPIES = _split_names("to float double half bfloat16 type type_as contiguous clone cpu cuda")
RESHAPES = _split_names("view reshape flatten unflatten squeeze unsqueeze view_as reshape_as")
VIEWS = _split_names(
    "permute transpose t T mT movedim moveaxis swapaxes swapdims expand expand_as "
    "getitem select narrow slice chunk split split_with_sizes tensor_split unbind"
)
REDUCTIONS = _split_names(
    "mean sum amax amin max min var std var_mean norm linalg_vector_norm any all"
)
PRODUCTS = _split_names("matmul mm bmm addmm baddbmm einsum")
CONVOLUTIONS = _split_names(
    "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
)
NORMS = _split_names("batch_norm instance_norm group_norm layer_norm rms_norm")
RECURRENT = _split_names(
    "lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell"
)

_QUERIES = _split_names(
    "size dim ndimension numel stride len hash repr format data_ptr element_size"
)
_CANONICAL_NAMES = {
    "absolute": "abs",
    "arctan": "atan",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "divide": "div",
    "expit": "sigmoid",
    "multiply": "mul",
    "negative": "neg",
    "radd": "add",
    "rmul": "mul",
    "rtruediv": "rdiv",
    "subtract": "sub",
    "true_divide": "div",
    "truediv": "div",
}
_AUGMENTED_ASSIGNMENTS = {
    f"__i{name}__": name for name in ("add", "sub", "mul", "div", "truediv", "pow")
}


class Operation(NamedTuple):
    """The properties that all calls of a function have in common.

    Attributes:
        name: The canonical name, which is the same for all aliases and in-place variants.
        in_place: Whether the function writes to its first argument.
        is_external: Whether the computation runs outside PyTorch's built-in operators.
    """

    name: str
    in_place: bool
    is_external: bool


class Call(NamedTuple):
    """One intercepted call of a PyTorch function.

    Attributes:
        name: The canonical name of the operation.
        function: The function that was called.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        in_place: Whether this call writes to its first argument.
    """

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    in_place: bool

    def get_argument(self, position: int, keyword: str, default: Any = None) -> Any:
        """Return the argument that was passed at `position` or as `keyword`, or `default`."""
        if position < len(self.args):
            return self.args[position]
        return self.kwargs.get(keyword, default)

    @property
    def is_inactive_dropout(self) -> bool:
        """Whether this is dropout in eval mode, which is the identity."""
        return "dropout" in self.name and not self.get_argument(2, "training")


@lru_cache(maxsize=4096)
def classify_function(function: Callable[..., Any]) -> Operation | None:
    """Classify a function that `__torch_function__` intercepted.

    Args:
        function: A function, a method, or a descriptor's `__get__` or `__set__`.

    Returns:
        The operation, or None if `function` only queries a tensor's metadata.
    """
    raw_name = getattr(function, "__name__", "").partition(".")[0]
    descriptor = getattr(function, "__self__", None)
    if raw_name == "__get__":
        raw_name = getattr(descriptor, "__name__", "")
        if raw_name not in ("T", "mT", "data"):
            return None
    if raw_name == "__set__" and descriptor is Tensor.data:
        return Operation("set_data", in_place=True, is_external=False)

    name = _AUGMENTED_ASSIGNMENTS.get(raw_name, raw_name).strip("_").removeprefix("special_")
    if name in _QUERIES or name.startswith(("is_", "set_grad", "requires_grad")):
        return None
    has_in_place_suffix = raw_name.endswith("_") and not raw_name.endswith("__")
    module_name = getattr(function, "__module__", None) or ""
    is_custom_operator = module_name.startswith("torch._ops.") and not module_name.endswith(".aten")
    return Operation(
        name=_CANONICAL_NAMES.get(name, name),
        in_place=has_in_place_suffix or raw_name in _AUGMENTED_ASSIGNMENTS or name == "setitem",
        is_external=is_custom_operator or name in ("numpy", "array"),
    )
