# The parameters of Gaussian or Student-t components, and all that the loops derive from them.
# Takes log_constant from tails.pxi.

cimport cython
from libc.math cimport INFINITY, isfinite, log
from libc.string cimport memcmp, memcpy, memset
from checks cimport index, require, require_valid
from simd.blocks cimport LANES, TILE, allocate, release, store_rows, vec
from simd.cells cimport Cells, cells_of, load_cells
from simd.distances cimport whiten
from simd.linear cimport add_scaled, dot, invert
from elliptical.loadings cimport find_reader, unexplained
import numpy as np


cdef class Components:
    def __cinit__(self, weights, means, factors, noise=None, dofs=None, loadings=None, lifts=None):
        means, factors = np.asarray(means), np.asarray(factors)
        require(means.ndim == 2 and means.size > 0, "means of shape (K, d)")
        self.count, self.d = means.shape
        self.diagonal, self.student = factors.ndim == 2, dofs is not None
        require(factors.shape == means.shape + (() if self.diagonal else (self.d,)), "one factor for each mean")
        require(np.shape(weights) == (self.count,), "one weight for each mean")
        require(dofs is None or np.shape(dofs) == (self.count,), "degrees of freedom for each mean")
        require(noise is None or np.shape(noise) == (self.d,), "one noise variance for each column")
        require(lifts is None or np.shape(lifts) == (self.count,), "one lift for each mean")
        if loadings is not None:
            require(self.diagonal, "diagonal factors beside loadings")
            require(np.ndim(loadings) == 3 and np.shape(loadings)[:2] == means.shape, "loadings of shape (K, d, rank)")
            self.rank, loadings = np.shape(loadings)[2], np.ravel(loadings)
        cdef index K = self.count, d = self.d, rank = self.rank
        self.area = d if self.diagonal else d * d
        self.padded_area = d if self.diagonal else (d + 1) * (d + 1)
        self.size = K * (1 + d + self.area + self.student + d * rank)
        self.stride = self.area + d * rank + d + 2
        self.sums_size = 1 + K * (1 + self.stride)
        self.memory = allocate((self.size + K * (self.area + 4 + d * rank) + d + rank * (rank + d)) // LANES + 2)
        self.whiteners = <double*> self.memory
        memset(self.whiteners + K * self.area, 0, sizeof(vec))  # vectors read past the end of a whitener
        self.point = self.split_point(self.whiteners + K * self.area + LANES)
        self.noise = self.point.weights + self.size
        self.lifts = self.noise + d
        self.constants, self.blurs, self.log_volumes = self.lifts + K, self.lifts + 2 * K, self.lifts + 3 * K
        self.readers = self.lifts + 4 * K
        self.spare = self.readers + K * d * rank
        parts = [weights, means.ravel(), factors.ravel(), dofs, loadings]
        parts += [np.zeros(d) if noise is None else noise, np.zeros(K) if lifts is None else lifts]
        cdef const double[::1] flat = np.concatenate([part for part in parts if part is not None], dtype=float)
        memcpy(self.noise, &flat[self.size], (d + K) * sizeof(double))
        require_valid(self.move_to(&flat[0], &flat[0]), "finite means, weights of at least zero and positive scales")

    def __dealloc__(self):
        release(self.memory)
        release(self.screen.memory)

    def __reduce__(self):
        from mixframe._ext import rebuild  # in the build that the receiving processor can run

        flat, noise = self.flatten(), np.array(<double[:self.d]> self.noise)
        lifts = np.array(<double[:self.count]> self.lifts)
        weights, means, factors, dofs = self.unpack(flat)
        more = (self.loadings(flat), lifts) if self.rank or lifts.any() else ()
        return rebuild, (type(self).__name__, weights, means, factors, noise, dofs, *more)

    cdef Point split_point(self, double* flat) noexcept nogil:
        cdef index K = self.count, end = K * (1 + self.d + self.area)
        return Point(flat, flat + K, flat + K * (1 + self.d), flat + end, flat + end + K * self.student)

    @cython.final
    cdef Sums sums_of(self, double* flat, index k) noexcept nogil:
        """Component k's part of the flat array [log-likelihood, counts, each component's statistics]."""
        cdef double* own = flat + 1 + self.count + k * self.stride
        cdef double* end = own + self.stride
        return Sums(flat + 1 + k, own, end - 2 - self.d, end - 2, end - 1)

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
        return flat[:K], flat[K:K + K * d].reshape(K, d), factors, flat[end:end + K] if self.student else None

    def loadings(self, flat):
        """Those of a flat point, if there are any."""
        return flat[self.size - self.count * self.d * self.rank:].reshape(self.count, self.d, -1) if self.rank else None

    def whitener(self):
        """The inverse of the first factor."""
        return np.array(<double[:self.area]> self.whiteners).reshape([self.d] if self.diagonal else [self.d, self.d])

    cdef bint move_to(self, const double* flat, const double* weights) noexcept nogil:
        """Take on new parameters, and score rows with these weights. False if they are not those of a density."""
        cdef index d = self.d, step = 1 if self.diagonal else d + 1, k, i, j
        cdef double constant, blur, volume
        cdef double* factor
        cdef double* whitener
        cdef bint is_noisy = False
        for i in range(d):
            is_noisy |= self.noise[i] != 0
        memcpy(self.point.weights, flat, self.size * sizeof(double))
        self.screen.has_units = self.screen.has_bounds = False
        for k in range(self.count):
            if self.student and not 0 < self.point.dofs[k] < INFINITY:
                return False
            factor, whitener = self.point.factors + k * self.area, self.whiteners + k * self.area
            if k and not self.diagonal and not memcmp(factor, factor - self.area, self.area * sizeof(double)):
                memcpy(whitener, whitener - self.area, self.area * sizeof(double))
            else:
                invert(factor, d, self.diagonal, whitener)
            self.log_volumes[k] = 0
            if self.rank and not find_reader(
                self.point.loadings + k * d * self.rank, whitener, d, self.rank, self.readers + k * d * self.rank,
                self.spare, self.log_volumes + k,
            ):
                return False
            constant, blur, volume = log_constant(self.dof(k), d) - self.log_volumes[k] + self.lifts[k], 0, 1
            for i in range(d):
                if not (0 < factor[i * step] < INFINITY and isfinite(self.point.means[k * d + i])):
                    return False
                if not 1e-100 < volume < 1e100:  # one logarithm serves many columns, until their product nears overflow
                    constant, volume = constant - log(volume), 1
                volume *= factor[i * step]
                if self.diagonal:
                    blur += self.noise[i] * self.precision_at(k, i) if is_noisy else 0
                else:
                    for j in range(i + 1 if is_noisy else 0):
                        blur += self.noise[j] * whitener[i * d + j] * whitener[i * d + j]
            if not (weights[k] >= 0 and isfinite(blur) and isfinite(dot(whitener, whitener, self.area))):
                return False
            self.constants[k], self.blurs[k] = constant + log(weights[k] / volume), blur
        return True

    cdef double precision_at(self, index k, index j) noexcept nogil:
        """Entry (j, j) of the inverse of a scale matrix that is diagonal but for any loadings."""
        cdef index d = self.d, start = k * d * self.rank
        cdef double share = unexplained(self.point.loadings + start, self.readers + start, d, self.rank, j)
        return self.whiteners[k * d + j] ** 2 * share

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

    def whitened(self, X not None):
        """The rows about the first component's mean, in the coordinates where its full scale matrix is the identity."""
        require(not self.diagonal, "full factors")
        cdef Cells cells = cells_of(X, self.d)
        answer = np.empty((cells.n, self.d))
        cdef double[:, ::1] white = answer
        cdef vec* x = allocate(TILE * self.d)
        cdef index first = 0, rows
        with nogil:
            while first < cells.n:
                rows = min(<index> TILE * LANES, cells.n - first)
                load_cells(&cells, first, rows, x)
                whiten(x, TILE, self.d, self.point.means, self.whiteners)
                store_rows(x, white[first:first + rows])
                first += rows
        release(x)
        return answer

    def colour(self, const index[::1] labels not None, double[:, ::1] Z not None):
        """Turn standard rows, in place, into draws from the labelled components."""
        require(Z.shape[0] == labels.shape[0] and Z.shape[1] == self.d, "Z of shape (n, d)")
        require(not self.rank, "components without loadings")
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
