# The sparse route through a span of rows: find the pairs of a row and a component that can change the answer, and
# work on those alone, in double precision. The lanes run across columns here.
# Takes Components from components.pxi, and the screen from bounds.pxi.
#
# Each row's guess is evaluated first, and sets its floor. Rough bounds are tried, then fine ones, and if too many pairs
# pass those too the rows are left to the plain route for a while. All of that depends on the rows of one call alone.

from libc.math cimport INFINITY, log, log1p
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset
from checks cimport index
from simd.answers cimport LABEL, LOG_DENSITY, Answer
from simd.blocks cimport (
    BLOCK, EXP_FLOOR, LANES, LOWEST, PANEL, TILE, VECTORS, allocate, if_greater, lane_sum, lanes, load_values, release,
    splat, transpose, vec, vectors_for, vexp, vlog, vmax, width_of,
)
from simd.cells cimport Cells, copy_row
from simd.distances cimport full_distances
from simd.linear cimport add_scaled
from simd.singles cimport PACKED, SINGLES, STRIP, flanes, fvec, lowest_bit, packs, packs_for, panels_for
from elliptical.moments cimport GATHERED, add_outer_products, row_vectors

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


cdef inline index run_from(const Pair* pairs, index start, index count) noexcept nogil:
    """How many pairs from `start` on have its component: at most BLOCK."""
    cdef index end = start + 1
    while end < min(count, start + BLOCK) and pairs[end].k == pairs[start].k:
        end += 1
    return end - start


cdef inline void gather_rows(Sieve* sieve, Components parts, const Pair* pairs, index count) noexcept nogil:
    """Centre the rows of one component's pairs, as add_outer_products takes them."""
    cdef index width = width_of(parts.d), pitch = row_vectors(parts.d), p, j
    cdef const vec* mean = parts.screen.means + pairs[0].k * width
    cdef const vec* row
    for p in range(count):
        row = sieve.cells + pairs[p].row * width
        for j in range(width):
            sieve.centred[p * pitch + j] = row[j] - mean[j]
        for j in range(width, pitch):
            sieve.centred[p * pitch + j] = splat(0)


cdef inline void add_row_squares(
    const vec* rows, index count, index d, const double* whitener, index top, index height, double* out
) noexcept nogil:
    """For `count` gathered rows, add the squares of the whitened coordinates top, ..., top + height - 1."""
    cdef vec y[TILE][TILE]
    cdef index pitch = row_vectors(d), i, j, p
    for i in range(height):
        for p in range(count):
            y[i][p] = splat(0)
    for j in range(width_of(top + height)):
        for i in range(height):
            for p in range(count):
                y[i][p] += (<const vec*> (whitener + (top + i) * d))[j] * rows[p * pitch + j]
    for p in range(count):
        for i in range(height):
            out[p] += lane_sum(y[i][p]) ** 2


cdef inline void add_all_row_squares(
    const vec* rows, index count, index d, const double* whitener, index top, index height, double* out
) noexcept nogil:
    cdef index p
    for p in range(count // TILE):
        add_row_squares(rows + p * TILE * row_vectors(d), TILE, d, whitener, top, height, out + p * TILE)
    for p in range(count // TILE * TILE, count):
        add_row_squares(rows + p * row_vectors(d), 1, d, whitener, top, height, out + p)


cdef void measure_as_block(Sieve* sieve, Components parts, const Pair* pairs, index count, double* out) noexcept nogil:
    """The distances of one component's pairs, by the plain route's own kernel."""
    cdef index d = parts.d, width = width_of(d), k = pairs[0].k, v, run, lane
    cdef vec square[LANES]
    cdef vec distances[VECTORS]
    for v in range(vectors_for(count)):
        for run in range(width):  # what passes the last column is overwritten by the next vector of rows
            for lane in range(LANES):
                square[lane] = sieve.cells[pairs[min(v * LANES + lane, count - 1)].row * width + run]
            transpose(square)
            for lane in range(LANES):
                sieve.centred[v * d + run * LANES + lane] = square[lane]
    full_distances(
        sieve.centred, vectors_for(count), d, parts.point.means + k * d, parts.whiteners + k * parts.area, distances
    )
    memcpy(out, distances, count * sizeof(double))


cdef void measure_pending(Sieve* sieve, Components parts, index count) noexcept nogil:
    """Write the exact squared distances of the pending pairs to `found`."""
    cdef index d = parts.d, width = width_of(d), p = 0, run, i, j
    cdef const Pair* pairs = sieve.pending
    cdef const vec* row
    cdef const vec* mean
    cdef const double* whitener
    cdef vec total, y
    cdef double entry, length
    cdef bint is_holed = sieve.grade == HOLED
    if parts.diagonal:
        for p in range(count):
            row, mean = sieve.cells + pairs[p].row * width, parts.screen.means + pairs[p].k * width
            whitener, total = lanes(parts.screen.whiteners + pairs[p].k * width), splat(0)
            for j in range(width):
                y = (row[j] - mean[j]) * (<const vec*> whitener)[j]
                if is_holed:
                    total += if_greater(row[j], splat(-INFINITY), y * y, parts.screen.hole_costs[pairs[p].k * width + j])
                else:
                    total += y * y
            sieve.found[p] = lane_sum(total)
    elif width == 1:
        for p in range(count):
            y, length = sieve.cells[pairs[p].row] - parts.screen.means[pairs[p].k], 0
            for i in range(d):
                entry = lane_sum(y * (<const vec*> (parts.whiteners + pairs[p].k * parts.area + i * d))[0])
                length += entry * entry
            sieve.found[p] = length
    else:
        memset(sieve.found, 0, count * sizeof(double))
        while p < count:
            run, whitener = run_from(pairs, p, count), parts.whiteners + pairs[p].k * parts.area
            if run >= TILE * LANES * 2 // 3:  # enough to fill the lanes across rows, which is quicker
                run = min(run, (run + TILE * LANES // 3 + 1) // (TILE * LANES) * TILE * LANES)
                measure_as_block(sieve, parts, pairs + p, run, sieve.found + p)
                p += run
                continue
            gather_rows(sieve, parts, pairs + p, run)
            for i in range(d % TILE):
                add_all_row_squares(sieve.centred, run, d, whitener, i, 1, sieve.found + p)
            for i in range(d // TILE):
                add_all_row_squares(sieve.centred, run, d, whitener, d % TILE + i * TILE, TILE, sieve.found + p)
            p += run


cdef inline double height_at(Components parts, index k, double distance, bint blurred) noexcept nogil:
    """The weighted log-density."""
    distance += parts.blurs[k] if blurred else 0
    if parts.student:
        return parts.constants[k] - 0.5 * (parts.point.dofs[k] + parts.d) * log1p(distance / parts.point.dofs[k])
    return parts.constants[k] - 0.5 * distance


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
    cdef index width = width_of(parts.d), rows = min(sieve.reach, X.n - first), strips = (rows + STRIP - 1) // STRIP, s, i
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
        grade = FINE if is_near else HOLED if parts.diagonal and not parts.student else ROUGH
        if grade <= sieve.grade or sieve.most[1] < FEWEST_PAIRS:
            sieve.reach, sieve.rest, sieve.next_rest = STRIP, sieve.next_rest, 4 * sieve.next_rest
            return False
        sieve.grade, is_near = grade, True


cdef void exponentiate_pairs(Sieve* sieve, const double* others, double floor) noexcept nogil:
    """Make `shares` relative to `peak`, and add up each row's in `total`."""
    cdef index p
    cdef vec* total = <vec*> sieve.total
    for p in range(sieve.span):
        sieve.total[p] = others[p] - sieve.peak[p] if others and p < sieve.rows else -INFINITY
    for p in range(sieve.span // LANES):
        total[p] = vexp(total[p], EXP_FLOOR)
    for p in range(sieve.count):
        sieve.shares[p] -= sieve.peak[sieve.pairs[p].row]
    (<vec*> (sieve.shares + sieve.count))[0] = splat(0)
    for p in range(width_of(sieve.count)):
        (<vec*> sieve.shares)[p] = vexp((<vec*> sieve.shares)[p], floor)
    for p in range(sieve.count):
        sieve.total[sieve.pairs[p].row] += sieve.shares[p]


cdef void write_sifted_answer(Sieve* sieve, Answer answer, index K, index first, void* out) noexcept nogil:
    """As write_answer."""
    cdef index p
    cdef Pair pair
    if answer == LABEL:
        for p in range(sieve.count - 1, -1, -1):
            if sieve.shares[p] == sieve.peak[sieve.pairs[p].row]:
                (<index*> out)[first + sieve.pairs[p].row] = sieve.pairs[p].k
        return
    exponentiate_pairs(sieve, NULL, EXP_FLOOR)
    if answer == LOG_DENSITY:
        for p in range(width_of(sieve.rows)):
            (<vec*> sieve.peak)[p] += vlog((<vec*> sieve.total)[p])
        memcpy(<double*> out + first, sieve.peak, sieve.rows * sizeof(double))
        return
    memset(<double*> out + first * K, 0, sieve.rows * K * sizeof(double))
    for p in range(sieve.count):
        pair = sieve.pairs[p]
        (<double*> out)[(first + pair.row) * K + pair.k] = sieve.shares[p] / sieve.total[pair.row]


cdef void add_pair_moments(Sieve* sieve, Components parts, index count, double* flat) noexcept nogil:
    """Those of the first `count` pairs, each weighted by its share."""
    cdef index d = parts.d, width = width_of(d), pitch = row_vectors(d), p = 0, run, i, j
    cdef const Pair* pairs = sieve.pairs
    cdef const vec* row
    cdef const vec* mean
    cdef vec* tally
    cdef vec* weighted = sieve.centred + BLOCK * pitch
    cdef vec centred, spread, deviation, share
    cdef double* second
    cdef double term
    cdef bint is_holed = sieve.grade == HOLED
    if parts.diagonal:
        for p in range(count):
            row, mean = sieve.cells + pairs[p].row * width, parts.screen.means + pairs[p].k * width
            tally, share = sieve.tallies + 2 * pairs[p].k * width, splat(sieve.shares[p])
            for j in range(width):
                centred = spread = row[j] - mean[j]
                if is_holed:  # a hole lies at the mean, and has the component's variance
                    deviation = (<const vec*> (parts.point.factors + pairs[p].k * d))[j]
                    spread = if_greater(row[j], splat(-INFINITY), centred, deviation)
                    centred = if_greater(row[j], splat(-INFINITY), centred, splat(0))
                tally[j], tally[width + j] = tally[j] + share * centred, tally[width + j] + share * spread * spread
        return
    while p < count:
        run = 1 if d < GATHERED else run_from(pairs, p, count)
        tally, second = sieve.tallies + 2 * pairs[p].k * width, parts.sums_of(flat, pairs[p].k).second
        gather_rows(sieve, parts, pairs + p, run)
        if d < GATHERED:
            for j in range(width):
                tally[j] += sieve.shares[p] * sieve.centred[j]
            for i in range(d):
                term = sieve.shares[p] * lanes(sieve.centred)[i]
                for j in range(i + 1):
                    second[i * d + j] += term * lanes(sieve.centred)[j]
        else:
            for i in range(run):
                for j in range(pitch):
                    weighted[i * pitch + j] = sieve.shares[p + i] * sieve.centred[i * pitch + j]
                for j in range(width):
                    tally[j] += weighted[i * pitch + j]
            add_outer_products(sieve.centred, weighted, run, d, second)
        p += run


cdef vec add_sifted_sums(
    Sieve* sieve, Components parts, const double* w, const double* others, double* flat, double* masses
) noexcept nogil:
    """Add the span's statistics, and return its weighted log-likelihood in parts."""
    cdef index kept = 0, p, v
    cdef vec* weight = <vec*> sieve.weight
    cdef vec total, score = splat(0)
    cdef double share, u
    cdef Pair pair
    cdef Sums sums
    exponentiate_pairs(sieve, others, sieve.depth)
    load_values(w, sieve.rows, 1, weight)
    for v in range(width_of(sieve.rows)):
        total = vmax((<vec*> sieve.total)[v], splat(0.5))  # spare lanes hold zero
        score += weight[v] * ((<vec*> sieve.peak)[v] + vlog(total))
        weight[v] /= total
    for p in range(sieve.count):
        pair = sieve.pairs[p]
        share, sums = sieve.shares[p] * sieve.weight[pair.row], parts.sums_of(flat, pair.k)
        sums.count[0] += share
        if parts.student and share:
            u = (parts.point.dofs[pair.k] + parts.d) / (parts.point.dofs[pair.k] + sieve.distances[p] + parts.blurs[pair.k])
            sums.excess[0] += share * (u - 1 - log(u))
            share *= u
        sums.mass[0] += share
        if masses:
            masses[pair.row] += share
        sieve.pairs[kept], sieve.shares[kept] = pair, share
        kept += share != 0
    add_pair_moments(sieve, parts, kept, flat)
    return score
