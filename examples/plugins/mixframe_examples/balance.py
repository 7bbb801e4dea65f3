"""A regularizer for clusters of similar size."""

from dataclasses import dataclass, replace

import numpy as np

from mixframe.api import Regularizer, Simplex, Slope, check_number


@dataclass(frozen=True)
class Balance(Regularizer):
    """Charges each row `strength` times the divergence of the weights from equal ones. None cross-validates it.

    At strength 1, each weight ends up halfway between its share of the rows and 1 / K.
    """

    name = "balance"
    strength: float | None = 1.0

    def __post_init__(self):
        if self.strength is not None:
            check_number("strength", self.strength)

    @property
    def is_tuned(self):
        return self.strength is not None

    def ladder(self, problem, pilot):
        return [replace(self, strength=strength) for strength in (0, 0.03, 0.3, 3)]

    def penalty(self, model, situation):
        return -self.strength * situation.total * np.log(model.n_components * model.weights).mean()

    def slope(self, model, situation):
        by_weights = -self.strength * situation.total / (model.n_components * model.weights)
        gradient = np.zeros(len(model.flatten()))
        gradient[: model.n_components] = Simplex().pull(model.weights, by_weights)
        return Slope(self.penalty(model, situation), gradient)
