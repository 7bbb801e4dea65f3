"""The contract of an integrator."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from mixframe._ext import kernels
from mixframe.common.types import Array, Rng
from mixframe.plugin.base import Plugin


@dataclass(frozen=True, eq=False)
class Target:
    """A function to integrate or to draw from, given by its logarithm.

    log_density: maps (m, d) points to (m,) values, and to minus infinity outside the support.
    centre, scale: most of the mass lies at centre + scale @ z for z of about unit size.
    box: the lowest and highest corner of the support, (2, d), which may hold infinities; None for all of space.
    compiled: makes a copy of `log_density` that compiled chains can call.
    skew: the skew of the mass along each axis of z, between -1 and 1, if that is known.
    discrete: whether it has probabilities at whole numbers. `log_density` gives any point that of the nearest one.
    """

    log_density: Callable[[Array], Array]
    centre: Array
    scale: Array
    box: Array | None = None
    compiled: Callable[[], kernels.Density] | None = None
    skew: Array | None = None
    discrete: bool = False

    @classmethod
    def around(
        cls,
        log_density: Callable[[Array], Array],
        centre: ArrayLike,
        spread: ArrayLike = 1,
        box: ArrayLike | None = None,
    ) -> Self:
        """A target from a guess at its centre and at its spread in each column."""
        middle = np.array(centre, dtype=float, ndmin=1)
        corners = None if box is None else np.array(box, dtype=float).reshape(2, len(middle))
        return cls(log_density, middle, np.eye(len(middle)) * np.asarray(spread, dtype=float), corners)

    @property
    def d(self) -> int:
        """The number of columns."""
        return len(self.centre)

    @functools.cached_property
    def log_volume(self) -> float:
        """The log of the scale's determinant."""
        return float(np.linalg.slogdet(self.scale)[1])


@dataclass(frozen=True, eq=False)
class Nodes:
    """Points (m, d) such that sum(exp(log_weights) * f(points)) estimates the integral of any f like the target."""

    points: Array
    log_weights: Array
    diagnostics: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Integrator(Plugin, ABC):
    """Supplies weighted nodes. The core turns them into normalisers, gradients and errors."""

    kind: ClassVar[str] = "integrator"
    epochs = 0  # for one that follows `progress`: the iterations that it spans, before which a fit does not stop

    @abstractmethod
    def nodes(self, target: Target, rng: Rng, effort: float = 1, progress: float | None = None) -> Nodes:
        """Nodes that are random enough for the spread between calls to show their error.

        `effort` multiplies their number, 1 being enough for one gradient step; it may be a fraction. `progress`
        runs from 0 to 1 during training, and is None when the integral itself is wanted.
        """

    def preference(self, d: int) -> float | None:
        """How well it suits d dimensions. "auto" takes the highest, and never one that answers None."""
        return None
