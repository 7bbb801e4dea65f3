# How much pairs of category columns tell of each other, from which a forest is grown.

from libc.math cimport INFINITY, log
from libc.string cimport memset
from checks cimport index, require
import numpy as np


cdef inline double xlogx(double x) noexcept nogil:
    return x * log(x) if x > 0 else 0


cdef struct Side:
    # One column of a pair, on the rows that have both.
    index seen  # its levels that occur
    double spread  # the sum of n log n over them
    double rule  # the nats that it takes to state the other's level at each; infinite if it has several at one


cdef Side side_of(
    const double* table, index levels, index step, index others, index other_step, double* uses
) noexcept nogil:
    cdef Side side = Side(0, 0, 0)
    cdef index a, b, filled
    cdef double total
    memset(uses, 0, others * sizeof(double))
    for a in range(levels):
        total, filled = 0, 0
        for b in range(others):
            if table[a * step + b * other_step] > 0:
                total, filled, uses[b] = total + table[a * step + b * other_step], filled + 1, uses[b] + 1
        side.seen, side.spread = side.seen + (filled > 0), side.spread + xlogx(total)
        if filled > 1:
            side.rule = INFINITY
    side.rule += xlogx(side.seen)
    for b in range(others):
        side.rule -= xlogx(uses[b])
    return side


cdef double held_out_gain(const double* table, index height, index step, index levels, double* sums) noexcept nogil:
    """What rows gain from the pair's table when each is left out of it, under light or heavy smoothing."""
    cdef double light = 0, heavy = 0, total = 0, own, count, margin
    cdef index a, b
    memset(sums, 0, levels * sizeof(double))
    for a in range(height):
        for b in range(levels):
            sums[b], total = sums[b] + table[a * step + b], total + table[a * step + b]
    for a in range(height):
        own = 0
        for b in range(levels):
            own += table[a * step + b]
        own = max(own - 1, 0.0)
        for b in range(levels):
            count = table[a * step + b]
            if count > 0:
                margin = max(sums[b] - 1, 0.5) / max(total - 1, 0.5)
                light += count * log((max(count - 1, 0.0) / margin + 1) / (own + 1))
                heavy += count * log((max(count - 1, 0.0) / margin + 2 * levels) / (own + 2 * levels))
    return max(light, heavy)


def cross_table(
    const index[::1] own not None, index height, const int[:, ::1] codes not None, const double[::1] w not None,
    const index[::1] partners not None, const index[::1] levels not None,
):
    """The weight of the rows at each of the `height` codes in `own`, and each level of each partner in turn.

    `levels` are the partners'. Each has one more place after those, for its missing cells.
    """
    cdef index m = partners.shape[0], width = 0, i, p
    require(own.shape[0] == w.shape[0] == codes.shape[0] and levels.shape[0] == m, "codes and a weight for each row")
    cdef index[::1] starts = np.empty(m, np.intp)
    for p in range(m):
        require(0 <= partners[p] < codes.shape[1] and levels[p] > 0, "partners with levels")
        starts[p], width = width, width + levels[p] + 1
    cdef double[:, ::1] table = np.zeros((height, width))
    cdef double* line
    cdef const int* row
    cdef double weight
    with nogil:
        for i in range(own.shape[0]):
            if 0 <= own[i] < height:
                line, row, weight = &table[own[i], 0], &codes[i, 0], w[i]
                for p in range(m):
                    line[starts[p] + min(<size_t> row[partners[p]], <size_t> levels[p])] += weight
    return np.asarray(table)


def associations(const double[:, ::1] table not None, const index[::1] levels not None):
    """From a column's cross table: four rows, with an entry for each partner.

    They are: the nats that the rows gain if the pair is joined; what fresh rows would gain; the nats that state
    the partner as a function of the column, or infinity if it is none; and the same the other way round.
    """
    cdef index height = table.shape[0], width = table.shape[1], start = 0, p, a, b
    cdef double[:, ::1] out = np.empty((4, levels.shape[0]))
    cdef double[::1] uses = np.empty(max(width, height))
    cdef const double* line
    cdef double total, joint
    cdef Side own, other
    for p in range(levels.shape[0]):
        require(height > 0 and 0 < levels[p] < width - start, "a table with every partner's levels")
        line, total, joint, start = &table[0, start], 0, 0, start + levels[p] + 1
        for a in range(height):
            for b in range(levels[p]):
                total, joint = total + line[a * width + b], joint + xlogx(line[a * width + b])
        own = side_of(line, height, width, levels[p], 1, &uses[0])
        other = side_of(line, levels[p], 1, height, width, &uses[0])
        out[0, p] = joint + xlogx(total) - own.spread - other.spread
        out[1, p] = held_out_gain(line, height, width, levels[p], &uses[0])
        out[2, p], out[3, p] = own.rule, other.rule
    return np.asarray(out)
