"""A model with known parameters, against SciPy and closed forms."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import mixframe as mf
from mixframe.distributions.routes import log_density
from support import FORMS, Normal, blobs, gaussians, known, log_joint

X = blobs(50, gap=2)


def mixed():
    """0.7 N(1, 4) + 0.3 U(-1, 5)."""
    normal = mf.Model.build("gaussian", [1], means=[[1]], covariances=[[[4]]], columns=["depth"])
    return mf.Model.combine([normal, mf.Model.build("uniform", [1], low=[[-1]], high=[[5]])], [0.7, 0.3])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("count", "d"), [(1, 1), (3, 1), (1, 3), (2, 2), (3, 5)])
def test_built_gaussians_match_scipy(form, count, d):
    X, (weights, means, _, matrices) = blobs(20, d, gap=2), known(form, count, d)
    model, joint = gaussians(form, count, d), log_joint(X, weights, means, matrices)
    assert_allclose(model.logpdf(X), special.logsumexp(joint, axis=1))
    assert_allclose(model.responsibilities(X), special.softmax(joint, axis=1))
    assert_array_equal(model.predict(X), joint.argmax(axis=1))


def test_combined_models_have_the_closed_form_density_and_moments():
    model, x = mixed(), np.linspace(-4, 8, 25)
    parts = np.column_stack([0.7 * stats.norm(1, 2).pdf(x), 0.3 * stats.uniform(-1, 6).pdf(x)])
    assert_allclose(model.pdf(x), parts.sum(axis=1))
    assert_allclose(model.responsibilities(x), parts / parts.sum(axis=1, keepdims=True))
    assert_array_equal(model.predict(x), parts.argmax(axis=1))
    assert_allclose(model.mean(), [1.3])
    assert_allclose(model.cov(), [[0.7 * (4 + 1) + 0.3 * (3 + 4) - 1.3**2]])
    assert (model.columns, model.n_components, model.n_parameters) == (("depth",), 2, 3)


@pytest.mark.parametrize("form", FORMS)
def test_mass_is_one_and_moments_match_quadrature_and_draws(form):
    model, axis = gaussians(form), np.arange(-16, 16, 0.25)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    mass, draws = model.pdf(grid) / 16, model.sample(50_000, rng=0)
    assert_allclose(mass.sum(), 1)
    assert_allclose(model.mean(), mass @ grid)
    assert_allclose(model.cov(), np.cov(grid.T, aweights=mass, bias=True))
    assert_allclose(draws.mean(axis=0), model.mean(), atol=0.05)
    assert_allclose(np.cov(draws.T), model.cov(), atol=0.12)


def test_draws_of_mixed_families_follow_the_distribution():
    draws = mixed().sample(5000, rng=0)
    assert (
        stats.kstest(draws[:, 0], lambda x: 0.7 * stats.norm.cdf(x, 1, 2) + 0.3 * stats.uniform.cdf(x, -1, 6))[1] > 0.01
    )
    assert_array_equal(mixed().sample(5000, rng=0), draws)
    assert mixed().sample(0).shape == (0, 1)
    assert mixed().sample() != mixed().sample()


def test_a_family_with_draws_but_no_formula_still_has_moments():
    class Drawing(Normal):
        def sample(self, params, labels, rng):
            return rng.normal(params["centres"][labels], params["scales"][labels])

    model = mf.Model.build(Drawing(), [1], centres=[[1, 2]], scales=[[1, 2]])
    assert_allclose(model.mean(), [1, 2], atol=0.05)
    assert_allclose(model.cov(), np.diag([1, 4]), atol=0.1)


def test_one_row_and_no_rows_are_answered():
    model = gaussians()
    assert_array_equal(model.logpdf(X[0]), model.logpdf(X[:1]))
    assert model.responsibilities(X[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match="3 columns"):
        model.logpdf(np.ones((4, 3)))


@pytest.mark.parametrize("form", FORMS)
def test_flattening_and_slicing_keep_the_components(form):
    model = gaussians(form)
    assert_allclose(gaussians(form, seed=1).unflatten(model.flatten()).logpdf(X), model.logpdf(X))
    assert_allclose(log_density(model.blocks[0].take([2, 0]), X), log_density(model.blocks[0], X)[:, [2, 0]])


@pytest.mark.parametrize("clone", [lambda model: model, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_model_and_its_copies_cannot_be_changed(clone):
    original = gaussians()
    expected, model = original.logpdf(X), clone(original)
    params = model.blocks[0].params
    with pytest.raises(AttributeError):
        model.weights = None
    with pytest.raises(TypeError):
        params["means"] = None
    assert not any(array.flags.writeable for array in [model.weights, *params.values()])
    assert_array_equal(model.logpdf(X), expected)


def test_a_model_shares_no_memory_with_its_arguments():
    means = np.zeros((1, 2))
    model = mf.Model.build("gaussian", [1], means=means, covariances=[np.eye(2)])
    means += 1
    assert not model.mean().any()


def test_repr_and_summary_name_the_families_columns_and_figures():
    assert repr(mixed()) == "<Model: 1 gaussian + 1 uniform over depth>"
    assert [line.split() for line in mixed().summary().splitlines()[:3]] == [
        ["component", "family", "weight", "depth"],
        ["0", "gaussian", "0.700", "1.00", "(2.00)"],
        ["1", "uniform", "0.300", "2.00", "(1.73)"],
    ]
    wide = gaussians(d=30).summary()
    assert "x29" in wide
    assert max(map(len, wide.splitlines())) <= 120


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": [0.5, 0.6]}, "weights"),
        ({"weights": [1]}, "shape"),
        ({"means": [0, 0]}, "means"),
        ({"means": [[0, 0], [0, np.nan]]}, "means must be finite"),
        ({"covariances": np.ones((2, 2, 2))}, "positive definite"),
        ({"covariances": [[[1, 0.5], [0, 1]]] * 2}, "symmetric"),
        ({"columns": ["a", "a"]}, "columns"),
        ({"scales": [1, 1]}, "has the parameters"),
    ],
)
def test_bad_parameters_are_refused(change, message):
    values = {"weights": [0.5, 0.5], "means": np.eye(2), "covariances": [np.eye(2)] * 2}
    with pytest.raises(ValueError, match=message):
        mf.Model.build("gaussian", **values | change)


@pytest.mark.parametrize(
    ("other", "weights"), [({"d": 3}, [0.5, 0.5]), ({"columns": ["a", "z"]}, [0.5, 0.5]), ({}, [1]), ({}, [2, -1])]
)
def test_models_that_do_not_match_are_not_combined(other, weights):
    with pytest.raises(ValueError, match=r"dimension|weight"):
        mf.Model.combine([gaussians(columns=["a", "b"]), gaussians(**other)], weights)
