"""Types, weights and refusals, through both estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from support import blobs, both_estimators, estimator

pytestmark = both_estimators
X = blobs()
WHOLE = np.rint(5 * (X - X.min()))
TYPES = {
    **{name: lambda X, name=name: X.astype(name) for name in ["f2", "f4", ">f8", "longdouble", "u1", ">i4", "O"]},
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=0)[::2],
    "unaligned and read-only": lambda X: np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape),
    "masked": np.ma.masked_invalid,
    "list": np.ndarray.tolist,
    "dict": lambda X: {"a": X[:, 0], "b": X[:, 1]},
    "pandas": pd.DataFrame,
    "nullable pandas": lambda X: pd.DataFrame(X, columns=["a", "b"]).astype({"a": "Int64", "b": "Float32"}),
    "polars": lambda X: pytest.importorskip("polars").DataFrame({"a": X[:, 0].astype(int), "b": X[:, 1]}),
    "arrow": lambda X: pytest.importorskip("pyarrow").table({"a": X[:, 0].astype(int), "b": X[:, 1]}),
}


@pytest.mark.parametrize("form", TYPES)
def test_any_type_gives_what_float64_gives(kind, form):
    table = TYPES[form](WHOLE)
    expected = estimator(kind).fit(WHOLE).score_samples(WHOLE)
    assert_allclose(estimator(kind).fit(table).score_samples(table), expected, rtol=1e-12)


def test_named_columns_are_matched_by_name(kind):
    frame = pd.DataFrame(X, columns=["a", "b"])
    fitted = estimator(kind).fit(frame)
    assert list(fitted.feature_names_in_) == ["a", "b"]
    assert_array_equal(fitted.score_samples(frame[["b", "a"]]), fitted.score_samples(X))
    with pytest.raises(ValueError, match=r"lacks \['b'\].*\['c'\]"):
        fitted.score_samples(frame.rename(columns={"b": "c"}))
    assert not hasattr(fitted.fit(X), "feature_names_in_")


def test_whole_weights_equal_repeated_rows(kind):
    X, w = blobs(gap=3), np.random.default_rng(0).integers(0, 4, 300)
    repeated = np.random.default_rng(1).permutation(np.repeat(X, w, axis=0))
    weighted, plain = estimator(kind).fit(X, sample_weight=w), estimator(kind).fit(repeated)
    assert_allclose(weighted.score_samples(X), plain.score_samples(X), atol=1e-6)
    assert_allclose(weighted.score(X, sample_weight=w), plain.score(repeated))
    assert_allclose(weighted.bic(X, sample_weight=w), plain.bic(repeated))


@pytest.mark.parametrize("scale", [1e-200, 0.37, 1e200])
def test_other_weights_are_relative_and_count_as_their_effective_size(kind, scale):
    w = np.random.default_rng(0).uniform(0.1, 2, len(X))
    fitted, scaled = (estimator(kind).fit(X, sample_weight=weights) for weights in (w, scale * w))
    assert_allclose(scaled.score_samples(X), fitted.score_samples(X), atol=1e-6)
    size = w.sum() ** 2 / (w @ w)
    assert_allclose(fitted.bic(X, sample_weight=scale * w), 17 * np.log(size) - 2 * size * fitted.score(X, None, w))


def test_rows_of_weight_zero_have_no_effect(kind):
    fitted = estimator(kind).fit(np.vstack([X, [1e200, -1e200]]), sample_weight=np.r_[np.ones(len(X)), 0])
    assert_allclose(fitted.score_samples(X), estimator(kind).fit(X).score_samples(X))


def with_cell(value, dtype=float):
    table = X.astype(dtype)
    table[17, 1] = value
    return table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (with_cell(np.inf), "row 17, column 1"),
        (pd.DataFrame(with_cell(-np.inf), columns=["a", "b"]), r"row 17, column 1 \('b'\)"),
        (with_cell("n/a", object), "'n/a' at row 17, column 1"),
        (with_cell(1e200), "column 1.*Rescale"),
        (pd.DataFrame(X, columns=["a", "a"]), "more than one column named 'a'"),
        (X + 0j, "Complex"),
        (X[:, 0], "reshape"),
        (X[None], "2D"),
        (X[:0], "0 sample"),
        (X[:2], "n_components=3.*fewer"),
        (np.tile(X[:2], (50, 1)), "n_components=3.*distinct"),
        ([[1, 2], [3]], "equally long"),
        (sparse.csr_array(X), "toarray"),
    ],
)
def test_a_bad_table_is_refused_and_the_earlier_fit_survives(kind, table, message):
    fitted = estimator(kind).fit(blobs(d=3))
    before = dict(vars(fitted))
    with pytest.raises(ValueError, match=message):
        fitted.fit(table)
    assert vars(fitted).keys() == before.keys()
    assert all(vars(fitted)[name] is value for name, value in before.items())


def test_a_bad_cell_is_located_beyond_the_first_chunk(kind):
    table = np.zeros((70_000, 2))
    table[69_998, 1] = np.inf
    for call in (estimator(kind).fit, estimator(kind).fit(X).score_samples):
        with pytest.raises(ValueError, match="row 69998, column 1"):
            call(table)


@pytest.mark.parametrize("w", [np.ones(5), np.ones((300, 2)), -np.ones(300), np.zeros(300), [np.nan] * 300, "heavy"])
def test_bad_weights_are_refused(kind, w):
    with pytest.raises(ValueError, match="sample_weight"):
        estimator(kind).fit(X, sample_weight=w)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "n_components": [0, 2.5, True, "3", 10**9],
        "tol": [-1, np.nan, "tight"],
        "max_iter": [-1, 1.5],
        "n_init": [0, None],
        "n_jobs": [0, 1.5],
        "random_state": [-1, "seed"],
    }.items(),
)
def test_a_bad_setting_is_named(kind, name, values):
    for value in values:
        with pytest.raises(ValueError, match=name):
            estimator(kind, **{name: value}).fit(X)


def test_a_family_of_real_columns_refuses_dates(kind):
    fit = estimator(kind, family="student") if kind == "Mixture" else estimator(kind)
    with pytest.raises(ValueError, match=r"dates.*'day'"):
        fit.fit(pd.DataFrame({"a": X[:, 0], "day": pd.date_range("2000", periods=len(X))}))
