# Rows are worked on in blocks, transposed so that vector lanes run across rows:
# x[v * d + j] holds column j of the rows v * LANES, ..., v * LANES + LANES - 1.

from libc.stdlib cimport free, malloc
from libc.string cimport memcpy
from checks cimport index

cdef extern from "simd/vector.h" nogil:
    ctypedef double vec
    enum:
        LANES
        TILE
        PANEL
        GROUP "(TILE * LANES)"
    const double LOWEST, EXP_FLOOR
    vec splat(double x)
    vec if_greater(vec a, vec b, vec yes, vec no)
    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec vexp(vec x, double floor)
    vec vexp_bounded(vec x)
    vec vlog(vec x)
    vec uniform(vec* state)
    vec gather(const double* table, const Py_ssize_t* rows, Py_ssize_t stride, const Py_ssize_t* columns)
    double lane_sum(vec x)
    void transpose(vec* square)
    void prefetch(const char* place)

cdef enum:
    BLOCK = 192  # rows in a block: a multiple of TILE * LANES in every variant
    VECTORS = 192 // LANES
    CACHE_LINE = 64  # bytes


cdef inline double* lanes(vec* x) noexcept nogil:
    return <double*> x


cdef inline index width_of(index d) noexcept nogil:
    """The vectors that hold one row."""
    return (d + LANES - 1) // LANES


cdef inline index vectors_for(index rows) noexcept nogil:
    """How many vectors hold these rows, in whole tiles."""
    return (rows + TILE * LANES - 1) // (TILE * LANES) * TILE


cdef inline void load_columns(
    const double[:, :] X, const index* columns, index d, const index* order, index rows, vec* x
) noexcept nogil:
    """Transpose d of the columns, of the rows in `order`, into x. Neighbours in memory are taken a square at a time."""
    cdef const char* starts[LANES]
    cdef vec square[LANES]
    cdef index step = X.strides[1], v, j, lane, run
    for v in range(vectors_for(rows)):
        for lane in range(LANES):
            starts[lane] = <const char*> &X[order[min(v * LANES + lane, rows - 1)], 0]
        j = 0
        while j < d:
            run = step == sizeof(double) and j + LANES <= d
            for lane in range(1, LANES if run else 0):
                run &= columns[j + lane] == columns[j] + lane
            if run:
                for lane in range(LANES):
                    square[lane] = (<const vec*> (starts[lane] + columns[j] * step))[0]
                transpose(square)
                for lane in range(LANES):
                    x[v * d + j + lane] = square[lane]
            else:
                for lane in range(LANES):
                    lanes(x + v * d + j)[lane] = (<const double*> (starts[lane] + columns[j] * step))[0]
            j += LANES if run else 1


cdef inline void store_rows(const vec* x, double[:, :] X) noexcept nogil:
    """The inverse of load_rows."""
    cdef index n = X.shape[0], d = X.shape[1], runs = d // LANES if X.strides[1] == sizeof(double) else 0, v, i, j
    cdef vec square[LANES]
    for v in range(n // LANES):
        for j in range(runs):
            for i in range(LANES):
                square[i] = x[v * d + j * LANES + i]
            transpose(square)
            for i in range(LANES):
                (<vec*> &X[v * LANES + i, j * LANES])[0] = square[i]
    for i in range(n):
        for j in range(runs * LANES if i < n // LANES * LANES else 0, d):
            X[i, j] = (<const double*> (x + i // LANES * d + j))[i % LANES]


cdef inline void load_values(const double* values, index rows, double default, vec* target) noexcept nogil:
    """One number for each row (the default if there are none), and zero in the spare lanes."""
    cdef index i
    if values:
        memcpy(target, values, rows * sizeof(double))
    else:
        for i in range(rows):
            lanes(target)[i] = default
    for i in range(rows, vectors_for(rows) * LANES):
        lanes(target)[i] = 0


cdef inline vec* allocate(index count) except NULL nogil:
    """Room for count vectors, starting on a cache line. Hand it back with release."""
    cdef char* memory = <char*> malloc(count * sizeof(vec) + 2 * CACHE_LINE)
    if not memory:
        with gil:
            raise MemoryError()
    cdef char** start = <char**> (memory + 2 * CACHE_LINE - <size_t> memory % CACHE_LINE)
    (start - 1)[0] = memory
    return <vec*> start


cdef inline void release(vec* start) noexcept nogil:
    if start:
        free((<char**> start - 1)[0])
