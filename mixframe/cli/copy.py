"""Make a synthetic copy of a table."""

import argparse
import os

import mixframe as mf
from mixframe.cli import options, sample, settings
from mixframe.cli.messages import say
from mixframe.common.views import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-n", "--rows", type=options.at_least(1), metavar="N", help="how many (default: as the table)")
    sample.add_draw_arguments(parser)
    add("--save", metavar="MODEL.npz", help="save the model too, for `mixframe sample`, `score` and `show`")
    add("--max-rows", type=options.at_least(3), metavar="N", help="fit a sample of so many rows (default: 100000)")
    options.add_rule_arguments(parser)
    settings.add_column_arguments(parser)
    settings.add_density_arguments(parser)
    options.add_table_arguments(parser)
    options.add_destination_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.output import sheet_for
    from mixframe.cli.table import for_library
    from mixframe.cli.training import Training
    from mixframe.type_inference.requests import every_type

    destination = options.Destination.from_arguments(args, args.table)
    if args.save is not None:
        options.check_output(args.save, args.table)
        if os.path.realpath(args.save) == os.path.realpath(destination.path):
            raise ValueError(f"cannot write both the copy and the model to {args.save!r}; give another name")
    training = Training.of(args, every_type, is_copy=True)
    synthesizer = mf.Synthesizer(
        rules=args.rule,
        find_rules=args.search,
        types=training.types,
        bounds=training.bounds,
        max_rows=args.max_rows or mf.Synthesizer.max_rows,
        time_budget=args.time_budget,
        random_state=args.seed,
    )
    model = synthesizer.fit(for_library(training.columns)).model_
    schema, X = sample.drawn_from_chain(model, args.rows or len(training.empty), args)
    sheet = sheet_for(destination, like=training.table)
    for (name, old), column, cells in zip(training.columns.items(), schema, X.T, strict=True):
        sheet.add(name, old.new(column, cells))
    sheet.write()
    training.remark_on_columns()
    say(f"Drew {counted(len(X), 'row')} of {counted(len(schema), 'column')}. `mixframe compare` judges them.")
    if args.save:
        model.save(args.save)
        say(f"Saved {args.save}.")
