import pytest
from tables import create_penguins_csv, create_titanic_csv, format_csv

import bendlab as bl


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Order ID,zone,a,b,paid\n91,n,2,7,0\n57,s,4,1,1\n33,n,9,5,0\n48,s,6,8,1", "a b paid"),
        ("id,kind,a,b,c\n1,p,2,7,.1\n2,q,4,1,.5\n3,p,9,5,.3\n4,q,6,8,.8", "a b kind"),
        ("a,zero,b,kind\n2,0,7,p\n4,0,1,q\n9,0,5,p", "a b kind"),
        ("a,b,cost,town\n2,7,15,Ash\n4,1,30,Elm\n9,5,22,Oak", "a b cost"),
        ("a,b,cost,unit\n2,7,15,kg\n4,1,30,kg\n9,5,22,kg", "a b cost"),
        ("a,b,rooms,cost\n2,7,1,15\n4,1,2,30\n9,5,1,22\n6,8,2,41", "a b cost"),
        ("zone,a,b,target\nn,2,7,.5\ns,4,1,.7\nn,9,5,.2\ns,6,8,.9", "a b target"),
        ('"a","b","t"\n"car one",2.5,7,15\n"car two",4,1,30', "a b t"),
        ('"a" "b" "t"\n"7" 2.5 7 15\n"3" 4 1 30', "a b t"),
        ('a b t name\n2  7   15\t"car one"\n4  1   30\t"car two"\n9  5   22\t"van"', "a b t"),
    ],
)
def test_default_columns(text, names):
    data = bl.read_data(text.encode())
    assert data.names == tuple(names.split())
    assert len(data) == text.count("\n")


def test_class_that_is_constant_in_the_first_rows_is_still_the_target():
    rows = ([index % 17, index % 13, index / 7, "pq"[index >= 500]] for index in range(600))
    assert bl.read_data(format_csv("a,b,c,kind", rows)).names == ("a", "b", "kind")


def test_penguins_layout():
    data = bl.read_data(create_penguins_csv())
    assert data.names == ("bill_length", "bill_depth", "species")
    assert (len(data), data.skipped_rows) == (342, (5, 273))
    assert bl.read_data(create_penguins_csv(), target="sex").skipped_rows == (5, 10, 11, 49, 273)


def test_titanic_layout():
    data = bl.read_data(create_titanic_csv())
    assert data.names == ("Pclass", "Age", "Survived")
    assert data.skipped_rows == tuple(range(6, 893, 5))
    assert "Skipped 178 rows with a missing value: 6, 11," in repr(data)
    assert "61 and 166 more." in repr(data)
