# What every module needs at its edge with Python.

ctypedef Py_ssize_t index


cdef inline int require(bint holds, str what) except -1:
    """The loops do not check bounds, so every entry point checks its shapes with this."""
    if not holds:
        raise ValueError(f"The compiled kernel needs {what}.")
    return 0


cdef inline int require_valid(bint holds, str what) except -1:
    """The same for the values of parameters, which a fit may have carried too far."""
    if not holds:
        from mixframe.errors import Breakdown

        raise Breakdown(f"The compiled kernel needs {what}.")
    return 0


cdef inline const double* per_row(const double[::1] values, index rows) except? NULL:
    """The address of an optional array with one value for each row."""
    if values is None:
        return NULL
    require(values.shape[0] == rows, "one value for each row")
    return &values[0]
