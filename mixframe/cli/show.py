"""Describe a saved model: its columns and its components."""

import argparse
from typing import Any

import mixframe as mf
from mixframe.cli.messages import count, print_json
from mixframe.cli.options import add_json_argument, add_model_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--all", action="store_true", help="list the components even of an average of mixtures")
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    model = mf.load(args.model)
    if args.json:
        print_json(facts(model))
        return
    print(repr(model)[len("<Model: ") : -1], end="\n\n")
    columns = _columns(model)
    names = [name if name.isprintable() else repr(name) for name in column_names(model)]
    width = max(map(len, ["column", *names]))
    figures = ("mean", "sd", "low", "high")
    print("column".ljust(width), *(f"{figure:>11}" for figure in figures))
    for name, column in zip(names, columns, strict=True):
        print(name.ljust(width), *(f"{column[figure]:11.5g}" for figure in figures))
    if model.calibration is None or args.all:  # Only an average has a calibration.
        print(f"\n{model.summary()}")
    else:
        print(f"\nThis is an average of mixtures. --all lists its {count(model.n_components, 'component')}.")


def column_names(model: "mf.Model") -> list[str]:
    return list(model.columns or (f"x{j}" for j in range(model.d)))


def facts(model: "mf.Model") -> dict[str, Any]:
    """The model, for JSON."""
    blocks = [block for block in model.blocks for _ in range(block.count)]
    components = [
        {
            "family": block.family.label,
            "warped": bool(block.view.warp),
            "weight": weight,
            "mean": mean,
            "covariance": spread,
        }
        for block, weight, mean, spread in zip(blocks, model.weights, *model.component_moments(), strict=True)
    ]
    return {"columns": _columns(model), "parameters": model.n_parameters, "components": components}


def _columns(model: "mf.Model") -> list[dict[str, Any]]:
    figures = zip(column_names(model), model.mean(), model.cov().diagonal() ** 0.5, *model.support(), strict=True)
    return [dict(zip(("name", "mean", "sd", "low", "high"), column, strict=True)) for column in figures]
