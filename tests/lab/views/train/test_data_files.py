from contextlib import suppress

import pytest
from msgspec.structs import replace
from sessions import DirectSession

import bendlab as bl
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.session.actions import OpenLink, Set, Undo
from bendlab.lab.storage.scene_files import decode_scene_file, encode_scene_file
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.editing import set_field
from bendlab.lab.views.train import actions
from bendlab.lab.views.train.imported_table import summarize_user_data

CSV = b"a,b,c,kind\n1,2,7,p\n3,NA,5,q\n5,1,9,q\n2,8,4,p\n"
OPEN_FILE = actions.OpenData("f.csv", CSV)
SELECT_MOONS = Set("source.kind", "moons")
PAINT_POINT = actions.PaintPoints([(0, 1)], 0)


def apply_actions(*requests, session=None):
    session = session or DirectSession(set_field(create_default_scene(), "view", "train"))
    for action in requests:
        session.apply(action)
    return session


def set_options(session, **changes):
    options = replace(summarize_user_data(session.state).file.options, **changes)
    return apply_actions(actions.SetReadOptions(options), session=session)


@pytest.mark.parametrize("action", [PAINT_POINT, actions.AddClass(), actions.CreateBlankCanvas()])
def test_file_is_stored_when_other_data_is_painted(action):
    scene = apply_actions(OPEN_FILE, SELECT_MOONS, action).scene
    for reopened in (
        decode_link(encode_link(scene)),
        decode_scene_file("f.json", encode_scene_file(scene)),
    ):
        session = apply_actions(actions.UseStoredData(0), session=DirectSession(reopened))
        assert session.scene.data == bl.read_data(CSV)
        assert summarize_user_data(session.state).notes == [
            "Skipped row 3, which has a missing value."
        ]


@pytest.mark.parametrize("start", [[SELECT_MOONS], [actions.CreateBlankCanvas()], [OPEN_FILE]])
@pytest.mark.parametrize("requests", [[OPEN_FILE], [Set("source.kind", "xor"), PAINT_POINT]])
def test_painted_points_are_stored_when_replaced(start, requests):
    session = apply_actions(*start, PAINT_POINT)
    painted = session.scene.data
    assert apply_actions(*requests, session=session).scene.data != painted
    assert apply_actions(actions.UseStoredData(0), session=session).scene.data == painted


def test_only_removal_discards_a_data_set():
    session = apply_actions(
        OPEN_FILE, SELECT_MOONS, PAINT_POINT, PAINT_POINT, actions.UseStoredData(0)
    )
    assert (
        summarize_user_data(session.state).label,
        summarize_user_data(session.state).stored_labels,
    ) == (
        "kind (3)",
        ["Painted (502)"],
    )
    assert len(set_options(session, columns=(1, 3, 4)).scene.stored_data) == 1
    scene = apply_actions(actions.RemoveOwnData(), session=session).scene
    assert (len(scene.data), scene.stored_data) == (502, ())


def test_file_options_follow_the_data_in_use():
    session = apply_actions(OPEN_FILE)
    before = session.scene
    assert summarize_user_data(set_options(session, columns=(1, 3, 4)).state).notes == []
    session.state = session.state.with_scene(before)
    assert summarize_user_data(session.state).file.options.columns == (1, 2, 4)
    assert summarize_user_data(apply_actions(SELECT_MOONS, session=session).state).file is None
    assert (
        summarize_user_data(
            apply_actions(Set("source.kind", "own"), PAINT_POINT, session=session).state
        ).file
        is None
    )


def test_other_columns_can_be_chosen_after_a_failure():
    session = apply_actions()
    with pytest.raises(bl.InputError, match=r"f\.csv: Row 3, column 'b'"):
        session.apply(actions.OpenData("f.csv", b"a,b,c,t\n1,2,3,0.5\n4,x,6,1.5\n7,8,9,2.5\n"))
    assert not summarize_user_data(session.state).file.is_open
    assert set_options(session, columns=(1, 3, 4)).scene.data.names == ("a", "c", "t")
    assert set_options(session, task="classes").scene.data.targets.tolist() == ["0.5", "1.5", "2.5"]


@pytest.mark.parametrize("content", [CSV, b"a,b,c,t\n1,2,3,0.5\n4,x,6,1.5\n7,8,9,2.5\n"])
def test_opening_a_scene_discards_the_previous_file(content):
    session = apply_actions()
    other_scene = session.scene
    with suppress(bl.InputError):
        session.apply(actions.OpenData("f.csv", content))
    options = summarize_user_data(session.state).file.options
    session.apply(OpenLink(encode_link(other_scene)))
    with pytest.raises(bl.InputError, match="Open the data file again"):
        session.apply(actions.SetReadOptions(replace(options, columns=(1, 3, 4))))
    assert session.scene == other_scene
    assert summarize_user_data(session.state) is None


def test_file_options_name_the_columns_in_use_after_undo_and_refusals():
    session = apply_actions(actions.OpenData("f.csv", b"a,b,c,t\n1,2,3,p\n4,5,6,q\n7,8,9,q\n"))
    expected = summarize_user_data(session.state).file
    set_options(session, columns=(1, 3, 4)).apply(Undo())
    assert summarize_user_data(session.state).file == expected
    with pytest.raises(bl.InputError):
        set_options(session, columns=(4, 2, 3))
    assert summarize_user_data(session.state).file == expected
    with pytest.raises(bl.InputError):
        session.apply(actions.OpenData("empty.csv", b""))
    assert summarize_user_data(session.state).file == expected
