# The layers of a multilayer perceptron, forward and backward, on one block of rows.
# a[j * VECTORS + v] holds unit j for the v-th vector of rows.

from checks cimport index
from libc.math cimport M_LOG2E
from simd.blocks cimport TILE, VECTORS, lane_sum, splat, vec

cdef extern from "simd/vector.h" nogil:
    vec one_plus_exp2(vec t, double limit)

cdef enum:
    SATURATED = 58  # past this power of two a sigmoid is within 1e-17 of 0 or 1; TILE denominators multiply safely

cdef enum Finish:  # what becomes of an affine layer's outputs
    PLAIN
    SIGMOID
    SLOPE  # each is multiplied by the slope of a sigmoid, whose value is given


cdef inline vec sigmoid(vec x) noexcept nogil:
    return 1 / one_plus_exp2(-M_LOG2E * x, SATURATED)


cdef inline void invert(vec* x) noexcept nogil:
    """Replace TILE vectors by their reciprocals, with one division."""
    cdef vec low = x[0] * x[1], high = x[2] * x[TILE - 1] if TILE == 4 else x[2], whole = 1 / (low * high)
    low, high = whole * high, whole * low
    x[0], x[1] = low * x[1], low * x[0]
    if TILE == 4:
        x[2], x[TILE - 1] = high * x[TILE - 1], high * x[2]
    else:
        x[2] = high


cdef struct Matrix:
    # The strides let one set of weights serve as its transpose too.
    const double* weights
    index down, across
    const double* bias  # or NULL


cdef inline void affine_band(
    Matrix matrix, index first, index height, const vec* inputs, index count, index vectors, Finish finish,
    const vec* values, vec* out,
) noexcept nogil:
    cdef vec total[TILE][TILE]
    cdef const double* weights = matrix.weights + first * matrix.down
    cdef index group, i, j, u, at
    for group in range(vectors // TILE):
        for i in range(height):
            for u in range(TILE):
                total[i][u] = splat(matrix.bias[first + i]) if matrix.bias else splat(0)
        for j in range(count):
            for i in range(height):
                for u in range(TILE):
                    total[i][u] += weights[i * matrix.down + j * matrix.across] * inputs[j * VECTORS + group * TILE + u]
        for i in range(height):
            at = (first + i) * VECTORS + group * TILE
            for u in range(TILE):
                if finish == SLOPE:
                    total[i][u] *= values[at + u] - values[at + u] * values[at + u]
                out[at + u] = total[i][u]
    if finish == SIGMOID:
        for at in range(first, first + height):
            for u in range(vectors):
                out[at * VECTORS + u] = one_plus_exp2(-M_LOG2E * out[at * VECTORS + u], SATURATED)
            for group in range(vectors // TILE):
                invert(out + at * VECTORS + group * TILE)


cdef inline void affine(
    Matrix matrix, const vec* inputs, index count, index units, index vectors, Finish finish, const vec* values,
    vec* out,
) noexcept nogil:
    """out = finish(weights @ inputs + bias). Each band has a constant height, so that it stays in registers."""
    cdef index i = 0
    while i + TILE <= units:
        affine_band(matrix, i, TILE, inputs, count, vectors, finish, values, out)
        i += TILE
    if finish == PLAIN and i + 3 == units:
        affine_band(matrix, i, 3, inputs, count, vectors, finish, values, out)
        return
    while i + 2 <= units:
        affine_band(matrix, i, 2, inputs, count, vectors, finish, values, out)
        i += 2
    if i < units:
        affine_band(matrix, i, 1, inputs, count, vectors, finish, values, out)


cdef inline void outer_tile(
    const vec* deltas, index height, const vec* inputs, index width, index vectors, index count, double* out
) noexcept nogil:
    cdef vec total[TILE][TILE]
    cdef index i, j, v
    for i in range(height):
        for j in range(width):
            total[i][j] = splat(0)
    for v in range(vectors):
        for i in range(height):
            for j in range(width):
                total[i][j] += deltas[i * VECTORS + v] * inputs[j * VECTORS + v]
    for i in range(height):
        for j in range(width):
            out[i * count + j] += lane_sum(total[i][j])


cdef inline void outer_band(
    const vec* deltas, index height, const vec* inputs, index count, index vectors, double* out, double* bias
) noexcept nogil:
    cdef vec total[TILE]
    cdef index i, j = 0, v
    while j + TILE <= count:
        outer_tile(deltas, height, inputs + j * VECTORS, TILE, vectors, count, out + j)
        j += TILE
    if j + 2 <= count:
        outer_tile(deltas, height, inputs + j * VECTORS, 2, vectors, count, out + j)
        j += 2
    if j < count:
        outer_tile(deltas, height, inputs + j * VECTORS, 1, vectors, count, out + j)
    if bias:
        for i in range(height):
            total[i] = splat(0)
        for v in range(vectors):
            for i in range(height):
                total[i] += deltas[i * VECTORS + v]
        for i in range(height):
            bias[i] += lane_sum(total[i])


cdef inline void affine_gradient(
    const vec* deltas, index units, const vec* inputs, index count, index vectors, double* weights, double* bias
) noexcept nogil:
    """Add the gradients of an affine layer's weights and, unless it is NULL, its bias."""
    cdef index i = 0
    while i + TILE <= units:
        outer_band(deltas + i * VECTORS, TILE, inputs, count, vectors, weights + i * count, bias + i if bias else NULL)
        i += TILE
    if i + 3 == units:
        outer_band(deltas + i * VECTORS, 3, inputs, count, vectors, weights + i * count, bias + i if bias else NULL)
        return
    while i < units:
        outer_band(deltas + i * VECTORS, 1, inputs, count, vectors, weights + i * count, bias + i if bias else NULL)
        i += 1


cdef inline void axis_forward(
    const double* theta, index d, index per_axis, const vec* z, index vectors, vec* activations, vec* out
) noexcept nogil:
    """Add to `out` the units that each see one coordinate. theta is their slopes, biases and output weights."""
    cdef index units = d * per_axis, j, h, group, v
    cdef vec* values
    cdef double slope, bias, weight
    for j in range(d):
        for h in range(j * per_axis, (j + 1) * per_axis):
            slope, bias, weight = -M_LOG2E * theta[h], -M_LOG2E * theta[units + h], theta[2 * units + h]
            values = activations + h * VECTORS
            for v in range(vectors):
                values[v] = one_plus_exp2(slope * z[j * VECTORS + v] + bias, SATURATED)
            for group in range(vectors // TILE):
                invert(values + group * TILE)
                for v in range(group * TILE, (group + 1) * TILE):
                    out[v] += weight * values[v]


cdef inline void axis_backward(
    const double* theta, index d, index per_axis, const vec* z, index vectors, const vec* activations,
    const vec* delta, vec* z_deltas, double* gradient,
) noexcept nogil:
    cdef index units = d * per_axis, h, v, at
    cdef double weight, gain
    cdef vec by_slope, by_bias, by_weight, value, outer, inner
    for h in range(units):
        weight, at = theta[2 * units + h], h // per_axis * VECTORS
        gain = weight * theta[h]
        by_slope = by_bias = by_weight = splat(0)
        for v in range(vectors):
            value = activations[h * VECTORS + v]
            outer = delta[v] * value
            inner = outer - outer * value
            by_weight += outer
            by_bias += inner
            by_slope += inner * z[at + v]
            z_deltas[at + v] += gain * inner
        gradient[h] += weight * lane_sum(by_slope)
        gradient[units + h] += weight * lane_sum(by_bias)
        gradient[2 * units + h] += lane_sum(by_weight)
