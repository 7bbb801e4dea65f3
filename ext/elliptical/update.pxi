# The M-step for Gaussian and Student-t components.
# Takes Ellipses from ellipses.pxi, and DOF_RATE and next_dof from tails.pxi.

cimport cython
from libc.math cimport log, sqrt
from libc.string cimport memcpy, memset
from checks cimport index, require
from mixframe._ext.base cimport EMPTY
from simd.linear cimport add_scaled, cholesky, dot, rescale, solve
import numpy as np
from mixframe.errors import Breakdown

cdef double RESOLUTION = 1e-15  # no deviation is a smaller share of its mean, which is known to about that
cdef double LEAST_UNIQUE = 1e-9  # the share of a column's variance that loadings always leave unexplained
COLLAPSE = (
    "A component collapsed onto too few distinct rows, or onto dependent columns, so its covariance is singular. "
    "Leave reg_covar at its default, raise it, or use fewer components."
)


@cython.final
cdef class Update:
    """A rule that turns statistics into parameters. The weights are a WeightPrior's business.

    tied: the components share one covariance. spherical: a covariance is a multiple of the identity.
    floor: a variance added to each column. ridge: the share of its own variance that is added instead, if that is more.
    prior: how many pseudo-rows each covariance gets, from a normal with the Cholesky factor `anchor`.
    least_dof: the fewest degrees of freedom, if those are learned.
    lone_floor: a further variance for each column, in a component that owns too few rows to have a covariance.
    shrinkage: for each column, a factor on its covariances with the others.
    free_sizes: whether each covariance can be rescaled by itself, in the form that it will be given.
    """

    def __cinit__(
        self, const double[::1] floor not None, bint tied, bint spherical, double ridge,
        anchor=None, double prior=0, double least_dof=0, lone_floor=None, shrinkage=None, bint free_sizes=True,
    ):
        self.free_sizes = free_sizes and not tied
        self.floor, self.tied, self.spherical, self.ridge = floor, tied, spherical, ridge
        self.prior = 0 if anchor is None else prior
        self.least_dof, self.fit_dof, self.shrinks = least_dof, least_dof > 0, shrinkage is not None
        self.lone_floor = np.zeros(len(floor)) if tied or lone_floor is None else lone_floor
        self.shrinkage = shrinkage if self.shrinks else floor
        require(len(self.lone_floor) == len(self.shrinkage) == len(floor), "one value for each column")
        if self.prior:
            self.anchor = anchor.ravel()
            self.target = (anchor @ anchor.T if anchor.ndim == 2 else anchor ** 2).ravel()

    def __call__(self, Ellipses current not None, const double[::1] sums not None):
        """The new (means, factors, dofs), from the statistics that `current` gathered."""
        return current.unpack(self.image(current, sums))[1:]

    def image(self, Ellipses current not None, const double[::1] sums not None):
        """The same as a flat point, whose weights are not set."""
        require(sums.shape[0] == current.sums_size and self.fits(current), "statistics of these components")
        image = np.empty(current.size)
        cdef double[::1] flat = image
        if not self.apply(current, &sums[0], &flat[0]):
            raise Breakdown(COLLAPSE)
        return image

    def log_prior(self, Ellipses ellipses not None):
        """Minus the pseudo-rows' divergence from the components, plus the log of the prior on fitted dofs."""
        require(self.fits(ellipses), "an update for these components")
        return self.add_prior(ellipses, 0)

    cdef bint fits(self, Ellipses current) noexcept:
        if self.prior and not self.anchor.shape[0] == self.target.shape[0] == current.area:
            return False
        if current.rank and (self.tied or self.spherical):
            return False
        return self.floor.shape[0] == current.d and (current.diagonal or not self.spherical)

    cdef bint apply(self, Ellipses current, const double* sums, double* image) noexcept nogil:
        """Write the new point, but for its weights. False if a covariance is singular."""
        cdef index K = current.count, d = current.d, area = current.area, k, i, j
        cdef const double* counts = sums + 1
        cdef Point new = current.split_point(image)
        cdef double total = 0, count
        cdef double* covariance
        for k in range(K):
            total += max(counts[k], EMPTY)
        for k in range(K):
            self.estimate(current, current.sums_of(<double*> sums, k), k, new)
        if self.tied:
            rescale(new.factors, area, counts[0] / total)
            for k in range(1, K):
                add_scaled(new.factors, counts[k] / total, new.factors + k * area, area)
        for k in range(K):
            covariance, count = new.factors + k * area, total if self.tied else counts[k]
            if self.tied and k > 0:
                memcpy(covariance, new.factors, area * sizeof(double))
            elif count < EMPTY:
                memcpy(covariance, current.point.factors + k * area, area * sizeof(double))
                i = d * current.rank
                memcpy(new.loadings + k * i, current.point.loadings + k * i, i * sizeof(double))
            elif current.rank:
                if not self.factorise(current, current.sums_of(<double*> sums, k), k, new):
                    return False
            else:
                for i in range(area if self.prior else 0):
                    covariance[i] += self.prior / (count + self.prior) * (self.target[i] - covariance[i])
                for i in range(d if self.shrinks and not current.diagonal else 0):
                    for j in range(i):
                        covariance[i * d + j] *= self.shrinkage[i] * self.shrinkage[j]
                if current.student and self.free_sizes:
                    rescale(covariance, area, 1 / self.expansion(current, current.sums_of(<double*> sums, k), k))
                if not cholesky(covariance, d, current.diagonal):
                    return False
        return True

    cdef double expansion(self, Ellipses current, Sums sums, index k) noexcept nogil:
        """The best common factor in the rows' precisions. Dividing it out (PX-EM) saves most of the iterations."""
        cdef double a = self.prior * self.anchor_distance(current, k) if self.prior else 0
        cdef double b = sums.count[0] * current.dof(k) - self.prior * current.d, c = sums.mass[0] * current.dof(k)
        return 2 * c / (b + sqrt(b * b + 4 * a * c)) if b > 0 and c > 0 else 1

    cdef double anchor_distance(self, Ellipses current, index k) noexcept nogil:
        """The pseudo-rows' mean squared distance from component k: tr(W T W'), a row of W at a time."""
        cdef const double* whitener = current.whiteners + k * current.area
        cdef index d = current.d, i, j
        cdef double total = 0
        for i in range(d):
            if current.diagonal:
                total += current.precision_at(k, i) * self.target[i]
            else:
                for j in range(i + 1):
                    total += whitener[i * d + j] * dot(&self.target[j * d], whitener + i * d, i + 1)
        return total

    cdef double add_prior(self, Ellipses current, double total) noexcept nogil:
        cdef index K = current.count, d = current.d, step = 1 if current.diagonal else d + 1, k, i
        cdef double volume
        for k in range(K if self.prior and self.fit_dof and current.student else 0):
            total += log(DOF_RATE * current.dof(k)) + 1 - DOF_RATE * current.dof(k)
        for k in range((1 if self.tied else K) if self.prior else 0):
            volume = 1
            for i in range(d):
                if not 1e-100 < volume < 1e100:  # as in Components.move_to
                    total, volume = total + self.prior * log(volume), 1
                volume *= current.whiteners[k * current.area + i * step] * self.anchor[i * step]
            total += self.prior * (log(volume) - current.log_volumes[k] - 0.5 * (self.anchor_distance(current, k) - d))
        return total

    cdef void estimate(self, Ellipses current, Sums sums, index k, Point new) noexcept nogil:
        """One component's own mean, degrees of freedom and covariance, with the noise, the ridge and the floor."""
        cdef index d = current.d, step = 1 if current.diagonal else d + 1, i, j
        cdef double* covariance = new.factors + k * current.area
        cdef bint owns = sums.count[0] >= EMPTY and sums.mass[0] > 0
        cdef double share = 1 / sums.count[0] if owns else 0, per_mass = 1 / sums.mass[0] if owns else 0
        # A variance needs 2 rows and a covariance d + 1. The lone floor sets in half a row short, and is whole at one.
        cdef double lack = (2.0 if current.diagonal and not current.rank else d + 1.0) - sums.count[0]
        cdef double shift, scatter, least, average = 0, lone = min(max(2 * lack - 1, 0.0), 1.0)
        memset(covariance, 0, current.area * sizeof(double))
        for i in range(d):
            shift = sums.first[i] * per_mass
            new.means[k * d + i] = current.point.means[k * d + i] + shift
            if not current.diagonal:
                for j in range(i):
                    covariance[i * d + j] = (sums.second[i * d + j] - shift * sums.first[j]) * share
            # A ridge on the moment about the old mean also covers what the subtraction loses.
            least = max(self.floor[i], self.ridge * sums.second[i * step] * share)
            scatter = sums.second[i * step] - shift * sums.first[i] + sums.mass[0] * current.noise[i]
            covariance[i * step] = scatter * share + least + lone * self.lone_floor[i]
            if self.ridge:
                covariance[i * step] += (RESOLUTION * new.means[k * d + i]) ** 2
            average += covariance[i * step] / d
        if self.spherical:
            for i in range(d):
                covariance[i] = average
        if current.student:
            new.dofs[k] = current.dof(k)
            if self.fit_dof and owns:
                new.dofs[k] = next_dof(new.dofs[k], d, sums.count[0], sums.excess[0], self.prior > 0, self.least_dof)

    cdef bint factorise(self, Ellipses current, Sums sums, index k, Point new) noexcept nogil:
        """A step of Rubin and Thayer's EM, from the variances that `estimate` left. The anchor is diagonal.

        The covariance S itself is never formed: `cross` is the reader times S.
        """
        cdef index d = current.d, rank = current.rank, i, j
        cdef const double* reader = current.readers + k * d * rank
        cdef const double* old = current.point.loadings + k * d * rank
        cdef double* variances = new.factors + k * d
        cdef double* loadings = new.loadings + k * d * rank
        cdef double* cross = current.spare
        cdef double* inner = cross + rank * d
        cdef double per_mass = 1 / sums.mass[0] if sums.mass[0] > 0 else 0, shift, added, explained
        cdef double scale = 1 / self.expansion(current, sums, k) if current.student else 1
        cdef double lent = self.prior / (sums.count[0] + self.prior), share = (1 - lent) / sums.count[0] * scale
        for j in range(d):
            variances[j] = scale * (variances[j] + lent * (self.target[j] - variances[j]) if lent else variances[j])
        for i in range(rank):
            shift = dot(reader + i * d, sums.first, d) * per_mass
            for j in range(d):  # the rows' own scatter, with the variances in place of its diagonal
                added = variances[j] - share * (sums.second[j] - sums.first[j] * per_mass * sums.first[j])
                cross[i * d + j] = share * (sums.second[(1 + i) * d + j] - shift * sums.first[j])
                cross[i * d + j] += reader[i * d + j] * added
            for j in range(i + 1):  # the factors' second moments
                inner[i * rank + j] = (i == j) + dot(cross + i * d, reader + j * d, d)
            for j in range(d):
                add_scaled(inner + i * rank, -reader[i * d + j], old + j * rank, i + 1)
        for i in range(rank):
            for j in range(d):
                loadings[j * rank + i] = cross[i * d + j]
        if not cholesky(inner, rank, False):
            return False
        solve(inner, rank, cross, d)
        for j in range(d):
            explained = 0
            for i in range(rank):
                explained += loadings[j * rank + i] * cross[i * d + j]
                loadings[j * rank + i] = cross[i * d + j]
            variances[j] = max(variances[j] - explained, LEAST_UNIQUE * variances[j])
        return cholesky(variances, d, True)
