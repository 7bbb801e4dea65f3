# The order in which a product takes its rows: those that lack the same real cells get blocks of their own.

from libc.math cimport isnan
from libc.stdint cimport uint32_t
from libc.string cimport memset
from checks cimport index
from simd.blocks cimport BLOCK, LANES, allocate

cdef enum:
    KEY_BITS = 10  # two patterns that share a key lose only time
    KEYS = 1024
    SHORTEST_RUN = 8  # fewer rows do not repay a block

cdef struct Order:
    index* rows  # release this
    index* keys  # of each row of the table


cdef int find_order(const double[:, :] X, const index* columns, index d, Order* order) except -1 nogil:
    """By the missing cells in d of the columns. All the rare patterns have the key zero."""
    cdef index n = X.shape[0], total = 0, i, j
    cdef index places[KEYS]
    cdef uint32_t mixed
    order.rows = <index*> allocate(2 * n // LANES + 1)
    order.keys = order.rows + n
    if not d or n < SHORTEST_RUN:
        for i in range(n):
            order.rows[i], order.keys[i] = i, 0
        return 0
    memset(places, 0, sizeof(places))
    for i in range(n):
        mixed = 1
        for j in range(d):
            mixed = 3 * mixed + (isnan(X[i, columns[j]]) != 0)
        order.keys[i] = <uint32_t> (mixed * 2654435761U) >> (32 - KEY_BITS)  # Knuth's multiplicative hash
        places[order.keys[i]] += 1
    for i in range(n):
        if places[order.keys[i]] < SHORTEST_RUN:
            order.keys[i] = 0
    for j in range(1, KEYS):
        if places[j] < SHORTEST_RUN:
            places[0], places[j] = places[0] + places[j], 0
    for j in range(KEYS):
        places[j], total = total, total + places[j]
    for i in range(n):
        order.rows[places[order.keys[i]]] = i
        places[order.keys[i]] += 1
    return 0


cdef inline index block_size(const Order* order, index first, index n) noexcept nogil:
    """The rows from place `first` on that have one key, up to a whole block."""
    cdef index rows = min(<index> BLOCK, n - first), key = order.keys[order.rows[first]]
    while order.keys[order.rows[first + rows - 1]] != key:
        rows -= 1
    return rows
