"""Chooses how a block answers each question, in its family's coordinates: by the family's formula, or numerically.

A product that has no formula puts the question to each of its factors.
"""

import functools

import numpy as np

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.distributions.block import Block
from mixframe.distributions.kernels import PlainKernel, WholeRowsKernel
from mixframe.family.factors import independent, joined_laws, side_by_side
from mixframe.family.fast import FastPaths, Kernel
from mixframe.family.queries import Laws, Queries
from mixframe.integration import chains, grids
from mixframe.integration.univariate import MixedDistributions


def _check_hidden(block: Block, count: int) -> None:
    if count > max(grids.NODES):
        raise ValueError(
            f"The {block.family.label} family has no formula for marginals, and a grid can integrate out at most "
            f"{max(grids.NODES)} columns; this needs {count}. Fit fewer columns, or use a family that has one."
        )


def _groups(block: Block) -> list[Labels]:
    return [columns for _, columns in block.factors]


def _needs_help(factor: Block) -> bool:
    """Whether a product cannot score rows that have missing cells in this factor."""
    own = factor.family.normalised and Queries(factor.family).takes_holes
    return not own or any(_needs_help(inner) for inner, _ in factor.factors)


def log_density(block: Block, X: Array) -> Array:
    """Each component's log-density at each row, or of the cells that the row has, (n, count)."""
    if any(_needs_help(factor) and np.isnan(X[:, columns]).any() for factor, columns in block.factors):
        return np.asarray(sum(log_density(factor, X[:, columns]) for factor, columns in block.normalised_factors))
    if Queries(block.family).takes_holes or not np.isnan(X).any():
        return block.raw_log_density(X) - block.integrals.log_mass
    if block.mass and block.mass.is_rough:  # a grid's precision would be wasted; one seed gives models common nodes
        return np.transpose(
            [block.integrals.fill_missing(k, X, np.random.default_rng(0))[0] for k in range(block.count)]
        )
    out = np.zeros((len(X), block.count))
    for missing, rows in grids.patterns_of(X):
        if not missing.any():
            out[rows] = log_density(block, X[rows])
        elif not missing.all() and has_exact_marginals(block):
            out[rows] = log_density(_exact_marginal(block, np.flatnonzero(~missing)), X[rows][:, ~missing])
        elif not missing.all():
            _check_hidden(block, int(missing.sum()))
            out[rows] = np.transpose([grids.integrate_out(m, X[rows], missing) for m in block.integrals.modes])
            out[rows] -= block.integrals.log_mass
    return out


def kernel(block: Block, weights: Array) -> Kernel:
    """The fastest way that the family has to score rows."""
    fast = FastPaths(block.family).kernel if block.family.normalised else None
    if fast and Queries(block.family).takes_holes:
        return fast(block.params, weights)
    plain = PlainKernel(functools.partial(log_density, block), weights)
    return WholeRowsKernel(fast(block.params, weights), plain) if fast else plain


def conditional(block: Block, X: Array, labels: Labels, wanted: Mask) -> Laws:
    """As `Queries.conditional`."""
    if formula := Queries(block.family).conditional:
        return formula(block.params, X, labels, wanted)
    if factors := block.normalised_factors:

        def distributions_of(i: int, rows: Labels, own: Mask) -> Laws:
            factor, columns = factors[i]
            return conditional(factor, X[rows[:, None], columns], labels[rows], own)

        return joined_laws(_groups(block), wanted, distributions_of)
    hidden = int(np.isnan(X[wanted.any(axis=1)]).sum(axis=1).max(initial=1)) - 1
    if hidden and has_exact_marginals(block):
        return _through_marginals(block, X, labels, wanted)
    _check_hidden(block, hidden)
    return grids.conditional(block.integrals.modes, block.integrals.log_mass, X, labels, wanted)


def _through_marginals(block: Block, X: Array, labels: Labels, wanted: Mask) -> Laws:
    """Each cell's distribution from the marginal over its column and the given ones, where it alone is missing."""
    (owners, columns), parts = np.nonzero(wanted), []
    others = np.isnan(X[owners]) & (columns[:, None] != np.arange(block.d))
    for dropped, cells in grids.patterns_of(np.where(others, np.nan, 0)):
        rows, smaller = X[owners[cells]][:, ~dropped], _exact_marginal(block, np.flatnonzero(~dropped))
        parts.append((conditional(smaller, rows, labels[owners[cells]], np.isnan(rows)), cells, 1.0))
    return MixedDistributions(len(owners), parts)


def has_exact_marginals(block: Block) -> bool:
    return bool(block.family.normalised and Queries(block.family).marginal)


def _exact_marginal(block: Block, columns: Labels) -> Block:
    formula = Queries(block.family).marginal
    assert formula
    return Block(*formula(block.params, columns), block.count, len(columns))


def holder(block: Block, columns: Labels) -> tuple[Block, Labels] | None:
    """The block or factor with a formula for these columns' marginal, and their places in it. Others have mass one."""
    if has_exact_marginals(block):
        return block, columns
    for factor, own in block.factors:
        if has_exact_marginals(factor) and np.isin(columns, own).all():
            return factor, (columns[:, None] == own).argmax(axis=1)
    return None


def marginal(block: Block, columns: Labels) -> Block | None:
    """Over some of the coordinates. None if there is no formula, but the others can be integrated out row by row."""
    if found := holder(block, columns):
        return _exact_marginal(*found)
    if not Queries(block.family).takes_holes:
        _check_hidden(block, block.d - len(columns))
    return None


def sample(block: Block, labels: Labels, rng: Rng) -> Array:
    """One draw from each of the labelled components."""
    if formula := Queries(block.family).sample:
        return np.asarray(formula(block.params, labels, rng), dtype=float)
    if factors := block.normalised_factors:
        return side_by_side(_groups(block), [sample(factor, labels, rng) for factor, _ in factors])
    X = np.empty((len(labels), block.d))
    for k in np.unique(labels):
        X[labels == k] = chains.draw(block.integrals.modes[k], int((labels == k).sum()), rng)
    return X


def moments(block: Block) -> tuple[Array, Array]:
    """The components' means and covariances."""
    if formula := Queries(block.family).moments:
        return formula(block.params)
    if factors := block.normalised_factors:
        return independent(_groups(block), [moments(factor) for factor, _ in factors])
    return block.integrals.moments
