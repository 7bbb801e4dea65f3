# Groups rows by which of their cells are exact, censored or missing, so that a group can share its factorisations.

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from checks cimport index, require
import numpy as np

cdef enum:
    EXACT = 0
    BELOW = 1
    ABOVE = 2
    MISSING = 3


@cython.final
cdef class CensoredRows:
    """The rows X, whose columns `values` have their sides in the columns `sides`, or -1 if they have none.

    `plain` lists the rows with no censored cell, and `cells` holds their values.
    """

    cdef const double[:, :] X
    cdef const index[::1] values
    cdef uint8_t[:, ::1] codes
    cdef index[::1] order, ends  # group g is order[ends[g - 1]:ends[g]]; group 0 has the plain rows
    cdef index d, groups, most
    cdef readonly object plain, cells

    def __cinit__(self, const double[:, :] X not None, const index[::1] values not None, const index[::1] sides):
        cdef index n = X.shape[0], d = values.shape[0], row, j, m, slot, group, groups = 1
        require(sides is not None and sides.shape[0] == d > 0, "one side for each value")
        for j in range(d):
            require(0 <= values[j] < X.shape[1] and sides[j] < X.shape[1], "columns of X")
        cdef int bits = int(2 * min(n + 1, 4 ** <object> d)).bit_length()
        self.X, self.values, self.d, self.codes = X, values, d, np.empty((n, d), np.uint8)
        self.order, self.ends = np.empty(n, np.intp), np.zeros(n + 2, np.intp)
        cdef index[::1] firsts = np.full(1 << bits, -1, np.intp), labels = np.empty(n, np.intp), ends = self.ends
        cdef uint8_t* code
        cdef uint64_t key
        cdef double side
        cdef int own
        with nogil:
            for row in range(n):
                code, key, m = &self.codes[row, 0], 0, 0
                for j in range(d):
                    side = X[row, sides[j]] if sides[j] >= 0 else 0
                    own = (side < 0) * BELOW | (side > 0) * ABOVE | (X[row, values[j]] != X[row, values[j]]) * MISSING
                    code[j], key, m = own, key * 5 + own, m + ((own ^ own >> 1) & 1)
                slot = key * 0x9E3779B97F4A7C15ULL >> (64 - bits)  # Fibonacci hashing
                while firsts[slot] >= 0 and not is_same(code, &self.codes[firsts[slot], 0], d):
                    slot = (slot + 1) & ((<index> 1 << bits) - 1)
                if firsts[slot] < 0:
                    firsts[slot], labels[row], self.most = row, groups if m else 0, max(self.most, m)
                    groups += m > 0
                labels[row] = group = labels[firsts[slot]]
                ends[group + 1] += 1
            for group in range(groups):
                ends[group + 1] += ends[group]
            for row in range(n):
                self.order[ends[labels[row]]] = row
                ends[labels[row]] += 1
        self.groups, self.plain, self.cells = groups, np.asarray(self.order)[:ends[0]], np.empty((ends[0], d))
        cdef double[:, ::1] cells = self.cells
        with nogil:
            for row in range(ends[0]):
                for j in range(d):
                    cells[row, j] = X[self.order[row], values[j]]


cdef inline bint is_same(const uint8_t* a, const uint8_t* b, index d) noexcept nogil:
    cdef index j
    for j in range(d):
        if a[j] != b[j]:
            return False
    return True
