import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, special

import mixframe as mf
from studies.cohorts import ITEMS, exact, hessian, mixture, records, survey

GIVEN = ["age", "plan"]


@pytest.fixture(scope="module")
def table():
    return survey()[0]


@pytest.fixture(scope="module")
def fit(table):
    return exact(n_components=2, covariates=GIVEN).fit(table)


def test_estimates_and_errors_are_those_of_a_direct_maximisation(table, fit):
    Z, Y = np.c_[np.ones(len(table)), table.age / 40, table.plan == "plus"], table[ITEMS].to_numpy(float)

    def loss(point):
        logits, eta = point[3:].reshape(2, -1), np.c_[np.zeros(len(Z)), Z @ point[:3]]
        joint = Y @ logits.T - np.logaddexp(0, logits).sum(axis=1) + special.log_softmax(eta, axis=1)
        return -np.logaddexp(*joint.T).sum()

    best = optimize.minimize(loss, np.r_[0, 0, 0, [-1] * 5, [1] * 5])
    found, units = records(fit.coefficients()), np.array([1, 40, 1])
    assert found.term.tolist() == ["intercept", "age", "plan[plus]"]
    assert set(found.component) == {fit.weights_.argmin()}
    assert fit.log_likelihood_ == pytest.approx(-best.fun, abs=1e-5)
    assert found.estimate.to_numpy() == pytest.approx(best.x[:3] / units, rel=1e-3)
    errors = np.sqrt(np.linalg.inv(hessian(loss, best.x)).diagonal()[:3])
    assert found.standard_error.to_numpy() == pytest.approx(errors / units, rel=1e-3)
    assert fit.bic(table) == pytest.approx(2 * best.fun + 13 * np.log(len(table)))


def test_scores_sum_to_one_given_the_covariates(fit):
    patterns = pd.DataFrame((np.arange(32)[:, None] >> np.arange(5)) % 2 > 0, columns=ITEMS)
    assert np.exp(fit.score_samples(patterns.assign(age=71, plan="plus"))).sum() == pytest.approx(1)


def test_shares_are_those_of_the_fitted_rows(table, fit):
    assert fit.weights_ == pytest.approx(fit.predict_proba(table).mean(axis=0), abs=1e-6)
    assert fit.model_.shares(table).mean(axis=0) == pytest.approx(fit.weights_)
    assert fit.model_.indicators.columns == tuple(ITEMS)


def test_draws_follow_their_covariates(fit):
    drawn, classes = fit.sample(4000, given={"age": [20, 60], "plan": "plus"})
    wanted = fit.model_.shares({"age": [20, 60], "plan": "plus"})[:, 1]
    assert list(drawn) == [*ITEMS, *GIVEN]
    assert pd.Series(classes).groupby(drawn.age).mean().to_numpy() == pytest.approx(wanted, abs=0.04)
    with pytest.raises(ValueError, match=r"given \['age', 'plan'\]"):
        fit.sample(5)


def test_units_change_only_the_coefficients_own(table, fit):
    other = exact(n_components=2, covariates=GIVEN).fit(table.assign(age=1e9 + 12 * table.age))
    assert other.log_likelihood_ == pytest.approx(fit.log_likelihood_)
    for name in ("estimate", "standard_error"):
        assert getattr(other.coefficients(), name)[1:] * [12, 1] == pytest.approx(
            getattr(fit.coefficients(), name)[1:], rel=1e-3
        )


def test_containers_and_dates_give_the_same_fit(table, fit):
    array = table.assign(plan=table.plan == "plus").to_numpy(float)
    dated = table.assign(age=pd.Timestamp("2000-01-01") + pd.to_timedelta(table.age, unit="D"))
    for X, given in [(array, [5, 6]), (pl.DataFrame(table.to_dict("list")), GIVEN), (dated, GIVEN)]:
        other = exact(n_components=2, covariates=given).fit(X)
        assert other.coefficients().estimate[1:] == pytest.approx(fit.coefficients().estimate[1:], rel=1e-3)
        assert len(other.model_.sample(given=X)) == len(other.predict(X)) == len(table)
    assert other.coefficients().keys[1].term == "age (days)"


def test_counts_equal_repeated_rows(table):
    w = np.arange(len(table)) % 3
    counted = exact(n_components=2, covariates=GIVEN).fit(table, sample_weight=w)
    repeated = exact(n_components=2, covariates=GIVEN).fit(table.loc[table.index.repeat(w)])
    assert counted.log_likelihood_ == pytest.approx(repeated.log_likelihood_)
    assert counted.coefficients().standard_error == pytest.approx(repeated.coefficients().standard_error, rel=1e-3)


def test_missing_indicators_and_the_search_for_k():
    table = survey(1500)[0].astype(dict.fromkeys(ITEMS, float))
    table[ITEMS] = table[ITEMS].mask(np.random.default_rng(0).random((1500, 5)) < 0.2)
    fit = mixture(covariates=GIVEN).fit(table)
    assert fit.n_components_ == 2
    assert (abs(fit.coefficients().estimate - [-3, 0.05, 0.7]) < 3 * fit.coefficients().standard_error).all()
    assert "prior" in repr(fit.coefficients())


def test_select_and_bootstrap_take_covariates(table, fit):
    chosen = mf.select(table, [1, 2, 3], covariates=GIVEN, maximum_likelihood=True, random_state=0)
    assert chosen.records()[0]["bic"] == pytest.approx(fit.bic(table), abs=1e-2)
    assert chosen.best.coefficients().estimate == pytest.approx(fit.coefficients().estimate, rel=1e-2)
    assert "prior" not in repr(chosen) + repr(fit.coefficients()) + repr(fit.profile())
    errors = mf.bootstrap(chosen.best, table, 30, random_state=0)
    assert errors.standard_error("coefficients") == pytest.approx(fit.coefficients().standard_error, rel=0.4)
    assert errors.replicates("weights").mean(axis=0) == pytest.approx(chosen.best.weights_, abs=0.02)


def test_a_seed_gives_the_same_bits_for_any_threads():
    table = survey(30_000)[0]
    first, second = (mixture(n_components=2, covariates=GIVEN, n_jobs=n).fit(table) for n in (1, 2))
    assert (first.history_ == second.history_).all()


def test_rare_levels_are_not_kept(table, tmp_path):
    plan = np.where(table.index < 2, "Ada's own", np.where(table.index < 4, "Bo's own", table.plan))
    fit = mixture(n_components=1, covariates=GIVEN).fit(table.assign(plan=plan))
    assert fit.model_.layout.covariates[1].names == ["plan[plus]", "plan[(rare)]"]
    fit.model_.save(tmp_path / "model.npz")
    assert b"own" not in (tmp_path / "model.npz").read_bytes().replace(b"owners", b"")


@pytest.mark.parametrize("is_exact", [False, True])
def test_separation_is_named(is_exact):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 60, 300), "site": rng.choice(list("ab"), 300)})
    for name, second in [("age", table.age > 40), ("site", (table.site == "b") & (rng.random(300) < 0.5))]:
        with pytest.warns(UserWarning, match=f"covariate '{name}' separates"):
            mixture(n_components=2, covariates=[name], maximum_likelihood=is_exact).fit(
                table[[name]].assign(x=rng.normal(12 * second))
            )


@pytest.mark.parametrize("classes", [lambda a, b: a > 56, lambda a, b: np.where(a > 45, 2, b > 40), lambda a, b: a > b])
def test_separation_may_be_of_one_class_or_by_two_covariates(classes):
    rng = np.random.default_rng(0)
    age, other = rng.uniform(20, 60, (2, 300))
    table = pd.DataFrame({"age": age, "other": other, "x": rng.normal(12 * (own := classes(age, other)))})
    with pytest.warns(UserWarning, match="separates") as caught:
        mixture(n_components=int(own.max()) + 1, covariates=["age", "other"]).fit(table)
    assert "'age'" in str(caught[0].message)


def test_steep_slopes_of_classes_that_overlap_are_no_separation(recwarn):
    rng = np.random.default_rng(0)
    age, slopes = rng.uniform(16, 80, 1000), [-0.26, 0, 0.17]
    classes = (np.outer(age - 48, slopes) + rng.gumbel([-3, 0, -2], size=(1000, 3))).argmax(axis=1)
    fit = mixture(n_components=3, covariates=["age"]).fit(pd.DataFrame({"age": age, "x": rng.normal(12 * classes)}))
    assert np.sort(fit.coefficients().estimate[1::2]) == pytest.approx(slopes[::2], abs=0.06)
    assert not recwarn


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda t: t.assign(age=t.age.mask(t.index == 7)), {}, "'age' is missing in 1 of the rows, first at row 7"),
        (lambda t: t.assign(age=3), {}, "'age' has no two values"),
        (lambda t: t.assign(age=2 * (t.plan == "plus")), {}, r"'plan\[plus\]' is a linear function"),
        (lambda t: t.drop(columns="age"), {}, "covariates has the column 'age'"),
        (lambda t: t[GIVEN], {}, "no column left"),
        (lambda t: t, {"optimizer": "gradient"}, "not with the gradient optimizer"),
        (lambda t: t, {"fixed": {"weights": [0.5, 0.5]}}, "not with fixed parameters"),
    ],
)
def test_refusals_name_their_cause(table, change, options, words):
    with pytest.raises(ValueError, match=words):
        mixture(n_components=2, covariates=GIVEN, **options).fit(change(table))


def test_new_rows_need_covariates_that_it_knows(table, fit):
    with pytest.raises(ValueError, match="lacks the covariate 'plan'"):
        fit.predict(table.drop(columns="plan"))
    with pytest.raises(ValueError, match="'plan' has a level at row 0"):
        fit.predict(table.assign(plan="gold"))
    with pytest.raises(ValueError, match="partial_fit takes no"):
        mixture(covariates=GIVEN).partial_fit(table)
    assert fit.predict(table[:0]).shape == (0,)


def test_two_items_are_not_identified_without_covariates(table):
    with pytest.warns(mf.IdentificationWarning):
        mixture(n_components=2).fit(table[ITEMS[:2]])
