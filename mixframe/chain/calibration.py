"""Makes a copy give the table's answers.

Each column's model is fitted on real inputs, shrunk, and on a scale of its own, and its small errors add up along a
chain. So rows are drawn column by column, and each model is tilted until the drawn column has the table's own
regression on the earlier ones. A copy's means, covariances and group means then follow the table's.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from mixframe.chain.column import ColumnModel
from mixframe.chain.inputs import Design, Known
from mixframe.chain.levels import LevelModel, by_cut
from mixframe.chain.linear import LOGISTIC_TERMS, Ridge
from mixframe.common.types import Array, Labels, Rng

GROUP_ROWS = 15  # a dummy with fewer is left as its model has shrunk it
LEEWAY = 0.2  # standard errors by which a copy may differ. Any closer fit would be to the table's noise
DAMPING = 0.01  # of a step, where the rows are nearly sure of their cells and so can hardly be moved
FARTHEST = 1.5  # standard errors by which a tilt may move the average coefficient
OWN_NOISE = 0.3  # the variance of a stratified draw's sums, beside that of an independent one's
SLOPE = 0.4  # of a mean as its quantiles' log-odds shift, for each unit between two draws half a turn apart
DRAWN_ROWS = 30_000


def drawn_rows(n: int) -> int:
    """Enough that their own noise is small beside that of n real ones, or else as many as those."""
    return min(10 * n, max(n, DRAWN_ROWS))


class Regression:
    """What a statistic of drawn rows should sum to with each plain term, if it has the real rows' regression."""

    def __init__(self, real: Design, w: Array, drawn: Design) -> None:
        self.real, self.w, self.drawn = real, w, drawn
        self.terms = real.plain & (
            (real.sums(np.ones(real.n)) >= GROUP_ROWS) | (np.arange(real.terms) < len(real.numbers))
        )
        self.ridge = Ridge(real, w, 1e-3, only=self.terms)
        # The tilts' prior, in drawn rows. It grows as the terms use up the real ones.
        self.prior = (1 + min(self.terms.sum(), LOGISTIC_TERMS) ** 2 / w.sum()) * drawn.n / w.sum()

    def fitted(self, values: Array) -> tuple[Array, float]:
        """What the real rows' regression gives each drawn row, and the variance about it."""
        coefficients = self.ridge.step(self.real.sums(self.w * values))
        residuals = values - self.real.times(coefficients)
        return self.drawn.times(coefficients), float(self.w @ residuals**2 / self.w.sum()) + 1e-300

    def affordable(self, information: float) -> float:
        """The share of a tilt that the real rows could not refute, from its Fisher information in the drawn rows."""
        return float(FARTHEST / np.sqrt(information * self.w.sum() / self.drawn.n / len(self.ridge.used) + 1e-12))

    def needed(self, gaps: Array, variance: float) -> float:
        """The share of these gaps in the drawn rows' sums that is beyond the leeway."""
        gaps = gaps * self.w.sum() / self.drawn.n
        errors = np.sqrt(abs(gaps @ self.ridge.step(gaps)) / variance / len(self.ridge.used))
        leeway = np.sqrt(LEEWAY**2 + OWN_NOISE * self.w.sum() / self.drawn.n)
        return float(1 - leeway / max(errors, leeway))


def _kinds(model: LevelModel, regression: Regression, kinds: Labels, shares: Array) -> tuple[LevelModel, Labels]:
    """The model, with each choice's regression moved so that its upper side has its target; and the kinds drawn."""
    design, places = regression.drawn, np.where(kinds < 0, -1, model.places[kinds])
    model = replace(model, coefficients=model.coefficients.copy())
    descent, tops = model.descent(design, shares, True), np.full(design.n, len(model.order))
    for step in descent.steps():
        trees = model.trees(step.codes)
        odds = step.odds + trees + model.linear(design, step)
        for cut, own in by_cut(step):
            if model.lines[cut] and len(own) >= GROUP_ROWS * design.n / regression.real.n:
                rows = design.take(step.rows[own])
                wanted, variance = regression.fitted(1.0 * ((places >= cut) & (places < tops[step.rows[own[0]]])))
                target = design.sums(wanted)
                if share := regression.needed(target - rows.sums(special.expit(odds[own])), variance):
                    model.coefficients[model.lines[cut]] += _logistic_tilt(rows, odds[own], target, regression, share)
        descent.halving.choose(trees + model.linear(design, step))
        tops = descent.halving.tops()
    return model, model.order[descent.halving.places().astype(np.intp)]


def _logistic_tilt(rows: Design, odds: Array, target: Array, regression: Regression, share: float) -> Array:
    chances, tilt = special.expit(odds), np.zeros(rows.terms)
    ridge = Ridge(rows, chances * (1 - chances) + DAMPING, regression.prior / 4, LOGISTIC_TERMS, regression.terms)
    for _ in range(2):
        tilt += ridge.step(target - rows.sums(special.expit(odds + rows.times(tilt))), tilt)
    moved = rows.times(tilt)
    return tilt * min(share, regression.affordable(float((special.expit(odds + moved) - chances) @ moved)))


def calibrated(model: ColumnModel, real: Known, j: int, w: Array, drawn: Known, rng: Rng) -> tuple[ColumnModel, Array]:
    """The model of column j, and its cells for the drawn rows, which have all its inputs."""
    design = model.inputs.design(drawn)
    regression = Regression(model.inputs.design(real), w, design)
    shares = (np.array([rng.permutation(design.n), rng.permutation(design.n)]) + rng.random((2, design.n))) / design.n
    kinds, drawn_kinds = _kinds(model.kinds, regression, model.kinds_of(real, real.cells[j]), shares[0])
    model = replace(model, kinds=kinds)
    cells, rows = model.cells_of(drawn, drawn_kinds)
    if not (model.numbers and len(rows)):
        return model, cells
    numbers, own = model.numbers_given(design, drawn, rows), design.take(rows)
    bins, table = model.numbers.bins, real.cells[j]

    def standard(cells: Array) -> Array:
        """Missing cells and codes are at the centre, and outliers at the edges."""
        points = model.lattice.points(np.where(np.isin(cells, model.column.codes), np.nan, cells))
        points = np.where(np.isin(cells, model.marks), points, points.clip(*bins.edges[[0, -1]]))
        return np.asarray(np.nan_to_num(points - centre) / (np.ptp(bins.edges) or 1))

    centre = float(np.interp(0, model.numbers.latent, bins.edges))
    (wanted, variance), tilt, share = regression.fitted(standard(table)), np.zeros(design.terms), 0.0
    for step in range(1 + (design.n < DRAWN_ROWS * 2 // 3)):  # a small table's tilt is larger, and cheaper
        pair = np.array([shares[1, rows], (shares[1, rows] + 0.5) % 1])
        draws = np.array([standard(model.lattice.cells(numbers.quantiles(each))) for each in pair])
        errors = wanted - standard(cells)
        errors[rows] = wanted[rows] - draws.mean(axis=0)
        share = share if step else regression.needed(design.sums(errors), variance)
        slopes = SLOPE * abs(draws[0] - draws[1]) + DAMPING * 3 * abs(errors[rows]) + 1e-12
        slopes = slopes * numbers.widths + 1e-18
        ridge = Ridge(own, slopes, regression.prior * slopes.mean(), only=regression.terms)
        tilt += ridge.step(design.sums(errors), tilt)
        numbers = replace(numbers, tilts=own.times(tilt))
    tilt *= min(share, regression.affordable(((numbers.tilts * numbers.widths).clip(-9, 9) ** 2).sum() / 3))
    numbers = replace(numbers, tilts=own.times(tilt))
    cells[rows] = model.lattice.cells(numbers.quantiles(shares[1, rows]))
    return replace(model, numbers=replace(model.numbers, tilt=tilt)), cells
