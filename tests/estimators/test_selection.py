"""The table of models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.datasets import load_iris

import mixframe as mf
from support import blobs, log_joint

IRIS = load_iris().data
X = blobs(240, gap=4.0)


def test_iris_gets_mclusts_choice_and_figures():
    table = mf.select(IRIS, range(1, 5), maximum_likelihood=True, types="real", random_state=0)
    first, second, third = table.records()[:3]
    assert len(table.records()) + len(table.failures) == 14 * 4
    assert [(r["family"], r["n_components"]) for r in (first, second, third)] == [("VEV", 2), ("VEV", 3), ("VVV", 2)]
    figures = [first["log_likelihood"], first["bic"], first["icl"], second["bic"], third["bic"]]
    assert_allclose(figures, [-215.726, 561.7285, 561.7289, 562.5522, 574.0178], atol=2e-3)  # R's mclust 6.0.0


def test_each_line_has_the_figures_of_its_mixture():
    table = mf.select(X, [2, 4], ["EEI", mf.Gaussian("proportional")], criterion="icl", random_state=0)
    for record in table.records():
        fit = table.mixture(record["n_components"], record["family"])
        joint = log_joint(X, fit.weights_, fit.means_, fit.covariances_)
        likelihood, R = special.logsumexp(joint, axis=1).sum(), special.softmax(joint, axis=1)
        expected = {
            "log_likelihood": likelihood,
            "aic": fit.aic(X),
            "bic": fit.bic(X),
            "icl": fit.bic(X) + 2 * (likelihood - joint.max(axis=1).sum()),
            "entropy": 1 - stats.entropy(R, base=len(R.T), axis=1).mean(),
            "smallest": fit.weights_.min(),
        }
        assert_allclose([record[name] for name in expected], list(expected.values()))
    assert np.diff([record["icl"] for record in table.records()]).min() > 0
    assert_allclose(pickle.loads(pickle.dumps(table)).best.bic(X), table.records()[0]["bic"])


def test_one_more_component_never_lowers_the_likelihood():
    table = pd.DataFrame(mf.select(X[:90], range(1, 7), ["EII", "EEV", "EEE"], random_state=0).records())
    assert np.diff(table.pivot(index="family", columns="n_components", values="log_likelihood")).min() > 0


def test_latent_classes_with_holes_are_found_and_counts_equal_repeated_rows():
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((600, 6)) < np.where(np.arange(600) % 3, 0.85, 0.15)[:, None], "yes", "no")
    frame = pd.DataFrame(answers, columns=list("abcdef")).mask(rng.random((600, 6)) < 0.05)
    tally = frame.value_counts(dropna=False).reset_index()
    table = mf.select(frame, range(1, 4), random_state=0)
    counted = mf.select(tally.drop(columns="count"), range(1, 4), sample_weight=tally["count"], random_state=0)
    assert (table.families, table.best.n_components_) == (["auto"], 2)
    assert_allclose(*(list(each.records()[0].values())[1:] for each in (counted, table)), rtol=1e-5)


def test_the_test_rejects_too_few_components_and_stops_after_enough():
    table = mf.select(blobs(150), range(1, 7), "VVV", test=19, random_state=0)
    p = {record["n_components"]: record["p_value"] for record in table.records()}
    assert p[2] == p[3] == 0.05 < p[4]
    assert np.isnan([p[1], p[5], p[6]]).all()
    assert "0.050  *" in str(table)


def test_p_values_are_about_even_if_there_is_one_group():
    tables = np.random.default_rng(0).normal(size=(16, 60))
    records = [mf.select(x[:, None], [1, 2], "EII", test=7, random_state=0).records() for x in tables]
    assert 0.38 < np.nanmean([record["p_value"] for own in records for record in own]) < 0.75


def test_a_collapsed_or_impossible_fit_is_left_out_with_its_reason():
    x = np.r_[np.zeros(20), np.random.default_rng(0).normal(9, 1, 40)][:, None]
    table = mf.select(x, [1, 2, 70], maximum_likelihood=True, types="real", random_state=0)
    assert "collapsed" in table.failures["VII", 2]
    assert "at least 350 rows" in table.failures["EII", 70]
    with pytest.raises(ValueError, match="collapsed"):
        table.mixture(2, "VII")


def test_a_handful_of_rows_are_not_given_a_component_each():
    assert mf.select(np.random.default_rng(0).normal(size=(9, 2))).best.n_components_ == 1


def test_threads_change_nothing():
    one, two = (mf.select(X, range(1, 5), ["EII", "VEV", "student"], random_state=0, n_jobs=n) for n in (1, 2))
    assert [r["bic"] for r in one.records()] == [r["bic"] for r in two.records()]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"n_components": []}, "n_components"),
        ({"n_components": "auto"}, "n_components"),
        ({"n_components": 300}, "at least 1500 rows"),
        ({"families": []}, "families"),
        ({"families": "VXV"}, "VXV"),
        ({"criterion": "dic"}, "criterion"),
        ({"n_components": 2, "test": 9}, "K - 1"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        mf.select(X, **settings)
