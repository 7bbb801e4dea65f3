"""Fits a table's `TableScorer`. It depends on the rows alone, and not on the density that was fitted to them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixframe._ext import kernels
from mixframe.anomalies.calendar import find_calendar
from mixframe.anomalies.calibration import calibration, yardstick
from mixframe.anomalies.ensemble import BINS, EnsembleScorer, FoldEnsemble, bins_of, folds_of
from mixframe.anomalies.table_scorer import CalendarView, RuleChances, TableScorer
from mixframe.anomalies.units import FARTHEST, Units, is_label, rescaled
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array, Labels, Rng
from mixframe.common.workers import seeded_map, serial_blas, threads_for
from mixframe.data.rows import Rows
from mixframe.data.sampling import differ, embedded, spread_indices
from mixframe.data.wild import WILD_SHARE, tame_range
from mixframe.distributions.mixture import FiniteMixture, RoughFit
from mixframe.plugin.registry import lookup
from mixframe.rules.rule import Rule
from mixframe.schema.schema import Schema

FOLDS = 4
# Components, degrees of freedom and EM steps. One heavy-tailed component is not drawn to a group of outliers, however
# tight; the finer mixtures follow the table's shape.
SCALES = ((1, 1.0, 5), (16, 100.0, 2), (32, 100.0, 2), (64, 100.0, 2))
PRIOR = 10.0  # pseudo-rows that pull each component towards the pooled one, so that a few rows cannot make it tight
LEVEL_PRIOR = 0.1  # and those for its levels: few, or a small component could not tie a level to its numbers
CLUSTER_ROWS, FEWEST_ROWS = 10, 3  # in a component: on average, and at the least
CELL_DOF = float(CLUSTER_ROWS)  # a cell is judged by a spread that may rest on about so many rows
MOST_ENTRIES = 2**18  # in a mixture's covariances; past that they are diagonal
TRAINING_ROWS = 4096  # more would sharpen the ranking very little
KEPT_ROWS, KEPT_CELLS = 16384, 2**21  # the most that calibrate the p-values, and that wait in memory to do so
GAP = 2  # a few values that are this many times as far from the median as any other are not ordinary
TAIL = 0.05  # the share of the others from which the length of a tail is found
RARE = 2  # a level with no more rows than this could be unknown to its own ensemble, so all such levels count as one
LABEL_TAIL = 1 / 6  # a rare level, in a column that hardly has any, is as odd as a number six tails past the end
SKEWED = 0.3  # nats a cell that a logarithmic scale must gain, as it does for a lognormal whose sigma is over 0.7
HANDICAP = 0.5  # yardsticks by which the histograms must lead the mixtures, since they see no contradiction
PROBES = 64  # the rows in which a cell is hidden, to find what a missing cell in its column should cost


def deferred_scorer(rows: Rows, fit: RoughFit, declared: Sequence[Rule], find_rules: bool) -> Deferred[TableScorer]:
    """A scorer that is fitted when it is first wanted. Until then it keeps only an excerpt of the rows."""
    size = min(KEPT_ROWS, max(KEPT_CELLS // rows.d, TRAINING_ROWS // 4))
    return Deferred(functools.partial(fitted_scorer, rows.excerpt(size), fit, declared, find_rules, rows.unit == 1))


def fitted_scorer(rows: Rows, fit: RoughFit, declared: Sequence[Rule], find_rules: bool, counted: bool) -> TableScorer:
    """Unless weights are `counted` rows, the rule search sees each row once, so that no lookup rests on a heavy one."""
    from mixframe.rules.search import search  # it needs SciPy, which a model that only answers does not

    with serial_blas, threads_for(rows.n * rows.d):
        schema, (X, w) = rows.schema, rows.summary.unstacked().weighted()
        rules, view = declared, None
        if find_rules:
            witnesses = X if counted else X[np.r_[True, differ(X[1:], X[:-1])]]
            rules = search(schema, np.random.default_rng(0).permutation(witnesses), declared)
        if calendar := find_calendar(schema, X):
            has_cells = ~np.isnan(X[:, calendar.places]).all(axis=1)
            view = CalendarView(calendar, _mixtures(calendar.cells(X[has_cells]), w[has_cells], calendar.inner, fit)[0])
        mixtures, oddness = _mixtures(X, w, schema, fit)
        scorer = TableScorer(mixtures, mixtures.calibration, view, RuleChances.of(rules, X, w))
        return scorer if scorer.is_plain else scorer.calibrated(X, oddness, w)


def _mixtures(X: Array, w: Array, schema: Schema, fit: RoughFit) -> tuple[EnsembleScorer, Array]:
    """A calibrated scorer with an ensemble of mixtures for each fold, and the oddness that it gives these rows."""
    widths = np.array([0.0 if column.levels else _width(X[:, j]) for j, column in enumerate(schema)])
    scaled = _tame(rescaled(X, widths), schema)
    units, steps = _units(scaled, w, widths, schema)
    Z, coded = units.forward(X)
    tame = np.where(np.isnan(scaled), np.nan, Z)
    whole, folds = Rows(coded, w, replace(units.schema, is_encoded=True)), folds_of(Z, FOLDS)
    columns = whole.columns
    # A fold holds out one copy of each of its rows, since a fresh copy of a common row would meet all the others.
    is_copy = np.r_[False, ~differ(X[1:], X[:-1])]

    def ensemble(i: int, rng: Rng) -> FoldEnsemble:
        kept = np.flatnonzero((folds != i) | is_copy | (folds == i).all())
        ends, some = _ends(tame[kept], units, steps), kept[:: math.ceil(len(kept) / TRAINING_ROWS)]
        # Wild cells are pulled in, so that a group of them cannot make each other look ordinary.
        clipped = np.where(units.categories, coded[some], Z[some].clip(*ends[:2]))
        weights = w[some] / w[some].mean()
        training = Rows(clipped, weights).described_as(whole)
        points = embedded(*training.weighted(), columns)
        members = tuple(_member(training, points, *scale, fit, rng) for scale in SCALES)
        return FoldEnsemble(members, ends, _histograms(Z[some], weights, ends))

    ensembles = tuple(seeded_map(ensemble, range(FOLDS), np.random.default_rng(0)))
    scorer = EnsembleScorer(units, ensembles, _missing_costs(ensembles[0], Z, coded), np.ones((2, 1)), CELL_DOF)
    return _calibrated(scorer, X, w)


def _calibrated(scorer: EnsembleScorer, X: Array, w: Array) -> tuple[EnsembleScorer, Array]:
    """The scorer with p-values, and each row's oddness: the larger of its two scores, once those are on one scale."""
    surprise, rarity = scorer.scores(X)
    (median, unit), (own_median, own_unit) = (yardstick(calibration(-each, w)) for each in (surprise, rarity))
    slope = unit / own_unit
    shift = median - slope * own_median - HANDICAP * unit
    ensembles = tuple(
        replace(each, histograms=slope * np.asarray(each.histograms) + shift / X.shape[1]) for each in scorer.ensembles
    )
    oddness = np.maximum(surprise, slope * rarity + shift)
    return replace(scorer, ensembles=ensembles, calibration=calibration(-oddness, w)), oddness


def _tame(X: Array, schema: Schema) -> Array:
    """The cells, with NaN for wild numbers, which must widen neither a column's range nor its spread."""
    low, high = np.array([_tame_ends(np.sort(cells[~np.isnan(cells)])) for cells in X.T]).T
    return np.where(((low > X) | (high < X)) & [not is_label(column) for column in schema], np.nan, X)


def _tame_ends(ordered: Array) -> tuple[float, float]:
    """Each side is judged alone too, or a long tail on one would hide a gap on the other."""
    middle, (low, high) = ordered[len(ordered) // 2], tame_range(ordered, GAP)
    below, above = (tame_range(side(ordered, middle), GAP) for side in (np.minimum, np.maximum))
    return max(low, below[0]), min(high, above[1])


def _width(cells: Array) -> float:
    """That of the asinh scale on which an amount is most nearly normal, or 0 if its own units do about as well."""
    positive = np.sort(cells[cells > 0])
    if len(positive) < CLUSTER_ROWS or (cells < 0).sum() > WILD_SHARE * len(positive):
        return 0.0
    # Percentiles without the outermost, so that a few wild cells cannot make a column look skewed.
    values = positive[np.rint(np.linspace(WILD_SHARE, 1 - WILD_SHARE, 97) * (len(positive) - 1)).astype(np.intp)]
    if values[0] == values[-1]:
        return 0.0
    typical = np.exp(np.log(values).mean())
    values, widths = values / typical, 4.0 ** -np.arange(4)[:, None]
    spreads, log_slopes = np.arcsinh(values / widths).std(axis=1), -np.log(np.hypot(values, widths)).mean(axis=1)
    gains = np.log(values.std() / spreads) + log_slopes
    return float(typical * widths[gains.argmax(), 0]) if gains.max() > SKEWED else 0.0


def _units(X: Array, w: Array, widths: Array, schema: Schema) -> tuple[Units, Array]:
    """From tame cells on their own scales. Also the step at each column's two ends, in those units, (2, d)."""
    columns = Rows(X, w, schema).columns
    common = tuple(_common(X[:, j]) if column.levels else np.empty(0) for j, column in enumerate(schema))
    steps = np.tile(columns.step, (2, 1))
    for j in np.flatnonzero(widths).tolist():  # on a logarithmic scale, small counts lie farther apart than large ones
        steps[:, j] += schema[j].step / widths[j] / np.cosh([columns.low[j], columns.high[j]])
    labels = np.array([is_label(column) for column in schema])
    return Units(columns.centre, columns.spread, widths, common, labels), steps / columns.spread


def _common(cells: Array) -> Array:
    """A column's levels that are not rare. The commonest is always among them."""
    levels, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    return levels.compress((counts > RARE) | (np.arange(len(counts)) == counts.argmax()))


def _member(rows: Rows, points: Array, count: int, dof: float, steps: int, fit: RoughFit, rng: Rng) -> FiniteMixture:
    """A rough mixture, from k-means on the rows' `points`. Converging would only fit the outliers better."""
    count = math.ceil(count * min(1, rows.n / CLUSTER_ROWS / SCALES[-1][0]))  # few rows shrink every scale alike
    shares = np.eye(count)[kernels.kmeans(points, rows.weights, count, rng, swap=False)]
    sizes = shares.sum(axis=0)
    shares = shares[:, sizes >= min(FEWEST_ROWS, sizes.max())]
    form = "full" if count * rows.schema.real.sum() ** 2 <= MOST_ENTRIES else "diag"
    numbers = lookup("family", "student")(form, prior=PRIOR, dof=dof, rounding=False)
    family = lookup("family", "auto")(numbers, categories=lookup("family", "categorical")(LEVEL_PRIOR, tree=True))
    return fit(family, rows, shares, steps, rng)


def _ends(Z: Array, units: Units, steps: Array) -> Array:
    """An ensemble's `ends`. A tail's length is a step more than that of an exponential that thins out as fast."""
    ends = np.tile([[-FARTHEST], [FARTHEST], [1], [1]], Z.shape[1])
    for j, column in enumerate(Z.T):
        if len(values := np.sort(column[~np.isnan(column)])) < CLUSTER_ROWS:
            continue
        if units.labels[j]:
            ends[:, j] = 0, max(values[-2], len(units.common[j]) - 1), LABEL_TAIL, LABEL_TAIL
            continue
        inner = max(int(TAIL * len(values)), CLUSTER_ROWS // 2)
        ends[:2, j] = (values[[1, -2]] + values[[2, -3]]) / 2  # a midpoint, so as not to store one row's value
        ends[2:, j] = abs(ends[:2, j] - values[[inner, -1 - inner]]) / math.log(inner) + steps[:, j]
    return ends


def _histograms(Z: Array, w: Array, ends: Array) -> Array:
    """Minus the log of each bin's share, less its mean over the column, so that a missing cell costs nothing."""
    d = Z.shape[1]
    counts = np.bincount(bins_of(Z, ends).ravel(), w.repeat(d), d * (BINS + 1)).reshape(d, -1)[:, :BINS]
    costs = -np.log(np.maximum(counts, FEWEST_ROWS))  # a bin with one or two rows looks like an empty one
    return np.pad(costs - np.average(costs, axis=1, weights=counts + 1e-9, keepdims=True), ((0, 0), (0, 1)))


def _missing_costs(ensemble: FoldEnsemble, Z: Array, coded: Array) -> Array:
    """For each column, the median of what hiding its cell takes from a row's surprise."""
    d = Z.shape[1]

    def costs(columns: Labels) -> Array:
        seen = (np.flatnonzero(~np.isnan(Z[:, j])) for j in columns)
        probes = np.concatenate([rows[spread_indices(len(rows), None, PROBES)] for rows in seen])
        whole, is_hidden = (Z[probes], coded[probes]), columns.repeat(PROBES)[:, None] == np.arange(d)
        drops = ensemble.surprise(*whole) - ensemble.surprise(*(np.where(is_hidden, np.nan, each) for each in whole))
        return np.asarray(np.median(drops.reshape(-1, PROBES), axis=1))

    return np.concatenate(
        [costs(columns) for columns in np.array_split(np.arange(d), min(d, d * d * PROBES // KEPT_CELLS + 1))]
    )
