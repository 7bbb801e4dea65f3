# The passes over rows. A row is the response, any size, the terms and any side.

cdef struct Batch:
    # One block of rows, and scratch for it. Vectors run across rows.
    index rows, vectors, censored
    vec* cells
    vec* design  # within the cells: a one, which replaces the cell before the terms, and the terms
    vec* weighted  # the design times each row's weight in the Hessian, then the row's weighted score
    vec* table  # a line of VECTORS for each component
    vec y[VECTORS]
    vec size[VECTORS]
    vec seen[VECTORS]  # one, or zero where the response is missing
    vec line[VECTORS]  # one component's linear predictors; for a Gaussian, its residuals
    vec constant[VECTORS]
    vec peak[VECTORS]
    vec total[VECTORS]
    vec shares[VECTORS]
    index places[BLOCK]  # of the censored rows
    double sides[BLOCK]


cdef inline void add_products(
    const vec* left, const vec* right, index stride, index p, index vectors, double* out
) noexcept nogil:
    """Add the products of p + 1 columns on the left and p on the right to the lower triangle of `out`.

    Whole tiles are read, so TILE vectors must follow each table.
    """
    cdef vec total[TILE][TILE]
    cdef index down, across, i, j, v
    for down in range(p // TILE + 1):
        for across in range(min(down, (p - 1) // TILE) + 1):
            for i in range(TILE):
                for j in range(TILE):
                    total[i][j] = splat(0)
            for v in range(vectors):
                for i in range(TILE):
                    for j in range(TILE):
                        total[i][j] += left[v * (p + 1) + down * TILE + i] * right[v * stride + across * TILE + j]
            for i in range(TILE):
                for j in range(TILE):
                    if across * TILE + j <= down * TILE + i <= p and across * TILE + j < p:
                        out[(down * TILE + i) * (p + 1) + across * TILE + j] += lane_sum(total[i][j])


cdef class Regressions:
    """Weighted regressions, each with p coefficients, of which the intercept is the first.

    A component's statistics are a symmetric matrix of side p + 1. Its first p rows hold minus the Hessian in the
    coefficients, and then the gradient. A Gaussian's are at unit variance, and end with the sum of squared residuals;
    a censored row adds its expected residual and square.
    """

    cdef Response response
    cdef index count, p, d
    cdef bint has_size, has_sides
    cdef const double[::1] weights, deviations
    cdef const double[:, ::1] coefficients
    cdef tuple arguments

    def __init__(self, str response, weights, coefficients, deviations, bint has_size, bint has_sides):
        self.arguments = response, weights, coefficients, deviations, has_size, has_sides
        self.response = <Response> <int> ("gaussian", "poisson", "binomial").index(response)
        self.weights, self.coefficients = np.ascontiguousarray(weights, float), coefficients
        self.count, self.p = self.coefficients.shape[0], self.coefficients.shape[1]
        self.has_size, self.has_sides, self.d = has_size, has_sides, self.p + has_size + has_sides
        require(self.weights.shape[0] == self.count and self.p > 0, "a weight and an intercept for each component")
        require(not (has_size if self.response == GAUSSIAN else has_sides), "sizes for counts, and sides for numbers")
        if self.response == GAUSSIAN:
            self.deviations = np.ascontiguousarray(deviations, float)
            require(self.deviations.shape[0] == self.count, "a deviation for each component")

    def __reduce__(self):
        from mixframe._ext import rebuild

        return rebuild, ("Regressions", *self.arguments)

    cdef Batch* new_batch(self, const double[:, :] X) except NULL:
        """Hand it back with release."""
        require(X.shape[1] == self.d, "columns for the response, any size, the terms and any side")
        cdef index head = sizeof(Batch) // sizeof(vec) + 1
        cdef index cells = VECTORS * self.d + TILE, weighted = VECTORS * (self.p + 1) + TILE
        cdef Batch* b = <Batch*> allocate(head + cells + weighted + VECTORS * self.count)
        b.cells = <vec*> b + head
        b.design, b.weighted, b.table = b.cells + self.has_size, b.cells + cells, b.cells + cells + weighted
        memset(b.cells, 0, (cells + weighted) * sizeof(vec))
        return b

    cdef void load(self, Batch* b, const double[:, :] X, index first) noexcept nogil:
        cdef index d = self.d, v, i
        cdef vec y, size, both
        cdef double side
        b.rows = min(<index> BLOCK, X.shape[0] - first)
        b.vectors, b.censored = vectors_for(b.rows), 0
        load_rows(X, first, b.rows, b.cells)
        for v in range(b.vectors):
            y, size = b.cells[v * d], b.cells[v * d + 1] if self.has_size else splat(1)
            both = vmin(splat(0), y + size)  # NaN if either is
            b.seen[v] = if_greater(splat(1), both, splat(1), splat(0))
            b.y[v] = if_greater(splat(1), both, y, splat(0))
            b.size[v] = if_greater(splat(1), both, size, splat(0))
            b.design[v * d] = splat(1)
        for i in range(b.rows if self.has_sides else 0):
            side = X[first + i, d - 1]
            b.places[b.censored], b.sides[b.censored] = i, side
            b.censored += fabs(side) * lanes(b.seen)[i] > 0

    cdef void predict(self, Batch* b, index k) noexcept nogil:
        """Fill the line. The intercept leaves a Gaussian's response first, so that an offset costs no precision."""
        cdef const double* beta = &self.coefficients[k, 0]
        cdef index d = self.d, group, u, j, v
        cdef vec total[TILE]
        for group in range(b.vectors // TILE):
            v = group * TILE
            for u in range(TILE):
                total[u] = splat(0)
            for j in range(1, self.p):
                for u in range(TILE):
                    total[u] += beta[j] * b.design[(v + u) * d + j]
            for u in range(TILE):
                b.line[v + u] = (b.y[v + u] - beta[0]) - total[u] if self.response == GAUSSIAN else beta[0] + total[u]

    cdef void score(self, Batch* b, index k, vec* out) noexcept nogil:
        """Component k's log-densities, without the constants of a count."""
        cdef index v, i
        cdef double scale, shift
        cdef vec z
        self.predict(b, k)
        if self.response == GAUSSIAN:
            scale, shift = 1 / self.deviations[k], -log(self.deviations[k]) - LOG_ROOT_2PI
            for v in range(b.vectors):
                z = b.line[v] * scale
                out[v] = shift - 0.5 * z * z
            for i in range(b.censored):
                lanes(out)[b.places[i]] = normal_log_survival(b.sides[i] * lanes(b.line)[b.places[i]] * scale)
        elif self.response == POISSON:
            for v in range(b.vectors):
                out[v] = b.y[v] * b.line[v] - b.size[v] * clipped_exp(b.line[v])
        else:
            for v in range(b.vectors):
                z = b.line[v]
                out[v] = b.y[v] * z - b.size[v] * (vmax(z, splat(0)) + vlog(1 + clipped_exp(vmin(z, -z))))

    cdef void score_all(self, Batch* b, bint constants) noexcept nogil:
        """Fill the table with weighted log-densities, and raise the peak to them."""
        cdef index k, v, i
        cdef double log_weight
        cdef vec* line
        for v in range(b.vectors):
            b.constant[v] = splat(0)
        if constants and self.response != GAUSSIAN:
            for i in range(b.rows):
                lanes(b.constant)[i] = log_base_measure(self.response, lanes(b.y)[i], lanes(b.size)[i])
            for v in range(b.vectors if self.response == POISSON and self.has_size else 0):
                b.constant[v] += b.y[v] * vlog(vmax(b.size[v], splat(1e-300)))
        for k in range(self.count):
            line, log_weight = b.table + k * VECTORS, log(self.weights[k])
            self.score(b, k, line)
            for v in range(b.vectors):
                line[v] = if_greater(b.seen[v], splat(0), vmax(line[v], splat(LOWEST)) + b.constant[v], splat(0))
                line[v] += log_weight
                b.peak[v] = vmax(b.peak[v], line[v])

    cdef void gather(self, Batch* b, index k, const vec* shares, double* out) noexcept nogil:
        """Add to the lower triangle of component k's statistics."""
        cdef index p = self.p, d = self.d, v, i, j
        cdef vec share, weight, residual, odds, larger, squares = splat(0)
        cdef double deviation, z, hazard
        self.predict(b, k)
        for i in range(b.censored):
            j, deviation = b.places[i], self.deviations[k]
            z = b.sides[i] * lanes(b.line)[j] / deviation
            hazard = normal_hazard(z)
            lanes(b.line)[j] = b.sides[i] * hazard * deviation
            out[p * (p + 2)] += (<const double*> shares)[j] * (1 + hazard * (z - hazard)) * deviation * deviation
        for v in range(b.vectors):
            share = shares[v] * b.seen[v]
            if self.response == GAUSSIAN:
                weight, residual = share, b.line[v]
                squares += share * residual * residual
            elif self.response == POISSON:
                weight = b.size[v] * clipped_exp(b.line[v])
                weight, residual = share * weight, b.y[v] - weight
            else:
                odds = clipped_exp(vmin(b.line[v], -b.line[v]))  # of the less likely outcome
                larger = 1 / (1 + odds)
                weight = b.size[v] * odds * larger
                residual = if_greater(b.line[v], splat(0), (b.y[v] - b.size[v]) + weight, b.y[v] - weight)
                weight *= share * larger
            for j in range(p):
                b.weighted[v * (p + 1) + j] = weight * b.design[v * d + j]
            b.weighted[v * (p + 1) + p] = share * residual
        out[p * (p + 2)] += lane_sum(squares)
        add_products(b.weighted, b.design, d, p, b.vectors, out)

    cdef void mirror(self, double* out) noexcept nogil:
        cdef index side = self.p + 1, k, i, j
        for k in range(self.count):
            for i in range(side):
                for j in range(i):
                    out[(k * side + j) * side + i] = out[(k * side + i) * side + j]

    cdef bint write(self, Answer answer, const double[:, :] X, void* out, index rows, index width) except False:
        require(rows == X.shape[0] and width == self.count, "an answer for each row and component")
        cdef Batch* b = self.new_batch(X)
        cdef index block, v
        with nogil:
            for block in range((rows + BLOCK - 1) // BLOCK):
                self.load(b, X, block * BLOCK)
                for v in range(b.vectors):
                    b.peak[v] = splat(-INFINITY)
                self.score_all(b, answer == LOG_JOINT or answer == LOG_DENSITY)
                write_answer(answer, b.table, self.count, block * BLOCK, b.rows, b.peak, b.total, out, NULL)
        release(<vec*> b)
        return True

    def log_joint(self, const double[:, :] X, double[:, ::1] out):
        return self.write(LOG_JOINT, X, &out[0, 0], out.shape[0], out.shape[1])

    def responsibilities(self, const double[:, :] X, double[:, ::1] out):
        return self.write(RESPONSIBILITY, X, &out[0, 0], out.shape[0], out.shape[1])

    def logpdf(self, const double[:, :] X, double[::1] out):
        return self.write(LOG_DENSITY, X, &out[0], out.shape[0], self.count)

    def labels(self, const double[:, :] X, index[::1] out):
        return self.write(LABEL, X, &out[0], out.shape[0], self.count)

    def statistics(self, const double[:, :] X, const double[:, :] R):
        """One flat matrix for each component, of the rows X with the responsibilities R."""
        require(R.shape[0] == X.shape[0] and R.shape[1] == self.count, "a share for each row and component")
        result = np.zeros((self.count, (self.p + 1) * (self.p + 1)))
        cdef double[:, ::1] out = result
        cdef Batch* b = self.new_batch(X)
        cdef index block, k, i
        with nogil:
            for block in range((X.shape[0] + BLOCK - 1) // BLOCK):
                self.load(b, X, block * BLOCK)
                for i in range(b.rows, b.vectors * LANES):
                    lanes(b.shares)[i] = 0
                for k in range(self.count):
                    for i in range(b.rows):
                        lanes(b.shares)[i] = R[block * BLOCK + i, k]
                    self.gather(b, k, b.shares, &out[k, 0])
            self.mirror(&out[0, 0])
        release(<vec*> b)
        return result

    def sweep(self, const double[:, :] X, const double[::1] w=None, const double[::1] others=None):
        """The fused E-step: the log-likelihood, the counts and the statistics, in one flat array."""
        cdef const double* weights = per_row(w, X.shape[0])
        cdef const double* rest = per_row(others, X.shape[0])
        cdef index size = (self.p + 1) * (self.p + 1), block, k, v
        result = np.zeros(1 + self.count * (1 + size))
        cdef double[::1] out = result
        cdef Batch* b = self.new_batch(X)
        cdef vec likelihood = splat(0), count
        cdef vec* line
        with nogil:
            for block in range((X.shape[0] + BLOCK - 1) // BLOCK):
                self.load(b, X, block * BLOCK)
                load_values(weights + block * BLOCK if weights else NULL, b.rows, 1, b.shares)
                load_values(rest + block * BLOCK if rest else NULL, b.rows, -INFINITY, b.total)
                for v in range(b.vectors):
                    b.peak[v] = b.total[v]
                self.score_all(b, True)
                share_out(b.table, self.count, b.vectors, b.peak, b.total, b.shares, rest != NULL, &likelihood)
                for k in range(self.count):
                    line, count = b.table + k * VECTORS, splat(0)
                    for v in range(b.vectors):
                        line[v] *= b.shares[v]
                        count += line[v]
                    out[1 + k] += lane_sum(count)
                    self.gather(b, k, line, &out[1 + self.count + k * size])
            out[0] = lane_sum(likelihood)
            self.mirror(&out[1 + self.count])
        release(<vec*> b)
        return result
