"""Table 1 of Trentin (2018) over many draws: neural mixtures and their baselines on mixtures of Gumbel densities."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import as_printed  # noqa: F401  (registers the plugins named "printed")
import numpy as np
from common import markdown, positive
from matplotlib.figure import Figure
from scipy import integrate, spatial, stats

import mixframe as mf

GROUPS = (5, 10, 15, 20)
ROWS = 1200
GRID = np.linspace(-6, 22, 14001)
PLOTTED = {"Parzen": "tab:orange", "8-NMM as printed": "tab:green", "8-NMM": "tab:blue"}


class Estimate(NamedTuple):
    """A density on a grid that is fine enough for it."""

    grid: np.ndarray
    density: np.ndarray


class Trial(NamedTuple):
    """The true density, and each method's estimate."""

    truth: Callable[[np.ndarray], np.ndarray]
    estimates: dict[str, Estimate]

    def error(self, method):
        """The integrated squared error, by Simpson's rule."""
        grid, density = self.estimates[method]
        return integrate.simpson((density - self.truth(grid)) ** 2, x=grid)


def gumbel_mixture(groups, rng):
    """Rows from a random mixture of Gumbel (Fisher-Tippett) densities, and that mixture's density."""
    weights, locations, scales = rng.uniform([0, 0, 0.01], [1, 10, 0.9], (groups, 3)).T
    weights = weights / weights.sum()
    labels = rng.choice(groups, ROWS, p=weights)

    def truth(x):
        with np.errstate(over="ignore"):
            return stats.gumbel_r.pdf(x[:, None], locations, scales) @ weights

    return rng.gumbel(locations[labels], scales[labels]), truth


def parzen(x):
    return Estimate(GRID, stats.gaussian_kde(x, 1 / np.sqrt(len(x)) / x.std(ddof=1))(GRID))


def nearest_neighbours(x):
    k = round(np.sqrt(len(x)))
    radius = spatial.KDTree(x[:, None]).query(GRID[:, None], [k])[0][:, 0]
    return Estimate(GRID, k / (len(x) * 2 * radius))


def tabulated(model):
    """The density on the grid, with more of Simpson's panels on each component, which may be narrower than a step."""
    means, variances = model.component_moments()
    around = means + np.sqrt(variances[:, 0]) * np.sinh(np.linspace(-20, 20, 321))
    edges = np.union1d(GRID[::2], around.clip(GRID[0], GRID[-1]))
    grid = np.insert(edges, np.arange(1, len(edges)), (edges[:-1] + edges[1:]) / 2)
    return Estimate(grid, model.pdf(grid))


def mixture(make, *settings, **options):
    """The method that fits this estimator."""
    return lambda x: tabulated(make(*settings, **options, random_state=0, n_jobs=1).fit(x[:, None]).model_)


def methods(epochs):
    """Each maps rows to a density. The paper's neural mixtures hold out a third, and the rest are given all."""
    neural = partial(mixture, mf.Mixture)
    printed = mf.registered("optimizer")["printed"](epochs=epochs)
    return {
        # scikit-learn's floor on the variances. Without it, components that own one row decide the error.
        **{f"{k}-GMM": mixture(mf.GaussianMixture, k, reg_covar=1e-6) for k in (8, 16, 32)},
        "Nearest neighbours": nearest_neighbours,
        "Parzen": parzen,
        **{f"{k}-NMM": neural("neural", k, optimizer=mf.Gradient(holdout=1 / 3)) for k in (4, 8, 12)},
        "8-NMM as printed": neural("printed", 8, optimizer=printed, integrator="printed"),
        "8-NMM, printed net, corrected training": neural("printed", 8, optimizer=mf.Gradient("adam")),
        "8-NMM, no rows held out": neural("neural", 8),
        "8-NMM, no rows held out, Metropolis": neural("neural", 8, integrator="metropolis"),
        "`Mixture()`": mixture(mf.Mixture),
        "`Density()`": mixture(mf.Density),
    }


def run_trial(groups, rng, epochs):
    x, truth = gumbel_mixture(groups, rng)
    with warnings.catch_warnings(action="ignore", category=mf.CollapseWarning), mf.threads(1):
        return Trial(truth, {name: method(x) for name, method in methods(epochs).items()})


def table(trials):
    """Mean errors in thousandths, and each method beside Parzen: unpaired as in the paper, then draw by draw."""
    errors = {
        name: 1000 * np.array([[t.error(name) for t in row] for row in trials]) for name in trials[0][0].estimates
    }
    header = ["method", *(f"c = {c}" for c in GROUPS), "mean ± s.d.", "Welch's p", "ratio to Parzen (95% interval)"]
    lines, baseline = [], errors["Parzen"].ravel()
    for name, by_group in errors.items():
        own = by_group.ravel()
        comparison = ["", "1"]
        if name != "Parzen":
            logs = np.log(own / baseline)
            low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
            welch = stats.ttest_ind(own, baseline, equal_var=False).pvalue
            comparison = [f"{welch:.2g}", f"{np.exp(logs.mean()):.2f} ({low:.2f} to {high:.2f})"]
        means = [f"{mean:.1f}" for mean in by_group.mean(axis=1)]
        lines.append([name, *means, f"{own.mean():.1f} ± {own.std(ddof=1):.1f}", *comparison])
    return markdown(header, lines)


def plot(trials):
    """One panel for each trial."""
    figure = Figure((10, 5.5), dpi=90, layout="constrained")
    for axes, groups, trial in zip(figure.subplots(2, 2).flat, GROUPS, trials, strict=True):
        axes.fill_between(GRID, trial.truth(GRID), color="0.82", label="truth")
        for name, colour in PLOTTED.items():
            axes.plot(*trial.estimates[name], color=colour, linewidth=0.6 if name == "Parzen" else 1.3, label=name)
        axes.set(title=f"{groups} Gumbel groups", xlim=(-1, 13), ylim=(0, None), xlabel="x", ylabel="density")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--draws", type=positive, default=8, help="data sets for each number of groups")
    parser.add_argument("--epochs", type=positive, default=10, help="epochs of the algorithm as printed")
    parser.add_argument("--seed", type=positive, default=1, help="chooses the data sets")
    parser.add_argument("--output", type=Path, default="build/neural-mixtures", help="folder for the table and plot")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    trials = [
        [run_trial(groups, np.random.default_rng([args.seed, groups, i]), args.epochs) for i in range(args.draws)]
        for groups in GROUPS
    ]
    text = table(trials)
    print("Integrated squared error, in thousandths, by the number c of Gumbel groups:\n", text, sep="\n")
    (args.output / "neural-mixtures.md").write_text(text, encoding="utf-8")
    plot([row[0] for row in trials]).savefig(args.output / "neural-mixtures.png")
    print(f"The table and the plot are in {args.output}.")


if __name__ == "__main__":
    main()
