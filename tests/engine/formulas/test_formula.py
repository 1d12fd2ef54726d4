import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bendlab as bl
from bendlab.engine.errors import FormulaError
from bendlab.engine.formulas.formula import compile_activation, parse_number
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.lab.formatting import tex as typesetting


def sigmoid(z):
    return 1 / (1 + mp.exp(-z))


def gelu(z):
    return z / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (z + mp.mpf("0.044715") * z**3)))


ORACLES = {
    "linear": lambda z: z,
    "relu": lambda z: max(z, 0),
    "gelu": gelu,
    "silu": lambda z: z * sigmoid(z),
    "leaky_relu": lambda z: z if z > 0 else z / 100,
    "relu6": lambda z: min(max(z, 0), 6),
    "relu2": lambda z: max(z, 0) ** 2,
    "elu": lambda z: z if z > 0 else mp.expm1(z),
    "gelu_exact": lambda z: z * mp.ncdf(z),
    "softplus": lambda z: mp.log1p(mp.exp(z)),
    "mish": lambda z: z * mp.tanh(mp.log1p(mp.exp(z))),
    "sigmoid": sigmoid,
    "tanh": mp.tanh,
    # Textbook forms that cancel or overflow if evaluated as written.
    "0.5*z*(1+tanh(sqrt(2/pi)*(z+0.044715*z^3)))": gelu,
    "1/(1+e^-z)": sigmoid,
    "1 - sigmoid(z)": lambda z: sigmoid(-z),
    "log(1+exp(z))": lambda z: mp.log1p(mp.exp(z)),
    "exp(z)-1": mp.expm1,
    "erf(z)": mp.erf,
    "sin(z)*cos(2*z)/(2+z^2)": lambda z: mp.sin(z) * mp.cos(2 * z) / (2 + z**2),
    "-z^2 + 2^-z": lambda z: -(z**2) + 2**-z,
    "abs(z)^1.5 + log1p(z*z)": lambda z: abs(z) ** 1.5 + mp.log1p(z * z),
}


@np.errstate(all="ignore")
def linearize_at(text, z, beta=1.0):
    return [
        result.item()
        for result in compile_activation(text, beta).linearize(np.array([z], dtype=float))
    ]


def test_every_named_activation_has_an_oracle():
    assert set(ACTIVATIONS) <= set(ORACLES)


@pytest.mark.parametrize("text", ORACLES)
def test_value_and_slope_match_mpmath_in_tails(text):
    with mp.workdps(400):
        for z in (-18, -10, -7.5, -3, -0.3, -1e-9, 0.004, 0.7, 2.5, 7, 20):
            expected = [
                ORACLES[text](mp.mpf(z)),
                mp.diff(ORACLES[text], mp.mpf(z), h=mp.mpf("1e-90")),
            ]
            assert linearize_at(text, z) == pytest.approx(
                list(map(float, expected)), rel=1e-11, abs=0
            )


@pytest.mark.parametrize(
    ("text", "z", "slope"),
    [
        ("relu", 0, 0),
        ("leaky_relu", 0, 0.01),
        ("elu", 0, 1),
        ("relu6", 6, 1),
        ("abs(z)", 0, -1),
        ("relu(-z)", 0, -1),
        ("min(z, 0)", 0, 1),
        ("max(z, z^2)", 1, 1),
        ("max(0, z, 2*z)", 0, 0),
        ("sqrt(relu(z))", -1, 0),
    ],
)
def test_slope_at_kink_is_left_derivative(text, z, slope):
    assert linearize_at(text, z)[1] == slope


def test_beta_affects_only_silu_and_does_not_overflow():
    assert linearize_at("gelu", 0.5, beta=9) == linearize_at("gelu", 0.5)
    assert linearize_at("silu", 0.5, beta=2)[0] == pytest.approx(0.5 / (1 + math.exp(-1)))
    assert (linearize_at("silu", -50, beta=1e6), linearize_at("silu", 50, beta=1e6)) == (
        [0, 0],
        [50, 1],
    )


@pytest.mark.parametrize(
    ("text", "flat"),
    [
        ("relu", [1, 1, 0, 0]),
        ("relu6", [1, 1, 0, 1]),
        ("z + abs(z)", [1, 1, 0, 0]),
        ("relu(z) * sin(z)", [1, 1, 0, 0]),
        ("3", [1, 1, 1, 1]),
        *((name, [0, 0, 0, 0]) for name in ("gelu", "elu", "sigmoid", "tanh", "z^2")),
    ],
)
@np.errstate(all="ignore")
def test_is_flat_at_ignores_underflow(text, flat):
    assert compile_activation(text).is_flat_at(np.array([-900.0, 0, 1, 900])).tolist() == flat


def test_slope_is_nan_where_value_is_undefined():
    assert np.isnan(linearize_at("log(z)", -1)).all()


@pytest.mark.parametrize(
    ("text", "position", "message"),
    [
        ("ln(z)", 0, "the functions are abs, cos"),
        ("z*tanh(softplsu(z))", 7, "did you mean softplus"),
        ("z^2^2 + $", 8, "cannot contain"),
        ("2z", 1, "such as *"),
        ("  z + (1", 6, "never closed"),
        ("z)", 1, "closes nothing"),
        ("z *", 3, "ends early"),
        ("tanh z", 5, "after tanh"),
        ("tanh(z, 1)", 6, "one argument"),
        ("max(z)", 5, "two or more"),
        ("0,5*z", 1, "with a point"),
        ("x + 1", 0, "in z"),
        ("z − π × é", 8, "cannot contain"),
        ("1e999*z", 0, "too large"),
        ("z.real", 1, "cannot contain"),
        ("__import__('os')", 0, "Unknown name"),
        ("(" * 400 + "z" + ")" * 400, 0, "nested too deeply"),
    ],
)
def test_formula_error_reports_position(text, position, message):
    with pytest.raises(FormulaError) as error_info:
        bl.Layer([[1, 0]], activation=text)
    assert error_info.value.position == position
    assert message in str(error_info.value)


def test_formula_length_limit():
    assert linearize_at("z" + "+z" * 499, 2) == [1000, 500]
    assert linearize_at("gelu(" * 150 + "z" + ")" * 150, 50) == [50, 1]
    with pytest.raises(bl.InputError, match="1,000 characters"):
        compile_activation("z" + "+z" * 500)


FORMULA_FRAGMENTS = [
    *"z()+-*/^, 0129.e",
    "max(",
    "min(",
    "abs(",
    "log(",
    "gelu(",
    "sqrt(",
    "pi",
    "**",
    "é",
]


@given(st.lists(st.sampled_from(FORMULA_FRAGMENTS), max_size=12).map("".join) | st.text(max_size=8))
def test_arbitrary_text_parses_or_raises_input_error(text):
    try:
        layer = bl.Layer(np.eye(2), activation=text)
    except bl.InputError:
        return
    assert bl.Network([layer]).jacobian([0.5, -1]).shape == (2, 2)
    assert typesetting.typeset_formula(layer.activation)


@pytest.mark.parametrize(
    ("text", "number"),
    [("-0,5", -0.5), ("1/3", 1 / 3), ("sqrt(2)", 2**0.5), (" −1E-3 ", -0.001), ("max(1,2)", 2)],
)
def test_parse_number_accepts_constant_expressions(text, number):
    assert parse_number(text) == number


@pytest.mark.parametrize("text", ["", "abc", "1/0", "sqrt(-1)", "nan", "1,000", "1,2,3", "9^9^9"])
def test_parse_number_rejects_invalid_or_ambiguous_text(text):
    with pytest.raises(bl.InputError):
        parse_number(text)


@pytest.mark.parametrize(("text", "slope"), [("z^max(z, 3)", 12), ("relu(z)^(z + 3)", 0)])
def test_power_has_slope_at_nonpositive_base(text, slope):
    assert bl.Network([bl.Layer([[1, 0]], activation=text)]).jacobian([-2, 0])[0, 0] == slope
