# Arithmetic on a column's levels, with a vector of components at each.
# Takes TINY from lookup.pxi.

from checks cimport index
from simd.blocks cimport if_greater, splat, vec


cdef inline vec weighed(const double* weights, index step, const vec* values, index count) noexcept nogil:
    """Four sums at once, since each must wait for its last addition."""
    cdef vec first = splat(0), second = splat(0), third = splat(0), fourth = splat(0)
    cdef index i
    for i in range(0, count - 3, 4):
        first += weights[i * step] * values[i]
        second += weights[(i + 1) * step] * values[i + 1]
        third += weights[(i + 2) * step] * values[i + 2]
        fourth += weights[(i + 3) * step] * values[i + 3]
    for i in range(count - count % 4, count):
        first += weights[i * step] * values[i]
    return first + second + (third + fourth)


cdef inline vec reciprocal(vec x) noexcept nogil:
    return if_greater(x, splat(TINY), 1 / x, splat(0))


cdef inline void add_either(vec* first, vec* second, bint to_first) noexcept nogil:
    if to_first:
        first[0] += second[0]
    else:
        second[0] += first[0]


cdef inline vec multiplied(
    vec* out, const vec* values, const double* weights, index step, const vec* factors, index count
) noexcept nogil:
    """Write the three's products, and return their sum."""
    cdef vec even = splat(0), odd = splat(0), first, second
    cdef index i
    for i in range(count // 2):
        first = values[2 * i] * (weights[2 * i * step] * factors[2 * i])
        second = values[2 * i + 1] * (weights[(2 * i + 1) * step] * factors[2 * i + 1])
        out[2 * i], out[2 * i + 1], even, odd = first, second, even + first, odd + second
    if count % 2:
        out[count - 1] = first = values[count - 1] * (weights[(count - 1) * step] * factors[count - 1])
        even += first
    return even + odd
