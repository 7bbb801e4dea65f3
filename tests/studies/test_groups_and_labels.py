import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import mixframe as mf
from studies.cohorts import exact, hessian, mixture, records, survey, visits
from support import blobs

GROWTH = mf.Regression("y", on=["time"], shared=["dose"])


@pytest.fixture(scope="module")
def table():
    return visits()[0]


@pytest.fixture(scope="module")
def fit(table):
    return exact(GROWTH, 2).fit(table, groups="person")


def test_growth_classes_are_those_of_a_direct_maximisation(table, fit):
    t = table.sort_values("person")
    y, time, dose = (t[name].to_numpy().reshape(-1, 4, 1) for name in ("y", "time", "dose"))

    def loss(p):
        joint = stats.norm.logpdf(y, p[:2] + p[2:4] * time + p[4] * dose, np.exp(p[5:7])).sum(axis=1)
        return -np.logaddexp(*(joint + np.array([0, p[7]]) - np.logaddexp(0, p[7])).T).sum()

    best = optimize.minimize(loss, [3, 1, -1, 2, 0.5, 0, 0, 0])
    errors = np.sqrt(np.linalg.inv(hessian(loss, best.x)).diagonal())
    assert fit.log_likelihood_ == pytest.approx(-best.fun, abs=1e-5)
    assert fit.bic(table) == pytest.approx(2 * best.fun + 8 * np.log(80))
    for term, places in [("time", [2, 3]), ("dose", [4, 4])]:
        found = records(fit.coefficients(), term=term).sort_values("estimate")
        assert found.estimate.to_numpy() == pytest.approx(best.x[places], rel=1e-4)
        assert found.standard_error.to_numpy() == pytest.approx(errors[places], rel=1e-3)


def test_a_group_has_one_class_however_it_is_given(table, fit):
    classes = fit.predict(table)
    assert pd.crosstab(classes, visits()[1]).to_numpy().max(axis=1).sum() == len(table)
    assert (fit.predict(table.drop(columns="person"), groups=table.person.to_numpy()) == classes).all()
    assert (fit.predict(table.drop(columns="person")) != classes).any()
    drawn, made = fit.sample(2 * len(table), given=table)
    assert drawn.dose.to_numpy() == pytest.approx(np.tile(table.dose, 2))
    assert drawn.time.dtype == table.time.dtype
    assert fit.sample(given={"time": 0.5, "dose": 0})[0].time.tolist() == [0.5]
    assert pd.Series(made[: len(table)]).groupby(table.person).nunique().max() == 1


def test_a_column_that_holds_the_groups_is_not_modelled(table):
    fit = mixture(n_components=2).fit(table, groups=table.person)
    assert fit.model_.columns == ("time", "dose", "y")


def test_groups_of_one_row_climb_the_plain_fits_objective():
    table = (
        pd.DataFrame(blobs(gap=4).round())
        .assign(kind=np.array(list("ab"))[np.arange(300) % 3 // 2])
        .rename(columns=str)
    )
    plain, grouped = (mixture(mf.Auto("gaussian"), 3, types="real", tol=1e-10) for _ in range(2))
    assert grouped.fit(table, groups=table.index).history_[-1] == pytest.approx(plain.fit(table).history_[-1], abs=2e-3)


def test_counts_repeat_rows_within_their_groups(table):
    w = 1 + np.arange(len(table)) % 2
    counted = exact(GROWTH, 2).fit(table, sample_weight=w, groups="person")
    repeated = exact(GROWTH, 2).fit(table.loc[table.index.repeat(w)], groups="person")
    assert counted.log_likelihood_ == pytest.approx(repeated.log_likelihood_)


def test_the_search_select_and_bootstrap_take_groups(table, fit):
    assert mixture(GROWTH).fit(table, groups="person").n_components_ == 2
    chosen = mf.select(table, [1, 2], GROWTH, groups="person", maximum_likelihood=True, test=3, random_state=0)
    assert chosen.records()[0]["log_likelihood"] == pytest.approx(fit.log_likelihood_, abs=1e-3)
    assert chosen.records()[0]["p_value"] == 0.25
    errors = mf.bootstrap(chosen.best, table, 20, random_state=0)
    wanted = chosen.best.coefficients().standard_error
    assert errors.coefficients().standard_error == pytest.approx(wanted, rel=0.5)
    assert "20 refits" in repr(errors)


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({"covariates": ["dose"]}, {}, "covariate 'dose' differs within the group"),
        ({"covariates": ["y"]}, {}, "both modelled and given"),
        ({}, {"sample_weight": np.linspace(1, 2, 320)}, "sample_weight differs within"),
        ({}, {"labels": np.arange(320) % 2}, "label differs within"),
        ({}, {"groups": [1, 2]}, "one value for each of the 320 rows"),
        ({}, {"groups": [None] + [1] * 319}, "groups is missing at row 0"),
        ({}, {"groups": np.ones(320)}, "as many groups"),
        ({"bounds": {"y": (-99, None)}}, {}, "no bounds"),
    ],
)
def test_refusals_name_their_cause(table, options, arguments, words):
    with pytest.raises(ValueError, match=words):
        mixture(GROWTH, 2, **options).fit(table, **{"groups": "person"} | arguments)


def test_fully_known_labels_give_each_class_its_own_rows():
    X, names = blobs(gap=1.5), np.array(["c", "a", "b"])[np.arange(300) % 3]
    fit = exact(n_components=3).fit(X, labels=names)
    for name, mean in zip(fit.model_.component_labels, fit.means_, strict=True):
        assert mean == pytest.approx(X[names == name].mean(axis=0))
    assert (fit.classes_[fit.predict_proba(X).argmax(axis=1)] == fit.predict(X)).all()


@pytest.mark.parametrize("count", ["auto", 3])
def test_a_label_may_take_several_components(count):
    X, truth = blobs(), np.where(np.arange(300) % 3 == 1, "middle", "ends")
    fit = mixture(n_components=count).fit(X, labels=np.where(np.arange(300) < 30, truth, None))
    assert sorted(fit.model_.component_labels) == ["ends", "ends", "middle"]
    assert (fit.predict(X) == truth).all()
    assert fit.predict_proba(X).shape == (300, 2)


def test_minus_one_is_no_label_and_each_label_needs_a_component():
    labels = np.where(np.arange(300) < 9, np.arange(300) % 3, -1)
    assert (mixture().fit_predict(blobs(), labels=labels) == np.arange(300) % 3).all()
    with pytest.raises(ValueError, match="3 labels, and each needs a component"):
        mixture(n_components=2).fit(blobs(), labels=labels)


def test_a_censored_regression_is_a_tobit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    days, end = 10 + 2 * x + rng.normal(size=400), rng.uniform(8, 14, 400)
    table = pd.DataFrame({"x": x, "days": np.minimum(days, end), "running": days > end})
    fit = exact(mf.Regression("days", on="x"), 1, censored={"days": "running"}).fit(table)

    def loss(p):
        normal = stats.norm(p[0] + p[1] * x, np.exp(p[2]))
        return -np.where(table.running, normal.logsf(table.days), normal.logpdf(table.days)).sum()

    best = optimize.minimize(loss, [10, 2, 0])
    assert fit.coefficients().estimate == pytest.approx(best.x[:2], rel=1e-4)
    errors = np.sqrt(np.linalg.inv(hessian(loss, best.x)).diagonal()[:2])
    assert fit.coefficients().standard_error == pytest.approx(errors, rel=1e-3)
    with pytest.raises(ValueError, match="flag 'running' is 2 at row"):
        fit.fit(table.assign(running=1 + table.running))


@pytest.fixture(scope="module")
def everything():
    """A table, and its fit with covariates, labels, a limit and missing cells."""
    (table, second), rng = survey(300), np.random.default_rng(1)
    table["lead"] = np.where(rng.random(300) < 0.1, np.nan, rng.normal(1 + 3 * second).clip(0.8))
    table["kind"] = np.where(table.index < 40, np.where(second, "high", "low"), None)
    return table, mixture(n_components=2, covariates=["age", "plan"], censored={"lead": (0.8, None)}).fit(
        table, labels="kind"
    )


def test_the_parts_of_a_study_combine(everything):
    table, fit = everything
    assert np.sort(fit.means_[:, -1]) == pytest.approx([1, 4], abs=0.25)
    assert ((fit.predict(table) == "high") == survey(300)[1]).mean() > 0.95
    assert fit.sample(given=table)[0].lead.min() == 0.8
    assert fit.diagnose(table).error_rate < 0.05


def test_a_study_is_saved_whole(everything, table, fit, tmp_path):
    for X, model in [(everything[0], everything[1].model_), (table, fit.model_)]:
        model.save(tmp_path / "model.npz")
        for copy in (mf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
            assert (copy.logpdf(X) == model.logpdf(X)).all()
            assert (copy.predict(X) == model.predict(X)).all()
            assert copy.sample(rng=0, given=X).equals(model.sample(rng=0, given=X))
            assert (repr(copy), copy.summary()) == (repr(model), model.summary())
            assert copy.coefficients().records() == model.coefficients().records()
    assert table.y.to_numpy()[:1].tobytes() not in pickle.dumps(fit)


def test_groups_and_labels_tell_apart_more_classes_than_there_are_distinct_rows():
    rng = np.random.default_rng(0)
    chances = np.repeat(rng.choice([0.1, 0.5, 0.9], 300), 30)
    table = pd.DataFrame({"person": np.repeat(np.arange(300), 30), "yes": rng.random(9000) < chances})
    grouped = mixture(n_components=3).fit(table, groups="person")
    labelled = mixture().fit(table[["yes"]], labels=chances.astype(str))
    for each in (grouped, labelled):
        found = each.model_.indicators.blocks[0].params["probabilities"][:, 1]
        assert np.sort(found) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)
