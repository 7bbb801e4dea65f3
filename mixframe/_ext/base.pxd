# The classes that compiled code extends, in mixframe and outside it. They are the same under every CPU variant.

cdef double EMPTY  # a component with fewer rows than this counts as having none


cdef class Density:
    cdef readonly Py_ssize_t d

    # Override this: write to out[i] the log-density of the row X[i * d], ..., X[i * d + d - 1], for each i below n.
    cdef int evaluate(self, const double* X, Py_ssize_t n, double* out) except -1 nogil
    # What chains call. x is (vectors, d, width); the default copies it to X as rows, and calls `evaluate`.
    cdef int evaluate_transposed(
        self, const double* x, Py_ssize_t vectors, Py_ssize_t width, double* X, double* out
    ) except -1 nogil


cdef class Iteration:
    cdef Py_ssize_t size

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil


cdef class WeightPrior:
    # What compiled EM calls. The defaults take the GIL and call `estimate`, `effective` and `log_prior`.
    cdef int write_estimate(self, const double* counts, Py_ssize_t K, double* weights) except -1 nogil
    cdef int write_effective(self, const double* weights, Py_ssize_t K, double* effective) except -1 nogil
    cdef double value(self, const double* weights, Py_ssize_t K) except? -1 nogil
