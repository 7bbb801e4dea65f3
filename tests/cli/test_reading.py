"""Text, booleans, dates and durations are read as what they say, or with a word on the doubt."""

import datetime as dt
import re
from pathlib import Path

import pytest

from mixframe.cli.options import Dialect
from mixframe.cli.table import Table
from mixframe.schema.schema import TYPES

DAYS = [dt.date(2024, 2, 1), dt.date(2024, 3, 25)]


def read(*cells, type=None, **dialect):
    Path("t.csv").write_text("x,y\n" + "".join(f'"{cell}",1\n' for cell in cells), encoding="utf-8")
    columns, _ = Table("t.csv", Dialect(**dialect)).columns_to_fit(lambda *_: TYPES, {"x": type} if type else {})
    return columns["x"].rows.tolist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["a", " b ", ""], ["a", "b", None]),
        (["a\xa0b", "a b"], ["a\xa0b", "a\xa0b"]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["007", "12", "NA"], ["007", "12", None]),
        (["2019_1", "2019_2"], ["2019_1", "2019_2"]),
        (["9007199254740993", "9007199254740992", ""], [2**53 + 1, 2**53, None]),
        (["2024-02-01", "2024-03-25", "NULL"], [*DAYS, None]),
        (["1/2/2024", "25/3/2024"], DAYS),
        (["02/01/24", "03/25/24"], DAYS),
        (["01.02.2024", "25.03.2024"], DAYS),
        (["Feb 1, 2024", "Mar 25, 2024"], DAYS),
        (["3/25/2024 1:05 PM"], [dt.datetime(2024, 3, 25, 13, 5)]),
        (["2024-02-01T10:00:00+02:00"], [dt.datetime(2024, 2, 1, 8, tzinfo=dt.UTC)]),
        (["9:30", "12:00:05 AM"], [dt.time(9, 30), dt.time(0, 0, 5)]),
        (["26:00:00", "1 days 02:00:00", "-1 days +22:00:00"], [dt.timedelta(hours=h) for h in (26, 26, -2)]),
    ],
)
def test_cells_become_the_values_that_they_spell(cells, values):
    assert read(*cells) == values


def test_words_that_may_be_levels_get_a_remark_that_names_the_option(capsys):
    assert read("None", "NA", "Na", "mild") == ["None", None, "Na", "mild"]
    assert re.search("'NA' .* --not-missing .*\n.*'Na' and 'None' .* --missing", capsys.readouterr().err)
    assert read("None", "NA", "mild", missing=["none"], not_missing=["NA"]) == [None, "NA", "mild"]
    assert not capsys.readouterr().err


def test_spellings_of_one_level_get_remarks(printed):
    read("Male", "male", " male", "female")
    printed("fit", "t.csv", "-k", "1")
    assert "'male' and ' male'" in printed.remarks
    assert "['Male', 'male']" in printed.remarks


def test_a_no_break_space_matches_a_models_plain_one(printed):
    read("a b", "a b", "c")
    printed("fit", "t.csv", "-k", "1", "--columns", "x", "-o", "m.npz")
    read("a\xa0b")
    printed("score", "m.npz", "t.csv")
    assert not printed.remarks


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3o"], "row 3, column 'x': '3o' is not a finite number"),
        (["2024-02-01", "2024-02-30"], "row 2, column 'x': '2024-02-30' is not a date"),
        (["01/01/2024", "01/02/2024"], "row 2, column 'x': '01/02/2024' may be 2024-02-01 or 2024-01-02"),
        (["2024-02-01 10:00Z", "2024-02-01 10:00"], "row 2, column 'x': '2024-02-01 10:00' is not in a time zone"),
    ],
)
def test_a_typo_or_an_ambiguity_is_an_error(cells, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(*cells)


def test_options_settle_them():
    assert read("01/02/2024", date_format=["%d/%m/%Y"]) == DAYS[:1]
    assert read("20240201", type="date", date_format=["%Y%m%d"]) == DAYS[:1]
    assert read("1", "2", "3+", type="category") == ["1", "2", "3+"]
    assert read("007", "12", type="integer") == [7, 12]
