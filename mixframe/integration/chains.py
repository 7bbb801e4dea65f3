"""Metropolis-Hastings chains on a target, started where importance sampling says that its mass is."""

import math
from typing import NamedTuple

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Rng
from mixframe.common.workers import seeded_map
from mixframe.errors import Breakdown
from mixframe.integration.contract import Target
from mixframe.integration.estimate import log_terms, normalised
from mixframe.integration.modes import Modes
from mixframe.integration.proposal import proposal_nodes

BATCH = 2048  # chains that run together when drawing
FIRST_STEP = 1.3  # times 1 / sqrt(d): the logistic step with the spread of the optimal normal one, 2.38
BURN_IN, BURN_IN_PER_COLUMN = 32, 4  # steps, enough to decorrelate chains that start from one node
NODES_PER_CHAIN, NODES_PER_COLUMN = 8, 256  # the fewest importance nodes to choose starts from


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
    nodes = proposal_nodes(target, _pool_size(target, count), rng)
    starts = _resampled(nodes.points, log_terms(target, nodes), count, rng)
    return _run(target, starts, rng, length, burn_in, thin, step)


def _pool_size(target: Target, count: int) -> int:
    return max(NODES_PER_CHAIN * count, NODES_PER_COLUMN * target.d)


def _resampled(points: Array, terms: Array, count: int, rng: Rng) -> Array:
    if not terms.max() > -np.inf:
        raise Breakdown("No point with any density was found to start a chain from. Give the family a `frame`.")
    return points[rng.choice(len(terms), count, p=normalised(terms))]


def _run(target: Target, starts: Array, rng: Rng, length: int, burn_in: int, thin: int, step: float | None) -> Chains:
    density = target.compiled() if target.compiled else kernels.PythonDensity(target.log_density, target.d)
    scale = np.ascontiguousarray(target.scale) if step is None else np.eye(target.d)
    size = step or FIRST_STEP / math.sqrt(target.d)
    return Chains(*kernels.metropolis(density, starts, scale, size, step is None, burn_in, length, thin, rng))


def draw(modes: Modes, n: int, rng: Rng) -> Array:
    """n draws, each the end of a chain of its own. Chains seldom change their mode, so starts are drawn by mass."""
    target = modes.frames[0]

    def batch(first: int, generator: Rng) -> Array:
        count = min(BATCH, n - first)
        starts = _resampled(*modes.weighted_points(_pool_size(target, count), generator), count, generator)
        if target.discrete:  # anywhere in its cell, as a chain that has settled is
            starts = starts + generator.uniform(-0.5, 0.5, starts.shape)
        ends = _run(target, starts, generator, 1, BURN_IN + BURN_IN_PER_COLUMN * target.d, 1, None).points[0]
        return np.asarray(np.rint(ends) + 0 if target.discrete else ends)

    return np.concatenate([np.empty((0, target.d)), *seeded_map(batch, range(0, n, BATCH), rng)])
