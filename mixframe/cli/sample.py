"""Draw new rows from a model."""

import argparse
import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import mixframe as mf
from mixframe.cli import models, options, study

if TYPE_CHECKING:
    from mixframe.cli.cells import Cells
    from mixframe.cli.table import FileColumns
    from mixframe.common.types import Array, Labels

ROWS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_argument(parser)
    add = parser.add_argument
    add("-n", "--rows", type=options.at_least(1), metavar="N", help=f"how many (default: {ROWS})")
    add("--labels", action="store_true", help="add the component that made each row")
    add("--inputs", metavar="TABLE", help="for a study: draw a row for each of these covariates, inputs and groups")
    add_draw_arguments(parser)
    options.add_seed_argument(parser)
    options.add_dialect_arguments(parser)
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

    destination = options.Destination.from_arguments(args, args.model, args.inputs)
    sheet, model = sheet_for(destination), mf.load(args.model)
    if args.inputs and not isinstance(model, mf.StudyModel):
        raise ValueError("--inputs is for a model with covariates, a regression or groups; --given fixes a column")
    if args.inputs and (args.rows or args.given or args.balance):
        raise ValueError("--inputs draws one row for each of its own; leave out -n, --given and --balance")
    args.rows = args.rows or ROWS
    if isinstance(model, mf.StudyModel):
        for name, own in _drawn_from_study(model, args).items():
            sheet.add(name, own)
        return sheet.write()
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


def _drawn_from_study(model: "mf.StudyModel", args: argparse.Namespace) -> "FileColumns":
    """The drawn columns, and then those that they were given."""
    import numpy as np

    from mixframe.cli.cells import Cells
    from mixframe.cli.table import Table, for_library
    from mixframe.io.reading import field_cells
    from mixframe.io.tables import as_table

    if args.holes or args.first_key:
        raise ValueError("a study's model draws no empty cells and no keys; leave out --holes and --first-key")
    if args.inputs:
        table = Table(args.inputs, options.Dialect.from_arguments(args))
        if not (given := models.given(model, table, model.layout.sources)):
            raise ValueError("the model takes no column of --inputs, which is for covariates, inputs and groups")
    else:
        given = _fixed_inputs(model, args)
    n = len(next(iter(given.values())).missing) if given else args.rows
    with study.numbered_as_file(np.ones(n, bool)):
        rows, classes = model.sample_labelled(n, args.seed, given=as_table(for_library(given)) if given else None)
    own = {
        place: (name, column)
        for place, name, column in zip(model.schema.kept, model.schema.titles, model.schema, strict=True)
    }
    own |= {flag.place: (flag.title, flag.column) for flag in models.flags(model)}
    drawn, columns = as_table(rows), {}
    for j, place in enumerate(sorted({*own, *(source.place for source in model.layout.sources)})):
        if place in own:
            name, column = own[place]
            columns[name] = _unrounded(column, field_cells(column, drawn.field(j), name))
    for name, cells in given.items():
        is_whole = cells.are_floats and not (cells.values % 1).any()
        columns[name] = Cells(cells.values, decimals=0) if is_whole else cells.untyped()
    if args.labels:
        if (name := "drawn_class" if model.layout.labels else "component") in columns:
            raise ValueError(f"the model has a column named {name!r}, which --labels would repeat")
        names, places = np.unique(classes, return_inverse=True)
        columns[name] = Cells.of(names.tolist(), places)
    return columns


def _fixed_inputs(model: "mf.StudyModel", args: argparse.Namespace) -> "FileColumns":
    """The covariates and inputs, as --given and --balance fix them."""
    import numpy as np

    names, fixed = [source.title for source in model.layout.sources], [*dict(args.given), *args.balance]
    for name in (name for name in fixed if name not in names):
        raise ValueError(f"cannot fix {name!r}: a study fixes only its covariates and inputs, which are {names}")
    if not names:
        return {}
    schema = models.schema_of(model.layout.sources)
    # To the model a boolean is a number, but users spell it as a word.
    boolean = mf.Column("category", levels=(False, True), scalar="bool")
    schema = mf.Schema(tuple(replace(boolean, name=x.name) if x.scalar == "bool" else x for x in schema))
    if lacking := [name for name in names if name not in fixed]:
        raise ValueError(f"the model draws given {lacking}; give --given NAME=VALUE for each, or --inputs TABLE")
    X = _given_cells(schema, [column.cells for column in schema], args.rows, args)
    assert X is not None
    for column, cells in zip(schema, X.T, strict=True):
        if column.levels and not np.isin(cells, column.cells).all():
            raise ValueError(f"--given has a level of {column.name!r} that the model lacks; it has {column.details()}")
    return {
        name: _unrounded(column, np.resize(x, args.rows)) for name, column, x in zip(names, schema, X.T, strict=True)
    }


def _unrounded(column: "mf.Column", cells: "Array") -> "Cells":
    """A given value or a limit may have more decimals than the fitted table had."""
    from mixframe.cli.cells import Cells

    has_more = column.type == "real" and column.decimals is not None and (cells.round(column.decimals) != cells).any()
    return Cells.from_model(replace(column, decimals=None, scalar="float64") if has_more else column, cells)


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
