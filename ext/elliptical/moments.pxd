# Weighted first and second moments of a block of rows about one component's mean.
# Only the lower triangle of the second moment is meaningful.

from checks cimport index
from simd.blocks cimport BLOCK, LANES, TILE, if_greater, lane_sum, prefetch, splat, vec, vectors_for, vmax
from simd.linear cimport add_scaled

cdef enum:
    GATHERED = 12  # with fewer columns, running the lanes across them never pays
    WIDE_TILES = 3  # a wide tile wastes more beside the diagonal, so it needs this many of its widths of room


cdef inline void add_corner(
    const vec* x, const vec* r, index vectors, index d, const double* mean, index top, index height, bint cross,
    double* first, double* second,
) noexcept nogil:
    """The moments of columns top, ..., top + height - 1; with `cross`, their products with each other too."""
    cdef vec linear[TILE]
    cdef vec product[TILE][TILE]
    cdef vec centred[TILE]
    cdef vec weighted
    cdef index v, i, j
    for i in range(height):
        linear[i] = splat(0)
        for j in range(height):
            product[i][j] = splat(0)
    for v in range(vectors):
        for i in range(height):
            centred[i] = x[v * d + top + i] - mean[top + i]
            weighted = r[v] * centred[i]
            linear[i] += weighted
            for j in range(height):
                if j == i or (cross and j < i):
                    product[i][j] += weighted * centred[j]
    for i in range(height):
        first[top + i] += lane_sum(linear[i])
        for j in range(height):
            if cross and j <= i:
                second[(top + i) * d + top + j] += lane_sum(product[i][j])
        if not cross:
            second[top + i] += lane_sum(product[i][i])


cdef inline void add_products(
    const vec* x, const vec* r, index vectors, index d, const double* mean, index top, index left, index width,
    double* second,
) noexcept nogil:
    """The products of TILE columns from `top` with `width` columns from `left`."""
    cdef vec product[TILE][TILE]
    cdef vec weighted[TILE]
    cdef vec centred
    cdef index v, i, j
    for i in range(TILE):
        for j in range(width):
            product[i][j] = splat(0)
    for v in range(vectors):
        for j in range(width):
            weighted[j] = r[v] * (x[v * d + left + j] - mean[left + j])
        for i in range(TILE):
            centred = x[v * d + top + i] - mean[top + i]
            for j in range(width):
                product[i][j] += centred * weighted[j]
    for i in range(TILE):
        for j in range(width):
            second[(top + i) * d + left + j] += lane_sum(product[i][j])


cdef inline void tiled_moments(
    const vec* x, const vec* r, index vectors, index d, const double* mean, index head, bint cross,
    double* first, double* second,
) noexcept nogil:
    cdef index tile, other, top
    add_corner(x, r, vectors, d, mean, 0, head, cross, first, second)
    for tile in range((d - head) // TILE):
        top = head + tile * TILE
        add_corner(x, r, vectors, d, mean, top, TILE, cross, first, second)
        if cross:
            add_products(x, r, vectors, d, mean, top, 0, head, second)
            for other in range(tile):
                add_products(x, r, vectors, d, mean, top, head + other * TILE, TILE, second)


cdef inline void dense_moments(
    const vec* x, const vec* r, index vectors, index d, const double* mean, bint cross, double* first, double* second
) noexcept nogil:
    # Literal sizes let the compiler unroll each tile into registers.
    if d % TILE == 0:
        tiled_moments(x, r, vectors, d, mean, TILE, cross, first, second)
    elif d % TILE == 1:
        tiled_moments(x, r, vectors, d, mean, 1, cross, first, second)
    elif d % TILE == 2:
        tiled_moments(x, r, vectors, d, mean, 2, cross, first, second)
    else:
        tiled_moments(x, r, vectors, d, mean, 3, cross, first, second)


cdef inline index row_vectors(index d) noexcept nogil:
    """The vectors in one gathered row. add_outer_products takes them in pairs."""
    return (d + TILE + 2 * LANES - 1) // (2 * LANES) * 2


cdef inline void add_outer_tile(
    const vec* centred, const vec* weighted, index kept, index d, index top, index left, index across, double* second
) noexcept nogil:
    """TILE rows of `second` from `top`, and `across` vectors of them from column `left`."""
    cdef index width = row_vectors(d), row, i, u
    cdef vec product[TILE][TILE]
    cdef const double* source
    for i in range(TILE):
        for u in range(across):
            product[i][u] = splat(0)
            prefetch(<const char*> (second + (top + i) * d + left + (u + 1) * LANES - 1))
    for row in range(kept):
        source = <const double*> (weighted + row * width) + top
        for i in range(TILE):
            for u in range(across):
                product[i][u] += source[i] * centred[row * width + left // LANES + u]
    for i in range(TILE):
        for u in range(across):
            if left + u * LANES <= top + i < d:
                (<vec*> (second + (top + i) * d + left))[u] += product[i][u]


cdef inline void add_outer_products(
    const vec* centred, const vec* weighted, index kept, index d, double* second
) noexcept nogil:
    """Those of `kept` rows, each of row_vectors(d) vectors that end in zeros. The lanes run across columns.

    A vector that passes the end of a row of `second` adds zeros to what follows, for at most LANES - 1 cells.
    """
    cdef index left = 0, tile
    while left < d:
        for tile in range(left // TILE, (d + TILE - 1) // TILE):
            if left + WIDE_TILES * TILE * LANES <= d:
                add_outer_tile(centred, weighted, kept, d, tile * TILE, left, TILE, second)
            else:
                add_outer_tile(centred, weighted, kept, d, tile * TILE, left, 2, second)
        left += LANES * (TILE if left + WIDE_TILES * TILE * LANES <= d else 2)


cdef inline void sparse_moments(
    const vec* x, const double* r, index rows, index d, const double* mean, vec* scratch, double* first, double* second
) noexcept nogil:
    """Gather the few rows that count."""
    cdef index width = row_vectors(d), kept = 0, row, j
    cdef vec* centred = scratch
    cdef vec* weighted = scratch + BLOCK * width
    cdef const double* source
    cdef double* target
    for row in range(rows):
        if r[row] != 0:
            source = <const double*> (x + row // LANES * d) + row % LANES
            target = <double*> (centred + kept * width)
            for j in range(d):
                target[j] = source[j * LANES] - mean[j]
            for j in range(d, width * LANES):
                target[j] = 0
            for j in range(width):
                weighted[kept * width + j] = r[row] * centred[kept * width + j]
            add_scaled(first, 1, <double*> (weighted + kept * width), d)
            kept += 1
    add_outer_products(centred, weighted, kept, d, second)


cdef inline void add_moments(
    const vec* x, const vec* r, index rows, index d, const double* mean, bint diagonal, vec* scratch,
    double* first, double* second,
) noexcept nogil:
    """Take the cheapest route for the number of rows whose weight r is not zero."""
    cdef index vectors = vectors_for(rows), v
    cdef vec owned = splat(0)
    if diagonal:
        dense_moments(x, r, vectors, d, mean, False, first, second)
        return
    if d >= GATHERED:
        for v in range(vectors):
            owned += if_greater(vmax(r[v], -r[v]), splat(0), splat(1), splat(0))
        # A gathered row costs about d (d + 64), and each row of a whole block about 0.7 d^2.
        if lane_sum(owned) * (d + 64) < rows * d * 0.7:
            sparse_moments(x, <const double*> r, rows, d, mean, scratch, first, second)
            return
    dense_moments(x, r, vectors, d, mean, True, first, second)
