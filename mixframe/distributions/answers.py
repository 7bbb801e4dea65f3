"""A block's answers in the model's columns: those of its routes, seen through its view."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from mixframe.common.boxes import everywhere
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.distributions import routes
from mixframe.distributions.block import Block
from mixframe.distributions.view import QUANTILES, SHARES, TransformedDistributions
from mixframe.family.queries import Laws, Queries

NEGLIGIBLE = 1e-13  # a component that owns less of a row takes no part in its cells' distributions
SLIGHT = 1e-4  # and one that owns less than this needs no quadrature for its mean


def width(block: Block) -> int:
    """The number of the model's columns."""
    return block.d if block.view.kept is None else len(block.view.kept)


def sample(block: Block, labels: Labels, rng: Rng) -> Array:
    return block.view.outward(routes.sample(block, labels, rng))


def marginal(block: Block, columns: Labels) -> Block:
    inner = routes.marginal(block, block.view.places(block.d)[columns])
    return replace(inner, view=replace(block.view.take(columns), kept=inner.view.kept))


def conditional(block: Block, X: Array, rows: Labels, labels: Labels, cells: Labels) -> tuple[Laws, Labels, Labels]:
    """Distributions of the numbered cells of X[rows] (-1 marks the others), and each one's cell and place in `rows`."""
    return _viewed(block, X, rows, cells, lambda Z, wanted: routes.conditional(block, Z, labels, wanted))


def shared_distributions(block: Block, X: Array, R: Array, cells: Labels) -> Iterator[tuple[Laws, Labels, Array]]:
    """Batches of distributions of the numbered cells, with each one's cell and its responsibility, from R."""
    if mixer := routes.mixer(block, block.view.places(block.d)[(cells >= 0).any(axis=0)]):
        shares = R.sum(axis=1)
        if len(rows := np.flatnonzero(shares > NEGLIGIBLE)):
            distributions, own, places = _viewed(
                block, X, rows, cells, lambda Z, at: mixer(Z, R[rows] / shares[rows, None], at)
            )
            yield distributions, own, shares[rows[places]]
        return
    least = SLIGHT if block.view.changes_cells else NEGLIGIBLE
    for is_slight, chosen in enumerate([least < R, (R > NEGLIGIBLE) & (least >= R)][: 1 + (least == SLIGHT)]):
        labels, rows = np.nonzero(chosen.T)
        if len(rows):
            distributions, own, places = conditional(block, X, rows, labels, cells)
            distributions = (
                replace(distributions, is_slight=True)
                if is_slight and isinstance(distributions, TransformedDistributions)
                else distributions
            )
            yield distributions, own, R[rows, labels][places]


def _viewed(
    block: Block, X: Array, rows: Labels, cells: Labels, distributions_of: Callable[[Array, Mask], Laws]
) -> tuple[Laws, Labels, Labels]:
    numbers = block.view.widened(cells, block.d, -1)[rows]
    wanted: Mask = numbers >= 0
    distributions = distributions_of(block.view.inward(X, block.d)[0][rows], wanted)
    places, columns = np.nonzero(wanted)
    if block.view.changes_cells:
        shown = block.view.widened(np.arange(width(block))[None], block.d, -1)[0]
        view = block.view.take(shown[columns])
        distributions = distributions if view.is_plain else TransformedDistributions(distributions, view)
    return distributions, numbers[wanted], places


def complete(block: Block, X: Array, labels: Labels, rng: Rng) -> Array:
    """X with its missing cells drawn from the labelled components, last first: a number follows its indicator."""
    Z, left = block.view.inward(X, block.d)[0].copy(), block.view.widened(np.isnan(X), block.d, False)
    while len(rows := np.flatnonzero(left.any(axis=1))):
        columns = block.d - 1 - left[rows, ::-1].argmax(axis=1)
        distributions = routes.conditional(block, Z[rows], labels[rows], columns[:, None] == np.arange(block.d))
        Z[rows, columns], left[rows, columns] = distributions.ppf(rng.uniform(1e-16, 1, len(rows))), False
    return np.where(np.isnan(X), block.view.outward(Z), X)


def support(block: Block) -> Array:
    """The corners of the components' supports, (2 K, width)."""
    boxes = block.family.support(block.params)
    corners = everywhere(block.d) if boxes is None else boxes.reshape(-1, block.d)
    return block.view.outward(corners)


def moments(block: Block) -> tuple[Array, Array]:
    """The components' means and covariances. Where a view changes a column, its correlations come from fixed draws."""
    kept, (means, covariances) = block.view.places(block.d), routes.moments(block)
    means, exact = means[:, kept], covariances[:, kept][:, :, kept]
    if not (changed := block.view.changed(len(kept))).any():
        return means, exact
    drawn_means, covariances = drawn_moments(fixed_draws(block))
    variances = exact.diagonal(0, 1, 2).copy()
    endless = np.isinf(variances) & np.isinf(np.ptp(support(block), axis=0))  # the columns that have no variance
    if Queries(block.family).conditional:  # each column's own moments are then known better
        means[:, changed], variances[:, changed] = _column_moments(block, changed)
        covariances = with_variances(covariances, np.where(endless, 1, variances))
    else:
        means[:, changed] = drawn_means[:, changed]
    lost = np.isnan(means)
    covariances[endless[:, :, None] & endless[:, None] | lost[:, :, None] | lost[:, None]] = np.inf
    return means, np.where(changed[:, None] | changed, covariances, exact)


def spreads(block: Block) -> tuple[Array, Array]:
    """The components' means and variances. Unlike correlations, those need no draws if the family has conditionals."""
    kept = block.view.places(block.d)
    if not ((changed := block.view.changed(len(kept))).any() and Queries(block.family).conditional):
        means, covariances = moments(block)
        return means, covariances.diagonal(0, 1, 2)
    means, covariances = routes.moments(block)
    means, variances = means[:, kept], covariances.diagonal(0, 1, 2)[:, kept]
    endless = np.isinf(variances) & np.isinf(np.ptp(support(block), axis=0))
    means[:, changed], variances[:, changed] = _column_moments(block, changed)
    return means, np.where(endless | np.isnan(means), np.inf, variances)


def fixed_draws(block: Block) -> Iterator[Array]:
    """Many of each component, the same at every call."""
    rng, size = np.random.default_rng(0), max(2048, 2**18 // block.count)
    return (sample(block, np.full(size, k), rng) for k in range(block.count))


def drawn_moments(draws: Iterable[Array]) -> tuple[Array, Array]:
    means, covariances = zip(*((X.mean(axis=0), np.atleast_2d(np.cov(X.T))) for X in draws), strict=True)
    return np.array(means), np.array(covariances)


def with_variances(covariances: Array, variances: Array) -> Array:
    """The matrices that have the same correlations, and these variances."""
    deviations = np.sqrt(covariances.diagonal(0, 1, 2)) + 1e-150
    correlations = covariances / deviations[:, :, None] / deviations[:, None]
    np.einsum("kii->ki", correlations)[...] = 1
    with np.errstate(invalid="ignore"):  # an infinite variance
        return np.asarray(correlations * np.sqrt(variances[:, :, None] * variances[:, None]))


def alone(block: Block, columns: Mask) -> tuple[Laws, Labels]:
    """Each component's marginal distributions of some columns; and their order by component and column."""
    each, blank = np.arange(block.count), np.full((block.count, width(block)), np.nan)
    distributions, cells, _ = conditional(
        block, blank, each, each, np.where(columns, np.arange(blank.size).reshape(blank.shape), -1)
    )
    return distributions, np.argsort(cells)


def _column_moments(block: Block, columns: Mask) -> tuple[Array, Array]:
    """Each component's mean and variance in some columns, by quadrature over its quantiles."""
    distributions, order = alone(block, columns)
    nodes = np.array([distributions.ppf(q)[order] for q in QUANTILES])
    return distributions.mean()[order].reshape(block.count, -1), (SHARES @ (nodes - SHARES @ nodes) ** 2).reshape(
        block.count, -1
    )
