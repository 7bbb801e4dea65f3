"""Encoding, edges, warps and tables of responsibilities in every build that can run here, against NumPy and SciPy."""

import importlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from mixframe._ext import variants
from mixframe.integration.univariate import QUANTILE_NODES, QUANTILE_WEIGHTS
from mixframe.transforms.edges import Edge, Edges
from mixframe.transforms.monotone import Monotone
from mixframe.transforms.warp import Warp
from mixframe_plugins.families.elliptical_math import ScaledDistributions

INF, NAN = np.inf, np.nan
KNOTS = np.array([[0, 0.5, 1, 4, 5.0], [-3, -0.2, 1, 4, 9]])
SHAPES = np.array([[2, 0.5, -3, 40.0], [0, 1, 0, 0]]).T  # a bent column and a straight one


@pytest.fixture(params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


def code(grid=(0, 1, -INF, INF, False), bounds=(-INF, INF), **marks):
    names = ("uneven", "atoms", "skipped", "pools", "log_shares")
    return *grid, *bounds, *(np.array(marks.get(name, ()), float) for name in names)


@pytest.mark.parametrize(
    ("column", "cells", "encoded", "scores"),
    [
        (code(), [1.5, NAN], [[1.5], [NAN]], [0, 0]),
        (code((10, 5, 0, INF, True)), [20, 21, 5, NAN], [[2], [NAN], [NAN], [NAN]], [0, -9, -9, 0]),
        (code(bounds=(0, 1)), [0, 1.1], [[0], [1.1]], [0, -INF]),
        (code(uneven=[0.1, 2, 7]), [np.float32(0.1), 7, 3, 9], [[0], [2], [NAN], [NAN]], [0, 0, -9, -9]),
        (
            code((0, 1, 0, INF, True), atoms=[-1, 3], skipped=[3]),
            [-1, 2, 3, 4, -2, NAN],
            [[NAN, 1], [2, 0], [NAN, 2], [3, 0], [NAN, NAN], [NAN, NAN]],
            [0, 0, 0, 0, -9, 0],
        ),
        (code((0, 1, 0, 2, True), pools=[0, 1, 1], log_shares=[0, -1, -2]), [2, 3], [[1], [NAN]], [-2, -9]),
    ],
)
def test_each_kind_of_column_is_encoded(kernels, column, cells, encoded, scores):
    encoder = pickle.loads(pickle.dumps(kernels.Encoder((column,), -9)))
    U, found = encoder(np.tile(np.array(cells, float), 100)[:, None])
    assert_array_equal(U, np.tile(encoded, (100, 1)))
    assert_array_equal(found, np.tile(scores, 100))


def test_an_edge_is_linear_between_its_knots_and_beyond(kernels):
    (x, z), cells = KNOTS, np.r_[np.random.default_rng(0).uniform(-2, 7, 200), NAN]
    X, log_jacobians = np.c_[cells, cells], np.zeros(201)
    kernels.add_shifts(X, np.array([1]), x, z, log_jacobians)
    assert_allclose(X, np.c_[cells, cells + np.interp(cells, x, z - x)])
    assert_allclose(log_jacobians, np.log(np.r_[1, np.diff(z) / np.diff(x), 1])[np.searchsorted(x, cells)], atol=1e-14)


def test_a_bend_is_an_asinh_with_straight_ends(kernels):
    cells = np.r_[np.linspace(-5, 30, 201), NAN]
    Y, log_jacobians, u = np.c_[cells, cells], np.zeros(202), (cells - 2) / 0.5
    kernels.bend(Y, SHAPES, log_jacobians)
    root = np.hypot(1, curved := u.clip(-3, 40))
    assert_allclose(Y, np.c_[np.arcsinh(curved) + (u - curved) / root, cells], atol=1e-13)
    assert_allclose(log_jacobians, np.nan_to_num(-np.log(root / 2)), atol=1e-13)


@pytest.mark.parametrize("dof", [None, 2.5, 7.3, 400])
def test_bent_means_are_those_over_the_true_quantiles(kernels, dof):
    warp = Warp(np.full(2, -INF), np.full(2, INF), *np.ones((3, 2)), *SHAPES)
    transform = Monotone(2, warp, Edges([Edge(np.arange(2), *KNOTS)]))
    centres, scales, columns = np.array([0.3, 0.3, 2, 4.5]), np.array([0.8, 0, 0.1, 2]), np.array([0, 0, 0, 1])
    laws = ScaledDistributions(centres, scales, dof and np.full(4, dof))
    quantiles = centres + scales * (stats.t(dof) if dof else stats.norm).ppf(QUANTILE_NODES)[:, None]
    known = QUANTILE_WEIGHTS @ transform.take(columns).inverse(quantiles)
    knots = transform.edges.by_column(2)
    found = kernels.bent_means(*laws.symmetric_nodes(QUANTILE_NODES), QUANTILE_WEIGHTS, columns, SHAPES, knots)
    assert_allclose(found, known, rtol=2e-5)


@pytest.mark.parametrize("count", [1, 3, 8, 21])
def test_tables_of_responsibilities(kernels, count):
    rng = np.random.default_rng(count)
    table, weights = rng.normal(-900, 4, (30, count)), rng.dirichlet(np.ones(count))
    known, table[-1] = np.r_[special.softmax(table[:-1], axis=1), [weights]], -INF
    kernels.normalise_rows(table, weights)
    assert_allclose(table, known, rtol=1e-12)
    rows = np.array([2, 5, 29])
    labels, places = np.nonzero(known[rows].T > 0.01)
    assert_allclose(kernels.list_pairs(table, rows, 0.01), [labels, rows[places], known[rows[places], labels]])
    kernels.prune_rows(table, 0.01)
    assert_allclose(table, (kept := known * (known > 0.01)) / kept.sum(axis=1, keepdims=True), rtol=1e-12)


def test_shapes_that_do_not_agree_are_refused(kernels):
    X, one = np.zeros((3, 2)), np.ones(1)
    for call in (
        lambda: kernels.Encoder((code(),), 0)(X),
        lambda: kernels.Encoder((code(pools=[0]),), 0),
        lambda: kernels.add_shifts(X, np.array([2]), *KNOTS),
        lambda: kernels.add_shifts(X, np.array([0]), one, one),
        lambda: kernels.bend(X, SHAPES, one),
        lambda: kernels.bent_means(one, one, 2 * one, np.zeros((2, 1)), one, np.array([0]), SHAPES[:, :1], (KNOTS,)),
        lambda: kernels.normalise_rows(X, one),
        lambda: kernels.list_pairs(X, np.array([3]), 0),
    ):
        with pytest.raises(ValueError, match="The compiled kernel needs"):
            call()
