# A table's cells as the plain ones that families model. `mixframe.transforms.encoding` says what that means.

cimport cython
from libc.float cimport FLT_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isnan, rint
from checks cimport index, per_row, require
from simd.blocks cimport BLOCK
import numpy as np

cdef struct Rising:
    const double* values
    index size


cdef struct Code:
    double origin, step, low, high  # the last two bound the count of steps
    bint whole
    double lowest, highest  # the declared bounds
    Rising uneven, atoms, skipped, pools, log_shares
    index indicator


cdef inline Rising rising(const double[::1] values):
    return Rising(per_row(values, values.shape[0]), values.shape[0])


cdef inline index count_below(Rising among, double x) noexcept nogil:
    cdef index low = 0, left = among.size, half
    while left > 1:
        half = left // 2
        low, left = low + half * (among.values[low + half - 1] < x), left - half
    return low + (among.values[low] < x) if left else 0


cdef inline double nearest_place(Rising among, double x) noexcept nogil:
    """NaN unless x is one of the values, or a fraction among them that has been through float32."""
    cdef index i = min(count_below(among, x), among.size - 1)
    if i and x <= (among.values[i - 1] + among.values[i]) / 2:
        i -= 1
    cdef double value = among.values[i]
    return i if fabs(x - value) <= FLT_EPSILON * fabs(value) * (value != rint(value)) else NAN


cdef inline double steps_of(const Code* code, double x) noexcept nogil:
    """NaN if the column cannot hold x."""
    cdef double steps = x - code.origin if code.step == 1 else (x - code.origin) / code.step
    return NAN if (steps < code.low) | (steps > code.high) | (code.whole & (rint(steps) != steps)) else steps


cdef inline double encode_marked(const Code* code, double x, double* row, index j) noexcept nogil:
    """Write the cell of a column with marks, and its indicator. Returns the log of its share of its pool."""
    cdef double steps = nearest_place(code.uneven, x) if code.uneven.size else steps_of(code, x)
    cdef index i = min(count_below(code.atoms, x), code.atoms.size - 1)
    cdef bint is_atom
    if code.atoms.size:
        is_atom = code.atoms.values[i] == x
        row[code.indicator] = i + 1 if is_atom else NAN if isnan(steps) else 0
        steps = NAN if is_atom else steps - count_below(code.skipped, steps)
    row[j] = steps
    if not 0 <= steps < code.pools.size:
        return 0
    row[j] = code.pools.values[<index> steps]
    return code.log_shares.values[<index> steps]


@cython.final
cdef class Encoder:
    """`columns` has the fields of a Code for each, but for the indicator: those come after the columns, in order."""

    cdef tuple columns
    cdef index width
    cdef double unseen
    cdef unsigned char[::1] memory

    def __cinit__(self, tuple columns not None, double unseen):
        self.columns, self.width, self.unseen = columns, len(columns), unseen
        self.memory = np.zeros((len(columns) + 1) * sizeof(Code), np.uint8)
        cdef Code* code = <Code*> &self.memory[0]
        for *grid, uneven, atoms, skipped, pools, log_shares in columns:
            code.origin, code.step, code.low, code.high, code.whole, code.lowest, code.highest = grid
            code.uneven, code.atoms, code.skipped = rising(uneven), rising(atoms), rising(skipped)
            code.pools, code.log_shares, code.indicator = rising(pools), rising(log_shares), self.width
            require(code.pools.size == code.log_shares.size, "a share for each pooled level")
            self.width, code = self.width + (code.atoms.size > 0), code + 1

    def __reduce__(self):
        from mixframe._ext import rebuild

        return rebuild, ("Encoder", self.columns, self.unseen)

    def __call__(self, const double[:, :] X not None):
        """The encoded rows, and what each adds to its score. A value that is `unseen` goes missing."""
        cdef index n = X.shape[0], d = X.shape[1], block, i, j
        require(d == len(self.columns), "one column for each code")
        answer = np.empty((n, self.width)), np.zeros(n)
        cdef double[:, ::1] U = answer[0]
        cdef double[::1] scores = answer[1]
        cdef Code code
        cdef double x
        cdef bint is_marked
        with nogil:
            for block in range((n + BLOCK - 1) // BLOCK):
                for j in range(d):
                    code = (<Code*> &self.memory[0])[j]
                    is_marked = code.uneven.size or code.atoms.size or code.pools.size
                    for i in range(block * BLOCK, min((block + 1) * BLOCK, n)):
                        x = X[i, j]
                        if is_marked:
                            scores[i] += encode_marked(&code, x, &U[i, 0], j)
                        else:
                            U[i, j] = steps_of(&code, x)
                        if isnan(U[i, code.indicator if code.atoms.size else j]) and not isnan(x):
                            scores[i] += self.unseen
                        if x < code.lowest or x > code.highest:
                            scores[i] = -INFINITY
        return answer
