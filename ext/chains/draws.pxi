# Random labels and normal numbers. Each place in a block has a generator of its own, so every variant draws the same.

from libc.math cimport INFINITY, M_PI
from libc.string cimport memcpy
from checks cimport index, require
from simd.blocks cimport BLOCK, VECTORS, allocate, release, splat, uniform, vec, vexp_bounded, vlog
from simd.cells cimport load_rows
import numpy as np

cdef seeds_for(index count, rng):
    cdef const double[:, :] seeds = rng.integers(1, 2 ** 64, (count, 2), np.uint64).view(float)
    require(seeds.shape[0] == count and seeds.shape[1] == 2, "a NumPy generator")
    return seeds


cdef inline void normal_pair(vec* state, vec* first, vec* second) noexcept nogil:
    """Box and Muller's transform, from the sine and cosine of half the angle by their series."""
    cdef vec radius = vexp_bounded(0.5 * vlog(-2 * vlog(uniform(state)))), half = M_PI * (uniform(state) - 0.5)
    cdef vec square = half * half, sine = splat(1), cosine = splat(1)
    cdef index i
    for i in range(10, 0, -1):  # enough terms for full precision up to a right angle
        sine = 1 - square * (1.0 / (2 * i * (2 * i + 1))) * sine
        cosine = 1 - square * (1.0 / (2 * i * (2 * i - 1))) * cosine
    sine *= half
    first[0], second[0] = radius * (1 - 2 * sine * sine), radius * 2 * sine * cosine


def normals(index n, index d, rng):
    """Standard normal numbers, (n, d)."""
    cdef index size = n * d, first = 0, v
    if size < 4 * BLOCK:  # too few to repay seeding a block
        return rng.standard_normal((n, d))
    draws = np.empty((n, d))
    cdef double[::1] flat = draws.reshape(-1)
    cdef const double[:, :] seeds = seeds_for(BLOCK, rng)
    cdef vec* states = allocate(4 * VECTORS)
    cdef vec* block = states + 2 * VECTORS
    with nogil:
        load_rows(seeds, 0, BLOCK, states)
        while first < size:
            for v in range(VECTORS):
                normal_pair(states + 2 * v, block + v, block + VECTORS + v)
            memcpy(&flat[first], block, min(<index> (2 * BLOCK), size - first) * sizeof(double))
            first += 2 * BLOCK
        release(states)
    return draws


def choose(const double[::1] weights not None, const double[::1] uniforms not None):
    """The component that each uniform number falls in, by Chen and Asau's table of where to start looking."""
    # With 32 entries for each component few searches take a step; few draws would not repay so large a table.
    cdef index count = weights.shape[0], size = min(32 * count, uniforms.shape[0] // 4 + 1), i, k = 0
    cdef double[::1] ends = np.cumsum(weights)
    require(count > 0 and 0 < ends[count - 1] < INFINITY, "weights with a positive sum")
    labels = np.empty(uniforms.shape[0], np.intp)
    cdef index[::1] out = labels, guide = np.empty(size, np.intp)
    cdef double u
    with nogil:
        for i in range(count):
            ends[i] = ends[i] / ends[count - 1] * size
        for i in range(size):
            while k < count - 1 and ends[k] <= i:
                k += 1
            guide[i] = k
        for i in range(uniforms.shape[0]):
            u = uniforms[i] * size
            k = guide[<index> u if 0 <= u < size else 0]
            while ends[k] <= u and k < count - 1:
                k += 1
            out[i] = k
    return labels


def search_rows(const double[:, ::1] rising not None, const index[::1] rows not None, const double[:] values not None):
    """For each value, how many entries of its row lie below it: `numpy.searchsorted`, with a row for each."""
    require(rows.shape[0] == values.shape[0], "one row for each value")
    cdef index i, low, left, half
    cdef const double* row
    for i in range(rows.shape[0]):
        if not 0 <= rows[i] < rising.shape[0]:
            require(False, "rows of the table")
    places = np.zeros(rows.shape[0], np.intp)
    cdef index[::1] out = places
    with nogil:
        for i in range(rows.shape[0] if rising.shape[1] else 0):
            row, low, left = &rising[rows[i], 0], 0, rising.shape[1]
            while left > 1:
                half = left // 2
                low, left = low + half * (row[low + half - 1] < values[i]), left - half
            out[i] = low + (row[low] < values[i])
    return places
