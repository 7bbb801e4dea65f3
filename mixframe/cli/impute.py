"""Fill a table's missing cells from the rest of their rows."""

import argparse
from typing import TYPE_CHECKING

import mixframe as mf
from mixframe.cli import models, options
from mixframe.cli.messages import say

if TYPE_CHECKING:
    from mixframe.cli.table import FileColumns, Table
    from mixframe.common.types import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    options.add_table_arguments(parser)
    options.add_matching_argument(parser)
    parser.add_argument(
        "--draw",
        action="store_true",
        help="draw the cells at random (default: means and likeliest levels); `mixframe complete` makes several copies",
    )
    options.add_seed_argument(parser)
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli.table import Table, as_matrix, has_cells, in_pieces, list_missing, list_rows
    from mixframe.imputation.means import centred

    destination = options.Destination.from_arguments(args, args.model, args.table)
    model, table = models.mixture(mf.load(args.model), "`impute`"), Table.from_arguments(args)
    columns = table.columns_for(model.schema, args.columns)
    X, rng = as_matrix(columns, model.schema), np.random.default_rng(args.seed)
    own = model.distribution
    filled = in_pieces("rows", lambda X: own.complete(X, rng) if args.draw else centred(own, X), X)
    write(destination, table, columns, model.schema, X, filled)
    say(f"Filled {list_missing(columns)}.")
    if (empty := ~has_cells(X)).any():
        say(f"Filled {list_rows(empty)} from the model alone, since every fitted cell was missing.")


def write(
    destination: options.Destination,
    table: "Table",
    columns: "FileColumns",
    schema: "mf.Schema",
    X: "Array",
    filled: "Array",
) -> None:
    """The table, with the missing cells of its cells X taken from `filled`."""
    import numpy as np

    from mixframe.cli.output import sheet_for

    sheet = sheet_for(destination, table)
    sheet.set_values(columns)
    for name, column, missing, cells in zip(columns, schema, np.isnan(X).T, filled.T, strict=True):
        if missing.any():
            sheet.fill(name, columns[name].new(column, np.where(missing, cells, np.nan)))
    sheet.write()
