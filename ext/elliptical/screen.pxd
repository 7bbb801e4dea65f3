# What bounds.pxi derives from the components' parameters.

from simd.blocks cimport vec

cdef struct Fall:
    # How one component's weighted log-density falls with the squared distance q, at the slowest:
    # level - q / 2, or with a `power`, level - power * log(base + q * per_dof).
    float level, power, base, per_dof


cdef struct Bound:
    # One component's. A rough bound takes one product for each column, and a fine one as many as the exact distance.
    float start[2]  # the constant term of the rough form, and of the fine one
    float roundness  # the rough form's factor on a row's squared length
    float scale, slack  # a distance is at least scale * form - slack * the row's unevenness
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
    vec* hole_costs  # and what a hole adds to a squared distance, for its part of a Gaussian's constant
    float* usual  # the mixture's mean of each z^2
    float* forms  # panels of components: the factors on each z; if they are diagonal, on each z^2 and each hole
    float* triangles  # for each component, panels of its whitener's rows, each led by their constant terms
    Bound* bounds
