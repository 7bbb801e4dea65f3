"""Cross-validation: the folds, the held-out scores, and the two rules by which every choice is made on them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.rows import Rows
from mixframe.model.model import Model

FOLDS = 4
DECISIVE = 5.0  # nats: held-out totals closer than this, a likelihood ratio of 150, may swap places by chance
LOWEST_SCORE = -1e6  # of a held-out row, so that one outside every model's support leaves the totals comparable


class FoldFit(NamedTuple):
    """A model of a fold's training rows, the log-density of each held-out row, and their weighted sum."""

    model: Model
    scores: Array
    total: float


@dataclass(frozen=True, eq=False)
class Folds:
    """Rows in order of their folds' `labels`. A held-out row is scored at `points`, plus its log-Jacobian."""

    rows: Rows
    labels: Labels
    points: Array
    log_jacobians: Array

    @classmethod
    def of(cls, sample: Rows, rng: Rng) -> Self:
        """At random. Dealing out sorted rows would make held-out ones look more like the others than fresh rows do."""
        (X, w), labels = sample.weighted(), rng.permutation(sample.n) % FOLDS
        order = np.argsort(labels, kind="stable")
        rows = Rows(X[order], w[order], sample.schema).described_as(sample)
        return cls(rows, labels[order], rows.X, np.zeros(len(X)))

    @functools.cached_property
    def weights(self) -> Array:
        return self.rows.weighted()[1]

    @functools.cached_property
    def training(self) -> list[Rows]:
        """For each fold, the rows of the others. A lone row trains its own fold."""
        masks = [(self.labels != i) | (self.rows.n == 1) for i in range(self.labels[-1] + 1)]
        return [Rows(self.rows.X[m], self.weights[m], self.rows.schema).described_as(self.rows) for m in masks]

    def scored(self, i: int, model: Model) -> FoldFit:
        """A model of fold i's training rows, with its scores on the rows that it did not see."""
        held = self.labels == i
        scores = np.maximum(model.logpdf(self.points[held]), LOWEST_SCORE) + self.log_jacobians[held]
        return FoldFit(model, scores, float(self.weights[held] @ scores))


def first_of_the_best(totals: Array) -> int:
    """Among choices in order of preference, the first that no other beats decisively."""
    return int(np.argmax(totals >= totals.max() - DECISIVE))


def has_peaked(totals: Sequence[float]) -> bool:
    """Along a ladder of sizes or strengths, whether the last two both failed to beat an earlier one."""
    return int(np.argmax(totals)) < len(totals) - 2
