"""What a family may know about a table's columns before it sees the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.common.checks import column_label
from mixframe.common.types import Array, Labels, Mask
from mixframe.common.workers import parallel_map
from mixframe.data.wild import WILD_JUMP, bulk, tame_range
from mixframe.schema.schema import Schema
from mixframe.type_inference.atoms import FAR, RAREST, find_atoms
from mixframe.type_inference.ties import EPSILON, SHARED, grid, row_keys, tally

# A density that is read at whole numbers sums to one over them if it is smooth enough. So each stands for an interval
# this wide. The sum for the narrowest normal that this allows is off by 0.3%, and for one twice as wide by 1e-11.
SMOOTHING = 2.0
BLUR = 0.25  # a value that is alone beside an atom is known only to this share of the distance between them
UNTIED = 0.9  # a column has ties unless this share of its values differ
ON_GRID = 0.2  # a column is rounded if this share of the gaps between its values are one step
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
    """

    low: Array
    high: Array
    centre: Array
    spread: Array
    step: Array
    rounded: NDArray[np.bool_]
    total: float
    schema: Schema
    interval: Array
    local_spread: Array

    @property
    def constant(self) -> NDArray[np.bool_]:
        """Whether the column holds one value, but for rounding error."""
        return np.asarray(self.high - self.low < self.step / 2)

    def take(self, places: Labels) -> "Columns":
        """The description of some of the columns."""
        facts: dict[str, Any] = {
            name: fact[places] for name, fact in vars(self).items() if isinstance(fact, np.ndarray)
        }
        return replace(self, **facts, schema=self.schema.take(places.tolist()))

    def standardise(self, X: Array) -> Array:
        """In standard units, with a missing cell at the centre."""
        Z = (X - self.centre) / self.spread
        Z[np.isnan(Z)] = 0
        return Z


def describe(X: Array, w: Array, total: float, schema: Schema) -> Columns:
    """Describe the columns of weighted rows, by the cells that are there."""
    columns = enumerate(zip(np.array(X.T, order="C"), schema.real, strict=True))
    facts = [_facts(cells, w, is_real, column_label(j, schema.names)) for j, (cells, is_real) in columns]
    low, high, centre, spread, step, regularity, distinct, has_atom = np.array(facts).T.copy()
    has_ties = ~schema.real | (has_atom > 0) | _has_many_ties(X, distinct, schema.real)
    smoothing = SMOOTHING * np.array([column.step for column in schema]) * schema.real * schema.is_encoded
    is_whole = smoothing > 0
    step = np.where(is_whole, smoothing, step)
    for j, _, atoms in schema.indicators:
        if np.count_nonzero(~np.isnan(X[:, j])) < SHARED:  # too few cells to show a width of their own
            ends = np.array([low[j], high[j]])
            distance = min(abs(ends).max(), abs(ends[:, None] - atoms).min())  # the first bounds it under a warp
            step[j], has_ties[j] = max(step[j], BLUR * distance), True
    rounded, interval = (regularity > ON_GRID) | is_whole | ~schema.real, step * (has_ties | is_whole)
    spread, local = np.maximum(spread, step / 4), np.minimum(step * distinct * len(X), np.maximum(spread, step))
    return Columns(low, high, centre, spread, step, rounded, total, schema, interval, local)


def _facts(cells: Array, w: Array, is_real: bool, where: str) -> tuple[float, ...]:
    """A column's range; the centre, spread and grid of its tame cells; and whether it is real and has an atom."""
    ordered = np.sort(cells)
    if np.isnan(ordered[-1]):
        seen = ~np.isnan(cells)
        cells, w, ordered = cells[seen], w[seen], ordered[: np.count_nonzero(seen)]
    if not len(cells):
        raise ValueError(f"X has nothing observed in {where}. Leave that column out.")
    low, high = ordered[0], ordered[-1]
    if (size := max(-low, high)) and not 1 / LARGEST <= size <= LARGEST:
        raise ValueError(
            f"The values in {where} reach {size:.3g}, outside the limits of {1 / LARGEST:g} to {LARGEST:g} in size. "
            "Rescale the column, or drop rows that hold a marker value."
        )
    has_atom = is_real and _has_atom(cells, ordered, w)
    if (tame := tame_range(ordered)) != (low, high):
        inside = (tame[0] <= cells) & (cells <= tame[1])
        cells, w, ordered = cells[inside], w[inside], np.sort(cells[inside])
    offsets, mass = cells - ordered[0], w.sum()
    shift = offsets @ w / mass
    offsets -= shift
    spread, (step, regularity, distinct) = np.sqrt(offsets * offsets @ w / mass), grid(ordered)
    return low, high, ordered[0] + shift, spread, step, regularity, distinct / len(ordered), has_atom


def describe_quickly(X: Array, low: Array, high: Array, n: int, total: float, schema: Schema) -> Columns | None:
    """Describe a table from a few of its rows and its ranges, as `describe` would on n, if all its columns are plain.

    None if one has missing cells, ties, a grid or wild values, which take many rows to judge.
    """
    m, d = X.shape
    quartile = (m - 2) // 4
    if not schema.real.all() or any(column.step for column in schema) or not np.isfinite(high - low).all():
        return None

    def facts(part: slice) -> Array:
        ordered = np.array(X[:, part].T, order="C")
        ordered.sort()
        (middle, radius), gaps = bulk(ordered), np.diff(ordered)
        tame = np.maximum(middle - low[part], high[part] - middle) <= WILD_JUMP * radius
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
    return Columns(low, high, centre, spread, step * m / n, np.zeros(d, bool), total, schema, np.zeros(d), local)


def _has_many_ties(X: Array, distinct: Array, real: Mask) -> Mask:
    """Whether each `real` column has ties, beyond those of whole rows that are repeated. One column cannot tell."""
    if X.shape[1] == 1:
        return np.ones(1, dtype=bool)
    if (distinct[real] > UNTIED).all():
        return np.zeros(len(distinct), dtype=bool)
    rows = len(np.unique(row_keys(X))) if distinct.max() < 1 else len(X)
    return np.asarray((distinct <= UNTIED * rows / len(X)) | (rows < 10))


def _has_atom(cells: Array, ordered: Array, w: Array) -> bool:
    """The cells are tallied only if some value has enough rows, or some row enough weight, to be one."""
    run = int(RAREST * w.sum() / w.max())  # an atom has more rows than this
    if not (ordered[max(run, 1) :] == ordered[: -max(run, 1)]).any() and (run or w.max() < FAR * w.min()):
        return False
    return len(find_atoms(*tally(cells, None if w.min() == w.max() else w))) > 0
