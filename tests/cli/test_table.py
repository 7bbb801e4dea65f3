"""Files as people save them give the clean file's numbers, or a message that names the remedy."""

import re

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_equal

from mixframe.cli.options import Dialect
from mixframe.cli.table import Table

CLEAN = {"x": [1.5, -3.0, 5.25], "y": [2.0, 4000.0, 6.0]}


@pytest.fixture
def table(tmp_path):
    def write_and_read(content, **dialect):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Table(str(path), Dialect(**dialect))

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        pytest.param("x,y\n1.5,2\n-3,4e3\n5.25,6", id="no final line end"),
        pytest.param("x;y\n1.5;2\n-3;4e3\n5.25;6\n", id="semicolons"),
        pytest.param("x\ty\n1.5\t2\n-3\t4e3\n5.25\t6\n", id="tabs"),
        pytest.param("x|y\n1.5|2\n-3|4e3\n5.25|6\n", id="bars"),
        pytest.param('\ufeff"x","y"\r\n"1.5","2"\r\n"-3","4e3"\r\n"5.25","6"\r\n', id="mark, quotes and CRLF"),
        pytest.param("x,y\r\n1.5,2\n-3,4e3\r5.25,6\n", id="mixed line ends"),
        pytest.param("\ufeff\nx,y\n\n1.5,2\n  \n-3,4e3\n5.25,6\n\n\n", id="blank lines"),
        pytest.param("x,y\n1.5,2\n\t\n \n-3,4e3\n5.25,6\n ", id="lines of spaces"),
        pytest.param("x , y\n 1.5, 2\n-3 , 4e3\n5.25,\xa06\n", id="spaces"),
        pytest.param("x,y,\n1.5,2,\n-3,4e3,\n5.25,6,\n", id="trailing separators"),
        pytest.param(",x,y\n0,1.5,2\n1,-3,4e3\n2,5.25,6\n", id="unnamed index"),
        pytest.param('note,x,y\n"a,\n""b""",1.5,2\n#c,-3,4e3\n7,5.25,6\n', id="awkward text"),
    ],
)
def test_common_forms_need_no_option(table, content):
    assert_equal(table(content).numeric_columns(), CLEAN)


@pytest.mark.parametrize(
    ("content", "option", "dialect"),
    [
        ("x;y\n1,5;2\n-3;4e3\n5,25;6\n", "--decimal ','", {"decimal": ","}),
        ('x,y\n"1,5",2\n-3,4e3\n"5,25",6\n', "--decimal ','", {"decimal": ",", "separator": ","}),
        ("x y\n1.5 2\n-3 4e3\n5.25 6\n", "--separator ' '", {"separator": " "}),
        ("Survey\n\nx,y\n1.5,2\n-3,4e3\n5.25,6\n", "--skip", {"skip": 2}),
        ("  \nx,y\n1.5,2\n-3,4e3\n5.25,6\n", "--skip", {"skip": 1}),
        ("Survey\n\nx;y\n1.5;2\n-3;4e3\n5.25;6\n", "--skip", {"skip": 2}),
        ("Survey,\n,\nx,y\n1.5,2\n-3,4e3\n5.25,6\n", "--skip", {"skip": 2}),
        ("x,y\n1.5,2\n-3,4e3\n5.25,6\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        ("x,y,é\n1.5,2,\n-3,4e3,\n5.25,6,\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    ],
)
def test_the_option_that_a_refusal_names_settles_the_file(table, content, option, dialect):
    with pytest.raises(ValueError, match=option):
        table(content).numeric_columns()
    assert_equal(table(content, **dialect).numeric_columns(), CLEAN)


def test_a_first_line_of_numbers_is_data_or_header_as_the_user_says(table):
    content = "1,2\n3,4\n"
    with pytest.raises(ValueError, match=r"--no-header.*--header"):
        table(content)
    assert_equal(table(content, header=False).numeric_columns(), {"column1": [1, 3], "column2": [2, 4]})
    assert_equal(table(content, header=True).numeric_columns(), {"1": [3], "2": [4]})


def test_one_column_of_decimal_commas_is_not_taken_for_two(table):
    content = "1,5\n2,5\n"
    with pytest.raises(ValueError, match="--separator"):
        table(content, header=False, decimal=",")
    assert_equal(table(content, header=False, decimal=",", separator=";").numeric_columns(), {"column1": [1.5, 2.5]})


def test_missing_cells_are_nan_in_their_usual_spellings(table):
    columns = table("x\n1\nNA\n n/a \nNaN\n\nNULL\n#N/A\n?\n2\n").numeric_columns()
    assert_equal(columns, {"x": [1, *[np.nan] * 7, 2]})


def test_declared_words_and_codes_are_missing(table):
    columns = table("x\n1\nLost\n-999.0\n2\n", missing=["lost", "-999"]).numeric_columns()
    assert_equal(columns, {"x": [1, np.nan, np.nan, 2]})


@pytest.mark.parametrize(
    ("content", "dialect", "message"),
    [
        ("x,y\n1,2\n3,oops\n5,6\n", {}, "row 2, column 'y': 'oops' is not a finite number"),
        ("x,y\n1,2\n3,inf\n", {}, "row 2, column 'y': 'inf' is not a finite number"),
        ('x,y\n1,"1,234.5"\n2,"2,345.6"\n', {}, "row 1, column 'y': '1,234.5'"),
        ("x;y\n1,5;1.234\n", {"decimal": ","}, "row 1, column 'y': '1.234'"),
        ("1,5;2,5\n3,5;4,5\n", {"header": False}, "--separator ';'"),
        ("x,y\n1,2\n3,4,5\n6,7\n", {}, "line 3 has more than the 2 cells"),
        ("x,y\n1,2\n\n3\n6,7\n", {}, "line 4 has fewer than the 2 cells"),
        ('x,y\n1,"2\n3,4\n', {"separator": ","}, "unclosed quote"),
        ("x,y\n" + "1,2\n" * 5000 + '3,"4\n5,6\n', {}, "unclosed quote"),
        ("x,y\n" + "1,2\n" * 5000 + " \n3\n", {}, "line 5003 has fewer"),
        ("x,y\n1,2\n \n3,4\n \n5\n", {}, "line 6 has fewer"),
        ("x,y\n \n" + "1,2\n" * 5000 + '3,"4\n5,6\n', {}, "unclosed quote"),
        ("x,x\n1,2\n", {}, "2 columns are named 'x'"),
        ("x\nred\nblue\n", {}, "no column of numbers"),
        ("x,y\n", {}, "no rows"),
        ("", {}, "no rows"),
        ("PAR1 cut short", {}, "cannot read the table"),
    ],
)
def test_a_fault_is_named(table, content, dialect, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        table(content, **dialect).numeric_columns()


def test_the_first_stray_is_named_however_far_down(table):
    with pytest.raises(ValueError, match="row 130001, column 'x': 'first'"):
        table("x\n" + "1\n" * 130_000 + "first\n" + "1\n" * 130_000 + "second\n").numeric_columns()


def test_every_column_left_out_is_reported(table, capsys):
    columns = table(",kind,x,y,void,id\n0,a,1,2,,7\n1,b,NA,4,,8\n2,c,5,6,,9\n").numeric_columns(exclude=["id"])
    assert_equal(columns, {"x": [1, np.nan, 5], "y": [2, 4, 6]})
    assert capsys.readouterr().err.splitlines() == [
        "Left out column 'column1': it has no name (--columns can ask for it).",
        "Left out column 'kind': it holds text, such as 'a'.",
        "Left out column 'void': it is empty.",
        "Left out column 'id': excluded.",
    ]


def test_named_columns_come_in_the_order_asked(table):
    columns = table(",x,y\n0,1,2\n1,oops,4\n").named_columns(["y", "column1"])
    assert [(name, list(values)) for name, values in columns.items()] == [("y", [2, 4]), ("column1", [0, 1])]


def test_a_name_in_another_case_matches_unless_that_is_ambiguous(table):
    cases = table("DEPTH,ab,AB\n1,2,3\n")
    assert_equal(cases.named_columns(["depth", "AB"]), {"DEPTH": [1], "AB": [3]})
    with pytest.raises(ValueError, match="no column is named 'Ab'"):
        cases.named_columns(["Ab"])


def test_asking_for_text_or_for_an_unknown_column_is_refused(table):
    kinds = table("kind,x\na,1\n")
    with pytest.raises(ValueError, match="cannot use column 'kind': it holds text"):
        kinds.named_columns(["kind"])
    with pytest.raises(ValueError, match="no column is named 'z'; the table has 'kind' 'x'"):
        kinds.numeric_columns(exclude=["z"])


def test_column_names_stay_text(table):
    columns = table('"a ""b""",it\'s; --,rowid,A,a,größe\n1,2,3,4,5,6\n').numeric_columns()
    assert_equal(columns, {'a "b"': [1], "it's; --": [2], "rowid": [3], "A": [4], "a": [5], "größe": [6]})


@pytest.mark.parametrize("name", ["t*.csv", "t[1].csv", "it's.csv", "file://t1.csv", "x=9/t.csv", "t.csv.gz"])
def test_a_file_name_means_that_one_local_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t1.csv").write_text("x\n7\n")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("x\n1\n")
    assert_equal(Table(name, Dialect()).numeric_columns(), {"x": [1]})


def test_parquet_numbers_keep_their_exact_values(tmp_path):
    path = str(tmp_path / "table.parquet")
    duckdb.sql(
        """from (values (0.1::float, 1, 1.25::decimal(4, 2), true, date '2020-01-01'), (null, 2, 3, false, null))
        as rows(single, whole, price, flag, day)"""
    ).write_parquet(path)
    expected = {"single": [float(np.float32(0.1)), np.nan], "whole": [1, 2], "price": [1.25, 3]}
    assert_equal(Table(path, Dialect()).numeric_columns(), expected)
