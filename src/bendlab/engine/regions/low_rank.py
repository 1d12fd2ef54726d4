"""A shortcut for the convolution that follows a network's first activation.

All polygons then have the same preactivations, and among nearby polygons only a few units change
piece. The convolution need only act on those few units and on the rest as a whole, instead of on
every polygon.
"""

import math

import numpy as np

from bendlab.engine.formulas.piecewise import LinearPieces
from bendlab.engine.regions.affine_maps import (
    AffineMaps,
    Preactivations,
    apply_pieces,
    find_piece_indices,
)
from bendlab.engine.regions.polygons import Polygons
from bendlab.engine.regions.splitting import find_candidate_lines


def apply_pieces_in_basis(
    preactivations: Preactivations, pieces: LinearPieces, polygons: Polygons
) -> AffineMaps:
    """Apply an activation on parts of one polygon, and return the maps with a small `basis`.

    Args:
        preactivations: The preactivations on that one polygon.
        pieces: The activation. It must have a kink, and no intercept.
        polygons: Nearby parts of the polygon.

    Returns:
        The outputs. The basis has a column for each unit that may change piece among `polygons`,
        and three for the coefficients of all other units.
    """
    maps = preactivations.maps
    width = maps.coefficients.shape[2]
    all_vertices = polygons.vertices.reshape(-1, 1)
    union = polygons._replace(vertices=all_vertices, vertex_counts=np.array([len(all_vertices)]))
    units = np.unique(find_candidate_lines(union, preactivations, pieces.kinks).sources)
    centers = polygons.compute_centers()

    varying = maps.select_units(units).select_polygons(polygons.parents)
    varying = apply_pieces(varying, pieces, find_piece_indices(varying, pieces, centers))
    shared_pieces = find_piece_indices(maps, pieces, centers[:, :1])
    shared = maps.coefficients[:, 0] * pieces.slopes.take(shared_pieces)
    shared[:, units] = 0.0

    # Dividing by a power of two is exact, and keeps the basis within ±1.
    scale = math.ldexp(1.0, math.frexp(np.abs(shared).max())[1]) if shared.any() else 0.0
    basis = np.zeros((width, len(units) + 3))
    basis[units, np.arange(len(units))] = 1.0
    basis[:, -3:] = shared.T / (scale or 1.0)
    shared_coefficients = np.broadcast_to(scale * np.eye(3)[:, None], (3, polygons.size, 3))
    coefficients = np.concatenate([varying.coefficients, shared_coefficients], axis=2)
    return AffineMaps(coefficients, maps.exponent, basis=np.stack([basis, np.abs(basis)]))
