# Factors whose cells are whole numbers, so that a score is looked up and a statistic is a tally.
# Here vector lanes run across components: a tile is LANES of them, and its entries lie together, to stay in cache.
# Takes Factor and Room from factor.pxi.

from libc.math cimport INFINITY, NAN
from libc.string cimport memcpy, memset
from checks cimport index, require
from simd.blocks cimport (
    BLOCK, EXP_FLOOR, LANES, VECTORS, allocate, if_greater, lanes, release, splat, transpose, vec, vexp_bounded, vlog,
    vmax, vmin,
)
import numpy as np

cdef index MOST_ENTRIES = 2 ** 25  # in one component, so that their codes fit an int
cdef double TINY = 1e-300  # a probability below this counts as zero
cdef double WHOLE = 2.0 ** 52  # adding this rounds away a fraction


cdef inline vec log_or_minus_infinity(vec x) noexcept nogil:
    return if_greater(x, splat(TINY), vlog(x), splat(-INFINITY))


cdef inline vec screened(vec x, double highest, vec* common) noexcept nogil:
    """Cells that are not whole numbers from 0 to `highest` become missing cells, and make their rows impossible."""
    cdef vec fraction = (x + WHOLE) - WHOLE - x
    cdef vec fault = vmax(vmax(fraction, -fraction), vmax(-x, x - highest))
    common[0] = if_greater(fault, splat(0), splat(-INFINITY), common[0])
    return if_greater(fault, splat(0), splat(NAN), x)


cdef inline void write_codes(vec places, index blank, int* codes) noexcept nogil:
    """A code is an entry's offset in bytes."""
    cdef vec known = if_greater(places, splat(-1), places, splat(blank)) * <double> sizeof(vec)
    cdef index lane
    for lane in range(LANES):
        codes[lane] = <int> lanes(&known)[lane]


cdef inline vec* entry_at(const vec* entries, int code) noexcept nogil:
    return <vec*> (<char*> entries + code)


cdef void take_logs(double* values, index size) noexcept nogil:
    cdef vec last = splat(1)
    cdef index i, whole = size // LANES
    memcpy(&last, values + whole * LANES, size % LANES * sizeof(double))
    for i in range(whole):
        (<vec*> values)[i] = vlog(vmax((<vec*> values)[i], splat(TINY)))
    last = vlog(vmax(last, splat(TINY)))
    memcpy(values + whole * LANES, &last, size % LANES * sizeof(double))


cdef class Lookup(Factor):
    """The parameters are positive `values`, and a point is their logarithms, which momentum cannot make invalid.

    A tile has `span` entries of `logs`, and as many tallies. A row looks up at most `slots` of them. NaN looks up entry
    `blank`, which scores zero.
    """

    cdef index tiles, span, slots, blank, scratch_size
    cdef double prior
    cdef double* values
    cdef vec* logs

    def __dealloc__(self):
        release(self.logs)

    cdef int hold(self, const double[::1] values, index span) except -1:
        """Take the memory, and the first parameters."""
        require(self.blank < MOST_ENTRIES, "tables of fewer entries")
        self.size, self.span, self.tiles = values.shape[0], span, (self.count + LANES - 1) // LANES
        self.logs = allocate(self.tiles * span + self.size // LANES + 1)
        memset(self.logs, 0, (self.tiles * span + self.size // LANES + 1) * sizeof(vec))
        self.values = <double*> (self.logs + self.tiles * span)
        memcpy(self.values, &values[0], self.size * sizeof(double))
        return 0

    cdef inline vec across(self, const double* first, index pitch, index tile) noexcept nogil:
        """first[k * pitch] for each component k of a tile. Spare lanes repeat the last."""
        cdef vec answer = splat(0)
        cdef index lane
        for lane in range(LANES):
            lanes(&answer)[lane] = first[min(tile * LANES + lane, self.count - 1) * pitch]
        return answer

    cdef inline void add_across(self, vec value, double* first, index pitch, index tile) noexcept nogil:
        cdef index lane
        for lane in range(min(<index> LANES, self.count - tile * LANES)):
            first[(tile * LANES + lane) * pitch] += lanes(&value)[lane]

    cdef bint derive(self) noexcept nogil:
        """Fill `logs` from `values`. False if those are not valid."""
        return False

    cdef void estimate(self, const double* statistics, index pitch, double* values) noexcept nogil:
        """Write the M-step's values."""

    cdef vec listed_score(self, Room* room, index tile, index row) noexcept nogil:
        """What the columns in a row's list add to its score."""
        return splat(0)

    cdef void tally_listed(self, Room* room, index tile, index row, const vec* share) noexcept nogil:
        pass

    def flatten(self):
        """The parameters as one flat point."""
        cdef double[::1] point = np.array(<double[:self.size]> self.values)
        take_logs(&point[0], self.size)
        return np.asarray(point)

    def log_prior(self):
        return self.prior_value()

    cdef int open(self, Room* room, bint learning) except -1 nogil:
        cdef index tallies = self.tiles * self.span if learning else 0
        cdef index slots = max(self.slots, self.d), steps = self.d * sizeof(Step) // sizeof(int), v
        cdef index integers = BLOCK * (slots + steps + 1) + self.d + VECTORS
        room.x = allocate(VECTORS * (self.d + 1) + tallies + self.scratch_size + integers // LANES + 1)
        room.common = room.x + VECTORS * self.d
        room.tallies = room.common + VECTORS
        room.scratch = room.tallies + tallies
        room.codes = <int*> (room.scratch + self.scratch_size)
        room.steps, room.lengths = <Step*> (room.codes + BLOCK * slots), room.codes + BLOCK * (slots + steps)
        room.marks, room.used = room.lengths + BLOCK, room.lengths + BLOCK + self.d
        for v in range(VECTORS):
            room.used[v] = self.slots
        memset(room.tallies, 0, tallies * sizeof(vec))
        return 0

    cdef void close(self, Room* room) noexcept nogil:
        release(room.x)

    cdef void add_scores(self, Room* room, vec* table, bint learning) noexcept nogil:
        cdef vec square[LANES]
        cdef const vec* logs
        cdef const int* codes
        cdef index slots = self.slots, tile, v, j, lane
        for tile in range(self.tiles):
            logs = self.logs + tile * self.span
            for v in range(room.vectors):
                codes = room.codes + v * slots * LANES
                for lane in range(LANES):
                    square[lane] = splat(0)
                for j in range(room.used[v]):
                    for lane in range(LANES):
                        square[lane] += entry_at(logs, codes[j * LANES + lane])[0]
                transpose(square)
                for lane in range(LANES):
                    if tile * LANES + lane < self.count:
                        table[(tile * LANES + lane) * VECTORS + v] += square[lane] + room.common[v]
            for j in range(room.rows if room.has_lists else 0):
                if room.lengths[j]:
                    self.add_across(self.listed_score(room, tile, j), lanes(table) + j, BLOCK, tile)

    cdef void add_statistics(self, Room* room, const vec* R, double* statistics, index pitch) noexcept nogil:
        cdef vec square[LANES]
        cdef vec share
        cdef vec* entries[LANES]
        cdef vec* tallies
        cdef const int* codes
        cdef index slots = self.slots, tile, v, j, lane
        for tile in range(self.tiles):
            tallies = room.tallies + tile * self.span
            for v in range(room.vectors):
                codes = room.codes + v * slots * LANES
                for lane in range(LANES):
                    square[lane] = R[min(tile * LANES + lane, self.count - 1) * VECTORS + v]
                transpose(square)
                for j in range(room.used[v]):
                    for lane in range(LANES):  # all the addresses first: a load may wait for those of earlier stores
                        entries[lane] = entry_at(tallies, codes[j * LANES + lane])
                    for lane in range(LANES):
                        entries[lane][0] += square[lane]
            for j in range(room.rows if room.has_lists else 0):
                if room.lengths[j]:
                    share = self.across(<const double*> R + j, BLOCK, tile)
                    self.tally_listed(room, tile, j, &share)

    cdef bint move_to(self, const double* point) noexcept nogil:
        cdef vec* values = <vec*> self.values
        cdef index i
        memcpy(values, point, self.size * sizeof(double))
        for i in range(self.size // LANES + 1):
            values[i] = vexp_bounded(vmin(vmax(values[i], splat(EXP_FLOOR)), splat(-EXP_FLOOR / 2)))
        return self.derive()

    cdef bint step(self, const double* counts, const double* statistics, index pitch, double* image) noexcept nogil:
        self.estimate(statistics, pitch, image)
        take_logs(image, self.size)
        return True
