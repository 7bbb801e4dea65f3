# Categories, independent or joined by a forest. A column's table has a row for each level of its parent.
# A cell whose parent is known is one look-up. Missing cells above a known cell are summed out by passing messages.
# Takes Room from factor.pxi, the helpers in lookup.pxi, and Trees and Node from trees.pxi.

cimport cython
from libc.math cimport INFINITY
from libc.string cimport memset
from checks cimport index, require, require_valid
from mixframe._ext.base cimport EMPTY
from simd.blocks cimport EXP_FLOOR, LANES, if_greater, lane_sum, lanes, splat, vec, vexp, vlog, vmax
import numpy as np


cdef inline vec inner(const vec* a, const vec* b, index count) noexcept nogil:
    cdef vec total = splat(0)
    cdef index i
    for i in range(count):
        total += a[i] * b[i]
    return total


@cython.final
cdef class Tables(Trees):
    """`probabilities` is (K, entries): the columns' tables one after another.

    Each row of a table gets `prior` pseudo-rows from that row of `base`.
    The statistics are the weight of the rows at each entry.
    """

    cdef const double[::1] base

    def __cinit__(
        self, probabilities, const index[::1] levels not None, const index[::1] parents not None,
        const index[::1] order not None, const double[::1] base not None, double prior,
    ):
        self.lay_out(levels, parents, order)
        self.base, self.prior, self.width = base, prior, self.all_entries
        probabilities = np.ascontiguousarray(probabilities, dtype=float)
        require(probabilities.shape[1:] == (self.width,) and probabilities.size, "probabilities of shape (K, entries)")
        require(base.shape[0] == self.width, "a base with each entry")
        self.count, self.slots, self.blank = len(probabilities), self.d, self.width
        self.scratch_size = 3 * self.all_levels if self.has_edges else 0
        self.hold(probabilities.ravel(), 2 * self.width + 1)
        require_valid(self.derive(), "probabilities of at least zero, with some in each row of a table")

    def __reduce__(self):
        from mixframe._ext import rebuild

        levels, parents = np.array(np.asarray(self.layout).T[:2], order="C")
        values = np.array(<double[:self.size]> self.values).reshape(self.count, -1)
        return rebuild, ("Tables", values, levels, parents, np.array(self.order), np.array(self.base), self.prior)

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

    cdef int encode(self, Room* room) except -1 nogil:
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
                write_codes(places, self.blank, room.codes + (v * d + j) * LANES)
            for lane in range(LANES if self.has_edges else 0):
                room.lengths[v * LANES + lane] = 0
                if lanes(&orphans)[lane]:
                    room.has_lists = True
                    self.plan(room, v * LANES + lane, -1)
        return 0

    cdef vec listed_score(self, Room* room, index tile, index row) noexcept nogil:
        """Pass messages up. A missing cell's beliefs end as the likelihood of the cells below it, up to a factor."""
        cdef const Step* steps = room.steps + row * self.d
        cdef const vec* logs = self.logs + tile * self.span
        cdef const vec* chances
        cdef vec* own
        cdef vec* above
        cdef vec peak, score = splat(0)
        cdef index i, a, b, known
        cdef Node* node
        for i in range(room.lengths[row]):
            node, known = self.nodes + steps[i].column, steps[i].level
            own, above = room.scratch + node.belief, room.scratch + self.nodes[max(node.parent, 0)].belief
            if known < 0 and steps[i].is_leaf:
                memset(own, 0, node.levels * sizeof(vec))
            if steps[i].is_first:
                memset(above, 0, node.parent_levels * sizeof(vec))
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
            chances, known = self.chances(tile) + node.table, steps[i].parent
            if known >= 0:
                score += log_or_minus_infinity(inner(chances + known * node.levels, own, node.levels))
            for a in range(node.parent_levels if known < 0 else 0):
                above[a] += log_or_minus_infinity(inner(chances + a * node.levels, own, node.levels))
        return score

    cdef void pass_down(self, Room* room, index tile, index row, vec share, vec* tallies) noexcept nogil:
        cdef vec* posteriors = room.scratch + self.all_levels
        cdef const vec* chances
        cdef const vec* own
        cdef const vec* above
        cdef vec part, total
        cdef index i, a, b, known
        cdef Step step
        cdef Node* node
        self.listed_score(room, tile, row)
        for i in range(room.lengths[row] - 1, -1, -1):
            step = room.steps[row * self.d + i]
            node, known = self.nodes + step.column, step.level
            own, above = room.scratch + node.belief, posteriors + self.nodes[max(node.parent, 0)].belief
            if known >= 0:
                for a in range(node.parent_levels if tallies else 0):
                    tallies[node.table + a * node.levels + known] += above[a]
                continue
            known = step.parent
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
