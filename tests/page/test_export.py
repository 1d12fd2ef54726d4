"""The page's PNG of its picture."""

import numpy as np
import pytest
from driving import PHONE
from PIL import Image

import bendlab as bl
from bendlab.figures.drawing.regions import convert_oklch
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.views.editing import set_fields


def export_png(lab):
    lab.get_by_role("button", "Menu").click()
    with lab.page.expect_download(timeout=90_000) as download:
        lab.get_by_role("button", "Export a PNG picture").click()
    with Image.open(download.value.path()) as picture:
        assert picture.format == "PNG"
        return np.asarray(picture.convert("RGB"), int)


@pytest.mark.parametrize("host", ["server", "site"])
def test_phone_export_renders_heatmap_at_full_resolution(open_lab):
    net = bl.Network([*create_default_scene().network.layers, bl.Layer(np.eye(2))])
    lab = open_lab(bl.Scene(net, title="A <b>&\x01 title"), **PHONE)
    pixels = export_png(lab)
    assert pixels.shape[1] == 3600
    # Enlarged from the screen's pixels, the black wedge's edge would be a blur or a staircase.
    black = pixels[:, :1800].max(axis=2) == 0
    rows = np.flatnonzero(black.sum(axis=1) > 900)
    edge = 1799 - black[rows, ::-1].argmax(axis=1)
    assert len(rows) > 500
    assert (pixels[rows, edge + 1].max(axis=1) > 150).mean() > 0.9
    assert (np.diff(edge) == 1).mean() > 0.4
    assert (pixels[:150].min(axis=2) < 100).any()  # The title.
    resolutions = lab.root.locator("canvas.heatmap").evaluate_all(
        "canvases => canvases.map(canvas => canvas.width)"
    )
    assert resolutions == [1680]
    assert not lab.root.locator(".export-image").count()


def test_exported_region_tints_match_figures(open_lab):
    lab = open_lab(set_fields(create_default_scene(), {"view": "depth"}))
    pixels = export_png(lab)[200:1700:8, :1800:8]
    for tint in range(13):
        color = bytes.fromhex(convert_oklch(0.87 + 0.04 * (tint % 3), 0.05, 360 * tint / 13)[1:])
        assert (np.abs(pixels - list(color)).max(axis=2) <= 1).any()


def test_export_pauses_training_and_uses_theme(open_lab):
    lab = open_lab(set_fields(create_default_scene(), {"view": "train"}), color_scheme="dark")
    lab.get_by_role("button", "Play").click()
    pixels = export_png(lab)
    assert pixels[0, 0].tolist() == pixels[-1, -1].tolist() == [0x17, 0x1A, 0x23]
    assert pixels[300:1700, 200:1700].mean() > 120
    assert lab.get_by_role("button", "Play").is_visible()


def test_backprop_view_exports_its_pane(open_lab):
    pixels = export_png(open_lab(create_default_scene().replace(view="backprop")))
    assert pixels.shape[1] == 2400
    assert (pixels == [0xC2, 0x27, 0x66]).all(axis=2).sum() > 2000  # The target.


def test_export_can_be_canceled(open_lab):
    lab = open_lab(bl.Scene(bl.mlp([2, 24, 24, 2], activation="gelu")))
    lab.page.on("download", lambda _: pytest.fail("It was cancelled."))
    lab.click("Menu").get_by_role("button", "Export a PNG picture").click()
    lab.click("Cancel")
    assert not lab.root.locator(".export-image").count()
    assert lab.root.locator("canvas.heatmap").evaluate("canvas => canvas.width") < 1000
