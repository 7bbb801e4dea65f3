"""Draw a model, over a table if one is given: a curve, contours or a corner plot."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mixframe as mf
from mixframe.cli import models, options, pictures
from mixframe.cli.messages import say

MOST_COLUMNS = 8  # of a corner plot, unless they are asked for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    options.add_table_arguments(parser, optional=True)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="PICTURE", help="a .png, .svg or .pdf file, or - for PNG on a pipe")
    add("--only", nargs="+", action="extend", metavar="NAME", help="the model's columns to draw (default: all)")
    text = "the shares of the mass that the contours enclose (default: 0.5 0.8 0.95)"
    add("--masses", nargs="+", type=float, default=(0.5, 0.8, 0.95), metavar="SHARE", help=text)
    options.add_matching_argument(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.plots.figures import varying_columns

    if args.output != "-":
        pictures.check_picture(args.output, args.model, args.table)
    elif sys.stdout.isatty():
        raise ValueError("a picture is not for a terminal; give -o FILE, or a pipe")
    model = models.mixture(saved := mf.load(args.model), "`plot`")
    if isinstance(saved, mf.StudyModel) and saved.layout.censoring:
        say("Drawing the model as it is before censoring.")
    varying = [model.schema.titles[j] for j in varying_columns(model)]
    names = args.only or varying[:MOST_COLUMNS]
    data = _data(model, names, args) if args.table else None
    if not args.only and len(varying) > MOST_COLUMNS:
        say(f"Drawing the first {MOST_COLUMNS} of {len(varying)} columns; --only chooses others.")
    model = replace(model, schema=model.schema.named(model.schema.titles))
    if len(names) == 1:
        axes = mf.plots.density(model, data, names[0])
    elif len(names) == 2:
        axes = mf.plots.contours(model, data, names, masses=args.masses)
    else:
        axes = mf.plots.corner(model, data, names, masses=args.masses)[0, 0]
    pictures.save(axes, args.output)


def _data(model: "mf.Model", drawn: Sequence[str], args: argparse.Namespace) -> dict[str, Any]:
    """The table's values under the model's names. Where those match, it needs only the columns that are drawn."""
    from mixframe.cli.table import Table

    table, schema, names = Table.from_arguments(args), model.schema, model.schema.titles
    if model.columns and not args.columns:
        schema, names = schema.take(schema.places("--only", drawn)), tuple(drawn)
    columns = table.columns_for(schema, args.columns)
    return {name: cells.rows for name, cells in zip(names, columns.values(), strict=True)}
