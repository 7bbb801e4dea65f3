# Covariances of low rank: loadings @ loadings.T plus a diagonal. The loadings are (d, rank), and the `reader`,
# (rank, d), takes a centred row to the mean of its factors. By Woodbury's identity everything costs d times the rank.

from libc.math cimport log
from libc.string cimport memset
from checks cimport index
from simd.blocks cimport LANES, TILE, lane_sum, lanes, splat, vec, vectors_for
from simd.linear cimport add_scaled, cholesky, solve


cdef inline bint find_reader(
    const double* loadings, const double* whitener, index d, index rank, double* reader, double* inner,
    double* log_volume,
) noexcept nogil:
    """`log_volume` gets what the loadings add to half the log-determinant. `inner` is scratch for rank^2 numbers."""
    cdef index i, j
    memset(inner, 0, rank * rank * sizeof(double))
    for j in range(d):
        for i in range(rank):
            reader[i * d + j] = loadings[j * rank + i] * whitener[j] * whitener[j]
            add_scaled(inner + i * rank, reader[i * d + j], loadings + j * rank, i + 1)
    for i in range(rank):
        inner[i * rank + i] += 1
    if not cholesky(inner, rank, False):
        return False
    solve(inner, rank, reader, d)
    log_volume[0] = 0
    for i in range(rank):
        log_volume[0] += log(inner[i * rank + i])
    return True


cdef inline double unexplained(
    const double* loadings, const double* reader, index d, index rank, index j
) noexcept nogil:
    """The precision's entry (j, j), as a share of what it is without loadings."""
    cdef double share = 1
    cdef index i
    for i in range(rank):
        share -= loadings[j * rank + i] * reader[i * d + j]
    return share


cdef inline void read_some(
    const vec* x, index d, const double* mean, const double* reader, index rank, index top, index height, vec* factors
) noexcept nogil:
    cdef vec y[TILE][TILE]
    cdef vec centred
    cdef index i, j, u
    for i in range(height):
        for u in range(TILE):
            y[i][u] = splat(0)
    for j in range(d):
        for u in range(TILE):
            centred = x[u * d + j] - mean[j]
            for i in range(height):
                y[i][u] += reader[(top + i) * d + j] * centred
    for i in range(height):
        for u in range(TILE):
            factors[u * rank + top + i] = y[i][u]


cdef inline void read_factors(
    const vec* x, index d, const double* mean, const double* reader, index rank, vec* factors
) noexcept nogil:
    """Those of TILE vectors of rows, laid out as a block."""
    cdef index i
    for i in range(rank // TILE):
        read_some(x, d, mean, reader, rank, i * TILE, TILE, factors)
    for i in range(rank // TILE * TILE, rank):
        read_some(x, d, mean, reader, rank, i, 1, factors)


cdef inline void add_residual_squares(
    const vec* x, index d, const double* mean, const double* whitener, const double* loadings, index rank,
    const vec* factors, index top, index height, vec* total,
) noexcept nogil:
    cdef vec y[TILE][TILE]
    cdef index i, j, u
    for j in range(height):
        for u in range(TILE):
            y[j][u] = x[u * d + top + j] - mean[top + j]
    for i in range(rank):
        for j in range(height):
            for u in range(TILE):
                y[j][u] -= loadings[(top + j) * rank + i] * factors[u * rank + i]
    for j in range(height):
        for u in range(TILE):
            y[j][u] *= whitener[top + j]
            total[u] += y[j][u] * y[j][u]


cdef inline void low_rank_distances(
    const vec* x, index vectors, index d, const double* mean, const double* whitener, const double* loadings,
    const double* reader, index rank, vec* factors, vec* out,
) noexcept nogil:
    """The squares of the factors, plus those of the residuals. Woodbury's own difference of squares would cancel."""
    cdef vec total[TILE]
    cdef index group, i, u
    for group in range(vectors // TILE):
        read_factors(x, d, mean, reader, rank, factors)
        for u in range(TILE):
            total[u] = splat(0)
            for i in range(rank):
                total[u] += factors[u * rank + i] * factors[u * rank + i]
        for i in range(d // TILE):
            add_residual_squares(x, d, mean, whitener, loadings, rank, factors, i * TILE, TILE, total)
        for i in range(d // TILE * TILE, d):
            add_residual_squares(x, d, mean, whitener, loadings, rank, factors, i, 1, total)
        for u in range(TILE):
            out[group * TILE + u] = total[u]
        x += TILE * d


cdef inline index gather_counted(const vec* x, vec* r, index rows, index d, vec* gathered) noexcept nogil:
    """Copy the rows whose weight r is not zero to a block, move r along with them, and return their number."""
    cdef index kept = 0, row, j
    cdef const double* source
    for row in range(rows):
        if lanes(r)[row] != 0:
            source = <const double*> (x + row // LANES * d) + row % LANES
            for j in range(d):
                lanes(gathered + kept // LANES * d + j)[kept % LANES] = source[j * LANES]
            lanes(r)[kept] = lanes(r)[row]
            kept += 1
    for row in range(kept, vectors_for(kept) * LANES):
        lanes(r)[row] = 0
        for j in range(d):
            lanes(gathered + row // LANES * d + j)[row % LANES] = lanes(gathered + j)[0]
    return kept


cdef inline void add_some_cross_moments(
    const vec* x, index vectors, index d, const double* mean, const vec* weighted, index rank, index top, index height,
    double* cross,
) noexcept nogil:
    cdef vec total[TILE]
    cdef index i, j, v
    for j in range(d):
        for i in range(height):
            total[i] = splat(0)
        for v in range(vectors):
            for i in range(height):
                total[i] += weighted[v * rank + top + i] * (x[v * d + j] - mean[j])
        for i in range(height):
            cross[(top + i) * d + j] += lane_sum(total[i])


cdef inline void add_cross_moments(
    const vec* x, const vec* r, index vectors, index d, const double* mean, const double* reader, index rank,
    vec* factors, double* cross,
) noexcept nogil:
    """The reader times the second moments, (rank, d), which is all that the M-step needs beside their diagonal."""
    cdef index i, v
    for v in range(vectors // TILE):
        read_factors(x + v * TILE * d, d, mean, reader, rank, factors + v * TILE * rank)
    for v in range(vectors):
        for i in range(rank):
            factors[v * rank + i] *= r[v]
    for i in range(rank // TILE):
        add_some_cross_moments(x, vectors, d, mean, factors, rank, i * TILE, TILE, cross)
    for i in range(rank // TILE * TILE, rank):
        add_some_cross_moments(x, vectors, d, mean, factors, rank, i, 1, cross)
