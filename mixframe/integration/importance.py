"""Importance sampling over each row's missing cells: rougher than a grid, and quick enough for every step of a fit."""

from collections.abc import Iterator

import numpy as np

from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Labels, Rng
from mixframe.integration.contract import Target
from mixframe.integration.grids import normal_conditionals
from mixframe.integration.proposal import proposal_nodes

NODES_PER_MISSING = 32  # for a row's first missing cell, and twice as many for each further one
PIECE = 2**15  # nodes that are held at once


def _completions(target: Target, X: Array, rng: Rng) -> Iterator[tuple[Labels, Array, Array]]:
    """Some rows, nodes that agree with their given cells, (rows, nodes, d), and the log of each node's mass."""
    counts = np.isnan(X).sum(axis=1)
    for m in np.unique(counts).tolist():
        alike, size = np.flatnonzero(counts == m), NODES_PER_MISSING * 2**m // 2
        if not m:
            yield alike, X[alike, None], target.log_density(X[alike])[:, None]
            continue
        for rows in np.array_split(alike, -(-len(alike) * size // PIECE)):
            missing, total = np.nonzero(np.isnan(X[rows]))[1].reshape(-1, m), len(rows) * size
            centres, roots = normal_conditionals(target, X[rows], missing)
            # Each row's run of Sobol points is evenly spread by itself.
            nodes = proposal_nodes(Target(target.log_density, np.zeros(m), np.eye(m)), total, rng)
            values = centres[..., None] + roots @ nodes.points[:total].reshape(-1, size, m).mT
            points = np.repeat(X[rows, None], size, axis=1)
            points[np.arange(len(rows))[:, None], :, missing] = values
            log_volumes = np.linalg.slogdet(roots)[1] + np.log(len(nodes.points) / size)
            terms = target.log_density(points.reshape(total, -1)) + nodes.log_weights[:total]
            yield rows, points, terms.reshape(-1, size) + log_volumes[:, None]


def fill_missing(target: Target, X: Array, rng: Rng) -> tuple[Array, Array]:
    """The target's log-density at each row, integrated over its missing cells; and the row with a draw in those."""
    logs, filled = np.empty(len(X)), np.empty(X.shape)
    for rows, points, terms in _completions(target, X, rng):
        logs[rows] = log_sum_exp(terms)
        cumulative = np.exp(terms - np.maximum(logs[rows, None], -1e300)).cumsum(axis=1)
        chosen = (cumulative[:, :-1] < rng.random((len(rows), 1)) * cumulative[:, -1:]).sum(axis=1)
        filled[rows] = points[np.arange(len(rows)), chosen]
    return logs, filled
