"""The contract of an optimizer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from mixframe.common.types import Rng
from mixframe.fit.problem import Problem
from mixframe.model.model import Model
from mixframe.plugin.base import Plugin, optional


@dataclass(frozen=True)
class State:
    """Where an optimizer stands.

    model: the best model so far.
    scores: the objective per row after each iteration of the last step. The last one ranks restarts.
    gain: what an iteration gains now, per row. The fit has converged once that is below the tolerance.
    memory: whatever else the optimizer needs for its next step.
    is_cut_short: whether a limit of the optimizer's own ended work that was still gaining. It has then not converged.
    """

    model: Model
    scores: Sequence[float] = ()
    gain: float = math.inf
    memory: Any = None
    is_cut_short: bool = False

    @property
    def score(self) -> float:
        """The last score, or minus infinity before the first."""
        return float(self.scores[-1]) if len(self.scores) else -math.inf


@dataclass(frozen=True)
class Optimizer(Plugin, ABC):
    """Two pure functions. Restarts, stopping, history and progress belong to the fit loop.

    The objective is the weighted log-likelihood plus `Model.log_prior`, less the penalties and, for a search, the
    cost of the parameters. An optimizer must honour a problem's penalties, perturbations and holds, or object to them.
    """

    kind: ClassVar[str] = "optimizer"
    searches = False  # if True, it chooses the number of components, and ranks by any regularizer

    def preference(self, problem: Problem) -> float | None:
        """How well it suits the problem. "auto" takes the highest, and never one that answers None."""
        return None

    def around(self, local: "Optimizer") -> "Optimizer":
        """For a search: the same, with this optimizer improving its candidates."""
        raise NotImplementedError

    def uses_m_step(self, problem: Problem) -> bool:
        """Whether it would fit by the families' own M-steps, which can then take noise in closed form."""
        return False

    def start(self, problem: Problem, model: Model, rng: Rng) -> State:
        """The state before the first step."""
        return State(model)

    @optional()
    def resume(self, problem: Problem, state: State, rng: Rng) -> State:
        """For one whose state lives on in a stream: that state, ready for one more step on new rows."""
        raise NotImplementedError

    @abstractmethod
    def step(self, problem: Problem, state: State, rng: Rng, limit: int) -> State:
        """Make at least one iteration and at most `limit`, and return within about a second. `state` stays as it is."""
