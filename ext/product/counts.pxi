# Counts: Poisson, or negative binomial with the variance rate + dispersion * rate^2 and the shape 1 / dispersion.
# A small count is looked up. A large one takes Stirling's series, from where the look-ups end.
# Takes Room from factor.pxi, and Lookup and its helpers from lookup.pxi.

cimport cython
from libc.math cimport INFINITY, M_PI, NAN, lgamma, log, log1p, sqrt
from checks cimport index, per_row, require, require_valid
from mixframe._ext.base cimport EMPTY
from simd.blocks cimport LANES, if_greater, lane_sum, lanes, splat, vec, vlog
import numpy as np

cdef enum:
    SMALL = 32  # counts below this are looked up; from here on the series are good to 1e-13
    # A column's entries in a tile, after those of its small counts: four terms, or the four statistics of large counts.
    SPAN = 36
    DISPERSION = 32
    SHAPE = 33
    SLOPE = 34
    CONSTANT = 35
    # The statistics: sums of 1, of the count x, and of digamma and trigamma at shape + x less those at the shape.
    ROWS = 0
    TOTAL = 1
    DIGAMMA = 2
    TRIGAMMA = 3

cdef double LARGEST_COUNT = 2.0 ** 52
cdef double LOG_FACTORIAL = lgamma(SMALL)  # of the last small count
cdef double LEAST_EXCESS = 1e-8  # of the variance over a Poisson's, as a share of that
cdef double FAINT_EXCESS = 1e-3  # below this, rounding spoils the second derivative, and its expectation serves
cdef double MOST_DISPERSION = 1e6
cdef double STRIDE = 4  # the most by which one step multiplies or divides a dispersion


cdef inline vec vlog1p(vec x) noexcept nogil:
    cdef vec rounded = 1 + x
    return vlog(rounded) + (x - (rounded - 1)) / rounded


cdef inline vec stirling(vec z) noexcept nogil:
    """log gamma(z), less (z - 1/2) log z - z + log(2 pi) / 2."""
    cdef vec u = 1 / z, s = u * u
    return u * (1 / 12.0 - s * (1 / 360.0 - s * (1 / 1260.0)))


cdef inline vec log_rise(vec x, vec dispersion, vec shape) noexcept nogil:
    """log gamma(shape + x) - x log(shape) at a large x, up to a constant."""
    return (shape + x - 0.5) * vlog1p(dispersion * x) - x + stirling(shape + x)


cdef inline void rise_derivatives(vec x, vec dispersion, vec shape, vec* digamma, vec* trigamma) noexcept nogil:
    """Those functions at shape + x for a large x, up to constants that are small where the shape is large."""
    cdef vec u = 1 / (shape + x), s = u * u
    digamma[0] = vlog1p(dispersion * x) - 0.5 * u - s * (1 / 12.0 - s * (1 / 120.0 - s * (1 / 252.0)))
    trigamma[0] = s * (0.5 + u * (1 / 6.0 - s * (1 / 30.0 - s * (1 / 42.0)))) - x * dispersion * u


cdef struct Bend:
    # The log-likelihood near a dispersion, as slope and weight: -weight * log(v) - (weight + slope) * v0 / v, where
    # v = dispersion + 1 / rate is v0 now. That is exact for normal rows, and Newton's step in it is nearly exact.
    double slope, weight


cdef inline Bend likelihood_bend(const double* sums, double rate, double dispersion) noexcept nogil:
    cdef double shape = 1 / dispersion, v = dispersion + 1 / rate, n = sums[ROWS]
    cdef double gap = (n * rate - sums[TOTAL]) / (shape + rate)
    cdef double first = sums[DIGAMMA] - n * log1p(dispersion * rate) + gap  # derivatives in the shape
    cdef double second = sums[TRIGAMMA] + (n * rate * dispersion - gap) / (shape + rate)
    cdef double slope = -v * shape * shape * first
    cdef double weight = -v * v * shape ** 3 * (shape * second + 2 * first) - 2 * slope
    return Bend(slope, weight if weight > 0 and dispersion * rate > FAINT_EXCESS else n / 2)


@cython.final
cdef class Counts(Lookup):
    """`rates`, and `dispersions` unless they are Poisson, are (K, d). The statistics are (d, 2) or (d, 4).

    A rate's gamma prior peaks at its column's entry of `centres`, and is worth `prior` rows or `prior` events,
    whichever is less. The logarithm of a dispersion has a logistic prior, raised to the power `prior`.
    """

    cdef const double[::1] centres
    cdef bint dispersed
    cdef index each  # statistics for each column

    def __cinit__(self, rates, dispersions, const double[::1] centres not None, double prior):
        require(np.ndim(rates) == 2 and np.size(rates), "rates of shape (K, d)")
        self.count, self.d = np.shape(rates)
        self.dispersed, self.centres, self.prior = dispersions is not None, centres, prior
        require(not self.dispersed or np.shape(dispersions) == np.shape(rates), "a dispersion for each rate")
        require(centres.shape[0] == self.d, "a centre for each column")
        self.each = 4 if self.dispersed else 2
        self.width, self.slots, self.blank = self.each * self.d, self.d, SPAN * self.d
        self.hold(np.array([rates, dispersions] if self.dispersed else rates, dtype=float).ravel(), self.blank + 1)
        require_valid(self.derive(), "finite rates and dispersions above zero")

    def __reduce__(self):
        from mixframe._ext import rebuild

        values = np.array(<double[:self.size]> self.values).reshape(-1, self.count, self.d)
        return rebuild, ("Counts", values[0], values[1] if self.dispersed else None, np.array(self.centres), self.prior)

    cdef inline double* dispersions(self) noexcept nogil:
        return self.values + self.count * self.d

    cdef bint derive(self) noexcept nogil:
        cdef index tile, j, x
        cdef vec rate, dispersion = splat(0), log_excess, rise
        cdef vec* own
        for j in range(self.size):
            if not 0 < self.values[j] < INFINITY:
                return False
        for tile in range(self.tiles):
            for j in range(self.d):
                own, rate = self.logs + tile * self.span + j * SPAN, self.across(self.values + j, self.d, tile)
                own[0], own[SLOPE] = -rate, vlog(rate)
                if self.dispersed:
                    own[DISPERSION] = dispersion = self.across(self.dispersions() + j, self.d, tile)
                    own[SHAPE], log_excess = 1 / dispersion, vlog1p(dispersion * rate)
                    own[0], own[SLOPE] = -own[SHAPE] * log_excess, own[SLOPE] - log_excess
                own[CONSTANT] = own[0]
                for x in range(1, SMALL):
                    own[x] = own[x - 1] + own[SLOPE] + vlog((1 + dispersion * <double> (x - 1)) * (1.0 / x))
                if self.dispersed:
                    rise = own[SMALL - 1] - own[SLOPE] * <double> (SMALL - 1) + LOG_FACTORIAL
                    rise += vlog1p(dispersion * <double> (SMALL - 1))
                    own[CONSTANT] = rise - log_rise(splat(SMALL), dispersion, own[SHAPE])
        return True

    cdef int encode(self, Room* room) except -1 nogil:
        cdef index d = self.d, v, j, lane, row
        cdef vec x, large, z, log_factorial
        room.has_lists = False
        for row in range(room.vectors * LANES):
            room.lengths[row] = 0
        for v in range(room.vectors):
            room.common[v] = splat(0)
            for j in range(d):
                room.x[v * d + j] = x = screened(room.x[v * d + j], LARGEST_COUNT, room.common + v)
                large = if_greater(x, splat(SMALL - 1), x, splat(0))
                x = if_greater(large, splat(0), splat(NAN), x + <double> (j * SPAN))
                write_codes(x, self.blank, room.codes + (v * d + j) * LANES)
                if lane_sum(large) == 0:
                    continue
                room.has_lists, z = True, large + 1
                log_factorial = (z - 0.5) * vlog(z) - z + 0.5 * log(2 * M_PI) + stirling(z)
                room.common[v] -= if_greater(large, splat(0), log_factorial, splat(0))
                for lane in range(LANES):
                    row = v * LANES + lane
                    room.steps[row * d + room.lengths[row]].column = j
                    room.lengths[row] += lanes(&large)[lane] > 0
        return 0

    cdef inline vec cell(self, Room* room, index row, index j) noexcept nogil:
        return splat(lanes(room.x + row // LANES * self.d + j)[row % LANES])

    cdef vec listed_score(self, Room* room, index tile, index row) noexcept nogil:
        cdef vec x, score = splat(0)
        cdef const vec* own
        cdef index i, j
        for i in range(room.lengths[row]):
            j = room.steps[row * self.d + i].column
            own, x = self.logs + tile * self.span + j * SPAN, self.cell(room, row, j)
            score += own[CONSTANT] + x * own[SLOPE]
            if self.dispersed:
                score += log_rise(x, own[DISPERSION], own[SHAPE])
        return score

    cdef void tally_listed(self, Room* room, index tile, index row, const vec* share) noexcept nogil:
        cdef vec x, digamma, trigamma
        cdef vec* sums
        cdef index i, j, at
        for i in range(room.lengths[row]):
            j = room.steps[row * self.d + i].column
            at, x = tile * self.span + j * SPAN, self.cell(room, row, j)
            sums = room.tallies + at + SMALL
            sums[ROWS] += share[0]
            sums[TOTAL] += share[0] * x
            if self.dispersed:
                rise_derivatives(x, self.logs[at + DISPERSION], self.logs[at + SHAPE], &digamma, &trigamma)
                sums[DIGAMMA] += share[0] * digamma
                sums[TRIGAMMA] += share[0] * trigamma

    cdef void finish(self, Room* room, double* statistics, index pitch) noexcept nogil:
        """Digamma and trigamma rise by a term for each whole number below the count."""
        cdef vec above, term, digamma, trigamma
        cdef const vec* own
        cdef vec* tallies
        cdef vec* sums
        cdef index tile, j, x
        for tile in range(self.tiles):
            for j in range(self.d):
                own, tallies = self.logs + tile * self.span + j * SPAN, room.tallies + tile * self.span + j * SPAN
                sums, above = tallies + SMALL, tallies[SMALL + ROWS]
                if self.dispersed:
                    rise_derivatives(splat(SMALL), own[DISPERSION], own[SHAPE], &digamma, &trigamma)
                    sums[DIGAMMA] -= above * digamma
                    sums[TRIGAMMA] -= above * trigamma
                for x in range(SMALL - 1, -1, -1):
                    if self.dispersed:
                        term = 1 / (own[SHAPE] + <double> x)
                        sums[DIGAMMA] += above * term
                        sums[TRIGAMMA] -= above * term * term
                    above += tallies[x]
                    sums[TOTAL] += tallies[x] * <double> x
                sums[ROWS] = above
                for x in range(self.each):
                    self.add_across(sums[x], statistics + j * self.each + x, pitch, tile)

    cdef inline double pseudo_rows(self, index j, double prior) noexcept nogil:
        return prior / max(self.centres[j], 1.0)

    cdef double next_rate(self, const double* sums, index j, double dispersion) noexcept nogil:
        """The positive root of a quadratic, which is the mean count if there is no prior."""
        cdef double rows = self.pseudo_rows(j, max(self.prior, EMPTY)), events = rows * self.centres[j]
        cdef double a = rows * dispersion, b = max(sums[ROWS], 0.0) + rows - events * dispersion
        cdef double c = max(sums[TOTAL], 0.0) + events, root = sqrt(b * b + 4 * a * c)
        return 2 * c / (b + root) if b > 0 else (root - b) / (2 * a)

    cdef double next_dispersion(self, const double* sums, double rate, double dispersion) noexcept nogil:
        cdef Bend bend = likelihood_bend(sums, rate, dispersion)
        cdef double v = dispersion + 1 / rate, own = v / dispersion, beyond = v / (1 + dispersion)
        cdef double slope = bend.slope + self.prior * (own - 2 * beyond)
        cdef double weight = bend.weight + self.prior * max(own * (own - 2) + 2 * beyond * (2 - beyond), 0.0)
        if not weight > EMPTY:
            return dispersion
        dispersion = min(max(dispersion + v * slope / weight, dispersion / STRIDE), dispersion * STRIDE)
        return min(max(dispersion, LEAST_EXCESS / max(rate, 1.0)), MOST_DISPERSION)

    cdef void estimate(self, const double* statistics, index pitch, double* values) noexcept nogil:
        self.estimate_holding(statistics, pitch, NULL, values)

    cdef void estimate_holding(
        self, const double* statistics, index pitch, const double* held, double* values
    ) noexcept nogil:
        cdef index k, j, at
        cdef const double* sums
        for k in range(self.count):
            for j in range(self.d):
                at, sums = k * self.d + j, statistics + k * pitch + j * self.each
                values[at] = self.values[at]
                if not (held and held[k]):
                    values[at] = self.next_rate(sums, j, self.dispersions()[at] if self.dispersed else 0)
                if self.dispersed:
                    values[self.count * self.d + at] = self.next_dispersion(sums, values[at], self.dispersions()[at])

    cdef double prior_value(self) noexcept nogil:
        cdef double value = 0, ratio, dispersion
        cdef index at, j
        for at in range(self.count * self.d if self.prior else 0):
            j = at % self.d
            ratio = self.values[at] / self.centres[j]
            value += self.pseudo_rows(j, self.prior) * self.centres[j] * (log(ratio) + 1 - ratio)
            if self.dispersed:
                dispersion = self.dispersions()[at]
                value += self.prior * log(4 * dispersion / (1 + dispersion) / (1 + dispersion))
        return value

    def update(self, const double[:, ::1] statistics not None, const double[::1] held=None):
        """The M-step's rates and any dispersions, (1 or 2, K, d). Where `held` is not zero, the rates stay."""
        require(statistics.shape[0] == self.count and statistics.shape[1] == self.width, "statistics of these counts")
        cdef double[:, :, ::1] values = np.empty((1 + self.dispersed, self.count, self.d))
        self.estimate_holding(&statistics[0, 0], self.width, per_row(held, self.count), &values[0, 0, 0])
        return np.asarray(values)

    def rebased(self, const double[:, ::1] statistics not None, const double[:, ::1] dispersions not None):
        """The statistics as they would nearly be, had they been gathered under these other dispersions."""
        require(statistics.shape[0] == dispersions.shape[0] == self.count and self.dispersed, "K dispersions")
        require(statistics.shape[1] == self.width and dispersions.shape[1] == self.d, "statistics of these counts")
        cdef double[:, ::1] moved = np.array(statistics)
        cdef double rate, old, new, v, slope, first, second
        cdef double* sums
        cdef Bend bend
        cdef index k, j
        for k in range(self.count):
            for j in range(self.d):
                sums, old, new = &moved[k, j * self.each], self.dispersions()[k * self.d + j], dispersions[k, j]
                if sums[ROWS] > EMPTY and sums[TOTAL] > EMPTY:  # likelihood_bend, and then its inverse
                    rate = sums[TOTAL] / sums[ROWS]
                    bend, v = likelihood_bend(sums, rate, old), new + 1 / rate
                    slope = (bend.weight + bend.slope) * (old + 1 / rate) / v - bend.weight
                    first = -slope * new * new / v
                    second = -new * ((bend.weight + 2 * slope) * new ** 3 / (v * v) + 2 * first)
                    sums[DIGAMMA] = first + sums[ROWS] * log1p(new * rate)
                    sums[TRIGAMMA] = second - sums[TOTAL] * new / (1 / new + rate)
        return np.asarray(moved)
