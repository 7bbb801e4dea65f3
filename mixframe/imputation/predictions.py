"""The default fill: a mixture's answer, averaged with those of a linear model and boosted trees for each column.

The first of those models sees a row with its gaps. The second sees it filled by the mixture and the first.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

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
from mixframe.imputation.means import centred, mistyped_cells, usual_extent
from mixframe.io.writing import nearest_places
from mixframe.rules.rule import plain_values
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


def _fit_mean(design: Design, cells: Array, evidence: Evidence) -> _Mean:
    rising, w = np.sort(cells), evidence.w
    low, high = np.clip(tame_range(rising), rising[0], rising[-1])
    cells = cells.clip(low, high)
    centre, size = float(cells.mean()), float(cells.std()) or 1.0
    z = (cells - centre) / size
    residuals = z - design.times(least_squares(design, z, w))
    spread = max(float(np.sqrt(np.average(residuals**2, weights=w))), 1e-6)
    coefficients = least_squares(design, z, w / spread / np.maximum(spread, abs(residuals) / OUTLYING))
    linear = design.times(coefficients)
    residuals = ((z - linear) / spread).clip(-2 * OUTLYING, 2 * OUTLYING)
    trees = boosted("mean", np.vstack([design.codes, squashed(linear)]), residuals, 0 * z, evidence)
    reach = (high - low) / 4  # a line may go on a little beyond the table
    return _Mean(
        centre, size, coefficients, spread, trees, np.array([low - reach * (low < 0 or low > reach), high + reach])
    )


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
        return _Regression(inputs, _fit_mean(design, cells[rows], evidence))
    levels = nearest_places(column.cells, cells[rows])
    return _Regression(inputs, fit_levels(design, levels, len(column.levels), evidence, column.ordered))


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
    stages: tuple[tuple[Deferred[_Regression | None], ...], ...]

    def __call__(self, X: Array) -> Array:
        """The rows with each missing cell filled."""
        out, rows = X.copy(), np.flatnonzero(np.isnan(X).any(axis=1))
        for start in range(0, len(rows), CHUNK_ROWS):
            part = rows[start : start + CHUNK_ROWS]
            filled = self._filled(own := X[part])
            doubted = mistyped_cells(self.mixture, own, filled, self.extent)
            if (again := doubted.any(axis=1)).any():
                filled[again] = self._filled(np.where(doubted, np.nan, own)[again])
            out[part] = np.where(np.isnan(own), filled, own)
        return out

    def _filled(self, X: Array) -> Array:
        schema, missing = self.mixture.schema, np.isnan(X)
        filled, columns = centred(self.mixture, X), np.flatnonzero(missing.any(axis=0)).tolist()
        is_unknown = np.array([bool(c.levels) & ~np.isin(own, c.cells) for c, own in zip(schema, X.T, strict=True)])
        answers = {j: filled[missing[:, j], j] for j in columns}
        is_code = {j: np.isin(answers[j], schema[j].codes) for j in columns}
        cells = np.where(is_unknown & ~missing.T, np.nan, np.where(self.had_gaps, X, filled).T)

        def updated(j: int, stage: int) -> None:
            column, rows = schema[j], np.flatnonzero(missing[:, j])
            if not (regression := self.stages[stage][j]()):
                return
            if column.levels and not stage:
                answers[j] = self.mixture.probabilities(X[rows], j)
            answers[j] = (answers[j] + regression(known.take(rows))) / 2
            values = central_levels(column, column.cells, answers[j]) if column.levels else answers[j]
            filled[rows, j] = np.where(is_code[j], filled[rows, j], values)

        for stage in range(len(self.stages)):
            known = Known(schema, cells, self.codings)
            parallel_map(functools.partial(updated, stage=stage), columns)
            cells = np.where(missing.T, filled.T, cells)
        return filled


def fit_predictions(mixture: TypedMixture, X: Array, w: Array, is_rough: bool) -> Predictions:
    """From rows in random order. A mixture that is not rough fills well enough to do without the first stage."""
    schema, columns, missing = mixture.schema, np.arange(X.shape[1]), np.isnan(X)
    known, information = coded_table(schema, np.ascontiguousarray(X.T), w)
    had_gaps, stages = is_rough & (missing.sum(axis=0) >= FEWEST_ROWS), list[tuple[Deferred[_Regression | None], ...]]()

    def add_stage(cells: Array) -> Predictions:
        own = Known(schema, np.ascontiguousarray(cells.T), known.codings)
        fit = functools.partial(_fit_regression, own, w, len(stages))
        inputs = (nearest(information, j, columns) for j in columns.tolist())
        stages.append(tuple(Deferred(functools.partial(fit, j, known.cells[j], x)) for j, x in enumerate(inputs)))
        return Predictions(mixture, tuple(known.codings), usual_extent(X), had_gaps, tuple(stages))

    few_gaps = missing & ~had_gaps
    first = add_stage(np.where(few_gaps, centred(mixture, X), X) if few_gaps.any() else X)
    return add_stage(first(X)) if is_rough else first
