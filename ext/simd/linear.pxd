# Algebra on small row-major matrices, of which only the lower triangle is read.
# A diagonal matrix is stored as its d entries.

from libc.math cimport INFINITY, sqrt
from libc.string cimport memset
from checks cimport index
from simd.blocks cimport LANES, TILE, lane_sum, splat, vec

cdef enum:
    BLOCKED = 48  # from this size on, matrices are worked on TILE rows at a time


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


cdef inline void subtract_tile(
    double* target, const double* scales, index row_step, index step, const double* source, index d, index depth,
    index across,
) noexcept nogil:
    """From `across` vectors of TILE rows, take `depth` rows of `source`, times scales[row * row_step + k * step]."""
    cdef vec total[TILE][TILE]
    cdef index i, k, u
    for i in range(TILE):
        for u in range(across):
            total[i][u] = (<vec*> (target + i * d))[u]
    for k in range(depth):
        for i in range(TILE):
            for u in range(across):
                total[i][u] -= scales[i * row_step + k * step] * (<const vec*> (source + k * d))[u]
    for i in range(TILE):
        for u in range(across):
            (<vec*> (target + i * d))[u] = total[i][u]


cdef inline bint blocked_cholesky(double* a, index d) noexcept nogil:
    """It works on the transposed factor, in the upper triangle, whose rows are sums of the rows above."""
    cdef index i, j, k, top = 0, left
    for i in range(d):
        for j in range(i):
            a[j * d + i] = a[i * d + j]
    for i in range(d):
        if i % TILE == 0 and i + TILE <= d and i >= LANES:
            top, left = i, d
            while left > top:  # the last tile may pass the diagonal, where nothing is read again
                if left - TILE * LANES >= top:
                    left -= TILE * LANES
                    subtract_tile(a + top * d + left, a + top, 1, d, a + left, d, top, TILE)
                else:
                    left -= LANES
                    subtract_tile(a + top * d + left, a + top, 1, d, a + left, d, top, 1)
        elif i % TILE == 0:
            top = 0
        for k in range(top, i):
            add_scaled(a + i * d + i, -a[k * d + i], a + k * d + i, d - i)
        if not 0 < a[i * d + i] < INFINITY:
            return False
        rescale(a + i * d + i, d - i, 1 / sqrt(a[i * d + i]))
    for i in range(d):
        for j in range(i):
            a[i * d + j], a[j * d + i] = a[j * d + i], 0
    return True


cdef inline bint cholesky(double* a, index d, bint diagonal) noexcept nogil:
    """Replace a by its lower Cholesky factor. False if it is not positive definite."""
    cdef index i, j
    cdef double pivot
    cdef double* row
    if d >= BLOCKED and not diagonal:
        return blocked_cholesky(a, d)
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
    cdef index i, j, left, top = 0, done = 0
    cdef double reciprocal
    if diagonal:
        for i in range(d):
            inverse[i] = 1 / factor[i]
        return
    memset(inverse, 0, d * d * sizeof(double))
    for i in range(d):
        reciprocal = 1 / factor[i * d + i]
        if d >= BLOCKED and i % TILE == 0:
            top = i if i + TILE <= d else 0
            done = min(top + TILE * LANES - 1, d) // (TILE * LANES) * TILE * LANES if top else 0
            for j in range(done // (TILE * LANES)):
                left = j * TILE * LANES
                subtract_tile(
                    inverse + i * d + left, factor + i * d + left, d, 1, inverse + left * d + left, d, top - left, TILE
                )
        for j in range(min(done, top), i):  # what the tiles have left
            left = done if j < top else 0
            add_scaled(inverse + i * d + left, -factor[i * d + j], inverse + j * d + left, j + 1 - left)
        rescale(inverse + i * d, i, reciprocal)
        inverse[i * d + i] = reciprocal


cdef inline void solve(const double* factor, index d, double* rows, index length) noexcept nogil:
    """Multiply d rows of this length by the inverse of the matrix that has this Cholesky factor."""
    cdef index i, j
    for i in range(d):
        for j in range(i):
            add_scaled(rows + i * length, -factor[i * d + j], rows + j * length, length)
        rescale(rows + i * length, length, 1 / factor[i * d + i])
    for i in range(d - 1, -1, -1):
        for j in range(i + 1, d):
            add_scaled(rows + i * length, -factor[j * d + i], rows + j * length, length)
        rescale(rows + i * length, length, 1 / factor[i * d + i])
