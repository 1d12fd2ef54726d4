import numpy as np
import pytest

from bendlab.engine.geometry.windows import (
    DATA_WINDOW,
    OUTPUT_WINDOW,
    SAMPLE_WINDOW,
    TIGHT_WINDOW,
    fit_window,
)


@pytest.mark.parametrize(
    ("options", "points", "expected"),
    [
        (TIGHT_WINDOW, [[0, 10], [1, 3]], (0, 10, 1, 3)),
        (TIGHT_WINDOW, [[0, 10], [5, 5]], (0, 10, 4, 6)),
        (DATA_WINDOW, [[0, 10], [1, 3]], (-0.8, 10.8, 0.84, 3.16)),
        (DATA_WINDOW, [[0], [100]], (-1, 1, 92, 108)),
        (SAMPLE_WINDOW, [[0, 10], [1, 3]], (-2, 12, -5, 9)),
        (SAMPLE_WINDOW, [[3], [4]], (-2, 8, -1, 9)),
        (OUTPUT_WINDOW, [[0, 10], [1, 3]], (-0.5, 10.5, -3.5, 7.5)),
        (OUTPUT_WINDOW, [[3], [4]], (-1, 7, 0, 8)),
        (OUTPUT_WINDOW, [[0, 1e-305], [0, 0]], (-2, 2, -2, 2)),
    ],
)
def test_fit_window_pads_bounding_box(options, points, expected):
    assert fit_window(np.array(points, dtype=float), options) == pytest.approx(expected)
