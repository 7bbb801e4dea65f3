# The EM loop: a fixed-point iteration on a flat array, accelerated by Nesterov's momentum with restarts.
# Momentum needs no norm, so the path does not depend on the data's units.

cimport cython
from cpython.time cimport time
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan
from libc.string cimport memcpy
from checks cimport index, per_row, require
from mixframe._ext.base cimport Iteration
import numpy as np
from mixframe.errors import BREAKDOWNS, Breakdown

include "tables.pxi"

__all__ = ["PythonIteration", "iterate", "list_pairs", "normalise_rows", "prune_rows"]

cdef enum:
    WINDOW = 4  # momentum takes a few iterations to build, so progress is judged over this many
    STANDSTILL = 10000  # unless the last gain is this many times smaller: the iteration has then reached its end


@cython.final
cdef class PythonIteration(Iteration):
    """Calls step(point), which returns (score, image)."""

    cdef object step

    def __cinit__(self, step, index size):
        self.step, self.size = step, size

    cdef double apply(self, const double* point, double* image, bint trial) except? -1 nogil:
        with gil:
            try:
                return self.call(point, image)
            except BREAKDOWNS:
                if not trial:
                    raise
        return NAN

    cdef double call(self, const double* point, double* image) except? -1:
        cdef const double[::1] result
        score, result = self.step(np.array(<double[:self.size]> <double*> point))
        memcpy(image, per_row(result, self.size), self.size * sizeof(double))
        return score


cdef double recent_gain(const double* newest, bint accelerated) noexcept nogil:
    """What an iteration gains now, from the scores that end at `newest`."""
    cdef double last = fabs(newest[0] - (newest - 1)[0]), most = last
    cdef index i
    if accelerated:
        for i in range(1, WINDOW):
            most = max(fabs((newest - i)[0] - (newest - i - 1)[0]), most)
    return min(most, STANDSTILL * last) if isfinite(last) else INFINITY


def iterate(
    Iteration iteration not None, point, previous, index run, past, index limit, double tol, bint accelerated,
    double seconds=INFINITY,
):
    """Make up to `limit` iterations, ending early once they gain less than `tol`, or have taken these `seconds`.

    `previous` is the point before `point`, `run` the iterations since momentum was last dropped (below zero, to
    hold it back), and `past` the latest scores. Returns (point, previous, run, the new scores, the recent gain).
    """
    cdef index size = iteration.size, done = 0, i
    require(np.shape(point) == np.shape(previous) == (size,) and limit > 0, "points of the iteration's size")
    points = np.array([point, previous, point, point], dtype=float)
    scores = np.concatenate([np.full(WINDOW, -1e308), past, np.empty(limit)])  # so the first gains are huge
    cdef index start = len(scores) - limit
    cdef double[:, ::1] trail = points
    cdef double[::1] trace = scores
    cdef double* newest = &trace[start - 1]
    cdef double score, momentum, gain = INFINITY, began = time()
    cdef index now = 0, before = 1, image = 3  # rows of the trail, which take turns
    with nogil:
        while done < limit and not gain < tol and not (done and fabs(time() - began) > seconds):
            momentum = run / (run + 2.0) if run > 0 else 0
            for i in range(size):
                trail[2, i] = trail[now, i] + momentum * (trail[now, i] - trail[before, i])
            score = iteration.apply(&trail[2, 0], &trail[image, 0], run > 0)
            if run > 0 and not score >= newest[0]:
                run = 0
                continue
            if isnan(score):
                raise Breakdown("EM reached parameters that are not finite. Check the family's update.")
            before, now, image = now, image, before
            run = run + 1 if accelerated and score > newest[0] else 0
            done, newest = done + 1, newest + 1
            newest[0] = score
            gain = recent_gain(newest, accelerated)
    return points[now], points[before], run, scores[start:start + done], gain
