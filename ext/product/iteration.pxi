# EM for a mixture of products alone, with no Python between its steps.
# Takes Factor from factor.pxi, and Factors from factors.pxi.

cimport cython
from libc.math cimport NAN
from checks cimport index, per_row, require
from mixframe._ext.base cimport Iteration, WeightPrior
import numpy as np
from mixframe.errors import Breakdown

NO_STEP = "A component collapsed onto too few distinct rows. Give its family a prior, or use fewer components."


@cython.final
cdef class FactorIteration(Iteration):
    """The E-step and the M-step in one. It moves `current`, and its factors.

    `gather` is either the pair (X, w), which is swept without Python, or a function that adds up a sweep over rows.
    """

    cdef Factors current
    cdef WeightPrior weight_prior
    cdef object gather
    cdef const double[:, :] X
    cdef const double[::1] w
    cdef const double* weights
    cdef double[::1] sums
    cdef double total
    cdef bint direct

    def __cinit__(self, Factors current not None, WeightPrior weight_prior not None, gather, double total):
        self.current, self.weight_prior, self.gather, self.total = current, weight_prior, gather, total
        self.size, self.sums = current.size, np.empty(current.sums_size)
        self.direct = isinstance(gather, tuple)
        if self.direct:
            self.X, self.w = gather
            require(self.X is not None and self.X.shape[1] == current.d, "one column for each dimension")
            self.weights = per_row(self.w, self.X.shape[0])

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil:
        cdef index K = self.current.count, i
        cdef Member* members = self.current.members
        cdef double score
        for i in range(K):  # the prior is never shown the negative weights that momentum can reach
            if not point[i] >= 0:
                return NAN
        self.weight_prior.write_effective(point, K, &self.current.weights[0])
        for i in range(self.current.length):
            if not (<Factor> members[i].factor).move_to(point + members[i].point):
                return NAN
        if self.direct:
            self.sums[:] = 0
            self.current.add_sums(self.X, self.weights, NULL, &self.sums[0])
        else:
            with gil:
                self.sums = self.gather(self.current.sweep)
                per_row(self.sums, self.current.sums_size)
        score = self.sums[0] + self.weight_prior.value(point, K)
        for i in range(self.current.length):
            if not (<Factor> members[i].factor).step(
                &self.sums[1], self.current.statistics_of(&self.sums[0], i), self.current.width,
                image + members[i].point,
            ):
                if not trial:
                    raise Breakdown(NO_STEP)
                return NAN
            score += (<Factor> members[i].factor).prior_value()
        self.weight_prior.write_estimate(&self.sums[1], K, image)
        return score / self.total
