"""The compiled network and its objective, in every build that this processor can run, against plain NumPy."""

import importlib
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from mixframe._ext import variants

# d, K, the units on each axis, the hidden layers, and whether there is a box
NETS = [
    (1, 1, 9, (), False),
    (1, 3, 0, (9,), True),
    (2, 2, 3, (5,), False),
    (3, 2, 2, (7, 1, 6), True),
    (5, 3, 0, (4, 9), False),
    (9, 1, 1, (2,), False),
]
each_net = pytest.mark.parametrize("shape", NETS, ids=str)


@pytest.fixture(scope="module", params=variants())
def kernels(request):
    return importlib.import_module(f"mixframe._ext.{request.param}")


class Reference:
    """A network with random weights, in NumPy."""

    def __init__(self, d, count, per_axis, hidden, boxed):
        self.d, self.count, self.per_axis, self.hidden = d, count, per_axis, hidden
        self.rng = rng = np.random.default_rng(0)
        self.outputs = 1 + d if per_axis else 1
        size = 2 + 3 * d * per_axis + sum((a + 1) * b + 1 for a, b in itertools.pairwise((d, *hidden)))
        size += hidden[-1] * self.outputs if hidden else 0
        self.centres, self.whiteners = rng.normal(size=(count, d)), np.eye(d) + 0.2 * rng.normal(size=(count, d, d))
        self.origin, self.reach = 0.6 * rng.normal(size=(count, size)), rng.uniform(0.2, 1, (2, size))
        self.box = np.array([[-2.0] * d, [2.5] * d]) if boxed else None
        self.point = 0.3 * rng.normal(size=count * (1 + d + d * d + size) + size)

    def compiled(self, kernels):
        fixed = self.centres, self.whiteners, self.origin, self.reach, self.box
        return kernels.Network(self.per_axis, self.hidden, *fixed, self.point)

    def rows(self, n):
        """Inside the box."""
        return self.rng.uniform(-2, 2.5, (n, self.d))

    def log_density(self, point, X):
        count, d = self.count, self.d
        ends = np.cumsum([count, count * d, count * d * d, self.origin.size])
        amplitudes, shifts, mixes, shapes, common = np.split(point, ends)
        thetas = self.origin + self.reach[0] * common + self.reach[1] * shapes.reshape(count, -1)
        unmix = (np.eye(d) + mixes.reshape(count, d, d)) @ self.whiteners
        Z = (X - self.centres[:, None]) @ unmix.mT - shifts.reshape(count, 1, d)
        logs = amplitudes - np.logaddexp(0, -np.column_stack([self.net(*pair) for pair in zip(thetas, Z, strict=True)]))
        if self.box is None:
            return logs - (4 + d) / 2 * np.log1p((Z**2).sum(axis=2).T / (10 * (4 + d)))
        return np.where((np.clip(X, *self.box) == X).all(axis=1, keepdims=True), logs, -np.inf)

    def net(self, theta, Z):
        def take(*shape):
            nonlocal theta
            part, theta = np.split(theta, [np.prod(shape, dtype=int)])
            return part.reshape(shape)

        bias, amplitude, (slopes, biases, weights) = take(), np.exp(take()), take(3, self.d, self.per_axis)
        units = Z
        for size in self.hidden:
            units = special.expit(units @ take(size, units.shape[1]).T + take(size)) * np.exp(take())
        out = units @ take(self.outputs, units.shape[1]).T if self.hidden else np.zeros((len(Z), self.outputs))
        assert not len(theta)
        bent = Z + out[:, 1:] if self.per_axis else Z
        return bias + out[:, 0] + amplitude * (weights * special.expit(slopes * bent[..., None] + biases)).sum((1, 2))


class Training:
    """The objective of a reference network on fixed nodes, in NumPy and compiled."""

    def __init__(self, kernels, shape, rho=0.0, logistic=False):
        self.net = net = Reference(*shape)
        self.rho, self.logistic, self.precision = rho, logistic, net.rng.uniform(0, 0.1, len(net.point))
        self.nodes = [net.rows(n) for n in (401, 30, 193)[: net.count]]
        self.log_weights = [net.rng.normal(size=len(nodes)) - np.log(len(nodes)) for nodes in self.nodes]
        self.point = np.r_[net.rng.normal(size=net.count), net.point + 0.1]
        self.kernel = kernels.NetworkObjective(net.compiled(kernels), self.precision, rho, logistic)

    def expected(self, point, X, w):
        mixing, own = np.split(point, [self.net.count])
        weights = special.expit(mixing) if self.logistic else np.exp(mixing)
        terms = [self.net.log_density(own, x)[:, k] + self.log_weights[k] for k, x in enumerate(self.nodes)]
        log_masses = np.array([special.logsumexp(each) for each in terms])
        scores = special.logsumexp(self.net.log_density(own, X) - log_masses, axis=1, b=weights / weights.sum())
        charge = self.rho * (np.expm1(log_masses) ** 2).sum() if self.rho else 0
        return np.average(scores, weights=w) - (charge + self.precision @ own**2) / 2

    def compiled(self, point, X, w):
        self.kernel.move_to(point)
        for k, nodes in enumerate(self.nodes):
            self.kernel.integrate(k, nodes, self.log_weights[k])
        sums = sum(self.kernel.gather(X[part], w[part]) for part in (slice(17), slice(17, None)))
        return self.kernel.conclude(sums, w.sum())


def assert_gradient(gradient, function, point):
    """Along random directions, each of which would show a fault in any coordinate."""
    for direction in np.random.default_rng(1).normal(size=(3, len(point))):
        slope = (function(point + 1e-6 * direction) - function(point - 1e-6 * direction)) / 2e-6
        assert gradient @ direction == pytest.approx(slope, rel=1e-6, abs=1e-6)


@each_net
def test_log_density_matches_numpy_for_any_length_and_layout(kernels, shape):
    net = Reference(*shape)
    for n in (0, 1, 7, 191, 192, 193, 601):
        X = 1.3 * net.rows(n)
        for table in (X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]):
            assert_allclose(net.compiled(kernels).log_density(table), net.log_density(net.point, X), atol=1e-11)


@each_net
def test_pullback_matches_differences_for_weights_of_either_sign_or_zero(kernels, shape):
    net = Reference(*shape)
    X = net.rows(431)
    R = net.rng.normal(size=(431, net.count)) * (net.rng.random((431, net.count)) < 0.7)
    R[-1, 0] = 0
    gradient = net.compiled(kernels).pullback(X, R)
    assert_gradient(gradient, lambda point: np.vdot(R, net.log_density(point, X)), net.point)


def test_far_rows_score_finitely_without_a_box(kernels):
    net = Reference(2, 2, 3, (5,), False)
    X = np.array([[1e3, -1e3], [1e12, 0], [1e100, 1e100], [-1e300, 1e300]])
    scores = net.compiled(kernels).log_density(X)
    assert np.isfinite(scores).all()
    assert_allclose(scores[:3], net.log_density(net.point, X[:3]), rtol=1e-11)


def test_box_includes_its_edges(kernels):
    net = Reference(1, 1, 0, (9,), True)
    network = net.compiled(kernels)
    assert np.isfinite(network.log_density(net.box)).all()
    assert_array_equal(network.log_density(np.nextafter(net.box, 2 * net.box)), -np.inf)


@each_net
@pytest.mark.parametrize(("rho", "logistic"), [(0.0, False), (0.7, True)])
def test_objective_and_its_gradient_match_numpy(kernels, shape, rho, logistic):
    training = Training(kernels, shape, rho, logistic)
    X, w = training.net.rows(230), training.net.rng.uniform(0, 2, 230)
    value, gradient = training.compiled(training.point, X, w)
    assert value == pytest.approx(training.expected(training.point, X, w), rel=1e-11)
    assert_gradient(gradient, lambda point: training.expected(point, X, w), training.point)


@pytest.mark.parametrize("shape", [(1, 3, 9, (), False), (2, 3, 3, (150,), False)], ids=["kept", "run again"])
def test_gradient_is_right_whether_a_component_owns_few_rows_or_many(kernels, shape):
    training = Training(kernels, shape)
    training.net.whiteners[0] *= 1e4  # it owns only the rows beside its centre
    training.nodes[0] = training.net.centres[0] + training.nodes[0] / 1e4
    training.log_weights[0] -= training.net.d * np.log(1e4)
    training.kernel = kernels.NetworkObjective(training.net.compiled(kernels), training.precision, 0, False)
    X, w = training.net.rows(900), training.net.rng.uniform(0, 2, 900)
    X[:250], X[500::9] = training.nodes[0][:250], training.nodes[0][-45:]
    gradient = training.compiled(training.point, X, w)[1]
    assert_gradient(gradient, lambda point: training.expected(point, X, w), training.point)


@pytest.mark.parametrize("rise", [-1000, 35, 1000])
def test_mass_survives_node_weights_of_any_size_in_any_order(kernels, rise):
    training = Training(kernels, (2, 1, 3, (5,), False))
    training.log_weights[0] += np.linspace(0, rise, 401)
    X, w = training.net.rows(40), np.ones(40)
    value, gradient = training.compiled(training.point, X, w)
    assert value == pytest.approx(training.expected(training.point, X, w), rel=1e-11)
    assert_gradient(gradient, lambda point: training.expected(point, X, w), training.point)


@each_net
def test_online_ascent_takes_one_gradient_step_for_each_row(kernels, shape):
    training = Training(kernels, shape, 0.3, True)
    X, rates, expected = training.net.rows(6), training.net.rng.uniform(0, 0.02, len(training.point)), training.point
    for row in X:
        expected = expected + rates * training.compiled(expected, row[None], np.ones(1))[1]
    training.kernel.move_to(training.point)
    edges = np.cumsum([0, *map(len, training.nodes)])
    point = training.kernel.ascend(rates, X, np.vstack(training.nodes), np.concatenate(training.log_weights), edges)
    assert_allclose(point, expected, atol=1e-12)


def test_arrays_of_the_wrong_shape_are_refused(kernels):
    training = Training(kernels, (2, 2, 3, (5,), False))
    net, kernel, X = training.net, training.kernel, training.net.rows(4)
    network = net.compiled(kernels)
    net.point = net.point[1:]
    for call in (
        lambda: net.compiled(kernels),
        lambda: network.log_density(X[:, :1]),
        lambda: network.pullback(X, np.ones((3, 2))),
        lambda: kernels.NetworkDensity(network, 2),
        lambda: kernel.move_to(training.point[1:]),
        lambda: kernel.integrate(2, X, np.zeros(4)),
        lambda: kernel.integrate(0, X, np.zeros(3)),
        lambda: kernel.gather(X, np.ones(3)),
        lambda: kernel.conclude(np.zeros(3), 1),
        lambda: kernel.ascend(0 * training.point, X, X, np.zeros(4), np.array([0, 5, 4])),
    ):
        with pytest.raises(ValueError, match="kernel"):
            call()
