# Random-walk Metropolis-Hastings with a logistic proposal. Each vector lane runs a chain of its own.

cdef class Density:
    """A log-density, known up to a constant, on transposed rows."""

    cdef readonly index d

    cdef int evaluate(self, const vec* x, index vectors, vec* out) except -1 nogil:
        raise NotImplementedError


@cython.final
cdef class PythonDensity(Density):
    """Calls log_density(X), with X of shape (n, d), once for each step of all the chains."""

    cdef object log_density

    def __cinit__(self, log_density, index d):
        self.log_density, self.d = log_density, d

    cdef int evaluate(self, const vec* x, index vectors, vec* out) except -1 nogil:
        with gil:
            return self.call(x, vectors, out)

    cdef int call(self, const vec* x, index vectors, vec* out) except -1:
        X = np.empty((vectors * LANES, self.d))
        store_rows(x, X)
        cdef const double[::1] values = np.ascontiguousarray(self.log_density(X), dtype=float)
        memcpy(out, per_row(values, vectors * LANES), vectors * sizeof(vec))
        return 0


cdef void propose(const vec* x, vec* states, index vectors, index d, const double* scale, double step, vec* noise,
                  vec* out) noexcept nogil:
    cdef index v, i, j
    cdef vec u, move
    for v in range(vectors):
        for j in range(d):
            u = uniform(states + 2 * v)
            noise[j] = vlog(u / (1 - u))
        for i in range(d):
            move = splat(0)
            for j in range(d):
                move += scale[i * d + j] * noise[j]
            out[v * d + i] = x[v * d + i] + step * move


def metropolis(
    Density density not None, const double[:, :] starts not None, const double[:, ::1] scale not None,
    double step, bint adapt, index burn_in, index draws, index thin, rng,
):
    """Run one chain from each start. A move is step * scale @ (standard logistic noise).

    With `adapt` the step is tuned during the burn-in and then held, so the kept draws have the right law.
    Returns the draws (draws, chains, d), their log-densities, the acceptance rate after the burn-in, and the step.
    """
    cdef index n = starts.shape[0], d = starts.shape[1], vectors = vectors_for(n), t, v, j, kept = 0
    require(n > 0 and d == density.d and scale.shape[0] == scale.shape[1] == d, "starts (n, d) and a scale (d, d)")
    require(burn_in >= 0 and draws > 0 and thin > 0, "positive lengths")
    points, values = np.empty((draws, n, d)), np.empty((draws, n))
    cdef double[:, :, :] kept_points = points
    cdef double[:, ::1] kept_values = values
    cdef const double[:, :] seeds = seeds_for(n, rng)

    cdef vec* x = allocate(vectors * (2 * d + 5) + d)
    cdef vec* proposal = x + vectors * d
    cdef vec* current = proposal + vectors * d
    cdef vec* proposed = current + vectors
    cdef vec* live = proposed + vectors
    cdef vec* states = live + vectors
    cdef vec bar, accepted
    cdef double rate, total = 0, goal = 0.234 + 0.2 / d
    try:
        with nogil:
            load_rows(starts, 0, n, x)
            load_rows(seeds, 0, n, states)
            load_values(NULL, n, 1, live)
            density.evaluate(x, vectors, current)
            for t in range(burn_in + draws * thin):
                propose(x, states, vectors, d, &scale[0, 0], step, states + 2 * vectors, proposal)
                density.evaluate(proposal, vectors, proposed)
                accepted = splat(0)
                for v in range(vectors):
                    bar = current[v] + vlog(uniform(states + 2 * v))
                    for j in range(d):
                        x[v * d + j] = if_greater(proposed[v], bar, proposal[v * d + j], x[v * d + j])
                    current[v] = if_greater(proposed[v], bar, proposed[v], current[v])
                    accepted += if_greater(proposed[v], bar, live[v], splat(0))
                rate = lane_sum(accepted) / n
                if t < burn_in:
                    step *= exp(3 * (rate - goal) / sqrt(1 + t / 4.0)) if adapt else 1
                    continue
                total += rate
                if (t - burn_in + 1) % thin == 0:
                    store_rows(x, kept_points[kept])
                    memcpy(&kept_values[kept, 0], current, n * sizeof(double))
                    kept += 1
    finally:
        release(x)
    return points, values, total / (draws * thin), step
