# The Tweedie's log density, on the axes of log mean, log dispersion and the power.
#
# A value x > 0 is the sum of j Gamma amounts of shape alpha. With kappa = 1 + alpha, and `mode` the
# likeliest j, which does not depend on the mean,
#
#     x f(x) = exp(-deviance / (2 dispersion)) Σ exp(peaks(j) - kappa divergence(j, mode)).

cdef enum:
    TABLED = 128      # counts whose terms are kept from row to row
    MOST_TERMS = 256  # of one sum, which needs 200 at most
    MOST_PACKS = 128  # of those, at the least width
    NEGLIGIBLE = 37   # nats below the largest term


cdef struct CountTerms:
    Pack log, peaks
    Pack slope, bend  # of the peaks, in alpha


cdef struct Tweedie:
    Pack mean, log_dispersion
    Pack deviance  # over twice the dispersion, of the last values that were asked for
    double power, alpha
    Py_ssize_t n_tabled
    double[TABLED + 4] logs, peaks, slopes, bends


cdef struct Series:
    # The log of the sum, and its derivatives in log mode and in alpha.
    double value, by_mode, by_alpha, mode_bend, mixed, alpha_bend


cdef void set_tweedie(Tweedie* law, double mean, double dispersion, double power) noexcept nogil:
    law.mean, law.log_dispersion, law.power = splat(mean), splat(math.log(dispersion)), power
    law.alpha, law.n_tabled = (2 - power) / (power - 1), 0


cdef inline Pack lane_numbers() noexcept nogil:
    cdef double[4] numbers = [0, 1, 2, 3]
    return load_pack(numbers)


cdef CountTerms count_terms(Pack j, double alpha) noexcept nogil:
    cdef GammaTerms amounts = gamma_terms(alpha * j)
    cdef Pack log = pack_log(j)
    # Stirling's series alone would not do for the Poisson's peak, since j may be small.
    cdef Pack peaks = gamma_terms(j).peak - log + amounts.peak
    return CountTerms(log, peaks, j * amounts.gap, -j * amounts.slope * (1 / alpha))


cdef inline CountTerms tabled_terms(Tweedie* law, Py_ssize_t first) noexcept nogil:
    """Of a pack of counts from `first`, which is from 1 to TABLED."""
    cdef CountTerms terms
    while law.n_tabled < first - 1 + WIDTH:
        terms = count_terms(<double>(law.n_tabled + 1) + lane_numbers(), law.alpha)
        store_pack(law.logs + law.n_tabled, terms.log)
        store_pack(law.peaks + law.n_tabled, terms.peaks)
        store_pack(law.slopes + law.n_tabled, terms.slope)
        store_pack(law.bends + law.n_tabled, terms.bend)
        law.n_tabled += WIDTH
    return CountTerms(load_pack(law.logs + first - 1), load_pack(law.peaks + first - 1),
                      load_pack(law.slopes + first - 1), load_pack(law.bends + first - 1))


cdef Series tweedie_series(Tweedie* law, double mode, double log_mode) noexcept nogil:
    cdef double kappa = 1 + law.alpha, reach = NEGLIGIBLE / kappa
    cdef double above = reach / 3 + sqrt(reach * reach / 9 + 2 * reach * greater(mode, 1)) + 2
    cdef double below = sqrt(2 * reach * mode) + 1
    # Terms that form a smooth bell need only be sampled. The error is below 1e-19.
    cdef double stride = math.floor(sqrt(mode / kappa) / 1.5)
    cdef double first = greater(math.floor(mode - below), 1), offset = first - mode
    if stride > 1 and kappa * mode > 3 * NEGLIGIBLE:
        first, offset = mode - below, -below
    else:
        stride = 1
    cdef double n_terms = (above - offset) / stride + 1
    if not 0 < n_terms <= MOST_TERMS:
        return Series(NAN, NAN, NAN, NAN, NAN, NAN)

    cdef Pack[MOST_PACKS] exponents, deviations, slopes, bends
    cdef Pack steps, divergence, tops = splat(-INFINITY)
    cdef CountTerms terms
    cdef bint is_tabled = stride == 1 and first + n_terms <= TABLED
    cdef Py_ssize_t p, n_packs = packs_in(<Py_ssize_t>n_terms)
    for p in range(n_packs):
        steps = stride * (<double>(p * WIDTH) + lane_numbers())
        deviations[p] = offset + steps
        if is_tabled:
            terms = tabled_terms(law, <Py_ssize_t>first + p * WIDTH)
            divergence = (first + steps) * (terms.log - log_mode) - deviations[p]
        else:
            terms = count_terms(first + steps, law.alpha)
            divergence = pack_poisson_divergence(first + steps, splat(mode), deviations[p])
        exponents[p] = terms.peaks - kappa * divergence
        slopes[p], bends[p] = terms.slope - divergence, terms.bend
        tops = greatest_of(exponents[p], tops)
        if every_lane(is_below(exponents[p], tops - <double>NEGLIGIBLE)):
            n_packs = p + 1
            break

    # The derivatives of the log of a sum are the moments of its terms' own.
    cdef double top = lane(tops, 0)
    for p in range(1, WIDTH):
        top = greater(lane(tops, p), top)
    cdef Pack[6] moments
    cdef Pack term
    for p in range(6):
        moments[p] = splat(0)
    for p in range(n_packs):
        term = pack_exp(exponents[p] - top)
        moments[0] += term
        moments[1] += term * deviations[p]
        moments[2] += term * slopes[p]
        moments[3] += term * deviations[p] * deviations[p]
        moments[4] += term * deviations[p] * slopes[p]
        moments[5] += term * (slopes[p] * slopes[p] + bends[p])
    cdef double total = lane_sum(moments[0]), inverse = 1 / total
    cdef double deviation = lane_sum(moments[1]) * inverse, slope = lane_sum(moments[2]) * inverse
    return Series(
        top + math.log(stride * total),
        kappa * deviation,
        slope,
        kappa * (kappa * (lane_sum(moments[3]) * inverse - deviation * deviation) - mode),
        kappa * (lane_sum(moments[4]) * inverse - deviation * slope) + deviation,
        lane_sum(moments[5]) * inverse - slope * slope,
    )


cdef inline Jet log_count_jet(Pack log_x, const Tweedie* law) noexcept nogil:
    """The log of x^(2 - power) / (dispersion (2 - power))."""
    cdef double rest = 2 - law.power
    cdef Jet jet = axis_jet(rest * log_x - (law.log_dispersion + math.log(rest)), 1, splat(-1))
    jet.slope[2], jet.bend[5] = 1 / rest - log_x, splat(1 / (rest * rest))
    return jet


cdef inline Jet jet_exp(Jet jet) noexcept nogil:
    cdef Pack value = capped_exp(jet.value)
    return jet_through(Curve(value, value, value), jet)


cdef inline Jet jet_exp_excess(Jet jet) noexcept nogil:
    cdef Pack excess = exp_excess(jet.value)
    return jet_through(Curve(excess, pack_expm1(jet.value), capped_exp(jet.value)), jet)


cdef inline Jet tweedie_zero(const Tweedie* law) noexcept nogil:
    return tweedie_zero_at(splat(math.log(lane(law.mean, 0))), law)


cdef Jet tweedie_zero_at(Pack log_mean, const Tweedie* law) noexcept nogil:
    """The log of the mass at 0, which is minus the mean count."""
    cdef Jet log_count = log_count_jet(log_mean, law)
    log_count.slope[0], log_count.bend[3] = splat(2 - law.power), splat(-1)
    return jet_sum(constant_jet(splat(0)), splat(-1), jet_exp(log_count))


cdef Jet tweedie_law(Pack x, Tweedie* law, int n_lanes) noexcept nogil:
    """For x > 0, in the first few lanes."""
    cdef Pack log_x = pack_log(x)
    cdef Jet log_mode = log_count_jet(log_x, law)
    cdef Jet mode = jet_exp(log_mode)
    cdef double kappa = 1 + law.alpha
    cdef Jet alpha = axis_jet(splat(law.alpha), 2, splat(-kappa * kappa))
    alpha.bend[5] = splat(2 * kappa * kappa * kappa)

    cdef Pack log_ratio = pack_log_ratio(law.mean, x, (law.mean - x) / x).log
    cdef Jet ratio = axis_jet(log_ratio, 0, splat(1))
    cdef Jet of_count = jet_product(ratio, axis_jet(splat(2 - law.power), 2, splat(-1)))
    cdef Jet of_amount = jet_product(ratio, axis_jet(splat(1 - law.power), 2, splat(-1)))
    cdef Jet deviance = jet_product(
        mode, jet_sum(jet_exp_excess(of_count), splat(1),
                      jet_product(alpha, jet_exp_excess(of_amount))))
    law.deviance = deviance.value

    cdef double[6][4] sums
    cdef Series series = Series(0, 0, 0, 0, 0, 0)
    cdef int k
    for k in range(WIDTH):
        if k < n_lanes and lane(x, k) > 0:
            series = tweedie_series(law, lane(mode.value, k), lane(log_mode.value, k))
        sums[0][k], sums[1][k], sums[2][k] = series.value, series.by_mode, series.by_alpha
        sums[3][k], sums[4][k], sums[5][k] = series.mode_bend, series.mixed, series.alpha_bend
    cdef Jet jet = jet_sum(
        jet_through(Curve(load_pack(sums[0]), load_pack(sums[1]), load_pack(sums[3])), log_mode),
        splat(1), jet_through(Curve(-log_x, load_pack(sums[2]), load_pack(sums[5])), alpha))
    return jet_sum(with_cross_terms(jet, load_pack(sums[4]), log_mode, alpha), splat(-1), deviance)


@cython.ufunc
cdef double tweedie_log_density(
    double x, double mean, double dispersion, double power
) noexcept nogil:
    """At 0, the log of the mass."""
    cdef Tweedie law
    if not (0 <= x <= DBL_MAX and positive_finite(mean) and positive_finite(dispersion)
            and 1 < power < 2):
        return NAN
    set_tweedie(&law, mean, dispersion, power)
    cdef double value = lane((tweedie_law(splat(x), &law, 1) if x else tweedie_zero(&law)).value, 0)
    return -INFINITY if isnan(value) else value  # which only an overflow far out can cause
