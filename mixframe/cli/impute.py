"""Fill a table's missing cells from the rest of their rows."""

import argparse

import mixframe as mf
from mixframe.cli import models, options, settings
from mixframe.cli.messages import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = f"{options.TABLE_HELP}. A model of `mixframe fit` before it gives the fills (default: learn from the table)"
    add("first", metavar="[MODEL] TABLE", help=text)
    add("second", help=argparse.SUPPRESS).required = False  # With nargs="?", no option could stand between the two.
    text = "draw the cells at random (default: means and likeliest levels); `mixframe complete` makes several copies"
    add("--draw", action="store_true", help=text)
    text = "fit these (default: all); with a MODEL, the table's names for its columns, in its order"
    settings.add_column_arguments(parser, columns_help=text)
    settings.add_bounds_argument(parser)
    options.add_filling_arguments(parser)
    options.add_dialect_arguments(parser)
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli import filling

    if args.second is not None:
        args.model, args.table = args.first, args.second
        return _from_model(args)
    args.table = args.first
    if args.table.endswith(".npz"):
        raise ValueError(f"give the table to fill after the model, as in `mixframe impute {args.table} TABLE`")
    destination = options.Destination.from_arguments(args, args.table)
    filling.impute(args, [destination], lambda imputer, X: [imputer.set_params(draw=args.draw).fit_transform(X)])


def _from_model(args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli import filling
    from mixframe.cli.table import Table, as_matrix, in_pieces
    from mixframe.imputation.means import centred

    given = [f"--{name}" for name in ("types", "exclude", "bounds", "rule", "inapplicable") if getattr(args, name)]
    for option in given + ["--no-search"] * (not args.search):
        raise ValueError(f"{option} is for `mixframe impute TABLE`, which learns from the table; leave out the model")
    destination = options.Destination.from_arguments(args, args.model, args.table)
    saved = mf.load(args.model)
    model, table = models.mixture(saved, "`impute`", reads_cells=True), Table.from_arguments(args)
    if isinstance(saved, mf.StudyModel):
        say("The fills come from each row's modelled cells alone, and from no covariates, groups or labels.")
    columns = table.columns_for(model.schema, args.columns)
    X, rng = as_matrix(columns, model.schema), np.random.default_rng(args.seed)
    own = model.distribution
    whole = in_pieces(lambda X: own.complete(X, rng) if args.draw else centred(own, X), X)
    filling.remark(columns, X, [filling.write(destination, table, columns, model.schema, X, whole)])
