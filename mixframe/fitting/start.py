"""Starting models. They are made on a sample of distinct rows, so neither row order nor units matter."""

from collections.abc import Sequence

import numpy as np

from mixframe._ext import kernels
from mixframe.contracts.problem import Part, Problem
from mixframe.data.columns import Columns
from mixframe.data.rows import Rows
from mixframe.data.sampling import thin
from mixframe.data.types import Array, Labels, Rng
from mixframe.data.workers import parallel_map, threads
from mixframe.fitting.em_step import has_m_step, run_em
from mixframe.model.block import Block
from mixframe.model.model import Model

BACKGROUND = 0.05  # the starting weight of the components that have nothing to learn


def cluster_count(problem: Problem) -> int:
    """How many components need a cluster of rows to start from."""
    return sum(count for family, count in problem.parts if not family.is_fixed(problem.rows.d))


def start_rows(problem: Problem, rng: Rng) -> Rows:
    """Enough rows to tell good starts from bad."""
    rows = problem.rows
    size = max(2048, cluster_count(problem) * max(128, 16 * rows.d))
    return Rows(*thin(*rows.sample.weighted(), rows.columns, size, rng.random()), rows.names)


def model_from_shares(parts: Sequence[Part], rows: Rows, shares: Array, rng: Rng) -> Model:
    """The model whose learnable components own these shares, (n, clusters), of the rows."""
    X, w = rows.weighted()
    fixed = sum(count for family, count in parts if family.is_fixed(rows.d))
    blocks, counts, at = [], [], 0
    for family, count in parts:
        if family.is_fixed(rows.d):
            R = np.outer(w, np.full(count, BACKGROUND / fixed))
        else:
            R, at = shares[:, at : at + count] * w[:, None], at + count
        blocks.append(Block(family, family.init(X, R, rng), count, rows.d).checked())
        counts.append(R.sum(axis=0))
    weights = np.concatenate(counts)
    return Model(tuple(blocks), weights / weights.sum(), rows.names)


def shares_of(labels: Labels, count: int) -> Array:
    """One column for each cluster. A cluster that k-means left empty takes a row from the largest."""
    labels = labels.copy()
    for k in np.flatnonzero(np.bincount(labels, minlength=count) == 0):
        labels[np.argmax(labels == np.bincount(labels).argmax())] = k
    shares = np.zeros((count, len(labels)))
    shares[labels, np.arange(len(labels))] = 1
    return shares.T


def _whitened(Z: Array, residuals: Array, w: Array) -> Array:
    """Z in the coordinates where the residuals are uncorrelated and equally wide."""
    covariance = residuals.T * (w / w.sum()) @ residuals
    covariance += np.diag(1e-6 * covariance.diagonal() + 1e-14)
    return np.asarray(Z @ np.linalg.inv(np.linalg.cholesky(covariance)).T)


def _within(Z: Array, w: Array, labels: Labels, count: int) -> Array:
    """Each row's offset from the mean of its cluster."""
    R = shares_of(labels, count) * w[:, None]
    return np.asarray(Z - (R.T @ Z / R.sum(axis=0)[:, None])[labels])


def partitions(rows: Rows, columns: Columns, count: int, rng: Rng) -> list[Labels]:
    """k-means in the metrics that suit round clusters, correlated columns and clusters of one shape."""
    X, w = rows.weighted()
    Z = columns.standardise(X)
    if rows.d == 1:
        return [kernels.kmeans(Z, w, count, rng)]

    def family_of(task: tuple[Array, Rng]) -> list[Labels]:
        labels = kernels.kmeans(task[0], w, count, task[1])
        return [labels, kernels.kmeans(_whitened(Z, _within(Z, w, labels, count), w), w, count, task[1])]

    tasks = list(zip([Z, _whitened(Z, Z, w)], rng.spawn(2), strict=True))
    with threads(None if Z.size * count > 1e5 else 1):
        return [labels for pair in parallel_map(family_of, tasks) for labels in pair]


def best_start(problem: Problem, rng: Rng) -> Model:
    """The k-means partition that is likeliest after a few EM steps."""
    rows, count = start_rows(problem, rng), cluster_count(problem)
    if count <= 1:
        return model_from_shares(problem.parts, rows, np.ones((rows.n, count)), rng)
    different = {_signature(labels): labels for labels in partitions(rows, problem.rows.columns, count, rng)}
    models = [model_from_shares(problem.parts, rows, shares_of(labels, count), rng) for labels in different.values()]
    if len(models) == 1 or not all(has_m_step(family, rows.d) for family in problem.families):
        return models[0]
    with threads(None if rows.X.size * count > 2e4 else 1):
        trials = parallel_map(lambda model: run_em(model, rows, 8, 1e-4), models)
    best = max(score for score, _ in trials)
    return next(model for score, model in trials if score >= best - 1e-6)  # rounding must not break a tie


def _signature(labels: Labels) -> bytes:
    """The same for partitions that differ only in their numbering."""
    first = np.empty(labels.max() + 1, np.intp)
    first[labels[::-1]] = np.arange(len(labels))[::-1]
    return first[labels].tobytes()
