"""Write several copies of a table, with its missing cells drawn for multiple imputation."""

import argparse
import os
from dataclasses import replace

import mixframe as mf
from mixframe.cli import fit, impute, options
from mixframe.cli.messages import count, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--copies", type=options.at_least(1), default=20, metavar="M", help="how many (default: 20)")
    add("-o", "--output", required=True, metavar="FILE", help="filled.csv gives filled-1.csv, filled-2.csv and so on")
    add("--format", choices=options.FORMATS, help="(default: by the file's ending)")
    add("--verbatim", action="store_true", help="put no ' before text that a spreadsheet would run")
    fit.add_column_arguments(parser)
    fit.add_estimator_arguments(parser)
    options.add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.table import as_matrix, list_holes
    from mixframe.table.coding import read_cells

    stem, ending = os.path.splitext(args.output)
    if args.output == "-" or not os.path.basename(stem):
        raise ValueError(f"cannot write {args.output!r}: give the name of a file, which each copy's number is added to")
    paths = [f"{stem}-{i + 1:0{len(str(args.copies))}}{ending}" for i in range(args.copies)]
    destinations = [
        options.Destination.from_arguments(argparse.Namespace(**vars(args) | {"output": path}), args.table)
        for path in paths
    ]
    estimator = fit.estimator_of(args)
    reading = fit.fitted(estimator, args)
    schema = replace(estimator.model_.schema, left_out=())
    table = {name: cells.rows for name, cells in reading.columns.items()}
    copies = mf.Imputer(estimator.set_params(types=schema), random_state=args.seed).multiple(table, args.copies)
    X = as_matrix(reading.columns, schema)
    for destination, copy in zip(destinations, copies, strict=True):
        impute.write(destination, reading.table, reading.columns, schema, X, read_cells(schema, copy))
    reading.remark_on_columns()
    say(f"Filled {list_holes(reading.columns)}.")
    say(f"Wrote {count(len(paths), 'table')}: {' to '.join(dict.fromkeys([paths[0], paths[-1]]))}.")
