"""`score`, `impute` and `sample`: the numbers that they add, and the cells that they leave alone."""

import csv
import io
import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixframe as mf
from mixframe.cli import table

pytestmark = pytest.mark.usefixtures("model")


def cells(text, separator=","):
    return list(csv.reader(io.StringIO(text), delimiter=separator))


def frame(text):
    return pd.read_csv(io.StringIO(text))


def test_scores_agree_with_scipy_and_other_cells_stay_as_written(printed, model, monkeypatch):
    monkeypatch.setattr(table, "_PIECE", 2)
    text = ',y,id,note,x,note,NOTE\n0,0.50,007,"a, ""b""\nc",1e0, é ,NA\n1,2,1.10,,4,\'); --,\n2,NA,3,z,5,,\n'
    Path("t.csv").write_text(text, encoding="utf-8")
    out = printed("score", "model.npz", "t.csv")
    assert [row[:-3] for row in cells(out)] == cells(text)
    parts = np.array(
        [
            0.25
            * np.r_[stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]]).pdf([[1, 0.5], [4, 2]]), stats.norm.pdf(5)],
            0.75 * stats.norm(4).pdf([1, 4, 5]) * np.r_[stats.norm(2, 2).pdf([0.5, 2]), 1],
        ]
    )
    assert_allclose(frame(out).log_density, np.log(parts.sum(axis=0)))
    assert list(frame(out).component) == [0, 1, 1]
    assert_allclose(frame(out).p_value, model.p_values([[1, 0.5], [4, 2], [5, np.nan]]))


def test_rows_keep_their_order_and_their_scores_in_a_large_table(printed, model):
    X = model.sample(150_000, rng=0).round(3)
    duckdb.from_df(pd.DataFrame(X, columns=["x", "y"])).write_csv("t.csv")
    printed("score", "model.npz", "t.csv", "-o", "s.parquet")
    scored = duckdb.read_parquet("s.parquet").fetchnumpy()
    assert_array_equal(scored["x"], X[:, 0])
    assert_allclose(scored["log_density"], model.logpdf(X))


def test_oddest_rows_come_first_with_their_numbers(printed):
    Path("t.csv").write_text("x,y\n4,2\n40,2\n,\n90,2\n7,2\n")
    assert list(frame(printed("score", "model.npz", "t.csv", "--oddest", "3")).row) == [4, 2, 5]
    assert list(frame(printed("score", "model.npz", "t.csv", "--oddest", "9")).x) == [90, 40, 7, 4]


def test_oddest_rows_say_why(printed):
    rows = "".join(f"{'ab'[i % 2]},{i % 2 * 10 + i / 200}\n" for i in range(200))
    Path("t.csv").write_text(f"kind,x\n{rows}a,500.5\n")
    printed("fit", "t.csv", "-k", "2", "-o", "m.npz")
    [reason] = frame(printed("score", "m.npz", "t.csv", "--oddest", "1")).reason
    assert reason.startswith("x is 500.5 (expected 0.")


def test_empty_and_impossible_rows_are_marked_in_valid_json(printed):
    mf.Mixture("uniform", 1).fit({"x": [0, 0.3, 1]}).model_.save("box.npz")
    Path("t.csv").write_text("id,x\n01,NA\n02,9\n")
    assert cells(printed("score", "box.npz", "t.csv"))[1:] == [["01", "NA", "", "", ""], ["02", "9", "-inf", "0.0", ""]]
    assert "No score for 1 row (1)" in printed.remarks
    last = json.loads(printed("score", "box.npz", "t.csv", "--json"), parse_constant=pytest.fail)[1]
    assert last == {"id": "02", "x": 9, "log_density": None, "p_value": 0, "component": None}


def test_a_scored_table_is_scored_again_only_under_a_prefix(printed, refusal):
    printed("score", "model.npz", "t.csv", "-o", "s.csv")
    assert "--prefix" in refusal("score", "model.npz", "s.csv")
    again = frame(printed("score", "model.npz", "s.csv", "--prefix", 'a"b '))
    assert_allclose(again['a"b p_value'], again.p_value)


def test_columns_can_be_matched_by_order(printed, refusal, model):
    Path("u.csv").write_text("b,a\n2,1\n")
    assert "no column is named 'x'" in refusal("score", "model.npz", "u.csv")
    assert "has 2 columns, not 1" in refusal("score", "model.npz", "u.csv", "--columns", "a")
    assert_allclose(
        frame(printed("score", "model.npz", "u.csv", "--columns", "a", "b")).log_density, model.logpdf([1, 2])
    )
    replace(model, schema=None).save("bare.npz")
    assert_allclose(frame(printed("score", "bare.npz", "u.csv")).log_density, model.logpdf([2, 1]))


def test_impute_writes_conditional_means_into_the_holes_alone(printed):
    Path("t.csv").write_text("x,y,note\n1.50,2e0,NA\n-9,NA,\n?,,b\n")
    rows = cells(printed("impute", "model.npz", "t.csv"))
    assert (rows[1], rows[2][::2]) == (["1.50", "2e0", "NA"], ["-9", ""])
    assert_allclose([float(rows[2][1]), float(rows[3][0]), float(rows[3][1])], [-4.5, 3, 1.5])
    assert "Filled 3 missing cells: 1 in 'x', 2 in 'y'." in printed.remarks


def test_drawn_cells_follow_their_law_and_the_seed(printed):
    Path("t.csv").write_text("x,y\n" + "-9,\n" * 500)
    first, again, other = (printed("impute", "model.npz", "t.csv", "--draw", "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    assert stats.kstest(frame(first).y, stats.norm(-4.5, 0.75**0.5).cdf).pvalue > 0.01


def test_the_separator_and_decimal_comma_of_the_input_are_kept(printed):
    Path("t.csv").write_text("x;y\n-9,0;-999\n")
    header, (x, y) = cells(printed("impute", "model.npz", "t.csv", "--decimal", ",", "--missing", "-999"), ";")
    assert (header, x, y[:3]) == (["x", "y"], "-9,0", "-4,")


@pytest.mark.parametrize("content", [b'x,y,note\n1,2,"a\r\nb"\n3,4,"c\rd"\n', b'x\ty\tnote\n1\t2\t"big" cat\n'])
def test_impute_changes_no_line_end_or_quote_within_a_cell(printed, content):
    Path("t.txt").write_bytes(content)
    printed("impute", "model.npz", "t.txt", "-o", "u.txt")
    assert Path("u.txt").read_bytes() == content


def test_parquet_keeps_its_types(printed):
    rows = "from (values (-9, null::float, date '2020-01-02', [1]), (1, 0.1, null, [])) as t(x, y, day, list)"
    duckdb.sql(rows).write_parquet("t.parquet")
    printed("impute", "model.npz", "t.parquet", "-o", "u.parquet")
    before, after = duckdb.read_parquet("t.parquet"), duckdb.read_parquet("u.parquet")
    assert after.types == before.types
    assert after.fetchall() == [(-9, -4.5, *before.fetchall()[0][2:]), before.fetchall()[1]]


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("it's*.csv", pd.read_csv),
        ("s.TSV", pd.read_table),
        ("s.json", pd.read_json),
        ("s.jsonl", lambda name: pd.read_json(name, lines=True)),
        ("s.parquet", lambda name: duckdb.read_parquet(name).df()),
    ],
)
def test_sample_writes_the_models_draws_in_each_format(printed, model, name, read):
    printed("sample", "model.npz", "-n", "7", "--seed", "3", "--labels", "-o", name)
    assert_allclose(read(name)[["x", "y", "component"]], np.column_stack(model.sample_labelled(7, 3)))


def test_standard_input_is_read(printed, monkeypatch):
    with open("t.csv") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert printed("score", "model.npz", "-") == printed("score", "model.npz", "t.csv")


def test_text_does_not_become_a_formula_unless_asked(printed):
    notes = ["=1+1", " @SUM(A1)", "-2+3", "-2.5", "+7", "-", "a=b"]
    Path("t.csv").write_text("x,y,=note\n" + "".join(f"-1,-2,{note}\n" for note in notes))
    safe = cells(printed("impute", "model.npz", "t.csv"))
    assert [row[2] for row in safe] == ["'=note", "'=1+1", "' @SUM(A1)", "'-2+3", *notes[3:]]
    assert "before 4 cells" in printed.remarks
    assert printed("impute", "model.npz", "t.csv", "--verbatim") == Path("t.csv").read_text()


def test_a_sample_with_a_guarded_name_can_be_scored(printed, model):
    replace(model, schema=("+5V", 'a"b')).save("odd.npz")
    printed("sample", "odd.npz", "-o", "s.csv")
    assert len(json.loads(printed("score", "odd.npz", "s.csv", "--json"))[0].keys() & {"+5V", 'a"b'}) == 2


def test_a_failed_write_leaves_the_earlier_output(refusal, monkeypatch):
    def full(source, target):
        raise OSError(28, "No space left on device")

    Path("s.csv").write_text("earlier")
    monkeypatch.setattr(shutil, "copyfileobj", full)
    assert "s.csv: No space left" in refusal("sample", "model.npz", "-o", "s.csv")
    assert {path.name for path in Path().iterdir()} == {"model.npz", "s.csv", "t.csv"}
    assert Path("s.csv").read_text() == "earlier"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score model.npz t.csv -o t.csv", "it is the input"),
        ("sample model.npz -o model.npz --format csv", "it is the input"),
        ("sample model.npz -o s.xlsx", "cannot write a .xlsx file"),
        ("score t.csv model.npz", "not a mixframe model"),
        ("score model.npz twins.csv --json", "several columns are named 'a'"),
    ],
)
def test_a_bad_request_is_refused(refusal, command, message):
    Path("twins.csv").write_text("x,y,a,A\n1,2,3,4\n")
    assert message in refusal(*command.split())
