# Each component's lower bounds on a row's squared distance, as forms in low precision.
# Takes Components from components.pxi, and log_constant from tails.pxi.
#
# Rows and means are taken about the mixture's mean, in units of its pooled deviations, as z and m.
# With diagonal precisions p the distance is a constant + mean(p) |z|^2 - 2 (p m).z + (p - mean(p)).(z^2 - usual).
# The rough form bounds the last term by Cauchy-Schwarz; in a sphere it is zero. A missing cell in a Gaussian has z = 0,
# and one more term trades its p m^2 for its part of the density's constant.
# With a full covariance the rough form is |z - m|^2, and the distance is at least that over the largest variance. The
# fine bound whitens the row, and stops as soon as the sum of squares so far is too large.
# Each form is lowered by the most that rounding can add to it, so no bound ever passes the true distance.

from libc.math cimport INFINITY, M_PI, fabs, log, sqrt
from libc.string cimport memcpy, memset
from checks cimport index
from simd.blocks cimport LANES, PANEL, allocate, lanes, vec, vlog, width_of
from simd.linear cimport dot
from simd.singles cimport SCALE, pack, pack_form, packing_error, packs_for, panels_for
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
    screen.missing_costs = screen.whiteners + K * width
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
    cdef vec* costs = screen.missing_costs + k * width_of(d)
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
