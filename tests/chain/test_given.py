"""Draws around given cells, against the conditional distribution by brute force."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from chain.small import assert_follow, category, chain_of, grid, mixed
from mixframe.chain.given import _Prefix, draw_given
from mixframe.common.workers import threads
from mixframe.schema.schema import Column

NAN, REAL = np.nan, Column("real")
PATTERNS = [np.where(mask, [2, 1, 4, 0], NAN) for mask in itertools.product([False, True], repeat=4)]


def agree(rows, given):
    return ((rows == given) | np.isnan(given)).all(axis=1)


def around(chain, given, n, holes=True):
    return draw_given(chain, np.tile(given, (n, 1)), np.random.default_rng(0), holes)


@pytest.mark.parametrize("given", PATTERNS, ids=str)
def test_draws_follow_the_conditional_wherever_the_given_columns_are(given):
    chain, rows, masses = mixed()
    assert_follow(around(chain, given, 3000), rows, masses * agree(rows, given))


def test_each_row_is_drawn_around_its_own_cells():
    chain, rows, masses = mixed()
    patterns = np.array([[NAN, NAN, NAN, 0], [NAN, NAN, NAN, 1], [1, NAN, 5, NAN], [0, NAN, NAN, NAN], [NAN] * 4])
    drawn = around(chain, patterns, 2000)
    for k, given in enumerate(patterns):
        assert_follow(drawn[k :: len(patterns)][:1000], rows, masses * agree(rows, given))


@pytest.mark.parametrize("given", [PATTERNS[i] for i in (0, 1, 2, 5)], ids=str)
def test_without_holes_each_cell_is_drawn_given_that_it_is_there(given):
    chain, rows, masses = mixed()
    known = chain.known(rows.T.copy())
    there = np.prod([1 - chain.links[j].model.probabilities(known, NAN * rows[:, j]) for j in (1, 3)], axis=0)
    is_possible = agree(rows, given) & ~np.isnan(rows).any(axis=1)
    assert_follow(around(chain, given, 4000, holes=False), rows, masses / there * is_possible)


def test_moves_reach_the_conditional_from_rows_that_ignore_the_given_cells():
    (chain, rows, masses), rng = mixed(), np.random.default_rng(0)
    prefix, given = _Prefix(chain, chain.order, holes=True), np.tile(PATTERNS[3], (2000, 1)).T
    drawn, _ = prefix.walk(given, prefix.moved(given, rng.random((4, 2, 2000)), rng))
    assert_follow(drawn.T, rows, masses * agree(rows, PATTERNS[3]))


@functools.cache
def rare_cause():
    """One row in twenty is of a class that nearly always has a sign, which others seldom have. A number is apart."""
    rng, n = np.random.default_rng(0), 2000
    cause = rng.random(n) < 0.05
    cells = [rng.normal(size=n), cause, rng.random(n) < np.where(cause, 0.95, 0.02)]
    return chain_of([REAL, category(2), category(2)], cells, trees=False)


def test_distinct_rows_do_not_overlook_a_rare_cause():
    chain, x = rare_cause(), np.linspace(-1, 1, 2500)
    odds = np.exp(chain.logpdf(grid(x, [0, 1], [1]))).reshape(-1, 2)
    drawn = around(chain, np.c_[x, NAN * x, 1 + 0 * x], 1)
    assert_allclose(drawn[:, 1].mean(), np.mean(odds[:, 1] / odds.sum(axis=1)), atol=0.035)


@functools.cache
def walk():
    """Three numbers, each of which is the one before it plus noise."""
    return chain_of([REAL] * 3, np.random.default_rng(0).normal([[0]], [[1], [0.5], [0.3]], (3, 1500)).cumsum(axis=0))


@pytest.mark.parametrize("last", [0.5, 3.6], ids=["usual", "extreme"])
def test_a_late_number_gives_distinct_draws_with_the_right_moments(last):
    axis = np.linspace(-5, 5, 150)
    masses = np.exp(walk().logpdf(rows := grid(axis, axis, [last])))
    mean = np.average(rows, axis=0, weights=masses)[:2]
    spread = np.sqrt(np.average((rows[:, :2] - mean) ** 2, axis=0, weights=masses))
    drawn = around(walk(), [NAN, NAN, last], 1000)[:, :2]
    assert_allclose((drawn.mean(axis=0) - mean) / spread, 0, atol=0.15)
    assert_allclose(drawn.std(axis=0), spread, rtol=0.2)
    assert len(np.unique(drawn, axis=0)) > 990


def test_a_value_beyond_the_table_is_kept_and_counts_as_the_nearest_within():
    drawn = around(walk(), [NAN, 1e9, NAN], 20)
    assert (drawn[:, 1] == 1e9).all()
    assert (np.median(drawn[:, [0, 2]], axis=0) > 1).all()


def test_threads_change_no_bit():
    drawn = []
    for count in (1, 3):
        with threads(count):
            drawn.append(around(mixed()[0], PATTERNS[1], 13_000))
    assert_array_equal(*drawn)
