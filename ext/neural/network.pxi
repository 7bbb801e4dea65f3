# Neural components: phi(x) = amplitude * sigmoid(net(z)) * envelope(z),
# where z = (I + mix) whitener (x - centre) - shift.
#
# The net is a bias, plus a perceptron with any number of hidden layers, plus units that each see one axis.
# They see z plus d further outputs of the perceptron, which can so bend the axes along a curved group.
# Its weights are theta = origin + reach[0] * common + reach[1] * shape, laid out as
#   bias, log-amplitude of the axis units, their slopes, biases and output weights;
#   for each hidden layer: its weights, biases and log-amplitude; the weights of the outputs.
# A point is [log amplitudes, shifts, mixes, shapes, common].

cimport cython
from libc.math cimport INFINITY, M_LOG2E, exp
from libc.string cimport memcpy, memset
from checks cimport index, per_row, require
from mixframe._ext.base cimport Density
from simd.blocks cimport (
    BLOCK, LANES, VECTORS, allocate, if_greater, lane_sum, release, splat, vec, vectors_for, vlog, vmax, vmin,
)
from simd.cells cimport load_rows
from simd.linear cimport add_scaled, dot, rescale
from neural.layers cimport (
    PLAIN, SATURATED, SIGMOID, SLOPE, Matrix, affine, affine_gradient, axis_backward, axis_forward, one_plus_exp2,
    sigmoid,
)
import numpy as np

cdef double ENVELOPE_DOF = 4
cdef double ENVELOPE_WIDTH = 10  # the envelope's curvature at its peak is that of a normal with this variance


cdef struct Layer:
    index inputs, units
    index weights  # where they start in theta
    index amplitude  # where the log-amplitude of its inputs is, or 0 for z


cdef struct Tape:
    # One block's activations, and room for its deltas.
    vec* x
    vec* centred
    vec* z
    vec* axis
    vec* hidden
    vec* net  # and after it the d bent axes
    vec* slopes  # the deltas of those
    vec* stretch  # 1 + |z|^2 / the envelope's scale
    vec* out
    vec* weight
    vec* deltas


@cython.final
cdef class Network:
    """K neural components. With a box, (2, d), phi is zero outside it and there is no envelope."""

    cdef readonly index count, d, size, theta_size
    cdef index per_axis, depth, hidden_units, widest, raw_size, tape_size
    cdef bint boxed
    cdef const double[:, ::1] centres, origin, reach, box
    cdef const double[:, :, ::1] whiteners
    cdef double[::1] log_amplitudes
    cdef double[:, ::1] theta, unmix, offsets
    cdef Layer* layers  # the hidden layers, then the output

    def __cinit__(self, index per_axis, hidden, centres, whiteners, origin, reach, box, const double[::1] point):
        self.centres, self.whiteners, self.origin, self.reach, self.box = centres, whiteners, origin, reach, box
        self.count, self.d = np.shape(centres)
        self.per_axis, self.depth, self.boxed = per_axis, len(hidden), box is not None
        require(self.count > 0 and self.d > 0 and per_axis >= 0 and min(hidden, default=1) > 0, "positive sizes")
        self.hidden_units, self.widest = sum(hidden), max(self.d, max(hidden, default=1))
        self.layers = <Layer*> allocate((self.depth + 1) * sizeof(Layer) // sizeof(vec) + 1)
        cdef index at = 2 + 3 * self.d * per_axis, inputs = self.d, amplitude = 0, level, units
        for level in range(self.depth):
            units = hidden[level]
            self.layers[level] = Layer(inputs, units, at, amplitude)
            amplitude = at + units * (inputs + 1)
            at, inputs = amplitude + 1, units
        self.layers[self.depth] = Layer(inputs if self.depth else 0, 1 + self.d if per_axis else 1, at, amplitude)
        cdef index K = self.count, d = self.d
        cdef index P = at + self.layers[self.depth].inputs * self.layers[self.depth].units
        self.theta_size, self.raw_size, self.size = P, d + d * d + P, K * (1 + d + d * d + P) + P
        self.tape_size = VECTORS * (d * (5 + per_axis) + self.hidden_units + 5 + 2 * self.widest)
        require(
            np.shape(whiteners) == (K, d, d) and np.shape(origin) == (K, P) and np.shape(reach) == (2, P)
            and (box is None or np.shape(box) == (2, d)) and point is not None,
            "arrays that match the layers",
        )
        self.log_amplitudes, self.theta = np.empty(K), np.empty((K, P))
        self.unmix, self.offsets = np.empty((K, d * d)), np.empty((K, d))
        self.move_to(per_row(point, self.size))

    def __dealloc__(self):
        release(<vec*> self.layers)

    cdef void move_to(self, const double* point) noexcept nogil:
        cdef index K = self.count, d = self.d, P = self.theta_size, k, i, j, level
        cdef const double* mixes = point + K * (1 + d)
        cdef const double* shapes = mixes + K * d * d
        cdef double* theta
        cdef Layer layer
        for k in range(K):
            self.log_amplitudes[k] = point[k]
            memcpy(&self.unmix[k, 0], &self.whiteners[k, 0, 0], d * d * sizeof(double))
            for i in range(d):
                self.offsets[k, i] = -point[K + k * d + i]
                for j in range(d):
                    add_scaled(&self.unmix[k, i * d], mixes[(k * d + i) * d + j], &self.whiteners[k, j, 0], d)
            theta = &self.theta[k, 0]
            for i in range(P):
                theta[i] = self.origin[k, i] + self.reach[0, i] * shapes[K * P + i]
                theta[i] += self.reach[1, i] * shapes[k * P + i]
            # A layer's amplitude is folded into the weights that read it.
            rescale(theta + 2 + 2 * d * self.per_axis, d * self.per_axis, exp(theta[1]))
            for level in range(1, self.depth + 1):
                layer = self.layers[level]
                rescale(theta + layer.weights, layer.units * layer.inputs, exp(theta[layer.amplitude]))

    cdef void chain(self, index k, double* raw, double total, double* gradient) noexcept nogil:
        """Add to a point's gradient what `backward` gathered in `raw` for rows of this total weight. Spoils raw."""
        cdef index K = self.count, d = self.d, P = self.theta_size, i, j, level, at, length
        cdef double* mixes = gradient + K * (1 + d)
        cdef double* shapes = mixes + K * d * d
        cdef double* by_theta = raw + d + d * d
        cdef double* theta = &self.theta[k, 0]
        gradient[k] += total
        for i in range(d):
            gradient[K + k * d + i] -= raw[i]
            for j in range(d):
                mixes[(k * d + i) * d + j] += dot(raw + d + i * d, &self.whiteners[k, j, 0], d)
        for level in range(self.depth + 1):
            i, at, length = 1, 2 + 2 * d * self.per_axis, d * self.per_axis
            if level:
                i, at = self.layers[level].amplitude, self.layers[level].weights
                length = self.layers[level].units * self.layers[level].inputs
            by_theta[i] = dot(by_theta + at, theta + at, length)
            rescale(by_theta + at, length, exp(theta[i]))
        for i in range(P):
            shapes[K * P + i] += self.reach[0, i] * by_theta[i]
            shapes[k * P + i] += self.reach[1, i] * by_theta[i]

    cdef int reserve(self, Tape* tape) except -1 nogil:
        """Make room for one block. Release its `x`."""
        tape[0] = self.tape_at(allocate(self.tape_size))
        return 0

    cdef Tape tape_at(self, vec* room) noexcept nogil:
        cdef index d = self.d
        cdef Tape tape
        tape.x = room
        tape.centred = tape.x + VECTORS * d
        tape.z = tape.centred + VECTORS * d
        tape.axis = tape.z + VECTORS * d
        tape.hidden = tape.axis + VECTORS * d * self.per_axis
        tape.net = tape.hidden + VECTORS * self.hidden_units
        tape.slopes = tape.net + VECTORS * (1 + d)
        tape.stretch = tape.slopes + VECTORS * (1 + d)
        tape.out = tape.stretch + VECTORS
        tape.weight = tape.out + VECTORS
        tape.deltas = tape.weight + VECTORS
        return tape

    cdef void activate(self, index k, const vec* x, index vectors, Tape tape) noexcept nogil:
        """Run the net, and leave on the tape all that `backward` reads."""
        cdef index d = self.d, j, v, level
        cdef const double* theta = &self.theta[k, 0]
        cdef double narrowness = 0 if self.boxed else 1 / (ENVELOPE_WIDTH * (ENVELOPE_DOF + d))
        cdef vec* inputs = tape.z
        cdef vec* outputs = tape.hidden
        cdef vec value, far = splat(1e150)  # whose square is finite
        cdef Layer layer
        cdef Matrix matrix
        for j in range(d):
            for v in range(vectors):
                tape.centred[j * VECTORS + v] = x[v * d + j] - self.centres[k, j]
        affine(Matrix(&self.unmix[k, 0], d, 1, &self.offsets[k, 0]), tape.centred, d, d, vectors, PLAIN, NULL, tape.z)
        for v in range(vectors):
            tape.stretch[v] = splat(1)
        for j in range(d):
            for v in range(vectors):
                tape.z[j * VECTORS + v] = value = vmin(vmax(tape.z[j * VECTORS + v], -far), far)
                tape.stretch[v] += narrowness * value * value
        for level in range(self.depth):
            layer = self.layers[level]
            matrix = Matrix(theta + layer.weights, layer.inputs, 1, theta + layer.weights + layer.units * layer.inputs)
            affine(matrix, inputs, layer.inputs, layer.units, vectors, SIGMOID, NULL, outputs)
            inputs, outputs = outputs, outputs + layer.units * VECTORS
        layer = self.layers[self.depth]
        matrix = Matrix(theta + layer.weights, layer.inputs, 1, NULL)
        affine(matrix, inputs, layer.inputs, layer.units, vectors, PLAIN, NULL, tape.net)
        for v in range(vectors):
            tape.net[v] += theta[0]
        for j in range(layer.units - 1):
            for v in range(vectors):
                tape.net[(1 + j) * VECTORS + v] += tape.z[j * VECTORS + v]
        axis_forward(theta + 2, d, self.per_axis, tape.net + VECTORS, vectors, tape.axis, tape.net)

    cdef void forward(self, index k, const vec* x, index vectors, Tape tape) noexcept nogil:
        """Write log phi to tape.out. Short loops let the processor overlap their long chains of steps."""
        cdef index d = self.d, j, v
        cdef double amplitude = self.log_amplitudes[k], power = 0.5 * (ENVELOPE_DOF + d)
        cdef vec value, nothing = splat(-INFINITY)
        self.activate(k, x, vectors, tape)
        for v in range(vectors):
            tape.out[v] = one_plus_exp2(M_LOG2E * vmin(tape.net[v], -tape.net[v]), SATURATED)
        for v in range(vectors):
            tape.out[v] = vmin(tape.net[v], splat(0)) - vlog(tape.out[v])
        for v in range(vectors):
            tape.out[v] += amplitude - power * vlog(tape.stretch[v])
        for j in range(d if self.boxed else 0):
            for v in range(vectors):
                value = if_greater(splat(self.box[0, j]), x[v * d + j], nothing, tape.out[v])
                tape.out[v] = if_greater(x[v * d + j], splat(self.box[1, j]), nothing, value)

    cdef void backward(self, index k, index vectors, Tape tape, double* raw) noexcept nogil:
        """After `activate`, add the gradient of sum(tape.weight * log phi) to raw: by offsets, unmix and theta."""
        cdef index d = self.d, j, v, level
        cdef const double* theta = &self.theta[k, 0]
        cdef double* by_theta = raw + d + d * d
        cdef vec* deltas = tape.slopes
        cdef vec* spare = tape.deltas
        cdef vec* inputs = tape.hidden + self.hidden_units * VECTORS
        cdef vec value
        cdef Layer layer
        cdef Matrix matrix
        cdef vec* by_axes = tape.slopes + VECTORS
        cdef double* by_bias = NULL
        for v in range(vectors):
            deltas[v] = tape.weight[v] * sigmoid(-tape.net[v])
        affine_gradient(deltas, 1, NULL, 0, vectors, NULL, by_theta)
        memset(by_axes, 0, d * VECTORS * sizeof(vec))
        axis_backward(
            theta + 2, d, self.per_axis, tape.net + VECTORS, vectors, tape.axis, deltas, by_axes, by_theta + 2
        )
        for level in range(self.depth, -1, -1):
            layer = self.layers[level]
            inputs = inputs - layer.inputs * VECTORS if level else tape.z
            if level < self.depth:
                by_bias = by_theta + layer.weights + layer.units * layer.inputs
            affine_gradient(deltas, layer.units, inputs, layer.inputs, vectors, by_theta + layer.weights, by_bias)
            matrix = Matrix(theta + layer.weights, 1, layer.inputs, NULL)
            if level:
                affine(matrix, deltas, layer.units, layer.inputs, vectors, SLOPE, inputs, spare)
            else:
                affine(matrix, deltas, layer.units, layer.inputs, vectors, PLAIN, NULL, spare)
            deltas, spare = spare, tape.deltas + (self.widest * VECTORS if spare == tape.deltas else 0)
        for v in range(vectors):
            tape.stretch[v] = splat(0) if self.boxed else tape.weight[v] / (ENVELOPE_WIDTH * tape.stretch[v])
        for j in range(d):
            for v in range(vectors):
                value = deltas[j * VECTORS + v] if self.depth else splat(0)
                by_axes[j * VECTORS + v] += value - tape.stretch[v] * tape.z[j * VECTORS + v]
        affine_gradient(by_axes, d, tape.centred, d, vectors, raw + d, raw)

    cdef void fill(self, const double[:, :] X, Tape tape, double[:, ::1] out) noexcept nogil:
        cdef index first = 0, rows, k, i
        while first < X.shape[0]:
            rows = min(<index> BLOCK, X.shape[0] - first)
            load_rows(X, first, rows, tape.x)
            for k in range(self.count):
                self.forward(k, tape.x, vectors_for(rows), tape)
                for i in range(rows):
                    out[first + i, k] = (<double*> tape.out)[i]
            first += rows

    cdef double gather(self, index k, const double[:, :] X, const double[:] r, Tape tape, double* raw) noexcept nogil:
        """Backpropagate the rows whose weight r is not zero, packed into full blocks. Returns their total weight."""
        cdef index owned[2 * BLOCK]
        cdef index d = self.d, n = X.shape[0], kept = 0, seen = 0, rows, vectors, stop, i, j, v
        cdef double* x = <double*> tape.x
        cdef double* weights = <double*> tape.weight
        cdef vec total = splat(0)
        while seen < n or kept:
            while seen < n and kept < BLOCK:
                stop = min(seen + BLOCK, n)
                for i in range(seen, stop):  # with no branch, which would be a toss of a coin
                    owned[kept] = i
                    kept += r[i] != 0
                seen = stop
            rows = min(<index> BLOCK, kept)
            vectors = vectors_for(rows)
            for i in range(rows, vectors * LANES):
                owned[i], weights[i] = owned[0], 0
            for i in range(rows):
                weights[i] = r[owned[i]]
            for v in range(vectors):
                total += tape.weight[v]
                for j in range(d):
                    for i in range(LANES):
                        x[(v * d + j) * LANES + i] = X[owned[v * LANES + i], j]
            self.activate(k, tape.x, vectors, tape)
            self.backward(k, vectors, tape, raw)
            kept -= rows
            memcpy(owned, owned + BLOCK, kept * sizeof(index))
        return lane_sum(total)

    def log_density(self, const double[:, :] X not None):
        """log phi of each component at each row, (n, K)."""
        require(X.shape[1] == self.d, "one column for each dimension")
        table = np.empty((X.shape[0], self.count))
        cdef double[:, ::1] out = table
        cdef Tape tape
        with nogil:
            self.reserve(&tape)
            self.fill(X, tape, out)
            release(tape.x)
        return table

    def pullback(self, const double[:, :] X not None, const double[:, :] R not None):
        """The gradient of sum(R * log_density(X)) in the point."""
        require(X.shape[1] == self.d and R.shape[0] == X.shape[0] and R.shape[1] == self.count, "R of shape (n, K)")
        result = np.zeros(self.size)
        cdef double[::1] gradient = result
        cdef double[:, ::1] raw = np.zeros((self.count, self.raw_size))
        cdef Tape tape
        cdef index k
        with nogil:
            self.reserve(&tape)
            for k in range(self.count):
                self.chain(k, &raw[k, 0], self.gather(k, X, R[:, k], tape, &raw[k, 0]), &gradient[0])
            release(tape.x)
        return result


@cython.final
cdef class NetworkDensity(Density):
    """One component, for chains to call without Python. Each thread needs its own."""

    cdef Network network
    cdef index k
    cdef Tape tape

    def __cinit__(self, Network network not None, index k):
        require(0 <= k < network.count, "a component below K")
        self.network, self.k, self.d = network, k, network.d
        network.reserve(&self.tape)

    def __dealloc__(self):
        release(self.tape.x)

    cdef int evaluate_transposed(
        self, const double* x, index vectors, index width, double* X, double* out
    ) except -1 nogil:
        cdef index first = 0, count
        if width != LANES:
            raise ValueError("The compiled kernel needs a network of its own CPU variant.")
        while first < vectors:
            count = min(<index> VECTORS, vectors - first)
            self.network.forward(self.k, <const vec*> x + first * self.d, count, self.tape)
            memcpy(out + first * LANES, self.tape.out, count * sizeof(vec))
            first += count
        return 0
