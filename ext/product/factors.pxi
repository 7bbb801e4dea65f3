# Scoring and the fused E-step for a product. Each factor adds to one table, which does not outlive its block.
# Takes Factor and Room from factor.pxi, EllipseFactor from ellipse_factor.pxi, and Order from order.pxi.

cimport cython
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, log
from libc.string cimport memset
from checks cimport index, per_row, require, require_valid
from simd.answers cimport LABEL, LOG_DENSITY, LOG_JOINT, RESPONSIBILITY, Answer, share_out, write_answer
from simd.blocks cimport (
    VECTORS, allocate, if_greater, lane_sum, lanes, load_columns, load_values, release, splat, vec, vectors_for, vmax,
)
import numpy as np

cdef struct Member:
    PyObject* factor
    const index* columns
    index point, statistics  # where its own start, in a point and in a component's statistics


cdef struct Pass:
    Order order
    index first, rows, vectors  # the block starts at this place in the order
    vec* table
    vec* peak
    vec* total
    vec* weight
    Room* rooms


@cython.final
cdef class Factors:
    """Weighted products of `factors`, each over its own array of `columns`. NaN is a missing cell.

    A component's statistics are those of its factors in turn. A point is the weights and the factors' points.
    """

    cdef readonly index count, d
    cdef index length, size, width, sums_size
    cdef tuple factors, columns
    cdef Member* members
    cdef index ellipses  # the last factor that is an EllipseFactor, or -1
    cdef double[::1] weights
    cdef vec* memory

    def __cinit__(self, weights, factors, columns):
        cdef Factor factor
        cdef const index[::1] own
        cdef index i, j
        self.weights, self.factors, self.columns = np.array(weights, dtype=float), tuple(factors), tuple(columns)
        self.size = self.count = self.weights.shape[0]
        self.length = len(self.factors)
        require(0 < self.length == len(self.columns), "columns for each factor")
        for i in range(self.count):
            require_valid(0 <= self.weights[i] < INFINITY, "finite weights of at least zero")
        self.memory = allocate(self.length * sizeof(Member) // sizeof(vec) + 1)
        self.members = <Member*> self.memory
        self.d, self.ellipses = sum(map(len, self.columns)), -1
        for i in range(self.length):
            factor, own = <Factor?> self.factors[i], self.columns[i]
            require(factor.count == self.count and 0 < factor.d == own.shape[0], "factors of K components, and columns")
            for j in range(factor.d):
                require(0 <= own[j] < self.d, "columns below d")
            self.members[i] = Member(<PyObject*> factor, &own[0], self.size, self.width)
            self.ellipses = i if isinstance(factor, EllipseFactor) else self.ellipses
            self.size, self.width = self.size + factor.size, self.width + factor.width
        self.sums_size = 1 + self.count * (1 + self.width)

    def __dealloc__(self):
        release(self.memory)

    def __reduce__(self):
        from mixframe._ext import rebuild

        return rebuild, ("Factors", np.array(self.weights), self.factors, self.columns)

    cdef int open(self, Pass* work, const double[:, :] X, bint learning) except -1 nogil:
        cdef Member* member = self.members + max(self.ellipses, 0)
        cdef index i
        find_order(X, member.columns, 0 if self.ellipses < 0 else (<Factor> member.factor).d, &work.order)
        work.first = work.rows = 0
        work.peak = allocate(VECTORS * (self.count + 3) + self.length * sizeof(Room) // sizeof(vec) + 1)
        work.total, work.weight, work.table = work.peak + VECTORS, work.peak + 2 * VECTORS, work.peak + 3 * VECTORS
        work.rooms = <Room*> (work.table + VECTORS * self.count)
        memset(work.rooms, 0, self.length * sizeof(Room))
        for i in range(self.length):
            (<Factor> self.members[i].factor).open(work.rooms + i, learning)
        return 0

    cdef void close(self, Pass* work, double* sums) noexcept nogil:
        cdef index i
        for i in range(self.length):
            if sums:
                (<Factor> self.members[i].factor).finish(work.rooms + i, self.statistics_of(sums, i), self.width)
            (<Factor> self.members[i].factor).close(work.rooms + i)
        release(work.peak)
        release(<vec*> work.order.rows)

    cdef inline double* statistics_of(self, double* sums, index i) noexcept nogil:
        """Where factor i's start in the flat array [log-likelihood, counts, each component's statistics]."""
        return sums + 1 + self.count + self.members[i].statistics

    cdef int fill_table(self, Pass* work, const double[:, :] X, bint learning) except -1 nogil:
        """Write the weighted log-densities of the next block, and their `peak`. Returns zero if no rows are left."""
        cdef index i, k, v
        cdef vec log_weight
        cdef Room* room
        work.first += work.rows
        cdef const index* rows = work.order.rows + work.first
        if work.first == X.shape[0]:
            return 0
        work.rows = block_size(&work.order, work.first, X.shape[0])
        work.vectors = vectors_for(work.rows)
        for k in range(self.count):
            log_weight = splat(log(self.weights[k]))
            for v in range(work.vectors):
                work.table[k * VECTORS + v] = log_weight
        for i in range(self.length):
            room = work.rooms + i
            room.rows, room.vectors = work.rows, work.vectors
            load_columns(X, self.members[i].columns, (<Factor> self.members[i].factor).d, rows, work.rows, room.x)
            (<Factor> self.members[i].factor).encode(room)
            (<Factor> self.members[i].factor).add_scores(room, work.table, learning)
        self.find_peak(work)
        return 1

    cdef void load(self, Pass* work, const double* values, double default, vec* target) noexcept nogil:
        """As `load_values`, for the block."""
        cdef index i
        load_values(NULL, work.rows, default, target)
        for i in range(work.rows if values else 0):
            lanes(target)[i] = values[work.order.rows[work.first + i]]

    cdef void find_peak(self, Pass* work) noexcept nogil:
        cdef index k, v
        for v in range(work.vectors):
            work.peak[v] = work.table[v]
        for k in range(1, self.count):
            for v in range(work.vectors):
                work.peak[v] = vmax(work.table[k * VECTORS + v], work.peak[v])

    cdef void add_block(self, Pass* work, double* sums) noexcept nogil:
        """Add the block's statistics, its responsibilities being the table times `weight`."""
        cdef index i, k, v
        cdef vec count
        for k in range(self.count):
            count = splat(0)
            for v in range(work.vectors):
                work.table[k * VECTORS + v] *= work.weight[v]
                count += work.table[k * VECTORS + v]
            sums[1 + k] += lane_sum(count)
        for i in range(self.length):
            (<Factor> self.members[i].factor).add_statistics(
                work.rooms + i, work.table, self.statistics_of(sums, i), self.width
            )

    cdef int add_sums(self, const double[:, :] X, const double* w, const double* others, double* sums) except -1 nogil:
        cdef Pass work
        cdef index v
        cdef vec score = splat(0)
        self.open(&work, X, True)
        while self.fill_table(&work, X, True):
            self.load(&work, w, 1, work.weight)
            if others:
                self.load(&work, others, 0, work.total)
                for v in range(work.vectors):
                    work.peak[v] = vmax(work.total[v], work.peak[v])
            share_out(work.table, self.count, work.vectors, work.peak, work.total, work.weight, others != NULL, &score)
            self.add_block(&work, sums)
        sums[0] += lane_sum(score)
        self.close(&work, sums)
        return 0

    def sweep(self, const double[:, :] X not None, const double[::1] w=None, const double[::1] others=None):
        """One E-step: the flat array [log-likelihood, counts, each component's statistics].

        `w` weights the rows. `others` is the weighted log-density of the rest of the mixture.
        """
        require(X.shape[1] == self.d, "one column for each dimension")
        cdef const double* weights = per_row(w, X.shape[0])
        cdef const double* rest = per_row(others, X.shape[0])
        sums = np.zeros(self.sums_size)
        cdef double[::1] flat = sums
        with nogil:
            self.add_sums(X, weights, rest, &flat[0])
        return sums

    def statistics(self, const double[:, :] X not None, const double[:, :] R not None):
        """Each component's statistics, (K, width), for given responsibilities R of either sign."""
        require(X.shape[1] == self.d and R.shape[0] == X.shape[0] and R.shape[1] == self.count, "R of shape (n, K)")
        sums = np.zeros(self.sums_size)
        cdef double[::1] flat = sums
        cdef Pass work
        cdef index k
        with nogil:
            self.open(&work, X, True)
            while self.fill_table(&work, X, True):
                load_values(NULL, work.rows, 1, work.weight)
                for k in range(self.count):
                    load_columns(R, &k, 1, work.order.rows + work.first, work.rows, work.table + k * VECTORS)
                self.add_block(&work, &flat[0])
            self.close(&work, &flat[0])
        return sums[1 + self.count:].reshape(self.count, self.width)

    cdef void fall_back_on_weights(self, Pass* work) noexcept nogil:
        """A row that is impossible under every component says nothing about them."""
        cdef index k, v
        cdef vec log_weight
        cdef vec* line
        for k in range(self.count):
            line, log_weight = work.table + k * VECTORS, splat(log(self.weights[k]))
            for v in range(work.vectors):
                line[v] = if_greater(work.peak[v], splat(-INFINITY), line[v], log_weight)
        self.find_peak(work)

    cdef int evaluate(self, const double[:, :] X, Answer answer, void* out) except -1:
        require(X.shape[1] == self.d, "one column for each dimension")
        cdef Pass work
        with nogil:
            self.open(&work, X, False)
            while self.fill_table(&work, X, False):
                if answer == LABEL or answer == RESPONSIBILITY:
                    self.fall_back_on_weights(&work)
                write_answer(
                    answer, work.table, self.count, work.first, work.rows, work.peak, work.total, out, work.order.rows
                )
            self.close(&work, NULL)
        return 0

    def logpdf(self, const double[:, :] X not None, double[::1] out not None):
        """Write the log of the weighted sum of the components' densities."""
        require(out.shape[0] == X.shape[0], "out of shape (n,)")
        self.evaluate(X, LOG_DENSITY, &out[0])

    def labels(self, const double[:, :] X not None, index[::1] out not None):
        """Write each row's likeliest component."""
        require(out.shape[0] == X.shape[0], "out of shape (n,)")
        self.evaluate(X, LABEL, &out[0])

    def log_joint(self, const double[:, :] X not None, double[:, ::1] out not None):
        """Write each component's weighted log-density."""
        require(out.shape[0] == X.shape[0] and out.shape[1] == self.count, "out of shape (n, K)")
        self.evaluate(X, LOG_JOINT, &out[0, 0])

    def responsibilities(self, const double[:, :] X not None, double[:, ::1] out not None):
        """Write each component's probability, given the row."""
        require(out.shape[0] == X.shape[0] and out.shape[1] == self.count, "out of shape (n, K)")
        self.evaluate(X, RESPONSIBILITY, &out[0, 0])
