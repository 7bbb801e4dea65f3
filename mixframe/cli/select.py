"""Fit mixtures of several sizes and forms, and print the table by which to choose among them."""

import argparse
import re
from typing import Any

import mixframe as mf
from mixframe.cli import options, pictures, settings, study
from mixframe.cli.messages import print_json, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--components", type=_counts, default=range(1, 10), metavar="LOW:HIGH", help="(default: 1:9)")
    text = "a form such as VEV, or a PLUGIN as for fit; may be repeated (default: every form that suits the table)"
    add("--family", action="append", metavar="FAMILY", help=text)
    add("--criterion", choices=("bic", "icl", "aic"), default="bic", help="what chooses the best (default: bic)")
    text = "test each K of the best family against K - 1, on N tables drawn from the smaller"
    add("--test", type=options.at_least(1), default=0, metavar="N", help=text)
    add("--all", action="store_true", help="print every fit (default: the best family's, and each other's best)")
    add("--plot", metavar="PICTURE", help="draw the criterion against K")
    add("-o", "--output", metavar="MODEL.npz", help="where to save the best model")
    options.add_json_argument(parser)
    settings.add_column_arguments(parser)
    study.add_arguments(parser)
    options.add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.specs import plugin
    from mixframe.cli.training import Training, study_table
    from mixframe.estimators.selection import codes, pool_of
    from mixframe.fit.recipe import shared_types

    pictures.check_outputs(args, "plot")
    families: Any = args.family and [text if text in codes() else plugin("family", text) for text in args.family]
    study.regression(args)  # Bad options are refused before a long file is read.
    file, families = study_table(args), study.regression(args) or families
    pool = list(pool_of(families, bool(args.maximum_likelihood)).values())
    training = Training.of_study(file, args, shared_types(pool), pool)
    given = {name: getattr(args, name) for name in ("criterion", "test", "groups", "labels")} | study.settings(args)
    with training.fitting():
        table = mf.select(
            training.rows, args.components, families, **given, types=training.types, random_state=args.seed
        )
    training.kept_by(table.best.model_.schema).remark()
    if args.output:
        table.best.model_.save(args.output)
        say(f"Saved the best as {args.output}.")
    if args.plot:
        pictures.save(mf.plots.selection(table), args.plot)
    diagnosis = table.best.diagnose(training.rows) if args.diagnose else None
    if args.json:
        records = table.records()
        print_json({"models": records, "diagnosis": study.diagnosis_facts(diagnosis)} if diagnosis else records)
    else:
        print(*filter(None, [table.summary(args.all), diagnosis]), sep="\n\n")


def _counts(text: str) -> range:
    if not (found := re.fullmatch(r"(\d+)(?::(\d+))?", text)) or not 0 < int(found[1]) <= int(found[2] or found[1]):
        raise argparse.ArgumentTypeError(f"expected a number from 1, or LOW:HIGH as in 1:9, got {text!r}")
    return range(int(found[1]), int(found[2] or found[1]) + 1)
