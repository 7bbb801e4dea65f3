"""Grows a forest over category columns from weighted rows, and counts the whole table's own tables."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from mixframe.api import Array, Labels, Mask
from mixframe.api.fast import kernels, parallel_map, threads
from mixframe_plugins.families.forest import Forest

Codes = NDArray[np.intc]

MOST_CELLS = 2**14  # in an edge's table, so that memory does not grow with the square of the levels
RULE_MARGIN = 0.5  # nats that a functional edge must gain beyond the cost of stating it, which rules out identifiers
SMOOTHING = 1.0  # pseudo-rows in each row of the whole table's tables
RULE_SMOOTHING = 0.01  # the same for a function of the parent, which should stay nearly one at its rarest level too
RUN = 128  # the most numbers that a run of columns may give, past which its cross table falls out of the cache
RUN_CELLS = 2**20  # the most cells in that table
ROWS_PER_NUMBER = 16  # with fewer, taking the table apart costs more than the run saves
WORTH_THREADS = 1e6  # the pairs of cells from which threads pay


def codes_of(X: Array, levels: Sequence[int]) -> Codes:
    """The cells as integers, with the number of levels for a missing cell or a cell out of range."""
    limits = np.array(levels)
    return np.where((X >= 0) & (limits > X), X, limits).astype(np.intc, order="C")


def _runs(digits: Sequence[int], most: int) -> list[range]:
    """Runs of columns whose codes, as the digits of one number, give at most `most` numbers."""
    runs, size = [range(1)], digits[0]
    for j in range(1, len(digits)):
        if (size := size * digits[j]) <= most:
            runs[-1] = range(runs[-1].start, j + 1)
        else:
            runs.append(range(j, j + 1))
            size = digits[j]
    return runs


def associations(codes: Codes, w: Array, levels: Labels, wanted: Mask | None = None) -> tuple[Array, Array, Array]:
    """For [i, j]: an edge's gain on these rows and on fresh ones, and the cost of stating j as a function of i.

    Pairs that are not `wanted` gain nothing.
    """
    d = len(levels)
    allowed = np.tril(np.outer(levels, levels) <= MOST_CELLS, -1) & (True if wanted is None else wanted)
    gains, fresh, rules = np.zeros((d, d)), np.zeros((d, d)), np.full((d, d), np.inf)
    digits = np.maximum(codes.max(axis=0) + 1, levels).tolist()

    def measure(run: range) -> None:
        """One pass over the rows crosses a whole run with the columns up to its end."""
        shape, own = digits[run.start : run.stop], np.zeros(len(codes), np.intp)
        for i in run:
            own = own * digits[i] + codes[:, i]
        js = np.flatnonzero(allowed[run].any(axis=0))
        table = kernels.cross_table(own, math.prod(shape), codes, w, js, levels[js])
        for i, size in zip(run, shape, strict=True):
            table = table.reshape(size, math.prod(digits[i + 1 : run.stop]), table.shape[-1])
            found, table = kernels.associations(table.sum(axis=1)[: levels[i]], levels[js]), table.sum(axis=0)
            kept = allowed[i, js]
            gains[i, js[kept]], fresh[i, js[kept]], rules[i, js[kept]], rules[js[kept], i] = found[:, kept]

    with threads(None if codes.size * d > 2 * WORTH_THREADS else 1):
        parallel_map(measure, _runs(digits, min(RUN, len(codes) // ROWS_PER_NUMBER, RUN_CELLS // levels.sum())))
    return gains + gains.T, fresh + fresh.T, rules


def _functional_parents(holds: NDArray[np.bool_], levels: Labels, observed: Array) -> Labels:
    """For each column, the coarsest of the finer columns that determine it, or -1.

    Of columns with as many levels, the more complete one is the finer, and then the later: so a parent that was
    appended for a group of dummies is their root.
    """
    ranks = np.argsort(np.lexsort((observed, levels)))
    allowed = holds & (ranks[:, None] > ranks)
    best = np.where(allowed, (levels * len(levels) - ranks)[:, None], np.inf).argmin(axis=0)
    return np.where(allowed.any(axis=0), best, -1)


def spanning(gains: Array, parents: Labels) -> Labels:
    """Prim's algorithm. A column brings along those that already hang from it; where no edge pays, a tree starts."""
    parents, waiting = parents.copy(), parents < 0
    profits = gains - math.log(len(parents) + 1)  # naming a parent among d columns has its cost too
    best, sources = np.zeros(len(parents)), np.full(len(parents), -1)
    while waiting.any():
        j = int(np.where(waiting, best, -1).argmax())
        parents[j], waiting[j], joined = sources[j], False, [j]
        for i in joined:
            joined += np.flatnonzero(parents == i).tolist()
            sources[profits[i] > best] = i
            best = np.maximum(best, profits[i])
    return parents


def grow(codes: Codes, w: Array, levels: Sequence[int], whole: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each column's parent, and the columns that are functions of theirs. Other edges are taken only if `whole`."""
    counts = np.array(levels, np.intp)
    gains, fresh, rules = associations(codes, np.ascontiguousarray(w), counts)
    observed = w @ (codes < counts)
    parents = _functional_parents(gains > rules + RULE_MARGIN, counts, np.round(observed / w.sum(), 9))
    determined = tuple(np.flatnonzero(parents >= 0).tolist())
    return tuple((spanning(fresh, parents) if whole else parents).tolist()), determined


def whole_tables(codes: Codes, w: Array, forest: Forest, determined: Collection[int]) -> Array:
    """The entries that the rows have all together: margins smoothed towards evenness, and tables towards margins."""
    columns, tables = np.ascontiguousarray(codes.T), []
    for j, (levels, parent, height) in enumerate(zip(forest.levels, forest.parents, forest.heights, strict=True)):
        counts = np.bincount(columns[j], w, levels + 1)[:levels] + SMOOTHING / levels
        if parent >= 0:
            pairs = np.bincount(columns[parent] * (levels + 1) + columns[j], w, (height + 1) * (levels + 1))
            smoothing = RULE_SMOOTHING if j in determined else SMOOTHING
            counts = pairs.reshape(height + 1, -1)[:-1, :-1] + smoothing * counts / counts.sum()
        tables.append(counts.ravel())
    entries = np.concatenate(tables)
    return entries / forest.over_rows(entries)
