import numpy as np
import pytest
from playwright.sync_api import expect

import bendlab as bl


@pytest.mark.parametrize(
    ("activation", "expected_note"),
    [("relu", "No gradient reaches the weights"), ("gelu", "too small to compute")],
)
def test_zero_gradient_note_names_its_cause(open_lab, activation, expected_note):
    network = bl.Network([bl.Layer(np.eye(2), activation=activation)])
    lab = open_lab(bl.Scene(network, view="backprop", v=(-99, -99)))
    note = lab.root.locator(".sidebar .hint.error")
    expect(note).to_contain_text(expected_note)
    lab.enter_text("v x", 5)
    expect(note).to_have_count(0)
