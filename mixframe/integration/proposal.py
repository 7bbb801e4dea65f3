"""A known density that covers a target: mostly a t with 4 degrees of freedom, and an eighth of a wider one.

Each axis leans as the target does, by t -> t + skew * (sqrt(4 + t^2) - its mean). Over many skewed axes a symmetric
density would put almost no nodes where the mass is.
"""

import functools
import math

import numpy as np

from mixframe.integration.contract import Nodes, Target
from mixframe.table.arguments import split
from mixframe.table.types import Array, Rng

WIDE_SHARE, WIDE_SCALE = 1 / 8, 4.0
LEAN_MEAN = 2.22  # the mean of sqrt(4 + t^2), roughly
POOL = 2**15  # the stored points


def _standard_log_density(squares: Array, d: int) -> Array:
    """At points of these squared lengths."""
    constant = math.lgamma(2 + d / 2) - d / 2 * math.log(4 * math.pi)
    narrow = math.log1p(-WIDE_SHARE) - (2 + d / 2) * np.log1p(squares / 4)
    wide = math.log(WIDE_SHARE) - d * math.log(WIDE_SCALE) - (2 + d / 2) * np.log1p(squares / (4 * WIDE_SCALE**2))
    return np.asarray(constant + np.logaddexp(narrow, wide))


def _standard_points(size: int, d: int, rng: Rng) -> tuple[Array, Array]:
    """Scrambled Sobol points, mapped to the standard proposal, and its log-density there."""
    from scipy import special, stats

    if not isinstance(rng.bit_generator.seed_seq, np.random.SeedSequence):  # Sobol spawns its own from that
        (rng,) = split(rng, 1)
    cube = stats.qmc.Sobol(d + 3, rng=rng).random(size) + 2.0**-31
    # Minus twice the log of two uniforms' product is chi-squared with 4 degrees of freedom.
    radius = np.where(cube[:, 0] < WIDE_SHARE, WIDE_SCALE, 1) * np.sqrt(-2 / np.log(cube[:, 1] * cube[:, 2]))
    Z = special.ndtri(cube[:, 3:]) * radius[:, None]
    return Z, _standard_log_density(np.einsum("ij,ij->i", Z, Z), d)


@functools.lru_cache(8)
def _pool(d: int) -> tuple[Array, Array]:
    Z, log_density = _standard_points(POOL, d, np.random.default_rng(0))
    return np.asfortranarray(Z), log_density


def log_proposal(target: Target, X: Array) -> Array:
    """The proposal's log-density at any points."""
    Z = (X - target.centre) @ np.linalg.inv(target.scale).T
    log_stretch: Array | float = 0.0
    if (skew := target.skew) is not None:
        Z = Z + LEAN_MEAN * skew
        Z = (Z - skew * np.sqrt(Z * Z + 4 * (1 - skew**2))) / (1 - skew**2)
        log_stretch = _lean(Z, skew)[1]
    return _standard_log_density(np.einsum("ij,ij->i", Z, Z), target.d) - log_stretch - target.log_volume


def _lean(Z: Array, skew: Array) -> tuple[Array, Array]:
    """The leaning points, and the log of the Jacobian."""
    columns, lean = np.ascontiguousarray(Z.T), skew[:, None]
    root = np.sqrt(4 + columns * columns)
    return (columns + lean * (root - LEAN_MEAN)).T, np.log((1 + lean * columns / root).prod(axis=0))


def proposal_nodes(target: Target, size: float, rng: Rng) -> Nodes:
    """Importance nodes; their number is `size` rounded up to a power of two."""
    count = 2 ** max(math.ceil(math.log2(size)), 3)
    if count > POOL // 4:
        Z, log_density = _standard_points(count, target.d, rng)
    else:  # scrambling afresh would cost more than a training step: swap and flip the axes of stored points
        first = count * int(rng.integers(POOL // count))
        Z, log_density = (values[first : first + count] for values in _pool(target.d))
        Z = (Z.T[rng.permutation(target.d)] * np.where(rng.random((target.d, 1)) < 0.5, -1, 1)).T
    log_weights = (target.log_volume - math.log(count)) - log_density
    if target.skew is not None:
        Z, log_stretch = _lean(Z, target.skew)
        log_weights += log_stretch
    return Nodes((target.scale @ Z.T + target.centre[:, None]).T, log_weights)
