# Quasi-random nodes from the density that mixframe/integration/proposal.py describes.

cimport cython
from libc.math cimport M_PI, lgamma, log, sqrt
from libc.stdint cimport int32_t
from checks cimport index, per_row, require
from simd.blocks cimport EXP_FLOOR, LANES, allocate, lanes, release, splat, vec, vexp, vlog
import numpy as np

cdef enum:
    RUN_VECTORS = 8  # of nodes that are made together: a power of two that fits the registers
    RUN = 8 * LANES

cdef double CELL = 2.0 ** -30  # a Sobol coordinate is a whole number of these


cdef inline void take_logs(double* x) noexcept nogil:
    cdef index v
    for v in range(RUN_VECTORS):
        (<vec*> x)[v] = vlog((<vec*> x)[v])


@cython.final
cdef class SobolProposal:
    """2^m points of a Sobol net, from its directions (d + 3, m), mapped to a mixture of two leaning t densities.

    The normal quantile of u is 2u - 1 times the polynomial `series` in 2 sqrt(-log(4u(1 - u))) / reach - 1.
    """

    cdef const int32_t[:, ::1] directions
    cdef int32_t[:, ::1] first_run
    cdef const double[::1] series
    cdef double reach, wide_share, wide_scale, lean_mean
    cdef index d, count

    def __cinit__(self, directions, series, double reach, double wide_share, double wide_scale, double lean_mean):
        self.directions, self.series, self.reach = directions, series, reach
        self.wide_share, self.wide_scale, self.lean_mean = wide_share, wide_scale, lean_mean
        require(len(directions) > 3 and self.directions.shape[1] <= 30 and len(series), "directions (d + 3, m)")
        self.d, self.count = len(directions) - 3, 1 << self.directions.shape[1]
        self.first_run = np.empty((self.d + 3, RUN), np.int32)
        cdef index i, j
        for j in range(self.d + 3):
            for i in range(RUN):
                self.first_run[j, i] = self.coordinate(j, i % self.count)

    cdef inline int32_t coordinate(self, index j, index point) noexcept nogil:
        cdef int32_t value = 0
        cdef index bit
        for bit in range(self.directions.shape[1]):
            value ^= self.directions[j, bit] * (point >> bit & 1)
        return value

    cdef inline void uniforms(self, index j, index first, int32_t shift, double* u) noexcept nogil:
        cdef const int32_t* run = &self.first_run[j, 0]
        cdef index i
        shift ^= self.coordinate(j, first)
        for i in range(RUN):
            u[i] = ((run[i] ^ shift) + 0.5) * CELL

    cdef inline void to_normals(self, double* u) noexcept nogil:
        cdef double s[RUN]
        cdef vec total[RUN_VECTORS]
        cdef double stretch = 2 / self.reach
        cdef index i, v
        for i in range(RUN):
            s[i] = min(4 * u[i] * (1 - u[i]), 1.0)
        take_logs(s)
        for i in range(RUN):
            s[i] = sqrt(-s[i]) * stretch - 1
        for v in range(RUN_VECTORS):
            total[v] = splat(0)
        for i in range(self.series.shape[0] - 1, -1, -1):
            for v in range(RUN_VECTORS):
                total[v] = total[v] * (<vec*> s)[v] + self.series[i]
        for v in range(RUN_VECTORS):
            (<vec*> u)[v] = (2 * (<vec*> u)[v] - 1) * total[v]

    cdef void standard(
        self, index first, const int32_t* shifts, const double* skew, double* Z, double* out
    ) noexcept nogil:
        """A run of leaning points, (d, RUN), and minus the log of their density, but for the t's constant."""
        cdef double choice[RUN]
        cdef double radius[RUN]
        cdef double squares[RUN]
        cdef double stretch[RUN]
        cdef double* z
        cdef double root, lean, mean = self.lean_mean, power = 2 + self.d / 2.0, wide = self.wide_scale
        cdef double odds = log(self.wide_share / (1 - self.wide_share)) - self.d * log(wide)
        cdef vec narrow, ratio
        cdef index i, j, v
        self.uniforms(0, first, shifts[0], choice)
        self.uniforms(1, first, shifts[1], radius)
        self.uniforms(2, first, shifts[2], squares)
        for i in range(RUN):
            radius[i] *= squares[i]
            choice[i], squares[i], stretch[i] = wide if choice[i] < self.wide_share else 1, 0, 1
        take_logs(radius)  # minus twice the log of two uniforms' product is chi-squared with 4 degrees of freedom
        for i in range(RUN):
            radius[i] = choice[i] * sqrt(-2 / radius[i])
        for j in range(self.d):
            z = Z + j * RUN
            self.uniforms(3 + j, first, shifts[3 + j], z)
            self.to_normals(z)
            for i in range(RUN):
                z[i] *= radius[i]
                squares[i] += z[i] * z[i]
            lean = skew[j] if skew else 0
            for i in range(RUN if lean else 0):
                root = sqrt(4 + z[i] * z[i])
                stretch[i] *= 1 + lean * z[i] / root
                z[i] += lean * (root - mean)
        for v in range(RUN_VECTORS):
            narrow = -power * vlog(1 + 0.25 * (<vec*> squares)[v])
            ratio = odds - power * vlog(1 + 0.25 / (wide * wide) * (<vec*> squares)[v]) - narrow
            (<vec*> out)[v] = vlog((<vec*> stretch)[v] / (1 + vexp(ratio, EXP_FLOOR))) - narrow

    def nodes(
        self, const double[::1] uniforms not None, const double[:] centre not None, const double[:, :] scale not None,
        const double[::1] skew, double log_volume,
    ):
        """The points centre + scale @ z and their log-weights. d + 3 uniform numbers shift the net's digits."""
        cdef index d = self.d, first = 0, size = min(<index> RUN, self.count), i, j, v
        require(centre.shape[0] == scale.shape[0] == scale.shape[1] == d, "a centre (d,) and a scale (d, d)")
        per_row(uniforms, d + 3)
        cdef const double* leans = per_row(skew, d)
        table = np.empty((d + 1, self.count))
        cdef double[:, ::1] out = table
        cdef double constant = lgamma(2 + d / 2.0) - d / 2.0 * log(4 * M_PI) + log(1 - self.wide_share)
        cdef vec total[RUN_VECTORS]
        cdef vec* Z = allocate((d + 1) * RUN_VECTORS + d + 3)
        cdef vec* logs = Z + d * RUN_VECTORS
        cdef int32_t* shifts = <int32_t*> (logs + RUN_VECTORS)
        with nogil:
            constant = log_volume - log(self.count) - constant
            for j in range(d + 3):
                shifts[j] = <int32_t> (uniforms[j] / CELL) if 0 <= uniforms[j] < 1 else 0
            while first < self.count:
                self.standard(first, shifts, leans, lanes(Z), lanes(logs))
                for i in range(size):
                    out[d, first + i] = lanes(logs)[i] + constant
                for i in range(d):
                    for v in range(RUN_VECTORS):
                        total[v] = splat(0)
                    for j in range(d):
                        for v in range(RUN_VECTORS):
                            total[v] += scale[i, j] * Z[j * RUN_VECTORS + v]
                    for j in range(size):
                        out[i, first + j] = lanes(total)[j] + centre[i]
                first += RUN
            release(Z)
        return table[:d].T, table[d]
