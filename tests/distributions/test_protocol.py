"""Mixtures, transformed ones and stacks are all distributions, and a transform may span several columns."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import mixframe as mf
from mixframe.distributions.protocol import Transform
from mixframe.distributions.stack import Stack, mixture_of
from mixframe.distributions.transformed import Transformed, TransformedMixture
from support import gaussians


@dataclass(frozen=True)
class LogGap(Transform):
    """From a start and a later end, to the start and the log of the gap."""

    d = 2

    def forward(self, X):
        log_gaps = np.log(X[:, 1] - X[:, 0])
        return np.c_[X[:, 0], log_gaps], -log_gaps

    def inverse(self, Z):
        return np.c_[Z[:, 0], Z[:, 0] + np.exp(Z[:, 1])]


class Normals:
    """A distribution that is no mixture."""

    d = 2

    def logpdf(self, X):
        return stats.norm.logpdf(X).sum(axis=1)

    def draw(self, n, rng):
        return rng.normal(size=(n, 2))


STANDARD = mf.Model.build("gaussian", [1], means=[[0, 0]], covariances=[np.eye(2)])
STAYS = replace(STANDARD, blocks=(replace(STANDARD.blocks[0], transform=LogGap()),))


@pytest.mark.parametrize("stays", [Transformed(Normals(), LogGap()), STAYS.distribution])
def test_a_transform_of_two_columns_scores_and_draws_exactly(stays):
    X = stays.draw(4000, np.random.default_rng(0))
    gaps = X[:, 1] - X[:, 0]
    assert stats.kstest(gaps, stats.lognorm(1).cdf).pvalue > 0.01
    assert_allclose(stays.logpdf(X), stats.norm.logpdf(X[:, 0]) + stats.lognorm(1).logpdf(gaps))


def test_blocks_keep_a_transform_that_lies_under_another():
    twice = TransformedMixture(STAYS.encoded, LogGap())
    again = mixture_of(twice.blocks, twice.weights)
    X = again.draw(50, np.random.default_rng(0))
    assert_allclose(X, twice.draw(50, np.random.default_rng(0)))
    assert_allclose(again.logpdf(X), twice.logpdf(X))


def test_what_cannot_pass_through_such_a_transform_is_refused(tmp_path):
    with pytest.raises(ValueError, match="can only score and draw"):
        STAYS.marginal(1)
    with pytest.raises(ValueError, match="warp and edges alone"):
        STAYS.save(tmp_path / "model.npz")


def test_a_stack_answers_as_the_mixture_of_its_members():
    first, second = gaussians(seed=0), gaussians("diag", seed=1)
    stack = Stack((first.encoded, second.encoded), np.r_[0.3 * first.weights, 0.7 * second.weights])
    X = np.array([[0.5, -1.0], [2.0, 1.0]])

    def mixed(answer):
        return 0.3 * answer(first) + 0.7 * answer(second)

    given = mixed(lambda model: model.marginal(0).pdf(X[:, :1]))
    below = mixed(lambda model: model.marginal(0).pdf(X[:, :1]) * model.condition(0, X[:, :1]).cdf(X[:, 1:])[:, 0])
    wanted = np.array([[False, True]] * 2)
    assert_allclose(np.exp(stack.logpdf(X)), mixed(lambda model: model.pdf(X)))
    assert_allclose(np.exp(stack.marginal(np.array([0])).logpdf(X[:, :1])), given)
    assert_allclose(stack.conditionals(np.where(wanted, np.nan, X), wanted).cdf(X[:, 1]), below / given)


def test_a_marginal_within_one_factor_leaves_the_other_factors_behind():
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 3, 300)
    table = {"a": kind.astype(str), "x": rng.normal(kind), "b": (kind > 0).astype(str), "y": rng.normal(size=300)}
    model = mf.Mixture(mf.Auto("gaussian"), 2, random_state=0).fit(table).model_
    marginal, cells = model.marginal(["y", "x"]), {name: table[name] for name in "xy"}
    assert [(block.d, block.kept) for block in marginal.blocks] == [(2, None)]
    assert_allclose(marginal.logpdf(cells), model.logpdf(cells | {"a": [None] * 300, "b": [None] * 300}))
