"""Figure 7 of the paper on evolution and the entropy criterion Q: following a ring whose radius drifts."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import markdown, positive
from matplotlib.figure import Figure
from ring import CONTROL, UNADAPTED, WITH_Q, Control, ring, true_logpdf
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import mixframe as mf

ROWS = 500  # in each batch
FRESH = 4000  # rows on which a model is measured
FORGETTING = 0.4
STEPWISE, AUTOMATIC = "Stepwise EM, 20 components", "Stepwise EM, automatic K"
PEER = "scikit-learn, warm start, 20 components"


def radius_at(phase):
    """One period of a sine wave between 1 and 2, as the phase goes from 0 to 1."""
    return 1.5 + 0.5 * np.sin(2 * np.pi * phase)


def methods():
    """For each, the call that learns a batch and returns the estimator."""
    settings = {"forgetting": FORGETTING, "random_state": 0, "verbose": False}
    gaussians = partial(mf.Mixture, "gaussian", **settings)
    return {
        WITH_Q: gaussians(optimizer="evolution", regularizer="entropy").partial_fit,
        UNADAPTED: gaussians(optimizer=mf.Evolution(adapt=False), regularizer="entropy").partial_fit,
        CONTROL: gaussians(optimizer="evolution", regularizer=Control()).partial_fit,
        STEPWISE: mf.Mixture(n_components=20, **settings).partial_fit,
        AUTOMATIC: mf.Mixture(**settings).partial_fit,
        PEER: GaussianMixture(20, warm_start=True, max_iter=1, random_state=0).fit,  # more steps overfit the batch
    }


def as_model(estimator):
    if isinstance(estimator, mf.Mixture):
        return estimator.model_
    return mf.Model.build("gaussian", estimator.weights_, means=estimator.means_, covariances=estimator.covariances_)


def follow(learn, batches, seed):
    """The model after each batch, from 0 to `batches`. One seed gives every method the same rows."""
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return [as_model(learn(ring(ROWS, rng, radius_at(t / batches)))) for t in range(batches + 1)]


def course(models, seed):
    """At up to 100 times: the batch, the divergence from the truth, Q on fresh rows and the number of components."""
    rng, batches, points = np.random.default_rng([seed, 1]), len(models) - 1, []
    for t in np.unique(np.linspace(0, batches, 101).astype(int))[1:]:
        model, radius = models[t], radius_at(t / batches)
        fresh = ring(FRESH, rng, radius)
        score = model.logpdf(fresh).mean()
        points.append([t, true_logpdf(fresh, radius).mean() - score, score + model.entropy(), model.n_components])
    return np.array(points).T


def table(courses):
    lines = []
    for name, (_, errors, q, counts) in courses.items():
        lines.append([name, f"{errors.mean():.3f}", f"{errors.max():.3f}", f"{q.mean():.3f}", f"{counts.mean():.0f}"])
    return markdown(["method", "KL, mean", "KL, worst", "Q, mean", "components"], lines)


def plot_snapshots(figure, runs):
    """Two methods' densities at a quarter, a half and three quarters of the period, each with the true circle."""
    axis, angle = np.linspace(-2.4, 2.4, 160), np.linspace(0, 2 * np.pi, 100)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    for half, name in zip(figure.subfigures(1, 2), (WITH_Q, STEPWISE), strict=True):
        half.suptitle(name, size="medium")
        batches = len(runs[name]) - 1
        for quarter, axes in enumerate(half.subplots(1, 3, sharey=True), 1):
            t = quarter * batches // 4
            density, radius = runs[name][t].pdf(grid).reshape(len(axis), -1), radius_at(t / batches)
            axes.imshow(density, cmap="Blues", vmin=0, vmax=1.2, origin="lower", extent=(-2.4, 2.4) * 2)
            axes.plot(radius * np.cos(angle), radius * np.sin(angle), color="tab:red", linewidth=0.4)
            axes.set(xticks=(-2, 0, 2), yticks=(-2, 0, 2), xlabel=f"batch {t}")


def plot(runs, courses):
    """Figure 7, and beside it the divergence, which Q does not show."""
    figure = Figure((11, 6), dpi=80, layout="constrained")
    above, below = figure.subfigures(2, 1, height_ratios=(2, 3))
    plot_snapshots(above, runs)
    left, right = below.subplots(1, 2)
    for name, (times, errors, q, _) in courses.items():
        left.plot(times, q, linewidth=1, label=name)
        right.plot(times, errors, linewidth=1)
    left.axhline(0, color="0.3", linestyle=":")
    left.set(xlabel="batch", ylabel="Q on fresh rows")
    right.set(xlabel="batch", ylabel="KL divergence from the truth", ylim=(0, None))
    below.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--batches", type=positive, default=1000, help="the length of the period")
    parser.add_argument("--seed", type=positive, default=1, help="chooses the rows")
    parser.add_argument("--output", type=Path, default="build/drifting-ring", help="folder for the table and plot")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    runs = {name: follow(learn, args.batches, args.seed) for name, learn in methods().items()}
    courses = {name: course(models, args.seed) for name, models in runs.items()}
    text = table(courses)
    print("Kullback-Leibler divergence from the truth and the criterion Q, in nats:\n", text, sep="\n", flush=True)
    (args.output / "drifting-ring.md").write_text(text, encoding="utf-8")
    plot(runs, courses).savefig(args.output / "drifting-ring.png")
    print(f"The table and the plot are in {args.output}.")


if __name__ == "__main__":
    main()
