# Centred statistics: a mean, and the gap mean(f(x)) - f(mean(x)) of a convex function f.
#
# A pass sums each value's deviation and divergence from a trial centre. The gap is the mean
# divergence less that of the mean, which cancels nothing once the centre is near the mean.

cpdef enum Gap:
    SQUARE       # the standard deviation (not its square, which could overflow)
    LOG          # log(mean x) - mean(log x)
    INVERSE_LOG  # the same, of 1 / x
    LOG_BOTH     # LOG; and as the extra, LOG of 1 - x
    RECIPROCAL   # mean(x) mean(1 / x) - 1; and as the extra, LOG
    LOG_SQUARE   # the variance of log x; the centre is the geometric mean
    COUNT        # the gap of x log x; and as the extra, the mean of poisson_peak(x)
    CIRCLE       # 1 - R, and as the extra R, the resultant length; the centre is its direction

cdef enum:
    # The rows of a table of gaps, after the tally. The mean is centre + offset: with the
    # offset's extra digits, merging loses nothing however far the data lie from 0.
    CENTRE = TALLY_ROWS
    OFFSET, GAP, EXTRA, GAP_ROWS

cdef enum:
    # A centre is near enough when the gap is at least this fraction of the mean divergence.
    CANCELLATION = 16


cdef struct Sums:
    # One cache line for each group, which starts as screen_tile's tally.
    double weight, missing, bad
    double centre
    double zoom  # SQUARE scales its deviations by this, so that their squares stay in range
    double deviation, divergence, extra


cdef struct Terms:
    double deviation, divergence, extra


cdef struct PackTerms:
    Pack deviation, divergence, extra


cdef inline PackTerms pack_terms(
    Gap kind, Pack x, Pack offset, Pack centre, Pack zoom
) noexcept nogil:
    """What the value x + offset adds to the sums."""
    cdef PackTerms terms
    cdef Turned turn
    cdef Pack d = (x - centre) + offset
    terms.deviation = d
    terms.extra = splat(0)
    if kind == SQUARE:
        terms.divergence = (d * zoom) * (d * zoom)
    elif kind == LOG_SQUARE:
        terms.deviation = pack_log_ratio(x, centre, (x - centre) / centre).log + offset
        terms.divergence = terms.deviation * terms.deviation
    elif kind == COUNT:
        terms.divergence = pack_poisson_divergence(x + offset, centre, d)
    elif kind == CIRCLE:
        turn = turned(d)
        terms.deviation = turn.sine
        terms.divergence = turn.versine
    else:
        terms.divergence = pack_log_ratio(x + offset, centre, d / centre).shortfall
        if kind == LOG_BOTH:
            terms.extra = pack_log_ratio(
                (1.0 - x) - offset, 1.0 - centre, d / (centre - 1.0)
            ).shortfall
        elif kind == RECIPROCAL:
            terms.extra = terms.divergence
            terms.divergence = (d / centre) * (d / (x + offset))
    return terms


cdef inline Terms terms_of(
    Gap kind, double x, double offset, double centre, double zoom
) noexcept nogil:
    cdef PackTerms terms = pack_terms(kind, splat(x), splat(offset), splat(centre), splat(zoom))
    return Terms(lane(terms.deviation, 0), lane(terms.divergence, 0), lane(terms.extra, 0))


cdef inline Terms terms_of_part(
    Gap kind, const double* part, Py_ssize_t step, Terms terms, double centre, double zoom
) noexcept nogil:
    """What a column of a table adds: the `terms` of its mean, and its own gaps."""
    cdef double gap = part[GAP * step], extra = part[EXTRA * step]
    if kind == SQUARE:
        gap = (gap * zoom) * (gap * zoom)
    elif kind == RECIPROCAL:
        gap *= centre / part[CENTRE * step]
    elif kind == CIRCLE:
        terms.deviation *= extra
        terms.divergence *= extra
    terms.divergence += gap
    terms.extra += extra
    return terms


cdef inline double rounding_of_sum(double a, double b) noexcept nogil:
    """What a + b leaves out, exactly."""
    cdef double total = a + b
    return (a - (total - (total - a))) + (b - (total - a))


cdef inline bint rezoom(Sums* sums, double mean_square) noexcept nogil:
    if sums.zoom != 1:
        return False
    if mean_square > 1e290:
        sums.zoom = math.ldexp(1, -600)
    elif mean_square < 1e-250 and fabs(sums.centre) < 1e-100:
        sums.zoom = math.ldexp(1, 600)
    return sums.zoom != 1


cdef inline bint settle(Gap kind, Sums* sums, double* out, Py_ssize_t step) noexcept nogil:
    """Write a group's statistics, move its centre to its mean, and say whether they are precise.

    A centre that was too far off even to locate the mean becomes NaN.
    """
    out[WEIGHT * step] = sums.weight
    out[MISSING * step] = sums.missing
    out[BAD * step] = sums.bad
    if sums.weight == 0:
        return True
    cdef double centre = sums.centre, zoom = sums.zoom
    cdef double shift = sums.deviation / sums.weight
    cdef double divergence = sums.divergence / sums.weight
    cdef double extra = sums.extra / sums.weight
    cdef double gap, moved, offset
    cdef bint precise = True, located = isfinite(shift)
    cdef Terms of_mean
    if kind == CIRCLE:
        extra = math.hypot(shift, 1 - divergence)
        gap = (divergence * (2 - divergence) - shift * shift) / (1 + extra)
        shift = math.atan2(shift, 1 - divergence)
    elif kind == LOG_SQUARE:
        gap = divergence - shift * shift
    else:
        of_mean = terms_of(kind, centre, shift, centre, zoom)
        gap = divergence - of_mean.divergence
        precise = kind == COUNT or extra <= CANCELLATION * (extra - of_mean.extra)
        extra -= of_mean.extra
        if kind != SQUARE:
            located &= -0.9 * centre <= shift and (centre > 0 or shift == 0)
        if kind == LOG_BOTH:
            located &= shift <= 0.9 * (1 - centre)
    precise &= divergence <= CANCELLATION * gap and isfinite(gap)

    if kind == LOG_SQUARE:
        moved = (centre + centre * math.expm1(shift) if fabs(shift) < 1
                 else math.exp(math.log(centre) + shift))
        offset = shift - log_ratio_of(moved, centre)
    else:
        moved = centre + shift
        offset = rounding_of_sum(centre, shift)
    if gap < 0:
        gap = 0
    if kind == SQUARE:
        gap = sqrt(gap) / zoom
    elif kind == RECIPROCAL:
        gap *= moved / centre
    out[CENTRE * step] = moved if located else NAN
    out[OFFSET * step] = offset
    out[GAP * step] = gap
    out[EXTRA * step] = extra
    sums.centre = moved if located else NAN
    if not located or (kind == SQUARE and rezoom(sums, divergence)):
        return False
    return precise or moved == centre
