"""Fit a density to a table, print what was chosen and save it."""

import argparse
from typing import TYPE_CHECKING, Any

import mixframe as mf
from mixframe.cli import models, pictures, settings, show, study
from mixframe.cli.messages import print_json, say
from mixframe.cli.options import add_json_argument, add_table_arguments, at_least
from mixframe.common.views import counted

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
    study.add_arguments(parser, "Any of these options fits a single mixture too.")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from mixframe.cli.training import Training, study_table

    pictures.check_outputs(args, "history", "profile")
    if args.regress and args.profile:
        raise ValueError("a regression has no profile to plot; leave out --profile")
    settings.estimator_of(args)  # Bad options are refused before a long file is read.
    table, estimator = study_table(args), settings.estimator_of(args)
    families = estimator._recipe().families if isinstance(estimator, mf.Mixture) else ()
    training = Training.of_study(table, args, estimator._supported, families)
    units = {name: getattr(args, name) for name in ("groups", "labels") if getattr(args, name)}
    with training.fitting():
        estimator.set_params(types=training.types, bounds=training.bounds).fit(training.rows, **units)
    training = training.kept_by(estimator.model_.schema)
    if args.output:
        estimator.model_.save(args.output)
    if args.history:
        pictures.save(mf.plots.history(estimator), args.history)
    _report(estimator, training, args)


def _report(estimator: "mf.Density | mf.Mixture", training: "Training", args: argparse.Namespace) -> None:
    training.remark()
    rows, model = int((~training.empty).sum()), estimator.model_
    facts: dict[str, Any] = {"rows": rows, "left_out": training.left_out}
    if isinstance(estimator, mf.Density):
        facts["held_out_score"] = estimator.held_out_score_
        facts["members"] = [member._asdict() for member in estimator.members_]
        say("Fitted an average of mixtures. For sub-populations, give -k auto.")
        figures, parts = dict[str, Any](), [estimator.summary()]
    else:
        score = estimator.log_likelihood_ / rows
        facts |= {"converged": estimator.converged_, "iterations": estimator.n_iter_, "score": score}
        fitted = f"Fitted {counted(rows, 'row')} of {counted(len(training.columns), 'column')}"
        ending = "converged" if estimator.converged_ else "stopped, unconverged,"
        steps = counted(estimator.n_iter_, "iteration")
        say(f"{fitted}: {ending} after {steps}, with mean log-density {score:.4f}.")
        figures, parts = _classes(estimator, training, args)
    say(f"Saved {args.output}." if args.output else "Not saved; give -o MODEL.npz to keep it.")
    if args.json:
        print_json(facts | show.facts(model) | figures)
    else:
        print(models.modelled(model), *parts, sep="\n\n")


def _classes(mixture: "mf.Mixture", training: "Training", args: argparse.Namespace) -> tuple[dict[str, Any], list[str]]:
    """The profile, any coefficients and any diagnosis: for JSON, and as text."""
    from mixframe.model.summary import headline

    model, facts, parts = mixture.model_, dict[str, Any](), list[str]()
    own = model if isinstance(model, mf.StudyModel) else None
    refits = mf.bootstrap(mixture, training.rows, args.bootstrap, random_state=args.seed) if args.bootstrap else None
    if refits:
        facts["stability"] = refits.stability
    if own and own.is_regression:
        parts.append(str(refits or own.summary()))
    else:
        profile = refits or mixture.profile()
        facts["profile"] = profile.records()
        parts.append(f"{headline((own.indicators if own else model).distribution)}\n{profile}")
        if args.profile:
            pictures.save(mf.plots.profile(profile), args.profile)
    if own:
        parts += show.roles(own, has_labels=not own.is_regression or bool(refits))
    if own and own.has_coefficients:
        coefficients = (refits or own).coefficients()
        facts["coefficients"] = coefficients.records()
        if not (refits and own.is_regression):  # whose text has them
            parts.append(str(coefficients))
    if args.diagnose:
        diagnosis = mixture.diagnose(training.rows)
        facts["diagnosis"] = study.diagnosis_facts(diagnosis)
        parts.append(str(diagnosis))
    return facts, parts
