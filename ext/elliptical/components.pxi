# The parameters of Gaussian or Student-t components, and all that the loops derive from them.
# Takes log_constant from tails.pxi.

cimport cython
from libc.math cimport INFINITY, isfinite, log
from libc.string cimport memcpy, memset
from checks cimport index, require
from simd.blocks cimport LANES, allocate, release, vec
from simd.linear cimport add_scaled, dot, invert
import numpy as np


cdef class Components:
    def __cinit__(self, weights, means, factors, noise=None, dofs=None):
        means, factors = np.asarray(means), np.asarray(factors)
        require(means.ndim == 2 and means.size > 0, "means of shape (K, d)")
        self.count, self.d = means.shape
        self.diagonal, self.student = factors.ndim == 2, dofs is not None
        require(factors.shape == means.shape + (() if self.diagonal else (self.d,)), "one factor for each mean")
        require(np.shape(weights) == (self.count,), "one weight for each mean")
        require(dofs is None or np.shape(dofs) == (self.count,), "degrees of freedom for each mean")
        require(noise is None or np.shape(noise) == (self.d,), "one noise variance for each column")
        self.area = self.d if self.diagonal else self.d * self.d
        self.padded_area = self.d if self.diagonal else (self.d + 1) * (self.d + 1)
        self.size = self.count * (1 + self.d + self.area + self.student)
        self.stride = self.area + self.d + 2
        self.sums_size = 1 + self.count * (1 + self.stride)
        self.memory = allocate((self.size + self.count * (self.area + 2) + self.d) // LANES + 2)
        self.whiteners = <double*> self.memory
        memset(self.whiteners + self.count * self.area, 0, sizeof(vec))
        self.point = self.split_point(self.whiteners + self.count * self.area + LANES)  # vectors read past a whitener
        self.constants = self.point.weights + self.size
        self.blurs = self.constants + self.count
        self.noise = self.blurs + self.count
        parts = [weights, means.ravel(), factors.ravel(), dofs, np.zeros(self.d) if noise is None else noise]
        cdef const double[::1] flat = np.concatenate([part for part in parts if part is not None], dtype=float)
        memcpy(self.noise, &flat[self.size], self.d * sizeof(double))
        require(self.move_to(&flat[0], &flat[0]), "finite means, weights of at least zero and positive scales")

    def __dealloc__(self):
        release(self.memory)
        release(self.screen.memory)

    def __reduce__(self):
        from mixframe._ext import rebuild  # in the build that the receiving processor can run

        weights, means, factors, dofs = self.unpack(self.flatten())
        return rebuild, (type(self).__name__, weights, means, factors, np.array(<double[:self.d]> self.noise), dofs)

    cdef Point split_point(self, double* flat) noexcept nogil:
        cdef index K = self.count
        return Point(flat, flat + K, flat + K * (1 + self.d), flat + K * (1 + self.d + self.area))

    @cython.final
    cdef Sums sums_of(self, double* flat, index k) noexcept nogil:
        """Component k's part of the flat array [log-likelihood, counts, each component's statistics]."""
        cdef double* own = flat + 1 + self.count + k * self.stride
        return Sums(flat + 1 + k, own, own + self.area, own + self.stride - 2, own + self.stride - 1)

    @cython.final
    cdef double dof(self, index k) noexcept nogil:
        return self.point.dofs[k] if self.student else INFINITY

    def flatten(self):
        """The parameters as one flat point."""
        return np.array(<double[:self.size]> self.point.weights)

    def unpack(self, flat):
        """A flat point as (weights, means, factors, dofs)."""
        cdef index K = self.count, d = self.d, end = K * (1 + d + self.area)
        factors = flat[K + K * d:end].reshape([K, d] if self.diagonal else [K, d, d])
        return flat[:K], flat[K:K + K * d].reshape(K, d), factors, flat[end:] if self.student else None

    cdef bint move_to(self, const double* flat, const double* weights) noexcept nogil:
        """Take on new parameters, and score rows with these weights. False if they are not those of a density."""
        cdef index d = self.d, step = 1 if self.diagonal else d + 1, k, i, j
        cdef double constant, blur, volume
        cdef double* factor
        cdef double* whitener
        memcpy(self.point.weights, flat, self.size * sizeof(double))
        self.screen.is_current = False
        for k in range(self.count):
            if self.student and not 0 < self.point.dofs[k] < INFINITY:
                return False
            factor, whitener = self.point.factors + k * self.area, self.whiteners + k * self.area
            invert(factor, d, self.diagonal, whitener)
            constant, blur, volume = log_constant(self.dof(k), d), 0, 1
            for i in range(d):
                if not (0 < factor[i * step] < INFINITY and isfinite(self.point.means[k * d + i])):
                    return False
                if not 1e-100 < volume < 1e100:  # one logarithm serves many columns, until their product nears overflow
                    constant, volume = constant - log(volume), 1
                volume *= factor[i * step]
                if self.diagonal:
                    blur += self.noise[i] * whitener[i] * whitener[i]
                else:
                    for j in range(i + 1):
                        blur += self.noise[j] * whitener[i * d + j] * whitener[i * d + j]
            if not (weights[k] >= 0 and isfinite(blur)):
                return False
            self.constants[k], self.blurs[k] = constant + log(weights[k] / volume), blur
        return True

    cdef void write_precision(self, index k, double* precision) noexcept nogil:
        """The inverse of the scale matrix, with a last row and column of zeros; of a diagonal one, the logarithms."""
        cdef index d = self.d, i, j
        cdef const double* whitener = self.whiteners + k * self.area
        memset(precision, 0, self.padded_area * sizeof(double))
        for i in range(d):
            if self.diagonal:
                precision[i] = 2 * log(whitener[i])
            else:
                for j in range(i + 1):
                    add_scaled(precision + j * (d + 1), whitener[i * d + j], whitener + i * d, i + 1)

    def colour(self, const index[::1] labels not None, double[:, ::1] Z not None):
        """Turn standard rows, in place, into draws from the labelled components."""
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
                mean = self.point.means + k * d
                if self.diagonal:
                    for i in range(d):
                        z[i] = mean[i] + factor[i] * z[i]
                else:
                    for i in range(d - 1, -1, -1):
                        z[i] = mean[i] + dot(factor + i * d, z, i + 1)
