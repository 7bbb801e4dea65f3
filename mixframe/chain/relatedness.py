"""How much each pair of columns tells of the other, which orders a chain and picks each column's inputs."""

import numpy as np

from mixframe._ext import kernels
from mixframe.chain.inputs import TREE_INPUTS, Coding, Inputs, Known, fit_coding
from mixframe.chain.levels import similar_order
from mixframe.common.types import Array, Labels
from mixframe.common.workers import parallel_map
from mixframe.data.sampling import spread_indices
from mixframe.schema.schema import Schema

PAIR_ROWS = 8000  # on which it is measured
MOST_INPUTS = 40  # of a column's linear model, whose time grows as their square


def information(known: Known, w: Array) -> Array:
    """Mutual information in nats over the rows, less what chance gives, between a few ranges of each column."""
    d, rows = len(known.cells), spread_indices(known.n, w, min(known.n, PAIR_ROWS))
    count = int(np.clip(len(rows) ** (1 / 3) / 1.3, 3, 12))
    groups, sizes = np.empty((len(rows), d), np.intc), np.empty(d, np.intp)
    for j in range(d):
        counts = np.bincount(codes := known.coded(j).codes[rows])
        ranges = (
            np.cumsum(counts > 0)
            if np.count_nonzero(counts) <= count
            else (np.cumsum(counts) - counts / 2) * count // len(rows)
        )
        found, groups[:, j] = np.unique(ranges[codes], return_inverse=True)
        sizes[j] = len(found)

    def with_earlier(j: int) -> Array:
        table = kernels.cross_table(
            groups[:, j].astype(np.intp), sizes[j], groups, np.ones(len(rows)), np.arange(j), sizes[:j]
        )
        gains = kernels.associations(table, sizes[:j])[0] - (sizes[j] - 1) * (sizes[:j] - 1) / 2
        return np.pad(gains, (0, d - j))

    lower = np.array(parallel_map(with_earlier, range(d)))
    return np.asarray(lower + lower.T)


def nearest(information: Array, j: int, others: Labels) -> Labels:
    """The inputs of column j, most related first."""
    others = others[others != j]
    return np.asarray(others[np.argsort(-information[j, others], kind="stable")[:MOST_INPUTS]])


def coded_table(schema: Schema, cells: Array, w: Array) -> tuple[Known, Array]:
    """Cells, (d, n), with their codings, and their information. Levels with like rows get like bytes."""
    columns = np.arange(len(schema))
    known = Known(schema, cells, parallel_map(lambda j: fit_coding(schema[j], cells[j], w), columns.tolist()))
    rough = information(known, w)

    def sorted_coding(j: int) -> Coding:
        coding, count = known.codings[j], len(known.codings[j].edges)
        if len(schema[j].levels) <= 2 or schema[j].ordered:
            return coding
        design = Inputs.of(nearest(rough, j, columns)[:TREE_INPUTS], known.codings, count).design(known)
        return coding.ordered(similar_order(design, coding.ranges(cells[j]), count, w))

    codings = parallel_map(sorted_coding, columns.tolist())
    if all(new is old for new, old in zip(codings, known.codings, strict=True)):
        return known, rough
    return (known := Known(schema, cells, codings)), information(known, w)


def spanning_order(information: Array) -> Labels:
    """It starts at the most informative column, and adds next the one that is nearest to any earlier one."""
    order, closest = [int(information.sum(axis=1).argmax())], np.full(len(information), -np.inf)
    while len(order) < len(information):
        closest = np.maximum(closest, information[order[-1]])
        closest[order] = -np.inf
        order.append(int(closest.argmax()))
    return np.array(order)
