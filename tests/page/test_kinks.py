from playwright.sync_api import expect

import bendlab as bl


def test_point_on_a_kink_is_reported_with_snapped_values(open_lab):
    network = bl.Network([bl.Layer([[1, 3], [-2, 0]], activation="relu")])
    lab = open_lab(bl.Scene(network, v=(-0.3, 0.1)))
    assert (lab.get_value("Image of v"), lab.get_value("Gradient at v")) == ("(0, 0.6)", "2")
    expect(lab.root.locator(".sidebar")).to_contain_text("v is on a kink")
    lab.root.get_by_text("Matrices & ANNs", exact=True).click()
    expect(lab.wait_until_idle().root.locator(".derivation").last).to_contain_text("on a kink")
    expect(lab.root.locator(".sidebar")).to_contain_text("v is on a kink")
