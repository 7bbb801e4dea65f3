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


def associations(
    const int[:, ::1] codes not None, const double[::1] w not None, const index[::1] levels not None, index column,
    const index[::1] partners not None,
):
    """Four rows, with an entry for each of a column's partners. A hole's code is its column's number of levels.

    They are: the nats that the rows gain if the pair is joined; the parameters that this takes; the nats that state
    the partner as a function of the column, or infinity if it is none; and the same the other way round.
    """
    cdef index n = codes.shape[0], d = codes.shape[1], m = partners.shape[0], width = 0, i, p, a, b
    require(w.shape[0] == n and levels.shape[0] == d and 0 <= column < d, "weights, levels and a column")
    cdef index[::1] starts = np.empty(m, np.intp)
    for p in range(m):
        require(0 <= partners[p] < d and levels[partners[p]] > 0 and levels[column] > 0, "partners with levels")
        starts[p], width = width, width + levels[partners[p]] + 1
    cdef double[:, ::1] table = np.zeros((levels[column], width)), out = np.empty((4, m))
    cdef double[::1] uses = np.empty(max(width, levels[column]))
    cdef double* line
    cdef const int* row
    cdef double total, joint, weight
    cdef Side own, other
    with nogil:
        for i in range(n if m else 0):
            row, weight = &codes[i, 0], w[i]
            if <size_t> row[column] < <size_t> levels[column]:
                line = &table[row[column], 0]
                for p in range(m):
                    line[starts[p] + min(<size_t> row[partners[p]], <size_t> levels[partners[p]])] += weight
        for p in range(m):
            line, total, joint = &table[0, starts[p]], 0, 0
            for a in range(levels[column]):
                for b in range(levels[partners[p]]):
                    total, joint = total + line[a * width + b], joint + xlogx(line[a * width + b])
            own = side_of(line, levels[column], width, levels[partners[p]], 1, &uses[0])
            other = side_of(line, levels[partners[p]], 1, levels[column], width, &uses[0])
            out[0, p] = joint + xlogx(total) - own.spread - other.spread
            out[1, p], out[2, p], out[3, p] = (own.seen - 1) * (other.seen - 1), own.rule, other.rule
    return np.asarray(out)
