# The M-step. Each component's own coefficients are eliminated first, which leaves one system for the shared ones.

cdef double COLLINEAR = 1e-13  # a pivot below this share of its first value is rounding error
cdef double LEAST_PIVOT = 1e-200  # a smaller one's reciprocal could overflow


cdef inline void eliminate(double* system, index p, index j, double diagonal) noexcept nogil:
    """A Gauss-Jordan pivot on p equations. A coefficient that the earlier ones determine gets no step."""
    cdef double* row = system + j * (p + 1)
    cdef index i
    if not row[j] > max(COLLINEAR * diagonal, LEAST_PIVOT):
        memset(row, 0, (p + 1) * sizeof(double))
        return
    rescale(row, p + 1, 1 / row[j])
    for i in range(p):
        if i != j:
            add_scaled(system + i * (p + 1), -system[i * (p + 1) + j], row, p + 1)


cdef inline void damp(double* steps, index count, index p, const double* reach) noexcept nogil:
    """Shorten the steps of `count` components alike, so that the objective must rise.

    If no predictor moves by more than m, a Poisson or binomial variance changes by at most a factor exp(m). The lower
    bound on the objective that follows is highest at log(1 + m) / m of the Newton step.
    """
    cdef double most = 0, move
    cdef index k, j
    for k in range(count):
        move = 0
        for j in range(p):
            move += fabs(steps[k * p + j]) * reach[j]
        most = max(most, move)
    if most > 0:
        rescale(steps, count * p, log1p(most) / most)


def regression_step(
    const double[:, :] statistics,
    const double[:, ::1] coefficients,
    const unsigned char[::1] is_shared,
    const double[:] deviations=None,
    double precision=0,
    double centre=0,
    const double[::1] reach=None,
):
    """The coefficients after a Newton step on `Regressions.statistics`, and a Gaussian's sums of squares there.

    A normal prior of this `precision` draws the intercepts to `centre` and the slopes to zero. With the `reach`, which
    is the largest size of each coefficient's term, the step is damped.
    """
    cdef index count = coefficients.shape[0], p = coefficients.shape[1], side = p + 1, k, i, j
    require(statistics.shape[0] == count and statistics.shape[1] == side * side, "statistics for each component")
    require(is_shared.shape[0] == p and (reach is None or reach.shape[0] == p), "one value for each coefficient")
    require(deviations is None or deviations.shape[0] == count, "a deviation for each component")
    moved, squares = np.zeros((count, p)), np.empty(count)
    cdef double[:, ::1] steps = moved, systems = np.zeros((count + 1, side * side))
    cdef double[::1] sums = squares
    cdef double* joint = &systems[count, 0]
    cdef double* diagonal = joint + p * side
    cdef double* own
    cdef double scale, change
    cdef bint is_coupled = False
    with nogil:
        for k in range(count):
            own = &systems[k, 0]
            scale = 1 if deviations is None else (deviations[0] / deviations[k]) ** 2
            for i in range(p * side):
                own[i] = statistics[k, i]
            for j in range(p):
                if k == 0 or not is_shared[j]:
                    own[j * side + j] += precision
                    own[j * side + p] -= precision * (coefficients[k, j] - (0 if j else centre))
                own[p * side + j] = own[j * side + j]
            for j in range(p):
                if not is_shared[j]:
                    eliminate(own, p, j, own[p * side + j])
            for j in range(p):
                if is_shared[j]:
                    add_scaled(joint + j * side, scale, own + j * side, side)
                    diagonal[j] += scale * own[p * side + j]
        for j in range(p):
            if is_shared[j]:
                eliminate(joint, p, j, diagonal[j])
                is_coupled = True
        for k in range(count):
            for i in range(p):
                steps[k, i] = joint[i * side + p] if is_shared[i] else systems[k, i * side + p]
                for j in range(0 if is_shared[i] else p):
                    if is_shared[j]:
                        steps[k, i] -= systems[k, i * side + j] * joint[j * side + p]
        if reach is not None:
            for k in range(1 if is_coupled else count):
                damp(&steps[k, 0], count if is_coupled else 1, p, &reach[0])
        for k in range(count):
            sums[k] = statistics[k, p * side + p]
            for i in range(p):
                change = -2 * statistics[k, i * side + p]
                for j in range(p):
                    change += statistics[k, i * side + j] * steps[k, j]
                sums[k] += change * steps[k, i]
            sums[k] = max(sums[k], 0)
            add_scaled(&steps[k, 0], 1, &coefficients[k, 0], p)
    return moved, squares
