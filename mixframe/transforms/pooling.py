"""Pools the levels that only one or two rows have, which would otherwise be keys to the rest of those rows.

A family sees one level for a whole pool. Within it, each level has a fixed share, whatever the rest of its row holds.
"""

from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Labels, Rng
from mixframe.data.rows import Rows
from mixframe.io.writing import nearest_places
from mixframe.schema.schema import Column, Schema
from mixframe.type_inference.ties import SHARED


def without_pools(schema: Schema) -> Schema:
    if not any(column.pools for column in schema):
        return schema
    return replace(schema, columns=tuple(replace(column, pools=(), shares=()) for column in schema))


def with_pools(schema: Schema, rows: Rows) -> Schema:
    """For these rows, of which each is one observation unless its weight is a count."""
    cells = {j: column.cells for j, column in enumerate(schema) if len(column.levels) > 1}
    if not cells or schema.is_encoded:
        return schema
    are_counts, columns = rows.unit == 1, list(schema)

    def tallies(X: Array, w: Array | None) -> Array:
        counts = []
        for j, own in cells.items():
            seen = np.flatnonzero(X[:, j] >= own[0])
            places = np.searchsorted(own, X[seen, j]).clip(max=len(own) - 1)
            counts.append(np.bincount(places, w[seen] if w is not None and are_counts else None, len(own)))
        return np.concatenate(counts, dtype=float)

    ends = np.cumsum([len(own) for own in cells.values()])
    for j, counts in zip(cells, np.split(rows.sum(tallies), ends[:-1]), strict=True):
        pools = _pools(counts, columns[j].ordered)
        if pools.max() + 1 < len(pools):
            shares = np.where(counts > 0, counts / np.bincount(pools, counts).clip(1)[pools], 1)
            columns[j] = replace(columns[j], pools=tuple(pools.tolist()), shares=tuple(shares.tolist()))
    return replace(schema, columns=tuple(columns))


def _pools(counts: Array, is_ordered: bool) -> Labels:
    """An ordered level joins its nearest common one. Others join each other, and if still too few the least common."""
    leaders = np.arange(len(counts))
    rare, common = np.flatnonzero((counts > 0) & (counts < SHARED)), np.flatnonzero(counts >= SHARED)
    if len(common) and is_ordered:
        leaders[rare] = common[nearest_places(common.astype(float), rare.astype(float))]
    elif len(common) and counts[rare].sum() < SHARED:
        leaders[rare] = common[counts[common].argmin()]
    else:
        leaders[rare] = rare[:1]
    return np.unique(leaders, return_inverse=True)[1]


def by_level(column: Column, table: Array) -> Array:
    """The probabilities of a column's marks, from those of the levels that a family sees."""
    return table[:, column.pools] * column.shares if column.pools else table


def unpooled(schema: Schema, X: Array, rng: Rng) -> Array:
    """Draws in place, of which each level that stands for a pool becomes one of that pool's."""
    for j, column in ((j, column) for j, column in enumerate(schema) if column.pools):
        rows, order = np.flatnonzero(~np.isnan(X[:, j])), np.argsort(column.pools, kind="stable")
        points = np.take(column.pools, np.searchsorted(column.cells, X[rows, j])) + rng.uniform(1e-9, 1, len(rows))
        X[rows, j] = column.cells[order[np.searchsorted(np.cumsum(np.take(column.shares, order))[:-1], points)]]
    return X
