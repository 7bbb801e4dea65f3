# Under one component a row's missing cells are normal, with the inverse of their part of the precision matrix
# as covariance. Each lane factorises that small matrix for its own row, so any mix of patterns is about equally fast.
# A precision matrix has a last row and column of zeros, where rows that lack fewer cells than others point.

from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy, memset
from checks cimport index
from simd.blocks cimport (
    BLOCK, LANES, TILE, VECTORS, allocate, gather, if_greater, lane_sum, lanes, release, splat, transpose, vec,
    vectors_for, vlog, vmax, width_of,
)
from simd.singles cimport lowest_bit

cdef struct Missing:
    bint is_finite  # whether the block has neither missing cells nor infinities
    index most  # the most missing cells in a row of this block
    index capacity  # the vectors that `solutions` has room for
    index size  # those that one component's take
    bint has_room, are_kept  # for every component's solutions; and whether it holds them, from the E-step
    index* counts  # for each row
    index* slots  # [(v * d + a) * LANES + lane]: the column of a row's a-th missing cell, or d, up to the depth
    index* depths  # for each vector, the most missing cells in its rows
    index* repeats  # for each vector, whether its rows have the missing cells of the vector before, and so its matrix
    index* matrices  # for each vector, where its matrix is among a component's solutions
    index* shifts  # and where the missing cells' offsets from the mean are
    vec* filled  # the block, with each missing cell at its conditional mean
    vec* rows  # the block row by row, in whole vectors that end in missing cells
    vec* scratch
    vec* solutions
    vec* matrix  # the factors of the vector that was filled last
    vec* covariance  # of its missing cells, once `invert_missing` has been called
    vec log_determinant  # of the precision of the missing cells there

cdef enum:
    MOST_KEPT = 2097152  # bytes of solutions: more would come back from memory no sooner than they are found again
    WORD = 52  # columns whose missing cells are the bits of one double


cdef inline bint has_missing(const vec* x, index vectors, index d) noexcept nogil:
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


cdef inline vec where_missing(vec x, double value) noexcept nogil:
    return if_greater(x, splat(-INFINITY), splat(0), splat(value))  # an infinite cell is refused elsewhere


cdef inline void count_missing(const vec* x, index vectors, index d, index* counts) noexcept nogil:
    cdef index v, j, lane
    cdef vec total
    for v in range(vectors):
        total = splat(0)
        for j in range(d):
            total += where_missing(x[v * d + j], 1)
        for lane in range(LANES):
            counts[v * LANES + lane] = <index> lanes(&total)[lane]


cdef inline void sort_by_missing(vec* x, index rows, index d, vec* weight, vec* other, Missing* missing) noexcept nogil:
    """Reorder a block, and two values for each row, so that the rows of a vector have about as many missing cells."""
    cdef index* places = missing.slots
    cdef index* counts = missing.counts
    cdef index row, j, place, total = 0
    cdef vec* copy = missing.filled
    cdef const double* source
    cdef double* target
    memset(places, 0, (d + 1) * sizeof(index))
    count_missing(x, vectors_for(rows), d, counts)
    for row in range(rows):
        places[counts[row]] += 1
    for j in range(d + 1):
        places[j], total = total, total + places[j]
    memcpy(copy, x, vectors_for(rows) * d * sizeof(vec))
    for row in range(rows):
        place = places[counts[row]]
        places[counts[row]], counts[row] = place + 1, place
        source, target = lanes(copy + row // LANES * d) + row % LANES, lanes(x + place // LANES * d) + place % LANES
        for j in range(d):
            target[j * LANES] = source[j * LANES]
    for j in range(2):
        memcpy(copy, other if j else weight, rows * sizeof(double))
        for row in range(rows):
            lanes(other if j else weight)[counts[row]] = lanes(copy)[row]


cdef inline void list_missing(const vec* x, index d, index depth, index* slots) noexcept nogil:
    """Those of one vector of rows."""
    cdef index ends[LANES]
    cdef index word, j, lane
    cdef uint64_t mask
    cdef vec bits
    for j in range(depth * LANES):
        slots[j] = d
    for lane in range(LANES):
        ends[lane] = lane
    for word in range((d + WORD - 1) // WORD):
        bits = splat(0)
        for j in range(min(d, (word + 1) * WORD) - 1, word * WORD - 1, -1):
            bits = 2 * bits + where_missing(x[j], 1)
        for lane in range(LANES):
            mask = <int64_t> lanes(&bits)[lane]
            while mask:
                slots[ends[lane]] = word * WORD + lowest_bit(mask)
                ends[lane], mask = ends[lane] + LANES, mask & (mask - 1)


cdef inline void copy_by_rows(const vec* x, index vectors, index d, vec* rows) noexcept nogil:
    cdef index width = width_of(d), v, run, lane
    cdef vec square[LANES]
    for v in range(vectors):
        for run in range(width):
            for lane in range(LANES):
                square[lane] = x[v * d + run * LANES + lane] if run * LANES + lane < d else splat(NAN)
            transpose(square)
            for lane in range(LANES):
                rows[(v * LANES + lane) * width + run] = square[lane]


cdef inline int find_missing(
    vec* x, index rows, index d, index dense, vec* weight, vec* other, Missing* missing
) except -1 nogil:
    """List the block's NaNs, for `dense` components that are not diagonal.

    With a `weight` and an `other` value for each row, the rows may be reordered. Memory is taken when the first NaN
    is found; release `filled` and `solutions`.
    """
    cdef index vectors = vectors_for(rows), width = width_of(d), lane, v, m, size = 0
    cdef index* slots
    missing.most, missing.are_kept, missing.is_finite = 0, False, not has_missing(x, vectors, d)
    if missing.is_finite:
        return 0
    if not missing.filled:
        missing.filled = allocate(VECTORS * d + 1 + BLOCK * width + (LANES * width + d) + VECTORS * (d + 6))
        missing.rows = missing.filled + VECTORS * d + 1
        missing.scratch = missing.rows + BLOCK * width
        missing.counts = <index*> (missing.scratch + LANES * width + d)
        missing.depths, missing.repeats = missing.counts + BLOCK, missing.counts + 2 * BLOCK
        missing.matrices, missing.shifts = missing.counts + 3 * BLOCK, missing.counts + 4 * BLOCK
        missing.slots = missing.counts + 5 * BLOCK
    if weight:
        sort_by_missing(x, rows, d, weight, other, missing)
    count_missing(x, vectors, d, missing.counts)
    for v in range(vectors):
        slots, m = missing.slots + v * d * LANES, 0
        for lane in range(LANES):
            m = max(m, missing.counts[v * LANES + lane])
        list_missing(x + v * d, d, m, slots)
        missing.repeats[v] = (
            v > 0 and m == missing.depths[v - 1] and not memcmp(slots, slots - d * LANES, m * LANES * sizeof(index))
        )
        missing.shifts[v], missing.matrices[v] = size, missing.matrices[v - 1] if missing.repeats[v] else size + m
        missing.depths[v], missing.most, size = m, max(missing.most, m), size + m + (0 if missing.repeats[v] else m * m)
    if not dense:
        return 0
    copy_by_rows(x, vectors, d, missing.rows)
    missing.size, missing.has_room = size, dense * size * sizeof(vec) <= MOST_KEPT
    size = dense * size if missing.has_room else missing.most * (missing.most + 1)
    if size + missing.most * missing.most > missing.capacity:
        release(missing.solutions)
        missing.solutions, missing.capacity = NULL, size + missing.most * missing.most
        missing.solutions = allocate(missing.capacity)
    missing.covariance = missing.solutions + size
    return 0


cdef inline vec lane_dot(const vec* a, const vec* b, index count) noexcept nogil:
    """Four sums at once, since each must wait for its last addition."""
    cdef vec first = splat(0), second = splat(0), third = splat(0), fourth = splat(0)
    cdef index i
    for i in range(count // 4):
        first += a[4 * i] * b[4 * i]
        second += a[4 * i + 1] * b[4 * i + 1]
        third += a[4 * i + 2] * b[4 * i + 2]
        fourth += a[4 * i + 3] * b[4 * i + 3]
    for i in range(count - count % 4, count):
        first += a[i] * b[i]
    return first + second + (third + fourth) if count >= 4 else first


cdef inline void factorise_missing(Missing* missing, index v, index d, index m, const double* precision) noexcept nogil:
    """The missing cells' precision is L D L'. Leave L below the diagonal of `matrix`, and 1 / D on it."""
    cdef index a, b
    cdef vec* matrix = missing.matrix
    cdef vec* scaled = missing.scratch  # a row of L D
    cdef const index* slots = missing.slots + v * d * LANES
    cdef vec pivot, log_determinant = splat(0)
    for a in range(m):
        for b in range(a + 1):
            scaled[b] = gather(precision, slots + a * LANES, d + 1, slots + b * LANES)
        for b in range(a):
            scaled[b] -= lane_dot(scaled, matrix + b * m, b)
            matrix[a * m + b] = scaled[b] * matrix[b * m + b]
        pivot = if_greater(scaled[a], splat(0), scaled[a], splat(1)) - lane_dot(scaled, matrix + a * m, a)
        pivot = vmax(pivot, splat(1e-300))  # rounding must not leave it at zero or below
        log_determinant += vlog(pivot)
        matrix[a * m + a] = 1 / pivot
    missing.log_determinant = log_determinant


cdef inline void invert_factors(Missing* missing, index m) noexcept nogil:
    """A column at a time, from the last."""
    cdef vec* covariance = missing.covariance
    cdef vec* column = missing.scratch
    cdef index a, b
    for a in range(m - 1, -1, -1):
        for b in range(a + 1, m):
            column[b] = missing.matrix[b * m + a]
        for b in range(a + 1, m):
            covariance[a * m + b] = -lane_dot(covariance + b * m + a + 1, column + a + 1, m - a - 1)
            covariance[b * m + a] = covariance[a * m + b]
        covariance[a * m + a] = (
            missing.matrix[a * m + a] - lane_dot(covariance + a * m + a + 1, column + a + 1, m - a - 1)
        )


cdef inline void invert_missing(Missing* missing, index m) noexcept nogil:
    """Write `covariance` from the factors. Literal sizes let the compiler unroll the loops."""
    if m == 1:
        invert_factors(missing, 1)
    elif m == 2:
        invert_factors(missing, 2)
    elif m == 3:
        invert_factors(missing, 3)
    else:
        invert_factors(missing, m)


cdef inline void solve_missing(
    Missing* missing, index v, index d, index m, const double* mean, const double* precision, bint fresh, vec* shifts
) noexcept nogil:
    """Write the offsets of vector v's missing cells from the mean. Each is pulled by its row of the precision."""
    cdef index width = width_of(d), a, b, j, lane
    cdef const index* slots = missing.slots + v * d * LANES
    cdef const vec* rows = missing.rows + v * LANES * width
    cdef const vec* own
    cdef vec* centred = missing.scratch
    cdef vec* pull = centred + LANES * width
    cdef vec square[LANES]
    cdef vec total
    if fresh or not missing.repeats[v]:
        factorise_missing(missing, v, d, m, precision)
    for j in range(width):
        for lane in range(LANES):
            total = rows[lane * width + j]
            centred[j * LANES + lane] = if_greater(total, splat(-INFINITY), total - (<const vec*> mean)[j], splat(0))
    for a in range(m):
        for lane in range(LANES):
            square[lane] = splat(0)
        for j in range(width):
            for lane in range(LANES):
                own = <const vec*> (precision + slots[a * LANES + lane] * (d + 1))
                square[lane] += own[j] * centred[j * LANES + lane]
        transpose(square)
        for lane in range(1, LANES):
            square[0] += square[lane]
        pull[a] = square[0] - lane_dot(missing.matrix + a * m, pull, a)
    for a in range(m - 1, -1, -1):
        total = -pull[a] * missing.matrix[a * m + a]
        for b in range(a + 1, m):
            total -= missing.matrix[b * m + a] * shifts[b]
        shifts[a] = total


cdef inline void fill_missing(
    Missing* missing, const vec* x, index k, index v, index d, const double* mean, const double* precision,
    bint diagonal, bint fresh,
) noexcept nogil:
    """Write vector v to `filled`. Unless `fresh`, the last call was for the vector before, and this component."""
    cdef index m = missing.depths[v], a, j, lane
    cdef const index* slots = missing.slots + v * d * LANES
    cdef vec* filled = missing.filled + v * d
    cdef vec* shifts
    cdef vec total = splat(0)
    x += v * d
    for j in range(d):
        filled[j] = if_greater(x[j], splat(-INFINITY), x[j], splat(mean[j]))
    if diagonal or not m:
        for j in range(d if m else 0):
            total += where_missing(x[j], precision[j])
        missing.log_determinant = total
        return
    shifts = missing.solutions + (k * missing.size + missing.shifts[v] if missing.has_room else 0)
    missing.matrix = missing.solutions + (k * missing.size + missing.matrices[v] if missing.has_room else m)
    if missing.are_kept:
        pass
    elif m == 1:  # literal sizes let the compiler unroll the loops
        solve_missing(missing, v, d, 1, mean, precision, fresh, shifts)
    elif m == 2:
        solve_missing(missing, v, d, 2, mean, precision, fresh, shifts)
    elif m == 3:
        solve_missing(missing, v, d, 3, mean, precision, fresh, shifts)
    elif m == 4:
        solve_missing(missing, v, d, 4, mean, precision, fresh, shifts)
    else:
        solve_missing(missing, v, d, m, mean, precision, fresh, shifts)
    for a in range(m):
        for lane in range(LANES):  # a spare slot adds zero to the next vector's first column
            lanes(filled + slots[a * LANES + lane])[lane] += lanes(shifts + a)[lane]


cdef inline void add_missing_covariance(
    Missing* missing, index v, index d, vec r, const double* factor, bint diagonal, double* second
) noexcept nogil:
    """Add the covariance of the cells just filled, with the rows weighted by r, to the second moments."""
    cdef index m = missing.depths[v], a, b, lane, row, count
    cdef const index* slots = missing.slots + v * d * LANES
    cdef const double* matrix = lanes(missing.covariance)
    cdef double share
    if not diagonal:
        invert_missing(missing, m)
    for lane in range(LANES):
        share, count = lanes(&r)[lane], missing.counts[v * LANES + lane]
        for a in range(count if share else 0):
            row = slots[a * LANES + lane]
            if diagonal:
                second[row] += share * factor[row] * factor[row]
            for b in range(0 if diagonal else a + 1):
                second[row * d + slots[b * LANES + lane]] += share * matrix[(a * m + b) * LANES + lane]
