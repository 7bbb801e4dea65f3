"""Kinds of parameter, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime

from mixframe.api import Cholesky, Positive, Real, Simplex

KINDS = [Real((2, 3)), Positive((3,)), Simplex((2, 3)), Cholesky((3, 3))]


@pytest.mark.parametrize("kind", KINDS, ids=repr)
def test_any_free_coordinates_give_a_valid_value_and_come_back(kind):
    value = kind.constrain(3 * np.random.default_rng(0).normal(size=(4, *kind.shape)))
    assert kind.fault(value) is None
    assert_allclose(kind.constrain(kind.free(value)), value)


@pytest.mark.parametrize("kind", KINDS, ids=repr)
def test_gradients_and_degrees_of_freedom_match_the_jacobian(kind):
    free, gradient = np.random.default_rng(0).normal(size=(2, *kind.shape))
    jacobian = approx_fprime(free.ravel(), lambda x: kind.constrain(x.reshape(kind.shape)).ravel())
    assert_allclose(kind.pull(kind.constrain(free), gradient).ravel(), gradient.ravel() @ jacobian, atol=1e-6)
    assert kind.size == np.linalg.matrix_rank(jacobian, tol=1e-5)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Real(), np.inf),
        (Positive(), 0),
        (Simplex((2,)), [0.5, 0.6]),
        (Simplex((2,)), [1.5, -0.5]),
        (Cholesky((2, 2)), [[1, 1], [0, 1]]),
        (Cholesky((2, 2)), [[1, 0], [0, -1]]),
    ],
)
def test_an_invalid_value_has_a_fault(kind, value):
    assert kind.fault(np.array(value, dtype=float))
