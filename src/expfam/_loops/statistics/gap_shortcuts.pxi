# The sums of clean, unweighted tiles at the speed of memory. Each shortcut checks the support
# as it goes, and declines a tile that it cannot sum precisely.

cdef enum:
    FACTORS = 8    # multiplied into a product before its exponent is taken out
    STRETCH = 128  # the shortcuts take whole stretches: a multiple of FACTORS * CHAINS * WIDTH

# Each factor of a product costs a rounding error, so a smaller gap needs the series instead.
cdef double LEAST_PRODUCT_GAP = 2.5e-4


cdef bint sum_squares(
    const double* x, Py_ssize_t n, double centre, double low, Terms* total
) noexcept nogil:
    cdef Pack[CHAINS] deviations, squares, least
    cdef Pack value, d
    cdef int j
    for j in range(CHAINS):
        deviations[j] = squares[j] = splat(0)
        least[j] = splat(DBL_MAX)
    for _ in range(n // CHAINS // WIDTH):
        for j in range(CHAINS):
            value = next_pack(&x, j)
            d = value - centre
            deviations[j] += d
            squares[j] += d * d
            least[j] = least_of(least[j], value)
    total.deviation = chain_sum(deviations)
    total.divergence = chain_sum(squares)
    return isfinite(total.divergence) and chain_least(least) >= low


cdef bint sum_logs(const double* x, Py_ssize_t n, double centre, Terms* total) noexcept nogil:
    """One logarithm for the tile: multiply the mantissas, and add the exponents."""
    cdef Pack[CHAINS] deviations, products, least
    cdef Pack value
    cdef Bits exponents = bits_of(splat(0))
    cdef double scale = 1 / centre, product = 1
    cdef int j
    for j in range(CHAINS):
        deviations[j], products[j], least[j] = splat(0), splat(1), splat(DBL_MAX)
    for _ in range(n // FACTORS // CHAINS // WIDTH):
        for _factor in range(FACTORS):
            for j in range(CHAINS):
                value = next_pack(&x, j)
                deviations[j] += value - centre
                products[j] *= value * scale
                least[j] = least_of(least[j], value)
        for j in range(CHAINS):
            exponents += bits_of(products[j]) >> 52
            products[j] = mantissa_of(products[j])
    value = (products[0] * products[1]) * (products[2] * products[3])
    for j in range(WIDTH):
        product *= lane(value, j)
    cdef double exponent = lane_sum(small_whole(exponents)) - 1023 * (n // FACTORS)
    total.deviation = chain_sum(deviations)
    # The fma is the rounding error of the scale, which every factor carries.
    total.divergence = (
        total.deviation * scale - (exponent * math.M_LN2 + math.log(product))
        + n * math.fma(centre, scale, -1)
    )
    # Within these bounds no product left the range.
    return (chain_least(least) * scale > 1e-36 and total.deviation * scale < 1e36
            and total.divergence > n * LEAST_PRODUCT_GAP)


cdef inline void multiply_in(Sums* sums, double x) noexcept nogil:
    """While a group's logarithms are a product, `zoom` is its mantissa and `extra` its exponent."""
    cdef Pack product = splat(sums.zoom * x)
    sums.centre = x if isnan(sums.centre) else sums.centre
    sums.weight += 1
    sums.deviation += x - sums.centre
    sums.extra += <int64_t>(bits_lane(bits_of(product), 0) >> 52) - 1023
    sums.zoom = lane(mantissa_of(product), 0)


cdef inline bint settle_product(const Sums* sums, double* out, Py_ssize_t step) noexcept nogil:
    """Write a group's statistics, and say whether they are precise."""
    cdef double n = sums.weight
    out[WEIGHT * step], out[MISSING * step], out[BAD * step] = n, sums.missing, sums.bad
    if n == 0:
        return True
    cdef double shift = sums.deviation / n
    cdef double mean = sums.centre + shift
    cdef double offset = rounding_of_sum(sums.centre, shift)
    cdef int exponent
    cdef double mantissa = math.frexp(mean, &exponent)
    cdef double gap = (math.log(mantissa) + offset / mean
                       + ((n * exponent - sums.extra) * math.M_LN2 - math.log(sums.zoom)) / n)
    out[CENTRE * step], out[OFFSET * step], out[GAP * step] = mean, offset, gap if n > 1 else 0
    return n == 1 or (gap > LEAST_PRODUCT_GAP and sums.centre < CANCELLATION * mean)


cdef void take_shortcut(Gap kind, Tile* tile, Support support, Sums* sums) noexcept nogil:
    """Add what a shortcut can of the tile to the sums, and leave the rest in the tile."""
    cdef Py_ssize_t i, n = tile.size - tile.size % STRETCH
    cdef Terms total, mirrored
    cdef double* complement = tile.w_buffer
    if n == 0 or tile.w != NULL or tile.g != NULL or support.whole:
        return
    total.extra = 0
    if kind == SQUARE and sums.zoom == 1 and support.high == DBL_MAX:
        if not sum_squares(tile.x, n, sums.centre, support.low, &total):
            return
    elif kind == LOG or kind == LOG_BOTH:
        if not sum_logs(tile.x, n, sums.centre, &total):
            return
    else:
        return
    if kind == LOG_BOTH:
        for i in range(n):
            complement[i] = 1 - tile.x[i]
        if not sum_logs(complement, n, 1 - sums.centre, &mirrored):
            return
        total.extra = mirrored.divergence
    sums.weight += n
    sums.deviation += total.deviation
    sums.divergence += total.divergence
    sums.extra += total.extra
    tile.x += n
    tile.size -= n
