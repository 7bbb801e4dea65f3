"""Categories with more levels than a picture has room for."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import mixframe as mf

NAMES = np.array([f"s{i:02}" for i in range(34)])
HEIGHTS = np.random.default_rng(0).permutation(34)


def shops(ordered=False, extra=0):
    """Equally common levels, each with its own height and spread, but for the `extra` rows of level 7."""
    rng, codes = np.random.default_rng(0), np.r_[np.repeat(range(34), 20), [7] * extra].astype(int)
    noise, own = rng.normal(size=(2, len(codes)))
    shop, height = pd.Categorical(NAMES[codes], ordered=ordered), HEIGHTS[codes] + own * (0.5 + codes % 3)
    table = pd.DataFrame({"shop": shop, "noise": noise, "height": height})
    fit = mf.Mixture(mf.Product(mf.Gaussian("diag"), "categorical"), 34, max_iter=50, tol=1, random_state=0)
    return table, fit.fit(table, labels=codes).model_.indicators


def corner(**options):
    table, model = shops(**options)
    return mf.plots.corner(model, table, figure=Figure())


def levels(ax):
    """From left to right."""
    return [text.get_text() for text in sorted(ax.get_xticklabels(), key=lambda text: text.get_position()[0])]


def test_equally_common_levels_are_evenly_spaced_by_the_column_that_they_tell_most_about():
    ax = corner()[2, 0]
    assert ax.get_xlabel() == "shop (12 of 34, evenly spaced by height)"
    heights = HEIGHTS[np.searchsorted(NAMES, levels(ax))]
    assert_allclose(heights, np.arange(0, 34, 3), atol=1)
    x, y = ax.collections[-1].get_offsets().T
    assert_allclose([y[x.round() == place].mean() for place in range(12)], heights, atol=1.5)


def test_ordered_levels_keep_their_order():
    ax = corner(ordered=True)[2, 0]
    assert (ax.get_xlabel(), levels(ax)) == ("shop (12 of 34, evenly spaced)", list(NAMES[::3]))


def test_a_level_that_stands_out_is_among_the_evenly_spaced():
    shown = levels(corner(ordered=True, extra=200)[2, 0])
    assert (shown[0], shown[-1], len(shown), "s07" in shown) == ("s00", "s33", 12, True)


def test_in_a_corner_every_strip_fills_its_slot_and_the_panel_grows():
    axes = corner(ordered=True, extra=200)
    strips = [np.vstack([path.vertices for path in each.get_paths()]) for each in axes[2, 0].collections[:-1]]
    assert_allclose([np.ptp(strip[:, 0]) for strip in strips], [0.92] * 12, atol=0.02)
    assert axes[2, 0].bbox.width == pytest.approx(2 * axes[2, 1].bbox.width)
