"""Formulas for Gaussian and Student-t components. `factors` are as the kernels take them."""

import functools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mixframe.api import Array, Columns, Labels, Mask
from mixframe.api.fast import kernels
from mixframe.api.toolkit import spread_indices

TAIL_STEPS = 512  # quantiles are linear between two of these, to a millionth where they have any weight
MOST_FILLS, FILL_GAIN = 60, 0.02  # the most EM steps for the normal that fills missing cells, and the least gain a row


class Scales(NamedTuple):
    """What a family keeps of `Columns`. It has no lowest or highest value, which a pickled model would give away."""

    centre: Array
    spread: Array
    local_spread: Array
    step: Array
    interval: Array
    constant: Mask
    total: float

    @classmethod
    def of(cls, columns: Columns) -> Self:
        return cls(*(getattr(columns, name) for name in cls._fields))


class Moments(NamedTuple):
    """The parts of the kernels' statistics. `seconds` is flat, and if dense only its lower triangle counts."""

    seconds: Array
    firsts: Array
    masses: Array
    excesses: Array

    @classmethod
    def split(cls, statistics: Array, d: int) -> Self:
        return cls(statistics[:, : -d - 2], statistics[:, -d - 2 : -2], statistics[:, -2], statistics[:, -1])

    def joined(self) -> Array:
        return np.column_stack(self)

    def shifted(self, shift: Array) -> Self:
        """The moments of the same rows, if each lay further from its mean by `shift`."""
        firsts = self.firsts + self.masses[:, None] * shift
        if self.seconds.shape == shift.shape:
            added = shift * (firsts + self.firsts)
        else:
            added = firsts[:, :, None] * shift[:, None] + shift[:, :, None] * self.firsts[:, None]
        return self._replace(seconds=self.seconds + added.reshape(self.seconds.shape), firsts=firsts)


def overall_normal(X: Array, w: Array, columns: Columns, update: kernels.Update) -> tuple[Array, Array]:
    """The `means` and `factors` of one normal, fitted by EM to a sample of rows with missing cells."""
    X = X[spread_indices(len(X), w, min(len(X), max(1024, 8 * X.shape[1])))]
    means, factors, score = columns.centre[None], np.diag(columns.spread)[None], -np.inf
    for _ in range(MOST_FILLS):
        normal = kernels.Ellipses(np.ones(1), means, factors, columns.interval**2 / 12)
        sums = normal.sweep(X)
        if sums[0] < score + FILL_GAIN * len(X):
            break
        (means, factors, _), score = update(normal, sums), sums[0]
    return means, factors


def rough_moments(X: Array, R: Array, columns: Scales) -> tuple[Array, Array]:
    """Each component's mean and, as far as filling missing cells needs it, its spread in each column."""
    seen = np.isfinite(X)
    if seen.all():
        means = X[0] + R.T @ (X - X[0]) / np.maximum(R.sum(axis=0), 1e-300)[:, None]
        return means, columns.spread + 0 * means
    Z = np.where(seen, (X - columns.centre) / columns.spread, 0)
    counts = R.T @ seen + 1e-3  # a column that a component never sees looks like the table
    means = R.T @ Z / counts
    variances = np.maximum((R.T @ (Z * Z) + 1e-3) / counts - means**2, 1e-12)
    return columns.centre + columns.spread * means, columns.spread * np.sqrt(variances)


def pooled(factors: Array, weights: Array, broad: bool) -> Array:
    """The harmonic mean of the covariances, which leaves narrow components narrow; if `broad`, their plain mean.
    That of diagonal ones is its diagonal.

    Components on tied values count as any other. Without them the prior would widen those, the more the fewer rows
    each had, and no split of one could pay.
    """
    if factors.ndim == 2:
        power = 1 if broad else -1
        return np.asarray((weights / weights.sum() @ factors ** (2 * power)) ** power)
    if broad or len(weights) == 1:
        return np.tensordot(weights / weights.sum(), factors @ factors.mT, 1)
    whiteners = np.linalg.inv(factors) * np.sqrt(weights / weights.sum())[:, None, None]
    root = np.linalg.inv(np.linalg.qr(whiteners.reshape(-1, whiteners.shape[2]), mode="r"))
    return root @ root.T


def gradient(factors: Array, counts: Array, firsts: Array, seconds: Array) -> tuple[Array, Array]:
    """The log-likelihood's gradient in the means and the covariances, from moments about the means."""
    seconds = seconds.reshape(factors.shape)
    if factors.ndim == 2:
        return firsts / factors**2, (seconds / factors**2 - counts[:, None]) / (2 * factors**2)
    whiteners, seconds = np.linalg.inv(factors), np.tril(seconds) + np.tril(seconds, -1).mT
    excess = whiteners @ seconds @ whiteners.mT - counts[:, None, None] * np.eye(firsts.shape[1])
    return (whiteners.mT @ (whiteners @ firsts[..., None]))[..., 0], whiteners.mT @ excess @ whiteners / 2


def by_dofs(dofs: Array, d: int, counts: Array, excesses: Array) -> Array:
    """The log-likelihood's gradient in the degrees of freedom."""
    from scipy.special import digamma

    return np.asarray((counts * (digamma((dofs + d) / 2) - digamma(dofs / 2) - np.log1p(d / dofs)) - excesses) / 2)


def anchor_gradient(factors: Array, anchor: Array, counts: Array) -> Array:
    """The gradient in the covariances of the log-likelihood of pseudo-rows with the factor `anchor`."""
    seconds = np.multiply.outer(counts, anchor @ anchor.T if anchor.ndim == 2 else anchor**2)
    return gradient(factors, counts, np.zeros(factors.shape[:2]), seconds)[1]


def thin_anchor_gradient(loadings: Array, deviations: Array, anchor: Array, prior: float) -> tuple[Array, Array]:
    """The same in loadings and deviations, for pseudo-rows with the deviations `anchor`, by Woodbury's identity."""
    own, target = deviations[..., None] ** -2, anchor[:, None] ** 2
    weighted = own * loadings
    reader = np.linalg.solve(np.eye(loadings.shape[2]) + loadings.mT @ weighted, weighted.mT).mT  # precision @ loadings
    inner, explained = reader.mT @ (target * reader), (weighted * reader).sum(axis=2, keepdims=True)
    squared = own * target * (own - 2 * explained) + (weighted @ inner * weighted).sum(axis=2, keepdims=True)
    by_loadings = own * target * reader - weighted @ inner - reader
    return prior * by_loadings, prior * (squared - own + explained)[..., 0] * deviations


def triangular(roots: Array) -> Array:
    """The Cholesky factors of roots @ roots.T, without the precision that forming it would lose."""
    factors = np.asarray(np.linalg.qr(roots.mT, mode="r")).mT
    return np.asarray(factors * np.sign(factors.diagonal(0, 1, 2))[:, None])


@dataclass(frozen=True)
class ScaledDistributions:
    """Normal distributions, or Student's if they have `dofs`."""

    centres: Array
    scales: Array
    dofs: Array | None

    @functools.cached_property
    def _distinct_dofs(self) -> tuple[Array, Labels]:
        """Distributions come by component, so equal ones are mostly neighbours."""
        assert self.dofs is not None
        firsts = np.flatnonzero(np.diff(self.dofs, prepend=np.nan))
        dofs, which = np.unique(self.dofs[firsts], return_inverse=True)
        return dofs, which.repeat(np.diff(firsts, append=len(self.dofs)))

    def cdf(self, x: Array) -> Array:
        from scipy import special

        z = (x - self.centres) / self.scales
        return np.asarray(special.ndtr(z) if self.dofs is None else special.stdtr(self.dofs, z))

    def ppf(self, q: Array | float) -> Array:
        from scipy import special

        if self.dofs is None:
            return np.asarray(self.centres + self.scales * special.ndtri(q))
        if np.any(far := np.less(q, 1e-100)):  # where stdtrit goes wrong, even in its sign
            shares = np.maximum(special.betaincinv(self.dofs / 2, 0.5, np.where(far, 2 * q, 1)), 1e-307)
            tail = self.centres - self.scales * np.sqrt(self.dofs * (1 - shares)) / np.sqrt(shares)
            return np.where(far, tail, self.ppf(np.where(far, 0.5, q)))
        dofs, which = (self.dofs, slice(None)) if np.ndim(q) else self._distinct_dofs
        return np.asarray(self.centres + self.scales * special.stdtrit(dofs, q)[which])

    def mean(self) -> Array:
        return self.centres if self.dofs is None else np.where(self.dofs > 1, self.centres, np.nan)

    def symmetric_nodes(self, levels: Array) -> tuple[Array, Array, Array, Array]:
        """The centres and scales; each one's place among the rows of `standard_quantiles`; and those."""
        places = np.zeros(len(self.centres)) if self.dofs is None else TAIL_STEPS / np.maximum(self.dofs, 1)
        return self.centres, self.scales, places, standard_quantiles(tuple(levels))


@functools.cache
def standard_quantiles(levels: tuple[float, ...]) -> Array:
    """Student's, with a row for each even step of 1 / dofs from 0 to 1."""
    from scipy import special

    return np.asarray(special.stdtrit(TAIL_STEPS / np.maximum(np.arange(TAIL_STEPS + 1), 1e-9)[:, None], levels))


def conditional(
    means: Array, factors: Array, dofs: Array | None, X: Array, labels: Labels, wanted: Mask
) -> ScaledDistributions:
    """As `Family.conditional`."""
    used = np.bincount(labels, minlength=len(means)) > 0
    used[0] |= not len(labels)
    ellipses, own = kernels.Ellipses(np.ones(used.sum()), means[used], factors[used]), (used.cumsum() - 1)[labels]
    if (labels[1:] >= labels[:-1]).all():
        centres, variances, distances = ellipses.conditional(X, own)
    else:
        order = np.argsort(labels, kind="stable")
        back = np.argsort(order)
        centres, variances, distances = (each[back] for each in ellipses.conditional(X[order], own[order]))
    at, d = np.flatnonzero(wanted), X.shape[1]
    centres, scales = centres.take(at), np.sqrt(variances.take(at))
    if dofs is None:
        return ScaledDistributions(centres, scales, None)
    after = dofs[labels] + np.isfinite(X) @ np.ones(d)
    widening = np.sqrt((dofs[labels] + np.fmin(distances, 1e300)) / after)
    return ScaledDistributions(centres, scales * widening[at // d], after[at // d])
