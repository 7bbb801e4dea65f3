"""The one fit loop: refusals, restarts, stopping, history, callbacks and progress."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixframe.common.checks import column_label
from mixframe.common.progress import Progress
from mixframe.common.types import Array, Rng
from mixframe.common.workers import serial_blas
from mixframe.family.contract import Family
from mixframe.family.factors import summary_at
from mixframe.fit.completion import missing_objections
from mixframe.fit.holding import with_holds
from mixframe.fit.m_step import has_m_step
from mixframe.fit.normalise import normalised
from mixframe.fit.optimizer import Optimizer, State
from mixframe.fit.problem import Problem, Regularizer, integrated_columns
from mixframe.fit.starts.start import best_start, tie_proof_start
from mixframe.fit.starts.units import with_membership
from mixframe.fit.training_rows import with_closed_forms
from mixframe.fit.tuning import tuned
from mixframe.model.model import Model
from mixframe.plugin import registry
from mixframe.transforms.table import TableTransform

MAX_COMPONENTS = 10_000
QUICK_STEPS, SLOW_ROUNDS = 200, 3  # of a rough fit: iterations from a fresh start, and rounds of a slow optimizer
FALLBACKS = 64  # earlier models that are kept, in case the mass of the last cannot be found

Start = Callable[[Problem, Rng], Model]


class Refusal(ValueError):
    """The plugins cannot work together on this table. `reasons` holds every objection."""

    def __init__(self, *reasons: str) -> None:
        super().__init__(*reasons)
        self.reasons = reasons

    def __str__(self) -> str:
        return " ".join(self.reasons)


class Step(NamedTuple):
    """What a callback sees after each iteration. It ends the fit by returning True."""

    restart: int
    iteration: int
    score: float
    model: Model


@dataclass(frozen=True)
class Fit:
    """The best restart: its last state, its score per row after each iteration, and whether it converged."""

    state: State
    history: Array
    converged: bool
    regularizers: tuple[Regularizer, ...]  # with their strengths set
    transform: TableTransform | None = None  # if a recipe made the problem
    choice: Family | None = None  # the alternative that took the place of the recipe's family, if one did
    is_interrupted: bool = False  # by the callback

    @property
    def model(self) -> Model:
        return self.state.model


def objections(problem: Problem, optimizer: Optimizer) -> Iterator[str]:
    """Every reason why the problem cannot be solved in this way."""
    wanted, rows = problem.fewest_components, problem.rows
    tells_equal_rows_apart = rows.design is not None and (len(rows.design) < rows.n or rows.design.n_labels >= wanted)
    if wanted > MAX_COMPONENTS:
        yield f"n_components={wanted} is past the limit of {MAX_COMPONENTS}."
    elif wanted > rows.n:
        yield f"n_components={wanted} needs at least as many rows, and X has n_samples={rows.n}. Use fewer components."
    elif not (tells_equal_rows_apart or rows.has_distinct(wanted)):
        yield f"n_components={wanted} needs as many distinct rows, and X has {rows.sample.n}. Use fewer components."
    yield from missing_objections(problem)
    yield from design_objections(problem, optimizer)
    for family in problem.families:
        for j in [j for j, column in enumerate(rows.schema) if column.type not in family.types][:1]:
            yield (
                f"The {family.label} family takes only {' and '.join(family.types)} columns, and "
                f"{column_label(j, rows.names)} is {rows.schema[j].type}. Use the auto family, or change its type."
            )
    if problem.perturbations and not rows.schema.real.any():
        yield f"The {problem.perturbations[0].label} regularizer changes real cells, and X has none. Leave it out."
    if problem.holds and optimizer.searches:
        yield f"The {optimizer.label} optimizer replaces components, so none can be fixed. Use a local optimizer."
    if not optimizer.searches:
        for regularizer in problem.regularizers:
            if not regularizer.can_be_climbed:
                yield (
                    f"The {regularizer.label} regularizer, as set, has no gradient or no maximum, so the "
                    f"{optimizer.label} optimizer cannot climb it. Use an optimizer that searches and ranks candidates."
                )
    if not problem.is_normalised or problem.penalties:
        columns = integrated_columns(problem.parts, rows.d)
        narrowed = problem if len(columns) == rows.d else replace(problem, rows=summary_at(rows, columns))
        yield from problem.integrator.objections(narrowed)
    for plugin in (*problem.families, *problem.regularizers, optimizer):
        yield from plugin.objections(problem)


def design_objections(problem: Problem, optimizer: Optimizer) -> Iterator[str]:
    """Only EM's own steps know of a design."""
    if (design := problem.rows.design) is None:
        return
    count = problem.fewest_components
    if count < design.n_labels and not problem.is_open:
        yield f"There are {design.n_labels} labels, and each needs a component; got n_components={count}."
    elif count > len(design):
        yield f"n_components={count} needs at least as many groups, and there are {len(design)}."
    causes = {
        "a list of families whose counts are open": problem.is_open and len(problem.parts) > 1,
        "fixed parameters": problem.holds,
        "a regularizer": problem.penalties or problem.perturbations,
        "a family that has no M-step": not all(has_m_step(family, problem.rows) for family in problem.families),
        f"the {optimizer.label} optimizer": optimizer.searches or not optimizer.uses_m_step(problem),
    }
    for cause in [cause for cause, applies in causes.items() if applies][:1]:
        yield f"Covariates, regressions, groups, labels and censoring are fitted by plain EM, so not with {cause}."


def climb(
    problem: Problem, optimizer: Optimizer, state: State, rng: Rng, limit: int, burst: int = 2**62
) -> Iterator[State]:
    """The states on the way to convergence, or to `limit` iterations, at most `burst` iterations apart."""
    while limit > 0 and not state.gain < problem.tol:
        state = optimizer.step(problem, state, rng, min(limit, burst))
        if not len(state.scores):
            raise ValueError(f"The {optimizer.label} optimizer's step must report at least one score.")
        limit -= len(state.scores)
        yield state


def improve(problem: Problem, optimizer: Optimizer, model: Model, rng: Rng, limit: int) -> Model:
    """The model after up to `limit` iterations, for optimizers that wrap others."""
    problem = replace(problem, is_trial=True)
    *_, last = climb(problem, optimizer, optimizer.start(problem, model, rng), rng, limit)
    return last.model


def with_search(problem: Problem, optimizer: Optimizer) -> Optimizer:
    """The optimizer, inside a search if the problem needs one."""
    wanted = problem.is_open and not optimizer.searches
    return registry.choose("optimizer", "auto", problem).around(optimizer) if wanted else optimizer


def posed_for(problem: Problem, optimizer: Optimizer) -> Problem:
    """With noise in closed form, if the optimizer takes M-steps."""
    return with_closed_forms(problem) if optimizer.uses_m_step(problem) else problem


def with_families(model: Model, problem: Problem) -> Model:
    """The same parameters in the problem's families, with priors that suit them. One of another structure stays out."""
    pairs = zip(model.blocks, problem.families, strict=True)
    blocks = tuple(replace(b, family=family) if family == b.family else b for b, family in pairs)
    return replace(model, blocks=blocks).anchored()


def started(problem: Problem, start: Start, rng: Rng) -> Model:
    """A starting model, with the values that the user holds fixed in place."""
    model = start(problem, rng)
    if problem.rows.design is not None:
        model = with_membership(model, problem.rows)
    return with_holds(model, problem.holds, start in (best_start, tie_proof_start)) if problem.holds else model


def quick_fit(problem: Problem, model: Model | None, rng: Rng) -> Model:
    """A rough fit for choosing strengths, from a fresh start or from the given model."""
    optimizer = registry.choose("optimizer", "auto", problem)
    problem = posed_for(problem, optimizer)
    if model is None:
        return improve(problem, optimizer, started(problem, best_start, rng), rng, QUICK_STEPS)
    steps = QUICK_STEPS // 2 if optimizer.uses_m_step(problem) else SLOW_ROUNDS
    return improve(problem, optimizer, with_families(model, problem), rng, steps)


def fit(
    problem: Problem,
    optimizer: Optimizer,
    rng: Rng,
    *,
    start: Start = best_start,
    score: float | None = None,
    memory: object = None,
    n_init: int = 1,
    max_iter: int = 1000,
    callback: Callable[[Step], object] | None = None,
    show_progress: bool | None = None,
) -> Fit:
    """Run the optimizer from `n_init` starts, and keep the best. More restarts repeat the earlier ones.

    `score` is where an earlier fit, which this one continues, left off, and `memory` what its optimizer then held.
    """
    optimizer = with_search(problem, optimizer)
    if reasons := list(dict.fromkeys(objections(problem, optimizer))):
        raise Refusal(*reasons)
    best, interrupted = None, False
    with serial_blas, Progress("fitting", show_progress) as progress:
        problem = tuned(problem, quick_fit, rng)
        regularizers = problem.regularizers
        problem = posed_for(problem, optimizer)
        for restart in range(n_init):
            first = optimizer.start(problem, started(problem, start, rng), rng)
            state = first = first if score is None else replace(first, scores=[score], memory=memory or first.memory)
            history: list[float] = []
            trail = deque([first.model], 0 if problem.is_normalised else FALLBACKS)
            for state in climb(problem, optimizer, first, rng, max_iter, 1 if callback else max_iter):
                history.extend(state.scores)
                trail.append(state.model)
                progress.advance(len(state.scores), score=state.score, components=state.model.n_components)
                answer = callback(Step(restart, len(history), state.score, state.model)) if callback else None
                if interrupted := answer is True or answer is np.True_:
                    break
            if best is None or state.score > best.state.score + 1e-9:  # rounding must not break a tie
                earlier = list(dict.fromkeys(trail))[:-1]
                best = Fit(state, np.array(history), state.gain < problem.tol and not state.is_cut_short, regularizers)
            if interrupted:
                break
        assert best is not None
        state = replace(best.state, model=normalised(best.model, problem, rng, earlier))
        return replace(best, state=state, is_interrupted=interrupted)
