import numpy as np
import pytest
from tables import format_csv

import bendlab as bl

RENTS = "m2;rooms;rent\n40;1;700\n70;2;1.100\n90;3;1.475\n"
SPECTRA = "sample,450,550,650\na,0.2,0.4,0.9\nb,0.7,0.1,0.3\nc,0.5,0.6,0.8\n"
SALES = "shop;x;y;t\na;3;5;20\nb;4;2;31\nc;8;1;12\n"
GROUPS = "n,a,b,c\np,1,2,3\nq,2,7,4\nSubtotal,3,9,7\nr,4,5,6\ns,3,1,9\n"
SUBTOTALS = GROUPS + "Subtotal,7,6,15\n"
SKIP = {"summary_rows": "skip"}


@pytest.mark.parametrize(
    ("text", "message", "options", "targets"),
    [
        (RENTS, r"Row 3.*'1\.100'.*decimal=", {"decimal": ","}, [700, 1100, 1475]),
        (RENTS.replace(";", "\t"), "Row 3.*decimal=", {"decimal": "."}, [700, 1.1, 1.475]),
        (RENTS.replace(";", ","), "Row 3.*decimal=", {"decimal": ","}, [700, 1100, 1475]),
        (RENTS.replace("1.", "$1,"), r"Row 3.*'\$1,100'", {"decimal": "."}, [700, 1100, 1475]),
        (SPECTRA, "Row 1.*450.*header=", {"header": True}, [0.9, 0.3, 0.8]),
        (SPECTRA, "Row 1", {"header": False}, [650, 0.9, 0.3, 0.8]),
        ("10,20,t\n14,3,0\n9,25,1\n", "Row 1.*header=", {"header": True}, [0, 1]),
        (
            SALES + "合計;15;8;63\n",
            "Row 5.*合計.*summary_rows=",
            {"summary_rows": "skip"},
            [20, 31, 12],
        ),
        (SALES + ";15;8;63\n", "Row 5", {"summary_rows": "keep"}, [20, 31, 12, 63]),
        (SALES + "Moyenne;5;2,67;21\n", "Row 5", {"summary_rows": "skip"}, [20, 31, 12]),
        (
            SALES + "Σ;15;8;63\nmax;8;5;31\n",
            "Row 5.*So does row 6",
            {"summary_rows": "skip"},
            [20, 31, 12],
        ),
        (
            SALES.replace("\na", "\nAlle;15;8;63\na"),
            "Row 2",
            {"summary_rows": "skip"},
            [20, 31, 12],
        ),
        (SUBTOTALS + "Total,10,15,22\n", "Row 4.*2 other rows, up to row 8", SKIP, [3, 4, 6, 9]),
        (SUBTOTALS.replace("Subtotal", "小計"), "Row 4.*row 7", SKIP, [3, 4, 6, 9]),
        (
            SUBTOTALS + "t,5,8,2\nSubtotal,5,8,2\n",
            "Row 4.*row 9",
            SKIP | {"target": "c"},
            [3, 4, 6, 9, 2],
        ),
        (GROUPS + "Total,10,15,22\n", "Row 4.*row 7", SKIP, [3, 4, 6, 9]),
        (SUBTOTALS, "Row 4", {"summary_rows": "keep"}, [3, 4, 7, 6, 9, 15]),
        ("x;y;t\n3;5;20\n4;2;31\nSuma;7;51\n", "Row 4", {"summary_rows": "skip"}, [20, 31]),
        (
            "1,2,AAbb\n3,1,aabb\n5,9,CC\n",
            "Row 2.*classes=",
            {"classes": True},
            ["AAbb", "aabb", "CC"],
        ),
        ("1,2,AABB\n3,1,aabb\n", "Row 2.*classes=", {"classes": True}, ["AABB", "aabb"]),
    ],
)
def test_ambiguity_is_refused_until_its_option_is_set(text, message, options, targets):
    with pytest.raises(bl.InputError, match=message):
        bl.read_data(text.encode())
    assert bl.read_data(text.encode(), **options).targets.tolist() == targets


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        (RENTS.replace("40;", "40,5;"), [700, 1100, 1475]),
        (RENTS.replace("40;", "40.5;"), [700, 1.1, 1.475]),
        ("a;b;unused;t\n1;2;0,5;1.250\n3;5;0,7;2.500\n", [1250, 2500]),
        ("a,b,t\n1,2,1.250\n3,5,2.500\n", [1.25, 2.5]),
        ("0,0,a\n0,1,b\n1,0,b\n1,1,c\n", ["a", "b", "b", "c"]),
        (GROUPS.replace("Subtotal", "o") + "t,5,8,2\nu,6,6,1\n", [3, 4, 7, 6, 9, 2, 1]),
        ("1,2,3\n1,2,3\n4,1,8\n4,1,8\n2,9,5\n2,9,5\n", [3, 3, 8, 8, 5, 5]),
        ("1,2,a\n2,7,b\n3,9,a\n4,5,b\n3,1,a\n7,6,b\n", list("ababab")),
        ("0,0,0\n0,1,1\n1,0,1\n1,1,2\n", [0, 1, 1, 2]),
        ("1,2,caf\u00e9\n3,1,cafe\u0301\n", ["café", "café"]),
    ],
)
def test_unambiguous_files_need_no_option(text, targets):
    assert bl.read_data(text.encode()).targets.tolist() == targets


def test_merged_spellings_are_reported():
    content = b"1,2,yes\n3,1,Yes\n4,7,yes\n2,5,no\n"
    data = bl.read_data(content)
    assert data.targets.tolist() == ["yes", "yes", "yes", "no"]
    assert "Read 'Yes' as 'yes'." in repr(data)
    assert bl.read_data(content, classes=True).targets[1] == "Yes"


def test_random_tables_have_neither_summary_rows_nor_numeric_headers():
    rng = np.random.default_rng(0)
    for _ in range(150):
        values = rng.normal(10, 4, (rng.integers(6, 30), 3)).round(rng.integers(1, 3))
        content = format_csv("", ([f"n{index}", *row] for index, row in enumerate(values)))
        data = bl.read_data(content)
        assert np.array_equal(np.c_[data.points, data.targets], values)
