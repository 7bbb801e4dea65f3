"""The classes that mixframe/_ext/base.pxd declares, and their plain subclasses. Built once, for any processor."""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, NAN, log
from libc.string cimport memcpy
from checks cimport index, require
import numpy as np

__all__ = ["Density", "Iteration", "PseudoRows", "PythonDensity", "WeightPrior"]

EMPTY = 1e-12
cdef double LEAST_WEIGHT = 1e-300  # keeps the prior finite at a weight of zero


cdef to_array(const double* values, shape):
    cdef Py_buffer view  # quicker than a memoryview, which shows in chains of few rows
    array = np.empty(shape)
    PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
    memcpy(view.buf, values, view.len)
    PyBuffer_Release(&view)
    return array


cdef int from_array(array, index size, double* out, str what) except -1:
    cdef const double[::1] flat = np.ascontiguousarray(array, dtype=float)
    require(flat.shape[0] == size, what)
    memcpy(out, &flat[0], size * sizeof(double))
    return 0


cdef class Density:
    """A log-density in `d` columns, known up to a constant."""

    cdef int evaluate(self, const double* X, index n, double* out) except -1 nogil:
        raise NotImplementedError("A Density must override the cdef method `evaluate`.")

    cdef int evaluate_transposed(
        self, const double* x, index vectors, index width, double* X, double* out
    ) except -1 nogil:
        cdef index d = self.d, v, j, lane
        for v in range(vectors):
            for j in range(d):
                for lane in range(width):
                    X[(v * width + lane) * d + j] = x[(v * d + j) * width + lane]
        return self.evaluate(X, vectors * width, out)


@cython.final
cdef class PythonDensity(Density):
    """Calls log_density(X), with X of shape (n, d), once for each step of all the chains."""

    cdef object log_density

    def __cinit__(self, log_density, index d):
        self.log_density, self.d = log_density, d

    cdef int evaluate(self, const double* X, index n, double* out) except -1 nogil:
        with gil:
            return from_array(self.log_density(to_array(X, (n, self.d))), n, out, "one value for each row")


cdef class Iteration:
    """One EM step as a map from a flat point to its image."""

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil:
        """Write the image and return the point's score per row.

        A trial point comes from momentum and may be no model; it then scores NaN and raises nothing.
        """
        return NAN


cdef class WeightPrior:
    """How a mixture's weights are estimated. A subclass, in Python or Cython, defines `estimate` and `log_prior`."""

    def estimate(self, counts):
        """The M-step: weights that sum to one, from the rows that each component owns."""
        raise NotImplementedError(f"{type(self).__name__} must define estimate(counts).")

    def log_prior(self, weights):
        """What the prior adds to the log-likelihood, and its gradient in the log-weights."""
        raise NotImplementedError(f"{type(self).__name__} must define log_prior(weights).")

    def effective(self, weights):
        """What the E-step uses in place of the weights. They need not sum to one."""
        return weights

    def __getnewargs__(self):
        return ()  # without this, pickle and copy refuse the subclasses of a compiled class

    cdef int write_estimate(self, const double* counts, index K, double* weights) except -1 nogil:
        with gil:
            return from_array(self.estimate(to_array(counts, K)), K, weights, "K weights from `estimate`")

    cdef int write_effective(self, const double* weights, index K, double* effective) except -1 nogil:
        with gil:
            return from_array(self.effective(to_array(weights, K)), K, effective, "K weights from `effective`")

    cdef double value(self, const double* weights, index K) except? -1 nogil:
        with gil:
            return self.log_prior(to_array(weights, K))[0]


cdef class PseudoRows(WeightPrior):
    """Each component owns its number of `rows` besides those of the table: the mode under a Dirichlet prior."""

    cdef double[::1] extra
    cdef index count
    cdef bint direct  # false in a subclass, whose overrides must be called

    def __init__(self, rows):
        rows = np.array(rows, dtype=float)
        require(rows.ndim == 1 and rows.size, "pseudo-rows for each component")
        self.extra, self.count, self.direct = rows, len(rows), type(self) is PseudoRows
        for k in range(self.count):
            require(0 <= self.extra[k] < INFINITY, "finite pseudo-rows of at least zero")

    @property
    def rows(self):
        return to_array(&self.extra[0], self.count)

    def __getstate__(self):
        return self.rows, getattr(self, "__dict__", {})

    def __setstate__(self, state):
        PseudoRows.__init__(self, state[0])
        getattr(self, "__dict__", {}).update(state[1])

    def estimate(self, counts):
        weights = np.array(counts, dtype=float)
        cdef double[::1] flat = weights
        self.share_out(&flat[0], flat.shape[0], &flat[0])
        return weights

    def log_prior(self, weights):
        cdef const double[::1] flat = np.ascontiguousarray(weights, dtype=float)
        return self.add_logs(&flat[0], flat.shape[0]), self.rows

    cdef int check(self, index K) except -1 nogil:
        if K != self.count:
            raise ValueError("The compiled kernel needs pseudo-rows for each component.")
        return 0

    cdef int share_out(self, const double* counts, index K, double* weights) except -1 nogil:
        cdef double total = 0, added = 0
        cdef index k
        self.check(K)
        for k in range(K):
            total, added = total + max(counts[k], EMPTY), added + self.extra[k]
        for k in range(K):
            weights[k] = (max(counts[k], EMPTY) + self.extra[k]) / (total + added)
        return 0

    cdef double add_logs(self, const double* weights, index K) except? -1 nogil:
        cdef double total = 0
        cdef index k
        self.check(K)
        for k in range(K):
            total += self.extra[k] * log(max(K * weights[k], LEAST_WEIGHT)) if self.extra[k] else 0
        return total

    cdef int write_estimate(self, const double* counts, index K, double* weights) except -1 nogil:
        if not self.direct:
            return WeightPrior.write_estimate(self, counts, K, weights)
        return self.share_out(counts, K, weights)

    cdef int write_effective(self, const double* weights, index K, double* effective) except -1 nogil:
        if not self.direct:
            return WeightPrior.write_effective(self, weights, K, effective)
        memcpy(effective, weights, K * sizeof(double))
        return 0

    cdef double value(self, const double* weights, index K) except? -1 nogil:
        return self.add_logs(weights, K) if self.direct else WeightPrior.value(self, weights, K)
