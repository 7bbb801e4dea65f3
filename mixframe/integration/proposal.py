"""The importance proposal for a target: mostly a t with 4 degrees of freedom, and an eighth of a wider one.

Each axis is skewed as the target is, by t -> t + skew * (sqrt(4 + t^2) - its mean). Over many skewed axes a symmetric
density would put almost no nodes where the mass is.
"""

import functools
import math

import numpy as np

from mixframe._ext import kernels
from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Rng
from mixframe.integration.contract import Nodes, Target

WIDE_SHARE, WIDE_SCALE = 1 / 8, 4.0
LEAN_MEAN = 2.22  # the mean of sqrt(4 + t^2), roughly
BITS = 30  # of a Sobol coordinate
QUANTILE_DEGREE = 28  # of the polynomial that gives normal quantiles, to 1e-8


def _standard_log_density(squares: Array, d: int) -> Array:
    """At points of these squared lengths."""
    constant = math.lgamma(2 + d / 2) - d / 2 * math.log(4 * math.pi)
    narrow = math.log1p(-WIDE_SHARE) - (2 + d / 2) * np.log1p(squares / 4)
    wide = math.log(WIDE_SHARE) - d * math.log(WIDE_SCALE) - (2 + d / 2) * np.log1p(squares / (4 * WIDE_SCALE**2))
    return np.asarray(constant + log_sum_exp(np.array([narrow, wide]), axis=0))  # `logaddexp` takes thrice as long


@functools.cache
def _quantile_series() -> tuple[Array, float]:
    """Normal quantiles in the form that `kernels.SobolProposal` takes, which has no branch."""
    from scipy import special

    chebyshev, reach = np.polynomial.chebyshev, math.sqrt((BITS - 1) * math.log(2))
    x = chebyshev.chebpts1(QUANTILE_DEGREE + 1)
    centred = np.sqrt(-np.expm1(-(((x + 1) * reach / 2) ** 2)))
    ratios = math.sqrt(2) * special.erfinv(centred) / centred
    return np.asarray(chebyshev.cheb2poly(chebyshev.chebfit(x, ratios, QUANTILE_DEGREE)), dtype=np.float64), reach


@functools.lru_cache(128)
def _net(d: int, power: int) -> kernels.SobolProposal:
    """2**power scrambled Sobol points. A random shift of their digits makes each set unbiased and independent."""
    from scipy import stats

    engine = stats.qmc.Sobol(d + 3, bits=BITS, rng=0)
    points = [engine.random(1)[0]]
    for bit in range(power):  # points come in the order of a Gray code, so these differ from the first by one direction
        points.append(engine.fast_forward(2**bit - 1).random(1)[0])
    digits = (np.transpose(points) * 2**BITS).astype(np.int32, order="C")
    return kernels.SobolProposal(digits[:, 1:] ^ digits[:, :1], *_quantile_series(), WIDE_SHARE, WIDE_SCALE, LEAN_MEAN)


def log_proposal(target: Target, X: Array) -> Array:
    """The proposal's log-density at any points."""
    Z = np.linalg.inv(target.scale) @ (np.ascontiguousarray(X.T) - target.centre[:, None])  # NumPy likes long rows
    log_stretch: Array | float = 0.0
    if target.skew is not None:
        skew = target.skew[:, None]
        Z = Z + LEAN_MEAN * skew
        Z = (Z - skew * np.sqrt(Z * Z + 4 * (1 - skew**2))) / (1 - skew**2)
        log_stretch = np.log((1 + skew * Z / np.sqrt(4 + Z * Z)).prod(axis=0))
    return _standard_log_density(np.einsum("ij,ij->j", Z, Z), target.d) - log_stretch - target.log_volume


def proposal_nodes(target: Target, size: float, rng: Rng) -> Nodes:
    """Importance nodes; their number is `size` rounded up to a power of two."""
    net = _net(target.d, max(math.ceil(math.log2(size)), 3))
    skew = None if target.skew is None else np.ascontiguousarray(target.skew, float)
    centre, scale = np.asarray(target.centre, float), np.asarray(target.scale, float)
    return Nodes(*net.nodes(rng.random(target.d + 3), centre, scale, skew, target.log_volume))
