"""A target's marginals and conditionals, on grids that stretch into the tails or, if it is discrete, by sums."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.logs import log_sum_exp
from mixframe.common.types import Array, Labels, Mask
from mixframe.errors import Breakdown
from mixframe.integration import sums
from mixframe.integration.axes import Axes
from mixframe.integration.contract import Target
from mixframe.integration.lattice import MOST_POINTS
from mixframe.integration.modes import WRONG_MASS, Modes
from mixframe.integration.univariate import GridDistributions, MixedDistributions

NODES = {1: 257, 2: 81, 3: 41}  # on each axis, by the number of columns to integrate out
CELL_NODES = {0: 2049, 1: 513, 2: 129, 3: 65}  # along a cell's own column, by the number of other missing cells
NORMAL_WITHIN = 6  # standard deviations, past which a given cell moves the guess at the others no further


def _distinct(table: NDArray[Any]) -> tuple[NDArray[Any], Labels]:
    """The distinct rows, and which of them each row is. Sorting rows is slow, and they are often all alike."""
    if (table == table[:1]).all():
        return table[:1], np.zeros(len(table), np.intp)
    return np.unique(table, axis=0, return_inverse=True)


def patterns_of(X: Array) -> list[tuple[Mask, Labels]]:
    """Each pattern of missing cells, and the rows that have it."""
    patterns, which = _distinct(np.isnan(X))
    return [(pattern, np.flatnonzero(which == i)) for i, pattern in enumerate(patterns)]


def normal_conditionals(target: Target, X: Array, missing: Labels) -> tuple[Array, Array]:
    """Where the missing cells, (n or 1, m), would lie if the target were normal: centres, and roots of covariances."""
    whitener = np.linalg.inv(target.scale)
    turns, roots = np.linalg.qr(whitener.T[missing].mT)
    roots = np.linalg.inv(roots)
    offsets = np.nan_to_num(X - target.centre) @ whitener.T
    along = offsets[:, None] @ turns
    distances = np.linalg.norm(offsets - (along @ turns.mT)[:, 0], axis=1, keepdims=True)
    centres = target.centre[missing] - (along @ roots.mT)[:, 0] / np.maximum(1, distances / NORMAL_WITHIN)
    return centres if target.box is None else np.clip(centres, *target.box[:, missing]), roots


def _normal_conditional(target: Target, X: Array, missing: Mask) -> tuple[Array, Array]:
    """The same for rows that share their missing cells, and so one root."""
    centres, [root] = normal_conditionals(target, np.where(missing, np.nan, X), np.flatnonzero(missing)[None])
    return centres, root


def _on_grid(target: Target, X: Array, missing: Mask) -> Array:
    """The log-density of a target with one mode, integrated over the missing cells."""
    if not (m := int(missing.sum())):
        return target.log_density(X)
    size, out = NODES[m], np.empty(len(X))
    centres, root = _normal_conditional(target, X, missing)
    each = (slice(None), np.arange(m)[:, None], np.indices((size,) * m).reshape(m, -1))
    values: Array
    for rows in np.array_split(np.arange(len(X)), len(X) * size**m // MOST_POINTS + 1):
        if target.box is None:
            steps, log_weights = Axes.around(np.zeros((1, m)), np.ones(m), None, size).nodes(size)
            values, log_volume = centres[rows, None] + steps[each].mT @ root.T, np.linalg.slogdet(root)[1]
        else:  # lay the grid along the box
            axes = Axes.around(centres[rows], np.linalg.norm(root, axis=1), target.box[:, missing], size)
            steps, log_weights = axes.nodes(size)
            values, log_volume = steps[each].mT, 0
        terms = sums.filled(target, X[rows], missing, values) + log_weights[each].sum(axis=1)
        out[rows] = log_sum_exp(terms) + log_volume
    return out


def integrate_out(modes: Modes, X: Array, missing: Mask) -> Array:
    """A target's log-density, integrated over the missing cells, which every row has."""
    if modes.frames[0].discrete:
        rows, back = _distinct(np.where(missing, 0, X))
        return sums.sum_out(modes.frames[0], modes.window, rows, missing)[back]
    return log_sum_exp(np.array([_on_grid(part, X, missing) for part in modes.parts]), axis=0)


def _along(target: Target, X: Array, missing: Mask, j: int, size: int) -> tuple[Axes, Array]:
    """A grid along column j for each row, and the log of the mass at its nodes."""
    (centres, root), place = _normal_conditional(target, X, missing), int(missing[:j].sum())
    box = None if target.box is None else target.box[:, j]
    axes = Axes.around(centres[:, place], np.linalg.norm(root, axis=1)[place], box, size)
    (values, log_weights), points = axes.nodes(size), np.repeat(X, size, axis=0)
    points[:, j] = values.ravel()
    logs = _on_grid(target, points, missing & (np.arange(len(missing)) != j))
    return axes, logs.reshape(values.shape) + log_weights


def _groups(X: Array, labels: Labels, wanted: Mask) -> Iterator[tuple[int, Mask, int, Array, Labels, Labels]]:
    """For each component, missing pattern and column: the distinct rows, the wanted cells, and each cell's row."""
    (owners, columns), d = np.nonzero(wanted), X.shape[1]
    for missing, sharing in patterns_of(X[owners]):
        keys = labels[owners[sharing]] * d + columns[sharing]
        for key in np.unique(keys).tolist():
            cells, (k, j) = sharing[keys == key], divmod(key, d)
            rows, back = _distinct(np.where(missing, 0, X[owners[cells]]))
            yield k, missing, j, rows, cells, back


def _require_density(X: Array, missing: Mask, log_masses: Array) -> None:
    if (log_masses == -np.inf).any():
        row = np.where(missing, np.nan, X[log_masses.argmin()])
        raise Breakdown(f"The row {row} has no density at any value that was tried for its missing cells.")


def _summed(components: Sequence[Modes], X: Array, labels: Labels, wanted: Mask) -> MixedDistributions:
    parts = []
    for k, missing, j, rows, cells, back in _groups(X, labels, wanted):
        modes, axis = components[k], int(missing[:j].sum())
        for found in sums.sums(modes.frames[0], modes.window, rows, missing, power=1):
            found.require()
            _require_density(rows[found.rows], missing, found.terms.reshape(len(found.rows), -1).max(axis=1))
            mine = np.isin(back, found.rows)
            places = np.searchsorted(found.rows, back[mine])
            firsts, heavy = np.full(len(found.rows), found.window[0, axis]), found.unsettled(axis, 1)[places]
            parts.append((sums.SummedDistributions(firsts, found.along(axis), places, heavy), cells[mine], 1.0))
    return MixedDistributions(int(wanted.sum()), parts)


def conditional(
    components: Sequence[Modes], log_masses: Array, X: Array, labels: Labels, wanted: Mask
) -> GridDistributions | MixedDistributions:
    """Each wanted cell's distribution under its row's component, with a grid for each mode. Equal rows share grids.

    A row with no given cell has the whole of its component's mass, which tests its grids.
    """
    if components[0].frames[0].discrete or not wanted.any():
        return _summed(components, X, labels, wanted)
    size, made, parts = CELL_NODES[int(np.isnan(X[wanted.any(axis=1)]).sum(axis=1).max()) - 1], 0, []
    for k, missing, j, rows, cells, back in _groups(X, labels, wanted):
        grids = [_along(part, rows, missing, j, size) for part in components[k].parts]
        masses = np.array([log_sum_exp(logs) for _, logs in grids])
        _require_density(rows, missing, total := log_sum_exp(masses, axis=0))
        if missing.all() and abs(total[0] - [log_masses[k], components[k].log_mass[0]]).min() > WRONG_MASS:
            raise Breakdown(
                f"A grid finds {math.exp(min(total[0] - log_masses[k], 700)):.3g} of component {k}'s "
                "mass, so its answer would be wrong. Give the family a `marginal` or a `conditional`."
            )
        for (axes, logs), weights in zip(grids, np.exp(masses - total), strict=True):
            parts.append((*axes, np.maximum(logs, -1e300), made + back, cells, weights[back]))
            made += len(rows)
    *fields, logs, which, cells, weights = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(cells)
    distributions = GridDistributions(Axes(*fields), np.exp(logs - logs.max(axis=1, keepdims=True)), which[order])
    if len(cells) == wanted.sum():  # every cell has one mode
        return distributions
    return MixedDistributions(int(wanted.sum()), [(distributions, cells[order], weights[order])])
