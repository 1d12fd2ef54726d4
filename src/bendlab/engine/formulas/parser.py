"""Parsing of formulas into syntax trees, with errors that point to a character.

The tokens are validated here and then passed to Python's parser, which applies operator
precedence. The resulting tree contains only arithmetic, and is never executed as Python.
"""

import ast
import difflib
import math
import re
from collections.abc import Collection
from dataclasses import dataclass

from bendlab.engine import limits
from bendlab.engine.errors import FormulaError, InputError, format_value
from bendlab.engine.formulas.registry import CONSTANTS, FUNCTIONS

_TOKEN_PATTERN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?)"
    r"|(?P<name>[A-Za-z_][A-Za-z_0-9]*|π)|\*\*|\S"
)
_PYTHON_OPERATORS = {
    "+": "+",
    "-": "-",
    "−": "-",
    "*": "*",
    "×": "*",
    "·": "*",
    "/": "/",
    "**": "**",
    "^": "**",
}
_VARIADIC_FUNCTIONS = ("max", "min")
_MIN_SUGGESTION_SIMILARITY = 0.7


def parse_formula(text: str, variables: Collection[str]) -> ast.expr:
    """Parse a formula.

    Args:
        text: Numbers, variables, `CONSTANTS`, the operators + − * / ^, and calls of `FUNCTIONS`.
        variables: The variable names that `text` may use.

    Returns:
        The syntax tree. All its numbers are floats, and all its names are lowercase.

    Raises:
        InputError: If `text` is not a string, or exceeds `limits.MAX_FORMULA_LENGTH`.
        FormulaError: If `text` has a syntax error or an unknown name.
    """
    if not isinstance(text, str):
        raise InputError(f"Expected a formula as text, got {format_value(text)}.")
    limits.require_at_most(len(text), limits.MAX_FORMULA_LENGTH, "characters in a formula")
    source = _Tokenizer(text, variables).convert_to_python()
    try:
        return ast.parse(source, mode="eval").body
    except SyntaxError, RecursionError, MemoryError:
        raise FormulaError("The formula is nested too deeply", text, 0) from None


def walk_postorder(tree: ast.expr) -> list[ast.expr]:
    """List the expressions in `tree`, children first. A long sum is too deep for recursion."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.expr)][::-1]


@dataclass
class _OpenParenthesis:
    position: int
    function: str | None
    argument_count: int = 1


class _Tokenizer:
    """Checks that operands and operators alternate, and that parentheses are balanced."""

    def __init__(self, text: str, variables: Collection[str]) -> None:
        self._text = text
        self._variables = variables
        self._position = 0
        self._expects_operand = True
        self._pending_function: str | None = None
        self._open_parentheses: list[_OpenParenthesis] = []

    def convert_to_python(self) -> str:
        """Validate the text, and return it in Python's syntax."""
        tokens = [self._read_token(match) for match in _TOKEN_PATTERN.finditer(self._text)]
        self._position = len(self._text)
        if self._pending_function:
            raise self._make_error(
                f"The formula ends early: expected ( after {self._pending_function}"
            )
        if self._expects_operand:
            raise self._make_error("The formula ends early: expected a number or a name")
        if self._open_parentheses:
            self._position = self._open_parentheses[-1].position
            raise self._make_error("This ( is never closed")
        return " ".join(tokens)

    def _read_token(self, match: re.Match[str]) -> str:
        token = match[0]
        self._position = match.start()
        if self._pending_function and token != "(":
            raise self._make_error(f"Expected ( after {self._pending_function}")
        if match.lastgroup is None and token != "(":
            return self._read_operator(token)
        if not self._expects_operand:
            raise self._make_error(f"Expected an operator such as * before {token}")
        if match.lastgroup == "number":
            return self._read_number(token)
        if match.lastgroup == "name":
            return self._read_name(token)
        self._open_parentheses.append(_OpenParenthesis(self._position, self._pending_function))
        self._pending_function = None
        return token

    def _read_number(self, token: str) -> str:
        number = float(token.replace("−", "-"))
        if math.isinf(number):
            raise self._make_error("This number is too large")
        self._expects_operand = False
        return repr(number)

    def _read_name(self, token: str) -> str:
        name = "pi" if token == "π" else token.lower()
        if name in FUNCTIONS:
            self._pending_function = name
        elif name in self._variables or name in CONSTANTS:
            self._expects_operand = False
        else:
            raise self._make_error(f"Unknown name {format_value(token)}; {self._make_hint(token)}")
        return name

    def _read_operator(self, token: str) -> str:
        """Read an arithmetic operator, a comma or a closing parenthesis."""
        operator = _PYTHON_OPERATORS.get(token)
        if operator is None and token not in (")", ","):
            raise self._make_error(f"A formula cannot contain {token!r}")
        if self._expects_operand and operator not in ("+", "-"):
            raise self._make_error(f"Expected a number or a name before {token}")
        if token == ")":
            self._close_parenthesis()
            return token
        if token == ",":
            self._start_next_argument()
        self._expects_operand = True
        return operator or token

    def _start_next_argument(self) -> None:
        function = self._open_parentheses[-1].function if self._open_parentheses else None
        if function not in _VARIADIC_FUNCTIONS:
            reason = f"{function} takes one argument" if function else "Unexpected comma"
            raise self._make_error(f"{reason}; decimals are written with a point")
        self._open_parentheses[-1].argument_count += 1

    def _close_parenthesis(self) -> None:
        if not self._open_parentheses:
            raise self._make_error("This ) closes nothing")
        parenthesis = self._open_parentheses.pop()
        if parenthesis.function in _VARIADIC_FUNCTIONS and parenthesis.argument_count == 1:
            raise self._make_error(f"{parenthesis.function} takes two or more arguments")

    def _make_hint(self, unknown_name: str) -> str:
        known_names = [*self._variables, *CONSTANTS, *sorted(FUNCTIONS)]
        suggestions = difflib.get_close_matches(
            unknown_name.lower(), known_names, n=1, cutoff=_MIN_SUGGESTION_SIMILARITY
        )
        if suggestions:
            return f"did you mean {suggestions[0]}?"
        if self._text[self._position + len(unknown_name) :].lstrip().startswith("("):
            return f"the functions are {', '.join(sorted(FUNCTIONS))}"
        if self._variables:
            return f"write the formula in {', '.join(self._variables)}"
        return "expected a number such as -0.5, 1/3 or sqrt(2)"

    def _make_error(self, reason: str) -> FormulaError:
        return FormulaError(reason, self._text, self._position)
