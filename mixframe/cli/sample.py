"""Draw new rows from a model."""

import argparse
import itertools
from typing import TYPE_CHECKING, Any

import mixframe as mf
from mixframe.cli import models, options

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
    text = "leave cells empty as the fitted table did (default: a copy's model does, and a mixture does not)"
    add("--holes", action=argparse.BooleanOptionalAction, help=text)
    text = "the number of rows in earlier parts of the same copy, whose keys are not to be repeated"
    add("--first-key", type=options.at_least(0), default=0, metavar="N", help=text)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.cells import Cells
    from mixframe.cli.output import sheet_for

    sheet, model = sheet_for(options.Destination.from_arguments(args, args.model)), mf.load(args.model)
    if isinstance(model, mf.ChainModel) and not args.labels:
        schema, X = drawn_from_chain(model, args.rows, args)
    else:
        schema, X, labels = _drawn_from_mixture(models.mixture(model, "--labels"), args)
    for name, column, cells in zip(schema.titles, schema, X.T, strict=True):
        sheet.add(name, Cells.from_model(column, cells))
    if args.labels:
        sheet.add("component", Cells(labels, decimals=0))
    sheet.write()


def drawn_from_chain(model: "mf.ChainModel", rows: int, args: argparse.Namespace) -> tuple["mf.Schema", "Array"]:
    """As the options of `add_draw_arguments` ask, with the keys in their places."""
    import numpy as np

    for name in {*dict(args.given), *args.balance} & {key.column.name for key in model.keys}:
        raise ValueError(f"cannot fix column {name!r}, which is a key or is empty; --types keeps a key's own values")
    given = _given_cells(model.schema, list(map(model.drawn_levels, range(model.d))), rows, args)
    return model.drawn(rows, np.random.default_rng(args.seed), given, args.holes is not False, args.first_key)


def _drawn_from_mixture(model: "mf.Model", args: argparse.Namespace) -> tuple["mf.Schema", "Array", "Labels"]:
    import numpy as np

    from mixframe.synthesis.copies import draw_copy

    if args.labels and "component" in model.schema.titles:
        raise ValueError("the model has a column named 'component', which --labels would repeat")
    if args.first_key:
        raise ValueError("--first-key is for the model of `mixframe copy --save`; this one draws no keys")
    given = _given_cells(model.schema, [column.cells for column in model.schema], args.rows, args)
    missingness = model.missingness() if args.holes and model.missingness else None
    return draw_copy(model.distribution, args.rows, np.random.default_rng(args.seed), given, missingness)


def _given_cells(schema: "mf.Schema", levels: list["Array"], rows: int, args: argparse.Namespace) -> "Array | None":
    """A row for each combination of the values that --given and --balance fix. `levels` are those that can be drawn."""
    import numpy as np

    from mixframe.io.fields import as_field
    from mixframe.io.reading import field_cells

    if rows * len(schema) > 2**40:
        raise ValueError(f"{rows:,} rows would not fit in memory; draw fewer at a time, with different seeds")
    schema, choices = schema.named(schema.titles), dict[int, list[Any]]()
    for name, text in args.given:
        [j] = schema.places("--given", name)
        choices.setdefault(j, []).extend(field_cells(schema[j], as_field([text]), f"column {name!r}", "Mend --given."))
    for j in schema.places("--balance", args.balance):
        if not schema[j].levels:
            raise ValueError(f"--balance takes categories, and {schema[j].name!r} is {schema[j].type}; use --given")
        choices[j] = levels[j][~np.isnan(levels[j])].tolist()
    if not choices:
        return None
    combinations = list(itertools.islice(itertools.product(*choices.values()), rows))
    given = np.full((len(combinations), len(schema)), np.nan)
    given[:, list(choices)] = combinations
    return given


def _given(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, as in species=Adelie, got {text!r}")
    return name, value
