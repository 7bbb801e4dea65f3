"""A target's marginals and conditionals, on grids that stretch into the tails or, if it is discrete, by sums."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.integration.contract import Target
from mixframe.integration.lattice import MOST_POINTS, LatticeLaws, lattice_nodes
from mixframe.table.logs import log_sum_exp
from mixframe.table.types import Array, Labels, Mask

NODES = {1: 257, 2: 81, 3: 41}  # on each axis, by the number of columns to integrate out
LAW_NODES = {0: 2049, 1: 513, 2: 129}  # along the column of a law, by the number of others that are missing


def _distinct(table: NDArray[Any]) -> tuple[NDArray[Any], Labels]:
    """The distinct rows, and which of them each row is. Sorting rows is slow, and they are often all alike."""
    if (table == table[:1]).all():
        return table[:1], np.zeros(len(table), np.intp)
    return np.unique(table, axis=0, return_inverse=True)


def patterns_of(X: Array) -> list[tuple[Mask, Labels]]:
    """Each pattern of holes, and the rows that have it."""
    patterns, which = _distinct(np.isnan(X))
    return [(pattern, np.flatnonzero(which == i)) for i, pattern in enumerate(patterns)]


def _guess(target: Target, X: Array, holes: Mask) -> tuple[Array, Array]:
    """Where the holes would lie if the target were normal: centres (n, m), and a root of their covariance."""
    whitener = np.linalg.inv(target.scale)
    turn, root = np.linalg.qr(whitener[:, holes])
    root = np.linalg.inv(root)
    offsets = (X[:, ~holes] - target.centre[~holes]) @ whitener[:, ~holes].T
    offsets /= np.maximum(1, np.linalg.norm(offsets, axis=1, keepdims=True) / 6)  # it is not normal far out
    return target.centre[holes] - offsets @ turn @ root.T, root


def _axis(centres: Array, scale: Array | float, box: Array | None, size: int) -> tuple[Array, Array]:
    """Evenly spaced t, (..., size), such that centre + scale * sinh(t) covers the support, and their spacing."""
    reach = min(0.65 * math.sqrt(size), 14)
    low, high = np.full(centres.shape, -reach), np.full(centres.shape, reach)
    if box is not None:
        low, high = (np.clip(np.arcsinh((edge - centres) / scale), -reach, reach) for edge in box)
    spacing = np.maximum(high - low, 1e-300) / (size - 1)
    return low[..., None] + spacing[..., None] * np.arange(size), spacing


def _whole_points(target: Target, columns: Mask) -> Array:
    assert target.box is not None
    if not (nodes := lattice_nodes(target.box[:, columns])):
        raise ValueError(
            f"A sum over a component's missing cells would take more than {MOST_POINTS:,} terms. "
            "Give the family a `marginal` and a `conditional`."
        )
    return nodes.points


def _sum_out(target: Target, X: Array, holes: Mask) -> Array:
    values, out = _whole_points(target, holes), np.empty(len(X))
    for rows in np.array_split(np.arange(len(X)), len(X) * len(values) // MOST_POINTS + 1):
        points = np.repeat(X[rows, None], len(values), axis=1)
        points[..., holes] = values
        out[rows] = log_sum_exp(target.log_density(points.reshape(-1, target.d)).reshape(points.shape[:2]))
    return out


def integrate_out(target: Target, X: Array, holes: Mask) -> Array:
    """The target's log-density, integrated over the holes, which every row has."""
    m = int(holes.sum())
    if not m:
        return target.log_density(X)
    if target.discrete:
        return _sum_out(target, X, holes)
    size, out = NODES[m], np.empty(len(X))
    centres, root = _guess(target, X, holes)
    box = None if target.box is None else target.box[:, holes]
    if box is not None:  # lay the grid along the box
        root, centres = np.diag(np.linalg.norm(root, axis=1)), np.clip(centres, *box)
    places = np.indices((size,) * m).reshape(m, -1)
    simpson = np.r_[1, np.tile([4, 2], size // 2)[:-1], 1] / 3 if box is not None else np.ones(size)
    for rows in np.array_split(np.arange(len(X)), len(X) * size**m // 2**18 + 1):
        t, spacing = _axis(centres[rows], root.diagonal(), box, size)
        log_weights = np.log(np.cosh(t) * spacing[..., None] * simpson)[:, np.arange(m)[:, None], places].sum(axis=1)
        values = centres[rows, None] + np.sinh(t)[:, np.arange(m)[:, None], places].mT @ root.T
        points = np.repeat(X[rows, None], size**m, axis=1)
        points[..., holes] = values if box is None else np.clip(values, *box)
        terms = target.log_density(points.reshape(-1, target.d)).reshape(log_weights.shape)
        out[rows] = log_sum_exp(terms + log_weights)
    return out + float(np.linalg.slogdet(root)[1])


@dataclass(frozen=True)
class GridLaws:
    """Laws known by their density in t at the points centre + scale * sinh(t), for evenly spaced t, (grids, size)."""

    centres: Array
    scales: Array
    t: Array
    densities: Array  # per step of the grid
    grids: Labels  # which each law has

    @functools.cached_property
    def _cumulative(self) -> tuple[Array, Array]:
        """The cdf at the nodes, by the trapezoid rule with its end correction, and the slopes there."""
        steps = (self.densities[:, 1:] + self.densities[:, :-1]) / 2 - np.diff(np.gradient(self.densities, axis=1)) / 12
        sums = np.cumsum(np.pad(np.maximum(steps, 0), ((0, 0), (1, 0))), axis=1)
        return sums / sums[:, -1:], self.densities / sums[:, -1:]

    def _at(self, places: Array) -> Array:
        """The cdf at fractional node numbers, by cubic interpolation."""
        (values, slopes), each = self._cumulative, self.grids
        i = np.clip(places, 0, values.shape[1] - 2).astype(np.intp)
        s, low, high = np.clip(places - i, 0, 1), values[each, i], values[each, i + 1]
        bulge = (1 - s) * (slopes[each, i] - (high - low)) - s * (slopes[each, i + 1] - (high - low))
        return np.asarray(np.clip(low + s * (high - low) + s * (1 - s) * bulge, low, high))

    @functools.cached_property
    def _axes(self) -> tuple[Array, ...]:
        """Each law's centre, scale, first t and step in t."""
        return tuple(
            each[self.grids] for each in (self.centres, self.scales, self.t[:, 0], self.t[:, 1] - self.t[:, 0])
        )

    def cdf(self, x: Array) -> Array:
        centres, scales, first, spacing = self._axes
        return self._at((np.arcsinh((x - centres) / scales) - first) / spacing)

    def ppf(self, q: Array | float) -> Array:
        centres, scales, first, spacing = self._axes
        places, step = np.zeros(len(self.grids)), float(self.t.shape[1] - 1)
        for _ in range(52):
            step /= 2
            places += step * (self._at(places + step) < q)
        return centres + scales * np.sinh(first + places * spacing)

    def mean(self) -> Array:
        weights = self.densities * np.r_[0.5, np.ones(self.t.shape[1] - 2), 0.5]
        means = self.centres + self.scales * (weights * np.sinh(self.t)).sum(axis=1) / weights.sum(axis=1)
        return np.asarray(means[self.grids])


def conditional(targets: Sequence[Target], X: Array, labels: Labels, wanted: Mask) -> GridLaws | LatticeLaws:
    """The law of each wanted cell under its row's target. Equal rows share their grids."""
    (owners, columns), d = np.nonzero(wanted), X.shape[1]
    size = LAW_NODES.get(int(np.isnan(X[owners]).sum(axis=1).max(initial=1)) - 1, 65)
    if targets[0].discrete:
        size = max(len(_whole_points(target, np.arange(d) == j)) for target in targets for j in range(d))
    grids, made = np.empty(len(owners), np.intp), 0
    parts = [(np.empty(0), np.empty(0), np.empty((0, size)), np.empty((0, size)))]
    for holes, sharing in patterns_of(X[owners]):
        keys = labels[owners[sharing]] * d + columns[sharing]
        for key in np.unique(keys).tolist():
            cells, (k, j) = sharing[keys == key], divmod(key, d)
            rows, back = _distinct(np.where(holes, 0, X[owners[cells]]))
            centres, scale, t, logs = _along(targets[k], rows, holes, j, size)
            parts.append((centres, np.full(len(rows), scale), t, logs))  # type: ignore[arg-type]
            grids[cells], made = made + back, made + len(rows)
    centres, scales, t, logs = (np.concatenate(field) for field in zip(*parts, strict=True))
    logs = np.maximum(logs, -1e300)
    densities = np.exp(logs - logs.max(axis=1, keepdims=True))
    if targets[0].discrete:
        return LatticeLaws(centres, densities / densities.sum(axis=1, keepdims=True), grids)
    return GridLaws(centres, scales, t, densities, grids)


def _along(target: Target, X: Array, holes: Mask, j: int, size: int) -> tuple[Array, float, Array, Array]:
    """A grid along column j for each row: its centres, its scale, its t, and the log-density in t."""
    box = None if target.box is None else target.box[:, j]
    t: Array
    if target.discrete and box is not None:  # the whole numbers from the "centre" up
        centres, scale, t = np.full(len(X), box[0]), 1.0, np.zeros((len(X), size))
        values = centres[:, None] + np.arange(size)
    else:
        (guesses, root), place = _guess(target, X, holes), int(holes[:j].sum())
        centres, scale = guesses[:, place], float(np.linalg.norm(root[place]))
        centres = centres if box is None else np.clip(centres, *box)
        t, _ = _axis(centres, scale, box, size)
        values = np.clip(centres[:, None] + scale * np.sinh(t), *((None, None) if box is None else box))
    points = np.repeat(X, size, axis=0)
    points[:, j] = values.ravel()
    logs = integrate_out(target, points, holes & (np.arange(len(holes)) != j))
    return centres, scale, t, logs.reshape(t.shape) + np.log(np.cosh(t))
