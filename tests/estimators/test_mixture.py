"""Composing a Mixture from plugins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture
from sklearn.base import clone

import mixframe as mf
from support import Normal, blobs

X = blobs()


@pytest.mark.parametrize("family", [Normal(), [(Normal(), 1), (Normal(), 2)]], ids=["one block", "two blocks"])
def test_a_plain_numpy_family_reaches_scikit_learns_optimum(family):
    w = 1 + np.arange(len(X)) % 4
    ours = mf.Mixture(family, 3, tol=1e-12, random_state=0).fit(X, sample_weight=w)
    theirs = mixture.GaussianMixture(3, covariance_type="diag", tol=1e-12, reg_covar=0, random_state=0)
    assert_allclose(ours.score_samples(X), theirs.fit(np.repeat(X, w, axis=0)).score_samples(X), atol=1e-5)


def test_a_uniform_part_takes_the_outliers():
    clean = blobs(1800)
    table = np.vstack([clean, np.random.default_rng(0).uniform(-30, 40, (200, 2))])
    fitted = mf.Mixture([("gaussian", 3), ("uniform", 1)], 4, random_state=0).fit(table)
    assert_allclose(fitted.weights_, [0.3, 0.3, 0.3, 0.1], atol=0.01)
    assert_allclose(np.sort(fitted.means_[:3, 0]), [0, 8, 16], atol=0.15)


@pytest.mark.parametrize("family", ["gaussian", mf.Gaussian(prior=2)])
def test_nested_settings_replace_the_plugin(family):
    changed = mf.Mixture(family, 3, random_state=0).set_params(family__covariance="diag")
    assert clone(changed).get_params()["family__covariance"] == "diag"
    assert changed.family.prior == getattr(family, "prior", mf.Gaussian().prior)
    assert not changed.fit(X).covariances_[:, 0, 1].any()


@pytest.mark.parametrize("settings", [{"family__colour": 1}, {"family__covariance": "dense"}, {"tol__x": 1}])
def test_a_nested_setting_that_cannot_take_effect_is_refused(settings):
    with pytest.raises(ValueError, match=r"colour|dense|tol"):
        mf.Mixture("gaussian", 3).set_params(**settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "gausian"}, "'gausian'.*gaussian"),
        ({"family": mf.EM()}, "family must be"),
        ({"family": mf.Gaussian}, "instance"),
        ({"family": []}, "pairs"),
        ({"family": ["gaussian"]}, "pairs"),
        ({"family": [("gaussian", 0)]}, "count"),
        ({"family": [("gaussian", 2)]}, "n_components=3 disagrees"),
        ({"optimizer": "guess"}, "optimizer.*'guess'"),
        ({"regularizer": ["likelihood", "guess"]}, "regularizer.*'guess'"),
        ({"callback": 3}, "callback"),
    ],
)
def test_a_bad_part_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        mf.Mixture(n_components=3, **settings).fit(X)


@pytest.mark.parametrize("noise", ["subtraction", "float32"])
def test_rounded_values_that_differ_in_their_last_bits_are_still_ties(noise):
    rng = np.random.default_rng(0)
    before, x = rng.normal(70, 14, (3000, 1)).round(1), rng.normal(5, 0.3, (3000, 1)).round(1)
    noisy = (before + x).round(1) - before if noise == "subtraction" else np.r_[x[:1500], x[1500:].astype("f4")]
    fitted = mf.Mixture(random_state=0).fit(noisy)
    assert fitted.n_components_ == 1
    assert fitted.score(x) == pytest.approx(mf.Mixture(random_state=0).fit(x).score(x), abs=1e-4)


def test_tight_clusters_at_even_spacing_are_not_taken_for_rounding():
    X = 100.0 * (np.arange(200) % 5)[:, None] + np.random.default_rng(0).normal(0, 1e-3, (200, 1))
    assert mf.Mixture(n_components=5, random_state=0).fit(X).covariances_.max() < 3e-6


def test_values_clipped_to_the_bounds_in_float32_are_inside():
    X = np.random.default_rng(0).random((200, 1), np.float32).clip(0.1, 0.3)
    assert np.isfinite(mf.Mixture(n_components=1, bounds=(0.1, 0.3)).fit(X).score_samples(X)).all()
