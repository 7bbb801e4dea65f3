# A table of float32 or float64 cells in any layout, read as doubles without a copy of the whole.

from checks cimport index, require
from simd.blocks cimport LANES, lanes, splat, transpose, vec, vectors_for
from simd.singles cimport widen

cdef struct Cells:
    const char* data
    index n, d, row_step, column_step  # the steps are in bytes
    bint single


cdef inline Cells cells_of(table, index d) except *:
    """It lasts as long as the array does."""
    cdef const double[:, :] doubles
    cdef const float[:, :] singles
    cdef Cells X
    if table.itemsize == sizeof(float):
        singles = table
        X = Cells(<char*> &singles[0, 0], singles.shape[0], singles.shape[1], singles.strides[0], singles.strides[1], 1)
    else:
        doubles = table
        X = Cells(<char*> &doubles[0, 0], doubles.shape[0], doubles.shape[1], doubles.strides[0], doubles.strides[1], 0)
    require(X.d == d, "one column for each dimension")
    return X


cdef inline double cell_at(const char* place, bint single) noexcept nogil:
    return (<const float*> place)[0] if single else (<const double*> place)[0]


cdef inline vec run_at(const char* place, bint single) noexcept nogil:
    return widen(<const float*> place) if single else (<const vec*> place)[0]


cdef inline index runs_in_row(const Cells* X) noexcept nogil:
    """The whole vectors that can be read from a row at once."""
    return X.d // LANES if X.column_step == (4 if X.single else 8) else 0


cdef inline void transpose_cells(Cells X, bint single, index first, index rows, vec* x) noexcept nogil:
    cdef const char* starts[LANES]
    cdef vec square[LANES]
    cdef index runs = runs_in_row(&X), v, run, j, lane
    for v in range(vectors_for(rows)):
        if (v + 1) * LANES <= rows:
            for lane in range(LANES):
                starts[lane] = X.data + (first + v * LANES + lane) * X.row_step
        else:
            for lane in range(LANES):
                starts[lane] = X.data + (first + min(v * LANES + lane, rows - 1)) * X.row_step
        for run in range(runs):
            for lane in range(LANES):
                square[lane] = run_at(starts[lane] + run * LANES * X.column_step, single)
            transpose(square)
            for lane in range(LANES):
                x[run * LANES + lane] = square[lane]
        for j in range(runs * LANES, X.d):
            for lane in range(LANES):
                lanes(x + j)[lane] = cell_at(starts[lane] + j * X.column_step, single)
        x += X.d


cdef inline void load_cells(const Cells* X, index first, index rows, vec* x) noexcept nogil:
    """Transpose rows into x. Spare lanes repeat the last row, so that they hold ordinary numbers."""
    if X.single:  # a literal gives each precision a loop of its own
        transpose_cells(X[0], True, first, rows, x)
    else:
        transpose_cells(X[0], False, first, rows, x)


cdef inline void load_rows(const double[:, :] X, index first, index rows, vec* x) noexcept nogil:
    """The same from a view of doubles."""
    cdef Cells cells = Cells(<char*> &X[0, 0], X.shape[0], X.shape[1], X.strides[0], X.strides[1], False)
    transpose_cells(cells, False, first, rows, x)


cdef inline void copy_row(const Cells* X, index row, vec* out) noexcept nogil:
    """One row, with zeros to the end of its last vector."""
    cdef const char* start = X.data + row * X.row_step
    cdef index runs = runs_in_row(X), step = X.column_step, d = X.d, j
    cdef bint single = X.single
    out[(d - 1) // LANES] = splat(0)
    for j in range(runs):
        out[j] = run_at(start + j * LANES * step, single)
    for j in range(runs * LANES, d):
        lanes(out)[j] = cell_at(start + j * step, single)
