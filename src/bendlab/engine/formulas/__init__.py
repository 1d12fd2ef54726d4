"""Activation and feature formulas: parsed once, differentiated once, then evaluated on arrays.

A formula passes through these modules in order:

1. `parser` turns text into a syntax tree, using the names in `registry`.
2. `lowering` turns the tree into a graph of `expression` nodes.
3. `derivatives` adds the graph of the derivative.
4. `evaluator` runs a graph as a list of calls to the NumPy functions in `kernels`.

`formula.Formula` wraps these steps. `structure`, `piecewise`, `intervals` and `enclosure` analyze
the graph to prove where a formula is zero, constant or linear, and `budget` measures its size.
"""
