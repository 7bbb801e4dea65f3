# Single precision, which is twice as quick, for bounds. Rows are worked on in strips of STRIP rows:
# z[j * TILE + u] holds column j of the rows u * SINGLES, ..., u * SINGLES + SINGLES - 1.

from libc.stdint cimport uint64_t
from checks cimport index
from simd.blocks cimport PANEL, TILE, prefetch, vec

cdef extern from "simd/vector.h" nogil:
    ctypedef float fvec
    enum:
        SINGLES
    fvec fsplat(float x)
    fvec fif_greater(fvec a, fvec b, fvec yes, fvec no)
    fvec fvmax(fvec a, fvec b)
    fvec flog(fvec x)
    vec widen(const float* x)
    void narrow(vec x, float* out)
    uint64_t lanes_above(fvec a, fvec b)
    int lowest_bit(uint64_t mask)

cdef enum:
    STRIP = TILE * SINGLES  # at most 64, so that one word has a bit for each row


cdef inline float* flanes(const fvec* x) noexcept nogil:
    return <float*> x


cdef inline index panels_for(index count) noexcept nogil:
    return (count + PANEL - 1) // PANEL


cdef inline void add_panel(
    fvec* sums, const float* panel, const fvec* z, index depth, const char* ahead, index pace
) noexcept nogil:
    """Add PANEL linear forms of a strip's first `depth` columns to sums[i * TILE + u]. Form i is panel[i::PANEL].

    Meanwhile memory from `ahead` on is fetched, `pace` bytes for each column.
    """
    cdef index i, j, u
    for j in range(depth):
        prefetch(ahead + j * pace)
        for i in range(PANEL):
            for u in range(TILE):
                sums[i * TILE + u] += panel[j * PANEL + i] * z[j * TILE + u]
