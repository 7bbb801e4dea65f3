"""Right answers with no settings, on numbers as people have them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf
from support import blobs

each_kind = pytest.mark.parametrize("kind", ["Mixture", "Density"])


def fitted(kind, X, sample_weight=None):
    return getattr(mf, kind)(random_state=0).fit(X, sample_weight=sample_weight).model_


@pytest.fixture
def rng():
    return np.random.default_rng(5)


@each_kind
def test_draws_keep_a_tight_relation(kind, rng):
    X = rng.normal(size=(150, 2))
    draws = fitted(kind, np.c_[X, X @ [2, -1] + rng.normal(0, 3e-4, 150)]).sample(2000, rng=0)
    assert np.median(abs(draws @ [2, -1, -1])) == pytest.approx(0.674 * 3e-4, rel=0.5)


def test_smooth_curves_score_about_as_their_own_normal_does(rng):
    scales = np.geomspace(1, 1e-3, 12)
    law = stats.multivariate_normal(cov=(axes := stats.ortho_group.rvs(12, random_state=0)) * scales**2 @ axes.T)
    train, fresh = law.rvs(200, random_state=rng), law.rvs(1000, random_state=rng)
    assert fitted("Density", train).logpdf(fresh).mean() > law.logpdf(fresh).mean() - 0.6


@each_kind
def test_a_total_and_a_converted_unit_are_imputed_exactly(kind, rng):
    parts = rng.gamma(5, 20, (300, 3))
    whole = np.c_[parts, parts.sum(axis=1), 0.3048 * parts[:, 0]]
    holed = whole.copy()
    holed[:30, 3] = holed[30:60, 4] = np.nan
    assert_allclose(fitted(kind, holed).impute(holed), whole, rtol=0.01)


@each_kind
def test_a_barely_observed_column_is_filled_no_worse_than_by_its_mean(kind, rng):
    whole = rng.normal(size=(300, 10))
    holed = whole.copy()
    holed[18:, 0] = np.nan
    errors = [
        np.mean((fill - whole[18:, 0]) ** 2)
        for fill in (fitted(kind, holed).impute(holed)[18:, 0], whole[:18, 0].mean())
    ]
    assert errors[0] < 1.15 * errors[1]


def test_the_imputer_passes_an_empty_column_through(rng):
    X = np.c_[rng.normal(size=(60, 2)), np.full(60, np.nan)]
    X[0, 0] = np.nan
    with pytest.warns(UserWarning, match="Left out"):
        filled = mf.Imputer(random_state=0).fit_transform(X)
    assert np.isfinite(filled[:, :2]).all()
    assert np.isnan(filled[:, 2]).all()


@each_kind
def test_a_new_value_in_a_constant_column_does_not_steer_the_others(kind):
    model = fitted(kind, np.c_[blobs(90), np.full(90, 5.0)])
    same, new = model.impute([[np.nan, 1.0, 5.0], [np.nan, 1.0, 6.0]])
    assert same[0] == pytest.approx(new[0])


@each_kind
@pytest.mark.parametrize("marker", [9.97e36, -1e12])
def test_a_wild_cell_costs_other_rows_little(kind, marker):
    clean, fresh = np.split(blobs(1400, 3), [400])
    dirty = clean.copy()
    dirty[7, 1] = marker
    assert fitted(kind, dirty).logpdf(fresh).mean() > fitted(kind, clean).logpdf(fresh).mean() - 0.2


@pytest.mark.parametrize("seed", range(6))
def test_no_member_of_a_density_grows_to_reach_a_stray_row(seed):
    rng = np.random.default_rng(seed)
    clean, fresh = np.split(rng.normal(size=(2200, 2)) + 8 * (np.arange(2200) % 2)[:, None], [200])
    dirty = np.r_[clean, [[1e30, 0]]]
    right, found = (mf.Density(random_state=seed).fit(X) for X in (clean, dirty))
    assert found.score(fresh) > right.score(fresh) - 0.04
    assert np.isfinite(found.score(dirty))


def test_holes_do_not_bend_a_normal_column(rng):
    X = rng.normal(50, 10, (600, 3))
    X[150:, 0] = np.nan
    draws = mf.Mixture(mf.Warped("gaussian"), 1, random_state=0).fit(X).model_.sample(20_000, rng=0)[:, 0]
    assert_allclose(np.quantile(draws, [0.02, 0.25, 0.75, 0.98]), [29.5, 43.3, 56.7, 70.5], atol=3)


def test_heavy_tailed_rows_get_moments_and_draws_of_their_own_size(rng):
    X = np.c_[rng.lognormal(0, 1.2, 300), rng.standard_t(3, 300)]
    model = fitted("Density", X)
    assert_allclose(np.sqrt(model.cov().diagonal()), X.std(axis=0), rtol=0.6)
    assert (abs(model.sample(1000, rng=0)).max(axis=0) < 10 * np.ptp(X, axis=0)).all()


@pytest.mark.filterwarnings("ignore:sample_weight has large whole numbers")
def test_survey_weights_on_rounded_columns_make_no_clusters(rng):
    X = rng.normal([40, 170], [12, 9], (500, 2)).round()
    assert fitted("Mixture", X, rng.integers(300, 5000, 500)).n_components == 1


def test_true_frequencies_keep_their_evidence(rng):
    values, counts = np.unique(np.r_[rng.normal(50, 4, 3000), rng.normal(62, 4, 1000)].round(), return_counts=True)
    model = fitted("Mixture", values[:, None], counts)
    assert_allclose(np.sort(model.weights), [0.25, 0.75], atol=0.03)


def test_one_row_that_breaks_a_copied_column_makes_no_wild_draws(rng):
    X = np.repeat(rng.normal(5, 0.2, (24, 1)).round(2), 3, axis=1)
    X[0, 0] -= 1
    assert np.sqrt(fitted("Density", X).cov().diagonal()).max() < 0.5
