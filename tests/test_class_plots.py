"""The pictures of a profile and of a table of models."""

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from support import blobs

matplotlib.use("agg")
X = blobs(150)


@pytest.fixture(autouse=True)
def closed():
    yield
    mf.plots.pyplot().close("all")


def test_a_profile_shows_means_in_the_tables_deviations_with_their_intervals():
    fit = mf.Mixture("gaussian", 3, random_state=0).fit(X)
    errors = mf.bootstrap(fit, X, 9, random_state=0)
    ax, order = mf.plots.profile(errors), errors.profile.order
    means, ends = (((each - X.mean(0)) / X.std(0))[..., order] for each in (fit.means_, errors.interval("means")))
    assert_allclose([line.get_xdata() for line in ax.lines], means, atol=0.02)
    assert_allclose(np.array(ax.collections[1].get_segments())[..., 0], ends[:, 0].T, atol=0.02)


def test_a_table_of_models_has_a_curve_for_each_family_and_rings_the_best():
    table = mf.select(X, range(1, 5), ["EII", "VVV"], random_state=0)
    *curves, ring = mf.plots.selection(table, "aic").lines
    drawn = {(curve.get_label(), k): aic for curve in curves for k, aic in curve.get_xydata()}
    assert drawn == {(record["family"], record["n_components"]): record["aic"] for record in table.records()}
    assert ring.get_xydata()[0, 1] == min(drawn.values())


@pytest.mark.parametrize("plot", [mf.plots.profile, mf.plots.selection])
def test_other_objects_are_refused(plot):
    with pytest.raises(ValueError, match="must be"):
        plot(X)
