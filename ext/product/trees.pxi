# What factors over a forest of columns share: its layout, and the list of the cells that messages must pass through.
# Takes Room from factor.pxi, and Lookup from lookup.pxi.

from libc.math cimport isnan
from libc.string cimport memset
from checks cimport index, require
from simd.blocks cimport BLOCK, LANES, lane_sum, lanes, splat, vec, vectors_for, vmax
from simd.cells cimport load_rows
import numpy as np

cdef double NEGLIGIBLE = 1e-12  # so small a share of a row is not worth passing messages for

cdef struct Node:
    index levels, parent, parent_levels
    index table  # where its entries start among those of all the tables
    index belief  # where its levels start among all the columns'
    index rows  # where its parent's levels start among all the tables' rows


cdef class Trees(Lookup):
    """Each column has some levels and a parent, or -1 for a root. `order` lists the columns, parents first.

    A tile has `width` scores, the missing cell's, and then what each score is the logarithm of. Each score has a tally.
    """

    cdef const index[::1] order
    cdef index[:, ::1] layout
    cdef Node* nodes
    cdef index all_levels, all_rows, all_entries
    cdef bint has_edges

    cdef int lay_out(self, const index[::1] levels, const index[::1] parents, const index[::1] order) except -1:
        cdef index i, j
        cdef Node* node
        self.d, self.order = levels.shape[0], order
        require(0 < self.d == parents.shape[0] == order.shape[0], "levels, a parent and a place for each column")
        self.layout = np.zeros((self.d, sizeof(Node) // sizeof(index)), np.intp)
        self.nodes = <Node*> &self.layout[0, 0]
        for i in range(self.d):
            j = order[i]
            require(0 <= j < self.d and not self.nodes[j].levels and 0 < levels[j] < 2**30, "levels in each column")
            require(parents[j] == -1 or 0 <= parents[j] < self.d and self.nodes[parents[j]].levels, "parents first")
            self.nodes[j] = Node(levels[j], parents[j], 1 if parents[j] < 0 else levels[parents[j]], 0, 0, 0)
            self.has_edges |= parents[j] >= 0
        for j in range(self.d):
            node = self.nodes + j
            node.table, node.belief, node.rows = self.all_entries, self.all_levels, self.all_rows
            self.all_entries += node.parent_levels * node.levels
            self.all_levels, self.all_rows = self.all_levels + node.levels, self.all_rows + node.parent_levels
            require(self.all_entries < MOST_ENTRIES, "tables of fewer entries")
        return 0

    cdef inline vec* chances(self, index tile) noexcept nogil:
        return self.logs + tile * self.span + self.width + 1

    cdef inline index level(self, Room* room, index row, index j) noexcept nogil:
        """An encoded row's level in column j, or -1 at a missing cell. The parent of a root has the one level zero."""
        if j < 0:
            return 0
        cdef double cell = lanes(room.x + row // LANES * self.d + j)[row % LANES]
        return -1 if isnan(cell) else <index> cell

    cdef void plan(self, Room* room, index row, index wanted) noexcept nogil:
        """List, children first, the missing cells that are `wanted` or above a listed one, and known ones below."""
        cdef Step* steps = room.steps + row * self.d
        cdef index i, j, level, above, length = 0
        cdef int* marks = room.marks
        memset(marks, 0, self.d * sizeof(int))
        for i in range(self.d - 1, -1, -1):
            j = self.order[i]
            level, above = self.level(room, row, j), self.level(room, row, self.nodes[j].parent)
            if marks[j] or j == wanted or (above < 0 and level >= 0):
                steps[length] = Step(j, level, above, not marks[j], above < 0 and not marks[self.nodes[j].parent])
                length += 1
                if above < 0:
                    marks[self.nodes[j].parent] = True
        room.lengths[row] = length

    cdef index top(self, Room* room, index row, index j) noexcept nogil:
        """The highest of the unbroken line of missing cells above a column, or else the column."""
        while self.level(room, row, self.nodes[j].parent) < 0:
            j = self.nodes[j].parent
        return j

    cdef void plan_for_missing(self, Room* room, index row, index wanted) noexcept nogil:
        """Known cells cut the forest, so only those that hang from the same top bear on a missing cell."""
        cdef Step* steps = room.steps + row * self.d
        cdef index i, top = self.top(room, row, wanted), length = 0
        self.plan(room, row, wanted)
        for i in range(room.lengths[row]):
            if self.top(room, row, steps[i].column) == top:
                steps[length], length = steps[i], length + 1
        room.lengths[row] = length

    cdef void pass_down(self, Room* room, index tile, index row, vec share, vec* tallies) noexcept nogil:
        """Share out a row among its listed cells' levels, after the beliefs; and among the entries, given `tallies`."""

    cdef void tally_listed(self, Room* room, index tile, index row, const vec* share) noexcept nogil:
        if lane_sum(vmax(share[0], -share[0])) > NEGLIGIBLE:
            self.pass_down(room, tile, row, share[0], room.tallies + tile * self.span)

    cdef void finish(self, Room* room, double* statistics, index pitch) noexcept nogil:
        cdef index tile, entry
        for tile in range(self.tiles):
            for entry in range(self.width):
                self.add_across(room.tallies[tile * self.span + entry], statistics + entry, pitch, tile)

    def update(self, const double[:, ::1] statistics not None):
        """The M-step's parameters."""
        require(statistics.shape[0] == self.count and statistics.shape[1] == self.width, "statistics of these tables")
        cdef double[:, ::1] values = np.empty((self.count, self.size // self.count))
        self.estimate(&statistics[0, 0], self.width, &values[0, 0])
        return np.asarray(values)

    def posteriors(self, const double[:, :] X not None, const double[:, ::1] R not None, index column):
        """The probabilities of the levels of a column that is NaN in X, (n, levels), mixed by the shares R, (n, K)."""
        require(X.shape[1] == self.d and R.shape[0] == X.shape[0] and R.shape[1] == self.count, "R of shape (n, K)")
        require(self.scratch_size and 0 <= column < self.d, "a column of a forest")
        cdef double[:, ::1] out = np.zeros((X.shape[0], self.nodes[column].levels))
        cdef Room room
        cdef index first = 0, row, tile, b, lane
        cdef vec share
        self.open(&room, False)
        cdef vec* found = room.scratch + self.all_levels + self.nodes[column].belief
        cdef vec* total = room.scratch + 2 * self.all_levels
        with nogil:
            while first < X.shape[0]:
                room.rows = min(<index> BLOCK, X.shape[0] - first)
                room.vectors = vectors_for(room.rows)
                load_rows(X, first, room.rows, room.x)
                self.encode(&room)
                for row in range(room.rows):
                    b = self.level(&room, row, column)
                    if b >= 0:  # another column has settled it
                        for lane in range(self.count):
                            out[first + row, b] += R[first + row, lane]
                        continue
                    self.plan_for_missing(&room, row, column)
                    memset(total, 0, out.shape[1] * sizeof(vec))
                    for tile in range(self.tiles):
                        share = splat(0)
                        for lane in range(min(<index> LANES, self.count - tile * LANES)):
                            lanes(&share)[lane] = R[first + row, tile * LANES + lane]
                        if lane_sum(share):
                            self.pass_down(&room, tile, row, share, NULL)
                            for b in range(out.shape[1]):
                                total[b] += found[b]
                    for b in range(out.shape[1]):
                        out[first + row, b] = lane_sum(total[b])
                first += room.rows
            self.close(&room)
        return np.asarray(out)
