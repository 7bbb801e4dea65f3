"""The bootstrap, and multiple imputation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

import mixframe as mf
from support import blobs

X = blobs(150)


def errors(rows, w=None, count=1, n=150):
    fit = mf.Mixture("gaussian", count, random_state=0).fit(rows, sample_weight=w)
    return mf.bootstrap(fit, rows, n, sample_weight=w, random_state=0).standard_error("means")


def test_errors_of_groups_that_are_far_apart_are_the_textbooks():
    rng, n = np.random.default_rng(0), 600
    second = np.arange(n) % 4 == 0
    table = pd.DataFrame({"x": rng.normal(40 * second, 2), "y": rng.normal(size=n), "yes": rng.random(n) < 0.3})
    table.loc[::3, "y"] = np.nan
    fit = mf.Mixture(mf.Auto("gaussian"), 2, random_state=0).fit(table)
    result, sizes = mf.bootstrap(fit, table, 150, random_state=0), n * fit.weights_
    assert_allclose(result.standard_error("weights"), np.sqrt(0.25 * 0.75 / n), rtol=0.2)
    assert_allclose(result.standard_error("means").T, np.sqrt(np.c_[[4, 1.5, 0.21]] / sizes), rtol=0.2)
    assert_allclose(result.standard_error("probabilities", "yes")[:, 1], np.sqrt(0.21 / sizes), rtol=0.2)
    low, high = result.interval("means", 0.9)
    assert_allclose(high - low, 2 * 1.645 * result.standard_error("means"), rtol=0.2)
    assert_allclose((high + low) / 2, fit.means_, atol=0.05)
    assert_array_equal(result.stability, 1)
    record = next(r for r in result.records(0.9) if (r["column"], r["statistic"], r["component"]) == ("y", "mean", 1))
    assert_allclose([record[name] for name in ("value", "low", "high")], [fit.means_[1, 1], low[1, 1], high[1, 1]])


def test_errors_on_iris_are_mclusts():
    iris = load_iris().data
    fit = mf.GaussianMixture(3, covariance_type="tied", random_state=0).fit(iris)
    result, order = mf.bootstrap(fit, iris, 150, random_state=0), fit.means_[:, 2].argsort()
    # From MclustBootstrap in R's mclust 6.0.0, with 2,000 resamples.
    assert_allclose(result.standard_error("weights")[order], [0.0380, 0.0466, 0.0465], rtol=0.25)
    assert_allclose(result.standard_error("means")[order, 2], [0.0242, 0.0922, 0.0905], rtol=0.25)
    assert_allclose(result.standard_error("covariances")[0, 0], [0.0338, 0.0166, 0.0301, 0.0111], rtol=0.25)


def test_slices_of_one_group_are_unstable_beside_a_real_one():
    rows = np.random.default_rng(0).normal(size=(400, 3)) + 20 * (np.arange(400) < 10)[:, None]
    fit = mf.Mixture(mf.Gaussian("tied"), 4, random_state=0).fit(rows)
    stability = mf.bootstrap(fit, rows, 20, random_state=0).stability
    assert np.median(stability) < 0.7
    assert stability[fit.means_[:, 0].argmax()] > 0.8


@pytest.mark.filterwarnings("ignore:sample_weight has large whole numbers")
def test_small_whole_weights_are_counts_and_survey_weights_are_not():
    rng = np.random.default_rng(0)
    rows, counts, survey = rng.normal(size=(200, 1)), rng.integers(1, 8, 200), rng.uniform(500, 3000, 200)
    assert_allclose(errors(rows, counts), counts.sum() ** -0.5, rtol=0.2)
    for w in (survey, survey.round()):
        assert_allclose(errors(rows, w), np.linalg.norm(w) / w.sum(), rtol=0.2)


@pytest.mark.parametrize(
    "settings",
    [
        {"family": mf.Warped("student"), "n_components": 3, "bounds": {0: (-9, None)}},
        {"family": [("gaussian", 3), ("uniform", 1)]},
        {"family": mf.Gaussian("VEE"), "n_components": 3, "fixed": {"weights": {1: 0.3}}},
        {"regularizer": mf.Noise(0.5), "n_components": 3},
        {},
    ],
    ids=["warped", "mixed", "fixed", "noise", "search"],
)
def test_refits_scatter_about_any_kind_of_fit(settings):
    fit = mf.Mixture(**settings, random_state=0).fit(X)
    result = mf.bootstrap(fit, X, 12, random_state=0)
    assert_allclose(result.replicates("means").mean(axis=0)[:3], fit.means_[:3], atol=0.2)
    assert_allclose(result.replicates("covariances").mean(axis=0)[:3], fit.covariances_[:3], atol=0.35)
    assert (result.standard_error("weights")[1] < 1e-12) == ("fixed" in settings)


def test_dummies_atoms_and_dates_have_errors_too():
    rng = np.random.default_rng(0)
    table = pd.get_dummies(rng.choice(list("abc"), 150)).assign(x=X[:, 0], paid=rng.gamma(9, size=150) * (X[:, 1] > 0))
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 150), "D")
    fit = mf.Mixture(n_components=2, random_state=0).fit(table)
    result = mf.bootstrap(fit, table[table.columns[::-1]], 8, random_state=0)
    assert_allclose(result.replicates("means")[0], result.models[0].component_moments()[0], rtol=0.01)
    assert "at 0" in str(result)
    assert " days" in str(result)


def test_threads_change_nothing():
    fit = mf.Mixture("gaussian", 4, random_state=0).fit(X)
    assert_array_equal(*(mf.bootstrap(fit, X, 6, random_state=0, n_jobs=n).replicates("means") for n in (1, 2)))


def test_bad_questions_are_refused():
    fit = mf.Mixture("gaussian", 1).fit(X)
    result = mf.bootstrap(fit, X, 2)
    for call, words in [
        (lambda: mf.bootstrap(mf.Density(), X), "Mixture or GaussianMixture"),
        (lambda: mf.bootstrap(mf.Mixture(), X), "not fitted"),
        (lambda: mf.bootstrap(fit, X, 1), "n must"),
        (lambda: mf.bootstrap(fit, X[:, :1]), "column"),
        (lambda: result.interval("sizes"), "parameter"),
        (lambda: result.interval("means", 95), "level"),
        (lambda: result.interval("means", column=0), "probabilities"),
        (lambda: result.standard_error("probabilities", 0), "category"),
        (lambda: mf.Imputer().multiple(X, 0), "m must"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_imputed_tables_differ_by_the_doubt_about_the_parameters_too():
    """With 30 of 300 values seen, that doubt is nine tenths of the variance between the tables."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2))
    rows[30:, 1] = np.nan
    tables = np.array(mf.Imputer(mf.Mixture("gaussian", 1), random_state=0).multiple(rows, 100))
    assert (tables == rows)[:, ~np.isnan(rows)].all()
    assert_allclose(tables[..., 1].mean(axis=1).var(), np.nanvar(rows[:, 1]) * (1 / 30 - 1 / 300), rtol=0.4)


def test_imputed_tables_keep_a_frames_types_and_the_imputer_stays_as_it_was():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(80), "x": rng.normal(size=80), "kind": pd.Categorical(["a", "b"] * 40)})
    table.loc[::5, ["x", "kind"]] = np.nan
    imputer = mf.Imputer(random_state=0)
    with pytest.warns(UserWarning, match="Left out") as caught:
        first, second = imputer.multiple(table, 2)
    assert len(caught) == 1
    assert not hasattr(imputer, "estimator_")
    assert first.notna().all(axis=None)
    assert first.dtypes.equals(table.dtypes)
    assert first.mask(table.isna()).equals(table)
    assert not first.equals(second)


def test_refits_keep_the_warp_of_a_table_with_dummies():
    rng = np.random.default_rng(0)
    hot = rng.integers(3, size=300)
    X = np.c_[rng.lognormal(2 * (hot == 0)), np.eye(3)[hot]]
    fitted = mf.Mixture(n_components=2, bounds={0: (0, None)}, random_state=0).fit(X)
    assert all(model.support()[0, 0] == 0 for model in mf.bootstrap(fitted, X, 3, random_state=0).models)


def test_a_familys_own_parameters_have_errors():
    counts = np.random.default_rng(0).poisson(np.repeat([[3], [40]], [300, 100], axis=0))
    fit = mf.Mixture("poisson", 2, random_state=0).fit(counts)
    result = mf.bootstrap(fit, counts, 100, random_state=0)
    assert_allclose(result.standard_error("rates")[:, 0], np.sqrt(fit.means_[:, 0] / (400 * fit.weights_)), rtol=0.2)
    assert result.interval("rates").shape == (2, 2, 1)
    assert "include a prior" in str(result).splitlines()[-1]
    with pytest.raises(ValueError, match=r"weights.*rates"):
        result.interval("dofs")


def test_a_parameter_is_nan_for_the_components_that_lack_it():
    fit = mf.Mixture([("gaussian", 2), ("student", 1)], random_state=0).fit(X)
    assert np.isnan(mf.bootstrap(fit, X, 3, random_state=0).standard_error("dofs")).tolist() == [True, True, False]


def test_a_parameter_of_a_warped_column_comes_with_a_warning():
    rng = np.random.default_rng(0)
    table = {"size": rng.lognormal(size=100), "visits": rng.poisson(2, 100)}
    fit = mf.Mixture(mf.Product("student", "poisson"), 1, bounds={"size": (0, None)}).fit(table)
    result = mf.bootstrap(fit, table, 3, random_state=0)
    assert result.replicates("rates").shape == (3, 1, 1)
    with pytest.warns(UserWarning, match="'size' is warped"):
        result.standard_error("dofs")
