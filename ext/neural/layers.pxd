# The layers of a multilayer perceptron, forward and backward, on one block of rows.
# a[j * VECTORS + v] holds unit j for the v-th vector of rows.

from checks cimport index
from simd.blocks cimport TILE, VECTORS, lane_sum, splat, vec, vexp_bounded, vmax, vmin

cdef enum:
    SATURATED = 40  # a sigmoid is within 1e-17 of 0 or 1 beyond this, and a product of TILE denominators stays finite


cdef inline vec sigmoid(vec x) noexcept nogil:
    return 1 / (1 + vexp_bounded(vmin(vmax(-x, splat(-SATURATED)), splat(SATURATED))))


cdef inline void sigmoids(vec* x) noexcept nogil:
    """Replace TILE vectors by their sigmoids. They share one division, and their exponentials overlap in time."""
    cdef vec denominators[TILE]
    cdef vec product = splat(1)
    cdef index u
    for u in range(TILE):
        denominators[u] = 1 + vexp_bounded(vmin(vmax(-x[u], splat(-SATURATED)), splat(SATURATED)))
    for u in range(TILE):
        x[u] = product
        product *= denominators[u]
    product = 1 / product
    for u in range(TILE - 1, -1, -1):
        x[u] *= product
        product *= denominators[u]


cdef inline void affine_tile(
    const double* weights, index down, index across, const double* bias, const vec* inputs, index count,
    index height, index vectors, vec* out,
) noexcept nogil:
    cdef vec total[TILE][TILE]
    cdef index group, i, j, u
    for group in range(vectors // TILE):
        for i in range(height):
            for u in range(TILE):
                total[i][u] = splat(bias[i]) if bias else splat(0)
        for j in range(count):
            for i in range(height):
                for u in range(TILE):
                    total[i][u] += weights[i * down + j * across] * inputs[j * VECTORS + group * TILE + u]
        for i in range(height):
            for u in range(TILE):
                out[i * VECTORS + group * TILE + u] = total[i][u]


cdef inline void affine(
    const double* weights, index down, index across, const double* bias, const vec* inputs, index count,
    index units, index vectors, vec* out,
) noexcept nogil:
    """out = weights @ inputs + bias. The strides `down` and `across` let it serve the transpose too."""
    cdef index i = 0
    while i + TILE <= units:
        affine_tile(
            weights + i * down, down, across, bias + i if bias else NULL, inputs, count, TILE, vectors,
            out + i * VECTORS,
        )
        i += TILE
    while i < units:
        affine_tile(
            weights + i * down, down, across, bias + i if bias else NULL, inputs, count, 1, vectors, out + i * VECTORS
        )
        i += 1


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
    const vec* deltas, index height, const vec* inputs, index count, index vectors, double* out
) noexcept nogil:
    cdef index j = 0
    while j + TILE <= count:
        outer_tile(deltas, height, inputs + j * VECTORS, TILE, vectors, count, out + j)
        j += TILE
    while j < count:
        outer_tile(deltas, height, inputs + j * VECTORS, 1, vectors, count, out + j)
        j += 1


cdef inline void affine_gradient(
    const vec* deltas, index units, const vec* inputs, index count, index vectors, double* weights, double* bias
) noexcept nogil:
    """Add the gradients of an affine layer's weights and, unless it is NULL, its bias."""
    cdef index i = 0, v
    cdef vec total
    while i + TILE <= units:
        outer_band(deltas + i * VECTORS, TILE, inputs, count, vectors, weights + i * count)
        i += TILE
    while i < units:
        outer_band(deltas + i * VECTORS, 1, inputs, count, vectors, weights + i * count)
        i += 1
    for i in range(units if bias else 0):
        total = splat(0)
        for v in range(vectors):
            total += deltas[i * VECTORS + v]
        bias[i] += lane_sum(total)


cdef inline void activate(vec* a, index units, index vectors) noexcept nogil:
    cdef index i, group
    for i in range(units):
        for group in range(vectors // TILE):
            sigmoids(a + i * VECTORS + group * TILE)


cdef inline void axis_forward(
    const double* theta, index d, index per_axis, const vec* z, index vectors, vec* activations, vec* out
) noexcept nogil:
    """Add to `out` the units that each see one coordinate. theta is their slopes, biases and output weights."""
    cdef index units = d * per_axis, j, h, group, u
    cdef vec values[TILE]
    cdef vec total[TILE]
    for group in range(vectors // TILE):
        for u in range(TILE):
            total[u] = out[group * TILE + u]
        for j in range(d):
            for h in range(j * per_axis, (j + 1) * per_axis):
                for u in range(TILE):
                    values[u] = theta[h] * z[j * VECTORS + group * TILE + u] + theta[units + h]
                sigmoids(values)
                for u in range(TILE):
                    activations[h * VECTORS + group * TILE + u] = values[u]
                    total[u] += theta[2 * units + h] * values[u]
        for u in range(TILE):
            out[group * TILE + u] = total[u]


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
