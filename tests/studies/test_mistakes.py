"""What a study does with input that would otherwise give wrong figures, or give a row away."""

import numpy as np
import pandas as pd
import pytest

import mixframe as mf
from studies.cohorts import exact, mixture, visits

LINE = mf.Regression("y", on=["time"])


@pytest.fixture(scope="module")
def table():
    return visits(30)[0]


@pytest.mark.parametrize("types", ["integer", "category", {"y": "integer"}])
def test_a_response_in_steps_keeps_its_units(table, types):
    table = table.assign(y=500 + 1000 * table.y.round().astype(int))
    found = exact(LINE, 1, types=types).fit(table).coefficients().estimate
    assert np.allclose(found, np.polyfit(table.time, table.y, 1)[::-1])


@pytest.mark.parametrize("response", ["gaussian", "poisson"])
def test_a_response_is_not_regressed_by_its_codes(table, response):
    with pytest.raises(ValueError, match=r"response in .*'y'.* not 'category'"):
        mixture(mf.Regression("y", response=response), 1, types={"y": "category"}).fit(table.assign(y=2 * table.time))


@pytest.mark.parametrize("is_named", [False, True])
def test_figures_of_a_fit_need_its_groups(table, is_named):
    bare, groups = table.drop(columns="person"), table.person.to_numpy()
    fit = mixture(LINE, 2).fit(table, groups="person" if is_named else groups)
    for ask in (fit.bic, fit.aic, fit.diagnose, lambda X: mf.bootstrap(fit, X), lambda X: mf.relate(fit, X, X.dose)):
        with pytest.raises(ValueError, match="fitted with groups"):
            ask(bare)
    assert fit.bic(bare, groups=groups) == pytest.approx(-2 * fit.log_likelihood_ + 7 * np.log(30))
    assert fit.score(bare) == pytest.approx(fit.score_samples(bare).mean())


def test_refits_need_the_labels(table):
    fit = mixture(n_components=2).fit(table[["y"]], labels=table.time.to_numpy() > 1)
    with pytest.raises(ValueError, match="fitted with labels"):
        mf.bootstrap(fit, table[["y"]])
    assert fit.diagnose(table[["y"]]).entropy < 0.9  # which says how well new rows would be classed


@pytest.mark.parametrize("argument", ["groups", "labels"])
def test_a_table_is_refused_as_groups_or_labels(table, argument):
    with pytest.raises(ValueError, match=f"{argument} must be one column"):
        mixture(LINE, 2).fit(table, **{argument: table[["person"]]})


@pytest.mark.parametrize(("names", "classes"), [(["b", "a"], "['a', 'b']"), ([7.0, 3.0], "[3, 7]")])
def test_classes_are_sorted_whatever_the_rows_order(table, names, classes):
    table = table.sort_values("y")
    fit = mixture(n_components=2).fit(table[["y"]], labels=pd.Series(np.repeat(names, 60)))
    assert str(fit.classes_.tolist()) == classes
    assert fit.predict(table[["y"]])[[0, -1]].tolist() == names


def test_a_file_lacks_an_inputs_farthest_value(table, tmp_path):
    mixture(LINE, 1).fit(table.assign(time=np.r_[1234.5, table.time[1:]])).model_.save(tmp_path / "m.npz")
    model = mf.load(tmp_path / "m.npz")
    [time] = model.layout.inputs
    assert model.inner.blocks[0].family.reach[1] * time.scales[0] + time.centres[0] > 1300


def test_figures_that_are_one_rows_own_get_a_warning(table):
    kinds = np.r_[["lone"], ["a", "b"] * 59, ["a"]]
    with pytest.warns(UserWarning, match="of 'lone', rests on one or two rows"):
        mixture(n_components=3).fit(table[["y"]], labels=kinds)
    for cells, term in ((kinds, r"'time\[\(rare\)\]'"), (kinds != "lone", "'time'")):
        with pytest.warns(UserWarning, match=f"term {term} rests on one or two rows"):
            mixture(LINE, 1).fit(table.assign(time=cells))


def test_an_input_of_only_rare_levels_is_refused_as_such(table):
    with pytest.raises(ValueError, match="no level that 3 rows share"):
        mixture(LINE, 1, types={"time": "category"}).fit(table.assign(time=np.arange(120) // 2))


@pytest.mark.parametrize(
    ("response", "option", "size"),
    [("binomial", "trials", -3), ("binomial", "trials", 2.5), ("poisson", "exposure", -1)],
)
def test_draws_refuse_an_impossible_size(table, response, option, size):
    fit = mixture(mf.Regression("time", response=response, **{option: "n"}), 1).fit(table.assign(n=5))
    with pytest.raises(ValueError, match=f"The {option} 'n' must be"):
        fit.sample(given={"n": size})
