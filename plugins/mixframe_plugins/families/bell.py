"""The weights with which a neural component starts, and the reach of each: its prior standard deviation."""

import functools
import itertools

import numpy as np

from mixframe.api import Array, Rng

CENTRES = np.array([-6, -4, -2.5, -1.2, 0, 1.2, 2.5, 4, 6])  # of the sigmoid units along each axis
SLOPE = 1.3  # of those units
PEAK = -3.0  # the net's output at the centre: far enough down the sigmoid for it to act as an exponential


@functools.cache
def _bell() -> Array:
    """Output weights with which the axis units trace a normal log-density that has exponential tails."""
    z = np.linspace(-7, 7, 281)
    # The envelope supplies a tenth of the curvature.
    goal = 0.9 * np.where(abs(z) < 3, -(z**2) / 2, 4.5 - 3 * abs(z))
    units = 1 / (1 + np.exp(-SLOPE * (z[:, None] - CENTRES))) - 1 / (1 + np.exp(SLOPE * CENTRES))
    emphasis = np.exp(goal / 6)
    return np.asarray(np.linalg.lstsq(units * emphasis[:, None], goal * emphasis)[0])


def _bell_part(d: int) -> tuple[Array, Array]:
    """The net's bias and its axis units: their starting values, and their reach."""
    weights = _bell()
    bias = PEAK - d * weights @ (1 / (1 + np.exp(SLOPE * CENTRES)))
    origin = [np.full(len(CENTRES), SLOPE), -SLOPE * CENTRES, weights]
    # A unit with a large output weight changes the density more, so its slope and bias get less room.
    reach = [0.5 / ((1 + abs(weights)) * np.maximum(abs(CENTRES), 1)), 1 / (1 + abs(weights)), np.ones(len(CENTRES))]
    return np.r_[bias, 0, *(np.tile(part, d) for part in origin)], np.r_[1, 0.05, *(np.tile(part, d) for part in reach)]


def _perceptron_part(d: int, hidden: tuple[int, ...], beside_bell: bool, rng: Rng) -> tuple[Array, Array]:
    """Random hidden layers, and their reach. Beside a bell they start with no effect, and can warp its axes."""
    origin, reach = [], []
    for level, (inputs, units) in enumerate(itertools.pairwise((d, *hidden))):
        spread = (4 if level else 1.5) / np.sqrt(inputs)
        weights = spread * rng.standard_normal((units, inputs))
        biases = 1.5 * rng.standard_normal(units) - (weights.sum(axis=1) / 2 if level else 0)
        origin += [weights.ravel(), biases, [0.0]]
        reach += [np.full(weights.size, 0.6 * spread), np.full(units, 0.5), [0.05]]
    if hidden and beside_bell:
        origin.append(np.zeros((1 + d) * hidden[-1]))
        reach.append(np.r_[np.full(hidden[-1], 0.5), np.full(d * hidden[-1], 1 / d)])
    elif hidden:
        origin.append(rng.uniform(-0.5, 0.5, hidden[-1]))
        reach.append(np.ones(hidden[-1]))
    return np.concatenate([[], *origin]), np.concatenate([[], *reach])


def starting_weights(d: int, hidden: tuple[int, ...], with_bell: bool, shared: bool, rng: Rng) -> tuple[Array, Array]:
    """One net's weights, and the prior's spread of what it has in common with the others and what is its own."""
    layers, layers_reach = _perceptron_part(d, hidden, with_bell, rng)
    if not with_bell:
        own = np.r_[6, 0, 8 * layers_reach]
        return np.r_[PEAK, 0, layers], np.array([0 * own, own])
    bell, reach = _bell_part(d)
    common, own_scale = (2, 0.3) if d == 1 else (1.5, 0.5)
    if not shared:
        common, own_scale = 0, np.hypot(common, own_scale)
    reaches = [np.r_[common * reach, 0 * layers_reach], np.r_[own_scale * reach, layers_reach]]
    return np.r_[bell, layers], np.array(reaches)


def skew_axes(Z: Array, weights: Array) -> Array:
    """The rotation of whitened rows that makes each axis as skewed as it can be, to the right: a fixed-point ICA."""
    rotation = np.linalg.eigh(Z.T * (weights * (Z**2).sum(axis=1)) @ Z)[1].T
    for _ in range(30):
        Y = Z @ rotation.T
        skew = weights @ (Y * Y * Y)
        left, _, right = np.linalg.svd((Y * Y).T * weights @ Z + 0.05 * np.where(skew < 0, -1, 1)[:, None] * rotation)
        rotation = left @ right
    return np.asarray(rotation[np.argsort(-weights @ (Z @ rotation.T) ** 3)])
