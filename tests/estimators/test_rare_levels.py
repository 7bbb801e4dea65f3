"""A level that one or two rows have says nothing of the rest of its row, and a column of such levels is no category."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixframe as mf

COMMON = ["clerk", "driver", "nurse"]


def staff(rare, seed=0):
    """The first rows have jobs of their own, and the first two a rare grade."""
    rng = np.random.default_rng(seed)
    job = np.r_[[f"keeper {i}" for i in range(rare)], rng.choice(COMMON, 400 - rare)]
    grade = np.r_[5, 5, rng.integers(1, 5, 398)]
    pay = rng.normal(30 + 10 * (job == "nurse") + 3 * grade, 2)
    return pd.DataFrame({"job": job, "grade": grade, "illness": rng.choice(list("abcde"), 400), "pay": pay})


@pytest.fixture(scope="module", params=[(mf.Density, 1), (mf.Density, 80), (mf.Mixture, 80)], ids=str)
def fitted(request, tmp_path_factory):
    estimator, rare = request.param
    path, table = tmp_path_factory.mktemp("rare") / "model.npz", staff(rare)
    estimator(random_state=0).fit(table).model_.save(path)
    return mf.load(path), table, rare


def test_a_rare_level_gives_the_answers_of_at_least_three_rows(fitted):
    model, table, rare = fitted
    jobs = [*table["job"][:rare], *[table["job"][rare:].value_counts().idxmin()] * (rare < 3)]
    for column, values in (("job", jobs), ("grade", [5, 4])):
        given = model.condition(column, values)
        for answers in (given.probabilities("illness"), given.mean()[:, -1]):
            assert_allclose(answers, np.broadcast_to(answers[0], answers.shape))


def test_pooled_levels_keep_their_probabilities_in_scores_answers_and_draws(fitted):
    model, table, _ = fitted
    draws = model.sample(20_000, rng=0)
    filled = model.impute(pd.concat([table] * 50).assign(job=None, grade=None), draw=True, rng=0)
    for name in ("job", "grade"):
        shares = table[name].value_counts(normalize=True).sort_index()
        chances = model.marginal(name).pdf({name: shares.index})
        assert_allclose(chances.sum(), 1)
        assert_allclose(chances, shares, rtol=0.25)
        assert_allclose(model.weights @ model.level_probabilities(name), chances)
        for each in (draws, filled):
            assert_allclose(each[name].value_counts(normalize=True)[shares.index], chances, rtol=0.05, atol=0.0015)


@pytest.mark.parametrize("copies", [3, np.random.default_rng(0).integers(1, 8, 400)], ids=["stacked", "weighted"])
def test_copies_of_a_row_do_not_make_its_level_common(copies):
    table, w = (pd.concat([staff(20)] * 3), None) if np.isscalar(copies) else (staff(20), copies)
    pools = mf.Mixture(n_components=1).fit(table, sample_weight=w).model_.schema["job"].pools
    assert len(set(pools)) == len(COMMON) + 1


def test_a_one_hot_group_with_rare_members_still_has_one_hot_column():
    model = mf.Mixture(n_components=2, random_state=0).fit(pd.get_dummies(staff(20), columns=["job"])).model_
    assert (model.sample(2000, rng=0).filter(like="job").sum(axis=1) != 1).mean() < 0.005


def test_a_given_schema_keeps_its_pools_so_that_models_combine():
    first = mf.Mixture(n_components=2, random_state=0).fit(table := staff(20)).model_
    second = mf.Mixture(n_components=1, types=first.schema).fit(table[5:]).partial_fit(table[:50]).model_
    assert_allclose(
        mf.Model.combine([first, second], [0.5, 0.5]).pdf(table), (first.pdf(table) + second.pdf(table)) / 2
    )


def test_a_rare_level_can_be_given_and_a_stream_goes_on_from_a_fit_that_pooled_it():
    mixture = mf.Mixture(n_components=2, random_state=0).fit(staff(20))
    assert (mixture.model_.sample(5, rng=0, given={"job": "keeper 3"})["job"] == "keeper 3").all()
    later = staff(0, seed=1).replace({"clerk": "keeper 3", "driver": "cook"})
    assert mixture.partial_fit(later).model_.marginal("job").pdf(["keeper 3"]) > 0.1


@pytest.mark.parametrize(
    ("name", "distinct", "n", "is_kept"),
    [
        ("email", 2500, 1000, False),
        ("town", 100, 1000, True),
        ("order_id", 100, 1000, False),
        ("shop_id", 20, 1000, True),
        ("town", 12_000, 100_000, True),  # whose levels are mostly rare in a sample
        ("email", 150_000, 100_000, False),  # past the limit on levels
    ],
)
@pytest.mark.filterwarnings("ignore:Left out")
def test_free_text_and_keys_are_left_out(name, distinct, n, is_kept):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: np.char.add("k", rng.integers(0, distinct, n).astype(str)), "x": rng.normal(size=n)})
    assert (name in mf.Mixture(n_components=1).fit(table).model_.columns) == is_kept
