"""Pools the levels that only one or two rows have, which would otherwise be keys to the rest of those rows.

A family sees one level for a whole pool. Within it, each level has a fixed share, whatever the rest of its row holds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.data.rows import SAMPLE_SIZE, Rows
from mixframe.io.writing import nearest_places
from mixframe.schema.schema import Column, Schema
from mixframe.type_inference.ties import SHARED

LEAST = 1e-8  # share of a pool, so that a level never scores as low as one that was not seen


def without_pools(schema: Schema) -> Schema:
    if not any(column.pools for column in schema):
        return schema
    return replace(schema, columns=tuple(replace(column, pools=(), shares=()) for column in schema))


def with_pools(schema: Schema, rows: Rows, places: Sequence[int]) -> Schema:
    """With those of the categories at some places. Copies of one row, and a survey's weight, are one observation."""
    if not places:
        return schema
    columns, masses = list(schema), _tallies(rows, places, True)
    if rows.unit != 1:
        observations = _tallies(rows, places, False)
    elif rows.n <= SAMPLE_SIZE and not math.isclose(rows.summary.total, rows.total):  # it has copies
        observations = _tallies(rows.separate, places, False)
    else:
        observations = masses
    for j, mass, counts in zip(places, masses, observations, strict=True):
        pools = np.unique(leaders_of(counts, columns[j].ordered), return_inverse=True)[1]
        if pools.max() + 1 < len(pools):
            shares = np.divide(mass, np.bincount(pools, mass)[pools], out=np.ones(len(mass)), where=mass > 0)
            columns[j] = replace(columns[j], pools=tuple(pools.tolist()), shares=tuple(shares.clip(LEAST).tolist()))
    return replace(schema, columns=tuple(columns))


def _tallies(rows: Rows, places: Sequence[int], are_weighted: bool) -> list[Array]:
    """For each of the columns, the rows at each level, or their weight."""
    cells = [rows.schema[j].cells for j in places]

    def work(X: Array, w: Array | None) -> Array:
        counts = []
        for j, own in zip(places, cells, strict=True):
            seen = np.flatnonzero(X[:, j] >= own[0])
            levels = np.searchsorted(own, X[seen, j]).clip(max=len(own) - 1)
            counts.append(np.bincount(levels, w[seen] if are_weighted and w is not None else None, len(own)))
        return np.concatenate(counts, dtype=float)

    return np.split(rows.sum(work), np.cumsum([len(own) for own in cells])[:-1])


def leaders_of(counts: Array | Labels, is_ordered: bool) -> Labels:
    """The level that each joins. A rare one joins its nearest common one if they are ordered.

    Other rare ones join each other if they are enough together, and otherwise the least common one.
    """
    leaders = np.arange(len(counts))
    rare, common = np.flatnonzero((counts > 0) & (counts < SHARED)), np.flatnonzero(counts >= SHARED)
    if len(common) and is_ordered:
        leaders[rare] = common[nearest_places(common.astype(float), rare.astype(float))]
    elif len(common) and counts[rare].sum() < SHARED:
        leaders[rare] = common[counts[common].argmin()]
    else:
        leaders[rare] = rare[:1]
    return leaders


def by_level(column: Column, table: Array) -> Array:
    """The probabilities of a column's marks, from those of the levels that a family sees."""
    return table[:, column.pools] * column.shares if column.pools else table


def unpooled(schema: Schema, X: Array, rng: Rng, drawn: Mask | None = None) -> Array:
    """In place: each `drawn` cell, by default all, that stands for a pool becomes one of that pool's levels."""
    for j, column in ((j, column) for j, column in enumerate(schema) if column.pools):
        rows = np.arange(len(X)) if drawn is None else np.flatnonzero(drawn[:, j])
        order = np.argsort(column.pools, kind="stable")
        points = np.take(column.pools, np.searchsorted(column.cells, X[rows, j])) + rng.uniform(1e-9, 1, len(rows))
        X[rows, j] = column.cells[order[np.searchsorted(np.cumsum(np.take(column.shares, order))[:-1], points)]]
    return X
