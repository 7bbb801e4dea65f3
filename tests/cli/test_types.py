"""Every command keeps levels, whole numbers and dates as such, in every format."""

import datetime as dt
import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import mixframe as mf

N = 60
WRITTEN = {
    "kind": "a|b, c",
    "flag": "true|false",
    "zip": "00[1-3]",
    "visits": r"-?\d+",
    "price": r"-?\d+\.\d\d",
    "day": r"\d{4}-\d\d-\d\d",
    "moment": r"[-\d]{10} [:\d]{8}\+0[12]:00",
    "clock": r"\d\d:\d\d:00",
    "wait": r"-?\d+:00:00",
}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "kind": pd.Categorical(rng.choice(["a", "b, c"], N), ["b, c", "a"], ordered=True),
            "flag": pd.array(rng.random(N) < 0.5),
            "zip": rng.choice(["001", "002", "003"], N),
            "visits": pd.array(rng.integers(0, 40, N), "Int16"),
            "price": [Decimal(int(cents)).scaleb(-2) for cents in rng.integers(100, 900, N)],
            "day": [dt.date(2024, 1, 1) + dt.timedelta(int(days)) for days in rng.integers(0, 300, N)],
            "moment": pd.to_datetime(rng.integers(1.6e9, 1.7e9, N), unit="s", utc=True).tz_convert("Europe/Paris"),
            "clock": [dt.time(*divmod(int(minutes), 60)) for minutes in rng.integers(400, 900, N)],
            "wait": pd.to_timedelta(rng.integers(1, 90, N), unit="h"),
        },
        index=rng.permutation(N),
    )


def holed(frame):
    return frame.mask(np.eye(N, frame.shape[1], -1, dtype=bool))


@pytest.fixture(params=["csv", "parquet", "pandas", "polars"])
def fitted(request, frame, printed):
    """The model in m.npz, from each kind of source. The table is in t.csv and t.parquet, with a hole in each column."""
    frame = holed(frame)
    frame.to_csv("t.csv", index=False)
    frame.to_parquet("t.parquet")
    if request.param in ("csv", "parquet"):
        printed("fit", f"t.{request.param}", "-k", "1", "-o", "m.npz")
    else:
        table = frame if request.param == "pandas" else pl.from_pandas(frame)
        mf.Mixture(n_components=1, random_state=0).fit(table).model_.save("m.npz")
    return mf.load("m.npz")


def test_draws_are_written_as_their_types_and_read_back(printed, fitted):
    for name in ("s.csv", "s.json", "s.parquet"):
        printed("sample", "m.npz", "-n", "30", "-o", name)
    drawn = pd.read_csv("s.csv", dtype=str)
    assert [name for name, pattern in WRITTEN.items() if not drawn[name].str.fullmatch(pattern).all()] == []
    first = json.loads(Path("s.json").read_text())[0]
    assert list(map(type, first.values())) == [str, bool, str, int, float, str, str, str, str]
    kinds = [re.match("[a-z]+", str(kind))[0] for kind in pq.read_schema("s.parquet").types]
    assert kinds == ["string", "bool", "string", "int", "double", "date", "timestamp", "time", "duration"]
    expected = fitted.logpdf(fitted.sample(30, 0))
    for name in ("s.csv", "s.parquet"):
        assert_allclose([row["log_density"] for row in json.loads(printed("score", "m.npz", name, "--json"))], expected)


def test_impute_fills_as_the_library_does_and_keeps_every_type(printed, fitted, frame):
    printed("impute", "m.npz", "t.parquet", "-o", "u.parquet")
    assert pq.read_schema("u.parquet").types == pq.read_schema("t.parquet").types
    pd.testing.assert_frame_equal(pd.read_parquet("u.parquet"), fitted.impute(pd.read_parquet("t.parquet")))
    for name in ("u.csv", "v.parquet"):
        printed("impute", "m.npz", "t.csv", "-o", name)
    assert_allclose(fitted.logpdf(pd.read_parquet("v.parquet")), fitted.logpdf(pd.read_parquet("u.parquet")))
    filled = pd.read_csv("u.csv", dtype=str)
    assert filled.notna().all(axis=None)
    assert set(filled.flag) == {"True", "False"}


@pytest.mark.parametrize("fitted", ["csv"], indirect=True)
def test_show_gives_types_and_shares(printed, fitted):
    shown = printed("show", "m.npz")
    assert re.search(r"\nzip +category +'001' [\d.]+%, '002'", shown)
    assert re.search(r"\nday +date +mean 2024-\d\d-\d\d, sd [\d.]+ days", shown)
    assert sum(json.loads(printed("show", "m.npz", "--json"))["columns"][0]["shares"]) == pytest.approx(1)


def test_the_oddest_rows_of_a_parquet_file_keep_their_types(printed, frame):
    frame.to_parquet("t.parquet")
    printed("fit", "t.parquet", "-k", "1", "-o", "m.npz")
    printed("score", "m.npz", "t.parquet", "--oddest", "3", "-o", "s.parquet")
    oddest = pd.read_parquet("s.parquet")
    pd.testing.assert_frame_equal(oddest[frame.columns], pd.read_parquet("t.parquet").iloc[oddest.row - 1])


def test_a_filled_date_is_written_as_its_column_is(printed):
    Path("t.csv").write_text("day,x\n25/03/2024,1.5\n27/03/2024,2.5\n,2.1\n29/03/2024,3.1\n")
    printed("fit", "t.csv", "-k", "1", "-o", "m.npz")
    assert re.search(r"\n\d\d/03/2024,2.1\n", printed("impute", "m.npz", "t.csv"))


def test_the_models_levels_settle_what_a_word_means(printed):
    model = mf.Mixture(n_components=1).fit({"x": ["NA", "NA", "NA", "=1+1", "=1+1", " b"]}).model_
    model.save("m.npz")
    Path("t.csv").write_text("x\nNA\n'=1+1\nb\nnew\nNULL\n")
    scores = [row["log_density"] for row in json.loads(printed("score", "m.npz", "t.csv", "--json"))]
    assert scores == [*model.logpdf({"x": ["NA", "=1+1", " b", "new"]}), None]
    assert "never saw, such as 'new', are in 1 row (4)" in printed.remarks
    assert set(printed("sample", "m.npz", "-n", "99").splitlines()) == {"x", "NA", "'=1+1", " b"}


def test_a_model_of_a_data_frame_needs_no_data_frame_library(frame):
    mf.Mixture(n_components=1, random_state=0).fit(frame).model_.save("m.npz")
    holed(frame).to_csv("t.csv", index=False)
    script = """
import sys
class Absent:
    def find_spec(name, *_):
        if name in ("pandas", "polars", "pyarrow"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
from mixframe.cli import main
for command in ["score m.npz t.csv", "impute m.npz t.csv", "sample m.npz", "show m.npz", "fit t.csv -k 1"]:
    assert main(command.split()) == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("form", "is_amount"), [("${}", True), ("{}%", True), ("{} mm", True), ("room {}", False)])
def test_numbers_with_a_sign_or_a_unit_get_a_remark(printed, form, is_amount):
    Path("t.csv").write_text("x,size\n" + "".join(f"{i / 7},{form.format(i % 4 + 0.5)}\n" for i in range(N)))
    printed("fit", "t.csv", "-k", 1, "-o", "m.npz")
    assert (f"Read 'size' as text, for cells such as '{form.format(0.5)}'" in printed.remarks) == is_amount
