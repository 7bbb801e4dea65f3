"""Expectation-maximisation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.api import Array, Model, Optimizer, Problem, Rng, Rows, State, check_choice, check_count
from mixframe.api.fast import em_map, kernels
from mixframe.api.toolkit import (
    MStep,
    Objective,
    completed,
    draw_nodes,
    em_step,
    has_exact_steps,
    has_m_step,
    perturbed,
    roughly_normalised,
    training_rows,
)
from mixframe_plugins.optimizers.gradient import lbfgs_effort

STEP_SECONDS = 0.4  # after which the fit loop reports progress and Ctrl-C is seen. The path does not depend on it
STEP_ITERATIONS = 2**16  # the scores that one step has room for
WINDOW = 4


class Momentum(NamedTuple):
    point: Array
    previous: Array
    run: int
    past: list[float]


class Numerical(NamedTuple):
    rows: Rows
    past: list[float]
    done: int = 0


@dataclass(frozen=True)
class EM(Optimizer):
    """EM, with Nesterov's momentum unless `accelerate` is False. A step that would lose likelihood is retaken plain.

    With a penalty, or for a family with no M-step, that is `inner_steps` of L-BFGS.
    """

    name = "em"
    accelerate: bool = True
    inner_steps: int = 10

    def __post_init__(self) -> None:
        check_choice("accelerate", self.accelerate, (True, False))
        check_count("inner_steps", self.inner_steps)

    def objections(self, problem: Problem) -> Iterator[str]:
        family = problem.families[0]
        if set(problem.holds) - {"weights"} and has_m_step(family, problem.rows) and not MStep(family).update_holding:
            yield f"The {family.label} family's M-step cannot hold parameters fixed. Use the gradient optimizer."

    def preference(self, problem: Problem) -> float:
        return 2 if has_exact_steps(problem) and not any(self.objections(problem)) else 0

    def uses_m_step(self, problem: Problem) -> bool:
        return has_exact_steps(problem)

    def start(self, problem: Problem, model: Model, rng: Rng) -> State:
        if has_exact_steps(problem):
            return State(model, memory=Numerical(problem.rows, []) if problem.perturbations else None)
        return State(roughly_normalised(model, problem), memory=Numerical(training_rows(problem, model, rng), []))

    def step(self, problem: Problem, state: State, rng: Rng, limit: int) -> State:
        if isinstance(state.memory, Numerical):
            return self._single_step(problem, state, rng)
        iteration, point, model_at = em_map(state.model, problem.rows)
        # In a wide table few rows are shared, so one step often ends the climb, and momentum would overshoot.
        first_run = -1 if problem.rows.is_wide else 0
        point, previous, run, past = state.memory or Momentum(point, point, first_run, list(state.scores))
        point, previous, run, scores, gain = kernels.iterate(
            iteration,
            point,
            previous,
            run,
            past,
            min(limit, STEP_ITERATIONS),
            problem.tol,
            self.accelerate,
            STEP_SECONDS,
        )
        trace, model = scores.tolist(), model_at(point)
        if gain < problem.tol and not problem.is_trial:
            anchored = model.anchored()
            if anchored.log_prior > model.log_prior + 0.5:
                return State(anchored, trace)  # the prior was holding a component back: climb on with a better one
        return State(model, trace, gain, Momentum(point, previous, run, (past + trace)[-WINDOW - 1 :]))

    def _single_step(self, problem: Problem, state: State, rng: Rng) -> State:
        """A plain step, on rows that may be fresh, with an M-step that may be numerical."""
        clean, past, done = state.memory
        rows = perturbed(problem, state.model, clean, rng)
        rows = completed(problem, state.model, rows, rng)
        _, model = em_step(state.model, rows)
        objective = None if has_exact_steps(problem) else Objective(problem, model, rows.total)
        if objective:
            scales = objective.scales(model.weights)
            if not problem.penalties:  # hold what has had its own M-step
                scales[: model.n_components] = 0
                for block, span in zip(model.blocks, model.free_spans, strict=True):
                    scales[span] *= not has_m_step(block.family, rows)
            origin = state.model if problem.penalties else model
            progress = min(done / (problem.epochs or 2 * WINDOW), 1)  # no fit is shorter than two windows
            nodes = draw_nodes(origin, problem, rng, lbfgs_effort(model.d), progress)
            point, _ = objective.maximise(origin.flatten(), scales, self.inner_steps, rows, nodes, state.model)
            model = roughly_normalised(objective.model_at(point), problem)
        score = model.mean_logpdf(clean) + (objective.regularity(model) if objective else model.log_prior / clean.total)
        # Fresh nodes or rows make the scores noisy, so the gain is that from one window's mean to the next.
        window = WINDOW * (3 if problem.perturbations else 1)
        past = [*past[-2 * window + 1 :], score]
        gain = math.inf if len(past) < 2 * window else float(np.mean(past[window:]) - np.mean(past[:window])) / window
        gain -= 1e-4 * any(block.mass for block in model.blocks)  # integrals cannot show a smaller one
        return State(model, [score], gain if done + 1 >= problem.epochs else math.inf, Numerical(clean, past, done + 1))
