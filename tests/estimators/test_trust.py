"""What `Density.summary` says of a fit."""

import re

import numpy as np
import pytest

import mixframe as mf
from support import blobs

NOISE = np.random.default_rng(0).normal(size=(400, 30))
FEW, WIDE, LATE, LARGEST = "so few rows", "rows for each column", "time_budget", "largest of its kind"


def said(X, sample_weight=None, most=3, **settings):
    settings = {"candidates": [mf.Mixture("gaussian", max_components=most)], "random_state": 0} | settings
    return mf.Density(**settings).fit(X, sample_weight=sample_weight).summary()


def figure(pattern, text):
    return float(re.search(pattern.format(r"(-?\d+\.\d+)"), text)[1])


def test_the_score_and_its_error_are_those_of_a_normal_column():
    text = said(NOISE[:, :1])
    assert figure("log-density of {}", text) == pytest.approx(-np.log(2 * np.pi * np.e) / 2, abs=0.1)
    assert figure("standard error {}", text) == pytest.approx((0.5 / 400) ** 0.5, rel=0.2)
    assert "not clearly better than a candidate with only 1 component" in text
    assert not any(warning in text for warning in (FEW, WIDE, LATE, LARGEST))


def test_uneven_weights_widen_the_error():
    weights = np.tile([0.5, 0.001, 0.001, 0.001], 100)
    text = said(NOISE[:, :1], weights)
    assert text.startswith("Fitted to the equivalent of 101 rows of 1 column.")
    assert figure("standard error {}", text) == pytest.approx((0.5 / 101) ** 0.5, rel=0.3)


@pytest.mark.parametrize("n", [300, 1500])  # The larger table's baseline is scored on one fold only.
def test_the_gain_is_what_fresh_rows_show(n):
    X, fresh = np.split(blobs(n + 2000, 3), [n])
    three, one = (mf.Mixture("gaussian", count, random_state=0).fit(X).score(fresh) for count in (3, 1))
    assert figure("is {} better", said(X)) == pytest.approx(three - one, abs=0.2)


def test_noise_shows_no_gain_although_its_first_candidate_is_poor():
    candidates = [mf.Mixture("gaussian", 1), mf.Mixture(mf.Gaussian("diag"), 1)]
    assert "not clearly better" in said(NOISE[:300], candidates=candidates)
    wide = said(NOISE[:60], candidates=candidates)
    assert (WIDE in wide, FEW in wide, "better than" in wide) == (True, False, False)


def test_it_says_what_limited_the_search():
    X = blobs()
    assert "with 2 components, was the largest of its kind" in said(X, most=2)
    assert LARGEST not in said(X, most=8)
    assert LATE in said(X, time_budget=0)
    assert LATE not in said(X, time_budget=1e6)


def test_it_counts_the_rows_and_columns_that_were_used():
    table = {"a": np.r_[np.nan, NOISE[:20, 0]], "b": NOISE[:21, 1]}
    text = said(table, types={"b": "ignore"})
    assert text.startswith("Fitted to 20 rows of 1 column, leaving out b.")
    assert FEW in text


def test_one_row_has_no_standard_error():
    assert "no row to hold out" in said([[1.5, 2.5]], candidates=None)
