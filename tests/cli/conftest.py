from pathlib import Path

import pytest

import mixframe as mf
from mixframe.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("x,y\n1,2\n2,1\n3,5\n4,3\n")


@pytest.fixture
def model(folder):
    """Two known Gaussians over x and y, saved as model.npz."""
    covariances = [[[1, 0.5], [0.5, 1]], [[1, 0], [0, 4]]]
    model = mf.Model.build("gaussian", [0.25, 0.75], means=[[0, 0], [4, 2]], covariances=covariances, columns="xy")
    model.save("model.npz")
    return model


@pytest.fixture
def printed(capsys):
    """Runs a command that must succeed, and returns its standard output. `printed.remarks` is its standard error."""

    def run(*argv):
        status = main([str(argument) for argument in argv])
        out, run.remarks = capsys.readouterr()
        assert status == 0, run.remarks
        return out

    return run


@pytest.fixture
def refusal(capsys):
    """Runs a command that must fail, and returns its one line."""

    def run(*argv):
        assert main(argv) == 1
        out, err = capsys.readouterr()
        assert out == ""
        [line] = err.splitlines()
        assert line.startswith("mixframe: error: ")
        return line

    return run
