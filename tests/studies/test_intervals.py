"""Standard errors beside the spread of estimates over fresh tables."""

import numpy as np
import pandas as pd
import pytest

import mixframe as mf
from studies.cohorts import ITEMS, mixture, records, survey


def test_intervals_cover_as_stated():
    scores = []
    for seed in range(40):
        (table, second), rng = survey(500, seed), np.random.default_rng([1, seed])
        fit = mixture(n_components=2, covariates=["age", "plan"]).fit(table)
        outcomes = pd.DataFrame({"pay": rng.normal(10 * second), "left": rng.random(500) < 0.2 + 0.4 * second})
        related, slopes = mf.relate(fit, table, outcomes.astype({"left": "category"})), fit.coefficients()
        found = pd.concat([records(related, statistic="mean"), records(related, level=True)])
        is_second = found.component == fit.means_[:, 0].argmax()
        truth = np.where(found.column == "pay", 10 * is_second, 0.2 + 0.4 * is_second)
        sign = 1 if slopes.reference != fit.means_[:, 0].argmax() else -1
        own = (sign * slopes.estimate - [-3, 0.05, 0.7]) / slopes.standard_error
        scores.append([*((found.value - truth) / found.standard_error), *own])
    for part in np.hsplit(np.array(scores), [2, 4]):
        assert 0.75 < np.sqrt((part**2).mean()) < 1.25


def test_with_certain_classes_outcomes_have_their_plain_figures():
    rng = np.random.default_rng(0)
    second = np.arange(400) % 4 == 0
    X, pay = rng.normal(30 * second)[:, None], pd.Series(rng.normal(5 * second, 1 + second), name="pay")
    pay[rng.random(400) < 0.2] = np.nan
    fit = mf.GaussianMixture(2, random_state=0).fit(X)
    related, plain = mf.relate(fit, X, pay), pay.groupby(fit.predict(X))
    assert records(related, statistic="mean").value.to_numpy() == pytest.approx(plain.mean())
    assert records(related, statistic="mean").standard_error.to_numpy() == pytest.approx(plain.sem(ddof=0), rel=1e-3)
    assert records(related, statistic="sd").value.to_numpy() == pytest.approx(plain.std(ddof=0))
    assert related.p_values["pay"] < 1e-20
    assert "pay" in repr(related)


def test_survey_weights_get_the_sandwich():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=300), rng.lognormal(size=300)
    y, A = x + rng.normal(size=300) * abs(x), np.c_[np.ones(300), x]
    fit = mixture(mf.Regression("y", on="x"), 1, maximum_likelihood=True).fit({"x": x, "y": y}, sample_weight=w)
    bread = np.linalg.inv(A.T * w @ A)
    residuals = y - A @ bread @ (A.T * w @ y)
    wanted = bread @ (A.T * (w * residuals) ** 2 @ A) @ bread
    assert fit.coefficients().covariance == pytest.approx(wanted, rel=1e-3)


def test_a_coefficient_that_is_not_identified_has_a_huge_error():
    table = survey()[0][[ITEMS[0], "plan"]]
    with pytest.warns(mf.IdentificationWarning):
        fit = mixture(n_components=2, covariates=["plan"], maximum_likelihood=True, tol=1e-13).fit(table)
    assert (fit.coefficients().standard_error > 10).all()


def test_outcomes_must_be_new_and_as_long_as_the_table():
    table = survey()[0]
    fit = mixture(n_components=2).fit(table[ITEMS])
    with pytest.raises(ValueError, match="'q0' helped to make"):
        mf.relate(fit, table[ITEMS], table)
    with pytest.raises(ValueError, match="a row for each of the 600"):
        mf.relate(fit, table[ITEMS], table.age[:5])
