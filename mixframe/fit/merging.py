"""Gives a family the components that another has found, less those that it does not need."""

import itertools

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.family.contract import Family
from mixframe.fit.criterion import criterion
from mixframe.fit.em_step import responsibilities, run_em
from mixframe.fit.problem import Part, Problem
from mixframe.fit.starts.shares import model_from_shares
from mixframe.model.model import Model

STEPS, TOL = 10, 1e-2  # of EM, from components that are already in place
TRACE = 1e-9  # added to every responsibility, so that a component with no rows can still start


def shares_under(model: Model, rows: Rows) -> Array:
    """The components' responsibilities for the rows, (n, K), none of them zero."""
    return responsibilities(model, rows.X) + TRACE


def refitted(family: Family, shares: Array, rows: Rows, rng: Rng) -> Model:
    """The family's components, after a few EM steps from these responsibilities."""
    start = model_from_shares([Part(family, shares.shape[1])], rows, shares, rng)
    return run_em(start, rows, STEPS, TOL)[1]


def coarsened(problem: Problem, source: Model, rng: Rng) -> Model:
    """The problem's one family on the source's components, merged for as long as that raises a search's criterion.

    Components that ignore correlations tile a slanted cluster, which a family that has them covers with one.
    """
    [(family, fewest, _)], rows = problem.parts, problem.rows.summary
    model = refitted(family, shares_under(source, rows), rows, rng)
    score = criterion(problem, model, rows)
    while model.n_components > fewest:
        shares = shares_under(model, rows)
        cost = problem.complexity * (model.complexity + 1) / model.n_components
        kept, gone = np.transpose(_closest_pairs(model, shares, rows, cost)[: model.n_components - fewest])
        shares[:, kept] += shares[:, gone]
        merged = refitted(family, np.delete(shares, gone, axis=1), rows, rng)
        if (after := criterion(problem, merged, rows)) <= score:
            break
        model, score = merged, after
    return model


def _closest_pairs(model: Model, shares: Array, rows: Rows, cost: float) -> list[tuple[int, int]]:
    """Disjoint pairs: the closest, and any others whose merger should lose fewer nats than `cost`.

    The loss is Ward's. In place of half the squared distance, it takes what each one's rows lose under the other.
    """
    X, w = rows.weighted()
    joint = np.empty(shares.shape)
    model.encoded.kernel.log_joint(X, joint)
    counts = w @ shares
    scores = shares.T * w @ np.maximum(joint, -1e100) / counts[:, None]
    distances = scores.diagonal()[:, None] - scores
    losses = (distances + distances.T) / 2 / (1 / counts[:, None] + 1 / counts)
    pairs: list[tuple[int, int]] = []
    taken: set[int] = set()
    for i, j in sorted(itertools.combinations(range(len(counts)), 2), key=lambda pair: losses[pair]):
        if pairs and losses[i, j] >= cost:
            break
        if taken.isdisjoint((i, j)):
            pairs.append((i, j))
            taken.update((i, j))
    return pairs
