"""Draw new rows from a model."""

import argparse
import itertools
from typing import TYPE_CHECKING, Any

import mixframe as mf
from mixframe.cli import options

if TYPE_CHECKING:
    from mixframe.common.types import Array, Labels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    add = parser.add_argument
    add("-n", "--rows", type=options.at_least(1), default=10, metavar="N", help="how many (default: 10)")
    add("--labels", action="store_true", help="add the component that made each row")
    add_draw_arguments(parser)
    options.add_seed_argument(parser)
    options.add_destination_arguments(parser)


def add_draw_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "fix a column and draw the rest; several values of one column get equal shares of the rows"
    add("--given", nargs="+", action="extend", type=_given, default=[], metavar="NAME=VALUE", help=text)
    add("--balance", nargs="+", action="extend", default=[], metavar="NAME", help="the same for all of its levels")
    add("--holes", action="store_true", help="leave cells empty as the fitted table did")


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.cells import Cells
    from mixframe.cli.output import sheet_for

    sheet, model = sheet_for(options.Destination.from_arguments(args, args.model)), mf.load(args.model)
    names = model.schema.titles
    if args.labels and "component" in names:
        raise ValueError("the model has a column named 'component', which --labels would repeat")
    schema, X, labels = drawn(model, args.rows, args)
    for name, column, cells in zip(names, schema, X.T, strict=True):
        sheet.add(name, Cells.from_model(column, cells))
    if args.labels:
        sheet.add("component", Cells(labels, decimals=0))
    sheet.write()


def drawn(model: "mf.Model", rows: int, args: argparse.Namespace) -> tuple["mf.Schema", "Array", "Labels"]:
    """As the options of `add_draw_arguments` ask."""
    import numpy as np

    from mixframe.io.fields import as_field
    from mixframe.io.reading import field_cells
    from mixframe.synthesis.copies import draw_copy

    if rows * model.d > 2**40:
        raise ValueError(f"{rows:,} rows would not fit in memory; draw fewer at a time, with different seeds")
    schema, choices = model.schema.named(model.schema.titles), dict[int, list[Any]]()
    for name, text in args.given:
        [j] = schema.places("--given", name)
        choices.setdefault(j, []).extend(field_cells(schema[j], as_field([text]), f"column {name!r}", "Mend --given."))
    for j in schema.places("--balance", args.balance):
        if not schema[j].levels:
            raise ValueError(f"--balance takes categories, and {schema[j].name!r} is {schema[j].type}; use --given")
        choices[j] = schema[j].cells.tolist()
    given = None
    if choices:
        combinations = list(itertools.islice(itertools.product(*choices.values()), rows))
        given = np.full((len(combinations), model.d), np.nan)
        given[:, list(choices)] = combinations
    missingness = model.missingness() if args.holes and model.missingness else None
    return draw_copy(model.distribution, rows, np.random.default_rng(args.seed), given, missingness)


def _given(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, as in species=Adelie, got {text!r}")
    return name, value
