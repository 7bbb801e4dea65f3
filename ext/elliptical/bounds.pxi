# Lower bounds on the squared distances from a strip of rows to the components, in low precision.
# Takes Components from components.pxi, and log_constant from tails.pxi.
#
# Rows and means are taken about the mixture's mean, in units of its pooled deviations, as z and m.
# With diagonal precisions p the distance is a constant + mean(p) |z|^2 - 2 (p m).z + (p - mean(p)).(z^2 - usual).
# The rough form leaves the last term to Cauchy and Schwarz; in a sphere it is nothing. A hole in a Gaussian has z = 0,
# and one more term trades its p m^2 for its part of the density's constant.
# With a full covariance the rough form is |z - m|^2, and the distance is at least that over the largest variance. The
# fine bound whitens the row, and stops as soon as the sum of squares so far is too large.
# Each form is lowered by the most that rounding can add to it, so no bound ever passes the true distance.

from libc.math cimport INFINITY, M_PI, fabs, log, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset
from checks cimport index
from simd.blocks cimport CACHE_LINE, LANES, PANEL, TILE, allocate, lanes, splat, transpose, vec, vlog, vmax, width_of
from simd.linear cimport dot
from simd.singles cimport (
    SCALE, SINGLES, STRIP, fif_greater, flanes, flog, fsplat, fvec, fvmax, lanes_above, multiply_panel, narrow, pack,
    pack_form, pack_strip, packing_error, packs, packs_for, panels_for,
)
from elliptical.screen cimport TERMS, Bound, Fall, Screen

cdef double ROUNDOFF = 2.0 ** -24  # of one operation in single precision
cdef double FARTHEST = 1e15  # a larger squared length is not screened, so that no product overflows
cdef double SHARPEST = 1e3  # a higher precision counts as this, which is still a bound, and keeps rounding small
cdef double PER_PRODUCT = 1.0 / SCALE / SCALE


cdef inline index terms_of(Components parts) noexcept nogil:
    return TERMS if parts.diagonal else 1


cdef inline index triangle_size(index d) noexcept nogil:
    cdef index size = 0, panel
    for panel in range(panels_for(d)):
        size += PANEL * packs_for(min((panel + 1) * PANEL, d))
    return size


cdef inline pack* form_of(Components parts, index k, index term) noexcept nogil:
    """Component k's first factor in a term. The others follow at steps of PANEL."""
    return parts.screen.forms + (k // PANEL * terms_of(parts) + term) * packs_for(parts.d) * PANEL + k % PANEL


cdef inline double given_up(index d) noexcept nogil:
    """The t in (y - e)^2 >= (1 - t) y^2 - e^2 / t, which takes an error e out of a length y. It is about e / y."""
    return packing_error(d) * sqrt(d)


cdef inline double raised(double value) noexcept nogil:
    """Beyond what rounding to single precision, and a few sums there, can take off."""
    return value + 16 * ROUNDOFF * (fabs(value) + 1) if value > -INFINITY else value


cdef int allocate_screen(Components parts) except -1 nogil:
    cdef Screen* screen = &parts.screen
    cdef index K = parts.count, d = parts.d, width = width_of(d), padded = panels_for(K) * PANEL
    cdef index vectors = width * (5 + K * (1 + 2 * parts.diagonal)), forms = padded * packs_for(d) * terms_of(parts)
    screen.triangle_size = 0 if parts.diagonal else triangle_size(d)
    cdef index row_terms = 0 if parts.diagonal else 2 * K * panels_for(d) * PANEL
    cdef index words = d + row_terms + forms + K * screen.triangle_size
    cdef index size = vectors + (words * sizeof(float) + padded * sizeof(Bound)) // sizeof(vec) + 1
    screen.memory = allocate(size)
    memset(screen.memory, 0, size * sizeof(vec))
    screen.origin, screen.per_unit = screen.memory + 3 * width, screen.memory + 4 * width  # three rows are scratch
    screen.means, screen.whiteners = screen.memory + 5 * width, screen.memory + (5 + K) * width
    screen.hole_costs = screen.whiteners + K * width
    screen.usual = <float*> (screen.memory + vectors)
    screen.row_terms, screen.forms = screen.usual + d, <pack*> (screen.usual + d + row_terms)
    screen.triangles, screen.bounds = screen.forms + forms, <Bound*> (screen.usual + words)
    return 0


cdef bint choose_units(Components parts) noexcept nogil:
    """False if there are none in which single precision is safe."""
    cdef Screen* screen = &parts.screen
    cdef index K = parts.count, d = parts.d, k, j
    cdef double* between = lanes(screen.memory)
    cdef double* origin = lanes(screen.origin)
    cdef double* per_unit = lanes(screen.per_unit)
    cdef const double* factor
    cdef double total = 0, share
    memset(screen.memory, 0, 5 * width_of(d) * sizeof(vec))
    for k in range(K):
        total += fabs(parts.point.weights[k])
    for k in range(K):
        share, factor = fabs(parts.point.weights[k]) / total, parts.point.factors + k * parts.area
        for j in range(d):
            origin[j] += share * parts.point.means[k * d + j]
            per_unit[j] += share * (factor[j] ** 2 if parts.diagonal else dot(factor + j * d, factor + j * d, j + 1))
    for k in range(K):
        share = fabs(parts.point.weights[k]) / total
        for j in range(d):
            between[j] += share * (parts.point.means[k * d + j] - origin[j]) ** 2
    for j in range(d):
        if not (0 < per_unit[j] < INFINITY and between[j] < FARTHEST * per_unit[j]):
            return False
        screen.usual[j], per_unit[j] = 1 + between[j] / per_unit[j], 1 / sqrt(per_unit[j])
    return True


cdef inline double pack_term(Components parts, index k, index term, const double* factors) noexcept nogil:
    cdef double length = pack_form(factors, parts.d, form_of(parts, k, term))
    parts.screen.bounds[k].units[term] = length * PER_PRODUCT
    return length


cdef void bound_diagonal(Components parts, index k, double* m, double* p, double error) noexcept nogil:
    """It overwrites m, and p is scratch."""
    cdef Screen* screen = &parts.screen
    cdef Bound* bound = screen.bounds + k
    cdef index d = parts.d, j
    cdef double constant = 0, average = 0, usual = 0, size = 0
    cdef vec* whitener = screen.whiteners + k * width_of(d)
    cdef vec* costs = screen.hole_costs + k * width_of(d)
    cdef double* factors = p + width_of(d) * LANES
    memcpy(whitener, parts.whiteners + k * d, d * sizeof(double))
    for j in range(width_of(d)):
        costs[j] = 2 * vlog(whitener[j]) - log(2 * M_PI)
    for j in range(d):
        p[j] = min((parts.whiteners[k * d + j] / lanes(screen.per_unit)[j]) ** 2, SHARPEST)
        constant, average = constant + p[j] * m[j] * m[j], average + p[j] * (1 - error) / d
        factors[j] = lanes(costs)[j] - p[j] * m[j] * m[j]
    pack_term(parts, k, 2, factors)
    for j in range(d):
        m[j], p[j] = -2 * p[j] * m[j], p[j] * (1 - error) - average
        usual, size = usual + p[j] * screen.usual[j], size + fabs(p[j]) * screen.usual[j]
    pack_term(parts, k, 0, m)
    bound.start, bound.roundness = constant * (1 - error) + usual - error * size, average * (1 - error)
    bound.scale, bound.slack = 1, pack_term(parts, k, 1, p) * (1 + error)
    bound.bias = parts.constants[k] - log_constant(parts.dof(k), d)


cdef void bound_full(Components parts, index k, double* m, double* entries, double error) noexcept nogil:
    """It overwrites m, and `entries` is scratch."""
    cdef Screen* screen = &parts.screen
    cdef Bound* bound = screen.bounds + k
    cdef index d = parts.d, i, j
    cdef const double* per_unit = lanes(screen.per_unit)
    cdef const double* row
    cdef pack* panel = screen.triangles + k * screen.triangle_size
    cdef float* terms = screen.row_terms + 2 * k * panels_for(d) * PANEL
    cdef double length, shrink, entry, lengths = 0, trace = 0, most_in_row = 0, most_in_column = 0
    for i in range(d):
        if i and i % PANEL == 0:
            panel += PANEL * packs_for(i)
        for j in range(i + 1):
            entries[j] = parts.whiteners[k * parts.area + i * d + j] / per_unit[j]
        length = pack_form(entries, i + 1, panel + i % PANEL)
        shrink = min(sqrt(SHARPEST) / length, 1.0)
        terms[2 * i], terms[2 * i + 1] = -shrink * dot(entries, m, i + 1), shrink * length * PER_PRODUCT
        lengths += (shrink * length) ** 2
    # The errors from a row and from the mean are added, and (a + b)^2 <= 1.1 a^2 + 11 b^2.
    bound.loss_per_length = 1.1 * packing_error(d) ** 2 * lengths / given_up(d)
    bound.loss = 11 * (4 * ROUNDOFF) ** 2 * lengths * dot(m, m, d) / given_up(d)
    bound.start = dot(m, m, d) * (1 - error)
    for j in range(d):
        m[j] *= -2
    pack_term(parts, k, 0, m)
    # The largest variance is at most the trace, and at most the product of the factor's row and column norms.
    memset(m, 0, d * sizeof(double))
    for i in range(d):
        row, length = parts.point.factors + k * parts.area + i * d, 0
        for j in range(i + 1):
            entry = fabs(row[j]) * per_unit[i]
            m[j], length, trace = m[j] + entry, length + entry, trace + entry * entry
        most_in_row = max(most_in_row, length)
    for j in range(d):
        most_in_column = max(most_in_column, m[j])
    bound.scale = min((1 - error) / min(trace, most_in_row * most_in_column), SHARPEST)
    bound.roundness, bound.slack, bound.bias = 1 - error, 0, 0 if parts.constants[k] > -INFINITY else -INFINITY


cdef Fall fall_of(Components parts, index k, double blur) noexcept nogil:
    cdef double dof = parts.dof(k), level = raised(parts.constants[k]), power = (dof + parts.d) / 2
    blur = min(blur * (1 - 16 * ROUNDOFF), FARTHEST)
    if not parts.student:
        return Fall(level - blur / 2, 0, 0, 0)
    # The allowances are for rounding the argument of flog, and for its own error.
    return Fall(level + 8 * ROUNDOFF * power, power * (1 - 2e-5), 1 + blur / dof, 1 / dof)


cdef double usual_gap(Components parts) noexcept nogil:
    """From the precisions' diagonals, as if the columns were uncorrelated."""
    cdef index d = parts.d, k, i, j
    cdef const double* whitener
    cdef double* precisions = lanes(parts.screen.memory)
    cdef double gap = -d
    memset(precisions, 0, d * sizeof(double))
    for k in range(parts.count):
        for i in range(1 if parts.diagonal else d):
            whitener = parts.whiteners + k * parts.area + i * d
            for j in range(d if parts.diagonal else i + 1):
                precisions[j] += whitener[j] * whitener[j]
    for j in range(d):
        gap += precisions[j] / parts.count / lanes(parts.screen.per_unit)[j] ** 2 * (2 * parts.screen.usual[j] - 1)
    return gap


cdef inline bint is_promising(Components parts, double depth) noexcept nogil:
    """Whether a usual component lies at least half way to where it stops counting, at twice `depth` in distance."""
    return parts.screen.has_units and parts.screen.gap > -depth


cdef int prepare_screen(Components parts, double depth) except -1 nogil:
    cdef Screen* screen = &parts.screen
    cdef index d = parts.d, k, j
    cdef double error = 2 * (d + 16) * ROUNDOFF  # of a sum of d squares, and of the few sums that make a form
    if not screen.memory:
        allocate_screen(parts)
    if not screen.has_units:
        screen.gap, screen.has_units = usual_gap(parts) if choose_units(parts) else -INFINITY, True
    if screen.has_bounds or not is_promising(parts, depth):
        return 0
    cdef double* m = lanes(screen.memory)
    for k in range(parts.count):
        memcpy(screen.means + k * width_of(d), parts.point.means + k * d, d * sizeof(double))
        for j in range(d):
            m[j] = (parts.point.means[k * d + j] - lanes(screen.origin)[j]) * lanes(screen.per_unit)[j]
        if not dot(m, m, d) < FARTHEST:
            screen.gap = -INFINITY
            return 0
        if parts.diagonal:
            bound_diagonal(parts, k, m, m + width_of(d) * LANES, error)
        else:
            bound_full(parts, k, m, m + width_of(d) * LANES, error)
        screen.bounds[k].fall[0], screen.bounds[k].fall[1] = fall_of(parts, k, 0), fall_of(parts, k, parts.blurs[k])
    for k in range(parts.count, panels_for(parts.count) * PANEL):
        screen.bounds[k].bias = -INFINITY
    screen.has_bounds = True
    return 0


cdef enum Grade:
    ROUGH = 0
    FINE = 1
    HOLED = 2  # fine, for diagonal Gaussians whose rows may have holes


cdef struct Strip:
    packs* terms  # z, and as far as the grade needs them, z^2 - usual and a one for each hole
    fvec* table  # each component's form
    fvec lengths[TERMS][TILE]  # of each row in each term
    fvec square[TILE]  # |z|^2
    fvec guess[TILE]  # of the likeliest component
    fvec floor[TILE]  # the weighted log-density below which a component does not count


cdef inline index columns_for(index d) noexcept nogil:
    """Those that load_strip needs as scratch."""
    return 2 * (width_of(d) * LANES + 1)


cdef bint load_strip(Components parts, const vec* rows, Grade grade, fvec* z, Strip* strip) noexcept nogil:
    """From STRIP rows in whole vectors. False if one is too far away, or has a hole that this grade does not take.

    z is scratch, which starts as zeros.
    """
    cdef const Screen* screen = &parts.screen
    cdef index d = parts.d, width = width_of(d), depth = packs_for(d) * TILE, group, run, lane, j, u
    cdef vec square[LANES]
    cdef fvec unused[TILE]
    cdef fvec lowest = fsplat(-INFINITY)
    cdef fvec* holes = z + columns_for(d) // 2 * TILE
    for group in range(STRIP // LANES):
        for run in range(width):
            for lane in range(LANES):
                square[lane] = (rows[(group * LANES + lane) * width + run] - screen.origin[run]) * screen.per_unit[run]
                if grade == HOLED:  # so that no number overflows into what looks like a hole
                    square[lane] = vmax(splat(-FARTHEST), square[lane])
            transpose(square)
            for lane in range(LANES):
                narrow(square[lane], flanes(z + (run * LANES + lane) * TILE) + group * LANES)
    if grade == HOLED:
        for j in range(d * TILE):
            holes[j], z[j] = fif_greater(z[j], lowest, fsplat(0), fsplat(1)), fif_greater(z[j], lowest, z[j], fsplat(0))
        pack_strip(holes, d, strip.terms + 2 * depth, strip.lengths[2], unused)
    pack_strip(z, d, strip.terms, strip.lengths[0], strip.square)
    for lane in range(STRIP):
        if not flanes(strip.square)[lane] < FARTHEST:
            return False
    if parts.diagonal:
        for j in range(d):
            for u in range(TILE):
                z[j * TILE + u] = z[j * TILE + u] * z[j * TILE + u] - screen.usual[j]
        pack_strip(z, d, strip.terms + depth, strip.lengths[1], unused)
    return True


cdef inline void tabulate_terms(
    Components parts, index terms, Strip* strip, const char* ahead, index size
) noexcept nogil:
    cdef index depth = packs_for(parts.d), panels = panels_for(parts.count), panel, term, i, u
    cdef index pace = min(size // (terms * depth * panels) + 1, <index> CACHE_LINE)
    cdef float start = -packing_error(parts.d) / PER_PRODUCT
    cdef const Bound* bounds = parts.screen.bounds
    cdef fvec* table = strip.table
    cdef fvec products[PANEL * TILE]
    cdef fvec best[TILE]
    cdef fvec before[TILE]
    cdef fvec guess[TILE]
    cdef fvec square[TILE]
    cdef fvec lengths[TERMS][TILE]
    cdef fvec value, half = fsplat(0.5)
    cdef float first, roundness, unit, bias
    for u in range(TILE):
        best[u], before[u], guess[u], square[u] = fsplat(-INFINITY), fsplat(-INFINITY), fsplat(0), strip.square[u]
        for term in range(terms):
            lengths[term][u] = strip.lengths[term][u]
    for panel in range(panels):
        for term in range(terms):
            multiply_panel(
                form_of(parts, panel * PANEL, term), strip.terms + term * depth * TILE, depth, start, products,
                ahead, pace,
            )
            ahead += depth * pace
            for i in range(PANEL):
                first, roundness = bounds[i].start, bounds[i].roundness
                unit, bias = bounds[i].units[term], bounds[i].bias
                for u in range(TILE):
                    value = table[i * TILE + u] if term else first + roundness * square[u]
                    table[i * TILE + u] = value = value + unit * (lengths[term][u] * products[i * TILE + u])
                    if term == terms - 1:
                        best[u] = fvmax(bias - half * value, best[u])
        for u in range(TILE):
            guess[u], before[u] = fif_greater(best[u], before[u], fsplat(panel * PANEL), guess[u]), best[u]
        bounds, table = bounds + PANEL, table + PANEL * TILE
    for u in range(TILE):
        strip.guess[u] = guess[u]


cdef void tabulate_forms(Components parts, Grade grade, Strip* strip, const char* ahead, index size) noexcept nogil:
    """Fill the strip's table, and guess from it. Meanwhile fetch `size` bytes from `ahead` on, for the next strip."""
    if grade == ROUGH or not parts.diagonal:  # a literal takes the tests out of the loops
        tabulate_terms(parts, 1, strip, ahead, size)
    else:
        tabulate_terms(parts, 1 + grade, strip, ahead, size)
    cdef index row, k, first, guess
    cdef float value, best
    for row in range(STRIP):  # so far only the panel is known
        guess = first = <index> flanes(strip.guess)[row]
        best = -INFINITY
        for k in range(first, first + PANEL):
            value = 2 * parts.screen.bounds[k].bias - flanes(strip.table)[k * STRIP + row]
            guess, best = k if value > best else guess, max(value, best)
        flanes(strip.guess)[row] = guess


cdef inline uint64_t rows_that_count(const fvec* floor, const fvec* distances, Fall fall, bint student) noexcept nogil:
    """A bit for each row of a strip at which a component no nearer than this may be above the floor."""
    cdef uint64_t mask = 0
    cdef index u
    cdef fvec height
    for u in range(TILE):
        if student:
            height = fall.level - fall.power * flog(fvmax(fall.base + distances[u] * fall.per_dof, fsplat(1)))
        else:
            height = fall.level - fsplat(0.5) * distances[u]
        mask |= lanes_above(height, floor[u]) << u * SINGLES
    return mask


cdef inline void screen_by_forms(
    Components parts, const Strip* strip, bint blurred, bint student, bint uneven, uint64_t* masks, index step
) noexcept nogil:
    """Write each component's survivors, at these steps."""
    cdef const Bound* bound = parts.screen.bounds
    cdef const fvec* table = strip.table
    cdef fvec distances[TILE]
    cdef fvec floor[TILE]
    cdef index K = parts.count, k, u
    for u in range(TILE):
        floor[u] = strip.floor[u]
    for k in range(K):
        for u in range(TILE):
            distances[u] = bound[k].scale * table[k * TILE + u]
            if uneven:
                distances[u] -= bound[k].slack * strip.lengths[1][u]
        masks[k * step] = rows_that_count(floor, distances, bound[k].fall[blurred], student)


cdef void survivors_of_forms(
    Components parts, Grade grade, const Strip* strip, bint blurred, uint64_t* masks, index step
) noexcept nogil:
    cdef bint uneven = parts.diagonal and grade == ROUGH
    if parts.student or uneven:
        screen_by_forms(parts, strip, blurred, parts.student, uneven, masks, step)
    else:  # literals take the tests out of the loop
        screen_by_forms(parts, strip, blurred, False, False, masks, step)


cdef uint64_t survivors_of_whitening(
    Components parts, index k, const Strip* strip, bint blurred, uint64_t mask
) noexcept nogil:
    """Those of the rows in `mask`. A row's own guess is known to survive, and keeps nobody waiting."""
    cdef const Bound* bound = parts.screen.bounds + k
    cdef const pack* panel = parts.screen.triangles + k * parts.screen.triangle_size
    cdef const float* terms = parts.screen.row_terms + 2 * k * panels_for(parts.d) * PANEL
    cdef fvec y[PANEL * TILE]
    cdef fvec distances[TILE]
    cdef fvec total, value, kept = fsplat(1 - given_up(parts.d) - (parts.d + 16) * ROUNDOFF)
    cdef index top = 0, d = parts.d, depth, i, u
    cdef uint64_t others = 0, own
    for u in range(TILE):
        total = strip.guess[u] - fsplat(k)
        others |= lanes_above(total * total, fsplat(0)) << u * SINGLES
        distances[u] = -bound.loss - bound.loss_per_length * strip.square[u]
    own, mask = mask & ~others, mask & others
    while mask and top < d:
        top += PANEL
        depth = packs_for(min(top, d))
        multiply_panel(panel, strip.terms, depth, 0, y, <const char*> panel, 0)
        for u in range(TILE):
            total = fsplat(0)
            for i in range(PANEL):
                value = terms[2 * i] + terms[2 * i + 1] * (strip.lengths[0][u] * y[i * TILE + u])
                total += value * value
            distances[u] += kept * total
        panel, terms = panel + PANEL * depth, terms + 2 * PANEL
        mask &= rows_that_count(strip.floor, distances, bound.fall[blurred], parts.student)
    return mask | own
