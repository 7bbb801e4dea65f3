# Orthant probabilities for more limits than quadrature can afford: the GHK simulator on a fixed lattice.
# Takes the normal's functions from normal.pxi, and Orthant and the batches from orthants.pxi.

from libc.math cimport fabs
from libc.string cimport memcpy, memset
from checks cimport index
from simd.blocks cimport lanes, splat, vec, vlog, vmax
from simd.linear cimport cholesky, invert

cdef enum:
    POINTS = 127

# Chosen one at a time, each to minimise the lattice's worst error in the Korobov space with weights 0.3 / j.
cdef int[MANY] GENERATOR = [
    1, 29, 54, 61, 46, 13, 21, 24, 9, 34, 50, 43, 16, 36, 38, 56,
    6, 31, 40, 17, 44, 7, 48, 11, 26, 41, 59, 10, 4, 15, 22, 37,
]


cdef inline double coordinate(index point, index i) noexcept nogil:
    """Folded by the tent map, which makes an integrand periodic. The shift keeps the points apart and inside."""
    return 1 - fabs(2 * (point * GENERATOR[i] % POINTS + 0.25) / <double> POINTS - 1)


cdef void add_path(Orthant* o, const double* L, index point, vec* room) noexcept nogil:
    """Draw each variable below its limit, given the earlier ones, and add the product of the masses to log_p.

    Then go back through those steps, and add the product's derivatives in h and L to the gradient and the Hessian.
    """
    cdef index m = o.m, n = o.vectors, i, j, v, at
    cdef vec* z = room
    cdef vec* masses = room + m * BATCH
    cdef vec* draws = room + 2 * m * BATCH
    cdef vec* by_draws = room + 3 * m * BATCH
    cdef vec[BATCH] product
    cdef vec value
    cdef double u, scale
    for v in range(n):
        product[v] = splat(1 / <double> POINTS)
    for i in range(m):
        u, scale = coordinate(point, i), 1 / L[i * m + i]
        for v in range(n):
            at = i * BATCH + v
            value = o.h[at]
            for j in range(i):
                value -= L[i * m + j] * draws[j * BATCH + v]
            z[at] = value * scale
            masses[at] = vmax(cdf(z[at]), splat(LEAST_MASS))
            product[v] = vmax(product[v] * masses[at], splat(LEAST_MASS * LEAST_MASS))
        for v in range(n):
            at = i * BATCH + v
            draws[at], by_draws[at] = quantile(u * masses[at]) if i < m - 1 else splat(0), splat(0)
    for v in range(n):
        o.log_p[v] += product[v]
    for i in range(m - 1 if o.gradient else -1, -1, -1):
        u, scale = coordinate(point, i), 1 / L[i * m + i]
        for v in range(n):
            at = i * BATCH + v
            value = density(draws[at])
            value = (product[v] * value + u * by_draws[at] * masses[at]) / (masses[at] * value) * density(z[at]) * scale
            o.gradient[at] += value
            o.hessian[pair(i, i) + v] -= value * z[at]
            for j in range(i):
                o.hessian[pair(i, j) + v] -= value * draws[j * BATCH + v]
                by_draws[j * BATCH + v] -= value * L[i * m + j]


cdef void simulate(Orthant* o, vec* room) noexcept nogil:
    """The derivatives are exactly those of its own log P. Of an unlikely row it says only that it is."""
    cdef index m = o.m, i, j, k, v, point
    cdef double* L = lanes(room)
    cdef double* W = L + m * m
    cdef vec* M = room + 2 * m * m
    cdef vec* half = M + m * m
    cdef vec value, inverse
    memset(o.log_p, 0, BATCH * sizeof(vec))
    if o.gradient:
        memset(o.gradient, 0, m * BATCH * sizeof(vec))
        memset(o.hessian, 0, pair(m, 0) * sizeof(vec))
    memcpy(L, o.C, m * m * sizeof(double))
    if not cholesky(L, m, False):
        for v in range(o.vectors):
            o.log_p[v] = splat(2 * LATTICE.unlikely)
        return
    invert(L, m, False, W)
    for point in range(POINTS):
        add_path(o, L, point, M)
    for v in range(o.vectors):
        inverse, o.log_p[v] = 1 / o.log_p[v], vlog(o.log_p[v])
        if not o.gradient:
            continue
        # P's Hessian is twice its derivative in C, or W' M W, where M mirrors the lower triangle of L' dP/dL.
        for i in range(m):
            o.gradient[i * BATCH + v] *= inverse
            for j in range(i + 1):
                value = splat(0)
                for k in range(i, m):
                    value += L[k * m + i] * o.hessian[pair(k, j) + v]
                M[i * m + j] = M[j * m + i] = value * inverse
        for i in range(m):
            for j in range(m):
                half[j] = splat(0)
                for k in range(i, m):
                    half[j] += W[k * m + i] * M[k * m + j]
            for j in range(i + 1):
                value = -o.gradient[i * BATCH + v] * o.gradient[j * BATCH + v]
                for k in range(j, m):
                    value += half[k] * W[k * m + j]
                o.hessian[pair(i, j) + v] = value
