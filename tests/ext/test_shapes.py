"""Odd and wrong shapes give an answer or an exception, never a crash. `make sanitize` runs these under sanitizers."""

import contextlib
import importlib
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mixframe as mf
from mixframe import api
from mixframe._ext import variants

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
EDGES = st.sampled_from([0, 1, 2, 3, 7, 8, 9, 23, 24, 31, 32, 33, 191, 192, 193, 385])
SMALL = st.integers(0, 4)


@pytest.fixture(scope="module", params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


def ellipses(kernels, count, d, diagonal, student):
    rng = np.random.default_rng([count, d])
    factors = rng.uniform(1, 2, (count, d)) if diagonal else np.eye(d) + np.tril(rng.random((count, d, d))) / d
    dofs = np.full(count, 5.0) if student else None
    return kernels.Ellipses(np.full(count, 1 / count), rng.normal(size=(count, d)), factors, np.full(d, 0.1), dofs)


@seeded
@given(
    n=EDGES,
    d=st.integers(1, 35),
    count=st.integers(1, 5),
    flags=st.tuples(st.booleans(), st.booleans()),
    holes=st.sampled_from([0, 0.02, 0.5, 1]),
)
def test_a_table_gives_the_sum_of_its_parts(kernels, n, d, count, flags, holes):
    rng = np.random.default_rng(n)
    components, X = ellipses(kernels, count, d, *flags), 3 * rng.normal(size=(n, d))
    X[rng.random(X.shape) < holes] = np.nan
    R, scores, apart = np.empty((n, count)), np.empty(n), np.empty(n)
    components.responsibilities(X, R)
    components.logpdf(X, scores)
    for part in (slice(n // 3), slice(n // 3, n)):
        components.logpdf(X[part].copy(), apart[part])
    assert_allclose(scores, apart, atol=1e-9)
    assert_allclose(R.sum(axis=1), 1)
    assert_allclose(components.moments(X, R)[1 : 1 + count], R.sum(axis=0), atol=1e-9)
    whole, parts = components.sweep(X), components.sweep(X[: n // 3].copy()) + components.sweep(X[n // 3 :].copy())
    assert_allclose(whole[: 1 + count], parts[: 1 + count], atol=1e-8)
    assert np.isfinite(ellipses(kernels, 1, d, *flags).conditional(X)[0]).all()


@seeded
@given(n=EDGES, d=st.integers(1, 9), count=st.integers(1, 9))
def test_kmeans_labels_every_row_or_refuses(kernels, n, d, count):
    Z, rng = np.random.default_rng(n).integers(3, size=(n, d)) * 1.0, np.random.default_rng(0)
    if count > n:
        with pytest.raises(ValueError, match="kernel needs"):
            kernels.kmeans(Z, None, count, rng)
    else:
        assert set(kernels.kmeans(Z, None, count, rng)) <= set(range(count))


@seeded
@given(
    shapes=st.lists(st.lists(SMALL, max_size=3), min_size=5, max_size=5),
    fill=st.sampled_from([1, 0, -1, np.nan, np.inf]),
)
def test_arrays_of_any_shape_leave_the_components_intact(kernels, shapes, fill):
    a, b, c, e, f = (np.full(shape, float(fill)) for shape in shapes)
    components, rng = ellipses(kernels, 2, 2, False, True), np.random.default_rng(0)
    before = components.flatten()
    calls = [
        lambda: kernels.Ellipses(a, b, c, e, f).sweep(b),
        lambda: kernels.Ellipses(a, b, c).sweep(e),
        lambda: components.sweep(a, b, c),
        lambda: components.moments(a, b),
        lambda: components.conditional(a),
        lambda: components.logpdf(a, b),
        lambda: components.labels(a, np.zeros(shapes[1], np.intp)),
        lambda: components.responsibilities(a, b),
        lambda: components.colour(np.ones(shapes[1], np.intp), a.copy()),
        lambda: kernels.Update(a, False, False, 0, b, 1)(components, c),
        lambda: kernels.Update(np.ones(2), True, False, 0, b, 1)(components, components.sweep(a)),
        lambda: kernels.kmeans(a, None, 2, rng),
        lambda: kernels.extremes(a),
        lambda: kernels.metropolis(kernels.PythonDensity(lambda X: c, 2), a, b, 1, True, 2, 2, 1, rng),
        lambda: kernels.Network(1, shapes[4], a, b, c, e, None, f).log_density(a),
    ]
    for call in calls:
        with contextlib.suppress(ValueError, TypeError), np.errstate(all="ignore"):
            call()
    assert (components.flatten() == before).all()


@pytest.mark.parametrize("family", ["gaussian", "student", "uniform", "neural"])
def test_a_model_refuses_tables_of_the_wrong_shape(family):
    X = np.random.default_rng(0).normal(size=(40, 2))
    model = mf.Mixture(family, 1, optimizer=mf.Gradient(rounds=1), random_state=0).fit(X).model_
    for method in (model.logpdf, model.responsibilities, model.predict, model.impute, model.p_values):
        assert len(method(X[:0])) == 0
        for shape in [(), (0,), (3,), (5, 0), (5, 1), (5, 3), (2, 2, 2)]:
            with pytest.raises(ValueError, match=r"columns"):
                method(np.ones(shape))


@pytest.mark.skipif("MIXFRAME_TEST_HUGE" not in os.environ, reason="reserves 17 GB of addresses")
def test_rows_past_two_to_the_31_cells_are_read():
    X = np.zeros((2**28 + 5, 8))
    X[-1] = 1
    sums = api.kernels.Ellipses(np.ones(1), np.zeros((1, 8)), np.ones((1, 8))).sweep(X)
    assert sums[1:-2].tolist() == [len(X), *[1] * 16]
