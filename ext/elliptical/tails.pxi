# Student's t is a normal whose precision is scaled by a gamma variable. An infinite `dof` gives the normal itself.

from libc.math cimport INFINITY, M_PI, lgamma, log, pow
from checks cimport index

cdef double MOST_DOF = 1000
cdef double DOF_RATE = 0.05  # of the gamma prior, of shape 2, on fitted degrees of freedom


def dof_rate():
    return DOF_RATE


cdef double log_constant(double dof, index d) noexcept nogil:
    """The log-density at the centre, for unit scale in d dimensions."""
    if dof == INFINITY:
        return -0.5 * d * log(2 * M_PI)
    return lgamma((dof + d) / 2) - lgamma(dof / 2) - 0.5 * d * log(dof * M_PI)


cdef double digamma_gap(double dof) noexcept nogil:
    """digamma(x) - log(x) at x = dof / 2."""
    cdef double x = dof / 2, total = 0, s
    if x < 10:  # the asymptotic series below is good to 1e-13 from there on
        while x < 10:
            total, x = total - 1 / x, x + 1
        total += log(2 * x / dof)
    s = 1 / (x * x)
    return total - 0.5 / x - s * (1 / 12.0 - s * (1 / 120.0 - s * (1 / 252.0 - s * (1 / 240.0 - s / 132.0))))


cdef double next_dof(double dof, index d, double count, double excess, bint prior, double least) noexcept nogil:
    """Solve for the degrees of freedom as Hasannasab and others do, which is quicker than EM's own equation."""
    cdef double level, target = excess + 2 * DOF_RATE * prior
    if not target > 0:
        return MOST_DOF
    for _ in range(2):  # Newton's method on the logarithms
        level = count * (digamma_gap(dof + d) - digamma_gap(dof)) + 2 * prior / dof
        dof = min(max(dof * pow(level / target, (dof + d) / (2 * dof + d)), least), MOST_DOF)
    return dof
