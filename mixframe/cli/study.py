"""The options of a study: covariates, a regression, groups, labels and censoring."""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import mixframe as mf
from mixframe.cli.options import named_limits

if TYPE_CHECKING:
    from mixframe.cli.table import Table
    from mixframe.common.types import Mask
    from mixframe.family.conditioning import Roles

_REGRESSION = ("on", "response", "shared", "trials", "exposure")
OPTIONS = ("covariates", "groups", "labels", "censored", "regress", *_REGRESSION, "maximum_likelihood", "diagnose")


def add_arguments(parser: argparse.ArgumentParser, description: str | None = None) -> None:
    add = parser.add_argument_group("a study", description).add_argument
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    add("--covariates", **names, help="what the classes' shares depend on")
    add("--groups", metavar="NAME", help="rows with the same text in this column are of one class")
    add("--labels", metavar="NAME", help="the classes' names, with an empty cell where one is unknown")
    text = "detection limits, as in lead=0.5:, or a column that is true where the value is at least the cell"
    add("--censored", nargs="+", action="extend", type=_censored, metavar="NAME=LOW:HIGH|FLAG", help=text)
    add("--regress", metavar="NAME", help="fit a mixture of regressions of this column")
    add("--on", **names, help="the inputs on which each component has its own slopes")
    add("--shared", **names, help="the inputs whose slopes are common to all")
    add("--response", choices=("gaussian", "poisson", "binomial"), help="(default: gaussian)")
    add("--trials", metavar="NAME", help="for a binomial response that counts successes")
    add("--exposure", metavar="NAME", help="the time or size to which a Poisson response's mean is proportional")
    flag: dict[str, Any] = {"action": "store_const", "const": True}
    add("--maximum-likelihood", **flag, help="fit with no priors and no allowance for rounding")
    add("--diagnose", **flag, help="print the absolute fit, the pairs' residuals and the classification table")


def _censored(text: str) -> tuple[str, str | tuple[float, float]]:
    name, _, flag = text.rpartition("=")
    if not (name and flag) or re.fullmatch(r"[-+]?[\d.,]+", flag):
        raise argparse.ArgumentTypeError(
            f"expected NAME=LOW:HIGH as in lead=0.5:, or NAME=FLAG as in days=running, got {text!r}"
        )
    if flag == ":":
        raise argparse.ArgumentTypeError(f"expected a limit on one side at least, as in lead=0.5:, got {text!r}")
    return named_limits(text) if ":" in flag else (name, flag)


def regression(args: argparse.Namespace) -> "mf.Regression | None":
    given = {name: value for name in _REGRESSION if (value := getattr(args, name, None))}
    if getattr(args, "regress", None) is None:
        for name in given:
            raise ValueError(f"--{name} is for a regression; give its response with --regress")
        return None
    if args.family:
        raise ValueError("give either --regress or --family; --response chooses the kind of regression")
    for option, response in (("trials", "binomial"), ("exposure", "poisson")):
        if option in given and args.response != response:
            raise ValueError(f"--{option} needs --response {response}")
    return mf.Regression(args.regress, **given)


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """Those that `Mixture` and `select` share."""
    return {
        "covariates": getattr(args, "covariates", None),
        "censored": dict(getattr(args, "censored", None) or ()) or None,
        "maximum_likelihood": bool(getattr(args, "maximum_likelihood", None)),
    }


def respell(args: argparse.Namespace, table: "Table") -> None:
    """Give the options the table's spelling of each column."""
    for option in ("covariates", "on", "shared"):
        if names := getattr(args, option):
            setattr(args, option, table.spelled(names))
    for option in ("groups", "labels", "regress", "trials", "exposure"):
        if (name := getattr(args, option)) is not None:
            setattr(args, option, *table.spelled([name]))
    if args.censored:
        names, requests = zip(*args.censored, strict=True)
        requests = tuple(table.spelled([x])[0] if isinstance(x, str) else x for x in requests)
        args.censored = list(zip(table.spelled(names), requests, strict=True))


def given_kinds(args: argparse.Namespace, roles: "Roles | None") -> dict[str, str | None]:
    """The columns that are not modelled, and what each is read as unless --types says. None is as it is found."""
    flags = [request for _, request in args.censored or () if isinstance(request, str)]
    inputs, sizes = (list(map(str, roles.inputs)), list(map(str, roles.sizes))) if roles else ([], [])
    kinds: dict[str, str | None] = {
        name: kind for name, kind in ((args.groups, "id"), (args.labels, "category")) if name
    }
    return kinds | dict.fromkeys([*(args.covariates or ()), *inputs]) | dict.fromkeys([*flags, *sizes], "real")


@contextmanager
def numbered_as_file(kept: "Mask") -> Iterator[None]:
    """The library's refusals count from 0, among the rows that were `kept` for it."""
    try:
        yield
    except ValueError as error:
        rows: Sequence[int] = kept.nonzero()[0].tolist()
        pattern = r"""('[^']*'|"[^"]*")|(?<=\bat row |\bof row )\d+"""  # What is in quotes is the user's own text.
        raise ValueError(re.sub(pattern, lambda x: x[1] or str(rows[int(x[0])] + 1), str(error))) from None


def diagnosis_facts(diagnosis: "mf.Diagnosis") -> dict[str, Any]:
    """For JSON."""
    return {each.name: getattr(diagnosis, each.name) for each in fields(diagnosis)} | {"residuals": diagnosis.records()}
