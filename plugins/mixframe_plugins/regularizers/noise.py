"""Training on noisy rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.api import Array, Model, Problem, Regularizer, Rng, check_choice, check_number

LADDER = (0.0, 0.15, 0.3, 0.45, 0.6, 0.8, 1.1)  # as shares of the components' own spread


@dataclass(frozen=True)
class Noise(Regularizer):
    """Adds fresh normal noise to the rows at every step.

    scale: its standard deviation in the data's units, one for all columns or one for each; None to cross-validate.
    closed_form: let families that can do so add its variance instead, which is quicker and has no sampling error.
    """

    name = "noise"
    scale: float | Sequence[float] | None = None
    closed_form: bool = True

    def __post_init__(self) -> None:
        check_choice("closed_form", self.closed_form, (True, False))
        if self.scale is not None:
            scales = tuple(check_number("scale", value) for value in np.ravel(self.scale).tolist())
            object.__setattr__(self, "scale", scales if np.ndim(self.scale) else scales[0])

    def objections(self, problem: Problem) -> Iterator[str]:
        real = problem.rows.schema.real
        if isinstance(self.scale, tuple) and (len(self.scale) > len(real) or real[len(self.scale) :].any()):
            yield "The noise's scale must be one number, or one for each of the table's columns."

    def _scales(self, d: int) -> Array:
        """A family's own columns may end with categories that the table lacks, which get no noise."""
        return np.pad(self.scale, (0, d - len(self.scale))) if isinstance(self.scale, tuple) else np.full(d, self.scale)

    @property
    def is_tuned(self) -> bool:
        return self.scale is not None

    def ladder(self, problem: Problem, pilot: Model) -> list[Self]:
        # Each column's conditional standard deviation, pooled so that narrow components count most.
        scales = np.concatenate([block.integrals.frame.scales for block in pilot.blocks])
        precisions = (np.linalg.inv(scales) ** 2).sum(axis=1)
        spread = (pilot.weights @ precisions) ** -0.5
        return [replace(self, scale=(share * spread).tolist()) for share in LADDER]

    def perturb(self, X: Array, rng: Rng) -> Array:
        return np.asarray(X + self._scales(X.shape[1]) * rng.standard_normal(X.shape))

    def blur(self, d: int) -> Array | None:
        return self._scales(d) ** 2 if self.closed_form else None
