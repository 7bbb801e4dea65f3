"""Hides the values of a number column that has only one or two rows off its atoms, as two bonuses among zeros are.

Any statistic of so few cells gives them away: a mean and a spread are enough. So they are coarsened as the table is
read, before any model sees them. Rounding, unlike seeded noise, cannot be undone by someone who knows the seed.
"""

import functools
from dataclasses import replace

import numpy as np

from mixframe.common.types import Array, Mask, Rng
from mixframe.data.columns import BLUR
from mixframe.data.rows import Rows
from mixframe.data.sampling import GOLDEN
from mixframe.schema.schema import TYPES, Column
from mixframe.type_inference.requests import SupportedTypes
from mixframe.type_inference.ties import SHARED, tally


def without_lone_values(rows: Rows, supported: SupportedTypes) -> Rows:
    """The same rows if no column has any. Only a family that takes every type gets atoms, or has its cells changed."""
    if not supported or rows.n < SHARED:
        return rows
    moves: list[tuple[int, float, float]] = []
    for j, values in _lone_values(rows).items():
        if set(supported(rows.schema.kept[j], rows.schema[j].name)) >= set(TYPES):
            moves += [(j, *pair) for pair in zip(values, _coarsened(rows.schema[j], values), strict=True)]
    if not moves:
        return rows
    change, rng = functools.partial(_moved, moves), np.random.default_rng(0)
    if rows.is_small:  # `through` would drop the rows of weight zero, and later messages count rows
        return replace(rows, X=change(rows.X, None, rng)[0], exact=rows)
    return replace(rows.through(change, rng), exact=rows)


def _lone_values(rows: Rows) -> dict[int, Array]:
    """Those of each column that has some. A few rows clear most columns, and the rest take one pass over the table."""
    atoms = {
        j: column.atoms
        for j, column in enumerate(rows.schema)
        if (column.atoms or rows.has_missing) and not (column.levels or column.is_constant)
    }
    if atoms:
        few = rows.pick(64)
        atoms = {j: own for j, own in atoms.items() if len(set(few[_is_off(few[:, j], own), j].tolist())) < SHARED}
    if not atoms:
        return {}
    are_counts = rows.unit == 1  # a relative weight is one row, however heavy

    def firsts(X: Array, w: Array | None) -> list[tuple[int, float, float]]:
        weights = w if w is not None and are_counts else np.ones(len(X))
        places = ((j, np.flatnonzero(_is_off(X[:, j], own))[:SHARED]) for j, own in atoms.items())
        return [(j, X[i, j], weights[i]) for j, found in places for i in found]

    places, cells, weights = np.reshape(rows.sum(firsts), (-1, 3)).T
    tallies = {j: tally(cells[places == j], weights[places == j]) for j in atoms}
    return {j: values for j, (values, mass) in tallies.items() if 0 < mass.sum() < SHARED}


def _is_off(cells: Array, atoms: tuple[float, ...]) -> Mask:
    return np.asarray((cells[:, None] != atoms).all(axis=1) & ~np.isnan(cells))


def _coarsened(column: Column, values: Array) -> Array:
    """Each value moves to the next point of a coarse grid, towards its nearest atom or else towards the other value.

    So it stays within the column's range, and within any bounds. The grid's step is a power of two, which says little
    of the value, and its points are no round numbers.
    """
    anchors = np.array(column.atoms or values)
    coarse = values.copy()
    for i, value in enumerate(values):
        if not len(others := anchors[anchors != value]):
            continue
        distance = others[abs(others - value).argmin()] - value
        step = np.copysign(2 ** np.floor(np.log2(BLUR * abs(distance))), distance)
        point = step * (np.floor(value / step + GOLDEN) + 1 - GOLDEN)
        if not column.step:
            coarse[i] = point
        elif abs(step) >= column.step:  # a whole number on a short scale stays
            coarse[i] += np.copysign(np.ceil(abs(point - value) / column.step) * column.step, distance)
    return coarse


def _moved(moves: list[tuple[int, float, float]], X: Array, w: Array | None, rng: Rng) -> tuple[Array, Array | None]:
    moved = X.astype(float)
    for j, old, new in moves:
        moved[X[:, j] == old, j] = new
    return moved, w
