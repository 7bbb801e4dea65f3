# Weighted k-means for starts: greedy k-means++ seeds, Lloyd's steps, and swaps that move a centre
# from where it is least needed to where rows are served worst.

cimport cython
from libc.math cimport INFINITY, log
from libc.string cimport memcpy
from checks cimport index, per_row, require
from simd.blocks cimport (
    LANES, VECTORS, allocate, if_greater, lane_sum, load_values, release, splat, vec, vectors_for, vmax, vmin,
)
from simd.cells cimport Cells, cells_of, copy_row, load_rows
from simd.linear cimport dot
from simd.distances cimport diagonal_distances
import numpy as np

__all__ = ["extremes", "kmeans", "ranges"]

cdef double NEAR_TIE = 1 - 1e-9  # an alternative must cost less than this share, so that rounding never breaks a tie
cdef double LLOYD_GAIN = 1e-3  # steps end once one saves less than this share of a column's cost
cdef double SWAP_GAIN = 1e-6  # the share of the cost that a swap must save
cdef index FIRST_STEPS = 5, LAST_STEPS = 30  # the most of Lloyd's steps before the swaps, and after them


@cython.final
cdef class Clustering:
    cdef const double[:, ::1] Z
    cdef double[:, ::1] centres, totals
    cdef double[::1] per_centre
    cdef index n, d, count, vectors
    cdef vec* x
    cdef vec* w
    cdef vec* nearest  # squared distance to the nearest centre
    cdef vec* runner_up  # and to the next
    cdef vec* label
    cdef vec* trial
    cdef vec* cumulative
    cdef const double* uniforms

    def __cinit__(self, const double[:, ::1] Z, const double[::1] w, index count):
        self.Z, self.count = Z, count
        self.n, self.d, self.vectors = Z.shape[0], Z.shape[1], vectors_for(Z.shape[0])
        self.centres, self.totals = np.zeros((2, count, self.d))
        self.per_centre = np.zeros(count)
        self.x = allocate(self.vectors * (self.d + 6))
        self.w = self.x + self.vectors * self.d
        self.nearest = self.w + self.vectors
        self.runner_up = self.nearest + self.vectors
        self.label = self.runner_up + self.vectors
        self.trial = self.label + self.vectors
        self.cumulative = self.trial + self.vectors
        load_rows(Z, 0, self.n, self.x)
        load_values(per_row(w, self.n), self.n, 1, self.w)

    def __dealloc__(self):
        release(self.x)

    cdef double tally(self) noexcept nogil:
        """Prepare to draw rows in proportion to their weighted squared distance, and return the total."""
        cdef double* cumulative = <double*> self.cumulative
        cdef double total = 0
        cdef index i
        for i in range(self.n):
            total += (<double*> self.w)[i] * (<double*> self.nearest)[i]
            cumulative[i] = total
        return total

    cdef index draw(self) noexcept nogil:
        """Draw a row, and leave every row's squared distance to it in `trial`."""
        cdef double* cumulative = <double*> self.cumulative
        cdef double target = self.uniforms[0] * cumulative[self.n - 1]
        cdef index low = 0, high = self.n - 1, middle
        self.uniforms += 1
        while low < high:
            middle = (low + high) // 2
            if cumulative[middle] > target:
                high = middle
            else:
                low = middle + 1
        diagonal_distances(self.x, self.vectors, self.d, &self.Z[low, 0], NULL, self.trial)
        return low

    cdef double cost_with_trial(self) noexcept nogil:
        cdef vec cost = splat(0)
        cdef index v
        for v in range(self.vectors):
            cost += self.w[v] * vmin(self.nearest[v], self.trial[v])
        return lane_sum(cost)

    cdef void place(self, index k, index row) noexcept nogil:
        memcpy(&self.centres[k, 0], &self.Z[row, 0], self.d * sizeof(double))

    cdef void seed(self, index trials) noexcept nogil:
        cdef index k, v, row, _trial
        cdef double best, cost
        for v in range(self.vectors):
            self.nearest[v] = splat(1)
        for k in range(self.count):
            self.tally()
            best = INFINITY
            for _trial in range(trials if k else 1):
                row = self.draw()
                cost = self.cost_with_trial()
                if cost < best * NEAR_TIE:
                    best = cost
                    self.place(k, row)
            diagonal_distances(self.x, self.vectors, self.d, &self.centres[k, 0], NULL, self.trial)
            for v in range(self.vectors):
                self.nearest[v] = vmin(self.nearest[v], self.trial[v]) if k else self.trial[v]

    cdef void assign(self) noexcept nogil:
        cdef index first = 0, vectors, k, v
        cdef vec distance, near_tie = splat(NEAR_TIE)
        while first < self.vectors:
            vectors = min(<index> VECTORS, self.vectors - first)
            for v in range(first, first + vectors):
                self.nearest[v] = self.runner_up[v] = splat(INFINITY)
                self.label[v] = splat(0)
            for k in range(self.count):
                diagonal_distances(self.x + first * self.d, vectors, self.d, &self.centres[k, 0], NULL, self.trial)
                for v in range(first, first + vectors):
                    distance = self.trial[v - first]
                    self.label[v] = if_greater(self.nearest[v] * near_tie, distance, splat(k), self.label[v])
                    self.runner_up[v] = vmin(self.runner_up[v], vmax(self.nearest[v], distance))
                    self.nearest[v] = vmin(self.nearest[v], distance)
            first += vectors

    cdef double lloyd(self, index steps, double cost) noexcept nogil:
        """Move the centres to their rows' means until that stops paying, and return the cost."""
        cdef index i, j, k, _step
        cdef double before, weight
        for _step in range(steps):
            self.totals[:, :] = 0
            self.per_centre[:] = 0
            for i in range(self.n):
                k, weight = <index> (<double*> self.label)[i], (<double*> self.w)[i]
                self.per_centre[k] += weight
                for j in range(self.d):
                    self.totals[k, j] += weight * self.Z[i, j]
            for k in range(self.count):
                if self.per_centre[k] > 0:
                    for j in range(self.d):
                        self.centres[k, j] = self.totals[k, j] / self.per_centre[k]
            self.assign()
            before, cost = cost, self.tally()
            if cost >= before * (1 - LLOYD_GAIN / self.d):
                break
        return cost

    cdef bint swap(self, double cost) noexcept nogil:
        """Draw a row, and move a centre onto it if that, and the centre's move to the mean, lowers the cost."""
        cdef index row = self.draw(), cheapest = 0, i, j, k
        cdef double* trial = <double*> self.trial
        cdef double* nearest = <double*> self.nearest
        cdef double* w = <double*> self.w
        cdef double won = 0, gain = cost - self.cost_with_trial()
        self.per_centre[:] = 0
        self.totals[0, :] = 0
        for i in range(self.n):
            k = <index> (<double*> self.label)[i]
            self.per_centre[k] += w[i] * (min((<double*> self.runner_up)[i], trial[i]) - min(nearest[i], trial[i]))
            if trial[i] < nearest[i]:
                won += w[i]
                for j in range(self.d):
                    self.totals[0, j] += w[i] * (self.Z[i, j] - self.Z[row, j])
        if won > 0:
            gain += dot(&self.totals[0, 0], &self.totals[0, 0], self.d) / won
        for k in range(self.count):
            if self.per_centre[k] < self.per_centre[cheapest] * NEAR_TIE:
                cheapest = k
        if gain <= self.per_centre[cheapest] + SWAP_GAIN * cost:
            return False
        self.place(cheapest, row)
        self.assign()
        return True


def kmeans(const double[:, ::1] Z not None, const double[::1] w, index count, rng, bint refine=True, bint swap=True):
    """Label each row with one of `count` clusters. Without `refine`, by the nearest k-means++ seed.

    Without `swap`, only Lloyd's steps refine them, in a third of the time.
    """
    require(Z.shape[0] >= count >= 1 and Z.shape[1] >= 1, "at least one row for each cluster")
    cdef Clustering clustering = Clustering(Z, w, count)
    # Greedy k-means++ tries 2 + log K rows for a seed. More columns make worse seeds, so they get more swaps.
    cdef index trials = 2 + <index> log(count), swaps = 4 + count * (2 + min(Z.shape[1] // 4, 6)), _swap
    cdef const double[::1] uniforms = rng.random(count * trials + swaps)
    cdef double cost
    require(uniforms.shape[0] == count * trials + swaps, "a NumPy generator")
    clustering.uniforms = &uniforms[0]
    with nogil:
        clustering.seed(trials)
        clustering.assign()
        if refine and count > 1:
            cost = clustering.lloyd(FIRST_STEPS, clustering.tally())
            for _swap in range(swaps if swap else 0):
                if clustering.swap(cost):
                    cost = clustering.lloyd(1, cost)
            clustering.lloyd(LAST_STEPS if swap else 0, cost)
    return np.asarray(<double[:Z.shape[0]]> <double*> clustering.label).astype(np.intp)


def extremes(const double[:, :] X not None):
    """The index of each column's lowest and highest row, as a (2, d) array."""
    require(X.shape[0] > 0, "at least one row")
    cdef index d = X.shape[1], i, j
    found = np.zeros((2, d), dtype=np.intp)
    cdef index[:, ::1] where = found
    cdef double[:, ::1] edge = np.full((2, d), INFINITY) * [[1], [-1]]
    with nogil:
        for i in range(X.shape[0]):
            for j in range(d):
                if X[i, j] < edge[0, j]:
                    edge[0, j], where[0, j] = X[i, j], i
                if X[i, j] > edge[1, j]:
                    edge[1, j], where[1, j] = X[i, j], i
    return found


def ranges(X not None):
    """Each column's lowest and highest number, (2, d), from rows of float32 or float64. NaN is passed over."""
    require(X.ndim == 2 and X.shape[1] > 0, "at least one column")
    cdef Cells cells = cells_of(X, X.shape[1])
    cdef index width = (cells.d + LANES - 1) // LANES, i, j
    found = np.full((3, width * LANES), INFINITY) * [[1], [-1], [1]]
    cdef double[:, ::1] edge = found
    cdef vec* low = <vec*> &edge[0, 0]
    cdef vec* high = low + width
    cdef vec* row = high + width
    with nogil:
        for i in range(cells.n):
            copy_row(&cells, i, row)
            for j in range(width):
                low[j], high[j] = vmin(row[j], low[j]), vmax(row[j], high[j])
    return found[:2, :cells.d]
