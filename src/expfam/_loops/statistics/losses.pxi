# The mean negative log-likelihood of each built-in family, up to a constant, and its gradient.
#
# x holds the coordinates of the family's parameters, which are 0 at an origin (see domains.py).
# Each function's docstring lists its constants c, which come from the statistics and the origin.

from scipy.special.cython_special cimport i0e

cpdef enum Loss:
    LOG_LINEAR
    LOGITS
    LOG_SERIES
    NEGATIVE_BINOMIAL
    GAMMA
    INVERSE_GAUSSIAN
    DIRICHLET
    SPHERE
    GAUSSIAN


cdef inline double log_linear_loss(const double* c, const double* x, double* g) noexcept nogil:
    """a, b, sign: the loss is a exp(sign x) - b sign x."""
    cdef double growth = math.expm1(c[2] * x[0])
    g[0] = c[2] * ((c[0] - c[1]) + c[0] * growth)
    return c[0] * growth - c[1] * c[2] * x[0]


cdef double logits_loss(
    const double* c, Py_ssize_t k, const double* x, Py_ssize_t size, double* g
) noexcept nogil:
    """The log of each of k probabilities, then their counts. Logits past `size` do not move."""
    cdef double top = -INFINITY, total = 0, count = 0, value = 0, logit
    cdef Py_ssize_t j
    for j in range(k):
        top = greater(top, c[j] + (x[j] if j < size else 0))
        count += c[k + j]
    for j in range(k):
        logit = c[j] + (x[j] if j < size else 0) - top
        total += math.exp(logit)
        if c[k + j] > 0:
            value -= c[k + j] * logit
    for j in range(size):
        g[j] = count * math.exp(c[j] + x[j] - top) / total - c[k + j]
    return value + count * math.log(total)


cdef inline double log_series_loss(const double* c, const double* x, double* g) noexcept nogil:
    """logit(p), and the mean."""
    cdef double logit = c[0] + x[0]
    cdef double odds = math.exp(logit)
    cdef double rate = math.log(1 + odds) if odds > 0.5 else math.log1p(odds)
    cdef double q = 1 / (1 + odds)
    g[0] = odds * q / rate - c[1] * q
    return math.log(rate) - c[1] * (logit - rate)


cdef double negative_binomial_loss(
    const double* c, Py_ssize_t n, const double* x, double* g
) noexcept nogil:
    """The size, the mean, n distinct counts, and their shares."""
    cdef double size = c[0] * math.exp(x[0]), mean = c[1] * math.exp(x[1])
    cdef double value = 0, count, share, shortfall, rate = mean
    cdef Py_ssize_t i
    g[0] = g[1] = 0
    for i in range(n):
        count, share = c[2 + i], c[2 + n + i]
        if c[0] < INFINITY:
            shortfall = shortfall_of(size + count, size + mean, (count - mean) / (size + mean))
            rate = mean * (size + count) / (size + mean)
            value += share * (size * shortfall + gamma_peak_of(size + count) - gamma_peak_of(size))
            g[0] += share * size * (shortfall - psi_drop(size, count).gap)
        value += share * poisson_divergence_of(count, rate)
        g[1] += share * (rate - count)
    return value


cdef double gamma_loss(const double* c, const double* x, double* g) noexcept nogil:
    """The shape, log(data's mean / model's), the gap, and the power of the scale in the mean."""
    cdef double shape = c[0] * math.exp(x[0]), tilt = c[1] - x[0] - c[3] * x[1]
    cdef double excess = math.expm1(tilt)
    cdef double shortfall = shortfall_of(1 + excess, 1, excess) if fabs(tilt) < 1 else excess - tilt
    g[0] = shape * (c[2] - psi_of(shape).gap - tilt)
    g[1] = -c[3] * shape * excess
    return shape * (shortfall + c[2]) - gamma_peak_of(shape)


cdef double inverse_gaussian_loss(const double* c, const double* x, double* g) noexcept nogil:
    """The shape over the data's mean, log(data's mean / model's), and the gap."""
    cdef double shape = c[0] * math.exp(x[1]), excess = math.expm1(c[1] - x[0])
    cdef double spread = 0.5 * shape * (c[2] + excess * excess)
    g[0] = -shape * excess * (1 + excess)
    g[1] = spread - 0.5
    return spread - 0.5 * x[1]


cdef double dirichlet_loss(
    const double* c, const double* x, Py_ssize_t k, double* g
) noexcept nogil:
    """alpha, the data's means, and their gaps."""
    cdef double total = 0, alpha, share, value
    cdef Py_ssize_t j
    for j in range(k):
        g[j] = c[j] * math.exp(x[j])
        total += g[j]
    cdef double whole_gap = psi_of(total).gap
    value = gamma_peak_of(total)
    for j in range(k):
        alpha, share = g[j], g[j] / total
        if not positive_finite(share):
            return INFINITY
        value += alpha * (shortfall_of(c[k + j], share, (c[k + j] - share) / share) + c[2 * k + j])
        value -= gamma_peak_of(alpha)
        g[j] = alpha * (
            whole_gap - psi_of(alpha).gap - log_ratio_of(c[k + j], share) + c[2 * k + j]
        )
    return value


cdef double sphere_peak_of(double kappa, int dimension) noexcept nogil:
    # Each step of two dimensions multiplies by a ratio of Bessel functions, since the functions
    # themselves overflow or underflow.
    cdef double value, divisor, length = resultant_of(kappa, dimension).length
    if dimension % 2 == 0:
        value = -math.log(2 * M_PI * i0e(kappa))
    else:
        value = math.log((0.5 if kappa == 0 else -kappa / math.expm1(-2 * kappa)) / (2 * M_PI))
    while dimension > 3:
        dimension -= 2
        divisor = dimension + kappa * length
        value += math.log(divisor / (2 * M_PI))
        length = kappa / divisor
    return value


@cython.ufunc
cdef double sphere_peak(double kappa, double dimension) noexcept nogil:
    """The log density of a von Mises-Fisher at its mean direction."""
    return sphere_peak_of(kappa, <int>dimension) if 2 <= dimension < INT32_MAX else NAN


cdef double sphere_loss(const double* c, const double* x, Py_ssize_t d, double* g) noexcept nogil:
    """kappa, the data's total variance, and their mean less the origin: along it, then across."""
    cdef double kappa = c[0] * math.exp(x[d - 1]), square = 0, along, apart, pull, distance
    cdef Py_ssize_t j
    for j in range(d - 1):
        square += x[j] * x[j] / 4
    cdef double shrink = 1 / (1 + square)
    along = -2 * square * shrink - c[2]
    distance, pull = c[1] + along * along, 2 * along
    for j in range(d - 1):
        apart = g[j] = x[j] * shrink - c[3 + j]
        distance += apart * apart
        pull += apart * x[j]
    for j in range(d - 1):
        g[j] = kappa * shrink * (g[j] - 0.5 * x[j] * shrink * pull)
    g[d - 1] = kappa * (0.5 * distance - resultant_of(kappa, d).gap)
    return 0.5 * kappa * distance - sphere_peak_of(kappa, d)


cdef double gaussian_loss(
    const double* c, const double* x, Py_ssize_t d, double* g
) noexcept nogil:
    """The data's mean and covariance, in coordinates that make the origin a standard Normal."""
    cdef const double* row = x + d
    cdef const double* cov = c + d
    cdef double* out = g + d
    cdef double value = 0, diagonal, shift, entry, product
    cdef Py_ssize_t i, j, k
    memset(g, 0, d * sizeof(double))
    for i in range(d):
        # Row i of the whitener is -row[:i], then exp(-row[i]).
        diagonal = math.exp(-row[i])
        shift = diagonal * (c[i] - x[i])
        for j in range(i):
            shift -= row[j] * (c[j] - x[j])
        for j in range(i + 1):
            entry = diagonal if j == i else -row[j]
            product = diagonal * cov[j * d + i] + shift * (c[j] - x[j])
            for k in range(i):
                product -= row[k] * cov[j * d + k]
            value += 0.5 * entry * product
            g[j] -= entry * shift
            out[j] = 1 - diagonal * product if j == i else -product
        value += row[i]
        row += i + 1
        out += i + 1
    return value


cdef inline Py_ssize_t gaussian_width(Py_ssize_t size) noexcept nogil:
    return (<Py_ssize_t>(sqrt(9.5 + 8 * size)) - 3) // 2


cdef bint loss_fits(int kind, Py_ssize_t n_constants, Py_ssize_t size) noexcept:
    """Whether a loss can be evaluated from this many constants and coordinates."""
    cdef Py_ssize_t d = gaussian_width(size)
    if kind == LOGITS:
        return n_constants % 2 == 0 and 2 * size <= n_constants
    if kind == NEGATIVE_BINOMIAL:
        return size == 2 and n_constants % 2 == 0 and n_constants >= 2
    if kind == DIRICHLET:
        return n_constants == 3 * size
    if kind == SPHERE:
        return size >= 2 and n_constants == size + 2
    if kind == GAUSSIAN:
        return 2 * size == d * (d + 3) and n_constants == d * (d + 1)
    return (kind, n_constants, size) in (
        (LOG_LINEAR, 3, 1), (LOG_LINEAR, 3, 2), (LOG_SERIES, 2, 1), (GAMMA, 4, 2),
        (INVERSE_GAUSSIAN, 3, 2),
    )


cdef inline double loss_at(
    int kind, const double* c, Py_ssize_t n_constants, const double* x, Py_ssize_t size, double* g
) noexcept nogil:
    if kind == LOG_SERIES:
        return log_series_loss(c, x, g)
    if kind == LOG_LINEAR:
        return log_linear_loss(c, x, g)
    if kind == LOGITS:
        return logits_loss(c, n_constants // 2, x, size, g)
    if kind == NEGATIVE_BINOMIAL:
        return negative_binomial_loss(c, n_constants // 2 - 1, x, g)
    if kind == GAMMA:
        return gamma_loss(c, x, g)
    if kind == INVERSE_GAUSSIAN:
        return inverse_gaussian_loss(c, x, g)
    if kind == DIRICHLET:
        return dirichlet_loss(c, x, size, g)
    if kind == SPHERE:
        return sphere_loss(c, x, size, g)
    return gaussian_loss(c, x, gaussian_width(size), g)
