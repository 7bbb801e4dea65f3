"""Scores and EM for components that share one covariance, at the cost of one matrix and not of one for each.

Working about one centre and not about each mean magnifies rounding, so past `MOST_LOSS` the plain route is taken.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mixframe.api import Array, Breakdown, Params
from mixframe.api.fast import kernels
from mixframe_plugins.families.elliptical_math import Moments

MOST_LOSS = 1e5  # the squared distance from the centre, column by column, in units of the conditional variances
EMPTY = 1e-12  # rows: a component with fewer stays where it is
PIECE = 2**18  # cells that are whitened at a time, so that they stay in the cache

Work = Callable[[Array, Array | None], Array]


class Whitened:
    """A kernel for complete rows. Once they are whitened, the components are spheres."""

    def __init__(self, weights: Array, means: Array, normal: kernels.Ellipses, dofs: Array | None) -> None:
        _, (self.centre,), (self.factor,), _ = normal.unpack(normal.flatten())
        self.normal, self.whitener, self.offsets = normal, normal.whitener(), means - self.centre
        self.precisions = np.einsum("ij,ij->j", self.whitener, self.whitener)
        self.white = self.offsets @ self.whitener.T
        self.weights, self.dofs, self.loss = weights, dofs, float((self.offsets**2 @ self.precisions).max())
        self.log_volume = float(np.log(self.factor.diagonal()).sum())

    def spheres(self, blur: float = 0) -> kernels.Ellipses:
        (count, d), ones = self.white.shape, np.ones(self.white.shape)
        lifts = np.full(count, -self.log_volume)
        return kernels.Ellipses(self.weights, self.white, ones, np.full(d, blur / d), self.dofs, lifts=lifts)

    @functools.cached_property
    def _spheres(self) -> kernels.Ellipses:
        return self.spheres()

    def write(self, method: str, X: Array, out: Array) -> bool:
        """What a method of the kernel writes. False if a cell was not finite."""
        write = getattr(self._spheres, method)
        return all(write(self.normal.whitened(X[part]), out[part]) for part in _pieces(X))


def _pieces(X: Array) -> list[slice]:
    count = X.size // max(PIECE, 768 * X.shape[1]) + 1
    return [slice(len(X) * i // count, len(X) * (i + 1) // count) for i in range(count)]


def _student_sweep(normal: kernels.Ellipses, spheres: kernels.Ellipses, X: Array, w: Array | None) -> Array:
    """The spheres' sums, and then the normal's, in which each row counts with its precision."""
    masses = np.empty(len(X))
    sweeps = (
        spheres.sweep(normal.whitened(X[part]), None if w is None else w[part], None, masses[part])
        for part in _pieces(X)
    )
    return np.concatenate([functools.reduce(np.add, sweeps), normal.sweep(X, masses)])


def _symmetric(sums: Array, d: int) -> Array:
    """The second moments among one component's sums."""
    lower = np.tril(sums[-d * d - d - 2 : -d - 2].reshape(d, d))
    return np.asarray(lower + np.tril(lower, -1).T)


def within_scatter(X: Array, R: Array, means: Array) -> Array:
    """That of complete rows about their components' means: about each row's expected mean, and that of the means."""
    w, offsets = R.sum(axis=1), means - means.mean(axis=0)
    shares = R / np.maximum(w, 1e-300)[:, None]
    residuals, common = X - shares @ means, R.T @ shares
    np.fill_diagonal(common, 0)
    return np.asarray(residuals.T * w @ residuals + offsets.T @ (np.diag(common.sum(axis=1)) - common) @ offsets)


def pooled_sums(scatter: Array, count: float, mass: float) -> Array:
    """The sums of one component that stands for all, and lies at the mean of its rows."""
    return np.concatenate([[0, count], scatter.ravel(), np.zeros(len(scatter)), [mass, 0]])


@dataclass(frozen=True)
class TiedStep:
    """An EM step on the flat point [weights, means, the factor, any degrees of freedom]. The rows must be complete.

    `update` is for the covariance, and `tails` for the degrees of freedom, if there are any.
    """

    count: int
    centre: Array
    noise: Array | None
    update: kernels.Update
    tails: kernels.Update | None
    weight_prior: kernels.WeightPrior
    gather: Callable[[Work], Array]
    total: float

    def unpacked(self, point: Array) -> tuple[Array, Params]:
        count, d = self.count, len(self.centre)
        weights, means, factor, dofs = np.split(point, np.cumsum([count, count * d, d * d]))
        params = {"means": means.reshape(count, d), "factors": factor.reshape(d, d)}
        return weights, params | ({"dofs": dofs} if self.tails else {})

    @functools.cached_property
    def scatter(self) -> Array:
        """That of all the rows about the centre, which no step changes."""
        d = len(self.centre)
        return _symmetric(self.gather(kernels.Ellipses(np.ones(1), self.centre[None], np.eye(d)[None]).sweep), d)

    def __call__(self, point: Array) -> tuple[float, Array]:
        weights, params = self.unpacked(point)
        means, factor, dofs = params["means"], params["factors"][None], params.get("dofs")
        if not (weights >= 0).all():
            raise Breakdown("The weights must be at least zero.")
        normal = kernels.Ellipses(np.ones(1), self.centre[None], factor, self.noise)
        view = Whitened(self.weight_prior.effective(weights), means, normal, dofs)
        is_safe = max(view.loss, view.precisions @ self.scatter.diagonal() / self.total) < MOST_LOSS
        score, counts, *parameters = self._pooled_step(view) if is_safe else self._plain_step(view, means)
        score += self.weight_prior.log_prior(weights)[0]
        parts = [part.ravel() for part in (self.weight_prior.estimate(counts), *parameters) if part is not None]
        return score / self.total, np.concatenate(parts)

    def _plain_step(self, view: Whitened, means: Array) -> tuple[float, Array, Array, Array, Array | None]:
        factors = np.broadcast_to(view.factor, (self.count, *view.factor.shape))
        ellipses = kernels.Ellipses(view.weights, means, factors, self.noise, view.dofs)
        sums = self.gather(ellipses.sweep)
        means, factors, dofs = self.update(ellipses, sums)
        return sums[0] + self.update.log_prior(ellipses), sums[1 : 1 + self.count], means, factors[0], dofs

    def _pooled_step(self, view: Whitened) -> tuple[float, Array, Array, Array, Array | None]:
        count, d, dofs = self.count, len(self.centre), None
        blur = 0.0 if self.noise is None else float(view.precisions @ self.noise)
        if self.tails:
            spheres = view.spheres(blur)
            sums = self.gather(functools.partial(_student_sweep, view.normal, spheres))
            sums, scatter = sums[: -d * d - d - 4], _symmetric(sums, d)
            own = Moments.split(sums[1 + count :].reshape(count, -1), d)
            firsts = (own.firsts + own.masses[:, None] * view.white) @ view.factor.T
            score, dofs = sums[0] + self.tails.log_prior(spheres), self.tails(spheres, sums)[2]
        else:
            # Responsibilities need only the terms that are linear in a row. So they are those of components with a
            # diagonal covariance, whose means are moved to give the same terms; the rest is in the scatter.
            moved = self.centre + view.white @ view.whitener / view.precisions
            offsets, scatter = moved - self.centre, self.scatter
            lifts = (offsets**2 @ view.precisions - (view.white**2).sum(axis=1) - np.log(view.precisions).sum()) / 2
            deviations = np.broadcast_to(view.precisions**-0.5, moved.shape)
            sums = self.gather(kernels.Ellipses(view.weights, moved, deviations, lifts=lifts).sweep)
            own = Moments.split(sums[1 + count :].reshape(count, -1), d)
            firsts = own.firsts + own.masses[:, None] * offsets
            rest = np.vdot(view.whitener @ scatter, view.whitener) - view.precisions @ scatter.diagonal()
            score = sums[0] - rest / 2 - self.total * (view.log_volume + blur / 2)
        counts = sums[1 : 1 + count]
        owns = ((counts >= EMPTY) & (own.masses > 0))[:, None]
        offsets = np.divide(firsts, own.masses[:, None], out=view.offsets.copy(), where=owns)
        pooled = pooled_sums(scatter - offsets.T @ firsts, self.total, own.masses.sum())
        factor = self.update(view.normal, pooled)[1]
        return score + self.update.log_prior(view.normal), counts, self.centre + offsets, factor, dofs
