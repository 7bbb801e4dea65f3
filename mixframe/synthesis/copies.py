"""Draws for a synthetic table: around cells that the user fixes, and missing where the fitted table's were."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixframe.common.checks import column_label
from mixframe.common.types import Array, Labels, Mask, Rng
from mixframe.data.remote import check_in_memory
from mixframe.io.reading import read_cells
from mixframe.io.tables import as_table
from mixframe.schema.schema import Column, Schema
from mixframe.synthesis.missingness import Missingness
from mixframe.synthesis.withholding import OTHER_TEXT
from mixframe.transforms.encoding import LOG_UNSEEN
from mixframe.transforms.typed import TypedMixture
from mixframe.type_inference.numbers import decimals


def draw_copy(
    model: TypedMixture, n: int, rng: Rng, given: Array | None, missingness: Missingness | None
) -> tuple[Schema, Array, Labels]:
    """The schema by which to write n drawn rows, their cells, and the component that made each."""
    if given is None:
        schema, (X, labels) = model.schema, model.draw_labelled(n, rng)
    else:
        _check_given(model, given)
        schema, given = keeping(model.schema, given), given[np.arange(n) % len(given)]
        X, labels = model.complete_labelled(given, rng)
    if missingness:
        X[missingness.drawn(model, X, rng) & (given is None or np.isnan(given))] = np.nan
    return schema, X, labels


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
    for name, _, reason in schema.left_out:
        if name in names:
            raise ValueError(f"given has the column {name!r}, which the model leaves out ({reason}). Drop it.")
    places = schema.places("given", names)
    known = read_cells(schema.take(places).named(map(str, names)), given, "given")
    X = np.full((len(known), len(schema)), np.nan)
    X[:, places] = known
    return X


def _check_given(model: TypedMixture, given: Array) -> None:
    if not len(given):
        raise ValueError("given has no rows.")
    low, high = np.where(model.schema.real, model.support(), [[-np.inf], [np.inf]])
    for j in np.flatnonzero(~np.isnan(given).all(axis=0)).tolist():
        is_unseen = model.transform.forward(np.where(np.arange(model.d) == j, given, np.nan))[1] <= LOG_UNSEEN
        refuse_given(model.schema, j, is_unseen | (given[:, j] < low[j]) | (given[:, j] > high[j]), low[j], high[j])


def refuse_given(schema: Schema, j: int, is_wrong: Mask, low: float, high: float) -> None:
    """If any given row is wrong in column j, which has these limits."""
    if is_wrong.any():
        column = schema[j]
        span = f"from {low:g} to {high:g}" * bool(column.type == "real" or (column.bounds and not column.unit))
        details = "; ".join(filter(None, [column.details() * (column.type != "real"), span]))
        remedy = f" For a rare level, give {OTHER_TEXT!r}." * (OTHER_TEXT in column.levels)
        raise ValueError(
            f"Given row {is_wrong.argmax()} has a value that the model cannot have in {column_label(j, schema.names)}, "
            f"which is {column.type}{f': {details}' * bool(details)}.{remedy}"
        )


def keeping(schema: Schema, given: Array) -> Schema:
    """A schema that does not round the given cells."""

    def kept(column: Column, cells: Array) -> Column:
        if column.type != "real" or np.isnan(cells).all():
            return column
        own = None if column.decimals is None else decimals(cells[~np.isnan(cells)])
        return replace(column, decimals=None if own is None else max(own, column.decimals or 0), ties=())

    return replace(schema, columns=tuple(map(kept, schema, given.T)))
