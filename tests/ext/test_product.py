"""The product's kernels in every build that this processor can run, against brute force, SciPy and each other."""

import importlib
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from mixframe._ext import variants
from mixframe_plugins.families.forest import Forest

FORESTS = {
    "independent": Forest((2, 3, 1, 4, 2, 2, 2, 2, 2), (-1,) * 9),
    "chain": Forest((3, 2, 4, 2), (1, 2, 3, -1)),
    "two trees": Forest((2, 3, 2, 2, 3, 2), (4, 4, -1, 2, -1, 1)),
}


@pytest.fixture(params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


def holed(X, rng, share=0.35):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def tables_of(kernels, forest, count, rng, prior=0.0):
    raw = rng.gamma(1, size=(count + 1, forest.offsets[-1]))
    base, *probabilities = raw / forest.over_rows(raw)
    return kernels.Tables(probabilities, *forest.arrays, base, prior), np.array(probabilities), base


def cells_of(forest, n, rng):
    return rng.integers(forest.levels, size=(n, len(forest.levels))).astype(float)


def alone(kernels, factor, weights=None):
    return kernels.Factors(np.ones(factor.count) if weights is None else weights, [factor], [np.arange(factor.d)])


def log_joint(kernel, X):
    out = np.empty((len(X), kernel.count))
    kernel.log_joint(X, out)
    return out


def enumerated(forest, probabilities, X):
    """Every whole row, the entries that it uses, its probability in each component, and which rows of X allow it."""
    every = np.array(list(itertools.product(*map(range, forest.levels))))
    above = np.where(np.array(forest.parents) < 0, 0, every[:, forest.parents])
    entries = forest.offsets[:-1] + above * forest.levels + every
    allowed = ((X[:, None] == every) | np.isnan(X[:, None])).all(axis=2)
    return every, entries, probabilities[:, entries].prod(axis=2).T, allowed


@pytest.mark.parametrize("count", [1, 3, 17])
@pytest.mark.parametrize("name", FORESTS)
def test_scores_with_holes_are_sums_over_all_levels(kernels, name, count):
    rng, forest = np.random.default_rng(count), FORESTS[name]
    (tables, probabilities, _), X = tables_of(kernels, forest, count, rng), holed(cells_of(forest, 211, rng), rng)
    _, _, chances, allowed = enumerated(forest, probabilities, X)
    for table in (X, np.asfortranarray(X)):
        assert_allclose(log_joint(alone(kernels, tables), table), np.log(allowed @ chances), atol=1e-12)


@pytest.mark.parametrize("name", FORESTS)
def test_statistics_give_the_gradient_of_the_summed_out_likelihood(kernels, name):
    rng, forest = np.random.default_rng(0), FORESTS[name]
    (tables, probabilities, _), X = tables_of(kernels, forest, 9, rng), holed(cells_of(forest, 211, rng), rng)
    (_, entries, chances, allowed), R = enumerated(forest, probabilities, X), rng.normal(size=(211, 9))
    owned = allowed.T @ (R / (allowed @ chances)) * chances
    known = np.array([np.bincount(entries.ravel(), np.repeat(own, X.shape[1])) for own in owned.T])
    got = alone(kernels, tables).statistics(X, R)
    # A hole with nothing known below it is left out, which changes a row of a table only along its probabilities.
    assert_allclose(*(each - probabilities * forest.over_rows(each) for each in (got, known)), atol=1e-10)


@pytest.mark.parametrize("name", ["chain", "two trees"])
def test_posteriors_are_those_of_bayes_rule(kernels, name):
    rng, forest = np.random.default_rng(0), FORESTS[name]
    (tables, probabilities, _), R = tables_of(kernels, forest, 11, rng), rng.dirichlet(np.ones(11), 200)
    R[::2] = np.eye(11)[rng.integers(11, size=100)]
    for j, levels in enumerate(forest.levels):
        X = holed(cells_of(forest, 200, rng), rng)
        X[:, j] = np.nan
        every, _, chances, allowed = enumerated(forest, probabilities, X)
        known = (allowed * (R / (allowed @ chances) @ chances.T)) @ np.eye(levels)[every[:, j]]
        assert_allclose(tables.posteriors(X, R, j), known, atol=1e-12)


def test_a_hole_above_many_cells_does_not_underflow(kernels):
    forest = Forest((2,) * 401, (-1,) + (0,) * 400)
    tables = kernels.Tables([[0.5, 0.5] + [0.999, 0.001, 0.99, 0.01] * 400], *forest.arrays, np.ones(1602), 0)
    X = np.array([[np.nan] + [1] * 400])
    assert_allclose(log_joint(alone(kernels, tables), X), np.log(0.5) + 400 * np.log(0.01))


@pytest.mark.parametrize("cell", [-1, 0.5, 1e-200, 2**52 + 2, 1e300, np.inf, -np.inf])
def test_a_cell_that_cannot_occur_scores_minus_infinity(kernels, cell):
    rng, weights = np.random.default_rng(0), np.array([0.2, 0.8])
    tables = tables_of(kernels, FORESTS["chain"], 2, rng)[0]
    for factor in (tables, kernels.Counts(np.ones((2, 4)), np.ones((2, 4)), np.ones(4), 0)):
        X = np.array([[cell, np.nan, 0, 1], [0, cell, np.nan, 1], [0, 1, 0, 1]])
        kernel, scores, R = alone(kernels, factor, weights), np.empty(3), np.empty((3, 2))
        kernel.logpdf(X, scores), kernel.responsibilities(X, R)
        assert (scores == -np.inf).tolist() == [True, True, False]
        assert_allclose(R[:2], [weights] * 2)
        sums = kernel.sweep(X)
        assert sums[0] == -np.inf
        assert_allclose(sums[1:], kernel.sweep(X[2:])[1:])


@pytest.mark.parametrize("size", [0.1, 30, 3e6])
@pytest.mark.parametrize("excess", [None, 0.05, 40])
def test_counts_agree_with_scipy(kernels, size, excess):
    rng = np.random.default_rng(0)
    rates = size * rng.uniform(0.5, 2, (9, 3))
    dispersions = None if excess is None else excess * rng.uniform(0.5, 2, (9, 3)) / size**0.5
    X, R = holed(rng.poisson(size * rng.gamma(2, 0.5, (200, 3))), rng), rng.normal(size=(200, 9))
    kernel, cells = alone(kernels, kernels.Counts(rates, dispersions, np.ones(3), 0)), X[:, None]
    terms = [cells * 0 + 1, cells]
    if excess is None:
        logs = stats.poisson.logpmf(cells, rates)
    else:
        shapes = 1 / dispersions
        logs = stats.nbinom.logpmf(cells, shapes, shapes / (shapes + rates))
        terms += [special.polygamma(order, cells + shapes) - special.polygamma(order, shapes) for order in (0, 1)]
    assert_allclose(log_joint(kernel, X), np.nansum(logs, axis=2), rtol=1e-10, atol=1e-12 * (1 + size))
    known = np.stack([np.nansum(R[..., None] * term, axis=0) for term in terms], axis=2)
    assert_allclose(kernel.statistics(X, R), known.reshape(9, -1), rtol=1e-8, atol=1e-12)


def test_a_negative_binomial_with_next_to_no_dispersion_is_a_poisson(kernels):
    X, rates = np.array([[0.0], [5], [31], [32], [1000]]), np.array([[4.0], [900]])
    kernel = alone(kernels, kernels.Counts(rates, np.full((2, 1), 1e-16), np.ones(1), 0))
    assert_allclose(log_joint(kernel, X), stats.poisson.logpmf(X, rates.T), atol=1e-9)


@pytest.mark.parametrize("dofs", [None, np.full(5, 4.0)])
@pytest.mark.parametrize("holes", [0, 0.3])
def test_one_pass_gives_what_the_factors_give_apart(kernels, dofs, holes):
    rng, forest, n = np.random.default_rng(0), FORESTS["chain"], 401
    ellipses = kernels.Ellipses(np.ones(5), rng.normal(size=(5, 3)), np.tril(np.ones((5, 3, 3))), None, dofs)
    tables, counts = tables_of(kernels, forest, 5, rng)[0], kernels.Counts(*rng.gamma(9, size=(2, 5, 2)), np.ones(2), 0)
    groups, X = np.split(rng.permutation(9), [3, 7]), np.empty((n, 9))
    X[:, np.concatenate(groups)] = np.c_[rng.normal(size=(n, 3)), cells_of(forest, n, rng), rng.poisson(28, (n, 2))]
    X, weights, w, others = holed(X, rng, holes), rng.dirichlet(np.ones(5)), rng.random(n), rng.normal(size=n) - 20
    parts = [ellipses, alone(kernels, tables), alone(kernels, counts)]
    joint = np.log(weights) + sum(log_joint(part, X[:, columns]) for part, columns in zip(parts, groups, strict=True))
    total = np.logaddexp(special.logsumexp(joint, axis=1), others)
    R = np.exp(joint - total[:, None]) * w[:, None]
    statistics = [ellipses.moments(X[:, groups[0]], R)[6:].reshape(5, -1)]
    statistics += [part.statistics(X[:, columns], R) for part, columns in zip(parts[1:], groups[1:], strict=True)]
    product, labels = (
        kernels.Factors(weights, [kernels.EllipseFactor(ellipses), tables, counts], groups),
        np.empty(n, int),
    )
    product.labels(X, labels)
    assert_array_equal(labels, joint.argmax(axis=1))
    for kernel in (product, pickle.loads(pickle.dumps(product))):
        assert_allclose(log_joint(kernel, X), joint, atol=1e-11)
        known = np.r_[w @ total, R.sum(axis=0), np.hstack(statistics).ravel()]
        assert_allclose(kernel.sweep(X, w, others), known, atol=1e-9)


@pytest.mark.parametrize("holes", [0, 0.3])
@pytest.mark.parametrize("most", [1, 12, 128])
def test_a_step_on_bundles_is_the_smoothed_m_step(kernels, holes, most):
    rng, forest, weights = np.random.default_rng(0), FORESTS["independent"], np.full(11, 1 / 11)
    (tables, probabilities, base), X = (
        tables_of(kernels, forest, 11, rng, 2),
        holed(cells_of(forest, 401, rng), rng, holes),
    )
    sums, bundles = alone(kernels, tables, weights).sweep(X), kernels.Bundles(tables, holes > 0, most)
    smoothed, point = sums[12:].reshape(11, -1) + 2 * base, np.r_[weights, bundles.flatten()]
    step = kernels.FactorIteration(alone(kernels, bundles), kernels.PseudoRows(0 * weights), (bundles.pack(X), None), 1)
    image, _, _, scores, _ = kernels.iterate(step, point, point, 0, (), 1, 0, False)
    assert_allclose(scores, sums[0] + 2 * (base * np.log(probabilities / base)).sum())
    assert_allclose(np.exp(image[11:]), (smoothed / forest.over_rows(smoothed)).ravel())
    assert (bundles.pack(np.full((1, 9), 7.0)) == -1).all()


def test_associations_are_mutual_informations_and_find_functions(kernels):
    rng, levels = np.random.default_rng(0), np.array([6, 3, 4])
    fine, w = rng.integers(7, size=300), rng.random(300)  # 6 is a hole
    codes = np.c_[fine, fine % 3, rng.integers(4, size=300)].astype(np.intc)
    crossed = kernels.cross_table(fine, 6, codes, w, np.array([1, 2]), levels[1:])
    gains, fresh, forwards, backwards = kernels.associations(crossed, levels[1:])
    for gain, j in zip(gains, (1, 2), strict=True):
        table = np.histogram2d(fine, codes[:, j], [np.arange(7) - 0.5, np.arange(levels[j] + 1) - 0.5], weights=w)[0]
        assert_allclose(gain, special.rel_entr(table, np.outer(table.sum(1), table.sum(0)) / table.sum()).sum())
    assert 0.8 * gains[0] < fresh[0] < gains[0]
    assert fresh[1] < 0 < gains[1]
    assert_allclose([forwards, backwards], [[6 * np.log(3), np.inf], [np.inf, np.inf]])


def test_shapes_that_do_not_agree_are_refused(kernels):
    levels, roots, order, even = np.array([2, 2]), np.array([-1, -1]), np.arange(2), np.full(4, 0.5)
    tables = kernels.Tables([even], levels, roots, order, even, 0)
    for call in (
        lambda: kernels.Tables([even], levels, order[::-1].copy(), order, even, 0),
        lambda: kernels.Tables([even[:3]], levels, roots, order, even, 0),
        lambda: kernels.Tables([0 * even], levels, roots, order, even, 0),
        lambda: kernels.Counts([[0.0]], None, np.ones(1), 0),
        lambda: kernels.Factors([1], [tables], [np.array([0, 2])]),
        lambda: kernels.Factors([1, 1], [tables], [order]),
        lambda: alone(kernels, tables).sweep(np.zeros((1, 3))),
    ):
        with pytest.raises(ValueError, match="compiled kernel needs"):
            call()


def tilts_of(kernels, forest, count, rng, histograms=None):
    """The kernel, and the plain tables of its components."""
    base = tables_of(kernels, forest, 1, rng)[1]
    margins = [each[0] for each in forest.margins(base)]
    tilts = [rng.gamma(1, size=(count, levels)) for levels in forest.levels]
    affinities = [forest.table(base, j)[0] / margin for j, margin in enumerate(margins)]
    raw = np.hstack([(a * t[:, None]).reshape(count, -1) for a, t in zip(affinities, tilts, strict=True)])
    flat, groups = np.concatenate(affinities, axis=None), np.concatenate(list(map(np.arange, forest.levels)))
    fixed = flat, np.log(flat), np.concatenate(margins), histograms or (None,) * len(tilts), groups
    return kernels.Tilts(np.hstack(tilts), *forest.arrays, *fixed, 0), raw / forest.over_rows(raw)


@pytest.mark.parametrize("name", FORESTS)
def test_whole_rows_of_tilted_tables_score_and_tally_as_their_entries_do(kernels, name):
    rng, forest = np.random.default_rng(0), FORESTS[name]
    (tilts, probabilities), X = tilts_of(kernels, forest, 5, rng), cells_of(forest, 211, rng)
    R, (_, _, chances, allowed) = rng.random((211, 5)), enumerated(forest, probabilities, X)
    assert_allclose(log_joint(alone(kernels, tilts), X), np.log(allowed @ chances), atol=1e-12)
    hot = [np.eye(levels)[x.astype(int)] for levels, x in zip(forest.levels, X.T, strict=True)]
    above = [hot[parent] if parent >= 0 else np.ones((211, 1)) for parent in forest.parents]
    assert_allclose(alone(kernels, tilts).statistics(X, R), R.T @ np.hstack(hot + above), atol=1e-11)


@pytest.mark.parametrize("count", [1, 11])
@pytest.mark.parametrize("name", FORESTS)
def test_tilted_tables_score_and_fill_as_their_plain_ones_do(kernels, name, count):
    rng, forest = np.random.default_rng(count), FORESTS[name]
    (tilts, probabilities), X = tilts_of(kernels, forest, count, rng), holed(cells_of(forest, 211, rng), rng)
    X[:, 1], R = np.nan, rng.dirichlet(np.ones(count), 211)
    every, _, chances, allowed = enumerated(forest, probabilities, X)
    assert_allclose(log_joint(alone(kernels, tilts), X), np.log(allowed @ chances), atol=1e-12)
    known = (allowed * (R / (allowed @ chances) @ chances.T)) @ np.eye(forest.levels[1])[every[:, 1]]
    assert_allclose(pickle.loads(pickle.dumps(tilts)).posteriors(X, R, 1), known, atol=1e-12)
    assert_allclose(tilts.update(alone(kernels, tilts).statistics(X, R)).sum(axis=1), len(forest.levels))


def test_a_number_scores_by_its_bin_and_its_piece(kernels):
    rng, forest, knots = np.random.default_rng(0), Forest((3,), (-1,)), np.array([0.0, 1, 3, 4, 8])
    histogram = knots, np.log([1 / 2, 1 / 4, 1, 1 / 4]), np.array([0, 0, 1, 2]), -1, 3, -np.inf, 20.0
    tilts, [p] = tilts_of(kernels, forest, 1, rng, (histogram,))
    scores = log_joint(alone(kernels, tilts), np.array([[0.5, 1, 3.5, 8, np.nan, -1, 21]]).T)[:, 0]
    assert_allclose(np.exp(scores), [p[0] / 2, p[0] / 4, p[1], p[2] / 4, 1, p[0] / 16, 0])
    with pytest.raises(ValueError, match="bins among"):
        tilts_of(kernels, forest, 1, rng, ((*histogram[:2], np.array([0, 0, 1, 3]), *histogram[3:]),))
