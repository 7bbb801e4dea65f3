"""Figures 4 to 6 of the paper on evolution and the entropy criterion Q: a density along a ring, from 500 rows."""

import argparse
from pathlib import Path

import numpy as np
from arguments import positive
from matplotlib.figure import Figure
from scipy import special

import mixframe as mf

SIGMA = 1 / 16
ROWS = 500
FRESH = 20_000  # rows on which a divergence from the truth is measured
PLAIN = mf.Gaussian(prior=0)  # maximum likelihood, as in the paper
WEIGHTS = (1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 1e-1)
SCALES = tuple(SIGMA * share for share in (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 1, 1.5))
UNREGULARIZED, WITH_Q, WITH_ROUGHNESS = "Evolution, likelihood alone", "Evolution, Q", "20 components, roughness 0.001"


def ring(n, rng):
    angle = rng.uniform(0, 2 * np.pi, n)
    return np.c_[np.cos(angle), np.sin(angle)] + SIGMA * rng.normal(size=(n, 2))


def true_logpdf(X):
    radius = np.hypot(*X.T)
    return np.log(special.i0e(radius / SIGMA**2) / (2 * np.pi * SIGMA**2)) - (radius - 1) ** 2 / (2 * SIGMA**2)


def methods(generations):
    """The settings of `Mixture` for each."""
    evolution = {"optimizer": mf.Evolution(generations=generations, patience=generations)}
    return {
        UNREGULARIZED: evolution | {"family": PLAIN, "complexity": 0},
        "Evolution, Q with no prior": evolution | {"family": PLAIN, "regularizer": "entropy"},
        WITH_Q: evolution | {"regularizer": "entropy"},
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


def table(models, fresh):
    """Each method's divergence from the truth and its number of components, over the draws."""
    lines = [["method", "KL, mean ± s.d.", "components"], ["---"] * 3]
    for name, fitted in models.items():
        errors = [np.mean(true_logpdf(fresh) - model.logpdf(fresh)) for model in fitted]
        count = np.mean([model.n_components for model in fitted])
        lines.append([name, f"{np.mean(errors):.3f} ± {np.std(errors):.3f}", f"{count:.0f}"])
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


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


def loss_panels(samples):
    """Two panels, each with a line at the truth's loss on the test rows."""
    figure = Figure((10, 3.6), dpi=90, layout="constrained")
    for axes in figure.subplots(1, 2, sharey=True):
        axes.axhline(np.mean([-true_logpdf(test) for _, test in samples]), color="0.7", label="truth, test rows")
    figure.axes[0].set_ylabel("negative log-likelihood per row")
    return figure


def plot_sweeps(samples):
    """Figure 5."""
    figure = loss_panels(samples)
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
    """Figure 6."""
    figure = loss_panels(samples)
    for axes, name in zip(figure.axes, (UNREGULARIZED, WITH_Q), strict=True):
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
    parser.add_argument("--output", type=Path, default="build/ring", help="folder for the table and plots")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    rng, settings = np.random.default_rng(args.seed), methods(args.generations)
    fresh, samples = ring(FRESH, rng), [(ring(ROWS, rng), ring(ROWS, rng)) for _ in range(args.draws)]
    models = {name: [fit(training, **each) for training, _ in samples] for name, each in settings.items()}
    text = table(models, fresh)
    print("Kullback-Leibler divergence from the truth, in nats:\n", text, sep="\n", flush=True)
    (args.output / "ring.md").write_text(text, encoding="utf-8")
    plot_densities(models).savefig(args.output / "ring-densities.png")
    plot_sweeps(samples).savefig(args.output / "ring-sweeps.png")
    plot_courses(samples, settings).savefig(args.output / "ring-evolution.png")
    print(f"The table and the plots are in {args.output}.")


if __name__ == "__main__":
    main()
