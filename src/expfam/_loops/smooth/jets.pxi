# Values that carry their first and second derivatives, and the special functions of the laws.

cdef enum:
    AXES = 3   # the most parameters that a law has
    PAIRS = 6  # of axes, in the order 00, 01, 11, 02, 12, 22


cdef struct Jet:
    # A function of the parameters, for a pack of rows.
    Pack value
    Pack[AXES] slope
    Pack[PAIRS] bend


cdef struct Curve:
    # A function of one number.
    Pack value, slope, bend


cdef inline int pair_of(int i, int j) noexcept nogil:
    return max(i, j) * (max(i, j) + 1) // 2 + min(i, j)


cdef inline Jet constant_jet(Pack value) noexcept nogil:
    cdef Jet jet
    cdef int i
    jet.value = value
    for i in range(AXES):
        jet.slope[i] = splat(0)
    for i in range(PAIRS):
        jet.bend[i] = splat(0)
    return jet


cdef inline Jet axis_jet(Pack value, int axis, Pack slope) noexcept nogil:
    """A linear function of one parameter."""
    cdef Jet jet = constant_jet(value)
    jet.slope[axis] = slope
    return jet


cdef inline Jet jet_sum(Jet a, Pack factor, Jet b) noexcept nogil:
    """a + factor b."""
    cdef int i
    a.value += factor * b.value
    for i in range(AXES):
        a.slope[i] += factor * b.slope[i]
    for i in range(PAIRS):
        a.bend[i] += factor * b.bend[i]
    return a


cdef inline Jet with_cross_terms(Jet jet, Pack factor, Jet a, Jet b) noexcept nogil:
    """With what a term of factor a b adds to the bends through the slopes of a and b."""
    cdef int i, j
    for j in range(AXES):
        for i in range(j + 1):
            jet.bend[pair_of(i, j)] += factor * (a.slope[i] * b.slope[j] + a.slope[j] * b.slope[i])
    return jet


cdef inline Jet jet_product(Jet a, Jet b) noexcept nogil:
    cdef Jet product = jet_sum(jet_sum(constant_jet(splat(0)), b.value, a), a.value, b)
    product.value = a.value * b.value
    return with_cross_terms(product, splat(1), a, b)


cdef inline Jet jet_through(Curve outer, Jet inner) noexcept nogil:
    """The chain rule. `outer` was taken at the value of `inner`."""
    cdef Jet jet = jet_sum(constant_jet(splat(0)), outer.slope, inner)
    jet.value = outer.value
    return with_cross_terms(jet, 0.5 * outer.bend, inner, inner)


cdef inline Jet jet_where(Bits mask, Jet a, Jet b) noexcept nogil:
    cdef int i
    a.value = choose(mask, a.value, b.value)
    for i in range(AXES):
        a.slope[i] = choose(mask, a.slope[i], b.slope[i])
    for i in range(PAIRS):
        a.bend[i] = choose(mask, a.bend[i], b.bend[i])
    return a


cdef inline Pack capped_exp(Pack x) noexcept nogil:
    """exp, but infinite from where its products with other terms could overflow.

    The series is summed in pairs, since a lone pack would wait on each step of Horner's rule.
    """
    cdef Pack rounded = x * math.M_LOG2E + ROUNDER
    cdef Pack r = (x - (rounded - ROUNDER) * LN2_HIGH) - (rounded - ROUNDER) * LN2_LOW
    cdef Pack q = r * r
    cdef const double* c = EXP_SERIES
    cdef Pack series = (1.0 + r) + q * (
        ((c[2] + r * c[3]) + q * (c[4] + r * c[5]))
        + q * q * (((c[6] + r * c[7]) + q * (c[8] + r * c[9])) + q * q * (c[10] + r * c[11])))
    cdef Pack power = choose(is_below(x, splat(600)), from_bits((bits_of(rounded) + 1023) << 52),
                             splat(INFINITY))
    return only(~is_below(x, splat(-708)), series * power)


cdef inline Pack quick_log(Pack x, Pack excess) noexcept nogil:
    """For a normal x > 0, given excess = x - 1. It errs by 2 ulps, in half the usual time."""
    cdef Bits root_half = bits_of(splat(math.M_SQRT1_2))
    cdef Bits shifted = bits_of(x) + (bits_of(splat(1)) - root_half)
    cdef Pack octaves = small_whole(shifted >> 52) - 1023.0
    cdef Pack rest = choose(is_equal(octaves, splat(0)), excess,
                            from_bits((shifted & MANTISSA_BITS) + root_half) - 1.0)
    # log(1 + rest) = 2 atanh(s), with |s| < 0.172.
    cdef Pack s = rest / (2.0 + rest)
    cdef Pack q = s * s
    cdef Pack p = q * q
    cdef Pack series = (
        (2. / 3 + q * (2. / 5)) + p * (2. / 7 + q * (2. / 9))
        + p * p * ((2. / 11 + q * (2. / 13)) + p * (2. / 15 + q * (2. / 17) + p * (2. / 19))))
    return (octaves * math.M_LN2 + 2.0 * s) + s * q * series


cdef inline Pack exp_excess(Pack x) noexcept nogil:
    """exp(x) - 1 - x, with its digits near 0."""
    cdef Pack series = splat(1)
    cdef int term
    for term in range(13, 2, -1):
        series = 1.0 + series * (x * (1. / term))
    return choose(is_below(magnitude(x), splat(0.25)), 0.5 * x * x * series,
                  capped_exp(x) - 1.0 - x)


cdef inline Pack pack_expm1(Pack x) noexcept nogil:
    return choose(is_below(magnitude(x), splat(0.25)), x + exp_excess(x), capped_exp(x) - 1.0)


cdef struct GammaTerms:
    Pack peak   # a log a - a - lgamma(a)
    Pack gap    # log a - digamma(a), which is the peak's derivative
    Pack slope  # a trigamma(a) - 1


cdef GammaTerms gamma_terms(Pack a) noexcept nogil:
    """By Stirling's series, after raising a small argument by ASYMPTOTIC."""
    cdef Bits small = is_below(a, splat(ASYMPTOTIC))
    cdef Pack raised = a + only(small, splat(ASYMPTOTIC))
    cdef Pack inverse = splat(1) / raised, log_raised = pack_log(raised)
    cdef Pack gap = splat(0), slope = splat(0)
    cdef Pack rising = splat(1), first = splat(0), second = splat(0), log_a, share, reciprocal
    cdef GammaTerms terms
    cdef int k
    for k in range(SERIES_TERMS - 1, -1, -1):
        gap = (gap + DIGAMMA_SERIES[k]) * (inverse * inverse)
        slope = (slope + BERNOULLI[k]) * (inverse * inverse)
    terms.peak = 0.5 * (log_raised - math.log(2 * M_PI)) - stirling_error(raised)
    terms.gap = gap + 0.5 * inverse
    terms.slope = slope + 0.5 * inverse
    if not any_lane(small):
        return terms
    # The product (a + 1) ... (a + 9) and its derivatives give the sums of 1 / (a + k) and squares.
    for k in range(1, ASYMPTOTIC):
        second = second * (a + <double>k) + 2.0 * first
        first = first * (a + <double>k) + rising
        rising *= a + <double>k
    log_a, share, reciprocal = pack_log(a), first / rising, splat(1) / a
    terms.peak = choose(small, terms.peak + (a + 1.0) * log_a - raised * log_raised
                        + <double>ASYMPTOTIC + pack_log(rising), terms.peak)
    terms.gap = choose(small, terms.gap + (log_a - log_raised) + share + reciprocal, terms.gap)
    terms.slope = choose(small, a * inverse * (1.0 + terms.slope) - 1.0 + reciprocal
                         + a * (share * share - second / rising), terms.slope)
    return terms


cdef inline Pack pack_poisson_peak(Pack x) noexcept nogil:
    """As `poisson_peak`, for whole numbers."""
    cdef Pack peak = large_poisson_peak(greatest_of(x, splat(ASYMPTOTIC)))
    cdef int k
    for k in range(ASYMPTOTIC):
        peak = choose(is_equal(x, splat(k)), splat(SMALL_POISSON_PEAKS[k]), peak)
    return peak
