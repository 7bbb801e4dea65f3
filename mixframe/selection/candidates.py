"""The candidates of a stack: recipes tried on folds of the rows, at more and more components."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from mixframe._ext import kernels
from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Rng
from mixframe.data.rows import SMALL, Rows
from mixframe.data.sampling import embedded, thin
from mixframe.data.wild import tame_range
from mixframe.errors import BREAKDOWNS
from mixframe.family.contract import Family
from mixframe.family.learning import Structure
from mixframe.fit.cross_validation import FOLDS, LOWEST_SCORE, FoldFit, Folds, has_peaked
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
LOOKAHEAD = 4  # a series goes on if this many more sizes, each gaining as the last did, would bring it the lead,
CLOSE_NATS = 30  # and so does one whose held-out total is this close to the lead
TEMPERATURE = 3.0  # nats, in one column: how softly the better of several fits is preferred
STRAY = 10  # a stray row's score is this many times as far below the median as any other row's
FINISHING_ROWS = 2**17  # training on more rows than this is dear, and predicts little better
SLOW_ROWS = 4096  # the most rows of a fold that a slow optimizer trains on


def soft_choice(totals: Array, d: int) -> Array:
    """Shares that favour the higher log-likelihoods. Their noise adds up over the d columns."""
    shares = np.exp((totals - totals.max()) / (TEMPERATURE * math.sqrt(d)))
    return np.asarray(shares / shares.sum())


def lowest_tame(scores: Array) -> float:
    """A row that scores below this is a stray: its score is wild, by the rule that finds a column's wild values."""
    return tame_range(np.sort(np.maximum(scores, LOWEST_SCORE)), STRAY)[0]


@dataclass(frozen=True, eq=False)
class TransformedFolds(Folds):
    """Folds in the coordinates of one transform. Held-out rows are scored in the table's own units."""

    transform: TableTransform
    _thinned: dict[tuple[int, int], tuple[Rows, Array, Array]] = field(default_factory=dict)  # by fold and size

    @classmethod
    def under(cls, transform: TableTransform, folds: Folds, seed: int) -> Self:
        """One seed gives every transform the same noise, so that their scores compare."""
        encoded = folds.rows
        rows = transform.coordinates(encoded, np.random.default_rng(seed), row_for_row=True)
        noisy = transform.dequantise(encoded, np.random.default_rng(seed), row_for_row=True).X
        points, log_jacobians = transform.warped(np.where([c.step > 0 for c in encoded.schema], encoded.X, noisy))
        rows = Rows(*rows.weighted(), rows.schema)
        own = cls(rows.described_as(rows), folds.labels, points, log_jacobians, transform)
        for each in (rows, *own.training):
            each.knowing(separate=each)
        return own

    def partition(self, i: int, count: int, rng: Rng) -> tuple[Rows, Array]:
        """Some of a fold's rows, in `count` clusters."""
        rows = self.training[i]
        size = min(max(1024, count * max(32, 4 * self.rows.d)), rows.n)
        if (i, size) not in self._thinned:
            X, w = thin(*rows.weighted(), self.rows.columns, size, (i + 0.5) / FOLDS)
            self._thinned[i, size] = Rows(X, w, self.rows.schema), w, self._points(i, X, w)
        some, w, Z = self._thinned[i, size]
        return some, shares_of(kernels.kmeans(Z, w, min(count, len(Z)), rng), count)

    def _points(self, i: int, X: Array, w: Array) -> Array:
        """Every other fold is whitened for k-means, which makes the folds' fits differ."""
        Z = embedded(X, w, self.rows.columns)
        if i % 2 == 0:
            return Z
        return Z @ np.linalg.inv(np.linalg.cholesky(Z.T @ Z / len(Z) + 0.01 * np.eye(Z.shape[1]))).T


@dataclass(frozen=True, eq=False)
class Candidate:
    """A recipe at one size, with its `fits` on each fold so far. A slow recipe averages several a fold."""

    series: "CandidateSeries"
    counts: tuple[int, ...]
    fits: list[list[FoldFit]]

    def extends(self, other: "Candidate") -> bool:
        """Whether it is the same candidate, perhaps on other folds too."""
        return self.series is other.series and self.counts == other.counts

    def _shares(self, fold: list[FoldFit]) -> Array:
        return soft_choice(np.array([fit.total for fit in fold]), self.series.folds.rows.d)

    @functools.cached_property
    def scores(self) -> Array:
        """The held-out log-density of each row of those folds."""
        terms = [np.transpose([fit.scores for fit in fold]) + np.log(self._shares(fold) + 1e-300) for fold in self.fits]
        return np.concatenate([log_sum_exp(each) for each in terms])

    @property
    def weights(self) -> Array:
        """Those rows' weights."""
        return self.series.folds.weights[: len(self.scores)]

    @functools.cached_property
    def total(self) -> float:
        """Of the scores, with a stray row's raised. Another member can cover that row, so it must not sink this one."""
        return float(self.weights @ np.maximum(self.scores, lowest_tame(self.scores)))

    @property
    def n_components(self) -> int:
        """Of its typical model."""
        return round(np.mean([self._shares(fold) @ [fit.model.n_components for fit in fold] for fold in self.fits]))


class Job(NamedTuple):
    """A fit to make on one fold, with each part's count of components. It starts from a pilot, or else from k-means."""

    series: "CandidateSeries"
    fold: int
    counts: tuple[int, ...]
    pilot: Model | None = None


@dataclass(eq=False)
class CandidateSeries:
    """One recipe, and its candidate at each count of components. `objections` or `breakdowns` say why it has none."""

    recipe: Recipe
    folds: TransformedFolds
    candidates: list[Candidate] = field(default_factory=list)
    tried: set[tuple[int, ...]] = field(default_factory=set)
    objections: list[str] = field(default_factory=list)
    breakdowns: list[str] = field(default_factory=list)
    shaped: dict[int, list[Family]] = field(default_factory=dict)  # by fold

    @functools.cached_property
    def problem(self) -> Problem:
        problem = self.recipe.problem(self.folds.rows, self.folds.training[0])
        return replace(problem, tol=max(TOL, 0.3 / self.folds.rows.total))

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
            self.shaped[i] = [Structure(family).shaped(self.folds.training[i]) for family in self.problem.families]
        return self.shaped[i]

    @property
    def varies_by_fold(self) -> bool:
        """Whether its families take a structure from the rows, and two folds give different ones."""
        return self.families(0) != self.families(1)

    def _sized(self, families: Sequence[Family], counts: Sequence[int], rows: Rows) -> Problem:
        parts = tuple(Part(family, count) for family, count in zip(families, counts, strict=True))
        problem = replace(self.problem, rows=rows, parts=parts)
        return with_closed_forms(problem) if self.is_quick else problem

    def fitted(self, i: int, counts: Sequence[int], pilot: Model | None, rng: Rng) -> FoldFit | None:
        """On fold i, from a pilot or else from k-means; None if the fit breaks down."""
        rows = self.folds.training[i]
        if not self.is_quick:
            rows = Rows(*thin(*rows.weighted(), rows.columns, SLOW_ROWS, rng.random()), rows.schema).described_as(rows)
        problem = self._sized(self.families(i), counts, rows)
        try:
            model = self._start(problem, i, pilot, rng)
            return self.folds.scored(i, improve(self._reopened(problem), self.optimizer, model, rng, self._steps))
        except BREAKDOWNS as error:
            self.breakdowns.append(str(error))
            return None

    def _start(self, problem: Problem, i: int, pilot: Model | None, rng: Rng) -> Model:
        if pilot:
            return start_from_pilot(problem, pilot, rng)
        return model_from_shares(problem.parts, *self.folds.partition(i, cluster_count(problem) or 1, rng), rng)

    def _reopened(self, problem: Problem) -> Problem:
        """A search may go as far as the recipe allows."""
        if not self.optimizer.searches:
            return problem
        pairs = zip(problem.parts, self.problem.parts, strict=True)
        return replace(problem, parts=tuple(part._replace(most=own.most) for part, own in pairs))

    def finished(self, model: Model, rows: Rows, rng: Rng) -> Model:
        """A fold's model after a little training on all the rows."""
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
            return improve(problem, optimizer, model, rng, steps)
        except BREAKDOWNS:
            return model

    def _without_strays(self, model: Model, rows: Rows, rng: Rng) -> Rows:
        """A stray row has no component of its own, and one that grew to reach it would be lost to the other rows."""
        sample = self.folds.rows
        scores = model.distribution.logpdf(sample.X)
        if scores.min() >= (lowest := lowest_tame(scores)):
            return rows
        bar = np.median(scores) - STRAY * (np.median(scores) - lowest)

        def change(X: Array, w: Array | None, _: Rng) -> tuple[Array, Array]:
            return X, (model.distribution.logpdf(X) >= bar) * (1.0 if w is None else w)

        return rows.through(change, rng).knowing(columns=rows.columns, summary=sample, has_missing=rows.has_missing)

    def may_improve(self, best: float) -> bool:
        """Whether more components may help: not once its scores have peaked, nor if they gain too slowly to lead."""
        totals = [candidate.total for candidate in self.candidates]
        if len(totals) < 2:
            return len(self.tried) < 3
        gain = totals[-1] - max(totals[:-1])
        return not has_peaked(totals) and best - totals[-1] < max(LOOKAHEAD * gain, CLOSE_NATS)
