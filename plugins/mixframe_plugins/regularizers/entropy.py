"""The entropy criterion Q."""

from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Model, Regularizer, Situation, Slope, check_choice, check_number
from mixframe.api.toolkit import responsibilities


@dataclass(frozen=True)
class Entropy(Regularizer):
    """Q = mean log-likelihood + strength * entropy. With `absolute`, the best model is the one with Q nearest zero.

    At full strength Q has no maximum, so it can only rank candidates that a local step has pulled towards the rows.
    """

    name = "entropy"
    strength: float = 1.0
    absolute: bool = False

    def __post_init__(self) -> None:
        check_number("strength", self.strength, 0, 1)
        check_choice("absolute", self.absolute, (True, False))

    @property
    def ranks_structure(self) -> bool:  # type: ignore[override]
        return self.strength == 1

    @property
    def can_be_climbed(self) -> bool:
        return self.strength < 1 and not self.absolute

    def wants_nodes(self, model: Model) -> bool:
        return True

    def _terms(self, model: Model, situation: Situation) -> tuple[Array, Array, Array]:
        """The nodes, their normalised weights, and their log-densities."""
        assert situation.nodes is not None
        values = np.maximum(model.logpdf(situation.nodes.points), -1e300)
        weights = np.exp(situation.nodes.log_weights + values)
        return situation.nodes.points, weights / weights.sum(), values

    def penalty(self, model: Model, situation: Situation) -> float:
        _, weights, values = self._terms(model, situation)
        reward = -self.strength * situation.total * float(weights @ values)
        return situation.likelihood + abs(situation.likelihood + reward) if self.absolute else -reward

    def slope(self, model: Model, situation: Situation) -> Slope:
        points, weights, values = self._terms(model, situation)
        mean, size = float(weights @ values), self.strength * situation.total
        return Slope(
            size * mean, points=points, R=responsibilities(model, points, size * weights * (values - mean + 1))
        )
