# Categories, independent or joined by a forest. A column's table has a row for each level of its parent.
# A cell whose parent is known is one look-up. Holes above a known cell are summed out by passing messages.
# Takes Room from factor.pxi, and Lookup and its helpers from lookup.pxi.

cimport cython
from libc.math cimport INFINITY, NAN, isnan
from libc.string cimport memset
from checks cimport index, require
from mixframe._ext.base cimport EMPTY
from simd.blocks cimport (
    BLOCK, EXP_FLOOR, LANES, if_greater, lane_sum, lanes, load_rows, splat, vec, vectors_for, vexp, vlog, vmax,
)
import numpy as np

cdef struct Node:
    index levels, parent, parent_levels
    index table  # where its entries start among a component's
    index belief  # where its levels start among all the columns'


cdef inline vec inner(const vec* a, const vec* b, index count) noexcept nogil:
    cdef vec total = splat(0)
    cdef index i
    for i in range(count):
        total += a[i] * b[i]
    return total


@cython.final
cdef class Tables(Lookup):
    """`probabilities` is (K, entries): the columns' tables one after another. A root's parent is -1.

    `order` lists the columns, parents first. Each row of a table gets `prior` pseudo-rows from that row of `base`.
    The statistics are the weight of the rows at each entry.
    """

    cdef const index[::1] order
    cdef const double[::1] base
    cdef index[:, ::1] layout
    cdef Node* nodes
    cdef index all_levels
    cdef bint has_edges

    def __cinit__(
        self, probabilities, const index[::1] levels not None, const index[::1] parents not None,
        const index[::1] order not None, const double[::1] base not None, double prior,
    ):
        cdef index j, i
        self.d, self.order, self.base, self.prior = levels.shape[0], order, base, prior
        require(0 < self.d == parents.shape[0] == order.shape[0], "levels, a parent and a place for each column")
        self.layout = np.zeros((self.d, sizeof(Node) // sizeof(index)), np.intp)
        self.nodes = <Node*> &self.layout[0, 0]
        for i in range(self.d):
            j = order[i]
            require(0 <= j < self.d and not self.nodes[j].levels and 0 < levels[j] < 2**30, "levels in each column")
            require(parents[j] == -1 or 0 <= parents[j] < self.d and self.nodes[parents[j]].levels, "parents first")
            self.nodes[j] = Node(levels[j], parents[j], 1 if parents[j] < 0 else levels[parents[j]], 0, 0)
            self.has_edges |= parents[j] >= 0
        for j in range(self.d):
            self.nodes[j].table, self.nodes[j].belief = self.width, self.all_levels
            self.width += self.nodes[j].parent_levels * levels[j]
            self.all_levels += levels[j]
            require(self.width < MOST_ENTRIES, "tables of fewer entries")
        probabilities = np.ascontiguousarray(probabilities, dtype=float)
        require(probabilities.shape[1:] == (self.width,) and probabilities.size, "probabilities of shape (K, entries)")
        require(base.shape[0] == self.width, "a base with each entry")
        self.count, self.slots, self.hole = len(probabilities), self.d, self.width
        self.scratch_size = 2 * self.all_levels if self.has_edges else 0
        self.hold(probabilities.ravel(), 2 * self.width + 1)
        require(self.derive(), "probabilities of at least zero, with some in each row of a table")

    def __reduce__(self):
        from mixframe._ext import rebuild

        levels, parents = np.array(np.asarray(self.layout).T[:2], order="C")
        values = np.array(<double[:self.size]> self.values).reshape(self.count, -1)
        return rebuild, ("Tables", values, levels, parents, np.array(self.order), np.array(self.base), self.prior)

    cdef inline vec* chances(self, index tile) noexcept nogil:
        """A tile's probabilities, which follow their logarithms and the entry for holes."""
        return self.logs + tile * self.span + self.width + 1

    cdef bint derive(self) noexcept nogil:
        cdef index tile, j, a, b, at
        cdef vec total, faults = splat(0)
        cdef vec* chances
        for tile in range(self.tiles):
            chances, at = self.chances(tile), 0
            for j in range(self.d):
                for a in range(self.nodes[j].parent_levels):
                    total = splat(0)
                    for b in range(at, at + self.nodes[j].levels):
                        chances[b] = self.across(self.values + b, self.width, tile)
                        total += chances[b]
                        faults += if_greater(splat(0), chances[b], splat(1), splat(0))
                    faults += if_greater(total, splat(0), 0 * total, splat(1))
                    total = 1 / total
                    for b in range(at, at + self.nodes[j].levels):
                        chances[b] *= total
                        self.logs[tile * self.span + b] = log_or_minus_infinity(chances[b])
                    at += self.nodes[j].levels
        return lane_sum(faults) == 0

    cdef int survey(self, Room* room) except -1 nogil:
        cdef index d = self.d, v, j, lane
        cdef vec places, orphans, common
        cdef vec* x
        cdef Node* node
        room.has_lists = False
        for v in range(room.vectors):
            x, common, orphans = room.x + v * d, splat(0), splat(0)
            for j in range(d):
                x[j] = screened(x[j], self.nodes[j].levels - 1, &common)
            room.common[v] = common
            for j in range(d):
                node = self.nodes + j
                places = x[j] + <double> node.table
                if node.parent >= 0:
                    places += x[node.parent] * <double> node.levels
                    orphans += if_greater(places, splat(-1), splat(0), if_greater(x[j], splat(-1), splat(1), splat(0)))
                write_codes(places, self.hole, room.codes + (v * d + j) * LANES)
            for lane in range(LANES if self.has_edges else 0):
                room.lengths[v * LANES + lane] = 0
                if lanes(&orphans)[lane]:
                    room.has_lists = True
                    self.plan(room, v * LANES + lane, -1)
        return 0

    cdef inline index level(self, Room* room, index row, index j) noexcept nogil:
        """A row's level in column j, or -1 at a hole. The parent of a root has the one level zero."""
        if j < 0:
            return 0
        cdef double cell = lanes(room.x + row // LANES * self.d + j)[row % LANES]
        return -1 if isnan(cell) else <index> cell

    cdef void plan(self, Room* room, index row, index wanted) noexcept nogil:
        """List, children first, the holes that are `wanted` or above a listed cell, and the known cells below holes."""
        cdef index i, j, parent, length = 0
        cdef bint is_orphan
        memset(room.marks, 0, self.d * sizeof(int))
        for i in range(self.d - 1, -1, -1):
            j = self.order[i]
            parent = self.nodes[j].parent
            is_orphan = self.level(room, row, parent) < 0
            if room.marks[j] or j == wanted or (is_orphan and self.level(room, row, j) >= 0):
                room.lists[row * self.d + length], length = j, length + 1
                if is_orphan:
                    room.marks[parent] = True
        room.lengths[row] = length

    cdef vec listed_score(self, Room* room, index tile, index row) noexcept nogil:
        """Pass messages up. A hole's beliefs end as the likelihood of the cells below it, up to a factor."""
        cdef const int* listed = room.lists + row * self.d
        cdef const vec* logs = self.logs + tile * self.span
        cdef const vec* chances
        cdef vec* own
        cdef vec* above
        cdef vec peak, score = splat(0)
        cdef index i, a, b, known
        cdef Node* node
        for i in range(room.lengths[row]):
            if self.level(room, row, listed[i]) < 0:
                memset(room.scratch + self.nodes[listed[i]].belief, 0, self.nodes[listed[i]].levels * sizeof(vec))
        for i in range(room.lengths[row]):
            node, known = self.nodes + listed[i], self.level(room, row, listed[i])
            own, above = room.scratch + node.belief, room.scratch + self.nodes[max(node.parent, 0)].belief
            if known >= 0:
                for a in range(node.parent_levels):
                    above[a] += logs[node.table + a * node.levels + known]
                continue
            peak = splat(-INFINITY)
            for b in range(node.levels):
                peak = vmax(own[b], peak)
            for b in range(node.levels):
                own[b] = vexp(own[b] - peak, EXP_FLOOR)
            score += peak
            chances, known = self.chances(tile) + node.table, self.level(room, row, node.parent)
            if known >= 0:
                score += log_or_minus_infinity(inner(chances + known * node.levels, own, node.levels))
            for a in range(node.parent_levels if known < 0 else 0):
                above[a] += log_or_minus_infinity(inner(chances + a * node.levels, own, node.levels))
        return score

    cdef void pass_down(self, Room* room, index tile, index row, vec share, vec* tallies) noexcept nogil:
        """Share out a row among its listed holes' levels, after the beliefs; and among the entries, given `tallies`."""
        cdef vec* posteriors = room.scratch + self.all_levels
        cdef const vec* chances
        cdef const vec* own
        cdef const vec* above
        cdef vec part, total
        cdef index i, j, a, b, known
        cdef Node* node
        self.listed_score(room, tile, row)
        for i in range(room.lengths[row] - 1, -1, -1):
            j = room.lists[row * self.d + i]
            node, known = self.nodes + j, self.level(room, row, j)
            own, above = room.scratch + node.belief, posteriors + self.nodes[max(node.parent, 0)].belief
            if known >= 0:
                for a in range(node.parent_levels if tallies else 0):
                    tallies[node.table + a * node.levels + known] += above[a]
                continue
            known = self.level(room, row, node.parent)
            memset(posteriors + node.belief, 0, node.levels * sizeof(vec))
            for a in range(max(known, 0), node.parent_levels if known < 0 else known + 1):
                chances = self.chances(tile) + node.table + a * node.levels
                total = inner(chances, own, node.levels)
                total = if_greater(total, splat(TINY), 1 / total, splat(0))
                for b in range(node.levels):
                    part = chances[b] * own[b] * total * (above[a] if known < 0 else share)
                    posteriors[node.belief + b] += part
                    if tallies:
                        tallies[node.table + a * node.levels + b] += part

    cdef void tally_listed(self, Room* room, index tile, index row, const vec* share) noexcept nogil:
        self.pass_down(room, tile, row, share[0], room.tallies + tile * self.span)

    cdef void finish(self, Room* room, double* statistics, index pitch) noexcept nogil:
        cdef index tile, entry
        for tile in range(self.tiles):
            for entry in range(self.width):
                self.add_across(room.tallies[tile * self.span + entry], statistics + entry, pitch, tile)

    cdef void estimate(self, const double* statistics, index pitch, double* values) noexcept nogil:
        cdef double prior = max(self.prior, EMPTY), total  # so a row of a table that nothing reaches is the base's
        cdef index k, j, a, b, at
        for k in range(self.count):
            at = 0
            for j in range(self.d):
                for a in range(self.nodes[j].parent_levels):
                    total = 0
                    for b in range(at, at + self.nodes[j].levels):
                        values[b] = max(statistics[b], 0.0) + prior * self.base[b]
                        total += values[b]
                    total = 1 / total
                    for b in range(at, at + self.nodes[j].levels):
                        values[b] *= total
                    at += self.nodes[j].levels
            statistics, values = statistics + pitch, values + self.width

    cdef double prior_value(self) noexcept nogil:
        """Minus the divergence of each row of each table from the pseudo-rows."""
        cdef index tile, entry
        cdef double value = 0
        cdef vec total
        for tile in range(self.tiles if self.prior else 0):
            total = splat(0)
            for entry in range(self.width):
                total += self.base[entry] * (
                    vmax(self.logs[tile * self.span + entry], splat(EXP_FLOOR)) - vlog(splat(self.base[entry]))
                )
            self.add_across(total, &value, 0, tile)
        return self.prior * value

    def update(self, const double[:, ::1] statistics not None):
        """The M-step's probabilities."""
        require(statistics.shape[0] == self.count and statistics.shape[1] == self.width, "statistics of these tables")
        cdef double[:, ::1] values = np.empty((self.count, self.width))
        self.estimate(&statistics[0, 0], self.width, &values[0, 0])
        return np.asarray(values)

    def posteriors(self, const double[:, :] X not None, const index[::1] labels not None, index column):
        """The probabilities of a column's levels, (n, levels), given each row's other cells and its component."""
        require(X.shape[1] == self.d and labels.shape[0] == X.shape[0], "X of shape (n, d), and n labels")
        require(self.has_edges and 0 <= column < self.d, "a column of a forest")
        require(not X.shape[0] or 0 <= np.min(labels) <= np.max(labels) < self.count, "labels below K")
        cdef double[:, ::1] out = np.empty((X.shape[0], self.nodes[column].levels))
        cdef Room room
        cdef index first = 0, row, k, b, v, j
        self.open(&room, False)
        cdef vec* found = room.scratch + self.all_levels + self.nodes[column].belief
        with nogil:
            while first < X.shape[0]:
                room.rows = min(<index> BLOCK, X.shape[0] - first)
                load_rows(X, first, room.rows, room.x)
                for v in range(vectors_for(room.rows)):
                    room.x[v * self.d + column], room.common[v] = splat(NAN), splat(0)
                    for j in range(self.d):
                        room.x[v * self.d + j] = screened(room.x[v * self.d + j], self.nodes[j].levels - 1, room.common)
                for row in range(room.rows):
                    k = labels[first + row]
                    self.plan(&room, row, column)
                    self.pass_down(&room, k // LANES, row, splat(1), NULL)
                    for b in range(out.shape[1]):
                        out[first + row, b] = lanes(found + b)[k % LANES]
                first += room.rows
            self.close(&room)
        return np.asarray(out)
