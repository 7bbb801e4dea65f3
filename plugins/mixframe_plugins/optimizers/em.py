"""Expectation-maximisation."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixframe.api import (
    Array,
    Model,
    Objective,
    Optimizer,
    Problem,
    Rng,
    Rows,
    State,
    check_choice,
    check_count,
    draw_nodes,
    em_map,
    em_step,
    has_m_step,
    kernels,
    responsibilities,
    roughly_normalised,
    row_cost,
    training_rows,
)

STEP_CYCLES = 2e8  # work in one step, after which the fit loop reports progress and Ctrl-C is seen
WINDOW = 4


class Momentum(NamedTuple):
    point: Array
    previous: Array
    run: int
    past: list[float]


class Numerical(NamedTuple):
    rows: Rows
    past: list[float]


@dataclass(frozen=True)
class EM(Optimizer):
    """EM, with Nesterov's momentum unless `accelerate` is False. A step that would lose likelihood is retaken plain.

    A family with no M-step gets `inner_steps` of L-BFGS in its place.
    """

    name = "em"
    accelerate: bool = True
    inner_steps: int = 10

    def __post_init__(self) -> None:
        check_choice("accelerate", self.accelerate, (True, False))
        check_count("inner_steps", self.inner_steps)

    def preference(self, problem: Problem) -> float:
        return 2 if _is_exact(problem) else 0

    def start(self, problem: Problem, model: Model, rng: Rng) -> State:
        if _is_exact(problem):
            return State(model)
        return State(roughly_normalised(model, problem), memory=Numerical(training_rows(problem, model, rng), []))

    def step(self, problem: Problem, state: State, rng: Rng, limit: int) -> State:
        if not _is_exact(problem):
            return self._numerical_step(problem, state, rng)
        rows = problem.rows
        iteration, point, model_at = em_map(state.model, rows)
        point, previous, run, past = state.memory or Momentum(point, point, 0, list(state.scores))
        cycles = (rows.n + 4 * rows.d + 100) * row_cost(state.model.workload, rows.d)
        limit = min(limit, int(STEP_CYCLES / cycles) + 1)
        point, previous, run, scores, gain = kernels.iterate(
            iteration, point, previous, run, past, limit, problem.tol, self.accelerate
        )
        trace, model = scores.tolist(), model_at(point)
        if gain < problem.tol and (anchored := model.anchored()).log_prior > model.log_prior + 0.5:
            return State(anchored, trace)  # the prior was holding a component back: climb on with a better one
        return State(model, trace, gain, Momentum(point, previous, run, (past + trace)[-WINDOW - 1 :]))

    def _numerical_step(self, problem: Problem, state: State, rng: Rng) -> State:
        rows, past = state.memory
        R = responsibilities(state.model, *rows.weighted())
        score, model = em_step(state.model, rows)
        objective = Objective(problem, model, rows.total)
        scales = objective.scales(model.weights)
        scales[: model.n_components] = 0
        for block, span in zip(model.blocks, model.free_spans, strict=True):
            scales[span] *= not has_m_step(block.family, model.d)
        nodes = draw_nodes(model, problem, rng, effort=1 if model.d == 1 else 8)
        point, _ = objective.maximise(model.flatten(), scales, self.inner_steps, rows, nodes, R)
        past = [*past[-2 * WINDOW + 1 :], score]
        # Fresh nodes make the scores noisy, so the gain is that from one window's mean to the next.
        gain = math.inf if len(past) < 2 * WINDOW else float(np.mean(past[WINDOW:]) - np.mean(past[:WINDOW])) / WINDOW
        gain -= 1e-4 * any(nodes)  # integrals cannot show a smaller one
        model = roughly_normalised(objective.model_at(point), problem)
        return replace(state, model=model, scores=[score], gain=gain, memory=Numerical(rows, past))


def _is_exact(problem: Problem) -> bool:
    return all(has_m_step(family, problem.rows.d) for family in problem.families)
