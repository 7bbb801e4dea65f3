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
    prior: how many pseudo-rows each covariance gets, from a normal with the Cholesky factor `anchor`.
    weight_prior: how many pseudo-rows each weight gets.
    """

    cdef bint tied, spherical
    cdef const double[::1] floor, anchor
    cdef double[::1] target
    cdef double ridge, prior, weight_prior

    def __cinit__(
        self, const double[::1] floor not None, bint tied, bint spherical, double ridge,
        anchor=None, double prior=0, double weight_prior=0,
    ):
        self.floor, self.tied, self.spherical, self.ridge = floor, tied, spherical, ridge
        self.prior, self.weight_prior = 0 if anchor is None else prior, weight_prior
        if self.prior:
            self.anchor = anchor.ravel()
            self.target = (anchor @ anchor.T if anchor.ndim == 2 else anchor ** 2).ravel()

    def __call__(self, Ellipses current not None, const double[::1] sums not None):
        """The new (weights, means, factors), from the statistics that `current` gathered."""
        require(sums.shape[0] == current.sums_size and self.fits(current), "statistics of these components")
        image = np.empty(current.size)
        cdef double[::1] flat = image
        if not self.apply(current, &sums[0], &flat[0]):
            raise ValueError(COLLAPSE)
        return current.unpack(image)

    cdef bint fits(self, Ellipses current) noexcept:
        if self.prior and not self.anchor.shape[0] == self.target.shape[0] == current.area:
            return False
        return self.floor.shape[0] == current.d and (current.diagonal or not self.spherical)

    cdef bint apply(self, Ellipses current, const double* flat_sums, double* image) noexcept nogil:
        """Write the new point. False if a covariance is singular."""
        cdef index K = current.count, d = current.d, area = current.area, k, i
        cdef Sums sums = current.split_sums(<double*> flat_sums)
        cdef Point new = current.split_point(image)
        cdef double total = 0, count
        cdef double* covariance
        for k in range(K):
            total += max(sums.counts[k], EMPTY)
        for k in range(K):
            new.weights[k] = (max(sums.counts[k], EMPTY) + self.weight_prior) / (total + K * self.weight_prior)
            self.estimate(current, sums, k, new.means + k * d, new.factors + k * area)
        if self.tied:
            rescale(new.factors, area, sums.counts[0] / total)
            for k in range(1, K):
                add_scaled(new.factors, sums.counts[k] / total, new.factors + k * area, area)
        for k in range(K):
            covariance, count = new.factors + k * area, total if self.tied else sums.counts[k]
            if self.tied and k > 0:
                memcpy(covariance, new.factors, area * sizeof(double))
            elif count < EMPTY:
                memcpy(covariance, current.point.factors + k * area, area * sizeof(double))
            else:
                for i in range(area if self.prior else 0):
                    covariance[i] += self.prior / (count + self.prior) * (self.target[i] - covariance[i])
                if not cholesky(covariance, d, current.diagonal):
                    return False
        return True

    cdef double log_prior(self, Ellipses current) noexcept nogil:
        """What the pseudo-rows add to the objective: minus their divergence from the components and the weights."""
        cdef index K = current.count, d = current.d, k, i, j
        cdef const double* whitener
        cdef double total = 0, squares, entry, volume
        for k in range(K if self.weight_prior else 0):
            total += self.weight_prior * log(K * current.point.weights[k])
        for k in range((1 if self.tied else K) if self.prior else 0):
            whitener, squares, volume = current.whiteners + k * current.area, 0, 1
            for i in range(d):
                if current.diagonal:
                    entry = whitener[i] * self.anchor[i]
                    squares += entry * entry
                else:
                    # tr(W T W'), a row of W at a time
                    entry = whitener[i * d + i] * self.anchor[i * d + i]
                    for j in range(i + 1):
                        squares += whitener[i * d + j] * dot(&self.target[j * d], whitener + i * d, i + 1)
                if not 1e-100 < volume < 1e100:
                    total, volume = total + self.prior * log(volume), 1
                volume *= entry
            total += self.prior * (log(volume) - 0.5 * (squares - d))
        return total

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
