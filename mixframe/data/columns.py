"""What a family may know about a table's columns before it sees the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import column_label
from mixframe.common.types import Array, Labels, Mask
from mixframe.common.workers import parallel_map
from mixframe.schema.schema import Schema
from mixframe.type_inference.atoms import RAREST, find_atoms, tally
from mixframe.type_inference.ties import EPSILON, SHARED, grid, row_keys

# A density that is read at whole numbers sums to one over them if it is smooth enough. So each stands for an interval
# this wide. The sum for the narrowest normal that this allows is off by 0.3%, and for one twice as wide by 1e-11.
SMOOTHING = 2.0
BLUR = 0.25  # of the way from a lone value to an atom: wide, yet seldom so wide that a draw passes a zero
UNTIED = 0.9  # the share of a column's values that must differ, for ties to be of no account
WILD = 100  # a wild value is this many times as far from the median as any tame one
WILD_SHARE = 0.02  # the most that are wild, at either end
LARGEST = 1e100  # squares and their reciprocals, summed over any table, must stay finite


@dataclass(frozen=True, eq=False)
class Columns:
    """One value for each column. All of them follow a change of units.

    `step` is the gap between neighbouring values, which is the recording unit of rounded data.
    `rounded` says whether the values lie on a grid of that step, so that ties can be chance.
    `interval` is the width of the interval that a value stands for: the step in a column with ties, or else zero.
    `centre` and `spread` are the mean and the standard deviation without wild values. The spread is never zero.
    `local_spread` is the step times the number of different values: about the spread within a cluster.
    `total` is the table's weight in rows.
    `atoms` are the (column, value) pairs that far more rows hold than rounding explains, as zeros often are.
    """

    low: Array
    high: Array
    centre: Array
    spread: Array
    step: Array
    rounded: NDArray[np.bool_]
    total: float
    atoms: tuple[tuple[int, float], ...]
    schema: Schema
    interval: Array
    local_spread: Array

    @property
    def constant(self) -> NDArray[np.bool_]:
        """Whether the column holds one value, but for rounding error."""
        return np.asarray(self.high - self.low < self.step / 2)

    def take(self, places: Labels) -> "Columns":
        """The description of some of the columns."""
        new = {old: j for j, old in enumerate(places.tolist())}
        facts: dict[str, Any] = {
            name: fact[places] for name, fact in vars(self).items() if isinstance(fact, np.ndarray)
        }
        atoms = tuple((new[j], value) for j, value in self.atoms if j in new)
        return replace(self, **facts, atoms=atoms, schema=self.schema.take(new))

    def standardise(self, X: Array) -> Array:
        """In standard units, with a missing cell at the centre."""
        Z = (X - self.centre) / self.spread
        Z[np.isnan(Z)] = 0
        return Z


def describe(X: Array, w: Array, total: float, schema: Schema) -> Columns:
    """Describe the columns of weighted rows, by the cells that are there."""
    facts, atoms = np.empty((7, X.shape[1])), list[tuple[int, float]]()
    for j, column in enumerate(np.array(X.T, order="C")):
        values, weights, ordered = column, w, np.sort(column)
        if np.isnan(ordered[-1]):
            seen = ~np.isnan(column)
            values, weights, ordered = column[seen], w[seen], ordered[: np.count_nonzero(seen)]
        if not len(values):
            raise ValueError(f"X has nothing observed in {column_label(j, schema.names)}. Leave that column out.")
        low, high = ordered[0], ordered[-1]
        if (size := max(-low, high)) and not 1 / LARGEST <= size <= LARGEST:
            raise ValueError(
                f"The values in {column_label(j, schema.names)} reach {size:.3g}, outside the limits of "
                f"{1 / LARGEST:g} to {LARGEST:g} in size. Rescale the column, or drop rows that hold a marker value."
            )
        atoms += [(j, atom) for atom in _atoms(values, ordered, weights)]
        tame = tame_range(ordered)
        if tame != (low, high):
            inside = (tame[0] <= values) & (values <= tame[1])
            values, weights, ordered = values[inside], weights[inside], np.sort(values[inside])
        values, mass, size = values - ordered[0], weights.sum(), max(-ordered[0], ordered[-1])
        offset = values @ weights / mass
        values -= offset
        spread = np.sqrt(values * values @ weights / mass)
        facts[:, j] = low, high, ordered[0] + offset, spread, *grid(ordered, size), _share_distinct(ordered)
    low, high, centre, spread, step, on_grid, distinct = facts
    tied = _is_tied(X, distinct) | np.isin(np.arange(len(low)), [j for j, _ in atoms])
    smoothing = SMOOTHING * np.array([column.step for column in schema]) * schema.real * schema.is_encoded
    is_smoothed = smoothing > 0
    step, rounded = np.where(is_smoothed, smoothing, step), (on_grid > 0.2) | is_smoothed | ~schema.real
    for j, _, places in schema.indicators:
        # Beside its atoms a column may have just a value or two. Those are blurred, or they would be drawn as such.
        if len(lone := X[~np.isnan(X[:, j]), j]) < SHARED:
            reach = min(abs(lone).max(), abs(lone[:, None] - places).min())  # the first bounds it under a warp
            step[j], tied[j] = max(step[j], BLUR * reach), True
    spread, local = np.maximum(spread, step / 4), np.minimum(step * distinct * len(X), np.maximum(spread, step))
    return Columns(
        low, high, centre, spread, step, rounded, total, tuple(atoms), schema, step * (tied | is_smoothed), local
    )


def describe_quickly(X: Array, low: Array, high: Array, n: int, total: float, schema: Schema) -> Columns | None:
    """Describe a table from a few of its rows and its ranges, as `describe` would on n, if all its columns are plain.

    None if one has missing cells, ties, a grid or wild values, which take many rows to judge.
    """
    m, d = X.shape
    few, quartile = int(WILD_SHARE * m) + 1, (m - 2) // 4
    if not schema.real.all() or any(column.step for column in schema) or not np.isfinite(high - low).all():
        return None

    def facts(part: slice) -> Array:
        ordered = np.array(X[:, part].T, order="C")
        ordered.sort()
        middle, gaps = ordered[:, m // 2], np.diff(ordered)
        inner = np.maximum(middle - ordered[:, few], ordered[:, -1 - few] - middle)
        tame = np.maximum(middle - low[part], high[part] - middle) <= WILD * inner
        untied = np.isfinite(ordered[:, -1]) & (ordered[:, 2:] != ordered[:, :-2]).all(axis=1)
        gaps.partition(quartile)
        step = gaps[:, quartile]
        # On a grid the smallest gaps are zero or alike. Those of a continuous column spread evenly from zero.
        below = np.count_nonzero(gaps[:, :quartile] < 0.7 * step[:, None], axis=1)
        untied &= (below > quartile / 2) & (step > 64 * EPSILON * abs(middle))
        offsets = ordered - middle[:, None]
        shift = offsets.mean(axis=1)
        spread = np.sqrt(np.einsum("ij,ij->i", offsets, offsets) / m - shift**2)
        return np.array([tame & untied, middle + shift, spread, step])

    size = np.maximum(-low, high)
    if not ((size >= 1 / LARGEST) & (size <= LARGEST)).all():
        return None
    is_plain, centre, spread, step = np.hstack(parallel_map(facts, [slice(j, j + 32) for j in range(0, d, 32)]))
    if not is_plain.all():
        return None
    local = np.minimum(step * m, spread)
    return Columns(low, high, centre, spread, step * m / n, np.zeros(d, bool), total, (), schema, np.zeros(d), local)


def tame_range(ordered: Array, wild: float = WILD) -> tuple[float, float]:
    """The lowest and highest of sorted values, but for a few that are wild, as markers of missing data are."""
    middle, few = ordered[len(ordered) // 2], int(WILD_SHARE * len(ordered)) + (len(ordered) >= 10)
    inner = max(middle - ordered[few], ordered[-1 - few] - middle)
    if not 0 < wild * inner < max(middle - ordered[0], ordered[-1] - middle):
        return ordered[0], ordered[-1]
    distances = np.sort(abs(ordered - middle))
    distances = distances[distances >= inner]
    reach = distances[np.argmax(np.r_[distances[1:], np.inf] > wild * distances)]
    tame = ordered[abs(ordered - middle) <= reach]
    return tame[0], tame[-1]


def _share_distinct(ordered: Array) -> float:
    noise = 4 * EPSILON * np.maximum(-ordered[:-1], ordered[1:])
    return (1 + np.count_nonzero(ordered[1:] - ordered[:-1] > noise)) / len(ordered)


def _is_tied(X: Array, distinct: Array) -> Mask:
    """Whether each column has ties, beyond those of whole rows that are repeated. A single column cannot tell."""
    if X.shape[1] == 1:
        return np.ones(1, dtype=bool)
    if (distinct > UNTIED).all():
        return np.zeros(len(distinct), dtype=bool)
    rows = len(np.unique(row_keys(X))) if distinct.max() < 1 else len(X)
    return np.asarray((distinct <= UNTIED * rows / len(X)) | (rows < 10))


def _atoms(column: Array, ordered: Array, w: Array) -> list[float]:
    run = int(RAREST * w.sum() / w.max())  # an atom has more rows than this
    if not (ordered[max(run, 1) :] == ordered[: -max(run, 1)]).any() and (run or w.max() < 4 * w.min()):
        return []
    values, mass = tally(column, None if w.min() == w.max() else w)
    return list(values[find_atoms(values, mass)].tolist())
