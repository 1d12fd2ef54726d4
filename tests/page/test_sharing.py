"""The Share dialog, in the real page."""

from playwright.sync_api import expect

from bendlab.lab.storage.scene_links import decode_link


def test_link_includes_user_data_only_in_train_and_warns(open_lab):
    lab = open_lab().click("Train", "tab")
    table = "age,dose,outcome\n" + "".join(f"{n},{n % 7},{'ab'[n % 2]}\n" for n in range(40))
    file = {"name": "trial.csv", "mimeType": "text/csv", "buffer": table.encode()}
    lab.root.locator("input[accept*=csv]").first.set_input_files(file)
    expect(lab.root.get_by_text("dose").first).to_be_attached()
    warning = lab.root.locator("dialog").get_by_role("note")

    shared = decode_link(lab.wait_until_idle().click("One epoch").click("Share").get_value("Link"))
    assert len(shared.data) == 40
    assert shared.training_history is not None
    expect(warning).to_have_text("The link includes your data: 40 rows of training data.")
    assert lab.find_accessibility_violations() == []

    lab.click("Close").click("Plane", "tab").click("Share")
    for hidden in [(), ("views",), ()]:
        shared = decode_link(lab.get_value("Link"))
        assert (shared.data, shared.shelf, shared.hidden) == (None, {}, hidden)
        expect(warning).to_have_count(0)
        lab.click("Other views", "checkbox")
    expect(lab.root.locator("dialog")).to_contain_text(
        "A file holds every view, with your data: 40"
    )

    lab.click("Other views", "checkbox").page.reload()
    assert (
        len(
            decode_link(
                lab.wait_until_idle().click("Train", "tab").click("Share").get_value("Link")
            ).data
        )
        == 40
    )
