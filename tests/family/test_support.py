"""A family of three methods beside atoms, and beside rows that it cannot have."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf
from mixframe import api

pytestmark = pytest.mark.usefixtures("scratch_registry")


@dataclass(frozen=True)
class Gamma(api.Family):
    name = "outside_gamma"
    bounded = True

    def parameters(self, d):
        return {"shapes": api.Positive((d,)), "means": api.Positive((d,))}

    def support(self, params):
        return np.stack([0 * params["means"], np.inf * params["means"]], axis=1)

    def init(self, X, R, rng):
        assert not np.isnan(X).any()
        means, squares = ((R / R.sum(axis=0)).T @ X**power for power in (1, 2))
        return {"shapes": means**2 / np.maximum(squares - means**2, 1e-6 * means**2), "means": means}

    def log_density(self, params, X):
        assert not np.isnan(X).any()
        return stats.gamma.logpdf(X[:, None], params["shapes"], scale=params["means"] / params["shapes"]).sum(axis=2)


@dataclass(frozen=True)
class Exponential(api.Family):
    """Its M-step divides by the counts, which must be those of the rows that have its cells."""

    name = "outside_exponential"
    bounded = True
    support = Gamma.support

    def parameters(self, d):
        return {"means": api.Positive((d,))}

    def init(self, X, R, rng):
        return self.update(None, R.sum(axis=0), R.T @ X)

    def log_density(self, params, X):
        return stats.expon.logpdf(X[:, None], scale=params["means"]).sum(axis=2)

    def statistics(self, params, X, R):
        return R.T @ X

    def update(self, params, counts, statistics):
        return {"means": (statistics + 1e-9) / (counts[:, None] + 1e-9)}


def accounts(n=800):
    rng = np.random.default_rng(0)
    debt, savings = (rng.gamma(4, scale, n) * (rng.random(n) < share) for scale, share in [(50, 0.4), (10, 0.7)])
    return pd.DataFrame(
        {"plan": rng.choice(["a", "b"], n), "debt": debt, "age": rng.gamma(9, 4, n), "savings": savings}
    )


@pytest.mark.parametrize("family", [Gamma, Exponential])
def test_a_family_sees_only_the_values_that_are_at_no_atom(family, tmp_path):
    table = accounts()
    model = mf.Mixture(mf.Auto(numbers=mf.register(family)()), 1, random_state=0).fit(table).model_
    means = [value.item() for name, value in model.blocks[0].params.items() if name.endswith("means")]
    assert_allclose(means, table[["age", "debt", "savings"]].replace(0, np.nan).mean(), rtol=0.01)
    assert_allclose(model.marginal("debt").pdf([0]), (table["debt"] == 0).mean(), atol=0.002)
    model.save(tmp_path / "model.npz")
    assert_allclose(mf.load(tmp_path / "model.npz").logpdf(table), model.logpdf(table))


def test_components_may_differ_in_whether_they_have_any_such_values():
    table = accounts().assign(debt=lambda t: t["debt"] * (t["plan"] == "a"))
    fitted = mf.Mixture(mf.Auto(numbers=Exponential()), 2, random_state=0).fit(table)
    owing = fitted.model_.level_probabilities("debt").argmin()
    assert_allclose(
        fitted.model_.blocks[0].params["1.means"][owing], table["debt"][table["debt"] > 0].mean(), rtol=0.05
    )


def test_a_family_that_cannot_skip_atoms_is_not_told_of_missing_cells():
    with pytest.raises(ValueError, match=r"cannot skip the atoms of column 1 .'debt'"):
        mf.Mixture(mf.Auto(numbers="neural"), 1).fit(accounts())


def waits(value, d=1):
    X = np.random.default_rng(0).gamma(30, 1, (300, d))
    X[217, -1] = value
    return X


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize(("family", "value"), [(Gamma(), 0), (Gamma(), -3.5), (Exponential(), -3.5)])
def test_an_impossible_row_is_refused_by_its_number_and_its_own_value(family, value, d):
    with pytest.raises(ValueError, match=rf"Row 217 of X has {value}\S* in column {d - 1}, which"):
        mf.Mixture(family, 2, random_state=0).fit(waits(value, d), sample_weight=np.arange(300) > 4)


@pytest.mark.parametrize("value", [0, -3.5])
def test_a_density_and_a_stream_refuse_it_too(value):
    with pytest.raises(ValueError, match="Row 217 of X"):
        mf.Density(candidates=[mf.Mixture(Gamma(), 1)], random_state=0).fit(waits(value))
    stream = mf.Mixture(Gamma(), 1, random_state=0).fit(waits(30))
    with pytest.raises(ValueError, match="Row 217 of X"):
        stream.partial_fit(waits(value))
