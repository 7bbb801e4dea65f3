"""The gamma, beta and von Mises families. `test_testing.py` puts each through the family kit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf

RNG = np.random.default_rng(0)
SECOND = np.arange(300) % 3 == 0
HOURS = RNG.normal(12 * SECOND, 1.2) % 24  # two thirds of them lie around midnight
TABLE = {"hour": HOURS, "size": RNG.gamma(5, 1 + 4 * SECOND), "share": RNG.beta(2 + 10 * SECOND, 6)}


def fitted(family, x, count=1, **settings):
    return mf.Mixture(family, count, random_state=0, **settings).fit(x if isinstance(x, dict) else np.c_[x])


@pytest.mark.parametrize("shape", [0.1, 3, 2000])
def test_without_a_prior_the_fits_are_scipys(shape):
    for family, law, held in [
        (mf.Gamma, stats.gamma(shape, scale=7), {"floc": 0}),
        (mf.Beta, stats.beta(shape, 3), {"floc": 0, "fscale": 1}),
        (mf.VonMises, stats.vonmises(shape, 3), {"fscale": 1}),
    ]:
        x = law.rvs(200, random_state=0)
        known = law.dist.logpdf(x, *law.dist.fit(x, **held))
        assert_allclose(fitted(family(prior=0), x).score_samples(np.c_[x]), known, atol=1e-5)


def test_a_product_with_missing_cells_finds_the_groups_and_is_saved(tmp_path):
    table = TABLE | {"size": np.where(np.arange(300) % 7, TABLE["size"], np.nan)}
    fit = fitted(mf.Product((mf.VonMises(24), "hour"), ("gamma", "size"), ("beta", "share")), table, 2)
    assert (fit.predict(table) == fit.weights_.argmin()).tolist() == SECOND.tolist()
    fit.model_.save(tmp_path / "model.npz")
    assert_allclose(mf.load(tmp_path / "model.npz").logpdf(table), fit.score_samples(table))


@pytest.mark.parametrize(("family", "name"), [(mf.VonMises(24), "hour"), ("beta", "share")])
def test_the_search_finds_two_groups(family, name):
    assert len(mf.Mixture(family, random_state=0).fit({name: TABLE[name]}).weights_) == 2


def test_rounded_values_win_no_spikes():
    x = np.random.default_rng(0).gamma(30, 0.25, 2000).round()
    assert fitted("gamma", x, 6).covariances_.min() > 0.2


def test_the_prior_widens_a_component_of_two_rows():
    x = np.r_[np.random.default_rng(0).gamma(20, size=200), 900, 900.01]
    assert fitted("gamma", x, 2).model_.blocks[0].params["shapes"].max() < 1000


@pytest.mark.parametrize(("period", "origin"), [(24, 0), (360, -180)])
def test_angles_follow_their_units_and_the_tables_own_turn(period, origin):
    x = (HOURS * period / 24 - origin) % period + origin
    model, hours = fitted(mf.VonMises(period, prior=0), x, 2).model_, fitted(mf.VonMises(24, prior=0), HOURS, 2).model_
    assert_allclose(model.pdf(x + 3 * period) * period, hours.pdf(HOURS) * 24, rtol=1e-3)
    assert model.pdf(np.linspace(0, period, 200, endpoint=False)).mean() * period == pytest.approx(1)
    draws = model.sample(500, 0)
    assert origin <= draws.min() < draws.max() <= origin + period


def test_means_and_their_errors_go_around_the_circle():
    x = HOURS[~SECOND] - stats.circmean(HOURS[~SECOND], 24)
    fit = fitted(mf.VonMises(24), x := (x + 0.01) % 24)
    assert fit.means_[0, 0] == pytest.approx(0.01)
    assert fit.covariances_[0, 0, 0] ** 0.5 == pytest.approx(stats.circstd(x, 24), rel=0.01)
    result = mf.bootstrap(fit, np.c_[x], 40, random_state=0)
    assert result.standard_error("means")[0, 0] == pytest.approx(1.2 / 200**0.5, rel=0.3)
    assert result.interval("means")[0, 0, 0] < 0


def test_components_on_either_side_of_midnight_do_not_average_to_noon():
    model = mf.Model.build(mf.VonMises(24), [0.5, 0.5], means=[[21], [1]], concentrations=[[9], [9]])
    assert model.profile().overall.means[0, 0] == pytest.approx(23)
    assert model.impute(np.array([[np.nan]]))[0, 0] == pytest.approx(23)


def test_zeros_are_atoms_under_auto():
    x = np.where(SECOND, 0, TABLE["size"])
    model = fitted(mf.Auto(numbers="gamma"), x).model_
    assert model.pdf([0])[0] == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize(
    ("family", "x", "words"),
    [
        ("gamma", [0, 1.5, 2], "'x'.*atoms"),
        ("gamma", [-1, 1.5, 2], "'x'.*another family"),
        ("beta", [0.2, 0.5, 1], "'x'.*atoms"),
        ("beta", [20, 50, 70], "'x'.*rescale"),
        (mf.Auto(numbers=mf.VonMises(360)), 10 * np.rint(1.5 * HOURS), "'x'.*\"real\""),
    ],
)
def test_a_column_that_does_not_suit_is_refused_with_a_remedy(family, x, words):
    with pytest.raises(ValueError, match=words):
        fitted(family, {"x": np.array(x)})
