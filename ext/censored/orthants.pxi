# The probability P that m standard normals with correlations C all lie below their limits h, and the gradient and the
# Hessian of log P in h, which give the truncated moments. Takes the normal's functions from normal.pxi, and
# `simulate` from lattice.pxi.
#
# A batch of rows shares C. Line i of a batch, such as h[i * BATCH + v], holds one number for each row.

from libc.math cimport M_PI, fabs, log, sqrt
from libc.string cimport memcpy
from checks cimport index
from simd.blocks cimport EXP_FLOOR, LANES, lane_sum, lanes, splat, vec, vexp, vlog, vmax
from simd.linear cimport cholesky, invert
import numpy as np

cdef enum:
    ROWS = 128  # in a batch
    BATCH = 128 // LANES
    MANY = 32  # the most limits for the lattice
    FEW = 5  # the most limits for quadrature, whose cost grows about eightfold with each
    NODES = 24  # the most in one integral
    SWEEPS = 60  # the most that expectation propagation takes

cdef struct Handover:
    double likely
    double unlikely

# The errors of quadrature and of the lattice are absolute, and expectation propagation is at its best in the tails.
# So each hands over to it, between these values of log P.
cdef Handover QUADRATURE = Handover(-9, -13), LATTICE = Handover(-3, -7)
cdef double SETTLED = 1e-7  # the change in the means, in deviations, at which propagation stops
cdef double NARROWEST = 1e-5  # the least share of a variance that a limit leaves; less could not be divided out again
cdef double TIGHTEST = 1 - 1e-12  # the largest correlation
cdef double[NODES + 1][NODES] PLACES, WEIGHTS  # of the rule with each number of nodes


cdef int set_rules() except -1:
    """Gauss's nodes and weights on (0, 1), by Golub and Welsch's method."""
    cdef index nodes, i
    for nodes in range(1, NODES + 1):
        k = np.arange(1, nodes)
        places, vectors = np.linalg.eigh(np.diag(k / np.sqrt(4 * k * k - 1), -1))
        for i in range(nodes):
            PLACES[nodes][i], WEIGHTS[nodes][i] = (1 + places[i]) / 2, vectors[0, i] ** 2
    return 0


set_rules()


cdef struct Orthant:
    index m
    index vectors
    const double* C  # (m, m)
    vec* h  # m lines
    vec* log_p  # one line
    vec* gradient  # m lines
    vec* hessian  # the lower triangle, by `pair`


cdef inline index pair(index i, index j) noexcept nogil:
    """Where the line of entry (i, j), with j <= i, starts in a packed triangle."""
    return (i * (i + 1) // 2 + j) * BATCH


cdef inline double correlation(double value) noexcept nogil:
    return max(-TIGHTEST, min(value, TIGHTEST))


cdef void truncate(Orthant* o) noexcept nogil:
    """One limit has a closed form."""
    cdef index v
    for v in range(o.vectors):
        o.log_p[v] = log_cdf(o.h[v])
    for v in range(o.vectors if o.gradient else 0):
        o.gradient[v] = hazard(o.h[v])
        o.hessian[v] = variance_below(o.h[v], o.gradient[v]) - 1


cdef void given(index m, index n, const vec* h, const double* C, index at, vec* limits, double* D) noexcept nogil:
    """The standardised limits and correlations of the others, if one variable is at its limit. Rows are FEW apart."""
    cdef double[FEW] slopes, scales
    cdef index i, j, a, v
    for i in range(m - 1):
        a = i + (i >= at)
        slopes[i] = C[max(a, at) * FEW + min(a, at)]
        scales[i] = 1 / sqrt(1 - slopes[i] * slopes[i])
        for j in range(i):
            D[i * FEW + j] = correlation((C[a * FEW + j + (j >= at)] - slopes[i] * slopes[j]) * scales[i] * scales[j])
        for v in range(n):
            limits[i * BATCH + v] = (h[a * BATCH + v] - slopes[i] * h[at * BATCH + v]) * scales[i]


cdef void add_edge(
    index m, index n, index nodes, const vec* h, const double* C, index i, index j, double weight, vec* out
) noexcept nogil:
    """Add weight * sqrt(1 - C[i, j]^2) times the derivative of P in C[i, j], which is also that in h[i] and h[j]."""
    cdef vec[FEW * BATCH] once, twice
    cdef vec[BATCH] rest
    cdef double[FEW * FEW] D, E
    cdef double r = C[i * FEW + j], scale = -0.5 / (1 - r * r)
    cdef vec a, gap, height
    cdef index v
    if m > 2:
        given(m, n, h, C, i, once, D)
        given(m - 1, n, once, D, j, twice, E)
        probability(m - 2, n, nodes, twice, E, rest)
    weight /= 2 * M_PI
    for v in range(n):
        a = h[i * BATCH + v]
        gap = h[j * BATCH + v] - r * a
        height = weight * vexp(scale * gap * gap - 0.5 * a * a, EXP_FLOOR / 4)
        out[v] += height * rest[v] if m > 2 else height


cdef void probability(index m, index n, index nodes, const vec* h, const double* C, vec* out) noexcept nogil:
    """Plackett's reduction: start with the last variable independent, and integrate as its correlations grow.

    A correlation runs as 2u / (1 + u^2), which takes the pole out of the integrand.
    """
    cdef double[FEW * FEW] D
    cdef index last = m - 1, v, i, j, node
    cdef double r, top, u, stretch
    if m == 1:
        for v in range(n):
            out[v] = cdf(h[v])
        return
    probability(last, n, nodes, h, C, out)
    for v in range(n):
        out[v] *= cdf(h[last * BATCH + v])
    memcpy(D, C, sizeof(D))
    for j in range(last):
        r = C[last * FEW + j]
        top = r / (1 + sqrt(1 - r * r))
        for node in range(nodes if fabs(r) > 1e-100 else 0):
            u = top * PLACES[nodes][node]
            stretch = 2 / (1 + u * u)
            for i in range(last):
                D[last * FEW + i] = C[last * FEW + i] * (u * stretch / r)
            add_edge(m, n, nodes, h, D, last, j, WEIGHTS[nodes][node] * top * stretch, out)


cdef index nodes_for(const double* C, index m, double* factor) noexcept nogil:
    """Enough for an error near 1e-9. The integrands steepen as the largest variance inflation factor grows."""
    cdef double* inverse = factor + m * m
    cdef double largest = 1, inflation
    cdef index i, j
    memcpy(factor, C, m * m * sizeof(double))
    if not cholesky(factor, m, False):
        return NODES
    invert(factor, m, False, inverse)
    for j in range(m):
        inflation = 0
        for i in range(j, m):
            inflation += inverse[i * m + j] * inverse[i * m + j]
        largest = max(largest, inflation)
    return <index> min(5 + 2.5 * log(largest), <double> NODES)


cdef void integrate(Orthant* o, vec* room) noexcept nogil:
    """By quadrature, and by Tallis's formulas for the derivatives. Of an unlikely row it says only that it is."""
    cdef vec[FEW * BATCH] limits
    cdef vec[BATCH] inverse
    cdef double[FEW * FEW] C, D
    cdef index m = o.m, n = o.vectors, nodes = nodes_for(o.C, m, lanes(room)), i, j, v
    cdef vec* g = o.gradient
    cdef vec* H = o.hessian
    cdef double r
    for i in range(m):
        memcpy(&C[i * FEW], o.C + i * m, m * sizeof(double))
    probability(m, n, nodes, o.h, C, inverse)
    for v in range(n):
        inverse[v] = vmax(inverse[v], splat(LEAST_MASS))
        o.log_p[v], inverse[v] = vlog(inverse[v]), 1 / inverse[v]
    if not g:
        return
    for i in range(m):
        given(m, n, o.h, C, i, limits, D)
        probability(m - 1, n, nodes, limits, D, g + i * BATCH)
        for v in range(n):
            g[i * BATCH + v] *= density(o.h[i * BATCH + v]) * inverse[v]
            H[pair(i, i) + v] = -(o.h[i * BATCH + v] + g[i * BATCH + v]) * g[i * BATCH + v]
        for j in range(i):
            r = C[i * FEW + j]
            for v in range(n):
                limits[v] = splat(0)
            add_edge(m, n, nodes, o.h, C, i, j, 1 / sqrt(1 - r * r), limits)
            for v in range(n):
                limits[v] *= inverse[v]
                H[pair(i, i) + v] -= r * limits[v]
                H[pair(j, j) + v] -= r * limits[v]
                H[pair(i, j) + v] = limits[v] - g[i * BATCH + v] * g[j * BATCH + v]


cdef void propagate(Orthant* o, vec* room) noexcept nogil:
    """By expectation propagation, whose derivatives are exactly those of its own log P. `room` has 4 m lines.

    Each limit is replaced by a factor exp(nu z - tau z^2 / 2). The normal that results has the mean `mu` and the
    covariance S, which are kept where the gradient and the Hessian will be.
    """
    cdef index m = o.m, n = o.vectors, i, j, k, v, at, _sweep
    cdef vec* tau = room
    cdef vec* nu = room + m * BATCH
    cdef vec* volumes = room + 2 * m * BATCH
    cdef vec* column = room + 3 * m * BATCH
    cdef vec* mu = o.gradient
    cdef vec* S = o.hessian
    cdef vec[BATCH] shifts, shrinks
    cdef vec precision, variance, centre, root, z, slope, mean, left, moved
    for i in range(m):
        for v in range(n):
            tau[i * BATCH + v] = nu[i * BATCH + v] = mu[i * BATCH + v] = splat(0)
            volumes[i * BATCH + v] = splat(1)
            for j in range(i + 1):
                S[pair(i, j) + v] = splat(o.C[i * m + j])
    for _sweep in range(SWEEPS):
        moved = splat(0)
        for i in range(m):
            for v in range(n):
                at = i * BATCH + v
                precision = 1 / S[pair(i, i) + v]
                root = vsqrt(vmax(precision - tau[at], splat(1)))  # of the precision without this factor
                variance = 1 / (root * root)
                centre = (mu[at] * precision - nu[at]) * variance
                z = (o.h[at] - centre) * root
                slope = hazard(z)
                mean = centre - slope * root * variance
                left = variance * vmax(variance_below(z, slope), splat(NARROWEST))
                shifts[v], shrinks[v] = (mean - mu[at]) * precision, (1 - left * precision) * precision
                moved = vmax(moved, shifts[v] * (mean - mu[at]))
                left = 1 / left
                tau[at], nu[at] = left - root * root, mean * left - centre * root * root
                volumes[at] *= S[pair(i, i) + v] * left
            for j in range(m):
                memcpy(column + j * BATCH, S + pair(max(i, j), min(i, j)), n * sizeof(vec))
            for j in range(m):
                for v in range(n):
                    mu[j * BATCH + v] += shifts[v] * column[j * BATCH + v]
                    slope = shrinks[v] * column[j * BATCH + v]
                    for k in range(j + 1):
                        S[pair(j, k) + v] -= slope * column[k * BATCH + v]
        if lane_sum(moved) < SETTLED * SETTLED:
            break
    for v in range(n):
        o.log_p[v] = splat(0)
        for i in range(m):
            at = i * BATCH + v
            precision = 1 / S[pair(i, i) + v]
            variance = 1 / vmax(precision - tau[at], splat(1))
            slope = nu[at] - tau[at] * mu[at]
            z = (o.h[at] - mu[at] + slope * variance) / vsqrt(variance)
            left = vlog(variance * precision / volumes[at]) + slope * (slope * variance - mu[at])
            o.log_p[v] += log_cdf(z) + 0.5 * left
            mu[at] = -slope
            for j in range(i + 1):
                S[pair(i, j) + v] *= tau[at] * tau[j * BATCH + v]
            S[pair(i, i) + v] -= tau[at]


cdef inline index orthant_room(index m) noexcept nogil:
    """The vectors that `solve_orthant` needs."""
    return (6 * m + 1) * BATCH + pair(m, 0) + 3 * m * m


cdef void mend_unlikely(Orthant* o, Handover band, vec* room) noexcept nogil:
    """Give unlikely rows to expectation propagation, by a blend that has two continuous derivatives."""
    cdef index m = o.m, count = 0, row, place, i, j, a, b
    cdef index[ROWS] rows
    cdef double t, share, pull, mine, theirs
    cdef double[MANY] old
    cdef Orthant far = Orthant(m, 0, o.C, room, room + m * BATCH, room + (m + 1) * BATCH, room + (2 * m + 1) * BATCH)
    for row in range(o.vectors * LANES):
        rows[count] = row
        count += lanes(o.log_p)[row] < band.likely
    if not count:
        return
    far.vectors = (count + LANES - 1) // LANES
    for i in range(m):
        for place in range(far.vectors * LANES):
            lanes(far.h)[i * ROWS + place] = lanes(o.h)[i * ROWS + rows[min(place, count - 1)]]
    propagate(&far, far.hessian + pair(m, 0))
    cdef double* g = lanes(o.gradient)
    cdef double* f = lanes(far.gradient)
    for place in range(count):
        row = rows[place]
        mine, theirs = lanes(o.log_p)[row], lanes(far.log_p)[place]
        t = max(mine - band.unlikely, 0.0) / (band.likely - band.unlikely)
        share = t * t * t * (10 + t * (6 * t - 15))
        pull = share + 30 * (t * (1 - t)) ** 2 * (mine - theirs) / (band.likely - band.unlikely)
        lanes(o.log_p)[row] = share * mine + (1 - share) * theirs
        for i in range(m if g else 0):  # the derivatives in C are the Hessian plus the gradient's square, and blend
            a = i * ROWS
            old[i] = g[a + row]
            g[a + row] = pull * old[i] + (1 - share) * f[a + place]
            for j in range(i + 1):
                b = j * ROWS
                mine = lanes(o.hessian + pair(i, j))[row] + old[i] * old[j]
                theirs = (1 - share) * f[a + place] * f[b + place] - g[a + row] * g[b + row] if t else 0
                theirs += (1 - share) * lanes(far.hessian + pair(i, j))[place]
                lanes(o.hessian + pair(i, j))[row] = pull * mine + theirs


cdef void solve_orthant(Orthant* o, bint derivatives, vec* room) noexcept nogil:
    """Write log P and, if asked, its derivatives. Their lines may be overwritten either way."""
    cdef Orthant asked = o[0]
    if not derivatives:
        asked.gradient = NULL
    if o.m == 1:
        truncate(&asked)
    elif o.m <= FEW:
        integrate(&asked, room)
        mend_unlikely(&asked, QUADRATURE, room)
    elif o.m <= MANY:
        simulate(&asked, room)
        mend_unlikely(&asked, LATTICE, room)
    else:
        propagate(o, room)
