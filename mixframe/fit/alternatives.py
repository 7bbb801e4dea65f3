"""Chooses among the alternatives of a family whose form is left open, by cross-validation."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.errors import BREAKDOWNS
from mixframe.family.contract import Family
from mixframe.family.learning import Structure
from mixframe.fit.loop import Fit, Start
from mixframe.fit.merging import coarsened, refitted, shares_under
from mixframe.fit.problem import Problem
from mixframe.fit.training_rows import has_exact_steps
from mixframe.model.model import Model

FOLDS = 5
DECISIVE = 5.0  # held-out nats by which an alternative must beat those listed before it: a likelihood ratio of 150
OUTCLASSED = 0.9  # an entry that trails the leader on this share of the held-out rows is spared its other folds,
ENOUGH_ROWS = 30  # once there are this many of them


class Entry(NamedTuple):
    """A family as a user would name it, its problem, and its components. `fit` is None while those are only rough."""

    family: Family
    problem: Problem
    model: Model
    fit: Fit | None = None


def best_alternative(
    family: Family,
    problem: Problem,
    own: Fit,
    pose: Callable[[Family], Problem],
    solve: Callable[[Problem, Start | None], Fit],
    rng: Rng,
) -> Fit:
    """The fit of the family, or of one of its `rivals`, that predicts unseen rows best. `own` is the family's.

    A search's criterion cannot tell: on few rows it misjudges how much a form overfits, and it never sees the stray
    row that a fresh sample will hold. Fixed parameters and regularizers are stated for one form, so they keep it.
    """
    rivals = Structure(family).rivals
    if not rivals or problem.holds or problem.perturbations or not has_exact_steps(problem) or own.is_interrupted:
        return own
    rows = problem.rows.summary
    groups = rivals(rows, own.model.n_components) if rows.n >= 2 * FOLDS else ()
    entries: list[Entry] = []
    for first, *others in groups:
        posed = pose(first) if entries else problem
        source = solve(posed, None) if entries else own
        if source.is_interrupted:
            return own
        entries.append(Entry(first, posed, source.model, source))
        for other in others:
            with contextlib.suppress(*BREAKDOWNS):  # one that breaks down is no alternative
                posed = pose(other)
                entries.append(Entry(other, posed, coarsened(posed, source.model, rng)))
    # A lone alternative that fits even the rows that it saw worse is not worth the folds.
    if len(entries) < 2 or (len(entries) == 2 and entries[1].model.mean_logpdf(rows) < own.model.mean_logpdf(rows)):
        return own
    totals = _held_out_totals(entries, rows, rng)
    winner = entries[int(np.argmax(totals >= totals.max() - DECISIVE))]
    if winner is entries[0]:
        return own
    closed = replace(winner.problem.closed(winner.model), is_trial=True)  # so its prior stays as it was when judged
    finished = winner.fit or solve(closed, lambda *_: winner.model)
    return replace(finished, choice=winner.family)


def _held_out_totals(entries: Sequence[Entry], rows: Rows, rng: Rng) -> Array:
    """Each entry's log-likelihood of the rows that it did not see; minus infinity if it broke down or dropped out."""
    scores, w, running = np.empty((len(entries), 0)), np.empty(0), np.ones(len(entries), dtype=bool)
    for training, held in rows.folds(FOLDS, rng):
        X, weights = held.weighted()
        fold = np.full((len(entries), len(X)), -np.inf)
        for i in np.flatnonzero(running).tolist():
            fold[i] = _scores(entries[i], training, X, rng)
        scores, w = np.hstack([scores, fold]), np.r_[w, weights]
        if len(w) >= ENOUGH_ROWS:
            running &= (scores < scores[(scores @ w).argmax()] - DECISIVE / w.sum()) @ w < OUTCLASSED * w.sum()
    return scores @ w


def _scores(entry: Entry, training: Rows, X: Array, rng: Rng) -> Array:
    try:
        return refitted(entry.problem.families[0], shares_under(entry.model, training), training, rng).logpdf(X)
    except BREAKDOWNS:
        return np.full(len(X), -np.inf)
