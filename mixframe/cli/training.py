"""The part of a file that a model is fitted to, and the remarks on what was not."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mixframe.cli import study
from mixframe.cli.cells import Cells
from mixframe.cli.messages import say
from mixframe.cli.table import FileColumns, Table, for_library, list_missing, list_reasons, list_rows
from mixframe.common.types import Mask
from mixframe.family.contract import Family
from mixframe.schema.schema import Schema
from mixframe.type_inference.inference import without_left_out_warning
from mixframe.type_inference.requests import SupportedTypes


class Training(NamedTuple):
    """A table, its columns to fit, the types and bounds that were given for those, and why others are left out.

    given: the columns that a study is given and does not model. One of them may be its `labels`.
    """

    table: Table
    columns: FileColumns
    types: dict[str, str] | None
    bounds: dict[str, tuple[float, float]] | None
    left_out: dict[str, str]
    given: FileColumns
    labels: str | None = None

    @classmethod
    def of(cls, args: argparse.Namespace, supported: SupportedTypes, is_copy: bool = False) -> "Training":
        """A copy has keys, among them the row numbers of pandas and R. Any other fit leaves those out."""
        table = Table.from_arguments(args)
        table.drop_totals()
        return cls._of(table, args, supported, _named_types(table, args.types), args.columns, {}, is_copy)

    @classmethod
    def of_study(
        cls, table: Table, args: argparse.Namespace, supported: SupportedTypes, families: Sequence[Family]
    ) -> "Training":
        """For a command with the options of a study, whether or not any is given."""
        from mixframe.estimators.study import roles_of  # which imports scikit-learn

        roles, types = roles_of(families) if families else None, _named_types(table, args.types)
        kinds, censored = study.given_kinds(args, roles), list(dict(args.censored or ()))
        responses = table.spelled(list(map(str, roles.responses))) if roles else []
        if responses and args.columns:
            raise ValueError("a regression takes only the columns that it names; leave out --columns")
        for name in (name for name in [*responses, *censored] if name in kinds):
            raise ValueError(f"column {name!r} is both modelled and given; give it one role")
        for name in (name for name in censored if name not in table.spelled(responses or args.columns or censored)):
            remedy = "a regression models only its response" if responses else "add it to --columns"
            raise ValueError(f"--censored names {name!r}, which is not modelled; {remedy}")
        unwanted = [*map(table.spelling, args.exclude), *(name for name in types if types[name] in ("ignore", "key"))]
        for name in (name for name in unwanted if name in (*kinds, *responses, *censored) and kinds.get(name) != "id"):
            raise ValueError(f"column {name!r} is part of the study, so --exclude or --types cannot leave it out")
        given = table.given({name: kind or types.get(name) for name, kind in kinds.items()})
        types = {name: type for name, type in types.items() if not kinds.get(name)} | dict.fromkeys(censored, "real")
        return cls._of(table, args, supported, types, responses or args.columns, given)._replace(labels=args.labels)

    @classmethod
    def _of(
        cls,
        table: Table,
        args: argparse.Namespace,
        supported: SupportedTypes,
        types: dict[str, str],
        only: Sequence[str],
        given: FileColumns,
        is_copy: bool = False,
    ) -> "Training":
        if not is_copy:
            types = {name: "ignore" if type == "key" else type for name, type in types.items()}
        if given and given.keys() >= set(map(table.spelling, only or table.names)):
            raise ValueError("no column is left to model: each is a covariate, a flag, the groups or the labels")
        columns, left_out = table.columns_to_fit(supported, types, only, [*args.exclude, *given], is_copy)
        left_out = {name: reason for name, reason in left_out.items() if name not in given}
        if is_copy:
            types = {name: "key" for name in columns if not table.is_named(name) and _are_labels(columns[name])} | types
            types |= {name: "key" for name, cells in columns.items() if cells.missing.all()}  # which stay empty
        if for_numbers := dict(args.types).get(None):
            types = {name: for_numbers for name, cells in columns.items() if cells.are_floats} | types
        types = {name: type for name, type in types.items() if name in columns or name in given}
        _check_whole([name for name in types if types[name] == "integer"], columns | given)
        limits = dict(getattr(args, "bounds", ()))
        bounds = dict(zip(map(table.spelling, limits), limits.values(), strict=True))
        _check_bounds(bounds, columns)
        return cls(table, columns, types or None, bounds or None, left_out, given)

    @property
    def empty(self) -> Mask:
        """The rows that have nothing, not even a label."""
        telling = [*self.columns.values(), *([self.given[self.labels]] if self.labels else [])]
        return np.asarray(np.logical_and.reduce([cells.missing for cells in telling]))

    @property
    def rows(self) -> dict[str, Any]:
        """The table for the library, without the empty rows, which some families would refuse."""
        return for_library(self.columns | self.given, ~self.empty)

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """For a fit of the `rows`. One remark will name all the columns that are left out."""
        with without_left_out_warning(), study.numbered_as_file(~self.empty):
            yield

    def kept_by(self, schema: Schema) -> "Training":
        """Without the columns that inference left out."""
        gone = {str(name): f"{reason}; --types keeps it" for name, _, reason in schema.left_out if name in self.columns}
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


def study_table(args: argparse.Namespace) -> Table:
    """The table for `Training.of_study`. The options take its spelling of each column."""
    table = Table.from_arguments(args)
    table.drop_totals()
    study.respell(args, table)
    return table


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
