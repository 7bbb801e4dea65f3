# Algebra on small row-major matrices, of which only the lower triangle is read.
# A diagonal matrix is stored as its d entries.

from libc.math cimport INFINITY, sqrt
from libc.string cimport memset
from checks cimport index
from simd.blocks cimport LANES, lane_sum, splat, vec


cdef inline void add_scaled(double* target, double scale, const double* source, index count) noexcept nogil:
    cdef index i
    for i in range(count):
        target[i] += scale * source[i]


cdef inline void rescale(double* target, index count, double scale) noexcept nogil:
    cdef index i
    for i in range(count):
        target[i] *= scale


cdef inline double dot(const double* a, const double* b, index count) noexcept nogil:
    cdef vec partial = splat(0)
    cdef double total = 0
    cdef index i
    if count >= LANES:
        for i in range(count // LANES):
            partial += (<const vec*> a)[i] * (<const vec*> b)[i]
        total = lane_sum(partial)
    for i in range(count // LANES * LANES, count):
        total += a[i] * b[i]
    return total


cdef inline bint cholesky(double* a, index d, bint diagonal) noexcept nogil:
    """Replace a by its lower Cholesky factor. False if it is not positive definite."""
    cdef index i, j
    cdef double pivot
    cdef double* row
    for i in range(d):
        if diagonal:
            row, pivot = a, a[i]
        else:
            row = a + i * d
            for j in range(i):
                row[j] = (row[j] - dot(row, a + j * d, j)) / a[j * d + j]
            for j in range(i + 1, d):
                row[j] = 0
            pivot = row[i] - dot(row, row, i)
        if not 0 < pivot < INFINITY:
            return False
        row[i] = sqrt(pivot)
    return True


cdef inline void invert(const double* factor, index d, bint diagonal, double* inverse) noexcept nogil:
    """The inverse of a lower triangular matrix."""
    cdef index i, j
    cdef double reciprocal
    if diagonal:
        for i in range(d):
            inverse[i] = 1 / factor[i]
        return
    memset(inverse, 0, d * d * sizeof(double))
    for i in range(d):
        reciprocal = 1 / factor[i * d + i]
        for j in range(i):
            add_scaled(inverse + i * d, -factor[i * d + j] * reciprocal, inverse + j * d, j + 1)
        inverse[i * d + i] = reciprocal
