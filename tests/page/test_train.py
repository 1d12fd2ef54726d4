import numpy as np
import pytest
from driving import PHONE
from playwright.sync_api import expect
from sessions import DirectSession

from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.state.session_state import Screen
from bendlab.lab.views.editing import set_fields

WINDOW = (-6, 6, -6, 6)


def make_scene(**fields):
    return set_fields(create_default_scene(), {"view": "train", **fields})


@pytest.mark.parametrize("host", ["server", pytest.param("site", marks=pytest.mark.slow)])
def test_play_pause_step_and_rewind(open_lab):
    lab = open_lab().click("Train", "tab")
    untrained_image = lab.capture_pane()
    lab.get_by_role("button", "Play").click()
    expect(lab.get_by_role("status", "Accuracy")).to_have_text("100%", timeout=20_000)
    lab.click("Pause")
    epoch = lab.get_value("Epoch")
    loss = lab.get_value("Training loss")
    assert int(lab.click("One epoch").get_value("Epoch")) == int(epoch) + 1
    slider = lab.get_by_role("slider", "Rewind to epoch")
    slider.press("ArrowLeft")
    assert (lab.wait_until_idle().get_value("Epoch"), lab.get_value("Training loss")) == (
        epoch,
        loss,
    )
    slider.press("Home")
    assert np.abs(lab.wait_until_idle().capture_pane() - untrained_image.astype(int)).mean() < 0.1


def test_marker_shows_its_step_and_revives_the_unit(open_lab):
    lab = open_lab(make_scene(training={"learning_rate": 0.2, "until": 30}))
    lab.root.locator(".markers button").last.click()
    expect(lab.root.locator(".cause-card")).to_contain_text("fell silent at step")
    assert lab.wait_until_idle().find_accessibility_violations() == []
    expect(lab.get_by_role("slider", "Rewind to epoch")).to_have_value(lab.get_value("Epoch"))
    after_step = lab.capture_pane()
    assert not np.array_equal(lab.click("Before", "radio").capture_pane(), after_step)
    lab.click("Revive")
    expect(lab.root.get_by_text("Earlier run")).to_be_visible()
    assert lab.click("Revive all").get_value("Silent units") == "0"


def test_grouped_marker_opens_a_unit_that_has_a_step(open_lab):
    lab = open_lab(make_scene(training={"learning_rate": 0.2, "until": 30}), **PHONE)
    lab.root.locator(".markers button").first.tap()
    expect(lab.root.locator(".cause-card")).to_contain_text("fell silent at step")


def test_painted_points_train_and_survive_a_reload(open_lab):
    lab = open_lab(make_scene()).click("Blank canvas")
    lab.drag(lab.to_screen(0, (-4, -3), WINDOW), lab.to_screen(0, (-4, 3), WINDOW)).click("B")
    lab.drag(lab.to_screen(0, (4, -3), WINDOW), lab.to_screen(0, (4, 3), WINDOW))
    lab.get_by_role("button", "Play").click()
    expect(lab.get_by_role("status", "Accuracy")).to_have_text("100%")
    loss = lab.click("Pause").get_value("Training loss")
    lab.page.reload()
    assert lab.wait_until_idle().get_value("Training loss") == loss


def test_file_labels_are_escaped_and_errors_name_the_row(open_lab):
    lab = open_lab(make_scene())
    file_input = lab.root.locator(".sidebar input[type=file]")

    def open_csv(text):
        file_input.set_input_files(
            {"name": "f.csv", "mimeType": "text/csv", "buffer": text.encode()}
        )

    open_csv("a;b;c;kind\n1000,5;2;7;<b>x</b>\n3000;4;8;y\n")
    expect(lab.root.locator(".legend")).to_contain_text("<b>x</b>")
    lab.get_by_role("combobox", "Column for y").select_option(label="c")
    expect(lab.root.locator(".pane-header").first).to_contain_text("c (up)")
    open_csv("a,b,t\n1,2,0\n3,oops,1\n5,6,0\n")
    expect(lab.root.get_by_role("alert")).to_contain_text("Row 3, column 'b': 'oops'")
    expect(lab.root.locator(".legend")).to_contain_text("<b>x</b>")


def test_weight_editing_in_the_diagram(open_lab):
    lab = open_lab(make_scene(widths="none", source={"kind": "blobs"})).click("Linear unit 1")
    lab.enter_text("Weight 1", 1).enter_text("Weight 2", 1).enter_text("Bias", 0)
    accuracy = lab.get_value("Accuracy")
    assert {
        accuracy,
        lab.enter_text("Weight 1", -1).enter_text("Weight 2", -1).get_value("Accuracy"),
    } == {
        "0%",
        "100%",
    }


@pytest.mark.parametrize("options", [{}, PHONE | {"color_scheme": "dark"}])
def test_detail_panels_are_accessible_and_fit_the_viewport(open_lab, options):
    lab = open_lab(make_scene(training={"race_epochs": 3, "race_seeds": 2, "until": 5}), **options)
    for name in ("Gradient", "Regions", "Layers", "Race"):
        assert lab.click(name, "radio").find_accessibility_violations() == []
        assert lab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    expect(lab.root.locator("tbody tr").last).to_contain_text("709")


def test_history_survives_a_rate_change_and_a_reload(open_lab):
    lab = open_lab(make_scene(training={"learning_rate": 0.2, "until": 30}))
    lab.get_by_role("slider", "Learning rate").press("ArrowLeft")
    lab.click("One epoch").click("One epoch")
    markers = lab.root.locator(".markers button")
    expected_labels = markers.all_inner_texts()
    slider = lab.get_by_role("slider", "Rewind to epoch")
    slider.press("ArrowLeft")
    expected_loss = lab.wait_until_idle().get_value("Training loss")
    slider.press("End")
    lab.wait_until_idle().page.reload()
    assert (lab.wait_until_idle().get_value("Epoch"), markers.all_inner_texts()) == (
        "32",
        expected_labels,
    )
    slider.press("ArrowLeft")
    assert (lab.wait_until_idle().get_value("Epoch"), lab.get_value("Training loss")) == (
        "31",
        expected_loss,
    )
    markers.last.click()
    expect(lab.root.locator(".cause-card")).to_contain_text("fell silent at step")
    expect(lab.root.locator(".cause-card")).to_contain_text(
        f"of epoch {lab.wait_until_idle().get_value('Epoch')},"
    )


@pytest.mark.parametrize("host", ["server", pytest.param("site", marks=pytest.mark.slow)])
def test_unreplayable_run_shows_its_curve_and_a_hint(open_lab):
    session = DirectSession(
        make_scene(training={"learning_rate": 0.2, "until": 30}), Screen(16), is_interactive=False
    )
    list(session.generate_frames())
    network = session.scene.network
    network = network.with_parameters(np.nextafter(array, np.inf) for array in network.parameters())
    lab = open_lab(session.scene.replace(network=network))
    expect(lab.root.locator(".timeline")).to_contain_text("only the weights of epoch 30")
    lab.get_by_role("slider", "Rewind to epoch").press("Home")
    assert lab.wait_until_idle().get_value("Epoch") == "30"
    lab.root.locator(".markers button").first.click()
    expect(lab.root.locator(".cause-card")).to_contain_text("the pictures stay at epoch 30")
    assert lab.wait_until_idle().find_accessibility_violations() == []
    lab.click("Close")
    expect(lab.root.locator(".cause-card")).to_have_count(0)


def test_panel_describes_the_carried_network_and_reset_keeps_it(open_lab):
    stack = {"width": 5, "depth": 2, "activations": ["tanh"]}
    lab = open_lab(set_fields(create_default_scene(), {"view": "depth", "stack": stack}))
    lab.root.get_by_text("Take this network to").click()
    lab.click("Open in Train")
    expected_headers = ["Input", "5 Tanh", "5 Tanh", "Output"]
    headers = lab.root.locator(".layer-headers .hint")
    expect(headers).to_have_text(expected_headers)
    assert lab.get_value("Hidden layers") == "5, 5"
    initial_loss = lab.get_value("Training loss")
    assert lab.click("One epoch").get_value("Training loss") != initial_loss
    assert lab.click("Reset").get_value("Epoch") == "0"
    expect(headers).to_have_text(expected_headers)
    assert lab.get_value("Hidden layers") == "5, 5"


def test_depth_slider_keeps_the_layer_proportions(open_lab):
    lab = open_lab(make_scene(widths="8,4,2"))
    lab.get_by_role("slider", "Depth").press("ArrowRight")
    expect(lab.get_by_role("textbox", "Hidden layers")).to_have_value("8, 4, 2, 2")
