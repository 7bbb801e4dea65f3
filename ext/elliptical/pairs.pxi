# Exact work on the pairs that a sieve lists, in double precision: distances, answers and statistics. The lanes run
# across columns here. Takes Components from components.pxi, and Sieve from sieve.pxi.

from libc.math cimport INFINITY, log, log1p
from libc.string cimport memcpy, memset
from checks cimport index
from simd.answers cimport LABEL, LOG_DENSITY, Answer
from simd.blocks cimport (
    BLOCK, EXP_FLOOR, LANES, TILE, VECTORS, if_greater, lane_sum, lanes, load_values, splat, transpose, vec,
    vectors_for, vexp, vlog, vmax, width_of,
)
from simd.distances cimport full_distances
from elliptical.moments cimport GATHERED, add_outer_products, row_vectors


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
    cdef vec total, y, cost
    cdef double entry, length
    cdef bint is_incomplete = sieve.grade == INCOMPLETE
    if parts.diagonal:
        for p in range(count):
            row, mean = sieve.cells + pairs[p].row * width, parts.screen.means + pairs[p].k * width
            whitener, total = lanes(parts.screen.whiteners + pairs[p].k * width), splat(0)
            for j in range(width):
                y = (row[j] - mean[j]) * (<const vec*> whitener)[j]
                if is_incomplete:
                    cost = parts.screen.missing_costs[pairs[p].k * width + j]
                    total += if_greater(row[j], splat(-INFINITY), y * y, cost)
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
    cdef bint is_incomplete = sieve.grade == INCOMPLETE
    if parts.diagonal:
        for p in range(count):
            row, mean = sieve.cells + pairs[p].row * width, parts.screen.means + pairs[p].k * width
            tally, share = sieve.tallies + 2 * pairs[p].k * width, splat(sieve.shares[p])
            for j in range(width):
                centred = spread = row[j] - mean[j]
                if is_incomplete:  # a missing cell lies at the mean, and has the component's variance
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
    cdef double share, dof, u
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
            dof = parts.point.dofs[pair.k]
            u = (dof + parts.d) / (dof + sieve.distances[p] + parts.blurs[pair.k])
            sums.excess[0] += share * (u - 1 - log(u))
            share *= u
        sums.mass[0] += share
        if masses:
            masses[pair.row] += share
        sieve.pairs[kept], sieve.shares[kept] = pair, share
        kept += share != 0
    add_pair_moments(sieve, parts, kept, flat)
    return score
