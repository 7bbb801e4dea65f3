"""The search finds planted rules in their simplest form, with their exceptions, and finds nothing else."""

import numpy as np
import pandas as pd
import pytest

from mixframe.common.workers import serial_blas
from mixframe.rules.search import search
from rules.planted import CASES, START, days, money, read

SUMS_AND_PRODUCTS = ["sum_of_2", "sum_of_12", "rare_term", "shares", "tariff", "product", "ratio", "duration"]
WRONG = 5


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def found(table, declared=()):
    schema, X = read(table)
    with serial_blas:
        return search(schema, X, declared), X.T


def texts(table):
    return [rule.text for rule in found(table)[0]]


def noise(rng, n, d=4):
    labels = {f"label{j}": rng.choice([*"abcd"], n) for j in range(d // 2)}
    return labels | {f"size{j}": rng.lognormal(0, 0.5, n).round(1) for j in range(d // 2)}


def planted(name, rng, n, d=4):
    columns, text = CASES[name](rng, n)
    return pd.DataFrame(columns | noise(rng, n, d)).sample(frac=1, random_state=0, ignore_index=True), text


def assert_found(table, text, wrong=()):
    rules, cells = found(table)
    assert [rule.text for rule in rules] == [text]
    assert np.flatnonzero(rules[0].broken(cells)).tolist() == list(wrong)


@pytest.mark.parametrize("name", CASES)
def test_a_rule_is_found_in_few_rows(name, rng):
    assert_found(*planted(name, rng, 400 if name == "dummies_40" else 80))


@pytest.mark.parametrize("name", [name for name in CASES if name != "absent_together"])
def test_missing_cells_hide_no_rule(name, rng):
    table, text = planted(name, rng, 800)
    assert_found(table.mask(rng.random(table.shape) < 0.05), text)


@pytest.mark.parametrize("factor", [1, 10**6])
@pytest.mark.parametrize("name", SUMS_AND_PRODUCTS)
def test_wrong_numbers_are_the_exceptions(name, factor, rng):
    table, text = planted(name, rng, 1000)
    table.loc[: WRONG - 1, "y"] = (table.y[:WRONG] + 7) * factor
    assert_found(table, text, range(WRONG))


@pytest.mark.parametrize(
    ("name", "spoiled"),
    [
        ("dummies_40", lambda rows: 1 - rows.y),
        ("amounts_in_order", lambda rows: rows.limit + 3),
        ("dates_in_order", lambda rows: rows.y + days(40)),
        ("one_key", lambda rows: rows.y.map({"r0": "r1", "r1": "r2", "r2": "r0"})),
        ("two_keys", lambda rows: np.where(rows.y == 5, 9, 5)),
        ("bands", lambda rows: np.where(rows.y == "old", "child", "old")),
        ("month", lambda rows: rows.y % 12 + 1),
        ("working_days", lambda rows: rows.y + days(5 - rows.y.dt.day_of_week)),
    ],
)
def test_other_wrong_cells_are_the_exceptions(name, spoiled, rng):
    table, text = planted(name, rng, 1000)
    table.loc[: WRONG - 1, "y"] = spoiled(table[:WRONG])
    assert_found(table, text, range(WRONG))


def test_rules_are_found_among_many_columns(rng):
    names = ["sum_of_12", "product", "two_keys", "bands"]
    cases = {name: pd.DataFrame(CASES[name](rng, 600)[0]).rename(columns={"y": name}) for name in names}
    table = pd.concat([*cases.values(), pd.DataFrame(noise(rng, 600, 180))], axis=1)
    rules = found(table.sample(frac=1, axis=1, random_state=0))[0]
    assert sorted(sorted(rule.columns) for rule in rules) == sorted(sorted(case) for case in cases.values())


@pytest.mark.parametrize("n", [10, 30, 300, 3000])
def test_chance_makes_no_rules(n, rng):
    flags = {f"flag{j}": (rng.random(n) < 0.03 * (j + 1)).astype(int) for j in range(8)}
    dates = {f"day{j}": START + days(rng.integers(900, size=n) + 500 * j) for j in range(2)}
    table = pd.DataFrame(noise(rng, n, 20) | flags | dates)
    assert texts(table) == texts(table.mask(rng.random(table.shape) < 0.1)) == []


def test_related_numbers_that_merely_stay_apart_have_no_order(rng):
    low = rng.lognormal(5, 1, 3000)
    assert texts({"low": low, "high": low * rng.lognormal(0.9, 0.3, 3000)}) == []


def test_what_other_rules_imply_is_left_out(rng):
    city, n = rng.integers(72, size=900), 900
    places = {name: [f"{name}{i}" for i in city // size] for name, size in (("city", 1), ("state", 3), ("land", 18))}
    ordered = START + days(rng.integers(400, size=n))
    sent = ordered + days(rng.integers(5, size=n))
    dates = {"ordered": ordered, "sent": sent, "arrived": sent + days(rng.integers(5, size=n))}
    net, tax = money(rng, n), money(rng, n)
    table = places | dates | {"net": net, "tax": tax, "gross": (net + tax).round(2)}
    expected = ["gross == net + tax", "state -> land", "city -> state", "ordered <= sent", "sent <= arrived"]
    assert texts(table) == expected


def test_a_share_of_a_total_is_stated_by_that_total(rng):
    a, b, c = rng.integers(50, 9000, (3, 400))
    table = {"a": a, "b": b, "c": c, "total": a + b + c, "of_a": a / (a + b + c), "of_b": b / (a + b + c)}
    assert sorted(texts(table)) == ["a == total * of_a", "b == total * of_b", "total == a + b + c"]


def test_a_declared_rule_comes_first_and_once(rng):
    table = planted("tariff", rng, 100)[0]
    declared = found(table)[0]
    assert found(table, declared)[0] == declared


@pytest.mark.parametrize("size", [1e-60, 1e60])
def test_the_scale_does_not_matter(size, rng):
    a, b = size * rng.normal(size=(2, 100))
    assert texts({"a": a, "b": b, "c": a + b}) == ["c == a + b"]


@pytest.mark.filterwarnings("ignore:Left out")
def test_degenerate_columns_make_no_rules(rng):
    a, rare = rng.normal(size=200), np.arange(200) < 2
    assert texts({"a": a}) == []
    assert texts({"a": a, "one": 1.0, "two": 2.0, "none": np.nan, "rare": rare * 1.0, "rarer": rare * a}) == []


def test_counts_that_often_tie_and_never_cross_have_an_order(rng):
    low = 1 + rng.poisson(9, 3000)
    assert texts({"low": low, "high": low + rng.poisson(3, 3000)}) == ["low <= high"]
