# Lower bounds on the squared distances from a strip of rows to the components, in single precision.
# Takes Components from components.pxi, and log_constant from tails.pxi.
#
# Rows and means are taken about the mixture's mean, in units of its pooled deviations, as z and m.
# With diagonal precisions p the distance is sum(p z^2) - 2 sum(p m z) + sum(p m^2), which is the fine form. The rough
# form has mean(p) |z|^2 for the first sum, and Cauchy and Schwarz bound what that leaves out: nothing, in a sphere.
# A hole in a diagonal Gaussian has z = 0, and a third sum trades its p m^2 for its part of the constant.
# With a full covariance the rough form is |z - m|^2, and the distance is at least that over the largest variance. The
# fine bound whitens the row, and stops as soon as the sum of squares so far is too large.
# Each form is lowered by the most that rounding can add to it, so no bound ever passes the true distance.

from libc.math cimport INFINITY, M_PI, fabs, log, sqrt, sqrtf
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset
from checks cimport index
from simd.blocks cimport CACHE_LINE, LANES, PANEL, TILE, allocate, lanes, splat, transpose, vec, vlog, vmax, width_of
from simd.linear cimport dot
from simd.singles cimport (
    SINGLES, STRIP, add_panel, fif_greater, flanes, flog, fsplat, fvec, fvmax, lanes_above, narrow, panels_for,
)
from elliptical.screen cimport Bound, Fall, Screen

cdef double ROUNDOFF = 2.0 ** -24  # of one operation in single precision
cdef double FARTHEST = 1e15  # a larger squared length is not screened, so that no product overflows
cdef double SHARPEST = 1e3  # a higher precision counts as this, which is still a bound, and keeps rounding small
cdef double GIVEN_UP = 1e-3  # the t in (y - e)^2 >= (1 - t) y^2 - e^2 / t, which takes an error e out of a length y


cdef inline index triangle_size(index d) noexcept nogil:
    cdef index panels = panels_for(d)
    return PANEL * (panels + PANEL * panels * (panels + 1) // 2)


cdef inline float* form_of(Components parts, index k) noexcept nogil:
    """Component k's first factor. The others follow at steps of PANEL."""
    return parts.screen.forms + k // PANEL * PANEL * parts.d * (1 + 2 * parts.diagonal) + k % PANEL


cdef inline double raised(double value) noexcept nogil:
    """Beyond what rounding to single precision, and a few sums there, can take off."""
    return value + 16 * ROUNDOFF * (fabs(value) + 1) if value > -INFINITY else value


cdef int allocate_screen(Components parts) except -1 nogil:
    cdef Screen* screen = &parts.screen
    cdef index K = parts.count, d = parts.d, width = width_of(d), padded = panels_for(K) * PANEL
    cdef index vectors = width * (3 + K * (1 + 2 * parts.diagonal)), forms = padded * d * (1 + 2 * parts.diagonal)
    cdef index singles = d + forms + (0 if parts.diagonal else K * triangle_size(d))
    cdef index size = vectors + (singles * sizeof(float) + padded * sizeof(Bound)) // sizeof(vec) + 1
    screen.memory = allocate(size)
    memset(screen.memory, 0, size * sizeof(vec))
    screen.origin, screen.per_unit = screen.memory + width, screen.memory + 2 * width  # the first row is scratch
    screen.means, screen.whiteners = screen.memory + 3 * width, screen.memory + (3 + K) * width
    screen.hole_costs = screen.whiteners + K * width
    screen.usual = <float*> (screen.memory + vectors)
    screen.forms, screen.triangles = screen.usual + d, screen.usual + d + forms
    screen.bounds = <Bound*> (screen.usual + singles)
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
    memset(screen.memory, 0, 3 * width_of(d) * sizeof(vec))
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


cdef void bound_diagonal(Components parts, index k, const double* m, double error) noexcept nogil:
    cdef Screen* screen = &parts.screen
    cdef Bound* bound = screen.bounds + k
    cdef index d = parts.d, j
    cdef float* form = form_of(parts, k)
    cdef double p, constant = 0, average = 0, uneven = 0, usual = 0, size = 0
    cdef vec* whitener = screen.whiteners + k * width_of(d)
    cdef vec* costs = screen.hole_costs + k * width_of(d)
    memcpy(whitener, parts.whiteners + k * d, d * sizeof(double))
    for j in range(width_of(d)):
        costs[j] = 2 * vlog(whitener[j]) - log(2 * M_PI)
    for j in range(d):
        p = min((parts.whiteners[k * d + j] / lanes(screen.per_unit)[j]) ** 2, SHARPEST)
        form[j * PANEL], form[(d + j) * PANEL] = -2 * p * m[j], p * (1 - error)
        form[(2 * d + j) * PANEL] = lanes(costs)[j] - error * fabs(lanes(costs)[j]) - p * m[j] * m[j] * (1 + error)
        constant, average = constant + p * m[j] * m[j], average + form[(d + j) * PANEL]
    average /= d
    for j in range(d):
        p = form[(d + j) * PANEL] - average
        uneven, usual, size = uneven + p * p, usual + p * screen.usual[j], size + fabs(p) * screen.usual[j]
    bound.start[0], bound.start[1] = constant * (1 - error) + usual - error * size, constant * (1 - error)
    bound.roundness, bound.scale, bound.slack = average * (1 - error), 1, sqrt(uneven) * (1 + error)
    bound.bias = parts.constants[k] - log_constant(parts.dof(k), d)


cdef void bound_full(Components parts, index k, double* m, double error) noexcept nogil:
    """It overwrites m."""
    cdef Screen* screen = &parts.screen
    cdef Bound* bound = screen.bounds + k
    cdef index d = parts.d, i, j
    cdef const double* per_unit = lanes(screen.per_unit)
    cdef const double* row
    cdef float* panel = screen.triangles + k * triangle_size(d)
    cdef double length, shrink, entry, start, lengths = 0, starts = 0, trace = 0, most_in_row = 0, most_in_column = 0
    for i in range(d):
        form_of(parts, k)[i * PANEL] = -2 * m[i]
        if i and i % PANEL == 0:
            panel += PANEL * (1 + i)
        row, length, start = parts.whiteners + k * parts.area + i * d, 0, 0
        for j in range(i + 1):
            entry = row[j] / per_unit[j]
            length, start = length + entry * entry, start + entry * m[j]
        shrink = sqrt(min(SHARPEST / length, 1.0))
        for j in range(i + 1):
            panel[(1 + j) * PANEL + i % PANEL] = shrink * row[j] / per_unit[j]
        panel[i % PANEL] = -shrink * start
        lengths += min(length, SHARPEST)
    starts = lengths * dot(m, m, d)
    bound.loss_per_length, bound.loss = 2 * error * error * lengths / GIVEN_UP, 2 * error * error * starts / GIVEN_UP
    bound.start[0] = bound.start[1] = dot(m, m, d) * (1 - error)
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
    cdef double error = 8 * (d + 8) * ROUNDOFF  # of a sum of 3 d products, as a share of its squares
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
            bound_diagonal(parts, k, m, error)
        else:
            bound_full(parts, k, m, error / 2)  # its sums are shorter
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
    fvec* z  # each column; and as far as a diagonal form needs them, each one's square and a one for each hole
    fvec* table  # each component's form
    fvec length[TILE]  # |z|^2
    fvec unevenness[TILE]  # |z^2 - usual|
    fvec guess[TILE]  # of the likeliest component
    fvec floor[TILE]  # the weighted log-density below which a component does not count


cdef bint load_strip(Components parts, const vec* rows, Grade grade, Strip* strip) noexcept nogil:
    """From STRIP rows in whole vectors. False if one is too far away, or has a hole that this grade does not take."""
    cdef const Screen* screen = &parts.screen
    cdef index d = parts.d, width = width_of(d), group, run, lane, j, u
    cdef vec square[LANES]
    cdef fvec length[TILE]
    cdef fvec uneven[TILE]
    cdef fvec value, lowest = fsplat(-INFINITY)
    cdef fvec* z = strip.z
    cdef bint has_squares = grade != ROUGH and parts.diagonal, is_near = True
    for group in range(STRIP // LANES):
        for run in range(width):
            for lane in range(LANES):
                square[lane] = (rows[(group * LANES + lane) * width + run] - screen.origin[run]) * screen.per_unit[run]
                if grade == HOLED:  # so that no number overflows into what looks like a hole
                    square[lane] = vmax(splat(-FARTHEST), square[lane])
            transpose(square)
            for lane in range(LANES):
                narrow(square[lane], flanes(z + (run * LANES + lane) * TILE) + group * LANES)
    for j in range(d * TILE if grade == HOLED else 0):
        z[2 * d * TILE + j] = fif_greater(z[j], lowest, fsplat(0), fsplat(1))
        z[j] = fif_greater(z[j], lowest, z[j], fsplat(0))
    for u in range(TILE):
        length[u] = uneven[u] = fsplat(0)
    for j in range(d):
        for u in range(TILE):
            value = z[j * TILE + u] * z[j * TILE + u]
            length[u] += value
            if has_squares:
                z[(d + j) * TILE + u] = value
            else:
                uneven[u] += (value - screen.usual[j]) * (value - screen.usual[j])
    for u in range(TILE):
        strip.length[u], strip.unevenness[u] = length[u], uneven[u]
    for lane in range(STRIP):
        flanes(strip.unevenness)[lane] = sqrtf(flanes(strip.unevenness)[lane])
        is_near &= flanes(strip.length)[lane] < FARTHEST
    return is_near


cdef void tabulate_forms(Components parts, Grade grade, Strip* strip, const char* ahead, index size) noexcept nogil:
    """Fill the strip's table, and guess from it. Meanwhile fetch `size` bytes from `ahead` on, for the next strip."""
    cdef bint has_squares = grade != ROUGH and parts.diagonal
    cdef index depth = parts.d * (1 + has_squares * grade), panel, i, u
    cdef index pace = min(size // (depth * panels_for(parts.count)) + 1, <index> CACHE_LINE)
    cdef const Bound* bounds = parts.screen.bounds
    cdef fvec* table = strip.table
    cdef fvec sums[PANEL * TILE]
    cdef fvec best[TILE]
    cdef fvec guess[TILE]
    cdef fvec value, number, half = fsplat(0.5)
    for u in range(TILE):
        best[u], guess[u] = fsplat(-INFINITY), fsplat(0)
    for panel in range(panels_for(parts.count)):
        for i in range(PANEL):
            value = fsplat(0 if has_squares else bounds[i].roundness)
            for u in range(TILE):
                sums[i * TILE + u] = bounds[i].start[has_squares] + value * strip.length[u]
        add_panel(sums, form_of(parts, panel * PANEL), strip.z, depth, ahead + panel * depth * pace, pace)
        for i in range(PANEL):
            number = fsplat(panel * PANEL + i)
            for u in range(TILE):
                table[i * TILE + u], value = sums[i * TILE + u], bounds[i].bias - half * sums[i * TILE + u]
                guess[u] = fif_greater(value, best[u], number, guess[u])
                best[u] = fvmax(value, best[u])
        bounds, table = bounds + PANEL, table + PANEL * TILE
    for u in range(TILE):
        strip.guess[u] = guess[u]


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
    Components parts, const Strip* strip, bint blurred, bint student, bint uneven, uint64_t* masks
) noexcept nogil:
    """Write each component's survivors."""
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
                distances[u] -= bound[k].slack * strip.unevenness[u]
        masks[k] = rows_that_count(floor, distances, bound[k].fall[blurred], student)


cdef void survivors_of_forms(Components parts, const Strip* strip, bint blurred, uint64_t* masks) noexcept nogil:
    # Literals take the tests out of the loop.
    if parts.student:
        screen_by_forms(parts, strip, blurred, True, True, masks)
    elif parts.diagonal:
        screen_by_forms(parts, strip, blurred, False, True, masks)
    else:
        screen_by_forms(parts, strip, blurred, False, False, masks)


cdef uint64_t survivors_of_whitening(
    Components parts, index k, const Strip* strip, bint blurred, uint64_t mask
) noexcept nogil:
    """Those of the rows in `mask`. A row's own guess is known to survive, and keeps nobody waiting."""
    cdef const Bound* bound = parts.screen.bounds + k
    cdef const float* panel = parts.screen.triangles + k * triangle_size(parts.d)
    cdef fvec y[PANEL * TILE]
    cdef fvec distances[TILE]
    cdef fvec total, kept = fsplat(1 - 2 * GIVEN_UP)  # one share covers the rounding of the sum of squares
    cdef index top = 0, d = parts.d, i, u
    cdef uint64_t others = 0, own
    for u in range(TILE):
        total = strip.guess[u] - fsplat(k)
        others |= lanes_above(total * total, fsplat(0)) << u * SINGLES
        distances[u] = -bound.loss - bound.loss_per_length * strip.length[u]
    own, mask = mask & ~others, mask & others
    while mask and top < d:
        for i in range(PANEL):
            for u in range(TILE):
                y[i * TILE + u] = fsplat(panel[i])
        top += PANEL
        add_panel(y, panel + PANEL, strip.z, min(top, d), <const char*> panel, 0)
        panel += PANEL * (1 + top)
        for u in range(TILE):
            total = y[u] * y[u]
            for i in range(1, PANEL):
                total += y[i * TILE + u] * y[i * TILE + u]
            distances[u] += kept * total
        mask &= rows_that_count(strip.floor, distances, bound.fall[blurred], parts.student)
    return mask | own
