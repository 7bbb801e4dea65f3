"""Fills keep a table's rules, and use them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mixframe as mf

N = 300


def imputer(**settings):
    return mf.Imputer(random_state=0, n_jobs=1, **settings)


def days(start, counts):
    return pd.Timestamp(start) + pd.to_timedelta(counts, "D")


@pytest.mark.parametrize("draw", [False, True])
def test_a_sum_and_an_order_hold_with_several_of_their_cells_missing(draw):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.gamma(2, 30, (N, 3)).round(2), columns=["a", "b", "c"])
    table["total"] = table.sum(axis=1).round(2)
    table["start"] = days("2020", rng.integers(0, 900, N))
    table["end"] = table.start + pd.to_timedelta(rng.integers(0, 20, N), "D")
    given = table.mask(rng.random(table.shape) < 0.25)
    filled = imputer(draw=draw).fit_transform(given)
    pd.testing.assert_frame_equal(filled.mask(given.isna()), given)
    np.testing.assert_allclose(filled.a + filled.b + filled.c, filled.total)
    assert (filled.end >= filled.start).all()
    assert (filled[["a", "b", "c"]] >= 0).all(axis=None)
    is_determined = given.iloc[:, :4].isna().sum(axis=1) == 1
    np.testing.assert_allclose(filled.a[is_determined], table.a[is_determined])


def test_two_whole_numbers_follow_from_the_one_that_they_make():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"year": rng.integers(2000, 2016, N), "month": rng.integers(1, 13, N)})
    table["period"] = 12 * table.year + table.month
    fitted = imputer(rules="period == 12 * year + month").fit(table)
    filled = fitted.transform(table.assign(year=np.nan, month=np.nan))
    np.testing.assert_array_equal(filled, table)


@pytest.mark.parametrize("draw", [False, True])
def test_a_count_that_the_fitted_rows_lack_can_follow_from_a_rule(draw):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"units": rng.choice([1, 2, 3, 5], N), "price": rng.uniform(5, 50, N).round(2)})
    fitted = imputer(draw=draw).fit(table.assign(net=(table.units * table.price).round(2)))
    assert fitted.estimator_.model_.schema[0].levels
    fresh = pd.DataFrame({"units": pd.array([None, None, 2], "Int64"), "price": 10.0, "net": [40.0, 6 * 10.0, 20.0]})
    pd.testing.assert_series_equal(fitted.transform(fresh).units, pd.Series([4, 6, 2], dtype="Int64", name="units"))


def test_an_extreme_cell_explains_an_extreme_value_that_follows_from_it():
    logs = np.random.default_rng(0).normal(size=N)
    fitted = imputer().fit(pd.DataFrame({"log": logs, "amount": np.exp(logs)}))
    assert fitted.transform(pd.DataFrame({"log": [5.0], "amount": [np.nan]})).amount[0] == pytest.approx(np.exp(5))


def test_a_rule_holds_for_scattered_dates_as_they_are_written():
    rng = np.random.default_rng(0)
    born, seen = days("1900", rng.permutation(20_000)[:80]), days("1970", rng.integers(0, 900, 80))
    table = pd.DataFrame({"born": born, "seen": seen, "age": (seen - born).days / 365.25})
    fitted = imputer(draw=True).fit(table)
    assert not fitted.estimator_.model_.schema[0].step
    filled = fitted.transform(table.assign(born=pd.NaT, age=np.nan))
    np.testing.assert_allclose((filled.seen - filled.born).dt.days / 365.25, filled.age, rtol=1e-12)


@pytest.fixture(scope="module")
def survey():
    """Only smokers are asked more. Three of them do not answer, and three others do not say that they smoke."""
    rng = np.random.default_rng(0)
    smokes = np.arange(N) % 3 == 0
    table = pd.DataFrame({"age": rng.integers(18, 80, N), "smokes": np.where(smokes, "yes", "no")})
    table["daily"] = pd.Series(rng.integers(1, 40, N)).where(smokes)
    table["kind"] = pd.Series(rng.choice(["packets", "rolled"], N)).where(smokes)
    table.loc[[0, 3, 6], ["daily", "kind"]] = None
    table.loc[[9, 12, 15], "smokes"] = None
    return table


def test_cells_that_may_not_apply_are_filled_with_one_warning(survey):
    with pytest.warns(UserWarning, match="daily is missing .*where smokes is no") as caught:
        filled = imputer().fit_transform(survey)
    assert len(caught) == 1
    assert filled.notna().all(axis=None)
    assert list(filled.smokes[[9, 12, 15]]) == ["yes"] * 3


CONTAINERS = {
    "nullable": lambda table: table.convert_dtypes(),
    "categorical": lambda table: table.astype({"kind": "category"}),
    "polars": lambda table: pl.from_pandas(table.convert_dtypes()),
    "arrow": lambda table: pa.Table.from_pandas(table.convert_dtypes()),
    "dict": lambda table: {name: table[name].to_numpy() for name in table},
    "objects": lambda table: table.to_numpy(),
    "numbers": lambda table: np.c_[table.age, table.smokes.map({"no": 0, "yes": 1}), table.daily],
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_cells_that_do_not_apply_can_stay_missing(survey, name):
    given = CONTAINERS[name](survey)
    filled = imputer(inapplicable="keep").fit_transform(given)
    assert type(filled) is type(given)
    if isinstance(given, pd.DataFrame):
        assert list(filled.dtypes) == list(given.dtypes)
    if hasattr(given, "schema"):
        assert filled.schema == given.schema
        filled = filled.to_pandas()
    missing = pd.DataFrame(filled).isna().to_numpy()
    assert not missing[:, :2].any()
    assert ((survey.smokes == "no").to_numpy() == missing[:, 2:].T).all()


def test_completed_tables_can_leave_them_missing_too(survey):
    for filled in imputer(inapplicable="keep").multiple(survey, 2):
        assert filled.daily.isna().equals(survey.smokes == "no")
