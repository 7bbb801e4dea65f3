"""An integrator that wastes no node outside a component's support."""

import math
from dataclasses import dataclass

import numpy as np

from mixframe.api import Integrator, Nodes, check_count


@dataclass(frozen=True)
class Lattice(Integrator):
    """`size` points of a randomly shifted Kronecker sequence, mapped to a t with 2 degrees of freedom on each axis.

    Where the target has a box, each t is cut off at its edges. The integrand then has no jump, which is what slows
    quasi-random points down. It suits up to about five columns.
    """

    name = "lattice"
    size: int = 1024

    def __post_init__(self):
        check_count("size", self.size, 8)

    def nodes(self, target, rng, effort=1, progress=None):
        count, scale, ends = math.ceil(self.size * effort), target.scale, np.array([[0], [1]])
        if target.box is not None:  # lay the axes along the box
            scale = np.diag(np.linalg.norm(scale, axis=1))
            edges = np.clip((target.box - target.centre) / scale.diagonal(), -1e8, 1e8)
            ends = 0.5 + edges / (2 * np.sqrt(2 + edges**2))
        U = (np.arange(count)[:, None] * _strides(target.d) + rng.random(target.d)) % 1
        U = 1 - abs(2 * U - 1)  # folding makes the integrand periodic
        P = np.clip(ends[0] + U * (ends[1] - ends[0]), 1e-15, 1 - 1e-15)
        Z = (2 * P - 1) / np.sqrt(2 * P * (1 - P))
        log_stretch = (1.5 * np.log(2 + Z**2) + np.log(ends[1] - ends[0])).sum(axis=1)
        return Nodes(target.centre + Z @ scale.T, log_stretch + np.linalg.slogdet(scale)[1] - math.log(count))


def _strides(d):
    """Powers of the root of x^(d + 1) = x + 1, which is the golden ratio for d = 1."""
    root = 2.0
    for _ in range(40):
        root = (1 + root) ** (1 / (d + 1))
    return root ** -np.arange(1, d + 1)
