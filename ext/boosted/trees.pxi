# Sums of trees over inputs of one byte each.
# A tree is the list of its splits in the order in which it grew. Replaying that list for a block of rows takes no
# branch, so each row has a vector lane.

from libc.stdint cimport uint8_t
from libc.string cimport memcpy
from checks cimport index, require
import numpy as np

cdef extern from "simd/vector.h" nogil:
    enum: BYTES
    void relabel(uint8_t* labels, const uint8_t* keys, uint8_t old, uint8_t threshold, uint8_t fresh)

cdef enum:
    BLOCK = 256  # rows


cdef inline void add_tree(
    const uint8_t* codes, const uint8_t* splits, const float* values, index size, float* sums
) noexcept nogil:
    cdef uint8_t[BLOCK] leaves
    cdef uint8_t leaf, threshold
    cdef const uint8_t* line
    cdef index i, k
    for i in range(BLOCK):
        leaves[i] = 0
    for k in range(1, size):
        leaf, line, threshold = splits[0], codes + splits[1] * BLOCK, splits[2]
        for i in range(BLOCK // BYTES):
            relabel(leaves + i * BYTES, line + i * BYTES, leaf, threshold, <uint8_t> k)
        splits += 3
    for i in range(BLOCK):
        sums[i] += values[leaves[i]]


def add_trees(
    const uint8_t[:, ::1] codes not None, const uint8_t[::1] sizes not None, const uint8_t[:, ::1] splits not None,
    const float[::1] values not None,
):
    """The trees' sum for each column of `codes`, (inputs, n).

    `sizes` counts each tree's leaves. Its k-th split, (leaf, input, threshold), moves those of that leaf's rows whose
    input is above the threshold to the new leaf k + 1.
    """
    cdef index inputs = codes.shape[0], n = codes.shape[1], total = 0, start = 0, count, i, t
    for t in range(sizes.shape[0]):
        require(sizes[t] > 1, "trees with a split")
        total += sizes[t]
    require(values.shape[0] == total == splits.shape[0] + sizes.shape[0] and splits.shape[1] == 3, "whole trees")
    require(np.asarray(splits)[:, 1].max(initial=0) < max(inputs, not total), "an input for each split")
    cdef uint8_t[:, ::1] block = np.zeros((inputs, BLOCK), np.uint8)
    cdef double[::1] out = np.zeros(n)
    cdef float[BLOCK] sums
    with nogil:
        while start < n and sizes.shape[0]:
            count, total = min(<index> BLOCK, n - start), 0
            for i in range(inputs):
                memcpy(&block[i, 0], &codes[i, start], count)
            for i in range(BLOCK):
                sums[i] = 0
            for t in range(sizes.shape[0]):
                add_tree(&block[0, 0], &splits[total - t, 0], &values[total], sizes[t], sums)
                total += sizes[t]
            for i in range(count):
                out[start + i] = sums[i]
            start += count
    return np.asarray(out)
