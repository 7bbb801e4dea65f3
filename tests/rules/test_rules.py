"""Each kind of rule tests rows, computes a cell and limits one as plain arithmetic does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixframe.rules.absence import learn_absence
from mixframe.rules.formula import LOG, Formula, Term, linear_term
from mixframe.rules.lookup import Key, band_edges, learn_lookup, roundest
from mixframe.rules.rule import Unknown
from mixframe.rules.weekdays import learn_weekdays
from rules.planted import START, days, money, read

N = 200


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def columns(table):
    schema, X = read(table)
    return schema, X.T.copy()


def unknown(d, *places):
    """Each column lies between 0 and 50."""
    return Unknown(np.isin(np.arange(d), places)[:, None], np.tile([0.0, 50.0], (d, 1)))


def test_a_sum_excuses_only_the_rounding_that_it_names(rng):
    a, b, cents = money(rng, N), money(rng, N), rng.integers(-3, 4, N)
    schema, cells = columns({"a": a, "b": b, "total": (a + b + cents / 100).round(2)})
    cells[0, :9] = np.nan
    rule, seen = Formula(schema, (linear_term(1, 2), linear_term(-1, 0), linear_term(-1, 1))), np.arange(N) >= 9
    assert_array_equal(rule.verdicts(cells), [seen, seen & (cents != 0)])
    assert_array_equal(replace(rule, rounded=(0, 1, 2)).broken(cells), seen & (abs(cents) > 1))
    assert_array_equal(rule.computed(2, cells), np.where(seen, (a + b).round(2), np.nan))
    assert (rule.text, rule.words) == ("total == a + b", "total is a + b")


def test_a_part_is_limited_by_what_the_unknown_parts_can_be(rng):
    schema, cells = columns({name: money(rng, N) for name in ("a", "b", "total")})
    rule = Formula(schema, (linear_term(1, 2), linear_term(-1, 0), linear_term(-2, 1)))
    assert_allclose(rule.limits(0, cells, unknown(3, 0, 1))[:2], [cells[2] - 100, cells[2]], atol=1e-9)
    assert_allclose(rule.limits(1, cells, unknown(3, 1))[:2], [(cells[2] - cells[0]) / 2] * 2, atol=1e-9)


def test_products_and_logarithms_are_solved_for_any_column(rng):
    schema, cells = columns(dict(zip("aby", rng.lognormal(size=(3, N)), strict=True)))
    a, b, y = cells
    ratio = Formula(schema, (linear_term(1, 2), Term(-3, (0, 1), (1, -1))))
    assert_allclose([ratio.computed(j, cells) for j in range(3)], [y * b / 3, 3 * a / y, 3 * a / b])
    logarithm = Formula(schema, (linear_term(1, 2), Term(-1 / np.log(10), (0,), (LOG,))))
    assert_allclose([logarithm.computed(j, cells) for j in (0, 2)], [10**y, np.log10(a)])
    assert (ratio.text, logarithm.words) == ("y == 3 * a / b", "y is log10(a)")


@pytest.mark.parametrize(("relation", "keeps"), [("<=", np.less_equal), ("<", np.less)])
def test_an_order_of_dates_is_broken_exactly_outside_its_limits(relation, keeps, rng):
    start, end = (START + days(rng.integers(20, size=N)) for _ in range(2))
    schema, cells = columns({"start": start, "end": end})
    rule = Formula(schema, (linear_term(1, 0), linear_term(-1, 1)), relation)
    assert_array_equal(~rule.broken(cells), keeps(start, end))
    for j in range(2):
        low, high, _ = rule.limits(j, cells, unknown(2, j))
        assert_array_equal((low <= cells[j]) & (cells[j] <= high), keeps(start, end))


def test_a_lookup_lists_the_usual_value_of_each_key_that_several_rows_have(rng):
    a, b = rng.integers(3, size=(2, N))
    a[-1] = 3
    y = 10.5 * a + b
    schema, cells = columns({"a": a, "b": b, "y": np.r_[y[:2] + 1, y[2:]]})
    rule = learn_lookup(schema, cells, (Key(0), Key(1)), 2)
    assert_array_equal(rule.computed(2, cells), np.r_[y[:-1], np.nan])
    assert_array_equal(rule.verdicts(cells), [a < 3, np.arange(N) < 2])
    assert_array_equal(rule.unlisted(cells), a == 3)


def test_a_label_limits_a_number_to_its_band():
    age = np.arange(N) % 90
    band = np.searchsorted([18, 65], age, "right")
    schema, cells = columns({"age": age, "band": np.array([*"abc"])[band]})
    rule = learn_lookup(schema, cells, (Key(0, edges=band_edges(*cells)),), 1)
    low, high, _ = rule.limits(0, cells, unknown(2, 0))
    assert_array_equal([np.ceil(low), np.floor(high)], np.array([[-np.inf, 18, 65], [17, 64, np.inf]])[:, band])
    assert np.isinf(rule.limits(0, cells, unknown(2, 0, 1))[:2]).all()
    assert rule.words == "the band of age (from 18, 65) determines band"


@pytest.mark.parametrize(
    ("low", "high", "edge"), [(17, 18, 18), (2.46, 2.53, 2.5), (-3, 8, 0), (0, 12, 1), (0, 0.3, 0.1)]
)
def test_an_edge_is_a_round_number(low, high, edge):
    assert roundest(low, high) == edge


@pytest.mark.parametrize("lost", [0, 0.3])
def test_an_absence_demands_a_cell_elsewhere_only_if_it_is_exact(lost, rng):
    age = np.arange(N) % 50
    schema, cells = columns({"age": age, "pay": np.where((age < 16) | (rng.random(N) < lost), np.nan, money(rng, N))})
    rule = learn_absence(schema, cells, 0, 1)
    assert rule.words == f"pay is missing {'' if lost else 'exactly '}where age is below 16"
    low, high, may_miss = rule.limits(1, cells, unknown(2, 1))
    assert_array_equal([low > high, may_miss], [age < 16, (age < 16) | bool(lost)])
    cells[1] = np.where(is_missing := rng.random(N) < 0.5, np.nan, 1)
    assert_array_equal(rule.broken(cells), np.where(age < 16, ~is_missing, is_missing & (not lost)))


def test_weekdays_agree_with_pandas():
    every = pd.date_range(START, periods=N)
    schema, cells = columns({"day": every})
    rule = learn_weekdays(schema, cells[:, every.day_of_week < 5], 0)
    assert_array_equal(rule.broken(cells), every.day_of_week >= 5)
    assert rule.words == "day is never a Saturday or Sunday"
    assert learn_weekdays(schema, cells, 0) is None
