"""Fits of several families at several numbers of components, and the figures by which statisticians compare them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mixframe.common.progress import Progress
from mixframe.common.types import Array, Rng
from mixframe.common.workers import seeded_map
from mixframe.data.rows import Rows
from mixframe.distributions.membership import Classifier
from mixframe.errors import BREAKDOWNS, Breakdown
from mixframe.family.contract import Family
from mixframe.fit.finishing import in_table_columns
from mixframe.fit.loop import Fit, Refusal, Start, fit
from mixframe.fit.problem import Part
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.start import best_start, divided_start, kmeans_start, start_from_pilot
from mixframe.fit.starts.units import design_of, rests_on_few_rows
from mixframe.io.writing import rounded_cells
from mixframe.model.model import Model
from mixframe.model.profile import entropy
from mixframe.plugin.registry import choose
from mixframe.studies.draws import drawn_rows
from mixframe.transforms.table import TableTransform

ROUGH = 0.1  # nats: the least that an iteration must gain in a fit that is not among the finalists
FINALISTS = 3  # the best fits, which get further starts and are run to convergence
DIVISIONS = 8  # the most components that a finalist tries to divide
TOL = 1e-7  # nats a row, in the finalists' fits
CLASS_ROWS = 5  # the fewest rows for each component. With fewer, every criterion is best with a spike on each row
AMPLE = 5  # rows a parameter. With fewer, local optima abound, so every fit gets a start of its own

Key = tuple[int, int]  # a family's place, and a number of components


class Figures(NamedTuple):
    """Lower is better for the three criteria.

    icl: BIC, plus twice the log of the chance that every row is of its likeliest component.
    entropy: 1 if every row's component is certain, and 0 if the row says nothing of it.
    smallest: the least of the weights.
    """

    log_likelihood: float
    parameters: int
    aic: float
    bic: float
    icl: float
    entropy: float
    smallest: float

    @classmethod
    def of(cls, model: Model, rows: Rows) -> "Figures":
        def sums(R: Array, scores: Array, w: Array | None) -> Array:
            terms = np.array([scores, np.log(R.T.copy().max(axis=0)), entropy(R)])
            return np.asarray(terms.sum(axis=1) if w is None else terms @ w)

        mixture, design, weights = model.distribution, rows.design, model.weights
        if design is not None and model.membership:
            totals, n = (
                sums(*Classifier(mixture, model.membership).posterior(rows.X, design), design.weights),
                design.total,
            )
            weights = model.membership.mean_shares(weights, design)
        else:
            totals, n = rows.sum(lambda X, w: sums(mixture.responsibilities(X), mixture.logpdf(X), w)), rows.total
        (likelihood, certainty, confusion), size = totals.tolist(), model.n_parameters
        bic = size * math.log(n) - 2 * likelihood
        clarity = 1 - confusion / n / math.log(model.n_components) if model.n_components > 1 else 1.0
        return cls(likelihood, size, 2 * (size - likelihood), bic, bic - 2 * certainty, clarity, float(min(weights)))


class GridFit(NamedTuple):
    """A fit in its family's coordinates, and the figures of the model that users get from it."""

    fit: Fit
    figures: Figures


@dataclass(eq=False)
class Grid:
    """The best fit so far of each family at each count; `failures` says why one has none."""

    rows: Rows
    families: Sequence[Family]
    criterion: str
    transform: TableTransform

    def __post_init__(self) -> None:
        encoded = self.transform.encode(self.rows)
        self.problems = [Recipe((Part(family, 1),)).problem(encoded) for family in self.families]
        self.fits: dict[Key, GridFit] = {}
        self.failures: dict[Key, str] = {}

    def ranking(self, count: int | None = None) -> list[Key]:
        """The fits, or those of one count, best first. The earlier family wins among those that are one model."""
        keys = sorted(key for key in self.fits.copy() if count in (None, key[1]))
        return sorted(keys, key=lambda key: round(getattr(self.fits[key].figures, self.criterion), 4))

    def attempt(self, key: Key, start: Start, tol: float, rng: Rng) -> None:
        """Fit from this start, and keep the result if it is the best so far."""
        if key[1] > max(self.rows.total / CLASS_ROWS, 1):
            self.failures[key] = f"{key[1]} components need at least {key[1] * CLASS_ROWS} rows."
            return
        problem = self.problems[key[0]]
        problem = replace(problem, parts=(problem.parts[0]._replace(count=key[1]),), tol=tol, is_trial=tol > TOL)
        try:
            result = fit(problem, choose("optimizer", "auto", problem), rng, start=start, show_progress=False)
            check_spread(result.model, problem.rows)
        except (Refusal, *BREAKDOWNS) as error:
            self.failures[key] = str(error)
            return
        new = GridFit(result, Figures.of(in_table_columns(result.model, self.transform), self.rows))
        if key not in self.fits or new.figures.bic < self.fits[key].figures.bic:
            self.fits[key] = new

    def _like(self, key: Key) -> Start:
        """A start on the rows that a fit's components own."""
        model = self.fits[key].fit.model
        return lambda problem, rng: start_from_pilot(problem, model, rng)

    def _divisions(self, key: Key) -> list[Start]:
        """Starts that each divide one component of the same family's fit with one fewer, the heaviest first.

        Those know nothing of a design, so with one some fresh starts follow.
        """
        if not (smaller := self.fits.get((key[0], key[1] - 1))):
            return []
        model, fresh = smaller.fit.model, [best_start] * FINALISTS * (self.rows.design is not None)
        heaviest = np.argsort(-model.weights)[:DIVISIONS].tolist()
        return [*(functools.partial(divided_start, model, k) for k in heaviest), *fresh]

    def _needs_own_start(self, key: Key) -> bool:
        """Whether it has no fit, or few rows for its parameters."""
        return key not in self.fits or self.rows.total < AMPLE * self.fits[key].figures.parameters

    def gain(self, key: Key) -> float:
        """In log-likelihood, over the same family with one component fewer; NaN if either has no fit."""
        larger, smaller = self.fits.get(key), self.fits.get((key[0], key[1] - 1))
        return larger.figures.log_likelihood - smaller.figures.log_likelihood if larger and smaller else math.nan

    def fill(self, counts: Sequence[int], rng: Rng, progress: Progress) -> None:
        """Every family at every count, roughly, and then the best few with care."""
        rough, last = max(ROUGH / self.rows.total, TOL), len(self.families) - 1

        def at(count: int, rng: Rng) -> None:
            # Starts cost more than fits, so most families begin where the best one so far ended.
            if last:
                self.attempt((0, count), kmeans_start, rough, rng)
            for i in range(last, -1, -1):
                for source in self.ranking(count)[:1] if 0 < i < last else ():
                    self.attempt((i, count), self._like(source), rough, rng)
                if self._needs_own_start((i, count)):
                    self.attempt((i, count), best_start, rough, rng)
            progress.advance(1)

        def repair(i: int, rng: Rng) -> None:
            # A fit that is less likely than one with fewer components is a poor local optimum.
            for count in counts:
                if self.gain((i, count)) < 0:
                    self.attempt((i, count), self._divisions((i, count))[0], rough, rng)

        def finish(task: tuple[Key, list[Start]], rng: Rng) -> None:
            for start in task[1]:
                self.attempt(task[0], start, rough, rng)
            self.attempt(task[0], lambda *_: self.fits[task[0]].fit.model, TOL, rng)

        seeded_map(at, counts[::-1], rng)
        finished: list[Key] = []
        while True:
            seeded_map(repair, range(last + 1), rng)
            if not (due := [key for key in self._finalists() if key not in finished]):
                return
            seeded_map(finish, [(key, self._divisions(key)) for key in due], rng)
            finished += due

    def _finalists(self) -> list[Key]:
        """The best few, and the very best's family with one component more and one fewer."""
        ranking = self.ranking()
        neighbours = [(i, count + step) for i, count in ranking[:1] for step in (-1, 1)]
        return [key for key in dict.fromkeys(ranking[:FINALISTS] + neighbours) if key in self.fits]

    def p_value(self, i: int, count: int, n: int, rng: Rng) -> float:
        """McLachlan's bootstrap test of `count` components against one fewer, on n tables drawn from the smaller fit.

        The tables have the rows' missing cells, and get a finalist's starts. NaN if none of them could be fitted.
        """
        null, schema = in_table_columns(self.fits[i, count - 1].fit.model, self.transform), self.rows.schema
        design, key = self.rows.design, (0, count)
        missing = np.isnan(self.rows.pick(round(self.rows.total)) if design is None else self.rows.X)

        def gain(_: int, rng: Rng) -> float:
            if design is not None and null.membership:
                cells = drawn_rows(null.distribution, null.membership, self.rows.X, design, rng)[0]
            else:
                cells = null.distribution.draw(len(missing), rng)
            rows = Rows(np.where(missing, np.nan, rounded_cells(schema, cells)), None, schema, design=design)
            grid = Grid(rows, [self.families[i]], "bic", self.transform)
            tol = max(ROUGH / 10 / len(missing), TOL)
            grid.attempt((0, count - 1), self._like((i, count - 1)), tol, rng)
            grid.attempt(key, best_start, tol, rng)
            for start in grid._divisions(key):
                grid.attempt(key, start, tol, rng)
            return grid.gain(key)

        gains = np.array(seeded_map(gain, range(n), rng))
        gains = gains[~np.isnan(gains)]
        return float((1 + (gains >= self.gain((i, count))).sum()) / (1 + len(gains))) if len(gains) else math.nan


def check_spread(model: Model, rows: Rows) -> None:
    """Without an allowance for rounding, a component on tied values or on too few rows has any likelihood at all."""
    block, columns = model.blocks[0], rows.columns
    if any(column.role for column in rows.schema):
        if model.n_components > 1 and not design_of(rows).has_prior and rests_on_few_rows(model, rows):
            raise Breakdown("A component collapsed onto too few rows.")
    elif not block.family.rounding and (free := rows.schema.real & ~columns.constant).any():
        scales = block.integrals.frame.scales[:, free] / columns.step[free, None]
        if np.linalg.svd(scales, compute_uv=False).min() < 1 / math.sqrt(12):  # the deviation of rounding to one step
            raise Breakdown("A component collapsed onto tied values, dependent columns or too few rows.")
