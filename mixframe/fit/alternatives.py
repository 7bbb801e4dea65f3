"""Chooses among the alternatives of a family whose form is left open, by cross-validation."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.errors import BREAKDOWNS
from mixframe.family.contract import Family
from mixframe.family.learning import Structure
from mixframe.fit.cross_validation import DECISIVE, Folds, first_of_the_best
from mixframe.fit.loop import Fit, Start
from mixframe.fit.merging import coarsened, refitted, shares_under
from mixframe.fit.problem import Problem
from mixframe.fit.training_rows import has_exact_steps
from mixframe.model.model import Model

FEWEST_ROWS = 10  # with fewer, held-out scores are too noisy to choose by
OUTCLASSED = 0.9  # an alternative that trails the leader on this share of the held-out rows is spared its other folds


class Alternative(NamedTuple):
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
    groups = rivals(rows, own.model.n_components) if rows.n >= FEWEST_ROWS else ()
    tried: list[Alternative] = []
    for first, *others in groups:
        posed, source = problem, own
        if tried:
            source = solve(posed := pose(first), None)
        if source.is_interrupted:
            return own
        tried.append(Alternative(first, posed, source.model, source))
        for other in others:
            with contextlib.suppress(*BREAKDOWNS):  # one that breaks down is no alternative
                posed = pose(other)
                tried.append(Alternative(other, posed, coarsened(posed, source.model, rng)))
    # A lone alternative that fits even the rows that it saw worse is not worth the folds.
    if len(tried) < 2 or (len(tried) == 2 and tried[1].model.mean_logpdf(rows) < own.model.mean_logpdf(rows)):
        return own
    winner = tried[first_of_the_best(_held_out_totals(tried, Folds.of(rows, rng), rng))]
    if winner is tried[0]:
        return own
    closed = replace(winner.problem.closed(winner.model), is_trial=True)  # so its prior stays as it was when judged
    finished = winner.fit or solve(closed, lambda *_: winner.model)
    return replace(finished, choice=winner.family)


def _held_out_totals(tried: Sequence[Alternative], folds: Folds, rng: Rng) -> Array:
    """Each one's log-likelihood of the rows that it did not see; minus infinity if it broke down or dropped out."""
    scores, running = np.full((len(tried), folds.rows.n), -np.inf), np.ones(len(tried), dtype=bool)
    for i, training in enumerate(folds.training):
        for k in np.flatnonzero(running).tolist():
            family, source = tried[k].problem.families[0], tried[k].model
            with contextlib.suppress(*BREAKDOWNS):
                model = refitted(family, shares_under(source, training), training, rng)
                scores[k, folds.labels == i] = folds.scored(i, model).scores
        known, w = scores[:, folds.labels <= i], folds.weights[folds.labels <= i]
        trails = known < known[(known @ w).argmax()] - DECISIVE / w.sum()
        running &= trails @ w < OUTCLASSED * w.sum()
    return np.asarray(scores @ folds.weights)
