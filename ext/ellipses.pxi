# Scoring and the fused E-step for weighted Gaussian components. No rows-by-components table outlives its block.

cdef double LOWEST = -1e300  # stands in for a log-density that overflows, so that no score is NaN
cdef double NEGLIGIBLE = -37  # responsibilities below exp of this, 1e-16, are left out of the statistics
cdef double UNDERFLOW = -700


cdef enum Answer:
    LOG_DENSITY
    LABEL
    LOG_JOINT
    RESPONSIBILITY


cdef struct Point:
    # The parameters, as views of one flat array.
    double* weights
    double* means
    double* factors  # lower Cholesky factors of the covariances, or standard deviations


cdef struct Sums:
    # The additive statistics, as views of one flat array. The moments are about the current means.
    double* score
    double* counts
    double* seconds
    double* firsts


cdef struct Workspace:
    vec* x
    vec* table  # VECTORS for each component
    vec* peak
    vec* total
    vec* weight
    vec* scratch


@cython.final
cdef class Ellipses:
    """Gaussian components with weights, ready for rows.

    `factors` is (K, d, d), or (K, d) if the covariances are diagonal. `noise` holds a variance for each
    column: `sweep` then takes each row as a cloud of that variance, and scores its expected log-density.
    """

    cdef readonly index count, d
    cdef readonly bint diagonal
    cdef index area, size, sums_size
    cdef Point point
    cdef double* whiteners
    cdef double* constants
    cdef double* blurred_constants
    cdef double* noise
    cdef vec* memory

    def __cinit__(self, weights, means, factors, noise=None):
        means, factors = np.asarray(means), np.asarray(factors)
        require(means.ndim == 2 and means.size > 0, "means of shape (K, d)")
        self.count, self.d = means.shape
        self.diagonal = factors.ndim == 2
        require(factors.shape == means.shape + (() if self.diagonal else (self.d,)), "one factor for each mean")
        require(np.shape(weights) == (self.count,), "one weight for each mean")
        require(noise is None or np.shape(noise) == (self.d,), "one noise variance for each column")
        self.area = self.d if self.diagonal else self.d * self.d
        self.size = self.count * (1 + self.d + self.area)
        self.sums_size = 1 + self.size
        self.memory = allocate((self.size + self.count * (self.area + 2) + self.d) // LANES + 1)
        self.point = self.split_point(<double*> self.memory)
        self.whiteners = self.point.weights + self.size
        self.constants = self.whiteners + self.count * self.area
        self.blurred_constants = self.constants + self.count
        self.noise = self.blurred_constants + self.count
        parts = [weights, means.ravel(), factors.ravel(), np.zeros(self.d) if noise is None else noise]
        cdef const double[::1] flat = np.concatenate(parts, dtype=float)
        memcpy(self.noise, &flat[self.size], self.d * sizeof(double))
        require(self.move_to(&flat[0]), "finite means, weights of at least zero and positive scales")

    def __dealloc__(self):
        release(self.memory)

    cdef Point split_point(self, double* flat) noexcept nogil:
        return Point(flat, flat + self.count, flat + self.count * (1 + self.d))

    cdef Sums split_sums(self, double* flat) noexcept nogil:
        return Sums(flat, flat + 1, flat + 1 + self.count, flat + 1 + self.count * (1 + self.area))

    def flatten(self):
        """The parameters as one flat point."""
        return np.array(<double[:self.size]> self.point.weights)

    def unpack(self, flat):
        """A flat point as (weights, means, factors)."""
        cdef index K = self.count, d = self.d
        factors = flat[K + K * d:].reshape([K, d] if self.diagonal else [K, d, d])
        return flat[:K], flat[K:K + K * d].reshape(K, d), factors

    cdef bint move_to(self, const double* flat) noexcept nogil:
        """Take on new parameters. False if they are not those of a density."""
        cdef index d = self.d, step = 1 if self.diagonal else d + 1, k, i, j
        cdef double constant, blur, volume
        cdef double* factor
        cdef double* whitener
        memcpy(self.point.weights, flat, self.size * sizeof(double))
        for k in range(self.count):
            factor, whitener = self.point.factors + k * self.area, self.whiteners + k * self.area
            invert(factor, d, self.diagonal, whitener)
            constant, blur, volume = -0.5 * d * log(2 * M_PI), 0, 1
            for i in range(d):
                if not (0 < factor[i * step] < INFINITY and isfinite(self.point.means[k * d + i])):
                    return False
                if not 1e-100 < volume < 1e100:  # one logarithm serves many columns
                    constant, volume = constant - log(volume), 1
                volume *= factor[i * step]
                if self.diagonal:
                    blur += self.noise[i] * whitener[i] * whitener[i]
                else:
                    for j in range(i + 1):
                        blur += self.noise[j] * whitener[i * d + j] * whitener[i * d + j]
            if not (self.point.weights[k] >= 0 and isfinite(blur)):
                return False
            self.constants[k] = constant + log(self.point.weights[k] / volume)
            self.blurred_constants[k] = self.constants[k] - 0.5 * blur
        return True

    cdef int reserve(self, Workspace* room) except -1 nogil:
        """Make room for one block. Release its `x`."""
        cdef index scratch = 0 if self.diagonal else 2 * BLOCK * row_vectors(self.d)
        room.x = allocate(VECTORS * (self.d + self.count + 3) + scratch)
        room.table = room.x + VECTORS * self.d
        room.peak = room.table + VECTORS * self.count
        room.total = room.peak + VECTORS
        room.weight = room.total + VECTORS
        room.scratch = room.weight + VECTORS
        return 0

    cdef void fill_table(self, Workspace room, index vectors, const double* constants) noexcept nogil:
        """Write each component's weighted log-density to the table, and raise `peak` to the highest."""
        cdef index d = self.d, k, v
        cdef vec lowest, constant, value
        cdef vec* line
        for k in range(self.count):
            line, constant = room.table + k * VECTORS, splat(constants[k])
            lowest = splat(LOWEST if constants[k] > -INFINITY else 2 * LOWEST)  # a weight of zero always loses
            if self.diagonal:
                diagonal_distances(room.x, vectors, d, self.point.means + k * d, self.whiteners + k * d, line)
            else:
                full_distances(room.x, vectors, d, self.point.means + k * d, self.whiteners + k * self.area, line)
            for v in range(vectors):
                line[v] = value = vmax(constant - 0.5 * line[v], lowest)
                room.peak[v] = vmax(value, room.peak[v])

    cdef void exponentiate(self, Workspace room, index vectors, double floor) noexcept nogil:
        """Replace the table by its exponential relative to `peak`, and add that to `total`."""
        cdef index k, v
        cdef vec value
        cdef vec* line
        for k in range(self.count):
            line = room.table + k * VECTORS
            for v in range(vectors):
                line[v] = value = vexp(line[v] - room.peak[v], floor)
                room.total[v] += value

    cdef void add_component(self, Workspace room, index rows, index k, const vec* scale, Sums sums) noexcept nogil:
        """Add one component's statistics, its responsibilities being its line of the table times `scale`."""
        cdef vec* line = room.table + k * VECTORS
        cdef vec count = splat(0)
        cdef index v
        for v in range(vectors_for(rows)):
            line[v] *= scale[v]
            count += line[v]
        sums.counts[k] += lane_sum(count)
        add_moments(
            room.x, line, rows, self.d, self.point.means + k * self.d, self.diagonal, room.scratch,
            sums.firsts + k * self.d, sums.seconds + k * self.area,
        )

    cdef int add_sums(self, const double[:, :] X, const double* w, const double* others, double* flat) except -1 nogil:
        cdef Workspace room
        self.reserve(&room)
        cdef Sums sums = self.split_sums(flat)
        cdef index first = 0, rows, vectors, k, v
        cdef vec score = splat(0)
        while first < X.shape[0]:
            rows = min(<index> BLOCK, X.shape[0] - first)
            vectors = vectors_for(rows)
            load_rows(X, first, rows, room.x)
            load_values(w + first if w else NULL, rows, 1, room.weight)
            load_values(others + first if others else NULL, rows, -INFINITY, room.total)
            for v in range(vectors):
                room.peak[v] = room.total[v]
            self.fill_table(room, vectors, self.blurred_constants)
            for v in range(vectors):
                room.total[v] = vexp(room.total[v] - room.peak[v], UNDERFLOW) if others else splat(0)
            self.exponentiate(room, vectors, NEGLIGIBLE)
            for v in range(vectors):
                room.total[v] = vmax(room.total[v], splat(0.5))  # spare lanes may hold zero
                score += room.weight[v] * (room.peak[v] + vlog(room.total[v]))
                room.weight[v] /= room.total[v]
            for k in range(self.count):
                self.add_component(room, rows, k, room.weight, sums)
            first += rows
        sums.score[0] += lane_sum(score)
        release(room.x)
        return 0

    def sweep(self, const double[:, :] X not None, const double[::1] w=None, const double[::1] others=None):
        """One E-step: the flat array [log-likelihood, counts, second moments, first moments].

        `w` weights the rows. `others` is the weighted log-density of the rest of the mixture.
        """
        require(X.shape[1] == self.d, "one column for each dimension")
        cdef const double* weights = per_row(w, X.shape[0])
        cdef const double* rest = per_row(others, X.shape[0])
        sums = np.zeros(self.sums_size)
        cdef double[::1] flat = sums
        with nogil:
            self.add_sums(X, weights, rest, &flat[0])
        return sums

    def moments(self, const double[:, :] X not None, const double[:, :] R not None):
        """The statistics of `sweep` for given responsibilities R, of either sign, with no log-likelihood."""
        require(X.shape[1] == self.d and R.shape[0] == X.shape[0] and R.shape[1] == self.count, "R of shape (n, K)")
        sums = np.zeros(self.sums_size)
        cdef double[::1] flat = sums
        cdef Workspace room
        self.reserve(&room)
        cdef index first = 0, rows, k
        with nogil:
            while first < X.shape[0]:
                rows = min(<index> BLOCK, X.shape[0] - first)
                load_rows(X, first, rows, room.x)
                load_values(NULL, rows, 1, room.weight)
                for k in range(self.count):
                    load_rows(R[:, k:k + 1], first, rows, room.table + k * VECTORS)
                    self.add_component(room, rows, k, room.weight, self.split_sums(&flat[0]))
                first += rows
            release(room.x)
        return sums

    cdef int evaluate(self, const double[:, :] X, Answer answer, void* out) except -1:
        require(X.shape[1] == self.d, "one column for each dimension")
        cdef Workspace room
        self.reserve(&room)
        cdef index K = self.count, first = 0, rows, vectors, i, k, v
        cdef double* values = <double*> room.total
        with nogil:
            while first < X.shape[0]:
                rows = min(<index> BLOCK, X.shape[0] - first)
                vectors = vectors_for(rows)
                load_rows(X, first, rows, room.x)
                for v in range(vectors):
                    room.peak[v], room.total[v] = splat(-INFINITY), splat(0)
                self.fill_table(room, vectors, self.constants)
                if answer == LOG_DENSITY:
                    self.exponentiate(room, vectors, UNDERFLOW)
                    for v in range(vectors):
                        room.total[v] = room.peak[v] + vlog(room.total[v])
                    memcpy(<double*> out + first, values, rows * sizeof(double))
                elif answer == LABEL:
                    for k in range(K - 1, -1, -1):
                        for v in range(vectors):
                            room.total[v] = if_greater(
                                room.peak[v], room.table[k * VECTORS + v], room.total[v], splat(k)
                            )
                    for i in range(rows):
                        (<index*> out)[first + i] = <index> values[i]
                else:
                    if answer == RESPONSIBILITY:
                        self.exponentiate(room, vectors, UNDERFLOW)
                    for v in range(vectors):
                        room.total[v] = 1 / room.total[v] if answer == RESPONSIBILITY else splat(1)
                    for i in range(rows):
                        for k in range(K):
                            (<double*> out)[(first + i) * K + k] = (<double*> room.table)[k * BLOCK + i] * values[i]
                first += rows
            release(room.x)
        return 0

    def logpdf(self, const double[:, :] X not None, double[::1] out not None):
        """Write the log of the weighted sum of the components' densities."""
        require(out.shape[0] == X.shape[0], "out of shape (n,)")
        self.evaluate(X, LOG_DENSITY, &out[0])

    def labels(self, const double[:, :] X not None, index[::1] out not None):
        """Write each row's likeliest component."""
        require(out.shape[0] == X.shape[0], "out of shape (n,)")
        self.evaluate(X, LABEL, &out[0])

    def log_joint(self, const double[:, :] X not None, double[:, ::1] out not None):
        """Write each component's weighted log-density."""
        require(out.shape[0] == X.shape[0] and out.shape[1] == self.count, "out of shape (n, K)")
        self.evaluate(X, LOG_JOINT, &out[0, 0])

    def responsibilities(self, const double[:, :] X not None, double[:, ::1] out not None):
        """Write each component's probability, given the row."""
        require(out.shape[0] == X.shape[0] and out.shape[1] == self.count, "out of shape (n, K)")
        self.evaluate(X, RESPONSIBILITY, &out[0, 0])

    def colour(self, const index[::1] labels not None, double[:, ::1] Z not None):
        """Turn standard normal rows, in place, into draws from the labelled components."""
        require(Z.shape[0] == labels.shape[0] and Z.shape[1] == self.d, "Z of shape (n, d)")
        cdef index d = self.d, row, i, k
        cdef double* z
        cdef double* factor
        for row in range(labels.shape[0]):
            if not 0 <= labels[row] < self.count:
                require(False, "labels below K")
        with nogil:
            for row in range(Z.shape[0]):
                k, z = labels[row], &Z[row, 0]
                factor = self.point.factors + k * self.area
                for i in range(d - 1, -1, -1):
                    z[i] = factor[i] * z[i] if self.diagonal else dot(factor + i * d, z, i + 1)
                    z[i] += self.point.means[k * d + i]
