"""Fit a Gaussian mixture to a table, print its components and save it."""

import argparse

import mixframe as mf
from mixframe.cli.messages import count, say
from mixframe.cli.options import Dialect, add_table_arguments, at_least
from mixframe.cli.output import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--components", type=at_least(1), required=True, metavar="K", help="the number of components")
    add("-o", "--output", required=True, metavar="MODEL.npz", help="where to save the model")
    add("--covariance", choices=["full", "tied", "diag", "spherical"], default="full", help="(default: full)")
    add("--seed", type=at_least(0), default=0, help="the same seed gives the same model (default: 0)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--columns", nargs="+", action="extend", metavar="NAME", help="fit these (default: all columns of numbers)")
    add("--exclude", nargs="+", action="extend", metavar="NAME", default=[], help="leave these columns out")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.table import Table, complete_rows

    check_output(args.output, args.table)
    table = Table(args.table, Dialect.from_arguments(args))
    columns = complete_rows(table.named_columns(args.columns) if args.columns else table.numeric_columns(args.exclude))
    del table  # The cells as text are several times the size of the numbers.

    family = mf.Gaussian(covariance=args.covariance)
    estimator = mf.Mixture(family, n_components=args.components, random_state=args.seed).fit(columns)
    estimator.model_.save(args.output)

    rows = len(next(iter(columns.values())))
    ending = "converged" if estimator.converged_ else "stopped, unconverged,"
    say(
        f"Fitted {count(rows, 'row')} of {count(len(columns), 'column')}: {ending} after "
        f"{count(estimator.n_iter_, 'iteration')}, with mean log-density {estimator.score(columns):.4f}."
    )
    say(f"Saved {args.output}.")
    print(estimator.model_.summary())
