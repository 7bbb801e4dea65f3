# The conditionals of missing cells: under one component, and their means under the mixture.
# Takes Ellipses and close from ellipses.pxi.

from libc.math cimport INFINITY
from libc.string cimport memset
from checks cimport index, require
from simd.answers cimport NEGLIGIBLE, exponentiate
from simd.blocks cimport BLOCK, LANES, VECTORS, allocate, if_greater, lanes, release, splat, vec, vectors_for, width_of
from simd.cells cimport Cells, cells_of, load_cells
from elliptical.missing cimport invert_missing
import numpy as np


cdef int load_sorted(
    Ellipses ellipses, Workspace* room, const Cells* X, index first, index rows, index* places
) except -1 nogil:
    """Take in these rows in the order that is quickest for their missing cells, and write where each was in X."""
    cdef index i
    room.rows, room.vectors = rows, vectors_for(rows)
    load_cells(X, first, rows, room.x)
    for i in range(rows):
        lanes(room.total)[i] = first + i
    ellipses.encode_rows(room, True)
    for i in range(rows):
        places[i] = <index> lanes(room.total)[i]
    return 0


cdef tuple condition_missing(Ellipses ellipses, X, const index[::1] labels):
    require(not ellipses.rank, "components without loadings")
    cdef Cells cells = cells_of(X, ellipses.d)
    cdef index n = cells.n, d = ellipses.d, first = 0, k = 0, rows, v, row, a, j
    require(labels is None or labels.shape[0] == n, "one label for each row")
    for row in range(0 if labels is None else n):
        if not 0 <= labels[row] < ellipses.count:
            require(False, "labels below K")
    answer = np.array(X, dtype=float, order="C"), np.zeros((n, d)), np.empty(n)
    cdef double[:, ::1] centres = answer[0], variances = answer[1]
    cdef double[::1] distances = answer[2]
    cdef index places[BLOCK]
    cdef Workspace room
    with nogil:
        ellipses.open(&room, False)
        while first < n:
            rows = min(<index> BLOCK, n - first)
            if labels is not None:
                k, rows = labels[first], 1
                while rows < min(<index> BLOCK, n - first) and labels[first + rows] == k:
                    rows += 1
            load_sorted(ellipses, &room, &cells, first, rows, places)
            for v in range(width_of(rows) if room.missing.most else 0):
                ellipses.fill(&room, k, v, False)
                if not ellipses.diagonal:
                    invert_missing(&room.missing, room.missing.depths[v])
                for row in range(v * LANES, min(v * LANES + LANES, rows)):
                    for a in range(room.missing.counts[row]):
                        j = room.missing.slots[(v * d + a) * LANES + row % LANES]
                        centres[places[row], j] = lanes(room.missing.filled + v * d + j)[row % LANES]
                        variances[places[row], j] = (
                            ellipses.point.factors[k * d + j] ** 2 if ellipses.diagonal
                            else lanes(room.missing.covariance + a * (room.missing.depths[v] + 1))[row % LANES]
                        )
            for v in range(width_of(rows), room.vectors if room.missing.most else 0):
                memset(room.missing.filled + v * d, 0, d * sizeof(vec))
            ellipses.measure(&room, room.missing.filled if room.missing.most else room.x, k)
            for row in range(rows):
                distances[places[row]] = lanes(room.table)[k * BLOCK + row]
            first += rows
        close(&room)
    return answer


cdef bint impute_missing(Ellipses ellipses, X, double[:, ::1] out) except -1:
    require(not ellipses.rank, "components without loadings")
    cdef Cells cells = cells_of(X, ellipses.d)
    require(out.shape[0] == cells.n and out.shape[1] == ellipses.d, "out of shape (n, d)")
    cdef index d = ellipses.d, first = 0, k, v, row, a, j
    for k in range(ellipses.count):
        if ellipses.dof(k) <= 1:
            return False
    cdef index places[BLOCK]
    cdef Workspace room
    cdef vec* sums = allocate(VECTORS * d)
    cdef vec share
    with nogil:
        ellipses.open(&room, False)
        while first < cells.n:
            load_sorted(ellipses, &room, &cells, first, min(<index> BLOCK, cells.n - first), places)
            first += room.rows
            if not room.missing.most:
                continue
            for v in range(room.vectors):
                room.peak[v], room.total[v] = splat(-INFINITY), splat(0)
            ellipses.fill_table(&room, False)
            exponentiate(room.table, ellipses.count, room.vectors, room.peak, room.total, NEGLIGIBLE)
            memset(sums, 0, room.vectors * d * sizeof(vec))
            for k in range(ellipses.count):
                for v in range(width_of(room.rows)):
                    ellipses.fill(&room, k, v, False)
                    share = room.table[k * VECTORS + v] / room.total[v]
                    for j in range(v * d, v * d + d):
                        sums[j] += if_greater(share, splat(0), share * room.missing.filled[j], splat(0))
            for row in range(room.rows):
                for a in range(room.missing.counts[row]):
                    j = room.missing.slots[(row // LANES * d + a) * LANES + row % LANES]
                    out[places[row], j] = lanes(sums + row // LANES * d + j)[row % LANES]
        close(&room)
    release(sums)
    return True
