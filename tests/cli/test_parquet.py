"""A Parquet file's columns reach the library as they are, and come back with their own types."""

import datetime as dt
import json
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import mixframe as mf

N = 60
SIZES = ["small", "unused", "medium", "large"]


def by_pandas(rng):
    stamps = pd.to_datetime(rng.integers(1.6e18, 1.7e18, N), utc=True)
    frame = pd.DataFrame(
        {
            "T": rng.normal(size=N),
            "t": pd.array(rng.integers(0, 100, N), "Int8"),
            "country": rng.choice(["NA", " ZA", "ZA ", ""], N),
            "branch": pd.Categorical(rng.choice(["101", "102", "103"], N)),
            "size": pd.Categorical(rng.choice(["small", "medium", "large"], N), SIZES, ordered=True),
            "month": pd.period_range("2024-01", periods=3, freq="M")[rng.integers(3, size=N)],
            "band": pd.interval_range(0.0, 3.0)[rng.integers(3, size=N)],
            "at": stamps.tz_convert("Europe/Paris"),
            "raw": [[b"\xff", b"a"][i] for i in rng.integers(2, size=N)],
            "wait": pd.to_timedelta(rng.integers(1, 90, N), unit="h"),
        },
        index=rng.permutation(N),
    )
    frame.mask(np.eye(N, frame.shape[1], dtype=bool)).to_parquet("t.parquet", row_group_size=25)
    return pd.read_parquet


def by_polars(rng):
    columns = {
        "size": pl.Series(rng.choice(["small", "medium", "large"], N), dtype=pl.Enum(SIZES)),
        "country": pl.Series(rng.choice(["NA", "ZA"], N), dtype=pl.Categorical),
        "single": pl.Series(rng.normal(size=N), dtype=pl.Float32),
        "code": pl.Series([2**63 + int(i) for i in rng.integers(3, size=N)], dtype=pl.UInt64),
        "clock": pl.Series([dt.time(*divmod(int(minutes), 60)) for minutes in rng.integers(400, 900, N)]),
        "price": pl.Series([Decimal(int(cents)) / 100 for cents in rng.integers(999, size=N)], dtype=pl.Decimal(9, 2)),
    }
    holed = {
        name: each.to_frame("x").select(pl.when(pl.int_range(N) != j).then("x"))["x"]
        for j, (name, each) in enumerate(columns.items())
    }
    pl.DataFrame(holed).write_parquet("t.parquet")
    return pl.read_parquet


def by_duckdb(rng):
    columns = {
        "span": "to_hours((hash(i) % 90)::int) + to_months((i % 2)::int)",
        "tag": "md5((i % 3)::varchar)::uuid",
        "day": "date '2024-01-01' + (hash(i + 1) % 99)::int",
        "moment": "to_timestamp(1.6e9 + hash(i + 2) % 99999)",
        "flag": "i % 3 = 0",
        "note": "(i % 2)::varchar::json",
    }
    listed = ", ".join(f"if(i = {j}, null, {sql}) as {name}" for j, (name, sql) in enumerate(columns.items()))
    duckdb.sql(f"select {listed} from range({N}) as t(i)").write_parquet("t.parquet")
    return duckdb.read_parquet


def by_arrow(rng):
    columns = {
        "view": pa.array([None, *rng.choice(["NA", "b"], N - 1)], pa.string_view()),
        "half": pa.array(np.r_[1, np.nan, rng.normal(size=N - 2)].astype(np.float16)),
        "iso": pa.array([*(f"2024-01-{day}" for day in rng.integers(10, 30, N - 1)), None]),
    }
    pq.write_table(pa.table(columns), "t.parquet")
    return lambda name: pq.read_table(name).to_pandas()


@pytest.mark.parametrize("write", [by_pandas, by_polars, by_duckdb, by_arrow])
def test_every_command_keeps_the_files_types_and_cells(printed, write):
    read = write(np.random.default_rng(0))
    printed("fit", "t.parquet", "-k", 1, "-o", "m.npz")
    printed("impute", "m.npz", "t.parquet", "-o", "filled.parquet")
    printed("complete", "t.parquet", "-k", 1, "-m", 1, "-o", "drawn.parquet")
    printed("score", "m.npz", "t.parquet", "--oddest", 5, "-o", "odd.parquet")
    printed("copy", "t.parquet", "--time-budget", 0.1, "--holes", "-o", "copy.parquet")
    dtypes, given = list(read("t.parquet").dtypes), pq.read_table("t.parquet")
    assert len(mf.load("m.npz").columns) == len(dtypes)
    for name in ("filled", "drawn-1", "odd", "copy"):
        assert list(read(f"{name}.parquet").dtypes)[: len(dtypes)] == dtypes
        assert list(read(f"{name}.parquet").columns)[: len(dtypes)] == list(read("t.parquet").columns)
    for name in ("filled", "drawn-1"):
        for old, new in zip(given.columns, pq.read_table(f"{name}.parquet").columns, strict=True):
            assert new.null_count == 0
            assert all(
                x == y for x, y in zip(old.to_pylist(), new.to_pylist(), strict=True) if x is not None and x == x
            )
    assert len(json.loads(printed("compare", "t.parquet", "copy.parquet", "--json"))["columns"]) == len(dtypes)
    assert "never saw" not in printed.remarks

    def scores(name):
        printed("score", "m.npz", name, "-o", "scored.parquet")
        return pq.read_table("scored.parquet")["log_density"]

    printed("impute", "m.npz", "t.parquet", "-o", "filled.csv")
    if write is not by_pandas:  # whose bytes and empty text CSV cannot hold
        assert_allclose(scores("filled.csv"), scores("filled.parquet"), atol=0.01)


@pytest.mark.filterwarnings("ignore:Levels that differ")
def test_the_model_is_the_one_that_python_fits_to_the_frame(printed):
    frame = by_pandas(np.random.default_rng(1))("t.parquet")
    printed("fit", "t.parquet", "-k", 1, "-o", "m.npz")
    own, python = mf.load("m.npz"), mf.Mixture(n_components=1, random_state=0).fit(frame).model_
    for ours, theirs in zip(own.schema, python.schema, strict=True):
        assert (ours.name, ours.type, ours.ordered, ours.zone) == (
            theirs.name,
            theirs.type,
            theirs.ordered,
            theirs.zone,
        )
        assert ours.levels == theirs.levels or sorted(ours.levels) == sorted(theirs.levels)
    python.save("python.npz")
    printed("score", "python.npz", "t.parquet", "-o", "s.parquet")
    assert_allclose(pd.read_parquet("s.parquet")["log_density"], python.logpdf(frame))


def test_a_last_row_is_never_totals(printed):
    pd.DataFrame({"shop": ["a", "a", "a", "Total"], "x": [1.0, 2, 3, 6], "y": [4.0, 5, 6, 15]}).to_parquet("t.parquet")
    assert json.loads(printed("fit", "t.parquet", "-k", 1, "--json"))["rows"] == 4


def test_a_column_that_cannot_hold_its_new_cells_is_widened_and_the_others_stay(printed, model):
    frame = pd.DataFrame({"x": [-9.0, 1], "y": pd.array([None, 1], "Int8"), "n": pd.array([None, 1], "Int8")}, [7, 3])
    frame.to_parquet("t.parquet")
    printed("impute", "model.npz", "t.parquet", "-o", "u.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("u.parquet"), frame.assign(y=[-4.5, 1]))


def test_a_level_that_the_file_lacks_joins_its_levels(printed):
    months = pd.PeriodIndex(["2024-01"] * 9 + ["2024-02"] * 3, freq="M")
    fitted = pd.DataFrame({"kind": ["a"] * 9 + ["b"] * 3, "month": months})
    mf.Mixture(n_components=1).fit(fitted).model_.save("m.npz")
    pd.DataFrame({"kind": pd.Categorical(["b", None]), "month": [months[-1], None]}).to_parquet("t.parquet")
    printed("impute", "m.npz", "t.parquet", "-o", "u.parquet")
    filled = pd.read_parquet("u.parquet")
    assert filled.to_numpy().tolist() == [["b", months[-1]], ["a", months[0]]]
    assert list(filled["kind"].cat.categories) == ["b", "a"]


def test_options_still_say_what_a_typed_column_means(printed):
    days = [dt.date(2024, 3, day) for day in range(1, 13)]
    columns = {
        "text": [f"{day:%d/%m/%Y}" for day in days],
        "digits": [int(f"{day:%Y%m%d}") for day in days],
        "kind": pd.Categorical(["NA", "b", "lost"] * 4),
        "x": [-999, *range(11)],
    }
    pd.DataFrame(columns).to_parquet("t.parquet")
    options = ["--date-format", "%d/%m/%Y", "--date-format", "%Y%m%d", "--missing", "lost", "-999"]
    printed("fit", "t.parquet", "-k", 1, "--types", "digits=date", *options, "-o", "m.npz")
    assert "5 missing cells: 4 in 'kind', 1 in 'x'" in printed.remarks
    text, digits, kind, _ = mf.load("m.npz").schema
    assert (text.type, digits.type, kind.levels) == ("date", "date", ("NA", "b"))
    printed("impute", "m.npz", "t.parquet", *options, "-o", "u.parquet")
    filled = pd.read_parquet("u.parquet")
    assert set(filled["kind"]) == {"NA", "b"}
    assert filled["x"].min() == 0


@pytest.mark.parametrize(
    ("cell", "message"), [("'inf'::double", "row 1, column 'x': 'inf'"), ("'infinity'::date", "beyond the years")]
)
def test_an_infinite_cell_is_refused(refusal, cell, message):
    duckdb.sql(f"select {cell} as x").write_parquet("t.parquet")
    assert message in refusal("fit", "t.parquet")
