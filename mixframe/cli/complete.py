"""Write several copies of a table, with its missing cells drawn for multiple imputation."""

import argparse
import os

from mixframe.cli import options, settings
from mixframe.cli.messages import say
from mixframe.common.views import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--copies", type=options.at_least(1), default=20, metavar="M", help="how many (default: 20)")
    add("-o", "--output", required=True, metavar="FILE", help="filled.csv gives filled-1.csv, filled-2.csv and so on")
    add("--format", choices=options.FORMATS, help="(default: by the file's ending)")
    options.add_verbatim_argument(add)
    settings.add_column_arguments(parser)
    options.add_filling_arguments(parser)
    settings.add_bounds_argument(parser)
    add("--time-budget", type=float, help=argparse.SUPPRESS)  # which scripts for earlier versions give
    settings.add_mixture_arguments(parser, default="a model of each column given the others")
    options.add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli import filling

    stem, ending = os.path.splitext(args.output)
    if args.output == "-" or not os.path.basename(stem):
        raise ValueError(f"cannot write {args.output!r}: give the name of a file, which each copy's number is added to")
    paths = [f"{stem}-{i + 1:0{len(str(args.copies))}}{ending}" for i in range(args.copies)]
    destinations = [options.Destination.checked(path, args.format, args.verbatim, args.table) for path in paths]
    mixture = settings.mixture_of(args)
    if args.time_budget is not None:
        say("--time-budget no longer limits `complete`, which fits no Density for each table; -m sets how many.")
    filling.impute(args, destinations, lambda imputer, X: imputer.multiple(X, args.copies), mixture)
    say(f"Wrote {counted(len(paths), 'table')}: {' to '.join(dict.fromkeys([paths[0], paths[-1]]))}.")
