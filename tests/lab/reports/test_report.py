"""A report's tables, charts, text and HTML show its own numbers."""

import math
import random
import re
from itertools import pairwise

import msgspec
import pytest
from report_builders import create_measured_report, create_measured_site, create_report, create_site

from bendlab.api.report import Report
from bendlab.lab.model.measurements import Histogram, LayerStatistics
from bendlab.lab.model.report import UnanalyzedModule
from bendlab.lab.rendering.report.frame import build_report_frame
from bendlab.lab.rendering.report.unit_colors import UnitColor, get_sorted_unit_colors
from bendlab.lab.reports.depth_charts import DepthMarker, build_depth_charts
from bendlab.lab.reports.findings import Finding
from bendlab.lab.reports.histogram_charts import build_histogram_charts
from bendlab.lab.reports.summary import order_findings
from bendlab.lab.reports.table_columns import build_parameter_table, build_site_table


def get_columns(table):
    return {column.title: column for column in table.columns}


def test_table_omits_empty_columns():
    lines = str(create_report(create_site(silent=[2], gradient=0.4))).splitlines()
    assert lines[0] == "Net: 1 site, 4 units, on 100 samples"
    assert " ".join(lines[-3].split()) == (
        "Site After Activation Units Silent Dead Active Mean Largest Passed"
    )
    assert " ".join(lines[-1].split()) == "body.act fc relu 4 1 0 50.0% 0.25 3 40.0%"


@pytest.mark.parametrize(
    ("name", "after", "expected"),
    [("net.head.2", "net.head.1", "head.1"), ("2.1", "2.0", "2.0"), ("1", "0", "0")],
)
def test_numbered_layer_keeps_its_parent_name(name, after, expected):
    table = build_site_table(create_report(create_site(name=name, after=after)))
    assert get_columns(table)["After"].cells == [expected]


def test_ranks_order_values_and_not_their_text():
    report = create_measured_report(9.0, 10.0, "non_finite", 0, "absent", 1e-30, *[9.0] * 5)
    columns = get_columns(build_site_table(report))
    assert columns["Gradient"].cells[:6] == ["9", "10", "NaN/inf", "0", "none", "1e-30"]
    assert columns["Gradient"].ranks[:7] == [3, 4, 5, 1, 0, 2, 3]
    assert columns["Site"].ranks == list(range(11))
    assert get_columns(build_parameter_table(report))["Ratio"].cells[:2] == ["4.5", "5"]


def test_values_without_a_logarithm_get_labeled_bands():
    report = create_measured_report("absent", 0, 1e-9, 1.0, "non_finite")
    _, chart = build_depth_charts(report, [])
    (series,) = chart.series
    labels = dict(chart.y_ticks)
    assert series.exponents[2:4] == [-9, 0]
    assert series.is_on_axis == [False, False, True, True, False]
    assert [labels[series.exponents[index]] for index in (0, 1, 4)] == ["none", "0", "NaN/inf"]
    assert all(high < -9 or low > 0 for low, high in chart.bands)


def test_depth_axis_covers_any_magnitudes():
    generator = random.Random(0)
    for _ in range(100):
        center = generator.uniform(-300, 300)
        spread = generator.choice([0, 0.1, 3, 40, 600])
        exponents = [center + generator.uniform(-spread, spread) for _ in range(3)]
        exponents = [min(308, max(-310, exponent)) for exponent in exponents]
        report = create_measured_report(*(10.0**exponent for exponent in exponents))
        _, chart = build_depth_charts(report, [])
        assert chart.series[0].exponents == pytest.approx(exponents, abs=1e-3)
        assert chart.limits[0] <= min(exponents) <= max(exponents) <= chart.limits[1]
        assert 2 <= len(chart.y_ticks) <= 6


@pytest.mark.parametrize(
    ("kind", "level", "expected"),
    [
        ("vanishing_gradient", "fault", DepthMarker(1, "Gradient vanishes: site layers.1.act")),
        ("vanishing_gradient", "note", None),
        ("non_finite", "fault", None),
    ],
)
def test_marker_is_only_on_the_chart_that_shows_the_fault(kind, level, expected):
    finding = Finding(kind=kind, level=level, title="", text="", location="layers.1.act")
    values, gradients = build_depth_charts(create_measured_report(1e-9, 1e-7, 1.0), [finding])
    assert (values.marker, gradients.marker) == (None, expected)


def test_shared_advice_is_shown_once():
    first = Finding(kind="vanishing_gradient", level="fault", title="A", text="", advice="Fix.")
    second = msgspec.structs.replace(first, kind="constant_output", title="B")
    advice = [finding.advice for finding in order_findings([first, second])]
    assert advice == ["Fix.", "The same as for “A”."]


def test_missing_charts_are_explained():
    without_backward = create_measured_report("unmeasured", gradient_source="none")
    overview = build_report_frame(without_backward).overview
    assert [chart.name for chart in overview.charts] == ["values"]
    assert (overview.parameter_chart, overview.depth_note[:20]) == (None, "No backward pass ran")
    overview = build_report_frame(create_report(create_site())).overview
    assert (overview.charts, overview.depth_note[:20]) == ([], "This report predates")


def test_model_without_sites_is_charted_by_layer_and_parameter():
    layers = [LayerStatistics(name="first", rms=100.0), LayerStatistics(name="last", rms=None)]
    frame = build_report_frame(create_measured_report(1.0, 2.0, sites=[], layers=layers))
    values, gradients = frame.overview.charts
    assert (values.names, values.series[0].texts) == (["first", "last"], ["100", "NaN/inf"])
    assert (gradients.item_kind, frame.site) == ("parameter", None)


def test_histograms_account_for_every_value():
    histogram = Histogram(edges=[-6, -4, -2], counts=[1, 4], zero_count=4, non_finite_count=1)
    inputs, gradients = build_histogram_charts(
        create_measured_site("act", gradient_histogram=histogram)
    )
    assert inputs.heights == [0.01, 1, 0.81, 0.21]
    assert (0.5, "0") in inputs.x_ticks
    assert (0.5, "10⁻⁴") in gradients.x_ticks
    assert gradients.y_ticks[-1] == (1, "40%")
    assert gradients.notes == ["40.0% are exactly zero", "10.0% are NaN or infinite"]
    _, absent = build_histogram_charts(create_measured_site("act", "absent"))
    assert (absent.heights, absent.empty_text) == ([], "No gradient reaches this site")


@pytest.mark.parametrize(
    "edges", [[-1.7e308, 1.7e308], [1e-30, 3e-30], [1000.001, 1000.002], [-3e10, 0], [-7.3, 9.1]]
)
def test_histogram_ticks_are_distinct_and_inside(edges):
    site = create_measured_site("act", input_histogram=Histogram(edges=edges, counts=[5]))
    (chart,) = build_histogram_charts(site)
    assert chart.x_ticks
    assert all(0 <= position <= 1 and math.isfinite(position) for position, _ in chart.x_ticks)
    assert all(first[1] != second[1] for first, second in pairwise(chart.x_ticks))


def test_text_opens_on_the_verdict_and_is_ascii():
    report = create_measured_report("absent", 1e-9, 1.0, label="step 5", loss=2.5)
    text = str(report)
    assert text.startswith("Net (step 5): 3 sites, 12 units, on 100 samples; loss 2.5\n")
    parts = [report.findings[0].title, "Values:", "Gradients:", "Pre-activations", "\nSite "]
    positions = [text.index(part) for part in [*parts, "\nParameter "]]
    assert positions == sorted(positions)
    assert re.search(r"^ +none \| +o$", text, re.MULTILINE)
    assert text.isascii()
    assert str(create_report(create_site(silent=[1], dead=[1], mean=None))).isascii()


def test_long_text_table_says_what_it_omits():
    text = str(create_measured_report(*[1.0] * 300))
    assert "... 180 more in report.sites" in text
    assert "layers.299.act" in text


def test_names_stay_text():
    name = "<img src=x>\x1b[2J"
    named = create_measured_site(name, after=name, activation=name, silent=[0])
    report = create_report(named, model=name, label=name, unseen=[UnanalyzedModule(name, name)])
    assert "<img" not in report._repr_html_()
    assert "&lt;img" in report._repr_html_()
    assert "\x1b" not in str(report)


def test_saved_report_round_trips(tmp_path):
    report = create_report(create_site(silent=[2], mean=None))
    report.save(tmp_path / "new" / "report.json")
    assert (
        msgspec.json.decode((tmp_path / "new" / "report.json").read_bytes(), type=Report) == report
    )


def test_single_dead_unit_survives_downsampling():
    activity = [0.0, 0.0, *[0.01] * 4999, *[1.0] * 4999]
    cells = get_sorted_unit_colors(
        create_site(units=10_000, activity=activity, silent=[0, 1], dead=[1])
    ).tolist()
    assert cells == [UnitColor.DEAD, UnitColor.SILENT, *[128] * 100, *[255] * 100]
