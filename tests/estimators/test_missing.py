"""Fitting, scoring and filling tables with missing cells."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import mixframe as mf
from support import FORMS, Normal, blobs, both_estimators, estimator, gaussians, known, logpdf

MODEL = gaussians(d=3, columns=["a", "b", "c"])


def punched(X, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def selectively_missing(n=3000, dof=None):
    """A table, and the same with its second column mostly gone where the first is high."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2)) @ [[1, 0.9], [0, 0.4]]
    X /= 1 if dof is None else np.sqrt(rng.chisquare(dof, (n, 1)) / dof)
    return X, np.where(np.outer((X[:, 0] > 0) & (rng.random(n) < 0.7), [0, 1]), np.nan, X)


@pytest.mark.parametrize(
    "fit",
    [
        mf.GaussianMixture(),
        mf.GaussianMixture(covariance_type="tied"),
        mf.Mixture(),
        mf.Mixture("student", 1),
        mf.Mixture("gaussian", 1, optimizer="gradient"),
        mf.Mixture(mf.Gaussian("proportional"), 1),
        mf.Mixture(mf.Gaussian("lowrank"), 1),
        mf.Mixture(mf.Warped("gaussian"), 1),
        mf.Mixture("gaussian", 1, bounds=(-9, 9)),
        mf.Mixture([("gaussian", 1), ("uniform", 1)]),
        mf.Density(),
    ],
    ids=lambda fit: " ".join(repr(fit).split()),
)
def test_a_fit_is_unbiased_where_dropping_rows_is_not(fit):
    X, holed = selectively_missing()
    assert (abs(holed[~np.isnan(holed[:, 1])].mean(axis=0) - X.mean(axis=0)) > 0.3).all()
    model = fit.set_params(random_state=0).fit(holed).model_
    assert_allclose(model.mean(), X.mean(axis=0), atol=0.04)
    assert_allclose(model.cov(), np.cov(X.T), atol=0.08)


def test_one_gaussian_is_the_closed_form_for_a_monotone_pattern():
    _, X = selectively_missing(500)
    x, (seen, y) = X[:, 0], X[~np.isnan(X[:, 1])].T
    line = np.polyfit(seen, y, 1)
    slope, rest = line[0], np.var(y - np.polyval(line, seen))
    fit = mf.GaussianMixture(tol=1e-14, reg_covar=0).fit(X)
    assert_allclose(fit.means_[0], [x.mean(), np.polyval(line, x.mean())], atol=1e-6)
    assert_allclose(fit.covariances_[0], x.var() * np.outer([1, slope], [1, slope]) + np.diag([0, rest]), atol=1e-6)


def test_a_students_tails_are_recovered():
    params = mf.Mixture("student", 1).fit(selectively_missing(10_000, dof=4)[1]).model_.blocks[0].params
    assert params["dofs"][0] == pytest.approx(4, abs=0.4)
    assert_allclose(params["factors"][0], [[1, 0], [0.9, 0.4]], atol=0.03)


@pytest.mark.parametrize("family", [mf.Gaussian, mf.StudentT])
@pytest.mark.parametrize("form", FORMS)
def test_em_reaches_the_maximum_of_the_observed_likelihood(family, form):
    X = punched(blobs(240, 3, 2, gap=5))
    em, gradient = (
        mf.Mixture(family(form, rounding=False), 2, optimizer=optimizer, tol=1e-10, random_state=0).fit(X)
        for optimizer in ("em", "gradient")
    )
    assert em.score(X) == pytest.approx(gradient.score(X), abs=1e-3)
    assert np.diff(em.history_).min() > -1e-6


@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_the_number_of_components_is_found(family):
    X = punched(blobs(800, 5, 4))
    fit = mf.Mixture(family, random_state=0).fit(X)
    assert fit.n_components_ == 4
    assert adjusted_rand_score(fit.predict(X), np.arange(800) % 4) > 0.95


def test_a_table_with_no_whole_row_is_fitted():
    X = blobs(900, 4)
    holed = np.where(np.arange(4) == np.arange(900)[:, None] % 4, np.nan, X)
    scores = [mf.GaussianMixture(3, random_state=0).fit(table).score(X) for table in (holed, X)]
    assert scores[0] > scores[1] - 0.03


@pytest.mark.parametrize("form", FORMS)
def test_a_row_scores_as_its_marginal(form):
    weights, means, _, matrices = known(form, d=3)
    X = gaussians(form, d=3).sample(20, rng=0)
    expected = logpdf(X[:, ::2], weights, means[:, ::2], matrices[:, ::2, ::2])
    assert_allclose(gaussians(form, d=3).logpdf(X * [1, np.nan, 1]), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "fit", [mf.GaussianMixture(3), mf.Mixture(), mf.Mixture(bounds=(-50, 50)), mf.Density()], ids=repr
)
@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 2, 250)], ids=["plain", "weighted"])
def test_blank_rows_carry_no_information(fit, weights):
    X = punched(blobs(200), 0.1)
    X, padded = (np.vstack([X, np.full((count, 2), np.nan)]) for count in (0, 50))
    own = None if weights is None else weights[:200]
    scores = fit.set_params(random_state=0).fit(X, sample_weight=own).score_samples(X)
    assert_allclose(fit.fit(padded, sample_weight=weights).score_samples(X), scores, atol=1e-7)
    assert_allclose(fit.score_samples(padded[-1:]), 0, atol=1e-12)
    assert fit.score(padded, sample_weight=weights) == pytest.approx(fit.score(X, sample_weight=own))
    if hasattr(fit, "bic"):
        assert fit.bic(padded, weights) == pytest.approx(fit.bic(X, own))
        assert_allclose(fit.predict_proba(padded[-1:])[0], fit.weights_)


def test_blank_rows_of_a_dask_table_are_left_out_of_bic_and_impute_refuses_it():
    array = pytest.importorskip("dask.array")
    X = np.vstack([blobs(), np.full((50, 2), np.nan)])
    fit = estimator("GaussianMixture").fit(X)
    assert fit.bic(array.from_array(X, (100, 2))) == pytest.approx(fit.bic(blobs()))
    with pytest.raises(ValueError, match="partitions"):
        fit.model_.impute(array.from_array(X))


@pytest.mark.parametrize("fit", [mf.GaussianMixture(), mf.Mixture("student")], ids=repr)
def test_a_column_with_nothing_observed_is_named(fit):
    with pytest.raises(ValueError, match=r"nothing observed in column 1 \('b'\)"):
        fit.fit({"a": np.arange(30), "b": [None] * 30})


def test_a_family_with_no_marginals_refuses_to_learn_from_holes():
    with pytest.raises(ValueError, match=r"missing cells, and the plain_normal family.*impute"):
        mf.Mixture(Normal(), 1).fit(punched(blobs()))


@both_estimators
def test_every_spelling_of_a_missing_cell_is_nan(kind):
    X = punched(blobs())
    nullable = pd.DataFrame(X).astype("Float64")
    tables = [nullable, nullable.astype(object).to_numpy(), np.where(np.isnan(X), None, X).tolist()]
    for table in [*tables, np.ma.array(np.nan_to_num(X), mask=np.isnan(X))]:
        assert_allclose(estimator(kind).fit(table).means_, estimator(kind).fit(X).means_, rtol=1e-12)


def frame():
    columns = {
        "c": pd.array([1, None, 3, 2], dtype="Int64"),
        "a": np.array([0.1, 0.2, np.nan, 0.7], dtype="float32"),
        "b": pd.array([None, 0.3, 0.4, 0.9], dtype="Float32"),
    }
    return pd.DataFrame(columns, index=pd.Index([5, 5, 2, 9], name="site"))


def filled(table):
    """What the array gets, in the frame's order of columns."""
    return MODEL.impute(table[["a", "b", "c"]].astype("Float64").to_numpy(float, na_value=np.nan))[:, [2, 0, 1]]


@pytest.mark.parametrize("draw", [False, True])
@pytest.mark.parametrize("dtype", [None, object])
def test_a_data_frame_keeps_its_labels_types_and_observed_cells(draw, dtype):
    table, before = (frame().astype(dtype) if dtype else frame() for _ in range(2))
    out = MODEL.impute(table, draw, rng=0)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_index_equal(out.index, table.index)
    assert out.dtypes.astype(str).to_dict() == dict(
        zip("cab", ["object"] * 3 if dtype else ["Float64", "float32", "Float32"], strict=True)
    )
    seen = table.notna().to_numpy()
    assert_array_equal(out.to_numpy(float)[seen], table.to_numpy(object)[seen].astype(float))
    assert np.allclose(out.to_numpy(float), filled(table), rtol=1e-6) != draw


def test_whole_columns_and_large_whole_numbers_are_untouched():
    table = pd.DataFrame({"a": [1, 2], "b": [True, False], "c": pd.array([2**60 + 1, None], dtype="Int64")})
    out = MODEL.impute(table)
    pd.testing.assert_frame_equal(out[["a", "b"]], table[["a", "b"]])
    assert int(out["c"][0]) == 2**60 + 1
    assert out["c"][1] == pytest.approx(MODEL.impute([2, 0, np.nan])[2])


def test_repeated_labels_are_filled_by_position():
    row = [[1, np.nan, 2]]
    assert_array_equal(MODEL.impute(pd.DataFrame(row, columns=[0, 0, 1])), MODEL.impute(row))


def test_a_series_comes_back_as_one():
    row, column = frame().astype(object).iloc[1], frame()["a"]
    assert MODEL.impute(row).to_dict() == pytest.approx(dict(zip("cab", filled(frame())[1], strict=True)))
    pd.testing.assert_series_equal(MODEL.marginal("a").impute(column), column.fillna(np.float32(MODEL.mean()[0])))


@pytest.mark.parametrize("kind", ["dict", "records", "polars", "pyarrow"])
def test_other_tables_come_back_in_their_own_kind(kind):
    plain = frame().astype(float)
    table = plain.to_dict("list") if kind == "dict" else plain.to_records(index=False)
    if kind in ("polars", "pyarrow"):
        library, columns = (
            pytest.importorskip(kind),
            frame().astype(object).where(frame().notna(), None).to_dict("list"),
        )
        table = library.table(columns) if kind == "pyarrow" else library.DataFrame(columns).cast({"a": library.Float32})
    out = MODEL.impute(table)
    assert type(out) is type(table)
    assert_allclose(np.transpose([out[name] for name in "cab"]), filled(frame()), rtol=1e-6)
    assert np.isnan(np.asarray(table["a"], dtype=float)[2])
    assert kind != "polars" or out["a"].dtype == table["a"].dtype


def test_imputed_draws_follow_the_joint_conditional():
    _, (mean,), _, (matrix,) = known(count=1, d=3)
    X = gaussians(count=1, d=3).impute(np.tile([np.nan, 2, np.nan], (20_000, 1)), draw=True, rng=0)
    slopes = matrix[1] / matrix[1, 1]
    assert_allclose(X.mean(axis=0), mean + slopes * (2 - mean[1]), atol=0.03)
    assert_allclose(np.cov(X.T), matrix - np.outer(slopes, matrix[1]), atol=0.04)


def test_a_cell_with_no_mean_gets_its_median():
    model = mf.Model.build("student", [0.3, 0.7], means=[[0, 0], [4, 4]], covariances=[np.eye(2)] * 2, dofs=[1, 1])
    assert np.isnan(model.mean()).all()
    median = model.impute([np.nan, np.nan])[0]
    assert 0.3 * stats.cauchy.cdf(median) + 0.7 * stats.cauchy.cdf(median - 4) == pytest.approx(0.5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_imputer_passes_scikit_learns_checks():
    inner = mf.Density(candidates=[mf.Mixture("gaussian", 1)])  # the default pool would only take longer
    results = check_estimator(mf.Imputer(inner, random_state=0), on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_the_imputer_works_in_a_pipeline_by_name():
    X = MODEL.sample(400, rng=0)
    table, y = pd.DataFrame(punched(X), columns=list("abc"), index=np.arange(400)[::-1]), X.sum(axis=1)
    pipeline = (
        make_pipeline(mf.Imputer(random_state=0), LinearRegression()).set_output(transform="pandas").fit(table, y)
    )
    plain = table.fillna(table.mean())
    assert pipeline.score(table, y) > LinearRegression().fit(plain, y).score(plain, y) + 0.02
    pd.testing.assert_frame_equal(pipeline[0].transform(table[list("cab")]), pipeline[0].transform(table))


def test_the_imputers_draws_are_new_each_time_and_fixed_by_the_seed():
    X = punched(blobs())
    one, two = (mf.Imputer(mf.GaussianMixture(3), draw=True, random_state=0).fit(X) for _ in range(2))
    first = one.transform(X)
    assert_array_equal(two.transform(X), first)
    assert_array_equal(one.transform(X) != first, np.isnan(X))


@pytest.mark.parametrize(
    ("settings", "message"), [({"draw": "no"}, "draw"), ({"estimator": LinearRegression()}, "estimator")]
)
def test_the_imputer_refuses_bad_settings(settings, message):
    with pytest.raises(ValueError, match=f"{message} must be one of"):
        mf.Imputer(**settings).fit(blobs())
