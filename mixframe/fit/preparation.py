"""Takes a table's rows to the columns that families model, and a fitted model back to the table's."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixframe.common.boxes import everywhere
from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.distributions.view import View
from mixframe.family.contract import Family
from mixframe.model.model import Model
from mixframe.schema.schema import OPEN, TYPES, Column, Schema
from mixframe.transforms.encoding import Encoding, gaps

COINCIDENCES = 5  # dummies are a group if chance would have put two of them in this many rows, and none has two


def takes_every_type(families: Sequence[Family]) -> bool:
    """Whether they leave it to the table what its columns are. Only then are edges and dummies looked for."""
    return all(set(family.types) == set(TYPES) for family in families)


@dataclass(frozen=True, eq=False)
class Preparation:
    """`dummies` holds the groups of one-hot columns. For each, training sees one more column: which of them is hot.

    That column explains why the others exclude each other, which would otherwise take a component for each. The model
    then hides it, and sums it out.
    """

    schema: Schema
    dummies: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, rows: Rows, families: Sequence[Family], box: Array | None) -> Self:
        return cls(_bounded(rows.schema, box), _dummies(rows) if takes_every_type(families) else ())

    @functools.cached_property
    def encoding(self) -> Encoding | None:
        return Encoding.of(self.schema)

    @functools.cached_property
    def inner(self) -> Schema:
        if self.schema.is_encoded or not self.encoding:
            return self.schema if self.schema.is_encoded else Schema.encoded(len(self.schema), self.schema.names)
        parents = [Column("category", levels=tuple(range(len(group) + 1))) for group in self.dummies]
        return self.encoding.inner.extended(parents)

    def _encode(self, X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array | None]:
        assert self.encoding
        U = self.encoding.forward(X)[0]
        groups = [U[:, group] for group in self.dummies]
        parents = [np.where(G.sum(axis=1) <= 1, G @ np.arange(1, G.shape[1] + 1), np.nan) for G in groups]
        return np.column_stack([U, *parents]) if parents else U, w

    def rows(self, rows: Rows) -> Rows:
        if not self.encoding:
            return rows.under(self.inner)
        return rows.through(self._encode, np.random.default_rng(0), self.inner)

    def box(self, box: Array | None) -> Array | None:
        """Declared bounds, for the real columns among the encoded ones. A bound lies midway between two steps."""
        if box is None or not self.encoding:
            return box
        inner = everywhere(len(self.inner))
        for j, column in enumerate(self.schema):
            if self.inner[j].type == "real" and column.step:
                low, high = (box[:, j] - column.origin) / column.step
                inner[:, j] = np.ceil(low) - 0.5, np.floor(high) - len(gaps(column)) + 0.5
            elif self.inner[j].type == "real":
                inner[:, j] = box[:, j]
        return inner if np.isfinite(inner).any() else None

    def in_table_columns(self, model: Model) -> Model:
        """The model of the table's columns, from that of the encoded ones."""
        blocks, shown = model.blocks, np.arange(len(self.inner) - len(self.dummies))
        if self.dummies:
            views = {id(b.view): replace(b.view.take(shown), kept=tuple(shown.tolist())) for b in blocks}
            blocks = tuple(replace(block, view=views[id(block.view)]) for block in blocks)
        return replace(model, blocks=blocks, schema=self.schema)

    def in_family_columns(self, model: Model) -> Model:
        """The model in its families' own coordinates."""
        return replace(
            model,
            blocks=tuple(replace(block, view=View()) for block in model.blocks),
            schema=self.inner,
            scorer=None,
            missingness=None,
        )


def _bounded(schema: Schema, box: Array | None) -> Schema:
    """With the bounds of its discrete columns. Counts have no end, so a column with an upper bound is not one."""
    if box is None and not any(column.bounds for column in schema):
        return schema
    columns = []
    for column, (low, high) in zip(schema, (everywhere(len(schema)) if box is None else box).T.tolist(), strict=True):
        is_discrete = column.step or column.levels or column.is_constant
        bounds = (max(low, -OPEN), min(high, OPEN)) if is_discrete and (low, high) != (-np.inf, np.inf) else ()
        counts = column.counts and high == np.inf and low <= column.origin
        columns.append(replace(column, bounds=bounds, counts=counts))
    return replace(schema, columns=tuple(columns))


def _dummies(rows: Rows) -> tuple[tuple[int, ...], ...]:
    """Groups of columns of two levels, of which no row has more than one at its second level."""
    binary = [j for j, column in enumerate(rows.schema) if len(column.levels) == 2]
    if len(binary) < 2:
        return ()
    X, w = rows.summary.weighted()
    hot = X[:, binary] == [rows.schema[j].cells[1] for j in binary]
    together = hot.T * w @ hot
    counts, groups = together.diagonal(), list[list[int]]()
    for i in np.flatnonzero(counts).tolist():
        group = next((group for group in reversed(groups) if not together[i, group].any()), None)
        groups.append([i]) if group is None else group.append(i)
    expected = [(counts[group].sum() ** 2 - counts[group] @ counts[group]) / (2 * w.sum()) for group in groups]
    return tuple(
        tuple(binary[i] for i in group) for group, n in zip(groups, expected, strict=True) if n >= COINCIDENCES
    )
