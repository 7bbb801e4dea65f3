# What another module of the same variant may cimport, to drive the ellipses a block at a time.

cimport cython
from checks cimport index
from simd.answers cimport Answer
from simd.blocks cimport vec
from simd.cells cimport Cells
from elliptical.missing cimport Missing
from elliptical.pattern cimport Pattern
from elliptical.screen cimport Screen

cdef struct Point:
    # The parameters, as views of one flat array.
    double* weights
    double* means
    double* factors  # lower Cholesky factors of the scale matrices, or their diagonals
    double* dofs  # Student's only
    double* loadings  # with a rank, (d, rank) for each component


cdef struct Sums:
    # One component's additive statistics. A row counts with its precision u, which is 1 in a Gaussian.
    double* count
    double* second  # the moments are about the current mean. With a rank, the cross moments follow
    double* first
    double* mass  # the sum of u
    double* excess  # the sum of u - log u - 1


cdef struct Workspace:
    index rows, vectors
    vec* x
    vec* table  # VECTORS for each component
    vec* precisions  # as many again, of each row's u in a Student-t
    vec* excesses  # and of u - log u - 1
    vec* peak
    vec* total
    vec* weight
    vec* level  # for one component: each row's log-density at the centre
    vec* seen  # each row's number of observed cells
    vec* scratch
    Missing missing  # for a block whose rows lack different cells,
    Pattern pattern  # and for one whose rows lack the same
    vec* for_missing  # each component's precision matrix, then two terms for each number of missing cells
    index known  # the numbers of missing cells below this have their terms


cdef void close(Workspace* room) noexcept nogil


cdef class Components:
    cdef readonly index count, d, rank
    cdef readonly bint diagonal, student
    cdef index area, padded_area, size, stride, sums_size
    cdef Point point
    cdef double* whiteners
    cdef double* constants
    cdef double* blurs  # what the noise adds to a squared distance
    cdef double* noise
    cdef double* lifts
    cdef double* log_volumes  # what the loadings add to half the log-determinant
    cdef double* readers
    cdef double* spare  # for the algebra of one component's loadings
    cdef vec* memory
    cdef Screen screen

    cdef Point split_point(self, double* flat) noexcept nogil

    @cython.final
    cdef Sums sums_of(self, double* flat, index k) noexcept nogil

    @cython.final
    cdef double dof(self, index k) noexcept nogil

    cdef bint move_to(self, const double* flat, const double* weights) noexcept nogil
    cdef double precision_at(self, index k, index j) noexcept nogil
    cdef void write_precision(self, index k, double* precision) noexcept nogil


@cython.final
cdef class Ellipses(Components):
    cdef int open(self, Workspace* room, bint learning) except -1 nogil
    cdef double* missing_terms(self, Workspace* room, index k) noexcept nogil
    cdef int load(self, Workspace* room, const Cells* X, index first, bint any_order=*) except -1 nogil
    cdef int encode(self, Workspace* room, bint any_order) except -1 nogil
    cdef int encode_rows(self, Workspace* room, bint any_order) except -1 nogil
    cdef int prepare_missing(self, Workspace* room, index most) except -1 nogil
    cdef inline double fill_block(self, Workspace* room, index k) noexcept nogil
    cdef inline void fill(self, Workspace* room, index k, index v, bint fresh) noexcept nogil
    cdef inline void measure(self, Workspace* room, const vec* x, index k) noexcept nogil
    cdef void fill_table(self, Workspace* room, bint blurred) noexcept nogil
    cdef void lengthen_tails(self, Workspace* room, index k, double blur) noexcept nogil
    cdef void add_component(self, Workspace* room, index k, Sums sums) noexcept nogil
    cdef void add_low_rank(self, Workspace* room, index k, Sums sums) noexcept nogil
    cdef int prepare(self, index n, bint learning, double depth=*) except -1 nogil
    cdef int add_sums(
        self, const Cells* X, const double* w, const double* others, double* flat, double* masses=*
    ) except -1 nogil
    cdef int evaluate(self, table, index n, Answer answer, void* out) except -1


@cython.final
cdef class Update:
    cdef bint tied, spherical, fit_dof, shrinks, free_sizes
    cdef const double[::1] floor, lone_floor, shrinkage, anchor
    cdef double[::1] target
    cdef double ridge, prior, least_dof

    cdef bint fits(self, Ellipses current) noexcept
    cdef bint apply(self, Ellipses current, const double* sums, double* image) noexcept nogil
    cdef double expansion(self, Ellipses current, Sums sums, index k) noexcept nogil
    cdef double anchor_distance(self, Ellipses current, index k) noexcept nogil
    cdef double add_prior(self, Ellipses current, double total) noexcept nogil
    cdef void estimate(self, Ellipses current, Sums sums, index k, Point new) noexcept nogil
    cdef bint factorise(self, Ellipses current, Sums sums, index k, Point new) noexcept nogil
