"""The default tables on which plugins are checked."""

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.family.components import frozen
from mixframe.family.contract import Family
from mixframe.family.learning import Structure
from mixframe.family.queries import Values
from mixframe.schema.schema import TYPES, Column, Schema

GROUPS = 3
LEVELS = 4  # in the first category column of a default table; later ones have fewer


def seeded(seed: int = 0) -> Rng:
    return np.random.default_rng(seed)


def table(d: int, n: int = 300) -> Array:
    """Positive, correlated rows with no ties, where row i is in group i % GROUPS. No mean is 0 and no spread is 1."""
    labels = np.arange(n) % GROUPS
    noise = seeded().standard_normal((n, d)) @ (np.eye(d) + 0.5 * np.eye(d, k=1))
    centres = 9 + 6 * ((labels[:, None] + np.arange(d)) % GROUPS)
    return frozen((centres + noise * (0.8 + 0.2 * labels[:, None])) * 0.6 / (1 + np.arange(d)))


def types_of(family: Family, d: int) -> list[str]:
    """Each column's type: the family's first. One that takes categories gets the types that it takes, in turn."""
    if "category" not in family.types:
        return [family.types[0]] * d
    offers = [[kind for kind in Values(family).column_types(j, None) if kind in TYPES[:3]] for j in range(d)]
    return [kinds[j % len(kinds)] for j, kinds in enumerate(offers) if kinds]


def widths_for(family: Family) -> tuple[int, ...]:
    """The numbers of columns in the default tables. A product that lists all its columns has only those."""
    if "category" not in family.types:
        return 1, 2
    if len(family.types) == 1:
        return 1, 3
    listed = len(types_of(family, 8))
    return (listed,) if listed < 8 else (3,)


def rows_of(family: Family, X: Array, w: Array | None = None) -> Rows:
    """Rows whose columns are of the family's types. A category has the levels from zero to its highest cell."""
    columns = (
        Column(kind, levels=tuple(range(int(np.nanmax(cells)) + 1)) if kind == "category" else ())
        for kind, cells in zip(types_of(family, X.shape[1]), X.T, strict=True)
    )
    return Rows(X, w, Schema(tuple(columns), is_encoded=family.types != ("real",)))


def prepared_for(family: Family, rows: Rows) -> Family:
    """The family as a fit to these rows would have it."""
    return Structure(family.prepare(rows.columns)).shaped(rows)


def table_for(family: Family, d: int, n: int = 300) -> Array:
    """`table`, in the family's types of column, and moved inside its support if that is fixed."""
    X, types = table(d, n), np.array(types_of(family, d))
    blurred = X + X.std(axis=0) * seeded(2).standard_normal(X.shape) / 2  # so that no column determines another
    levels = blurred.argsort(axis=0).argsort(axis=0) * (LEVELS - np.arange(d) % (LEVELS - 1)) // n
    X = np.where(types == "real", X, np.where(types == "category", levels, np.rint(4 * X)))
    if family.bounded:
        prepared = prepared_for(family, rows_of(family, X))
        boxes = prepared.support(prepared.init(X, np.ones((n, 1)), seeded()))
        if boxes is not None and boxes.shape == (1, 2, d) and ((boxes[0, 0] > X) | (boxes[0, 1] < X)).any():
            span = np.minimum(np.ptp(boxes[0], axis=0), np.ptp(X, axis=0))
            low = np.where(np.isfinite(boxes[0, 0]), boxes[0, 0], np.minimum(boxes[0, 1] - span, X.min(axis=0)))
            moved = low + span * (0.02 + 0.96 * (X - X.min(axis=0)) / np.ptp(X, axis=0))
            X = np.where(types == "category", X, moved)
    return frozen(np.where(types == "real", X, np.rint(X)))


def row_weights(n: int) -> Array:
    return frozen(seeded(1).uniform(0.3, 1.7, n))
