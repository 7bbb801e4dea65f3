# The two increasing maps of a real column: an edge's straight pieces, and a warp's asinh with straight ends.
# Takes Rising and count_below from encoding.pxi.

from libc.math cimport INFINITY, asinh, log, sqrt
from checks cimport index, require
from simd.blocks cimport (
    LANES, allocate, if_greater, lane_sum, lanes, release, splat, vec, vexp_bounded, vlog, vmax, vmin, width_of,
)
import numpy as np

cdef double LARGEST = 1e300
cdef double FAINT = 1e-9  # a node of so small a weight need not be moved by an edge, whose shifts are bounded

cdef struct Pieces:
    Rising x
    const double* z
    double low, high  # between these, where most cells lie, nothing moves
    index last  # the piece that was used last


cdef inline Pieces pieces_of(const double[::1] x, const double[::1] z) except *:
    require(x.shape[0] == z.shape[0] != 1, "no knots, or several of x and of z")
    cdef Pieces pieces = Pieces(rising(x), rising(z).values, 0, 0, 1)
    cdef index size = x.shape[0], i
    cdef double low, high
    for i in range(size + 1 if size else 0):
        low, high = x[i - 1] if i else -INFINITY, x[i] if i < size else INFINITY
        if x[max(i - 1, 0)] == z[max(i - 1, 0)] and x[min(i, size - 1)] == z[min(i, size - 1)]:
            if high - low > pieces.high - pieces.low:
                pieces.low, pieces.high = low, high
    return pieces


cdef inline bint is_moved(const Pieces* pieces, double cell) noexcept nogil:
    return (cell <= pieces.low) | (cell > pieces.high)


cdef inline double shift_at(Pieces* pieces, double cell) noexcept nogil:
    """What to add to a cell. Between the outermost knots, `last` is then the knot above it."""
    cdef const double* x = pieces.x.values
    cdef const double* z = pieces.z
    cdef index i = pieces.last, end = pieces.x.size - 1
    if not x[i - 1] < cell <= x[i]:
        if not x[0] < cell <= x[end]:
            return z[0] - x[0] if cell <= x[0] else z[end] - x[end]
        pieces.last = i = count_below(pieces.x, cell)
    cdef double below = z[i - 1] - x[i - 1], above = z[i] - x[i]
    return below if below == above else below + (above - below) * ((cell - x[i - 1]) / (x[i] - x[i - 1]))


def add_shifts(
    double[:, :] X not None, const index[:] columns not None, const double[::1] x not None,
    const double[::1] z not None, double[::1] log_jacobians=None,
):
    """Map some columns in place, by straight lines through the knots x and z and a slope of one beyond them."""
    cdef Pieces pieces = pieces_of(x, z)
    cdef index i, j, end = x.shape[0] - 1
    cdef bint has_jacobians = log_jacobians is not None
    require(end > 0 and (not has_jacobians or log_jacobians.shape[0] == X.shape[0]), "knots, and a sum for each row")
    for j in range(columns.shape[0]):
        if not 0 <= columns[j] < X.shape[1]:
            require(False, "columns below d")
    cdef double[::1] log_slopes = np.zeros(end + 1)
    cdef double cell
    with nogil:
        for i in range(1, end + 1 if has_jacobians else 0):
            log_slopes[i] = log((z[i] - z[i - 1]) / (x[i] - x[i - 1]))
        for j in range(columns.shape[0]):
            for i in range(X.shape[0]):
                cell = X[i, columns[j]]
                if not is_moved(&pieces, cell):
                    continue
                X[i, columns[j]] += shift_at(&pieces, cell)
                if has_jacobians and x[0] < cell <= x[end]:
                    log_jacobians[i] += log_slopes[pieces.last]


cdef inline bint is_bent(const double[:, :] shapes, index j) noexcept nogil:
    return shapes[0, j] != 0 or shapes[1, j] != 1 or shapes[2, j] != 0 or shapes[3, j] != 0


def bend(double[:, :] Y not None, const double[:, :] shapes not None, double[::1] log_jacobians not None):
    """Take each column's asinh in place, and add up the log-slopes. `shapes` has a `Warp`'s last four fields."""
    cdef index n = Y.shape[0], j, v, lane, count
    require(shapes.shape[0] == 4 and shapes.shape[1] == Y.shape[1] and log_jacobians.shape[0] == n, "a shape a column")
    cdef vec y = splat(0), u, curved, root = splat(1), z, log_slope
    with nogil:
        for j in range(Y.shape[1]):
            for v in range(width_of(n) if is_bent(shapes, j) else 0):
                count = min(<index> LANES, n - v * LANES)
                for lane in range(LANES):
                    lanes(&y)[lane] = Y[v * LANES + min(lane, count - 1), j]
                u = vmin(splat(LARGEST), vmax(splat(-LARGEST), (y - shapes[0, j]) / splat(shapes[1, j])))
                curved = vmin(vmax(u, splat(shapes[2, j])), splat(shapes[3, j]))  # which is never NaN
                root = 1 + curved * curved
                for lane in range(LANES):
                    lanes(&root)[lane] = sqrt(lanes(&root)[lane])
                z = vlog(vmax(curved, -curved) + root)
                z = if_greater(curved, splat(0), z, -z) + (u - curved) / root
                log_slope = if_greater(u, splat(-2 * LARGEST), vlog(root * shapes[1, j]), splat(0))
                for lane in range(count):
                    Y[v * LANES + lane, j] = lanes(&z)[lane]
                    log_jacobians[v * LANES + lane] -= lanes(&log_slope)[lane]


cdef struct Curve:
    Pieces back  # from an edge's z to its x
    double centre, width, first, last  # the last two are after the asinh
    bint is_bent


cdef inline double bent_mean(Curve* curve, vec* nodes, const vec* weights, index count, double exact) noexcept nogil:
    """Of a distribution with these nodes, which it changes, and this mean before the map."""
    cdef vec total = splat(0), curved, up, down
    cdef double mean = 0
    cdef index v, i
    for v in range(width_of(count) if curve.is_bent else 0):
        curved = vmin(vmax(nodes[v], splat(curve.first)), splat(curve.last))
        up = vexp_bounded(curved)
        down = 1 / up
        nodes[v] = curve.centre + 0.5 * curve.width * (up - down + (nodes[v] - curved) * (up + down))
        total += weights[v] * nodes[v]
    for i in range(count if curve.back.x.size else 0):
        if (<const double*> weights)[i] > FAINT and is_moved(&curve.back, lanes(nodes)[i]):
            mean += (<const double*> weights)[i] * shift_at(&curve.back, lanes(nodes)[i])
    return mean + (lane_sum(total) if curve.is_bent else exact)


def bent_means(
    const double[:] centres not None, const double[:] scales not None, const double[:] places not None,
    const double[:, ::1] standard not None, const double[::1] weights not None, const index[::1] columns not None,
    const double[:, :] shapes not None, tuple knots not None,
):
    """The means of symmetric distributions, each under the inverse of its column's `bend` and then of its edge.

    Each has its centre plus its scale times the `standard` nodes, which are read between two rows at its place.
    `knots` has x and z for each column.
    """
    cdef index n = centres.shape[0], d = len(knots), count = weights.shape[0], last = standard.shape[0] - 1, i, j, row
    require(n == scales.shape[0] == places.shape[0] == columns.shape[0], "a scale, a place and a column for each")
    require(shapes.shape[0] == 4 and shapes.shape[1] == d and standard.shape[1] == count and last > 0, "their shapes")
    for i in range(n):
        if not (0 <= columns[i] < d and 0 <= places[i] <= last):
            require(False, "columns below d, and places among the rows")
    cdef unsigned char[::1] memory = np.zeros((d + 1) * sizeof(Curve), np.uint8)
    cdef Curve* curves = <Curve*> &memory[0]
    for j, (x, z) in enumerate(knots):
        curves[j] = Curve(
            pieces_of(z, x), shapes[0, j], shapes[1, j], asinh(shapes[2, j]), asinh(shapes[3, j]), is_bent(shapes, j)
        )
    cdef double[::1] means = np.empty(n)
    cdef vec* nodes = allocate(2 * width_of(count))
    cdef vec* padded = nodes + width_of(count)
    cdef vec lone = splat(0)
    cdef double share, node
    lanes(&lone)[0] = 1
    with nogil:
        for j in range(width_of(count) * LANES):
            lanes(nodes)[j], lanes(padded)[j] = 0, weights[j] if j < count else 0
        for i in range(n):
            if not scales[i]:
                nodes[0] = splat(centres[i])
                means[i] = bent_mean(curves + columns[i], nodes, &lone, 1, centres[i])
                continue
            row = min(<index> places[i], last - 1)
            share = places[i] - row
            for j in range(count):
                node = standard[row, j] * (1 - share) + standard[row + 1, j] * share
                lanes(nodes)[j] = centres[i] + scales[i] * node
            for j in range(count, width_of(count) * LANES):
                lanes(nodes)[j] = 0
            means[i] = bent_mean(curves + columns[i], nodes, padded, count, centres[i])
    release(nodes)
    return np.asarray(means)
