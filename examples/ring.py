"""Figures 3 to 6 of the paper on evolution and the entropy criterion Q: a density along a ring, from 500 rows."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from common import markdown, positive
from matplotlib.figure import Figure
from scipy import spatial, special

import mixframe as mf
from mixframe import api

SIGMA = 1 / 16
ROWS = 500
FRESH = 20_000  # rows on which a divergence from the truth is measured
PLAIN = mf.Gaussian(prior=0)  # maximum likelihood, as in the paper
WEIGHTS = (1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 1e-1)
SCALES = tuple(SIGMA * share for share in (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1, 1.5))
UNREGULARIZED, WITH_Q, WITH_ROUGHNESS = "Evolution, likelihood alone", "Evolution, Q", "20 components, roughness 0.001"
CONTROL, UNADAPTED = "Evolution, control without Q", "Evolution, Q, operators not adapted"
ITERATIONS = (1, 2, 4, 8, 16, 32, 64)  # at which a penalised fit is compared with a plain EM step
FOLLOWED = 8  # the component whose mean is coordinates 16 and 17, as in figure 3


@dataclass(frozen=True)
class Control(api.Regularizer):
    """No penalty, but treated as Q is: the same start and held prior, no cost for parameters and no last stage."""

    name = "control"
    ranks_structure = True
    can_be_climbed = False


def ring(n, rng, radius=1):
    angle = rng.uniform(0, 2 * np.pi, n)
    return radius * np.c_[np.cos(angle), np.sin(angle)] + SIGMA * rng.normal(size=(n, 2))


def true_logpdf(X, radius=1):
    r = np.hypot(*X.T)
    return np.log(special.i0e(r * radius / SIGMA**2) / (2 * np.pi * SIGMA**2)) - (r - radius) ** 2 / (2 * SIGMA**2)


def methods(generations):
    """The settings of `Mixture` for each."""
    search = mf.Evolution(generations=generations, patience=generations)
    evolution = {"family": "gaussian", "optimizer": search}  # the default family may also choose a form, and edges
    return {
        UNREGULARIZED: evolution | {"family": PLAIN, "complexity": 0},
        f"{WITH_Q}, no prior": evolution | {"family": PLAIN, "regularizer": "entropy"},
        f"{CONTROL}, no prior": evolution | {"family": PLAIN, "regularizer": Control()},
        WITH_Q: evolution | {"regularizer": "entropy"},
        CONTROL: evolution | {"regularizer": Control()},
        UNADAPTED: evolution | {"optimizer": replace(search, adapt=False), "regularizer": "entropy"},
        "Evolution, Q nearest zero": evolution | {"regularizer": mf.Entropy(absolute=True)},
        "Evolution, 2 nats a parameter": evolution,
        "Split and merge, the default": {},
        "20 components, likelihood alone": {"family": PLAIN, "n_components": 20},
        WITH_ROUGHNESS: {"family": PLAIN, "n_components": 20, "regularizer": mf.Roughness(0.001)},
        "20 components, cross-validated roughness": {"n_components": 20, "regularizer": "roughness"},
        "20 components, cross-validated noise": {"n_components": 20, "regularizer": "noise"},
    }


def fit(X, **settings):
    return mf.Mixture(**settings, random_state=0, verbose=False).fit(X).model_


def losses(model, sample):
    """The negative log-likelihood per row, on the training rows and on the test rows."""
    return [-model.logpdf(X).mean() for X in sample]


def sweep(samples, regularizers):
    """The losses of 20 components under each regularizer, averaged over the samples."""
    settings = [{"family": PLAIN, "n_components": 20, "regularizer": regularizer} for regularizer in regularizers]
    return np.mean([[losses(fit(sample[0], **each), sample) for each in settings] for sample in samples], axis=0)


def course(sample, settings):
    """The losses and the entropy of each generation's best model."""
    points = []

    def record(step):
        points.append([*losses(step.model, sample), step.model.entropy(mf.Sobol(32))])
        return step.iteration == settings["optimizer"].generations

    fit(sample[0], **settings, callback=record)
    return np.array(points)


def penalised_path(X):
    """The model after each iteration of a fit under roughness."""
    steps = []
    fit(X, **methods(1)[WITH_ROUGHNESS], optimizer="em", callback=steps.append)
    return [step.model for step in steps]


def plain_step(model, X):
    return api.em_step(model, api.Rows.checked(X))[1]


def agreement(model, stepped, optimum):
    """The cosine between a step and the way to the optimum: in all the means, and in all the log-volumes."""
    means, covariances = zip(*(each.component_moments() for each in (model, stepped, optimum)), strict=True)
    spaces = np.reshape(means, (3, -1)), np.linalg.slogdet(covariances).logabsdet
    return [1 - spatial.distance.cosine(step - here, end - here) for here, step, end in spaces]


def step_table(paths, samples):
    """How well a plain EM step points at the end of the penalised fit, over the fits that have not yet ended."""
    lines = []
    for t in ITERATIONS:
        running = [(path[t - 1], path[-1], X) for path, (X, _) in zip(paths, samples, strict=True) if len(path) > t]
        if cosines := [agreement(model, plain_step(model, X), optimum) for model, optimum, X in running]:
            cells = (f"{each.mean():.2f} ({(each > 0).sum()} of {len(each)})" for each in np.transpose(cosines))
            lines.append([str(t), *cells])
    return markdown(["iteration", "means", "log-volumes"], lines)


def table(models, fresh):
    """Each method's divergence from the truth and its number of components, and how often it beats Q on a draw."""
    truth, lines = true_logpdf(fresh).mean(), []
    errors = {name: truth - np.array([each.logpdf(fresh).mean() for each in models[name]]) for name in models}
    for name, own in errors.items():
        count = np.mean([model.n_components for model in models[name]])
        wins = "" if name == WITH_Q else f"{(own < errors[WITH_Q]).sum()} of {len(own)}"
        lines.append([name, f"{own.mean():.3f} ± {own.std():.3f}", f"{count:.0f}", wins])
    return markdown(["method", "KL, mean ± s.d.", "components", "draws on which it beats Q"], lines)


def plot_steps(paths, samples):
    """Figure 3, for the first three draws."""
    figure = Figure((11, 3.9), dpi=80, layout="constrained")
    for axes, path, (X, _) in zip(figure.subplots(1, 3), paths, samples, strict=False):
        means = np.array([model.component_moments()[0][FOLLOWED] for model in path])
        axes.plot(*means.T, label="fit under roughness")
        for t in np.unique(np.geomspace(1, len(path), 12).astype(int) - 1):
            step = plain_step(path[t], X).component_moments()[0][FOLLOWED] - means[t]
            tip = means[t] + step / np.linalg.norm(step) * np.ptp(means, axis=0).max() / 5
            label = None if t else "direction of a plain EM step"
            axes.plot(*np.c_[means[t], tip], "--", color="tab:orange", label=label)
        axes.plot(*means[0], "o", color="0.2", fillstyle="none", label="first iteration")
        axes.plot(*means[-1], "*", color="0.2", markersize=10, label="optimum")
        axes.set(xlabel=r"$\mu_{16}$", ylabel=r"$\mu_{17}$")
        axes.set_aspect("equal", "datalim")
        axes.locator_params(nbins=4)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def plot_densities(models):
    """Figure 4, and beside it what no regularization gives."""
    axis = np.linspace(-1.3, 1.3, 180)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    panels = {"Truth": true_logpdf} | {name: models[name][0].logpdf for name in (WITH_Q, WITH_ROUGHNESS, UNREGULARIZED)}
    figure = Figure((11, 2.9), dpi=80, layout="constrained")
    for axes, (name, logpdf) in zip(figure.subplots(1, 4, sharey=True), panels.items(), strict=True):
        density = np.exp(logpdf(grid)).reshape(len(axis), -1)
        image = axes.imshow(density, cmap="Blues", vmin=0, vmax=2, origin="lower", extent=(-1.3, 1.3) * 2)
        axes.set_title(name, size="medium")
        axes.set(xticks=(-1, 0, 1), yticks=(-1, 0, 1))
    figure.colorbar(image, ax=figure.axes, label="density", extend="max", shrink=0.85)
    return figure


def loss_panels(samples, count):
    """Panels, each with a line at the truth's loss on the test rows."""
    figure = Figure((10, 3.6), dpi=90, layout="constrained")
    for axes in figure.subplots(1, count, sharey=True):
        axes.axhline(np.mean([-true_logpdf(test) for _, test in samples]), color="0.7", label="truth, test rows")
    figure.axes[0].set_ylabel("negative log-likelihood per row")
    return figure


def plot_sweeps(samples):
    """Figure 5."""
    figure = loss_panels(samples, 2)
    left, right = figure.axes
    curves = [
        (left, WEIGHTS, map(mf.Roughness, WEIGHTS), "tab:blue", ""),
        (right, SCALES, (mf.Noise(scale, closed_form=False) for scale in SCALES), "tab:blue", ", fresh noise"),
        (right, SCALES, map(mf.Noise, SCALES), "tab:orange", ", closed form"),
    ]
    for axes, strengths, regularizers, colour, note in curves:
        training, test = sweep(samples, regularizers).T
        axes.plot(strengths, training, ".-", color=colour, label=f"training{note}")
        axes.plot(strengths, test, ".--", color=colour, label=f"test{note}")
        axes.legend(frameon=False, loc="upper left", fontsize="small", ncols=2)
    left.set(title="Roughness", xlabel="strength", xscale="log")
    right.set(title="Noise", xlabel="standard deviation")
    return figure


def plot_courses(samples, settings):
    """Figure 6, and beside it the control."""
    figure = loss_panels(samples, 3)
    for axes, name in zip(figure.axes, (UNREGULARIZED, WITH_Q, CONTROL), strict=True):
        curves = np.mean([course(sample, settings[name]) for sample in samples], axis=0).T
        for curve, style, label in zip(curves, ("-", ":", "--"), ("training", "test", "entropy"), strict=True):
            axes.plot(1 + np.arange(len(curve)), curve, style, label=label)
        axes.set(title=name, xlabel="generation")
    figure.axes[1].legend(frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--draws", type=positive, default=10, help="data sets to average over")
    parser.add_argument("--generations", type=positive, default=100, help="the length of each evolution")
    parser.add_argument("--seed", type=positive, default=1, help="chooses the data sets")
    parser.add_argument("--output", type=Path, default="build/ring", help="folder for the tables and plots")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    rng, settings = np.random.default_rng(args.seed), methods(args.generations)
    fresh, samples = ring(FRESH, rng), [(ring(ROWS, rng), ring(ROWS, rng)) for _ in range(args.draws)]
    models = {name: [fit(training, **each) for training, _ in samples] for name, each in settings.items()}
    text = table(models, fresh)
    print("Kullback-Leibler divergence from the truth, in nats:\n", text, sep="\n", flush=True)
    (args.output / "ring.md").write_text(text, encoding="utf-8")
    paths = [penalised_path(training) for training, _ in samples]
    text = step_table(paths, samples)
    print("Cosine of a plain EM step with the way to the optimum (draws above 0):\n", text, sep="\n", flush=True)
    (args.output / "ring-steps.md").write_text(text, encoding="utf-8")
    plot_steps(paths, samples).savefig(args.output / "ring-steps.png")
    plot_densities(models).savefig(args.output / "ring-densities.png")
    plot_sweeps(samples).savefig(args.output / "ring-sweeps.png")
    plot_courses(samples, settings).savefig(args.output / "ring-evolution.png")
    print(f"The tables and the plots are in {args.output}.")


if __name__ == "__main__":
    main()
