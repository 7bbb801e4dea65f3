"""The one fit loop: refusals, restarts, stopping, history, callbacks and progress."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixframe.contracts.optimizer import Optimizer, State
from mixframe.contracts.problem import Problem
from mixframe.data.types import Array, Rng
from mixframe.data.workers import serial_blas
from mixframe.fitting.normalise import normalised
from mixframe.fitting.progress import Progress
from mixframe.fitting.start import best_start
from mixframe.model.model import Model

MAX_COMPONENTS = 10_000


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

    @property
    def model(self) -> Model:
        return self.state.model


def _objections(problem: Problem, optimizer: Optimizer) -> Iterator[str]:
    wanted, rows = sum(part.count for part in problem.parts), problem.rows
    if wanted > MAX_COMPONENTS:
        yield f"n_components={wanted} is past the limit of {MAX_COMPONENTS}."
    elif wanted > rows.n:
        yield f"n_components={wanted} needs at least as many rows, and X has n_samples={rows.n}. Use fewer components."
    elif not rows.has_distinct(wanted):
        yield f"n_components={wanted} needs as many distinct rows, and X has {rows.sample.n}. Use fewer components."
    if not all(family.normalised for family in problem.families):
        yield from problem.integrator.objections(problem)
    for plugin in (*problem.families, *problem.regularizers, optimizer):
        yield from plugin.objections(problem)


def fit(
    problem: Problem,
    optimizer: Optimizer,
    rng: Rng,
    *,
    start: Callable[[Problem, Rng], Model] = best_start,
    score: float | None = None,
    n_init: int = 1,
    max_iter: int = 1000,
    callback: Callable[[Step], object] | None = None,
    show_progress: bool | None = None,
) -> Fit:
    """Run the optimizer from `n_init` starts, and keep the best. More restarts repeat the earlier ones.

    `score` is where an earlier fit, which this one continues, left off.
    """
    if reasons := list(dict.fromkeys(_objections(problem, optimizer))):
        raise Refusal(*reasons)
    best, interrupted = None, False
    with serial_blas, Progress("fitting", show_progress) as progress:
        for restart in range(n_init):
            state = optimizer.start(problem, start(problem, rng), rng)
            state = state if score is None else replace(state, scores=[score])
            history: list[float] = []
            while len(history) < max_iter and not state.gain < problem.tol and not interrupted:
                state = optimizer.step(problem, state, rng, 1 if callback else max_iter - len(history))
                if not len(state.scores):
                    raise ValueError(f"The {optimizer.label} optimizer's step must report at least one score.")
                history.extend(state.scores)
                progress.advance(len(state.scores), score=state.score, components=state.model.n_components)
                if callback:
                    answer = callback(Step(restart, len(history), state.score, state.model))
                    interrupted = answer is True or answer is np.True_
            if best is None or state.score > best.state.score + 1e-9:  # rounding must not break a tie
                best = Fit(state, np.array(history), state.gain < problem.tol)
            if interrupted:
                break
        assert best is not None
        return replace(best, state=replace(best.state, model=normalised(best.model, problem, rng)))
