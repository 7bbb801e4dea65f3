# What a product asks of each of its factors, a block of rows at a time.
# A table has a line of VECTORS for each component. Component k's statistics start at statistics + k * pitch.

from libc.math cimport NAN
from checks cimport index
from simd.blocks cimport vec
from .elliptical cimport Workspace

cdef struct Step:
    # A cell that a look-up cannot settle. In a forest, a message passes from it to its parent.
    int column, level, parent  # its level and its parent's are -1 if missing
    unsigned char is_leaf, is_first  # whether no earlier step leads to this cell; and to its parent


cdef struct Room:
    # One factor's working memory for one pass. Each kind of factor uses its own part.
    index rows, vectors
    vec* x  # the block's cells in the factor's columns
    Workspace ellipses
    vec* common  # what every component adds to each row's score
    vec* tallies
    vec* scratch
    int* codes  # where each cell's score is to be looked up
    int* used  # for each vector, how many of its slots for codes count
    Step* steps  # a list for each row
    int* lengths  # of those lists
    bint has_lists  # false if they are all empty, and the lengths are not set
    int* marks  # one for each column


cdef class Factor:
    """`count` components over `d` columns. A point holds `size` numbers, and a component has `width` statistics."""

    cdef readonly index count, d, size, width

    cdef int open(self, Room* room, bint learning) except -1 nogil:
        raise NotImplementedError("A Factor must be one of the compiled kinds.")

    cdef void close(self, Room* room) noexcept nogil:
        pass

    cdef int encode(self, Room* room) except -1 nogil:
        """Make ready for the block that is in `x`."""
        return 0

    cdef void add_scores(self, Room* room, vec* table, bint learning) noexcept nogil:
        """Add each component's log-density. In learning, this comes before `add_statistics`."""

    cdef void add_statistics(self, Room* room, const vec* R, double* statistics, index pitch) noexcept nogil:
        """Take note of the block's rows. They may be kept in the room until `finish`."""

    cdef void finish(self, Room* room, double* statistics, index pitch) noexcept nogil:
        pass

    cdef bint move_to(self, const double* point) noexcept nogil:
        """Take on new parameters. False if they are not those of a density."""
        return False

    cdef bint step(self, const double* counts, const double* statistics, index pitch, double* image) noexcept nogil:
        """The M-step: write the new point. False if there is none."""
        return False

    cdef double prior_value(self) noexcept nogil:
        return NAN
