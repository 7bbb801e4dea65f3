"""The trapezoid rule on a grid that stretches into the tails."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mixframe.api import Integrator, Nodes, Problem, Rng, Target, check_count

PER_AXIS = {1: 96, 2: 40, 3: 20}
TOO_MANY = (
    "A quadrature grid grows exponentially with the columns, and takes at most {}; there are {}. "
    'Use integrator="sobol".'
)


@dataclass(frozen=True)
class Quadrature(Integrator):
    """Nodes at centre + scale * sinh(t) for evenly spaced t, `size` to an axis, in up to three dimensions.

    The error falls exponentially with their number. The grid is shifted at random, which makes it unbiased.
    """

    name = "quadrature"
    size: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None:
            check_count("size", self.size, 8, 4096)

    def preference(self, d: int) -> float | None:
        return 2 if d == 1 else None

    def objections(self, problem: Problem) -> Iterator[str]:
        if problem.rows.d not in PER_AXIS:
            yield TOO_MANY.format(max(PER_AXIS), problem.rows.d)

    def nodes(self, target: Target, rng: Rng, effort: float = 1, progress: float | None = None) -> Nodes:
        d = target.d
        if d not in PER_AXIS:
            raise ValueError(TOO_MANY.format(max(PER_AXIS), d))
        count = math.ceil(min((self.size or PER_AXIS[d]) * effort ** (1 / d), 2 ** (21 / d)))
        reach = np.full((2, d), min(0.7 * math.sqrt(count), 12)) * [[-1], [1]]
        scale, log_volume = target.scale, target.log_volume
        if target.box is not None:  # lay the grid along the box, and end it there
            scale = np.diag(np.linalg.norm(scale, axis=1))
            log_volume = np.log(scale.diagonal()).sum()
            edges = np.arcsinh((target.box - target.centre) / scale.diagonal())
            reach = np.clip(edges, np.minimum(reach[0], edges[1] - 1), np.maximum(reach[1], edges[0] + 1))
        spacing = (reach[1] - reach[0]) / count
        t = reach[0] + (np.arange(count)[:, None] + rng.random(d)) * spacing
        Z = np.sinh(t)[np.indices((count,) * d).reshape(d, -1).T, np.arange(d)]
        log_weights = functools.reduce(np.add.outer, np.log(np.cosh(t) * spacing).T).ravel()
        return Nodes(target.centre + Z @ scale.T, log_weights + log_volume)
