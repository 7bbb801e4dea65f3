"""Every build that this processor can run, against NumPy and SciPy."""

import importlib
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from mixframe._ext import FOLDER, variants
from support import FORMS, blobs, known, log_joint, python

SHAPES = [(1, 1, 1), (7, 2, 3), (191, 3, 2), (192, 4, 5), (193, 5, 1), (385, 6, 9), (97, 13, 3), (200, 35, 2)]
SHAPES += [(40, 48, 2), (40, 67, 2), (40, 102, 2)]
LAYOUTS = [np.asarray, np.asfortranarray, lambda X: np.repeat(X, 2, axis=1)[:, ::2], lambda X: X[::-1].copy()[::-1]]


@pytest.fixture(scope="module", params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


def case(kernels, form, n, d, count, noise=None):
    weights, means, _, matrices = known(form, count, d)
    factors = np.linalg.cholesky(matrices)
    factors = factors if form in ("full", "tied") else factors.diagonal(0, 1, 2)
    X = 2 * np.random.default_rng(1).normal(size=(n, d))
    return kernels.Ellipses(weights, means, factors, noise), X, log_joint(X, weights, means, matrices), means


def assert_statistics(sums, X, R, means):
    count, d = means.shape
    offsets = X - means[:, None]
    expected = (offsets.mT * R.T[:, None]) @ offsets
    counts, statistics = sums[1 : 1 + count], sums[1 + count :].reshape(count, -1)
    seconds, firsts = statistics[:, : -d - 2], statistics[:, -d - 2 : -2]
    if seconds.size == count * d:
        assert_allclose(seconds.reshape(count, d), expected.diagonal(0, 1, 2), atol=1e-9)
    else:
        assert_allclose(np.tril(seconds.reshape(count, d, d)), np.tril(expected), atol=1e-9)
    assert_allclose(counts, R.sum(axis=0), atol=1e-10)
    assert_allclose(firsts.reshape(count, d), np.einsum("nk,knd->kd", R, offsets), atol=1e-10)


@pytest.mark.parametrize("form", ["full", "diag"])
@pytest.mark.parametrize(("n", "d", "count"), SHAPES)
def test_scores_match_scipy_in_any_layout(kernels, form, n, d, count):
    ellipses, X, joint, _ = case(kernels, form, n, d, count)
    answers = {
        ellipses.log_joint: joint,
        ellipses.logpdf: special.logsumexp(joint, axis=1),
        ellipses.responsibilities: special.softmax(joint, axis=1),
        ellipses.labels: joint.argmax(axis=1),
    }
    for layout in LAYOUTS:
        for write, expected in answers.items():
            out = np.full((n + 1, *expected.shape[1:]), 77, expected.dtype)
            write(layout(X), out[:n])
            assert_allclose(out[:n], expected, rtol=1e-11, atol=1e-290)
            assert (out[n] == 77).all()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    form=st.sampled_from(["full", "diag"]),
    shape=st.tuples(st.integers(1, 400), st.integers(1, 20), st.integers(1, 6)),
    layout=st.sampled_from(LAYOUTS),
    weighted=st.booleans(),
    shared=st.booleans(),
)
def test_sweep_matches_an_e_step(kernels, form, shape, layout, weighted, shared):
    ellipses, X, joint, means = case(kernels, form, *shape)
    rng, total = np.random.default_rng(2), special.logsumexp(joint, axis=1)
    w = rng.integers(0, 4, len(X)) / 2 if weighted else np.ones(len(X))
    others = np.where(rng.random(len(X)) < 0.3, -np.inf, total + 20 * rng.normal(size=len(X))) if shared else None
    total = np.logaddexp(total, others) if shared else total
    sums = ellipses.sweep(layout(X), w if weighted else None, others)
    assert_allclose(sums[0], w @ total, rtol=1e-11)
    assert_statistics(sums, X, w[:, None] * np.exp(joint - total[:, None]), means)


@pytest.mark.parametrize("form", ["full", "diag"])
@pytest.mark.parametrize("d", [1, 3, 12, 13, 17, 30, 35, 133])
def test_moments_take_dense_and_sparse_responsibilities_of_either_sign(kernels, form, d):
    ellipses, X, _, means = case(kernels, form, 401, d, 4)
    rng = np.random.default_rng(3)
    R = rng.normal(size=(401, 4)) * (rng.random((401, 4)) < [1, 0.05, 0, 0.02])
    for layout in LAYOUTS:
        assert_statistics(ellipses.moments(layout(X), layout(R)), X, R, means)


@pytest.mark.parametrize("form", ["full", "diag"])
def test_noise_scores_the_expected_log_density(kernels, form):
    noise = np.array([0.1, 0.2, 0.3])
    ellipses, X, joint, _ = case(kernels, form, 50, 3, 2, noise)
    blur = np.linalg.inv(known(form, 2, 3)[3]).diagonal(0, 1, 2) @ noise / 2
    assert_allclose(ellipses.sweep(X)[0], special.logsumexp(joint - blur, axis=1).sum())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [1, 3, 17, 48, 71])
def test_update_is_the_weighted_mean_and_covariance(kernels, form, d):
    ellipses, X, joint, _ = case(kernels, form, 300, d, 3)
    R = special.softmax(joint / d, axis=1)
    update = kernels.Update(np.full(d, 0.01), form == "tied", form == "spherical", 0, 0)
    means, factors, _ = update(ellipses, ellipses.moments(X, R))
    full = np.array([np.cov(X.T, aweights=r, bias=True) + 0.01 * np.eye(d) for r in R.T])
    expected = {
        "full": full,
        "tied": [np.tensordot(R.mean(axis=0), full, 1)] * 3,
        "diag": full.diagonal(0, 1, 2),
        "spherical": np.outer(full.trace(0, 1, 2) / d, np.ones(d)),
    }[form]
    assert_allclose(means, R.T @ X / R.sum(axis=0)[:, None])
    assert_allclose(factors @ factors.mT if factors.ndim == 3 else factors**2, expected, atol=1e-10)


@pytest.mark.parametrize("form", ["full", "diag"])
def test_colour_applies_each_components_factor(kernels, form):
    ellipses, Z, _, means = case(kernels, form, 21, 11, 3)
    labels, factors = np.arange(21) % 3, np.linalg.cholesky(known(form, 3, 11)[3])
    expected = means[labels] + np.einsum("nij,nj->ni", factors[labels], Z)
    ellipses.colour(labels, Z)
    assert_allclose(Z, expected)


@pytest.mark.parametrize(("n", "d", "count"), [(11, 1, 2), (193, 3, 5), (500, 9, 12)])
def test_kmeans_finds_separate_clusters(kernels, n, d, count):
    labels = kernels.kmeans(blobs(n, d, count, gap=50), None, count, np.random.default_rng(0))
    assert len(set(labels)) == count
    assert_array_equal(labels, labels[np.arange(n) % count])


def test_extremes_match_numpy(kernels):
    X = blobs(101, 5)[::-1]
    assert_array_equal(kernels.extremes(X), [X.argmin(axis=0), X.argmax(axis=0)])


def test_momentum_reaches_a_fixed_point_sooner_and_never_loses(kernels):
    iteration = kernels.PythonIteration(lambda x: (-x @ x, 0.99 * x), 2)
    plain, fast = (kernels.iterate(iteration, np.ones(2), np.ones(2), 0, (), 5000, 1e-10, on) for on in (False, True))
    assert_allclose(plain[3], -2 * 0.99 ** (2 * np.arange(len(plain[3]))))
    assert len(fast[3]) < len(plain[3]) / 4
    assert (np.diff(fast[3]) >= 0).all()
    assert_allclose(fast[0], 0, atol=1e-4)


X, ones = np.zeros((5, 2)), np.ones
MISUSES = {
    "weights": lambda k, e: k.Ellipses(ones(2), ones((3, 2)), ones((3, 2))),
    "factors": lambda k, e: k.Ellipses(ones(3), ones((3, 2)), ones((3, 2, 3))),
    "zero scale": lambda k, e: k.Ellipses(ones(3), ones((3, 2)), np.zeros((3, 2))),
    "noise": lambda k, e: k.Ellipses(ones(3), ones((3, 2)), ones((3, 2)), ones(3)),
    "sweep columns": lambda k, e: e.sweep(ones((5, 3))),
    "sweep weights": lambda k, e: e.sweep(X, ones(4)),
    "sweep others": lambda k, e: e.sweep(X, None, ones(6)),
    "moments": lambda k, e: e.moments(X, ones((5, 2))),
    "logpdf columns": lambda k, e: e.logpdf(ones((5, 1)), ones(5)),
    "logpdf out": lambda k, e: e.logpdf(X, ones(4)),
    "labels": lambda k, e: e.labels(X, ones(4, np.intp)),
    "log_joint": lambda k, e: e.log_joint(X, ones((5, 2))),
    "responsibilities": lambda k, e: e.responsibilities(X, ones((4, 3))),
    "colour": lambda k, e: e.colour(np.full(5, 3), X.copy()),
    "update sums": lambda k, e: k.Update(ones(2), False, False, 0, 0)(e, ones(3)),
    "update floor": lambda k, e: k.Update(ones(3), False, False, 0, 0)(e, e.sweep(X)),
    "update prior": lambda k, e: k.Update(ones(2), False, False, 0, ones(3), 1).log_prior(e),
    "kmeans count": lambda k, e: k.kmeans(X, None, 6, np.random.default_rng(0)),
    "kmeans weights": lambda k, e: k.kmeans(X, ones(4), 2, np.random.default_rng(0)),
    "extremes": lambda k, e: k.extremes(X[:0]),
    "point": lambda k, e: k.iterate(k.PythonIteration(None, 2), ones(3), ones(3), 0, (), 1, 0, True),
    "image": lambda k, e: k.iterate(k.PythonIteration(lambda x: (0, x[1:]), 2), ones(2), ones(2), 0, (), 1, 0, True),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_wrong_shapes_are_refused(kernels, misuse):
    with pytest.raises(ValueError, match="kernel needs"):
        MISUSES[misuse](kernels, kernels.Ellipses(ones(3), ones((3, 2)), ones((3, 2))))


@pytest.mark.parametrize(("setting", "chosen"), [("", variants()[-1]), ("baseline", "baseline")])
def test_the_environment_chooses_the_variant(setting, chosen):
    result = python("from mixframe.api.fast import *; print(info()['cpu'], kernels.__name__)", MIXFRAME_CPU=setting)
    assert result.stdout.split() == [chosen, f"mixframe._ext.{chosen}"]


def test_an_unknown_variant_lists_the_choices():
    assert "Choose from baseline" in python("import mixframe._ext", MIXFRAME_CPU="z80").stderr


def test_a_variant_that_was_not_built_is_not_offered(tmp_path):
    copy = shutil.copytree(FOLDER, tmp_path / "mixframe/_ext")
    (tmp_path / "mixframe/__init__.py").touch()
    for path in copy.glob("avx*/*.*"):
        if path.suffix != ".py":
            path.unlink()
    code = "from mixframe._ext import *; print(VARIANT, variants())"
    result = python(code, PYTHONPATH=str(tmp_path), PYTHONSAFEPATH="1", MIXFRAME_CPU="")
    assert result.stdout.strip() == "baseline ['baseline']", result.stderr


def test_ellipses_of_any_build_unpickle_into_the_chosen_one(kernels):
    from mixframe._ext import kernels as chosen

    ellipses = case(kernels, "full", 5, 3, 2)[0]
    copy = pickle.loads(pickle.dumps(ellipses))
    assert type(copy) is chosen.Ellipses
    assert_array_equal(copy.flatten(), ellipses.flatten())


def test_normals_are_standard_independent_and_alike_in_every_build(kernels):
    Z = kernels.normals(100_003, 2, np.random.default_rng(0)).ravel()
    assert stats.kstest(Z, "norm").pvalue > 0.001
    assert stats.binomtest(int((abs(Z) > 3.5).sum()), len(Z), 2 * stats.norm.sf(3.5)).pvalue > 0.001
    for lag in (1, 192, 384):
        assert abs(np.corrcoef(Z[lag:], Z[:-lag])[0, 1]) < 0.01
        assert abs(np.corrcoef(Z[lag:] ** 2, Z[:-lag] ** 2)[0, 1]) < 0.01
    baseline = importlib.import_module("mixframe._ext.baseline")
    assert_allclose(Z, baseline.normals(100_003, 2, np.random.default_rng(0)).ravel(), atol=1e-12)


@pytest.mark.parametrize("n", [0, 1, 7, 5000])
def test_choose_inverts_the_cumulative_weights(kernels, n):
    weights, u = np.array([0, 0.2, 0, 1e-3, 0.799, 0]), np.random.default_rng(0).random(n)
    assert_array_equal(kernels.choose(weights, u), np.searchsorted(np.cumsum(weights), u, side="right"))


@pytest.mark.parametrize("width", [0, 1, 2, 7, 64])
def test_search_rows_is_searchsorted_in_each_row(kernels, width):
    rng = np.random.default_rng(width)
    rising, rows = np.sort(rng.integers(9, size=(5, width)), axis=1).astype(float), rng.integers(5, size=200)
    values = rng.integers(-2, 20, size=200) / 2
    expected = [np.searchsorted(rising[row], value) for row, value in zip(rows, values, strict=True)]
    assert_array_equal(kernels.search_rows(rising, rows, values), expected)
    with pytest.raises(ValueError, match="rows of the table"):
        kernels.search_rows(rising, rows + 1, values)
