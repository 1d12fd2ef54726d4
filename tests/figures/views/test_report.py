"""A report's figure shows the report's own numbers."""

import msgspec
import numpy as np
import pytest
import torch
from report_builders import create_measured_report, create_report, create_site
from torch import nn

import bendlab as bl


@pytest.fixture(scope="module")
def report():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 20), nn.ReLU(), nn.Linear(20, 4), nn.Tanh())
    model[0].weight.data[:2] = 0
    model[0].bias.data[:7] = -99
    return bl.inspect(model, torch.randn(300, 8), loss=torch.sum)


def test_figure_shows_units_silent_counts_and_gradients(report):
    sites, silence, gradients = bl.plot(report, ["sites", "silence", "gradients"], dpi=40).axes
    first = (255 * sites.images[0].get_array()[0]).round()
    assert (first == [198, 40, 40]).all(axis=1).mean() == 2 / 20
    assert (first == 0).all(axis=1).mean() == 5 / 20
    assert list(silence.lines[0].get_xdata()) == report.seen
    assert silence.lines[0].get_ydata()[-1] == 7
    assert [bar.get_height() for bar in gradients.patches] == [s.gradient for s in report.sites]


@pytest.mark.parametrize("count", [0, 1, 100])
def test_any_site_count_is_drawn_with_literal_names(report, count):
    sites = [msgspec.structs.replace(report.sites[0], name=f"$\\bad{n}$") for n in range(count)]
    figure = bl.plot(
        msgspec.structs.replace(report, sites=sites, output=None), theme="dark", dpi=40
    )
    assert (b"$\\bad0$" in figure.to_bytes("svg")) == bool(count)


def test_figure_opens_on_log_charts_that_keep_zero_off_the_axis():
    report = create_measured_report(0, 1e-8, 1e-4, 1.0, label="step 5")
    figure = report.plot(dpi=40)
    assert report.findings[0].title.lower() in figure.get_suptitle().replace("\n", " ").lower()
    values, gradients, *_ = figure.axes
    assert "Net (step 5)" in figure.texts[-1].get_text()
    assert (values.get_yscale(), gradients.get_yscale()) == ("log", "log")
    np.testing.assert_allclose(gradients.lines[0].get_ydata(), [np.nan, 1e-8, 1e-4, 1])
    assert gradients.lines[1].get_ydata()[0] == pytest.approx(min(gradients.get_yticks()), abs=0)
    assert gradients.get_yticklabels()[-1].get_text() == "0"


def test_magnitudes_at_the_limits_of_a_float_are_drawn():
    report = create_measured_report("absent", 1e-320, 1e308, "non_finite")
    assert b"NaN/inf" in bl.plot(report, "gradient_norms", dpi=40).to_bytes("svg")


@pytest.mark.parametrize("kind", ["values", "parameters", "gradient_histograms"])
def test_panel_without_data_is_refused(kind):
    with pytest.raises(bl.InputError, match=f"no data for the panel '{kind}'"):
        bl.plot(create_report(create_site()), kind)
