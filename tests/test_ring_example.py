"""The ring example runs, and shows what the manual says that it shows."""

from functools import partial

import more_columns
import numpy as np
import pytest
import ring
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

import mixframe as mf


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    return ring.ring(500, rng), ring.ring(5000, rng)


def test_the_script_writes_its_table_and_figures(tmp_path, run_script):
    options = ["--draws", "1", "--generations", "3", "--output", tmp_path / "new"]
    rough = partial(ring.fit, tol=3e-3)
    run_script(ring, *options, WEIGHTS=ring.WEIGHTS[3:5], SCALES=ring.SCALES[3:5], FRESH=5000, fit=rough)
    table = (tmp_path / "new/ring.md").read_text(encoding="utf-8")
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    errors = {row[0]: float(row[1].split()[0]) for row in rows}
    assert len(errors) == 13
    for name in ("roughness 0.001", "cross-validated roughness", "cross-validated noise"):
        assert 0 < errors[f"20 components, {name}"] < 0.7 * errors["20 components, likelihood alone"]
    assert (tmp_path / "new/ring-steps.md").read_text(encoding="utf-8").splitlines()[2].startswith("| 1 | ")
    for name in ("steps", "densities", "sweeps", "evolution"):
        assert (tmp_path / f"new/ring-{name}.png").read_bytes().startswith(b"\x89PNG")


def test_the_rows_follow_the_stated_truth(sample):
    radius = np.linspace(0, 2, 4001)
    density = 2 * np.pi * radius * np.exp(ring.true_logpdf(np.c_[radius, 0 * radius]))
    cdf = integrate.cumulative_trapezoid(density, radius, initial=0)
    assert cdf[-1] == pytest.approx(1)
    assert stats.kstest(np.hypot(*sample[1].T), lambda r: np.interp(r, radius, cdf)).pvalue > 0.01


@pytest.mark.parametrize(("make", "strengths"), [(mf.Roughness, (1e-6, 1e-3, 0.1)), (mf.Noise, (0.005, 0.04, 0.1))])
def test_the_test_loss_is_least_at_a_middling_strength(sample, make, strengths):
    training, test = ring.sweep([sample], map(make, strengths)).T
    assert (np.diff(training) > 0).all()
    assert test.argmin() == 1


def test_evolution_with_q_has_under_half_the_divergence_of_plain_likelihood(sample):
    settings, truth = ring.methods(50), ring.true_logpdf(sample[1]).mean()
    plain, with_q = (ring.course(sample, settings[name]) for name in (ring.UNREGULARIZED, ring.WITH_Q))
    assert plain.shape == with_q.shape == (50, 3)
    assert with_q[-1, 1] + truth < (plain[-1, 1] + truth) / 2
    assert plain[-1, 0] < with_q[-1, 0]  # though it fits the training rows better


def test_the_control_differs_from_q_in_the_ranking_alone(sample, monkeypatch):
    settings = ring.methods(8)
    control, with_q = (ring.fit(sample[0], **settings[name]) for name in (ring.CONTROL, ring.WITH_Q))
    monkeypatch.setattr(mf.Entropy, "penalty", lambda self, model, situation: 0.0)
    silenced = ring.fit(sample[0], **settings[ring.WITH_Q])
    assert_allclose(control.logpdf(sample[1]), silenced.logpdf(sample[1]), rtol=1e-9)
    assert not np.allclose(control.logpdf(sample[1]), with_q.logpdf(sample[1]))


def test_a_plain_step_is_scikit_learns_em_step(sample):
    X = sample[0]
    model = ring.fit(X, **ring.methods(1)[ring.WITH_ROUGHNESS])
    means, covariances = model.component_moments()
    start = {"weights_init": model.weights, "means_init": means, "precisions_init": np.linalg.inv(covariances)}
    with pytest.warns(ConvergenceWarning):
        peer = GaussianMixture(20, max_iter=1, reg_covar=0, random_state=0, **start).fit(X)
    stepped = ring.plain_step(model, X).component_moments()
    assert_allclose(stepped[0], peer.means_, atol=1e-6)
    assert_allclose(stepped[1], peer.covariances_, atol=1e-6)


def test_agreement_is_the_cosine_in_the_means_and_in_the_volumes():
    def normal(mean, variance):
        return mf.Model.build("gaussian", [1.0], means=[mean], covariances=[variance * np.eye(2)])

    cosines = ring.agreement(normal([1, 1], 2), stepped=normal([2, 1], 1), optimum=normal([4, 5], 3))
    assert cosines == pytest.approx([3 / 5, -1])


def test_q_overfits_a_normal_density_in_eight_columns(run_script):
    printed = []
    methods = dict(list(more_columns.METHODS.items())[:2])
    methods[ring.WITH_Q] = methods[ring.WITH_Q] | {"optimizer": mf.Evolution(generations=20)}
    run_script(more_columns, "--draws", 1, COLUMNS=(8,), METHODS=methods, markdown=lambda _, rows: printed.extend(rows))
    default, with_q = (float(cell.split()[0]) for _, cell in printed)
    assert default == pytest.approx(44 / (2 * 500), rel=0.5)  # half a nat for each parameter
    assert with_q > 2 * default
