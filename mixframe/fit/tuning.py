"""Chooses the regularizers' strengths by cross-validation."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mixframe.common.types import Rng
from mixframe.common.workers import seeded_map
from mixframe.data.rows import Rows
from mixframe.fit.problem import PARAMETER_COST, TRIAL_TOL, Problem
from mixframe.model.model import Model

FOLDS = 4
Solve = Callable[[Problem, Model | None, Rng], Model]  # a quick fit, from a fresh start or from the given model


def tuned(problem: Problem, solve: Solve, rng: Rng) -> Problem:
    """The problem with every strength set, one regularizer after another, at the structure of a plain fit."""
    if all(regularizer.is_tuned for regularizer in problem.regularizers):
        return problem
    rows = problem.rows.summary
    plain = replace(problem, rows=rows, regularizers=(), tol=TRIAL_TOL, complexity=problem.complexity or PARAMETER_COST)
    pilot = solve(plain, None, rng)
    if rows.n < 2 * max(FOLDS, pilot.n_components):  # too few rows to hold any out: take the weakest
        weakest = tuple(r if r.is_tuned else r.ladder(problem, pilot)[0] for r in problem.regularizers)
        return replace(problem, regularizers=weakest)

    folds = [(replace(plain.closed(pilot), rows=train), held) for train, held in rows.folds(FOLDS, rng)]
    models = seeded_map(lambda fold, rng: solve(fold[0], None, rng), folds, rng)
    chosen = list(problem.regularizers)
    for i in [i for i, regularizer in enumerate(chosen) if not regularizer.is_tuned]:
        best, idle, latest = -np.inf, 0, models
        for rung in chosen[i].ladder(problem, pilot):
            active = tuple(r for r in [*chosen[:i], rung, *chosen[i + 1 :]] if r.is_tuned and r.can_be_climbed)
            latest = [
                solve(replace(fold, regularizers=active), model, rng)
                for (fold, _), model in zip(folds, latest, strict=True)
            ]
            score = sum(_held_out(model, held) for model, (_, held) in zip(latest, folds, strict=True))
            if score > best:
                best, idle, chosen[i], models = score, 0, rung, latest
            elif (idle := idle + 1) == 2:
                break
    return replace(problem, regularizers=tuple(chosen))


def _held_out(model: Model, rows: Rows) -> float:
    """The summed log-density; a row outside every support scores alike under all strengths, so it is left out."""
    X, w = rows.weighted()
    return float(w @ np.nan_to_num(model.logpdf(X), neginf=0))
