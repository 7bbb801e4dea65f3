"""Expectation-maximisation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mixframe.api import Array, Optimizer, Problem, Rng, State, check_choice, em_map, has_m_step, kernels, row_cost

STEP_CYCLES = 2e8  # work in one step, after which the fit loop reports progress and Ctrl-C is seen


class Momentum(NamedTuple):
    point: Array
    previous: Array
    run: int
    past: list[float]


@dataclass(frozen=True)
class EM(Optimizer):
    """EM, with Nesterov's momentum unless `accelerate` is False. A step that would lose likelihood is retaken plain."""

    name = "em"
    accelerate: bool = True

    def __post_init__(self) -> None:
        check_choice("accelerate", self.accelerate, (True, False))

    def preference(self, problem: Problem) -> float:
        return 1

    def objections(self, problem: Problem) -> Iterator[str]:
        for family in problem.families:
            if not has_m_step(family, problem.rows.d):
                yield f"EM needs an M-step, which the {family.label} family lacks. Give it a `refit` method."

    def step(self, problem: Problem, state: State, rng: Rng, limit: int) -> State:
        rows = problem.rows
        iteration, point, model_at = em_map(state.model, rows)
        point, previous, run, past = state.memory or Momentum(point, point, 0, [])
        cycles = (rows.n + 4 * rows.d + 100) * row_cost(state.model.n_components, rows.d)
        limit = min(limit, int(STEP_CYCLES / cycles) + 1)
        point, previous, run, scores, gain = kernels.iterate(
            iteration, point, previous, run, past, limit, problem.tol, self.accelerate
        )
        trace = scores.tolist()
        return State(model_at(point), trace, gain, Momentum(point, previous, run, (past + trace)[-8:]))
