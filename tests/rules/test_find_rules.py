"""`find_rules`, and the `Rules` that it gives."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mixframe as mf
from mixframe.rules import report

WRONG = [3, 50, 51, 200, 333, 420]


def bills(n=1500):
    rng = np.random.default_rng(0)
    net, fee, city = *rng.gamma(2, 30, (2, n)).round(2), rng.integers(12, size=n)
    names = {"city": [f"c{i}" for i in city], "region": [f"r{i % 3}" for i in city]}
    return pd.DataFrame(
        {"id": [f"b{i}" for i in range(n)], "net": net, "fee": fee, "total": (net + fee).round(2)} | names
    )


@pytest.fixture(scope="module")
def table():
    table = bills()
    table.loc[WRONG, "total"] += 5
    return table.set_axis(table.index[::-1])


@pytest.fixture(scope="module")
def rules(table):
    return mf.find_rules(table)


def test_rules_print_with_their_exceptions(rules):
    assert str(rules).splitlines() == [
        f"{rules[0]}: 6 exceptions (rows 3, 50, 51, 200, 333, ...)",
        "city determines region: no exceptions",
    ]
    assert rules.records()[0]["rows"] == WRONG
    assert rules.records()[1] == {
        "text": "city -> region",
        "words": "city determines region",
        "kind": "lookup",
        "columns": ["city", "region"],
        "exceptions": 0,
        "rows": [],
    }


def test_they_are_an_immutable_sequence(rules, table):
    assert isinstance(rules[1:], mf.Rules)
    assert rules[::-1].records() == rules.records()[::-1] == pickle.loads(pickle.dumps(rules)).records()[::-1]
    assert str(rules[:0]) == "No rules."
    assert rules[:0].broken(table).shape == (len(table), 0)
    with pytest.raises(AttributeError):
        rules.n_rows = 1


def test_another_table_needs_only_their_columns(rules):
    other = bills(9).drop(columns="id").assign(note="x").iloc[:, ::-1]
    other.loc[2, "region"], other.loc[4, "city"], other.loc[5, "net"] = "new", "new", np.nan
    assert np.argwhere(rules.broken(other)).tolist() == [[2, 1]]
    assert str(rules[1:].on(other[["region", "city"]])) == "city determines region: 1 exception (row 2)"
    with pytest.raises(ValueError, match="no column 'fee'"):
        rules.broken(other.drop(columns="fee"))


def test_declared_rules_come_first_and_the_search_can_be_off(table):
    assert [rule.kind for rule in mf.find_rules(table, ["city -> region"])] == ["lookup", "equality"]
    assert [rule.text for rule in mf.find_rules(table, "net <= total", search=False)] == ["net <= total"]
    assert [rule.kind for rule in mf.find_rules(table, types={"fee": "ignore", "net": "ignore"})] == ["lookup"]
    with pytest.raises(ValueError, match="is broken by"):
        mf.find_rules(table, ["net <= fee"])
    with pytest.raises(ValueError, match="search"):
        mf.find_rules(table, search="no")


def held_by(library, table):
    numbers = table[["net", "fee", "total"]].to_numpy()
    return {
        "pandas": lambda: table,
        "dict": lambda: table.to_dict("list"),
        "array": lambda: numbers,
        "objects": table.to_numpy,
        "polars": lambda: pytest.importorskip("polars").DataFrame(table.to_dict("list")),
        "pyarrow": lambda: pytest.importorskip("pyarrow").table(table.to_dict("list")),
        "dask": lambda: pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3, sort=False),
        "dask array": lambda: pytest.importorskip("dask.array").from_array(numbers, (500, 2)),
    }[library]()


@pytest.mark.parametrize("library", ["pandas", "dict", "array", "objects", "polars", "pyarrow", "dask", "dask array"])
def test_a_large_table_is_sampled_and_keeps_its_row_numbers(library, monkeypatch):
    monkeypatch.setattr(report, "MOST_ROWS", 900)
    table, wrong = bills(), list(range(100, 1500, 200))
    table.loc[wrong, "total"] += 5
    rules = mf.find_rules(held := held_by(library, table))
    assert "sample of 900 of the 1,500 rows" in str(rules)
    assert set() < set(rules.records()[0]["rows"]) < set(wrong)
    assert rules.records() == mf.find_rules(held).records()
    assert rules.on(held).records()[0]["rows"] == wrong == np.flatnonzero(np.asarray(rules.broken(held))[:, 0]).tolist()
    assert "sample" not in str(rules.on(held))


def test_rows_outside_the_sample_are_not_read(monkeypatch):
    monkeypatch.setattr(report, "MOST_ROWS", 300)
    table = bills()
    table.loc[~table.index.isin(report._sampled(table)[1]), "net"] = np.inf
    assert len(mf.find_rules(table)) == 2
    with pytest.raises(ValueError, match=r"In a sample of 300 rows: .* is broken by"):
        mf.find_rules(table, ["total <= fee"])


@pytest.mark.parametrize("table", [[], [1.0, 2.0], pd.Series([1.0, 2.0]), pd.DataFrame({"x": []}), None])
def test_what_is_no_table_is_refused(table):
    with pytest.raises(ValueError, match="X"):
        mf.find_rules(table)
