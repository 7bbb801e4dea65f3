"""What a family may know about a table's columns before it sees the rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixframe.table.atoms import RAREST, find_atoms, tally
from mixframe.table.reading import column_label
from mixframe.table.schema import Schema
from mixframe.table.types import Array, Labels

EPSILON = float(np.finfo(float).eps)
# A density that is read at whole numbers sums to one over them if it is smooth enough. So each stands for an interval
# this wide. The sum for the narrowest normal that this allows is off by 0.3%, and for one twice as wide by 1e-11.
SMOOTHING = 2.0
LARGEST = 1e100  # squares and their reciprocals, summed over any table, must stay finite


@dataclass(frozen=True, eq=False)
class Columns:
    """One value for each column. All of them follow a change of units.

    `step` is the gap between neighbouring values: the recording unit of rounded data, and tiny otherwise.
    `rounded` says whether the values lie on a grid of that step, so that ties can be chance.
    `spread` is the standard deviation, but never zero. `total` is the table's weight in rows.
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
    facts, atoms = np.empty((6, X.shape[1])), list[tuple[int, float]]()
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
        values, mass = values - low, weights.sum()
        offset = values @ weights / mass
        values -= offset
        facts[:, j] = low, high, low + offset, np.sqrt(values * values @ weights / mass), *_grid(ordered, size)
    low, high, centre, spread, step, on_grid = facts
    is_smoothed = schema.real & np.array([schema.is_encoded and column.step > 0 for column in schema])
    step, rounded = np.where(is_smoothed, SMOOTHING, step), (on_grid > 0.2) | is_smoothed | ~schema.real
    return Columns(low, high, centre, np.maximum(spread, step / 4), step, rounded, total, tuple(atoms), schema)


def _grid(ordered: Array, size: float) -> tuple[float, float]:
    """The step, and the share of the gaps between neighbouring values that are one step."""
    gaps = ordered[1:] - ordered[:-1]
    noise = 4 * EPSILON * np.maximum(-ordered[:-1], ordered[1:])
    gaps = gaps[gaps > noise]
    if not len(gaps):
        return 1e-5 * (size or 1), 1  # a constant has no scale but its own size
    # Arithmetic, or a trip through float32, splits tied values into near-copies. Look for the grid behind them.
    if len(gaps) < 0.8 * len(ordered) and (wide := gaps > 1e-3 * np.quantile(gaps, 0.98)).sum() >= 2:
        step, share = _step(gaps[wide], size)
        if share > 0.5 and gaps[~wide].max(initial=0) < 1e-3 * step:
            return step, share
    return _step(gaps, size)


def _step(gaps: Array, size: float) -> tuple[float, float]:
    quartile = (len(gaps) - 1) // 4  # not the smallest gap, which one stray value would set
    step = max(float(np.partition(gaps, quartile)[quartile]), 1e-30 * size)
    return step, np.count_nonzero(abs(gaps - step) < 0.02 * step) / len(gaps)


def _atoms(column: Array, ordered: Array, w: Array) -> list[float]:
    run = int(RAREST * w.sum() / w.max())  # an atom has more rows than this
    if not (ordered[max(run, 1) :] == ordered[: -max(run, 1)]).any() and (run or w.max() < 4 * w.min()):
        return []
    values, mass = tally(column, None if w.min() == w.max() else w)
    return list(values[find_atoms(values, mass)].tolist())
