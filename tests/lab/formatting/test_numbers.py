import json
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
from deno import find_deno_bin

from bendlab.engine.rounding import round_percent, round_significant
from bendlab.lab.formatting.numbers import format_number, format_percent, format_tex

PAGE_MODULE = Path(__file__).parents[3] / "web/src/controls/numbers.ts"


def call_page_function(name, arguments):
    """Call a function of numbers.ts on each (value, digits) pair."""
    script = f"""
        import {{ {name} }} from "{PAGE_MODULE.as_uri()}";
        const pairs = await new Response(Deno.stdin.readable).json();
        console.log(JSON.stringify(pairs.map(([value, digits]) => {name}(+value, digits))));
    """
    result = subprocess.run(
        [find_deno_bin(), "eval", "--no-config", script],
        input=json.dumps([(json.dumps(value), digits) for value, digits in arguments]),
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    return json.loads(result.stdout)


def generate_numbers():
    rng = np.random.default_rng(0)
    values = [
        *(rng.normal(size=600) * 10.0 ** rng.integers(-9, 10, 600)),
        *(rng.normal(size=100) * 10.0 ** rng.integers(-320, 300, 100)),
        *(rng.integers(-4000, 4000, 600) / 2.0 ** rng.integers(0, 7, 600)),  # Exact ties.
        *(rng.integers(1, 20_000, 300) * 5.0 * 10.0 ** rng.integers(-8, 8, 300)),
        *(factor * 10.0**power for factor in (1, -1, 0.99996, 1.00004) for power in range(-6, 9)),
        *(0.0, -0.0, 1.0625, 0.1 + 0.2, 5e-324, math.inf, -math.inf, math.nan),
    ]
    return [(float(value), digits) for value in values for digits in (2, 3, 4)]


def test_labels_match_the_page():
    arguments = generate_numbers()
    assert [format_number(*pair) for pair in arguments] == call_page_function(
        "formatLabel", arguments
    )


def test_equations_have_the_digits_of_the_page_readouts():
    arguments = generate_numbers()
    actual = [
        format_tex(*pair)
        .replace("{,}", "")
        .replace(r"{\times}10^{", "e")
        .replace(r"\text{", "")
        .strip("}")
        for pair in arguments
    ]
    assert actual == call_page_function("formatReadout", arguments)


def test_percentages_match_the_page():
    tails = 10.0 ** -np.arange(1, 18)
    fractions = [*np.random.default_rng(0).uniform(-0.2, 1.2, 500), *np.arange(2001) / 2000]
    fractions += [*tails, *(1 - tails), *(1 + tails), *-tails, math.nan]
    arguments = [(float(fraction), decimals) for fraction in fractions for decimals in (0, 1, 4)]
    assert [format_percent(*pair) for pair in arguments] == call_page_function(
        "formatPercent", arguments
    )


def test_partial_fraction_is_never_rounded_to_0_or_100_percent():
    fractions = (0, 1e-9, 0.999, 0.9996, 1 - 1e-9, 1 - 1e-16)
    assert list(map(format_percent, fractions)) == [
        "0%",
        "<0.1%",
        "99.9%",
        ">99.9%",
        ">99.9%",
        "100%",
    ]
    assert list(map(round_percent, fractions)) == [0, 0.1, 99.9, 99.9, 99.9, 100]
    assert [format_percent(fraction, 0) for fraction in (0.004, 0.5, 0.996)] == [
        "<1%",
        "50%",
        ">99%",
    ]


@pytest.mark.parametrize(
    "format_number", [format_number, format_tex, lambda x: str(round_significant(x, 4))]
)
def test_ties_round_away_from_zero(format_number):
    assert format_number(1.0625) == "1.063"
    assert format_number(-1.0625)[1:] == "1.063"
    assert list(map(format_percent, (13 / 16, 11 / 16, 5 / 16))) == ["81.3%", "68.8%", "31.3%"]
