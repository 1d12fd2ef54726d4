"""A language model's feed-forward block, reduced to the subspace that the lab shows.

The whole block has millions of weights. Every available plane lies in the span of a few tokens
and units, so the block is stored in coordinates on that span, where it is still exact. The network
that the lab draws is built from those coordinates, without PyTorch.
"""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from bendlab.engine.errors import InputError
from bendlab.engine.geometry import subspaces
from bendlab.engine.geometry.subspaces import Plane, SubspaceNorm
from bendlab.engine.layers import Layer, Residual
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array, Window
from bendlab.engine.validation import as_frozen_array
from bendlab.lab.model.lesson import Label
from bendlab.lab.model.schema import Serializable

MAX_TOKENS = 8
MAX_UNITS = 4
MAX_IMAGE_SIZE = 48
"""The longest side of a sample's thumbnail, in pixels. Three of that size fit in a link."""
SAMPLE_RESOLUTION = 12
"""The number of grid points along each axis of a window, for measuring variance."""

_MAX_DIMENSIONS = 64
_PREACTIVATION_RANGE = 3
"""Beyond this magnitude of z, GELU and SiLU are nearly linear."""
_TOKEN_MARGIN = 1.25

Index = Annotated[int, Meta(ge=0, le=1 << 30)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Coordinate = Annotated[float, Meta(ge=-1e100, le=1e100)]


class SampleImage(Serializable, frozen=True):
    """The thumbnail of an input that is an image.

    Attributes:
        width: The number of columns.
        height: The number of rows.
        pixels: One byte for each of red, green and blue, row by row from the top left.
    """

    width: Annotated[int, Meta(ge=1, le=MAX_IMAGE_SIZE)]
    height: Annotated[int, Meta(ge=1, le=MAX_IMAGE_SIZE)]
    pixels: bytes

    def __post_init__(self) -> None:
        expected_size = 3 * self.width * self.height
        if len(self.pixels) != expected_size:
            raise InputError(
                f"Expected {expected_size:,} bytes for an image of {self.width} × {self.height} "
                f"pixels, got {len(self.pixels):,}."
            )


class LabeledPoint(Serializable, frozen=True):
    """A real input that lies on the plane, with its thumbnail if it is an image."""

    label: Label
    at: tuple[Coordinate, Coordinate]
    image: SampleImage | None = None


class BlockSlice(Serializable, frozen=True):
    """The plane of a block that is drawn.

    Attributes:
        plane: Whether three tokens or two units define the plane.
        tokens: Indices into `Block.tokens`. A plane of two units passes through the last.
        units: Indices into `Block.units`.
        residual: Whether the block's input is added to its output.
    """

    plane: Literal["tokens", "units"] = "tokens"
    tokens: tuple[Index, Index, Index] = (0, 1, 2)
    units: tuple[Index, Index] = (0, 1)
    residual: bool = False

    def __post_init__(self) -> None:
        if len(set(self.tokens)) < 3 or len(set(self.units)) < 2:
            raise InputError(
                f"Expected three different tokens and two different units, got {self.tokens} "
                f"and {self.units}."
            )

    @property
    def key(self) -> str:
        """An identifier of the slice that does not depend on the order of its indices."""
        indices = sorted(self.tokens)
        if self.plane == "units":
            indices = [*sorted(self.units), self.tokens[-1]]
        parts = [self.plane, *map(str, indices)]
        if self.residual:
            parts.append("residual")
        return " ".join(parts)


class Token(Serializable, frozen=True):
    """A token's text, its position in the passage, and the text around it."""

    text: Label
    position: Index
    context: Label = ""


class SliceGeometry(NamedTuple):
    """The input and output planes of a slice.

    Attributes:
        plane: The input plane.
        outputs: An orthonormal basis of the output plane, of shape (outputs, 2).
        window: The initial window.
        samples: The tokens that lie on the input plane.
    """

    plane: Plane
    outputs: Array
    window: Window
    samples: tuple[LabeledPoint, ...]


class Block(Serializable, frozen=True):
    """down(up(norm(h))), restricted to a subspace of inputs and projected on one of outputs.

    The basis of the output subspace begins with that of the input subspace.

    Attributes:
        name: The model and layer.
        tokens: The tokens that span the subspace.
        units: The indices of the hidden units that span the subspace.
        states: The residual stream at each token, of shape (tokens, inputs).
        width: The dimension of the model's residual stream.
        norm: The kind of normalization, if any.
        eps: The normalization's epsilon.
        weight: The up projection times the norm's gain, of shape (hidden, inputs).
        bias: The up projection's bias, with the norm's folded in, of shape (hidden,).
        gate: The gate projection, in the form of `weight`.
        gate_bias: The gate's bias, in the form of `bias`.
        activation: The activation's name or formula.
        beta: The activation's parameter.
        readout: The down projection, of shape (outputs, hidden).
        readout_bias: Its bias, of shape (outputs,).
        skip: Whether the model adds the unmodified branch to the block's input, and to no other.
        kept: By `BlockSlice.key`, the fraction of the output's variance over the initial window
            that the projection retains. Measuring it needs the full model.
    """

    name: Label
    tokens: Annotated[tuple[Token, ...], Meta(min_length=3, max_length=MAX_TOKENS)]
    units: Annotated[tuple[Index, ...], Meta(min_length=2, max_length=MAX_UNITS)]
    states: np.ndarray
    width: Annotated[int, Meta(ge=3, le=1 << 30)]
    norm: Literal["layer", "rms"] | None
    eps: Annotated[float, Meta(ge=0, le=1e100)]
    weight: np.ndarray
    bias: np.ndarray | None
    gate: np.ndarray | None
    gate_bias: np.ndarray | None
    activation: str
    beta: float
    readout: np.ndarray
    readout_bias: np.ndarray
    skip: bool
    kept: dict[str, Fraction]

    def __post_init__(self) -> None:
        up = self.up
        down = Layer(self.readout, self.readout_bias)
        as_frozen_array(self.states, "a block's states", (len(self.tokens), up.inputs))
        has_valid_dimensions = 3 <= up.inputs <= down.outputs <= _MAX_DIMENSIONS
        if not (has_valid_dimensions and max(self.units) < up.outputs == down.inputs):
            raise InputError(
                f"Expected a block's weight {self.weight.shape}, readout {self.readout.shape} "
                f"and units {self.units} to fit together."
            )

    @property
    def up(self) -> Layer:
        """The up projection with its activation and gate."""
        return Layer(
            self.weight,
            self.bias,
            activation=self.activation,
            gate=self.gate,
            gate_bias=self.gate_bias,
            beta=self.beta,
        )

    @property
    def subspace_norm(self) -> SubspaceNorm | None:
        """The normalization in subspace coordinates, if the block has one."""
        return SubspaceNorm(self.width, self.eps, self.norm == "layer") if self.norm else None

    @ignore_float_errors
    def compute_slice_geometry(self, cut: BlockSlice) -> SliceGeometry:
        """Return the planes, window and tokens of the slice `cut`.

        Raises:
            InputError: If `cut` has an index out of range, or asks for a residual connection
                that the model does not have.
        """
        if max(cut.tokens) >= len(self.tokens) or max(cut.units) >= len(self.units):
            raise InputError(
                f"Expected tokens below {len(self.tokens)} and units below {len(self.units)}, "
                f"got {cut.tokens} and {cut.units}."
            )
        if cut.residual and not self.skip:
            raise InputError(
                "Expected residual=False: this model does not simply add the branch to the block's "
                "input."
            )
        token_indices = sorted(cut.tokens) if cut.plane == "tokens" else [cut.tokens[-1]]
        states = self.states[token_indices]
        if cut.plane == "tokens":
            plane, output_basis, window = self._fit_token_plane(states)
        else:
            units = [self.units[index] for index in sorted(cut.units)]
            plane, output_basis, window = self._fit_unit_plane(states, units)
        if cut.residual:
            extra_row_count = len(self.readout) - self.up.inputs
            output_basis = np.pad(plane.basis, ((0, extra_row_count), (0, 0)))
        coordinates = plane.project_points(states).tolist()
        samples = tuple(
            LabeledPoint(self.tokens[index].text, (x, y))
            for index, (x, y) in zip(token_indices, coordinates, strict=True)
        )
        return SliceGeometry(plane, output_basis, window, samples)

    def _fit_token_plane(self, states: Array) -> tuple[Plane, Array, Window]:
        """Return the plane through `states` (3, inputs), the output basis and the window."""
        norm = self.subspace_norm
        inputs = states.T
        if norm:
            inputs = norm.center_columns(inputs) / norm.compute_divisor(inputs)
        plane = subspaces.fit_plane(states)
        output_basis = subspaces.fit_plane((self.readout @ self.up.forward(inputs)).T).basis
        return plane, output_basis, subspaces.fit_square_window(plane.project_points(states))

    def _fit_unit_plane(self, states: Array, units: list[int]) -> tuple[Plane, Array, Window]:
        """Return the plane of `units` through `states` (1, inputs), the output basis and window."""
        up = self.up
        norm = self.subspace_norm
        weights = (up.weight if up.gate is None else up.gate)[units]
        biases = up.compute_preactivation(np.zeros((up.inputs, 1)))[units, 0]
        plane = subspaces.find_hinge_plane(states[0], weights, biases, norm)
        output_basis = subspaces.orthonormalize(self.readout[:, units].T)
        # The window covers the activation's nonlinear range, and contains the token.
        divisor = float(norm.compute_divisor(plane.origin)) if norm else 1.0
        mean_weight_norm = float(np.linalg.norm(weights, axis=1).mean()) or 1.0
        token_distance = float(np.abs(plane.project_points(states)).max())
        radius = max(
            _PREACTIVATION_RANGE * divisor / mean_weight_norm, _TOKEN_MARGIN * token_distance
        )
        return plane, output_basis, (-radius, radius, -radius, radius)

    @ignore_float_errors
    def build_network(self, cut: BlockSlice) -> Network:
        """Return the block on the plane of `cut`, as a network with two inputs and two outputs."""
        geometry = self.compute_slice_geometry(cut)
        projection = geometry.outputs.T
        down = Layer(projection @ self.readout, projection @ self.readout_bias)
        branch = [*subspaces.restrict_to_plane(geometry.plane, self.subspace_norm, self.up), down]
        return Network([Residual(branch)] if cut.residual else branch)
