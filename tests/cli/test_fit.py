"""`mixframe fit` fits what the library would, from the same settings."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mixframe as mf
from mixframe.cli.specs import plugin
from support import gaussians

PENGUINS = Path(__file__).parents[2] / "examples/data/penguins.csv"
MEASURES = ["--exclude", "species", "island", "sex", "year"]
FRAME = pd.read_csv(PENGUINS).iloc[:, 2:6].dropna(how="all")


def test_the_default_is_a_density_and_says_what_it_left_out(printed):
    out = printed("fit", PENGUINS, "--exclude", "year", "-o", "m.npz")
    frame = pd.read_csv(PENGUINS).drop(columns="year")
    expected = mf.Density(random_state=0).fit(frame)
    assert_allclose(mf.load("m.npz").p_values(frame), expected.p_values(frame))
    assert out == f"{expected.model_.schema}\n\n{expected.summary()}\n"
    for remark in ["Left out 'year' (excluded).", "11 in 'sex'", "give -k auto"]:
        assert remark in printed.remarks
    assert (printed.remarks + out).count("344 rows of 7 columns") == 1


def test_many_components_are_listed_only_on_request(printed):
    (model := gaussians(count=21)).save("m.npz")
    assert "--all lists its 21 components" in printed("show", "m.npz")
    assert model.summary() not in printed("show", "m.npz")
    assert model.summary() in printed("show", "m.npz", "--all")


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("-k 3", {"n_components": 3}),
        ("-k 2 --types real", {"n_components": 2, "types": "real"}),
        ("-k 2 --types body_mass_g=real", {"n_components": 2, "types": {"body_mass_g": "real"}}),
        ("-k auto --complexity bic --max-components 2", {"complexity": "bic", "max_components": 2}),
        ("--family student(diag,dof=4) --seed 5", {"family": mf.StudentT("diag", dof=4), "random_state": 5}),
        ("--family gaussian:2 --family uniform:1", {"family": [("gaussian", 2), ("uniform", 1)]}),
        ("-k 2 --warp --n-init 2", {"family": mf.Warped(), "n_components": 2, "n_init": 2}),
        (
            "-k 2 --optimizer em(accelerate=false) --regularizer noise(scale=0.5) --integrator sobol --tol 0.001",
            {"n_components": 2, "optimizer": mf.EM(False), "regularizer": mf.Noise(0.5), "tol": 0.001},
        ),
        ("-k 1 --bounds body_mass_g=2000:", {"n_components": 1, "bounds": {"body_mass_g": (2000, None)}}),
    ],
)
def test_options_give_the_mixture_that_the_library_fits(printed, options, settings):
    out = printed("fit", PENGUINS, *MEASURES, "-o", "m.npz", *options.split())
    expected = mf.Mixture(**{"random_state": 0} | settings).fit(FRAME).model_
    assert_array_equal(mf.load("m.npz").logpdf(FRAME), expected.logpdf(FRAME))
    assert out == f"{expected.schema}\n\n{repr(expected)[8:-1]}\n{expected.profile()}\n"


def test_a_continuous_family_leaves_out_what_it_cannot_take(printed, refusal):
    printed("fit", PENGUINS, "--family", "gaussian:1")
    assert "Left out 'species', 'island', 'sex' (not numbers, which this family needs)." in printed.remarks
    assert "cannot use column 'sex'" in refusal("fit", str(PENGUINS), "--family", "gaussian", "--columns", "sex")


def test_one_line_names_all_that_is_left_out(printed):
    Path("t.csv").write_text(",id,x,void,y\n" + "".join(f"{i},{i},{i * 7 % 11}.5,,2\n" for i in range(12)))
    printed("fit", "t.csv", "-k", "1", "--types", "y=ignore", "-o", "m.npz")
    [line] = [line for line in printed.remarks.splitlines() if "Left out" in line]
    assert all(f"'{name}' (" in line for name in ("column1", "id", "void", "y"))
    assert mf.load("m.npz").columns == ("x",)


def test_a_row_with_a_hole_counts(printed):
    Path("t.csv").write_text("x,y,z\n1,2,0\n2,1,0\n3,5,0\n4,3,0\n15,NA,0\n,,0\n")
    facts = json.loads(
        printed("fit", "t.csv", "--family", "gaussian:1", "--columns", "x", "y", "--json", "--history", "h.png")
    )
    assert (facts["rows"], facts["columns"][0]["mean"]) == (5, pytest.approx(np.mean([1, 2, 3, 4, 15])))
    assert "'z' (not asked for)" in printed.remarks
    assert "Not saved" in printed.remarks
    assert Path("h.png").read_bytes().startswith(b"\x89PNG")


def test_an_empty_row_does_not_stop_a_family_that_needs_whole_ones(printed):
    printed("fit", PENGUINS, "--columns", "bill_length_mm", "--family", "neural:1", "--max-iter", "1")
    assert "Fitted 342 rows" in printed.remarks


def test_a_plugin_may_hold_lists_and_other_plugins():
    assert plugin("family", "neural(hidden=[4, 3], box=(-1, 2.5))") == mf.Neural(hidden=(4, 3), box=(-1, 2.5))
    assert plugin("optimizer", "evolution(local=em(accelerate=False))") == mf.Evolution(local=mf.EM(accelerate=False))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--family gausian", "The known ones are: "),
        ("--family student(df=4)", "no option 'df'; it has covariance"),
        ("--family student(dof=4", "NAME(OPTION=VALUE"),
        ("--family student(dof=2*2)", "cannot read the value 2 * 2"),
        ("--family student(dof=many)", "dof"),
        ("--regularizer likelihood(1)", "cannot make the likelihood regularizer"),
        ("--family gaussian:2 -k 2", "either -k or a count"),
        ("-k 2 --time-budget 1", "--time-budget is for the default fit"),
        ("--bounds z=0:", "--bounds names 'z'"),
        ("--bounds y=:4", "row 3, column 'y': 5.0 is outside"),
        ("--types z=real", "no column is named 'z'"),
        ("--types x=date", "row 1, column 'x': '1' is not a date"),
        ("--columns x x", "asked for twice"),
        ("-o a.png --history a.png", "the same file"),
    ],
)
def test_a_bad_setting_is_named(refusal, options, message):
    assert message in refusal("fit", "t.csv", *options.split())


def test_bounds_match_a_name_in_another_case(printed):
    printed("fit", "t.csv", "-k", 1, "--types", "real", "--bounds", "X=0:", "-o", "m.npz")
    assert mf.load("m.npz").support()[0].tolist() == [0, -np.inf]


def test_skip_last_leaves_out_rows_of_parquet(printed, model):
    pd.DataFrame({"x": [1.0, 2, 4, 7], "y": [2.0, 1, 5, 8]}).to_parquet("t.parquet")
    assert json.loads(printed("fit", "t.parquet", "-k", 1, "--skip-last", 1, "--json"))["rows"] == 3
    printed("score", "model.npz", "t.parquet", "--skip-last", 1, "-o", "scored.parquet")
    assert pd.read_parquet("scored.parquet")["x"].tolist() == [1, 2, 4]
