# Tables of rows by components that were made outside the kernels, as a stack's are.

from libc.math cimport INFINITY
from libc.string cimport memcpy
from checks cimport index, require
from simd.blocks cimport EXP_FLOOR, LANES, allocate, lane_sum, lanes, release, splat, vec, vexp, vmax, width_of
from simd.linear cimport dot, rescale
import numpy as np


def normalise_rows(double[:, ::1] table not None, const double[:] weights not None):
    """Replace weighted log-densities by responsibilities. A row outside every support gets the `weights`."""
    cdef index K = table.shape[1], width = width_of(K), i, k
    require(0 < K == weights.shape[0], "a weight for each component")
    cdef vec* row = allocate(width)
    cdef vec peaks, total
    cdef double peak, scale
    with nogil:
        for i in range(table.shape[0]):
            row[width - 1] = peaks = splat(-INFINITY)
            memcpy(row, &table[i, 0], K * sizeof(double))
            for k in range(width):
                peaks = vmax(row[k], peaks)
            peak, total = -INFINITY, splat(0)
            for k in range(LANES):
                peak = max(peak, lanes(&peaks)[k])
            for k in range(width):
                row[k] = vexp(row[k] - peak, EXP_FLOOR)
                total += row[k]
            for k in range(K if peak == -INFINITY else 0):
                lanes(row)[k] = weights[k]
                lanes(&total)[0] += weights[k]
            scale = 1 / lane_sum(total)
            for k in range(K):
                table[i, k] = lanes(row)[k] * scale
    release(row)


def prune_rows(double[:, ::1] R not None, double least):
    """Share out each row's responsibilities up to `least` among its others."""
    cdef index i, k
    cdef const double[::1] ones = np.ones(R.shape[1])
    cdef double* row
    least = min(least, 0.5 / R.shape[1])  # so that one stays
    with nogil:
        for i in range(R.shape[0]):
            row = &R[i, 0]
            for k in range(R.shape[1]):
                row[k] = row[k] if row[k] > least else 0
            rescale(row, R.shape[1], 1 / dot(row, &ones[0], R.shape[1]))


def list_pairs(const double[:, :] R not None, const index[::1] rows not None, double least):
    """The labels, rows and values of the entries above `least` in some rows of R, in order of their labels."""
    cdef index K = R.shape[1], total = 0, i, k
    for i in range(rows.shape[0]):
        if not 0 <= rows[i] < R.shape[0]:
            require(False, "rows of R")
    cdef index[::1] places = np.zeros(K, np.intp)
    with nogil:
        for i in range(rows.shape[0]):
            for k in range(K):
                places[k] += R[rows[i], k] > least
        for k in range(K):
            places[k], total = total, total + places[k]
    answer = np.empty(total, np.intp), np.empty(total, np.intp), np.empty(total)
    cdef index[::1] labels = answer[0], owners = answer[1]
    cdef double[::1] values = answer[2]
    with nogil:
        for i in range(rows.shape[0]):
            for k in range(K):
                if R[rows[i], k] > least:
                    labels[places[k]], owners[places[k]], values[places[k]] = k, rows[i], R[rows[i], k]
                    places[k] += 1
    return answer
