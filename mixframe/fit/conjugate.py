"""The posterior of a Gaussian mixture under conjugate priors, in the form of scikit-learn's variational Bayes.

The formulas are those of Bishop's Pattern Recognition and Machine Learning, section 10.2, and for the weights of a
Dirichlet process those of Blei and Jordan. Covariances are (K, d, d), or (K, d) if they are diagonal or spherical.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, digamma, gammaln

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Mask
from mixframe.data.rows import Rows
from mixframe.errors import Breakdown
from mixframe.fit.em_step import Sums

SINGULAR = "A posterior covariance is singular. Leave reg_covar at its default, or give a covariance_prior."


class Prior(NamedTuple):
    """`floor` is a variance that each row adds to each column."""

    form: str
    is_process: bool
    concentration: float
    mean_precision: float
    mean: Array
    dof: float
    covariance: Array
    floor: Array


@dataclass(frozen=True, eq=False)
class Posterior:
    """The rows that each component owns, and the expectations of its mean and, inverted, of its precision.

    scatters: those of each component's own rows about their mean, if an iteration has just gathered them.
    """

    prior: Prior
    counts: Array
    means: Array
    covariances: Array
    scatters: Array | None = None

    def take(self, order: Labels) -> "Posterior":
        scatters = None if self.scatters is None else self.scatters[order]
        return Posterior(self.prior, self.counts[order], self.means[order], self.covariances[order], scatters)

    @property
    def moments(self) -> "Moments":
        """The moments that it was made from, each about its own rows' mean."""
        assert self.scatters is not None
        stretch = self.mean_precisions / np.maximum(self.counts, 1e-300)
        centres = self.prior.mean + (self.means - self.prior.mean) * stretch[:, None]
        return Moments(centres, self.counts, 0 * centres, self.scatters)

    @functools.cached_property
    def concentrations(self) -> Array:
        """Of the weights' Dirichlet distribution, (K,), or of the beta distributions of a process's sticks, (2, K)."""
        if not self.prior.is_process:
            return self.prior.concentration + self.counts
        later = np.append(np.cumsum(self.counts[:0:-1])[::-1], 0)
        return np.array([1 + self.counts, self.prior.concentration + later])

    @property
    def mean_precisions(self) -> Array:
        return self.prior.mean_precision + self.counts

    @property
    def dofs(self) -> Array:
        return self.prior.dof + (self.counts.mean() + 0 * self.counts if self.prior.form == "tied" else self.counts)

    @property
    def weights(self) -> Array:
        shares = self.concentrations / self.concentrations.sum(axis=0)
        weights = shares[0] * np.append(1, np.cumprod(shares[1, :-1])) if self.prior.is_process else shares
        return np.asarray(weights / weights.sum())

    @functools.cached_property
    def factors(self) -> Array:
        if self.covariances.ndim == 2 and (self.covariances > 0).all():
            return np.sqrt(self.covariances)
        try:
            if self.covariances.ndim == 3:
                return np.linalg.cholesky(self.covariances)
        except np.linalg.LinAlgError:
            pass
        raise Breakdown(SINGULAR)

    @functools.cached_property
    def _halves(self) -> Array:
        return (self.dofs[:, None] - np.arange(self.means.shape[1])) / 2

    @functools.cached_property
    def _log_volumes(self) -> Array:
        return np.asarray(
            np.log(self.factors.diagonal(0, 1, 2) if self.factors.ndim == 3 else self.factors).sum(axis=1)
        )

    @functools.cached_property
    def offsets(self) -> Array:
        """What a component's expected log-weight and log-density add to the log-density at its expectations."""
        logs = digamma(self.concentrations) - digamma(self.concentrations.sum(axis=0))
        logs = logs[0] + np.append(0, np.cumsum(logs[1, :-1])) if self.prior.is_process else logs
        d = self.means.shape[1]
        correction = digamma(self._halves).sum(axis=1) - d * (np.log(self.dofs / 2) + 1 / self.mean_precisions)
        return np.asarray(logs + correction / 2)

    @property
    def log_normaliser(self) -> float:
        """With the entropy of the responsibilities, that is the lower bound, less terms that no fit changes."""
        a, d, dofs = self.concentrations, self.means.shape[1], self.dofs
        of_weights = betaln(*a).sum() if self.prior.is_process else gammaln(a).sum() - gammaln(a.sum())
        of_precisions = gammaln(self._halves).sum() - dofs @ (self._log_volumes + d / 2 * np.log(dofs / 2))
        return float(of_weights + of_precisions - d / 2 * np.log(self.mean_precisions).sum())

    def step(self, rows: Rows, alive: Mask) -> tuple[float, "Posterior"]:
        """The lower bound and the posterior after one iteration, in which the `alive` components share the rows."""
        offsets, means, factors = self.offsets[alive], self.means[alive], self.factors[alive]
        offsets = offsets - offsets.max()
        likelihood, moments = gathered(rows, np.exp(offsets), means, factors)
        if factors.ndim == 3:
            whiteners = np.linalg.inv(factors)
            distances = np.vdot(whiteners @ moments.seconds, whiteners)
        else:
            distances = (moments.seconds / factors**2).sum()
        heights = offsets - self._log_volumes[alive] - rows.d / 2 * math.log(2 * math.pi)
        entropy = likelihood - (moments.counts @ heights - distances / 2)
        after = updated(self.prior, moments, alive)
        return entropy + after.log_normaliser, after


class Moments(NamedTuple):
    """Each component's rows: their weight, and their first and second moments about `centres`."""

    centres: Array
    counts: Array
    firsts: Array
    seconds: Array


def gathered(rows: Rows, weights: Array, means: Array, factors: Array) -> tuple[float, Moments]:
    """One compiled pass: the log-likelihood, and the moments, with what is expected of the missing cells."""
    (count, d), area = means.shape, factors[0].size
    sums = Sums.split(rows.sum(kernels.Ellipses(weights, means, factors).sweep, count, lean=True), count)
    seconds = sums.statistics[:, :area].reshape(factors.shape)
    if factors.ndim == 3:
        seconds = np.where(np.tri(d, dtype=bool), seconds, seconds.mT)
    return sums.likelihood, Moments(means, sums.counts, sums.statistics[:, area : area + d], seconds)


def updated(prior: Prior, moments: Moments, alive: Mask) -> Posterior:
    """The posterior, if the `alive` components own these rows and the others none."""
    is_dense, d = moments.seconds.ndim == 3, len(prior.mean)

    def square(vectors: Array) -> Array:
        return vectors[:, :, None] * vectors[:, None] if is_dense else vectors**2

    # The prior's mean counts as `mean_precision` rows. Moments about the rows' own centre lose nothing to rounding.
    n, beta = moments.counts, prior.mean_precision
    shifts = moments.firsts / np.maximum(n, 1e-300)[:, None]
    gaps = moments.centres + shifts - prior.mean
    counts, means = np.zeros(len(alive)), np.zeros((len(alive), d))
    counts[alive], means[alive] = n, gaps * (n / (n + beta))[:, None]
    scatters = np.zeros((len(alive), *moments.seconds.shape[1:]))
    floors = np.multiply.outer(n, np.diag(prior.floor) if is_dense else prior.floor)
    scatters[alive] = moments.seconds - square(shifts * n[:, None] ** 0.5) + floors
    spread = scatters.copy()
    spread[alive] += square(gaps * (n * beta / (n + beta))[:, None] ** 0.5)
    owned = counts
    if prior.form == "tied":
        spread[:], owned = spread.mean(axis=0), np.full(len(counts), counts.mean())
    elif prior.form == "spherical":
        spread[:] = spread.mean(axis=1, keepdims=True)
    covariances = np.ascontiguousarray(((spread + prior.covariance).T / (prior.dof + owned)).T)
    return Posterior(prior, counts, means + prior.mean, covariances, scatters)
