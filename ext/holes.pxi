# Missing cells. Under one component a row's holes are normal, with the inverse of their part of the precision matrix
# as covariance. Each lane inverts that small matrix for its own row, so any mix of patterns is equally fast.

cdef struct Holes:
    index most  # the most holes in a row of this block
    index capacity  # the most that `matrix` has room for
    index* counts  # for each row
    index* columns  # d places for each row
    index* depths  # for each vector, the most holes in its rows
    index* repeats  # for each vector, whether its rows have the holes of the vector before
    vec* filled  # the block, with each hole at its conditional mean
    vec* slope
    vec* matrix
    vec log_determinant  # of the precision of the holes in the vector that was filled last


cdef int find_holes(const vec* x, index vectors, index d, Holes* holes) except -1 nogil:
    """List the block's NaNs. Memory is taken when the first one is found; release `filled` and `matrix`."""
    cdef vec probe[TILE]
    cdef index i, j, row, count, v
    cdef index* columns
    for j in range(TILE):
        probe[j] = splat(0)
    for i in range(vectors // TILE * d):
        for j in range(TILE):
            probe[j] += x[i * TILE + j] * 0
    holes.most = 0
    for j in range(1, TILE):
        probe[0] += probe[j]
    if not isnan(lane_sum(probe[0])):
        return 0
    if not holes.filled:
        holes.filled = allocate((VECTORS + 1) * d + VECTORS * (d + 3))
        holes.slope = holes.filled + VECTORS * d
        holes.counts = <index*> (holes.slope + d)
        holes.depths, holes.repeats = holes.counts + BLOCK, holes.counts + BLOCK + VECTORS
        holes.columns = holes.counts + 3 * BLOCK
    for v in range(vectors):
        holes.depths[v], holes.repeats[v] = 0, v > 0
        for row in range(v * LANES, v * LANES + LANES):
            count, columns = 0, holes.columns + row * d
            for j in range(d):
                columns[count] = j
                count += isnan((<const double*> (x + v * d + j))[row % LANES]) != 0
            holes.counts[row], holes.depths[v] = count, max(holes.depths[v], count)
            if holes.repeats[v]:
                holes.repeats[v] = count == holes.counts[row - LANES] and not memcmp(
                    columns, columns - LANES * d, count * sizeof(index)
                )
        holes.most = max(holes.most, holes.depths[v])
    if holes.most > holes.capacity:
        release(holes.matrix)
        holes.matrix = NULL
        holes.matrix, holes.capacity = allocate(holes.most * (holes.most + 2)), holes.most
    return 0


cdef void invert_holes(Holes* holes, index v, index d, const double* precision) noexcept nogil:
    """Leave the holes' covariance in the lower triangle of `matrix`, by Gauss-Jordan sweeps."""
    cdef index m = holes.depths[v], a, b, p, lane
    cdef vec* matrix = holes.matrix
    cdef vec* column = matrix + m * m
    cdef const index* columns
    cdef vec pivot, share
    for a in range(m):
        for b in range(a + 1):
            matrix[a * m + b] = splat(a == b)  # rows with fewer holes are padded with the identity
    for lane in range(LANES):
        columns = holes.columns + (v * LANES + lane) * d
        for a in range(holes.counts[v * LANES + lane]):
            for b in range(a + 1):
                lanes(matrix + a * m + b)[lane] = precision[columns[a] * d + columns[b]]
    holes.log_determinant = splat(0)
    for p in range(m):
        for a in range(m):
            column[a] = matrix[max(a, p) * m + min(a, p)]
        pivot = vmax(column[p], splat(1e-300))
        holes.log_determinant += vlog(pivot)
        pivot = 1 / pivot
        for a in range(m):
            share = column[a] * pivot
            for b in range(a + 1):
                matrix[a * m + b] -= share * column[b]
        for a in range(m):
            matrix[max(a, p) * m + min(a, p)] = column[a] * pivot
        matrix[p * m + p] = -pivot
    for a in range(m):
        for b in range(a + 1):
            matrix[a * m + b] = -matrix[a * m + b]


cdef void fill_holes(
    Holes* holes, const vec* x, index v, index d, const double* mean, const double* precision, bint diagonal, bint fresh
) noexcept nogil:
    """Write vector v to `filled`. Unless `fresh`, the last call was for the vector before, and this component."""
    cdef index m = holes.depths[v], i, j, a, b, lane
    cdef vec* filled = holes.filled + v * d
    cdef vec* pull = holes.matrix + m * m
    cdef vec* shift = pull + m
    cdef vec total, seen = splat(-INFINITY)  # only NaN fails to exceed it
    x += v * d
    if diagonal or not m:
        holes.log_determinant = splat(0)
        for j in range(d):
            filled[j] = if_greater(x[j], seen, x[j], splat(mean[j]))
            if m:
                holes.log_determinant += if_greater(x[j], seen, splat(0), splat(precision[j]))
        return
    if fresh or not holes.repeats[v]:
        invert_holes(holes, v, d, precision)
    for j in range(d):
        filled[j] = if_greater(x[j], seen, x[j] - mean[j], splat(0))
    for i in range(d):
        total = splat(0)
        for j in range(d):
            total += precision[i * d + j] * filled[j]
        holes.slope[i] = total
    for a in range(m):
        pull[a] = shift[a] = splat(0)
    for lane in range(LANES):
        for a in range(holes.counts[v * LANES + lane]):
            lanes(pull + a)[lane] = lanes(holes.slope + holes.columns[(v * LANES + lane) * d + a])[lane]
    for a in range(m):
        for b in range(m):
            shift[a] += holes.matrix[max(a, b) * m + min(a, b)] * pull[b]
    memcpy(filled, x, d * sizeof(vec))
    for lane in range(LANES):
        for a in range(holes.counts[v * LANES + lane]):
            j = holes.columns[(v * LANES + lane) * d + a]
            lanes(filled + j)[lane] = mean[j] - lanes(shift + a)[lane]


cdef void add_doubt(
    Holes* holes, index v, index d, const double* r, const double* factor, bint diagonal, double* second
) noexcept nogil:
    """Add the covariance of the holes in the vector just filled, its rows weighted by r, to the second moments."""
    cdef index m = holes.depths[v], a, b, lane
    cdef const index* columns
    for lane in range(LANES):
        columns = holes.columns + (v * LANES + lane) * d
        for a in range(holes.counts[v * LANES + lane] if r[lane] != 0 else 0):
            if diagonal:
                second[columns[a]] += r[lane] * factor[columns[a]] * factor[columns[a]]
            else:
                for b in range(a + 1):
                    second[columns[a] * d + columns[b]] += r[lane] * lanes(holes.matrix + a * m + b)[lane]
