"""Gradients and curvatures of a block in its free coordinates: from its family, or else by differences."""

import functools
from collections.abc import Iterator

import numpy as np

from mixframe.contracts.family import Family
from mixframe.data.types import Array, Labels
from mixframe.model.block import Block

NUDGE = 1e-5  # the change in log-density at which differences are taken


class Differences:
    """Central differences, with steps found on the given rows so that the data's units do not matter."""

    def __init__(self, block: Block, X: Array, R: Array) -> None:
        self.groups = list(_groups(block))
        point, shares = block.flatten(), R / np.maximum(R.sum(axis=0), 1e-300)
        self.steps = 1e-6 * (abs(point) + 1e-3)
        for group in self.groups:
            for _ in range(8):
                squares = (shares * _change(block, point, group, self.steps, X) ** 2).sum(axis=0)
                size = np.sqrt(squares if len(group) == block.count else squares.mean())
                factor = np.clip(NUDGE / np.maximum(size, 1e-300), 1e-4, 1e2)
                self.steps[group] = np.maximum(self.steps[group] * factor, 1e-14 * abs(point[group]))
                if (abs(np.log(factor)) < 1).all():
                    break

    def pullback(self, block: Block, X: Array, R: Array) -> Array:
        point = block.flatten()
        gradient = np.zeros(len(point))
        for group in self.groups:
            change = (R * _change(block, point, group, self.steps, X)).sum(axis=0)
            width = ((point + self.steps) - (point - self.steps))[group] / 2  # as rounded
            gradient[group] = (change if len(group) == block.count else change.sum()) / width
        return gradient

    def curvature(self, counts: Array) -> Array:
        """The diagonal of the Fisher information."""
        curvature = (NUDGE / self.steps) ** 2
        for group in self.groups:
            curvature[group] *= counts if len(group) == len(counts) else counts.sum()
        return curvature


def _groups(block: Block) -> Iterator[Labels]:
    """Coordinates that can be nudged together: the same one of every component, or a shared one alone."""
    at = 0
    for name, kind in block.kinds.items():
        if kind.size:
            size = block.params[name].size
            yield from np.arange(at, at + size).reshape(1 if kind.shared else block.count, -1).T
            at += size


def _change(block: Block, point: Array, group: Labels, steps: Array, X: Array) -> Array:
    """Half the change in log-density from one step down to one step up; zero where there is no density."""
    nudge = np.zeros(len(point))
    nudge[group] = steps[group]
    with np.errstate(all="ignore"):
        up, down = (block.family.log_density(block.unflatten(point + sign * nudge).params, X) for sign in (1, -1))
        return np.nan_to_num((up - down) / 2, nan=0, posinf=0, neginf=0)


class Gradients:
    """What gradient methods need of a block, near its present parameters. R says which rows its components own."""

    def __init__(self, block: Block, X: Array, R: Array) -> None:
        self.block, self.X, self.R = block, X, R

    @functools.cached_property
    def differences(self) -> Differences:
        return Differences(self.block, self.X, self.R)

    def pullback(self, block: Block, X: Array, R: Array) -> Array:
        """The gradient of sum(R * the log-density before it is normalised)."""
        if block.family.offers(Family.pullback):
            return block.pull(block.family.pullback(block.params, X, R))
        return self.differences.pullback(block, X, R)

    def node_pullback(self, block: Block, k: int, X: Array, r: Array) -> Array:
        """The same for component k alone."""
        if not block.family.offers(Family.pullback):
            return self.pullback(block, X, np.outer(r, np.arange(block.count) == k))
        own = block.family.pullback(block.take([k]).params, X, r[:, None])
        gradient = {name: np.zeros(block.params[name].shape) for name in own}
        for name, value in own.items():
            gradient[name][... if block.kinds[name].shared else k] = value if block.kinds[name].shared else value[0]
        return block.pull(gradient)

    def prior(self, block: Block) -> tuple[float, Array]:
        """The log-prior and its gradient."""
        if not block.family.offers(Family.log_prior):
            return 0.0, np.zeros(block.n_free)
        value, gradient = block.family.log_prior(block.params)
        return value, block.pull(gradient)

    def curvature(self, counts: Array) -> Array:
        """Roughly the objective's second derivative in each coordinate, if the components own this many rows."""
        block = self.block
        if not block.family.offers(Family.curvature):
            return self.differences.curvature(counts)
        return block.concatenate(block.family.curvature(block.params, counts))
