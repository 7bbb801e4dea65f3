"""Fit a density to a table, print what was chosen and save it."""

import argparse
from typing import TYPE_CHECKING, Any

import mixframe as mf
from mixframe.cli import pictures, settings, show
from mixframe.cli.messages import count, print_json, say
from mixframe.cli.options import add_json_argument, add_table_arguments, at_least

if TYPE_CHECKING:
    from mixframe.cli.training import Training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="MODEL.npz", help="where to save the model")
    add_json_argument(parser)
    settings.add_column_arguments(parser)
    settings.add_density_arguments(parser)
    add = settings.add_mixture_arguments(parser, default="an average of many mixtures")
    add("--bootstrap", type=at_least(2), metavar="N", help="give standard errors and stability, from N refits")
    add("--profile", metavar="PICTURE", help="plot what each component is like")
    add("--history", metavar="PICTURE", help="plot the objective at each iteration")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.training import fitted

    pictures.check_outputs(args, "history", "profile")
    estimator = settings.estimator_of(args)
    training = fitted(estimator, args)
    if args.output:
        estimator.model_.save(args.output)
    if args.history:
        pictures.save(mf.plots.history(estimator), args.history)
    _report(estimator, training, args)


def _report(estimator: "mf.Density | mf.Mixture", training: "Training", args: argparse.Namespace) -> None:
    from mixframe.model.summary import headline

    training.remark()
    rows = int((~training.empty).sum())
    facts: dict[str, Any] = {"rows": rows, "left_out": training.left_out}
    fitted = f"Fitted {count(rows, 'row')} of {count(len(training.columns), 'column')}"
    if isinstance(estimator, mf.Density):
        facts["held_out_score"] = estimator.held_out_score_
        facts["members"] = [member._asdict() for member in estimator.members_]
        say(f"{fitted} with an average of mixtures. For sub-populations, give -k auto.")
    else:
        score = estimator.score(training.rows)
        facts |= {"converged": estimator.converged_, "iterations": estimator.n_iter_, "score": score}
        ending = "converged" if estimator.converged_ else "stopped, unconverged,"
        steps = count(estimator.n_iter_, "iteration")
        say(f"{fitted}: {ending} after {steps}, with mean log-density {facts['score']:.4f}.")
        profile = _profile(estimator, training, args)
        facts["profile"] = profile.records()
        if isinstance(profile, mf.Bootstrap):
            facts["stability"] = profile.stability
    say(f"Saved {args.output}." if args.output else "Not saved; give -o MODEL.npz to keep it.")
    if args.json:
        print_json(facts | show.facts(estimator.model_))
    else:
        print(estimator.model_.schema, end="\n\n")
        if isinstance(estimator, mf.Density):
            print(estimator.summary())
        else:
            print(headline(estimator.model_.distribution), profile, sep="\n")


def _profile(mixture: "mf.Mixture", training: "Training", args: argparse.Namespace) -> "mf.Profile | mf.Bootstrap":
    profile: mf.Profile | mf.Bootstrap = (
        mf.bootstrap(mixture, training.rows, args.bootstrap, random_state=args.seed)
        if args.bootstrap
        else mixture.profile()
    )
    if args.profile:
        pictures.save(mf.plots.profile(profile), args.profile)
    return profile
