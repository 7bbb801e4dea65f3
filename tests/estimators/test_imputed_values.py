"""Imputed values that a table's owner would accept."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import mixframe as mf


def test_a_code_takes_no_part_in_a_mean_unless_it_is_likelier_than_not():
    rng = np.random.default_rng(0)
    asked = rng.random(1000) < 0.7
    age = np.where(rng.random(1000) < np.where(asked, 0.1, 0.9), -999, rng.normal(45, 10, 1000).round())
    model = mf.Density(random_state=0).fit({"asked": asked, "age": age}).model_
    assert_allclose(model.impute({"asked": [True, False], "age": [np.nan] * 2})["age"], [45, -999], atol=2)


def test_levels_that_are_quantities_give_a_middle_one_and_labels_the_likeliest():
    years = np.repeat([2003.0, 2004, 2005, 2006, 2007], [60, 50, 50, 50, 50])[:, None]
    assert mf.Mixture(n_components=1).fit(years).model_.impute([[np.nan]]) == 2005
    assert mf.Mixture(n_components=1, types="category").fit(years).model_.impute([[np.nan]]) == 2003


def test_an_amount_is_not_filled_below_zero():
    rng = np.random.default_rng(0)
    awake = rng.uniform(4, 23.5, 300)
    model = (
        mf.Density(random_state=0).fit({"awake": awake, "dreams": (24 - awake) / 4 * rng.uniform(0.9, 1.1, 300)}).model_
    )
    assert model.impute({"awake": [40.0], "dreams": [np.nan]})["dreams"][0] >= 0


def test_a_mistyped_cell_steers_neither_its_own_row_nor_others():
    rng = np.random.default_rng(0)
    size, depth = rng.uniform(4, 8, 1000), rng.normal(60, 1.5, 1000)
    sides = {name: size + rng.normal(0, 0.02, 1000) for name in "xy"}
    table = pd.DataFrame(sides | {"z": size * depth / 100 + rng.normal(0, 0.005, 1000), "depth": depth})
    holed = table.mask(rng.random(table.shape) < [0, 0, 0.2, 0.2])
    holed.loc[0, ["z", "depth"]], holed.loc[1, ["z", "depth"]] = (table["z"][0] / 3, np.nan), (np.nan, 40)
    errors = abs(mf.Imputer(random_state=0).fit_transform(holed)["depth"] - depth).drop(1)
    assert errors.max() < 6


def test_whole_numbers_with_a_sharp_peak_have_probabilities_that_sum_to_one():
    rng = np.random.default_rng(0)
    cells = np.r_[rng.normal(100, 0.6, 380).round(), rng.integers(80, 120, 20)]
    assert_allclose(
        mf.Density(random_state=0).fit(cells[:, None]).model_.pdf(np.arange(-400.0, 600)).sum(), 1, atol=3e-3
    )
