# EM for a mixture of ellipses alone, with no Python between its steps.
# Takes Ellipses from ellipses.pxi, and COLLAPSE and Update from update.pxi.

cimport cython
from libc.math cimport NAN
from checks cimport index, per_row, require
from mixframe._ext.base cimport Iteration, WeightPrior
from simd.cells cimport Cells, cells_of
import numpy as np
from mixframe.errors import Breakdown


@cython.final
cdef class EllipseIteration(Iteration):
    """The E-step and the M-step in one. It moves `current`.

    `gather` is either the pair (X, w), which is swept without Python, or a function that adds up a sweep over rows.
    """

    cdef Ellipses current
    cdef Update update
    cdef WeightPrior weight_prior
    cdef object gather
    cdef Cells X
    cdef const double[::1] w
    cdef const double* weights
    cdef double[::1] sums, effective
    cdef double total
    cdef bint direct

    def __cinit__(
        self, Ellipses current not None, Update update not None, WeightPrior weight_prior not None, gather, double total
    ):
        require(update.fits(current), "an update for these components")
        self.current, self.update, self.gather, self.total = current, update, gather, total
        self.weight_prior, self.effective = weight_prior, np.empty(current.count)
        self.size, self.sums = current.size, np.empty(current.sums_size)
        self.direct = isinstance(gather, tuple)
        if self.direct:
            self.X, self.w = cells_of(gather[0], current.d), gather[1]
            self.weights = per_row(self.w, self.X.n)

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil:
        cdef index K = self.current.count, k
        for k in range(K):  # the prior is never shown the negative weights that momentum can reach
            if not point[k] >= 0:
                return NAN
        self.weight_prior.write_effective(point, K, &self.effective[0])
        if not self.current.move_to(point, &self.effective[0]):
            return NAN
        if self.direct:
            self.sums[:] = 0
            self.current.prepare(self.X.n, True)
            self.current.add_sums(&self.X, self.weights, NULL, &self.sums[0])
        else:
            with gil:
                self.sums = self.gather(self.current.sweep)
                per_row(self.sums, self.current.sums_size)
        if self.update.apply(self.current, &self.sums[0], image):
            self.weight_prior.write_estimate(&self.sums[1], K, image)
            return (self.sums[0] + self.update.add_prior(self.current, self.weight_prior.value(point, K))) / self.total
        if not trial:
            raise Breakdown(COLLAPSE)
        return NAN
