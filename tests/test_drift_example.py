"""The drifting-ring example runs, and shows what the manual says that it shows."""

import drifting_ring as drift
import numpy as np
import pytest
from scipy import integrate, stats

import mixframe as mf


def test_the_script_writes_its_table_and_figure(tmp_path, run_script):
    quick = {name: mf.Mixture(n_components=3, random_state=0).partial_fit for name in drift.methods()}
    quick[drift.PEER] = drift.methods()[drift.PEER]  # the others are run in earnest below
    run_script(drift, "--batches", 4, "--output", tmp_path / "new", methods=lambda: quick)
    assert len((tmp_path / "new/drifting-ring.md").read_text(encoding="utf-8").splitlines()) == 2 + 6
    assert (tmp_path / "new/drifting-ring.png").read_bytes().startswith(b"\x89PNG")


def test_the_rows_follow_the_stated_truth():
    r = np.linspace(0, 3, 6001)
    density = 2 * np.pi * r * np.exp(drift.true_logpdf(np.c_[r, 0 * r], 1.7))
    cdf = integrate.cumulative_trapezoid(density, r, initial=0)
    assert cdf[-1] == pytest.approx(1)
    rows = drift.ring(5000, np.random.default_rng(0), 1.7)
    assert stats.kstest(np.hypot(*rows.T), lambda x: np.interp(x, r, cdf)).pvalue > 0.01


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_streams_follow_the_steepest_stretch_more_closely_than_a_warm_start():
    errors, methods = {}, drift.methods()
    del methods[drift.UNADAPTED]  # as slow as the run with Q, from which it differs by one option
    for name in (drift.WITH_Q, drift.CONTROL):  # only their first fits run to the end, which need not be far
        methods[name].__self__.set_params(optimizer__generations=15)
    for name, learn in methods.items():
        rng, trail = np.random.default_rng(0), []
        for radius in drift.radius_at(np.arange(24) / 1000):
            fitted, fresh = learn(drift.ring(drift.ROWS, rng, radius)), drift.ring(2000, rng, radius)
            trail.append(drift.true_logpdf(fresh, radius).mean() - fitted.score(fresh))
        errors[name] = np.mean(trail[12:])
    assert 0 < errors[drift.STEPWISE] < 0.8 * errors[drift.PEER]
    assert errors[drift.AUTOMATIC] < 0.05
    assert errors[drift.CONTROL] < errors[drift.WITH_Q] < 0.25
