# Random-walk Metropolis-Hastings with a logistic proposal. Each vector lane runs a chain of its own.
# Takes seeds_for from draws.pxi.

from libc.math cimport exp, sqrt
from libc.string cimport memcpy
from checks cimport index, require
from mixframe._ext.base cimport Density
from simd.blocks cimport (
    LANES, TILE, allocate, if_greater, lane_sum, lanes, load_values, release, splat, store_rows, uniform, vec,
    vectors_for, vlog,
)
from simd.cells cimport load_rows
import numpy as np

# The best acceptance rate is 0.234 in many dimensions, and about 0.44 in one.
cdef double BEST_RATE = 0.234, ONE_COLUMN_EXTRA = 0.2
# The step's logarithm moves by this gain times the rate's error. The gain fades as the root of time, in these units.
cdef double GAIN = 3, FADING_STEPS = 4


cdef void propose(const vec* x, vec* states, index vectors, index d, const double* scale, double step, vec* noise,
                  vec* out) noexcept nogil:
    """`noise` has room for d tiles. The vectors of a tile advance side by side, since each step waits for the last."""
    cdef index group, first, i, j, u
    cdef vec move[TILE]
    for group in range(vectors // TILE):
        first = group * TILE
        for j in range(d):
            for u in range(TILE):
                move[u] = uniform(states + 2 * (first + u))
                noise[j * TILE + u] = move[u] / (1 - move[u])
        for j in range(d * TILE):
            noise[j] = vlog(noise[j])
        for i in range(d):
            for u in range(TILE):
                move[u] = splat(0)
            for j in range(d):
                for u in range(TILE):
                    move[u] += scale[i * d + j] * noise[j * TILE + u]
            for u in range(TILE):
                out[(first + u) * d + i] = x[(first + u) * d + i] + step * move[u]


def metropolis(
    Density density not None, const double[:, :] starts not None, const double[:, ::1] scale not None,
    double step, bint adapt, index burn_in, index draws, index thin, rng,
):
    """Run one chain from each start. A move is step * scale @ (standard logistic noise).

    With `adapt` the step is tuned during the burn-in and then held, so the kept draws have the right distribution.
    Returns the draws (draws, chains, d), their log-densities, the acceptance rate after the burn-in, and the step.
    """
    cdef index n = starts.shape[0], d = starts.shape[1], vectors = vectors_for(n), t, v, j, kept = 0
    require(n > 0 and d == density.d and scale.shape[0] == scale.shape[1] == d, "starts (n, d) and a scale (d, d)")
    require(burn_in >= 0 and draws > 0 and thin > 0, "positive lengths")
    points, values = np.empty((draws, n, d)), np.empty((draws, n))
    cdef double[:, :, :] kept_points = points
    cdef double[:, ::1] kept_values = values
    cdef const double[:, :] seeds = seeds_for(n, rng)

    cdef vec* x = allocate(vectors * (3 * d + 5) + d * TILE)
    cdef vec* proposal = x + vectors * d
    cdef double* rows = lanes(proposal + vectors * d)
    cdef vec* current = proposal + 2 * vectors * d
    cdef vec* proposed = current + vectors
    cdef vec* live = proposed + vectors
    cdef vec* states = live + vectors
    cdef vec bar, accepted
    cdef double rate, total = 0, goal = BEST_RATE + ONE_COLUMN_EXTRA / d
    try:
        with nogil:
            load_rows(starts, 0, n, x)
            load_rows(seeds, 0, n, states)
            load_values(NULL, n, 1, live)
            density.evaluate_transposed(lanes(x), vectors, LANES, rows, lanes(current))
            for t in range(burn_in + draws * thin):
                propose(x, states, vectors, d, &scale[0, 0], step, states + 2 * vectors, proposal)
                density.evaluate_transposed(lanes(proposal), vectors, LANES, rows, lanes(proposed))
                accepted = splat(0)
                for v in range(vectors):
                    bar = current[v] + vlog(uniform(states + 2 * v))
                    for j in range(d):
                        x[v * d + j] = if_greater(proposed[v], bar, proposal[v * d + j], x[v * d + j])
                    current[v] = if_greater(proposed[v], bar, proposed[v], current[v])
                    accepted += if_greater(proposed[v], bar, live[v], splat(0))
                rate = lane_sum(accepted) / n
                if t < burn_in:
                    step *= exp(GAIN * (rate - goal) / sqrt(1 + t / FADING_STEPS)) if adapt else 1
                    continue
                total += rate
                if (t - burn_in + 1) % thin == 0:
                    store_rows(x, kept_points[kept])
                    memcpy(&kept_values[kept, 0], current, n * sizeof(double))
                    kept += 1
    finally:
        release(x)
    return points, values, total / (draws * thin), step
