"""The part of a file that a model is fitted to, and the remarks on what was not."""

import argparse
from typing import Any, NamedTuple

import numpy as np

import mixframe as mf
from mixframe.cli.cells import Cells
from mixframe.cli.messages import say
from mixframe.cli.table import FileColumns, Table, for_library, list_missing, list_reasons, list_rows
from mixframe.common.types import Mask
from mixframe.schema.schema import Schema
from mixframe.type_inference.inference import without_left_out_warning
from mixframe.type_inference.requests import SupportedTypes


class Training(NamedTuple):
    """A table, its columns to fit, the types and bounds that were given for those, and why others are left out."""

    table: Table
    columns: FileColumns
    types: dict[str, str] | None
    bounds: dict[str, tuple[float, float]] | None
    left_out: dict[str, str]

    @classmethod
    def of(cls, args: argparse.Namespace, supported: SupportedTypes, is_copy: bool = False) -> "Training":
        """A copy has keys, among them the row numbers of pandas and R. Any other fit leaves those out."""
        table = Table.from_arguments(args)
        table.drop_totals()
        types = _named_types(table, args.types)
        if not is_copy:
            types = {name: "ignore" if type == "key" else type for name, type in types.items()}
        columns, left_out = table.columns_to_fit(supported, types, args.columns, args.exclude, is_copy)
        if is_copy:
            types = {name: "key" for name in columns if not table.is_named(name) and _are_labels(columns[name])} | types
            types |= {name: "key" for name, cells in columns.items() if cells.missing.all()}  # which stay empty
        if for_numbers := dict(args.types).get(None):
            types = {name: for_numbers for name, cells in columns.items() if cells.are_floats} | types
        types = {name: type for name, type in types.items() if name in columns}
        _check_whole([name for name in types if types[name] == "integer"], columns)
        given = dict(getattr(args, "bounds", ()))
        bounds = dict(zip(map(table.spelling, given), given.values(), strict=True))
        _check_bounds(bounds, columns)
        return cls(table, columns, types or None, bounds or None, left_out)

    @property
    def empty(self) -> Mask:
        """The rows that have nothing."""
        return np.asarray(np.logical_and.reduce([cells.missing for cells in self.columns.values()]))

    @property
    def rows(self) -> dict[str, Any]:
        """The table for the library, without the empty rows, which some families would refuse."""
        return for_library(self.columns, ~self.empty)

    def kept_by(self, schema: Schema) -> "Training":
        """Without the columns that inference left out."""
        gone = {str(name): f"{reason}; --types keeps it" for name, _, reason in schema.left_out}
        columns = {name: cells for name, cells in self.columns.items() if name not in gone}
        return self._replace(columns=columns, left_out=self.left_out | gone)

    def remark_on_columns(self) -> None:
        if self.left_out:
            say(f"Left out {list_reasons(self.left_out)}.")

    def remark(self) -> None:
        self.remark_on_columns()
        if any(cells.missing.any() for cells in self.columns.values()):
            say(f"Found {list_missing(self.columns)}.")
        if self.empty.any():
            say(f"Nothing to learn from {list_rows(self.empty)} with every fitted cell missing.")


def fitted(estimator: "mf.Density | mf.Mixture", args: argparse.Namespace) -> Training:
    """Fit the estimator, and return what it was fitted to."""
    training = Training.of(args, estimator._supported)
    with without_left_out_warning():  # since one remark names all such columns
        estimator.set_params(types=training.types, bounds=training.bounds).fit(training.rows)
    return training.kept_by(estimator.model_.schema)


def _named_types(table: Table, types: list[tuple[str | None, str]]) -> dict[str, str]:
    named = {name: type for name, type in types if name is not None}
    return dict(zip(table.spelled(list(named)), named.values(), strict=True))


def _are_labels(cells: Cells) -> bool:
    """Whether they are whole numbers, most of them different. The library finds keys of text by itself."""
    return cells.are_floats and not (cells.values % 1).any() and 2 * len(np.unique(cells.values)) > len(cells.values)


def _check_whole(names: list[str], columns: FileColumns) -> None:
    for name in (name for name in names if columns[name].are_floats):
        for row in (columns[name].values % 1 > 0).nonzero()[0]:
            raise ValueError(
                f"row {row + 1}, column {name!r}: {columns[name].values[row]} is not whole, as --types says"
            )


def _check_bounds(bounds: dict[str, tuple[float, float]], columns: FileColumns) -> None:
    """The library checks this too, but it counts rows from 0."""
    for name, (low, high) in bounds.items():
        if name not in columns:
            raise ValueError(f"--bounds names {name!r}, but the fitted columns are {' '.join(map(repr, columns))}")
        if not columns[name].are_floats:
            raise ValueError(f"--bounds are for numbers, which column {name!r} does not hold")
        values = columns[name].values
        for row in ((values < low) | (values > high)).nonzero()[0]:
            value = values[row]
            raise ValueError(f"row {row + 1}, column {name!r}: {value} is outside the bounds {low:g} to {high:g}")
