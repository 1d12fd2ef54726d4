import numpy as np
import pytest

from bendlab.engine.geometry.eigen import analyze_matrix


@pytest.mark.parametrize("seed", range(20))
def test_properties_match_lapack(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(2, 2)) * 10.0 ** rng.integers(-90, 90)
    properties = analyze_matrix(matrix)
    eigenvalues = np.linalg.eigvals(matrix)
    np.testing.assert_allclose(properties.determinant, np.linalg.det(matrix))
    np.testing.assert_allclose(properties.singular_values, np.linalg.svdvals(matrix))
    if properties.complex_pair:
        np.testing.assert_allclose(complex(*properties.complex_pair), eigenvalues[0])
    else:
        actual = sorted(value for value, _ in properties.eigenpairs)
        np.testing.assert_allclose(actual, sorted(eigenvalues))
    for value, vector in properties.eigenpairs:
        np.testing.assert_allclose(matrix @ vector, value * np.array(vector))


def test_shear_has_one_eigenvector():
    properties = analyze_matrix(np.array([[1.0, 1.0], [0.0, 1.0]]))
    assert [vector for _, vector in properties.eigenpairs] == [(1, 0)]


def test_singular_decimal_matrix_has_zero_determinant():
    assert analyze_matrix(np.array([[0.1, 0.2], [0.3, 0.6]])).determinant == 0


def test_every_vector_is_an_eigenvector_of_the_zero_matrix():
    assert analyze_matrix(np.zeros((2, 2))).is_scalar
