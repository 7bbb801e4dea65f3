"""The nodes of a grid along one column, which reach into its tails and approach its edges without touching them."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from mixframe.common.types import Array
from mixframe.integration.contract import Nodes, Target

REACH = 0.65  # sinh's argument runs to this times sqrt(nodes), which balances lost tails against coarse steps
MOST_REACH = 14  # sinh(14) is 600,000 scales
NEAREST = 1e-100  # in scales, the closest that a node comes to an edge at zero


def _unconstrain(x: Array, low: Array, high: Array) -> Array:
    """The log of the distance from an edge, or the logit between two. A pole on the edge becomes a decaying tail."""
    if (free := np.isinf(low) & np.isinf(high)).all():
        return x
    with np.errstate(divide="ignore", invalid="ignore"):
        above, below = np.log(np.maximum(x - low, 0)), np.log(np.maximum(high - x, 0))
    return np.where(free, x, np.where(np.isinf(low), 0, above) - np.where(np.isinf(high), 0, below))


def _constrain(y: Array, low: Array, high: Array) -> Array:
    """The inverse of `_unconstrain`."""
    if (free := np.isinf(low) & np.isinf(high)).all():
        return y
    with np.errstate(over="ignore", invalid="ignore"):
        between = np.isfinite(high - low)
        from_low = np.where(between, y < 0, np.isfinite(low))
        gap = np.exp(np.where(from_low, y, -y))
        gap *= np.where(between, (high - low) / (1 + gap), 1)
        return np.where(free, y, np.where(from_low, low + gap, high - gap))


def _derivative(x: Array, low: Array, high: Array) -> Array:
    """The derivative of `_unconstrain`."""
    free = np.isinf(low) & np.isinf(high)
    return np.ones_like(x) if free.all() else 1 / (x - low) + 1 / (high - x) + free


class Axes(NamedTuple):
    """On each axis, node i lies at centre + scale * sinh(first + i * step), in the coordinate of `_unconstrain`."""

    low: Array
    high: Array
    centre: Array
    scale: Array
    first: Array
    step: Array

    @classmethod
    def around(cls, centres: Array, scales: Array, box: Array | None, size: int) -> Self:
        """Axes of `size` nodes, for mass near these centres and inside the box."""
        low, high = (-np.inf, np.inf) if box is None else box
        low, high, centres, scales = np.broadcast_arrays(low, high, centres, scales)
        scales = np.minimum(scales, (high - low) / 2)
        centres = np.clip(centres, low + scales, high - scales)
        far, reach = math.sinh(MOST_REACH) * scales, min(REACH * math.sqrt(size), MOST_REACH)
        # An edge that no node can reach is ignored, since measuring from it would only lose digits.
        low, high = np.where(low < centres - far, -np.inf, low), np.where(high > centres + far, np.inf, high)
        centre, scale = _unconstrain(centres, low, high), scales * _derivative(centres, low, high)
        gaps = np.maximum(4 * np.spacing(abs(np.nan_to_num([low, high], posinf=0, neginf=0))), NEAREST * scales)
        ends = np.array([np.maximum(low + gaps[0], centres - far), np.minimum(high - gaps[1], centres + far)])
        first, last = np.clip(np.arcsinh((_unconstrain(ends, low, high) - centre) / scale), -reach, reach)
        return cls(low, high, centre, scale, first, np.maximum(last - first, 1e-300) / (size - 1))

    def values(self, places: Array) -> Array:
        """The points at fractional node numbers."""
        return _constrain(self.centre + self.scale * np.sinh(self.first + places * self.step), self.low, self.high)

    def places(self, x: Array) -> Array:
        """The inverse of `values`."""
        return (np.arcsinh((_unconstrain(x, self.low, self.high) - self.centre) / self.scale) - self.first) / self.step

    def nodes(self, size: int) -> tuple[Array, Array]:
        """The points and the logs of their weights, (..., size)."""
        axes, places = Axes(*(field[..., None] for field in self)), np.arange(float(size))
        x, widths = axes.values(places), axes.scale * axes.step * np.cosh(axes.first + places * axes.step)
        return x, np.log(widths / _derivative(x, axes.low, axes.high))


def unconstrained(target: Target) -> tuple[Target, Callable[[Nodes], Nodes]]:
    """A bounded target in the coordinates of `_unconstrain`, and the function that takes nodes back from those.

    There it has no jump or pole at an edge, either of which would spoil an integrator's accuracy.
    """
    spreads = np.linalg.norm(target.scale, axis=1)
    axes, far = Axes.around(target.centre, spreads, target.box, 2), math.sinh(2 * MOST_REACH) * spreads

    def back(nodes: Nodes) -> Nodes:
        X = _constrain(nodes.points, axes.low, axes.high)
        inside = ((axes.low + np.finfo(float).tiny < X) & (axes.high > X) & (abs(X - target.centre) < far)).all(axis=1)
        X = np.where(inside[:, None], X, _constrain(axes.centre, axes.low, axes.high))
        log_weights = nodes.log_weights - np.log(_derivative(X, axes.low, axes.high)).sum(axis=1)
        return Nodes(X, np.where(inside, log_weights, -np.inf))

    def log_density(Y: Array) -> Array:
        nodes = back(Nodes(Y, np.zeros(len(Y))))
        return target.log_density(nodes.points) + nodes.log_weights

    return Target(log_density, axes.centre, np.diag(axes.scale)), back
