"""Fixed input features such as x·y or sin(x)."""

from collections.abc import Iterable
from functools import lru_cache
from typing import override

import numpy as np

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.formulas.formula import Formula
from bendlab.engine.layers.base import BaseLayer, FactoredGradient, make_generic_values
from bendlab.engine.types import Array


@lru_cache(maxsize=256)
def compile_feature(text: str) -> Formula:
    """Return the cached `Formula` for `text`, a formula in x and y."""
    return Formula(text, ("x", "y"))


class Features(BaseLayer):
    """A first layer that computes fixed functions of the input, and has no parameters.

    Args:
        formulas: A formula in x and y for each output, such as `["x", "y", "x*y"]`.

    Attributes:
        formulas: The same formulas, as a tuple.

    Raises:
        InputError: If `formulas` is empty, too long, or contains an invalid formula.
    """

    formulas: tuple[str, ...]

    def __init__(self, formulas: Iterable[str]) -> None:
        is_collection = isinstance(formulas, Iterable) and not isinstance(formulas, str)
        texts = tuple(formulas) if is_collection else ()
        if not texts or any(type(text) is not str for text in texts):
            raise InputError(
                f'Expected a list of formulas such as ["x", "x*y"], got {format_value(formulas)}.'
            )
        limits.require_at_most(len(texts), limits.MAX_FEATURES, "features")
        for text in texts:
            compile_feature(text)  # Validates the formula.
        self._set_attributes(formulas=texts)

    @override
    def forward(self, x: Array) -> Array:
        return np.stack([compile_feature(text)(*x) for text in self.formulas])

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, Array]:
        generic_slopes = make_generic_values(len(self.formulas))
        rows = []
        for text, generic_slope in zip(self.formulas, generic_slopes, strict=True):
            formula = compile_feature(text)
            if generic:
                rows.append(formula.linearize_generic(*x, generic_slope=generic_slope))
            else:
                rows.append(formula.linearize(*x))
        # (3, features, N): the values, then the cache of slopes along x and along y.
        results = np.stack(rows, axis=1)
        return results[0], results[1:]

    @override
    def tangent(self, cache: Array, dx: Array) -> Array:
        dy: Array = cache[0] * dx[..., :1, :] + cache[1] * dx[..., 1:, :]
        return dy

    @override
    def backward(self, cache: Array, dy: Array) -> tuple[Array, list[FactoredGradient]]:
        return np.add.reduce(cache * dy, axis=1), []

    @override
    def get_output_width(self, width: int) -> int:
        if width != 2:
            raise InputError(f"Expected Features to read two values, x and y, got {width}.")
        return len(self.formulas)

    @override
    def count_operations(self) -> int:
        return sum(compile_feature(text).operation_count for text in self.formulas)

    def __repr__(self) -> str:
        return f"Features({list(self.formulas)!r})"
