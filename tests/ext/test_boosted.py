"""The column model's kernels, in every build that this processor can run, against plain NumPy and LightGBM."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from mixframe._ext import variants
from mixframe.chain.trees import _parsed

EDGES, LATENT = np.array([-0.5, 2.5, 3.5, 9.5]), np.array([-2.0, -0.5, 0.4, 2.0])
SHAPE = np.array([[-30, -1, 0, 2, 30], [0, 0.2, 0.5, 0.9, 1]])


@pytest.fixture(scope="module", params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


def random_trees(sizes, inputs, rng):
    splits = [(rng.integers(k), rng.integers(inputs), rng.integers(256)) for size in sizes for k in range(1, size)]
    values = rng.normal(size=sum(sizes)).astype(np.float32)
    return np.array(sizes, np.uint8), np.array(splits, np.uint8).reshape(-1, 3), values


@pytest.mark.parametrize("n", [0, 1, 255, 256, 600])
@pytest.mark.parametrize("sizes", [(), (2,), (255, 2, 17)], ids=str)
def test_trees_replay_their_splits(kernels, n, sizes):
    rng = np.random.default_rng(0)
    codes, trees = rng.integers(256, size=(4, n), dtype=np.uint8), random_trees(sizes, 4, rng)
    splits, values, expected = iter(trees[1]), trees[2], np.zeros(n)
    for size in sizes:
        leaves = np.zeros(n, int)
        for k in range(1, size):
            leaf, line, threshold = next(splits)
            leaves[(leaves == leaf) & (codes[line] > threshold)] = k
        expected, values = expected + values[leaves], values[size:]
    assert_allclose(kernels.add_trees(codes, *trees), expected, atol=1e-6)


def test_trees_predict_what_lightgbm_does(kernels):
    import lightgbm

    rng = np.random.default_rng(0)
    codes, fresh = rng.integers(256, size=(2, 3, 1500), dtype=np.uint8)
    y = np.sin(codes[0] / 20) * (codes[1] > 130) + (codes[2] == 0) * 9 + rng.normal(0, 0.1, 1500)
    settings = {"num_leaves": 40, "min_data_in_leaf": 2, "min_data_in_bin": 1, "num_threads": 1, "verbosity": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(codes.T.astype(float), y), 8)
    trees = _parsed(booster.model_to_string())
    found = kernels.add_trees(fresh, trees.sizes, trees.splits, trees.values)
    assert_allclose(found, booster.predict(fresh.T.astype(float), num_threads=1), atol=1e-5)


def design(n, categories=2):
    """Three numbers and some categories of four levels, with their dense matrix."""
    rng = np.random.default_rng(0)
    numbers, levels = rng.normal(size=(3, n)).astype(np.float32), rng.integers(4, size=(categories, n))
    dummies = (levels + 3 + 4 * np.arange(categories)[:, None]).astype(np.uint16)
    return numbers, dummies, np.hstack([numbers.T, *np.eye(4)[levels]]).astype(float)


@pytest.mark.parametrize(("n", "categories"), [(1, 2), (8, 0), (45, 1), (45, 3)])
def test_sums_over_a_design_are_those_of_its_dense_matrix(kernels, n, categories):
    (*parts, dense), rng = design(n, categories), np.random.default_rng(1)
    terms, w, groups, rows = dense.shape[1], rng.random(n), rng.integers(3, size=n), rng.integers(n, size=n)
    lines = rng.normal(size=(3, terms))
    assert_allclose(kernels.linear_sums(*parts, lines), dense @ lines[0])
    assert_allclose(kernels.linear_sums(*parts, lines, rows, groups), (dense @ lines.T)[rows, groups])
    assert_allclose(kernels.term_sums(*parts, terms, w)[:, 0], w @ dense)
    assert_allclose(kernels.term_sums(*parts, terms, w, groups, 3), dense.T * w @ np.eye(3)[groups])
    assert_allclose(kernels.gram(*parts, terms, w)[3:], np.tril(dense.T * w @ dense)[3:])


def descended(kernels, cells, targets, draws, correction):
    """Rows with one base, whose log-odds are corrected by a function of the cut."""
    ones, none = np.ones(n := len(targets)), np.empty((0, n))
    halving = kernels.Halving(EDGES, LATENT, cells, SHAPE, 0.03, 0.005, 0.3 * ones, 0.8 * ones, targets, draws)
    while len(cuts := halving.cut(none.astype(np.uint8), none, none)[1]):
        halving.choose(correction(cuts))
    return halving


def base_cdf(places):
    shares = np.interp((np.interp(np.r_[0, places, 3], range(4), LATENT) - 0.3) / 0.8, *SHAPE)
    return (shares[1:-1] - shares[0]) / (shares[-1] - shares[0])


def test_uncorrected_choices_give_the_base_distribution(kernels):
    places = np.interp(np.arange(-0.5, 10), EDGES, range(4))
    whole = descended(kernels, np.diff(EDGES), (places[1:] + places[:-1]) / 2, False, np.zeros_like).masses()
    assert_allclose(whole, [base_cdf(places[:-1]), np.diff(base_cdf(places))], atol=1e-12)
    places = np.random.default_rng(0).uniform(0, 3, 50)
    smooth = descended(kernels, np.zeros(3), places, False, np.zeros_like).masses()
    assert_allclose(smooth, [base_cdf(places), (base_cdf(places + 1e-7) - base_cdf(places)) / 1e-7], rtol=1e-5)


def test_a_correction_adds_to_the_log_odds_of_the_upper_side(kernels):
    ones, none, edges = np.ones(2), np.empty((0, 2)), np.array([-1, 0.5, 1])
    uniform = np.array([[-1.0, 1], [0, 1]])
    halving = kernels.Halving(edges, edges, ones, uniform, 0, 0, 0 * ones, ones, np.array([0.5, 1.5]), False)
    rows, cuts, chances, seen = halving.cut(np.array([[7, 9]], np.uint8), none, none)
    assert_array_equal([rows, cuts, chances, seen[0]], [[0, 1], [1, 1], [0.25, 0.25], [7, 9]])
    halving.choose(1.5 * ones)
    upper = special.expit(special.logit(0.25) + 1.5)
    assert_allclose(halving.masses(), [[0, 1 - upper], [1 - upper, upper]])


@pytest.mark.parametrize("cells", [np.diff(EDGES), np.zeros(3), np.array([0.0, 1, 0])], ids=str)
def test_corrected_draws_invert_the_distribution_function(kernels, cells):
    shares = np.random.default_rng(0).random(300)
    places = descended(kernels, cells, shares, True, lambda cuts: np.sin(9 * cuts)).places()
    below, own = descended(kernels, cells, places, False, lambda cuts: np.sin(9 * cuts)).masses()
    above = below + own * (cells[places.astype(int)] > 0)
    assert ((below - 1e-9 < shares) & (shares < above + 1e-9)).all()


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 0, -1e300])
def test_a_descent_stays_on_the_axis_whatever_its_numbers(kernels, odd):
    places = descended(kernels, np.diff(EDGES), np.array([odd, 0.5]), True, lambda cuts: odd + 0 * cuts).places()
    assert ((places >= 0) & (places < 3)).all()


def test_wrong_shapes_and_indices_are_refused(kernels):
    numbers, dummies, _ = design(5)
    sizes, splits, values = random_trees((9, 9), 3, np.random.default_rng(0))
    codes, lines, w, at, none = np.zeros((3, 5), np.uint8), np.ones((2, 11)), np.ones(5), np.arange(5), np.empty((0, 5))
    axis = EDGES, LATENT, np.zeros(3)
    halving = kernels.Halving(*axis, SHAPE, 0, 0, w, w, w, True)
    for function, *arguments in [
        (kernels.add_trees, codes[:2], sizes, splits, values),
        (kernels.add_trees, codes[:0], sizes, splits, values),
        (kernels.add_trees, codes, sizes, splits[1:], values),
        (kernels.add_trees, codes, sizes, splits, values[1:]),
        (kernels.add_trees, codes, sizes, splits[:, :2].copy(), values),
        (kernels.add_trees, codes, np.array([0, 18], np.uint8), splits, values),
        (kernels.linear_sums, numbers, dummies, np.ones((1, 7))),
        (kernels.linear_sums, numbers, dummies, lines[:0]),
        (kernels.linear_sums, numbers, dummies[:, 1:].copy(), lines),
        (kernels.linear_sums, numbers, dummies, lines, at),
        (kernels.linear_sums, numbers, dummies, lines, at, at),
        (kernels.linear_sums, numbers, dummies, lines, at + 1, 0 * at),
        (kernels.linear_sums, numbers, dummies, lines, at - 1, 0 * at),
        (kernels.term_sums, numbers, dummies, 7, w),
        (kernels.term_sums, numbers, dummies, 11, w[1:]),
        (kernels.term_sums, numbers, dummies, 11, w, at, 4),
        (kernels.term_sums, numbers, dummies, 11, w, at - 1, 5),
        (kernels.gram, numbers, dummies[:0], 2, w),
        (kernels.gram, numbers, dummies, 11, w[1:]),
        (kernels.Halving, EDGES[1:], *axis[1:], SHAPE, 0, 0, w, w, w, True),
        (kernels.Halving, *axis, SHAPE[:1], 0, 0, w, w, w, True),
        (kernels.Halving, *axis, SHAPE, 0, 0, w, w[1:], w, True),
        (halving.cut, codes, none, np.ones((1, 4))),
        (halving.choose, w[1:]),
    ]:
        with pytest.raises(ValueError, match="kernel"):
            function(*arguments)
