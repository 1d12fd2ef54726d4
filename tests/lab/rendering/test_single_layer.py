import numpy as np

import bendlab as bl
from bendlab.lab.rendering.single_layer import interpolate_network


def test_interpolation_passes_through_the_linear_map():
    matrix = np.array([[1, 2], [-3, 0.5]])
    x = np.array([1.0, -2])
    network = bl.Network([bl.Layer(matrix, activation="relu")])
    z = matrix @ x
    expected_images = {0: x, 0.5: (x + z) / 2, 1: z, 1.5: (z + network(x)) / 2, 2: network(x)}
    for progress, expected in expected_images.items():
        np.testing.assert_allclose(interpolate_network(network, progress)(x), expected)
