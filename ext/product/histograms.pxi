# A number's bin, and its density within that.

from libc.math cimport INFINITY, NAN, log1p
from libc.string cimport memset
from checks cimport index
from simd.blocks cimport GROUP, TILE, if_greater, lanes, splat, vec, vmax

cdef struct Histogram:
    index pieces  # none for a category
    const double* knots
    const double* log_densities  # within the piece's bin
    const index* bins
    index indicator, first_atom  # the column that names its atoms, or -1; and the level of the first
    double low, high
    bint is_indicator  # of another column


cdef void bin_cells(const Histogram* histogram, vec* x, index d, index vectors, vec* common) noexcept nogil:
    """Replace one column of a block by its bins. The log-densities within those are added to `common`."""
    cdef index piece[GROUP]
    cdef double cells[GROUP]
    cdef double bins[GROUP]
    cdef double within[GROUP]
    cdef vec cell
    cdef index group, i, half, size, last = histogram.pieces
    cdef const double* knots = histogram.knots
    cdef double beyond
    cdef double* score
    for group in range(vectors // TILE):
        for i in range(TILE):
            (<vec*> cells)[i] = x[(group * TILE + i) * d]
        memset(piece, 0, sizeof(piece))
        size = last
        while size > 1:  # the searches go in step, so that their loads overlap
            half = size // 2
            for i in range(GROUP):
                piece[i] = piece[i] + half if cells[i] >= knots[piece[i] + half] else piece[i]
            size -= half
        score = lanes(common + group * TILE)
        for i in range(GROUP):
            bins[i], within[i] = histogram.bins[piece[i]], histogram.log_densities[piece[i]]
        for i in range(TILE):
            cell = (<vec*> cells)[i]
            x[(group * TILE + i) * d] = if_greater(vmax(cell, -cell), splat(-1), (<vec*> bins)[i], splat(NAN))
            (<vec*> score)[i] += if_greater(x[(group * TILE + i) * d], splat(-1), (<vec*> within)[i], splat(0))
        for i in range(GROUP):
            if cells[i] < knots[0] or cells[i] > knots[last]:
                beyond = max(
                    (knots[0] - cells[i]) / (knots[1] - knots[0]),
                    (cells[i] - knots[last]) / (knots[last] - knots[last - 1]),
                )
                score[i] -= 3 * log1p(min(beyond, 1e300))  # too little mass to show in any sum
                if not histogram.low <= cells[i] <= histogram.high:
                    score[i] = -INFINITY
