import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bendlab as bl
from bendlab.engine import limits

CLEAN = "size,mass,kind\n1.5,2.25,cat\n-0.75,3,Möwe\n1234.5,0.2,cat\n"
POINTS = [[1.5, 2.25], [-0.75, 3.0], [1234.5, 0.2]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.splitlines()[1:]


def add_index_column(header):
    return header + "".join(f"{index},{row}\n" for index, row in enumerate(BODY))


FILE_VARIANTS = {
    "clean": CLEAN.encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "windows": GERMAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "thousands": GERMAN.replace("1234", "1.234").encode(),
    "quoted commas": ('"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1]).encode(),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n\n,,\n")).encode(),
    "title": ("Birds and cats\nExported,2024,\n\n" + CLEAN).encode(),
    "title with commas": ("Birds, cats, and so on\n\n" + CLEAN).encode(),
    "sep line": ("sep=;\n" + GERMAN).encode(),
    "no header": "\n".join(BODY).encode(),
    "title and no header": "\n".join(["Birds", *BODY]).encode(),
    "pandas": add_index_column(",size,mass,kind\n").encode(),
    "pandas twice": add_index_column("Unnamed: 0,size,mass,kind\n").encode(),
    "pandas unnamed": add_index_column(",0,1,2\n").encode(),
    "pandas no header": add_index_column("").encode(),
    "numbered columns": CLEAN.replace("size,mass", "0,1").replace(",3,", ",3.0,").encode(),
    "r": add_index_column("size,mass,kind\n").encode(),
    "savetxt": ("# " + CLEAN.replace(",", " ")).encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "empty notes": CLEAN.replace("\n", ",\n").replace("kind,", "kind,notes").encode(),
    "letter case": (CLEAN.removesuffix("cat\n") + "CAT\n").encode(),
    "spaces": CLEAN.replace(",", " , ").replace("-", "−").encode(),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variants_read_like_clean_file(variant):
    data = bl.read_data(FILE_VARIANTS[variant])
    assert data.points.tolist() == POINTS
    assert data.targets.tolist() == ["cat", "Möwe", "cat"]


def test_columns_are_chosen_by_header_or_number(tmp_path):
    path = tmp_path / "houses.csv"
    path.write_text("Id,owner,area,age,price\n7,Ann,120,12,$250\n9,Bob,80,3,$199.5\n")
    data = bl.read_data(path)
    assert data.names == ("area", "age", "price")
    assert data.targets.tolist() == [250, 199.5]
    data = bl.read_data(str(path), x="PRICE", target=2)
    assert data.points.tolist() == [[250, 120], [199.5, 80]]
    assert repr(data) == "Dataset(2 rows: (price, area) → owner in Ann, Bob)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5,2.25", "a,b"), "Row 2, column 'size': 'a' is not a number"),
        ("Title\n\n" + CLEAN.replace("0.2", "0.2x"), "Row 6, column 'mass': '0.2x'"),
        ("a,b,t\n1,2,\n3,4,NA\n", "Every row has a missing value, most often in column 't'"),
        (CLEAN + "1,5,2,cat\n", "Row 5 has 4 cells"),
        (CLEAN + "1_0,2,cat\n", "Row 5, column 'size'"),
        (CLEAN + "1e999,2,cat\n", "too large"),
        (CLEAN.replace("Möwe", '"Möwe'), "Row 3 opens a quote"),
        (CLEAN.replace(".", ","), "Decimal commas need semicolons"),
        ("a,b,t\n1,2,3\n1,2,oops\n1,2,4\n", "Row 3, column 't': 'oops'"),
        ("a,b,c,d,t\n1,x,2,5,0\n1,2,3,5,0\n1,2,3,5,1\n", "Row 2, column 'b'"),
        ("n,a,b,t\nAnn,1,2,3\nBob,1,2,3\nTotal,2,4,6\n", "Row 4, .* a row of totals"),
        ('a,b,t\n"1,234",2,0\n3,4,1\n', "decimal mark or a thousands separator"),
        ("a,b,t\n1,2,Aa\n3,4,aa\n", "'Aa' and 'aa' could be one class or two"),
        ("a,b\n1,2\n", "2 columns"),
        ("a,b,c\n", "only a header"),
        ("", "empty"),
        ("\1\0\0\0", "plain text"),
    ],
)
def test_malformed_file_error_names_cause(text, message):
    with pytest.raises(bl.InputError, match=message):
        bl.read_data(text.encode())


@pytest.mark.parametrize(
    ("text", "skipped_rows", "row_count"),
    [
        (CLEAN.replace("2.25", ""), (2,), 2),
        (CLEAN.replace("1.5,2.25", "NA,NA"), (2,), 2),
        ("Title\n\n" + CLEAN.replace("Möwe", ""), (5,), 2),
        (CLEAN + "\n1,2\n?,1,cat\n-,1,cat\n", (6, 7, 8), 3),
        ("1,,0\n1,2,1\n3,4,0\n", (1,), 2),
        ("a,b,t,unused\n1,2,p,\n3,4,p,7\n5,1,q,NA\n", (), 3),
        ("gull,north,NA,NA\ngull,north,1,2\ntit,south,3,4\n", (1,), 2),
        ("a b c t\n1 2 3 4\n5 6 7\n8 1 2 9\n", (3,), 2),
    ],
)
def test_rows_with_missing_values_are_skipped_and_listed(text, skipped_rows, row_count):
    data = bl.read_data(text.encode())
    assert (data.skipped_rows, len(data)) == (skipped_rows, row_count)


def test_options_resolve_ambiguities():
    content = b'a,b,t\n"1,234",2,1\n3,4,2\n5,6,NA\n'
    data = bl.read_data(content, decimal=",", classes=True)
    assert data.points[0, 0] == 1.234
    assert data.targets.tolist() == ["1", "2", "NA"]
    assert bl.read_data(content, decimal=".", classes=True).points[0, 0] == 1234
    assert bl.read_data(b"1,2,Aa\n3,4,aa\n", classes=True).targets.tolist() == ["Aa", "aa"]


def test_row_limit_is_enforced(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DATA_ROWS", 2)
    with pytest.raises(bl.InputError, match="at most 2 data rows"):
        bl.read_data(CLEAN.encode())


def test_long_file_round_trips_exactly():
    rows = np.random.default_rng(0).normal(size=(5000, 3)) * [1e-6, 1e9, 1]
    data = bl.read_data("\n".join(",".join(map(repr, row)) for row in rows.tolist()).encode())
    assert np.array_equal(np.c_[data.points, data.targets], rows)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*',,,;\t\n\n" #x', "1", "0", "2.5", "1,2,3\n", "a,b,c\n", "NA"])))
def test_arbitrary_text_gives_finite_data_or_input_error(pieces):
    try:
        data = bl.read_data("".join(pieces).encode())
    except bl.InputError:
        return
    assert len(data) == len(data.targets) > 0
    assert np.isfinite(data.points).all()


@pytest.mark.parametrize(
    ("text", "points", "targets"),
    [
        ("1,2,a\n3,4,b\uffff\n", [[1, 2], [3, 4]], ["a", "b\uffff"]),
        ("From 1 to 2\nx;y;t\n5;6;Type 1 or 2\n", [[5, 6]], ["Type 1 or 2"]),
        ("land,2019,2020,2021\nChad,1,2,3\nPeru,4,5,6\n", [[1, 2], [4, 5]], [3, 6]),
        ("age,2020,kind\n1,2,a\n", [[1, 2]], ["a"]),
        ("2019,2020,kind\n1,2,a\n", [[1, 2]], ["a"]),
        ("1990,2020,a\n1985,2001,b\n", [[1990, 2020], [1985, 2001]], ["a", "b"]),
    ],
)
def test_numbers_in_headers_and_names_preserve_rows(text, points, targets):
    data = bl.read_data(text.encode())
    assert (data.points.tolist(), data.targets.tolist()) == (points, targets)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1..2,4,cat\n12,37,dog\n26,4,cat\n", "Row 1, column 1: '1..2'"),
        ("#DIV/0!,4,cat\n12,37,dog\n26,4,owl\n", "Row 1, column 1: '#DIV/0!'"),
        ("x,y,t\n15,oops,Type 1 or 2\n6,7,Type 1 or 2\n", "Row 2, column 'y': 'oops'"),
    ],
)
def test_malformed_row_is_not_read_as_header(text, message):
    with pytest.raises(bl.InputError, match=message):
        bl.read_data(text.encode())


@pytest.mark.parametrize("header", [b"", b"x y t\n"])
def test_decimal_commas_between_spaces_are_not_separators(header):
    data = bl.read_data(header + b"1,5 2,5 3,5\n2,5 -1,25 0,5\n0,1 2 0,3\n")
    assert data.points.tolist() == [[1.5, 2.5], [2.5, -1.25], [0.1, 2]]
    assert data.targets.tolist() == [3.5, 0.5, 0.3]
