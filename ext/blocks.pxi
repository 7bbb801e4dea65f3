# Rows are worked on in blocks, transposed so that vector lanes run across rows:
# x[v * d + j] holds column j of the rows v * LANES, ..., v * LANES + LANES - 1.

cdef extern from "vector.h" nogil:
    ctypedef double vec
    enum:
        LANES
        TILE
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

ctypedef Py_ssize_t index

cdef enum:
    BLOCK = 192  # rows in a block: a multiple of TILE * LANES in every variant
    VECTORS = 192 // LANES


cdef inline double* lanes(vec* x) noexcept nogil:
    return <double*> x


cdef inline index vectors_for(index rows) noexcept nogil:
    """How many vectors hold these rows, in whole tiles."""
    return (rows + TILE * LANES - 1) // (TILE * LANES) * TILE


cdef void load_rows(const double[:, :] X, index first, index rows, vec* x) noexcept nogil:
    """Transpose rows into x. Spare lanes repeat the last row, so that they hold ordinary numbers."""
    cdef index d = X.shape[1], step = X.strides[0], v, j, lane
    cdef const char* source
    cdef double* target = <double*> x
    for v in range(rows // LANES):
        for j in range(d):
            source = <const char*> &X[first + v * LANES, j]
            for lane in range(LANES):
                target[lane] = (<const double*> (source + lane * step))[0]
            target += LANES
    for v in range(rows // LANES, vectors_for(rows)):
        for j in range(d):
            for lane in range(LANES):
                target[lane] = X[first + min(v * LANES + lane, rows - 1), j]
            target += LANES


cdef void store_rows(const vec* x, double[:, :] X) noexcept nogil:
    """The inverse of load_rows."""
    cdef index d = X.shape[1], i, j
    for i in range(X.shape[0]):
        for j in range(d):
            X[i, j] = (<const double*> (x + i // LANES * d + j))[i % LANES]


cdef void load_values(const double* values, index rows, double default, vec* target) noexcept nogil:
    """One number for each row (the default if there are none), and zero in the spare lanes."""
    cdef index i
    if values:
        memcpy(target, values, rows * sizeof(double))
    else:
        for i in range(rows):
            lanes(target)[i] = default
    for i in range(rows, vectors_for(rows) * LANES):
        lanes(target)[i] = 0


cdef vec* allocate(index count) except NULL nogil:
    """Room for count vectors, starting on a cache line. Hand it back with release."""
    cdef char* memory = <char*> malloc(count * sizeof(vec) + 128)
    if not memory:
        with gil:
            raise MemoryError()
    cdef char** start = <char**> (memory + 128 - <size_t> memory % 64)
    (start - 1)[0] = memory
    return <vec*> start


cdef void release(vec* start) noexcept nogil:
    if start:
        free((<char**> start - 1)[0])


cdef int require(bint holds, str what) except -1:
    """The loops do not check bounds, so every entry point checks its shapes with this."""
    if not holds:
        raise ValueError(f"The compiled kernel needs {what}.")
    return 0


cdef const double* per_row(const double[::1] values, index rows) except? NULL:
    """The address of an optional array with one value for each row."""
    if values is None:
        return NULL
    require(values.shape[0] == rows, "one value for each row")
    return &values[0]


def extremes(const double[:, :] X not None):
    """The index of each column's lowest and highest row, as a (2, d) array."""
    require(X.shape[0] > 0, "at least one row")
    cdef index d = X.shape[1], i, j
    found = np.zeros((2, d), dtype=np.intp)
    cdef index[:, ::1] where = found
    cdef double[:, ::1] edge = np.full((2, d), INFINITY) * [[1], [-1]]
    with nogil:
        for i in range(X.shape[0]):
            for j in range(d):
                if X[i, j] < edge[0, j]:
                    edge[0, j], where[0, j] = X[i, j], i
                if X[i, j] > edge[1, j]:
                    edge[1, j], where[1, j] = X[i, j], i
    return found
