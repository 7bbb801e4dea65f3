"""The ring example runs, and shows what the manual says that it shows."""

import numpy as np
import pytest
import ring
from scipy import integrate, stats

import mixframe as mf


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    return ring.ring(500, rng), ring.ring(5000, rng)


def test_the_script_writes_its_table_and_figures(tmp_path, run_script):
    options = ["--draws", "1", "--generations", "3", "--output", tmp_path / "new"]
    run_script(ring, *options, WEIGHTS=ring.WEIGHTS[3:5], SCALES=ring.SCALES[3:5])
    table = (tmp_path / "new/ring.md").read_text(encoding="utf-8")
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]
    errors = {row[0]: float(row[1].split()[0]) for row in rows}
    assert len(errors) == 10
    for name in ("roughness 0.001", "cross-validated roughness", "cross-validated noise"):
        assert 0 < errors[f"20 components, {name}"] < 0.7 * errors["20 components, likelihood alone"]
    for name in ("densities", "sweeps", "evolution"):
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
    settings, truth = ring.methods(100), ring.true_logpdf(sample[1]).mean()
    plain, with_q = (ring.course(sample, settings[name]) for name in (ring.UNREGULARIZED, ring.WITH_Q))
    assert plain.shape == with_q.shape == (100, 3)
    assert with_q[-1, 1] + truth < (plain[-1, 1] + truth) / 2
    assert plain[-1, 0] < with_q[-1, 0]  # though it fits the training rows better
