"""Finds the columns that end more sharply than a fitted mixture does, and folds its stray mass back inside them.

An amount that is never negative is the usual case, and its zero is always an edge. The change of variable touches only
a layer beside the edge, where the mass is made to rise as a power of the distance. The components stay as fitted.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixframe.common.types import Array, Labels, Mask
from mixframe.data.rows import Rows
from mixframe.distributions.mixture import FiniteMixture
from mixframe.distributions.routes import has_exact_marginals, holder
from mixframe.distributions.stack import mixture_of
from mixframe.family.queries import Queries
from mixframe.schema.schema import Column, Schema
from mixframe.transforms.edges import Edge, Edges

FEWEST_ROWS, FEWEST_POSITIVE = 10, 5  # fewer cannot show an edge, or that a column is never negative
NEGATIVE = 1e-5  # the most probability of a negative value in a column that has none. A fold leaves a tenth of it
# Mass is counted in rows. A fit that is right puts about one row's mass beyond the last row.
STRAY, LEFT_OUTSIDE = 2, 0.5  # with more than the first beyond an edge a fold is tried, which leaves the second
# A fold moves rows, and so can spoil a tight relation with another column. The likeliest fold, or none, is kept, with a
# penalty of this many nats for each stray row beyond `STRAY` and beyond this share of the table.
PENALTY, TOLERATED = 30, 0.02
LAYERS = (4, 1, 0)  # the layers that are tried hold this many times the stray mass, but at least one value,
DEEPEST = 0.3  # and at most this share of the rows
THIN = 1 / 8  # of the distance from zero to the first row: the depth of a layer that is to move no row
RELATED = 16  # the most real columns on which a fold is judged, so that the cost is linear in the columns
SMOOTH_ROWS = 30  # the strength, in rows, of the prior that the density has no jump where a layer ends
KNOTS = 12  # for each factor of e in the mass. The density jumps by about one part in this many at each
FAR = 1e-4  # of a component's mass. Its tail is followed eight times as far as this quantile
EXACT_STEPS = 128  # of a discrete column, each of which gets its own mass
STAIRS = 8  # and as many beside a declared bound
TREAD = 0.05  # the half-width of the piece around each whole number that does so


def find_edges(model: FiniteMixture, rows: Rows, schema: Schema) -> Edges:
    """The maps that keep a mixture of these encoded rows inside their sharp edges. The schema is the table's."""
    is_tractable = all(b.d == 1 or has_exact_marginals(b) or Queries(b.family).takes_holes for b in model.blocks)
    if not (is_tractable and (real := rows.schema.real).any()):
        return Edges()
    (X, w), box, edges = rows.summary.weighted(), model.support(), Edges()
    seen, is_drawn = ~np.isnan(X), np.ones(X.shape, dtype=bool)
    for j, indicator, _ in rows.schema.indicators:
        is_drawn[:, j] = ~(X[:, indicator] > 0)
    # Only the components that own a column's observed cells say where it ends, but its missing cells are drawn too.
    if rows.summary.has_missing:
        shares = model.responsibilities(X).T * w
        owned, drawn = shares @ seen, shares @ is_drawn
    else:
        owned = drawn = np.outer(model.weights, np.full(rows.d, w.sum()))
    distributions, counts, low = _Marginals(model, real), owned.sum(axis=0), rows.columns.low
    strays = np.array([distributions.cdf(low), 1 - distributions.cdf(rows.columns.high)])
    strays = (owned * strays).sum(axis=1) * (counts > FEWEST_ROWS - 0.5)
    zeros = np.full(rows.d, -np.inf)
    for j in np.flatnonzero(real & (low >= 0)).tolist():
        if counts[j] > FEWEST_POSITIVE - 0.5 or schema[j].atoms:
            zeros[j] = _lowest_zero(schema[j])
    negative = (drawn * distributions.cdf(np.where(np.isinf(zeros), low, zeros))).sum(axis=0)
    zeros[negative <= NEGATIVE * drawn.sum(axis=0)] = -np.inf
    strays[0, np.isfinite(zeros)] = np.inf
    is_bounded = np.isfinite(box) & [column.step > 0 for column in rows.schema]
    suspect = ((strays > STRAY) & np.isinf(box) | is_bounded) & real

    relatives = _Relatives(model, rows)

    def marginal(j: int, masses: Array = owned) -> FiniteMixture:
        return mixture_of(relatives.marginal(np.array([j])).blocks, masses[:, j] / masses[:, j].sum())

    for j in np.flatnonzero(suspect.any(axis=0)).tolist():
        own = seen[:, j] if rows.summary.has_missing else slice(None)
        knots: Array = np.empty((2, 0))
        for end in np.flatnonzero(suspect[:, j]).tolist():
            if is_bounded[end, j]:
                knots = _joined(knots, _stairs(marginal(j), box[:, j], end))
            else:
                side = _Side.of(rows, j, 1 - 2 * end, X[own], w[own], -np.inf if end else zeros[j])
                whole = marginal(j, drawn) if side.zero > -np.inf and (is_drawn[:, j] > seen[:, j]).any() else None
                knots = _joined(knots, side.best_knots(relatives, marginal(j), whole, distributions.reach[end, j]))
        edges = Edges([*edges, Edge.of(j, knots)]) if knots.size else edges
    return edges


def _lowest_zero(column: Column) -> float:
    """The encoded value below which a draw is negative, once it has been rounded."""
    if column.step:
        return -0.5
    if 0 in column.atoms:  # it has a probability of its own, and needs no interval
        return 0.0
    unit = 0.0 if column.decimals is None else 10.0**-column.decimals
    return -max(unit, column.grain * (0 in column.ties)) / 2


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


class _Relatives:
    """A model as far as it bears on one real column: whole, or if wide, over the columns that best predict that."""

    def __init__(self, model: FiniteMixture, rows: Rows) -> None:
        real = np.flatnonzero(rows.schema.real)
        self.rows, self.is_wide = rows, len(real) > RELATED and all(holder(block, real) for block in model.blocks)
        self.model, self.columns = (model.marginal(real), real) if self.is_wide else (model, np.arange(rows.d))

    def marginal(self, columns: Labels) -> FiniteMixture:
        return self.model.marginal(np.searchsorted(self.columns, columns))

    @functools.cached_property
    def _partial_correlations(self) -> Array:
        Z = self.rows.columns.standardise(self.rows.summary.X)[:, self.columns].clip(-5, 5)
        precision = np.linalg.inv(Z.T @ Z / len(Z) + Z.shape[1] / len(Z) * np.eye(Z.shape[1]))
        return np.asarray(precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal())))

    def logpdf(self, X: Array, j: int) -> Array:
        if not self.is_wide:
            return self.model.logpdf(X)
        own = self.columns[np.argsort(-abs(self._partial_correlations[np.searchsorted(self.columns, j)]))[:RELATED]]
        return self.marginal(own).logpdf(X[:, own])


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


def _mapped(knots: Array, x: Array | float) -> Array:
    return np.asarray(x + np.interp(x, knots[0], knots[1] - knots[0]) if knots.size else x)


def _rising(knots: Array) -> Array:
    """Without the knots that rounding has brought level with a later one."""
    later = np.minimum.accumulate(knots[:, ::-1], axis=1)[:, ::-1]
    return np.hstack([knots[:, :-1][:, (knots[:, :-1] < later[:, 1:]).all(axis=0)], knots[:, -1:]])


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
    zero: float  # of a column that is never negative, or else minus infinity

    @classmethod
    def of(cls, rows: Rows, j: int, sign: int, X: Array, w: Array, zero: float) -> "_Side":
        order = np.argsort(sign * X[:, j])
        w, is_discrete = w[order], rows.schema[j].step > 0
        values, outer = sign * X[order, j], max(10, math.sqrt(w.sum()))
        inner = values[min(np.searchsorted(np.cumsum(w), outer), len(X) - 1)]
        step = 1 if is_discrete else rows.columns.step[j]
        if not rows.columns.rounded[j]:  # the gaps at this end may be far smaller than most
            step = np.min(values - values[0], where=values > values[0], initial=step)
        edge = values[0] - (0.5 if is_discrete else max(step, (inner - values[0]) / outer) / 2)
        return cls(j, sign, X, order, w, values, zero if edge < 0 and zero > -np.inf else edge, is_discrete, zero)

    def best_knots(
        self, relatives: _Relatives, marginal: FiniteMixture, whole: FiniteMixture | None, farthest: float
    ) -> Array:
        """Rows of x and z, for the best of the layers from the edge or from zero; none if there is no need of one.

        `marginal` is the distribution of the observed cells, and `whole` that of the missing ones too, if it matters.
        """
        n, shares = self.w.sum(), np.cumsum(self.w) / self.w.sum()
        deepest = self._ends(1, shares).max(initial=self.values[np.searchsorted(shares, DEEPEST)])
        grid, cdf = self._tail(marginal, self.sign * farthest, deepest)
        stray, negative = np.interp([self.edge, self.zero], grid, cdf)
        starts = {self.edge: (stray, LEFT_OUTSIDE / n)} if stray * n > STRAY and n > FEWEST_ROWS - 0.5 else {}
        starts |= {self.zero: (negative, NEGATIVE / 10)} if negative > NEGATIVE else {}
        layers: list[Array] = [np.empty((2, 0))]
        for start, (mass, left) in starts.items():
            layers += [self._knots(start, end, grid, cdf, left) for end in self._ends(mass, shares)]
        whole_cdf = self._tail(whole, self.sign * farthest, deepest)[1] if whole else cdf
        layers = [self._above_zero(knots, grid, whole_cdf) for knots in layers]
        trials = [knots if self.sign > 0 else -knots[:, ::-1] for knots in layers]
        if len(trials) == 1:
            return trials[0]
        first = self.values[0] - self.is_discrete / 2
        beyond = n * np.interp([_mapped(knots, first) for knots in layers], grid, cdf)
        penalties = PENALTY * np.maximum(beyond - max(STRAY, TOLERATED * n), 0)
        return trials[int(np.argmax(self._likelihoods(relatives, trials) - penalties))]

    def _ends(self, stray: float, shares: Array) -> Array:
        """Where the layers for this much stray mass end: between two values, since a file must hold no row's."""
        lasts: Array = np.unique(self.values[np.searchsorted(shares, np.minimum(np.array(LAYERS) * stray, DEEPEST))])
        if self.is_discrete:
            return lasts + 0.5
        lasts = lasts[lasts < self.values[-1]]
        return np.asarray((lasts + self.values[np.searchsorted(self.values, lasts, "right")]) / 2)

    def _likelihoods(self, relatives: _Relatives, trials: list[Array]) -> Array:
        """Under each trial's knots, of the rows that any of them moves."""
        near = self.values <= max((self.sign * knots[0]).max(initial=-np.inf) for knots in trials)
        # Fresh rows will fall just outside, where a tight relation with another column is lost: let two stand for them.
        outside, value = self.X[self.order[:1]], 2 * self.edge - self.values[0]
        outside[0, self.j] = self.sign * value
        X, w = np.r_[self.X[self.order[near]], outside], np.r_[self.w[near], 2 * (value > self.zero)]
        maps = [Edges([Edge.of(self.j, knots)] if knots.size else []) for knots in trials]
        Z, log_jacobians = map(np.concatenate, zip(*(each.forward(X) for each in maps), strict=True))
        return np.asarray((relatives.logpdf(Z, self.j) + log_jacobians).reshape(len(trials), -1) @ w)

    def _above_zero(self, knots: Array, grid: Array, cdf: Array) -> Array:
        """With a thin layer at zero for the mass that these knots leave below it."""
        if np.interp(_mapped(knots, self.zero), grid, cdf) <= NEGATIVE:
            return knots
        distance = next(iter(self.values[self.values > self.zero]), 1) - self.zero
        depth = 1 if self.is_discrete else THIN * 2 ** np.floor(np.log2(distance))  # which tells little of that row
        layer = self._knots(self.zero, self.zero + depth, _mapped(knots[::-1], grid), cdf, NEGATIVE / 10)
        return _rising(np.hstack([[layer[0], _mapped(knots, layer[1])], knots[:, knots[0] > self.zero + depth]]))

    def _tail(self, marginal: FiniteMixture, farthest: float, deepest: float) -> tuple[Array, Array]:
        """Points from far outside to the deepest layer's end, and the model's mass below each."""
        depth = deepest - self.edge
        beyond = np.geomspace(depth / 512, 8 * max(self.edge - farthest, depth), 512)
        grid = np.r_[self.edge - beyond[::-1], np.linspace(self.edge, deepest, 1024)]
        middles = self.sign * (grid[1:] + grid[:-1]) / 2
        return grid, np.r_[0, np.cumsum(np.exp(marginal.logpdf(middles[:, None])) * np.diff(grid))]

    def _knots(self, start: float, end: float, grid: Array, cdf: Array, outside: float) -> Array:
        """Those of a layer that takes all the mass below `end`, but for the share that stays `outside` its start."""
        depth, inside, total = end - start, self.values < end, float(np.interp(end, grid, cdf))
        if total <= outside:
            return np.empty((2, 0))
        logs = self.w[inside] @ np.log(np.maximum((self.values[inside] - start) / depth, NEGATIVE))
        last = np.searchsorted(grid, end).clip(1, len(grid) - 1)
        seamless = (cdf[last] - cdf[last - 1]) / (grid[last] - grid[last - 1]) * depth / total
        # By maximum likelihood, with some rows' worth of the power at which the density has no jump.
        power = float(np.clip((self.w[inside].sum() + SMOOTH_ROWS) / (SMOOTH_ROWS / max(seamless, 0.1) - logs), 0.5, 4))
        levels = np.geomspace(outside, total, math.ceil(KNOTS * math.log(total / outside)) + 1)
        places = np.linspace(0, 1, 2) if len(levels) < 3 else ((levels - outside) / (total - outside)).clip(0, 1)
        x = start + depth * places ** (1 / power)
        if self.is_discrete:
            x = np.unique(np.r_[start + np.arange(min(depth, EXACT_STEPS)), np.floor(x) + 0.5].clip(start, end))
        masses = outside + (total - outside) * ((x - start) / depth) ** power
        if self.is_discrete:  # a short piece around each whole number makes the density there its step's mass
            centres = x[:-1][np.diff(x) == 1] + 0.5
            finer = np.unique(np.r_[x, centres - TREAD, centres + TREAD])
            x, masses = finer, np.interp(finer, x, masses)
            if depth <= EXACT_STEPS:
                masses[-3:-1] += TREAD * _excess(lambda x: np.interp(x, grid, cdf), end) * np.array([1, -1])
        return _rising(np.array([x, np.r_[np.interp(masses[:-1], cdf, grid), x[-1]]]))
