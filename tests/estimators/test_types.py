"""Raw tables: every answer agrees with brute force, and comes back in the table's own types."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixframe as mf
from mixframe.data.rows import Rows
from mixframe.fit.finishing import with_edges

KINDS = ["Mixture", "Density"]
GRID = np.linspace(-9, 13, 1100)  # which misses the atom at zero
each_kind = pytest.mark.parametrize("kind", KINDS)


def customers(n=600, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.random(n) < 0.4
    return pd.DataFrame(
        {
            "plan": np.where(rng.random(n) < np.where(group, 0.8, 0.1), "plus", rng.choice(["basic", "trial"], n)),
            "visits": rng.poisson(np.where(group, 6, 1)),
            "balance": rng.normal(np.where(group, 4, 0.5)) * (rng.random(n) < np.where(group, 0.8, 0.5)),
        }
    )


def fitted(kind, table, sample_weight=None, **settings):
    return getattr(mf, kind)(random_state=0, **settings).fit(table, sample_weight=sample_weight).model_


@functools.cache
def enumerated(kind):
    """A model, and all its cells with their masses. `is_atom` marks those that are no stretch of the grid."""
    model = fitted(kind, customers())
    cells = itertools.product(model.schema["plan"].levels, range(45), [0.0, *GRID])
    table = pd.DataFrame(cells, columns=list(model.columns))
    return model, table.assign(mass=model.pdf(table) * np.where(table.balance == 0, 1, GRID[1] - GRID[0]))


@each_kind
def test_the_masses_of_all_cells_sum_to_one(kind):
    model, cells = enumerated(kind)
    assert [column.type for column in model.schema] == ["category", "integer", "real"]
    assert model.schema["balance"].atoms == (0,)
    assert cells.mass.sum() == pytest.approx(1, abs=2e-3)


@each_kind
def test_marginals_and_holes_are_sums_over_the_other_cells(kind):
    model, cells = enumerated(kind)
    sums = cells.groupby(["plan", "visits"], as_index=False).mass.sum()
    assert_allclose(model.marginal(["plan", "visits"]).pdf(sums[["plan", "visits"]]), sums.mass, atol=3e-4)
    assert_allclose(model.pdf(sums[["plan", "visits"]].assign(balance=np.nan)), sums.mass, atol=3e-4)
    assert model.marginal("balance").pdf([0.0])[0] == pytest.approx(cells.mass[cells.balance == 0].sum(), abs=1e-4)


@each_kind
def test_conditionals_and_imputed_cells_agree_with_the_sums(kind):
    model, cells = enumerated(kind)
    own = cells[cells.visits == 4].assign(mass=lambda own: own.mass / own.mass.sum())
    given, mean = model.condition("visits", [4]), own.mass @ own.balance
    assert_allclose(given.probabilities("plan")[0], own.groupby("plan").mass.sum(), atol=2e-3)
    assert given.mean()[0, 1] == pytest.approx(mean, abs=0.01)
    filled = model.impute(pd.DataFrame({"plan": [None], "visits": [4], "balance": [np.nan]}))
    assert filled.plan[0] == own.groupby("plan").mass.sum().idxmax()
    assert filled.balance[0] == pytest.approx(mean, abs=0.01)


@each_kind
@pytest.mark.parametrize("name", ["visits", "balance"])
def test_distribution_functions_and_quantiles_agree_with_the_sums(kind, name):
    model, cells = enumerated(kind)
    law, cumulative = model.marginal(name), cells.groupby(name).mass.sum().cumsum()
    assert_allclose(law.cdf(cumulative.index[::7].to_numpy()), cumulative.iloc[::7], atol=5e-3)
    levels = [0.05, 0.33, 0.7, 0.95]
    assert_allclose(law.ppf(levels), cumulative.index[np.searchsorted(cumulative, levels)], atol=0.04)


@each_kind
def test_moments_and_draws_agree_with_the_sums(kind):
    model, cells = enumerated(kind)
    numbers, draws = cells[["visits", "balance"]], model.sample(40_000, rng=0)
    assert np.isnan(model.mean()[0])
    assert_allclose(model.mean()[1:], cells.mass @ numbers, atol=0.01)
    assert_allclose(model.cov()[1:, 1:], np.cov(numbers.T, aweights=cells.mass, bias=True), rtol=0.03)
    assert_array_equal(draws.dtypes, customers().dtypes)
    shares = [table.assign(balance=table.balance == 0).groupby(["plan", "balance"]) for table in (draws, cells)]
    assert_allclose(shares[0].size() / len(draws), shares[1].mass.sum(), atol=0.01)


@each_kind
def test_an_unseen_level_costs_a_fixed_amount_and_says_nothing_else(kind):
    model, rows = enumerated(kind)[0], customers(5, seed=1)
    assert_allclose(model.logpdf(rows.assign(plan="new")), model.logpdf(rows.assign(plan=None)) + np.log(1e-9))


@each_kind
def test_large_whole_numbers_keep_their_step_and_correlation_and_sum_to_one(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    model = fitted(kind, {"grams": 25 * np.rint(160 + 20 * x), "length": x + rng.normal(0, 0.3, 500)})
    assert model.marginal("grams").pdf(np.arange(-10_000, 20_000, 25)).sum() == pytest.approx(1, abs=1e-3)
    draws = model.sample(4000, rng=0)
    assert not (draws[:, 0] % 25).any()
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(0.958, abs=0.02)


@each_kind
@pytest.mark.parametrize(
    "law", [stats.expon(), stats.uniform(18, 50), stats.lognorm(1.5)], ids=lambda law: law.dist.name
)
def test_little_mass_lies_beyond_a_sharp_edge_and_the_density_has_no_spike(kind, law):
    x = law.rvs(500, random_state=0)
    model, grid = fitted(kind, x[:, None]), np.linspace(*law.ppf([0.02, 0.98]), 4001)
    assert model.cdf(law.support()[0] - 0.01 * np.subtract(*law.ppf([0.75, 0.25]))) < 1.5 / len(x)
    assert model.cdf(0.0) < 0.2 / len(x)
    assert np.isfinite(model.logpdf([-1.0]))
    assert np.trapezoid(model.pdf(grid), grid) == pytest.approx(np.diff(model.cdf(grid[[0, -1]]))[0], abs=2e-3)
    assert (model.pdf(grid) / law.pdf(grid))[grid < law.ppf(0.9)].max() < 2


@each_kind
def test_declared_bounds_hold_for_whole_numbers(kind):
    scores = np.random.default_rng(0).binomial(20, 0.85, (400, 1))
    model = fitted(kind, scores, bounds=(0, 20), types="integer")
    assert model.pdf(np.arange(21)).sum() == pytest.approx(1, abs=5e-4)
    assert model.logpdf([21]) == -np.inf
    assert model.sample(2000, rng=0).max() == 20


@each_kind
def test_dates_come_back_with_their_zone_and_unit(kind):
    days = pd.to_timedelta(np.random.default_rng(0).integers(0, 300, 400), "D")
    table = pd.DataFrame({"day": (pd.Timestamp("2024-01-01") + days).tz_localize("Europe/Paris"), "wait": days[::-1]})
    draws = fitted(kind, table).sample(500, rng=0)
    assert_array_equal(draws.dtypes, table.dtypes)
    assert (draws.day.dt.hour == 0).all()
    assert draws.day.between(table.day.min(), table.day.max()).mean() > 0.98


def test_one_hot_columns_and_zeros_make_no_clusters():
    rng = np.random.default_rng(0)
    numbers = rng.normal(5, 1, (800, 2)) * (rng.random((800, 2)) < [1, 0.3])
    model = fitted("Mixture", np.c_[numbers, np.eye(4)[rng.integers(4, size=800)]])
    assert model.n_components == 1
    assert (model.sample(1000, rng=0)[:, 2:].sum(axis=1) == 1).mean() > 0.97


def test_a_density_whose_members_have_different_trees_sums_to_one():
    rng = np.random.default_rng(0)
    X = (rng.random((300, 5)) * [2, 3, 4, 5, 3] + 0.6 * rng.random((300, 1))).astype(int)
    model = fitted("Density", X, types="category")
    assert model.pdf(list(itertools.product(*(column.levels for column in model.schema)))).sum() == pytest.approx(1)


def test_counts_as_weights_equal_repeated_rows():
    table, counts = customers(200), np.random.default_rng(0).integers(0, 4, 200)
    weighted, repeated = fitted("Mixture", table, counts), fitted("Mixture", table.loc[table.index.repeat(counts)])
    assert_allclose(weighted.logpdf(table), repeated.logpdf(table), atol=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "gradient", "n_components": 2},
        {"optimizer": mf.Evolution(generations=5)},
        {"regularizer": mf.Noise(0.05), "n_components": 2},
        {"regularizer": mf.Entropy(0.1), "n_components": 2, "optimizer": mf.Evolution(generations=5)},
        {"family": mf.Auto(numbers="student", counts="poisson"), "n_components": 2},
    ],
    ids=["gradient", "evolution", "noise", "entropy", "student"],
)
def test_other_plugins_fit_a_mixed_table_about_as_well(settings):
    fresh = customers(2000, seed=1)
    scores = [
        model.logpdf(fresh).mean() for model in (fitted("Mixture", customers(), **settings), enumerated("Mixture")[0])
    ]
    assert scores[0] > scores[1] - 0.06


def test_a_stream_learns_a_level_that_comes_late():
    stream, table = mf.Mixture(random_state=0), customers(3000)
    table.loc[(table.index >= 2000) & (table.plan == "trial"), "plan"] = "gift"
    for start in range(0, 3000, 500):
        stream.partial_fit(table[start : start + 500])
    plans = stream.model_.marginal("plan")
    shares = table.plan.value_counts(normalize=True)
    assert_allclose(plans.pdf(pd.DataFrame({"plan": shares.index})), shares, atol=0.02)


@each_kind
def test_partitions_may_hold_different_levels(kind):
    dd = pytest.importorskip("dask.dataframe")
    table = customers().sort_values("plan", ignore_index=True)
    remote = fitted(kind, dd.from_pandas(table, npartitions=4))
    assert remote.schema["plan"].levels == ("basic", "plus", "trial")
    assert remote.logpdf(table).mean() == pytest.approx(enumerated(kind)[0].logpdf(table).mean(), abs=0.02)


@each_kind
@pytest.mark.parametrize("n", [15, 200])
def test_amounts_of_every_size_are_drawn_positive(kind, n):
    amounts = np.random.default_rng(0).lognormal([10, 0], [3, 0.8], (n, 2))
    assert fitted(kind, amounts).sample(4000, rng=0).min() >= 0


def bills(n):
    """Gas that is billed in proportion to its use, which is nil in two months."""
    rng = np.random.default_rng(0)
    used = np.r_[0, 0, rng.gamma(0.8, 100, n - 2)]
    return pd.DataFrame({"used": used, "therms": (used * rng.normal(1, 0.002, n)).round(1), "bill": 3 + used.round()})


@each_kind
@pytest.mark.parametrize("n", [8, 100])
def test_tightly_related_amounts_that_reach_zero_are_never_drawn_negative(kind, n):
    model = fitted(kind, table := bills(n))
    draws = model.sample(10_000, rng=0)
    assert (draws < 0).sum().max() <= 1
    assert np.isfinite(model.logpdf(table - 10)).all()
    for name in ("used", "therms"):
        law, levels = model.marginal(name), table[name].quantile([0.3, 0.5, 0.9]).round(1).to_numpy() + 0.05
        assert_allclose(law.cdf(levels).ravel(), [(draws[name] < x).mean() for x in levels], atol=0.02)
        cuts = np.unique(law.ppf(np.linspace(1e-3, 1 - 1e-3, 301)))
        assert law.pdf((cuts[1:] + cuts[:-1]) / 2) @ np.diff(cuts) == pytest.approx(1, abs=0.01)


def test_an_amount_is_not_drawn_negative_in_the_rows_that_lack_it():
    model = mf.Model.build("gaussian", [0.5, 0.5], means=[[0, 1], [12, 16]], covariances=[np.eye(2)] * 2)
    X = model.sample(200, rng=0)
    X[X[:, 0] < 6, 1] = np.nan
    assert with_edges(model, Rows(X), model.schema).marginal(1).cdf(0.0) < 1e-5


@each_kind
def test_a_negative_code_lets_no_other_whole_number_be_negative(kind):
    hours = np.r_[np.random.default_rng(0).exponential(40, 150).astype(int), [-9] * 40]
    model = fitted(kind, hours[:, None])
    assert model.pdf(np.setdiff1d(np.arange(-500, 0), -9)).sum() < 2e-5
    assert model.pdf(np.arange(-500, 3000)).sum() == pytest.approx(1, abs=3e-3)


@each_kind
@pytest.mark.parametrize(("n", "ones"), [(12, 1), (60, 1), (60, 2), (60, 59)])
def test_a_lopsided_flag_is_drawn_as_zero_or_one(kind, n, ones):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=n), "flag": 1 * (np.arange(n) < ones)})
    assert set(fitted(kind, table).sample(3000, rng=0)["flag"]) == {0, 1}


@each_kind
def test_a_small_table_has_few_more_draws_outside_its_range_than_fresh_rows_would(kind):
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(3, 1, 25) + 500, -(rng.exponential(size=25) ** 2) - 9]
    draws = fitted(kind, X).sample(8000, rng=0)
    assert max((draws < X.min(axis=0)).mean(axis=0).max(), (draws > X.max(axis=0)).mean(axis=0).max()) < 2.5 / len(X)


@each_kind
def test_months_are_not_taken_for_counts(kind):
    months = np.r_[np.tile(np.arange(1, 13), 20), 1:7][:, None]
    assert np.isin(fitted(kind, months).sample(4000, rng=0), months).mean() > 0.95


@each_kind
def test_a_fresh_row_beyond_the_range_keeps_an_exact_relation(kind):
    age = np.random.default_rng(0).uniform(20, 60, 400)
    X = np.c_[age, 2000 - 1.01 * age]
    assert fitted(kind, X).logpdf([[19.5, 2000 - 1.01 * 19.5]]) > -10


@each_kind
@pytest.mark.parametrize("rest", [[2], [2, 3], [40, 41, 41]])
def test_a_few_whole_numbers_beside_an_atom_keep_their_mass(kind, rest):
    counts = np.r_[rest, np.zeros(20)]
    law = fitted(kind, np.c_[counts, np.random.default_rng(0).normal(size=len(counts))]).marginal(0)
    assert law.pdf(np.arange(-200, 300)).sum() == pytest.approx(1, abs=0.01)
    assert law.pdf(rest).min() > 0.005


@pytest.mark.parametrize("first", [40, 1100], ids=["young", "settled"])
def test_a_stream_widens_for_finer_dates_and_larger_numbers(first):
    rng, start = np.random.default_rng(0), pd.Timestamp("2024-01-01", tz="Asia/Kolkata")
    early = pd.DataFrame(
        {
            "at": (start + pd.to_timedelta(rng.integers(0, 300, first), "D")).as_unit("s"),
            "count": rng.integers(0, 100, first, "i1"),
            "size": rng.normal(size=first).round(1).astype("f4"),
        }
    )
    late = pd.DataFrame(
        {
            "at": (start + pd.to_timedelta(rng.integers(0, 300 * 86400_000, 400), "ms")).as_unit("ms"),
            "count": rng.integers(0, 1000, 400),
            "size": rng.normal(size=400).round(3),
        }
    )
    stream = mf.Mixture(n_components=1, random_state=0).partial_fit(early)
    stream.partial_fit(late.assign(at=early["at"][0]))
    assert_array_equal(stream.sample(5)[0].dtypes[1:], late.dtypes[1:])
    draws = stream.partial_fit(late).partial_fit(early).model_.sample(2000, rng=0)
    assert_array_equal(draws.dtypes, late.dtypes)
    assert draws["at"].between(late["at"].min(), late["at"].max()).mean() > 0.8
    assert (draws["at"].dt.microsecond > 0).mean() > 0.1
    assert draws["count"].max() > 127
    assert (draws["size"] != draws["size"].round(2)).mean() > 0.1


def test_a_settled_stream_takes_more_decimals_without_a_refit():
    X = np.random.default_rng(0).normal(size=(1500, 1))
    stream = mf.Mixture(n_components=1, random_state=0).partial_fit(X[:1100].round(2))
    assert stream.partial_fit(X[1100:].round(4), sample_weight=np.zeros(400)).model_.schema[0].decimals == 2
    assert stream.partial_fit(X[1100:].round(4)).model_.schema[0].decimals == 4


def test_rows_that_wait_for_a_column_follow_a_finer_unit():
    months = np.arange("2020-01", "2023-05", dtype="M8[M]")
    days = months.astype("M8[D]") + np.timedelta64(10, "D")
    stream = mf.Mixture(n_components=1, random_state=0).partial_fit({"at": months, "x": np.full(40, np.nan)})
    law = stream.partial_fit({"at": days, "x": np.arange(40.0)}).model_.marginal("at")
    assert law.mean()[0] == pytest.approx(np.r_[months.astype("M8[D]"), days].astype(float).mean(), abs=1)
    assert law.ppf(0.5).dtype == days.dtype


def test_a_product_names_the_columns_that_no_factor_takes():
    settings = {"family": mf.Product(("poisson", "visits")), "n_components": 1}
    with pytest.raises(ValueError, match=r"No factor.*\['plan', 'balance'\]"):
        fitted("Mixture", customers(), **settings)
    model = fitted("Mixture", customers(), types={"plan": "category", "balance": None}, **settings)
    assert model.columns == ("plan", "visits")


@pytest.mark.parametrize("unit", ["D", "s"])
def test_a_date_takes_dates_as_its_bounds(unit):
    first, last = pd.Timestamp("2024-01-01"), pd.Timestamp("2024-03-01")
    waits = pd.to_timedelta(np.random.default_rng(0).integers(0, (last - first) // pd.Timedelta(1, unit), 200), unit)
    table = pd.DataFrame({"at": first + waits, "wait": waits[::-1]})
    model = fitted("Mixture", table, n_components=1, bounds={"at": (first, "2024-03-01"), "wait": (0, last - first)})
    draws = model.sample(3000, rng=0)
    assert draws["at"].between(first, last).all()
    assert draws.wait.between(first - first, last - first).all()
    assert model.logpdf(table[:1].assign(at=last + pd.Timedelta(1, "D"))) == -np.inf
    for message, wrong in {"each a date": (19000, None), r"has 2024-01-.*outside": ("2024-02-01", None)}.items():
        with pytest.raises(ValueError, match=message):
            fitted("Mixture", table, bounds={"at": wrong})


def test_text_has_no_conditional_mean_and_entropy_checks_its_arguments():
    x = np.random.default_rng(0).normal(size=200)
    table = {"x": x, "y": 2 * x + np.sin(99 * x), "pet": np.where(x > 0, "cat", "dog")}
    model = mf.Mixture(n_components=2, random_state=0).fit(table).model_
    [(y, pet)] = model.condition("x", [1.0]).mean()
    assert y == pytest.approx(2, abs=0.3)
    assert np.isnan(pet)
    with pytest.raises(ValueError, match="nonsense"):
        model.entropy("nonsense")
