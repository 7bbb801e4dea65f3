"""The rows on which a start is made."""

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Rng
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.data.sampling import distinct, thin
from mixframe.family.learning import Structure
from mixframe.fit.problem import Problem
from mixframe.fit.starts.kmeans import REMOTE

LEAST_ROWS, LEAST_CELLS = 2048, 2**19  # fewer than both would save next to no time
CLUSTER_ROWS, SURPLUS = 56, 4  # each cluster gets these rows, and this many times the fewest that its family needs


def cluster_count(problem: Problem) -> int:
    """How many components need a cluster of rows to start from."""
    return sum(count for family, count, _ in problem.parts if not family.is_fixed(problem.rows.d))


def learns_correlations(problem: Problem) -> bool:
    """Whether a family has more parameters than a centre and a spread for each column, and a few besides."""
    d = problem.rows.d
    return any(sum(kind.size for kind in family.parameters(d).values()) > 2.5 * d for family in problem.families)


def start_size(problem: Problem) -> int:
    """Enough rows to tell good starts from bad."""
    d = problem.rows.d
    fewest = max(Structure(family).fewest_rows(d) for family in problem.families)
    size = max(min(LEAST_ROWS, LEAST_CELLS // d), cluster_count(problem) * (CLUSTER_ROWS + SURPLUS * fewest))
    return max(size, SURPLUS * d) if learns_correlations(problem) else size  # a tied covariance needs rows too


def start_rows(problem: Problem, rng: Rng, size: int | None = None) -> Rows:
    """About `size` distinct rows that stand for the table, or by default `start_size`."""
    rows, size = problem.rows, min(size or start_size(problem), SAMPLE_SIZE)
    if rows.is_wide and rows.n > 1.5 * size and not rows.columns.interval.any() and not rows.has_missing:
        return _drawn(rows, size, rng)
    return Rows(*thin(*rows.sample.weighted(), rows.columns, size, rng.random()), rows.schema)


def _drawn(rows: Rows, size: int, rng: Rng) -> Rows:
    """Rows from all over a wide table, and its remotest ones, found without sorting or copying the whole of it."""
    columns, picked = rows.columns, rows.pick(size, rng.random())
    normal = kernels.Ellipses(np.ones(1), columns.centre[None], columns.spread[None])
    peak = -np.log(columns.spread * np.sqrt(2 * np.pi)).sum()

    def remoteness(X: Array) -> Array:
        normal.logpdf(X, scores := np.empty(len(X)))
        return np.asarray(peak - scores)

    def remotest(X: Array, w: Array | None) -> list[tuple[Array, Array]]:
        far = np.flatnonzero((own := remoteness(X)) > bar)
        far = far[np.argsort(-own[far], kind="stable")[: size * len(X) // (4 * rows.n) + 1]]
        return [(X[far], np.ones(len(far)) if w is None else w[far])]

    bar = REMOTE * np.median(remoteness(picked))
    far, weights = map(np.concatenate, zip(*rows.sum(remotest, lean=True), strict=True))
    X, w = picked, np.full(len(picked), (rows.total - weights.sum()) / len(picked))
    if len(far) or len(np.unique(X[:, 0])) < len(X):
        X, w = distinct(np.concatenate([X, far]), np.concatenate([w, weights]), columns)
    return Rows(X, w, rows.schema).knowing(has_missing=False)
