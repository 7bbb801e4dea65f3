"""The compiled Sobol nodes, in every build that this processor can run, against SciPy."""

import importlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from mixframe._ext import variants
from mixframe.integration import proposal
from mixframe.integration.contract import Target


@pytest.fixture(params=variants())
def variant(request, monkeypatch):
    monkeypatch.setattr(proposal, "kernels", importlib.import_module(f"mixframe._ext.{request.param}"))
    monkeypatch.setattr(proposal, "_net", proposal._net.__wrapped__)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize(("d", "count", "leans"), [(1, 8, False), (2, 32, True), (7, 2048, True), (64, 256, False)])
def test_nodes_are_shifted_sobol_points_mapped_to_the_proposal(d, count, leans):
    rng = np.random.default_rng(0)
    skew = rng.uniform(-0.7, 0.7, d) * leans
    target = Target(
        None, rng.normal(size=d), np.eye(d) + rng.normal(size=(d, d)) / (3 * d), skew=skew if leans else None
    )
    nodes = proposal.proposal_nodes(target, count, np.random.default_rng(1))

    digits = (stats.qmc.Sobol(d + 3, rng=0).random(count) * 2**30).astype(int)
    cube = ((digits ^ digits[0] ^ (np.random.default_rng(1).random(d + 3) * 2**30).astype(int)) + 0.5) / 2**30
    radii = np.where(cube[:, 0] < 1 / 8, 4, 1) * np.sqrt(-2 / np.log(cube[:, 1] * cube[:, 2]))
    Z = special.ndtri(cube[:, 3:]) * radii[:, None]
    points = target.centre + (Z + skew * (np.sqrt(4 + Z**2) - proposal.LEAN_MEAN)) @ target.scale.T
    parts = [stats.multivariate_t(np.zeros(d), scale**2 * np.eye(d), df=4).logpdf(Z) for scale in (1, 4)]
    logs = special.logsumexp(parts, 0, [[7 / 8], [1 / 8]]) - np.log1p(skew * Z / np.sqrt(4 + Z**2)).sum(axis=1)

    ours, theirs = nodes.points[:, 0].argsort(), points[:, 0].argsort()
    assert_allclose(nodes.points[ours], points[theirs], rtol=1e-7, atol=1e-7)
    assert_allclose(nodes.log_weights[ours], target.log_volume - np.log(count) - logs[theirs], atol=1e-6)


@pytest.mark.usefixtures("variant")
@pytest.mark.parametrize("wrong", range(4))
def test_arrays_of_the_wrong_shape_are_refused(wrong):
    arrays = [np.zeros(5), np.zeros(2), np.eye(2), np.zeros(2)]
    arrays[wrong] = arrays[wrong][:1]
    with pytest.raises(ValueError, match="compiled kernel needs"):
        proposal._net(2, 3).nodes(*arrays, 0.0)
