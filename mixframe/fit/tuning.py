"""Chooses the regularizers' strengths by cross-validation."""

from collections.abc import Callable
from dataclasses import replace

from mixframe.common.types import Rng
from mixframe.common.workers import seeded_map
from mixframe.fit.cross_validation import FOLDS, Folds, has_peaked
from mixframe.fit.problem import PARAMETER_COST, TRIAL_TOL, Problem
from mixframe.model.model import Model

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

    folds = Folds.of(rows, rng)
    problems = [replace(plain.closed(pilot), rows=training) for training in folds.training]
    models = seeded_map(lambda fold, rng: solve(fold, None, rng), problems, rng)
    chosen = list(problem.regularizers)
    for i in [i for i, regularizer in enumerate(chosen) if not regularizer.is_tuned]:
        totals, latest = list[float](), models
        for rung in chosen[i].ladder(problem, pilot):
            active = tuple(r for r in [*chosen[:i], rung, *chosen[i + 1 :]] if r.is_tuned and r.can_be_climbed)
            latest = [
                solve(replace(fold, regularizers=active), model, rng)
                for fold, model in zip(problems, latest, strict=True)
            ]
            total = sum(folds.scored(fold, model).total for fold, model in enumerate(latest))
            if not totals or total > max(totals):
                chosen[i], models = rung, latest
            totals.append(total)
            if has_peaked(totals):
                break
    return replace(problem, regularizers=tuple(chosen))
