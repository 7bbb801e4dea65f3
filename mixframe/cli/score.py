"""Add each row's log-density, p-value and likeliest component to a table."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

import mixframe as mf
from mixframe.cli import models, options, study
from mixframe.cli.messages import say

if TYPE_CHECKING:
    from mixframe.cli.output import Sheet
    from mixframe.cli.parquet_output import ParquetSheet
    from mixframe.cli.table import FileColumns, Table
    from mixframe.common.types import Array, Mask


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    options.add_table_arguments(parser)
    options.add_matching_argument(parser)
    add = parser.add_argument
    add("--oddest", type=options.at_least(1), metavar="N", help="keep the N oddest rows, with their numbers and why")
    add("--prefix", default="", metavar="TEXT", help="put this before the names of the added columns")
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:
    destination = options.Destination.from_arguments(args, args.model, args.table)
    model = mf.load(args.model)
    if isinstance(model, mf.ChainModel) and not args.oddest:
        _score_by_chain(model, destination, args)
    elif isinstance(model, mf.StudyModel):
        _score_by_study(model, destination, args)
    else:
        _score_by_mixture(models.mixture(model, "--oddest"), destination, args)


def _read(args: argparse.Namespace, added: list[str]) -> tuple["Table", list[str]]:
    """The table, and what the added columns are to be called."""
    from mixframe.cli.table import Table

    table, names = Table.from_arguments(args), [args.prefix + name for name in added]
    for name in (name for name in names if name in table.names):
        raise ValueError(f"the table already has a column {name!r}; give --prefix to name the new ones apart")
    return table, names


def _score_by_chain(model: "mf.ChainModel", destination: options.Destination, args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli.cells import Cells
    from mixframe.cli.output import sheet_for
    from mixframe.cli.table import as_matrix, for_library, in_pieces

    table, [name] = _read(args, ["log_density"])
    columns = table.columns_for(model.schema, args.columns)
    rows = np.arange(len(as_matrix(columns, model.schema, "does not have")))  # It saw those that it pooled.
    named = replace(model, schema=replace(model.schema.named(columns), left_out=()))
    sheet = sheet_for(destination, table)
    sheet.set_values(columns)
    sheet.add(name, Cells(in_pieces(lambda rows: named.logpdf(for_library(columns, rows)), rows)))
    sheet.write()


def _score_by_mixture(model: "mf.Model", destination: options.Destination, args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli.cells import Cells
    from mixframe.cli.output import sheet_for
    from mixframe.cli.table import as_matrix, in_pieces

    table, names = _read(args, ["log_density", "p_value", "component"] + ["row", "reason"] * bool(args.oddest))
    columns = table.columns_for(model.schema, args.columns)
    X = as_matrix(columns, model.schema)

    def scored(X: "Array") -> "Array":
        return np.array(
            [model.distribution.logpdf(X), model.anomalies.oddness(X), model.distribution.evaluate("labels", X)]
        ).T

    scores = in_pieces(scored, X)
    scores[empty := _empty(X)] = np.nan
    log_density, oddness, component = scores.T
    p_value = np.where(empty, np.nan, model.anomalies.scorer.p_values(oddness))
    component[log_density == -np.inf] = np.nan  # No component could have made the row.

    sheet = sheet_for(destination, table)
    sheet.set_values(columns)
    sheet.add(names[0], Cells(log_density))
    sheet.add(names[1], Cells(p_value))
    sheet.add(names[2], Cells(component, decimals=0))
    if args.oddest:
        _keep_oddest(sheet, names[-2:], model, columns, X, oddness, args.oddest)
    sheet.write()


def _score_by_study(model: "mf.StudyModel", destination: options.Destination, args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli.cells import Cells
    from mixframe.cli.output import sheet_for
    from mixframe.cli.table import as_matrix, for_library, in_pieces

    has_p_values = args.oddest or not (model.is_regression or model.layout.censoring)
    plain = models.mixture(model, "--oddest", reads_cells=True) if has_p_values else None
    classes, groups = model.classes.tolist(), model.layout.group_column
    added = ["log_density", *["p_value"] * bool(plain), "predicted_class" if model.layout.labels else "component"]
    added += [f"probability_{name}" for name in classes]
    table, names = _read(args, added + ["row", "reason"] * bool(args.oddest))
    columns = table.columns_for(model.schema, args.columns)
    given = models.given(model, table, model.layout.sources + models.flags(model))
    if groups and groups not in given:
        say(f"The table has no column {groups!r}, so each row is classed by itself.")
    X = as_matrix(columns, model.schema)
    kept = ~_empty(X)
    rows = for_library(dict(zip(model.schema.titles, columns.values(), strict=True)) | given, kept)
    log_density, R = np.full(len(X), np.nan), np.full((len(X), len(classes)), np.nan)
    if kept.any():
        with study.numbered_as_file(kept):
            log_density[kept], R[kept] = model.logpdf(rows), model.class_probabilities(rows)
    R[log_density == -np.inf] = np.nan  # No component could have made the row.
    scores = [Cells(log_density)]
    if plain:
        oddness = np.where(kept, in_pieces(plain.anomalies.oddness, X), np.nan)
        scores.append(Cells(np.where(kept, plain.anomalies.scorer.p_values(oddness), np.nan)))
    scores.append(Cells.of([*classes, None], np.where(np.isnan(R[:, 0]), len(classes), R.argmax(axis=1))))

    sheet = sheet_for(destination, table)
    sheet.set_values(columns | {table.spelling(name): cells for name, cells in given.items()})
    for name, cells in zip(names, [*scores, *map(Cells, R.T)], strict=False):
        sheet.add(name, cells)
    if plain and args.oddest:
        _keep_oddest(sheet, names[-2:], plain, columns, X, oddness, args.oddest)
    sheet.write()


def _empty(X: "Array") -> "Mask":
    from mixframe.cli.table import has_cells, list_rows

    if (empty := ~has_cells(X)).any():
        say(f"No score for {list_rows(empty)} with every fitted cell missing.")
    return empty


def _keep_oddest(
    sheet: "Sheet | ParquetSheet",
    names: list[str],
    model: "mf.Model",
    columns: "FileColumns",
    X: "Array",
    oddness: "Array",
    n: int,
) -> None:
    """With their numbers and the reasons, under these names."""
    import numpy as np

    from mixframe.anomalies import calibration
    from mixframe.cli.cells import Cells
    from mixframe.cli.table import for_library

    rows = calibration.oddest(X, oddness, n)
    named = replace(model, schema=model.schema.named(columns))
    reasons: list[str | None] = [None] * (len(rows) + 1)  # the last is that of the rows that are not kept
    for odd in named.explain(for_library(columns, rows), n):
        reasons[odd.row] = odd.reason
    places = np.full(len(X), len(rows))
    places[rows] = np.arange(len(rows))
    sheet.add(names[0], Cells(np.arange(len(X)) + 1, decimals=0))
    sheet.add(names[1], Cells.of(reasons, places))
    sheet.keep(rows, len(X))
