"""Find what is exact in a table, and the rows that break it."""

import argparse
from typing import TYPE_CHECKING

import mixframe as mf
from mixframe.cli import options, settings
from mixframe.cli.messages import print_json, say
from mixframe.common.views import counted

if TYPE_CHECKING:
    from mixframe.cli.training import Training
    from mixframe.common.types import Mask


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rule_arguments(parser)
    options.add_json_argument(parser)
    settings.add_column_arguments(parser, is_random=False)
    options.add_table_arguments(parser)
    add = parser.add_argument_group("the rows that break a rule").add_argument
    add("-o", "--output", metavar="FILE", help="write them, with their numbers and those rules; - for standard output")
    add("--format", choices=options.FORMATS, help="(default: by the file's ending, or else text like the input)")
    add("--prefix", default="", metavar="TEXT", help="put this before the names of the added columns")
    options.add_verbatim_argument(add)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from mixframe.cli.table import for_library
    from mixframe.cli.training import Training
    from mixframe.type_inference.requests import every_type

    if args.format and args.output is None:
        raise ValueError("--format is for the rows that break a rule; give -o FILE too")
    if args.json and args.output == "-":
        raise ValueError("--json prints the rules, and -o - the rows in their place; give -o FILE, or --format json")
    destination = None if args.output is None else options.Destination.from_arguments(args, args.table)
    training, names = Training.of(args, every_type), [args.prefix + "row", args.prefix + "rule"]
    for name in (name for name in names if destination and name in training.table.names):
        raise ValueError(f"the table already has a column {name!r}; give --prefix to name the new ones apart")
    table = for_library(training.columns)
    rules = mf.find_rules(table, args.rule, search=args.search, types=training.types).on(table)
    training.remark_on_columns()
    if destination:
        _write([rule.words for rule in rules], rules.broken(table), names, training, destination)
    rules = rules._renumbered(np.arange(rules.n_rows) + 1, rules.n_rows)
    if args.json:
        print_json(rules.records())
    elif args.output != "-":
        print(rules)


def _write(words: list[str], broken: "Mask", names: list[str], training: "Training", to: options.Destination) -> None:
    import numpy as np

    from mixframe.cli.cells import Cells
    from mixframe.cli.output import sheet_for

    rows, places = np.flatnonzero(broken.any(axis=1)), np.zeros(len(broken), np.intp)
    patterns, places[rows] = np.unique(broken[rows], axis=0, return_inverse=True)
    reasons = ["; ".join(words[i] for i in np.flatnonzero(pattern)) for pattern in patterns]
    sheet = sheet_for(to, training.table)
    sheet.set_values(training.columns)
    sheet.add(names[0], Cells(np.arange(len(broken)) + 1, decimals=0))
    sheet.add(names[1], Cells.of(reasons or [""], places))
    sheet.keep(rows, len(broken))
    sheet.write()
    if to.path != "-":
        say(f"Wrote {counted(len(rows), 'row')} to {to.path}.")
