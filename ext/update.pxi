# The M-step for Gaussian components.

cdef double EMPTY = 1e-12  # a component with fewer rows than this keeps its mean and covariance
COLLAPSE = (
    "A component collapsed onto too few distinct rows, or onto dependent columns, so its covariance is singular. "
    "Leave reg_covar at its default, raise it, or use fewer components."
)


@cython.final
cdef class Update:
    """A rule that turns statistics into parameters.

    tied: the components share one covariance. spherical: a covariance is a multiple of the identity.
    floor: a variance added to each column. ridge: the share of its own variances added to a covariance.
    prior: how many pseudo-rows pull each covariance towards the weighted harmonic mean of them all. That mean is
    never much wider than any well-filled component, so narrow components stay narrow.
    """

    cdef bint tied, spherical
    cdef const double[::1] floor
    cdef double ridge, prior

    def __cinit__(self, const double[::1] floor not None, bint tied, bint spherical, double ridge, double prior):
        self.floor, self.tied, self.spherical, self.ridge, self.prior = floor, tied, spherical, ridge, prior

    def __call__(self, Ellipses current not None, const double[::1] sums not None):
        """The new (weights, means, factors), from the statistics that `current` gathered."""
        require(sums.shape[0] == current.sums_size and self.fits(current), "statistics of these components")
        image = np.empty(current.size)
        cdef double[::1] flat = image
        if not self.apply(current, &sums[0], &flat[0]):
            raise ValueError(COLLAPSE)
        return current.unpack(image)

    cdef bint fits(self, Ellipses current) noexcept:
        return self.floor.shape[0] == current.d and (current.diagonal or not self.spherical)

    cdef int apply(self, Ellipses current, const double* flat_sums, double* image) except -1 nogil:
        """Write the new point. False if a covariance is singular."""
        cdef index K = current.count, d = current.d, area = current.area, k, i
        cdef Sums sums = current.split_sums(<double*> flat_sums)
        cdef Point new = current.split_point(image)
        cdef double total = 0, count
        cdef double* covariance
        cdef bint definite = True
        cdef vec* memory = allocate(2 * area // LANES + 1)
        cdef double* pooled = <double*> memory

        for k in range(K):
            total += max(sums.counts[k], EMPTY)
        memset(pooled, 0, area * sizeof(double))
        for k in range(K):
            count = max(sums.counts[k], EMPTY)
            new.weights[k] = count / total
            self.estimate(current, sums, k, new.means + k * d, new.factors + k * area)
            add_scaled(pooled, new.weights[k], new.factors + k * area, area)
        if self.prior > 0:
            if not self.tied and K > 1:
                self.harmonic_mean(current, new.weights, pooled, pooled + area)
            if not current.diagonal:
                decorrelate(pooled, d, min(1.0, (d / total) ** 2))

        for k in range(K):
            covariance = new.factors + k * area
            if self.tied and k > 0:
                memcpy(covariance, new.factors, area * sizeof(double))
            elif sums.counts[k] < EMPTY and not self.tied:
                memcpy(covariance, current.point.factors + k * area, area * sizeof(double))
            else:
                count = total if self.tied else sums.counts[k]
                if self.tied:
                    for i in range(area):
                        covariance[i] *= new.weights[0]
                    for i in range(1, K):
                        add_scaled(covariance, new.weights[i], new.factors + i * area, area)
                if self.prior > 0:
                    for i in range(area):
                        covariance[i] += self.prior / (count + self.prior) * (pooled[i] - covariance[i])
                definite &= cholesky(covariance, d, current.diagonal)
        release(memory)
        return definite

    cdef void estimate(self, Ellipses current, Sums sums, index k, double* mean, double* covariance) noexcept nogil:
        """One component's own mean and covariance, with the ridge and the floor."""
        cdef index d = current.d, step = 1 if current.diagonal else d + 1, i, j
        cdef const double* first = sums.firsts + k * d
        cdef const double* second = sums.seconds + k * current.area
        cdef double share = 1 / sums.counts[k] if sums.counts[k] >= EMPTY else 0
        cdef double shift, variance, average = 0
        memset(covariance, 0, current.area * sizeof(double))
        for i in range(d):
            shift = first[i] * share
            mean[i] = current.point.means[k * d + i] + shift
            if not current.diagonal:
                for j in range(i):
                    covariance[i * d + j] = (second[i * d + j] - shift * first[j]) * share
            # A ridge on the moment about the old mean also covers what the subtraction loses.
            variance = (second[i * step] * (1 + self.ridge) - shift * first[i]) * share + self.floor[i]
            covariance[i * step] = variance
            average += variance / d
        if self.spherical:
            for i in range(d):
                covariance[i] = average

    cdef void harmonic_mean(self, Ellipses current, double* weights, double* out, double* scratch) noexcept nogil:
        """The inverse of the current components' mean precision. Leaves `out` alone if rounding ruins that."""
        cdef index d = current.d, area = current.area, k
        memset(scratch, 0, area * sizeof(double))
        for k in range(current.count):
            add_gram(scratch, weights[k], current.whiteners + k * area, d, current.diagonal)
        if cholesky(scratch, d, current.diagonal):
            invert(scratch, d, current.diagonal, out)
            memset(scratch, 0, area * sizeof(double))
            add_gram(scratch, 1, out, d, current.diagonal)
            memcpy(out, scratch, area * sizeof(double))


cdef void decorrelate(double* covariance, index d, double share) noexcept nogil:
    """Take a share off every correlation, which keeps a table with more columns than rows from being flat."""
    cdef index i, j
    for i in range(d):
        for j in range(i):
            covariance[i * d + j] *= 1 - share
