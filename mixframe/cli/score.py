"""Add each row's log-density, p-value and likeliest component to a table."""

import argparse
from typing import TYPE_CHECKING

import mixframe as mf
from mixframe.cli import options
from mixframe.cli.messages import say

if TYPE_CHECKING:
    from mixframe.table.types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    options.add_table_arguments(parser)
    options.add_matching_argument(parser)
    add = parser.add_argument
    add("--oddest", type=options.at_least(1), metavar="N", help="keep the N rows of lowest p-value, with their numbers")
    add("--prefix", default="", metavar="TEXT", help="put this before the names of the added columns")
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli.cells import Cells
    from mixframe.cli.output import Sheet
    from mixframe.cli.table import Table, as_matrix, has_cells, in_pieces, list_rows
    from mixframe.model import anomaly

    destination = options.Destination.from_arguments(args, args.model, args.table)
    model, table = mf.load(args.model), Table.from_arguments(args)
    names = [args.prefix + name for name in ["log_density", "p_value", "component"] + ["row"] * bool(args.oddest)]
    for name in (name for name in names if name in table.names):
        raise ValueError(f"the table already has a column {name!r}; give --prefix to name the new ones apart")
    columns = table.columns_for(model.schema, args.columns)
    X = as_matrix(columns, model.schema)
    calibration = model._own_calibration if model.calibration is None else model.calibration

    def scored(X: "Array") -> "Array":
        logs = model.evaluate("logpdf", X)
        p_values = anomaly.p_values(calibration, anomaly.comparable_scores(model, X, logs))
        return np.array([logs, p_values, model.evaluate("labels", X)]).T

    scores = in_pieces("rows", scored, X)
    if (empty := ~has_cells(X)).any():
        scores[empty] = np.nan
        say(f"No score for {list_rows(empty)} with every fitted cell missing.")
    log_density, p_value, component = scores.T
    component[log_density == -np.inf] = np.nan  # No component could have made the row.

    sheet = Sheet(destination, table)
    sheet.set_values(columns)
    sheet.add(names[0], Cells(log_density))
    sheet.add(names[1], Cells(p_value))
    sheet.add(names[2], Cells(component, decimals=0))
    if args.oddest:
        sheet.add(names[3], Cells(np.arange(len(X)) + 1, decimals=0))
        sheet.keep(np.lexsort([log_density, p_value])[: min(args.oddest, int((~empty).sum()))], len(X))
    sheet.write()
