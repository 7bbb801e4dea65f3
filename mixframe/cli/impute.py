"""Fill a table's missing cells from the rest of their rows."""

import argparse

import mixframe as mf
from mixframe.cli import options
from mixframe.cli.messages import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    options.add_table_arguments(parser)
    options.add_matching_argument(parser)
    parser.add_argument("--draw", action="store_true", help="draw the cells at random (default: their means)")
    options.add_seed_argument(parser)
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli.output import Sheet
    from mixframe.cli.table import Table, as_matrix, has_numbers, in_pieces, list_holes, list_rows

    destination = options.Destination.from_arguments(args, args.model, args.table)
    model, table = mf.load(args.model), Table.from_arguments(args)
    columns = table.columns_for(model, args.columns)
    X, rng = as_matrix(columns), np.random.default_rng(args.seed)
    filled = in_pieces("rows", lambda X: model.impute(X, args.draw, rng), X)

    sheet = Sheet(destination, table)
    sheet.set_numbers(columns)
    for name, holes, values in zip(columns, np.isnan(X).T, filled.T, strict=True):
        if holes.any():
            sheet.fill(name, np.where(holes, values, np.nan))
    sheet.write()
    say(f"Filled {list_holes(columns)}.")
    if (empty := ~has_numbers(X)).any():
        say(f"Filled {list_rows(empty)} from the model alone, since every fitted cell was missing.")
