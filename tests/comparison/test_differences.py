"""What `compare` says in words: each planted change once, with the figures that pandas gives, and nothing else."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf
from mixframe.comparison.alignment import align
from mixframe.comparison.chance import Chance
from mixframe.comparison.differences import differences
from mixframe.estimators.comparison import schema_of


def orders(n, seed):
    rng = np.random.default_rng(seed)
    shop = rng.choice(["north", "south", "web"], n, p=[0.5, 0.3, 0.2])
    age = rng.normal(np.where(shop == "web", 35, 45), 10).round(1)
    net, fee = rng.lognormal(3, 2, n).round(2), rng.gamma(2, 3, n).round(2)
    return pd.DataFrame(
        {
            "order_id": seed * n + np.arange(n),
            "note": [f"note {seed} {i}" for i in range(n)],
            "shop": shop,
            "town": [f"t{i}" for i in rng.zipf(1.6, n)],
            "paid": rng.random(n) < 0.5,
            "age": age,
            "score": 2 * age + rng.normal(0, 20, n),
            "height": rng.normal(170, 8, n),
            "net": net,
            "fee": fee,
            "total": net + fee,
            "day": np.datetime64("2024-01-01") + rng.integers(60, size=n).astype("m8[D]"),
        }
    )


A, B = orders(1500, 0), orders(1500, 1)
NOISE = np.random.default_rng(2).random(len(B))


def found(first, second, types=None):
    return differences(align(schema_of(first, types), first, second))


def in_web(table, name):
    return table.loc[table["shop"] == "web", name].mean()


@pytest.mark.parametrize(
    ("change", "kind", "columns", "figure"),
    [
        ({"age": B.age.mask(NOISE < 0.5)}, "missing", ("age",), lambda t: t.age.isna().mean()),
        ({"note": None, "day": pd.NaT}, "missing", ("note", "day"), lambda t: t.note.isna().mean()),
        ({"age": B.age + 8}, "mean", ("age",), lambda t: t.age.mean()),
        ({"age": B.age * 12}, "mean", ("age",), lambda t: t.age.mean()),
        ({"height": 2 * B.height - 170}, "spread", ("height",), lambda t: t.height.std(ddof=0)),
        ({"height": B.height.mask(NOISE < 0.015, -1e9)}, "below", ("height",), lambda t: (t.height < 0).mean()),
        ({"paid": NOISE < 0.7}, "share", ("paid",), lambda t: t.paid.mean()),
        ({"shop": B.shop.mask(NOISE < 0.1, "fair")}, "new", ("shop",), lambda t: (t.shop == "fair").mean()),
        (
            {"height": B.height + 12 * (B.shop == "web")},
            "group mean",
            ("height", "shop"),
            lambda t: in_web(t, "height"),
        ),
        ({"paid": B.paid | (B.shop == "web")}, "group share", ("paid", "shop"), lambda t: in_web(t, "paid")),
        ({"score": B.score.to_numpy()[::-1]}, "slope", ("score", "age"), lambda t: np.polyfit(t.age, t.score, 1)[0]),
    ],
)
def test_one_change_is_said_once_with_both_figures(change, kind, columns, figure):
    [finding] = found(A, later := B.assign(**change))
    assert (finding.kind, finding.columns) == (kind, columns)
    assert_allclose([finding.first, finding.second], [figure(A), figure(later)], atol=2e-3)


def test_a_group_that_did_not_move_is_not_what_a_finding_leads_with():
    first, second = (t.assign(paid=(t.shop != "web") & (share > NOISE)) for t, share in ((A, 0.5), (B, 1)))
    [text] = [finding.text for finding in found(first, second) if finding.kind == "group share"]
    assert "True in 50% to 100% of rows where shop is not web, and still 0% elsewhere" in text


def test_samples_of_one_population_do_not_differ():
    """For all its heavy tails, rare levels, exact total and fresh keys."""
    both = pd.concat([A, B])
    for seed, cut in enumerate([1500, 1500, 1500, 2900, 2950, 200]):
        dealt = both.sample(frac=1, random_state=seed)
        assert found(dealt[:cut], dealt[cut:]) == []
    assert found(A, B.assign(age=np.r_[1e300, B.age[1:]])) == []


@pytest.mark.parametrize("columns", [["shop", "town", "age", "height"], ["shop", "day", "age", "fee", "paid"]])
def test_repeated_rows_are_no_more_evidence(columns):
    assert found(*(each[:300][columns].sample(6000, replace=True, random_state=0) for each in (A, B))) == []
    assert found(*(pd.concat([each[:300][columns[:2]]] * 20) for each in (A, B))) == []


@pytest.mark.parametrize(("m", "n"), [(200, 200), (2000, 30)])
def test_chance_is_ruled_out_no_sooner_than_by_fishers_exact_test_and_not_much_later(m, n):
    for hits in range(n + 1):
        counts = np.array([[2.0, m - 2], [hits, n - hits]])
        p = stats.hypergeom.sf(hits - 1, m + n, hits + 2, n)
        assert p > 1e-6 if Chance(1e-3, 1).explains(np.array([1.0, 0]), *counts) else p < 5e-4


def test_levels_are_named_by_their_own_text_in_any_library():
    later = B.assign(shop=B.shop.replace("web", "Online"))
    for library in (pd.DataFrame, pl.from_pandas):
        levels = {each.kind: each.levels for each in found(library(A), library(later))}
        assert levels == {"new": ("Online",), "vanished": ("web",)}


@pytest.mark.parametrize(("value", "kind"), [(np.nan, "missing"), (0.0, "mean")])
def test_a_column_that_is_stuck_does_not_pass_for_repeated_rows(value, kind):
    columns = ["score", "shop"]
    assert found(A[columns], B[columns].assign(score=value))[0].kind == kind
    assert found(A[["score"]], B[["score"]].assign(score=value))[0].kind == kind


def test_many_new_levels_count_though_each_is_rare():
    [finding] = found(A, B.assign(shop=B.shop.mask(NOISE < 0.05, B.note)))
    assert (finding.kind, len(finding.levels)) == ("new", (NOISE < 0.05).sum())


@pytest.mark.parametrize(("pool", "types"), [("(other)", None), (-1, {"town": "category"}), (-1, None)])
def test_a_copys_pool_of_rare_levels_is_no_difference(pool, types):
    table = A if pool != -1 else A.assign(town=A.town.str[1:].astype(int))
    copy = table.assign(town=table.town.mask(table.groupby("town").town.transform("size") < 3, pool))
    assert (copy.town == pool).mean() > 0.03
    assert found(table, copy, types) == []
    swollen = copy.assign(town=copy.town.mask(NOISE < 0.5, pool))
    assert found(table, swollen, types)[0].columns == ("town",)


def test_the_report_opens_with_the_largest_difference_and_writes_dates_as_dates():
    first = A[["age", "day", "height", "fee"]][:600]
    later = first.assign(age=first.age.mask(np.arange(600) % 2 == 0), day=first.day + pd.Timedelta(days=366))
    report = mf.compare(first, later.drop(columns="fee").assign(height=first.height + 4))
    before, after = (table.day.mean().round("D").date() for table in (first, later))
    assert [line.strip() for line in str(report).splitlines()[1:5]] == [
        "fee: only in the first table",
        f"day: mean {before} to {after}",
        "age: missing in 0% to 50% of rows",
        f"height: mean {first.height.mean():.1f} to {first.height.mean() + 4:.1f}",
    ]
    records = pd.DataFrame(report.records())
    assert_allclose(records["size"][2], stats.pearsonr([0, 0, 1, 1], [0, 0, 0, 1]).statistic)


def test_the_tables_are_left_as_they_were():
    first = np.random.default_rng(0).zipf(1.5, (300, 1)).astype(float)
    values, counts = np.unique(first, return_counts=True)
    kept = first.copy()
    assert found(first, np.where(np.isin(first, values[counts < 3]), -1, first)) == []
    assert (first == kept).all()
