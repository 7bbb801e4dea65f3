# Gaussian or Student-t components as a factor of a product.
# Takes Factor and Room from factor.pxi.

cimport cython
from libc.string cimport memcpy
from checks cimport index, require
from simd.blocks cimport BLOCK, VECTORS, lanes, load_values, vec
from .elliptical cimport Ellipses, Sums, Update, close
import numpy as np


@cython.final
cdef class EllipseFactor(Factor):
    """The ellipses must have weights of one. Without an `update` the factor has no M-step."""

    cdef Ellipses ellipses
    cdef Update update
    cdef double[::1] sums

    def __cinit__(self, Ellipses ellipses not None, Update update=None):
        require(update is None or update.fits(ellipses), "an update for these components")
        require(not ellipses.rank, "components without loadings")
        self.ellipses, self.update = ellipses, update
        self.count, self.d, self.size, self.width = ellipses.count, ellipses.d, ellipses.size, ellipses.stride
        if update is not None:
            self.sums = np.zeros(ellipses.sums_size)

    def __reduce__(self):
        from mixframe._ext import rebuild

        return rebuild, ("EllipseFactor", self.ellipses)

    def flatten(self):
        """The parameters as one flat point."""
        return self.ellipses.flatten()

    cdef int open(self, Room* room, bint learning) except -1 nogil:
        self.ellipses.open(&room.ellipses, learning)
        room.x = room.ellipses.x
        return 0

    cdef void close(self, Room* room) noexcept nogil:
        close(&room.ellipses)

    cdef int encode(self, Room* room) except -1 nogil:
        """Rows are sorted by how many cells they lack, which is quicker; `total` then says where each was."""
        cdef index i
        room.ellipses.rows, room.ellipses.vectors = room.rows, room.vectors
        load_values(NULL, room.rows, 1, room.ellipses.weight)
        load_values(NULL, room.rows, 0, room.ellipses.peak)
        for i in range(room.rows):
            lanes(room.ellipses.total)[i] = i
        return self.ellipses.encode(&room.ellipses, True)

    cdef void add_scores(self, Room* room, vec* table, bint learning) noexcept nogil:
        cdef const double* places = lanes(room.ellipses.total)
        cdef vec* own = room.ellipses.table
        cdef index k, i
        self.ellipses.fill_table(&room.ellipses, learning)
        for k in range(self.count):
            if room.ellipses.missing.most:
                for i in range(room.rows):
                    lanes(table)[k * BLOCK + <index> places[i]] += lanes(own)[k * BLOCK + i]
            else:
                for i in range(k * VECTORS, k * VECTORS + room.vectors):
                    table[i] += own[i]

    cdef void add_statistics(self, Room* room, const vec* R, double* statistics, index pitch) noexcept nogil:
        cdef const double* places = lanes(room.ellipses.total)
        cdef vec* line
        cdef double* own
        cdef double count = 0
        cdef index k, i, width = self.width
        for k in range(self.count):
            line, own = room.ellipses.table + k * VECTORS, statistics + k * pitch
            memcpy(line, R + k * VECTORS, room.vectors * sizeof(vec))
            for i in range(room.rows if room.ellipses.missing.most else 0):
                lanes(line)[i] = (<const double*> R)[k * BLOCK + <index> places[i]]
            self.ellipses.add_component(
                &room.ellipses, k, Sums(&count, own, own + self.ellipses.area, own + width - 2, own + width - 1)
            )

    cdef bint move_to(self, const double* point) noexcept nogil:
        return self.ellipses.move_to(point, point)

    cdef bint step(self, const double* counts, const double* statistics, index pitch, double* image) noexcept nogil:
        cdef index K = self.count, k
        if self.update is None:
            return False
        for k in range(K):
            image[k], self.sums[1 + k] = 1, counts[k]
            memcpy(&self.sums[1 + K + k * self.width], statistics + k * pitch, self.width * sizeof(double))
        return self.update.apply(self.ellipses, &self.sums[0], image)

    cdef double prior_value(self) noexcept nogil:
        return self.update.add_prior(self.ellipses, 0)
