"""An outside Cython plugin builds against the installed base class, and chains run on it in every variant."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mixframe._ext import variants
from support import python

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "examples/compiled_plugin"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A search path that holds the installed distribution. It is built from a copy, to keep the checkout clean."""
    folder = tmp_path_factory.mktemp("compiled")
    copy = shutil.copytree(SOURCE, folder / "source", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    quickly = os.environ | {"CFLAGS": "-O0 -g0"}
    result = subprocess.run([*pip, "--target", folder / "site", copy], env=quickly, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return os.pathsep.join(filter(None, [str(folder / "site"), os.environ.get("PYTHONPATH")]))


@pytest.mark.parametrize("variant", variants())
def test_chains_on_it_match_those_on_its_formula(site, variant):
    code = """
        import numpy as np
        from mixframe.api import kernels
        from mixframe_logistic import LogisticDensity

        centres, scales = [0, 5, -2], [1, 0.5, 2]
        log_density = lambda X: -np.log(4 * np.cosh((X - centres) / scales / 2) ** 2 * scales).sum(axis=-1)
        plain = kernels.PythonDensity(log_density, 3)
        ours, theirs = (
            kernels.metropolis(density, np.zeros((203, 3)), np.eye(3), 1, True, 20, 3, 2, np.random.default_rng(0))
            for density in (LogisticDensity(centres, scales), plain)
        )
        np.testing.assert_allclose(ours[0], theirs[0])
        np.testing.assert_allclose(ours[1], log_density(ours[0]))
    """
    result = python(code, PYTHONPATH=site, MIXFRAME_CPU=variant)
    assert result.returncode == 0, result.stderr


def test_its_family_passes_the_kit_and_draws_through_it(site):
    code = """
        import mixframe as mf, mixframe_logistic as plugin
        from mixframe.testing import check_family
        from scipy import stats

        check_family("compiled_logistic")
        made, compiled = [], plugin.LogisticDensity
        plugin.LogisticDensity = lambda *arguments: made.append(1) or compiled(*arguments)
        draws = mf.Model.build("compiled_logistic", [1], centres=[[0, 5]], scales=[[1, 2]]).sample(2000, rng=0)
        assert made
        assert stats.kstest(draws[:, 1], stats.logistic(5, 2).cdf).pvalue > 0.001
    """
    result = python(code, PYTHONPATH=site)
    assert result.returncode == 0, result.stderr


def test_the_guide_shows_the_example():
    assert (SOURCE / "mixframe_logistic/density.pyx").read_text() in (ROOT / "docs/compiled-plugins.md").read_text()
