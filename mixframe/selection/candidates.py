"""The candidates of a stack: recipes tried on folds of the rows, at more and more components."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.data.rows import SAMPLE_SIZE, SMALL, Rows
from mixframe.data.sampling import embedded, thin
from mixframe.data.wild import WILD_SHARE
from mixframe.distributions.block import Block
from mixframe.errors import BREAKDOWNS
from mixframe.family.contract import Family
from mixframe.family.learning import Structure
from mixframe.fit.loop import improve, objections, quick_fit
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import Part, Problem
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.shares import model_from_shares, shares_of
from mixframe.fit.starts.start import start_from_pilot
from mixframe.fit.starts.subsample import cluster_count
from mixframe.fit.training_rows import with_closed_forms
from mixframe.fit.tuning import tuned
from mixframe.model.model import Model
from mixframe.plugin.registry import choose
from mixframe.transforms.table import TableTransform
from mixframe.transforms.warping import all_take_warps

TOL = 5e-4  # averaging gains more than converging would
STEPS, ROUNDS = 40, 2  # on a fold: the most steps of EM, and the rounds of a slow optimizer
LOOKAHEAD = 4  # a series goes on if this many more sizes, each gaining as the last did, would bring it near the lead
CLOSE_NATS = 10  # held-out totals this close may swap places by chance
FEWEST_ROWS = 3.5  # in a component, with its pseudo-row: one or two rows must not get a component of their own
SMALL_ROWS = 20  # a larger component that lacks a column is a true group, whose rows do not have it
# A stray row scores below the median row by this many nats for each row of the table, and by this many at least.
STRAY, STRAY_NATS = 0.25, 100
FINISHING_ROWS = 2**17  # of a far larger table take all but the last step, which predicts as well as all its rows do
SLOW_ROWS = 4096  # the most rows of a fold that a slow optimizer trains on


@dataclass(frozen=True, eq=False)
class TransformedFolds:
    """The rows under one transform: all of them, each fold's training rows, and each row's fold.

    `scored` are the same rows as they are scored when held out, and `log_jacobians` are theirs.
    """

    transform: TableTransform
    rows: Rows
    training: list[Rows]
    fold: Labels
    scored: Array
    log_jacobians: Array
    _whole_points: dict[int, Array] = field(default_factory=dict)  # of each fold that needs no thinning

    @classmethod
    def of(cls, encoded: Rows, transform: TableTransform, fold: Labels, seed: int) -> Self:
        """One seed gives every transform the same noise, so that their scores compare."""
        rows = transform.coordinates(encoded, np.random.default_rng(seed), row_for_row=True)
        noisy = transform.dequantise(encoded, np.random.default_rng(seed), row_for_row=True).X
        scored, log_jacobians = transform.warped(np.where([c.step > 0 for c in encoded.schema], encoded.X, noisy))
        Z, w = rows.weighted()
        rows = Rows(Z, w, rows.schema)
        others = [(fold != i) | (len(fold) == 1) for i in range(fold.max() + 1)]
        training = [Rows(Z[mask], w[mask], rows.schema).described_as(rows) for mask in others]
        for each in (rows, *training):
            each.knowing(separate=each)
        return cls(transform, rows.described_as(rows), training, fold, scored, log_jacobians)

    def partition(self, i: int, count: int, rng: Rng) -> tuple[Rows, Array]:
        """Some of a fold's rows, in `count` clusters."""
        rows, size = self.training[i], max(1024, count * max(32, 4 * self.rows.d))
        X, w = thin(*rows.weighted(), self.rows.columns, size, rng.random())
        if len(X) == rows.n and i not in self._whole_points:
            self._whole_points[i] = self._points(i, X, w)
        Z = self._whole_points[i] if len(X) == rows.n else self._points(i, X, w)
        return Rows(X, w, self.rows.schema), shares_of(kernels.kmeans(Z, w, min(count, len(Z)), rng), count)

    def _points(self, i: int, X: Array, w: Array) -> Array:
        """Folds take different metrics, which makes their fits differ."""
        Z = embedded(X, w, self.rows.columns)
        return Z @ np.linalg.inv(np.linalg.cholesky(Z.T @ Z / len(Z) + 0.01 * np.eye(Z.shape[1]))).T if i % 2 else Z


class Fold(NamedTuple):
    """A model in its family's coordinates, and the log-density in the user's of the rows that it did not see."""

    model: Model
    scores: Array


class Trial(NamedTuple):
    """A recipe at one size. `fits` has models and their shares for each fold so far, whose rows have `scores`."""

    series: "CandidateSeries"
    counts: tuple[int, ...]
    fits: list[list[tuple[Model, float]]]
    scores: Array
    total: float

    @property
    def n_components(self) -> int:
        """Of its typical model."""
        return round(sum(share * model.n_components for fold in self.fits for model, share in fold) / len(self.fits))


@dataclass(eq=False)
class CandidateSeries:
    """One recipe in one space, and its trials at each size. `objections` or `breakdowns` say why it has none."""

    recipe: Recipe
    space: TransformedFolds
    trials: list[Trial] = field(default_factory=list)
    tried: set[tuple[int, ...]] = field(default_factory=set)
    objections: list[str] = field(default_factory=list)
    breakdowns: list[str] = field(default_factory=list)
    shaped: dict[int, list[Family]] = field(default_factory=dict)  # by fold

    @functools.cached_property
    def problem(self) -> Problem:
        return replace(
            self.recipe.problem(self.space.rows, self.space.training[0]), tol=max(TOL, 0.3 / self.space.rows.total)
        )

    @property
    def takes_warps(self) -> bool:
        return all_take_warps(self.recipe.families)

    @property
    def _smallest(self) -> Problem:
        return replace(self.problem.closed(), regularizers=self.problem.regularizers)

    @functools.cached_property
    def optimizer(self) -> Optimizer:
        optimizer: Optimizer = choose("optimizer", self.recipe.optimizer, self._smallest)
        return optimizer

    @functools.cached_property
    def is_quick(self) -> bool:
        return self.optimizer.uses_m_step(self.problem.closed())

    def admitted(self) -> bool:
        """Whether it can fit these rows at all."""
        self.objections = list(objections(self._smallest, self.optimizer))
        return not self.objections

    def tune(self, rng: Rng) -> None:
        """Choose, once, the strengths that its regularizers leave open."""
        self.problem = tuned(self.problem, quick_fit, rng)

    @property
    def _steps(self) -> int:
        return min(STEPS if self.is_quick else ROUNDS, self.recipe.max_iter)

    @property
    def description(self) -> str:
        families = " + ".join(map(str, self.problem.families))
        regularizers = [each.label for each in self.problem.penalties + self.problem.perturbations]
        words = ["warped"] * self.recipe.asinh + [families]
        words += ["with", " and ".join(dict.fromkeys(regularizers))] if regularizers else []
        words += ["by", self.optimizer.label] if self.optimizer.searches else []
        words += [f"in {self._steps} steps"] if self.recipe.max_iter < STEPS else []
        return " ".join(words)

    def counts(self, rung: int) -> tuple[int, ...]:
        """A recipe that names a search is tried once, from the fewest components."""
        rung = 1 if self.optimizer.searches else rung
        return tuple(min(max(rung, part.count), part.limit) for part in self.problem.parts)

    def suits(self, pilot: Model) -> bool:
        """Whether it may have as many components as the pilot."""
        return all(p.count <= block.count <= p.limit for p, block in zip(self.problem.parts, pilot.blocks, strict=True))

    def families(self, i: int) -> list[Family]:
        """With a structure, such as a tree, from fold i's rows alone. Its scores are then fair, and folds differ."""
        if not i:
            return self.problem.families
        if i not in self.shaped:
            self.shaped[i] = [Structure(family).shaped(self.space.training[i]) for family in self.problem.families]
        return self.shaped[i]

    def _sized(self, families: Sequence[Family], counts: Sequence[int], rows: Rows) -> Problem:
        parts = tuple(Part(family, count) for family, count in zip(families, counts, strict=True))
        problem = replace(self.problem, rows=rows, parts=parts)
        return with_closed_forms(problem) if self.is_quick else problem

    def fitted(self, i: int, counts: Sequence[int], pilot: Model | None, rng: Rng) -> Fold | None:
        """On fold i, from a pilot or else from k-means; None if the fit breaks down."""
        rows = self.space.training[i]
        if not self.is_quick:
            rows = Rows(*thin(*rows.weighted(), rows.columns, SLOW_ROWS, rng.random()), rows.schema).described_as(rows)
        problem = self._sized(self.families(i), counts, rows)
        held = self.space.fold == i
        try:
            model = self._start(problem, i, pilot, rng)
            model = improve(self._reopened(problem), self.optimizer, model, rng, self._steps)
            scores = np.maximum(model.logpdf(self.space.scored[held]), -1e100)
        except BREAKDOWNS as error:
            self.breakdowns.append(str(error))
            return None
        return Fold(model, scores + self.space.log_jacobians[held])

    def _start(self, problem: Problem, i: int, pilot: Model | None, rng: Rng) -> Model:
        if pilot:
            return start_from_pilot(problem, pilot, rng)
        return model_from_shares(problem.parts, *self.space.partition(i, cluster_count(problem) or 1, rng), rng)

    def _reopened(self, problem: Problem) -> Problem:
        """A search may go as far as the recipe allows."""
        if not self.optimizer.searches:
            return problem
        pairs = zip(problem.parts, self.problem.parts, strict=True)
        return replace(problem, parts=tuple(part._replace(most=own.most) for part, own in pairs))

    def finished(self, model: Model, rows: Rows, rng: Rng) -> Model:
        """A fold's model after a little training on all the rows."""
        model = _trimmed(model, rows)
        rows = self._without_strays(model, rows, rng)
        problem = self._sized(self.problem.families, [block.count for block in model.blocks], rows).closed()
        optimizer = choose("optimizer", "auto", problem) if self.optimizer.searches else self.optimizer
        steps = math.ceil(self._steps / 4) if self.is_quick else self._steps
        problem = replace(problem, tol=problem.tol / 4)
        try:
            if rows.n > 2 * FINISHING_ROWS and FINISHING_ROWS * rows.d <= SMALL:
                X = rows.pick(FINISHING_ROWS)
                some = Rows(X, np.full(len(X), rows.total / len(X)), rows.schema).described_as(rows)
                model, steps = improve(replace(problem, rows=some), optimizer, model, rng, steps), 1
            model = improve(problem, optimizer, model, rng, steps)
        except BREAKDOWNS:
            return model
        return _trimmed(model, rows)

    def _without_strays(self, model: Model, rows: Rows, rng: Rng) -> Rows:
        """A stray row has no component of its own, and one that grew to reach it would be lost to the other rows."""
        sample = self.space.rows
        scores = model.distribution.logpdf(sample.X)
        bar = np.median(scores) - max(STRAY * rows.total, STRAY_NATS)
        if not 0 < np.count_nonzero(scores < bar) <= WILD_SHARE * sample.n + 1:
            return rows

        def change(X: Array, w: Array | None, _: Rng) -> tuple[Array, Array]:
            return X, (model.distribution.logpdf(X) >= bar) * (1.0 if w is None else w)

        return rows.through(change, rng).knowing(columns=rows.columns, summary=sample, has_missing=rows.has_missing)

    def may_improve(self, best: float) -> bool:
        """Whether more components may help: not after two sizes that did not, nor if it gains too slowly to lead."""
        totals = [trial.total for trial in self.trials]
        if len(totals) < 2:
            return len(self.tried) < 3
        if (gain := totals[-1] - max(totals[:-1])) > 0:
            return best - totals[-1] < LOOKAHEAD * gain + CLOSE_NATS
        return len(totals) - int(np.argmax(totals)) <= 2 and best - totals[-1] < 3 * CLOSE_NATS


def _are_light(model: Model, rows: Rows) -> Mask:
    """Which components have only a row or two. Under uneven weights, those must be counted."""
    is_light = model.weights * rows.total < FEWEST_ROWS
    if rows.n > SAMPLE_SIZE or rows.weights is None or rows.weights.max() < 1.5 * np.median(rows.weights):
        return is_light
    return np.asarray(is_light | (model.distribution.responsibilities(rows.X).sum(axis=0) < FEWEST_ROWS - 1))


def _are_degenerate(model: Model, rows: Rows) -> Mask:
    """Which small components have only a row or two in a common number column, and else rows that lack it."""
    X, w = rows.summary.weighted()
    seen = ~np.isnan(X)
    for number, indicator, _ in rows.schema.indicators:
        seen[:, number] = seen[:, indicator]
    seen = seen[:, rows.schema.real & (w @ seen > w.sum() / 2)]
    if seen.all() or not all_take_warps([block.family for block in model.blocks]):
        return np.zeros(model.n_components, dtype=bool)
    R = model.distribution.responsibilities(X).T * w
    return np.asarray(((R @ seen).min(axis=1) < FEWEST_ROWS - 1) & (R.sum(axis=1) < SMALL_ROWS))


def _trimmed(model: Model, rows: Rows) -> Model:
    """Without components that a row or two have made, unless a block would then have none.

    Such a one is light, or degenerate in a column, or wider than the whole table from growing to reach a stray row.
    """
    columns = rows.columns
    reach = np.where(rows.schema.real, columns.high - columns.low + columns.step, np.inf)
    widths = np.vstack([np.linalg.norm(block.integrals.frame.scales, axis=2) for block in model.blocks])
    dropped = _are_light(model, rows) | _are_degenerate(model, rows) | (widths > reach).any(axis=1)
    kept = [np.flatnonzero(~dropped[span]) for span in model.spans]
    if not dropped.any() or not all(map(len, kept)):
        return model
    blocks, weights = tuple(map(Block.take, model.blocks, kept)), model.weights[~dropped]
    return replace(model, blocks=blocks, weights=weights / weights.sum())
