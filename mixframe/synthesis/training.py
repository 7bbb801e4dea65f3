"""The bounded sample of a table that a chain is fitted on."""

import functools
import math

import numpy as np

from mixframe.chain.trees import Evidence
from mixframe.common.types import Array, Rng
from mixframe.data.repeats import COMMON, observations
from mixframe.data.rows import Rows
from mixframe.data.sampling import distinct, spread_indices

MOST_CELLS = 2**24
HEAVY = 10  # times the weight that a sampled row stands for, on average
HELD, MOST_HELD = 0.15, 2500  # the share of the rows, and the most of them, that say when trees should stop


def training_sample(rows: Rows, most: int, rng: Rng) -> tuple[Array, Evidence, bool]:
    """At most about so many rows, in random order, and whether they are from all of the table's.

    Each is one observation, so mere copies of a row are merged.
    """
    most, n = min(most, MOST_CELLS // rows.d), sum(rows.sum(lambda X, w: [len(X)]))  # of those that have a weight
    share = min(1, most / n)
    sample = np.concatenate(rows.sum(functools.partial(_thinned, share, HEAVY * rows.total / n, rng.random())))
    X, w = sample[:, :-1], sample[:, -1]
    if rows.unit != 1:  # a relative weight is one observation, however heavy
        repeats = np.ones(len(X), np.intp)
    else:
        X, w = distinct(X, w, rows.columns)
        repeats = np.rint(w * min(1, most / w.sum())).clip(1).astype(np.intp)
        if rows.weighting != "counts":
            repeats = observations(X, np.rint(w).clip(1), rows.columns, most)
    if blank := rows.blank / rows.unit / rows.total:  # a fit passes over empty rows, but a copy has them too
        count = math.ceil(min(blank, 1) * repeats.sum() - 1e-9)
        X, w, repeats = np.r_[X, [np.nan * X[0]]], np.r_[w, blank * w.sum()], np.r_[repeats, count]
    source = rng.permutation(np.repeat(np.arange(len(X)), repeats))
    w = (w / repeats)[source]
    # A row's few repeats stay together, or trees would be rewarded for learning it by heart.
    chances = np.where(repeats[source] <= COMMON, rng.random(len(X))[source], rng.random(len(source)))
    held = chances < np.quantile(chances, min(HELD, MOST_HELD / len(source)))
    w = np.ones(len(w)) if np.ptp(w) < 0.02 * w[0] else w * w.sum() / (w @ w)
    return X[source], Evidence(w, held), share == 1


def _thinned(share: float, heavy: float, phase: float, X: Array, w: Array | None) -> list[Array]:
    """A share of the rows, with a last column of weights. Those too heavy to leave to chance stay, and weigh less."""
    w = np.ones(len(X)) if w is None else w
    is_sure = share * w > heavy
    sure, rest = np.flatnonzero(is_sure), np.flatnonzero(~is_sure)
    picked = rest[spread_indices(len(rest), None, math.ceil(share * len(rest)), phase)]
    weights = share * np.r_[w[sure], w[picked] * len(rest) / max(len(picked), 1)]
    return [np.column_stack([X[np.r_[sure, picked]], weights])]
