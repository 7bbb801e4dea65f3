"""Split and merge ends when it has nothing left to gain, and says so otherwise."""

import numpy as np
import pytest

import mixframe as mf
from mixframe_plugins.optimizers import split_merge


def blobs():
    return np.random.default_rng(0).normal(size=(600, 2)) + 9 * (np.arange(600) % 6)[:, None]


def test_a_search_that_runs_out_of_rounds_has_not_converged():
    assert not mf.Mixture("gaussian", optimizer=mf.SplitMerge(rounds=1), random_state=0).fit(blobs()).converged_
    assert mf.Mixture("gaussian", random_state=0).fit(blobs()).converged_


def test_moves_that_gain_nothing_do_not_use_up_the_rounds(monkeypatch):
    def futile(trials, *_):
        model = trials.posterior.model
        return [split_merge.Move(list(range(model.n_components)), model.blocks[0], model.weights)]

    monkeypatch.setattr(split_merge._Trials, "run", futile)
    fit = mf.Mixture("gaussian", random_state=0).fit(blobs())
    assert fit.n_components_ >= 6
    assert fit.converged_
    assert fit.n_iter_ < 60


def test_the_prior_does_not_widen_components_on_tied_values():
    rng = np.random.default_rng(0)
    debt = np.where(rng.random(900) < 0.8, 0, rng.normal(5000, 1000, 900).round(-1))
    X = np.c_[debt, rng.normal(size=900) + 8 * (np.arange(900) % 3)]
    fit = mf.Mixture("gaussian", random_state=0).fit(X)
    at_zero = abs(fit.means_[:, 0]) < 1
    assert np.sqrt(fit.covariances_[at_zero, 0, 0]) == pytest.approx([10 / 12**0.5] * 3, rel=0.05)  # rounding's own
