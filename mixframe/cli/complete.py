"""Write several copies of a table, with its missing cells drawn for multiple imputation."""

import argparse
import os
from dataclasses import replace

import mixframe as mf
from mixframe.cli import impute, options, settings
from mixframe.cli.messages import count, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--copies", type=options.at_least(1), default=20, metavar="M", help="how many (default: 20)")
    add("-o", "--output", required=True, metavar="FILE", help="filled.csv gives filled-1.csv, filled-2.csv and so on")
    add("--format", choices=options.FORMATS, help="(default: by the file's ending)")
    options.add_verbatim_argument(add)
    settings.add_column_arguments(parser)
    settings.add_estimator_arguments(parser)
    options.add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.table import as_matrix, list_missing
    from mixframe.cli.training import Training
    from mixframe.data.rows import Rows
    from mixframe.io.reading import read_cells
    from mixframe.type_inference.inference import without_left_out_warning

    stem, ending = os.path.splitext(args.output)
    if args.output == "-" or not os.path.basename(stem):
        raise ValueError(f"cannot write {args.output!r}: give the name of a file, which each copy's number is added to")
    paths = [f"{stem}-{i + 1:0{len(str(args.copies))}}{ending}" for i in range(args.copies)]
    destinations = [options.Destination.checked(path, args.format, args.verbatim, args.table) for path in paths]
    estimator = settings.estimator_of(args)
    training = Training.of(args, estimator._supported)
    with without_left_out_warning():
        found = Rows.checked(training.rows, None, estimator._supported, training.types).schema
    training, schema = training.kept_by(found), replace(found, left_out=())
    table = {name: cells.rows for name, cells in training.columns.items()}
    copies = mf.Imputer(estimator.set_params(types=schema, bounds=training.bounds), random_state=args.seed).multiple(
        table, args.copies
    )
    X = as_matrix(training.columns, schema)
    for destination, copy in zip(destinations, copies, strict=True):
        impute.write(destination, training.table, training.columns, schema, X, read_cells(schema, copy))
    training.remark_on_columns()
    say(f"Filled {list_missing(training.columns)}.")
    say(f"Wrote {count(len(paths), 'table')}: {' to '.join(dict.fromkeys([paths[0], paths[-1]]))}.")
