"""Rubin's rules, against an example that is worked by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import mixframe as mf

# Within 2 and between 1, so the total is 2 + (1 + 1/3) = 10/3, of which 0.4 is between.
ESTIMATES, VARIANCES = [1.0, 2.0, 3.0], [1.5, 2.0, 2.5]
TERMS = [{"a": q, "b": -10 * q} for q in ESTIMATES]
TERM_VARIANCES = [{"b": 100 * u, "a": u} for u in VARIANCES]


@pytest.mark.parametrize(("df", "expected"), [(np.inf, 12.5), (17, 1 / (1 / 12.5 + 1 / (18 / 20 * 17 * 0.6)))])
def test_a_worked_example(df, expected):
    pooled, error = mf.pool(ESTIMATES, VARIANCES, df), np.sqrt(10 / 3)
    assert [pooled.estimate, pooled.standard_error, pooled.df] == pytest.approx([2, error, expected])
    assert pooled.missing_information == pytest.approx((2 / 3 + 2 / (expected + 3)) / (1 + 2 / 3))
    assert pooled.interval(0.9) == pytest.approx(stats.t.interval(0.9, expected, 2, error))
    assert pooled.p_value == pytest.approx(2 * stats.t.sf(2 / error, expected))


@pytest.mark.parametrize(
    "form", [list, lambda rows: list(map(pd.Series, rows)), pd.DataFrame, pl.DataFrame, pa.Table.from_pylist]
)
def test_terms_are_matched_by_name_in_any_container(form):
    pooled = mf.pool(form(TERMS), form(TERM_VARIANCES))
    assert pooled.names == ("a", "b")
    assert pooled.estimate == pytest.approx([2, -20])
    assert pooled.standard_error**2 == pytest.approx([10 / 3, 1000 / 3])
    assert [record["term"] for record in pooled.records()] == ["a", "b"]
    assert repr(pooled).splitlines()[2].split()[:3] == ["b", "-20", "18.26"]


def test_covariance_matrices_give_their_diagonals():
    plain = [u * np.array([[1, 3], [3, 100]]) for u in VARIANCES]
    named = [pd.DataFrame(each[::-1, ::-1], ["b", "a"], ["b", "a"]) for each in plain]
    for matrices in (plain, named):
        assert mf.pool(TERMS, matrices).standard_error ** 2 == pytest.approx([10 / 3, 1000 / 3])


def test_tables_that_agree_cost_nothing():
    pooled = mf.pool([1, 1], [4, 4])
    assert (pooled.standard_error, pooled.df, pooled.missing_information) == (2, np.inf, 0)


def test_estimates_with_no_variance_of_their_own_still_have_an_interval():
    assert mf.pool(ESTIMATES, [0, 0, 0], df=10).interval() == pytest.approx(
        stats.t.interval(0.95, 2, 2, np.sqrt(4 / 3))
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1]), "two or more tables"),
        (([1, 2], [1, 1, 1]), "a variance for each"),
        (([1, np.nan], [1, 1]), "finite"),
        (([1, 2], [1, -1]), "negative"),
        (([1e200, 2e200], [1, 1]), "too large"),
        ((["a", "b"], [1, 1]), "estimates must hold numbers"),
        (({"a": 1}, {"a": 1}), "an item for each table"),
        (([{"a": 1}, {"b": 1}], [1, 1]), "table 1 differ"),
        (([1, 2], [1, 1], 0), "df must"),
        (([1, 2], [1, 1], np.array([5, 6])), "df must"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        mf.pool(*arguments)
