# The training objective of a mixture of neural components, and the on-line ascent on it.
# Takes Network and Tape from network.pxi.

cimport cython
from libc.math cimport INFINITY, exp, fabs, log
from libc.string cimport memcpy, memset
from checks cimport index, per_row, require
from simd.blocks cimport (
    BLOCK, EXP_FLOOR, LANES, LOWEST, TILE, allocate, if_greater, lane_sum, load_values, release, splat, vec,
    vectors_for, vexp, vlog, vmax,
)
from simd.cells cimport load_rows
from simd.linear cimport add_scaled, rescale
import numpy as np

cdef double UNOWNED = 2e-9  # a responsibility below this share of the row's largest is not backpropagated
cdef double HEADROOM = 30  # a sum of exponentials is rescaled only for a term this far above its reference
cdef double WEIGHTLESS = -100  # and a node this far below it counts for nothing
cdef double MUCH = 0.4  # backpropagating this share of a block's rows anew costs as much as all of them from its tape
cdef index CACHED = 2 ** 20  # bytes of tape that are worth keeping


cdef double share_out(vec* lines, index K, index stride, index vectors) noexcept nogil:
    """Turn K lines of log-densities into shares of the weights in the next line. Returns the log-likelihood."""
    cdef vec peak, total, share, score = splat(0)
    cdef index k, v
    for v in range(vectors):
        peak, total = splat(LOWEST), splat(0)
        for k in range(K):
            peak = vmax(lines[k * stride + v], peak)
        for k in range(K):
            lines[k * stride + v] = vexp(lines[k * stride + v] - peak, EXP_FLOOR)
            total += lines[k * stride + v]
        total = vmax(total, splat(0.5))
        score += lines[K * stride + v] * (peak + vlog(total))
        total = lines[K * stride + v] / total
        for k in range(K):
            share = lines[k * stride + v]
            lines[k * stride + v] = if_greater(share, splat(UNOWNED), share, splat(0)) * total
    return lane_sum(score)


@cython.final
cdef class NetworkObjective:
    """The mean log-likelihood, less a Gaussian prior and the unit-integral penalty.

    A point is [K mixing coordinates, the network's point]. Call `move_to`, then `integrate` for each component,
    then `gather` on chunks of rows, then `conclude` on their sum; the middle two may run on several threads.
    """

    cdef Network network
    cdef const double[::1] precision
    cdef double rho
    cdef bint logistic
    cdef index size, sums_size, tapes
    cdef double[::1] point, log_weights, log_masses
    cdef double[:, ::1] mass_gradients

    def __cinit__(self, Network network not None, const double[::1] precision not None, double rho, bint logistic):
        """`precision` is the prior's, per row. With `logistic` a weight is proportional to a sigmoid, not to exp."""
        per_row(precision, network.size)
        self.network, self.precision, self.rho, self.logistic = network, precision, rho, logistic
        self.size, self.sums_size = network.count + network.size, 1 + network.count * (1 + network.raw_size)
        self.tapes = max(min(CACHED // (network.tape_size * <index> sizeof(vec)), network.count), 1)
        self.point, self.mass_gradients = np.zeros(self.size), np.zeros((network.count, network.raw_size))
        self.log_weights, self.log_masses = np.zeros((2, network.count))

    cdef void move(self) noexcept nogil:
        cdef index K = self.network.count, k
        cdef double peak = -INFINITY, total = 0, value
        self.network.move_to(&self.point[K])
        for k in range(K):
            value = self.point[k]
            self.log_weights[k] = min(value, 0.0) - log(1 + exp(-fabs(value))) if self.logistic else value
            peak = max(peak, self.log_weights[k])
        for k in range(K):
            total += exp(self.log_weights[k] - peak)
        for k in range(K):
            self.log_weights[k] -= peak + log(total)

    cdef void find_mass(self, index k, const double[:, :] nodes, const double* log_weights, Tape tape) noexcept nogil:
        """log Z and its gradient, in one pass: the sums are kept relative to the highest term so far."""
        cdef index first = 0, rows, vectors, i, v
        cdef double* raw = &self.mass_gradients[k, 0]
        cdef double* terms = <double*> tape.out
        cdef double peak = LOWEST, before, mass = 0
        cdef vec total
        self.mass_gradients[k, :] = 0
        while first < nodes.shape[0]:
            rows = min(<index> BLOCK, nodes.shape[0] - first)
            vectors, before = vectors_for(rows), peak
            load_rows(nodes, first, rows, tape.x)
            self.network.forward(k, tape.x, vectors, tape)
            for i in range(rows):
                terms[i] += log_weights[first + i]
            for i in range(rows, vectors * LANES):
                terms[i] = -INFINITY
            total = splat(LOWEST)
            for v in range(vectors):
                total = vmax(tape.out[v], total)
            for i in range(LANES):
                if (<double*> &total)[i] > peak + HEADROOM:
                    peak = (<double*> &total)[i]
            if peak > before:
                mass *= exp(before - peak)
                rescale(raw, self.network.raw_size, exp(before - peak))
            total = splat(0)
            for v in range(vectors):
                tape.weight[v] = vexp(tape.out[v] - peak, WEIGHTLESS)
                total += tape.weight[v]
            mass += lane_sum(total)
            self.network.backward(k, vectors, tape, raw)
            first += rows
        rescale(raw, self.network.raw_size, 1 / mass)
        self.log_masses[k] = peak + log(mass)

    cdef void add_sums(
        self, const double[:, :] X, const double* w, double[:, ::1] table, vec* room, double* sums
    ) noexcept nogil:
        """`table` is scratch, (K + 1, n rounded up to whole vectors), and `room` holds the tapes.

        A component that owns much of a block, and still has its tape, backpropagates it whole. Other rows are packed
        and run again.
        """
        cdef index K = self.network.count, n = X.shape[0], stride = table.shape[1] // LANES, first = 0, rows, k, v
        cdef index vectors, width = self.network.raw_size
        cdef vec* lines = <vec*> &table[0, 0]
        cdef vec* shares
        cdef vec owned, total
        cdef Tape tape
        load_values(w, n, 1, lines + K * stride)
        while first < n:
            rows = min(<index> BLOCK, n - first)
            vectors, shares = vectors_for(rows), lines + first // LANES
            load_rows(X, first, rows, room)
            for k in range(K):
                tape = self.network.tape_at(room + k % self.tapes * self.network.tape_size)
                self.network.forward(k, room, vectors, tape)
                for v in range(vectors):
                    shares[k * stride + v] = tape.out[v] + (self.log_weights[k] - self.log_masses[k])
            sums[0] += share_out(shares, K, stride, vectors)
            for k in range(K - self.tapes, K):
                tape = self.network.tape_at(room + k % self.tapes * self.network.tape_size)
                owned = total = splat(0)
                for v in range(vectors):
                    tape.weight[v] = shares[k * stride + v]
                    owned += if_greater(tape.weight[v], splat(0), splat(1), splat(0))
                    total += tape.weight[v]
                if lane_sum(owned) > MUCH * vectors * LANES:
                    self.network.backward(k, vectors, tape, sums + 1 + K + k * width)
                    sums[1 + k] += lane_sum(total)
                    memset(shares + k * stride, 0, vectors * sizeof(vec))
            first += rows
        for k in range(K):
            sums[1 + k] += self.network.gather(k, X, table[k, :n], self.network.tape_at(room), sums + 1 + K + k * width)

    cdef double finish(self, double* sums, double total, double* gradient) noexcept nogil:
        """The objective and its gradient, from the sums over rows of this total weight. Spoils the sums."""
        cdef index K = self.network.count, width = self.network.raw_size, k, i
        cdef double value, by_mass, mass
        memset(gradient, 0, self.size * sizeof(double))
        rescale(sums, self.sums_size, 1 / total)
        value = sums[0]
        for k in range(K):
            gradient[k] = sums[1 + k] - exp(self.log_weights[k])
            if self.logistic:
                gradient[k] /= 1 + exp(self.point[k])
            by_mass = -sums[1 + k]
            if self.rho:
                mass = exp(self.log_masses[k])
                value -= 0.5 * self.rho * (1 - mass) ** 2
                by_mass += self.rho * (1 - mass) * mass
            add_scaled(sums + 1 + K + k * width, by_mass, &self.mass_gradients[k, 0], width)
            self.network.chain(k, sums + 1 + K + k * width, sums[1 + k] + by_mass, gradient + K)
        for i in range(self.network.size):
            value -= 0.5 * self.precision[i] * self.point[K + i] ** 2
            gradient[K + i] -= self.precision[i] * self.point[K + i]
        return value

    def move_to(self, const double[::1] point not None):
        memcpy(&self.point[0], per_row(point, self.size), self.size * sizeof(double))
        self.move()

    def integrate(self, index k, const double[:, :] nodes not None, const double[::1] log_weights not None):
        require(0 <= k < self.network.count and nodes.shape[1] == self.network.d, "nodes of one component")
        cdef const double* weights = per_row(log_weights, nodes.shape[0])
        cdef Tape tape
        with nogil:
            self.network.reserve(&tape)
            self.find_mass(k, nodes, weights, tape)
            release(tape.x)

    def gather(self, const double[:, :] X not None, const double[::1] w=None):
        require(X.shape[1] == self.network.d, "one column for each dimension")
        cdef const double* weights = per_row(w, X.shape[0])
        cdef double[:, ::1] table = np.empty((self.network.count + 1, vectors_for(X.shape[0] + 1) * LANES))
        sums = np.zeros(self.sums_size)
        cdef double[::1] flat = sums
        cdef vec* room = allocate(self.tapes * self.network.tape_size)
        with nogil:
            self.add_sums(X, weights, table, room, &flat[0])
            release(room)
        return sums

    def conclude(self, double[::1] sums not None, double total):
        """(value, gradient)."""
        per_row(sums, self.sums_size)
        gradient = np.empty(self.size)
        cdef double[::1] flat = gradient
        return self.finish(&sums[0], total, &flat[0]), gradient

    def ascend(
        self, const double[::1] rates not None, const double[:, :] X not None, const double[:, :] nodes not None,
        const double[::1] log_weights not None, const index[::1] edges not None,
    ):
        """One gradient step for each row in turn; returns the new point. Component k's nodes start at edges[k]."""
        cdef index K = self.network.count, row, k, i
        per_row(rates, self.size)
        per_row(log_weights, nodes.shape[0])
        require(X.shape[1] == nodes.shape[1] == self.network.d, "one column for each dimension")
        require(edges.shape[0] == K + 1 and edges[0] == 0 and edges[K] == nodes.shape[0], "nodes for each component")
        require(np.diff(edges).min() > 0, "nodes for each component")
        cdef double[:, ::1] table = np.empty((K + 1, TILE * LANES))
        cdef double[::1] sums = np.empty(self.sums_size), gradient = np.empty(self.size)
        cdef Tape tape = self.network.tape_at(allocate(self.tapes * self.network.tape_size))
        with nogil:
            for row in range(X.shape[0]):
                for k in range(K):
                    self.find_mass(k, nodes[edges[k]:edges[k + 1]], &log_weights[edges[k]], tape)
                sums[:] = 0
                self.add_sums(X[row:row + 1], NULL, table, tape.x, &sums[0])
                self.finish(&sums[0], 1, &gradient[0])
                for i in range(self.size):
                    self.point[i] += rates[i] * gradient[i]
                self.move()
            release(tape.x)
        return np.array(self.point)
