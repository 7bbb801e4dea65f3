"""Add each row's log-density, p-value and likeliest component to a table."""

import argparse

import mixframe as mf
from mixframe.cli import options
from mixframe.cli.messages import say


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

    from mixframe.cli.output import Sheet
    from mixframe.cli.table import Table, as_matrix, has_numbers, in_pieces, list_rows

    destination = options.Destination.from_arguments(args, args.model, args.table)
    model, table = mf.load(args.model), Table.from_arguments(args)
    names = [args.prefix + name for name in ["log_density", "p_value", "component"] + ["row"] * bool(args.oddest)]
    for name in (name for name in names if name in table.names):
        raise ValueError(f"the table already has a column {name!r}; give --prefix to name the new ones apart")
    columns = table.columns_for(model, args.columns)
    X = as_matrix(columns)
    scores = in_pieces("rows", lambda X: np.array([model.logpdf(X), model.p_values(X), model.predict(X)]).T, X)
    if (empty := ~has_numbers(X)).any():
        scores[empty] = np.nan
        say(f"No score for {list_rows(empty)} with every fitted cell missing.")
    log_density, p_value, component = scores.T
    component[log_density == -np.inf] = np.nan  # No component could have made the row.

    sheet = Sheet(destination, table)
    sheet.set_numbers(columns)
    sheet.add(names[0], log_density)
    sheet.add(names[1], p_value)
    sheet.add(names[2], component, whole=True)
    if args.oddest:
        oddest = np.lexsort([log_density, p_value])[: min(args.oddest, int((~empty).sum()))]
        ranks = np.full(len(X), np.nan)
        ranks[oddest] = np.arange(len(oddest))
        sheet.add(names[3], np.arange(len(X)) + 1, whole=True)
        sheet.keep(ranks)
    sheet.write()
