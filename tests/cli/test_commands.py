"""What all commands share: errors, outputs, pipes and imports. And the commands that only describe."""

import json
import os
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import mixframe as mf
from mixframe.cli import main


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


@pytest.mark.parametrize(
    "options", [["-k", "0"], ["--encoding", "morse"], ["--bounds", "x=2:1"], ["--columns", "x", "--exclude", "y"]]
)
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


def test_show_describes_the_columns_and_the_components(printed, model):
    assert model.summary() in printed("show", "model.npz")
    shown = json.loads(printed("show", "model.npz", "--json"))
    assert shown["columns"][0] == {
        "name": "x",
        "type": "real",
        "mean": 3,
        "sd": pytest.approx(2),
        "low": None,
        "high": None,
    }
    assert_allclose([part["mean"] for part in shown["components"]], [[0, 0], [4, 2]])


def test_plugins_lists_a_registered_plugin_with_its_options(printed, refusal, scratch_registry):
    @mf.register
    @dataclass(frozen=True)
    class Mine(mf.Likelihood):
        """One line.

        And more.
        """

        name = "mine"
        size: int = 3

    assert "regularizer mine(size=3)\n    One line.\nregularizer" in printed("plugins")
    assert "And more." in printed("plugins", "mine")
    listed = {plugin["name"]: plugin["options"] for plugin in json.loads(printed("plugins", "regularizer", "--json"))}
    assert listed.keys() == mf.registered("regularizer").keys()
    assert listed["mine"] == {"size": 3}
    assert "no kind or plugin is named 'yours'" in refusal("plugins", "yours")


@pytest.mark.parametrize(
    ("options", "start"),
    [(["t.csv", "-o", "p.png"], b"\x89PNG"), (["--only", "y", "-o", "p.svg"], b"<?xml")],
)
def test_plot_writes_the_format_that_the_name_asks_for(printed, model, options, start):
    printed("plot", "model.npz", *options)
    assert Path(options[-1]).read_bytes().startswith(start)


def test_plot_refuses_unknown_formats_and_columns_and_names_the_extra(refusal, model, monkeypatch):
    assert ".png, .svg, .pdf" in refusal("plot", "model.npz", "-o", "p.doc")
    assert "'z'" in refusal("plot", "model.npz", "t.csv", "--only", "z", "-o", "p.png")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "`plot` extra" in refusal("plot", "model.npz", "-o", "p.png")


def test_using_a_model_does_not_import_scikit_learn(model):
    script = """
import sys
from mixframe.cli import main
for command in ["score model.npz t.csv", "impute model.npz t.csv --draw", "sample model.npz", "show model.npz"]:
    assert main(command.split()) == 0
assert not {"sklearn", "matplotlib"} & set(sys.modules)
assert "pandas" not in sys.modules or sys.modules["duckdb"].__version__.startswith("1.")  # which imports it itself
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_reader_that_leaves_early_ends_the_command_quietly(model):
    command = [sys.executable, "-m", "mixframe", "sample", "model.npz", "-n", "100000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"x,y\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "mixframe", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "mixframe.cli" in imported
    assert not imported & {"numpy", "scipy", "sklearn", "duckdb", "pluggy"}
