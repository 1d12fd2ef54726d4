"""Serialization of scenes, networks and arrays to and from JSON types."""

import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import astuple

from bendlab.engine import limits
from bendlab.engine.data.dataset import as_targets
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers import (
    BaseLayer,
    Chain,
    Conv,
    Features,
    Layer,
    MaxPool,
    Norm,
    Parallel,
    Residual,
    Softmax,
    Sparse,
)
from bendlab.engine.network import Network
from bendlab.engine.types import Array
from bendlab.engine.validation import as_float_array, require_finite

HEAVY = Meta(extra={"heavy": True})
"""Marks a field of the Scene that is too large to send to the page with every reply."""


class Serializable(Struct, frozen=True, forbid_unknown_fields=True):
    """The base of everything that is saved in a scene. Its arrays are float64."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            map(_is_equal, astuple(self), astuple(other), strict=True)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other


def _is_equal(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if np.ndarray in (type(left), type(right)):
        return bool(np.array_equal(left, right))
    return bool(left == right)


class _PackedArray(Serializable, frozen=True):
    shape: Annotated[list[Annotated[int, Meta(ge=0, le=limits.MAX_WEIGHTS)]], Meta(max_length=5)]
    float64: bytes


class SeededNetwork(Serializable, frozen=True):
    """A reference to the network that the Depth view's settings build."""

    stack: float
    """The network's fingerprint, since NumPy does not guarantee its random streams."""


class _LayerSchema(Serializable, frozen=True, tag="layer", omit_defaults=True):
    weight: Any
    bias: Any = None
    activation: str = "linear"
    gate: Any = None
    gate_bias: Any = None
    beta: float = 1.0


class _ResidualSchema(Serializable, frozen=True, tag="residual"):
    layers: list[_AnyLayerSchema]


class _NormSchema(Serializable, frozen=True, tag="norm"):
    kind: str = "layer"
    gain: Any = None
    bias: Any = None
    eps: float = 1e-5


class _FeaturesSchema(Serializable, frozen=True, tag="features"):
    formulas: list[str]


class _ConvSchema(Serializable, frozen=True, tag="conv", omit_defaults=True):
    weight: Any
    input_shape: list[int]
    bias: Any = None
    stride: int | list[int] = 1
    padding: int | list[int] = 0
    dilation: int | list[int] = 1
    groups: int = 1
    activation: str = "linear"
    beta: float = 1.0


class _SparseSchema(Serializable, frozen=True, tag="sparse", omit_defaults=True):
    indices: Any
    weight: Any
    inputs: int
    bias: Any = None
    activation: str = "linear"
    beta: float = 1.0


class _MaxPoolSchema(Serializable, frozen=True, tag="max_pool"):
    indices: Any
    inputs: int


class _SoftmaxSchema(Serializable, frozen=True, tag="softmax"):
    log: bool = False


class _ParallelSchema(Serializable, frozen=True, tag="parallel"):
    branches: list[list[_AnyLayerSchema]]


_AnyLayerSchema = (
    _LayerSchema
    | _ResidualSchema
    | _NormSchema
    | _FeaturesSchema
    | _ConvSchema
    | _SparseSchema
    | _MaxPoolSchema
    | _SoftmaxSchema
    | _ParallelSchema
)
_ARRAY_FIELDS = ("weight", "bias", "gate", "gate_bias", "gain", "indices")
_SCHEMAS: dict[type[Any], type[Any]] = {
    Layer: _LayerSchema,
    Residual: _ResidualSchema,
    Norm: _NormSchema,
    Features: _FeaturesSchema,
    Conv: _ConvSchema,
    Sparse: _SparseSchema,
    MaxPool: _MaxPoolSchema,
    Softmax: _SoftmaxSchema,
    Parallel: _ParallelSchema,
}
_LAYER_TYPES = {schema: layer_type for layer_type, schema in _SCHEMAS.items()}


def serialize(value: object, max_inline_size: int = 1024, stack: Network | None = None) -> Any:
    """Convert a value to JSON types.

    Args:
        value: A `Serializable`, a network, an array, or a collection of them.
        max_inline_size: Numeric arrays with more elements than this are packed as base64.
        stack: A network to write as a `SeededNetwork`, for a reader that can rebuild it.

    Returns:
        The value in JSON types.

    Raises:
        InputError: If `value` contains an unsupported type.
    """

    def encode_value(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.tolist()
        if isinstance(item, np.ndarray):
            if item.size <= max_inline_size or item.dtype.kind == "U":
                return item.tolist()
            return _PackedArray(list(item.shape), item.astype("<f8", copy=False).tobytes())
        if isinstance(item, Network):
            if item == stack:
                return SeededNetwork(compute_network_fingerprint(item))
            return item.layers
        if type(item) is Chain:
            return item.layers
        schema = _SCHEMAS.get(type(item))
        if schema is not None:
            return schema(*(getattr(item, name) for name in schema.__struct_fields__))
        raise InputError(f"Expected numbers, text or lists of them, got {format_value(item)}.")

    return msgspec.to_builtins(value, enc_hook=encode_value)


def compute_network_fingerprint(network: Network) -> float:
    """Return the `compute_fingerprint` of the network's parameters."""
    return compute_fingerprint(network.parameters())


def compute_fingerprint(arrays: Iterable[Array]) -> float:
    """Return a sum that any other random draw of `arrays` would change.

    A hash would not do: the last bits of orthogonal weights differ from one machine to the next.
    """
    total = 0.0
    for array in arrays:
        if array.any():
            # Weighting by position makes the sum depend on the order of the elements.
            normalized = array.ravel() / np.abs(array).max()
            total += float(normalized @ (np.arange(array.size) % 7 + 1.0))
    return round(total, 8)


def is_same_fingerprint(actual: float, expected: float) -> bool:
    """Return whether two fingerprints agree to within rounding error."""
    return math.isclose(actual, expected, rel_tol=1e-11, abs_tol=1e-6)


def deserialize[T](value: object, kind: type[T] | Any, name: str) -> T:
    """Validate JSON types and convert them.

    Args:
        value: The decoded JSON value.
        kind: The type to convert to.
        name: The prefix of error messages.

    Returns:
        An instance of `kind`.

    Raises:
        InputError: If `value` does not match `kind`.
    """
    return translate_decode_errors(
        name, lambda: msgspec.convert(value, kind, dec_hook=_decode_value)
    )


def translate_decode_errors[T](name: str, decode: Callable[[], T]) -> T:
    """Return `decode()`. Its decoding errors become an `InputError` prefixed by `name`."""
    try:
        return decode()
    except RecursionError:
        raise InputError(f"{name}: it is nested too deeply.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{name}: {str(error)[:400].replace('`$.', '`')}") from None


def _decode_value(kind: Any, value: Any) -> Any:
    if kind is Network:
        if isinstance(value, Network):
            return value
        return Network(_build_layers(_parse_layers(value)))
    # Class names. Each struct with a numeric array refuses text when it is constructed.
    if isinstance(value, list) and value and isinstance(value[0], str):
        return as_targets(value)
    array = np.array(_decode_array(value))
    array.flags.writeable = False
    return array


def _parse_layers(value: Any) -> list[_AnyLayerSchema]:
    try:
        return msgspec.convert(value, list[_AnyLayerSchema])
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$", "`layers")) from None


def _build_layers(specs: Iterable[_AnyLayerSchema]) -> Iterable[BaseLayer]:
    for spec in specs:
        if isinstance(spec, _ResidualSchema):
            yield Residual(_build_layers(spec.layers))
            continue
        if isinstance(spec, _ParallelSchema):
            yield Parallel(map(_build_layers, spec.branches))
            continue
        layer_type = _LAYER_TYPES[type(spec)]
        arguments = msgspec.structs.asdict(spec)
        for name in _ARRAY_FIELDS:
            if arguments.get(name) is not None:
                arguments[name] = _decode_array(arguments[name])
        yield layer_type(**arguments)


def _decode_array(value: Any) -> Any:
    if isinstance(value, dict):
        packed: _PackedArray = deserialize(value, _PackedArray, "A packed array")
        size = 8 * math.prod(packed.shape)
        if size != len(packed.float64):
            raise InputError(
                f"Expected {size:,} bytes for shape {packed.shape}, got {len(packed.float64):,}."
            )
        value = np.frombuffer(packed.float64, "<f8").reshape(packed.shape)
    array = as_float_array(value, "an array")
    require_finite(array, "an array")
    return array
