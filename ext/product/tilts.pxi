# One forest whose tables all the components share. Each tilts them by a weight of its own for each level:
#     p(b | a) = affinity(a, b) tilt(b) / total(a),  where a is the parent's level and affinity = table / margin.
# A number's level is its bin, within which it has a fixed histogram.
# Takes Room from factor.pxi, the helpers in lookup.pxi, Trees and Node from trees.pxi, histograms.pxi
# and beliefs.pxi.

cimport cython
from libc.math cimport NAN, isnan
from libc.string cimport memcpy, memset
from checks cimport index, require, require_valid
from mixframe._ext.base cimport EMPTY
from simd.blocks cimport EXP_FLOOR, LANES, allocate, if_greater, lane_sum, lanes, release, splat, vec, vlog, vmax
import numpy as np

cdef index SCALINGS = 2  # rounds of iterative scaling in an M-step
cdef double SAFE = 1e100  # beliefs are rescaled only when they leave the range from its inverse to it


@cython.final
cdef class Tilts(Trees):
    """`tilts` is (K, all the columns' levels), and `margins` are those of the untilted forest.

    `affinities` and their logarithms are laid out as tables. `histograms` has None for a category, and for a number
    the fields of a Histogram from its knots on. In the M-step the levels of a column that share one of the `groups` are
    tilted alike, and `prior` untilted rows are added.
    The statistics are the weight of the rows at each level, and then at each row of each table.
    After a tile's usual entries come `sums`: each level's score with those of the rows that it selects in its
    children's tables. A row that has every cell looks up only those.
    """

    cdef const double[::1] affinities, log_affinities, margins
    cdef const index[::1] groups
    cdef tuple arguments
    cdef Histogram* histograms
    cdef unsigned char[::1] memory
    cdef index sums  # where those entries start
    cdef bint has_sums  # false if an indicator has children
    cdef vec* workspace  # the M-step's

    def __dealloc__(self):
        release(self.workspace)

    def __cinit__(
        self, tilts, const index[::1] levels not None, const index[::1] parents not None,
        const index[::1] order not None, const double[::1] affinities not None,
        const double[::1] log_affinities not None, const double[::1] margins not None, tuple histograms not None,
        const index[::1] groups not None, double prior,
    ):
        cdef index j, b
        self.lay_out(levels, parents, order)
        self.affinities, self.log_affinities, self.margins, self.prior = affinities, log_affinities, margins, prior
        require(affinities.shape[0] == log_affinities.shape[0] == self.all_entries, "an affinity for each entry")
        require(margins.shape[0] == self.all_levels and len(histograms) == self.d, "margins and histograms")
        require(groups.shape[0] == self.all_levels, "a group for each level")
        for j in range(self.d):
            for b in range(self.nodes[j].levels):
                require(0 <= groups[self.nodes[j].belief + b] < self.nodes[j].levels, "no more groups than levels")
        self.groups = groups
        self.arguments, self.memory = histograms, np.zeros(self.d * sizeof(Histogram), np.uint8)
        self.histograms = <Histogram*> &self.memory[0]
        for j in range(self.d):
            if histograms[j] is not None:
                self.describe(j, histograms[j])
        tilts = np.ascontiguousarray(tilts, dtype=float)
        require(tilts.shape[1:] == (self.all_levels,) and tilts.size, "tilts of shape (K, levels)")
        self.count, self.slots = len(tilts), 2 * self.d
        self.blank = self.width = self.all_levels + self.all_rows
        self.scratch_size, self.workspace = 3 * self.all_levels + self.all_rows, allocate(4 * self.width)
        self.sums, self.has_sums = 2 * self.width + 1, True
        for j in range(self.d):
            self.has_sums &= parents[j] < 0 or not self.histograms[parents[j]].is_indicator
        self.hold(tilts.ravel(), self.sums + self.all_levels)
        require_valid(self.derive(), "tilts of at least zero, with some in each row of a table")

    cdef int describe(self, index j, tuple fields) except -1:
        cdef const double[::1] knots, log_densities
        cdef const index[::1] bins
        cdef Histogram* own = self.histograms + j
        cdef index i
        knots, log_densities, bins, own.indicator, own.first_atom, own.low, own.high = fields
        own.pieces = bins.shape[0]
        require(0 < own.pieces == log_densities.shape[0] == knots.shape[0] - 1, "a density and a bin for each piece")
        for i in range(own.pieces):
            require(0 <= bins[i] < self.nodes[j].levels, "bins among the column's levels")
        require(-1 <= own.indicator < self.d and own.indicator != j and own.first_atom >= 0, "another column or -1")
        if own.indicator >= 0:
            require(own.first_atom + self.nodes[own.indicator].levels - 1 == self.nodes[j].levels, "a level an atom")
            require(self.arguments[own.indicator] is None, "an indicator that is a category")
            self.histograms[own.indicator].is_indicator = True
        own.knots, own.log_densities, own.bins = &knots[0], &log_densities[0], &bins[0]
        return 0

    def __reduce__(self):
        from mixframe._ext import rebuild

        levels, parents = np.array(np.asarray(self.layout).T[:2], order="C")
        values = np.array(<double[:self.size]> self.values).reshape(self.count, -1)
        fixed = map(np.array, (self.order, self.affinities, self.log_affinities, self.margins))
        return rebuild, ("Tilts", values, levels, parents, *fixed, self.arguments, np.array(self.groups), self.prior)

    cdef bint derive(self) noexcept nogil:
        cdef index tile, j, i
        cdef vec faults = splat(0)
        cdef vec* tilts
        cdef Node* node
        for tile in range(self.tiles):
            tilts = self.chances(tile)
            for i in range(self.all_levels):
                tilts[i] = self.across(self.values + i, self.all_levels, tile)
                faults += if_greater(splat(0), tilts[i], splat(1), 0 * tilts[i])
            for j in range(self.d):
                node = self.nodes + j
                for i in range(node.parent_levels):
                    tilts[self.all_levels + node.rows + i] = reciprocal(
                        weighed(&self.affinities[node.table + i * node.levels], 1, tilts + node.belief, node.levels)
                    )
            for i in range(self.width):
                self.logs[tile * self.span + i] = log_or_minus_infinity(tilts[i])
            memset(self.logs + tile * self.span + self.sums, 0, self.all_levels * sizeof(vec))
            self.join(self.logs + tile * self.span, True)
        return lane_sum(faults) == 0

    cdef void join(self, vec* entries, bint are_scores) noexcept nogil:
        """Add each of a tile's scores to the sums that it is part of; or the sums' tallies to those of their parts."""
        cdef index j, b
        cdef Node* node
        cdef Node* owner
        cdef vec* sums = entries + self.sums
        cdef vec* row
        for j in range(self.d):
            if self.histograms[j].is_indicator:
                continue
            node = self.nodes + j
            owner = node if node.parent < 0 else self.nodes + node.parent
            for b in range(node.levels):
                add_either(sums + node.belief + b, entries + node.belief + b, are_scores)
            for b in range(owner.levels):
                row = entries + self.all_levels + node.rows + b * (node.parent >= 0)
                add_either(sums + owner.belief + b, row, are_scores)

    cdef void finish(self, Room* room, double* statistics, index pitch) noexcept nogil:
        cdef index tile
        for tile in range(self.tiles):
            self.join(room.tallies + tile * self.span, False)
        Trees.finish(self, room, statistics, pitch)

    cdef int encode(self, Room* room) except -1 nogil:
        cdef index d = self.d, v, j
        cdef vec atom, probe
        cdef vec* x
        cdef Histogram* own
        room.has_lists = False
        memset(room.common, 0, room.vectors * sizeof(vec))
        memset(room.lengths, 0, room.vectors * LANES * sizeof(int))
        for j in range(d):
            if self.histograms[j].pieces:
                bin_cells(self.histograms + j, room.x + j, d, room.vectors, room.common)
            for v in range(0 if self.histograms[j].pieces else room.vectors):
                room.x[v * d + j] = screened(room.x[v * d + j], self.nodes[j].levels - 1, room.common + v)
        for v in range(room.vectors):
            x, probe = room.x + v * d, splat(0)
            for j in range(d):
                own = self.histograms + j
                if own.pieces and own.indicator >= 0:  # once the level is known, the indicator has no more to say
                    atom = x[own.indicator]
                    x[j] = if_greater(atom, splat(0), atom + <double> (own.first_atom - 1), x[j])
                    x[own.indicator] = if_greater(x[j], splat(-1), splat(NAN), atom)
                if not own.is_indicator:
                    probe += x[j]
            if self.has_sums and not isnan(lane_sum(probe)):
                self.encode_whole(room, v)
            else:
                self.encode_incomplete(room, v)
        return 0

    cdef inline void encode_whole(self, Room* room, index v) noexcept nogil:
        cdef const vec* x = room.x + v * self.d
        cdef int* codes = room.codes + v * self.slots * LANES
        cdef int entries[LANES]
        cdef double common[LANES]
        cdef index used = 0, j, lane
        cdef vec places
        cdef Node* node
        (<vec*> common)[0] = room.common[v]
        for j in range(self.d):
            if self.histograms[j].is_indicator:
                continue
            node = self.nodes + j
            write_codes(x[j] + <double> (self.sums + node.belief), self.blank, codes + used * LANES)
            used += 1
            if node.parent >= 0:
                places = x[node.parent] * <double> node.levels + x[j] + <double> node.table
                for lane in range(LANES):
                    entries[lane] = <int> lanes(&places)[lane]
                for lane in range(LANES):
                    common[lane] += self.log_affinities[entries[lane]]
        room.used[v], room.common[v] = used, (<vec*> common)[0]

    cdef void encode_incomplete(self, Room* room, index v) noexcept nogil:
        cdef const vec* x = room.x + v * self.d
        cdef int* codes = room.codes + v * self.slots * LANES
        cdef vec orphans = splat(0), above, entries
        cdef index j, lane
        cdef Node* node
        for j in range(self.d):
            node = self.nodes + j
            above = splat(0) if node.parent < 0 else x[node.parent]
            entries = above * <double> node.levels + x[j] + <double> node.table
            orphans += if_greater(entries, splat(-1), splat(0), if_greater(x[j], splat(-1), splat(1), splat(0)))
            write_codes(x[j] + <double> node.belief, self.blank, codes + 2 * j * LANES)
            above += 0 * x[j] + <double> (self.all_levels + node.rows)
            write_codes(above, self.blank, codes + (2 * j + 1) * LANES)
            for lane in range(LANES if node.parent >= 0 else 0):
                if lanes(&entries)[lane] >= 0:
                    lanes(room.common + v)[lane] += self.log_affinities[<index> lanes(&entries)[lane]]
        room.used[v] = self.slots
        for lane in range(LANES):
            if lanes(&orphans)[lane]:
                room.has_lists = True
                self.plan(room, v * LANES + lane, -1)

    cdef vec listed_score(self, Room* room, index tile, index row) noexcept nogil:
        return self.pass_up(room, tile, row, True)

    cdef inline vec pass_up(self, Room* room, index tile, index row, bint is_scored) noexcept nogil:
        """A missing cell's beliefs end in proportion to its tilts times the likelihood below it."""
        cdef const Step* steps = room.steps + row * self.d
        cdef const vec* tilts = self.chances(tile)
        cdef const vec* inverses
        cdef const vec* above
        cdef const double* affinities
        cdef vec* own
        cdef vec* sums
        cdef vec total, score = splat(0)
        cdef index i, a
        cdef Step step
        cdef Node node
        for i in range(room.lengths[row]):
            step = steps[i]
            node = self.nodes[step.column]
            affinities, inverses = &self.affinities[node.table], tilts + self.all_levels + node.rows
            own = room.scratch + node.belief
            sums = room.scratch + 3 * self.all_levels + node.rows  # kept for the way down
            if step.level < 0 and step.is_leaf:
                memcpy(own, tilts + node.belief, node.levels * sizeof(vec))
            if step.parent >= 0:
                sums[step.parent] = weighed(affinities + step.parent * node.levels, 1, own, node.levels)
                if is_scored:
                    score += log_or_minus_infinity(sums[step.parent] * inverses[step.parent])
                continue
            own = room.scratch + self.nodes[node.parent].belief
            above = tilts + self.nodes[node.parent].belief if step.is_first else own
            if step.level >= 0:
                total = multiplied(own, above, affinities + step.level, node.levels, inverses, node.parent_levels)
            else:
                total = splat(0)
                for a in range(node.parent_levels):
                    sums[a] = weighed(affinities + a * node.levels, 1, room.scratch + node.belief, node.levels)
                    own[a] = above[a] * sums[a] * inverses[a]
                    total += own[a]
            if lane_sum(if_greater(vmax(total - SAFE, 1 / SAFE - total), splat(0), splat(1), splat(0))):
                score += log_or_minus_infinity(total)
                for a in range(node.parent_levels):
                    own[a] *= reciprocal(total)
        return score

    cdef void pass_down(self, Room* room, index tile, index row, vec share, vec* tallies) noexcept nogil:
        cdef vec* posteriors = room.scratch + self.all_levels
        cdef const double* affinities
        cdef const vec* own
        cdef const vec* above
        cdef vec* found
        cdef vec* sums
        cdef index i, a, b, parent
        cdef Step step
        cdef Node* node
        self.pass_up(room, tile, row, False)
        for i in range(room.lengths[row] - 1, -1, -1):
            step = room.steps[row * self.d + i]
            node, parent = self.nodes + step.column, step.parent
            above = posteriors + self.nodes[max(node.parent, 0)].belief
            for a in range(max(parent, 0), (node.parent_levels if parent < 0 else parent + 1) if tallies else 0):
                tallies[self.all_levels + node.rows + a] += above[a] if parent < 0 else share
            if step.level >= 0:
                continue
            own, found = room.scratch + node.belief, posteriors + node.belief
            affinities, sums = &self.affinities[node.table], room.scratch + 3 * self.all_levels + node.rows
            for a in range(max(parent, 0), node.parent_levels if parent < 0 else parent + 1):
                sums[a] = (above[a] if parent < 0 else share) * reciprocal(sums[a])
            for b in range(node.levels):
                if parent < 0:
                    found[b] = own[b] * weighed(affinities + b, node.levels, sums, node.parent_levels)
                else:
                    found[b] = own[b] * affinities[parent * node.levels + b] * sums[parent]
                if tallies:
                    tallies[node.belief + b] += found[b]

    cdef inline double parent_margin(self, Node* node, index a) noexcept nogil:
        return 1 if node.parent < 0 else self.margins[self.nodes[node.parent].belief + a]

    cdef void estimate(self, const double* statistics, index pitch, double* values) noexcept nogil:
        """Scale each tilt by the rows at its level, over those that the rows at its parent's levels lead there."""
        cdef double prior = max(self.prior, EMPTY)
        cdef vec* counts = self.workspace
        cdef vec* tilts = counts + self.width
        cdef vec* found = tilts + self.all_levels
        cdef vec* expected = found + self.all_levels
        cdef vec* ratios = expected + self.all_levels
        cdef const double* margins
        cdef const index* groups
        cdef vec total = splat(0)
        cdef const double* affinities
        cdef index tile, j, a, b, _
        cdef Node* node
        memset(values, 0, self.size * sizeof(double))
        for tile in range(self.tiles):
            for a in range(self.width):
                counts[a] = vmax(self.across(statistics + a, pitch, tile), splat(0))
            for j in range(self.d):
                node, affinities = self.nodes + j, &self.affinities[self.nodes[j].table]
                margins, groups = &self.margins[node.belief], &self.groups[node.belief]
                memset(found, 0, node.levels * sizeof(vec))
                for b in range(node.levels):
                    tilts[b] = self.chances(tile)[node.belief + b]
                    found[groups[b]] += counts[node.belief + b] + prior * margins[b]
                for _ in range(SCALINGS if node.parent >= 0 else 1):
                    for a in range(node.parent_levels):
                        total = counts[self.all_levels + node.rows + a] + prior * self.parent_margin(node, a)
                        ratios[a] = total * reciprocal(weighed(affinities + a * node.levels, 1, tilts, node.levels))
                    memset(expected, 0, node.levels * sizeof(vec))
                    for b in range(node.levels):
                        total = weighed(affinities + b, node.levels, ratios, node.parent_levels)
                        expected[groups[b]] += margins[b] * total
                    total = splat(0)
                    for b in range(node.levels):
                        tilts[b] = margins[b] * found[groups[b]] * reciprocal(expected[groups[b]])
                        total += tilts[b]
                total = reciprocal(total)
                for b in range(node.levels):
                    self.add_across(tilts[b] * total, values + node.belief + b, self.all_levels, tile)

    cdef double prior_value(self) noexcept nogil:
        """Minus the divergence of the tilted tables from the untilted ones, over the latter's rows."""
        cdef index tile, j, a
        cdef double value = 0
        cdef const vec* logs
        cdef vec total
        for tile in range(self.tiles if self.prior else 0):
            total, logs = splat(0), self.logs + tile * self.span
            for a in range(self.all_levels):
                total += self.margins[a] * (vmax(logs[a], splat(EXP_FLOOR)) - vlog(splat(self.margins[a])))
            for j in range(self.d):
                for a in range(self.nodes[j].parent_levels):
                    total += self.parent_margin(self.nodes + j, a) * logs[self.all_levels + self.nodes[j].rows + a]
            self.add_across(total, &value, 0, tile)
        return self.prior * value
