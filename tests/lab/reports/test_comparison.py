"""Two reports are compared by finding and by site, and a report flattens to metrics."""

import pytest
from report_builders import create_report, create_site

import bendlab as bl
from bendlab.lab.model.measurements import ParameterStatistics


def list_kinds(findings):
    return [finding.kind for finding in findings]


def create_gradient_report(first_norm, **fields):
    first = create_site(name="a", after="fc1", gradient_state="finite", gradient_norm=first_norm)
    last = create_site(name="b", after="fc2", gradient_state="finite", gradient_norm=2.0)
    return create_report(first, last, gradient_source="loss", **fields)


def test_findings_are_new_remaining_or_resolved():
    healthy = create_report(create_site(silent=[3]), label="step 0")
    harmed = create_report(create_site(silent=[0, 1]), label="step 50")
    wrecked = create_report(create_site(silent=[0, 1, 2]))
    assert list_kinds(bl.compare_reports(healthy, harmed).new_findings) == ["silent_units"]
    assert list_kinds(bl.compare_reports(harmed, wrecked).new_findings) == ["silent_units"]
    assert list_kinds(bl.compare_reports(wrecked, harmed).remaining_findings) == ["silent_units"]
    assert list_kinds(bl.compare_reports(harmed, healthy).resolved_findings) == ["silent_units"]
    assert "Neither report has a fault" in str(bl.compare_reports(healthy, healthy))
    comparison = bl.compare_reports(healthy, harmed)
    (site,) = comparison.sites
    assert (site.silenced, site.revived) == ([0, 1], [3])
    assert str(comparison).startswith("Net: step 0 -> step 50\n\nFaults and warnings: 1 new.")


def test_gradient_fault_is_not_resolved_without_a_backward_pass():
    before = create_gradient_report(1e-9)
    comparison = bl.compare_reports(before, create_report(create_site(name="a")))
    assert comparison.resolved_findings == []
    assert list_kinds(comparison.unchecked_findings) == ["vanishing_gradient"]
    cured = bl.compare_reports(before, create_gradient_report(1.0))
    assert list_kinds(cured.resolved_findings) == ["vanishing_gradient"]


def test_differences_between_the_inspections_are_stated():
    pruned = create_site(units=2, activity=[0.5, 0.5])
    comparison = bl.compare_reports(
        create_report(create_site()), create_report(pruned, samples=200)
    )
    assert (comparison.sites, comparison.unmatched_sites) == ([], ["body.act"])
    assert "100 samples and 200 samples" in str(comparison)
    assert str(comparison).isascii()


def test_names_in_a_comparison_stay_text():
    name = "<img src=x>\x1b[2J"
    report = create_report(create_site(name=name, silent=[0, 1]), model=name, label=name)
    comparison = bl.compare_reports(report, report)
    assert "<img" not in comparison._repr_html_()
    assert "&lt;img" in comparison._repr_html_()
    assert "\x1b" not in str(comparison)


def test_comparison_refuses_a_path():
    with pytest.raises(bl.InputError, match="Expected after to be a report"):
        bl.compare_reports(create_report(), "report.json")


def test_metrics_are_flat_finite_floats():
    parameters = [
        ParameterStatistics(
            name=name, shape=[2], norm=2, gradient_state="finite", gradient_norm=norm
        )
        for name, norm in (("u", 3), ("v", 4))
    ]
    metrics = create_gradient_report(1e-9, loss=0.5, parameters=parameters).to_metrics()
    expected = {
        "loss": 0.5,
        "fault_count": 1,
        "silent_fraction": 0,
        "gradient_norm": 5,
        "first_to_last_gradient": 5e-10,
        "sites/b/gradient_norm": 2,
        "parameters/u/gradient_ratio": 1.5,
    }
    assert {name: metrics[name] for name in expected} == expected
    assert {type(value) for value in metrics.values()} == {float}
    assert "sites/a/rms" not in metrics
    assert create_report().to_metrics() == {"fault_count": 0, "warning_count": 0}
