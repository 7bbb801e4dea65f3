# The standard normal's density and distribution function, in vector lanes.

from libc.math cimport erfc, exp, sqrt
from checks cimport index
from simd.blocks cimport EXP_FLOOR, LANES, if_greater, lanes, splat, vec, vexp, vlog, vmax, vmin
import numpy as np

cdef extern from *:
    const double LOG_ROOT "0.91893853320467274"  # of 2 pi
    const double PIVOT "4.0"  # the limit that the polynomial's argument maps to zero

cdef enum:
    TERMS = 20  # of the polynomial, for a relative error near 1e-14

cdef double[TERMS] MILLS


cdef double slow_mills(double a) noexcept:
    """Mills's ratio. Laplace's continued fraction takes over before the density underflows."""
    cdef double fraction = a
    if a < PIVOT:
        return erfc(a / sqrt(2)) / 2 * exp(a * a / 2 + LOG_ROOT)
    for k in range(200, 0, -1):
        fraction = a + k / fraction
    return 1 / fraction


def mills_polynomial():
    """(a + PIVOT) times Mills's ratio is smooth in (a - PIVOT) / (a + PIVOT). Interpolate it at Chebyshev's points."""
    t = np.cos(np.pi * (np.arange(TERMS) + 0.5) / <int> TERMS)
    return np.linalg.solve(np.vander(t), [(a + PIVOT) * slow_mills(a) for a in PIVOT * (1 + t) / (1 - t)])


MILLS = mills_polynomial()


cdef inline vec mills(vec a) noexcept nogil:
    """The mass beyond a >= 0, over the density at a."""
    cdef vec scale = 1 / (a + PIVOT), t = (a - PIVOT) * scale, square = t * t
    cdef vec odd = splat(MILLS[0]), even = splat(MILLS[1])
    cdef index i
    for i in range(2, TERMS, 2):
        odd, even = odd * square + MILLS[i], even * square + MILLS[i + 1]
    return (odd * t + even) * scale


cdef inline vec density(vec z) noexcept nogil:
    return vexp(-0.5 * z * z - LOG_ROOT, EXP_FLOOR / 4)  # so that products of a few are not denormal


cdef inline vec cdf(vec z) noexcept nogil:
    cdef vec tail = density(z) * mills(vmax(z, -z))
    return if_greater(z, splat(0), 1 - tail, tail)


cdef inline vec hazard(vec z) noexcept nogil:
    """The derivative of log_cdf."""
    cdef vec height = density(z), ratio = mills(vmax(z, -z))
    return if_greater(z, splat(0), height, splat(1)) / if_greater(z, splat(0), 1 - height * ratio, ratio)


cdef inline vec log_cdf(vec z) noexcept nogil:
    cdef vec ratio = mills(vmax(z, -z))
    cdef vec logarithm = vlog(if_greater(z, splat(0), 1 - density(z) * ratio, ratio))
    return if_greater(z, splat(0), logarithm, logarithm - 0.5 * z * z - LOG_ROOT)


cdef inline vec variance_below(vec z, vec slope) noexcept nogil:
    """That of a normal that is truncated above at z, given its hazard. Far out, a bound replaces what cancels."""
    cdef vec far = vmin(z, splat(-1))
    return vmax(vmin(1 - slope * (z + slope), 1 / (far * far)), splat(0))


cdef inline vec vsqrt(vec x) noexcept nogil:
    cdef index lane
    for lane in range(LANES):
        lanes(&x)[lane] = sqrt(lanes(&x)[lane])
    return x


def normal_tails(z):
    """At each z: the log of the normal's mass below it, that log's derivative, and the variance of that mass."""
    cdef index n = np.size(z), v
    table = np.zeros((3, n + LANES))
    table[0, :n] = np.clip(np.ravel(z), -1e100, 1e100)
    cdef double[:, ::1] out = table
    cdef vec* first = <vec*> &out[0, 0]
    cdef vec* second = <vec*> &out[1, 0]
    with nogil:
        for v in range((n + LANES - 1) // LANES):
            second[v] = hazard(first[v])
            (<vec*> &out[2, 0])[v] = variance_below(first[v], second[v])
            first[v] = log_cdf(first[v])
    return table[:, :n].reshape(3, *np.shape(z))
