"""Files as people save them give the clean file's numbers, or a message that names the remedy."""

import re
import tempfile

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

from mixframe.cli.options import Dialect
from mixframe.cli.table import Table

CLEAN = {"x": [1.5, -3.0, 5.25], "y": [2.0, 4000.0, 6.0]}


class Numbers(Table):
    def numbers(self, only=(), exclude=()):
        """What a continuous family is given."""
        return {name: cells.rows for name, cells in self.columns_to_fit(None, {}, only, exclude)[0].items()}


@pytest.fixture
def table(tmp_path):
    def write_and_read(content, **dialect):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Numbers(str(path), Dialect(**dialect))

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
    assert_equal(table(content).numbers(), CLEAN)


@pytest.mark.parametrize(
    ("content", "option", "dialect"),
    [
        ("x;y\n1,5;2\n-3;4e3\n5,25;6\n", "--decimal ','", {"decimal": ","}),
        ('x,y\n"1,5",2\n-3,4e3\n"5,25",6\n', "--decimal ','", {"decimal": ",", "separator": ","}),
        ('x,y\n1.5,2\n-3,"4,000"\n5.25,6\n', "--thousands ','", {"thousands": ","}),
        ("x;y\n1,5;2\n-3;4.000\n5,25;6\n", "--decimal ','", {"thousands": "."}),
        ("x,y\n1.5,2\n-3,4\xa0000\n5.25,6\n", "--thousands ' '", {"thousands": " "}),
        ("x,y\n1.5,2\n-3,4e3\n5.25,6\nSource: us\n", "--skip-last", {"skip_last": 1}),
        ("x y\n1.5 2\n-3 4e3\n5.25 6\n", "--separator ' '", {"separator": " "}),
        ("Posterior\n\nx,y\n1.5,2\n-3,4e3\n5.25,6\n", "--skip", {"skip": 2}),
        ("  \nx,y\n1.5,2\n-3,4e3\n5.25,6\n", "--skip", {"skip": 1}),
        ("Posterior\n\nx;y\n1.5;2\n-3;4e3\n5.25;6\n", "--skip", {"skip": 2}),
        ("Posterior\nx\ty\n1.5\t2\n-3\t4e3\n5.25\t6\n", "--skip", {"skip": 1}),
        ("Posterior,\n,\nx,y\n1.5,2\n-3,4e3\n5.25,6\n", "--skip", {"skip": 2}),
        ("x,y\n1.5,2\n-3,4e3\n5.25,6\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        ("x,y,é\n1.5,2,\n-3,4e3,\n5.25,6,\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
    ],
)
def test_the_option_that_a_refusal_names_settles_the_file(table, content, option, dialect):
    with pytest.raises(ValueError, match=option):
        table(content).numbers()
    assert_equal(table(content, **dialect).numbers(), CLEAN)


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("x\tcity, state\n1\tUlm, BW\n", [("x", "city, state"), ("1", "Ulm, BW")]),
        ("x\ta, b, c\n1\td, e, f\n", [("x", "a, b, c"), ("1", "d, e, f")]),
        ("x;last, first\n1;Li, Na\n", [("x", "last, first"), ("1", "Li, Na")]),
        ("x,a;b\n1,c\n2,d\n", [("x", "a;b"), ("1", "c"), ("2", "d")]),
        ('x,"a;b"\n1,"c;d"\n', [("x", "a;b"), ("1", "c;d")]),
        ("x,\ty\n1,\t2\n", [("x", "y"), ("1", "\t2")]),
        ('x\ty\n1\t"big" cat\n2\t5" nail\n', [("x", "y"), ("1", '"big" cat'), ("2", '5" nail')]),
        ('x\ty\n1\t"a" or "b"\n2\tc\n', [("x", "y"), ("1", '"a" or "b"'), ("2", "c")]),
        ('x\ty\n"big" cat\t1\n"old" dog\t2\n', [("x", "y"), ('"big" cat', "1"), ('"old" dog', "2")]),
        ('x\ty\n1\t"a\t""b"""\n', [("x", "y"), ("1", 'a\t"b"')]),
        ('"x"\t"y"\n1\t"a \\"b\\" c"\n', [("x", "y"), ("1", 'a "b" c')]),
        ("x,y\n'a,b'\n'c,d'\n", [("x", "y"), ("'a", "b'"), ("'c", "d'")]),
        ('x,y\r\n1,"a\r\nb"\r\n', [("x", "y"), ("1", "a\r\nb")]),
        ('x,"y\nz"\r\n5",a\r\n1,"b\r\nc"\n', [("x", "y\nz"), ('5"', "a"), ("1", "b\r\nc")]),
        ('x,"y\r\nz"\n1,a\n2,b\n', [("x", "y\r\nz"), ("1", "a"), ("2", "b")]),
    ],
)
def test_cells_may_hold_separators_quotes_and_line_ends(table, content, rows):
    file = table(content).file
    assert [tuple(file.header), *file.database.table("cells").fetchall()] == rows


def test_a_first_line_of_numbers_is_data_or_header_as_the_user_says(table):
    content = "1,2\n3,4\n"
    with pytest.raises(ValueError, match=r"--no-header.*--header"):
        table(content)
    assert_equal(table(content, header=False).numbers(), {"column1": [1, 3], "column2": [2, 4]})
    assert_equal(table(content, header=True).numbers(), {"1": [3], "2": [4]})


def test_one_column_of_decimal_commas_is_not_taken_for_two(table):
    content = "1,5\n2,5\n"
    with pytest.raises(ValueError, match="--separator"):
        table(content, header=False, decimal=",")
    assert_equal(table(content, header=False, decimal=",", separator=";").numbers(), {"column1": [1.5, 2.5]})


def test_missing_cells_are_nan_in_their_usual_spellings(table):
    columns = table("x\n1\nNA\n n/a \nNaN\n\nNULL\n#N/A\n?\n2\n").numbers()
    assert_equal(columns, {"x": [1, *[np.nan] * 7, 2]})


def test_declared_words_and_codes_are_missing(table):
    columns = table("x\n1\nLost\n-999.0\n2\n", missing=["lost", "-999"]).numbers()
    assert_equal(columns, {"x": [1, np.nan, np.nan, 2]})


@pytest.mark.parametrize(
    ("content", "dialect", "message"),
    [
        ("x,y\n1,2\n3,oops\n5,6\n", {}, "row 2, column 'y': 'oops' is not a finite number"),
        ("x,y\n1,2\n3,inf\n", {}, "row 2, column 'y': 'inf' is not a finite number"),
        ('x,y\n1,"1,234.5"\n2,"2,345.6"\n', {}, "row 1, column 'y': '1,234.5'"),
        ("x;y\n1,5;1.234\n", {"decimal": ","}, "row 1, column 'y': '1.234'"),
        ("1,5;2,5\n3,5;4,5\n", {"header": False}, "'1,5' is not a finite number; give --decimal ','"),
        ("x,y\n1,2\n3,4,5\n6,7\n", {}, "line 3 has more than the 2 cells"),
        ("x,y\n1,2\n\n3\n6,7\n", {}, "line 4 has fewer than the 2 cells"),
        ('x,y\n1,"2\n3,4\n', {"separator": ","}, "unclosed quote"),
        ("x,y\n" + "1,2\n" * 5000 + '3,"4\n5,6\n', {}, "unclosed quote"),
        ("x,y\n" + "1,2\n" * 5000 + " \n3\n", {}, "line 5003 has fewer"),
        ("x,y\n1,2\n \n3,4\n \n5\n", {}, "line 6 has fewer"),
        ("x,y\n \n" + "1,2\n" * 5000 + '3,"4\n5,6\n', {}, "unclosed quote"),
        ("Report,,\n,,\nx,y,z\na,1,2\n", {}, "names few of the columns; give --skip N"),
        ("x,x\n1,2\n", {}, "2 columns are named 'x'"),
        ("x\nred\nblue\n", {}, "every column is left out"),
        ("x,y\n", {}, "no rows"),
        ("", {}, "no rows"),
        ("x,y\n1,2\n2019_1,3\n", {}, "row 2, column 'x': '2019_1'"),
        ('x,y\n"1,23",2\n"1,234",3\n', {"thousands": ","}, "row 1, column 'x': '1,23'"),
        ("PAR1\x15 cut short", {}, "cannot read the table"),
    ],
)
def test_a_fault_is_named(table, content, dialect, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        table(content, **dialect).numbers()


def test_the_first_stray_is_named_however_far_down(table):
    with pytest.raises(ValueError, match="row 130001, column 'x': 'first'"):
        table("x\n" + "1\n" * 130_000 + "first\n" + "1\n" * 130_000 + "second\n").numbers()


def test_points_that_may_separate_thousands_get_a_remark(table, capsys):
    assert_equal(table("x;y\n1.200;0.125\n950;1.500\n").numbers()["x"], [1.2, 950])
    [remark] = capsys.readouterr().err.splitlines()
    assert "'1.200' in 'x' as 1.2; give --thousands" in remark
    table("x;y\n1.200;1\n950;2\n", decimal=".").numbers()
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("last", "dialect", "rows"),
    [
        ("Total,7,", {}, 3),
        (",6,15\n,,", {}, 3),
        ("all,6,15", {}, 3),
        ("d,6,14", {}, 4),
        ("Total,6,15", {"skip_last": 0}, 4),
    ],
)
def test_a_last_row_of_totals_is_left_out(table, capsys, last, dialect, rows):
    shops = table(f"shop,x,y\na,1,4\nb,2,5\nc,3,6\n{last}\n", **dialect)
    shops.drop_totals()
    assert len(shops.numbers()["x"]) == rows
    assert ("--skip-last 0" in capsys.readouterr().err) == (rows == 3)


def test_text_may_begin_like_parquet(table):
    assert_equal(table("PAR1,PAR2\n1,2\n").numbers(), {"PAR1": [1], "PAR2": [2]})


def test_the_temporary_folder_adds_no_column(table, tmp_path, monkeypatch):
    (tmp_path / "run=3").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "run=3"))
    assert_equal(table("x,y\n1,2\n").numbers(), {"x": [1], "y": [2]})


def test_a_missing_code_matches_float32_and_the_index_of_pandas_is_left_out(tmp_path):
    pd.DataFrame({"x": np.float32([1, -999.9, 2])}, index=[7, 3, 4]).to_parquet(path := str(tmp_path / "t.parquet"))
    assert_equal(Numbers(path, Dialect(missing=["-999.9"])).numbers(), {"x": [1, np.nan, 2]})


def test_named_columns_come_in_the_order_asked(table):
    columns = table(",x,y\n0,1,2\n1,oops,4\n").numbers(["y", "column1"])
    assert [(name, list(values)) for name, values in columns.items()] == [("y", [2, 4]), ("column1", [0, 1])]


def test_a_name_in_another_case_matches_unless_that_is_ambiguous(table):
    cases = table("DEPTH,ab,AB\n1,2,3\n")
    assert_equal(cases.numbers(["depth", "AB"]), {"DEPTH": [1], "AB": [3]})
    with pytest.raises(ValueError, match="no column is named 'Ab'"):
        cases.numbers(["Ab"])


def test_asking_for_text_or_for_an_unknown_column_is_refused(table):
    kinds = table("kind,x\na,1\n")
    with pytest.raises(ValueError, match="cannot use column 'kind': not numbers"):
        kinds.numbers(["kind"])
    with pytest.raises(ValueError, match="no column is named 'z'; the table has 'kind' 'x'"):
        kinds.numbers(exclude=["z"])


def test_column_names_stay_text(table):
    columns = table('"a ""b""",it\'s; --,rowid,A,a,größe\n1,2,3,4,5,6\n').numbers()
    assert_equal(columns, {'a "b"': [1], "it's; --": [2], "rowid": [3], "A": [4], "a": [5], "größe": [6]})


@pytest.mark.parametrize("name", ["t*.csv", "t[1].csv", "it's.csv", "file://t1.csv", "x=9/t.csv", "t.csv.gz"])
def test_a_file_name_means_that_one_local_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t1.csv").write_text("x\n7\n")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("x\n1\n")
    assert_equal(Numbers(name, Dialect()).numbers(), {"x": [1]})


def test_parquet_numbers_keep_their_exact_values(tmp_path):
    path = str(tmp_path / "table.parquet")
    duckdb.sql(
        """from (values (0.1::float, 1, 1.25::decimal(4, 2), true, date '2020-01-01'), (null, 2, 3, false, null))
        as rows(single, whole, price, flag, day)"""
    ).write_parquet(path)
    expected = {"single": [float(np.float32(0.1)), np.nan], "whole": [1, 2], "price": [1.25, 3]}
    assert_equal(Numbers(path, Dialect()).numbers(), expected)
