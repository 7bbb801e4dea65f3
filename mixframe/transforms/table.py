"""The one transform of a table: from its cells to the coordinates that families model, and a fitted mixture back.

Cells are encoded, then dequantised, and then warped. Every estimator and stream goes through it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mixframe.common.boxes import everywhere
from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.distributions.block import Block
from mixframe.family.contract import Family
from mixframe.schema.schema import OPEN, TYPES, Column, Schema
from mixframe.transforms.bounds import as_box, with_bounds
from mixframe.transforms.dequantisation import Dequantisation
from mixframe.transforms.encoding import Encoding, skipped_steps
from mixframe.transforms.monotone import Monotone
from mixframe.transforms.pooling import with_pools
from mixframe.transforms.warp import Warp
from mixframe.transforms.warping import choose_warp

GLANCE = 256  # rows, which often show that no two columns exclude each other
COINCIDENCES = 5  # dummies are a group if chance would have put two of them in this many rows, and none has two


def takes_every_type(families: Sequence[Family]) -> bool:
    """Whether they leave it to the table what its columns are. Only then are edges, pools and dummies sought."""
    return all(set(family.types) == set(TYPES) for family in families)


@dataclass(frozen=True, eq=False)
class TableTransform:
    """`fit` finds the encoding, and `with_warp` the rest.

    dummies: the groups of one-hot columns. For each, training sees one more column: which of them is hot. That column
        explains why the others exclude each other, which would otherwise take a component for each. The model then
        hides it, and sums it out.
    box: the declared bounds of the real columns among the encoded ones.
    dequantises: whether rounded values are spread over their intervals here. If not, each family allows for rounding.
    """

    schema: Schema
    families: Sequence[Family] = ()
    dummies: tuple[tuple[int, ...], ...] = ()
    box: Array | None = None
    warp: Warp | None = None
    dequantises: bool = False

    @classmethod
    def fit(cls, rows: Rows, families: Sequence[Family], bounds: Any = None, pools: bool = False) -> Self:
        """To a table's rows, with the bounds as a user gives them. With `pools`, rare levels are pooled."""
        box, is_free = as_box(bounds, rows), takes_every_type(families)
        schema, dummies = _bounded(rows.schema, box), _dummies(rows) if is_free else ()
        if pools and is_free and not schema.is_encoded:  # A pooled dummy would no longer exclude the others.
            categories = {j for j, column in enumerate(schema) if len(column.levels) > 1}
            schema = with_pools(schema, rows, sorted(categories.difference(*dummies)))
        own = cls(schema, families, dummies)
        return replace(own, box=own._encoded_box(box))

    def with_warp(self, encoded: Rows, families: Sequence[Family], asinh: bool, rng: Rng) -> Self:
        """With the warp that these families need, if any. Warped rounding has no one size, so it dequantises."""
        warp = choose_warp(encoded, families, self.box, asinh, rng)
        return replace(self, warp=warp, dequantises=bool(warp))

    @functools.cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.schema)

    @functools.cached_property
    def inner(self) -> Schema:
        """The schema of the families' coordinates."""
        if self.encoding.is_identity:
            if self.schema.columns[-1].role:  # columns with roles come last
                return replace(self.schema, is_encoded=True)
            return self.schema if self.schema.is_encoded else Schema.encoded(len(self.schema), self.schema.names)
        parents = [Column("category", levels=tuple(range(len(group) + 1))) for group in self.dummies]
        return self.encoding.inner.extended(parents)

    def _encoded_box(self, box: Array | None) -> Array | None:
        """A bound on a discrete number lies midway between two steps."""
        if box is None or self.encoding.is_identity:
            return box
        inner = everywhere(len(self.inner))
        for j, column in enumerate(self.schema):
            if self.inner[j].type == "real" and column.step:
                low, high = (box[:, j] - column.origin) / column.step
                inner[:, j] = np.ceil(low) - 0.5, np.floor(high) - len(skipped_steps(column)) + 0.5
            elif self.inner[j].type == "real":
                inner[:, j] = box[:, j]
        return inner if np.isfinite(inner).any() else None

    # From the table's rows to the families' coordinates, a stage at a time.

    def _encode(self, X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array | None]:
        U = self.encoding.forward(X)[0]
        groups = [U[:, group] for group in self.dummies]
        parents = [np.where(G.sum(axis=1) <= 1, G @ np.arange(1, G.shape[1] + 1), np.nan) for G in groups]
        return np.column_stack([U, *parents]) if parents else U, w

    def encode(self, rows: Rows) -> Rows:
        if self.encoding.is_identity:
            return rows.under(self.inner)
        return rows.through(self._encode, np.random.default_rng(0), self.inner)

    def dequantise(self, encoded: Rows, rng: Rng, row_for_row: bool = False) -> Rows:
        """Equal rows that were merged are parted first, unless the result must match them `row_for_row`."""
        if not self.dequantises:
            return encoded
        # The warp remembers each column's step, which a stream's later rows may no longer show.
        step = 4 * self.warp.inset * (encoded.columns.interval > 0) if self.warp else None
        noise = Dequantisation.of(encoded, self.families, self.box, step)
        return noise.moved(encoded, rng) if row_for_row or encoded.design is not None else noise.spread(encoded, rng)

    def warped(self, X: Array) -> tuple[Array, Array]:
        """Dequantised cells in the families' coordinates, and the log of each row's Jacobian."""
        return self.warp.forward(X) if self.warp else (X, np.zeros(len(X)))

    def _warp(self, X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array | None]:
        return self.warped(X)[0], w

    def coordinates(self, encoded: Rows, rng: Rng, row_for_row: bool = False) -> Rows:
        """Encoded rows, dequantised and warped. With no warp their schema has the bounds, for families to keep."""
        rows = self.dequantise(encoded, rng, row_for_row)
        if not self.warp:
            return with_bounds(rows, self.box)
        pairs = zip(rows.schema, self.warp.changed, strict=True)
        columns = tuple(replace(column, step=0) if changed else column for column, changed in pairs)
        return rows.through(self._warp, rng, replace(rows.schema, columns=columns))

    def mean_log_jacobian(self, encoded: Rows, rng: Rng) -> float:
        """What a mean score in the families' coordinates lacks of one in the table's."""
        if not self.warp:
            return 0.0
        X, w = self.dequantise(encoded.sample, rng).weighted()
        return float(np.average(self.warped(X)[1], weights=w))

    # And back.

    def unwarped(self, blocks: Sequence[Block]) -> tuple[Block, ...]:
        """Blocks of the encoded columns, from those of the families' coordinates."""
        transform = Monotone(len(self.inner), self.warp)
        return tuple(replace(block, transform=transform) if self.warp else block for block in blocks)

    def decoded(self, blocks: Sequence[Block]) -> tuple[Block, ...]:
        """Blocks for a model of the table's schema, from those of the encoded columns."""
        if not self.dummies:
            return tuple(blocks)
        shown = np.arange(len(self.inner) - len(self.dummies))
        return tuple(replace(b, kept=tuple(shown.tolist()), transform=Monotone.of(b).take(shown)) for b in blocks)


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
    binary = [j for j, column in enumerate(rows.schema) if len(column.levels) == 2 and not column.pools]
    if len(binary) < 2:
        return ()
    seconds = [rows.schema[j].cells[1] for j in binary]
    if ((few := rows.pick(GLANCE)[:, binary] == seconds).T @ few).all():
        return ()
    X, w = rows.summary.weighted()
    hot = X[:, binary] == seconds
    together = hot.T * w @ hot
    counts, groups = together.diagonal(), list[list[int]]()
    for i in np.flatnonzero(counts).tolist():
        group = next((group for group in reversed(groups) if not together[i, group].any()), None)
        groups.append([i]) if group is None else group.append(i)
    expected = [(counts[group].sum() ** 2 - counts[group] @ counts[group]) / (2 * w.sum()) for group in groups]
    return tuple(
        tuple(binary[i] for i in group) for group, n in zip(groups, expected, strict=True) if n >= COINCIDENCES
    )
