"""The example distribution installs, is found by its entry point, passes the kit and fits."""

import ast
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf
from mixframe import api, testing
from mixframe.cli import main
from support import python

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "examples/plugins"
NAMES = {"family": "gumbel", "integrator": "lattice", "regularizer": "balance", "optimizer": "swap"}
rng = np.random.default_rng(0)
X = np.r_[rng.gumbel([0, 5], [1, 0.1], (600, 2)), rng.gumbel([9, 4], [2, 0.3], (300, 2))]
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A search path that holds the installed distribution. It is built from a copy, to keep the checkout clean."""
    folder = tmp_path_factory.mktemp("example")
    copy = shutil.copytree(SOURCE, folder / "source", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        folder / "site",
        copy,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))


@pytest.fixture
def examples(scratch_registry, monkeypatch):
    """The same plugins in this process."""
    monkeypatch.syspath_prepend(SOURCE)
    mf.register(importlib.import_module("mixframe_examples"))


def command_line(site, folder, arguments):
    shutil.copytree(ROOT / "examples/data", folder / "examples/data", dirs_exist_ok=True)
    command, environment = [sys.executable, "-m", "mixframe", *shlex.split(arguments)], {"PYTHONPATH": site}
    result = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_plugins_import_only_the_api_and_the_family_is_short():
    paths = sorted(SOURCE.glob("mixframe_examples/*.py"))
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name for name in modules if name.split(".")[0] in ("mixframe", "mixframe_plugins")} == {"mixframe.api"}
    assert len((SOURCE / "mixframe_examples/gumbel.py").read_text().splitlines()) < 60


def test_each_is_found_by_its_entry_point(site):
    code = f"import mixframe; print(*(mixframe.registered(kind)[name].__module__ for kind, name in {NAMES}.items()))"
    assert python(code, PYTHONPATH=site).stdout.split() == [f"mixframe_examples.{name}" for name in NAMES.values()]


def test_each_passes_the_kit(examples):
    for kind, name in NAMES.items():
        getattr(testing, f"check_{kind}")(name)
    testing.check_regularizer(mf.registered("regularizer")["balance"](None), "gumbel")
    testing.check_optimizer("swap", "gumbel")


def test_one_gumbel_is_scipys_fit_and_a_search_finds_two(examples):
    params = mf.Mixture("gumbel", 1).fit(X[:600]).model_.blocks[0].params
    assert_allclose(np.r_[params["modes"], params["scales"]].T, [stats.gumbel_r.fit(x) for x in X[:600].T], 1e-5)
    assert mf.Mixture("gumbel", complexity="bic", random_state=0).fit(X).n_components_ == 2
    tied = np.repeat([[1.0, 2], [3, 2], [900, 2]], 20, axis=0)
    assert np.isfinite(mf.Mixture("gumbel", 3, random_state=0).fit(tied).score(tied))


def test_balance_ends_halfway_between_the_shares_of_the_rows_and_one_half(examples):
    weights = mf.Mixture("gumbel", 2, regularizer="balance", random_state=0).fit(np.r_[X[:600], X[600:] + 30]).weights_
    assert_allclose(sorted(weights), [5 / 12, 7 / 12], atol=0.002)


def test_lattice_normalises_a_boxed_fit_and_beats_sobol_where_a_box_cuts_the_target_off(examples):
    x, grid, rng = X[:200, :1], np.linspace(-5, 15, 40001), np.random.default_rng(0)
    fitted = mf.Mixture(mf.Neural(box=True), 1, integrator="lattice", max_iter=2, random_state=0).fit(x)
    assert_allclose(np.trapezoid(fitted.model_.pdf(grid), grid), 1, atol=2e-3)
    flat = api.Target.around(lambda X: np.where((abs(X) <= 1).all(axis=1), 0, -np.inf), [0, 0], 0.6, [-1, -1, 1, 1])

    def error(name):
        each = [api.resolve("integrator", name).nodes(flat, rng) for _ in range(20)]
        return np.mean([abs(np.exp(n.log_weights + flat.log_density(n.points)).sum() - 4) for n in each])

    assert error("lattice") < error("sobol") / 3


def test_swap_escapes_from_two_components_on_one_group_and_one_on_two(examples):
    rng = np.random.default_rng(0)
    x = (np.repeat([0, 20, 28], 100) + rng.normal(size=300))[:, None]
    stuck = mf.Model.build("gaussian", [0.2, 0.2, 0.6], means=[[-1], [1], [24]], covariances=np.ones((3, 1, 1)))
    problem = api.Problem(api.Rows(x), (api.Part(mf.Gaussian(), 3),), mf.Sobol())
    em, swap = (api.improve(problem, api.resolve("optimizer", name), stuck, rng, 200) for name in ("em", "swap"))
    assert_allclose(sorted(swap.component_moments()[0].ravel()), [0, 20, 28], atol=0.3)
    assert swap.logpdf(x).mean() > em.logpdf(x).mean() + 0.3
    assert mf.Mixture("gumbel", 3, optimizer="swap", random_state=0).fit(x).converged_


def test_the_documented_commands_work_and_the_model_loads(site, tmp_path):
    pages = [ROOT / "docs/plugins.md", SOURCE / "README.md"]
    lines = {line for page in pages for line in re.findall(r"^mixframe (.*)", page.read_text("utf-8"), re.MULTILINE)}
    assert len(lines) == 2
    assert all("gumbel" in command_line(site, tmp_path, line) for line in lines)
    load = f"import mixframe; print(mixframe.load({str(tmp_path / 'gumbel.npz')!r}))"
    assert "3 gumbel" in python(load, PYTHONPATH=site).stdout


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_integrator_and_the_regularizer_work_on_the_command_line(examples, tmp_path):
    options = "--family 'neural(box=True)' --integrator lattice --regularizer 'balance(strength=100)' --max-iter 3"
    files = [str(ROOT / "examples/data/penguins.csv"), "-o", str(tmp_path / "model.npz")]
    assert main(["fit", *files, "-k", "2", "--columns", "body_mass_g", *shlex.split(options)]) == 0
    assert mf.load(tmp_path / "model.npz").weights == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize("example", ["plugins", "compiled_plugin"])
def test_no_example_sends_pip_to_look_for_mixframe(example):
    project = tomllib.loads((Path(__file__).parents[1] / "examples" / example / "pyproject.toml").read_text())
    wanted = project["build-system"]["requires"] + project["project"]["dependencies"]
    assert not [each for each in wanted if each.startswith("mixframe")]
