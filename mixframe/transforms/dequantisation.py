"""A rounded value stands for the interval that rounds to it. Training spreads it there, so ties cannot win a spike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.common.boxes import reflect
from mixframe.common.types import Array, Rng
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.family.contract import Family


@dataclass(frozen=True)
class Dequantisation:
    """The width of each column's intervals, and a box that no row may leave. Called, it changes a chunk of rows."""

    step: Array
    box: Array | None

    @classmethod
    def of(cls, rows: Rows, families: Sequence[Family], box: Array | None, step: Array | None = None) -> Self:
        """Only real columns are spread, and only if a family asks for that."""
        if any(family.bounded for family in families):  # a support that holds the rows holds all between them
            box = np.array([rows.columns.low, rows.columns.high])
        wanted = any(family.rounding for family in families)
        return cls((rows.columns.interval if step is None else step) * (rows.schema.real & wanted), box)

    def __call__(self, X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array | None]:
        return reflect(X + rng.uniform(-0.5, 0.5, X.shape) * self.step, self.box), w

    def moved(self, rows: Rows, rng: Rng) -> Rows:
        """The same rows, row for row, which then lie on no steps."""
        columns = tuple(replace(column, step=0) if column.type == "real" else column for column in rows.schema)
        return rows.through(self, rng, replace(rows.schema, columns=columns))

    def spread(self, rows: Rows, rng: Rng) -> Rows:
        """The rows, with each copy of a tied one moved on its own."""
        if not self.step.any():
            return rows
        return self.moved(rows.sample.unstacked() if rows.n <= SAMPLE_SIZE else rows, rng)
