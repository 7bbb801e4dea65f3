# When all the rows of a block lack the same cells, each component's regression of those on the others is found once.
# The block is then filled in place, and costs little more than a whole one.

from libc.math cimport log
from libc.string cimport memcpy
from checks cimport index
from simd.blocks cimport LANES, TILE, allocate, lane_sum, release, splat, vec
from simd.linear cimport add_scaled, rescale
from elliptical.missing cimport where_missing

cdef struct Pattern:
    index m  # the missing cells in each row; zero if there are none, or if the rows differ
    index capacity  # the most that `swept` has room for
    index* columns  # the missing ones, and then the others
    double* swept  # (m, d): at a missing column their covariance, and at another minus their slopes on it


cdef inline int find_pattern(const vec* x, index vectors, index d, Pattern* pattern) except -1 nogil:
    """Memory is taken when first needed; release `columns` and `swept`."""
    cdef index m = 0, j, v
    cdef vec total
    pattern.m = 0
    if not pattern.columns:
        pattern.columns = <index*> allocate(d // LANES + 1)
    for j in range(d):
        total = splat(0)
        for v in range(vectors):
            total += where_missing(x[v * d + j], 1)
        if lane_sum(total) == vectors * LANES:
            pattern.columns[m], m = j, m + 1
        elif lane_sum(total):
            return 0
        else:
            pattern.columns[d - 1 - (j - m)] = j
    if m > pattern.capacity:
        release(<vec*> pattern.swept)
        pattern.swept = NULL
        pattern.swept, pattern.capacity = <double*> allocate(m * d // LANES + 1), m
    pattern.m = m
    return 0


cdef inline double sweep_pattern(Pattern* pattern, index d, const double* precision) noexcept nogil:
    """By Gauss-Jordan steps on the missing cells' rows of the precision. Returns the log-determinant of their part."""
    cdef index a, b, j
    cdef double* own
    cdef double pivot, share, log_determinant = 0
    for a in range(pattern.m):
        memcpy(pattern.swept + a * d, precision + pattern.columns[a] * (d + 1), d * sizeof(double))
    for a in range(pattern.m):
        own, j = pattern.swept + a * d, pattern.columns[a]
        pivot, own[j] = max(own[j], 1e-300), 1  # rounding must not leave it at zero or below
        log_determinant += log(pivot)
        rescale(own, d, 1 / pivot)
        for b in range(pattern.m):
            if b != a:
                share, pattern.swept[b * d + j] = pattern.swept[b * d + j], 0
                add_scaled(pattern.swept + b * d, -share, own, d)
    return log_determinant


cdef inline double fill_pattern(
    Pattern* pattern, vec* x, index vectors, index d, const double* mean, const double* precision, bint diagonal
) noexcept nogil:
    """Put each missing cell at its conditional mean. Returns the log-determinant of their precision."""
    cdef index m = pattern.m, group, a, b, j, u
    cdef double log_determinant = 0 if diagonal else sweep_pattern(pattern, d, precision)
    cdef vec total[TILE]
    cdef vec* rows
    for a in range(m):
        if diagonal:
            log_determinant += precision[pattern.columns[a]]
        for group in range(vectors // TILE):
            rows = x + group * TILE * d
            for u in range(TILE):
                total[u] = splat(mean[pattern.columns[a]])
            for b in range(m, m if diagonal else d):
                j = pattern.columns[b]
                for u in range(TILE):
                    total[u] -= pattern.swept[a * d + j] * (rows[u * d + j] - mean[j])
            for u in range(TILE):
                rows[u * d + pattern.columns[a]] = total[u]
    return log_determinant


cdef inline void add_pattern_covariance(
    const Pattern* pattern, index d, double weight, const double* factor, bint diagonal, double* second
) noexcept nogil:
    """Add the covariance of the cells just filled, for rows of this weight in all, to the second moments."""
    cdef index a, b, j
    for a in range(pattern.m):
        j = pattern.columns[a]
        if diagonal:
            second[j] += weight * factor[j] * factor[j]
        for b in range(0 if diagonal else a + 1):
            second[j * d + pattern.columns[b]] += weight * pattern.swept[a * d + pattern.columns[b]]
