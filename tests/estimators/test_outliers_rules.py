"""A row is odd if it breaks a rule of its table, or does not suit its date's calendar."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixframe as mf

NIGHTS = [3, 27, 130, 500]  # two early mornings, a Saturday and a Sunday


def orders(n, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"net": rng.gamma(4, 50, n).round(2), "fee": rng.gamma(2, 30, n).round(2)})
    table["total"], table["home"] = (table.net + table.fee).round(2), rng.choice(["owns", "rents"], n)
    table["rent"] = np.where(table.home == "rents", rng.normal(900, 90, n).round(), np.nan)
    return table


def traffic(busy_rows=NIGHTS):
    at = pd.date_range("2023-01-02", periods=8 * 168, freq="h")
    is_busy = np.array((at.day_of_week < 5) & (at.hour >= 8) & (at.hour < 18))
    is_busy[busy_rows] = True
    return pd.DataFrame({"at": at, "calls": np.random.default_rng(0).poisson(np.where(is_busy, 200, 20))})


@pytest.fixture(scope="module")
def table():
    table = pd.concat([traffic(), orders(8 * 168)], axis=1)
    table.loc[:1, "total"] += 0.25
    table.loc[2, ["home", "rent"]] = "rents", np.nan
    return table


@pytest.fixture(scope="module")
def detector(table):
    return mf.OutlierDetector().fit(table)


def test_a_small_error_in_a_sum_is_flagged_only_by_its_rule(table, detector):
    assert (detector.predict(table)[:3] == -1).all()
    assert mf.OutlierDetector(find_rules=False).fit(table).p_values(table)[:3].min() > 0.01


def test_the_report_names_the_rule_and_blames_its_cells(table, detector):
    first, absent = (detector.explain(table[i : i + 1])[0] for i in (0, 2))
    [rule] = first.rules
    assert rule.words in ("total is net + fee", "total is fee + net")
    assert rule.words in first.reason
    assert {cell.column for cell in first.cells} == {"net", "fee", "total"}
    assert "rent is missing exactly where home is owns: home is rents, rent is missing" in absent.reason
    p = pd.DataFrame(detector.cell_p_values(table[:3]), columns=table.columns)
    assert (p.loc[0, ["net", "fee", "total"]] < 0.01).all()
    assert p.home[2] < 0.01
    assert p.rent[2] == 1


def test_a_declared_rule_counts_without_a_search_and_a_false_one_is_refused(table):
    detector = mf.OutlierDetector(rules=["total == net + fee"], find_rules=False).fit(table)
    assert detector.predict(table)[:3].tolist() == [-1, -1, 1]
    with pytest.raises(ValueError, match="fee"):
        mf.OutlierDetector(rules=["net <= fee"]).fit(table)


def test_a_hidden_cell_breaks_no_rule(table, detector):
    [odd] = detector.explain(table[table.rent.notna()][50:51].assign(rent=9000))
    assert [cell.column for cell in odd.cells] == ["rent"]
    assert not odd.rules


def test_an_arrays_rule_has_its_own_column_numbers_in_any_order():
    X = orders(300)[["net", "fee", "total"]].to_numpy().copy()
    X[0, 2] += 1
    model = mf.OutlierDetector().fit(X).model_
    assert model.explain(X[:1])[0].rules[0].words.startswith("column 2 is ")
    assert model.marginal([2, 0, 1]).explain(X[:1, [2, 0, 1]])[0].rules[0].words.startswith("column 0 is ")


def test_twenty_rules_with_exceptions_raise_the_stated_alarms():
    rng = np.random.default_rng(0)
    low = rng.normal(size=(12_000, 20))
    X = np.c_[low, low + rng.exponential(size=low.shape) * np.where(rng.random(low.shape) < 0.007, -1, 1)]
    detector = mf.OutlierDetector().fit(X[:4000])
    assert len(detector.model_.scorer().rules.rules) >= 18
    p = detector.p_values(X[4000:])
    assert_allclose([(p <= level).mean() for level in (0.01, 0.05)], [0.01, 0.05], rtol=0.35)


def test_daytime_traffic_at_night_is_flagged_and_judged_by_its_calendar():
    detector = mf.OutlierDetector().fit(table := traffic())
    assert (detector.predict(table)[NIGHTS] == -1).all()
    assert detector.cell_p_values(table)[NIGHTS, 1].max() < 0.01
    [cell] = detector.explain(table[3:4])[0].cells
    assert cell.column == "calls"
    assert 15 < cell.expected < 25
    assert cell.when == "at is Monday, 3:00"


def test_a_date_that_is_odd_for_its_hour_says_so():
    rng = np.random.default_rng(0)
    minutes = 1440 * rng.integers(0, 200, 1000) + np.r_[200, rng.integers(8 * 60, 18 * 60, 999)]
    table = pd.DataFrame({"at": pd.Timestamp("2023-01-02") + pd.to_timedelta(minutes, "min"), "x": rng.random(1000)})
    [odd] = mf.OutlierDetector().fit(table).explain(table, 1)
    assert odd.row == 0
    assert odd.reason == f"at is {table['at'][0]}, whose hour is 3:00 (expected 8:00 to 17:00)"


def test_dates_that_nothing_follows_get_no_calendar():
    rng = np.random.default_rng(0)
    at = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 550 * 1440, 2000), "min")
    assert mf.OutlierDetector().fit(orders(2000).assign(at=at)).model_.scorer().view is None


def test_the_month_after_a_short_table_is_not_unheard_of():
    at = pd.date_range("2023-01-01", "2023-04-01 12:00", freq="h")
    table = pd.DataFrame({"at": at, "x": np.arange(len(at)) / 500 + np.random.default_rng(0).normal(size=len(at))})
    assert np.median(mf.OutlierDetector().fit(table[:-13]).p_values(table[-13:])) > 0.05


def test_every_copy_of_the_model_gives_the_same_answers(table, detector, tmp_path):
    reordered = detector.model_.marginal(list(np.roll(table.columns, 2)))
    reordered.save(tmp_path / "m.npz")
    mixture = mf.Mixture(n_components=1).fit(table).model_
    for model in (reordered, mf.load(tmp_path / "m.npz"), pickle.loads(pickle.dumps(detector.model_)), mixture):
        assert_allclose(model.p_values(table), detector.p_values(table))
        assert str(model.explain(table[:4])) == str(detector.explain(table[:4]))


def test_a_lookup_gives_away_no_value_of_one_or_two_rows(tmp_path):
    items = np.r_[np.random.default_rng(0).integers(0, 20, 600), 20, 20]
    table = pd.DataFrame({"item": [f"p{i}" for i in items], "price": np.r_[np.arange(20) ** 2 + 0.99, 77.31][items]})
    model = mf.OutlierDetector(types={"price": "real"}).fit(table.assign(fee=orders(602).fee)).model_
    model.save(tmp_path / "m.npz")
    with np.load(tmp_path / "m.npz") as file:
        assert 361.99 in file["judge/rules/float64"]
        assert 77.31 not in file["judge/rules/float64"]


def test_a_heavy_row_is_one_witness_to_a_lookup():
    items = np.r_[20, np.random.default_rng(0).integers(0, 20, 600)]
    table = orders(601).assign(item=[f"p{i}" for i in items], price=np.r_[np.arange(20) ** 2 + 0.99, 77.31][items])
    model = mf.OutlierDetector(types={"price": "real"}).fit(table, sample_weight=np.r_[150.5, np.ones(600)]).model_
    tables = np.concatenate([rule.table.ravel() for rule in model.scorer().rules.rules if rule.kind == "lookup"])
    assert 361.99 in tables
    assert 77.31 not in tables


def test_a_cell_that_another_rule_bears_out_is_spared():
    table = orders(500).assign(left=lambda t: (5000 - t.net).round(2), tip=lambda t: (t.fee + 1).round(2))
    odd = mf.OutlierDetector().fit(table).explain(table[:20].assign(total=table.total[:20] + 60), 20)
    assert not {cell.column for row in odd for cell in row.cells if cell.usual} & {"net", "fee"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda header, arrays: header["calendar"]["parts"][0].update(place=1),
        lambda header, arrays: header["calendar"]["parts"][0].update(name="year"),
        lambda header, arrays: header["calendar"]["parts"].pop(),
        lambda header, arrays: header["calendar"].update(places=[0, 99]),
        lambda header, arrays: header["rules"]["rules"][0].update(rule="Model"),
        lambda header, arrays: header["rules"]["rules"].pop(0),
        lambda header, arrays: (header.pop("rules"), header.pop("calendar")),
        lambda header, arrays: arrays["judge/rules/float64"].fill(0),
        lambda header, arrays: arrays.pop("judge/overall"),
    ],
)
def test_damaged_rules_and_calendars_are_refused(detector, tmp_path, damage):
    detector.model_.save(path := tmp_path / "m.npz")
    with np.load(path) as file:
        arrays = dict(file)
    damage(header := json.loads(arrays["header"].tobytes()), arrays)
    np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(ValueError, match="damaged"):
        mf.load(path)


def test_an_empty_row_is_still_the_least_odd(table, detector):
    assert_array_equal(detector.p_values(table[:1].reindex([-1])), 1)


def test_many_rules_of_a_small_table_raise_no_more_than_the_stated_alarms():
    rng = np.random.default_rng(0)
    low = rng.normal(size=(3200, 20))
    X = np.c_[low, low + rng.exponential(size=low.shape) * np.where(rng.random(low.shape) < 0.003, -0.01, 1)]
    kept = X[:200][(X[:200, :20] < X[:200, 20:]).all(axis=1)]  # as a search picks the rules that its rows keep
    detector = mf.OutlierDetector(rules=[f"x{j} <= x{j + 20}" for j in range(20)], find_rules=False).fit(kept)
    assert 0.02 < (detector.p_values(X[200:]) <= 0.05).mean() < 0.065
