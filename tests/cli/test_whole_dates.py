"""Dates that a file holds as whole numbers, such as 20240131."""

import io

import numpy as np
import pandas as pd
import pytest

OFFSETS = np.random.default_rng(0).integers(0, 400, 200)
DATES = pd.Series(pd.Timestamp("2023-11-01") + pd.to_timedelta(OFFSETS, "D")).mask(np.arange(200) % 10 == 0)
TABLE = pd.DataFrame({"day": DATES.dt.strftime("%Y%m%d").astype("Int32"), "x": OFFSETS + np.sin(np.arange(200))})


def days(text, form):
    cells = pd.read_csv(io.StringIO(text), dtype=str).day
    assert (pd.to_datetime(cells, format=form).dt.strftime(form) == cells).all()
    return pd.to_datetime(cells, format=form)


@pytest.mark.parametrize("name", ["days.csv", "days.parquet"])
def test_draws_and_fills_are_dates_in_the_form_of_the_file(name, printed, refusal):
    TABLE.to_csv("days.csv", index=False)
    TABLE.to_parquet("days.parquet")
    TABLE.assign(day=DATES).to_csv("iso.csv", index=False)
    printed("fit", name, "-o", "m.npz", "-k", 1)
    assert "mean 2024-" in printed("show", "m.npz")
    days(printed("sample", "m.npz", "-n", 100, "--seed", 0), "%Y%m%d")
    filled = days(printed("impute", "m.npz", name), "%Y%m%d")
    assert filled.equals(days(printed("impute", "m.npz", "iso.csv"), "%Y-%m-%d"))
    TABLE.fillna(20241301).to_csv("bad.csv", index=False)
    assert "row 1, column 'day': '20241301' is not a date" in refusal("score", "m.npz", "bad.csv")


def test_a_copy_in_parquet_keeps_the_dtype(printed):
    TABLE.to_parquet("days.parquet")
    printed("copy", "days.parquet", "-o", "copy.parquet", "--seed", 0)
    day = pd.read_parquet("copy.parquet").day
    assert day.dtype == "Int32"
    days(day.dropna().to_csv(), "%Y%m%d")
