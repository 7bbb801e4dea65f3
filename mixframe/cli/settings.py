"""The options that say what to fit, and the estimator that they make."""

import argparse
import re
from collections.abc import Callable

import mixframe as mf
from mixframe.cli import study
from mixframe.cli.options import add_seed_argument, at_least, named_limits

_TYPES = ("real", "integer", "category", "date", "key", "ignore")
_SETTINGS = ("n_components", "complexity", "max_components", "n_init", "max_iter", "tol")
_REPORTS = ("history", "profile", "bootstrap")
_MIXTURE_ONLY = ("family", "optimizer", "regularizer", "integrator", "warp", *_REPORTS, *_SETTINGS, *study.OPTIONS)


def add_column_arguments(
    parser: argparse.ArgumentParser, is_random: bool = True, columns_help: str = "fit these (default: all)"
) -> None:
    """Add the options that `Training` takes, and the seed of a command that is random."""
    text = f"override what is inferred, with {', '.join(_TYPES)}; a TYPE alone is for every column of numbers"
    parser.add_argument("--types", nargs="+", action="extend", type=_type, default=[], metavar="NAME=TYPE", help=text)
    if is_random:
        add_seed_argument(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--columns", nargs="+", action="extend", metavar="NAME", default=[], help=columns_help)
    add("--exclude", nargs="+", action="extend", metavar="NAME", default=[], help="leave these columns out")


def add_bounds_argument(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "there is no mass outside them; leave a side empty if it is open, as in depth=0:"
    add("--bounds", nargs="+", action="extend", type=named_limits, default=[], metavar="NAME=LOW:HIGH", help=text)


def add_density_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of the default fit, which a copy has too."""
    add_bounds_argument(parser)
    text = "roughly the longest that the default fit may take"
    parser.add_argument("--time-budget", type=float, metavar="SECONDS", help=text)


def add_mixture_arguments(parser: argparse.ArgumentParser, default: str) -> Callable[..., object]:
    """Add the options that `mixture_of` takes. Returns what adds another to them."""
    add = parser.add_argument_group(
        "one mixture",
        f"The default is {default}. Any of these options fits a single mixture instead. "
        "A PLUGIN is NAME or 'NAME(OPTION=VALUE, ...)'; `mixframe plugins` lists them.",
    ).add_argument
    add("-k", "--components", dest="n_components", type=_size, metavar="K", help="a number, or auto (the default)")
    add("--family", action="append", metavar="PLUGIN[:K]", help="repeat it to mix families (default: auto)")
    add("--optimizer", metavar="PLUGIN", help="(default: auto)")
    add("--regularizer", action="append", metavar="PLUGIN", help="may be repeated (default: likelihood)")
    add("--integrator", metavar="PLUGIN", help="(default: auto)")
    add("--warp", action="store_const", const=True, help="first transform the columns to be more nearly normal")
    add("--complexity", type=_cost, metavar="COST", help="what a search charges a parameter: bic, aic or nats")
    add("--max-components", type=at_least(1), metavar="K", help="the most that a search may choose")
    add("--n-init", type=at_least(1), metavar="N", help="the number of restarts")
    add("--max-iter", type=at_least(1), metavar="N", help="the most iterations in each")
    add("--tol", type=float, help="stop once an iteration gains less than this a row")
    return add


def estimator_of(args: argparse.Namespace) -> "mf.Density | mf.Mixture":
    return mixture_of(args) or mf.Density(time_budget=args.time_budget, random_state=args.seed)


def mixture_of(args: argparse.Namespace) -> "mf.Mixture | None":
    """The one that the options ask for, if they do."""
    from mixframe.cli.specs import plugin

    if all(getattr(args, name, None) is None for name in _MIXTURE_ONLY):
        return None
    if args.time_budget is not None:
        raise ValueError("--time-budget is for the default fit; limit a single mixture with --max-iter")
    settings = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    for kind in ("optimizer", "integrator"):
        if getattr(args, kind) not in (None, "auto"):
            settings[kind] = plugin(kind, getattr(args, kind))
    if args.regularizer:
        settings["regularizer"] = [plugin("regularizer", text) for text in args.regularizer]
    regression = study.regression(args)
    parts = [(regression or plugin("family", text), size) for text, size in map(_part, args.family or ["auto"])]
    family = parts[0][0] if len(parts) == 1 and parts[0][1] == "auto" else parts
    if family is parts and args.n_components is not None:
        raise ValueError("give either -k or a count after each family, as in --family gaussian:3 --family uniform:1")
    return mf.Mixture(
        mf.Warped(family) if args.warp else family, random_state=args.seed, **settings, **study.settings(args)
    )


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


def _type(text: str) -> tuple[str | None, str]:
    """``zip=category`` as a name and a type. A type alone has no name."""
    name, equals, type = text.rpartition("=")
    if type not in (_TYPES if equals else _TYPES[:3]):
        raise argparse.ArgumentTypeError(
            f"expected NAME=TYPE with one of {', '.join(_TYPES)}, or one of the first three alone, got {text!r}"
        )
    return name if equals else None, type
