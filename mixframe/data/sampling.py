"""Small sets of rows that stand for large ones."""

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Mask
from mixframe.data.columns import Columns

LEVEL_AXES = 8  # the most that a category takes in `embedded`
GOLDEN = (5**0.5 - 1) / 2


def spread_indices(n: int, w: Array | None, size: int, phase: float = 0) -> Labels:
    """One row from each of `size` equally heavy stretches of a table, at places that follow no period."""
    steps = np.arange(size, dtype=float)
    offsets = steps * GOLDEN + phase
    places: Array = (steps + (offsets - np.floor(offsets))) / size
    if w is None:
        return (places * n).astype(np.intp)
    cumulative = np.cumsum(w)
    return np.asarray(np.searchsorted(cumulative, places * cumulative[-1], side="right"))


def projection(X: Array, columns: Columns) -> Array:
    """A number for each row that equal rows share, and other rows almost never do."""
    key = np.zeros(len(X))
    for j in range(X.shape[1]):  # not a matrix product, whose rounding depends on a row's position
        key += np.fmax((X[:, j] - columns.low[j]) / columns.spread[j], -GOLDEN) * (2 + np.sin(1.0 + j * j))
    return key


def differ(first: Array, second: Array) -> Mask:
    """Whether each pair of rows differs. One missing cell is like another."""
    return np.asarray(((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1))


def distinct(X: Array, w: Array | None, columns: Columns) -> tuple[Array, Array]:
    """The distinct rows and their summed weights, sorted along a fixed direction."""
    key = projection(X, columns)
    order = np.argsort(key)
    X, key, w = X.take(order, axis=0), key[order], np.ones(len(X)) if w is None else w[order]
    ties = np.flatnonzero(key[1:] == key[:-1])
    if not len(ties):
        return X, w
    first = np.ones(len(X), dtype=bool)
    first[ties + 1] = differ(X[ties], X[ties + 1])
    return X[first], np.add.reduceat(w, np.flatnonzero(first))


def thin(X: Array, w: Array, columns: Columns, size: int, phase: float) -> tuple[Array, Array]:
    """About `size` of the distinct rows, reweighted. Remote rows are kept more often, so small far groups survive."""
    if len(X) <= size:
        return X, w
    Z = columns.standardise(X)
    remoteness = w * np.einsum("ij,ij->i", Z, Z)
    chance = np.minimum(1, size * (0.7 * w / w.sum() + 0.2 * remoteness / remoteness.sum() + 0.1 / len(X)))
    kept = np.flatnonzero(np.diff(np.floor(np.cumsum(chance) + phase), prepend=0))
    return X[kept], w[kept] / chance[kept]


def filled(X: Array, w: Array, columns: Columns) -> Array:
    """Rows for geometry, such as k-means: each missing cell gets its value by regression on the rest of its row."""
    missing = np.isnan(X)
    if not missing.any():
        return X
    Z, shares = columns.standardise(X), w / w.sum()
    mean = shares @ Z / (shares @ ~missing + 1e-9)
    Z = np.where(missing, mean, Z)
    for _ in range(3):
        covariance = (Z - mean).T * shares @ (Z - mean)
        factor = np.linalg.cholesky(covariance + np.diag(0.02 * covariance.diagonal() + 1e-12))
        Z = kernels.Ellipses(np.ones(1), mean[None], factor[None]).conditional(np.where(missing, np.nan, Z))[0]
        mean = shares @ Z
    return np.where(missing, columns.centre + columns.spread * Z, X)


def embedded(X: Array, w: Array, columns: Columns) -> Array:
    """Rows as complete points in standard units, between which distances mean something for every type."""
    schema = columns.schema
    if schema.real.all():
        return columns.standardise(filled(X, w, columns))
    numbers = np.array([j for j, column in enumerate(schema) if not column.levels], np.intp)
    parts = [_corners(X[:, j], w, len(column.levels), j) for j, column in enumerate(schema) if column.levels]
    if len(numbers):
        own = columns.take(numbers)
        Y = filled(X[:, numbers], w, own)
        Y[:, ~own.schema.real] = np.log1p(np.maximum(Y[:, ~own.schema.real], 0))  # large counts vary more
        Y -= w @ Y / w.sum()
        parts.append(Y / np.where(own.schema.real, own.spread, np.sqrt(w @ Y**2 / w.sum()) + 1e-9))
    return np.ascontiguousarray(np.hstack(parts))


def _corners(cells: Array, w: Array, count: int, seed: int) -> Array:
    """A point for each level, all about equally far apart, and their mean for a missing cell."""
    points = np.eye(count) if count <= LEVEL_AXES else np.random.default_rng(seed).normal(size=(count, LEVEL_AXES))
    points = np.array([[0], [2**0.5]]) if count == 2 else points / np.linalg.norm(points, axis=1, keepdims=True)
    places = np.nan_to_num(cells, nan=count).astype(np.intp)
    masses = np.bincount(places, w, count + 1)[:count] + 1e-300
    return np.vstack([points - masses @ points / masses.sum(), 0 * points[0]])[places]
