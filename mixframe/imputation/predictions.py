"""The default fill: a mixture's answer, averaged with those of a linear model and boosted trees for each column.

The first of those models sees a row with its gaps. The second sees it filled by the mixture and the first.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from mixframe.chain.inputs import Coding, Design, Inputs, Known
from mixframe.chain.levels import LevelModel, fit_levels
from mixframe.chain.linear import least_squares
from mixframe.chain.relatedness import coded_table, nearest
from mixframe.chain.trees import Evidence, Trees, boosted, squashed
from mixframe.common.deferred import Deferred
from mixframe.common.types import Array, Labels, Mask
from mixframe.common.workers import parallel_map
from mixframe.data.wild import tame_range
from mixframe.imputation.extents import bounded_schema, common_ends, usual_extent, usual_range
from mixframe.imputation.means import centred, mistyped_cells
from mixframe.io.writing import nearest_places
from mixframe.rules.rule import plain_values
from mixframe.schema.schema import Column
from mixframe.transforms.cell_distributions import central_levels
from mixframe.transforms.typed import TypedMixture

FEWEST_ROWS, MOST_LEVELS = 10, 64  # of a column that has models of its own. The mixture alone fills any other
FOLDS = 8  # each stage holds out another one, to stop its trees
OUTLYING = 3.0  # deviations, past which a residual counts no more
CHUNK_ROWS = 16_384


@dataclass(frozen=True, eq=False)
class _Mean:
    """A number's, from its `centre` in units of its `size`, and within its `ends`."""

    centre: float
    size: float
    coefficients: Array
    spread: float
    trees: Trees
    ends: Array

    def __call__(self, design: Design) -> Array:
        linear = design.times(self.coefficients)
        means = linear + self.spread * self.trees(np.vstack([design.codes, squashed(linear)]))
        return np.asarray((self.centre + self.size * means).clip(*self.ends))


def _fit_mean(column: Column, design: Design, cells: Array, evidence: Evidence) -> _Mean:
    """A robust regression, and trees on its residuals."""
    ends, w = _ends(column, cells), evidence.w
    cells = cells.clip(*tame_range(np.sort(cells)))
    centre, size = float(cells.mean()), float(cells.std()) or 1.0
    z = (cells - centre) / size
    residuals = z - design.times(least_squares(design, z, w))
    spread = max(float(np.sqrt(np.average(residuals**2, weights=w))), 1e-6)
    huber_weights = w / spread / np.maximum(spread, abs(residuals) / OUTLYING)
    coefficients = least_squares(design, z, huber_weights)
    linear = design.times(coefficients)
    residuals = ((z - linear) / spread).clip(-2 * OUTLYING, 2 * OUTLYING)
    trees = boosted("mean", np.vstack([design.codes, squashed(linear)]), residuals, np.zeros(len(z)), evidence)
    return _Mean(centre, size, coefficients, spread, trees, ends)


def _ends(column: Column, cells: Array) -> Array:
    """A line may go on a little beyond the table, but not past a bound or a common end, nor needlessly below zero."""
    low, high = usual_range(cells)
    reach = (high - low) / 4
    if cells.min() < 0 or low > reach:
        low -= reach
    floor, ceiling = column.bounds or (-np.inf, np.inf)
    return np.array([low, high + reach]).clip(*common_ends(cells)).clip(floor, ceiling)


class _Regression(NamedTuple):
    inputs: Inputs
    model: _Mean | LevelModel

    def __call__(self, known: Known) -> Array:
        """Each row's mean, or the probabilities of its levels, (n, levels)."""
        design, model = self.inputs.design(known), self.model
        if isinstance(model, _Mean):
            return model(design)
        return np.transpose([model.masses(design, level)[1] for level in range(len(model.order))])


def _fit_regression(known: Known, w: Array, fold: int, j: int, cells: Array, others: Labels) -> _Regression | None:
    column = known.schema[j]
    rows = np.flatnonzero(~np.isnan(plain_values(column, cells)))
    if len(rows) < FEWEST_ROWS or len(column.levels) > MOST_LEVELS or not len(others):
        return None
    inputs, evidence = Inputs.of(others, known.codings, len(column.levels)), Evidence(w[rows], rows % FOLDS == fold)
    design = inputs.design(known).take(rows)
    if not column.levels:
        return _Regression(inputs, _fit_mean(column, design, cells[rows], evidence))
    levels = nearest_places(column.cells, cells[rows])
    return _Regression(inputs, fit_levels(design, levels, len(column.levels), evidence, column.ordered))


_Stage: TypeAlias = tuple[Deferred[_Regression | None], ...]


@dataclass(frozen=True, eq=False)
class Predictions:
    """stages: each has a regression for every column, which is fitted when it is first wanted.

    extent: of the fitted cells. A row that is filled beyond it is searched for a mistyped cell.
    had_gaps: the columns whose missing cells the first stage knows. It sees the mixture's fills in the others.
    """

    mixture: TypedMixture
    codings: tuple[Coding, ...]
    extent: Array
    had_gaps: Mask
    stages: tuple[_Stage, ...]

    def __call__(self, X: Array) -> Array:
        """The rows with each missing cell filled."""
        out, incomplete = X.copy(), np.flatnonzero(np.isnan(X).any(axis=1))
        for start in range(0, len(incomplete), CHUNK_ROWS):
            rows = incomplete[start : start + CHUNK_ROWS]
            given = X[rows]
            filled = self._filled(given)
            doubted = mistyped_cells(self.mixture, given, filled, self.extent)
            again = doubted.any(axis=1)
            if again.any():
                filled[again] = self._filled(np.where(doubted, np.nan, given)[again])
            out[rows] = np.where(np.isnan(given), filled, given)
        return out

    def _filled(self, X: Array) -> Array:
        """Each stage moves a cell's answer halfway to its own. A category's answer is its levels' probabilities."""
        schema, missing = self.mixture.schema, np.isnan(X)
        filled, columns = centred(self.mixture, X), np.flatnonzero(missing.any(axis=0)).tolist()
        answers: dict[int, Array] = {}

        def update(stage: _Stage, known: Known, j: int) -> None:
            column, rows, regression = schema[j], np.flatnonzero(missing[:, j]), stage[j]()
            if regression is None:
                return
            if j not in answers:
                answers[j] = self.mixture.probabilities(X[rows], j) if column.levels else filled[rows, j]
            answers[j] = (answers[j] + regression(known.take(rows))) / 2
            values = central_levels(column, column.cells, answers[j]) if column.levels else answers[j]
            is_code = np.isin(filled[rows, j], column.codes)
            filled[rows, j] = np.where(is_code, filled[rows, j], values)

        cells = np.where(self.had_gaps, X, filled).T
        for j, column in enumerate(schema):
            if column.levels:  # a level that the fit never saw says nothing
                cells[j, ~missing[:, j] & ~np.isin(X[:, j], column.cells)] = np.nan
        for stage in self.stages:
            parallel_map(functools.partial(update, stage, Known(schema, cells, self.codings)), columns)
            cells = np.where(missing.T, filled.T, cells)
        return filled


def fit_predictions(mixture: TypedMixture, X: Array, w: Array, is_rough: bool) -> Predictions:
    """From rows in random order. A mixture that is not rough fills well enough to do without the first stage."""
    schema, columns, missing = bounded_schema(mixture), np.arange(X.shape[1]), np.isnan(X)
    observed, information = coded_table(schema, np.ascontiguousarray(X.T), w)

    def stage(inputs: Array, fold: int) -> _Stage:
        known = Known(schema, np.ascontiguousarray(inputs.T), observed.codings)
        fit = functools.partial(_fit_regression, known, w, fold)
        return tuple(
            Deferred(functools.partial(fit, j, observed.cells[j], nearest(information, j, columns)))
            for j in columns.tolist()
        )

    had_gaps = is_rough & (missing.sum(axis=0) >= FEWEST_ROWS)
    is_prefilled = missing & ~had_gaps
    inputs = np.where(is_prefilled, centred(mixture, X), X) if is_prefilled.any() else X
    first = Predictions(mixture, tuple(observed.codings), usual_extent(X), had_gaps, (stage(inputs, 0),))
    if not is_rough:
        return first
    return replace(first, stages=(*first.stages, stage(first(X), 1)))
