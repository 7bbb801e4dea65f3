"""The rows and the clusters from which a wide table is started, without sorting or copying the whole of it."""

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Rng
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.data.sampling import distinct
from mixframe.fit.starts.breathing import REMOTE, Clusters, breathing_kmeans, nearest

CLUSTER_ROWS, AMPLE = 64, 8  # for each cluster, and how many times as many if the clusters turn out to be faint
LEAST_ROWS, LEAST_CELLS = 2048, 2**19  # fewer than both would save next to no time
RUNS, RUN_BUDGET = 3, 1e7  # of k-means, since EM will not mend a poor one; and their cells times clusters in all


def usual_size(count: int, d: int) -> int:
    """Enough rows for k-means to find clusters that are apart."""
    return max(count * CLUSTER_ROWS, min(LEAST_ROWS, LEAST_CELLS // d))


def ample_size(count: int, d: int) -> int:
    return min(AMPLE * usual_size(count, d), SAMPLE_SIZE)


def clusters(Z: Array, w: Array, count: int, rng: Rng, are_faint: bool = False) -> Clusters:
    """The tightest of the runs that are cheap, on as few of the rows as show the clusters clearly."""
    stride = 1 if are_faint else max(1, len(Z) // usual_size(count, Z.shape[1]))
    some, weights = Z[::stride], w[::stride]
    runs = min(max(int(RUN_BUDGET / (some.size * count)), 1), RUNS)
    best = min((breathing_kmeans(some, weights, count, rng) for _ in range(runs)), key=lambda run: round(run.left, 6))
    if stride == 1:
        return best
    labels, distances = nearest(Z, best.centres)
    distances += np.einsum("ij,ij->i", Z, Z)
    has_missed = distances.max() > REMOTE * distances[::stride].max()  # as it would a small group far away
    return best._replace(labels=labels) if best.is_clear and not has_missed else clusters(Z, w, count, rng, True)


def drawn(rows: Rows, size: int, rng: Rng) -> Rows:
    """Rows from all over a wide table that has no ties, and its remotest ones, so that small far groups survive."""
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
