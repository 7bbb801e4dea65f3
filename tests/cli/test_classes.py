"""The commands that report sub-populations, and multiple imputation."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixframe as mf
from support import blobs


@pytest.fixture
def table(folder):
    frame = pd.DataFrame(blobs(90).round(3), columns=["x", "y"]).assign(kind=["a", "b", "b"] * 30)
    frame.loc[::9, "y"] = frame.loc[1::9, "kind"] = np.nan
    frame.assign(id=range(90)).to_csv("t.csv", index=False)
    return frame


def test_select_gives_the_librarys_table_and_saves_the_best(printed, table):
    expected = mf.select(table, range(2, 5), ["VEV", mf.Auto("student")], criterion="icl", random_state=0)
    options = ["t.csv", "-k", "2:4", "--family", "VEV", "--family", "auto(student)", "--criterion", "icl"]
    assert printed("select", *options, "-o", "m.npz", "--plot", "p.svg") == f"{expected}\n"
    assert "Left out 'id'" in printed.remarks
    assert "ICL" in Path("p.svg").read_text()
    assert np.allclose(mf.load("m.npz").weights, expected.best.weights_)
    assert len(json.loads(printed("select", *options, "--json"))) == 6


def test_fit_gives_standard_errors_and_show_the_profile(printed, table):
    fit = mf.Mixture(n_components=3, random_state=0).fit(table)
    expected = mf.bootstrap(fit, table, 5, random_state=0)
    assert str(expected) in printed("fit", "t.csv", "-k", 3, "--bootstrap", 5, "--profile", "p.svg", "-o", "m.npz")
    assert "kind: b" in Path("p.svg").read_text()
    assert json.loads(printed("fit", "t.csv", "-k", 3, "--bootstrap", 5, "--json"))["profile"] == expected.records()
    assert str(fit.profile()) in printed("show", "m.npz", "--profile")


def test_complete_writes_different_copies_in_which_only_holes_change(printed, table):
    printed("complete", "t.csv", "-m", 2, "-k", 3, "-o", "filled.csv")
    given, first, second = map(pd.read_csv, ["t.csv", "filled-1.csv", "filled-2.csv"])
    assert first.notna().all(axis=None)
    assert first.mask(given.isna()).equals(given)
    assert not first.equals(second)
    assert abs(first.y - blobs(90)[:, 1]).max() < 6


def test_outputs_are_checked_before_any_work(refusal):
    assert "name of a file" in refusal("complete", "absent.csv", "-o", "-")
    assert "the same file" in refusal("fit", "absent.csv", "--profile", "p.png", "--history", "p.png")
