"""Fields at inputs where a direct float64 computation gives a wrong result."""

import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.jacobian_fields import sample_field
from bendlab.engine.numerics import get_pixel_centers

M = [[1, 0.5], [0.5, 1]]
GATE = [[0, 1], [1, 0]]
IDENTITY = np.eye(2)


def sample_grid(layers, radius=2.0, quantity="gradient", step=None, resolution=200):
    points = get_pixel_centers((-radius, radius, -radius, radius), resolution, resolution)
    return sample_field(bl.Network(layers), points, quantity, step)


def sample_point(layers, point, quantity="gradient", step=None):
    samples = sample_field(
        bl.Network(layers), np.array(point, dtype=float)[:, None], quantity, step
    )
    return samples._make(array.item() for array in samples)


@pytest.mark.parametrize("radius", [1e-200, 1e-9, 2, 1e90])
def test_relu_void_and_flattened_fractions_are_scale_invariant(radius):
    samples = sample_grid([bl.Layer(M, activation="relu")], radius)
    assert (samples.void.mean(), samples.flattened.mean()) == (0.375, 0.25)


@pytest.mark.parametrize(
    "layers",
    [
        *([bl.Layer(M, activation=name)] for name in ("gelu", "gelu_exact", "tanh", "elu", "mish")),
        [bl.Layer(M, activation="silu", gate=[[0.1, 1], [1, 0.3]], beta=500)],
        [bl.Layer(M, activation="0.5*z*(1+tanh(z^3))")],
        [bl.Layer(IDENTITY, activation="sigmoid")] * 250,
        [bl.Layer(IDENTITY, activation="sigmoid"), bl.Layer(IDENTITY, activation="relu")],
        [bl.Residual([bl.Layer(-IDENTITY, activation="gelu")])],
        [bl.Layer(1e-170 * IDENTITY)] * 3,
        [bl.Layer(M)] * 200,
        [bl.Norm("rms")],
    ],
)
def test_underflow_and_rounding_are_neither_void_nor_flattened(layers):
    for radius in (30, 2000, 1e8):
        samples = sample_grid(layers, radius, resolution=24)
        assert not samples.void.any()
        assert not samples.flattened.any()
        assert np.isfinite(samples.values).all()


def test_gradient_norm_does_not_underflow_or_overflow():
    for scale in (1e-170, 1e170):
        assert sample_point([bl.Layer(scale * IDENTITY)], (1, 1)).values == pytest.approx(
            scale * 2**0.5, abs=0
        )


def test_true_zeros_are_void():
    swiglu = [bl.Layer(M, activation="silu", gate=GATE)]
    assert sample_point(swiglu, (0, 0)).void
    assert not sample_point(swiglu, (1e-200, 0)).void
    assert sample_grid([bl.Layer(0 * IDENTITY, activation="gelu")]).void.all()
    assert sample_grid([bl.Residual([bl.Layer(-IDENTITY)])]).void.all()
    assert sample_grid([bl.Residual([bl.Layer(-IDENTITY, activation="relu")])]).void.mean() == 0.25
    assert sample_point(
        [bl.Layer(M, activation="relu"), bl.Layer(M, activation="gelu")], (-1, -1)
    ).void


@pytest.mark.parametrize("activation", ["linear", "gelu", "tanh"])
def test_singular_matrix_is_flattened_everywhere(activation):
    layers = [bl.Layer([[0.1, 0.2], [0.3, 0.6]], activation=activation)]
    assert sample_grid(layers).flattened.all()
    assert sample_grid(layers, quantity="determinant").void.all()


def test_gelu_determinant_changes_sign_with_slope():
    layers = [bl.Layer(IDENTITY, activation="gelu")]
    assert sample_point(layers, (-0.75247, 1), "determinant").values < 0
    assert sample_point(layers, (-0.75245, 1), "determinant").values > 0


def test_input_and_weight_gradients_differ():
    residual_layers = [bl.Residual([bl.Layer(IDENTITY, activation="relu")])]
    assert sample_point(residual_layers, (-1, -1)).values == pytest.approx(2**0.5)
    assert sample_point(residual_layers, (-1, -1), "weights").void
    assert sample_point(
        [bl.Layer(0 * IDENTITY, activation="gelu")], (1, 1), "weights"
    ).values == pytest.approx(1)
    assert not sample_point([bl.Layer(IDENTITY, activation="gelu")], (-99, -99), "weights").void


def test_disagrees_marks_only_inaccurate_differences():
    relu = [bl.Layer(IDENTITY, activation="relu")]
    on_kink = sample_point(relu, (0, -1), step=1e-3)
    assert (on_kink.values, on_kink.disagrees) == (0.5, True)
    assert sample_point(
        [bl.Layer(IDENTITY, activation="sigmoid")] * 50, (0, 0), step=1e-3
    ).disagrees
    assert not sample_grid(relu, step=1e-3).disagrees.any()
    assert not sample_grid([bl.Layer(M, activation="gelu")], step=1e-3).disagrees.any()


def test_undefined_is_not_void():
    samples = sample_grid(
        [bl.Layer(IDENTITY, activation="log(z)"), bl.Layer(IDENTITY, activation="relu")]
    )
    assert np.isnan(samples.values).mean() == 0.75
    assert not samples.void[np.isnan(samples.values)].any()
