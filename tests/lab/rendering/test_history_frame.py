"""The timeline of a history."""

import pytest
from history_builders import HEALTHY, VANISHED, create_history, create_silent_report
from msgspec.structs import replace
from report_builders import create_measured_report

from bendlab.lab.model.measurements import LossStatistics
from bendlab.lab.rendering.history.frame import build_timeline
from bendlab.lab.rendering.history.heatmaps import CellCode


def create_timeline(*reports):
    return build_timeline(create_history(*reports).observations)


def test_cells_lie_at_their_ticks():
    timeline = create_timeline(HEALTHY, VANISHED, create_silent_report(2))
    gradient, silent, *_ = timeline.heatmaps
    assert gradient.codes[1] == [0, 85, 170, 255]
    assert gradient.scale.ticks[::2] == ((0, "10⁻¹²"), (0.5, "10⁻⁶"), (1, "1"))
    assert (silent.values[2], silent.codes[2]) == ([0, 0.5, 0, 0], [255, 128, 255, 255])
    assert timeline.edges == pytest.approx([0, 1 / 3, 2 / 3, 1])
    assert (timeline.positions[1], "100") in timeline.ticks


def test_zero_absent_and_non_finite_gradients_have_their_own_codes():
    timeline = create_timeline(create_measured_report(0.0, "absent", "non_finite", 1.0))
    expected = [CellCode.ZERO, CellCode.MISSING, CellCode.NON_FINITE, 0]
    assert timeline.heatmaps[0].codes == [expected]


def test_outlier_does_not_flatten_the_color_scale():
    gradient = create_timeline(HEALTHY, create_measured_report(1e200, 1e3, 1.0, 1.0)).heatmaps[0]
    assert gradient.scale.ticks[-1] == (1, "≥10¹⁶")
    assert gradient.codes[1] == [255, 48, 0, 0]


@pytest.mark.parametrize(
    "losses", [(0.0,), (2.3, 2.3), (2.3, 0.1), (1e-9, 1e30), (-1e308, 1e308), (1.0, 100.0)]
)
def test_loss_fits_its_axis(losses):
    diverged = replace(HEALTHY, loss=None, loss_statistics=LossStatistics(is_finite=False))
    loss = create_timeline(*(replace(HEALTHY, loss=value) for value in losses), diverged).loss
    assert all(0 < height < 1 for height in loss.heights[:-1])
    assert (loss.heights[-1], loss.non_finite_indices) == (None, [len(losses)])
    assert 1 <= len({label for _, label in loss.ticks}) == len(loss.ticks) <= 4
