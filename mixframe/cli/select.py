"""Fit mixtures of several sizes and forms, and print the table by which to choose among them."""

import argparse
import re

import mixframe as mf
from mixframe.cli import options, pictures, settings
from mixframe.cli.messages import print_json, say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--components", type=_counts, default=range(1, 10), metavar="LOW:HIGH", help="(default: 1:9)")
    text = "a form such as VEV, or a PLUGIN as for fit; may be repeated (default: every form that suits the table)"
    add("--family", action="append", metavar="FAMILY", help=text)
    add("--criterion", choices=("bic", "icl", "aic"), default="bic", help="what chooses the best (default: bic)")
    text = "test each K of the best family against K - 1, on N tables drawn from the smaller"
    add("--test", type=options.at_least(1), default=0, metavar="N", help=text)
    add("--maximum-likelihood", action="store_true", help="fit forms with no priors and no allowance for rounding")
    add("--all", action="store_true", help="print every fit (default: the best family's, and each other's best)")
    add("--plot", metavar="PICTURE", help="draw the criterion against K")
    add("-o", "--output", metavar="MODEL.npz", help="where to save the best model")
    options.add_json_argument(parser)
    settings.add_column_arguments(parser)
    options.add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.specs import plugin
    from mixframe.cli.training import Training
    from mixframe.estimators.selection import codes, pool_of
    from mixframe.fit.recipe import shared_types
    from mixframe.type_inference.inference import without_left_out_warning

    pictures.check_outputs(args, "plot")
    families = args.family and [text if text in codes() else plugin("family", text) for text in args.family]
    training = Training.of(args, shared_types(list(pool_of(families, args.maximum_likelihood).values())))
    given = {name: getattr(args, name) for name in ("criterion", "test", "maximum_likelihood")}
    with without_left_out_warning():
        table = mf.select(
            training.rows, args.components, families, **given, types=training.types, random_state=args.seed
        )
    training.kept_by(table.best.model_.schema).remark()
    if args.output:
        table.best.model_.save(args.output)
        say(f"Saved the best as {args.output}.")
    if args.plot:
        pictures.save(mf.plots.selection(table), args.plot)
    if args.json:
        print_json(table.records())
    else:
        print(table.summary(args.all))


def _counts(text: str) -> range:
    if not (found := re.fullmatch(r"(\d+)(?::(\d+))?", text)) or not 0 < int(found[1]) <= int(found[2] or found[1]):
        raise argparse.ArgumentTypeError(f"expected a number from 1, or LOW:HIGH as in 1:9, got {text!r}")
    return range(int(found[1]), int(found[2] or found[1]) + 1)
