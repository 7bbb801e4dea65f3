"""The example scripts run, and show what the manual says that they show."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import mixframe as mf
from mixframe import api

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def experiment(scratch_registry, monkeypatch):
    """The script as a module, imported afresh so that it registers its plugins."""
    monkeypatch.syspath_prepend(EXAMPLES)
    yield importlib.import_module("neural_mixtures")
    del sys.modules["neural_mixtures"], sys.modules["as_printed"]


def test_neural_mixtures_beat_parzen_and_the_printed_algorithm_does_not(tmp_path, experiment, run_script):
    methods = experiment.methods(2)  # all of which the test of their masses runs
    assert len(methods) == 14
    compared = {name: methods[name] for name in experiment.PLOTTED}
    run_script(experiment, "--draws", 1, "--output", tmp_path / "new", methods=lambda epochs: compared)
    table = (tmp_path / "new/neural-mixtures.md").read_text(encoding="utf-8")
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    ratios = {row[0]: float(row[-1].split()[0]) for row in rows}
    assert list(ratios) == list(compared)
    assert ratios["8-NMM"] < ratios["Parzen"] == 1 < ratios["8-NMM as printed"]
    assert (tmp_path / "new/neural-mixtures.png").read_bytes().startswith(b"\x89PNG")


def test_gumbel_rows_follow_the_stated_truth(experiment):
    x, truth = experiment.gumbel_mixture(10, np.random.default_rng(0))
    cdf = integrate.cumulative_trapezoid(truth(experiment.GRID), experiment.GRID, initial=0)
    assert stats.kstest(x, lambda x: np.interp(x, experiment.GRID, cdf)).pvalue > 0.01


def test_every_estimate_but_nearest_neighbours_has_a_mass_of_one(experiment):
    experiment.ROWS = 300
    estimates = experiment.run_trial(5, np.random.default_rng(0), epochs=2).estimates
    masses = {name: integrate.simpson(density, x=grid) for name, (grid, density) in estimates.items()}
    assert masses.pop("Nearest neighbours") > 1.01
    assert masses == pytest.approx(dict.fromkeys(masses, 1), abs=2e-3)


@pytest.mark.parametrize("width", [0.3, 1e-3, 1e-7])
def test_squared_error_matches_the_closed_form_for_spikes_narrower_than_the_grid(experiment, width):
    model = mf.Model.build(mf.Gaussian("spherical"), [1.0], means=[[5.0007]], covariances=[width**2])
    trial = experiment.Trial(stats.norm(5, 1).pdf, {"spike": experiment.tabulated(model)})
    expected = (1 + 1 / width) / (2 * np.sqrt(np.pi)) - 2 * stats.norm.pdf(5.0007, 5, np.hypot(1, width))
    assert trial.error("spike") == pytest.approx(expected, rel=1e-4)


@pytest.mark.usefixtures("experiment")
def test_printed_integral_is_right_on_uniform_points_and_too_large_on_the_chains():
    target = api.Target.around(lambda X: stats.norm.logpdf(X[:, 0]), [0], box=[-10, 10])
    integrator, rng = mf.registered("integrator")["printed"](size=4000, step=1.0), np.random.default_rng(0)

    def mass(progress):
        nodes = integrator.nodes(target, rng, progress=progress)
        return np.exp(target.log_density(nodes.points) + nodes.log_weights).sum()

    assert mass(None) == pytest.approx(1, rel=1e-6)
    assert mass(0) == pytest.approx(1, rel=0.15)
    assert mass(1) == pytest.approx(20 / (2 * np.sqrt(np.pi)), rel=0.1)  # the volume times the integral of p^2
