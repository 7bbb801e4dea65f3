"""Metropolis-Hastings chains on a target, started where importance sampling says that its mass is."""

import math
from typing import NamedTuple

import numpy as np

from mixframe._ext import kernels
from mixframe.contracts.integrator import Target
from mixframe.data.types import Array, Rng
from mixframe.data.workers import seeded_map
from mixframe.integration.estimate import log_terms, shares
from mixframe.integration.proposal import proposal_nodes

BATCH = 2048  # chains that run together when drawing


class Chains(NamedTuple):
    """Draws (length, chains, d), their log-densities, the acceptance rate and the step after the burn-in."""

    points: Array
    log_densities: Array
    acceptance: float
    step: float


def run_chains(
    target: Target, rng: Rng, count: int, length: int, burn_in: int, thin: int = 1, step: float | None = None
) -> Chains:
    """`step` is the logistic proposal's scale in the data's units. None follows the target's shape, and adapts."""
    nodes = proposal_nodes(target, max(8 * count, 256 * target.d), rng)
    terms = log_terms(target, nodes)
    if not terms.max() > -np.inf:
        raise ValueError("No point with any density was found to start a chain from. Give the family a `frame`.")
    starts = nodes.points[rng.choice(len(terms), count, p=shares(terms))]
    density = target.compiled() if target.compiled else kernels.PythonDensity(target.log_density, target.d)
    scale = np.ascontiguousarray(target.scale) if step is None else np.eye(target.d)
    size = step or 1.3 / math.sqrt(target.d)
    return Chains(*kernels.metropolis(density, starts, scale, size, step is None, burn_in, length, thin, rng))


def draw(target: Target, n: int, rng: Rng) -> Array:
    """n draws, each the end of a chain of its own."""

    def batch(first: int, generator: Rng) -> Array:
        return np.asarray(run_chains(target, generator, min(BATCH, n - first), 1, 32 + 4 * target.d).points[0])

    return np.concatenate([np.empty((0, target.d)), *seeded_map(batch, range(0, n, BATCH), rng)])
