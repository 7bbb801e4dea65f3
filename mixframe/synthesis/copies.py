"""Draws for a synthetic table: around cells that the user fixes, and missing where the fitted table's were."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mixframe.common.checks import column_label
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.data.remote import check_in_memory
from mixframe.distributions.weighted import WeightedBlocks
from mixframe.io.reading import read_cells
from mixframe.io.tables import as_table
from mixframe.io.writing import rounded_cells
from mixframe.schema.schema import Column, Schema
from mixframe.transforms import cells
from mixframe.transforms.typed import TypedBlocks
from mixframe.type_inference.numbers import decimals


def encoded(model: TypedBlocks, X: Array) -> Array:
    """Rows as their table would hold them, or their digits would tell drawn cells from seen ones."""
    X = rounded_cells(model.schema, X)
    return model.encoding.forward(X)[0] if model.encoding else X


class Missingness(NamedTuple):
    """A density over a model's encoded cells and then, for each of some `columns`, whether it is missing."""

    columns: Labels
    density: WeightedBlocks

    def drawn(self, model: TypedBlocks, X: Array, rng: Rng) -> Mask:
        """Where whole rows would have missing cells."""
        unknown, missing = np.full((len(X), len(self.columns)), np.nan), np.zeros(X.shape, dtype=bool)
        marks = cells.completed(self.density, np.hstack([encoded(model, X), unknown]), rng)[0]
        missing[:, self.columns] = marks[:, -len(self.columns) :] > 0
        return missing


def given_cells(schema: Schema, given: Any) -> Array:
    """Rows of all the columns, missing but for those in a table of some. In a dict, one value serves every row."""
    check_in_memory(given, "given")
    if isinstance(name := getattr(given, "name", None), str) and not hasattr(given, "columns"):  # a series
        given = {name: given}
    if isinstance(given, dict):
        names, lengths = list(given), {len(value) for value in given.values() if np.ndim(value)}
        length = max(lengths, default=1)
        given = {str(name): value if np.ndim(value) else [value] * length for name, value in given.items()}
    else:
        names = list(as_table(given).names or ())
    if not names:
        raise ValueError('given must name some columns, as {"species": "Adelie"} or a data frame does.')
    places = schema.places("given", names)
    known = read_cells(schema.take(places).named(map(str, names)), given, "given")
    X = np.full((len(known), len(schema)), np.nan)
    X[:, places] = known
    return X


def check_given(model: TypedBlocks, given: Array) -> None:
    if not len(given):
        raise ValueError("given has no rows.")
    low, high = np.where(model.schema.real, model.support(), [[-np.inf], [np.inf]])
    for j in np.flatnonzero(~np.isnan(given).all(axis=0)).tolist():
        alone, column = np.where(np.arange(model.d) == j, given, np.nan), model.schema[j]
        is_unseen = model.encoding.forward(alone)[1] < 0 if model.encoding else False
        for row in np.flatnonzero(is_unseen | (given[:, j] < low[j]) | (given[:, j] > high[j]))[:1]:
            details = column.details() if column.type != "real" else f"from {low[j]:g} to {high[j]:g}"
            raise ValueError(
                f"Given row {row} has a value that the model cannot have in {column_label(j, model.schema.names)}, "
                f"which is {column.type}{f': {details}' * bool(details)}."
            )


def keeping(schema: Schema, given: Array) -> Schema:
    """A schema that does not round the given cells."""

    def kept(column: Column, cells: Array) -> Column:
        if column.type != "real" or np.isnan(cells).all():
            return column
        own = None if column.decimals is None else decimals(cells[~np.isnan(cells)])
        return replace(column, decimals=None if own is None else max(own, column.decimals or 0), ties=())

    return replace(schema, columns=tuple(map(kept, schema, given.T)))
