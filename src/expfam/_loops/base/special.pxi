# Special functions, each less its leading terms, so that what is left keeps its digits.

cdef enum:
    ASYMPTOTIC = 10    # from here on, the Bernoulli series below reach full precision
    SERIES_TERMS = 9
    PERRON_DEPTH = 64  # the slowest case, order 1 near 15, needs 50

cdef double[SERIES_TERMS] BERNOULLI = [
    1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6, -3617. / 510, 43867. / 798,
]
cdef double[SERIES_TERMS] DIGAMMA_SERIES = [
    1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12, -3617. / 8160,
    43867. / 14364,
]


cdef struct Psi:
    double gap    # log a - digamma(a)
    double slope  # a trigamma(a) - 1, which is -a times the gap's derivative


cdef inline Psi psi_of(double a) noexcept nogil:
    cdef double b = a, sum1 = 0, sum2 = 0, step
    cdef Psi psi
    cdef int k
    if not a > 0:
        psi.gap = psi.slope = INFINITY if a == 0 else NAN
        return psi
    while b < ASYMPTOTIC:
        step = 1 / b
        sum1 += step
        sum2 += a * step * step
        b += 1
    step = 1 / b
    psi.gap = psi.slope = 0
    for k in range(SERIES_TERMS - 1, -1, -1):
        psi.gap = (psi.gap + DIGAMMA_SERIES[k]) * (step * step)
        psi.slope = (psi.slope + BERNOULLI[k]) * (step * step)
    psi.gap += 0.5 * step
    psi.slope += 0.5 * step
    if a < ASYMPTOTIC:
        psi.gap += sum1 + math.log(a * step)
        psi.slope = sum2 + a * step * (1 + psi.slope) - 1
    return psi


cdef Psi psi_drop(double a, double x) noexcept nogil:
    """gap(a) - gap(a + x), and -a times its derivative in a, precise even where x << a."""
    cdef Psi drop, end
    cdef double p = 1 / a, q = 1 / (a + x)
    cdef double apart, first, power
    cdef int k
    if a < ASYMPTOTIC:
        drop, end = psi_of(a), psi_of(a + x)
        drop.gap -= end.gap
        drop.slope -= a * q * end.slope
        return drop
    # apart runs through p^n - q^n, by a recurrence that only adds.
    first = x * q * p
    apart = first * (p + q)
    power = q * q
    drop.gap = 0.5 * first
    drop.slope = 0.5 * apart
    for k in range(SERIES_TERMS):
        drop.gap += DIGAMMA_SERIES[k] * apart
        apart = p * apart + first * power
        drop.slope += BERNOULLI[k] * apart
        apart = p * apart + first * power * q
        power *= q * q
    drop.slope *= a
    return drop


cdef inline Pack stirling_error(Pack a) noexcept nogil:
    """lgamma(a) less Stirling's formula, for a >= ASYMPTOTIC."""
    cdef Pack p = splat(1) / a
    cdef Pack q = p * p
    return p * (1. / 12 - q * (1. / 360 - q * (1. / 1260 - q * (1. / 1680 - q * (
        1. / 1188 - q * (691. / 360360 - q * (1. / 156 - q * (3617. / 122400))))))))


cdef inline Pack large_poisson_peak(Pack x) noexcept nogil:
    return -0.5 * (pack_log(x) + math.log(2 * M_PI)) - stirling_error(x)


cdef double[ASYMPTOTIC] SMALL_POISSON_PEAKS = [
    0.0, -1.0, -1.3068528194400546, -1.4959226032237258, -1.6328763858683832, -1.7403021806115442,
    -1.828694396641771, -1.9037903176782212, -1.9690705693065629, -2.0268062840554952,
]


cdef inline Pack pack_poisson_divergence(Pack x, Pack c, Pack deviation) noexcept nogil:
    """x log(x / c) - (x - c) for x >= 0 and c > 0, given deviation = x - c."""
    cdef LogRatio ratio = pack_log_ratio(x, c, deviation / c)
    cdef Pack near = deviation * ratio.log - c * ratio.shortfall
    cdef Pack far = x * ratio.log - deviation
    return choose(
        is_equal(x, splat(0)), c, choose(is_below(magnitude(ratio.log), splat(1)), near, far)
    )


cdef struct Resultant:
    double length  # I(d/2, kappa) / I(d/2 - 1, kappa), the mean resultant length
    double gap     # 1 - length
    double slope   # kappa times the length's derivative


cdef Resultant resultant_of(double kappa, double dimension) noexcept nogil:
    """By Perron's continued fraction, which converges quickly for every order and argument."""
    cdef double tail = 0, growth = 0, scale
    cdef Resultant result
    cdef int k
    for k in range(PERRON_DEPTH, 0, -1):
        # growth is kappa times the tail's derivative.
        scale = 1 / (dimension + k + 2 * kappa - tail)
        growth = (dimension + k - tail + growth) * scale
        tail = (dimension + 2 * k - 1) * (kappa * scale)
        growth *= tail
    scale = 1 / (dimension + kappa - tail)
    result.length = kappa * scale
    result.gap = (dimension - tail) * scale
    result.slope = result.length * (dimension - tail + growth) * scale
    return result


cdef inline bint positive_finite(double x) noexcept nogil:
    return 0 < x <= DBL_MAX


@cython.ufunc
cdef double log_ratio(double x, double c) noexcept nogil:
    """log(x / c), with full relative precision and no overflow."""
    if positive_finite(x) and positive_finite(c):
        return log_ratio_of(x, c)
    return math.log(x) - math.log(c)


@cython.ufunc
cdef double log_shortfall(double x, double c) noexcept nogil:
    """x / c - 1 - log(x / c), with full relative precision."""
    if positive_finite(x) and positive_finite(c):
        return shortfall_of(x, c, (x - c) / c)
    return INFINITY if x >= 0 and c >= 0 and x != c else NAN


cdef double poisson_divergence_of(double x, double c) noexcept nogil:
    if 0 <= x <= DBL_MAX and positive_finite(c):
        return lane(pack_poisson_divergence(splat(x), splat(c), splat(x - c)), 0)
    if x >= 0 and c >= 0:
        return 0 if x == c else INFINITY
    return NAN


@cython.ufunc
cdef double poisson_divergence(double x, double c) noexcept nogil:
    """x log(x / c) - (x - c), with full relative precision."""
    return poisson_divergence_of(x, c)


cdef double gamma_peak_of(double a) noexcept nogil:
    if a >= ASYMPTOTIC:
        return 0.5 * math.log(a / (2 * M_PI)) - lane(stirling_error(splat(a)), 0)
    return a * math.log(a) - a - math.lgamma(a)


@cython.ufunc
cdef double gamma_peak(double a) noexcept nogil:
    """a log a - a - lgamma(a): the log density at 1 of a Gamma with mean 1 and shape a."""
    return gamma_peak_of(a)


@cython.ufunc
cdef double poisson_peak(double x) noexcept nogil:
    """x log x - x - lgamma(x + 1): the log mass at x of a Poisson with rate x."""
    if not 0 <= x <= DBL_MAX:
        return NAN
    if x >= ASYMPTOTIC:
        return lane(large_poisson_peak(splat(x)), 0)
    if x == <int>x:
        return SMALL_POISSON_PEAKS[<int>x]
    return x * math.log(x) - x - math.lgamma(x + 1)


@cython.ufunc
cdef (double, double) digamma_gaps(double a) noexcept nogil:
    """log a - digamma(a), and a trigamma(a) - 1."""
    cdef Psi psi = psi_of(a)
    return psi.gap, psi.slope


@cython.ufunc
cdef (double, double) digamma_drops(double a, double x) noexcept nogil:
    """How far log a - digamma(a) falls from a to a + x, and -a times that drop's derivative."""
    cdef Psi drop = psi_drop(a, x)
    return drop.gap, drop.slope


@cython.ufunc
cdef (double, double, double) resultant(double kappa, double dimension) noexcept nogil:
    """A von Mises-Fisher's mean resultant length A, 1 - A, and kappa times dA/dkappa."""
    cdef Resultant result = resultant_of(kappa, dimension)
    return result.length, result.gap, result.slope
