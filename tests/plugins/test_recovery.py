"""Neural fits on hard tables end with the right mass."""

import numpy as np
import pytest
from scipy import stats

import mixframe as mf
from mixframe import api


def skewed(d, seed=0):
    return np.random.default_rng(seed).gumbel(size=(600, d)) + 8 * (np.arange(600) % 2)[:, None]


def zero_inflated(d, seed):
    return np.where(np.random.default_rng(seed).random((600, 1)) < 0.6, 0, skewed(d))


def test_metropolis_is_unbiased_on_a_half_line():
    target = api.Target.around(lambda X: stats.expon.logpdf(X[:, 0]), [0], box=[0, np.inf])
    integral = api.integrate(target, mf.Metropolis(), np.random.default_rng(0))
    assert abs(integral.log_value) < 4 * integral.error


@pytest.mark.parametrize("seed", [0, 2])
def test_metropolis_mass_is_one_when_most_rows_are_zero(seed):
    model = mf.Mixture("neural", 2, integrator="metropolis", random_state=0).fit(zero_inflated(1, seed)).model_
    grid = 1e-3 * np.sinh(np.linspace(-16, 16, 50_001))
    assert np.trapezoid(model.pdf(grid), grid) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    "X",
    [zero_inflated(8, 0), zero_inflated(4, 1), np.random.default_rng(3).standard_cauchy((600, 2))],
    ids=["zeros in 8 columns", "zeros in 4 columns", "cauchy"],
)
def test_default_fit_recovers_on_tied_or_heavy_tailed_tables(X):
    model = mf.Mixture("neural", 2, random_state=0).fit(X).model_
    assert model.blocks[0].mass.error.max() <= 0.005
    assert np.isfinite(model.logpdf(X)).all()


def test_patience_counts_under_lbfgs():
    X = skewed(1)
    rounds = [
        mf.Mixture("neural", 2, optimizer=mf.Gradient(holdout=0.3, patience=patience), random_state=0).fit(X).n_iter_
        for patience in (1, 10)
    ]
    assert rounds[0] < rounds[1]


@pytest.mark.parametrize("option", ["batch", "patience"])
def test_none_is_refused_where_it_has_no_meaning(option):
    with pytest.raises(ValueError, match=option):
        mf.Gradient(**{option: None})
