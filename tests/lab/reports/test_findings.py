"""Findings follow from the statistics of a report, without PyTorch."""

from pathlib import Path

import msgspec
import pytest
from report_builders import create_report, create_site

import bendlab as bl
from bendlab.lab.model.measurements import (
    LossStatistics,
    ModelTraits,
    NonFiniteOrigin,
    OutputStatistics,
)
from bendlab.lab.model.report import UnanalyzedModule
from bendlab.lab.reports.findings import derive_findings, derive_verdict


def get_finding(report, kind):
    (finding,) = (finding for finding in report.findings if finding.kind == kind)
    return finding


def create_stack(gradient_norms, site_fields=None, **fields):
    sites = [
        create_site(
            name=f"act{index}",
            after=f"fc{index}",
            gradient_state="finite",
            gradient_norm=norm,
            **site_fields or {},
        )
        for index, norm in enumerate(gradient_norms)
    ]
    return create_report(*sites, gradient_source="loss", **fields)


@pytest.mark.parametrize(
    ("fields", "kind", "level", "title", "advice"),
    [
        ({"silent": [1], "dead": [1]}, "dead_units", "note", "1 unit is dead", "Reinitialize"),
        ({"silent": [0, 1, 2], "dead": [0, 1, 2]}, "dead_units", "fault", "3 units are", "rate"),
        ({"silent": [1]}, "silent_units", "note", "1 unit is silent", "train well"),
        ({"silent": [1, 2]}, "silent_units", "warning", "2 units are silent", "learning rate"),
        ({"silent": [0, 1, 2, 3]}, "silent_units", "fault", "4 units are silent", "learning rate"),
        ({"silent": [1, 2], "asleep": [4, 3, 2]}, "silent_units", "note", "2 units", "more data"),
        ({"silent": [1, 2], "values": 2}, "silent_units", "note", "2 units", "more data"),
        ({"vanished": [0]}, "vanished_filters", "note", "1 filter has vanished", "weight decay"),
        ({"saturated": [0, 3]}, "saturated_units", "warning", "2 units are", "initialization"),
        ({"saturation": 0.8}, "saturated_values", "warning", "Most values", "initialization"),
        ({"faint": [2]}, "faint_units", "note", "1 unit is faint", "pruning"),
        ({"gradient": 0.001}, "weak_gradient", "warning", "Little gradient passes", "residual"),
        ({"active": 1.0}, "linear_site", "note", "1 site is nearly linear", "Centre"),
        ({"broken": [2]}, "non_finite", "fault", "1 unit gave NaN or infinity", "NaN"),
        ({"mean": 1e9}, "exploding_activations", "fault", "The activations", "initialization"),
    ],
)
def test_version_1_statistics_give_a_finding_with_advice(fields, kind, level, title, advice):
    finding = create_report(create_site(**fields), version=1).findings[0]
    assert (finding.kind, finding.level, finding.location) == (kind, level, "body.act")
    assert finding.title.startswith(title)
    assert advice in finding.advice


def test_saved_version_1_report_has_findings():
    report = bl.load(Path(__file__).parents[1] / "saved" / "1" / "report.json").report
    findings = derive_findings(report)
    assert report.version == 1
    assert any(site.dead for site in report.sites) == any(f.kind == "dead_units" for f in findings)
    assert derive_verdict(findings).text.endswith(".")


def test_clean_result_says_that_no_backward_pass_ran():
    report = create_report(create_site(silent=[1]), unseen=[UnanalyzedModule("lstm", "fused")])
    finding = report.findings[-1]
    assert (finding.kind, finding.level) == ("no_fault", "fine")
    assert "No backward pass ran" in finding.text
    assert "vanishing" not in finding.text
    assert "1 part could not be judged" in finding.text
    assert derive_verdict(report.findings).text == "No fault found, but gradients were not checked."


def test_clean_result_omits_a_sample_count_of_zero():
    report = create_report(samples=0, seen=[], gradient_source="loss")
    assert report.findings[-1].text.startswith("Checked for: NaN")


def test_clean_result_lists_the_gradient_checks():
    (finding,) = create_stack([0.1, 1]).findings
    assert "vanishing, exploding and missing gradients" in finding.text
    assert derive_verdict([finding]).text == "No fault found."


@pytest.mark.parametrize(
    ("first_norm", "kind", "level"),
    [
        (1e-300, "vanishing_gradient", "fault"),
        (5e-4, "vanishing_gradient", "warning"),
        (0.02, "no_fault", "fine"),
        (210, "no_fault", "fine"),
        (3e4, "exploding_gradient", "warning"),
        (1e300, "exploding_gradient", "fault"),
    ],
)
def test_gradient_ratio_sets_the_level(first_norm, kind, level):
    (finding,) = create_stack([first_norm, first_norm**0.5, 1]).findings
    assert (finding.kind, finding.level) == (kind, level)


def test_verdict_names_the_fault_and_its_first_site():
    verdict = derive_verdict(create_stack([1e-8, 1e-4, 1]).findings)
    assert (verdict.level, verdict.text) == ("fault", "Fault at “act0”: the gradient vanishes.")


def test_one_layer_that_loses_the_gradient_is_named():
    (finding,) = create_stack([1e-8, 1e-8, 1, 1]).findings
    assert "between “act1” and “act2”" in finding.cause


def test_model_that_has_learned_has_no_scale_fault():
    loss = LossStatistics(kind="cross_entropy", class_count=10, is_mean=True)
    report = create_stack([1e-8, 1], loss=0.1, loss_statistics=loss)
    assert derive_verdict(report.findings).level == "fine"


@pytest.mark.parametrize("traits", [{"is_pretrained": True}, {"has_trained_norms": True}])
@pytest.mark.parametrize("first_norm", [1e-9, 1, 1e9])
@pytest.mark.parametrize(
    "site_fields",
    [{"rms": 1e9}, {"saturation": 0.99}, {"saturated": [0, 1, 2, 3]}, {"silent": [0, 1, 2, 3]}],
)
def test_trained_weights_are_never_discarded(traits, first_norm, site_fields):
    output = OutputStatistics(width=2, rms=1e9, max_magnitude=1e9, variation=0)
    report = create_stack([first_norm, 1], site_fields, traits=ModelTraits(**traits), output=output)
    assert report.findings[0].level == "fault"
    for finding in report.findings:
        assert "bl.initialize_weights" not in finding.code
        assert "initialization" not in finding.advice


@pytest.mark.parametrize(
    ("stage", "operation", "text", "advice"),
    [
        ("input", "", "The data already holds NaN", "Drop"),
        ("parameter", "", "Parameter “fc” already", "checkpoint"),
        ("forward", "log", "log in “fc”", "log_softmax"),
        ("loss", "div", "in the loss function", "denominator"),
        ("backward", "sqrt", "derivative of sqrt", "above zero"),
    ],
)
def test_non_finite_advice_follows_the_origin(stage, operation, text, advice):
    origin = NonFiniteOrigin(
        stage=stage, operation=operation, module="fc", value="nan", dtype="float32"
    )
    report = create_report(create_site(gradient_state="non_finite"), non_finite=origin)
    finding = get_finding(report, "non_finite")
    assert text in finding.text
    assert advice in finding.advice


def test_findings_and_sites_are_sorted_by_severity():
    mild = create_site(name="mild", faint=[0], silent=[1], dead=[1])
    worst = create_site(name="worst", silent=[0, 1, 2, 3], dead=[0, 1, 2, 3])
    dead, faint = create_report(mild, worst).findings
    assert (dead.level, dead.sites) == ("fault", ["worst", "mild"])
    assert (faint.level, faint.advice) == ("note", "")


def test_findings_survive_saving():
    report = create_stack([1e-8, 1e-4, 1])
    assert msgspec.json.decode(report.to_json(), type=bl.Report).findings == report.findings
