"""The default family's choice of covariance and tails."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import mixframe as mf
from mixframe.fit import alternatives


def groups(n=100, d=20, k=2, factors=0, seed=0):
    rng, truth = np.random.default_rng(seed), np.arange(n) % k
    noise = rng.normal(size=(n, d)) + rng.normal(size=(n, factors)) @ rng.normal(size=(factors, d))
    return 3 * rng.normal(size=(k, d))[truth] + noise, truth


def fitted(X, *settings, **options):
    return mf.Mixture(*settings, **{"random_state": 0, "n_jobs": 1} | options).fit(X)


@pytest.mark.parametrize("count", ["auto", 3])
@pytest.mark.parametrize(("factors", "form"), [(0, "diag"), (3, "tied")])
def test_groups_in_a_wide_table_are_found_and_their_form_is_reported(count, factors, form, tmp_path):
    X, truth = groups(150, 30, 3, factors)
    fit = fitted(X, n_components=count)
    assert adjusted_rand_score(truth, fit.predict(X)) == 1
    assert fit.converged_
    assert fit.family_.covariance == form
    assert fit.covariances_.shape == (3, 30, 30)
    fit.model_.save(tmp_path / "m.npz")
    assert f"3 {form} " in repr(mf.load(tmp_path / "m.npz"))
    assert form in fit.model_.summary()


def test_groups_may_have_fewer_rows_than_columns():
    X, truth = groups(30, 60)
    assert adjusted_rand_score(truth, fitted(X).predict(X)) == 1


@pytest.mark.parametrize("factors", [0, 3])
def test_one_cloud_stays_one(factors):
    assert fitted(groups(k=1, factors=factors)[0]).n_components_ == 1


def test_few_heavy_tailed_rows_score_as_under_one_student():
    rng = np.random.default_rng(0)
    X, fresh = np.split(
        rng.normal(size=(2080, 6)) @ rng.normal(size=(6, 6)) / rng.gamma(1, size=(2080, 1)) ** 0.5, [80]
    )
    student = fitted(X, "student", 1).score(fresh)
    assert fitted(X).score(fresh) > student - 0.5 > fitted(X, "gaussian").score(fresh) + 1


def test_a_named_family_or_form_is_kept():
    X, _ = groups()
    assert fitted(X, "gaussian").family_ == mf.Gaussian()
    assert mf.Mixture().set_params(family__covariance="tied").fit(X).family_ == mf.Gaussian("tied")
    assert mf.Mixture().set_params(family__numbers="gaussian").fit(X).family_ == mf.Gaussian()


def test_plenty_of_rows_need_no_contest(monkeypatch):
    monkeypatch.setattr(alternatives, "coarsened", None)
    X, _ = groups(600, 3)
    assert np.array_equal(fitted(X).score_samples(X), fitted(X, "gaussian").score_samples(X))


def test_the_choice_depends_on_neither_threads_nor_order_nor_units():
    X, _ = groups(factors=3)
    scores, units = fitted(X).score_samples(X), np.geomspace(1e-3, 1e4, 20)
    assert np.array_equal(fitted(X, n_jobs=2).score_samples(X), scores)
    assert np.allclose(fitted(X[::-1]).score_samples(X), scores)
    assert np.allclose(fitted(X * units).score_samples(X * units) + np.log(units).sum(), scores)


def test_it_takes_mixed_types_holes_and_weights():
    (X, truth), rng = groups(), np.random.default_rng(1)
    table = pd.DataFrame(np.where(rng.random(X.shape) < 0.1, np.nan, X)).add_prefix("x")
    table["kind"] = rng.choice(["a", "b"], 100)
    fit = mf.Mixture(random_state=0).fit(table, sample_weight=rng.uniform(1, 2, 100))
    assert adjusted_rand_score(truth, fit.predict(table)) == 1
    assert "diag gaussian x categorical" in repr(fit.model_)


def test_it_takes_a_dask_array():
    X, truth = groups()
    fit = fitted(pytest.importorskip("dask.array").from_array(X, chunks=(30, 20)))
    assert adjusted_rand_score(truth, fit.predict(X)) == 1


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_a_stream_keeps_the_chosen_form(first):
    X, truth = groups(500)
    stream = getattr(mf.Mixture(random_state=0), first)(X[:100])
    for batch in np.split(X[100:], 8):
        stream.partial_fit(batch)
    assert stream.family_.covariance == "diag"
    assert adjusted_rand_score(truth, stream.predict(X)) == 1


def test_a_stream_chooses_afresh_once_rows_are_plenty():
    X, _ = groups(1400, 12, 2)
    stream = mf.Mixture(random_state=0).partial_fit(X[:600])
    assert stream.family_.covariance == "diag"
    assert stream.partial_fit(X[600:]).family_.covariance == "full"


def test_any_family_may_name_rivals():
    @dataclass(frozen=True)
    class Undecided(mf.Gaussian):
        def rivals(self, rows, count):
            return [[self], [mf.Gaussian("spherical")]]

    assert fitted(groups()[0], Undecided()).family_ == mf.Gaussian("spherical")
