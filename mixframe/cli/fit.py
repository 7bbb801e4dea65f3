"""Fit a density to a table, print what was chosen and save it."""

import argparse
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import mixframe as mf
from mixframe.cli import plot, show
from mixframe.cli.messages import count, print_json, say
from mixframe.cli.options import add_json_argument, add_seed_argument, add_table_arguments, at_least, check_output

if TYPE_CHECKING:
    from mixframe.cli.table import Columns, Table
    from mixframe.table.wishes import Takes

_TYPES = ("real", "integer", "category", "date", "ignore")
_SETTINGS = ("n_components", "complexity", "max_components", "n_init", "max_iter", "tol")
_REPORTS = ("history", "profile", "bootstrap")
_MIXTURE_ONLY = ("family", "optimizer", "regularizer", "integrator", "warp", *_REPORTS, *_SETTINGS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL.npz", help="where to save the model")
    add_json_argument(parser)
    add_column_arguments(parser)
    add = add_estimator_arguments(parser)
    add("--bootstrap", type=at_least(2), metavar="N", help="give standard errors and stability, from N refits")
    add("--profile", metavar="PICTURE", help="plot what each component is like")
    add("--history", metavar="PICTURE", help="plot the objective at each iteration")
    add_table_arguments(parser)


def add_column_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options that `Reading` takes, and the seed."""
    text = f"override what is inferred, with {', '.join(_TYPES)}; a TYPE alone is for every column of numbers"
    parser.add_argument("--types", nargs="+", action="extend", type=_type, default=[], metavar="NAME=TYPE", help=text)
    add_seed_argument(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--columns", nargs="+", action="extend", metavar="NAME", default=[], help="fit these (default: all)")
    add("--exclude", nargs="+", action="extend", metavar="NAME", default=[], help="leave these columns out")


def add_density_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of the default fit."""
    add = parser.add_argument
    text = "there is no mass outside them; leave a side empty if it is open, as in depth=0:"
    add("--bounds", nargs="+", action="extend", type=_bound, default=[], metavar="NAME=LOW:HIGH", help=text)
    add("--time-budget", type=float, metavar="SECONDS", help="roughly the longest that the default fit may take")


def add_estimator_arguments(parser: argparse.ArgumentParser) -> Callable[..., object]:
    """Add the options that `estimator_of` takes. Returns what adds another to those of one mixture."""
    add_density_arguments(parser)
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
    return add


def run(args: argparse.Namespace) -> None:
    check_outputs(args, "history", "profile")
    estimator = estimator_of(args)
    reading = fitted(estimator, args)
    if args.output:
        estimator.model_.save(args.output)
    if args.history:
        plot.save(mf.plots.history(estimator), args.history)
    _report(estimator, reading, args)


def check_outputs(args: argparse.Namespace, *pictures: str) -> None:
    """Refuse, before any work, a model file or one of these options' pictures that could not be written."""
    taken = {}
    if args.output is not None:
        check_output(args.output, args.table)
        taken[os.path.realpath(args.output)] = "-o"
    for name in pictures:
        if (path := getattr(args, name)) is not None:
            plot.check_picture(path, args.table)
            if (first := taken.setdefault(os.path.realpath(path), f"--{name}")) != f"--{name}":
                raise ValueError(f"{first} and --{name} name the same file")


def estimator_of(args: argparse.Namespace) -> "mf.Density | mf.Mixture":
    single = any(getattr(args, name, None) is not None for name in _MIXTURE_ONLY)
    settings = {"bounds": dict(args.bounds) or None, "random_state": args.seed}
    return _mixture(args, settings) if single else mf.Density(time_budget=args.time_budget, **settings)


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


class Reading(NamedTuple):
    """A table, its columns to fit, the types that were given for those, and why each other column is left out."""

    table: "Table"
    columns: "Columns"
    types: dict[str, str] | None
    left_out: dict[str, str]

    @classmethod
    def of(cls, args: argparse.Namespace, takes: "Takes") -> "Reading":
        from mixframe.cli.table import Table

        table = Table.from_arguments(args)
        table.drop_totals()
        types = _named_types(table, args.types)
        columns, left_out = table.columns_to_fit(takes, types, args.columns, args.exclude)
        if for_numbers := dict(args.types).get(None):
            types = {name: for_numbers for name, cells in columns.items() if cells.are_floats} | types
        types = {name: type for name, type in types.items() if name in columns}
        _check_whole([name for name in types if types[name] == "integer"], columns)
        return cls(table, columns, types or None, left_out)

    @property
    def empty(self) -> Any:
        """The rows that have nothing."""
        import numpy as np

        return np.logical_and.reduce([cells.holes for cells in self.columns.values()])

    @property
    def rows(self) -> dict[str, Any]:
        """The table for the library, without the empty rows, which some families would refuse."""
        empty = self.empty
        return {name: cells.rows[~empty] if empty.any() else cells.rows for name, cells in self.columns.items()}

    def kept_by(self, model: "mf.Model") -> "Reading":
        """Without the columns that the model left out."""
        gone = {str(name): f"{reason}; --types keeps it" for name, _, reason in model.schema.left_out}
        columns = {name: cells for name, cells in self.columns.items() if name not in gone}
        return self._replace(columns=columns, left_out=self.left_out | gone)

    def remark_on_columns(self) -> None:
        from mixframe.cli.table import list_reasons

        if self.left_out:
            say(f"Left out {list_reasons(self.left_out)}.")

    def remark(self) -> None:
        from mixframe.cli.table import list_holes, list_rows

        self.remark_on_columns()
        if any(cells.holes.any() for cells in self.columns.values()):
            say(f"Found {list_holes(self.columns)}.")
        if self.empty.any():
            say(f"Nothing to learn from {list_rows(self.empty)} with every fitted cell missing.")


@contextmanager
def without_left_out_warning() -> Iterator[None]:
    """A remark has one line for all such columns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Left out of the model")
        yield


def fitted(estimator: "mf.Density | mf.Mixture", args: argparse.Namespace) -> Reading:
    """Fit the estimator, and return what it was fitted to."""
    reading = Reading.of(args, _takes(estimator))
    _check_bounds(dict(args.bounds), reading.columns)
    with without_left_out_warning():
        estimator.set_params(types=reading.types).fit(reading.rows)
    return reading.kept_by(estimator.model_)


def _takes(estimator: "mf.Density | mf.Mixture") -> "Takes":
    return (estimator if isinstance(estimator, mf.Mixture) else mf.Mixture())._recipe().takes


def _named_types(table: "Table", types: list[tuple[str | None, str]]) -> dict[str, str]:
    named = {name: type for name, type in types if name is not None}
    return dict(zip(table.spelled(list(named)), named.values(), strict=True))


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


def _report(estimator: "mf.Density | mf.Mixture", reading: Reading, args: argparse.Namespace) -> None:
    from mixframe.model.summary import headline

    reading.remark()
    rows = int((~reading.empty).sum())
    facts: dict[str, Any] = {"rows": rows, "left_out": reading.left_out}
    fitted = f"Fitted {count(rows, 'row')} of {count(len(reading.columns), 'column')}"
    if isinstance(estimator, mf.Density):
        facts["held_out_score"] = estimator.held_out_score_
        facts["members"] = [member._asdict() for member in estimator.members_]
        say(f"{fitted} with an average of mixtures. For sub-populations, give -k auto.")
    else:
        score = estimator.score(reading.rows)
        facts |= {"converged": estimator.converged_, "iterations": estimator.n_iter_, "score": score}
        ending = "converged" if estimator.converged_ else "stopped, unconverged,"
        steps = count(estimator.n_iter_, "iteration")
        say(f"{fitted}: {ending} after {steps}, with mean log-density {facts['score']:.4f}.")
        profile = _profile(estimator, reading, args)
        facts["profile"] = profile.records()
        if isinstance(profile, mf.Bootstrap):
            facts["stability"] = profile.stability
    say(f"Saved {args.output}." if args.output else "Not saved; give -o MODEL.npz to keep it.")
    if args.json:
        print_json(facts | show.facts(estimator.model_))
    else:
        print(estimator.model_.schema, end="\n\n")
        print(estimator.summary() if isinstance(estimator, mf.Density) else f"{headline(estimator.model_)}\n{profile}")


def _profile(mixture: "mf.Mixture", reading: Reading, args: argparse.Namespace) -> "mf.Profile | mf.Bootstrap":
    profile: mf.Profile | mf.Bootstrap = (
        mf.bootstrap(mixture, reading.rows, args.bootstrap, random_state=args.seed)
        if args.bootstrap
        else mixture.profile()
    )
    if args.profile:
        plot.save(mf.plots.profile(profile), args.profile)
    return profile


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
