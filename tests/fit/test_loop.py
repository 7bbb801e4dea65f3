"""Refusals, restarts, history, callbacks and progress."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixframe as mf
from mixframe.api import Optimizer, Refusal, State
from mixframe.common import progress
from support import Normal, blobs

X = blobs(gap=2)


def fit(count=3, **settings):
    return mf.Mixture(n_components=count, random_state=0, **settings).fit(X)


def test_one_refusal_gives_every_objection_before_any_work():
    def objecting(base, reason):
        return type("Fussy", (base,), {"objections": lambda self, problem: [reason], "init": None, "step": None})()

    parts = {"family": Normal, "regularizer": mf.Likelihood, "optimizer": mf.EM}
    with pytest.raises(Refusal, match="n_components=301") as caught:
        fit(301, **{kind: objecting(base, f"No, says the {kind}.") for kind, base in parts.items()})
    assert isinstance(caught.value, ValueError)
    assert all(f"No, says the {kind}." in str(caught.value) for kind in parts)
    assert pickle.loads(pickle.dumps(caught.value)).reasons == caught.value.reasons


def test_a_callback_sees_every_iteration_and_changes_nothing():
    steps = []
    watched, alone = fit(callback=steps.append), fit()
    assert [step.iteration for step in steps] == list(range(1, alone.n_iter_ + 1))
    assert_allclose([step.score for step in steps], alone.history_, rtol=1e-12)
    assert_array_equal(steps[-1].model.logpdf(X), watched.score_samples(X))


def test_a_callback_ends_the_fit_and_its_restarts():
    steps = []
    fitted = fit(n_init=3, callback=lambda step: steps.append(step) or step.iteration == 2)
    assert (len(steps), fitted.n_iter_, fitted.converged_) == (2, 2, False)


def test_the_history_rises_to_the_likelihood():
    fitted = fit(family=Normal())
    assert (np.diff(fitted.history_) > -1e-12).all()
    assert_allclose(fitted.history_[-1], fitted.score(X), atol=1e-5)


def test_the_best_restart_is_kept_and_the_first_is_the_single_fit():
    last = {}
    fitted = fit(12, family="gaussian", n_init=4, callback=lambda step: last.update({step.restart: step.score}))
    assert len(last) == 4
    assert np.ptp(list(last.values())) > 1e-4
    assert_allclose([fitted.history_[-1], fit(12, family="gaussian").history_[-1]], [max(last.values()), last[0]])


def test_an_outside_optimizer_runs_until_its_gain_is_below_the_tolerance():
    class Halving(Optimizer):
        def step(self, problem, state, rng, limit):
            gain = min(state.gain, 2) / 2
            return State(state.model, [-gain], gain)

    assert fit(optimizer=Halving(), tol=0.2).history_.tolist() == [-1, -0.5, -0.25, -0.125]


def test_an_optimizer_that_reports_nothing_cannot_loop_for_ever():
    idle = type("Idle", (Optimizer,), {"step": lambda self, problem, state, rng, limit: state})()
    with pytest.raises(ValueError, match=r"Idle.*score"):
        fit(optimizer=idle)


@pytest.mark.parametrize(
    ("verbose", "terminal", "long", "shown"),
    [(True, 0, 0, True), (False, 1, 1, False), (None, 1, 1, True), (None, 0, 1, False), (None, 1, 0, False)],
)
def test_progress_shows_on_request_or_on_long_work_in_a_terminal(capsys, monkeypatch, verbose, terminal, long, shown):
    monkeypatch.setattr(progress, "DELAY", -1 if long else np.inf)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    fit(verbose=verbose)
    out, err = capsys.readouterr()
    assert (out, "fitting" in err) == ("", shown)
