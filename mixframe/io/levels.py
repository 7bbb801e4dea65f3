"""Tells a misspelt level from a new one. A question about either would be answered as if the cell were missing."""

import difflib
import re
import warnings
from typing import Any

import numpy as np

from mixframe.common.types import Array
from mixframe.io.reading import locate_columns
from mixframe.schema.schema import Column, Schema

ALIKE = 0.8  # the share of their letters that two spellings have in common: one slip in five


def check_levels(schema: Schema, table: Any, cells: Array) -> None:
    """Refuse a near miss of a known level among a table's cells, and warn of any other level that is unknown."""
    for j, column in enumerate(schema):
        if not (column.levels and (unknown := ~np.isin(cells[:, j], column.cells) & ~np.isnan(cells[:, j])).any()):
            continue
        found, places = locate_columns(schema, table, "values")
        field, name = found.field(places[j]).where(unknown).labelled(), schema.titles[j]
        labels = [(field.labels or ())[i] for i in np.unique(field.values)]
        for label in labels:
            if (meant := _meant(column, label)) is not None:
                raise ValueError(f"{name!r} has no level {label!r}. If you meant {meant!r}, spell it so.")
        warnings.warn(
            f"The model never saw {labels[0]!r}{' and others' * (len(labels) > 1)} in {name!r}, and answers as if "
            f"that cell were missing. The column has {column.details()}.",
            stacklevel=3,
        )


def _meant(column: Column, label: Any) -> str | None:
    """Codes that differ in their digits are different things, however alike they look."""
    if not isinstance(label, str):
        return None
    digits = re.findall(r"\d", label)
    known = {x.strip().casefold(): x for x in column.levels if isinstance(x, str) and re.findall(r"\d", x) == digits}
    return next((known[x] for x in difflib.get_close_matches(label.strip().casefold(), known, 1, ALIKE)), None)
