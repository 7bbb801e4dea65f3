# Finds, in a span of rows, the pairs of a row and a component that can change the answer.
# Takes Components from components.pxi, the screen from bounds.pxi and strips.pxi, and exact distances from pairs.pxi.
#
# Each row's guess is evaluated first, and sets its floor. Rough bounds are tried, then fine ones, and if too many pairs
# pass those too the rows are left to the plain route for a while. All of that depends on the rows of one call alone.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memset
from checks cimport index
from simd.answers cimport NEGLIGIBLE
from simd.blocks cimport BLOCK, LANES, LOWEST, PANEL, TILE, allocate, lanes, release, vec, width_of
from simd.cells cimport Cells, cells_of, copy_row
from simd.linear cimport add_scaled
from simd.singles cimport PACKED, SINGLES, STRIP, flanes, fvec, lowest_bit, packs, packs_for, panels_for
from elliptical.moments cimport GATHERED, row_vectors

cdef enum:
    FEWEST_ROWS = 384  # in a call: fewer would not repay preparing the screen and trying it
    FIRST_REST = 16  # blocks that take the plain route after a failure; it grows with failures in a row

cdef double FEWEST_PAIRS = 1.5  # for each row: bounds that pay only with fewer are not tried


cdef struct Pair:
    int row, k


cdef struct Sieve:
    bint learning
    Grade grade
    double depth  # how far below a row's highest weighted log-density a term still counts; at most zero
    double most[2]  # pairs a row that are worth having, after rough bounds and after fine ones
    index span, reach  # the most rows at a time, and the number to take next
    index rest, next_rest  # in blocks
    index rows, count  # of rows and of pairs in the present span
    vec* memory
    vec* cells  # the rows, in whole vectors
    vec* centred  # BLOCK gathered rows, and as many weighted ones
    vec* tallies  # each component's first moments, and its second ones if they are diagonal
    fvec* z  # scratch for loading a strip
    Strip* strips
    uint64_t* masks  # for each component and strip, a bit for each row that may count
    int* survivors  # the places of the masks that are not empty
    Pair* pairs  # by component, and then by row
    Pair* pending  # those whose distance is not yet known
    int* places  # scratch, for each component or pair
    double* found  # the pending pairs' distances
    double* guessed  # each row's distance from its guess
    double* distances
    double* shares  # each pair's weighted log-density, and then its exponential relative to `peak`
    double* peak
    double* total
    double* weight


cdef double pairs_worth_having(Components parts, bint learning, bint fine) noexcept nogil:
    """The most for each row at which these bounds beat the next route. Costs are in vector operations."""
    cdef double K = parts.count, d = parts.d, width = width_of(parts.d), tails = 30 * parts.student, plain, pair, finer
    cdef double rough = 60 + 8 * width + K * (d / PACKED + 14 + tails) / SINGLES
    if parts.diagonal:
        plain, pair, finer = K * (3 * d + 20 + tails) / LANES, 30 + 5 * width, K * (d / PACKED + 4) / SINGLES
    else:
        plain, pair = K * (d * d / 2 + 2 * d + 20 + tails) / LANES, 40 + d * (6 + 0.7 * width)
        finer = K * (0.35 * d * d / PACKED + 3 * d + 30) / SINGLES
    if learning and (parts.diagonal or d < GATHERED):  # otherwise the plain route's moments are sparse too
        plain, pair = 2 * plain, 1.7 * pair
    pair += 2 * tails
    if fine:
        return (plain - rough - finer) / pair
    return min(plain - rough, finer + 2 * pair) / pair


cdef bint is_worth_screening(Components parts, index n, bint learning) noexcept nogil:
    return n >= FEWEST_ROWS and not parts.rank and pairs_worth_having(parts, learning, False) > FEWEST_PAIRS


cdef inline void* carve(char** free, index size) noexcept nogil:
    free[0] += (size + sizeof(vec) - 1) // sizeof(vec) * sizeof(vec)
    return free[0] - (size + sizeof(vec) - 1) // sizeof(vec) * sizeof(vec)


cdef index lay_out(Sieve* sieve, Components parts, char* start) noexcept nogil:
    """Give each array its place, and return the vectors that they take. Without a `start`, only count."""
    cdef index K = parts.count, width = width_of(parts.d), span = sieve.span, strips = span // STRIP, s
    cdef index pairs = <index> (span * max(sieve.most[0], sieve.most[1])) + STRIP + LANES
    cdef char* free = start
    cdef Strip* strip
    sieve.cells = <vec*> carve(&free, span * width * sizeof(vec))
    sieve.centred = <vec*> carve(&free, 0 if parts.diagonal else 2 * BLOCK * row_vectors(parts.d) * sizeof(vec))
    sieve.tallies = <vec*> carve(&free, sieve.learning * K * 2 * width * sizeof(vec))
    sieve.z = <fvec*> carve(&free, columns_for(parts.d) * TILE * sizeof(fvec))
    sieve.strips = <Strip*> carve(&free, strips * sizeof(Strip))
    for s in range(strips):
        terms = <packs*> carve(&free, terms_of(parts) * packs_for(parts.d) * TILE * sizeof(fvec))
        table = <fvec*> carve(&free, panels_for(K) * PANEL * TILE * sizeof(fvec))
        if start:
            strip = sieve.strips + s
            strip.terms, strip.table = terms, table
    sieve.masks = <uint64_t*> carve(&free, K * strips * sizeof(uint64_t))
    sieve.survivors = <int*> carve(&free, (K * strips + 1) * sizeof(int))
    sieve.pairs, sieve.pending = <Pair*> carve(&free, pairs * sizeof(Pair)), <Pair*> carve(&free, pairs * sizeof(Pair))
    sieve.places = <int*> carve(&free, max(pairs, K + 1) * sizeof(int))
    sieve.found, sieve.distances = <double*> carve(&free, pairs * 8), <double*> carve(&free, pairs * 8)
    sieve.shares, sieve.guessed = <double*> carve(&free, pairs * 8), <double*> carve(&free, span * 8)
    sieve.peak, sieve.total = <double*> carve(&free, span * 8), <double*> carve(&free, span * 8)
    sieve.weight = <double*> carve(&free, span * 8)
    return (free - start) // sizeof(vec)


cdef int open_sieve(Sieve* sieve, Components parts, index n, bint learning, double depth) except -1 nogil:
    sieve.memory = NULL
    if not (is_worth_screening(parts, n, learning) and is_promising(parts, depth)):
        return 0
    sieve.learning, sieve.depth, sieve.grade, sieve.rest, sieve.next_rest = learning, depth, ROUGH, 0, FIRST_REST
    sieve.most[0], sieve.most[1] = pairs_worth_having(parts, learning, False), pairs_worth_having(parts, learning, True)
    # A span should stay in the cache, but a large matrix should serve many rows each time that it is read.
    sieve.span = STRIP if parts.diagonal or parts.d < GATHERED else BLOCK * min(1 + parts.d // 64, 4)
    sieve.reach = STRIP
    sieve.memory = allocate(lay_out(sieve, parts, NULL))
    lay_out(sieve, parts, <char*> sieve.memory)
    memset(sieve.z, 0, columns_for(parts.d) * TILE * sizeof(fvec))
    memset(sieve.tallies, 0, learning * parts.count * 2 * width_of(parts.d) * sizeof(vec))
    return 0


cdef void close_sieve(Sieve* sieve, Components parts, double* flat) noexcept nogil:
    cdef index width = width_of(parts.d), k
    cdef Sums sums
    for k in range(parts.count if sieve.memory and flat else 0):
        sums = parts.sums_of(flat, k)
        add_scaled(sums.first, 1, lanes(sieve.tallies + 2 * k * width), parts.d)
        if parts.diagonal:
            add_scaled(sums.second, 1, lanes(sieve.tallies + (2 * k + 1) * width), parts.d)
    release(sieve.memory)


cdef inline int guess_of(const Sieve* sieve, size_t row) noexcept nogil:
    return <int> flanes(sieve.strips[row // STRIP].guess)[row % STRIP]


cdef bint set_floors(Sieve* sieve, Components parts, const double* others) noexcept nogil:
    """From each row's guess. False if one is too poor for single precision."""
    cdef index rows = sieve.rows, row, k, p
    cdef int* places = sieve.places
    cdef double height
    if parts.diagonal or parts.d <= LANES:  # their pairs may come in any order
        for row in range(rows):
            sieve.pending[row] = Pair(row, guess_of(sieve, row))
    else:
        memset(places, 0, (parts.count + 1) * sizeof(int))
        for row in range(rows):
            places[guess_of(sieve, row) + 1] += 1
        for k in range(parts.count):
            places[k + 1] += places[k]
        for row in range(rows):
            k = guess_of(sieve, row)
            sieve.pending[places[k]] = Pair(row, k)
            places[k] += 1
    measure_pending(sieve, parts, rows)
    for p in range(rows):
        row, height = sieve.pending[p].row, height_at(parts, sieve.pending[p].k, sieve.found[p], sieve.learning)
        if not height > -FARTHEST:
            return False
        sieve.guessed[row], height = sieve.found[p], max(height, others[row]) if others else height
        flanes(sieve.strips[row // STRIP].floor)[row % STRIP] = -raised(-height - sieve.depth)
    for row in range(rows, (rows + STRIP - 1) // STRIP * STRIP):
        flanes(sieve.strips[row // STRIP].floor)[row % STRIP] = INFINITY
    return True


cdef bint list_pairs(Sieve* sieve, Components parts) noexcept nogil:
    """Those that the bounds cannot rule out. False if they are too many."""
    cdef index strips = (sieve.rows + STRIP - 1) // STRIP, K = parts.count, listed = 0, count = 0, i, k, s
    cdef index most = <index> (sieve.rows * sieve.most[sieve.grade != ROUGH])
    cdef int* survivors = sieve.survivors
    cdef uint64_t* masks = sieve.masks
    cdef uint64_t mask
    for s in range(strips):
        survivors_of_forms(parts, sieve.grade, sieve.strips + s, sieve.learning, masks + s, strips)
    for i in range(K * strips):  # with no branch to mispredict
        survivors[listed] = i
        listed += masks[i] != 0
    for i in range(listed):
        k = survivors[i] // strips if strips > 1 else survivors[i]
        mask, s = masks[survivors[i]], survivors[i] - k * strips
        if sieve.grade == FINE and not parts.diagonal:
            mask = survivors_of_whitening(parts, k, sieve.strips + s, sieve.learning, mask)
        while mask:
            sieve.pairs[count] = Pair(s * STRIP + lowest_bit(mask), k)
            count, mask = count + 1, mask & (mask - 1)
        if count > most:
            return False
    sieve.count = count
    return True


cdef void weigh_pairs(Sieve* sieve, Components parts, const double* others) noexcept nogil:
    """Fill `distances`, `peak`, and `shares` with the weighted log-densities."""
    cdef index pending = 0, p
    cdef Pair pair
    for p in range(sieve.count):
        pair = sieve.pairs[p]
        sieve.distances[p], sieve.pending[pending], sieve.places[pending] = sieve.guessed[pair.row], pair, p
        pending += pair.k != guess_of(sieve, pair.row)
    measure_pending(sieve, parts, pending)
    for p in range(pending):
        sieve.distances[sieve.places[p]] = sieve.found[p]
    for p in range(sieve.span):
        sieve.peak[p] = others[p] if others and p < sieve.rows else LOWEST
    for p in range(sieve.count):
        pair = sieve.pairs[p]
        sieve.shares[p] = height_at(parts, pair.k, sieve.distances[p], sieve.learning)
        sieve.peak[pair.row] = max(sieve.shares[p], sieve.peak[pair.row])


cdef bint sift(Sieve* sieve, Components parts, const Cells* X, index first, const double* others) noexcept nogil:
    """Find and weigh the pairs of the `rows` from `first` on. If false, a block must take the plain route instead."""
    if not sieve.memory:
        return False
    if sieve.rest:
        sieve.rest -= 1
        return False
    cdef index width = width_of(parts.d), rows = min(sieve.reach, X.n - first), s, i
    cdef index strips = (rows + STRIP - 1) // STRIP
    cdef bint is_near = True
    cdef Grade grade
    sieve.rows, others = rows, others + first if others else NULL
    for i in range(strips * STRIP):
        copy_row(X, first + min(i, rows - 1), sieve.cells + i * width)
    while True:
        for s in range(strips):
            is_near = is_near and load_strip(
                parts, sieve.cells + s * STRIP * width, sieve.grade, sieve.z, sieve.strips + s
            )
            if is_near:
                ahead = X.data + (first + rows + s * STRIP) * X.row_step
                tabulate_forms(parts, sieve.grade, sieve.strips + s, ahead, STRIP * max(X.row_step, 0))
        if is_near and set_floors(sieve, parts, others) and list_pairs(sieve, parts):
            weigh_pairs(sieve, parts, others)
            sieve.reach, sieve.next_rest = sieve.span, max(1, sieve.next_rest // 2)
            return True
        grade = FINE if is_near else INCOMPLETE if parts.diagonal and not parts.student else ROUGH
        if grade <= sieve.grade or sieve.most[1] < FEWEST_PAIRS:
            sieve.reach, sieve.rest, sieve.next_rest = STRIP, sieve.next_rest, 4 * sieve.next_rest
            return False
        sieve.grade, is_near = grade, True


cdef index count_evaluations(Ellipses ellipses, X) except -1:
    cdef Cells cells = cells_of(X, ellipses.d)
    cdef Sieve sieve
    cdef index first = 0, count = 0, rows
    ellipses.prepare(cells.n, False)
    open_sieve(&sieve, ellipses, cells.n, False, NEGLIGIBLE)
    while first < cells.n:
        if sift(&sieve, ellipses, &cells, first, NULL):
            first, count = first + sieve.rows, count + sieve.count
        else:
            rows = min(<index> BLOCK, cells.n - first)
            first, count = first + rows, count + rows * ellipses.count
    close_sieve(&sieve, ellipses, NULL)
    return count
