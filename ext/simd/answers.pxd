# From a block's table of weighted log-densities, which has a line of VECTORS for each component, to what is asked.

from checks cimport index
from simd.blocks cimport (
    BLOCK, EXP_FLOOR, VECTORS, if_greater, lanes, splat, vec, vectors_for, vexp, vlog, vmax,
)

cdef enum Answer:
    LOG_DENSITY
    LABEL
    LOG_JOINT
    RESPONSIBILITY

cdef enum:
    NEGLIGIBLE = -37  # responsibilities below exp of this, 1e-16, are left out of the statistics


cdef inline void exponentiate(
    vec* table, index K, index vectors, const vec* peak, vec* total, double floor
) noexcept nogil:
    """Replace the table by its exponential relative to `peak`, and add that to `total`."""
    cdef index k, v
    cdef vec value
    cdef vec* line
    for k in range(K):
        line = table + k * VECTORS
        for v in range(vectors):
            line[v] = value = vexp(line[v] - peak[v], floor)
            total[v] += value


cdef inline void share_out(
    vec* table, index K, index vectors, const vec* peak, vec* total, vec* weight, bint others, vec* score
) noexcept nogil:
    """Add the weighted log-likelihood to `score`, and leave the responsibilities as the table times `weight`.

    With `others`, `total` comes holding the weighted log-density of the rest of the mixture.
    """
    cdef index v
    for v in range(vectors):
        total[v] = vexp(total[v] - peak[v], EXP_FLOOR) if others else splat(0)
    exponentiate(table, K, vectors, peak, total, NEGLIGIBLE)
    for v in range(vectors):
        total[v] = vmax(total[v], splat(0.5))  # spare lanes and impossible rows may hold zero
        score[0] += weight[v] * if_greater(weight[v], splat(0), peak[v] + vlog(total[v]), splat(0))
        weight[v] /= total[v]


cdef inline void write_answer(
    Answer answer, vec* table, index K, index first, index rows, const vec* peak, vec* total, void* out,
    const index* order,
) noexcept nogil:
    """For the block that starts at `first`, in the rows' own order or the given one.

    `peak` is the highest of each row's entries; `total` is scratch.
    """
    cdef index vectors = vectors_for(rows), i, k, v
    cdef double* values = lanes(total)
    cdef double* target
    for v in range(vectors):
        total[v] = splat(0)
    if answer == LOG_DENSITY or answer == RESPONSIBILITY:
        exponentiate(table, K, vectors, peak, total, EXP_FLOOR)
    if answer == LOG_DENSITY:
        for v in range(vectors):
            total[v] = peak[v] + vlog(total[v])
        for i in range(rows):
            (<double*> out)[order[first + i] if order else first + i] = values[i]
    elif answer == LABEL:
        for k in range(K - 1, -1, -1):
            for v in range(vectors):
                total[v] = if_greater(peak[v], table[k * VECTORS + v], total[v], splat(k))
        for i in range(rows):
            (<index*> out)[order[first + i] if order else first + i] = <index> values[i]
    else:
        for v in range(vectors):
            total[v] = 1 / total[v] if answer == RESPONSIBILITY else splat(1)
        for i in range(rows):
            target = <double*> out + (order[first + i] if order else first + i) * K
            for k in range(K):
                target[k] = lanes(table)[k * BLOCK + i] * values[i]
