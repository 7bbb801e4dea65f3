"""What a stream keeps of its rows: a bounded, weighted sample of them."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.common.checks import are_whole
from mixframe.common.types import Array, Labels, Rng
from mixframe.data.rows import Rows
from mixframe.data.weights import weight_scale
from mixframe.model.model import Model
from mixframe.schema.schema import Schema
from mixframe.type_inference.revising import in_new_time_units

SIZES = (1024, 4096)  # a memory is thinned, to a size between these, once it is twice as large


@dataclass(frozen=True, eq=False)
class Memory:
    """Rows, the faded weight that each came with, and how many such rows each now stands for.

    `norm` is the root of the summed squares of all the weights so far, and `whole` whether they were all counts.
    """

    X: Array
    schema: Schema
    own: Array
    boost: Array
    norm: float = 0.0
    whole: bool = True

    @classmethod
    def of(cls, X: Array, schema: Schema, w: Array) -> Self:
        return cls(X[:0], schema, np.empty(0), np.empty(0)).added(X, w)

    @classmethod
    def standing_for(cls, X: Array, schema: Schema, total: float, unit: float) -> Self:
        """Rows in place of `total` others, each of weight `unit`."""
        each = total / len(X)
        own, boost = np.full(len(X), unit * min(each, 1)), np.full(len(X), max(each, 1))
        return cls(X, schema, own, boost, unit * total**0.5, unit == 1)

    @property
    def weights(self) -> Array:
        return self.own * self.boost

    @property
    def scale(self) -> float:
        """From the user's weights to numbers of rows, as for a whole table."""
        return weight_scale(float(self.weights.sum()), float(self.own.max()), self.norm, self.whole)

    @property
    def rows(self) -> Rows:
        return Rows(self.X, self.weights * self.scale, self.schema)

    def faded(self, kept: float) -> Self:
        """With this share of every weight. Rows that no longer count for anything go."""
        if kept == 1:
            return self
        rows = kept * self.weights > 1e-12 * self.weights.max(initial=0)
        return replace(
            self, X=self.X[rows], own=kept * self.own[rows], boost=self.boost[rows], norm=self.norm * kept**0.5
        )

    def added(self, X: Array, w: Array) -> Self:
        return replace(
            self,
            X=np.concatenate([self.X, X]),
            own=np.concatenate([self.own, w]),
            boost=np.concatenate([self.boost, np.ones(len(X))]),
            norm=math.hypot(self.norm, w.max() * np.linalg.norm(w / w.max())),
            whole=self.whole and are_whole(w),
        )

    def completed(self, model: Model, rng: Rng) -> Self:
        """With the model's draws in a column that has nothing observed any more, so that its beliefs stay."""
        if not (lost := np.isnan(self.X).all(axis=0)).any():
            return self
        known = in_new_time_units(self.X, self.schema, model.schema)
        return replace(self, X=np.where(lost, model.distribution.complete(known, rng), self.X))

    def size(self, parameters: int) -> int:
        """How many rows to keep, for a model of this many parameters."""
        return max(int(np.clip(2 * self.scale * self.weights.sum(), *SIZES)), min(2 * parameters, 8 * SIZES[1]))

    def thinned(self, size: int, labels: Labels, rng: Rng) -> tuple[Self, Labels]:
        """About `size` rows, and which they were. Heavy rows and those of light components are kept more often."""
        w = self.weights
        shares = np.bincount(labels, w) / w.sum()
        priority, chance = w * (1 + 1 / (len(shares) * shares[labels])), np.zeros(len(w))
        for _ in range(8):  # rows that are sure to stay leave their surplus to the others
            sure = chance == 1
            chance = np.minimum(1, priority * max(size - sure.sum(), 1) / (priority[~sure].sum() or 1e-300))
        order = np.lexsort((rng.random(len(w)), labels))
        kept = np.sort(order[np.diff(np.floor(np.cumsum(chance[order]) + rng.random()), prepend=0) > 0])
        boost = self.boost[kept] / chance[kept]
        boost *= w.sum() / (boost @ self.own[kept])
        return replace(self, X=self.X[kept], own=self.own[kept], boost=boost), kept
