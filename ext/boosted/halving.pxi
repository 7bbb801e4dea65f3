# Leads each row to its cell by yes-or-no choices, each of which halves the mass that a base distribution has left.
#
# A place on a column's axis is a bin's index plus a share of that bin. The base is a location-scale family on a latent
# axis, which is linear within each bin. A share is a value of the base's distribution function.

cimport cython
from libc.math cimport ceil, exp, fabs, floor, rint
from libc.stdint cimport uint8_t
from checks cimport index, require
import numpy as np

cdef enum:
    FACTS = 4  # that the trees see of every choice
    DEEPEST = 96  # choices; only masses that differ by more than floats can tell would take as many


cdef struct Node:
    double low, cut, high  # places
    double low_share, cut_share, high_share
    double below, mass  # the probabilities of everything under the node, and of the node


cdef inline index segment(const double* knots, index size, double x) noexcept nogil:
    """The last of the size - 1 segments that starts at or below x, or else the first."""
    cdef index low = 0, half
    size -= 1
    while size > 1:
        half = size >> 1
        low = low + half if knots[low + half] <= x else low
        size -= half
    return low


cdef inline double clipped(double x, double low, double high) noexcept nogil:
    return low if not x > low else (high if x > high else x)


cdef inline double mapped(const double* xs, const double* ys, index size, double x) noexcept nogil:
    cdef index k = segment(xs, size, x)
    return ys[k] + clipped((x - xs[k]) / (xs[k + 1] - xs[k]), 0, 1) * (ys[k + 1] - ys[k])


cdef inline uint8_t byte(double x) noexcept nogil:
    """Shares of a half and gaps of zero are common, and lie on an edge. Rounding error must not choose their side."""
    return <uint8_t> clipped(x + 1e-6, 0, 255)


cdef inline uint8_t squashed(double x) noexcept nogil:
    return byte(128 + 127 * x / (fabs(x) + 2))


@cython.final
cdef class Halving:
    """The descents of n rows. Call `cut` and `choose` in turn, until `cut` leaves no row.

    edges, latent: the bins' edges as points, and on the latent axis. cells: the points in each, or 0 for a continuum.
    shape: the base's standard quantiles and their shares, (2, knots). coarsest, finest: a node is cut while it holds
    more than the first share, or, at an end of the axis, than the second.
    targets: each row's place; or, for draws, its probability of anything lower.
    """

    cdef const double[::1] edges, latent, cells, centres, spreads, targets
    cdef const double[:, ::1] shape
    cdef double coarsest, finest
    cdef bint draws
    cdef index n, bins, open_rows, depth
    cdef double[:, ::1] memory
    cdef Node* nodes
    cdef index[::1] rows

    def __cinit__(
        self, const double[::1] edges not None, const double[::1] latent not None, const double[::1] cells not None,
        const double[:, ::1] shape not None, double coarsest, double finest, const double[::1] centres not None,
        const double[::1] spreads not None, const double[::1] targets not None, bint draws,
    ):
        self.n = self.open_rows = targets.shape[0]
        self.bins = cells.shape[0]
        require(edges.shape[0] == latent.shape[0] == self.bins + 1 > 1, "two edges for each bin")
        require(shape.shape[0] == 2 <= shape.shape[1], "quantiles and their shares")
        require(centres.shape[0] == spreads.shape[0] == self.n, "a centre and a spread for each row")
        self.edges, self.latent, self.cells, self.shape = edges, latent, cells, shape
        self.coarsest, self.finest = coarsest, finest
        self.centres, self.spreads, self.targets, self.draws = centres, spreads, targets, draws
        self.memory, self.rows = np.empty((self.n + 1, sizeof(Node) // sizeof(double))), np.arange(self.n)
        self.nodes = <Node*> &self.memory[0, 0]
        cdef index i
        with nogil:
            for i in range(self.n):
                self.nodes[i] = Node(0, 0, self.bins, self.share(i, 0), 0, self.share(i, self.bins), 0, 1)

    cdef inline index bin_of(self, double place) noexcept nogil:
        return <index> clipped(place, 0, self.bins - 1)

    cdef inline double along(self, const double* edges, double place) noexcept nogil:
        cdef index b = self.bin_of(place)
        return edges[b] + (place - b) * (edges[b + 1] - edges[b])

    cdef inline double share(self, index i, double place) noexcept nogil:
        cdef double residual = (self.along(&self.latent[0], place) - self.centres[i]) / self.spreads[i]
        return mapped(&self.shape[0, 0], &self.shape[1, 0], self.shape.shape[1], residual)

    cdef inline double place(self, index i, double share) noexcept nogil:
        cdef double residual = mapped(&self.shape[1, 0], &self.shape[0, 0], self.shape.shape[1], share)
        cdef double z = self.centres[i] + self.spreads[i] * residual
        cdef index b = segment(&self.latent[0], self.bins + 1, z)
        return b + clipped((z - self.latent[b]) / (self.latent[b + 1] - self.latent[b]), 0, 1)

    cdef inline bint halve(self, index i, Node* node) noexcept nogil:
        """Whether the node has a cut. It lies between two values, as near to the middle of the mass as it can."""
        cdef double width = node.high_share - node.low_share, place, steps, cells
        if not width > (self.finest if node.low == 0 or node.high == self.bins else self.coarsest):
            return False
        node.cut = place = self.place(i, node.low_share + width / 2)
        cdef index b = self.bin_of(place)
        cells = self.cells[b]
        if cells > 0:
            steps = (place - b) * cells
            node.cut = b + rint(steps + 1e-6) / cells  # the middle of an odd count is a tie, as in `byte`
            if not node.low < node.cut < node.high:
                node.cut = b + (ceil(steps) if node.cut <= node.low else floor(steps)) / cells
        node.cut_share = self.share(i, node.cut)
        return node.low < node.cut < node.high and node.low_share < node.cut_share < node.high_share

    def cut(
        self, const uint8_t[:, ::1] codes not None, const double[:, ::1] anchors not None,
        const double[:, ::1] factors not None,
    ):
        """The rows that have a choice left, their cuts, the base's chance of going above, and what the trees see.

        That is the rows' `codes`, some facts of the node, the cut's distance from each of the latent `anchors`, and
        its point times each of the `factors`.
        """
        cdef index inputs = codes.shape[0], gaps = anchors.shape[0], ratios = factors.shape[0], count = 0, i, j, k
        require(codes.shape[1] == anchors.shape[1] == factors.shape[1] == self.n, "inputs for each row")
        cdef double z, point, width
        cdef Node* node
        self.depth += 1
        with nogil:
            for k in range(self.open_rows if self.depth <= DEEPEST else 0):
                i = self.rows[k]
                self.rows[count] = i
                count += self.halve(i, self.nodes + i)
        self.open_rows = count
        cdef double[::1] cuts = np.empty(count), chances = np.empty(count)
        cdef uint8_t[:, ::1] seen = np.empty((inputs + FACTS + gaps + ratios, count), np.uint8)
        with nogil:
            for j in range(inputs):
                for k in range(count):
                    seen[j, k] = codes[j, self.rows[k]]
            for k in range(count):
                i = self.rows[k]
                node = self.nodes + i
                z, point = self.along(&self.latent[0], node.cut), self.along(&self.edges[0], node.cut)
                width = node.high_share - node.low_share
                cuts[k], chances[k] = node.cut, (node.high_share - node.cut_share) / width
                seen[inputs, k] = squashed(z)
                seen[inputs + 1, k] = byte(255 * node.cut_share + 0.5)
                seen[inputs + 2, k] = byte(255 * width + 0.5)
                seen[inputs + 3, k] = byte(255 * chances[k] + 0.5)
                for j in range(gaps):
                    seen[inputs + FACTS + j, k] = squashed(2 * (z - anchors[j, i]) / self.spreads[i])
                for j in range(ratios):
                    seen[inputs + FACTS + gaps + j, k] = squashed(point * factors[j, i])
        return np.array(self.rows[:count]), np.asarray(cuts), np.asarray(chances), np.asarray(seen)

    def choose(self, const double[::1] corrections not None):
        """Move each of those rows to one side of its cut. `corrections` add to the base's log-odds of the upper."""
        require(corrections.shape[0] == self.open_rows, "a correction for each open row")
        cdef index i, k
        cdef double lower, upper, scale
        cdef Node* node
        with nogil:
            for k in range(self.open_rows):
                i = self.rows[k]
                node = self.nodes + i
                lower = node.cut_share - node.low_share
                upper = (node.high_share - node.cut_share) * exp(clipped(corrections[k], -30, 30))
                scale = node.mass / (lower + upper)
                if self.targets[i] >= (node.below + lower * scale if self.draws else node.cut):
                    node.low, node.low_share = node.cut, node.cut_share
                    node.below, node.mass = node.below + lower * scale, upper * scale
                else:
                    node.high, node.high_share, node.mass = node.cut, node.cut_share, lower * scale

    def tops(self):
        """The place where each row's node ends."""
        return np.asarray(self.memory)[:self.n, 2]

    def places(self):
        """Where draws ended. The base shares out the last node."""
        cdef double[::1] out = np.empty(self.n)
        cdef index i
        cdef double share, margin
        cdef Node* node
        with nogil:
            for i in range(self.n):
                node = self.nodes + i
                share = clipped((self.targets[i] - node.below) / node.mass, 0, 1)
                share = node.low_share + share * (node.high_share - node.low_share)
                margin = 1e-9 * min(node.high - node.low, 1.0)  # so that rounding cannot leave the node
                out[i] = clipped(self.place(i, share), node.low + margin, node.high - margin)
        return np.asarray(out)

    def masses(self):
        """The probability of anything below each target's cell, and that of the cell, (2, n).

        In a continuum, the second is the density per bin.
        """
        cdef double[:, ::1] out = np.empty((2, self.n))
        cdef const double* quantiles = &self.shape[0, 0]
        cdef const double* shares = &self.shape[1, 0]
        cdef index i, b, k
        cdef double cells, low, start, mass, scale, residual
        cdef Node* node
        with nogil:
            for i in range(self.n):
                node, low = self.nodes + i, self.targets[i]
                b = self.bin_of(low)
                cells, scale = self.cells[b], node.mass / max(node.high_share - node.low_share, 1e-300)
                if cells > 0:
                    low = b + floor((low - b) * cells) / cells
                start = self.share(i, low)
                if 0 < cells < 1e6:
                    mass = self.share(i, low + 1 / cells) - start
                else:  # where a difference would be mostly rounding error
                    residual = (self.along(&self.latent[0], low) - self.centres[i]) / self.spreads[i]
                    k = segment(quantiles, self.shape.shape[1], residual)
                    mass = (shares[k + 1] - shares[k]) / (quantiles[k + 1] - quantiles[k]) / self.spreads[i]
                    mass *= (self.latent[b + 1] - self.latent[b]) / max(cells, 1.0)
                out[0, i], out[1, i] = node.below + scale * (start - node.low_share), scale * mass
        return np.asarray(out)
