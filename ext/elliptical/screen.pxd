# What bounds.pxi derives from the components' parameters.

from simd.blocks cimport vec
from simd.singles cimport pack

cdef enum:
    TERMS = 3  # of a diagonal form: in z, in z^2 - usual, and in the missing cells


cdef struct Fall:
    # How one component's weighted log-density falls with the squared distance q, at the slowest:
    # level - q / 2, or with a `power`, level - power * log(base + q * per_dof).
    float level, power, base, per_dof


cdef struct Bound:
    # One component's. Its form is start + roundness * |z|^2, plus a product for each of the terms.
    float start, roundness
    float units[TERMS]  # the length of each term's factors, over SCALE^2
    float scale, slack  # a distance is at least scale * form, less slack * |z^2 - usual| if that term was left out
    float loss, loss_per_length  # what rounding may add to a whitened row's squared length
    float bias  # what a guess at the likeliest component adds to -form / 2
    Fall fall[2]  # for sharp rows, and for blurred ones


cdef struct Screen:
    bint has_units, has_bounds  # for the present parameters
    double gap  # about how much further a row is from another component than from its own; -inf if bounds are unsafe
    vec* memory
    vec* origin  # a row is screened as z = (x - origin) * per_unit
    vec* per_unit
    vec* means  # in whole vectors
    vec* whiteners  # likewise, if they are diagonal
    vec* missing_costs  # and what a missing cell adds to a squared distance, for its part of a Gaussian's constant
    float* usual  # the mixture's mean of each z^2
    pack* forms  # panels of components, with each term's factors in turn
    pack* triangles  # for each component, panels of its whitener's rows
    Py_ssize_t triangle_size
    float* row_terms  # for each of those rows, its constant term and its unit
    Bound* bounds
