"""Gradients and curvatures of a block in its free coordinates: from its family, or else by differences."""

import functools

import numpy as np

from mixframe.common.types import Array, Labels
from mixframe.distributions.block import Block
from mixframe.family.learning import Derivatives, Priors

STEP_CHANGE = 1e-5  # the change in log-density at which differences are taken


class Differences:
    """Central differences, with steps found on the given rows so that the data's units do not matter."""

    def __init__(self, block: Block, X: Array, R: Array) -> None:
        self.groups = list(block.coordinates.groups())
        point, weights = block.coordinates.point, R / np.maximum(R.sum(axis=0), 1e-300)
        self.steps = 1e-6 * (abs(point) + 1e-3)
        for group in self.groups:
            for _ in range(8):
                change = np.clip(_change(block, point, group, self.steps, X), -1e100, 1e100)  # to keep squares finite
                squares = (weights * change**2).sum(axis=0)
                size = np.sqrt(squares if len(group) == block.count else squares.mean())
                factor = np.clip(STEP_CHANGE / np.maximum(size, 1e-300), 1e-4, 1e2)
                self.steps[group] = np.maximum(self.steps[group] * factor, 1e-14 * abs(point[group]))
                if (abs(np.log(factor)) < 1).all():
                    break

    def pullback(self, block: Block, X: Array, R: Array) -> Array:
        point = block.coordinates.point
        gradient = np.zeros(len(point))
        for group in self.groups:
            change = (R * _change(block, point, group, self.steps, X)).sum(axis=0)
            width = ((point + self.steps) - (point - self.steps))[group] / 2  # as rounded
            gradient[group] = (change if len(group) == block.count else change.sum()) / width
        return gradient

    def curvature(self, counts: Array) -> Array:
        """The diagonal of the Fisher information."""
        curvature = (STEP_CHANGE / self.steps) ** 2
        for group in self.groups:
            curvature[group] *= counts if len(group) == len(counts) else counts.sum()
        return curvature


def _change(block: Block, point: Array, group: Labels, steps: Array, X: Array) -> Array:
    """Half the change in log-density from one step down to one step up; zero where there is no density."""
    offset = np.zeros(len(point))
    offset[group] = steps[group]
    with np.errstate(all="ignore"):
        up, down = (block.family.log_density(block.moved_to(point + sign * offset).params, X) for sign in (1, -1))
        return np.nan_to_num((up - down) / 2, nan=0, posinf=0, neginf=0)


def _present(X: Array, R: Array) -> tuple[Array, Array]:
    """The rows that have any cell, and their responsibilities."""
    present = ~np.isnan(X).all(axis=1)
    return X[present], R[present]


class Gradients:
    """What gradient methods need of a block, near its present parameters. R holds the responsibilities."""

    def __init__(self, block: Block, X: Array, R: Array) -> None:
        self.block, self.X, self.R, self.own = block, X, R, Derivatives(block.family)

    @functools.cached_property
    def differences(self) -> Differences:
        return Differences(self.block, self.X, self.R)

    @functools.cached_property
    def factors(self) -> list["Gradients"]:
        """Of a product, whose coordinates are its factors' in turn. Only those that need differences take them."""
        return [Gradients(factor, *_present(self.X[:, columns], self.R)) for factor, columns in self.block.factors]

    def pullback(self, block: Block, X: Array, R: Array) -> Array:
        """The gradient of sum(R * the log-density before it is normalised)."""
        if self.own.pullback:
            return block.pull(self.own.pullback(block.params, X, R))
        if self.factors:
            pairs = zip(self.factors, block.factors, strict=True)
            return np.concatenate([own.pullback(factor, *_present(X[:, at], R)) for own, (factor, at) in pairs])
        return self.differences.pullback(block, X, R)

    def node_pullback(self, block: Block, k: int, X: Array, r: Array) -> Array:
        """The same for component k alone."""
        if not self.own.pullback:
            return self.pullback(block, X, np.outer(r, np.arange(block.count) == k))
        own = self.own.pullback(block.select([k]), X, r[:, None])
        gradient = {name: np.zeros(block.params[name].shape) for name in own}
        for name, value in own.items():
            gradient[name][... if block.kinds[name].shared else k] = value if block.kinds[name].shared else value[0]
        return block.pull(gradient)

    def prior(self, block: Block) -> tuple[float, Array]:
        """The log-prior and its gradient."""
        if not (log_prior := Priors(block.family).log_prior):
            return 0.0, np.zeros(block.coordinates.size)
        value, gradient = log_prior(block.params)
        return value, block.pull(gradient)

    def curvature(self, counts: Array) -> Array:
        """Roughly the objective's second derivative in each coordinate, for components with this many rows each."""
        if self.factors and not self.own.curvature:
            return np.concatenate([factor.curvature(counts) for factor in self.factors])
        if not self.own.curvature:
            return self.differences.curvature(counts)
        return self.block.coordinates.concatenate(self.own.curvature(self.block.params, counts))
