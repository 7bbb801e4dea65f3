"""Refits of one mixture to reweighted rows, with their components in its order."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.resampling import are_frequencies, redrawn
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.distributions.membership import Classifier
from mixframe.errors import BREAKDOWNS
from mixframe.fit.em_step import responsibilities
from mixframe.fit.finishing import in_family_columns
from mixframe.fit.loop import Fit, Refusal, Start, fit
from mixframe.fit.optimizer import Optimizer
from mixframe.fit.problem import Part, Problem
from mixframe.fit.recipe import Recipe
from mixframe.fit.starts.start import best_start
from mixframe.fit.starts.units import design_of, unit_sample
from mixframe.model.model import Model
from mixframe.plugin.registry import choose
from mixframe.transforms.bounds import as_box
from mixframe.transforms.table import TableTransform


class Replicate(NamedTuple):
    """A refit, and for each component the Jaccard index of the rows that it gets there and in the fitted model."""

    model: Model
    overlaps: Array
    weights: Array  # the components' shares of the reweighted rows


class Resampler:
    """Holds what a fit chose: the columns' types and warps, the families, their counts and the regularizers."""

    def __init__(self, recipe: Recipe, fitted: Fit, rows: Rows, rng: Rng) -> None:
        self.model, self.max_iter = fitted.model, recipe.max_iter
        self.as_frequencies = are_frequencies(rows) if rows.design is None else not rows.design.is_sampled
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
        self.sample = rows.sample if rows.design is None else unit_sample(rows, SAMPLE_SIZE, rng)
        self.weights = self.sample.weighted()[1] if rows.design is None else design_of(self.sample).unit_weights
        self.shares = self._shares(self.inner)

    def _shares(self, model: Model) -> Array:
        if not model.membership:
            return responsibilities(model, self.sample.weighted()[0])
        return Classifier(model.encoded, model.membership).posterior(self.sample.X, design_of(self.sample))[0]

    def _reweighted(self, rng: Rng) -> Rows:
        """Each row, or each of a design's units."""

        def change(X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array]:
            return X, redrawn(np.ones(len(X)) if w is None else w, self.as_frequencies, rng)

        if (design := (rows := self.problem.rows).design) is None:
            return rows.through(change, rng)
        design = replace(design, weights=change(design.terms, design.weights, rng)[1])
        return replace(rows, weights=design.row_weights, design=design)

    def __call__(self, rng: Rng) -> Replicate | None:
        """A climb from the fitted model; None if it breaks down.

        That would make a solution look firm even where another is as good, so a fresh start's, if it is better, gives
        the overlaps. It does not give the figures, since its components may be other groups altogether.
        """
        rows = self._reweighted(rng).knowing(columns=self.problem.rows.columns)
        if not (model := self._climbed(rows, lambda *_: self.inner, rng)):
            return None
        may_differ = model.n_components > 1 and not self.problem.holds
        alternative = self._climbed(rows, best_start, rng) if may_differ else None
        order, overlaps = self._matched(model)
        if alternative and _likelihood(alternative, rows) > _likelihood(model, rows):
            overlaps = self._matched(alternative)[1]
        blocks = tuple(
            replace(block.take(order[span] - span.start), kept=old.kept, transform=old.transform)
            for block, old, span in zip(model.blocks, self.model.blocks, model.spans, strict=True)
        )
        membership = model.membership and model.membership.take(order)
        weights = model.weights[order]
        shares = membership.mean_shares(weights, design_of(rows)) if membership else weights
        return Replicate(Model(blocks, weights, self.model.schema, membership=membership), overlaps, shares)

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
        w = self.weights
        common = first.T * w @ second
        return np.asarray(common / ((w @ first)[:, None] + w @ second - common + 1e-300))


def _likelihood(model: Model, rows: Rows) -> float:
    if not model.membership:
        return model.mean_logpdf(rows)
    return Classifier(model.encoded, model.membership).log_likelihood(rows.X, design_of(rows))
