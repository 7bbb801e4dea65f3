"""A column's distribution within limits: a range for each row, and whether its cell may be missing."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixframe.chain.column import ColumnModel
from mixframe.chain.inputs import Design, Known
from mixframe.chain.numbers import Numbers
from mixframe.common.types import Array, Mask
from mixframe.rules.rule import Limits

NARROW = 1e-6  # of a continuum's range: within that, its density is constant


def are_within(model: ColumnModel, cells: Array, limits: Limits) -> Mask:
    """A code is in any range that is not empty."""
    low, high, may_miss = limits
    inside = (cells >= low) & (cells <= high) | np.isin(cells, model.column.codes) & (low <= high)
    return np.where(np.isnan(cells), may_miss, inside)


class _Range(NamedTuple):
    """For each row's ordinary `numbers`: the first and last points allowed, and the probabilities below and between."""

    numbers: Numbers
    low: Array
    high: Array
    below: Array
    mass: Array
    is_narrow: Mask

    def points(self, shares: Array) -> Array:
        points = self.numbers.quantiles((self.below + shares * self.mass).clip(0, 1 - 1e-16))
        return np.where(self.is_narrow, self.low + shares * (self.high - self.low), points.clip(self.low, self.high))


@dataclass(frozen=True, eq=False)
class Restricted:
    model: ColumnModel
    known: Known
    limits: Limits

    @functools.cached_property
    def _design(self) -> Design:
        return self.model.inputs.design(self.known)

    @property
    def _has_ranges(self) -> bool:
        """Without any, the many levels of a category need not be listed."""
        return bool(np.isfinite(self.limits[:2]).any())

    @functools.cached_property
    def _missing(self) -> Array:
        """The probability of the kinds before a missing cell, and its own."""
        if not self.model.may_be_missing:
            return np.zeros((2, self.known.n))
        return self.model.kinds.masses(self._design, len(self.model.marks) - 1)

    @functools.cached_property
    def _range(self) -> _Range:
        numbers = self.model.numbers_given(self._design, self.known, np.arange(self.known.n))
        edges, ends = numbers.model.bins.edges, self.model.lattice.ends(self.limits.low, self.limits.high)
        if self.model.lattice.step:  # from the outer edges of the first and last points to those points
            ends = ends + np.array([[0.5], [-0.5]])
        low, high = ends.clip(edges[0] - 1, edges[-1] + 1)
        (below, _, _), (upper, own, is_mass) = numbers.masses(low), numbers.masses(high)
        is_narrow = ~is_mass & (high - low < NARROW * np.ptp(edges))
        mass = np.where(is_narrow, own * (high - low), upper + own * is_mass - below)
        return _Range(numbers, low, high, below, mass.clip(0) * (low <= high), is_narrow)

    @functools.cached_property
    def _kinds(self) -> tuple[Array, Array]:
        """The cell of each mark and twin, and the probabilities of those and of a number that are within the limits."""
        model, n = self.model, self.known.n
        masses = np.array([model.kinds.masses(self._design, k)[1] for k in range(len(model.kinds.order))])
        copies = model.lattice.cells(model.copies(self.known))
        cells = np.vstack([model.marks[:, None].repeat(n, axis=1), copies])
        if model.numbers:
            stand_ins = masses[len(model.marks) : -1] * np.isnan(copies)
            masses[len(model.marks) : -1] -= stand_ins
            masses[-1] = (masses[-1] + stand_ins.sum(axis=0)) * self._range.mass
        masses[: len(cells)] *= are_within(model, cells, self.limits)
        return cells, masses

    @functools.cached_property
    def mass(self) -> Array:
        """The probability that the limits hold."""
        if self._has_ranges:
            return np.asarray(self._kinds[1].sum(axis=0))
        low, high, may_miss = self.limits
        return np.asarray(self._missing[1] * may_miss + (1 - self._missing[1]) * (low <= high))

    def draw(self, shares: Array) -> Array:
        """From two uniform numbers for each row. Where the limits have no `mass`, the cell means nothing."""
        if not self._has_ranges:
            (below, missing), (low, high, may_miss) = self._missing, self.limits
            first = shares[0] * (1 - missing * ~may_miss)
            first = np.where(first < below, first, first + missing * ~may_miss)
            return np.where(low <= high, self.model.draw(self.known, np.array([first, shares[1]])), np.nan)
        cells, masses = self._kinds
        if self.model.numbers:
            cells = np.vstack([cells, self.model.lattice.cells(self._range.points(shares[1]))])
        kinds = (np.cumsum(masses, axis=0) <= shares[0] * self.mass).sum(axis=0).clip(max=len(masses) - 1)
        return np.asarray(cells[kinds, np.arange(self.known.n)])
