"""The second stage of inference: from the cells of a number column, its type, levels, step, decimals and atoms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixframe.common.checks import EXACT
from mixframe.common.types import Array, Mask
from mixframe.schema.schema import Column
from mixframe.type_inference.atoms import CHANCE, find_atoms
from mixframe.type_inference.requests import TypeRequest
from mixframe.type_inference.ties import SHARED, grid

FEW = 10  # the most levels of a category of numbers, and the most steps from the edge of counts to their median
UNSEEN = 0.01  # the most chance of a new value in a category, as estimated by the share of rows with a value seen once
EDGE = 0.05  # a lowest value that holds this share of the rows is a true edge, and not the end of a tail
POWERS = 10.0 ** np.arange(16)


class Extent(NamedTuple):
    """What only all the rows can show. `values` are the lowest distinct ones, and `gap` divides every difference.

    `outline` is four values at most that are as whole as all, and have their gap, with or without either extreme.
    """

    values: Array
    is_whole: bool
    gap: int
    outline: Array

    @classmethod
    def of(cls, values: Array, most: int) -> "Extent":
        """From distinct values in rising order, of which one more than `most` are kept."""
        inner = values[1:-1]
        odd = inner[~_are_whole(inner)][:1]
        stand_ins = odd if len(odd) else np.r_[inner[:1], inner[:1] + _gap(inner)]
        return cls._outlined(values[: most + 1].copy(), np.unique(np.r_[values[:1], stand_ins, values[-1:]]))

    @classmethod
    def _outlined(cls, values: Array, outline: Array) -> "Extent":
        is_whole = bool(_are_whole(outline).all())
        return cls(values, is_whole, _gap(outline) if is_whole else 0, outline)

    @classmethod
    def joined(cls, parts: Sequence["Extent"], most: int) -> "Extent":
        own = cls.of(np.unique(np.concatenate([part.outline for part in parts])), most)
        return own._replace(values=np.unique(np.concatenate([part.values for part in parts]))[: most + 1])

    def without(self, codes: Sequence[float]) -> "Extent":
        """Less either extreme, if it is a code."""
        ends = np.intersect1d(self.outline[[0, -1]], codes)
        return self._outlined(np.setdiff1d(self.values, ends), np.setdiff1d(self.outline, ends))


def _are_whole(values: Array) -> Mask:
    return np.asarray((values == np.rint(values)) & (abs(values) < EXACT))


def _gap(values: Array) -> int:
    return int(np.gcd.reduce(np.diff(values.astype(np.int64))))


def decimals(values: Array) -> int | None:
    """The fewest that write every value, in float64 or in float32, if that is well short of their precision."""
    if not len(values) or (size := abs(values).max()) >= EXACT:
        return 0 if len(values) and (values == np.rint(values)).all() and size < 2**64 else None
    head = values[:: len(values) // 16 + 1, None]
    for eps, slack in ((2.0**-52, 2), (2.0**-23, 0.5)):  # a sum such as 0.1 + 0.2 is off by a bit or two
        powers = POWERS[: max(1, np.count_nonzero(POWERS * size * eps * slack < 0.05))]
        for k in np.flatnonzero((abs(np.rint(head * powers) / powers - head) <= slack * eps * abs(head)).all(axis=0)):
            if (abs(np.rint(values * powers[k]) / powers[k] - values) <= slack * eps * abs(values)).all():
                return int(k)
        if (head.astype(np.float32) != head).any():
            break
    return None


def infer_number_column(
    column: Column, request: TypeRequest, values: Array, mass: Array, extent: Extent, distinct_rows: Callable[[], Array]
) -> Column:
    """A number or a date, by the tally of its cells in a sample, and their extent in all the rows."""
    allowed, is_constant, is_date = request.allowed, len(extent.values) == 1, column.type == "date"
    is_few = 1 < len(extent.values) <= FEW and mass[mass < 2].sum() <= UNSEEN * mass.sum()
    is_scale = is_few and mass[mass < SHARED].sum() <= UNSEEN * mass.sum()  # but for a stray value or two
    # A level is stored, so a rare one, which a sample may lack, must be no more than a place on a short scale.
    if is_few and (mass >= SHARED).sum() < len(extent.values):
        step = extent.gap if (mass >= SHARED).sum() > 1 else 1  # a rare value cannot set its own scale
        is_few = extent.is_whole and np.ptp(extent.values) <= 2 * FEW * step
    # A flag is one however seldom it is raised.
    is_few |= len(extent.values) == 2 and extent.is_whole and extent.gap == 1 and mass.max() >= SHARED
    is_whole = extent.is_whole and (is_date or "integer" in allowed)
    if not is_date and "category" in allowed and (is_few or len(allowed) == 1):
        levels = extent.values.astype(np.int64) if extent.is_whole else extent.values
        return replace(column, type="category", levels=tuple(levels.tolist()), ordered=len(allowed) > 1)
    atoms: Array = np.empty(0)
    if request.has_atoms and is_scale and "category" in allowed and not is_date:
        atoms = values[mass >= SHARED]
    elif request.has_atoms:
        atoms = extent.values if is_constant else values[find_atoms(values, mass, distinct_rows)]
    column = replace(column, atoms=tuple(atoms.tolist()), is_constant=is_constant and request.has_atoms)
    rest = ~np.isin(values, atoms)
    if request.has_atoms and rest.sum() >= FEW:
        column = _with_codes(column, values[rest], bool(np.setdiff1d(extent.values, atoms).min(initial=0) >= 0))
    if is_date and column.codes:  # 9999-12-31 23:59:59 says nothing of the others' step
        extent = extent.without(column.codes)
        is_whole = extent.is_whole
    # A value or two beside the atoms show no step, and one that was found from them would give them away.
    is_lone = len(atoms) > 0 and not is_constant and mass[rest].sum() < SHARED
    has_ties = mass.max() >= 2 and not is_lone
    # Each further value would fall on the grid by a chance of one in `gap`. The first two only define it.
    has_step = extent.gap > 1 and not is_lone and (len(values) - 2) * math.log(extent.gap) > -math.log(CHANCE)
    if not (is_whole and (has_ties or (has_step if is_date else "real" not in allowed))):
        if is_date:
            return column
        column = replace(column, decimals=decimals(np.union1d(values, extent.values)))
        if not request.has_atoms:
            return column
        return _with_zero(_with_ties(column, values, mass, rest, distinct_rows), values[rest])
    step = extent.gap if has_step else 1
    lowest = np.setdiff1d(extent.values, atoms)[:1]
    # The encoded steps skip each atom. Starting as many steps lower keeps zero at zero, beside negative codes.
    codes = np.count_nonzero(atoms < 0) if (lowest >= 0).any() and not is_date else 0
    origin = extent.values[0] % step - step * codes
    column = replace(column, type="date" if is_date else "integer", step=step, origin=origin)
    if is_date or rest.sum() < 2:
        return column
    origin = _origin_of_counts(values[rest], mass[rest], float(min([*lowest, values[rest][0]])), step, 0 in atoms)
    return column if origin is None else replace(column, counts=True, origin=origin)


def _with_ties(column: Column, values: Array, mass: Array, rest: Mask, distinct_rows: Callable[[], Array]) -> Column:
    """If most rows repeat values on a coarser grid than the decimals', as whole ages do among a few in months."""
    if mass[rest & (mass >= SHARED)].sum() <= mass[rest].sum() / 2 or rest.sum() < 2:
        return column
    grain = grid(np.repeat(values[rest], np.minimum(mass[rest], SHARED).astype(np.intp).clip(1))).step
    places = column.decimals
    is_spelled = places is not None and (column.scalar == "float32" or (np.round(values, places) == values).all())
    if is_spelled and grain < 1.5 * 10.0 ** -(places or 0):  # which numbers that came through float32 are not
        return column
    return replace(column, ties=tuple(values[rest & (distinct_rows() >= SHARED)].tolist()), grain=grain)


def _with_zero(column: Column, values: Array) -> Column:
    """If the lowest of these values is zero, it stands for an interval, so the draws in that must round to it."""
    if len(values) < 2 or values[0] != 0 or 0 in column.ties:
        return column
    grain = column.grain or 2 ** math.floor(math.log2(min(values[1], grid(values).step)))  # it gives no value away
    if not column.ties and column.decimals is not None and grain < 1.5 * 10.0**-column.decimals:
        return column
    return replace(column, ties=(0.0, *column.ties), grain=grain)


def is_amount(values: Array) -> bool:
    """Whether rising values are not negative, and come nearer to zero than their own range."""
    return bool(0 <= values[0] <= values[-1] - values[0])


def _with_codes(column: Column, values: Array, is_never_negative: bool) -> Column:
    """From the values that are not atoms. A code is negative beside an amount, or a whole range away from them."""
    low, high = values[[0, -1]]
    amount = is_never_negative and column.type != "date" and is_amount(values)
    codes = (x for x in column.atoms if (amount and x < 0) or max(low - x, x - high) > high - low)
    return replace(column, codes=tuple(codes), is_amount=amount)


def _origin_of_counts(values: Array, mass: Array, lowest: float, step: int, has_zero: bool) -> float | None:
    """The edge that they count from, if they are near it, skewed away from it and not far narrower than Poisson."""
    shares = mass / mass.sum()
    median, mean = values[np.searchsorted(np.cumsum(shares), 0.5)], shares @ values
    variance, skew = shares @ (values - mean) ** 2, shares @ (values - mean) ** 3
    zero = [0.0] * (lowest >= 0 and lowest % step == 0)
    edge = [lowest] * bool(values[0] == lowest and shares[0] >= EDGE and mass[0] > 2 * mass.min())
    if shares[-1] >= EDGE and mass[-1] > SHARED:  # they end abruptly, as months do, and counts have a tail
        return None
    for origin in zero + edge if has_zero else edge + zero:
        if skew > 0 and median - origin <= FEW * step and variance >= (mean - origin) * step / 2:
            return origin
    return None
