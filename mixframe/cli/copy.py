"""Make a synthetic copy of a table."""

import argparse

import mixframe as mf
from mixframe.cli import options, sample, settings
from mixframe.cli.messages import count, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--rows", type=options.at_least(1), metavar="N", help="how many (default: as the table)")
    sample.add_draw_arguments(parser)
    settings.add_column_arguments(parser)
    settings.add_density_arguments(parser)
    options.add_table_arguments(parser)
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:

    from mixframe.cli.output import sheet_for
    from mixframe.cli.training import fitted

    destination = options.Destination.from_arguments(args, args.table)
    density = mf.Density(time_budget=args.time_budget, random_state=args.seed)
    training = fitted(density, args)
    columns = training.columns
    rows = args.rows or len(next(iter(columns.values())).missing)
    schema, X, _ = sample.drawn(density.model_, rows, args)
    sheet = sheet_for(destination, like=training.table)
    for (name, old), column, cells in zip(columns.items(), schema, X.T, strict=True):
        sheet.add(name, old.new(column, cells))
    sheet.write()
    training.remark_on_columns()
    say(f"Drew {count(rows, 'row')} of {count(len(columns), 'column')}. `mixframe compare` judges them.")
