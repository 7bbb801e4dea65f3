# The M-step for covariances that are composed as volume * axes @ diag(shape) @ axes.T, where components may share each.
# Takes COLLAPSE from update.pxi.

cimport cython
from libc.math cimport INFINITY, NAN, exp, log, sqrt
from libc.string cimport memcpy, memset
from checks cimport index, require
from mixframe._ext.base cimport Iteration
from simd.linear cimport add_scaled, cholesky, dot
import numpy as np
from mixframe.errors import Breakdown

cdef enum:
    IDENTITY = 0  # the places of the letters in "IEV"
    EQUAL = 1
    VARIABLE = 2
    MOST_ROUNDS = 30  # no round loses, so EM may finish what these leave

cdef double SETTLED = 1e-9  # a round that gains less than this a row is the last


@cython.final
cdef class Composition:
    """Volumes (K,), shapes (K, d) with a product of one, and axes (K, d, d) in columns, under a code such as "VEV".

    It moves them to the likeliest for given covariances, each part in turn with the others held. What is shared is
    repeated for each component. Without axes of their own, factors are standard deviations.
    """

    cdef int volume, shape, orientation
    cdef index count, d, area
    cdef double[::1] volumes
    cdef double[:, ::1] shapes, work
    cdef double[:, :, ::1] axes  # in rows
    cdef double[:, :, ::1] scatter  # the covariances along the axes

    def __cinit__(self, str code not None, volumes, shapes, axes):
        self.volume, self.shape, self.orientation = ["IEV".index(letter) for letter in code]
        self.volumes, self.shapes = np.array(volumes, float, order="C"), np.array(shapes, float, order="C")
        self.axes = np.array(np.swapaxes(axes, 1, 2), float, order="C")
        self.count, self.d = self.shapes.shape[0], self.shapes.shape[1]
        require(self.count > 0 and self.d > 0 and self.volumes.shape[0] == self.count, "a volume for each shape")
        require(np.shape(axes) == (self.count, self.d, self.d), "axes for each shape")
        self.area = self.d if self.orientation == IDENTITY else self.d * self.d
        self.scatter, self.work = np.empty((self.count, self.d, self.d)), np.empty((self.d, self.d))

    def __call__(self, factors, counts):
        """The likeliest (volumes, shapes, axes) for components with these factors and these numbers of rows."""
        cdef const double[::1] flat = np.ravel(factors), rows = np.ascontiguousarray(counts, float)
        require(flat.shape[0] == self.count * self.area and rows.shape[0] == self.count, "a factor and a count each")
        with nogil:
            self.fit(&flat[0], &rows[0])
        return np.array(self.volumes), np.array(self.shapes), np.array(self.axes).swapaxes(1, 2)

    cdef bint fit(self, const double* factors, const double* counts) noexcept nogil:
        """False, with nothing changed, if the factors are those of no covariances."""
        cdef index step = 1 if self.orientation == IDENTITY else self.d + 1, k, i
        cdef double before, loss
        for k in range(self.count):
            for i in range(self.d):
                if not (0 < factors[k * self.area + i * step] < INFINITY and counts[k] > 0):
                    return False
        for k in range(self.count):
            self.look_along_axes(k, factors + k * self.area)
        loss = self.stretch(counts)
        for _ in range(MOST_ROUNDS):
            if self.orientation == EQUAL:
                self.turn(0, self.count, counts)
            for k in range(self.count if self.orientation == VARIABLE else 0):
                self.turn(k, k + 1, counts)
            before, loss = loss, self.stretch(counts)
            if not before - loss > SETTLED:
                break
        return True

    cdef void look_along_axes(self, index k, const double* factor) noexcept nogil:
        cdef index d = self.d, i, j
        if self.orientation == IDENTITY:
            for i in range(d):
                self.scatter[k, i, i] = factor[i] * factor[i]
            return
        memset(&self.work[0, 0], 0, d * d * sizeof(double))
        for i in range(d):
            for j in range(d):
                add_scaled(&self.work[i, 0], self.axes[k, i, j], factor + j * d, j + 1)
        for i in range(d):
            for j in range(i + 1):
                self.scatter[k, i, j] = self.scatter[k, j, i] = dot(&self.work[i, 0], &self.work[j, 0], d)

    cdef double stretch(self, const double* counts) noexcept nogil:
        """The best shapes, and then the best volumes. Returns minus the log-likelihood a row, up to a constant."""
        cdef index K = self.count, d = self.d, k, i
        cdef double total = 0, pooled = 0, loss = 0
        if self.shape == EQUAL:
            for i in range(d):
                self.shapes[0, i] = 0
                for k in range(K):
                    self.shapes[0, i] += counts[k] * self.scatter[k, i, i] / self.volumes[k]
        for k in range(K):
            if self.shape == VARIABLE:
                for i in range(d):
                    self.shapes[k, i] = self.scatter[k, i, i]
            if self.shape == EQUAL and k:
                memcpy(&self.shapes[k, 0], &self.shapes[0, 0], d * sizeof(double))
            elif self.shape != IDENTITY:
                to_unit_product(&self.shapes[k, 0], d)
            self.volumes[k] = 0
            for i in range(d):
                self.volumes[k] += self.scatter[k, i, i] / self.shapes[k, i] / d
            total, pooled = total + counts[k], pooled + counts[k] * self.volumes[k]
        for k in range(K):
            if self.volume == EQUAL:
                self.volumes[k] = pooled / total
            loss += counts[k] * log(self.volumes[k])
        return d * loss / (2 * total)

    cdef void turn(self, index first, index last, const double* counts) noexcept nogil:
        """A sweep of Jacobi's method on the axes that these components share: each pair takes its best angle."""
        cdef index d = self.d, i, j, k
        cdef double weight, along, across, length, c, s
        for i in range(d):
            for j in range(i):
                along, across = 0, 0  # the gain is along * cos(2 angle) + across * sin(2 angle)
                for k in range(first, last):
                    weight = counts[k] / self.volumes[k] * (1 / self.shapes[k, j] - 1 / self.shapes[k, i])
                    along += weight * (self.scatter[k, i, i] - self.scatter[k, j, j]) / 2
                    across += weight * self.scatter[k, i, j]
                length = sqrt(along * along + across * across)
                if not 0 < length < INFINITY:
                    continue
                c, s = (length + along, across) if along >= 0 else (across, length - along)
                length = 1 / sqrt(c * c + s * s)
                c, s = c * length, s * length
                for k in range(first, last):
                    rotate(&self.axes[k, i, 0], &self.axes[k, j, 0], d, 1, c, s)
                    rotate(&self.scatter[k, i, 0], &self.scatter[k, j, 0], d, 1, c, s)
                    rotate(&self.scatter[k, 0, i], &self.scatter[k, 0, j], d, d, c, s)

    cdef bint project(self, double* factors, const double* counts) noexcept nogil:
        """Replace the factors by the likeliest that have this form. False if there are none."""
        cdef index d = self.d, k, i, j
        cdef double* covariance
        if not self.fit(factors, counts):
            return False
        memset(factors, 0, self.count * self.area * sizeof(double))
        for k in range(self.count):
            covariance = factors + k * self.area
            for j in range(d):
                if self.orientation == IDENTITY:
                    covariance[j] = self.volumes[k] * self.shapes[k, j]
                    continue
                for i in range(d):
                    add_scaled(
                        covariance + i * d, self.volumes[k] * self.shapes[k, j] * self.axes[k, j, i],
                        &self.axes[k, j, 0], i + 1,
                    )
            if not cholesky(covariance, d, self.orientation == IDENTITY):
                return False
        return True


cdef inline void rotate(double* a, double* b, index count, index step, double c, double s) noexcept nogil:
    cdef index i
    for i in range(count):
        a[i * step], b[i * step] = c * a[i * step] + s * b[i * step], c * b[i * step] - s * a[i * step]


cdef inline void to_unit_product(double* values, index count) noexcept nogil:
    cdef double logs = 0
    cdef index i
    for i in range(count):
        logs += log(values[i])
    logs = exp(-logs / count)
    for i in range(count):
        values[i] *= logs


@cython.final
cdef class ComposedIteration(Iteration):
    """The EM step of free covariances, followed by the composition's. Points are laid out as `Ellipses.flatten`.

    A component's rows, with its prior's, are in proportion to its weight plus `shift`.
    """

    cdef Iteration free
    cdef Composition composition
    cdef double shift
    cdef double[::1] counts, moved

    def __cinit__(self, Iteration free not None, Composition composition not None, double shift):
        require(free.size >= composition.count * (1 + composition.d + composition.area), "a step of these components")
        self.free, self.composition, self.shift, self.size = free, composition, shift, free.size
        self.counts, self.moved = np.empty(composition.count), np.empty(free.size)

    cdef bint project(self, double* point) noexcept nogil:
        cdef index K = self.composition.count, k
        for k in range(K):
            self.counts[k] = point[k] + self.shift
        return self.composition.project(point + K * (1 + self.composition.d), &self.counts[0])

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil:
        if trial:  # momentum leaves the form, and a model outside it could score more than any inside
            memcpy(&self.moved[0], point, self.size * sizeof(double))
            point = &self.moved[0]
            if not self.project(&self.moved[0]):
                return NAN
        cdef double score = self.free.apply(point, image, trial)
        if score != score or self.project(image):
            return score
        if not trial:
            raise Breakdown(COLLAPSE)
        return NAN
