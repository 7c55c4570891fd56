# The sums of a tile at the speed of memory. Each shortcut checks the support as it goes, and
# declines a tile that it cannot sum precisely.
#
# The flags `has_weights`, `has_gaps` and `both` are constants in each call, so that every kind of
# tile gets a loop of its own with no branch in it.

cdef enum:
    FACTORS = 8    # multiplied into a product before its exponent is taken out
    STRETCH = 128  # the shortcuts take whole stretches: a multiple of FACTORS * CHAINS * WIDTH
    LOGS_AT_A_TIME = 32  # packs, which divide a stretch

# Each logarithm or factor costs a rounding error, so a smaller gap needs the series instead.
cdef double LEAST_PRODUCT_GAP = 2.5e-4


cdef struct Stream:
    const double* x
    const double* w
    Py_ssize_t size
    double centre, low  # `low` is that of the support
    # What has been read so far
    Pack weight, least_weight
    Bits missing


cdef struct Weighted:
    Pack x  # the centre stands in for a missing value
    Pack w  # 0 for a missing value. It is set only where there are weights.
    Bits present


cdef inline Weighted next_values(
    Stream* stream, int chain, bint has_weights, bint has_gaps
) noexcept nogil:
    cdef Weighted values
    cdef Bits absent
    values.x = next_pack(&stream.x, chain)
    values.w = next_pack(&stream.w, chain) if has_weights else splat(1)
    values.present = is_equal(values.x, values.x)
    if has_weights:
        stream.least_weight = least_of(stream.least_weight, values.w)
    if has_gaps:
        absent = ~values.present
        # A mask is -1 where it holds. A row of no weight is not counted as missing.
        stream.missing -= absent & is_below(splat(0), values.w) if has_weights else absent
        values.x = choose(values.present, values.x, splat(stream.centre))
        values.w = only(values.present, values.w)
    if has_weights:
        stream.weight += values.w
    return values


cdef inline bint tally_stream(
    const Stream* stream, bint has_weights, Sums* total
) noexcept nogil:
    """Write the weight and the count of the missing, and say whether the weights were sound."""
    total.missing = lane_sum(small_whole(stream.missing))
    total.weight = lane_sum(stream.weight) if has_weights else stream.size - total.missing
    return isfinite(total.weight) and every_lane(is_at_most(splat(0), stream.least_weight))


cdef inline double mirrored_deviation(const Sums* total, double centre) noexcept nogil:
    """That of 1 - x from 1 - centre, as that is rounded."""
    return total.weight * rounding_of_sum(1, -centre) - total.deviation


cdef inline bint sum_squares(
    Stream stream, bint has_weights, bint has_gaps, Sums* total
) noexcept nogil:
    cdef Pack[CHAINS] deviations, squares, least
    cdef Weighted values
    cdef Pack d
    cdef int j
    for j in range(CHAINS):
        deviations[j] = squares[j] = splat(0)
        least[j] = splat(DBL_MAX)
    for _ in range(stream.size // CHAINS // WIDTH):
        for j in range(CHAINS):
            values = next_values(&stream, j, has_weights, has_gaps)
            d = values.x - stream.centre
            deviations[j] += values.w * d
            squares[j] += (values.w * d) * d
            least[j] = least_of(least[j], values.x)
    total.deviation = chain_sum(deviations)
    total.divergence = chain_sum(squares)
    return (tally_stream(&stream, has_weights, total) and isfinite(total.divergence)
            and chain_least(least) >= stream.low)


# Without weights, one logarithm serves a tile: multiply the mantissas, and add the exponents.

cdef struct Product:
    Pack[CHAINS] mantissas
    Bits exponents
    double scale  # of each factor: the reciprocal of its centre


cdef inline void start_product(Product* product, double centre) noexcept nogil:
    cdef int j
    for j in range(CHAINS):
        product.mantissas[j] = splat(1)
    product.exponents = bits_of(splat(0))
    product.scale = 1 / centre


cdef inline void multiply_by(
    Product* product, int chain, Pack x, Bits present, bint has_gaps
) noexcept nogil:
    cdef Pack factor = x * product.scale
    product.mantissas[chain] *= choose(present, factor, splat(1)) if has_gaps else factor


cdef inline void take_out_exponents(Product* product) noexcept nogil:
    cdef int j
    for j in range(CHAINS):
        product.exponents += bits_of(product.mantissas[j]) >> 52
        product.mantissas[j] = mantissa_of(product.mantissas[j])


cdef inline double divergence_of_product(
    const Product* product, Py_ssize_t size, double count, double centre, double deviation
) noexcept nogil:
    """Of `count` values among `size`. It is NaN if the product may have overflowed."""
    cdef Pack joined = (
        (product.mantissas[0] * product.mantissas[1])
        * (product.mantissas[2] * product.mantissas[3])
    )
    cdef double mantissa = 1
    cdef int j
    for j in range(WIDTH):
        mantissa *= lane(joined, j)
    cdef double exponent = lane_sum(small_whole(product.exponents)) - 1023 * (size // FACTORS)
    if not deviation * product.scale < 1e36:
        return NAN
    # The fma is the rounding error of the scale, which every factor carries.
    return (deviation * product.scale - (exponent * math.M_LN2 + math.log(mantissa))
            + count * math.fma(centre, product.scale, -1))


cdef inline bint multiply_logs(
    Stream stream, bint both, bint has_gaps, Sums* total
) noexcept nogil:
    """With `both`, the extra is the divergence of 1 - x."""
    cdef Pack[CHAINS] deviations, least
    cdef Product product, mirrored
    cdef Weighted values
    cdef double centre = stream.centre
    cdef size_t step
    cdef int j
    start_product(&product, centre)
    start_product(&mirrored, 1 - centre)
    for j in range(CHAINS):
        deviations[j], least[j] = splat(0), splat(DBL_MAX)
    # One loop and not two, since a compiler would unroll the inner one and bunch its prefetches.
    for step in range(1, <size_t>stream.size // CHAINS // WIDTH + 1):
        for j in range(CHAINS):
            values = next_values(&stream, j, False, has_gaps)
            deviations[j] += values.x - centre
            multiply_by(&product, j, values.x, values.present, has_gaps)
            least[j % 2] = least_of(least[j % 2], values.x)
            if both:
                multiply_by(&mirrored, j, 1.0 - values.x, values.present, has_gaps)
                least[j % 2] = least_of(least[j % 2], 1.0 - values.x)
        if step % FACTORS == 0:
            take_out_exponents(&product)
            if both:
                take_out_exponents(&mirrored)
    tally_stream(&stream, False, total)
    total.deviation = chain_sum(deviations)
    total.divergence = divergence_of_product(
        &product, stream.size, total.weight, centre, total.deviation
    )
    if both:
        total.extra = divergence_of_product(
            &mirrored, stream.size, total.weight, 1 - centre, mirrored_deviation(total, centre)
        )
    cdef double lowest = chain_least(least)
    cdef bint may_have_underflowed = not lowest * product.scale > 1e-36
    return lowest >= stream.low and not (may_have_underflowed or isnan(total.deviation))


# With weights, each value needs a logarithm of its own.

cdef inline bint weigh_logs(
    Stream stream, Gap kind, bint has_weights, bint has_gaps, Sums* total
) noexcept nogil:
    """Of any kind that is made of logarithms. `others` sums their squares, or those of 1 - x."""
    cdef Pack deviations = splat(0), logs = splat(0), others = splat(0), least = splat(DBL_MAX)
    cdef Reduced[LOGS_AT_A_TIME] ratios, mirrored
    cdef Pack[LOGS_AT_A_TIME] weights
    cdef Weighted values
    cdef Pack half_log
    cdef double centre = stream.centre
    cdef int j
    for _ in range(stream.size // LOGS_AT_A_TIME // WIDTH):
        for j in range(LOGS_AT_A_TIME):
            values = next_values(&stream, 0, has_weights, has_gaps)
            ratios[j], weights[j] = reduced_ratio(values.x, centre), values.w
            deviations += values.w * (values.x - centre)
            least = least_of(least, values.x)
            if kind == LOG_BOTH:
                mirrored[j] = reduced_ratio(1.0 - values.x, 1 - centre)
                least = least_of(least, 1.0 - values.x)
        for j in range(LOGS_AT_A_TIME):
            half_log = half_log_of(ratios[j])
            logs += weights[j] * half_log
            if kind == LOG_SQUARE:
                others += (weights[j] * half_log) * half_log
            elif kind == LOG_BOTH:
                others += weights[j] * half_log_of(mirrored[j])
    cdef bint is_sound = tally_stream(&stream, has_weights, total)
    total.deviation = lane_sum(deviations)
    is_sound &= isfinite(total.deviation)
    is_sound &= every_lane(is_at_most(splat(greater(stream.low, DBL_MIN)), least))
    if kind == LOG_SQUARE:
        total.deviation, total.divergence = 2 * lane_sum(logs), 4 * lane_sum(others)
    else:
        total.divergence = total.deviation / centre - 2 * lane_sum(logs)
    if kind == LOG_BOTH:
        total.extra = mirrored_deviation(total, centre) / (1 - centre) - 2 * lane_sum(others)
    return is_sound and 1e-290 < centre < 1e290 and isfinite(total.divergence)


cdef inline bint sum_as_kind(
    Gap kind, Stream stream, bint has_weights, bint has_gaps, Sums* total
) noexcept nogil:
    if kind == SQUARE:
        return sum_squares(stream, has_weights, has_gaps, total)
    if kind == LOG_SQUARE:
        return weigh_logs(stream, LOG_SQUARE, has_weights, has_gaps, total)
    if has_weights and kind == LOG:
        return weigh_logs(stream, LOG, True, has_gaps, total)
    if has_weights:
        return weigh_logs(stream, LOG_BOTH, True, has_gaps, total)
    if kind == LOG:
        return multiply_logs(stream, False, has_gaps, total)
    return multiply_logs(stream, True, has_gaps, total)


cdef bint sum_stream(Gap kind, const Stream* stream, bint has_gaps, Sums* total) noexcept nogil:
    if stream.w == NULL and has_gaps:
        return sum_as_kind(kind, stream[0], False, True, total)
    if stream.w == NULL:
        return sum_as_kind(kind, stream[0], False, False, total)
    if has_gaps:
        return sum_as_kind(kind, stream[0], True, True, total)
    return sum_as_kind(kind, stream[0], True, False, total)


cdef void take_shortcut(Gap kind, Tile* tile, Support support, Sums* sums) noexcept nogil:
    """Add what a shortcut can of the tile to the sums, and leave the rest in the tile."""
    cdef Py_ssize_t n = tile.size - tile.size % STRETCH
    if n == 0 or tile.g != NULL or support.whole or kind not in (SQUARE, LOG, LOG_BOTH, LOG_SQUARE):
        return
    # The loops check the lower bound, and the upper only where their formulas end.
    cdef double highest = 1 - DBL_EPSILON / 2 if kind == LOG_BOTH else DBL_MAX
    if sums.zoom != 1 or (support.high < highest and not all_inside(tile.x, n, support)):
        return
    cdef Stream stream = Stream(
        tile.x, tile.w, n, sums.centre, support.low, splat(0), splat(0), bits_of(splat(0))
    )
    cdef Sums total
    total.extra = 0
    # Gaps cost a little to look for, so that starts with the first one.
    cdef bint is_summed = sum_stream(kind, &stream, sums.missing > 0, &total)
    if not is_summed and sums.missing == 0:
        is_summed = sum_stream(kind, &stream, True, &total)
    cdef double least_divergence = total.weight * LEAST_PRODUCT_GAP
    if kind == LOG or kind == LOG_BOTH:
        is_summed &= total.divergence > least_divergence
    if not is_summed or (kind == LOG_BOTH and not total.extra > least_divergence):
        return
    sums.weight += total.weight
    sums.missing += total.missing
    sums.deviation += total.deviation
    sums.divergence += total.divergence
    sums.extra += total.extra
    tile.x += n
    tile.size -= n
    if tile.w != NULL:
        tile.w += n


# The product of each group, for rows with codes.

cdef extern from *:
    """
    #define FURTHEST_FACTOR 1e150
    """
    const double FURTHEST_FACTOR  # from 1, for a value or a product, so that two multiply safely


cdef double renormalised(Sums* sums, double x, double product) noexcept nogil:
    """Take the exponent out of the product. A group's first value becomes its centre."""
    sums.centre = x if isnan(sums.centre) else sums.centre
    sums.extra += <int64_t>(bits_lane(bits_of(splat(product)), 0) >> 52) - 1023
    return lane(mantissa_of(splat(product)), 0)


cdef inline void multiply_in(Sums* sums, double x) noexcept nogil:
    """While a group's logarithms are a product, that is `zoom` times 2 to the `extra`."""
    cdef double product = sums.zoom * x
    if isnan(sums.centre) or not 1 / FURTHEST_FACTOR < product < FURTHEST_FACTOR:
        product = renormalised(sums, x, product)
    sums.weight += 1
    sums.deviation += x - sums.centre
    sums.zoom = product


cdef inline bint settle_product(const Sums* sums, double* out, Py_ssize_t step) noexcept nogil:
    """Write a group's statistics, and say whether they are precise."""
    cdef double n = sums.weight
    out[WEIGHT * step], out[MISSING * step], out[BAD * step] = n, sums.missing, sums.bad
    if n == 0:
        return True
    cdef double shift = sums.deviation / n
    cdef double mean = sums.centre + shift
    cdef double offset = rounding_of_sum(sums.centre, shift)
    cdef int exponent, left_in_product
    cdef double product = math.frexp(sums.zoom, &left_in_product)
    cdef double mantissa = math.frexp(mean, &exponent)
    cdef double octaves = n * exponent - sums.extra - left_in_product
    cdef double gap = (math.log(mantissa) + offset / mean
                       + (octaves * math.M_LN2 - math.log(product)) / n)
    out[CENTRE * step], out[OFFSET * step], out[GAP * step] = mean, offset, gap if n > 1 else 0
    return n == 1 or (gap > LEAST_PRODUCT_GAP and sums.centre < CANCELLATION * mean)
