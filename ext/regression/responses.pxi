# What each kind of response adds to a linear predictor.

cdef enum Response:
    GAUSSIAN
    POISSON
    BINOMIAL

cdef enum:
    FACTORIALS = 1024  # from here on, two terms of Stirling's series are exact to rounding
    LINK_LIMIT = 300  # predictors are clipped to this inside an exponential, so that sums of it stay finite
    FAR_TAIL = 20  # in deviations; erfc underflows at 38
    FRACTION_DEPTH = 10  # enough for full precision in the far tail

cdef double LOG_ROOT_2PI = 0.9189385332046727
cdef double[FACTORIALS] log_factorials
log_factorials[:] = [lgamma(i + 1) for i in range(FACTORIALS)]


cdef inline bint is_count(double x) noexcept nogil:
    if 0 <= x < FACTORIALS:
        return x == <index> x
    return 0 <= x < INFINITY and x == floor(x)


cdef inline double log_factorial(double x) noexcept nogil:
    if x < FACTORIALS:
        return log_factorials[<index> x]
    return (x + 0.5) * log(x) - x + LOG_ROOT_2PI + (1 - 1 / (30 * x * x)) / (12 * x)


cdef inline double log_base_measure(Response response, double y, double size) noexcept nogil:
    """The factorials in the log-probability of a count; minus infinity for one that cannot occur."""
    if response == POISSON:
        return -log_factorial(y) if is_count(y) and (size > 0 or y == size) else -INFINITY
    if is_count(y) and is_count(size - y):
        return log_factorial(size) - log_factorial(y) - log_factorial(size - y)
    return -INFINITY


cdef inline vec clipped_exp(vec x) noexcept nogil:
    return vexp_bounded(vmin(vmax(x, splat(-LINK_LIMIT)), splat(LINK_LIMIT)))


cdef inline double normal_hazard(double z) noexcept nogil:
    """The standard normal's mean beyond z. In the far tail it is Laplace's continued fraction."""
    cdef double hazard = z
    cdef index i
    if z < FAR_TAIL:
        return 2 * exp(-z * z / 2 - LOG_ROOT_2PI) / erfc(z * M_SQRT1_2)
    for i in range(FRACTION_DEPTH, 0, -1):
        hazard = z + i / hazard
    return hazard


cdef inline double normal_log_survival(double z) noexcept nogil:
    if z < FAR_TAIL:
        return log(erfc(z * M_SQRT1_2) / 2)
    return -z * z / 2 - LOG_ROOT_2PI - log(normal_hazard(z))
