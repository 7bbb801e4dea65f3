"""Warps and bounds: exact Jacobians, a mass of one, and nothing outside."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import mixframe as mf
from mixframe.transforms.warp import Warp

INF = np.inf
BOXES = {"free": (-INF, INF), "above": (2, INF), "below": (-INF, 5), "between": (2, 5)}
LAWS = {"free": stats.lognorm(0.6), "above": stats.gamma(1.5, 2), "below": stats.weibull_max(1.3, 5)}
LAWS["between"] = stats.beta(1, 2, 2, 3)
each_box = pytest.mark.parametrize("box", BOXES)
each_door = pytest.mark.parametrize("kind", [mf.Mixture, mf.Density])


def warp_of(box, bent):
    """Each of its straight and curved pieces lies within a few units of zero."""
    fields = (*BOXES[box], 0.01, 0.7, 2.5, *((0.3, 0.5, -2, 3) if bent else (0, 1, 0, 0)))
    return Warp(*np.array(fields, dtype=float)[:, None]).checked(1)


def sample(box, n=400, seed=0):
    return LAWS[box].rvs((n, 1), random_state=seed)


def bounds(box):
    return tuple(None if np.isinf(edge) else edge for edge in BOXES[box])


def cumulative(model, box):
    """The cdf by the trapezoid rule, on points that crowd towards the bounds and reach far into the tails."""
    t = np.linspace(-30, 30, 6001)
    x = {"free": np.sinh(t), "above": 2 + np.exp(t), "below": 5 - np.exp(-t), "between": 2 + 3 * special.expit(t)}[box]
    return x, integrate.cumulative_trapezoid(model.pdf(x), x, initial=0)


@each_box
@pytest.mark.parametrize("bent", [False, True])
def test_a_warp_has_an_inverse_and_the_slope_that_it_reports(box, bent):
    warp, Z = warp_of(box, bent), np.linspace(-3, 3, 201)[:, None]
    X = warp.inverse(Z)
    back, log_slopes = warp.forward(X)
    assert_allclose(back, Z, atol=1e-6)
    assert_allclose(
        np.exp(-log_slopes)[:, None], (warp.inverse(Z + 1e-5) - warp.inverse(Z - 1e-5)) / 2e-5, rtol=1e-4, atol=1e-10
    )


def test_two_bounds_give_the_probit():
    x = np.linspace(2.1, 4.9, 9)[:, None]
    assert_allclose(warp_of("between", False).forward(x)[0], stats.norm.ppf((x - 2) / 3), atol=1e-12)


@each_box
def test_a_hole_passes_through_with_no_slope(box):
    Z, log_slopes = warp_of(box, True).forward(np.array([[np.nan]]))
    assert np.isnan(Z.item())
    assert log_slopes.item() == 0


@each_box
@pytest.mark.parametrize("family", ["gaussian", mf.Warped("gaussian"), mf.Warped("student"), None], ids=repr)
def test_the_mass_is_one_and_the_draws_follow_it(box, family):
    estimator = mf.Mixture(family, 2) if family else mf.Density()
    model = estimator.set_params(bounds=bounds(box), random_state=0).fit(sample(box)).model_
    x, cdf = cumulative(model, box)
    assert cdf[-1] == pytest.approx(1, abs=1e-3)
    fresh, draws = sample(box, 4000, seed=1), model.sample(2000, rng=0)[:, 0]
    assert (LAWS[box].logpdf(fresh[:, 0]) - model.logpdf(fresh)).mean() < 0.1
    assert BOXES[box][0] <= draws.min() <= draws.max() <= BOXES[box][1]
    assert stats.kstest(np.interp(draws, x, cdf), "uniform").pvalue > 1e-3
    assert_allclose(model.cdf(draws[:5]), np.interp(draws[:5], x, cdf), atol=1e-3)
    assert_array_equal(model.support()[:, 0], BOXES[box])


def test_the_mass_is_one_in_two_columns():
    X = np.c_[sample("between"), sample("between") + sample("above", seed=1) - 2]
    model = mf.Mixture(mf.Warped("gaussian"), 2, bounds=[(2, 5), (2, None)], random_state=0).fit(X).model_
    x, y = 2 + 3 * special.expit(np.linspace(-14, 14, 500)), 2 + np.exp(np.linspace(-14, 4, 700))
    grid = np.stack(np.meshgrid(x, y, indexing="ij"), axis=2).reshape(-1, 2)
    assert integrate.trapezoid(integrate.trapezoid(model.pdf(grid).reshape(500, 700), y), x) == pytest.approx(1, 2e-3)


@each_door
@pytest.mark.parametrize("rounded", [False, True])
def test_scores_are_finite_on_the_edge_and_minus_infinity_beyond(kind, rounded):
    X = np.c_[sample("between"), sample("above", seed=1)]
    fitted = kind(bounds=[(2, 5), (2, None)], random_state=0).fit(X.round() if rounded else X)
    assert np.isfinite(fitted.score_samples([[2, 3], [5, 3], [3, 2], [2, 2], [3, 1e30], [2, np.nan]])).all()
    outside = [[np.nextafter(2, 0), 3], [np.nextafter(5, 6), 3], [3, -1e300], [6, np.nan]]
    assert_array_equal(fitted.score_samples(outside), -INF)
    assert_array_equal(fitted.model_.p_values(outside), 0)


def test_a_warp_fits_a_skewed_column_and_leaves_a_normal_one():
    X = np.c_[sample("free", 2000), np.random.default_rng(0).normal(size=2000)]
    fitted = mf.Mixture(mf.Warped(), 1, random_state=0).fit(X)
    truth = LAWS["free"].logpdf(X[:, 0]) + stats.norm.logpdf(X[:, 1])
    assert fitted.score(X) == pytest.approx(truth.mean(), abs=0.02)
    assert fitted.history_[-1] == pytest.approx(fitted.score(X), abs=0.01)
    assert np.diff(fitted.model_.marginal([1]).logpdf(np.arange(-3.0, 4)), 3) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("box", ["above", "between"])
@pytest.mark.parametrize("X", [[[3.0, 4.0]], np.c_[np.linspace(2.5, 4, 12), [4] + [np.nan] * 11]], ids=["row", "cell"])
def test_a_column_of_one_value_is_not_bent(box, X):
    fitted = mf.Mixture(mf.Warped(), 1, bounds=bounds(box), random_state=0).fit(X)
    assert np.isfinite(fitted.score_samples([[3, 4], [4, 3]])).all()


def test_a_few_rows_are_not_warped():
    (block,) = mf.Mixture(mf.Warped(), 1, random_state=0).fit([[1.0], [1.1], [1.3], [3], [90]]).model_.blocks
    assert block.transform.warp is None  # it has only the edge at zero


def test_a_saved_model_keeps_its_warp(tmp_path):
    model = mf.Mixture(mf.Warped("student"), 2, bounds=(2, None), random_state=0).fit(sample("above")).model_
    model.save(tmp_path / "model.npz")
    assert_array_equal(mf.load(tmp_path / "model.npz").logpdf([1.0, 2, 3, 50]), model.logpdf([1.0, 2, 3, 50]))


@each_door
def test_a_cell_outside_is_named_by_row_and_column(kind):
    table = pd.DataFrame(np.abs(np.random.default_rng(0).normal(size=(70_000, 2))), columns=["width", "depth"])
    table.loc[[3, 69_000], "depth"] = -0.5
    with pytest.raises(ValueError, match=r"-0\.5 at row 3, column 1 \('depth'\)"):
        kind(bounds={"depth": (0, None)}).fit(table)
    with pytest.raises(ValueError, match="row 69000, column 1"):
        kind(bounds={1: (0, None)}).fit(table.to_numpy(), sample_weight=np.arange(70_000) > 9)


@pytest.mark.parametrize(
    "given",
    [(1, 0), (0, 0), (0, 1, 2), (np.nan, 9), "up", 0, [(0, 9)] * 3, {2: (0, 9)}, {"x": (0, 9)}, {0: 5}],
    ids=str,
)
def test_bad_bounds_are_refused(given):
    with pytest.raises(ValueError, match="bounds"):
        mf.Density(bounds=given).fit(np.c_[sample("above"), sample("between")])
