# Scoring and the fused E-step for Gaussian and Student-t components. No rows-by-components table outlives its block.
# Takes Components from components.pxi, the screen from bounds.pxi, strips.pxi, sieve.pxi and pairs.pxi, and
# digamma_gap and log_constant from tails.pxi. The distributions of missing cells are in conditionals.pxi.

cimport cython
from libc.math cimport INFINITY, log
from libc.string cimport memset
from checks cimport index, per_row, require
from simd.answers cimport (
    LABEL, LOG_DENSITY, LOG_JOINT, NEGLIGIBLE, RESPONSIBILITY, Answer, share_out, write_answer,
)
from simd.blocks cimport (
    BLOCK, EXP_FLOOR, LANES, LOWEST, VECTORS, allocate, lane_sum, lanes, load_values, release, splat, vec, vectors_for,
    vlog, vmax, vmin,
)
from simd.cells cimport Cells, cells_of, load_cells, load_rows
from simd.distances cimport diagonal_distances, full_distances
from simd.linear cimport add_scaled
from elliptical.missing cimport add_missing_covariance, fill_missing, find_missing, has_missing
from elliptical.pattern cimport add_pattern_covariance, fill_pattern, find_pattern
from elliptical.loadings cimport add_cross_moments, gather_counted, low_rank_distances
from elliptical.moments cimport add_moments, row_vectors
import numpy as np


cdef void close(Workspace* room) noexcept nogil:
    release(room.x)
    release(room.for_missing)
    release(room.missing.filled)
    release(room.missing.solutions)
    release(<vec*> room.pattern.columns)
    release(<vec*> room.pattern.swept)


@cython.final
cdef class Ellipses(Components):
    """Weighted components, ready for rows. NaN is a missing cell, and a row scores as its marginal.

    `factors` is (K, d, d), or (K, d) if the scale matrices are diagonal. `dofs` makes them Student's. `noise` holds a
    variance for each column: `sweep` then takes each row as a cloud of that variance, and scores its expected distance.
    `loadings`, (K, d, rank), add their outer products to diagonal matrices; a row must then have no missing cells.
    `lifts` are added to the components' log-densities.
    Rows are float32 or float64. The methods that write to `out` return False if a cell may not be finite.
    """

    is_lean = True

    cdef int open(self, Workspace* room, bint learning) except -1 nogil:
        """Make room for one block."""
        cdef index tables = self.count * (3 if learning and self.student else 1)
        cdef index scratch = 2 * BLOCK * row_vectors(self.d) if learning and not self.diagonal else 0
        if self.rank:
            scratch = VECTORS * (self.rank + learning * self.d)
        memset(room, 0, sizeof(Workspace))
        room.x = allocate(VECTORS * (self.d + 5 + tables) + scratch)
        room.peak = room.x + VECTORS * self.d
        room.total, room.weight = room.peak + VECTORS, room.peak + 2 * VECTORS
        room.level, room.seen, room.table = room.peak + 3 * VECTORS, room.peak + 4 * VECTORS, room.peak + 5 * VECTORS
        room.scratch = room.table + VECTORS * tables
        if learning and self.student:
            room.precisions, room.excesses = room.table + VECTORS * self.count, room.table + 2 * VECTORS * self.count
        return 0

    cdef double* missing_terms(self, Workspace* room, index k) noexcept nogil:
        return <double*> room.for_missing + k * (self.padded_area + 2 * self.d + 2)

    cdef int load(self, Workspace* room, const Cells* X, index first, bint any_order=False) except -1 nogil:
        """Take in the block that starts at row `first`. For `any_order`, `weight` and `total` must be loaded."""
        room.rows = min(<index> BLOCK, X.n - first)
        room.vectors = vectors_for(room.rows)
        load_cells(X, first, room.rows, room.x)
        return self.encode(room, any_order)

    cdef int encode(self, Workspace* room, bint any_order) except -1 nogil:
        """Find the missing cells of the block in `x`, and make ready for them."""
        room.missing.most = room.pattern.m = 0
        room.missing.is_finite = not has_missing(room.x, room.vectors, self.d)
        if room.missing.is_finite or self.rank:
            return 0
        find_pattern(room.x, room.vectors, self.d, &room.pattern)
        return self.prepare_missing(room, room.pattern.m) if room.pattern.m else self.encode_rows(room, any_order)

    cdef int encode_rows(self, Workspace* room, bint any_order) except -1 nogil:
        """The same, taking each row by itself."""
        cdef index row
        find_missing(
            room.x, room.rows, self.d, 0 if self.diagonal else self.count, room.weight if any_order else NULL,
            room.total, &room.missing,
        )
        if not room.missing.most:
            return 0
        for row in range(room.vectors * LANES):
            lanes(room.seen)[row] = self.d - room.missing.counts[row]
        return self.prepare_missing(room, room.missing.most)

    cdef int prepare_missing(self, Workspace* room, index most) except -1 nogil:
        """Find the `missing_terms`, for rows that lack up to so many cells."""
        cdef index d = self.d, k, m, size
        cdef double* terms
        if not room.for_missing:
            size = self.count * (self.padded_area + 2 * d + 2) // LANES + 2
            room.for_missing = allocate(size)
            memset(room.for_missing, 0, size * sizeof(vec))  # vectors read past the end of a row
            for k in range(self.count):
                self.write_precision(k, self.missing_terms(room, k))
        for m in range(room.known, most + 1):
            for k in range(self.count):
                terms = self.missing_terms(room, k) + self.padded_area + 2 * m
                terms[0] = log_constant(self.dof(k), d - m) - log_constant(self.dof(k), d)
                terms[1] = digamma_gap(self.dof(k) + d) - digamma_gap(self.dof(k) + d - m) if self.student else 0
            room.known = m + 1
        return 0

    cdef inline double fill_block(self, Workspace* room, index k) noexcept nogil:
        cdef const double* mean = self.point.means + k * self.d
        cdef const double* precision = self.missing_terms(room, k)
        return fill_pattern(&room.pattern, room.x, room.vectors, self.d, mean, precision, self.diagonal)

    cdef inline void fill(self, Workspace* room, index k, index v, bint fresh) noexcept nogil:
        cdef const double* mean = self.point.means + k * self.d
        fill_missing(&room.missing, room.x, k, v, self.d, mean, self.missing_terms(room, k), self.diagonal, fresh)

    cdef inline void measure(self, Workspace* room, const vec* x, index k) noexcept nogil:
        """Write the squared distances to component k's line of the table."""
        cdef const double* mean = self.point.means + k * self.d
        cdef const double* whitener = self.whiteners + k * self.area
        cdef index start = k * self.d * self.rank
        if self.rank:
            low_rank_distances(
                x, room.vectors, self.d, mean, whitener, self.point.loadings + start, self.readers + start, self.rank,
                room.scratch, room.table + k * VECTORS,
            )
        elif self.diagonal:
            diagonal_distances(x, room.vectors, self.d, mean, whitener, room.table + k * VECTORS)
        else:
            full_distances(x, room.vectors, self.d, mean, whitener, room.table + k * VECTORS)

    cdef void fill_table(self, Workspace* room, bint blurred) noexcept nogil:
        """Write each component's weighted log-density to the table, and raise `peak` to the highest."""
        cdef index vectors = room.vectors, k, v, row
        cdef bint incomplete = room.missing.most > 0
        cdef vec lowest, constant, value
        cdef vec* line
        cdef vec* peak = room.peak
        cdef const double* terms
        cdef double blur, level = 0
        for k in range(self.count):
            line, blur = room.table + k * VECTORS, self.blurs[k] if blurred else 0
            lowest = splat(LOWEST if self.constants[k] > -INFINITY else 2 * LOWEST)  # a weight of zero always loses
            if incomplete:
                terms = self.missing_terms(room, k) + self.padded_area
                for row in range(vectors * LANES):
                    lanes(room.level)[row] = terms[2 * room.missing.counts[row]]
                for v in range(vectors):
                    self.fill(room, k, v, False)
                    room.level[v] -= 0.5 * room.missing.log_determinant
            elif room.pattern.m:
                level = self.missing_terms(room, k)[self.padded_area + 2 * room.pattern.m]
                level -= 0.5 * self.fill_block(room, k)
            self.measure(room, room.missing.filled if incomplete else room.x, k)
            if self.student:
                self.lengthen_tails(room, k, blur)
            if incomplete:
                for v in range(vectors):
                    line[v] -= 2 * room.level[v]
            constant = splat(self.constants[k] + level - (0 if self.student else 0.5 * blur))
            for v in range(vectors):
                line[v] = value = vmax(constant - 0.5 * line[v], lowest)
                peak[v] = vmax(value, peak[v])
        room.missing.are_kept = incomplete and room.missing.has_room

    cdef void lengthen_tails(self, Workspace* room, index k, double blur) noexcept nogil:
        """Turn component k's squared distances into what they cost in a Student-t, and note the rows' precisions."""
        cdef vec* line = room.table + k * VECTORS
        cdef double dof = self.point.dofs[k], shrink = 1 / dof
        cdef index m = room.pattern.m, v, row
        cdef vec stretch, log_stretch, u, power = splat(dof + self.d - m), log_ratio = vlog(power * shrink)
        if m:
            log_ratio -= self.missing_terms(room, k)[self.padded_area + 2 * m + 1]
        for v in range(room.vectors):
            if room.missing.most:
                power = dof + room.seen[v]
                log_ratio = vlog(power * shrink)
            stretch = vmin(1 + (line[v] + blur) * shrink, splat(-LOWEST))
            log_stretch = vlog(stretch)
            line[v] = power * log_stretch
            if room.precisions:
                room.precisions[k * VECTORS + v] = u = power * shrink / stretch
                room.excesses[k * VECTORS + v] = u - 1 + log_stretch - log_ratio
        if room.precisions and room.missing.most:
            terms = self.missing_terms(room, k) + self.padded_area + 1
            for row in range(room.rows):
                lanes(room.excesses)[k * BLOCK + row] += terms[2 * room.missing.counts[row]]

    cdef void add_component(self, Workspace* room, index k, Sums sums) noexcept nogil:
        """Add one component's statistics, its responsibilities being its line of the table times `weight`."""
        cdef vec* line = room.table + k * VECTORS
        cdef vec* weight = room.weight
        cdef vec count = splat(0), excess = splat(0)
        cdef index vectors = room.vectors, d = self.d, v
        cdef const double* factor = self.point.factors + k * self.area
        cdef bint skipped = True
        for v in range(vectors):
            line[v] *= weight[v]
            count += line[v]
        sums.count[0] += lane_sum(count)
        if room.pattern.m:
            self.fill_block(room, k)
            add_pattern_covariance(&room.pattern, d, lane_sum(count), factor, self.diagonal, sums.second)
        for v in range(vectors if room.missing.most else 0):
            if lane_sum(vmax(line[v], -line[v])) == 0:
                skipped = True
                memset(room.missing.filled + v * d, 0, d * sizeof(vec))
            else:
                self.fill(room, k, v, skipped)
                skipped = False
                add_missing_covariance(&room.missing, v, d, line[v], factor, self.diagonal, sums.second)
        if self.student:
            count = splat(0)
            for v in range(vectors):
                excess += line[v] * room.excesses[k * VECTORS + v]
                line[v] *= room.precisions[k * VECTORS + v]
                count += line[v]
            sums.excess[0] += lane_sum(excess)
        sums.mass[0] += lane_sum(count)
        if self.rank:
            self.add_low_rank(room, k, sums)
            return
        add_moments(
            room.missing.filled if room.missing.most else room.x, line, room.rows, d, self.point.means + k * d,
            self.diagonal, room.scratch, sums.first, sums.second,
        )

    cdef void add_low_rank(self, Workspace* room, index k, Sums sums) noexcept nogil:
        """The moments of the rows that component k's line of the table gives a weight. It reorders that line."""
        cdef vec* line = room.table + k * VECTORS
        cdef vec* x = room.scratch + VECTORS * self.rank
        cdef index d = self.d, rows = gather_counted(room.x, line, room.rows, d, x)
        cdef const double* mean = self.point.means + k * d
        if rows:
            add_moments(x, line, rows, d, mean, True, NULL, sums.first, sums.second)
            add_cross_moments(
                x, line, vectors_for(rows), d, mean, self.readers + k * d * self.rank, self.rank, room.scratch,
                sums.second + d,
            )

    cdef int prepare(self, index n, bint learning, double depth=NEGLIGIBLE) except -1 nogil:
        """Bring the screen up to date, if a pass over n rows may use it. Threads that share this must hold the GIL."""
        if is_worth_screening(self, n, learning):
            prepare_screen(self, depth)
        return 0

    cdef int add_sums(
        self, const Cells* X, const double* w, const double* others, double* flat, double* masses=NULL
    ) except -1 nogil:
        cdef Workspace room
        cdef Sieve sieve
        self.open(&room, True)
        open_sieve(&sieve, self, X.n, True, NEGLIGIBLE)
        cdef index first = 0, rows, k, v
        cdef vec score = splat(0)
        while first < X.n:
            if sift(&sieve, self, X, first, others):
                score += add_sifted_sums(
                    &sieve, self, w + first if w else NULL, others + first if others else NULL, flat,
                    masses + first if masses else NULL,
                )
                first += sieve.rows
                continue
            rows = min(<index> BLOCK, X.n - first)
            load_values(w + first if w else NULL, rows, 1, room.weight)
            load_values(others + first if others else NULL, rows, -INFINITY, room.total)
            self.load(&room, X, first, True)
            for v in range(room.vectors):
                room.peak[v] = room.total[v]
            self.fill_table(&room, True)
            share_out(room.table, self.count, room.vectors, room.peak, room.total, room.weight, others != NULL, &score)
            for k in range(self.count):
                self.add_component(&room, k, self.sums_of(flat, k))
                if masses:
                    add_scaled(masses + first, 1, lanes(room.table + k * VECTORS), rows)
            first += room.rows
        flat[0] += lane_sum(score)
        close_sieve(&sieve, self, flat)
        close(&room)
        return 0

    def sweep(self, X not None, const double[::1] w=None, const double[::1] others=None, double[::1] masses=None):
        """One E-step: the flat array [log-likelihood, counts, each component's (second, first, mass, excess)].

        `w` weights the rows. `others` is the weighted log-density of the rest of the mixture. `masses`, for rows
        with no missing cells and no loadings, gets the weight with which each row counts in all the moments together.
        """
        cdef Cells cells = cells_of(X, self.d)
        cdef const double* weights = per_row(w, cells.n)
        cdef const double* rest = per_row(others, cells.n)
        sums = np.zeros(self.sums_size)
        cdef double[::1] flat = sums
        cdef double* each = <double*> per_row(masses, cells.n)
        if each:
            masses[:] = 0
        self.prepare(cells.n, True)
        with nogil:
            self.add_sums(&cells, weights, rest, &flat[0], each)
        return sums

    def moments(self, X not None, const double[:, :] R not None):
        """The statistics of `sweep` for given responsibilities R, of either sign, with no log-likelihood."""
        cdef Cells cells = cells_of(X, self.d)
        require(R.shape[0] == cells.n and R.shape[1] == self.count, "R of shape (n, K)")
        sums = np.zeros(self.sums_size)
        cdef double[::1] flat = sums
        cdef Workspace room
        cdef index first = 0, k
        with nogil:
            self.open(&room, True)
            while first < cells.n:
                self.load(&room, &cells, first)
                load_values(NULL, room.rows, 1, room.weight)
                if self.student:
                    load_values(NULL, room.rows, 0, room.peak)
                    self.fill_table(&room, True)
                for k in range(self.count):
                    load_rows(R[:, k:k + 1], first, room.rows, room.table + k * VECTORS)
                    self.add_component(&room, k, self.sums_of(&flat[0], k))
                first += room.rows
            close(&room)
        return sums

    def conditional(self, X not None, const index[::1] labels=None):
        """X with its missing cells at their centres, their variances in a Gaussian, and the rows' squared distances.

        Each row is under its labelled component, or the first. Equal labels should come together.
        """
        return condition_missing(self, X, labels)

    def impute(self, X not None, double[:, ::1] out not None):
        """Write each missing cell's mean under the mixture to `out`. False if tails may be too heavy for one."""
        return impute_missing(self, X, out)

    cdef int evaluate(self, table, index n, Answer answer, void* out) except -1:
        """Returns false if a cell may not be finite."""
        cdef Cells X = cells_of(table, self.d)
        require(X.n == n, "one row of out for each row")
        cdef Workspace room
        cdef Sieve sieve
        cdef index first = 0, v, screened = 0 if answer == LOG_JOINT else n
        cdef double depth = 0 if answer == LABEL else NEGLIGIBLE if answer == LOG_DENSITY else EXP_FLOOR
        cdef bint is_finite = True
        self.open(&room, False)
        self.prepare(screened, False, depth)
        with nogil:
            open_sieve(&sieve, self, screened, False, depth)
            while first < n:
                if sift(&sieve, self, &X, first, NULL):
                    write_sifted_answer(&sieve, answer, self.count, first, out)
                    first, is_finite = first + sieve.rows, is_finite and sieve.grade != INCOMPLETE
                    continue
                self.load(&room, &X, first)
                is_finite &= room.missing.is_finite
                for v in range(room.vectors):
                    room.peak[v] = splat(-INFINITY)
                self.fill_table(&room, False)
                write_answer(answer, room.table, self.count, first, room.rows, room.peak, room.total, out, NULL)
                first += room.rows
            close_sieve(&sieve, self, NULL)
            close(&room)
        return is_finite

    def evaluations(self, X not None):
        """How many exact distances `logpdf` takes for these rows, of the n K that there are."""
        return count_evaluations(self, X)

    def logpdf(self, X not None, double[::1] out not None):
        """Write the log of the weighted sum of the components' densities."""
        return <bint> self.evaluate(X, out.shape[0], LOG_DENSITY, &out[0])

    def labels(self, X not None, index[::1] out not None):
        """Write each row's likeliest component."""
        return <bint> self.evaluate(X, out.shape[0], LABEL, &out[0])

    def log_joint(self, X not None, double[:, ::1] out not None):
        """Write each component's weighted log-density."""
        require(out.shape[1] == self.count, "out of shape (n, K)")
        return <bint> self.evaluate(X, out.shape[0], LOG_JOINT, &out[0, 0])

    def responsibilities(self, X not None, double[:, ::1] out not None):
        """Write each component's probability, given the row."""
        require(out.shape[1] == self.count, "out of shape (n, K)")
        return <bint> self.evaluate(X, out.shape[0], RESPONSIBILITY, &out[0, 0])
