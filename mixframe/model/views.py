"""A block in the user's columns: through its warp, and with the columns that it no longer shows integrated out."""

from dataclasses import dataclass

import numpy as np

from mixframe.contracts.family import Family, Kernel, Laws
from mixframe.data.rows import everywhere
from mixframe.data.types import Array, Labels, Mask, Rng
from mixframe.model.block import Block
from mixframe.model.warp import Warp

_T = np.linspace(-3, 3, 31)  # the tanh-sinh rule over quantiles, which copes with any tail that has a mean
QUANTILES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
SHARES = np.cosh(_T) / np.cosh(np.pi / 2 * np.sinh(_T)) ** 2
SHARES /= SHARES.sum()


def inward(block: Block, X: Array) -> tuple[Array, Array | float]:
    """Rows in the family's coordinates, and the log of the Jacobian."""
    Z, log_slopes = block.warp.forward(X) if block.warp else (X, None)
    return _widened(block, Z, np.nan), 0.0 if log_slopes is None else log_slopes @ np.ones(X.shape[1])


def _widened(block: Block, cells: np.ndarray, filler: float) -> np.ndarray:
    if block.kept is None:
        return cells
    wide = np.full((len(cells), block.d), filler, cells.dtype)
    wide[:, block.kept] = cells
    return wide


def outward(block: Block, Z: Array) -> Array:
    Z = Z if block.kept is None else Z[:, block.kept]
    return block.warp.inverse(Z) if block.warp else Z


@dataclass(frozen=True)
class _ViewKernel:
    block: Block
    inner: Kernel

    def log_joint(self, X: Array, out: Array) -> None:
        Z, log_jacobian = inward(self.block, X)
        self.inner.log_joint(Z, out)
        out += np.reshape(log_jacobian, (-1, 1))

    def logpdf(self, X: Array, out: Array) -> None:
        Z, log_jacobian = inward(self.block, X)
        self.inner.logpdf(Z, out)
        out += log_jacobian

    def responsibilities(self, X: Array, out: Array) -> None:
        self.inner.responsibilities(inward(self.block, X)[0], out)

    def labels(self, X: Array, out: Labels) -> None:
        self.inner.labels(inward(self.block, X)[0], out)


def kernel(block: Block, weights: Array, holes: bool) -> Kernel:
    inner = block.kernel(weights, holes or block.kept is not None)
    return inner if block.is_plain else _ViewKernel(block, inner)


@dataclass(frozen=True)
class _WarpedLaws:
    """`warp` has one column for each law."""

    inner: Laws
    warp: Warp

    def cdf(self, x: Array) -> Array:
        values = self.inner.cdf(self.warp.forward(x[None])[0][0])
        return np.where(x <= self.warp.low, 0, np.where(x >= self.warp.high, 1, values))

    def ppf(self, q: Array | float) -> Array:
        return np.asarray(self.warp.inverse(self.inner.ppf(q)[None])[0])

    def mean(self) -> Array:
        mean = sum(share * self.ppf(q) for q, share in zip(QUANTILES, SHARES, strict=True))
        return np.where(np.isnan(self.inner.mean()) & np.isinf(self.warp.high - self.warp.low), np.nan, mean)


def conditional(block: Block, X: Array, rows: Labels, labels: Labels, cells: Labels) -> tuple[Laws, Labels, Labels]:
    """The laws of the numbered cells of X[rows] (-1 marks the others), and each law's cell and place in `rows`."""
    numbers = _widened(block, cells, -1)[rows]
    wanted: Mask = numbers >= 0
    laws = block.conditional(inward(block, X)[0][rows], labels, wanted)
    places, columns = np.nonzero(wanted)
    if block.warp:
        shown = _widened(block, np.arange(block.width)[None], -1)[0]
        laws = _WarpedLaws(laws, block.warp.take(shown[columns]))
    return laws, numbers[wanted], places


def complete(block: Block, X: Array, labels: Labels, rng: Rng) -> Array:
    """X with its holes drawn from the labelled components, one after another."""
    Z, left = inward(block, X)[0].copy(), _widened(block, np.isnan(X), False)
    while len(rows := np.flatnonzero(left.any(axis=1))):
        columns = left[rows].argmax(axis=1)
        laws = block.conditional(Z[rows], labels[rows], columns[:, None] == np.arange(block.d))
        Z[rows, columns], left[rows, columns] = laws.ppf(rng.uniform(1e-16, 1, len(rows))), False
    return np.where(np.isnan(X), outward(block, Z), X)


def support(block: Block) -> Array:
    """The corners of the components' supports, (2 K, width)."""
    boxes = block.family.support(block.params)
    corners = everywhere(block.d) if boxes is None else boxes.reshape(-1, block.d)
    return outward(block, corners)


def moments(block: Block) -> tuple[Array, Array]:
    """The components' means and covariances. Under a warp, what has no formula comes from a fixed set of draws."""
    kept = list(range(block.d) if block.kept is None else block.kept)
    means, covariances = block.moments[0][:, kept], block.moments[1][:, kept][:, :, kept]
    if not block.warp:
        return means, covariances
    unbounded = np.isinf(block.warp.high - block.warp.low)
    endless = np.isinf(covariances.diagonal(0, 1, 2)) & unbounded  # the columns that have no variance
    means, covariances = _drawn_moments(block)
    if block.family.offers(Family.conditional):  # each column's own moments are then known better
        means, deviations = _column_moments(block)
        ratios = np.where(endless, 1, deviations / (np.sqrt(covariances.diagonal(0, 1, 2)) + 1e-300))
        covariances = covariances * ratios[:, :, None] * ratios[:, None]
    lost = np.isnan(means)
    return means, np.where(
        endless[:, :, None] & endless[:, None] | lost[:, :, None] | lost[:, None], np.inf, covariances
    )


def _drawn_moments(block: Block) -> tuple[Array, Array]:
    rng, size = np.random.default_rng(0), max(2048, 2**18 // block.count)
    draws = (outward(block, block.sample(np.full(size, k), rng)) for k in range(block.count))
    means, covariances = zip(*((X.mean(axis=0), np.atleast_2d(np.cov(X.T))) for X in draws), strict=True)
    return np.array(means), np.array(covariances)


def _column_moments(block: Block) -> tuple[Array, Array]:
    """Each component's mean and standard deviation in each column, by quadrature over its quantiles."""
    each, blank = np.arange(block.count), np.full((block.count, block.width), np.nan)
    laws, cells, _ = conditional(block, blank, each, each, np.arange(blank.size).reshape(blank.shape))
    order = np.argsort(cells)
    nodes = np.array([laws.ppf(q)[order] for q in QUANTILES])
    deviations = np.sqrt(SHARES @ (nodes - SHARES @ nodes) ** 2)
    return laws.mean()[order].reshape(blank.shape), deviations.reshape(blank.shape)
