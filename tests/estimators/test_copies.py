"""Synthetic copies: what they keep, what they must not, and how they are judged."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from mixframe.data.remote import as_rows
from mixframe.distributions.mixture import FiniteMixture
from mixframe.fit import loop
from mixframe.schema.schema import TYPES
from mixframe.selection import candidates
from mixframe.transforms.edge_fitting import RELATED

SECRETS = {"salary": 987_653, "weight": 173.4567, "grade": 77.0}


def staff(n, seed):
    rng = np.random.default_rng(seed)
    job = rng.choice(["clerk", "driver", "freelance"], n, p=[0.7, 0.25, 0.05])
    salary = rng.lognormal(np.where(job == "clerk", 10, 10.5), 0.3).round()
    return pd.DataFrame(
        {
            "job": pd.Categorical(job),
            "salary": np.where(rng.random(n) < 0.6, salary.round(-3), salary).astype("int32"),
            "weight": rng.normal(np.where(job == "driver", 85, 70), 8).round(4),
            "grade": rng.integers(1, 5, n).astype(float),
            "bonus": np.where(rng.random(n) < np.where(job == "freelance", 0.8, 0.05), np.nan, salary.round(-3) / 100),
            "since": pd.Series(np.datetime64("2020-01-01") + rng.integers(900, size=n).astype("m8[D]")).mask(
                rng.random(n) < 0.2
            ),
        }
    )


@pytest.fixture(scope="module")
def table():
    table = staff(2000, 0)
    table.loc[7, list(SECRETS)] = list(SECRETS.values())
    return table


@pytest.fixture(scope="module")
def model(table):
    return mf.Density(random_state=0).fit(table).model_


def test_a_copy_has_the_types_and_heaps_and_is_hard_to_tell_from_fresh_rows(table, model):
    copy = model.sample(2000, 0, holes=True)
    assert (copy.dtypes == table.dtypes).all()
    assert abs((copy["salary"] % 1000 == 0).mean() - 0.6) < 0.08
    found = mf.compare(table, copy, staff(2000, 1))
    assert found.auc < 0.57
    assert 0.4 < found.nearness < 0.56


def test_holes_fall_in_the_same_kinds_of_row(table, model, tmp_path):
    copy = model.sample(20_000, 0, holes=True)
    rates = [each["bonus"].isna().groupby(each["job"], observed=True).mean() for each in (copy, table)]
    assert_allclose(*rates, atol=0.08)
    assert_allclose(copy.isna().mean(), table.isna().mean(), atol=0.015)
    assert model.sample(200, 0).notna().all(axis=None)
    model.save(tmp_path / "model.npz")
    for again in (mf.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert again.sample(300, 1, holes=True).equals(model.sample(300, 1, holes=True))


@pytest.mark.parametrize("container", [pl.from_pandas, pa.table, pd.DataFrame.to_numpy, lambda x: x.to_dict("series")])
def test_each_kind_of_table_gets_its_own_kind_of_hole(table, container):
    table = table[["job", "bonus", "since"]][:300].astype({"job": object}).mask(lambda x: x == "driver")
    copy = mf.Mixture(n_components=2, random_state=0).fit(container(table)).model_.sample(1000, 0, holes=True)
    assert type(copy) is type(container(table))
    rates = pd.DataFrame(copy.to_pandas() if hasattr(copy, "to_pandas") else copy).isna().mean()
    assert_allclose(rates, table.isna().mean(), atol=0.05)


@pytest.mark.parametrize(("d", "is_remote"), [(1, False), (3, False), (3, True)])
def test_rows_with_nothing_observed_count_among_the_holes(d, is_remote):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(400, d))).add_prefix("x").mask(rng.random((400, d)) < 0.7)
    w = rng.uniform(100, 300, 400)
    fit = mf.Mixture(n_components=1).fit(dd.from_pandas(table, 2) if is_remote else table, sample_weight=w)
    assert_allclose(fit.model_.sample(8000, 0, holes=True).isna().mean(), w @ table.isna() / w.sum(), atol=0.025)


def test_columns_that_are_missing_together_are_so_as_often_in_a_copy():
    rng = np.random.default_rng(0)
    X = rng.gamma(2, size=(400, 16)).round(1)
    X[:100, 6:] = np.nan
    holes = np.isnan(mf.Mixture("binned", 6, random_state=0).fit(X).model_.sample(8000, 0, holes=True)[:, 6:])
    assert_allclose([holes.all(axis=1).mean(), holes.any(axis=1).mean()], 0.25, atol=0.025)


def test_holes_are_drawn_beside_a_column_of_nearly_all_zeros():
    X = np.c_[np.random.default_rng(0).normal(size=(30_000, 2)), np.zeros(30_000)]
    X[::10, 0], X[[77, 1234], 2] = np.nan, [4321.5, 17.25]
    copy = mf.Mixture(n_components=1).fit(X).model_.sample(5000, 0, holes=True)
    assert_allclose(np.isnan(copy).mean(axis=0), [0.1, 0, 0], atol=0.02)


def test_values_on_a_coarser_grid_than_their_decimals_are_drawn_on_it_and_keep_their_holes():
    rng = np.random.default_rng(0)
    age = np.where(rng.random(800) < 0.03, rng.integers(1, 12, 800) / 12, rng.gamma(6, 5, 800).round())
    table = pd.DataFrame({"age": age, "dose": rng.gamma(20, 0.05, 800).round(1), "fit": age < 30})
    table[["age", "dose"]] = table[["age", "dose"]].mask(rng.random((800, 2)) < 0.15)
    copy = mf.Density(random_state=0).fit(table).sample(4000, holes=True)
    assert (copy["age"].dropna() % 1 == 0).mean() > 0.9
    assert_allclose(copy.isna().mean(), table.isna().mean(), atol=0.03)


def test_numbers_that_came_through_single_precision_are_drawn_as_the_table_has_them():
    rng = np.random.default_rng(0)
    miles = rng.gamma(3, 0.4, 600).round(1).astype("float32").astype(float)
    copy = mf.Density(random_state=0).fit(pd.DataFrame({"miles": miles, "x": rng.normal(size=600)})).sample(500)
    assert copy["miles"].isin(miles).mean() > 0.9


def test_given_columns_stay_and_steer_the_rest(model):
    copy = model.sample(3000, 0, given={"job": ["clerk", "driver", "freelance"], "weight": 80.123456}, holes=True)
    assert (copy["job"].value_counts() == 1000).all()
    assert (copy["weight"] == 80.123456).all()
    assert_allclose(np.log(copy["salary"]).groupby(copy["job"], observed=True).median()[:2], [10, 10.5], atol=0.15)
    assert list(model.sample(given=pd.DataFrame({"grade": [4, 1]}))["grade"]) == [4, 1]
    for series in (pd.Series([4, 1], name="grade"), pl.Series("grade", [4, 1])):
        assert list(model.sample(given=series)["grade"]) == [4, 1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"job": "pilot"}, "cannot have in column 0 .'job'"),
        ({"salary": [3e4, 30_000.5]}, "row 1"),
        ({"pay": 1}, "pay"),
        ({"job": []}, "no rows"),
        (dd.from_dict({"grade": [1]}, 1), "in memory"),
        ([1, 2], "must name some columns"),
    ],
)
def test_impossible_given_values_are_refused(model, given, message):
    with pytest.raises(ValueError, match=message):
        model.sample(5, given=given)


@pytest.mark.parametrize("columns", [["job", "salary", "weight", "grade"], ["weight"]])
def test_a_number_that_one_row_has_is_neither_stored_nor_drawn(table, columns, tmp_path):
    model = mf.Density(random_state=0).fit(table[columns][:400]).model_
    model.save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as file:
        header, numbers = file["header"].tobytes(), np.concatenate([file[x].ravel() for x in file if x != "header"])
    copy = model.sample(20_000, 0)
    for name in set(columns) & set(SECRETS):
        assert not (numbers == SECRETS[name]).any()
        assert (copy[name] == SECRETS[name]).sum() <= 2  # as it would be 50 times, if its row were
    assert not any(text in header for text in (b"987653", b"173.4567"))


def stored_numbers(model, path):
    model.save(path)
    with np.load(path) as file:
        return np.concatenate([file[name].ravel() for name in file if name != "header"])


def test_a_sharp_edge_stores_no_value_of_a_row(tmp_path):
    X = np.random.default_rng(0).uniform(1, 8, (300, 2))
    model = mf.Mixture(n_components=1).fit(X).model_
    assert model.blocks[0].transform.edges
    assert not np.isin(X, stored_numbers(model, tmp_path / "model.npz")).any()


@pytest.mark.parametrize("lone", [[4321], [4321.77], [812.5, 812.5], [812, 812], [98_765, 123_457]])
def test_a_value_or_two_among_zeros_are_blurred(lone, tmp_path):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=200), "claim": np.pad(lone, (0, 200 - len(lone)))})
    model = mf.Density(random_state=0).fit(table).model_
    claims = model.sample(20_000, 0)["claim"].loc[lambda x: x != 0]
    assert 0.5 < len(claims) / (100 * len(lone)) < 2
    assert (abs(claims.to_numpy()[:, None] / lone - 1).min(axis=1) < 0.01).mean() < 0.2
    assert not np.isin(lone, stored_numbers(model, tmp_path / "model.npz")).any()


def is_stored(values, model, path):
    """Whether the model's pickle has one of the values, or its file has one to the cent."""
    in_file = abs(stored_numbers(model, path)[:, None] - values) < 0.005
    return in_file.any() or any(value.tobytes() in pickle.dumps(model) for value in values)


@pytest.mark.parametrize("rest", [0, np.nan])
@pytest.mark.parametrize("seed", range(8))
def test_two_bonuses_are_in_no_file_or_pickle(seed, rest, tmp_path):
    rng = np.random.default_rng(seed)
    bonuses = rng.uniform(10_000, 99_000, 2).round(2 * (seed % 2))
    table = pd.DataFrame({"age": rng.integers(20, 66, 300), "bonus": np.r_[bonuses, [rest] * 298]})
    estimator = mf.Density(random_state=seed) if seed < 6 else mf.Mixture(random_state=seed)
    model = estimator.fit(table).model_
    assert not is_stored(bonuses, model, tmp_path / "model.npz")
    assert model.logpdf(table[:2]).min() > -40  # they are still likely values


@pytest.mark.parametrize("rest", [0, np.nan])
def test_lone_values_are_hidden_alike_in_any_container_and_stay_within_bounds(rest):
    table = pd.DataFrame({"x": np.arange(100_000) % 7.5, "bonus": rest}).astype(float)
    table.loc[[5, 77_777], "bonus"] = 41_234.56, 99_999.99
    local, spread = (as_rows(each, None, lambda *_: TYPES) for each in (table, dd.from_pandas(table, 3)))
    assert table["bonus"].min() <= local.columns.low[1] < local.columns.high[1] < 99_999
    hidden = [rows.sum(lambda X, w: X[X[:, 1] > 0, 1].tolist()) for rows in (local, spread)]
    assert hidden[0] == hidden[1] == pytest.approx([41_234.56, 99_999.99], rel=0.4)
    assert not np.isin(hidden[0], table["bonus"]).any()


def test_a_lone_value_outside_its_bounds_is_refused_as_it_was_given():
    X = np.c_[np.arange(200) / 3, np.r_[np.zeros(199), 100.5]]
    with pytest.raises(ValueError, match=r"100\.5 at row 199"):
        mf.Mixture(bounds={1: (0, 100)}).fit(X)


@pytest.mark.parametrize("types", [None, {"bonus": "integer"}])
def test_two_round_bonuses_set_no_step(types):
    table = pd.DataFrame({"x": np.arange(200) / 3, "bonus": np.pad([20_000, 50_000], (0, 198))})
    drawn = mf.Density(types=types, random_state=0).fit(table).sample(20_000)["bonus"]
    assert drawn.dtype == np.int64
    assert drawn.isin([20_000, 50_000]).sum() <= 2


def test_a_count_of_three_makes_a_value_shared_and_a_relative_weight_does_not():
    X = np.c_[np.arange(200) / 3, np.r_[812.5, np.zeros(199)]]
    for weight, is_kept in [(3, True), (2, False), (30.5, False)]:
        assert (as_rows(X, np.r_[weight, np.ones(199)], lambda *_: TYPES).X[0, 1] == 812.5) == is_kept


@pytest.mark.parametrize("family", [None, "auto", "student", "neural"])
def test_a_pickle_holds_no_lowest_or_highest_value(family, tmp_path):
    X = np.random.default_rng(0).normal(0, 1000, (300, 2))
    estimator = mf.Mixture(family, 1, random_state=0) if family else mf.Density(random_state=0)
    assert not is_stored(np.r_[X.min(axis=0), X.max(axis=0)], estimator.fit(X).model_, tmp_path / "model.npz")


@pytest.mark.parametrize("scale", [[0, 1], [1, 2, 3, 4, 5], [0.5, 1.5]])
def test_a_stray_code_does_not_blur_a_short_scale(scale):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=300), "answer": np.r_[999, rng.choice(scale, 299)]})
    answers = mf.Density(random_state=0).fit(table).sample(10_000)["answer"]
    assert answers.isin(scale).mean() > 0.99
    assert (answers == 999).sum() <= 3


def test_a_lone_value_that_the_sample_lacks_is_no_level():
    X = np.tile(np.arange(1.0, 5), 100_000)[:, None]
    X[77] = 4321
    [column] = mf.Mixture(n_components=1).fit(X).model_.schema
    assert (column.levels, column.atoms) == ((), (1, 2, 3, 4))


def test_no_component_rests_on_two_rows():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(size=(300, 2)), [[40, 40], [40.01, 40.02]]]
    assert (mf.Density(random_state=0).fit(X).model_.sample(20_000, 0).min(axis=1) > 35).sum() < 10  # and not 130


@pytest.mark.parametrize("seed", range(8))
def test_strays_that_did_not_train_a_component_do_not_count_for_it(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(150, 2))
    X[:5] = [60, 80] + 15 * rng.normal(size=(5, 2))
    means = mf.Density(random_state=seed).fit(X).model_.component_moments()[0]
    assert np.linalg.norm(means[:, None] - X[:5], axis=2).min() > 0.05


def test_a_heavy_survey_weight_gives_its_row_no_component():
    rng = np.random.default_rng(0)
    X, w = np.r_[rng.normal(size=(398, 2)), [[25.1, 60.4], [-25.1, 30.4]]], np.r_[rng.uniform(500, 3000, 398), 9e3, 9e3]
    drawn = mf.Density(random_state=0).fit(X, sample_weight=w).sample(20_000)
    assert (abs(drawn - X[398]).max(axis=1) < 2).sum() < 10  # and not 250


def is_centred_on(model, column, value, within):
    pairs = [(block.transform, block.integrals.frame.centres) for block in model.blocks]
    centres = np.vstack([transform.inverse(own) if transform else own for transform, own in pairs])
    return (abs(centres[:, column] - value) < within).any()


@pytest.mark.parametrize("seed", range(12))
def test_a_lone_row_is_no_components_mean_whatever_the_seed(table, seed):
    model = mf.Density(random_state=seed).fit(table[["job", "salary", "weight", "grade"]][:400]).model_
    assert not is_centred_on(model, 2, SECRETS["weight"], 10)


@pytest.mark.parametrize("budget", [None, 0])
@pytest.mark.parametrize("family", ["gaussian", "student"])
@pytest.mark.parametrize("far", [1, 2])
def test_a_row_or_two_get_no_component_of_a_fixed_number(family, far, budget):
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(60, 2))
        X[:far] += 50
        density = mf.Density(candidates=[mf.Mixture(family, 2)], time_budget=budget, random_state=seed).fit(X)
        assert not is_centred_on(density.model_, 0, 50, 10)


def test_a_fit_that_breaks_down_on_all_the_rows_keeps_no_component_on_one(monkeypatch):
    def improve(problem, optimizer, model, rng, steps):
        if problem.rows.n == len(X):
            raise mf.api.Breakdown("It collapsed.")
        return loop.improve(problem, optimizer, model, rng, steps)

    monkeypatch.setattr(candidates, "improve", improve)
    X = np.r_[np.random.default_rng(0).normal(size=(60, 2)), [[50, 50]]]
    assert not is_centred_on(mf.Density(candidates=[mf.Mixture("gaussian", 2)], random_state=0).fit(X).model_, 0, 50, 9)


@pytest.mark.parametrize("seed", range(5))
def test_if_every_component_rests_on_two_rows_one_takes_them_all(seed):
    X = np.random.default_rng(seed).normal(size=(6, 2)) + 50 * np.eye(3, 2).repeat(2, axis=0)
    model = mf.Density(candidates=[mf.Mixture("gaussian", 3)], random_state=seed).fit(X).model_
    assert not is_centred_on(model, 0, 50, 5)


@pytest.mark.parametrize(("n", "seeds"), [(400, 10), (40_000, 1)])
def test_a_heavy_row_among_a_few_light_ones_is_no_components_mean(n, seeds):
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        X, w = rng.normal(size=(n, 2)), rng.uniform(1, 2, n)
        X[:6] += 30
        w[:6] = 20.5, *[0.1] * 5
        density = mf.Density(candidates=[mf.Mixture("gaussian", 2)], random_state=seed).fit(X, sample_weight=w)
        assert not is_centred_on(density.model_, 0, X[0, 0], 1)


@pytest.mark.parametrize("rest", [np.nan, 0])
@pytest.mark.parametrize("cells", [1, 2])
def test_a_group_is_not_centred_on_the_only_cells_that_it_has_in_a_column(cells, rest):
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(200, 2)) + np.array([0, 5])
        X[:30, 0] += 30
        X[cells:30, 1] = X[150:, 1] = rest
        X[:cells, 1] += 4
        pool = [mf.Mixture(mf.Auto(mf.Gaussian("diag")), 2)]
        model = mf.Density(candidates=pool, random_state=seed).fit(X).model_
        assert not is_centred_on(model, 1, X[:cells, 1].mean(), 1e-3)
        assert is_centred_on(model, 0, 30, 1)


def test_each_measure_finds_its_own_kind_of_fault():
    table, fresh, held_out = (staff(600, seed) for seed in range(3))
    good = mf.compare(table, fresh, held_out)
    assert_allclose([good.auc, good.nearness, *good.repeated], [0.5, 0.5, 0, 0], atol=0.06)
    assert_allclose(*np.mean([each[1:] for each in good.pairs], axis=0), rtol=0.2)

    shifted = mf.compare(table, fresh.assign(weight=fresh["weight"] + 10), held_out)
    assert shifted.columns[0].columns == ("weight",)
    assert shifted.auc > 0.7
    shuffled = mf.compare(table, fresh.assign(bonus=fresh["bonus"].to_numpy()[::-1]))
    assert shuffled.pairs[0].columns == ("salary", "bonus")
    assert shuffled.columns[0].distance < 2 * shuffled.columns[0].chance
    copied = mf.compare(table, table.sample(frac=1, random_state=0))
    assert (copied.nearness, copied.repeated) == (1, (1, 0))
    assert "100.0% of the copy's rows" in str(copied)


@pytest.mark.parametrize("d", [1, 2])
def test_fresh_rows_of_few_columns_are_not_taken_for_copying(d):
    table, fresh = np.random.default_rng(0).gamma(2, size=(2, 1000, d))
    assert abs(mf.compare(table, fresh).nearness - 0.5) < 0.04


def test_only_equal_rows_are_repeated():
    rng = np.random.default_rng(0)
    table, copy = (pd.DataFrame(rng.integers(100, size=(1000, 2))).add_prefix("x").map("z{}".format) for _ in range(2))
    shares = len(copy.merge(table.drop_duplicates())) / 1000, table.duplicated(keep=False).mean()
    assert_allclose(mf.compare(table, copy).repeated, shares)
    numbers = rng.normal(size=(50, 1))
    assert mf.compare(numbers, numbers + 100).repeated == (0, 0)


def test_a_comparison_is_drawn_and_needs_rows():
    table = staff(60, 0)[["job"]]
    axes = mf.plots.comparison(mf.compare(table, staff(60, 1)[["job"]]))
    assert [label.get_text() for label in axes[0, 0].get_yticklabels()] == ["job"]
    mf.plots.pyplot().close(axes[0, 0].figure)
    with pytest.raises(ValueError, match="at least 10 rows; got 60, 3"):
        mf.compare(table, table[:3])
    with pytest.raises(ValueError, match="in memory"):
        mf.compare(dd.from_pandas(table, 2), table)


def test_a_wide_tables_edges_are_judged_on_few_columns_beside_a_forest_too(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(1, 8, (300, 20))).add_prefix("x").assign(a=rng.choice(list("pq"), 300))
    table["b"] = np.where(rng.random(300) < 0.9, table.a, "r")
    widths, logpdf = [], FiniteMixture.logpdf
    monkeypatch.setattr(FiniteMixture, "logpdf", lambda self, X: widths.append(self.d) or logpdf(self, X))
    model = mf.Mixture(mf.Auto(categories=mf.Categorical(tree=True)), 1).fit(table).model_
    assert widths.count(RELATED) >= 20 > widths.count(22)
    assert (model.sample(5000, 0).filter(like="x") > 0.9).mean(axis=None) > 0.99
