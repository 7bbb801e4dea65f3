"""Chains that are small enough to list every row of."""

import functools
import itertools

import numpy as np
from scipy import stats

from mixframe.chain.chain import Chain
from mixframe.chain.link import fit_link
from mixframe.chain.relatedness import coded_table
from mixframe.chain.trees import Evidence
from mixframe.rules.plan import natural_ranges
from mixframe.schema.schema import Column, Schema


def category(count):
    return Column("category", levels=tuple(range(count)))


def chain_of(columns, cells, w=None, trees=True):
    """In the order of the columns. Every fifth row is held out, if there are to be trees."""
    schema, cells = Schema(tuple(columns)), np.array(cells, float)
    order, rows = np.arange(len(cells)), np.arange(cells.shape[1])
    evidence = Evidence(np.ones(len(rows)) if w is None else w, (rows % 5 == 0) & trees)
    known, _ = coded_table(schema, cells, evidence.w)
    links = (fit_link(j, None, False, order[:j][::-1], known, evidence) for j in order.tolist())
    return Chain(schema, order, tuple(known.codings), tuple(links), (), (), natural_ranges(schema, cells))


def grid(*axes):
    return np.array(list(itertools.product(*axes)), float)


def blanked(cells, chances, rng):
    return np.where(rng.random(len(cells)) < chances, np.nan, cells)


@functools.cache
def mixed():
    """A chain of two categories, a count and a category, whose relations need trees; all its rows; their masses."""
    rng, n = np.random.default_rng(0), 1500
    a, b = rng.integers(3, size=n), rng.integers(2, size=n)
    count = rng.binomial(5, np.where((a == 1) ^ (b == 1), 0.75, 0.25))
    last = (count > 2) ^ (a == 0) ^ (rng.random(n) < 0.15)
    cells = [a, blanked(b, 0.1 + 0.25 * a, rng), count, blanked(last, 0.05 + 0.1 * count, rng)]
    chain = chain_of([category(3), category(2), Column("integer", bounds=(0, 5)), category(2)], cells)
    rows = grid(range(3), [0, 1, np.nan], range(6), [0, 1, np.nan])
    return chain, rows, np.exp(chain.logpdf(rows))


def assert_follow(draws, rows, masses):
    """By a chi-squared test, in which the unlikely rows count as one."""
    places = {row.tobytes(): i for i, row in enumerate(np.nan_to_num(rows, nan=-1e9).round(9) + 0.0)}
    found = [places[row.tobytes()] for row in np.nan_to_num(draws, nan=-1e9).round(9) + 0.0]
    counts, expected = np.bincount(found, minlength=len(rows)), len(draws) * masses / masses.sum()
    assert not counts[masses == 0].any()
    is_rare = expected < 5
    terms = (counts - expected)[~is_rare] ** 2 / expected[~is_rare]
    rest = (counts - expected)[is_rare].sum() ** 2 / (expected[is_rare].sum() + 1)
    assert stats.chi2.sf(terms.sum() + rest, len(terms)) > 1e-5
