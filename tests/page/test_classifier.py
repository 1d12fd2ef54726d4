import pytest
import torch
from playwright.sync_api import expect
from torch import nn

from bendlab.hosts.scene_sources import resolve_source

NAMES = ["cat", "dog", "<b>owl</b>"]


@pytest.mark.parametrize("host", ["server", "site"])
def test_classifier_follows_the_user_through_the_tabs(open_lab, host):
    torch.manual_seed(1)
    model = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3), nn.Softmax(1)
    )
    samples = 5 * torch.randn(3, 1, 6, 6)
    expected = [NAMES[index] for index in model(samples).argmax(dim=1)]
    lab = open_lab(resolve_source(model, samples=samples, classes=NAMES))
    expect(lab.root.locator(".sample-card canvas")).to_have_count(3)
    expect(lab.root.get_by_text("exact decision boundary")).to_be_visible()
    assert lab.click("Move v to sample 1").get_value("Class at v").startswith(expected[1])
    assert not lab.find_accessibility_violations()

    assert lab.click("Depth", "tab").get_value("Class at v").startswith(expected[1])
    expect(lab.root.get_by_text("exact decision boundary")).to_be_visible()
    expect(lab.root.get_by_text("Only a network of dense layers can be edited")).to_be_visible()
    lab.click("Train", "tab")
    expect(lab.root.get_by_text("This is not your network")).to_be_visible()
    assert lab.click("Show mine in Plane").get_value("Class at v").startswith(expected[1])
    lab.click("Share")
    expect(lab.root.get_by_text("3 thumbnails of your images").first).to_be_visible()
