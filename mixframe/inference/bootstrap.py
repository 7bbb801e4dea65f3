"""Refits of one mixture to reweighted rows, with their components in its order."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.resampling import are_frequencies, redrawn
from mixframe.data.rows import Rows
from mixframe.errors import BREAKDOWNS
from mixframe.fit.em_step import responsibilities
from mixframe.fit.finishing import in_family_columns
from mixframe.fit.loop import Fit, Refusal, Start, fit
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import Part, Problem
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.start import best_start
from mixframe.model.model import Model
from mixframe.plugin.registry import choose
from mixframe.transforms.bounds import as_box
from mixframe.transforms.table import TableTransform


class Replicate(NamedTuple):
    """A refit, and for each component the Jaccard index of the rows that it gets there and in the fitted model."""

    model: Model
    overlaps: Array


class Resampler:
    """Holds what a fit chose: the columns' types and warps, the families, their counts and the regularizers."""

    def __init__(self, recipe: Recipe, fitted: Fit, rows: Rows, rng: Rng) -> None:
        self.model, self.as_frequencies, self.max_iter = fitted.model, are_frequencies(rows), recipe.max_iter
        transform = fitted.transform or TableTransform(rows.schema)
        as_box(recipe.bounds, rows)  # which refuses a row outside them
        rows, self.inner = (
            transform.coordinates(transform.encode(rows), rng),
            in_family_columns(fitted.model, transform),
        )
        parts = tuple(Part(block.family, block.count) for block in self.inner.blocks)
        problem = replace(recipe.problem(rows), parts=parts, regularizers=fitted.regularizers).closed()
        optimizer: Optimizer = choose("optimizer", recipe.optimizer, problem)
        self.problem: Problem = problem
        self.optimizer: Optimizer = choose("optimizer", "auto", problem) if optimizer.searches else optimizer
        self.sample = rows.sample.weighted()
        self.shares = self._shares(self.inner)

    def _shares(self, model: Model) -> Array:
        return responsibilities(model, self.sample[0])

    def _reweighted(self, X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array]:
        return X, redrawn(np.ones(len(X)) if w is None else w, self.as_frequencies, rng)

    def __call__(self, rng: Rng) -> Replicate | None:
        """A climb from the fitted model; None if it breaks down.

        That would make a solution look firm even where another is as good, so a fresh start's, if it is better, gives
        the overlaps. It does not give the figures, since its components may be other groups altogether.
        """
        rows = self.problem.rows.through(self._reweighted, rng).knowing(columns=self.problem.rows.columns)
        if not (model := self._climbed(rows, lambda *_: self.inner, rng)):
            return None
        may_differ = model.n_components > 1 and not self.problem.holds
        alternative = self._climbed(rows, best_start, rng) if may_differ else None
        order, overlaps = self._matched(model)
        if alternative and alternative.mean_logpdf(rows) > model.mean_logpdf(rows):
            overlaps = self._matched(alternative)[1]
        blocks = tuple(
            replace(block.take(order[span] - span.start), kept=old.kept, transform=old.transform)
            for block, old, span in zip(model.blocks, self.model.blocks, model.spans, strict=True)
        )
        return Replicate(Model(blocks, model.weights[order], self.model.schema), overlaps)

    def _climbed(self, rows: Rows, start: Start, rng: Rng) -> Model | None:
        problem = replace(self.problem, rows=rows)
        try:
            return fit(problem, self.optimizer, rng, start=start, max_iter=self.max_iter, show_progress=False).model
        except (Refusal, *BREAKDOWNS):
            return None

    def _matched(self, model: Model) -> tuple[Labels, Array]:
        """For each fitted component, the one of its block in a refit that owns much the same rows; and the overlaps."""
        from scipy.optimize import linear_sum_assignment

        shares, order = self._shares(model), np.arange(model.n_components)
        if not self.problem.holds:
            soft = self._jaccard(self.shares, shares)
            order = np.concatenate([s.start + linear_sum_assignment(-soft[s, s])[1] for s in model.spans])
        own, other = (np.eye(len(order))[each.argmax(axis=1)] for each in (self.shares, shares[:, order]))
        return order, self._jaccard(own, other).diagonal()

    def _jaccard(self, first: Array, second: Array) -> Array:
        w = self.sample[1]
        common = first.T * w @ second
        return np.asarray(common / ((w @ first)[:, None] + w @ second - common + 1e-300))
