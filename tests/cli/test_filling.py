"""`impute` without a model, and `complete`."""

import io

import numpy as np
import pandas as pd
import pytest

import mixframe as mf

COMMANDS = [("impute", "t.csv", "-o", "f-1.csv"), ("complete", "t.csv", "-m", 2, "-o", "f.csv")]
each_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])


@pytest.fixture
def jobs(folder):
    """Only those who work have a wage, and ten ages are lost."""
    rng = np.random.default_rng(0)
    age, works = rng.integers(20, 65, 300), rng.random(300) < 0.7
    wage = np.where(works, (age + rng.normal(0, 4, 300)).round(1), np.nan)
    table = pd.DataFrame({"age": age, "job": np.where(works, "some", "none"), "wage": wage})
    table.loc[:9, "age"] = np.nan
    table.to_csv("t.csv", index=False)
    return pd.read_csv("t.csv")


@pytest.mark.parametrize("draw", [False, True])
def test_impute_gives_the_fills_of_the_default_imputer(printed, jobs, draw):
    filled = pd.read_csv(io.StringIO(printed("impute", "t.csv", "--seed", 3, *["--draw"] * draw)))
    expected = mf.Imputer(draw=draw, inapplicable="fill", random_state=3).fit_transform(jobs)
    pd.testing.assert_frame_equal(filled, expected, check_dtype=False)


@pytest.mark.parametrize("options", [(), ("--time-budget", 1)])
def test_complete_gives_the_tables_of_the_default_imputer(printed, jobs, options):
    printed(*COMMANDS[1], *options)
    assert ("--time-budget" in printed.remarks) == bool(options)
    for i, expected in enumerate(mf.Imputer(inapplicable="fill", random_state=0).multiple(jobs, 2)):
        pd.testing.assert_frame_equal(pd.read_csv(f"f-{i + 1}.csv"), expected, check_dtype=False)


@each_command
def test_cells_that_may_not_apply_get_one_remark(printed, jobs, command):
    printed(*command)
    assert printed.remarks.count("may not apply") == 1
    assert "Give --inapplicable keep to leave them missing, or --inapplicable fill to" in printed.remarks
    for options in (["--inapplicable", "fill"], ["--no-search"]):
        printed(*command, *options)
        assert "apply" not in printed.remarks
        assert pd.read_csv("f-1.csv").notna().all(axis=None)


@each_command
@pytest.mark.parametrize(
    ("format", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet), ("json", pd.read_json)]
)
def test_kept_cells_stay_empty_and_are_counted_apart(printed, jobs, command, format, read):
    jobs.loc[jobs.wage.dropna().index[-1], "wage"] = np.nan
    jobs.to_csv("t.csv", index=False)
    printed(*command, "--inapplicable", "keep", "--format", format)
    assert read("f-1.csv").wage.isna().equals(jobs.job == "none")
    assert "Filled 11 missing cells: 10 in 'age', 1 in 'wage'." in printed.remarks
    assert f"kept {(jobs.job == 'none').sum()} missing cells" in printed.remarks


def test_cells_that_apply_in_only_some_tables_are_counted_apart(printed, jobs):
    jobs.loc[20:39, "job"] = jobs.loc[20:99, "wage"] = np.nan
    jobs.to_csv("t.csv", index=False)
    printed(*COMMANDS[1], "--inapplicable", "keep")
    differ = (pd.read_csv("f-1.csv").wage.isna() != pd.read_csv("f-2.csv").wage.isna()).sum()
    assert f"where they apply, filled {differ} missing cells" in printed.remarks


@each_command
def test_a_deduced_cell_is_not_rounded_to_a_common_value(printed, command):
    rng = np.random.default_rng(0)
    net = np.r_[
        np.arange(501, 2501, 100) / 100, rng.uniform(5, 30, 20).round(2), rng.integers(5, 30, 360)
    ]  # mostly whole
    fee = rng.integers(10, 90, 400)
    table = pd.DataFrame({"net": net, "fee": fee, "total": (net + fee).round(2)})
    table.assign(net=table.net.mask(table.index < 20)).to_csv("t.csv", index=False)
    printed(*command, "--rule", "total == net + fee", "--no-search")
    assert (pd.read_csv("f-1.csv") == table).all(axis=None)


@each_command
def test_whole_numbers_keep_their_type(printed, jobs, command):
    printed(*command, "--format", "parquet")
    assert pd.read_parquet("f-1.csv").age.dtype == "int64"


def test_impute_takes_columns_types_and_bounds(printed, jobs):
    printed(*COMMANDS[0], "--draw", "--exclude", "job", "--types", "age=real", "--bounds", "wage=0:90")
    assert "Left out 'job' (excluded)" in printed.remarks
    assert pd.read_csv("f-1.csv").wage.between(0, 90).all()


def test_options_may_stand_between_the_model_and_the_table(printed, model):
    assert printed("impute", "model.npz", "--draw", "t.csv") == printed("impute", "model.npz", "t.csv")


def test_mistakes_are_named(refusal, model):
    assert "after the model" in refusal("impute", "model.npz")
    assert "--rule is for" in refusal("impute", "model.npz", "t.csv", "--rule", "x < y")
    assert "--no-search is for" in refusal("impute", "model.npz", "t.csv", "--no-search")
    assert "'z'" in refusal("impute", "t.csv", "--rule", "x < z")
