"""The distributions of missing cells in their columns' own terms: levels, whole steps and atoms."""

from collections.abc import Iterator

import numpy as np

from mixframe._ext import kernels
from mixframe.common.types import Array, Labels, Mask
from mixframe.distributions.mixture import FiniteMixture
from mixframe.family.factors import JoinedDistributions
from mixframe.integration.lattice import level_probabilities
from mixframe.integration.univariate import TIE
from mixframe.io.writing import nearest_places
from mixframe.schema.schema import Column
from mixframe.transforms.encoding import Encoding, listed, skipped_steps
from mixframe.transforms.pooling import by_level

LEAST = 1e-16  # the nearest that a quantile's level comes to 0 or 1


class NumberDistributions:
    """Of the wanted numbers of encoded rows, which are of one kind, given that they are at no atom.

    R has the rows' responsibilities, and `skipped` the `skipped_steps` of the numbers' column, if they are all in one.
    """

    def __init__(
        self, base: FiniteMixture, encoding: Encoding, U: Array, wanted: Mask, R: Array, skipped: Array | None = None
    ) -> None:
        columns = np.nonzero(wanted)[1]
        inner = encoding.inner[int(columns[0])]
        self.mixed = base.mixed_conditionals(U, wanted, R, inner.type != "real")
        self.is_read_at_steps = inner.type == "real" and inner.step > 0 and not encoding.is_identity
        self.is_discrete = self.is_read_at_steps or self.mixed.whole
        self.origin, self.step = (each[columns] for each in encoding.affine)
        self.skipped = np.empty(0) if skipped is None else skipped

    def _cdf(self, u: Array) -> Array:
        """Of a density that is read at whole numbers: their sum, from its integral, by Euler and Maclaurin.

        The curvature is taken between two whole numbers, so that it is zero for a discrete distribution.
        """
        if not self.is_read_at_steps:
            return self.mixed.cdf(u)
        before, at, after = (self.mixed.cdf(u + shift) for shift in (0.1, 0.5, 0.9))
        return np.clip(at - (after - 2 * at + before) / (24 * 0.4**2), before, after)

    def cdf(self, x: Array) -> Array:
        u = (x - self.origin) / self.step
        if self.is_discrete:
            u = np.floor(u) - np.searchsorted(self.skipped + np.arange(len(self.skipped)), u, side="right")
        return self._cdf(u)

    def ppf(self, q: Array | float) -> Array:
        u = self.mixed.ppf(q)
        if self.is_read_at_steps:
            u = np.ceil(u - 0.5)
            u += 1.0 * (self._cdf(u) < q - TIE) - (self._cdf(u - 1) >= q - TIE)
        return np.asarray(self.origin + self.step * (u + np.searchsorted(self.skipped, u, side="right")))

    def mean(self, is_rough: bool = False) -> Array:
        """A rough one is right to a small part of a step."""
        cdf = (lambda u: self.mixed.cdf(u + 0.5)) if is_rough else self._cdf
        places, counts = np.unique(self.skipped, return_counts=True)
        above = sum(
            count * (1 - cdf(np.full(self.mixed.size, gap - 1))) for gap, count in zip(places, counts, strict=True)
        )
        return np.asarray(self.origin + self.step * (self.mixed.mean() + above))

    def centre(self) -> Array:
        """The mean, at the nearest step of a discrete column, or the median where there is no mean."""
        return self.on_grid(self.mean_or_median())

    def mean_or_median(self) -> Array:
        means = self.mean(is_rough=True)
        return np.where(np.isnan(means), self.ppf(0.5), means) if np.isnan(means).any() else means

    def on_grid(self, x: Array) -> Array:
        return self.origin + self.step * np.rint((x - self.origin) / self.step) if self.is_discrete else x


class TabledDistributions:
    """Of one column whose `values` have `probabilities` of their own, (cells, values). The `rest` has what is left."""

    def __init__(self, base: FiniteMixture, encoding: Encoding, U: Array, j: int, R: Array, least: float = 0) -> None:
        column, has_rest, self.rest = encoding.schema[j], j in encoding.with_atoms, None
        place, count = encoding.marked(j)
        self.column, own = column, _only(place, U)
        self.values: Array = np.array(column.atoms) if has_rest else listed(column)
        table = level_probabilities(base.mixed_conditionals(U, own, R, True), count)
        self.probabilities, self.share = by_level(column, table[:, has_rest:]), table[:, 0] * has_rest
        if has_rest:
            U = np.where(own, 0, U)
            self.rest = NumberDistributions(
                base, encoding, U, _only(j, U), _responsibilities(base, U, least), skipped_steps(column)
            )

    def cdf(self, x: Array) -> Array:
        own = (self.probabilities * (self.values <= x[:, None])).sum(axis=1)
        return np.asarray(np.minimum(own + self.share * self.rest.cdf(x) if self.rest else own, 1))

    def ppf(self, q: Array | float) -> Array:
        cells, cumulative = np.arange(len(self.share)), self.probabilities.cumsum(axis=1)
        levels = np.broadcast_to(q, len(cells))
        rests = [self.share * self.rest.cdf(np.full(len(cells), value)) for value in self.values] if self.rest else 0
        passed = (cumulative + np.transpose(rests) < levels[:, None] - TIE).sum(axis=1)
        following: Array = np.append(self.values, np.inf if self.rest else self.values[-1])[passed]
        if not self.rest:
            return following
        left = (levels - np.pad(cumulative, ((0, 0), (1, 0)))[cells, passed]) / np.maximum(self.share, 1e-300)
        return np.where(left < 1, np.minimum(self.rest.ppf(np.clip(left, LEAST, 1 - LEAST)), following), following)

    def mean(self) -> Array:
        return np.asarray(self.probabilities @ self.values + (self.share * self.rest.mean() if self.rest else 0))

    def centre(self) -> Array:
        """A category's central level, or a number's mean without its codes, unless a code is likelier than not."""
        column, likeliest = self.column, self.values[self.probabilities.argmax(axis=1)]
        if self.rest:
            shares = self.probabilities * ~np.isin(self.values, column.codes)
            sums = shares @ self.values + self.share * self.rest.mean_or_median()
            means = self.rest.on_grid(sums / np.maximum(shares.sum(axis=1) + self.share, 1e-300))
            return np.where((self.probabilities - shares).max(axis=1) > 0.5, likeliest, means)
        return central_levels(column, self.values, self.probabilities)


def central_levels(column: Column, cells: Array, probabilities: Array) -> Array:
    """For each row of probabilities, the likeliest cell. Quantities give that nearest their mean, if none has half."""
    likeliest = cells[probabilities.argmax(axis=1)]
    if not (column.is_number and column.ordered) or column.scalar == "categorical":
        return np.asarray(likeliest)
    return np.where(probabilities.max(axis=1) > 0.5, likeliest, cells[nearest_places(cells, probabilities @ cells)])


def _responsibilities(base: FiniteMixture, U: Array, least: float) -> Array:
    R = base.responsibilities(U)
    if least:
        kernels.prune_rows(R, least)
    return R


def _only(j: int, U: Array) -> Mask:
    return np.broadcast_to(np.arange(U.shape[1]) == j, U.shape)


class CellDistributions(JoinedDistributions):
    """The distribution of each wanted cell of X, in row-major order. Responsibilities up to `least` count as zero."""

    def __init__(self, base: FiniteMixture, encoding: Encoding, X: Array, wanted: Mask, least: float = 0) -> None:
        super().__init__(list(_parts(base, encoding, X, wanted, least)))

    def centre(self) -> Array:
        """The value to impute."""
        return self.gathered(lambda distributions, _: distributions.centre())


def _parts(
    base: FiniteMixture, encoding: Encoding, X: Array, wanted: Mask, least: float
) -> Iterator[tuple[NumberDistributions | TabledDistributions, Labels]]:
    """Distributions, and their cells. Plain numbers of one kind share theirs, and any other column has its own."""
    U, numbers = encoding.forward(X)[0], np.cumsum(wanted).reshape(wanted.shape) - 1
    R = _responsibilities(base, U, least)
    kinds: dict[tuple[str, float], list[int]] = {}
    for j in np.flatnonzero(wanted.any(axis=0)).tolist():
        if len(encoding.schema.columns[j].marks):
            rows = np.flatnonzero(wanted[:, j])
            yield TabledDistributions(base, encoding, U[rows], j, R[rows], least), numbers[rows, j]
        else:
            kinds.setdefault((encoding.inner.columns[j].type, encoding.inner.columns[j].step), []).append(j)
    for columns in kinds.values():
        own = np.zeros(U.shape, dtype=bool)
        own[:, columns] = wanted[:, columns]
        rows = np.flatnonzero(own.any(axis=1))
        yield NumberDistributions(base, encoding, U[rows], own[rows], R[rows]), numbers[own[:, : X.shape[1]]]
