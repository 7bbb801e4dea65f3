"""A file's missing cells, filled by an `Imputer` or a model, on their way out."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import mixframe as mf
from mixframe.cli.messages import say
from mixframe.cli.options import Destination
from mixframe.cli.output import sheet_for
from mixframe.cli.table import FileColumns, Table, as_matrix, has_cells, list_cells, list_rows
from mixframe.cli.training import Training
from mixframe.common.types import Array, Mask
from mixframe.data.rows import Rows
from mixframe.io.reading import read_cells
from mixframe.schema.schema import Schema
from mixframe.type_inference.inference import without_left_out_warning
from mixframe.type_inference.requests import every_type


def impute(
    args: argparse.Namespace,
    destinations: Sequence[Destination],
    tables: Callable[["mf.Imputer", dict[str, Any]], list[Any]],
    mixture: "mf.Mixture | None" = None,
) -> None:
    """Write the `tables` that an imputer makes of the file's columns, one to each destination."""
    supported = mixture._supported if mixture else every_type
    training = Training.of(args, supported)
    with without_left_out_warning():
        found = Rows.checked(training.rows, None, supported, training.types).schema
    training, schema = training.kept_by(found), replace(found, left_out=())
    imputer = mf.Imputer(
        mixture,
        inapplicable=args.inapplicable or "warn",
        rules=args.rule,
        find_rules=args.search,
        random_state=args.seed,
    )
    (mixture or imputer).set_params(types=schema, bounds=training.bounds)
    made = tables(imputer, {name: cells.rows for name, cells in training.columns.items()})
    # The imputer has rounded its fills. A cell that it deduced must not move to a common value nearby.
    exact = replace(schema, columns=tuple(replace(column, ties=()) for column in schema))
    columns = {name: cells.like(own) for (name, cells), own in zip(training.columns.items(), schema, strict=True)}
    X = as_matrix(columns, schema)
    filled = [
        write(destination, training.table, columns, exact, X, read_cells(schema, table))
        for destination, table in zip(destinations, made, strict=True)
    ]
    training.remark_on_columns()
    remark(columns, X, filled)


def write(destination: Destination, table: Table, columns: FileColumns, schema: Schema, X: Array, whole: Array) -> Mask:
    """The table, with the missing cells of its cells X taken from `whole`. Returns which of them that filled."""
    sheet, filled = sheet_for(destination, table), np.isnan(X) & ~np.isnan(whole)
    sheet.set_values(columns)
    for name, column, own, cells in zip(columns, schema, filled.T, whole.T, strict=True):
        if own.any():
            sheet.fill(name, columns[name].new(column, np.where(own, cells, np.nan)))
    sheet.write()
    return np.asarray(filled)


def remark(columns: FileColumns, X: Array, filled: Sequence[Mask]) -> None:
    """On the cells that each table filled. Whether one applies may depend on another that was drawn."""
    always, ever = np.all(filled, axis=0), np.any(filled, axis=0)

    def listed(chosen: Mask) -> str:
        return list_cells(dict(zip(columns, chosen.T, strict=True)))

    say(f"Filled {listed(always)}.")
    if (sometimes := ever & ~always).any():
        say(f"Only in the tables where they apply, filled {listed(sometimes)}.")
    if (kept := np.isnan(X) & ~ever).any():
        say(f"Where they do not apply, kept {listed(kept)}.")
    if (empty := ~has_cells(X)).any():
        say(f"Filled {list_rows(empty)} from the model alone, since every fitted cell was missing.")
