"""Refuses a row that the families cannot have, by its number and its own values."""

import numpy as np

from mixframe.common.types import Array, Rng
from mixframe.data.rows import Rows
from mixframe.family.fast import FastPaths
from mixframe.fit.finishing import in_table_columns
from mixframe.fit.problem import Part, Problem
from mixframe.fit.starts.shares import model_from_shares
from mixframe.io.writing import column_objects
from mixframe.model.model import Model
from mixframe.transforms.bounds import first_row
from mixframe.transforms.table import TableTransform


def require_support(model: Model, rows: Rows) -> None:
    """Training sees encoded, dequantised cells, so it may neither notice such a row nor be able to name it."""
    if refusal := _refusal(model, rows):
        raise ValueError(refusal)


def _refusal(model: Model, rows: Rows) -> str | None:
    if all(FastPaths(block.family).sweep and not block.family.bounded for block in model.blocks):
        return None  # such families have every row, and beside their fit a pass would be dear
    if not (found := first_row(rows, lambda X: model.distribution.logpdf(X) == -np.inf)):
        return None
    place, row = found
    values = (f"{column_objects(rows.schema[j], row[[j]])[0]} in {rows.schema.label(j)}" for j in _culprits(model, row))
    families = " or ".join(dict.fromkeys(str(block.family) for block in model.blocks))
    return (
        f"Row {place} of X has {' and '.join(values)}, which has no density under any {families} component. "
        "Mend or drop the row, or add a family whose support holds it."
    )


def require_start_support(problem: Problem, transform: TableTransform, cells: Rows, rng: Rng) -> None:
    """The same if a fit has broken down, and left no model: each family gets one component of all the rows."""
    parts, sample = [Part(family, 1) for family in problem.families], problem.rows.sample
    try:
        model = model_from_shares(parts, sample, np.ones((sample.n, len(parts))), rng)
        refusal = _refusal(in_table_columns(model, transform), cells)
    except ValueError:
        return  # the caller's own error says more
    if refusal:
        raise ValueError(refusal)


def _culprits(model: Model, row: Array) -> list[int]:
    """The columns whose cells lie outside the support, or else on its border, or else all that the row has."""
    low, high = model.support()
    masks = (row < low) | (row > high), (row == low) | (row == high), ~np.isnan(row)
    return next(np.flatnonzero(mask).tolist() for mask in masks if mask.any())
