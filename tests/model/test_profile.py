"""What each component is like."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import mixframe as mf


@pytest.fixture(scope="module")
def table():
    """Two groups that `far` parts perfectly."""
    rng, n = np.random.default_rng(0), 2000
    second = np.arange(n) % 4 == 0
    return pd.DataFrame(
        {
            "noise": rng.normal(size=n),
            "colour": np.where(rng.random(n) < np.where(second, 0.9, 0.2), "red", rng.choice(["blue", "green"], n)),
            "spent": np.where(rng.random(n) < np.where(second, 0.1, 0.6), 0, rng.normal(50 + 20 * second, 5)),
            "far": rng.normal(30 * second),
            "day": pd.Timestamp("2020-06-01") + pd.to_timedelta(rng.normal(0, 30, n).round(), "D"),
            "same": 7,
        }
    )


@pytest.fixture(scope="module")
def fit(table):
    return mf.Mixture(n_components=2, random_state=0).fit(table)


def test_the_figures_are_those_of_each_group_and_of_the_table(table, fit):
    records = pd.DataFrame(fit.profile().records()).fillna({"column": "", "level": ""})
    records = records.set_index(["component", "column", "statistic", "level"])
    for k, field, rows in [
        *((k, "value", rows) for k, rows in table.groupby(fit.predict(table))),
        (0, "overall", table),
    ]:
        spent = rows.spent[rows.spent > 0]
        expected = {
            ("", "weight", ""): len(rows) / len(table),
            ("far", "mean", ""): rows.far.mean(),
            ("far", "sd", ""): rows.far.std(),
            ("colour", "probability", "red"): (rows.colour == "red").mean(),
            ("spent", "probability", 0): 1 - len(spent) / len(rows),
            ("spent", "other mean", ""): spent.mean(),
            ("spent", "other sd", ""): spent.std(),
            ("spent", "mean", ""): rows.spent.mean(),
            ("spent", "sd", ""): rows.spent.std(),
        }
        assert_allclose([records[field][k, *key] for key in expected], list(expected.values()), 0.02, 0.01)


def test_the_most_telling_columns_come_first_and_a_constant_one_never(fit):
    profile = fit.profile()
    assert list(profile.information)[:3] == ["far", "spent", "colour"]
    assert [line.split()[0] for line in str(profile).splitlines()[:3]] == ["component", "share", "far"]
    assert "same" not in str(profile)
    assert "2020-0" in str(profile)


def test_information_is_the_share_of_the_components_entropy_that_a_column_removes():
    weights, gaps, x = np.array([0.3, 0.7]), [2, 0, 1], np.linspace(-9, 11, 2001)
    model = mf.Model.build(mf.Gaussian("diag"), weights, means=[[0, 0, 0], gaps], covariances=np.ones((2, 3)))
    densities = [weights @ stats.norm.pdf(x, [[0], [gap]]) for gap in gaps]
    expected = [(np.trapezoid(special.entr(p), x) - stats.norm.entropy()) / stats.entropy(weights) for p in densities]
    assert_allclose(model.profile().scores, expected, atol=0.02)


def test_many_levels_and_many_components_still_fit_a_screen():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=900) + 9 * (np.arange(900) % 12), "letter": rng.choice(list("abcdefghij"), 900)}
    profile = mf.Mixture(n_components=12, random_state=0).fit(table).profile()
    assert max(map(len, str(profile).splitlines())) <= 120
    assert "and 4 more" in str(profile)
    assert len(profile.records()) == 12 * (1 + 2 + 10)


def test_a_heaped_column_shows_its_whole_mean_and_records_name_both():
    rng = np.random.default_rng(0)
    x = rng.normal(45, 10, 3000)
    x = np.where((rng.random(3000) < 0.2) & (x < 45), x.round(-1), x.round(1))
    mixture = mf.Mixture(n_components=1).fit(x[:, None])
    assert mixture.model_.schema[0].atoms
    figures = {record["statistic"]: record["value"] for record in mixture.profile().records()}
    assert figures["mean"] == pytest.approx(x.mean(), rel=0.01)
    assert figures["sd"] == pytest.approx(x.std(), rel=0.02)
    assert figures["other mean"] == pytest.approx(x[~np.isin(x, mixture.model_.schema[0].atoms)].mean(), rel=0.01)
    assert "other" not in str(mixture.profile())


@pytest.mark.parametrize("prior", [0, 1])
def test_printed_tables_end_with_a_note_only_if_a_family_has_a_prior(table, prior, tmp_path):
    family = mf.Product(mf.Gaussian(prior=0), mf.Categorical(prior=prior))
    mf.Mixture(family, 1).fit(table[["far", "colour"]][:100]).model_.save(tmp_path / "model.npz")
    model = mf.load(tmp_path / "model.npz")
    for text in (model.summary(), str(model.profile())):
        assert ("prior" in text.splitlines()[-1]) == bool(prior)
