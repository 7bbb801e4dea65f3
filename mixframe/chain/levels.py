"""The distribution of a few or many levels given other columns: a logistic regression at each choice, and trees."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mixframe._ext import kernels
from mixframe.chain.halving import Choices, Descent, choice_trees
from mixframe.chain.inputs import Design
from mixframe.chain.linear import logistic
from mixframe.chain.trees import NO_TREES, Evidence, Trees
from mixframe.common.types import Array, Labels

UNIFORM = np.array([[-2.0, 2.0], [0.0, 1.0]])  # the base, over a latent axis of the width that the trees see best
MOST_REGRESSIONS = 255  # for the choices that most rows make
MOST_SORTS = 2048  # of a stretch of levels


@dataclass(frozen=True, eq=False)
class LevelModel:
    """Levels lie on an axis in some `order`, each as wide as its share.

    lines: for the cut below each place there, its line of `coefficients`. The first line is zero.
    """

    order: Labels
    shares: Array
    lines: Labels
    coefficients: Array
    trees: Trees

    @functools.cached_property
    def places(self) -> Array:
        """The middle of each level."""
        return np.argsort(self.order) + 0.5

    def descent(self, design: Design, targets: Array, draws: bool) -> Descent:
        latent, ones, none = 4 * np.r_[0, np.cumsum(self.shares)] - 2, np.ones(design.n), np.empty((0, design.n))
        cells = np.ones(len(self.shares))
        halving = kernels.Halving(latent, latent, cells, UNIFORM, 0, 0, 0 * ones, ones, targets, draws)
        return Descent(halving, design.codes, none, none)

    def linear(self, design: Design, choices: Choices) -> Array:
        lines = self.lines[choices.cuts.astype(np.intp)]
        return kernels.linear_sums(design.numbers, design.dummies, self.coefficients, choices.rows, lines)

    def _finished(self, design: Design, targets: Array, draws: bool) -> "kernels.Halving":
        descent = self.descent(design, targets, draws)
        return descent.finished(lambda step: self.linear(design, step) + self.trees(step.codes))

    def masses(self, design: Design, levels: Labels | int) -> Array:
        """The probability of the levels before each row's on the axis, and that of its own, (2, n)."""
        if len(self.order) == 1:
            return np.array([np.zeros(design.n), np.ones(design.n)])
        return self._finished(design, np.full(design.n, self.places[levels]), False).masses()

    def quantiles(self, design: Design, shares: Array) -> Labels:
        """The level that each row draws, from a uniform number."""
        if len(self.order) == 1:
            return np.zeros(design.n, np.intp)
        return self.order[self._finished(design, shares, True).places().astype(np.intp)]


def by_cut(choices: Choices) -> Iterator[tuple[int, Labels]]:
    """Each cut between levels and the choices that are made at it, from the commonest."""
    cuts = choices.cuts.astype(np.uint16)
    sizes, order = np.bincount(cuts), np.argsort(cuts, kind="stable")
    ends = np.cumsum(sizes)
    for cut in np.argsort(-sizes, kind="stable")[: min(MOST_REGRESSIONS, np.count_nonzero(sizes))].tolist():
        yield cut, order[ends[cut] - sizes[cut] : ends[cut]]


def similar_order(design: Design, levels: Labels, count: int, w: Array) -> Labels:
    """An order in which levels with like rows are near: they are halved along their first principal axis, in turn."""
    masses = np.bincount(levels, w, count) + 1e-9
    if count <= 2 or design.terms == 1:
        return np.argsort(-masses, kind="stable")
    sums, first = design.level_sums(w, levels, count), len(design.numbers)
    overall = sums.sum(axis=1, keepdims=True) / w.sum()
    means = ((sums - overall * masses) / (masses + w.mean())).T
    means[:, first:] /= np.sqrt(overall[first:, 0] + 0.05)  # so that a rare dummy counts, but does not rule
    order, spans = np.arange(count), [(0, count)]
    for start, stop in spans:
        own = order[start:stop]
        centred = means[own] - masses[own] @ means[own] / masses[own].sum()
        axis = centred[np.argmax(masses[own] * (centred**2).sum(axis=1))]
        for _ in range(4):
            axis = (masses[own] * (centred @ axis)) @ centred
            axis /= np.linalg.norm(axis) or 1
        order[start:stop] = own = own[np.argsort(centred @ axis, kind="stable")]
        below = np.cumsum(masses[own])
        cut = start + 1 + int(abs(below[:-1] - below[-1] / 2).argmin())
        spans += [
            (low, high) for low, high in ((start, cut), (cut, stop)) if high - low > 2 and len(spans) < MOST_SORTS
        ]
    return order


def fit_levels(design: Design, levels: Labels, count: int, evidence: Evidence, is_ordered: bool) -> LevelModel:
    w = evidence.w
    order = np.arange(count) if is_ordered or count == 1 else similar_order(design, levels, count, w)
    masses = np.bincount(levels, w, count)[order] + 1e-9 * (w.sum() or 1)
    model = LevelModel(order, masses / masses.sum(), np.zeros(count, np.intp), np.zeros((1, design.terms)), NO_TREES)
    places = model.places[levels]
    if design.terms == 1 or not (choices := model.descent(design, places, False).choices()):
        return model
    lines, coefficients, odds = model.lines.copy(), [model.coefficients[0]], choices.odds
    for cut, own in by_cut(choices):
        rows, lines[cut] = choices.rows[own], len(coefficients)
        coefficients.append(logistic(design.take(rows), places[rows] >= cut, w[rows], odds[own[0]], evidence.firmest))
    model = replace(model, lines=lines, coefficients=np.array(coefficients))
    return replace(model, trees=choice_trees(choices, places, evidence, model.linear(design, choices)))
