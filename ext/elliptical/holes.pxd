# Missing cells. Under one component a row's holes are normal, with the inverse of their part of the precision matrix
# as covariance. Each lane inverts that small matrix for its own row, so any mix of patterns is about equally fast.
# A precision matrix has a last row and column of zeros, where rows with fewer holes than their neighbours point.

from libc.math cimport INFINITY, isnan
from libc.string cimport memcmp, memcpy, memset
from checks cimport index
from simd.blocks cimport (
    BLOCK, LANES, TILE, VECTORS, allocate, gather, if_greater, lane_sum, lanes, release, splat, vec, vectors_for, vlog,
    vmax,
)

cdef struct Holes:
    bint is_finite  # whether the block has neither holes nor infinities
    index most  # the most holes in a row of this block
    index capacity  # the most that `matrix` has room for
    index* counts  # for each row
    index* slots  # [(v * d + a) * LANES + lane]: the column of that row's a-th hole, or d
    index* depths  # for each vector, the most holes in its rows
    index* repeats  # for each vector, whether its rows have the holes of the vector before
    vec* filled  # the block, with each hole at its conditional mean
    vec* slope
    vec* matrix
    vec log_determinant  # of the precision of the holes in the vector that was filled last


cdef inline bint has_holes(const vec* x, index vectors, index d) noexcept nogil:
    cdef vec probe[TILE]
    cdef index i, j
    for j in range(TILE):
        probe[j] = splat(0)
    for i in range(vectors // TILE * d):
        for j in range(TILE):
            probe[j] += x[i * TILE + j] * 0
    for j in range(1, TILE):
        probe[0] += probe[j]
    return isnan(lane_sum(probe[0]))


cdef inline void sort_by_holes(vec* x, index rows, index d, vec* weight, vec* other, Holes* holes) noexcept nogil:
    """Reorder a block, and two values for each row, so that the rows of a vector have about as many holes."""
    cdef index* places = holes.slots
    cdef index row, j, place, total = 0
    cdef vec* copy = holes.filled
    memset(places, 0, (d + 1) * sizeof(index))
    for row in range(rows):
        holes.counts[row] = 0
        for j in range(d):
            holes.counts[row] += isnan(lanes(x + row // LANES * d + j)[row % LANES]) != 0
        places[holes.counts[row]] += 1
    for j in range(d + 1):
        places[j], total = total, total + places[j]
    memcpy(copy, x, vectors_for(rows) * d * sizeof(vec))
    for row in range(rows):
        place = places[holes.counts[row]]
        places[holes.counts[row]], holes.counts[row] = place + 1, place
        for j in range(d):
            lanes(x + place // LANES * d + j)[place % LANES] = lanes(copy + row // LANES * d + j)[row % LANES]
    for j in range(2):
        memcpy(copy, other if j else weight, rows * sizeof(double))
        for row in range(rows):
            lanes(other if j else weight)[holes.counts[row]] = lanes(copy)[row]


cdef inline int find_holes(vec* x, index rows, index d, vec* weight, vec* other, Holes* holes) except -1 nogil:
    """List the block's NaNs. With a `weight` and an `other` value for each row, the rows may be reordered.

    Memory is taken when the first NaN is found; release `filled` and `matrix`.
    """
    cdef index vectors = vectors_for(rows), j, lane, count, v
    cdef index* slots
    holes.most, holes.is_finite = 0, not has_holes(x, vectors, d)
    if holes.is_finite:
        return 0
    if not holes.filled:
        holes.filled = allocate((VECTORS + 1) * d + 1 + VECTORS * (d + 3))
        holes.slope = holes.filled + VECTORS * d
        holes.counts = <index*> (holes.slope + d + 1)
        holes.depths, holes.repeats = holes.counts + BLOCK, holes.counts + 2 * BLOCK
        holes.slots = holes.counts + 3 * BLOCK
    if weight:
        sort_by_holes(x, rows, d, weight, other, holes)
    for v in range(vectors):
        slots, holes.depths[v] = holes.slots + v * d * LANES, 0
        for lane in range(LANES):
            count = 0
            for j in range(d):
                slots[count * LANES + lane] = j
                count += isnan(lanes(x + v * d + j)[lane]) != 0
            for j in range(count, d):
                slots[j * LANES + lane] = d
            holes.counts[v * LANES + lane], holes.depths[v] = count, max(holes.depths[v], count)
        holes.repeats[v] = v > 0 and not memcmp(slots, slots - d * LANES, d * LANES * sizeof(index))
        holes.most = max(holes.most, holes.depths[v])
    if holes.most > holes.capacity:
        release(holes.matrix)
        holes.matrix = NULL
        holes.matrix, holes.capacity = allocate(holes.most * (holes.most + 2)), holes.most
    return 0


cdef inline void invert_holes(Holes* holes, index v, index d, index m, const double* precision) noexcept nogil:
    """Leave minus the holes' covariance in the lower triangle of `matrix`, by Gauss-Jordan sweeps."""
    cdef index a, b, p
    cdef vec* matrix = holes.matrix
    cdef vec* column = matrix + m * m
    cdef const index* slots = holes.slots + v * d * LANES
    cdef vec pivot, share, log_determinant = splat(0)
    for a in range(m):
        for b in range(a + 1):
            matrix[a * m + b] = gather(precision, slots + a * LANES, d + 1, slots + b * LANES)
        matrix[a * m + a] = if_greater(matrix[a * m + a], splat(0), matrix[a * m + a], splat(1))
    for p in range(m):
        for a in range(m):
            column[a] = matrix[max(a, p) * m + min(a, p)]
        pivot = vmax(column[p], splat(1e-300))  # rounding must not leave it at zero or below
        log_determinant += vlog(pivot)
        pivot = 1 / pivot
        for a in range(m):
            share = column[a] * pivot
            for b in range(a + 1):
                matrix[a * m + b] -= share * column[b]
        for a in range(m):
            matrix[max(a, p) * m + min(a, p)] = column[a] * pivot
        matrix[p * m + p] = -pivot
    holes.log_determinant = log_determinant


cdef inline void solve_holes(
    Holes* holes, index v, index d, index m, const double* precision, bint fresh
) noexcept nogil:
    """Move the holes of vector v of `filled` from the mean to their conditional mean, down the `slope`."""
    cdef index a, b, lane
    cdef index each[LANES]
    cdef const index* slots = holes.slots + v * d * LANES
    cdef vec* pull = holes.matrix + m * (m + 1)
    cdef vec shift
    if fresh or not holes.repeats[v]:
        invert_holes(holes, v, d, m, precision)
    for lane in range(LANES):
        each[lane] = lane
    for a in range(m):
        pull[a] = gather(lanes(holes.slope), slots + a * LANES, LANES, each)
    for a in range(m):
        shift = splat(0)
        for b in range(m):
            shift += holes.matrix[max(a, b) * m + min(a, b)] * pull[b]
        for lane in range(LANES):  # a spare slot adds zero to the next vector's first column
            lanes(holes.filled + v * d + slots[a * LANES + lane])[lane] += lanes(&shift)[lane]


cdef inline void fill_holes(
    Holes* holes, const vec* x, index v, index d, const double* mean, const double* precision, bint diagonal, bint fresh
) noexcept nogil:
    """Write vector v to `filled`. Unless `fresh`, the last call was for the vector before, and this component."""
    cdef index m = holes.depths[v], i, j, tile
    cdef vec* filled = holes.filled + v * d
    cdef vec total[TILE]
    cdef vec centred, seen = splat(-INFINITY)  # only NaN fails to exceed it
    x += v * d
    for j in range(d):
        filled[j] = if_greater(x[j], seen, x[j], splat(mean[j]))
    if diagonal or not m:
        centred = splat(0)
        for j in range(d if m else 0):
            centred += if_greater(x[j], seen, splat(0), splat(precision[j]))
        holes.log_determinant = centred
        return
    for tile in range((d + TILE - 1) // TILE):
        for i in range(TILE):
            total[i] = splat(0)
        for j in range(d):
            centred = filled[j] - mean[j]
            for i in range(TILE):  # a tile past the edge reads the next row, and is not kept
                total[i] += precision[j * (d + 1) + tile * TILE + i] * centred
        for i in range(TILE):
            holes.slope[min(tile * TILE + i, d)] = total[i]
    holes.slope[d] = splat(0)
    # Literal sizes let the compiler unroll the sweeps.
    if m == 1:
        solve_holes(holes, v, d, 1, precision, fresh)
    elif m == 2:
        solve_holes(holes, v, d, 2, precision, fresh)
    elif m == 3:
        solve_holes(holes, v, d, 3, precision, fresh)
    else:
        solve_holes(holes, v, d, m, precision, fresh)


cdef inline void add_hole_covariance(
    Holes* holes, index v, index d, vec r, const double* factor, bint diagonal, double* second
) noexcept nogil:
    """Add the covariance of the holes in the vector just filled, its rows weighted by r, to the second moments."""
    cdef index m = holes.depths[v], a, b, lane, row, column
    cdef const index* slots = holes.slots + v * d * LANES
    cdef vec term
    for a in range(m):
        for b in range(a if diagonal else 0, a + 1):
            term = r if diagonal else r * holes.matrix[a * m + b]
            for lane in range(LANES):
                row, column = slots[a * LANES + lane], slots[b * LANES + lane]
                if row < d and diagonal:
                    second[row] += lanes(&term)[lane] * factor[row] * factor[row]
                elif row < d:
                    second[row * d + column] -= lanes(&term)[lane]
