"""Describe a saved model: its columns and its components."""

import argparse
from dataclasses import replace
from typing import Any

import mixframe as mf
from mixframe.cli import models
from mixframe.cli.messages import print_json
from mixframe.cli.options import add_json_argument, add_model_argument
from mixframe.common.views import counted

COMPONENTS_SHOWN = 20  # about a screenful
LEVELS_SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--all", action="store_true", help="list every level and every component")
    parser.add_argument("--profile", action="store_true", help="show the components column by column, as fit does")
    add_json_argument(parser)


def run(args: argparse.Namespace) -> None:
    model = mf.load(args.model)
    if isinstance(model, mf.ChainModel) and not args.profile:
        _show_chain(model, args)
    elif isinstance(model, mf.StudyModel):
        _show_study(model, args)
    else:
        _show_mixture(models.mixture(model, "--profile"), args)


def _show_study(model: "mf.StudyModel", args: argparse.Namespace) -> None:
    plain = None if model.is_regression and not args.profile else models.mixture(model, "--profile")
    if args.json:
        print_json(facts(model) | ({"profile": plain.profile().records()} if plain and args.profile else {}))
        return
    if plain:
        _show_mixture(plain, args)
    else:
        print(f"{counted(model.n_components, 'regression')} of {model.schema.titles[0]!r}", model.summary(), sep="\n\n")
    for part in [*roles(model, has_labels=bool(plain)), *([model.coefficients()] if model.has_coefficients else [])]:
        print(f"\n{part}")


def roles(model: "mf.StudyModel", has_labels: bool) -> list[str]:
    """A paragraph, or none, on groups, censoring and labels. A regression's summary has labels."""
    from mixframe.schema.schema import OPEN

    layout, lines = model.layout, []
    if layout.group_column:
        lines.append(f"Rows with the same {layout.group_column!r} are of one class.")
    for each in layout.censoring:
        limits = " and ".join(f"{limit:g}" for limit in (each.low, each.high) if abs(limit) < OPEN)
        where = f"where {each.flags.title!r} is true, or not 0" if each.flags else f"at {limits}"
        lines.append(f"{model.schema.titles[each.j]!r} is censored {where}.")
    if layout.labels and has_labels:
        lines += [f"Component {k} is of {name!r}." for k, name in enumerate(model.component_labels.tolist())]
    return ["\n".join(lines)] if lines else []


def _show_chain(model: "mf.ChainModel", args: argparse.Namespace) -> None:
    from mixframe.io.text import printable

    schema, titles = model.schema, model.schema.titles
    keys = [key.column.name or f"column {key.place}" for key in model.keys if key.missing < 1]
    if args.json:
        columns = [
            {"name": name, "type": column.type, "trees": own.n_trees}
            | ({"levels": column.levels} if column.levels else {})
            for name, column, own in zip(titles, schema, filter(None, model.chain.links), strict=False)
        ]
        order = [titles[j] for j in model.chain.order if j < model.d]
        print_json({"columns": columns, "order": order, "keys": keys, "rules": [rule.text for rule in model.rules]})
        return
    lines = [f"A synthetic copy's model: a chain of {counted(model.d, 'column')}", "", *str(schema).splitlines()]
    if keys:
        lines.append(f"Draws get fresh keys in {', '.join(map(repr, keys))}.")
    for name, column in zip(titles, schema, strict=True):
        if args.all and column.levels:
            lines.append(f"Levels of {name!r}: {', '.join(map(repr, column.levels))}.")
    for line in [*lines, "", *model.summary().splitlines()]:
        print(line and printable(line))


def _show_mixture(model: "mf.Model", args: argparse.Namespace) -> None:
    from mixframe.io.text import printable
    from mixframe.model.summary import headline
    from mixframe.schema.dates import time_unit

    if args.json:
        print_json(facts(model) | ({"profile": model.profile().records()} if args.profile else {}))
        return
    print(headline(model.distribution), end="\n\n")
    columns = _columns(model)
    names = list(map(printable, model.schema.titles))
    width = max(map(len, ["column", *names]))
    figures = ("mean", "sd", "low", "high")
    print(f"{'column':{width}}  {'type':8}", *(f"{figure:>11}" for figure in figures))
    for name, column, own in zip(names, columns, model.schema, strict=True):
        if "levels" in column:
            cells = [_shares(column["levels"], column["shares"], args.all)]
        elif own.unit:
            unit, size = time_unit(own.unit, column["sd"])
            cells = [f" mean {column['mean']}, sd {column['sd'] / size:.4g} {unit}"]
        else:
            cells = [f"{column[figure]:11.5g}" for figure in figures]
        print(f"{name:{width}}  {column['type']:8}", *cells)
    if gone := [f"{each.name or each.place!r} ({each.reason})" for each in model.schema.left_out]:
        print(f"Left out: {', '.join(gone)}.")
    if args.profile:
        print(f"\n{model.profile()}")
    elif model.n_components <= COMPONENTS_SHOWN or args.all:
        print(f"\n{model.summary()}")
    else:
        print(f"\n--all lists its {counted(model.n_components, 'component')}.")


def _shares(levels: list[Any], shares: list[float], every: bool) -> str:
    """The levels in their own order, or the commonest if they are many."""
    pairs = list(zip(levels, shares, strict=True))
    if len(pairs) > LEVELS_SHOWN and not every:
        pairs = sorted(pairs, key=lambda pair: -pair[1])[:LEVELS_SHOWN]
    texts = [f"{level:.7g}" if isinstance(level, float) else repr(level) for level, _ in pairs]
    listed = ", ".join(f"{text} {share:.1%}" for text, (_, share) in zip(texts, pairs, strict=True))
    return f" {listed}" + f" and {len(levels) - len(pairs):,} more" * (len(pairs) < len(levels))


def facts(model: "mf.Model | mf.StudyModel") -> dict[str, Any]:
    """The model, for JSON."""
    from mixframe.transforms.monotone import is_warped

    if isinstance(model, mf.StudyModel):
        return _study_facts(model)
    blocks = [block for block in model.blocks for _ in range(block.count)]
    components = [
        {"family": block.family.label, "warped": is_warped(block), "weight": weight, "mean": mean, "covariance": spread}
        for block, weight, mean, spread in zip(blocks, model.weights, *model.component_moments(), strict=True)
    ]
    return {"columns": _columns(model), "parameters": model.n_parameters, "components": components}


def _study_facts(model: "mf.StudyModel") -> dict[str, Any]:
    found: dict[str, Any]
    if model.is_regression:
        family = model.inner.blocks[0].family.label
        found = {"columns": [{"name": model.schema.titles[0], "type": model.schema[0].type}]}
        found["components"] = [{"family": family, "weight": weight} for weight in model.weights]
    else:
        found = facts(model.indicators)
    if model.layout.labels:
        for component, label in zip(found["components"], model.component_labels, strict=True):
            component["label"] = label
    if model.has_coefficients:
        own = model.coefficients()
        found |= {"coefficients": own.records(), "reference": own.reference, "deviations": own.deviations}
    given = [source.title for source in model.layout.sources + models.flags(model)]
    return found | {"parameters": model.n_parameters, "given": given} | models.units(model)


def _columns(model: "mf.Model") -> list[dict[str, Any]]:
    import numpy as np

    from mixframe.cli.cells import Cells, spell
    from mixframe.schema.dates import UNITS

    figures = zip(model.schema.titles, model.mean(), model.cov().diagonal() ** 0.5, *model.support(), strict=True)
    columns = [dict(zip(("name", "mean", "sd", "low", "high"), column, strict=True)) for column in figures]
    for j, (found, column) in enumerate(zip(columns, model.schema, strict=True)):
        found["type"] = column.type
        if column.levels:
            found["levels"] = list(column.levels)
            found["shares"] = model.distribution.probabilities(np.full((1, model.d), np.nan), j)[0].tolist()
        elif column.unit:
            dated = replace(column, scalar="date") if column.is_in_digits else column
            [mean] = Cells.from_model(dated, np.array([found["mean"]])).rows
            found |= {"mean": None if mean is None else spell(mean), "unit": UNITS[np.datetime_data(column.unit)[0]]}
        if column.is_constant:
            found["sd"] = 0.0  # and not what rounding leaves
        if not column.is_quantity:
            found["low"] = found["high"] = None
    return columns
