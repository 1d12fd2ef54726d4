import io
import zipfile

import pytest
from tables import create_workbook

import bendlab as bl
from bendlab.engine.data import workbook

ROWS = [["Birds"], [], ["a", "b", "kind"], [1.125, 2, "x, y"], [3, None, "z"], [1e-7, 2.375, "猫"]]


def test_workbook_values_and_row_numbers():
    data = bl.read_data(create_workbook(Data=ROWS))
    assert data.points.tolist() == [[1.125, 2], [1e-7, 2.375]]
    assert data.targets.tolist() == ["x, y", "猫"]
    assert (data.skipped_rows, data.notes) == ((5,), ())


def test_text_with_a_decimal_comma_does_not_change_native_numbers():
    data = bl.read_data(create_workbook(Data=[["1,5", 1.125, 7], ["2,5", 2.375, 9]]))
    assert data.points.tolist() == [[1.5, 1.125], [2.5, 2.375]]


def test_worksheet_is_named_and_can_be_chosen():
    content = create_workbook(Notes=[["Read me"]], Data=ROWS, More=[[5, 6, True], [8, 1, False]])
    assert bl.read_data(content).notes == ("Read worksheet 'Data', one of 3.",)
    assert bl.read_data(content, worksheet="More").targets.tolist() == ["True", "False"]
    with pytest.raises(bl.InputError, match=r"'Notes', 'Data', 'More'.*got 'Other'"):
        bl.read_data(content, worksheet="Other")


def test_unzipped_size_is_limited():
    content = io.BytesIO(create_workbook(Data=ROWS))
    with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(workbook.MAX_UNZIPPED_BYTES))
    with pytest.raises(bl.InputError, match="32,000,000 bytes unzipped"):
        bl.read_data(content.getvalue())


def test_empty_cells_count_toward_the_limit(monkeypatch):
    monkeypatch.setattr(workbook, "MAX_CELLS", 1000)
    with pytest.raises(bl.InputError, match="at most 1,000 cells"):
        bl.read_data(create_workbook(Data=[{1: 1, 2: 2, 900: 3}] * 2))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"% Birds\n@RELATION birds\n@attribute a numeric\n@data\n1,2,a\n3,4,b\n", "ARFF"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"An \.xls or"),
        (create_workbook(Data=ROWS)[:-40], "damaged"),
        (create_workbook(Data=[]), "empty"),
    ],
    ids=["arff", "xls", "truncated", "empty"],
)
def test_unreadable_formats_are_named(content, message):
    with pytest.raises(bl.InputError, match=message):
        bl.read_data(content)
