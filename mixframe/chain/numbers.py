"""The distribution of a number given other columns.

The base is a location-scale family on a latent axis. Its centre and its spread are each a linear model that trees
correct. More trees correct its shape, choice by choice. A last linear term tilts it, for `calibration` to set.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from mixframe._ext import kernels
from mixframe.chain.bins import Bins, along
from mixframe.chain.halving import Descent, choice_trees
from mixframe.chain.inputs import Design
from mixframe.chain.linear import Ridge, least_squares, log_linear
from mixframe.chain.trees import NO_TREES, Codes, Evidence, Trees, boosted, squashed
from mixframe.common.types import Array, Mask
from mixframe.data.sampling import spread_indices

COARSEST, FINEST = 1 / 40, 1 / 200  # shares of the base that the trees leave whole: within, and at its ends
NARROWEST, WIDEST = 1e-5, 1e3  # spreads, on a latent axis where the whole column's is one
ANCHORS = 2  # of the related columns, from which the trees see a cut's distance as well as its ratio
TAIL_ODDS = np.array([0.5, 1, 2, 3, 4, 6, 9, 13, 18, 24])  # of the base's knots, in logs, beyond the rows' quantiles


@dataclass(frozen=True, eq=False)
class NumberModel:
    """latent: the edges of the `bins` on the latent axis. shape: the base's standard quantiles, and their shares.

    centre, spread, tilt: coefficients. The second gives a logarithm, and the third shifts each quantile's log-odds.
    ratios: the usual size of the number over each related column's.
    """

    bins: Bins
    latent: Array
    shape: Array
    centre: Array
    centre_trees: Trees
    spread: Array
    spread_trees: Trees
    ratios: Array
    trees: Trees
    tilt: Array

    def given(self, design: Design, related: Array) -> "Numbers":
        """`related` has the cells of some other columns, as points of this one."""
        ends = self.latent[[0, -1]]
        linear = design.times(self.centre).clip(*ends)
        codes = np.vstack([design.codes, squashed(linear)])
        centres = (linear + self.centre_trees(codes)).clip(*ends)
        codes[-1] = squashed(centres)
        logs = (design.times(self.spread) + self.spread_trees(codes)).clip(*np.log([NARROWEST, WIDEST]))
        anchors = along(self.latent, self.bins.places(np.nan_to_num(related[:ANCHORS].ravel(), nan=-np.inf)))
        with np.errstate(all="ignore"):  # the kernel takes what is not finite as the lowest code
            factors = np.ascontiguousarray(2 / (self.ratios[:, None] * related))
        codes = np.vstack([codes, squashed(logs + 1)])
        return Numbers(
            self, centres, np.exp(logs), codes, anchors.reshape(-1, design.n), factors, design.times(self.tilt)
        )


@dataclass(frozen=True, eq=False)
class Numbers:
    """The distributions of some rows' numbers."""

    model: NumberModel
    centres: Array
    spreads: Array
    codes: Codes
    anchors: Array
    factors: Array
    tilts: Array

    @functools.cached_property
    def widths(self) -> Array:
        """Roughly each row's breadth, as a share of the range. A tilt is in proportion, as an exponential one is."""
        edges = self.model.bins.edges
        low, high = (np.interp(self.centres + k * self.spreads, self.model.latent, edges) for k in (-2.5, 2.5))
        return np.asarray((high - low) / (np.ptp(edges) or 1))

    @functools.cached_property
    def _odds(self) -> Array:
        return np.asarray(np.exp((self.tilts * self.widths).clip(-3, 3)))

    def descent(self, targets: Array, draws: bool, cuts: bool = False) -> Descent:
        model = self.model
        coarsest, finest = (COARSEST, FINEST) if len(model.trees.sizes) or cuts else (2, 2)  # only trees need cuts
        base = model.bins.edges, model.latent, model.bins.cells, model.shape, coarsest, finest
        halving = kernels.Halving(*base, self.centres, self.spreads, targets, draws)
        return Descent(halving, self.codes, self.anchors, self.factors)

    def _finished(self, targets: Array, draws: bool) -> "kernels.Halving":
        return self.descent(targets, draws).finished(lambda step: self.model.trees(step.codes))

    def quantiles(self, shares: Array) -> Array:
        """The point that each row draws, from a uniform number."""
        upper = shares * self._odds
        return self.model.bins.points(self._finished(upper / (upper + 1 - shares), True).places())

    def masses(self, points: Array) -> tuple[Array, Array, Mask]:
        """The probability of anything below each point; that of the point, or its density; and which of those it is."""
        bins, odds = self.model.bins, self._odds
        places = bins.places(points)
        below, own = self._finished(places, False).masses()
        at = places.astype(np.intp)
        is_mass = bins.cells[at] > 0
        start, end = (each + (1 - each) * odds for each in (below, below + own * is_mass))
        own *= odds / start / end / np.where(is_mass, 1, bins.widths[at]) * bins.holds(points)
        return np.where(points > bins.edges[-1], 1, below / start), own, is_mass


def matched_edges(centres: Array, noise: Callable[[Array], Array], masses: Array, w: Array) -> Array:
    """Those at which noise about these centres, given by its quantiles, would give each bin its mass."""
    count = int(np.clip(2**16, 4 * len(centres), 32 * len(centres)))
    draws = centres[spread_indices(len(centres), w, count, 0.3)] + noise((np.arange(count) * 2**0.5 + 0.5) % 1)
    return along(np.sort(draws), (np.r_[0, np.cumsum(masses)] * (count - 1)).clip(0, count - 1 - 1e-6))


def _matched(centres: Array, spread: float, masses: Array, w: Array) -> Array:
    """The same for logistic noise, on an axis of unit breadth."""
    edges, shares = matched_edges(centres, lambda u: spread * special.logit(u), masses, w), np.r_[0, np.cumsum(masses)]
    low, middle, high = np.interp([0.16, 0.5, 0.84], shares, edges)
    rising = 1e-6 * shares + 1e-11 * np.arange(len(edges))
    return np.asarray((edges - middle) / ((high - low) / 2 + 1e-3 * np.ptp(edges)) + rising)


def _scales(bins: Bins, masses: Array, n: int) -> list[Array]:
    """At the edges: the normal scores, the units and, of an amount, the logarithm."""
    edges, below = bins.edges, np.r_[0, np.cumsum(masses)]
    scales = [special.ndtri((below * n + 0.5) / (n + 1)), (edges - edges[0]) / (np.ptp(edges) or 1)]
    if edges[0] >= -0.5 * bins.is_whole and (edges > 0).sum() > 1:
        scales.append(np.log(edges.clip(edges[edges > 0][0] / 2)))
    return scales


def _latent_axis(design: Design, ridge: Ridge, bins: Bins, masses: Array, places: Array, w: Array) -> Array:
    """That on which a linear model gives the rows the highest likelihood.

    It starts from a scale. Where the inputs say much, it stays so; where they say little, it follows the bins' masses.
    """

    def fitted(curve: Array) -> tuple[Array, float]:
        z = along(curve, places)
        centres = design.times(ridge.step(design.sums(w * z)))
        return centres, float(w @ abs(z - centres) / w.sum()) / np.log(4) + 1e-9  # a logistic's scale

    def likelihood(latent: Array) -> float:
        return float(w @ np.log(np.diff(latent))[places.astype(np.intp)] / w.sum() - np.log(fitted(latent)[1]))

    return max((_matched(*fitted(scale), masses, w) for scale in _scales(bins, masses, design.n)), key=likelihood)


def _shape(residuals: Array, w: Array) -> Array:
    """Smoothed quantiles of the standard residuals, with tails that fall as a power of the distance."""
    n = len(residuals)
    reach = np.log(max(n, 24) / 6)  # the log-odds of the outermost, which have six rows beyond
    odds = np.sinh(np.linspace(-1.5, 1.5, 2 * int(n**0.25) + 1)) / np.sinh(1.5) * reach
    inner = np.quantile(residuals[spread_indices(n, w, n)], special.expit(odds)) + 0.02 * odds
    slopes = (inner[[2, -3]] - inner[[0, -1]]) / (odds[[2, -3]] - odds[[0, -1]])
    distances = np.r_[4 * np.expm1(TAIL_ODDS[:-1] / 4), 1e12]
    tail = special.expit(-reach - TAIL_ODDS)
    quantiles = np.r_[inner[0] - slopes[0] * distances[::-1], inner, inner[-1] + slopes[1] * distances]
    return np.array([quantiles, np.r_[tail[::-1], special.expit(odds), 1 - tail]])


def _usual_ratios(points: Array, related: Array) -> Array:
    ratios = [abs(points[known] / other[known]) for other in related for known in [abs(other) > 0]]
    medians = np.array([np.median(each) if len(each) else 1 for each in ratios])
    return medians.clip(1e-7, 6e4).astype(np.float16).astype(float)


def fit_numbers(
    design: Design, related: Array, points: Array, bins: Bins, masses: Array, evidence: Evidence
) -> NumberModel:
    w, held = evidence.w, evidence.held
    places = bins.places(points)
    # A point that has a probability covers a stretch of the latent axis. Spreads are measured from all over that.
    cells = bins.cells[places.astype(np.intp)]
    offsets = np.divide(np.random.default_rng(0).uniform(-0.499, 0.499, design.n), cells, out=0 * w, where=cells > 0)
    ridge = Ridge(design, w, (1 + design.terms**2 / w.sum()) / 100)
    latent = _latent_axis(design, ridge, bins, masses, places + offsets, w)
    z, spread_out, ends = along(latent, places), along(latent, places + offsets), latent[[0, -1]]

    sizes = abs(spread_out - design.times(ridge.step(design.sums(w * z)))) + NARROWEST
    ridge.set_prior(design.terms)
    spreads = np.exp(design.times(log_linear(design, sizes, ridge, w)).clip(-30, 30))
    spreads = spreads.clip(np.median(spreads) / 10)
    precisions = w / spreads / np.maximum(spreads, sizes / 2) * 2 / np.pi  # Huber's, for a mean absolute deviation
    centre = least_squares(design, z, precisions, evidence.firmest)
    linear = design.times(centre).clip(*ends)
    codes, precisions = np.vstack([design.codes, squashed(linear)]), precisions * w.sum() / precisions.sum()
    centre_trees = boosted("centre", codes, z, linear, evidence._replace(w=precisions))
    centres = (linear + centre_trees(codes)).clip(*ends)
    gains = np.log((abs(spread_out - centres) + NARROWEST) / (abs(spread_out - linear) + NARROWEST))
    if w[held] @ gains[held] > 0:  # a better mean can blur a distribution that has several modes
        centre_trees, centres = NO_TREES, linear
    codes[-1] = squashed(centres)

    # The trees' own rows lie nearer to their centres than fresh ones do, so each kind of row has its own scale.
    residuals, narrowing = spread_out - centres, np.ones(design.n)
    if len(centre_trees.sizes):
        excess = gains[~held].mean() - gains[held].mean() + 0.5 * gains[held].std() / np.sqrt(held.sum())
        narrowing[~held] = np.exp(min(excess, 0))
    sizes = abs(residuals) / narrowing + NARROWEST
    spread = log_linear(design, sizes, ridge, w)
    spread_trees = boosted("spread", codes, sizes, design.times(spread).clip(-30, 30), evidence)

    ratios = _usual_ratios(points, related)
    model = NumberModel(bins, latent, latent, centre, centre_trees, spread, spread_trees, ratios, NO_TREES, 0 * centre)
    rows = model.given(design, related)
    spreads = rows.spreads * narrowing
    model = replace(model, shape=_shape(residuals / spreads, w))
    choices = replace(rows, model=model, spreads=spreads).descent(places, False, cuts=True).choices()
    return replace(model, trees=choice_trees(choices, places, evidence))
