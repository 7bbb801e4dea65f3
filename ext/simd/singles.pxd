# Low precision, which is two to four times as quick, for bounds. Rows are worked on in strips of STRIP rows:
# z[j * TILE + u] holds column j of the rows u * SINGLES, ..., u * SINGLES + SINGLES - 1.

from libc.math cimport sqrt, sqrtf
from libc.stdint cimport uint64_t
from checks cimport index
from simd.blocks cimport PANEL, TILE, prefetch, vec
from simd.linear cimport dot

cdef extern from "simd/vector.h" nogil:
    ctypedef float fvec
    ctypedef int packs
    ctypedef int pack
    enum:
        SINGLES
        PACKED
    fvec fsplat(float x)
    fvec fif_greater(fvec a, fvec b, fvec yes, fvec no)
    fvec fvmax(fvec a, fvec b)
    fvec flog(fvec x)
    vec widen(const float* x)
    void narrow(vec x, float* out)
    uint64_t lanes_above(fvec a, fvec b)
    int lowest_bit(uint64_t mask)
    packs packed(fvec a, fvec b)
    pack packed_one(double a, double b)
    packs first_sum(float x)
    packs add_products_to(packs sum, packs a, pack b)
    fvec sum_value(packs sum)

cdef enum:
    STRIP = TILE * SINGLES  # at most 64, so that one word has a bit for each row
    SCALE = 32000  # the length of a packed vector: its numbers then fit 16 bits, and its products with others 32


cdef inline float* flanes(const fvec* x) noexcept nogil:
    return <float*> x


cdef inline index panels_for(index count) noexcept nogil:
    return (count + PANEL - 1) // PANEL


cdef inline index packs_for(index columns) noexcept nogil:
    return (columns + PACKED - 1) // PACKED


cdef inline double packing_error(index d) noexcept nogil:
    """The most that a packed product of two vectors of d numbers is off by, as a share of their lengths' product.

    Each number moves by at most a half, in a vector of length SCALE. The rest is for arithmetic in single precision.
    """
    return (sqrt(d) + 2.0) / SCALE + d / (<double> SCALE * SCALE)


cdef inline double pack_form(const double* factors, index d, pack* out) noexcept nogil:
    """Write one linear form to a panel, at steps of PANEL, and return its length."""
    cdef double length = sqrt(dot(factors, factors, d)), scale = SCALE / max(length, 1e-30)
    cdef index j
    for j in range(packs_for(d)):
        out[j * PANEL] = packed_one(
            scale * factors[j * PACKED], scale * factors[j * PACKED + 1] if j * PACKED + 1 < d else 0
        )
    return length


cdef inline void pack_strip(const fvec* z, index d, packs* out, fvec* lengths, fvec* squares) noexcept nogil:
    """Pack d columns, and write each row's length and its square. One more column is read, and must be finite."""
    cdef fvec total[TILE]
    cdef index j, u
    for u in range(TILE):
        total[u] = fsplat(0)
    for j in range(d):
        for u in range(TILE):
            total[u] += z[j * TILE + u] * z[j * TILE + u]
    for u in range(TILE):
        squares[u] = total[u]
    for j in range(STRIP):
        flanes(lengths)[j] = sqrtf(flanes(squares)[j])
    for u in range(TILE):
        total[u] = fsplat(SCALE) / fvmax(lengths[u], fsplat(1e-15))
    for j in range(packs_for(d)):
        for u in range(TILE):
            out[j * TILE + u] = packed(z[j * PACKED * TILE + u] * total[u], z[(j * PACKED + 1) * TILE + u] * total[u])


cdef inline void multiply_panel(
    const pack* panel, const packs* z, index depth, float start, fvec* out, const char* ahead, index pace
) noexcept nogil:
    """PANEL forms of a strip's first `depth` packs, plus `start`, to out[i * TILE + u].

    SCALE^2 stands for a cosine of one. Meanwhile memory from `ahead` on is fetched, `pace` bytes for each pack.
    """
    cdef packs sums[PANEL * TILE]
    cdef index i, j, u
    for i in range(PANEL):
        for u in range(TILE):
            sums[i * TILE + u] = first_sum(start)
    for j in range(depth):
        prefetch(ahead + j * pace)
        for i in range(PANEL):
            for u in range(TILE):
                sums[i * TILE + u] = add_products_to(sums[i * TILE + u], z[j * TILE + u], panel[j * PANEL + i])
    for i in range(PANEL):
        for u in range(TILE):
            out[i * TILE + u] = sum_value(sums[i * TILE + u])
