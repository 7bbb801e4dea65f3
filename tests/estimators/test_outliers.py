"""Odd rows are found, their p-values mean what they say, and the cells to blame are named."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

import mixframe as mf
from mixframe.anomalies import fitting

PENGUINS = pd.read_csv(Path(__file__).parents[2] / "examples/data/penguins.csv")


def normal(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


@pytest.fixture(scope="module")
def penguins():
    return mf.OutlierDetector().fit(PENGUINS)


def test_it_passes_scikit_learns_checks():
    results = check_estimator(mf.OutlierDetector(), on_fail=None, on_skip=None)
    assert [(each["check_name"], each["exception"]) for each in results if each["status"] == "failed"] == []


@pytest.mark.parametrize(("n", "d", "holes"), [(40, 60, 0), (600, 4, 0), (600, 4, 0.2)])
def test_false_alarms_are_as_stated_on_fitted_and_fresh_rows(n, d, holes):
    shares = []
    for seed in range(4):
        X = np.exp(normal(n + 500, d, seed) / 2)
        X[np.random.default_rng(seed).random(X.shape) < holes] = np.nan
        is_alarm = mf.Mixture(n_components=1).fit(X[:n]).p_values(X) <= 0.1
        shares.append([is_alarm[:n].mean(), is_alarm[n:].mean()])
    assert_allclose(np.mean(shares, axis=0), 0.1, atol=0.05 if n < 100 else 0.02)


def test_a_group_of_errors_is_flagged_though_it_outnumbers_the_rate():
    X = normal(500, 3) * 10 + 40
    X[:10, 0] = 999
    assert (mf.OutlierDetector(0.01).fit_predict(X)[:10] == -1).all()


def test_a_tight_group_does_not_hide_in_a_component_of_its_own():
    X = normal(3000, 4)
    X[:20] = 12 + X[:20] / 10
    mixture = mf.Mixture(n_components=2, random_state=0).fit(X)
    assert mixture.score_samples(X[:20]).min() > mixture.score_samples(X[20:]).min()
    assert mixture.p_values(X[:20]).max() < 0.01


def test_an_atom_does_not_make_a_row_look_safe():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"debt": rng.lognormal(8, 1, 1000), "income": rng.lognormal(4, 0.5, 1000)})
    table.loc[:700, "debt"] = 0
    assert mf.OutlierDetector().fit(table).p_values({"debt": [0], "income": [-50]}) < 0.01


def test_false_discoveries_are_few_whether_or_not_there_are_errors():
    X, by_control = normal(1000, 5), mf.OutlierDetector(0.1, control="false_discoveries")
    assert (by_control.fit_predict(X) == 1).all()
    assert not mf.OutlierDetector().fit(X).discoveries(X).any()
    X[:3, 1] = 50, -80, 100
    assert np.flatnonzero(by_control.fit_predict(X) == -1).tolist() == [0, 1, 2]
    assert np.flatnonzero(mf.OutlierDetector().fit(X).discoveries(X)).tolist() == [0, 1, 2]


@pytest.mark.parametrize("rate", [0, 1e-4, 0.01, 0.3, 1])
def test_the_flagged_rows_are_those_with_small_p_values(rate):
    detector, X = mf.OutlierDetector(rate).fit(normal(200, 2)), normal(500, 2, 1) ** 5
    assert_array_equal(detector.predict(X) == -1, detector.p_values(X) <= rate)


def test_answers_depend_on_neither_estimator_nor_threads_nor_order_nor_units():
    X = normal(300, 3)
    expected = mf.OutlierDetector(n_jobs=1).fit(X).p_values(X)
    assert_array_equal(mf.Mixture(n_components=2, n_jobs=3).fit(X).p_values(X), expected)
    assert_allclose(mf.OutlierDetector().fit(1e3 * X[::-1] + 7).p_values(1e3 * X + 7), expected)


def test_a_fit_leaves_the_work_until_it_is_wanted_and_a_pickle_holds_no_rows(monkeypatch):
    calls, fitted_scorer, X = [], fitting.fitted_scorer, normal(300, 2)
    monkeypatch.setattr(fitting, "fitted_scorer", lambda *given: calls.append(1) or fitted_scorer(*given))
    table = X.copy()
    model = mf.Mixture(n_components=1).fit(table).model_
    table[:] = 0
    assert not calls
    pickled = pickle.dumps(model)
    assert not any(cell.tobytes() in pickled for cell in X[abs(X) < 1])
    assert_array_equal(pickle.loads(pickled).p_values(X), mf.OutlierDetector().fit(X).p_values(X))
    model.p_values(X)
    assert len(calls) == 2


@pytest.mark.parametrize("step", [1, -1])
def test_a_marginal_of_every_column_keeps_the_p_values_and_the_missing_cells(step, tmp_path):
    table = pd.read_csv(Path(__file__).parents[2] / "examples/data/penguins.csv")
    model, columns = mf.Mixture(n_components=3, random_state=0).fit(table).model_, list(table)[::step]
    model.marginal(columns).save(tmp_path / "m.npz")
    for marginal in (model.marginal(columns), mf.load(tmp_path / "m.npz")):
        assert_allclose(marginal.p_values(table), model.p_values(table))
        assert_allclose(marginal.cell_p_values(table)[:, ::step], model.cell_p_values(table), atol=1e-9)
        assert_allclose(marginal.sample(4000, 0, holes=True).isna().mean(), table[columns].isna().mean(), atol=0.015)


def test_a_saved_model_answers_and_explains_alike(penguins, tmp_path):
    penguins.model_.save(tmp_path / "m.npz")
    model = mf.load(tmp_path / "m.npz")
    assert_array_equal(model.p_values(PENGUINS), penguins.p_values(PENGUINS))
    assert model.explain(PENGUINS, 3) == penguins.explain(PENGUINS, 3)
    with np.load(tmp_path / "m.npz") as file:
        np.savez(tmp_path / "bad.npz", **{**file, "judge/0/ends": 0 * file["judge/0/ends"]})
    with pytest.raises(ValueError, match="damaged"):
        mf.load(tmp_path / "bad.npz")


def test_a_cell_outside_the_bounds_is_impossible_and_a_blank_row_ordinary():
    X = np.c_[np.exp(normal(200, 1)), np.arange(200) % 40]
    detector = mf.OutlierDetector(bounds={0: (0, None), 1: (0, 50)}).fit(X)
    rows = [[-1, 5], [1, 51], [np.nan, np.nan]]
    assert_array_equal(detector.p_values(rows), [0, 0, 1])
    assert_array_equal(detector.cell_p_values(rows) == 0, [[1, 0], [0, 1], [0, 0]])
    assert [(row.row, row.cells[0].column) for row in detector.explain(rows)] == [(0, 0), (1, 1)]


def test_a_known_models_cells_get_the_tails_of_their_conditional_laws():
    model = mf.Model.build("gaussian", [1], means=[[0, 0]], covariances=[[[1, 0.6], [0.6, 1]]])
    X = normal(20, 2)
    assert_allclose(model.cell_p_values(X), 2 * stats.norm.sf(abs(X - 0.6 * X[:, ::-1]) / 0.8))
    assert_allclose(model.cell_p_values([[2, np.nan]]), [[2 * stats.norm.sf(2), 1]])
    assert str(model.explain([[np.nan, 5]])[0].cells[0]) == "column 1 is 5 (expected 0, usually -1.96 to 1.96)"


def test_a_count_belongs_to_both_of_its_tails():
    model, counts = mf.Model.build("poisson", [1], rates=[[3]]), np.arange(10)
    expected = 2 * np.minimum(stats.poisson.cdf(counts, 3), stats.poisson.sf(counts - 1, 3))
    assert_allclose(model.cell_p_values(counts)[:, 0], expected.clip(max=1))


@pytest.mark.parametrize(("name", "value"), [("island", "Dream"), ("sex", "mael"), ("body_mass_g", 47_500)])
def test_the_wrong_cell_is_blamed_and_the_true_value_is_usual(penguins, name, value):
    row = PENGUINS.query("species == 'Gentoo' and body_mass_g == 4750 and sex == 'female'")[:1]
    [odd] = penguins.explain(row.assign(**{name: value}))
    [cell], truth = odd.cells, row[name].item()
    assert (cell.column, cell.value) == (name, value)
    assert truth == cell.expected if cell.is_label else cell.usual[0] < truth < cell.usual[1]
    assert cell.p_value < 0.01


def test_a_stream_is_judged_by_its_memory():
    X, mixture = normal(1500, 3), mf.Mixture(n_components=1)
    for batch in np.split(X[:500], 2):
        mixture.partial_fit(batch)
    assert 0.02 < (mixture.p_values(X[500:]) < 0.05).mean() < 0.08


def test_the_plot_shows_each_blamed_cell(penguins):
    pytest.importorskip("matplotlib")
    ax = mf.plots.oddest(penguins, PENGUINS[:3].assign(body_mass_g=[3750, 38_000, 3250]), 1)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["body_mass_g"]
    assert ax.texts[0].get_text() == "38000"
    mf.plots.pyplot().close(ax.figure)


def test_no_further_cell_is_blamed_for_a_value_in_its_usual_range():
    rng = np.random.default_rng(0)
    X = np.c_[rng.gamma(3, size=(200, 2)), rng.random((200, 6)) < 0.07]
    X[:4, :2] = 100, 60
    X[:4, 2:] = np.eye(4, 6)
    others = [cell for row in mf.OutlierDetector().fit(X).explain(X, 100) for cell in row.cells[1:]]
    assert others
    assert not any(cell.usual[0] <= cell.value <= cell.usual[1] for cell in others)


def test_a_long_tail_on_one_side_does_not_hide_a_gap_on_the_other():
    rng = np.random.default_rng(0)
    X = np.c_[18 + rng.gamma(2.5, 6, 1300), rng.lognormal(size=(1300, 5))]
    X[:7, 0] = rng.uniform(0, 1, 7)  # infants among adults
    assert mf.OutlierDetector().fit(X).p_values(X)[:7].max() < 0.01


@pytest.mark.parametrize("words", [["no", "yes"], ["a", "b", "c", "d"]])
def test_a_short_scale_has_honest_cell_p_values_as_its_words_do(words):
    codes = pd.DataFrame(np.random.default_rng(0).binomial(len(words) - 1, 0.12, (1300, 12)))
    for table in (codes, codes.map(words.__getitem__)):
        p_values = mf.OutlierDetector().fit(table[:1000]).cell_p_values(table[1000:])
        assert p_values.min() > 1e-5
        assert (p_values < 0.01).mean() < 0.01


def test_a_value_off_a_short_scale_is_odder_the_farther_it_lies():
    rng = np.random.default_rng(0)
    detector = mf.OutlierDetector().fit({"rating": rng.integers(1, 6, 500), "x": rng.normal(size=500)})
    rows = {"rating": [5, 6, 55], "x": [0, 0, 0]}
    last, past, far = detector.p_values(rows)
    assert last > 0.1
    assert far < past / 10
    assert past < 0.01
    assert str(detector.explain(rows, 1)[0].cells[0]) == "rating is 55 (expected 3, usually 1 to 5)"


def test_a_skewed_amount_is_judged_on_its_own_scale():
    rng = np.random.default_rng(0)
    town = rng.integers(6, size=1500)
    table = pd.DataFrame({"town": np.array(list("abcdef"))[town], "volume": 4.0**town * rng.lognormal(0, 0.2, 1500)})
    detector, fresh = mf.OutlierDetector().fit(table[:1000]), table[1000:]
    assert (detector.predict(fresh) < 0).mean() < 0.025
    assert (detector.predict(fresh.assign(volume=fresh.volume / 10)) < 0).mean() > 0.9
    assert (detector.predict(fresh.assign(volume=-fresh.volume)) < 0).all()
    [cell] = detector.explain({"town": ["c"], "volume": [1e6]})[0].cells
    assert cell.usual[0] > 8
    assert cell.expected == pytest.approx(16, rel=0.1)
    assert cell.usual[1] < 32


def test_tiny_cell_p_values_are_rare_in_columns_that_are_far_from_normal():
    rng = np.random.default_rng(0)
    X = np.c_[rng.laplace(size=(2400, 2)), rng.gamma(0.5, size=(2400, 3)) * (rng.random((2400, 3)) < 0.2)]
    p_values = mf.OutlierDetector().fit(X[:400]).cell_p_values(X[400:])
    assert p_values.min() > 1e-6
    assert (p_values < 1e-3).mean() < 3e-3


def test_the_histograms_help_where_outliers_are_many_and_alike():
    X = normal(2000, 12)
    X[:150] += 2.5
    scorer = mf.OutlierDetector().fit(X).model_.scorer()
    assert roc_auc_score(np.arange(2000) < 150, scorer.oddness(X)) > 0.95
    assert roc_auc_score(np.arange(2000) < 150, scorer.mixtures.scores(X)[0]) < 0.9


def test_a_scorer_of_format_2_is_saved_again_in_that_format(tmp_path):
    path = Path(__file__).parents[1] / "model/saved/v2/auto.npz"
    mf.load(path).save(tmp_path / "m.npz")
    with np.load(path) as old, np.load(tmp_path / "m.npz") as new:
        assert {name for name in new if "judge" in name} == {name for name in old if "judge" in name}
        assert json.loads(new["header"].tobytes())["version"] == 2
