"""Dated findings, metrics, thinning and the public functions that accept a history."""

import math

import pytest
from history_builders import HEALTHY, VANISHED, create_history, create_silent_report
from msgspec.structs import replace
from report_builders import create_measured_report, create_measured_site

import bendlab as bl
from bendlab.api.history import History
from bendlab.cli.render import render
from bendlab.figures.preview import draw_preview
from bendlab.lab.model.history import Observation
from bendlab.lab.model.measurements import ModelTraits
from bendlab.lab.reports.history import dating
from bendlab.lab.reports.history.thinning import thin_observations


def test_each_finding_is_returned_once_at_its_first_step():
    history = History()
    reports = [HEALTHY, VANISHED, VANISHED, HEALTHY, VANISHED, create_silent_report(4)]
    begun = [[item.kind for item in history.append(10 * n, r)] for n, r in enumerate(reports)]
    assert begun == [[], ["vanishing_gradient"], [], [], [], ["silent_units"]]
    vanishing, silent = history.findings
    assert (vanishing.level, vanishing.step, vanishing.previous_step) == ("fault", 10, 0)
    assert (silent.step, silent.site) == (50, "layers.1.act")
    assert "The gradient vanishes. It is no longer found at step 50." in repr(history)


def test_warning_that_becomes_a_fault_is_listed_once():
    def create_report(silent_count):
        site = create_measured_site(
            "act",
            units=100,
            silent=list(range(silent_count)),
            activity=[0.0] * silent_count + [0.5] * (100 - silent_count),
            asleep=[silent_count] * 3,
        )
        return replace(HEALTHY, sites=[site], samples=10_000)

    history = History()
    counts = [0, 70, 100, 70]
    levels = [
        [item.level for item in history.append(n, create_report(c))] for n, c in enumerate(counts)
    ]
    assert levels == [[], ["warning"], ["fault"], []]
    assert [(item.level, item.step) for item in history.findings] == [("fault", 2)]


def test_initialization_is_blamed_only_if_the_run_was_never_sound():
    healthy, vanished = (replace(report, traits=ModelTraits()) for report in (HEALTHY, VANISHED))
    assert "initialize_weights" in create_history(vanished, vanished).get_report().findings[0].code
    history = create_history(healthy, vanished, vanished)
    for finding in (history.findings[0], history.get_report().findings[0]):
        assert finding.advice.startswith("Resume from a checkpoint")


def test_metrics_extend_those_of_the_report():
    history = History()
    history.append(
        5,
        HEALTHY,
        dormant_fractions={"layers.0.act": 0.25, "layers.1.act": 0.75, "layers.2.act": math.nan},
        update_ratios={"a": 0.01, "b": math.inf},
    )
    assert history.to_metrics() == HEALTHY.to_metrics() | {
        "dormant_fraction": 0.5,
        "sites/layers.0.act/dormant_fraction": 0.25,
        "sites/layers.1.act/dormant_fraction": 0.75,
        "parameters/a/update_ratio": 0.01,
    }


def test_report_is_the_last_at_or_before_a_step():
    history = create_history(HEALTHY, VANISHED)
    assert [history.get_report(step).loss for step in (0, 99, 100, None)] == [0.5, 0.5, 2.3, 2.3]
    with pytest.raises(bl.InputError, match="step to be at least 0, got -1"):
        history.get_report(-1)
    with pytest.raises(bl.InputError, match="step to exceed 100, got 100"):
        history.append(100, HEALTHY)
    with pytest.raises(bl.InputError, match="no observations"):
        History().plot()


def test_million_steps_keep_bounded_memory_and_the_onset(monkeypatch):
    findings = {id(report): report.findings for report in (HEALTHY, VANISHED)}
    monkeypatch.setattr(dating, "derive_findings", lambda report: findings[id(report)])
    cached_count = len(dating._ALARMS_BY_ID)
    history = History()
    max_count = 0
    for index in range(10_000):
        history.append(100 * index, VANISHED if index == 4_322 else HEALTHY)
        max_count = max(max_count, len(history.observations))
    assert max_count <= 256 + 32 + 2
    assert len(dating._ALARMS_BY_ID) - cached_count <= max_count
    [finding] = history.findings
    assert (finding.previous_step, finding.step) == (432_100, 432_200)
    assert {*range(0, 10**6, 6_400), 999_900} <= set(history.steps)


def test_large_model_keeps_fewer_observations():
    site = create_measured_site("act", units=200_000, activity=[0.5] * 200_000)
    first = Observation(index=0, step=0, report=replace(HEALTHY, sites=[site]))
    others = [Observation(index=n, step=n, report=HEALTHY) for n in range(1, 100)]
    steps = [item.step for item in thin_observations([first, *others])]
    assert steps == [*range(0, 100, 8), 98, 99]


@pytest.mark.parametrize("name", ["run.jsonl", "scene.json"])
def test_saved_history_loads(tmp_path, name):
    history = create_history(HEALTHY, VANISHED)
    bl.save(history, tmp_path / name)
    scene = bl.load(tmp_path / name)
    assert (scene.view, scene.history) == ("history", history.freeze())
    assert (scene.history.findings, repr(scene.history)) == (history.findings, repr(history))


def test_figure_has_the_loss_and_two_heatmaps(tmp_path):
    history = create_history(HEALTHY, VANISHED, path=tmp_path / "run.jsonl")
    figure = bl.plot(history)
    titles = [ax.get_title() for ax in figure.axes]
    assert titles == ["Loss", "Gradient size, by site", "Silent units, by site"]
    assert figure.get_suptitle().startswith("Step 100, fault")
    assert history.plot("update_history").axes[0].get_title() == "Update ratio, by parameter"
    with pytest.raises(bl.InputError, match="get_report"):
        history.plot("sites")
    render(history.path, output=tmp_path / "run.svg")
    assert "Step 100, fault: The gradient vanishes" in (tmp_path / "run.svg").read_text()


def test_notebook_output_escapes_names():
    sites = [create_measured_site("<b>$x", "non_finite")]
    report = replace(create_measured_report(1.0), model="<script>", sites=sites)
    html = create_history(report, VANISHED)._repr_html_()
    assert "The gradient vanishes, at step 100" in html
    assert "<script>" not in html
    assert "<b>$x" not in html


def test_widget_shows_an_assigned_history():
    history = create_history(HEALTHY)
    widget = bl.Widget(history)
    history.append(50, VANISHED)
    widget.scene = history
    assert (widget.scene.view, widget.scene.history.steps) == ("history", [0, 50])
    assert draw_preview(widget.scene, 50, math.inf).axes[0].get_title() == "Loss"
    widget.close()
