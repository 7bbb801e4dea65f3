"""A copy keeps the table's rules and calendars."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf

pytestmark = pytest.mark.filterwarnings("ignore:Pooled")
N = 1200
PRICES = {f"p{i}": round(4.99 + 3 * (7 * i % 20), 2) for i in range(20)}


def fitted(table, **options):
    return mf.Synthesizer(random_state=0, **options).fit(table)


@pytest.fixture(scope="module")
def orders():
    rng = np.random.default_rng(0)
    placed = rng.choice(pd.bdate_range("2022-01-03", periods=400).to_numpy().astype("M8[D]"), N)
    table = pd.DataFrame({"item": rng.choice(list(PRICES), N), "units": 1 + rng.poisson(1.5, N), "placed": placed})
    table = table.assign(fee=rng.gamma(2, 3, N).round(2), price=table["item"].map(PRICES))
    table["net"] = (table.price * table.units).round(2)
    table["total"] = (table.net + table.fee).round(2) + 3 * (np.arange(N) < 3)
    table["shipped"] = np.busday_offset(placed, rng.integers(0, 4, N))
    table["gift"] = rng.random(N) < 0.3
    return table.assign(wrapping=np.where(table.gift, rng.gamma(9, 0.3, N).round(2), np.nan))


@pytest.fixture(scope="module")
def maker(orders):
    return fitted(orders)


def assert_ruled(rows):
    assert (rows.price == rows["item"].map(PRICES)).all()
    assert_allclose(rows.net, rows.price * rows.units, atol=1e-9)
    assert_allclose(rows.total, rows.net + rows.fee, atol=1e-9)
    assert ((rows.shipped >= rows.placed) & (rows.fee >= 0)).all()
    assert (rows[["placed", "shipped"]].stack().dt.day_of_week < 5).all()
    assert (rows.wrapping.notna() == rows.gift).all()


def test_every_row_keeps_every_rule_and_the_gaps_and_parts_are_as_they_were(orders, maker):
    assert_ruled(copy := maker.sample(10_000))
    for figure in (lambda t: (t.shipped - t.placed).dt.days, lambda t: t.fee, lambda t: t.total):
        assert stats.ks_2samp(figure(orders), figure(copy)).statistic < 0.04


def test_without_holes_only_what_does_not_apply_is_missing(maker):
    assert_ruled(maker.sample(500, holes=False))


@pytest.mark.parametrize(
    "columns", [["total"], ["net"], ["price"], ["shipped"], ["wrapping"], ["total", "units"]], ids=str
)
def test_rules_hold_around_given_cells(orders, maker, columns):
    given = orders[columns].dropna()[3:13].reset_index(drop=True)
    assert_ruled(copy := maker.sample(50, given=given))
    assert copy[columns][:10].equals(given)
    assert (copy.shipped - copy.placed).dt.days.max() <= 5


def test_given_cells_that_break_a_rule_are_refused_by_its_words(maker):
    with pytest.raises(ValueError, match=r"row 1 breaks .* item determines price"):
        maker.sample(given={"item": "p0", "price": [4.99, 7.99]})


def test_given_cells_that_no_row_can_complete_are_refused():
    a, b = 10 + np.random.default_rng(0).gamma(2, 9, (2, 300)).round()
    with pytest.raises(ValueError, match="No draw around given row 0"):
        fitted(pd.DataFrame({"a": a, "b": b, "c": a + b})).sample(given={"c": 1})


def test_rules_are_saved_and_a_row_that_breaks_one_scores_low(orders, maker, tmp_path):
    maker.model_.save(tmp_path / "model.npz")
    for again in (mf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(maker.model_))):
        assert [rule.text for rule in again.rules] == [rule.text for rule in maker.model_.rules]
        assert again.sample(99, rng=0).equals(maker.model_.sample(99, rng=0))
    scores = maker.score_samples(orders)
    assert -np.inf < scores[:3].max() < np.quantile(scores[3:], 0.01)


def test_the_search_can_be_turned_off_and_rules_declared(orders):
    table = orders[["net", "fee", "total", "item", "price"]][:400]
    copy = fitted(table, rules=["total == net + fee"], find_rules=False).sample(3000)
    assert_allclose(copy.total, copy.net + copy.fee, atol=1e-9)
    assert (copy.price != copy["item"].map(PRICES)).any()


def test_a_rare_key_s_value_is_not_stored_and_still_has_one_value_in_the_copy(tmp_path):
    rng = np.random.default_rng(0)
    start, end = rng.integers(30, size=(2, 3000))
    lengths = rng.uniform(1000, 9000, (30, 30)).round(2)
    table = pd.DataFrame({"start": [f"s{i}" for i in start], "end": [f"e{i}" for i in end], "km": lengths[start, end]})
    model = fitted(table.assign(delay=rng.normal(size=3000))).model_
    assert (model.sample(20_000, rng=0).groupby(["start", "end"]).km.nunique() == 1).all()
    model.save(tmp_path / "model.npz")
    rare = table.km[table.groupby(["start", "end"]).km.transform("size") < 3]
    with np.load(tmp_path / "model.npz") as file:
        assert len(rare) > 100
        assert not np.isin(rare, file["chain/float64"]).any()


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_hours_weekdays_and_durations_keep_their_effects(zone):
    rng = np.random.default_rng(0)
    seconds = 86400 * rng.integers(700, size=N) + 3600 * rng.normal(rng.choice([8, 18], N))
    start = (pd.Timestamp("2022-01-01") + pd.to_timedelta(seconds.round(), "s")).tz_localize(zone, nonexistent="NaT")
    span = rng.lognormal(6.5, 0.5, N).round()
    fare = span / 60 + 5 * (start.day_of_week >= 5) + 3 * (start.hour > 12) + rng.normal(size=N)
    table = pd.DataFrame({"fare": fare.round(2), "end": start + pd.to_timedelta(span, "s"), "start": start})

    def figures(t):
        X = np.c_[
            np.ones(len(t)),
            (t.end - t.start).dt.total_seconds() / 60,
            t.start.dt.day_of_week >= 5,
            t.start.dt.hour > 12,
        ]
        return [*np.linalg.lstsq(X, t.fare)[0][1:], X[:, 1].mean(), t.start.dt.hour.between(6, 9).mean()]

    assert_allclose(figures(fitted(table).sample(10_000)), figures(table), rtol=0.1)


def test_seasons_are_kept_over_many_years():
    days = pd.date_range("2000-01-01", "2019-12-31")
    table = pd.DataFrame({"day": np.random.default_rng(0).choice(days[days.month.isin([6, 7, 8])], N)})
    assert fitted(table).sample(5000).day.dt.month.isin([6, 7, 8]).mean() > 0.95


def test_a_date_s_code_stays_beside_a_gap(orders):
    never = np.datetime64("9999-12-31", "s")
    copy = fitted(orders[["placed"]].assign(end=orders.shipped.astype("M8[s]").mask(orders.gift, never))).sample(5000)
    assert_allclose((copy.end == never).mean(), orders.gift.mean(), atol=0.03)
    assert (copy.end - copy.placed)[copy.end != never].dt.days.between(0, 5).all()


def test_sparse_dates_keep_their_rules_once_they_are_written():
    rng = np.random.default_rng(0)
    born, seen = (pd.Series(rng.choice(pd.bdate_range(f"{year}", periods=8000), 150)) for year in (1940, 1980))
    seen = pd.Timestamp("2020") + pd.to_timedelta(seen.dt.day_of_year, unit="D")
    copy = fitted(pd.DataFrame({"born": born, "seen": seen, "age": (seen - born).dt.days / 365.25})).sample(2000)
    assert_allclose(copy.age, (copy.seen - copy.born).dt.days / 365.25)
    assert (copy.born.dt.day_of_week < 5).all()


def test_a_column_equals_another_even_beyond_the_range_of_its_own_values():
    rng = np.random.default_rng(0)
    first = rng.uniform(10, 100, 400).round(2)
    table = pd.DataFrame({"first": first, "high": (first + (first > 40) * rng.gamma(2, 2, 400)).round(2)})
    copy = (maker := fitted(table)).sample(4000)
    assert maker.model_.chain.acceptance > 0.99
    assert_allclose((copy["first"] == copy.high).mean(), (first <= 40).mean(), atol=0.04)


def test_results_that_came_through_float32_are_the_computed_ones_and_keep_their_digits():
    rng = np.random.default_rng(0)
    before, change = rng.uniform(50, 150, 300).astype("f4"), rng.normal(0, 2, 300).astype("f4")
    table = pd.DataFrame({"before": before, "change": change, "gain": 100 * change / before}).astype(float)
    table["income"] = 2.5 * rng.integers(1, 25, 300)
    table["log_income"] = np.log(table.income).astype("f4").astype(float)
    copy = fitted(table).sample(2000)
    assert stats.ks_2samp(copy.before, before).statistic < 0.06
    assert copy.log_income[copy.income.isin(table.income)].isin(table.log_income).all()


@pytest.fixture(scope="module")
def unrounded():
    u, v = np.random.default_rng(0).normal(size=(2, 400))
    table = pd.DataFrame({"u": u, "w": np.exp(v), "log_w": v, "total": u + np.exp(v), "product": u * np.exp(v)})
    return table, fitted(table)


@pytest.mark.parametrize("column", ["u", "w", "log_w", "total", "product"])
def test_any_column_of_unrounded_formulas_can_be_given(unrounded, column):
    table, maker = unrounded
    rows = maker.sample(given=table[[column]][:2])
    assert rows[column].equals(table[column][:2])
    assert_allclose(rows[["log_w", "total", "product"]].T, [np.log(rows.w), rows.u + rows.w, rows.u * rows.w])


def test_the_parts_of_a_given_unrounded_sum_have_their_conditional_spread():
    a, b = np.random.default_rng(0).normal(size=(2, 1000))
    rows = fitted(pd.DataFrame({"a": a, "b": b, "total": a + b})).sample(600, given={"total": 0.01})
    assert_allclose(rows.a.std(), 0.5**0.5, rtol=0.15)
