# A design matrix of `numbers`, (a, n), which are its first a terms, and of dummies. Each line of `dummies`, (c, n),
# names the one term of a category that is 1 in each row, and later lines name later terms.

from libc.stdint cimport uint16_t
from checks cimport index, require
import numpy as np


cdef int check_design(const float[:, ::1] numbers, const uint16_t[:, ::1] dummies, index terms) except -1:
    require(numbers.shape[1] == dummies.shape[1] and numbers.shape[0] <= terms, "numbers and dummies of the same rows")
    return require(np.max(dummies, initial=0) < terms, "a term for each dummy")


def linear_sums(
    const float[:, ::1] numbers not None, const uint16_t[:, ::1] dummies not None,
    const double[:, ::1] coefficients not None, const index[::1] rows=None, const index[::1] lines=None,
):
    """Each row times the first line of coefficients; or some `rows`, each times its own line."""
    check_design(numbers, dummies, coefficients.shape[1])
    cdef index n = numbers.shape[1] if rows is None else rows.shape[0], i, j
    cdef double[::1] out = np.zeros(n)
    cdef double coefficient
    if rows is None:
        require(coefficients.shape[0] > 0, "coefficients")
        with nogil:
            for j in range(numbers.shape[0]):
                coefficient = coefficients[0, j]
                for i in range(n):
                    out[i] += coefficient * numbers[j, i]
            for j in range(dummies.shape[0]):
                for i in range(n):
                    out[i] += coefficients[0, dummies[j, i]]
        return np.asarray(out)
    require(lines is not None and lines.shape[0] == n, "a line for each row")
    for i in range(n):
        if not (0 <= rows[i] < numbers.shape[1] and 0 <= lines[i] < coefficients.shape[0]):
            require(False, "rows and lines that exist")
    with nogil:
        for j in range(numbers.shape[0]):
            for i in range(n):
                out[i] += coefficients[lines[i], j] * numbers[j, rows[i]]
        for j in range(dummies.shape[0]):
            for i in range(n):
                out[i] += coefficients[lines[i], dummies[j, rows[i]]]
    return np.asarray(out)


def term_sums(
    const float[:, ::1] numbers not None, const uint16_t[:, ::1] dummies not None, index terms,
    const double[::1] w not None, const index[::1] groups=None, index count=1,
):
    """The weighted sum of each term in each of `count` groups of rows, (terms, count)."""
    check_design(numbers, dummies, terms)
    cdef index n = numbers.shape[1], i, j, k
    cdef double[8] lanes
    require(w.shape[0] == n and count > 0, "a weight for each row")
    require(groups is None or (len(groups) == n and np.all(np.asarray(groups).view(np.uintp) < count)), "groups")
    cdef double[:, ::1] out = np.zeros((terms, count))
    with nogil:
        for j in range(numbers.shape[0]):
            if groups is not None:
                for i in range(n):
                    out[j, groups[i]] += w[i] * numbers[j, i]
                continue
            for k in range(8):
                lanes[k] = 0
            for i in range(n // 8):
                for k in range(8):
                    lanes[k] += w[8 * i + k] * numbers[j, 8 * i + k]
            for i in range(n - n % 8, n):
                lanes[0] += w[i] * numbers[j, i]
            for k in range(8):
                out[j, 0] += lanes[k]
        for i in range(n):
            for j in range(dummies.shape[0]):
                out[dummies[j, i], 0 if groups is None else groups[i]] += w[i]
    return np.asarray(out)


def gram(
    const float[:, ::1] numbers not None, const uint16_t[:, ::1] dummies not None, index terms,
    const double[::1] w not None,
):
    """The dummies' rows of the weighted cross-products, up to the diagonal, in a matrix of (terms, terms)."""
    check_design(numbers, dummies, terms)
    cdef index a = numbers.shape[0], c = dummies.shape[0], i, j, k
    require(w.shape[0] == numbers.shape[1], "a weight for each row")
    cdef double[:, ::1] out = np.zeros((terms, terms))
    cdef double[::1] row = np.empty(a + 1)
    cdef index[::1] hot = np.empty(c + 1, np.intp)
    cdef double* line
    cdef double weight
    with nogil:
        for i in range(numbers.shape[1] if c else 0):
            weight = w[i]
            for k in range(a):
                row[k] = weight * numbers[k, i]
            for j in range(c):
                hot[j] = dummies[j, i]
                line = &out[hot[j], 0]
                for k in range(a):
                    line[k] += row[k]
                for k in range(j + 1):
                    line[hot[k]] += weight
    return np.asarray(out)
