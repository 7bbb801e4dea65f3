"""Mixtures of generalised linear regressions: their scores, their normal equations, and a Newton step."""

import numpy as np

from libc.math cimport INFINITY, M_SQRT1_2, erfc, exp, fabs, floor, lgamma, log, log1p
from libc.string cimport memset
from checks cimport index, per_row, require
from simd.answers cimport LABEL, LOG_DENSITY, LOG_JOINT, RESPONSIBILITY, Answer, share_out, write_answer
from simd.blocks cimport (
    BLOCK, LANES, LOWEST, TILE, VECTORS, allocate, if_greater, lane_sum, lanes, load_values, release, splat, vec,
    vectors_for, vexp_bounded, vlog, vmax, vmin,
)
from simd.cells cimport load_rows
from simd.linear cimport add_scaled, rescale

include "responses.pxi"
include "components.pxi"
include "newton.pxi"

__all__ = ["Regressions", "regression_step"]
