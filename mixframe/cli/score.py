"""Add each row's log-density, p-value and likeliest component to a table."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

import mixframe as mf
from mixframe.cli import models, options
from mixframe.cli.messages import say

if TYPE_CHECKING:
    from mixframe.cli.table import Table
    from mixframe.common.types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    options.add_table_arguments(parser)
    options.add_matching_argument(parser)
    add = parser.add_argument
    add("--oddest", type=options.at_least(1), metavar="N", help="keep the N oddest rows, with their numbers and why")
    add("--prefix", default="", metavar="TEXT", help="put this before the names of the added columns")
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:
    destination = options.Destination.from_arguments(args, args.model, args.table)
    model = mf.load(args.model)
    if isinstance(model, mf.ChainModel) and not args.oddest:
        _score_by_chain(model, destination, args)
    else:
        _score_by_mixture(models.mixture(model, "--oddest"), destination, args)


def _read(args: argparse.Namespace, added: list[str]) -> tuple["Table", list[str]]:
    """The table, and what the added columns are to be called."""
    from mixframe.cli.table import Table

    table, names = Table.from_arguments(args), [args.prefix + name for name in added]
    for name in (name for name in names if name in table.names):
        raise ValueError(f"the table already has a column {name!r}; give --prefix to name the new ones apart")
    return table, names


def _score_by_chain(model: "mf.ChainModel", destination: options.Destination, args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli.cells import Cells
    from mixframe.cli.output import sheet_for
    from mixframe.cli.table import as_matrix, for_library, in_pieces

    table, [name] = _read(args, ["log_density"])
    columns = table.columns_for(model.schema, args.columns)
    rows = np.arange(len(as_matrix(columns, model.schema, "does not have")))  # It saw those that it pooled.
    named = replace(model, schema=replace(model.schema.named(columns), left_out=()))
    sheet = sheet_for(destination, table)
    sheet.set_values(columns)
    sheet.add(name, Cells(in_pieces("rows", lambda rows: named.logpdf(for_library(columns, rows)), rows)))
    sheet.write()


def _score_by_mixture(model: "mf.Model", destination: options.Destination, args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.anomalies import calibration
    from mixframe.cli.cells import Cells
    from mixframe.cli.output import sheet_for
    from mixframe.cli.table import as_matrix, for_library, has_cells, in_pieces, list_rows

    table, names = _read(args, ["log_density", "p_value", "component"] + ["row", "reason"] * bool(args.oddest))
    columns = table.columns_for(model.schema, args.columns)
    X = as_matrix(columns, model.schema)

    def scored(X: "Array") -> "Array":
        return np.array(
            [model.distribution.logpdf(X), model.anomalies.oddness(X), model.distribution.evaluate("labels", X)]
        ).T

    scores = in_pieces("rows", scored, X)
    if (empty := ~has_cells(X)).any():
        scores[empty] = np.nan
        say(f"No score for {list_rows(empty)} with every fitted cell missing.")
    log_density, oddness, component = scores.T
    p_value = np.where(empty, np.nan, model.anomalies.scorer.p_values(oddness))
    component[log_density == -np.inf] = np.nan  # No component could have made the row.

    sheet = sheet_for(destination, table)
    sheet.set_values(columns)
    sheet.add(names[0], Cells(log_density))
    sheet.add(names[1], Cells(p_value))
    sheet.add(names[2], Cells(component, decimals=0))
    if args.oddest:
        rows = calibration.oddest(X, oddness, args.oddest)
        named = replace(model, schema=model.schema.named(columns))
        reasons: list[str | None] = [None] * (len(rows) + 1)  # the last is that of the rows that are not kept
        for odd in named.explain(for_library(columns, rows), args.oddest):
            reasons[odd.row] = odd.reason
        places = np.full(len(X), len(rows))
        places[rows] = np.arange(len(rows))
        sheet.add(names[3], Cells(np.arange(len(X)) + 1, decimals=0))
        sheet.add(names[4], Cells.of(reasons, places))
        sheet.keep(rows, len(X))
    sheet.write()
