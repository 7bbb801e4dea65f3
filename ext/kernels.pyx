"""The compiled loops. This one source is built once for each CPU variant."""

cimport cython
from libc.math cimport INFINITY, M_PI, NAN, exp, fabs, isfinite, isnan, lgamma, log, pow, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy, memset

import numpy as np

include "blocks.pxi"
include "linear.pxi"
include "distances.pxi"
include "moments.pxi"
include "holes.pxi"
include "tails.pxi"
include "components.pxi"
include "ellipses.pxi"
include "update.pxi"
include "iterate.pxi"
include "kmeans.pxi"
include "draws.pxi"
include "metropolis.pxi"
include "layers.pxi"
include "network.pxi"
include "ascent.pxi"
