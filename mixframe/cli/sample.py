"""Draw new rows from a model."""

import argparse

import mixframe as mf
from mixframe.cli import options, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    add = parser.add_argument
    add("-n", "--rows", type=options.at_least(1), default=10, metavar="N", help="how many (default: 10)")
    add("--labels", action="store_true", help="add the component that made each row")
    options.add_seed_argument(parser)
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.cells import Cells
    from mixframe.cli.output import Sheet
    from mixframe.table.arguments import as_rng

    sheet, model = Sheet(options.Destination.from_arguments(args, args.model)), mf.load(args.model)
    names = show.column_names(model)
    if args.labels and "component" in names:
        raise ValueError("the model has a column named 'component', which --labels would repeat")
    if args.rows * model.d > 2**40:
        raise ValueError(f"{args.rows:,} rows would not fit in memory; draw fewer at a time, with different seeds")
    X, labels = model.draw(args.rows, as_rng(args.seed))
    for name, column, cells in zip(names, model.schema, X.T, strict=True):
        sheet.add(name, Cells.from_model(column, cells))
    if args.labels:
        sheet.add("component", Cells(labels, decimals=0))
    sheet.write()
