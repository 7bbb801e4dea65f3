# Squared Mahalanobis distances from a block of rows to one component. Rows are centred before they
# are whitened, so offset data loses no precision.

from checks cimport index
from simd.blocks cimport TILE, splat, vec


cdef inline void add_whitened_squares(
    const vec* x, index d, const double* mean, const double* whitener, index top, index height, vec* total, vec* white
) noexcept nogil:
    """For TILE vectors of rows, add the squares of the whitened coordinates top, ..., top + height - 1 to `total`.

    Without a `total`, write the coordinates themselves to the block `white`.
    """
    cdef vec y[TILE][TILE]
    cdef vec centred
    cdef index i, j, u
    whitener += top * d
    for i in range(height):
        for u in range(TILE):
            y[i][u] = splat(0)
    for j in range(top):
        for u in range(TILE):
            centred = x[u * d + j] - mean[j]
            for i in range(height):
                y[i][u] += whitener[i * d + j] * centred
    for j in range(height):
        for u in range(TILE):
            centred = x[u * d + top + j] - mean[top + j]
            for i in range(height):
                if i >= j:
                    y[i][u] += whitener[i * d + top + j] * centred
    for i in range(height):
        for u in range(TILE):
            if total:
                total[u] += y[i][u] * y[i][u]
            else:
                white[u * d + top + i] = y[i][u]


cdef inline void whiten(vec* x, index vectors, index d, const double* mean, const double* whitener) noexcept nogil:
    """In place: the last coordinates come first, since no others need their columns."""
    cdef index i, _group
    for _group in range(vectors // TILE):
        for i in range(d // TILE):
            add_whitened_squares(x, d, mean, whitener, d - (i + 1) * TILE, TILE, NULL, x)
        for i in range(d % TILE - 1, -1, -1):
            add_whitened_squares(x, d, mean, whitener, i, 1, NULL, x)
        x += TILE * d


cdef inline void tiled_distances(
    const vec* x, index vectors, index d, const double* mean, const double* whitener, index head, vec* out
) noexcept nogil:
    """The first tile has `head` rows of the whitener, and the others TILE."""
    cdef vec total[TILE]
    cdef index group, u, tile
    for group in range(vectors // TILE):
        for u in range(TILE):
            total[u] = splat(0)
        add_whitened_squares(x, d, mean, whitener, 0, head, total, NULL)
        for tile in range((d - head) // TILE):
            add_whitened_squares(x, d, mean, whitener, head + tile * TILE, TILE, total, NULL)
        for u in range(TILE):
            out[group * TILE + u] = total[u]
        x += TILE * d


cdef inline void full_distances(
    const vec* x, index vectors, index d, const double* mean, const double* whitener, vec* out
) noexcept nogil:
    # Literal sizes let the compiler unroll each tile into registers.
    if d == 1:
        tiled_distances(x, vectors, 1, mean, whitener, 1, out)
    elif d == 2:
        tiled_distances(x, vectors, 2, mean, whitener, 2, out)
    elif d % TILE == 0:
        tiled_distances(x, vectors, d, mean, whitener, TILE, out)
    elif d % TILE == 1:
        tiled_distances(x, vectors, d, mean, whitener, 1, out)
    elif d % TILE == 2:
        tiled_distances(x, vectors, d, mean, whitener, 2, out)
    else:
        tiled_distances(x, vectors, d, mean, whitener, 3, out)


cdef inline void diagonal_distances(
    const vec* x, index vectors, index d, const double* mean, const double* whitener, vec* out
) noexcept nogil:
    """Without a whitener the distances are Euclidean."""
    cdef vec total[TILE]
    cdef vec y
    cdef index group, u, j
    for group in range(vectors // TILE):
        for u in range(TILE):
            total[u] = splat(0)
        for j in range(d):
            for u in range(TILE):
                y = x[u * d + j] - mean[j]
                if whitener:
                    y *= whitener[j]
                total[u] += y * y
        for u in range(TILE):
            out[group * TILE + u] = total[u]
        x += TILE * d
