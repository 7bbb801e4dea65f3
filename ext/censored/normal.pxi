# The standard normal's density, distribution function and quantiles, in vector lanes.

from libc.math cimport erfc, exp, log, sqrt
from checks cimport index
from simd.blocks cimport EXP_FLOOR, LANES, if_greater, lanes, splat, vec, vexp, vlog, vmax, vmin
import numpy as np

cdef extern from *:
    const double LOG_ROOT "0.91893853320467274"  # of 2 pi
    const double PIVOT "4.0"  # the limit that the polynomial's argument maps to zero

cdef enum:
    TERMS = 20  # of a polynomial, for a relative error near 1e-14 in Mills's ratio

cdef double LEAST_MASS = 1e-30  # below which there are no quantiles
cdef double[TERMS] MILLS, QUANTILES


cdef double slow_mills(double a) noexcept:
    """Mills's ratio. Laplace's continued fraction takes over before the density underflows."""
    cdef double fraction = a
    if a < PIVOT:
        return erfc(a / sqrt(2)) / 2 * exp(a * a / 2 + LOG_ROOT)
    for k in range(200, 0, -1):
        fraction = a + k / fraction
    return 1 / fraction


def fitted(x, y):
    """The coefficients with which `rational` takes x to y."""
    return np.polyfit((x - PIVOT) / (x + PIVOT), (x + PIVOT) * y, TERMS - 1, rcond=1e-16)


def mills_coefficients():
    t = np.cos(np.pi * (np.arange(TERMS) + 0.5) / <int> TERMS)  # Chebyshev's points
    limits = PIVOT * (1 + t) / (1 - t)
    return fitted(limits, [slow_mills(a) for a in limits])


def quantile_coefficients():
    """A limit is smooth in sqrt(-2 log mass), and nearly equal to it."""
    limits = 12 * np.sin(np.linspace(0, np.pi / 2, 5 * TERMS)) ** 3  # 12 is past the quantile of LEAST_MASS
    return fitted(np.sqrt([a * a + 2 * (LOG_ROOT - log(slow_mills(a))) for a in limits]), limits)


MILLS = mills_coefficients()
QUANTILES = quantile_coefficients()


cdef inline vec rational(const double* coefficients, vec x) noexcept nogil:
    """A polynomial in (x - PIVOT) / (x + PIVOT), over x + PIVOT."""
    cdef vec scale = 1 / (x + PIVOT), t = (x - PIVOT) * scale, square = t * t
    cdef vec odd = splat(coefficients[0]), even = splat(coefficients[1])
    cdef index i
    for i in range(2, TERMS, 2):
        odd, even = odd * square + coefficients[i], even * square + coefficients[i + 1]
    return (odd * t + even) * scale


cdef inline vec mills(vec a) noexcept nogil:
    """The mass beyond a >= 0, over the density at a."""
    return rational(MILLS, a)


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


cdef inline vec quantile(vec mass) noexcept nogil:
    cdef vec limit = rational(QUANTILES, vsqrt(-2 * vlog(vmax(vmin(mass, 1 - mass), splat(LEAST_MASS)))))
    return if_greater(mass, splat(0.5), limit, -limit)
