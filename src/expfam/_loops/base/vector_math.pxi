# exp, log and sine as branch-free polynomials, since libm takes one value at a time.

cdef extern from *:
    """
    #define LN2_HIGH 0x1.62e42fee00000p-1
    #define LN2_LOW 0x1.a39ef35793c76p-33
    #define TURN_HIGH 0x1.921fb54400000p+2
    #define TURN_LOW 0x1.0b4611a626331p-32
    #define ROUNDER 0x1.8p52
    #define TWO_TO_52 0x1p52
    #define TWO_TO_64 0x1p64
    #define MANTISSA_BITS 0x000fffffffffffffULL
    static const double EXP_SERIES[12] = {
        1.0, 1.0, 0.5000000000000001, 0.16666666666666669, 0.04166666666662413,
        0.008333333333330062, 0.0013888888917213717, 0.00019841269863053618,
        2.4801521295954376e-05, 2.7557268459997064e-06, 2.7620088445409746e-07,
        2.510038549551032e-08};
    """
    # Chebyshev's fit to exp within log(2) / 2 of zero, which errs by 2e-17.
    const double[12] EXP_SERIES
    # The high parts have few bits, so their products with small whole numbers are exact.
    const double LN2_HIGH, LN2_LOW, TURN_HIGH, TURN_LOW
    # Adding this rounds to a whole number, which the low bits of the sum then hold.
    const double ROUNDER
    const double TWO_TO_52, TWO_TO_64
    const uint64_t MANTISSA_BITS


cdef inline Pack small_whole(Bits value) noexcept nogil:
    """A whole number below 2^52 as a double. AVX2 has no instruction for it."""
    return from_bits(value | bits_of(splat(TWO_TO_52))) - TWO_TO_52


cdef inline Pack mantissa_of(Pack x) noexcept nogil:
    return from_bits((bits_of(x) & MANTISSA_BITS) | bits_of(splat(1)))


cdef inline void exp_packs(Pack* x, int n, double floor) noexcept nogil:
    """exp in place, up to 709, and flushed to 0 below a floor of at least -708.

    Each step is taken for all n packs, at most CHAINS, since each waits on the one before.
    """
    cdef Pack[CHAINS] rounded, r, series
    cdef int p, term
    for p in range(n):
        rounded[p] = x[p] * math.M_LOG2E + ROUNDER
        r[p] = (x[p] - (rounded[p] - ROUNDER) * LN2_HIGH) - (rounded[p] - ROUNDER) * LN2_LOW
        series[p] = splat(EXP_SERIES[11])
    for term in range(10, -1, -1):
        for p in range(n):
            series[p] = series[p] * r[p] + EXP_SERIES[term]
    for p in range(n):
        series[p] *= from_bits((bits_of(rounded[p]) + 1023) << 52)
        x[p] = only(~is_below(x[p], splat(floor)), series[p])


cdef inline Pack pack_exp(Pack x) noexcept nogil:
    exp_packs(&x, 1, -708)
    return x


cdef struct LogRatio:
    Pack log        # log(x / c)
    Pack shortfall  # x / c - 1 - log(x / c)


cdef inline Bits log_bits(Pack x) noexcept nogil:
    """The bit pattern of x > 0, with a subnormal's exponent carried on below zero."""
    cdef Bits tiny = is_below(x, splat(DBL_MIN))
    return bits_of(choose(tiny, x * TWO_TO_64, x)) - (tiny & (<uint64_t>64 << 52))


cdef inline LogRatio pack_log_ratio(Pack x, Pack c, Pack excess) noexcept nogil:
    """Both fields to full relative precision, for finite x, c > 0 and excess = (x - c) / c.

    The ratio itself is never formed: it may overflow, and near 1 its rounding is all that
    the shortfall would hold.
    """
    # The difference of the bit patterns is log2(x / c) to within 0.09. It is halved to leave
    # room for the 4096 octaves that keep it positive.
    cdef Bits above_bits = log_bits(x) + (<uint64_t>64 << 52)
    cdef Bits below_bits = log_bits(c) + (<uint64_t>64 << 52)
    cdef Bits octaves = ((above_bits >> 1) - (below_bits >> 1) + (<uint64_t>8193 << 50)) >> 51
    cdef Pack k = small_whole(octaves) - 4096.0
    cdef Pack below = mantissa_of(from_bits(below_bits))
    cdef Pack above = from_bits(bits_of(below) + (above_bits - below_bits) - (octaves << 52))
    cdef Bits close = is_equal(k, splat(0))
    # log(above / below) = 2 atanh(s), with |s| <= 0.2.
    cdef Pack s = choose(close, excess, above - below) / choose(close, 2.0 + excess, above + below)
    cdef Pack q = s * s
    cdef Pack p = q * q
    cdef Pack tail = s * q * (
        2. / 3 + p * (2. / 7 + p * (2. / 11 + p * (2. / 15 + p * (2. / 19 + p * (2. / 23)))))
        + q * (2. / 5 + p * (2. / 9 + p * (2. / 13 + p * (2. / 17 + p * (2. / 21))))))
    cdef Pack near = excess * s - tail
    cdef Pack far = k * LN2_HIGH + (2.0 * s + (tail + k * LN2_LOW))
    cdef LogRatio result
    result.log = choose(close, excess - near, far)
    result.shortfall = choose(close, near, excess - far)
    return result


cdef inline Pack pack_log(Pack x) noexcept nogil:
    return pack_log_ratio(x, splat(1), x - 1.0).log


cdef inline Pack pack_log1p(Pack x) noexcept nogil:
    return pack_log_ratio(1.0 + x, splat(1), x).log


# log(x / c) in a third of the steps, where both are normal numbers above 0. It comes in two halves,
# since a processor overlaps the turns of two short loops better than those of one long one.

cdef struct Reduced:
    Pack octaves, s  # x / c = 2^octaves (1 + s) / (1 - s), with |s| below 0.172


cdef inline Reduced reduced_ratio(Pack x, double c) noexcept nogil:
    cdef Bits lowest = bits_of(splat(c * math.M_SQRT1_2))
    cdef Bits above = bits_of(x) + ((<uint64_t>2048 << 52) - lowest)  # 2048 keeps it positive
    cdef Pack near = from_bits(lowest + (above & MANTISSA_BITS))
    cdef Reduced ratio
    ratio.octaves = from_bits((above >> 52) | bits_of(splat(TWO_TO_52))) - (TWO_TO_52 + 2048.0)
    ratio.s = (near - c) / (near + c)
    return ratio


cdef inline Pack half_log_of(Reduced ratio) noexcept nogil:
    """By Chebyshev's fit to atanh(s) / s, which errs by 7e-16."""
    cdef Pack q = ratio.s * ratio.s
    cdef Pack p = q * q
    cdef Pack series = (1.0 + q * 0.3333333333333104) + p * (
        (0.200000000056061 + q * 0.14285712068258175)
        + p * ((0.11111431238424771 + q * 0.09070092601246624) + p * 0.083109735450887)
    )
    return ratio.octaves * (0.5 * math.M_LN2) + ratio.s * series


cdef double log_ratio_of(double x, double c) noexcept nogil:
    return lane(pack_log_ratio(splat(x), splat(c), splat((x - c) / c)).log, 0)


cdef double shortfall_of(double x, double c, double excess) noexcept nogil:
    return lane(pack_log_ratio(splat(x), splat(c), splat(excess)).shortfall, 0)


cdef struct Turned:
    Pack sine
    Pack versine  # 1 - cosine, which keeps its digits near 0


cdef inline Turned turned(Pack angle) noexcept nogil:
    """For |angle| up to 1e6, from the half angle, which needs no choice of quadrant."""
    cdef Pack turns = (angle * (0.5 / M_PI) + ROUNDER) - ROUNDER
    cdef Pack h = 0.5 * ((angle - turns * TURN_HIGH) - turns * TURN_LOW)
    cdef Pack q = -h * h
    cdef Pack p = q * q
    cdef Pack sine = h + h * q * (
        1. / 6 + p * (1. / 5040 + p * (1. / 39916800 + p * (
            1. / 1307674368000. + p * (1. / 121645100408832000.))))
        + q * (1. / 120 + p * (1. / 362880 + p * (1. / 6227020800. + p * (
            1. / 355687428096000. + p * (1. / 51090942171709440000.))))))
    cdef Pack cosine = 1.0 + q * (
        1. / 2 + p * (1. / 720 + p * (1. / 3628800 + p * (
            1. / 87178291200. + p * (1. / 6402373705728000.))))
        + q * (1. / 24 + p * (1. / 40320 + p * (1. / 479001600 + p * (
            1. / 20922789888000. + p * (1. / 2432902008176640000.))))))
    cdef Turned result
    result.sine = 2.0 * sine * cosine
    result.versine = 2.0 * sine * sine
    return result


def vector_math(const double[::1] x not None):
    """Rows of exp, log, sine, versine and the quick log, by which the tests measure errors."""
    out = np.empty((5, x.shape[0]))
    cdef double[:, ::1] rows = out
    cdef Py_ssize_t i
    for i in range(x.shape[0]):
        rows[0, i] = lane(pack_exp(splat(x[i])), 0)
        rows[1, i] = lane(pack_log(splat(x[i])), 0)
        rows[2, i] = lane(turned(splat(x[i])).sine, 0)
        rows[3, i] = lane(turned(splat(x[i])).versine, 0)
        rows[4, i] = 2 * lane(half_log_of(reduced_ratio(splat(x[i]), 1)), 0)
    return out
