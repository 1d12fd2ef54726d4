import re
import runpy
import sys

import numpy as np
import pytest
import torch
from driving import PHONE, run_server
from playwright.sync_api import expect
from tiny_models import TEXT, build_tiny_model, build_word_tokenizer

import bendlab as bl
from bendlab.lab.model.block import BlockSlice
from bendlab.lab.views.block.slicing import apply_block_slice, compute_variance_fractions


@pytest.fixture(scope="module")
def served_block(tmp_path_factory):
    """Run `bendlab block` on a small saved model, and yield its URL and the expected scene."""
    model_directory = tmp_path_factory.mktemp("block")
    build_tiny_model("llama").save_pretrained(model_directory)
    build_word_tokenizer().save_pretrained(model_directory)
    text_path = model_directory / "notes.txt"
    text_path.write_text(TEXT)
    scene = bl.block(model_directory, 1, text_path, tokens=["General", "software", "modify", 6])
    options = "--layer", 1, "--text", text_path, "--tokens", "General", "software", "modify", "@6"
    with run_server("block", model_directory, *options) as process:
        yield process.url, scene


def assert_scene_is_displayed(lab, scene):
    assert lab.get_numbers("Image of v") == pytest.approx(scene.network(scene.v), rel=1e-3)
    assert lab.get_value("Variance kept") == f"{100 * compute_variance_fractions(scene)[0]:.0f}%"
    labels = lab.root.locator(".marker.sample").all_inner_texts()
    assert labels == [sample.label for sample in scene.samples] * 2


def test_slice_controls_change_the_scene_and_survive_a_reload(open_lab, served_block):
    url, scene = served_block
    lab = open_lab(url=url)
    assert_scene_is_displayed(lab, scene)
    assert not lab.find_accessibility_violations()
    assert_scene_is_displayed(
        lab.click("free"), apply_block_slice(scene, BlockSlice(tokens=(1, 2, 3)))
    )
    assert lab.get_by_role("button", "General").get_attribute("aria-pressed") == "false"
    assert_scene_is_displayed(
        lab.click("Residual", "checkbox"),
        apply_block_slice(scene, BlockSlice("tokens", (1, 2, 3), (0, 1), True)),
    )
    lab.click("Undo").click("Two units", "radio").click(f"Unit {scene.block.units[3]}")
    scene = apply_block_slice(scene, BlockSlice("units", (1, 2, 3), (1, 3)))
    assert_scene_is_displayed(lab, scene)
    scene = scene.replace(v=scene.samples[0].at)
    assert_scene_is_displayed(lab.click("Move v to free"), scene)
    lab.page.wait_for_function("() => location.hash")
    lab.page.reload()
    assert_scene_is_displayed(lab.wait_until_idle(), scene)


def test_layout_fits_a_phone_viewport(open_lab, served_block):
    lab = open_lab(url=served_block[0], **PHONE | {"device_scale_factor": 1})
    for element in lab.root.locator(".headline .tex, .chip, .toolbar").all():
        box = element.bounding_box()
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 390
    assert not lab.find_accessibility_violations()


# torch.manual_seed formats the stack, which warns about a frame of the xdist worker.
@pytest.mark.filterwarnings("ignore:Module globals is missing a __spec__.loader")
def test_shown_module_has_labeled_samples_and_exports_as_a_script(open_lab, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import torch, bendlab as bl\n"
        "torch.manual_seed(0)\n"
        "module = torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.Tanh())\n"
        "samples = torch.randn(3, 5)\n"
        "if __name__ == '__main__':\n"
        "    labels = ['cat', '<b>dog</b>', 'owl']\n"
        "    bl.show(module, samples=samples, labels=labels, port=0, browser=False)\n"
    )
    namespace = runpy.run_path(str(program))
    expected = namespace["module"](namespace["samples"])[1].tolist()
    with run_server(command=(sys.executable, program)) as process:
        lab = open_lab(url=process.url).click("Move v to <b>dog</b>")
        assert lab.get_numbers("Image of v") == pytest.approx(expected, rel=1e-3)
        with lab.page.expect_download() as download:
            lab.click("Menu").click("Export a PyTorch script")
        script = tmp_path / download.value.suggested_filename
        download.value.save_as(script)
    exported = runpy.run_path(str(script), run_name="__main__")
    with torch.no_grad():
        np.testing.assert_allclose(exported["model"](exported["v"]), expected, atol=1e-6)


@pytest.mark.parametrize("host", ["site"])
def test_lesson_opens_the_example_block_without_pytorch(open_lab):
    # The final heatmap is slow under Pyodide, so wait for the readouts instead of for idle.
    lab = open_lab().click("Lessons")
    lab.root.get_by_text("Inside a language model").click()
    affine_readout = lab.root.get_by_label("Affine share")
    expect(affine_readout).to_have_text(re.compile(r"^7\d\.\d%"), timeout=30_000)
    lab.get_by_role("checkbox", "Residual").click()
    expect(affine_readout).to_have_text(re.compile(r"^99\.\d%"), timeout=30_000)
