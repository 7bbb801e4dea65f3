"""A condition on a level that the model does not have is never ignored in silence."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mixframe as mf


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    table = {
        "species": rng.choice(["Adelie", "Gentoo"], 200),
        "shop": rng.choice(["branch 101", "branch 102"], 200),
        "year": rng.choice([2007, 2008], 200),
        "mass": rng.normal(size=200),
    }
    return mf.Mixture(n_components=1).fit(table).model_


@pytest.mark.parametrize("spelling", ["gentoo", " Gentoo", "GENTOO", "Gento", "Gentoos"])
def test_a_near_miss_is_refused_with_the_level_that_was_meant(model, spelling):
    with pytest.raises(ValueError, match="If you meant 'Gentoo'"):
        model.condition(["year", "species"], {"species": ["Adelie", None, spelling], "year": [2007] * 3})


@pytest.mark.parametrize(("column", "value"), [("species", "Emperor"), ("shop", "branch 103"), ("year", 2010)])
def test_any_other_unknown_level_is_warned_of_and_taken_for_missing(model, column, value):
    with pytest.warns(UserWarning, match=f"never saw '?{value}.* in '{column}'"):
        answer = model.condition(column, [value]).mean()[0, -1]
    assert_allclose(answer, model.mean()[-1])
