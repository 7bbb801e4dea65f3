"""The commands, from their arguments to their output, files and exit status."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mixframe as mf
from mixframe.cli import main

PENGUINS = Path(__file__).parents[2] / "examples/data/penguins.csv"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("x,y\n1,2\n2,1\n3,5\n4,3\n")


@pytest.fixture
def refusal(capsys):
    def run(*argv):
        assert main(argv) == 1
        out, err = capsys.readouterr()
        assert out == ""
        [line] = err.splitlines()
        assert line.startswith("mixframe: error: ")
        return line

    return run


@pytest.mark.parametrize(
    ("options", "covariance", "seed"), [([], "full", 0), (["--covariance", "diag", "--seed", "5"], "diag", 5)]
)
def test_fit_saves_and_prints_the_model_that_the_library_fits(capsys, options, covariance, seed):
    assert main(["fit", str(PENGUINS), "-k", "3", "--exclude", "year", "-o", "model", *options]) == 0
    frame = pd.read_csv(PENGUINS).iloc[:, 2:6].dropna()
    expected = mf.Mixture(mf.Gaussian(covariance=covariance), 3, random_state=seed).fit(frame)
    assert_array_equal(mf.load("model").logpdf(frame), expected.model_.logpdf(frame))
    out, err = capsys.readouterr()
    assert out == f"{expected.model_.summary()}\n"
    assert "Fitted 342 rows of 4 columns: converged" in err
    assert f"mean log-density {expected.score(frame):.4f}" in err


def test_a_missing_input_is_named(refusal):
    assert "absent.csv: No such file" in refusal("fit", "absent.csv", "-k", "1", "-o", "m.npz")


@pytest.mark.parametrize("output", ["absent/m.npz", "t.csv/m.npz", ".", "-", ""])
def test_an_unwritable_output_is_refused_before_the_table_is_read(refusal, output):
    assert "cannot write" in refusal("fit", "absent.csv", "-k", "1", "-o", output)


@pytest.mark.parametrize(("source", "output"), [("t.csv", "./t.csv"), ("link.csv", "t.csv"), ("-", "t.csv")])
def test_the_input_is_never_overwritten(refusal, monkeypatch, source, output):
    os.symlink("t.csv", "link.csv")
    with open("t.csv") as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert "it is the input" in refusal("fit", source, "-k", "1", "-o", output)
    assert Path("t.csv").read_text().startswith("x,y\n")


def test_a_refused_fit_leaves_the_earlier_output(refusal):
    Path("m.npz").write_text("earlier")
    refusal("fit", "t.csv", "-k", "9", "-o", "m.npz")
    assert Path("m.npz").read_text() == "earlier"


@pytest.mark.parametrize("options", [["-k", "0"], ["--encoding", "morse"], ["--columns", "x", "--exclude", "y"]])
def test_a_mistake_in_the_arguments_is_one_line(capsys, options):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "t.csv", "-k", "1", "-o", "m.npz", *options])
    [line] = capsys.readouterr().err.splitlines()
    assert options[0] in line


def test_a_warning_is_one_plain_line(monkeypatch, capsys):
    monkeypatch.setattr(mf, "info", lambda: warnings.warn("two\nlines", stacklevel=1) or {})
    assert main(["info"]) == 0
    assert capsys.readouterr().err == "mixframe: warning: two lines\n"


def test_info_prints_what_the_library_reports(capsys):
    assert main(["info"]) == 0
    printed = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    assert printed == {name: str(value) for name, value in mf.info().items()}


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mixframe", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "mixframe.cli" in imported
    assert not imported & {"numpy", "scipy", "sklearn", "duckdb", "pluggy"}
