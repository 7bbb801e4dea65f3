"""The E-step when class shares vary by unit: a multinomial logit of covariates, and labels that rule classes out."""

from libc.string cimport memcpy
from checks cimport index, per_row, require
from simd.answers cimport exponentiate
from simd.blocks cimport (
    BLOCK, EXP_FLOOR, LOWEST, VECTORS, allocate, if_greater, lane_sum, load_values, release, splat, store_rows, vec,
    vectors_for, vlog, vmax,
)
from simd.cells cimport load_rows
import numpy as np

__all__ = ["share_out_units"]

cdef struct Block:
    index K, q, vectors  # q counts the terms, with the constant
    vec* cells  # as `load_rows` leaves them
    vec* terms  # these three have a line of VECTORS for each term or class
    vec* prior
    vec* joint
    vec* weight
    vec* label
    vec* score
    vec* peak
    vec* total


cdef inline vec dot(const vec* a, const vec* b, index vectors) noexcept nogil:
    cdef vec total = splat(0)
    cdef index v
    for v in range(vectors):
        total += a[v] * b[v]
    return total


cdef void soften(Block* b, vec* table, double sign) noexcept nogil:
    """Replace logarithms by shares that sum to one, and add the log of their sum, with this sign, to the score."""
    cdef index k, v
    for v in range(b.vectors):
        b.peak[v], b.total[v] = table[v], splat(0)
        for k in range(1, b.K):
            b.peak[v] = vmax(table[k * VECTORS + v], b.peak[v])
    exponentiate(table, b.K, b.vectors, b.peak, b.total, EXP_FLOOR)
    for v in range(b.vectors):
        b.score[v] += sign * (b.peak[v] + vlog(b.total[v]))
        b.total[v] = 1 / b.total[v]
        for k in range(b.K):
            table[k * VECTORS + v] *= b.total[v]


cdef void share_out(Block* b, const double* coefficients, const double* owners) noexcept nogil:
    """From the log-densities in `cells`: the prior shares, the responsibilities in `joint`, and the scores."""
    cdef index k, j, v
    cdef vec logit, joint, gap
    for v in range(b.vectors):
        b.score[v] = splat(0)
        for k in range(b.K):
            logit = splat(0)
            for j in range(b.q):
                logit += coefficients[k * b.q + j] * b.terms[j * VECTORS + v]
            joint = vmax(b.cells[v * b.K + k], splat(LOWEST)) + logit
            if owners:
                gap = if_greater(b.label[v], splat(-1), b.label[v] - owners[k], splat(0))
                joint = if_greater(gap * gap, splat(0), splat(2 * LOWEST), joint)
            b.prior[k * VECTORS + v], b.joint[k * VECTORS + v] = logit, joint
    soften(b, b.prior, -1)
    soften(b, b.joint, 1)


cdef void add_derivatives(Block* b, double* gradient, double* cross) noexcept nogil:
    """cross[k, h, i, j], for h < k and j <= i, sums weight * prior k * prior h * term i * term j."""
    cdef index k, h, i, j, v, q = b.q
    for k in range(b.K):
        for v in range(b.vectors):
            b.total[v] = b.weight[v] * (b.joint[k * VECTORS + v] - b.prior[k * VECTORS + v])
        for j in range(q):
            gradient[k * q + j] += lane_sum(dot(b.total, b.terms + j * VECTORS, b.vectors))
        for h in range(k):
            for v in range(b.vectors):
                b.peak[v] = b.weight[v] * b.prior[k * VECTORS + v] * b.prior[h * VECTORS + v]
            for i in range(q):
                for v in range(b.vectors):
                    b.total[v] = b.peak[v] * b.terms[i * VECTORS + v]
                for j in range(i + 1):
                    cross[((k * b.K + h) * q + i) * q + j] += lane_sum(dot(b.total, b.terms + j * VECTORS, b.vectors))


def share_out_units(
    double[:, ::1] table not None,
    const double[:, :] terms not None,
    const double[:, ::1] coefficients not None,
    const double[::1] labels,
    const double[::1] owners,
    const double[::1] w,
    double[::1] scores not None,
    bint learning,
):
    """Replace each unit's log-densities, (n, K), by its responsibilities times its weight, and write its score.

    `coefficients`, (K, 1 + terms), give the classes' logits. A unit with a label from zero up is of a class that has
    it among the `owners`. Returns the weighted sum of the scores and the classes' counts; and, if `learning`, the
    gradient in the coefficients and the sums of `add_derivatives`.
    """
    cdef index n = table.shape[0], K = table.shape[1], q = terms.shape[1] + 1, first = 0, rows, j, k, v
    require(K > 0 and terms.shape[0] == n == scores.shape[0], "terms and a score for each unit")
    require(coefficients.shape[0] == K and coefficients.shape[1] == q, "coefficients of shape (K, 1 + terms)")
    cdef const double* weights = per_row(w, n)
    cdef const double* known = per_row(labels, n)
    cdef const double* owned = per_row(owners, K) if known else NULL
    cdef index size = K * q if learning else 0
    sums = np.zeros(1 + K + size + size * size)
    cdef double[::1] flat = sums
    cdef double* out = &flat[0]
    cdef Block b
    b.K, b.q, b.cells = K, q, allocate(VECTORS * (max(K, q) + q + 2 * K + 5))
    b.terms = b.cells + VECTORS * max(K, q)
    b.prior = b.terms + VECTORS * q
    b.joint = b.prior + VECTORS * K
    b.weight = b.joint + VECTORS * K
    b.label, b.score, b.peak = b.weight + VECTORS, b.weight + 2 * VECTORS, b.weight + 3 * VECTORS
    b.total = b.peak + VECTORS
    with nogil:
        while first < n:
            rows = min(<index> BLOCK, n - first)
            b.vectors = vectors_for(rows)
            if q > 1:
                load_rows(terms, first, rows, b.cells)
            for v in range(b.vectors):
                b.terms[v] = splat(1)
                for j in range(1, q):
                    b.terms[j * VECTORS + v] = b.cells[v * (q - 1) + j - 1]
            load_rows(table, first, rows, b.cells)
            load_values(weights + first if weights else NULL, rows, 1, b.weight)
            load_values(known + first if known else NULL, rows, -1, b.label)
            share_out(&b, &coefficients[0, 0], owned)
            memcpy(&scores[first], b.score, rows * sizeof(double))
            out[0] += lane_sum(dot(b.score, b.weight, b.vectors))
            for k in range(K):
                out[1 + k] += lane_sum(dot(b.joint + k * VECTORS, b.weight, b.vectors))
                for v in range(b.vectors):
                    b.cells[v * K + k] = b.joint[k * VECTORS + v] * b.weight[v]
            store_rows(b.cells, table[first:first + rows])
            if learning:
                add_derivatives(&b, out + 1 + K, out + 1 + K + size)
            first += rows
        release(b.cells)
    return sums
