# Scores and expected moments of the rows that have a censored cell, under Gaussian components.
# Takes CensoredRows from patterns.pxi, and the batches and solve_orthant from orthants.pxi.

cimport cython
from libc.math cimport INFINITY, log, sqrt
from libc.stdint cimport uint8_t
from checks cimport index, per_row, require
from simd.blocks cimport (
    EXP_FLOOR, LANES, LOWEST, allocate, lane_sum, lanes, release, splat, vec, vexp, vlog, vmax, vmin,
)
import numpy as np

cdef double LEAST_PIVOT = 1e-15  # of a variance: what rounding may leave of it, given the other cells
cdef double FARTHEST = 1e50  # deviations; squares of what follows from it stay finite


@cython.final
cdef class CensoredPass:
    """One pass of one thread over the rows that have a censored cell. It leaves the plain rows to the caller.

    `covariances` is (K, d, d), or (K, d) if they are diagonal. Sums are laid out as those of `Ellipses`.
    """

    cdef CensoredRows rows
    cdef const double[:, ::1] means
    cdef const double[:, :, ::1] covariances
    cdef index count, d, area
    cdef bint diagonal
    cdef const double[:, :] deviations, logarithms  # of diagonal covariances
    # Of the present pattern, whose `columns` are the exact ones, then the m censored ones, then the missing ones:
    cdef index exact, m
    cdef index[::1] columns
    cdef double[:, :, ::1] factors  # Cholesky's columns for the exact cells; then the others' covariance given those
    cdef double[:, :, ::1] slopes  # (K, d, m): the covariance, given the exact cells, with each standardised limit
    cdef double[:, ::1] correlations, scales
    cdef double[::1] constants, curvature
    # Of the present batch:
    cdef const index* members
    cdef index size, vectors, position, group, stride
    cdef vec* x
    cdef vec* table  # a line for each component: its log-densities, and then its responsibilities
    cdef vec* own  # for each component: d lines of expected offsets from its mean, and the Hessian or its diagonal
    cdef vec* room

    def __cinit__(self, CensoredRows rows not None, means, covariances):
        self.rows, self.means = rows, np.ascontiguousarray(means, float)
        self.diagonal = np.ndim(covariances) == 2
        cdef index K = len(means), d = rows.d, m = 0 if self.diagonal else rows.most, width = 1 if self.diagonal else d
        self.covariances = np.ascontiguousarray(np.atleast_3d(covariances), float)
        require(np.shape(means) == (K, d) and np.shape(self.covariances) == (K, d, width), "a covariance for each mean")
        self.count, self.d, self.area = K, d, d * width
        self.stride = d * BATCH + (rows.most * BATCH if self.diagonal else pair(m, 0))
        self.columns, self.factors, self.slopes = np.empty(d, np.intp), np.empty((K, d, width)), np.empty((K, d, m))
        self.correlations, self.scales = np.empty((K, m * m)), np.empty((K, d))
        self.constants, self.curvature = np.empty(K), np.empty(m * m + m)
        if self.diagonal:
            self.deviations = np.sqrt(covariances, dtype=float)
            self.logarithms = np.log(self.deviations)
        self.x = allocate((2 * d + K + m + 3) * BATCH + K * self.stride + orthant_room(m))
        self.table = self.x + d * BATCH
        self.own = self.table + K * BATCH
        self.room = self.own + K * self.stride
        self.position = rows.ends[0]

    def __dealloc__(self):
        release(self.x)

    cdef bint advance(self) noexcept nogil:
        """Load the next batch, if there is one."""
        cdef index k, i, row
        if self.position == self.rows.order.shape[0]:
            return False
        self.members = &self.rows.order[self.position]
        if self.position == self.rows.ends[self.group]:
            self.group += 1
            self.arrange(&self.rows.codes[self.members[0], 0])
            for k in range(self.count):
                self.factorise(k, &self.rows.codes[self.members[0], 0])
        self.size = min(<index> ROWS, self.rows.ends[self.group] - self.position)
        self.vectors, self.position = (self.size + LANES - 1) // LANES, self.position + self.size
        cdef index step = self.rows.X.strides[0]
        cdef const char* start
        cdef const double* cell
        for i in range(self.exact + self.m):
            start = <const char*> &self.rows.X[0, self.rows.values[self.columns[i]]]
            for row in range(self.vectors * LANES):
                cell = <const double*> (start + self.members[min(row, self.size - 1)] * step)
                lanes(self.x)[i * ROWS + row] = cell[0]
        return True

    cdef void arrange(self, const uint8_t* code) noexcept nogil:
        cdef index j, exact = 0, censored, missing = self.d
        for j in range(self.d):
            if code[j] == EXACT:
                self.columns[exact], exact = j, exact + 1
        censored = exact
        for j in range(self.d):
            if code[j] == MISSING:
                missing -= 1
                self.columns[missing] = j
            elif code[j] != EXACT:
                self.columns[censored], censored = j, censored + 1
        self.exact, self.m = exact, censored - exact

    cdef void factorise(self, index k, const uint8_t* code) noexcept nogil:
        """Condition component k on the pattern's exact cells."""
        cdef index d = self.d, e = self.exact, m = self.m, i, j, p
        cdef double* L = &self.factors[k, 0, 0]
        cdef double* scales = &self.scales[k, 0]
        cdef double value
        self.constants[k] = -e * LOG_ROOT
        if self.diagonal:
            for i in range(e + m):
                scales[i] = (-1 if code[self.columns[i]] == ABOVE else 1) / self.deviations[k, self.columns[i]]
                self.constants[k] -= self.logarithms[k, self.columns[i]] if i < e else 0
            return
        for i in range(d):
            for j in range(i + 1):
                value = self.covariances[k, self.columns[i], self.columns[j]]
                L[i * d + j] = value
                for p in range(min(j, e)):
                    L[i * d + j] -= L[i * d + p] * L[j * d + p]
                if j < min(i, e):
                    L[i * d + j] *= scales[j]
            L[i * d + i] = max(L[i * d + i], LEAST_PIVOT * value)
            scales[i] = (-1 if code[self.columns[i]] == ABOVE else 1) / sqrt(L[i * d + i])
            if i < e:
                self.constants[k] += log(scales[i])
        for i in range(e, d):
            for j in range(m):
                self.slopes[k, i, j] = value = L[max(i, e + j) * d + min(i, e + j)] * scales[e + j]
                if i < e + m:
                    self.correlations[k, (i - e) * m + j] = 1 if i == e + j else correlation(value * scales[i])

    cdef void evaluate(self, index k, bint moments) noexcept nogil:
        """Write component k's line of the table and, for `moments`, its `own` lines."""
        if self.diagonal:
            self.evaluate_diagonal(k, moments)
        else:
            self.evaluate_dense(k, moments)

    cdef void evaluate_diagonal(self, index k, bint moments) noexcept nogil:
        cdef index e = self.exact, n = self.vectors, i, v
        cdef vec* offsets = self.own + k * self.stride
        cdef vec* line = self.table + k * BATCH
        cdef vec* gradient = self.room + 2 * BATCH if moments else NULL
        cdef Orthant o = Orthant(1, n, NULL, self.room, self.room + BATCH, gradient, NULL)
        cdef double mean, scale
        for v in range(n):
            line[v] = splat(self.constants[k])
        for i in range(e + self.m):
            mean, scale = self.means[k, self.columns[i]], self.scales[k, i]
            for v in range(n):
                offsets[i * BATCH + v] = self.x[i * BATCH + v] - mean
                o.h[v] = bounded(offsets[i * BATCH + v] * scale)
            if i >= e:
                o.hessian = offsets + (self.d + i - e) * BATCH
                truncate(&o)
            for v in range(n):
                line[v] += o.log_p[v] if i >= e else -0.5 * o.h[v] * o.h[v]
                if moments and i >= e:
                    offsets[i * BATCH + v] = o.gradient[v] * (-1 / scale)

    cdef void evaluate_dense(self, index k, bint moments) noexcept nogil:
        cdef index d = self.d, e = self.exact, m = self.m, n = self.vectors, i, j, v
        cdef const double* L = &self.factors[k, 0, 0]
        cdef vec* offsets = self.own + k * self.stride
        cdef vec* line = self.table + k * BATCH
        cdef vec* z = self.room  # the exact cells whitened, and then the limits standardised
        cdef const double* C = &self.correlations[k, 0]
        cdef Orthant o = Orthant(m, n, C, z + e * BATCH, line, z + d * BATCH, offsets + d * BATCH)
        cdef vec expected, offset
        cdef double mean, scale
        for i in range(d if moments else e + m):
            mean, scale = self.means[k, self.columns[i]], self.scales[k, i]
            for v in range(n):
                expected = splat(0)
                for j in range(min(i, e)):
                    expected += L[i * d + j] * z[j * BATCH + v]
                offsets[i * BATCH + v] = expected
                if i < e + m:
                    offset = self.x[i * BATCH + v] - mean
                    z[i * BATCH + v] = bounded((offset - expected) * scale)
                    if i < e:
                        offsets[i * BATCH + v] = offset
        solve_orthant(&o, moments, z + (d + m) * BATCH)
        for v in range(n):
            for i in range(e):
                line[v] -= 0.5 * z[i * BATCH + v] * z[i * BATCH + v]
            line[v] = vmax(line[v] + self.constants[k], splat(LOWEST))
        for i in range(e, d if moments else e):
            for j in range(m):
                scale = self.slopes[k, i, j]
                for v in range(n):
                    offsets[i * BATCH + v] -= scale * o.gradient[j * BATCH + v]

    cdef void add_sums(self, index k, double* flat) noexcept nogil:
        """Add component k's statistics, its line of the table being its responsibilities."""
        cdef index d = self.d, e = self.exact, m = self.m, n = self.vectors, i, j, p, v, a, b
        cdef double* second = flat + 1 + self.count + k * (self.area + d + 2)
        cdef double* first = second + self.area
        cdef const vec* r = self.table + k * BATCH
        cdef const vec* offsets = self.own + k * self.stride
        cdef double* H = &self.curvature[0]
        cdef double* bent = H + m * m
        cdef vec[BATCH] weighted
        cdef double count = total(r, n), value
        flat[1 + k] += count
        first[d] += count
        if self.diagonal:
            for i in range(d):
                a = self.columns[i]
                if i < e + m:
                    for v in range(n):
                        weighted[v] = r[v] * offsets[i * BATCH + v]
                    first[a] += total(weighted, n)
                    second[a] += inner(weighted, offsets + i * BATCH, n)
                if i >= e:
                    value = inner(r, offsets + (d + i - e) * BATCH, n) if i < e + m else 0
                    second[a] += (count + value) * self.covariances[k, a, 0]
            return
        for i in range(m):
            for j in range(i + 1):
                H[i * m + j] = H[j * m + i] = inner(r, offsets + d * BATCH + pair(i, j), n)
        for i in range(d):
            a = self.columns[i]
            for v in range(n):
                weighted[v] = r[v] * offsets[i * BATCH + v]
            first[a] += total(weighted, n)
            for j in range(m if i >= e else 0):
                bent[j] = 0
                for p in range(m):
                    bent[j] += self.slopes[k, i, p] * H[j * m + p]
            for j in range(i + 1):
                b, value = self.columns[j], inner(weighted, offsets + j * BATCH, n)
                if j >= e:  # the covariance given the exact cells, less what the limits take from it
                    value += count * self.factors[k, i, j]
                    for p in range(m):
                        value += bent[p] * self.slopes[k, j, p]
                second[max(a, b) * d + min(a, b)] += value

    cdef void load(self, const double* values, index step, double default, vec* line) noexcept nogil:
        """One number for each row of the batch, and zero in the spare lanes."""
        cdef index row
        line[self.vectors - 1] = splat(0)
        for row in range(self.size):
            lanes(line)[row] = values[self.members[row] * step] if values else default

    cdef double* checked(self, double[::1] sums) except NULL:
        require(sums.shape[0] == 1 + self.count * (self.area + self.d + 3), "the sums of these components")
        return &sums[0]

    def log_densities(self, double[:, ::1] out not None):
        """Write each component's log-density, (n, K)."""
        require(out.shape[0] == self.rows.X.shape[0] and out.shape[1] == self.count, "out of shape (n, K)")
        cdef index k, row
        with nogil:
            while self.advance():
                for k in range(self.count):
                    self.evaluate(k, False)
                    for row in range(self.size):
                        out[self.members[row], k] = lanes(self.table)[k * ROWS + row]

    def add_moments(self, const double[:, ::1] R not None, double[::1] sums not None):
        """Add the statistics for responsibilities of either sign."""
        require(R.shape[0] == self.rows.X.shape[0] and R.shape[1] == self.count, "R of shape (n, K)")
        cdef double* flat = self.checked(sums)
        cdef index k
        with nogil:
            while self.advance():
                for k in range(self.count):
                    self.evaluate(k, True)
                    self.load(&R[0, k], self.count, 0, self.table + k * BATCH)
                    self.add_sums(k, flat)

    def add_sweep(
        self, const double[::1] log_weights not None, const double[::1] w, const double[::1] others,
        double[::1] sums not None,
    ):
        """Add an E-step, as `Ellipses.sweep` takes it."""
        require(log_weights.shape[0] == self.count, "one weight for each mean")
        cdef const double* weights = per_row(w, self.rows.X.shape[0])
        cdef const double* rest = per_row(others, self.rows.X.shape[0])
        cdef double* flat = self.checked(sums)
        cdef vec[BATCH] weight, outside
        cdef vec* table = self.table
        cdef vec peak, mass
        cdef index k, v
        with nogil:
            while self.advance():
                for k in range(self.count):
                    self.evaluate(k, True)
                self.load(weights, 1, 1, weight)
                self.load(rest, 1, -INFINITY, outside)
                for v in range(self.vectors):
                    peak = vmax(outside[v], splat(LOWEST))
                    for k in range(self.count):
                        table[k * BATCH + v] += log_weights[k]
                        peak = vmax(table[k * BATCH + v], peak)
                    mass = vexp(outside[v] - peak, EXP_FLOOR)
                    for k in range(self.count):
                        table[k * BATCH + v] = vexp(table[k * BATCH + v] - peak, EXP_FLOOR / 4)
                        mass += table[k * BATCH + v]
                    flat[0] += lane_sum(weight[v] * (peak + vlog(mass)))
                    mass = weight[v] / mass
                    for k in range(self.count):
                        table[k * BATCH + v] *= mass
                for k in range(self.count):
                    self.add_sums(k, flat)

    def predict(self, double[:, ::1] centres not None, double[:, ::1] variances not None):
        """Write the mean and the variance of each cell that is not exact, (n, d), under the first component."""
        require(centres.shape[0] == variances.shape[0] == self.rows.X.shape[0], "one line for each row")
        require(centres.shape[1] == variances.shape[1] == self.d and not self.diagonal, "d columns, and matrices")
        cdef index row, i, j, p, a
        cdef double value
        with nogil:
            while self.advance():
                self.evaluate(0, True)
                for row in range(self.size):
                    for i in range(self.exact, self.d):
                        a, value = self.columns[i], self.factors[0, i, i]
                        for j in range(self.m):
                            for p in range(self.m):
                                value += self.slopes[0, i, j] * self.slopes[0, i, p] * lanes(
                                    self.own + self.d * BATCH + pair(max(j, p), min(j, p))
                                )[row]
                        centres[self.members[row], a] = self.means[0, a] + lanes(self.own)[i * ROWS + row]
                        variances[self.members[row], a] = max(value, LEAST_PIVOT * self.factors[0, i, i])


cdef inline vec bounded(vec z) noexcept nogil:
    return vmax(vmin(z, splat(FARTHEST)), splat(-FARTHEST))


cdef inline double total(const vec* a, index n) noexcept nogil:
    cdef vec result = splat(0)
    cdef index v
    for v in range(n):
        result += a[v]
    return lane_sum(result)


cdef inline double inner(const vec* a, const vec* b, index n) noexcept nogil:
    cdef vec result = splat(0)
    cdef index v
    for v in range(n):
        result += a[v] * b[v]
    return lane_sum(result)
