# Independent categories, several to a look-up. A bundle is a run of columns, read as the digits of one number.
# EM packs its rows once, and each step then builds the bundles' tables from the columns' and takes their tallies apart.
# Takes Room from factor.pxi, Lookup and its helpers from lookup.pxi, and Tables from tables.pxi.

cimport cython
from libc.math cimport INFINITY
from checks cimport index, require
from simd.blocks cimport BLOCK, LANES, if_greater, load_columns, splat, store_rows, vec, vectors_for, vmax
import numpy as np

cdef struct Bundle:
    index first, last  # its columns
    index start, entries


@cython.final
cdef class Bundles(Lookup):
    """The `tables`, for rows from `pack`. With `missing`, NaN is one more digit. Bundles grow to `most` entries."""

    cdef Tables tables
    cdef index[:, ::1] layout
    cdef Bundle* bundles
    cdef bint missing

    def __cinit__(self, Tables tables not None, bint missing, index most):
        require(not tables.has_edges and most < 2**10, "independent columns, and small bundles")
        self.tables, self.missing, self.count, self.width = tables, missing, tables.count, tables.width
        self.layout = np.zeros((tables.d, sizeof(Bundle) // sizeof(index)), np.intp)
        self.bundles = <Bundle*> &self.layout[0, 0]
        cdef Bundle* bundle = NULL
        cdef index j
        for j in range(tables.d):
            if not bundle or bundle.entries * self.digits(j) > most:
                bundle, self.d = self.bundles + self.d, self.d + 1
                bundle[0] = Bundle(j, j, self.blank, 1)
            bundle.last, bundle.entries = j, bundle.entries * self.digits(j)
            self.blank = bundle.start + bundle.entries
        self.slots = self.d
        self.hold(<double[:tables.size]> tables.values, self.blank + 1)
        self.derive()

    cdef inline index digits(self, index j) noexcept nogil:
        return self.tables.nodes[j].levels + self.missing

    def pack(self, const double[:, :] X not None):
        """Rows of one cell for each bundle, which is -1 if the row is impossible."""
        require(X.shape[1] == self.tables.d, "one column for each dimension")
        cdef double[:, ::1] out = np.empty((X.shape[0], self.d))
        cdef const index[::1] columns = np.arange(X.shape[1]), order = np.arange(X.shape[0])
        cdef index d = X.shape[1], first = 0, rows, v, i, j, levels
        cdef vec number, digit, fault
        cdef Room room
        self.tables.open(&room, False)
        with nogil:
            while first < X.shape[0]:
                rows = min(<index> BLOCK, X.shape[0] - first)
                load_columns(X, &columns[0], d, &order[first], rows, room.x)
                for v in range(vectors_for(rows)):
                    for i in range(self.d):
                        number = fault = splat(0)
                        for j in range(self.bundles[i].last, self.bundles[i].first - 1, -1):
                            levels = self.tables.nodes[j].levels
                            digit = screened(room.x[v * d + j], levels - 1, &fault)
                            digit = if_greater(digit, splat(-1), digit, splat(levels if self.missing else -INFINITY))
                            number = number * <double> self.digits(j) + digit
                        room.x[v * self.d + i] = vmax(number + fault, splat(-1))
                store_rows(room.x, out[first:first + rows])
                first += rows
            self.tables.close(&room)
        return np.asarray(out)

    cdef bint derive(self) noexcept nogil:
        cdef index tile, i, j, digit, entry, size
        cdef const vec* own
        cdef vec* logs
        cdef vec term
        for tile in range(self.tiles):
            for i in range(self.d):
                logs, size = self.logs + tile * self.span + self.bundles[i].start, 1
                logs[0] = splat(0)
                for j in range(self.bundles[i].first, self.bundles[i].last + 1):
                    own = self.tables.logs + tile * self.tables.span + self.tables.nodes[j].table
                    for digit in range(self.digits(j) - 1, -1, -1):
                        term = own[digit] if digit < self.tables.nodes[j].levels else splat(0)
                        for entry in range(size):
                            logs[digit * size + entry] = logs[entry] + term
                    size *= self.digits(j)
        return True

    cdef int encode(self, Room* room) except -1 nogil:
        cdef index d = self.d, v, i
        cdef vec common, cell
        room.has_lists = False
        for v in range(room.vectors):
            common = splat(0)
            for i in range(d):
                cell = screened(room.x[v * d + i], self.bundles[i].entries - 1, &common)
                write_codes(cell + <double> self.bundles[i].start, self.blank, room.codes + (v * d + i) * LANES)
            room.common[v] = common
        return 0

    cdef void finish(self, Room* room, double* statistics, index pitch) noexcept nogil:
        cdef index tile, i, j, digit, entry, size
        cdef vec* tallies
        cdef vec total
        for tile in range(self.tiles):
            for i in range(self.d):
                tallies, size = room.tallies + tile * self.span + self.bundles[i].start, self.bundles[i].entries
                for j in range(self.bundles[i].last, self.bundles[i].first - 1, -1):
                    size //= self.digits(j)
                    for digit in range(self.digits(j)):
                        total = splat(0)
                        for entry in range(size):
                            total += tallies[digit * size + entry]
                            if digit:
                                tallies[entry] += tallies[digit * size + entry]
                        if digit < self.tables.nodes[j].levels:
                            self.add_across(total, statistics + self.tables.nodes[j].table + digit, pitch, tile)

    cdef bint move_to(self, const double* point) noexcept nogil:
        return self.tables.move_to(point) and self.derive()

    cdef void estimate(self, const double* statistics, index pitch, double* values) noexcept nogil:
        self.tables.estimate(statistics, pitch, values)

    cdef double prior_value(self) noexcept nogil:
        return self.tables.prior_value()
