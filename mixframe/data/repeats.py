"""How many observations equal rows stand for.

Equal rows are merged into one with a weight. That weight may count separate observations that are equal by chance, or
be mere copies, as in a table that is stacked on itself or has a survey's weights. `copies` alone tells the two apart.
"""

import numpy as np

from mixframe.common.checks import are_whole
from mixframe.common.types import Array, Labels
from mixframe.data.columns import Columns

MANY = 32  # so many distinct rows do not share a factor by chance
RARE = 2  # a row with at most so many copies is rare
COMMON = 4  # a row with over this many times the median weight is common, whatever the weights are
OVERDISPERSED = 4  # counts that vary this much more than chance allows are not counts of independent rows


def has_rare_rows(w: Array, unit: int = 1) -> bool:
    """Whether a tenth of the rows are rare. True frequencies have such rows, unless few rows are possible."""
    return bool(np.quantile(w, 0.1) <= RARE * unit)


def typical_weight(w: Array) -> float:
    """The weight of the distinct row that a typical row belongs to."""
    ordinary = np.minimum(w, COMMON * np.median(w))  # one very common row says nothing about the others
    return max(1, float(ordinary @ ordinary / ordinary.sum()))


def copies(X: Array, w: Array, columns: Columns) -> float:
    """By what factor the weights of distinct rows overstate their evidence, as in a stacked table or a survey.

    Where every column is discrete or rounded, equal rows may be so by chance, and the weights true frequencies.
    """
    typical = typical_weight(w)
    if typical == 1 or not columns.rounded.all():
        return typical
    common = int(np.gcd.reduce(w.astype(np.int64))) if len(w) >= MANY and are_whole(w) else 1
    if has_rare_rows(w, common):
        return common
    tallies = [np.unique(column, return_inverse=True)[1] for column in X.T]
    ordered = [places for places, column in zip(tallies, columns.schema, strict=True) if not column.levels]
    dispersions = [_dispersion(np.bincount(places, w).astype(float)) for places in ordered if places.max() >= 8]
    is_full = sum(np.log(places.max() + 1) for places in tallies) <= np.log(2 * len(w))  # half the possible rows occur
    if min(dispersions) <= OVERDISPERSED if dispersions else is_full or len(w) < MANY:
        return common
    return min(max(dispersions), typical) if is_full else typical


def _dispersion(counts: Array) -> float:
    """The variance of neighbouring values' counts about a smooth curve, over what Poisson's law would give it."""
    return float((np.diff(counts, 4) ** 2).sum() / (70 * counts[2:-2].sum()))


def observations(X: Array, w: Array, columns: Columns, most: int) -> Labels:
    """How many rows each distinct row is to be parted into, for a total of at most about `most`."""
    if copies(X, w, columns) != 1:  # then only a common row is more than one observation
        w = np.where(w > COMMON * np.median(w), w / np.median(w), 0)
    return np.asarray(np.rint(w * min(1, most / (w.sum() or 1))).clip(1), dtype=np.intp)
