"""`compare` lists the first table's rules that the second breaks, and none that the search itself flatters."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from mixframe.comparison.alignment import align
from mixframe.comparison.chance import Chance
from mixframe.comparison.rules import broken_rules
from mixframe.estimators.comparison import schema_of
from mixframe.rules.lookup import Key, Lookup


def stays(n, seed):
    rng = np.random.default_rng(seed)
    town, (net, fee) = rng.zipf(1.5, n), rng.gamma(2, 30, (2, n)).round(2)
    start = rng.choice(pd.bdate_range("2021-01-01", periods=300), n)
    table = pd.DataFrame({"id": seed * n + np.arange(n), "net": net, "fee": fee, "total": (net + fee).round(2)})
    table = table.assign(start=start, end=start + rng.integers(9, size=n).astype("m8[D]"))
    table = table.assign(town=[f"t{i}" for i in town], region=[f"r{i % 3}" for i in town])
    return table.assign(tax=np.where(town % 3 == 0, np.nan, rng.normal(size=n)))


A, B = stays(1200, 0), stays(1200, 1)
SOME = np.random.default_rng(2).random(len(B)) < 0.1


def found(first, second, types=None):
    return list(broken_rules(align(schema_of(first, types), first, second), Chance(0.01, 1)))


@pytest.mark.parametrize(
    ("change", "columns"),
    [
        ({"total": B.total + 0.05 * SOME}, {"net", "fee", "total"}),
        ({"end": B.end.mask(SOME, B.start - pd.Timedelta(days=1))}, {"start", "end"}),
        ({"start": B.start - pd.to_timedelta(SOME * (B.start.dt.day_of_week + 1), "D")}, {"start"}),
        ({"tax": B.tax.mask(SOME, B.tax.isna().map({True: 0.5, False: np.nan}))}, {"region", "tax"}),
    ],
)
def test_a_broken_rule_is_listed_with_both_shares(change, columns):
    [finding] = found(A, B.assign(**change))
    assert (finding.kind, {*finding.columns}) == ("rule", columns)
    assert_allclose([finding.first, finding.second], [0, SOME.mean()])


def test_the_report_says_the_rule_and_counts_every_row_that_it_applies_to():
    first = A.assign(total=A.total + (A.index < 6))[["net", "fee", "total"]]
    second = first.assign(total=(A.total + (A.index < 150)).mask(A.index >= 600))
    assert "  the rule that total is net + fee: broken in 0.5% to 25.0% of rows\n" in str(mf.compare(first, second))


def test_a_rule_that_is_kept_better_is_not_listed():
    first = stays(20_000, 3)[["net", "fee", "total"]]
    assert found(first.assign(total=first.total + (first.index < 100)), first) == []


def test_a_lookup_is_broken_by_another_level_and_not_by_a_new_one():
    first, second = A[["town", "region"]], B[["town", "region"]]
    [finding] = found(first, second.assign(region=second.region.mask(SOME, "r0")))
    assert finding.columns == ("town", "region")
    assert found(first, second.replace("r0", "North")) == []
    assert found(first, second.assign(town="new " + second.town)) == []


def test_the_rows_that_were_searched_are_no_evidence(monkeypatch):
    """Even for a search that learns its rows by heart."""

    def by_heart(schema, X):
        return [Lookup(schema, (Key(0),), 1, X[np.unique(X[:, 0], return_index=True)[1]].T, False)]

    monkeypatch.setattr("mixframe.comparison.rules.search", by_heart)
    rng = np.random.default_rng(0)
    first, second = (pd.DataFrame({"a": rng.integers(1500, size=2000), "b": rng.random(2000)}) for _ in range(2))
    assert found(first, second) == []


@pytest.mark.parametrize(("pool", "types"), [("(other)", None), (-1, {"town": "category"}), (-1, None)])
def test_a_pool_breaks_nothing(pool, types):
    town = np.r_[np.arange(3000) % 40, 100 + np.arange(150)]
    table = pd.DataFrame({"town": town if pool == -1 else [f"t{i}" for i in town], "twice": 2 * town})
    table["tax"] = np.where((town < 10) | (town >= 100), np.nan, np.random.default_rng(0).random(len(town)))
    assert found(table, table.assign(town=table.town.mask(town >= 100, pool)), types) == []
    assert found(table, table.assign(town=table.town.to_numpy()[::-1]), types)


@pytest.mark.filterwarnings("ignore:Pooled")
def test_fresh_rows_and_a_copy_break_nothing():
    assert found(A, B) == []
    assert found(A, mf.Synthesizer(random_state=0).fit(A.drop(columns="id")).sample(3000)) == []
