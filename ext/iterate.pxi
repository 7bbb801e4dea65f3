# The EM loop: a fixed-point iteration on a flat array, accelerated by Nesterov's momentum with restarts.
# Momentum needs no norm, so the path does not depend on the data's units.

cdef enum:
    WINDOW = 4  # momentum takes a few iterations to build, so progress is judged over this many


cdef class Iteration:
    """One EM step as a map from a flat point to its image."""

    cdef index size

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil:
        """Write the image and return the point's score per row.

        A trial point comes from momentum and may be no model; it then scores NaN and raises nothing.
        """
        return NAN


@cython.final
cdef class PythonIteration(Iteration):
    """Calls step(point), which returns (score, image)."""

    cdef object step

    def __cinit__(self, step, index size):
        self.step, self.size = step, size

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil:
        with gil:
            try:
                return self.call(point, image)
            except ValueError:
                if not trial:
                    raise
        return NAN

    cdef double call(self, const double* point, double* image) except? -1:
        cdef const double[::1] result
        score, result = self.step(np.array(<double[:self.size]> <double*> point))
        memcpy(image, per_row(result, self.size), self.size * sizeof(double))
        return score


@cython.final
cdef class EllipseIteration(Iteration):
    """EM for ellipses alone, which moves `current`.

    `gather` is either the pair (X, w), which is swept without Python, or a function that adds up a sweep over rows.
    """

    cdef Ellipses current
    cdef Update update
    cdef object gather
    cdef const double[:, :] X
    cdef const double[::1] w
    cdef const double* weights
    cdef double[::1] sums
    cdef double total
    cdef bint direct

    def __cinit__(self, Ellipses current not None, Update update not None, gather, double total):
        require(update.fits(current), "an update for these components")
        self.current, self.update, self.gather, self.total = current, update, gather, total
        self.size, self.sums = current.size, np.empty(current.sums_size)
        self.direct = isinstance(gather, tuple)
        if self.direct:
            self.X, self.w = gather
            require(self.X is not None and self.X.shape[1] == current.d, "one column for each dimension")
            self.weights = per_row(self.w, self.X.shape[0])

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil:
        if not self.current.move_to(point):
            return NAN
        if self.direct:
            self.sums[:] = 0
            self.current.add_sums(self.X, self.weights, NULL, &self.sums[0])
        else:
            with gil:
                self.sums = self.gather(self.current.sweep)
                per_row(self.sums, self.current.sums_size)
        if self.update.apply(self.current, &self.sums[0], image):
            return (self.sums[0] + self.update.log_prior(self.current)) / self.total
        if not trial:
            raise ValueError(COLLAPSE)
        return NAN


cdef double recent_gain(const double* newest, bint accelerated) noexcept nogil:
    """What an iteration gains now, from the scores that end at `newest`."""
    cdef double last = fabs(newest[0] - (newest - 1)[0]), most = last
    cdef index i
    if accelerated:
        for i in range(1, WINDOW):
            most = max(fabs((newest - i)[0] - (newest - i - 1)[0]), most)
    return min(most, 1e4 * last) if isfinite(last) else INFINITY


def iterate(Iteration iteration not None, point, previous, index run, past, index limit, double tol, bint accelerated):
    """Make up to `limit` iterations, ending early once they gain less than `tol`.

    `previous` is the point before `point`, `run` the iterations since momentum was last dropped, and `past`
    the latest scores. Returns (point, previous, run, the new scores, the recent gain).
    """
    cdef index size = iteration.size, done = 0, i
    require(np.shape(point) == np.shape(previous) == (size,) and limit > 0, "points of the iteration's size")
    points = np.array([point, previous, point, point], dtype=float)
    scores = np.concatenate([np.full(WINDOW, -1e308), past, np.empty(limit)])
    cdef index start = len(scores) - limit
    cdef double[:, ::1] trail = points
    cdef double[::1] trace = scores
    cdef double* newest = &trace[start - 1]
    cdef double score, momentum, gain = INFINITY
    with nogil:
        while done < limit and not gain < tol:
            momentum = run / (run + 2.0)
            for i in range(size):
                trail[2, i] = trail[0, i] + momentum * (trail[0, i] - trail[1, i])
            score = iteration.apply(&trail[2, 0], &trail[3, 0], run > 0)
            if run > 0 and not score >= newest[0]:
                run = 0
                continue
            if isnan(score):
                raise ValueError("EM reached parameters that are not finite. Check the family's update.")
            memcpy(&trail[1, 0], &trail[0, 0], size * sizeof(double))
            memcpy(&trail[0, 0], &trail[3, 0], size * sizeof(double))
            run = run + 1 if accelerated and score > newest[0] else 0
            done, newest = done + 1, newest + 1
            newest[0] = score
            gain = recent_gain(newest, accelerated)
    return points[0], points[1], run, scores[start:start + done], gain
