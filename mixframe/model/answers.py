"""A block's answers in the model's columns: those of its routes, seen through its view."""

from dataclasses import replace

import numpy as np

from mixframe.family.fast import Kernel
from mixframe.family.queries import Laws, Queries
from mixframe.model import routes
from mixframe.model.block import Block
from mixframe.model.view import QUANTILES, SHARES, ViewKernel, WarpedLaws
from mixframe.table.boxes import everywhere
from mixframe.table.types import Array, Labels, Mask, Rng


def width(block: Block) -> int:
    """The number of the model's columns."""
    return block.d if block.view.kept is None else len(block.view.kept)


def kernel(block: Block, weights: Array, holes: bool) -> Kernel:
    inner = routes.kernel(block, weights, holes or block.view.kept is not None)
    return inner if block.view.is_plain else ViewKernel(block.view, block.d, inner)


def sample(block: Block, labels: Labels, rng: Rng) -> Array:
    return block.view.outward(routes.sample(block, labels, rng))


def marginal(block: Block, columns: Labels) -> Block:
    inner = routes.marginal(block, block.view.places(block.d)[columns])
    return replace(inner, view=replace(inner.view, warp=block.view.warp and block.view.warp.take(columns)))


def conditional(block: Block, X: Array, rows: Labels, labels: Labels, cells: Labels) -> tuple[Laws, Labels, Labels]:
    """The laws of the numbered cells of X[rows] (-1 marks the others), and each law's cell and place in `rows`."""
    numbers = block.view.widened(cells, block.d, -1)[rows]
    wanted: Mask = numbers >= 0
    laws = routes.conditional(block, block.view.inward(X, block.d)[0][rows], labels, wanted)
    places, columns = np.nonzero(wanted)
    if block.view.warp:
        shown = block.view.widened(np.arange(width(block))[None], block.d, -1)[0]
        laws = WarpedLaws(laws, block.view.warp.take(shown[columns]))
    return laws, numbers[wanted], places


def complete(block: Block, X: Array, labels: Labels, rng: Rng) -> Array:
    """X with its holes drawn from the labelled components, one after another."""
    Z, left = block.view.inward(X, block.d)[0].copy(), block.view.widened(np.isnan(X), block.d, False)
    while len(rows := np.flatnonzero(left.any(axis=1))):
        columns = left[rows].argmax(axis=1)
        laws = routes.conditional(block, Z[rows], labels[rows], columns[:, None] == np.arange(block.d))
        Z[rows, columns], left[rows, columns] = laws.ppf(rng.uniform(1e-16, 1, len(rows))), False
    return np.where(np.isnan(X), block.view.outward(Z), X)


def support(block: Block) -> Array:
    """The corners of the components' supports, (2 K, width)."""
    boxes = block.family.support(block.params)
    corners = everywhere(block.d) if boxes is None else boxes.reshape(-1, block.d)
    return block.view.outward(corners)


def moments(block: Block) -> tuple[Array, Array]:
    """The components' means and covariances. Under a warp, what has no formula comes from a fixed set of draws."""
    kept, (means, covariances) = block.view.places(block.d), routes.moments(block)
    means, covariances = means[:, kept], covariances[:, kept][:, :, kept]
    if not block.view.warp:
        return means, covariances
    unbounded = np.isinf(block.view.warp.high - block.view.warp.low)
    endless = np.isinf(covariances.diagonal(0, 1, 2)) & unbounded  # the columns that have no variance
    means, covariances = _drawn_moments(block)
    if Queries(block.family).conditional:  # each column's own moments are then known better
        means, deviations = _column_moments(block)
        ratios = np.where(endless, 1, deviations / (np.sqrt(covariances.diagonal(0, 1, 2)) + 1e-300))
        covariances = covariances * ratios[:, :, None] * ratios[:, None]
    lost = np.isnan(means)
    return means, np.where(
        endless[:, :, None] & endless[:, None] | lost[:, :, None] | lost[:, None], np.inf, covariances
    )


def _drawn_moments(block: Block) -> tuple[Array, Array]:
    rng, size = np.random.default_rng(0), max(2048, 2**18 // block.count)
    draws = (sample(block, np.full(size, k), rng) for k in range(block.count))
    means, covariances = zip(*((X.mean(axis=0), np.atleast_2d(np.cov(X.T))) for X in draws), strict=True)
    return np.array(means), np.array(covariances)


def _column_moments(block: Block) -> tuple[Array, Array]:
    """Each component's mean and standard deviation in each column, by quadrature over its quantiles."""
    each, blank = np.arange(block.count), np.full((block.count, width(block)), np.nan)
    laws, cells, _ = conditional(block, blank, each, each, np.arange(blank.size).reshape(blank.shape))
    order = np.argsort(cells)
    nodes = np.array([laws.ppf(q)[order] for q in QUANTILES])
    deviations = np.sqrt(SHARES @ (nodes - SHARES @ nodes) ** 2)
    return laws.mean()[order].reshape(blank.shape), deviations.reshape(blank.shape)
