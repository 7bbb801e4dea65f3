"""A bounded sample of a table's observations, in random order."""

import functools
import math
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.repeats import observations
from mixframe.data.rows import Rows
from mixframe.data.sampling import distinct, spread_indices

MOST_CELLS = 2**24
HEAVY = 10  # times the weight that a sampled row stands for, on average


class Observations(NamedTuple):
    """Rows and their weights. Those that are equal share one of the `sources`. If `is_whole`, none was left out."""

    X: Array
    w: Array
    sources: Labels
    is_whole: bool


def sampled_observations(rows: Rows, most: int, rng: Rng) -> Observations:
    """At most about so many. Mere copies of a row are merged."""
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
    return Observations(X[source], (w / repeats)[source], source, share == 1)


def _thinned(share: float, heavy: float, phase: float, X: Array, w: Array | None) -> list[Array]:
    """A share of the rows, with a last column of weights. Those too heavy to leave to chance stay, and weigh less."""
    w = np.ones(len(X)) if w is None else w
    is_sure = share * w > heavy
    sure, rest = np.flatnonzero(is_sure), np.flatnonzero(~is_sure)
    picked = rest[spread_indices(len(rest), None, math.ceil(share * len(rest)), phase)]
    weights = share * np.r_[w[sure], w[picked] * len(rest) / max(len(picked), 1)]
    return [np.column_stack([X[np.r_[sure, picked]], weights])]
