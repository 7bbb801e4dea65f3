"""The binned family, against sums over all the rows that a small table could have."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf
from mixframe_plugins.families.histogram import Tally, histogram

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")

HOURS, DEBTS = np.arange(-150.0, 260), np.r_[-9.0, np.arange(-8.0, 200)]


@pytest.fixture(scope="module")
def table():
    """Heaped hours, and a count with a code; both depend on the job."""
    rng = np.random.default_rng(0)
    job = rng.choice(["full", "part", "none"], 1500, p=[0.6, 0.3, 0.1])
    hours = rng.normal(np.where(job == "full", 42, 22), 6).round()
    hours = np.where(rng.random(1500) < 0.5, 10 * (hours / 10).round(), hours)
    debt = np.where(rng.random(1500) < np.where(job == "none", 0.6, 0.1), -9, rng.poisson(hours.clip(1) / 8))
    return pd.DataFrame({"job": job, "hours": hours, "debt": debt}).mask(rng.random((1500, 3)) < 0.1)


@pytest.fixture(scope="module", params=[None, 4])
def model(table, request):
    return mf.Mixture(mf.Binned(2, request.param), 11, max_iter=8, random_state=0).fit(table).model_


@pytest.fixture(scope="module")
def joint(model):
    rows = pd.DataFrame(itertools.product(model.schema["job"].levels, HOURS, DEBTS), columns=model.columns)
    return model.pdf(rows).reshape(3, len(HOURS), len(DEBTS))


def test_the_probabilities_sum_to_one(model, joint):
    assert model.schema["hours"].atoms
    assert model.schema["debt"].codes == (-9,)
    assert_allclose(joint.sum(), 1, atol=1e-7)


def test_holes_and_marginals_are_sums(model, joint):
    assert_allclose(model.marginal("hours").pdf(HOURS), joint.sum(axis=(0, 2)), atol=1e-8)
    rows = pd.DataFrame({"job": None, "hours": np.nan, "debt": DEBTS})
    assert_allclose(model.pdf(rows), joint.sum(axis=(0, 1)), atol=1e-8)


@pytest.mark.parametrize("debt", [-9, 0, 6])
def test_conditionals_are_ratios_of_sums(model, joint, debt):
    given, known = model.condition("debt", [debt]), joint[:, :, debt + 9] / joint[:, :, debt + 9].sum()
    assert_allclose(given.probabilities("job")[0], known.sum(axis=1), atol=1e-7)
    hours, shares = model.marginal(["hours", "debt"]).condition("debt", [debt]), known.sum(axis=0)
    assert_allclose(hours.mean()[0, 0], shares @ HOURS, atol=1e-5)
    assert_allclose(hours.cdf(HOURS[150:220, None])[:, 0], shares.cumsum()[150:220], atol=1e-7)
    assert_allclose(hours.ppf([0.1, 0.5, 0.9]).ravel(), HOURS[np.searchsorted(shares.cumsum(), [0.1, 0.5, 0.9])])


def test_draws_and_moments_follow_the_probabilities(model, joint):
    shares, drawn = joint.sum(axis=(0, 2)), model.sample(40_000, 0)
    assert_allclose((drawn["hours"].to_numpy()[:, None] == HOURS).mean(axis=0), shares, atol=0.007)
    assert_allclose(model.mean()[1], shares @ HOURS, atol=0.02)
    assert_allclose(model.cov()[1, 1], shares @ (HOURS - shares @ HOURS) ** 2, rtol=0.01)
    filled = model.sample(40_000, 0, given={"job": "none"})
    known = joint[1].sum(axis=0) / joint[1].sum()
    assert_allclose((filled["debt"].to_numpy()[:, None] == DEBTS).mean(axis=0), known, atol=0.01)


@pytest.mark.parametrize("resolution", [None, 4])
def test_plain_em_never_loses_likelihood(table, resolution):
    fit = mf.Mixture(mf.Binned(2, resolution), 5, optimizer=mf.EM(False), max_iter=30, random_state=0).fit(table)
    assert (np.diff(fit.history_) > -1e-12).all()
    assert fit.history_[-1] > fit.history_[0]


def test_many_cells_below_one_hole_neither_overflow_nor_underflow():
    rng = np.random.default_rng(0)
    hub = rng.integers(8, size=400)
    X = np.c_[hub, np.where(rng.random((400, 600)) < 0.1, rng.integers(8, size=(400, 600)), hub[:, None])]
    model = mf.Mixture(mf.Binned(), 1, types="category").fit(X).model_
    every = np.tile(X[0], (8, 1)).astype(float)
    every[:, 0] = range(8)
    assert_allclose(model.logpdf(np.r_[np.nan, X[0, 1:]]), np.logaddexp.reduce(model.logpdf(every)))


def test_it_keeps_to_declared_bounds_itself():
    shares = np.random.default_rng(0).beta(0.7, 0.7, (500, 1))
    model = mf.Mixture(mf.Binned(), 2, bounds=(0, 1), random_state=0).fit(shares).model_
    assert_allclose(model.pdf((np.arange(400_000) + 0.5) / 400_000).mean(), 1, atol=2e-3)
    assert np.isfinite(model.logpdf([0.0, 1.0])).all()
    assert (model.logpdf([-1e-9, 1.001]) == -np.inf).all()
    with pytest.raises(ValueError, match="takes no warp"):
        mf.Mixture(mf.Warped("binned"), 2).fit(shares)


def test_a_function_of_many_values_is_kept():
    rng = np.random.default_rng(0)
    month = rng.integers(36, size=2000)
    adverts = rng.permutation(300)[:36]
    table = pd.DataFrame({"month": month, "adverts": adverts[month], "price": rng.normal(month, 9)})
    drawn = mf.Density(random_state=0).fit(table).sample(1000)
    assert (adverts[drawn["month"].clip(0, 35)] == drawn["adverts"]).mean() > 0.98


def test_a_histogram_leaves_voids_and_wild_values_empty():
    rng = np.random.default_rng(0)
    cells = np.r_[rng.normal(0, 1, 300), rng.normal(500, 1, 300), 1e30]
    knots, masses = histogram(Tally.of(cells, np.ones(601), 0, False), -np.inf, np.inf)
    below = np.interp([10, 490, 520], knots, np.r_[0, masses.cumsum()])
    assert below[1] - below[0] < 3
    assert masses.sum() - below[2] < 0.01


@pytest.mark.parametrize(
    "cells", [[5.0], [0.0, 0.0, 0.0], [1.0, 2.0], [-1e9, 0, 0, 0, 0, 1e9], [1e15, 1e15 + 2, 1e15 + 4]]
)
@pytest.mark.parametrize(("step", "is_whole"), [(0, False), (0.5, False), (1, True)])
def test_a_histogram_of_next_to_nothing_is_sound(cells, step, is_whole):
    knots, masses = histogram(Tally.of(np.array(cells), np.ones(len(cells)), step, is_whole), -np.inf, np.inf)
    assert (np.diff(knots) > 0).all()
    assert (masses > 0).all()
    assert not is_whole or (knots % 1 == 0.5).all()


def test_it_is_a_factor_of_a_product(table):
    product = mf.Mixture(mf.Product(("binned", ["job", "hours"]), ("poisson", "visits")), 1, types={"hours": "real"})
    visits = np.random.default_rng(0).poisson(3, len(table))
    both = table[["job", "hours"]].assign(visits=visits).dropna()
    alone = mf.Mixture("binned", 1, types={"hours": "real"}).fit(both.iloc[:, :2]).score_samples(both.iloc[:, :2])
    expected = alone + stats.poisson.logpmf(both["visits"], both["visits"].mean())
    assert_allclose(product.fit(both).score_samples(both), expected, atol=0.01)


def test_the_tails_of_whole_numbers_thin_out_as_their_counts_do():
    ages = np.random.default_rng(0).normal(27, 3, (2000, 1)).round()
    model = mf.Mixture("binned", 1, random_state=0).fit(ages).model_
    assert model.cdf(ages.min() - 6) + 1 - model.cdf(ages.max() + 6) < 0.1 / len(ages)
