"""Fit a density to a table, print what was chosen and save it."""

import argparse
import math
import os
import re
import warnings
from typing import TYPE_CHECKING, Any

import mixframe as mf
from mixframe.cli import plot, show
from mixframe.cli.messages import count, print_json, say
from mixframe.cli.options import add_json_argument, add_seed_argument, add_table_arguments, at_least, check_output

if TYPE_CHECKING:
    from mixframe.cli.table import Columns, Table
    from mixframe.table.wishes import Takes

_TYPES = ("real", "integer", "category", "date", "ignore")
_SETTINGS = ("n_components", "complexity", "max_components", "n_init", "max_iter", "tol")
_MIXTURE_ONLY = ("family", "optimizer", "regularizer", "integrator", "warp", "history", *_SETTINGS)


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that say how to fit a table's columns."""
    add = parser.add_argument
    text = "there is no mass outside them; leave a side empty if it is open, as in depth=0:"
    add("--bounds", nargs="+", action="extend", type=_bound, default=[], metavar="NAME=LOW:HIGH", help=text)
    text = f"override what is inferred, with {', '.join(_TYPES)}; a TYPE alone is for every column of numbers"
    add("--types", nargs="+", action="extend", type=_type, default=[], metavar="NAME=TYPE", help=text)
    add("--time-budget", type=float, metavar="SECONDS", help="roughly the longest that the default fit may take")
    add_seed_argument(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--columns", nargs="+", action="extend", metavar="NAME", default=[], help="fit these (default: all)")
    add("--exclude", nargs="+", action="extend", metavar="NAME", default=[], help="leave these columns out")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL.npz", help="where to save the model")
    add_column_arguments(parser)
    add_json_argument(parser)
    add = parser.add_argument_group(
        "one mixture",
        "The default is an average of many mixtures. Any of these options fits a single one instead. "
        "A PLUGIN is NAME or 'NAME(OPTION=VALUE, ...)'; `mixframe plugins` lists them.",
    ).add_argument
    add("-k", "--components", dest="n_components", type=_size, metavar="K", help="a number, or auto (the default)")
    add("--family", action="append", metavar="PLUGIN[:K]", help="repeat it to mix families (default: auto)")
    add("--optimizer", metavar="PLUGIN", help="(default: auto)")
    add("--regularizer", action="append", metavar="PLUGIN", help="may be repeated (default: likelihood)")
    add("--integrator", metavar="PLUGIN", help="(default: auto)")
    add("--warp", action="store_const", const=True, help="first bend the columns to be more nearly normal")
    add("--complexity", type=_cost, metavar="COST", help="what a search charges a parameter: bic, aic or nats")
    add("--max-components", type=at_least(1), metavar="K", help="the most that a search may choose")
    add("--n-init", type=at_least(1), metavar="N", help="the number of restarts")
    add("--max-iter", type=at_least(1), metavar="N", help="the most iterations in each")
    add("--tol", type=float, help="stop once an iteration gains less than this a row")
    add("--history", metavar="PICTURE", help="plot the objective at each iteration")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.table import Table

    if args.output is not None:
        check_output(args.output, args.table)
    if args.history is not None:
        plot.check_picture(args.history, args.table)
        if args.output and os.path.realpath(args.output) == os.path.realpath(args.history):
            raise ValueError("-o and --history name the same file")
    single = any(getattr(args, name) is not None for name in _MIXTURE_ONLY)
    settings = {"bounds": dict(args.bounds) or None, "random_state": args.seed}
    estimator = _mixture(args, settings) if single else mf.Density(time_budget=args.time_budget, **settings)
    columns, left_out = fit_table(estimator, Table.from_arguments(args), args)
    if args.output:
        estimator.model_.save(args.output)
    if args.history:
        plot.save(mf.plots.history(estimator), args.history)
    _report(estimator, columns, left_out, args)


def _mixture(args: argparse.Namespace, settings: dict[str, Any]) -> "mf.Mixture":
    from mixframe.cli.specs import plugin

    if args.time_budget is not None:
        raise ValueError("--time-budget is for the default fit; limit a single mixture with --max-iter")
    settings = settings | {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    for kind in ("optimizer", "integrator"):
        if getattr(args, kind) not in (None, "auto"):
            settings[kind] = plugin(kind, getattr(args, kind))
    if args.regularizer:
        settings["regularizer"] = [plugin("regularizer", text) for text in args.regularizer]
    parts = [(plugin("family", text), size) for text, size in map(_part, args.family or ["auto"])]
    family = parts[0][0] if len(parts) == 1 and parts[0][1] == "auto" else parts
    if family is parts and args.n_components is not None:
        raise ValueError("give either -k or a count after each family, as in --family gaussian:3 --family uniform:1")
    return mf.Mixture(mf.Warped(family) if args.warp else family, **settings)


def fit_table(
    estimator: "mf.Density | mf.Mixture", table: "Table", args: argparse.Namespace
) -> tuple["Columns", dict[str, str]]:
    """Returns the columns that were fitted, and the reason for leaving out each of the others."""
    table.drop_totals()
    types = _named_types(table, args.types)
    columns, left_out = table.columns_to_fit(_takes(estimator), types, args.columns, args.exclude)
    if for_numbers := dict(args.types).get(None):
        types = {name: for_numbers for name, cells in columns.items() if cells.are_floats} | types
    types = {name: type for name, type in types.items() if name in columns}
    _check_bounds(dict(args.bounds), columns)
    _check_whole([name for name in types if types[name] == "integer"], columns)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Left out of the model")  # The report has one line for all.
        estimator.set_params(types=types or None).fit(_filled_rows(columns))
    for name, _, reason in estimator.model_.schema.left_out:
        left_out[str(name)] = f"{reason}; --types keeps it"
    return {name: cells for name, cells in columns.items() if name not in left_out}, left_out


def _takes(estimator: "mf.Density | mf.Mixture") -> "Takes":
    return (estimator if isinstance(estimator, mf.Mixture) else mf.Mixture())._recipe().takes


def _named_types(table: "Table", types: list[tuple[str | None, str]]) -> dict[str, str]:
    named = {name: type for name, type in types if name is not None}
    return dict(zip(table.spelled(list(named)), named.values(), strict=True))


def _filled_rows(columns: "Columns") -> dict[str, Any]:
    """The table for the library, without the rows that have nothing, which some families would refuse."""
    empty = _empty_rows(columns)
    return {name: cells.rows[~empty] if empty.any() else cells.rows for name, cells in columns.items()}


def _empty_rows(columns: "Columns") -> Any:
    import numpy as np

    return np.logical_and.reduce([cells.holes for cells in columns.values()])


def _check_whole(names: list[str], columns: "Columns") -> None:
    for name in (name for name in names if columns[name].are_floats):
        for row in (columns[name].values % 1 > 0).nonzero()[0]:
            raise ValueError(
                f"row {row + 1}, column {name!r}: {columns[name].values[row]} is not whole, as --types says"
            )


def _check_bounds(bounds: dict[str, tuple[float, float]], columns: "Columns") -> None:
    """The library checks this too, but it counts rows from 0."""
    for name, (low, high) in bounds.items():
        if name not in columns:
            raise ValueError(f"--bounds names {name!r}, but the fitted columns are {' '.join(map(repr, columns))}")
        if not columns[name].are_floats:
            raise ValueError(f"--bounds are for numbers, which column {name!r} does not hold")
        values = columns[name].values
        for row in ((values < low) | (values > high)).nonzero()[0]:
            value = values[row]
            raise ValueError(f"row {row + 1}, column {name!r}: {value} is outside the bounds {low:g} to {high:g}")


def _report(
    estimator: "mf.Density | mf.Mixture", columns: "Columns", left_out: dict[str, str], args: argparse.Namespace
) -> None:
    from mixframe.cli.table import list_holes, list_reasons, list_rows

    if left_out:
        say(f"Left out {list_reasons(left_out)}.")
    if any(cells.holes.any() for cells in columns.values()):
        say(f"Found {list_holes(columns)}.")
    if (empty := _empty_rows(columns)).any():
        say(f"Nothing to learn from {list_rows(empty)} with every fitted cell missing.")
    rows = int((~empty).sum())
    facts: dict[str, Any] = {"rows": rows, "left_out": left_out}
    fitted = f"Fitted {count(rows, 'row')} of {count(len(columns), 'column')}"
    if isinstance(estimator, mf.Density):
        facts["held_out_score"] = estimator.held_out_score_
        facts["members"] = [member._asdict() for member in estimator.members_]
        say(f"{fitted} with an average of mixtures. For sub-populations, give -k auto.")
    else:
        score = estimator.score(_filled_rows(columns))
        facts |= {"converged": estimator.converged_, "iterations": estimator.n_iter_, "score": score}
        ending = "converged" if estimator.converged_ else "stopped, unconverged,"
        steps = count(estimator.n_iter_, "iteration")
        say(f"{fitted}: {ending} after {steps}, with mean log-density {facts['score']:.4f}.")
    say(f"Saved {args.output}." if args.output else "Not saved; give -o MODEL.npz to keep it.")
    if args.json:
        print_json(facts | show.facts(estimator.model_))
    else:
        print(estimator.model_.schema, end="\n\n")
        print(estimator.summary() if isinstance(estimator, mf.Density) else estimator.model_.summary())


def _type(text: str) -> tuple[str | None, str]:
    """``zip=category`` as a name and a type. A type alone has no name."""
    name, equals, type = text.rpartition("=")
    if type not in (_TYPES if equals else _TYPES[:3]):
        raise argparse.ArgumentTypeError(
            f"expected NAME=TYPE with one of {', '.join(_TYPES)}, or one of the first three alone, got {text!r}"
        )
    return name if equals else None, type


def _size(text: str) -> int | str:
    if text != "auto" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"expected auto or a whole number of at least 1, got {text!r}")
    return text if text == "auto" else int(text)


def _part(text: str) -> tuple[str, int | str]:
    """``gaussian:3`` as a plugin's text and its count."""
    if found := re.fullmatch(r"(.*):(\d+)|(.*):auto", text):
        return (found[1], int(found[2])) if found[2] else (found[3], "auto")
    return text, "auto"


def _cost(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _bound(text: str) -> tuple[str, tuple[float, float]]:
    name, _, limits = text.rpartition("=")
    try:
        low, high = (
            float(side) if side else end for side, end in zip(limits.split(":"), (-math.inf, math.inf), strict=True)
        )
    except ValueError:
        low = high = math.nan
    if not (name and low < high):
        raise argparse.ArgumentTypeError(f"expected NAME=LOW:HIGH with LOW below HIGH, as in depth=0:, got {text!r}")
    return name, (low, high)
