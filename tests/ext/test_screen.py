"""The screened route against the plain one, which `log_joint` and `moments` always take, on rows made to fool it."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from mixframe._ext import variants

N = 701
SHAPES = {"diag": (45, 50), "spherical": (70, 31), "full": (37, 43), "narrow": (3, 400), "middling": (10, 150)}
SHAPES |= {"few": (99, 8)}
TRAPS = ["none", "offset", "scales", "outliers", "ties", "brink", "sharp", "islands", "weights", "overlap", "holes"]


@pytest.fixture(scope="module", params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


def mixture(form, trap):
    """Weights, means, factors and rows."""
    (d, count), rng = SHAPES[form], np.random.default_rng(0)
    weights, means = rng.dirichlet(np.full(count, 5)), rng.normal(size=(count, d)) * {3: 60, 10: 8}.get(d, 2.2)
    deviations = np.exp(0.2 * rng.normal(size=(count, 1 if form == "spherical" else d))) * np.ones(d)
    is_dense = form not in ("diag", "spherical")
    factors = deviations[..., None] * (np.eye(d) + is_dense * np.tril(rng.normal(size=(count, d, d)), -1) / d**0.5 / 2)
    if trap == "ties":  # twins that single precision cannot tell apart
        means[1::2], factors[1::2] = means[:-1:2] + 1e-9, factors[:-1:2]
    if trap == "sharp":  # as on tied values or dependent columns
        factors[:5, -1, -1] *= 1e-7
        factors[5] *= 30
    if trap == "islands":  # groups so far apart that single precision blurs each one
        means[::2] += 3e4
    if trap == "weights":
        weights[:3] = 0, 1e-300, 1e-30
    if trap == "overlap":
        means /= 100
    labels = rng.integers(count, size=N)
    X = means[labels] + np.einsum("nij,nj->ni", factors[labels], rng.normal(size=(N, d)))
    if trap == "brink":  # on the way to another component, which passes the threshold somewhere
        X += rng.uniform(0, 0.5, (N, 1)) * (means[labels - 1] - X)
    if trap == "outliers":
        X[[70, 100, 150], 0], X[600], X[690, 1] = (300, -1e4, 1e6), 1e9, 1e30
    if trap == "holes":
        X[rng.random(X.shape) < 0.1], X[500], X[650, 0] = np.nan, np.nan, -1e50
    units, offset = np.geomspace(1e-40, 1e40, d) if trap == "scales" else np.ones(d), 1e9 * (trap == "offset")
    factors = factors * units[:, None]
    return weights, means * units + offset, factors if is_dense else factors.diagonal(0, 1, 2), X * units + offset


def answer(write, X, *shape, dtype=float):
    out = np.full((len(X) + 1, *shape), 77, dtype)
    write(X, out[:-1])
    assert (out[-1] == 77).all()
    return out[:-1]


def assert_same_sums(ellipses, sums, expected):
    count, d = ellipses.count, ellipses.d
    assert_allclose(sums[1 : 1 + count], expected[1 : 1 + count], rtol=1e-9, atol=1e-12)
    ours, theirs = (each[1 + count :].reshape(count, -1) for each in (sums, expected))
    kept = np.r_[np.ones(d) if ellipses.diagonal else np.tri(d).ravel(), np.ones(d + 2)] > 0
    size = abs(theirs[:, kept]).max(axis=0) + 1e-300
    assert_allclose(ours[:, kept] / size, theirs[:, kept] / size, atol=1e-9)


@pytest.mark.parametrize("trap", TRAPS)
@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize("student", [False, True])
def test_answers_are_those_of_the_plain_route(kernels, student, form, trap):
    weights, means, factors, X = mixture(form, trap)
    ellipses = kernels.Ellipses(weights, means, factors, None, np.geomspace(200, 1e6, len(means)) if student else None)
    joint = answer(ellipses.log_joint, X, len(means))
    total, R = special.logsumexp(joint, axis=1), special.softmax(joint, axis=1)
    tolerance = 1e-7 if trap == "sharp" else 1e-11  # whitening by a sharp factor cancels seven digits
    assert_allclose(answer(ellipses.logpdf, X), total, rtol=tolerance, atol=1e-12)
    chosen = joint[np.arange(N), answer(ellipses.labels, X, dtype=np.intp)]
    assert_allclose(chosen, joint.max(axis=1), rtol=1e-13)
    tame = abs(total) < 1e5
    assert_allclose(answer(ellipses.responsibilities, X, len(means))[tame], R[tame], rtol=1e-6, atol=1e-290)
    w = np.random.default_rng(1).integers(0, 4, N) * tame / 2
    sums = ellipses.sweep(X, w)
    assert_allclose(sums[0], w @ total, rtol=tolerance)
    assert_same_sums(ellipses, sums, ellipses.moments(X, R * w[:, None]))


@pytest.mark.parametrize("trap", ["none", "offset", "scales", "ties", "brink", "weights"])
@pytest.mark.parametrize("form", SHAPES)
def test_few_distances_are_taken_and_none_that_counts_is_missed(kernels, form, trap):
    *parameters, X = mixture(form, trap)
    ellipses = kernels.Ellipses(*parameters)
    joint = answer(ellipses.log_joint, X, ellipses.count)
    assert (joint > joint.max(axis=1, keepdims=True) - 37).sum() <= ellipses.evaluations(X) < joint.size / 3


@pytest.mark.parametrize("form", ["diag", "spherical"])
def test_holes_in_diagonal_gaussians_are_screened_too(kernels, form):
    *parameters, X = mixture(form, "holes")
    assert kernels.Ellipses(*parameters).evaluations(X[:500]) < 1000


@pytest.mark.parametrize("form", SHAPES)
def test_overlapping_components_are_left_to_the_plain_route(kernels, form):
    *parameters, X = mixture(form, "overlap")
    assert kernels.Ellipses(*parameters).evaluations(X) == N * len(parameters[0])


@pytest.mark.parametrize("form", SHAPES)
def test_float32_rows_in_any_layout_give_the_bits_of_their_values(kernels, form):
    *parameters, X = mixture(form, "none")
    ellipses, X = kernels.Ellipses(*parameters), X.astype(np.float32)
    for rows in (X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X[::-1].copy()[::-1], X[:50]):
        assert_array_equal(answer(ellipses.logpdf, rows), answer(ellipses.logpdf, rows.astype(float, order="C")))
        assert_array_equal(ellipses.sweep(rows), ellipses.sweep(rows.astype(float, order="C")))


@pytest.mark.parametrize("form", SHAPES)
@pytest.mark.parametrize("dof", [None, 300.0])
@pytest.mark.parametrize("holes", [0, 2, 500])
def test_noise_holes_and_other_blocks_count_as_in_calls_too_short_to_screen(kernels, form, dof, holes):
    *parameters, X = mixture(form, "none")
    (count, d), rng = parameters[1].shape, np.random.default_rng(2)
    ellipses = kernels.Ellipses(*parameters, rng.uniform(0, 0.5, d), dof and np.full(count, dof))
    others = np.where(rng.random(N) < 0.3, -np.inf, answer(ellipses.logpdf, X) + 30 * rng.normal(size=N))
    X[rng.integers(200, N, holes), rng.integers(d, size=holes)] = np.nan
    expected = sum(ellipses.sweep(X[i : i + 100], None, others[i : i + 100]) for i in range(0, N, 100))
    sums = ellipses.sweep(X, None, others)
    assert_allclose(sums[0], expected[0], rtol=1e-12)
    assert_same_sums(ellipses, sums, expected)


@pytest.mark.parametrize("cell", [0, np.nan, np.inf, -np.inf])
def test_scoring_says_whether_every_cell_was_finite(kernels, cell):
    *parameters, X = mixture("diag", "none")
    X[555, 7] = cell
    assert kernels.Ellipses(*parameters).logpdf(X, np.empty(N)) == (cell == 0)
