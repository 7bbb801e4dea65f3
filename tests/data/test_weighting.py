"""Whole weights are counts or a survey's, and a survey's claim no more evidence than its rows have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixframe as mf

rng = np.random.default_rng(0)
ANSWERS = pd.DataFrame(rng.random((800, 5)) < np.where(rng.random((800, 1)) < 0.4, 0.85, 0.2)).add_prefix("item")
WEIGHTS = rng.lognormal(8, 0.5, 800).round()
FREQUENCIES = ANSWERS.assign(w=WEIGHTS).groupby(list(ANSWERS), as_index=False)["w"].sum()
KISH = WEIGHTS.sum() ** 2 / (WEIGHTS @ WEIGHTS)


def test_whole_survey_weights_give_what_unrounded_ones_do_with_a_warning_that_names_the_setting():
    unrounded = mf.Mixture(random_state=0).fit(ANSWERS, sample_weight=WEIGHTS / 7)
    with pytest.warns(UserWarning, match='weighting="survey"'):
        fit = mf.Mixture(random_state=0).fit(ANSWERS, sample_weight=WEIGHTS)
    assert fit.n_components_ == 2
    assert_allclose(fit.n_samples_seen_, KISH)
    assert_allclose(fit.bic(ANSWERS, WEIGHTS), unrounded.bic(ANSWERS, WEIGHTS / 7), rtol=1e-5)


def test_select_the_bootstrap_and_streams_follow_the_weighting():
    best = mf.select(ANSWERS, range(1, 5), sample_weight=WEIGHTS, weighting="survey", random_state=0).best
    assert best.n_components == 2
    error = mf.bootstrap(best, ANSWERS, 30, sample_weight=WEIGHTS, random_state=0).standard_error("weights")
    assert 0.7 < error[0] / np.sqrt(0.4 * 0.6 / KISH) < 2
    stream = mf.Mixture(n_components=2, weighting="survey").partial_fit(ANSWERS, sample_weight=WEIGHTS)
    assert_allclose(stream.n_samples_seen_, KISH)
    unweighted = mf.Mixture(n_components=2, weighting="survey").fit(ANSWERS)
    assert_allclose(
        [each.bic(ANSWERS, WEIGHTS) for each in (stream, unweighted)], best.bic(ANSWERS, WEIGHTS), rtol=0.01
    )


@pytest.mark.parametrize(
    ("table", "weights", "weighting"),
    [(ANSWERS, WEIGHTS, "counts"), (FREQUENCIES[list(ANSWERS)], FREQUENCIES["w"], "auto")],
)
def test_stated_counts_and_a_table_of_frequencies_count_every_observation(table, weights, weighting):
    fit = mf.Mixture(n_components=2, weighting=weighting, random_state=0).fit(table, sample_weight=weights)
    assert fit.n_samples_seen_ == WEIGHTS.sum()
    error = mf.bootstrap(fit, table, 10, sample_weight=weights, random_state=0).standard_error("weights")
    assert error[0] < 3 * np.sqrt(0.4 * 0.6 / WEIGHTS.sum())


def test_multiple_imputation_follows_its_estimator():
    table = ANSWERS.astype(float).mask(np.random.default_rng(1).random(ANSWERS.shape) < 0.1)
    for weighting in ("counts", "survey"):
        imputer = mf.Imputer(mf.Mixture(n_components=2, weighting=weighting), random_state=0)
        assert all(each.notna().all(axis=None) for each in imputer.multiple(table, 2, WEIGHTS))


@pytest.mark.parametrize("estimator", [mf.Mixture, mf.Density])
@pytest.mark.parametrize(("weighting", "message"), [("counts", "must be whole"), ("frequency", "weighting must be")])
def test_a_weighting_that_cannot_hold_is_refused(estimator, weighting, message):
    with pytest.raises(ValueError, match=message):
        estimator(weighting=weighting).fit(ANSWERS, sample_weight=WEIGHTS / 7)
