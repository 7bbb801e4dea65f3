from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mixframe as mf
from mixframe.api import Rows
from mixframe.api.toolkit import Column, Conditioning, Part, Priors, Schema, em_step, fit, resolve
from mixframe.fit.recipe import Recipe
from mixframe_plugins.families.auto import Auto
from mixframe_plugins.families.censored import Censored
from mixframe_plugins.families.gaussian import Gaussian
from mixframe_plugins.families.product import Product


def table(values, low=-np.inf, high=np.inf, others=()):
    """Rows with the values clipped, then any other (column, cells), then the sides."""
    names = [f"x{j}" for j in range(values.shape[1])]
    columns = [Column(name=name) for name in names] + [column for column, _ in others]
    columns += [Column(name=f"{name} side", role="side", source=name) for name in names]
    X = np.column_stack([values.clip(low, high), *(x for _, x in others), 1.0 * (values > high) - (values < low)])
    return Rows(X, None, Schema(tuple(columns), is_encoded=True))


def fitted(rows, count, family=None):
    problem = Recipe((Part(family or Censored(), count),)).problem(rows)
    return fit(problem, resolve("optimizer", "em"), np.random.default_rng(0)).model


def known(means, covariance):
    d = len(means)
    params = {"means": np.array([means], float), "factors": np.linalg.cholesky(covariance)[None]}
    return Censored(sides=tuple((d + j, j) for j in range(d))), params


def equicorrelated(d, r):
    return r + (1 - r) * np.eye(d)


def clusters(n, rng):
    means = np.array([[0.0, 0, 0, 0], [2, 2, -1.5, 1]])
    values = means[(rng.random(n) < 0.4) * 1] + rng.multivariate_normal(np.zeros(4), equicorrelated(4, 0.5), n)
    values[rng.random(values.shape) < 0.1] = np.nan
    return means, values


def test_a_clipped_normal_is_recovered_and_needs_no_second_component():
    rows = table(np.random.default_rng(0).multivariate_normal([2, 2], equicorrelated(2, 0.7), 2000), 1.5)
    one, two = fitted(rows, 1), fitted(rows, 2)
    means, covariances = one.blocks[0].family.numbers.moments(one.blocks[0].params)
    assert means[0] == pytest.approx([2, 2], abs=0.07)
    assert covariances[0] == pytest.approx(equicorrelated(2, 0.7), abs=0.1)
    assert 2000 * (em_step(two, rows)[0] - em_step(one, rows)[0]) < 8


def test_overlapping_clusters_with_limits_and_missing_cells_are_recovered():
    means, values = clusters(3000, np.random.default_rng(1))
    model = fitted(table(values, np.array([-0.3, -0.3, -2, -0.5]), 2.3), 2)
    order = np.argsort(model.blocks[0].params["means"][:, 0])
    assert model.blocks[0].params["means"][order] == pytest.approx(means, abs=0.12)
    assert model.weights[order] == pytest.approx([0.6, 0.4], abs=0.03)
