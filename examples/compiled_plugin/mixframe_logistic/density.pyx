# cython: boundscheck=False, wraparound=False, cdivision=True
from libc.math cimport exp, fabs, log1p
from mixframe._ext.base cimport Density
import numpy as np


cdef class LogisticDensity(Density):
    cdef const double[::1] centres, scales
    cdef double constant

    def __init__(self, centres, scales):
        self.centres, self.scales = np.array([centres, scales], dtype=float)
        self.d, self.constant = len(centres), -np.log(scales).sum()

    cdef int evaluate(self, const double* X, Py_ssize_t n, double* out) except -1 nogil:
        cdef Py_ssize_t i, j
        cdef double z
        for i in range(n):
            out[i] = self.constant
            for j in range(self.d):
                z = fabs(X[i * self.d + j] - self.centres[j]) / self.scales[j]
                out[i] -= z + 2 * log1p(exp(-z))
        return 0
