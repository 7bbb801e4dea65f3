"""Finds the columns that end more sharply than a fitted mixture does, and folds its stray mass back inside them.

An amount that is never negative is the usual case. The change of variable touches only a layer beside the edge, where
the mass is made to rise as a power of the distance. The components stay as they were fitted.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.data.rows import Rows
from mixframe.distributions.mixture import FiniteMixture
from mixframe.distributions.routes import has_exact_marginals
from mixframe.distributions.stack import mixture_of
from mixframe.family.queries import Queries
from mixframe.transforms.edges import Edge, Edges

FEWEST_ROWS, FEWEST_POSITIVE = 30, 10  # fewer cannot show an edge, or that a column is never negative
# Mass is counted in rows. A fit that is right puts more than x beyond the last row with a chance of exp(-x).
STRAY, CERTAIN = 2, 6  # with more than the first a fold is tried, and with more than the second it is made
LEFT_OUTSIDE, LEFT_NEGATIVE = 0.5, 0.05  # the mass that a fold leaves beyond an edge, and below the zero of an amount
LAYERS = (4, 1, 0)  # the layers that are tried hold this many times the stray mass,
DEEPEST = 0.3  # and at most this share of the rows
SMOOTH_ROWS = 30  # the strength, in rows, of the prior that the density has no jump where a layer ends
KNOTS = 12  # for each factor of e in the mass. The density jumps by about one part in this many at each
FAR = 1e-4  # of a component's mass. Its tail is followed eight times as far as this quantile
EXACT_STEPS = 128  # of a discrete column, each of which gets its own mass
STAIRS = 8  # and as many beside a declared bound
TREAD = 0.05  # the half-width of the piece around each whole number that does so


def find_edges(model: FiniteMixture, rows: Rows) -> Edges:
    """The maps under which a mixture of these rows puts no more than about one row's mass beyond any sharp edge."""
    is_tractable = all(b.d == 1 or has_exact_marginals(b) or Queries(b.family).takes_holes for b in model.blocks)
    if not (is_tractable and (real := rows.schema.real).any()):
        return Edges()
    (X, w), box, edges = rows.summary.weighted(), model.support(), Edges()
    seen = ~np.isnan(X)
    # Beside an atom, only the components that own its other rows say anything of a column.
    if rows.summary.has_missing:
        owned = model.responsibilities(X).T * w @ seen
    else:
        owned = np.outer(model.weights, np.full(rows.d, w.sum()))
    distributions, counts, low = _Marginals(model, real), owned.sum(axis=0), rows.columns.low
    strays = np.array([distributions.cdf(low), 1 - distributions.cdf(rows.columns.high)])
    strays = (owned * strays).sum(axis=1) * (counts > FEWEST_ROWS - 0.5)
    if (is_positive := real & (low >= 0) & (counts > FEWEST_POSITIVE - 0.5)).any():
        strays[0, is_positive & ((owned * distributions.cdf(0 * low)).sum(axis=0) > 2 * LEFT_NEGATIVE)] = np.inf
    is_bounded = np.isfinite(box) & [column.step > 0 for column in rows.schema]
    suspect = ((strays > STRAY) & np.isinf(box) | is_bounded) & real

    def marginal(j: int) -> FiniteMixture:
        return mixture_of(model.marginal(np.array([j])).blocks, owned[:, j] / counts[j])

    for j in np.flatnonzero(suspect.any(axis=0)).tolist():
        own = seen[:, j] if rows.summary.has_missing else slice(None)
        knots: Array = np.empty((2, 0))
        for end in np.flatnonzero(suspect[:, j]).tolist():
            if is_bounded[end, j]:
                knots = _joined(knots, _stairs(marginal(j), box[:, j], end))
            else:
                side = _Side.of(rows, j, 1 - 2 * end, X[own], w[own])
                knots = _joined(knots, side.best_knots(model, marginal(j), distributions.reach[end, j]))
        edges = Edges([*edges, Edge(np.array([j]), *knots)]) if knots.size else edges
    return edges


class _Marginals:
    """Each component's distribution in each real column. Answers are (K, d), and zero in the other columns."""

    def __init__(self, model: FiniteMixture, real: Mask) -> None:
        self.real, self.distributions = real, model.by_component(real)

    def _by_column(self, answers: Array) -> Array:
        table = np.zeros((len(answers) // self.real.sum(), len(self.real)))
        table[:, self.real] = answers.reshape(len(table), -1)
        return table

    def cdf(self, x: Array) -> Array:
        return self._by_column(self.distributions.cdf(np.resize(x[self.real], self.distributions.size)))

    @functools.cached_property
    def reach(self) -> Array:
        """The lowest and highest of all their `FAR` quantiles, (2, d)."""
        low, high = (self._by_column(self.distributions.ppf(q)) for q in (FAR, 1 - FAR))
        return np.array([low.min(axis=0), high.max(axis=0)])


def _stairs(marginal: FiniteMixture, bounds: Array, end: int) -> Array:
    """Knots that make the density at each whole number its step's mass, beside a bound, where it is far from smooth."""
    if (count := int(min(STAIRS, (bounds[1] - bounds[0] - 1) / 2))) < 1:
        return np.empty((2, 0))

    def cdf(x: Array) -> Array:
        missing = np.full((len(x), 1), np.nan)
        return marginal.conditionals(missing, np.isnan(missing)).cdf(x)

    ends = bounds[end] + np.arange(count + 1.0) - end * count
    masses, centres = np.diff(cdf(ends)), ends[1:] - 0.5
    masses[end - 1] -= (1 - 2 * end) * _excess(cdf, ends[end - 1])
    slopes = np.clip(masses / (np.exp(marginal.logpdf(centres[:, None])) + 1e-300), 1e-3, 0.4 / TREAD)
    return np.sort([np.r_[ends, centres - TREAD * each, centres + TREAD * each] for each in (1, slopes)])


def _excess(cdf: Callable[[Array], Array], x: float) -> float:
    """By how much the densities at the whole numbers above x exceed their mass, by Euler and Maclaurin's formula.

    The last step that gets its own mass gives this up, so that all the probabilities still sum to one.
    """
    return float(np.diff(cdf(x + np.array([-0.5, 0, 0.5])), 2)[0]) / 6


def _joined(lower: Array, upper: Array) -> Array:
    """The knots of both sides, unless their layers overlap."""
    knots = np.hstack([lower, upper])
    return knots if (np.diff(knots) > 0).all() else lower


@dataclass(frozen=True)
class _Side:
    """One end of column j, turned by `sign` to be the lower. `order` sorts the rows X from that end, as w is."""

    j: int
    sign: int
    X: Array
    order: Labels
    w: Array
    values: Array
    edge: float
    is_discrete: bool
    is_zero: bool = False  # whether the edge is the zero of a column that is never negative

    @classmethod
    def of(cls, rows: Rows, j: int, sign: int, X: Array, w: Array) -> "_Side":
        order = np.argsort(sign * X[:, j])
        w, is_discrete = w[order], rows.schema[j].step > 0
        values, outer = sign * X[order, j], max(10, math.sqrt(w.sum()))
        inner = values[min(np.searchsorted(np.cumsum(w), outer), len(X) - 1)]
        step = 1 if is_discrete else rows.columns.step[j]
        if not rows.columns.rounded[j]:  # the gaps at this end may be far smaller than most
            step = np.min(values - values[0], where=values > values[0], initial=step)
        edge = values[0] - (0.5 if is_discrete else max(step, (inner - values[0]) / outer) / 2)
        return cls(j, sign, X, order, w, values, edge, is_discrete)

    @property
    def tolerated(self) -> float:
        """The mass beyond the edge, in rows, that needs no fold."""
        if self.is_zero:
            return 2 * LEFT_NEGATIVE
        return STRAY if self.w.sum() >= FEWEST_ROWS else np.inf

    def best_knots(self, model: FiniteMixture, marginal: FiniteMixture, farthest: float) -> Array:
        """Rows of x and z, for the layer under which the rows are likeliest; none if there is no need of one."""
        n, shares = self.w.sum(), np.cumsum(self.w) / self.w.sum()
        grid, cdf = self._tail(
            marginal, self.sign * farthest, self.values[np.searchsorted(shares, DEEPEST)] + self.is_discrete
        )
        stray = float(np.interp(self.edge, grid, cdf))
        if self.sign > 0 and self.values[0] >= 0 and not self.is_zero:
            zero = self.edge if self.values[0] == 0 else -0.5 * self.is_discrete
            # Zero is the edge, unless the rows end sharply so far above it that a fold there leaves little below it.
            if stray * n < self.tolerated or LEFT_OUTSIDE * np.interp(zero, grid, cdf) > LEFT_NEGATIVE * stray:
                own = replace(self, edge=zero, is_zero=True)
                return own.best_knots(model, marginal, farthest)
        if stray * n < self.tolerated:
            return np.empty((2, 0))
        ends = self.values[np.searchsorted(shares, np.minimum(np.array(LAYERS) * stray, DEEPEST))]
        before = np.r_[self.edge, self.values][np.searchsorted(self.values, ends)]
        ends = np.unique(ends + 0.5 if self.is_discrete else (before + ends) / 2)  # a file must hold no row's value
        left = (LEFT_NEGATIVE if self.is_zero else LEFT_OUTSIDE) / n
        trials = [knots for end in ends for knots in self._knots(end, grid, cdf, left)]
        if not (trials and (self.is_zero or stray * n > CERTAIN + math.log(model.d))):
            trials.insert(0, np.empty((2, 0)))  # a doubtful edge must raise the likelihood
        # Fresh rows will fall just outside, where a tight relation with another column is lost: let two stand for them.
        near, outside = self.values <= ends.max(), self.X[self.order[:1]]
        outside[0, self.j] = self.sign * (2 * self.edge - self.values[0])
        X, w = np.r_[self.X[self.order[near]], outside], np.r_[self.w[near], 2 * (not self.is_zero)]

        def likelihood(knots: Array) -> float:
            Z, log_jacobians = Edges([Edge(np.array([self.j]), *knots)] if knots.size else []).forward(X)
            return float(w @ (model.logpdf(Z) + log_jacobians))

        return max(trials, key=likelihood)

    def _tail(self, marginal: FiniteMixture, farthest: float, deepest: float) -> tuple[Array, Array]:
        """Points from far outside to the deepest layer's end, and the model's mass below each."""
        depth = deepest - self.edge
        beyond = np.geomspace(depth / 512, 8 * max(self.edge - farthest, depth), 512)
        grid = np.r_[self.edge - beyond[::-1], np.linspace(self.edge, deepest, 1024)]
        middles = self.sign * (grid[1:] + grid[:-1]) / 2
        return grid, np.r_[0, np.cumsum(np.exp(marginal.logpdf(middles[:, None])) * np.diff(grid))]

    def _knots(self, end: float, grid: Array, cdf: Array, outside: float) -> Iterator[Array]:
        """Those of the layer from the edge to `end`, unless rounding makes them no bijection."""
        depth, inside, total = end - self.edge, self.values < end, float(np.interp(end, grid, cdf))
        logs = self.w[inside] @ np.log((self.values[inside] - self.edge) / depth)
        last = np.searchsorted(grid, end).clip(1, len(grid) - 1)
        seamless = (cdf[last] - cdf[last - 1]) / (grid[last] - grid[last - 1]) * depth / total
        # By maximum likelihood, with some rows' worth of the power at which the density has no jump.
        power = float(np.clip((self.w[inside].sum() + SMOOTH_ROWS) / (SMOOTH_ROWS / max(seamless, 0.1) - logs), 0.5, 4))
        levels = np.geomspace(outside, total, math.ceil(KNOTS * math.log(total / outside)) + 1)
        places = np.linspace(0, 1, 2) if len(levels) < 3 else ((levels - outside) / (total - outside)).clip(0, 1)
        x = self.edge + depth * places ** (1 / power)
        if self.is_discrete:
            x = np.unique(np.r_[self.edge + np.arange(min(depth, EXACT_STEPS)), np.floor(x) + 0.5]).clip(self.edge, end)
        masses = outside + (total - outside) * ((x - self.edge) / depth) ** power
        if self.is_discrete:  # a short piece around each whole number makes the density there its step's mass
            centres = x[:-1][np.diff(x) == 1] + 0.5
            finer = np.unique(np.r_[x, centres - TREAD, centres + TREAD])
            x, masses = finer, np.interp(finer, x, masses)
            if depth <= EXACT_STEPS:
                masses[-3:-1] += TREAD * _excess(lambda x: np.interp(x, grid, cdf), end) * np.array([1, -1])
        knots = np.array([x, np.r_[np.interp(masses[:-1], cdf, grid), x[-1]]])
        if (np.diff(knots) > 0).all():
            yield knots if self.sign > 0 else -knots[:, ::-1]
