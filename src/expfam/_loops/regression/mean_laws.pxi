# The laws whose first predictor gives their mean. Any other is the log of a dispersion or a shape.

cpdef enum Link:
    POWER_LINK  # the mean is a power of the predictor, as under the identity and the inverse
    LOG_LINK
    LOGIT_LINK
    PROBIT_LINK
    CLOGLOG_LINK

cdef enum:
    TABLED_COUNTS = 512


cdef struct MeanLink:
    Link kind
    double power
    bint is_expected  # whether to give the mean's expected information, in place of the observed


cdef struct Mean:
    Pack value, log
    Pack rate, turn  # its first two derivatives in the predictor, each over the mean


cdef struct Shared:
    # A positive parameter, which is worked out again only when its logarithm changes.
    Pack log, value
    GammaTerms terms


cdef double[TABLED_COUNTS] COUNT_LOGS, COUNT_PEAKS


cdef void table_counts() noexcept:
    cdef int count
    for count in range(1, TABLED_COUNTS):
        COUNT_LOGS[count] = math.log(count)
        COUNT_PEAKS[count] = lane(pack_poisson_peak(splat(count)), 0)


table_counts()


cdef inline bint has_changed(Shared* shared, Pack log) noexcept nogil:
    if not any_lane(~is_equal(log, shared.log)):
        return False
    shared.log, shared.value = log, capped_exp(log)
    return True


cdef inline void share_shape(Shared* shared, Pack log) noexcept nogil:
    if has_changed(shared, log):
        shared.terms = gamma_terms(shared.value)


cdef inline Mean positive_mean(Pack eta, const MeanLink* link) noexcept nogil:
    if link.kind == LOG_LINK:
        return Mean(capped_exp(eta), eta, splat(1), splat(1))
    # At the edge of its range the mean is as good as 0, and the derivatives have their limits.
    eta = choose(is_at_most(splat(0), eta), greatest_of(eta, splat(1e-100)), splat(NAN))
    cdef Pack log = link.power * pack_log(eta) + 0.0 * eta, rate = splat(link.power) / eta
    return Mean(eta if link.power == 1 else capped_exp(log), log, rate,
                rate * (link.power - 1) / eta)


cdef inline void store_mean_row(
    RowTile* tile, Py_ssize_t i, Jet jet, int n_axes, Pack deviance, Pack pearson, Pack fisher,
    bint is_expected,
) noexcept nogil:
    """`deviance` is how far the value is below that at a mean of y."""
    if is_expected:
        jet.bend[0], jet.bend[1], jet.bend[3] = -fisher, splat(0), splat(0)
    store_jet(tile, i, jet, n_axes)
    store_pack(tile.table + ROW_DEVIANCE * LINE + i, deviance)
    store_pack(tile.table + ROW_PEARSON * LINE + i, pearson)


cdef inline Pack pearson_of(Pack slope, Pack fisher) noexcept nogil:
    return slope * (slope / greatest_of(fisher, splat(DBL_MIN)))


cdef inline void store_linked(
    RowTile* tile, Py_ssize_t i, Jet jet, int n_axes, Pack deviance, Pack fisher, Mean mean,
    const MeanLink* link,
) noexcept nogil:
    """From a jet, and the expected information, in the log of the mean."""
    cdef Pack pearson = pearson_of(jet.slope[0], fisher)
    if link.kind != LOG_LINK:
        jet.bend[0] = ((jet.bend[0] - jet.slope[0]) * mean.rate * mean.rate
                       + jet.slope[0] * mean.turn)
        jet.slope[0] *= mean.rate
        jet.bend[1] *= mean.rate
        jet.bend[3] *= mean.rate
        fisher = fisher * mean.rate * mean.rate
    store_mean_row(tile, i, jet, n_axes, deviance, pearson, fisher, link.is_expected)


cdef void normal_rows(const MeanLink* link, RowTile* tile, Py_ssize_t n) noexcept nogil:
    cdef Shared precision  # one over the sd
    cdef Jet jet = constant_jet(splat(0))
    cdef Pack eta, z, pull
    cdef Curve mean
    cdef Py_ssize_t i
    precision.log = splat(NAN)
    for i from 0 <= i < n by WIDTH:
        eta = load_pack(tile.eta + i)
        mean = Curve(eta, splat(1), splat(0))
        if link.kind == LOG_LINK:
            mean.value = mean.slope = mean.bend = capped_exp(eta)
        elif link.power == -1:
            eta = splat(1) / eta
            mean = Curve(eta, -eta * eta, 2.0 * eta * eta * eta)
        has_changed(&precision, -load_pack(tile.eta + LINE + i))
        z = (load_pack(tile.low + i) - mean.value) * precision.value
        pull = mean.slope * precision.value
        jet.value = precision.log - 0.5 * z * z - 0.5 * math.log(2 * M_PI)
        jet.slope[0], jet.slope[1] = z * pull, z * z - 1.0
        jet.bend[0] = z * mean.bend * precision.value - pull * pull
        jet.bend[1], jet.bend[2] = -2.0 * z * pull, -2.0 * z * z
        store_mean_row(tile, i, jet, 2, 0.5 * z * z, z * z, pull * pull, link.is_expected)


cdef void gamma_rows(const MeanLink* link, RowTile* tile, Py_ssize_t n) noexcept nogil:
    cdef Shared shape
    cdef Jet jet = constant_jet(splat(0))
    cdef Pack y, excess, deviance
    cdef LogRatio ratio
    cdef Mean mean
    cdef Py_ssize_t i
    shape.log = splat(NAN)
    for i from 0 <= i < n by WIDTH:
        y, mean = load_pack(tile.low + i), positive_mean(load_pack(tile.eta + i), link)
        share_shape(&shape, load_pack(tile.eta + LINE + i))
        excess = (y - mean.value) / mean.value
        ratio = pack_log_ratio(y, mean.value, excess)
        deviance = shape.value * ratio.shortfall
        jet.value = shape.terms.peak - (ratio.log + mean.log) - deviance
        jet.slope[0] = jet.bend[1] = shape.value * excess
        jet.bend[0] = -shape.value * (y / mean.value)
        jet.slope[1] = shape.value * shape.terms.gap - deviance
        jet.bend[2] = jet.slope[1] - shape.value * shape.terms.slope
        store_linked(tile, i, jet, 2, deviance, shape.value, mean, link)


cdef void inverse_gaussian_rows(const MeanLink* link, RowTile* tile, Py_ssize_t n) noexcept nogil:
    cdef Shared shape
    cdef Jet jet = constant_jet(splat(0))
    cdef Pack y, excess, deviance, fisher
    cdef Mean mean
    cdef Py_ssize_t i
    shape.log = splat(NAN)
    for i from 0 <= i < n by WIDTH:
        y, mean = load_pack(tile.low + i), positive_mean(load_pack(tile.eta + i), link)
        has_changed(&shape, load_pack(tile.eta + LINE + i))
        excess, fisher = (y - mean.value) / mean.value, shape.value / mean.value
        deviance = 0.5 * (shape.value / y) * excess * excess
        jet.value = 0.5 * (shape.log - math.log(2 * M_PI)) - 1.5 * pack_log(y) - deviance
        jet.slope[0] = jet.bend[1] = fisher * excess
        jet.bend[0] = -fisher * (1.0 + 2.0 * excess)
        jet.slope[1], jet.bend[2] = 0.5 - deviance, -deviance
        store_linked(tile, i, jet, 2, deviance, fisher, mean, link)


cdef inline bint are_tabled(Pack counts, int32_t* places) noexcept nogil:
    cdef int j
    if any_lane(~(is_at_most(splat(0), counts) & is_below(counts, splat(TABLED_COUNTS)))):
        return False
    for j in range(WIDTH):
        places[j] = <int32_t>lane(counts, j)
    return True


cdef inline Pack count_peak(Pack counts) noexcept nogil:
    cdef int32_t[4] places
    return load_at(COUNT_PEAKS, places) if are_tabled(counts, places) else pack_poisson_peak(counts)


cdef inline Pack count_divergence(Pack y, Pack mean, Pack log_mean) noexcept nogil:
    """Small counts lose too few digits to need more than their tabled logarithms."""
    cdef int32_t[4] places
    cdef Pack log_ratio
    if are_tabled(y, places):
        log_ratio = load_at(COUNT_LOGS, places) - log_mean
        return only(is_below(splat(0), y), y * log_ratio) + (mean - y)
    cdef Bits is_far = is_below(splat(500), magnitude(log_mean))
    cdef Pack divergence = pack_poisson_divergence(y, mean, y - mean) + 0.0 * log_mean
    if not any_lane(is_far):
        return divergence
    return choose(is_far, only(is_below(splat(0), y), y * (pack_log(y) - log_mean)) + (mean - y),
                  divergence)


cdef void poisson_rows(const MeanLink* link, RowTile* tile, Py_ssize_t n) noexcept nogil:
    cdef Jet jet = constant_jet(splat(0))
    cdef Pack y, deviance
    cdef Mean mean
    cdef Py_ssize_t i
    for i from 0 <= i < n by WIDTH:
        y, mean = load_pack(tile.low + i), positive_mean(load_pack(tile.eta + i), link)
        deviance = count_divergence(y, mean.value, mean.log)
        jet.value, jet.slope[0], jet.bend[0] = count_peak(y) - deviance, y - mean.value, -mean.value
        store_linked(tile, i, jet, 1, deviance, mean.value, mean, link)


cdef void negative_binomial_rows(const MeanLink* link, RowTile* tile, Py_ssize_t n) noexcept nogil:
    cdef Shared size
    cdef Jet jet = constant_jet(splat(0))
    cdef Pack y, k, inverse, share, excess, growth, shortfall, deviance
    cdef GammaTerms raised
    cdef LogRatio ratio
    cdef Mean mean
    cdef Py_ssize_t i
    size.log = splat(NAN)
    for i from 0 <= i < n by WIDTH:
        y, mean = load_pack(tile.low + i), positive_mean(load_pack(tile.eta + i), link)
        share_shape(&size, load_pack(tile.eta + LINE + i))
        k = size.value
        inverse, raised = splat(1) / (k + mean.value), gamma_terms(k + y)
        share, excess, growth = k * inverse, (y - mean.value) * inverse, (k + y) * inverse
        ratio = pack_log_ratio(k + y, k + mean.value, excess)
        shortfall = k * ratio.shortfall
        deviance = count_divergence(y, mean.value * growth, mean.log + ratio.log) + shortfall
        jet.value = count_peak(y) + (size.terms.peak - raised.peak) - deviance
        jet.slope[0], jet.bend[0] = k * excess, -mean.value * share * growth
        jet.slope[1] = k * (size.terms.gap - raised.gap) - shortfall
        jet.bend[1] = jet.slope[0] * mean.value * inverse
        jet.bend[2] = jet.slope[1] + k * (
            k / (k + y) * (raised.slope + excess * excess) - size.terms.slope)
        store_linked(tile, i, jet, 2, deviance, mean.value * share, mean, link)


cdef void tweedie_rows(
    const MeanLink* link, RowTile* tile, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Of rows with one power, whose predictor is the logit of power - 1."""
    cdef double rest = 1 / (1 + math.exp(tile.eta[2 * LINE + start]))
    cdef double slope = rest * (1 - rest)
    cdef Tweedie law
    cdef Jet jet, zero
    cdef Pack y, deviance
    cdef Bits is_zero
    cdef Mean mean
    cdef Py_ssize_t i
    set_tweedie(&law, 1, 1, 2 - rest)
    for i from start <= i < stop by WIDTH:
        y, mean = load_pack(tile.low + i), positive_mean(load_pack(tile.eta + i), link)
        law.mean, law.log_dispersion = mean.value, load_pack(tile.eta + LINE + i)
        jet = zero = tweedie_zero_at(mean.log, &law)
        is_zero, deviance = is_equal(y, splat(0)), -zero.value
        if any_lane(~is_zero):
            jet = jet_where(is_zero, zero, tweedie_law(y, &law, <int>min(WIDTH, stop - i)))
            deviance = choose(is_zero, deviance, law.deviance)
        jet.bend[5] = slope * (slope * jet.bend[5] + (2 * rest - 1) * jet.slope[2])
        jet.slope[2] *= slope
        jet.bend[3] *= slope
        jet.bend[4] *= slope
        store_linked(tile, i, jet, 3, deviance, -rest * zero.value, mean, link)


cdef struct Chances:
    Curve yes, no  # the logarithms of a probability and of its complement


cdef inline Chances chances_of(Curve yes, Curve no) noexcept nogil:
    cdef Chances chances
    chances.yes, chances.no = yes, no
    return chances


cdef inline Chances logit_chances(Pack eta) noexcept nogil:
    return chances_of(logistic_law(BELOW, eta), logistic_law(ABOVE, eta))


cdef Chances linked_chances(Pack eta, Link link) noexcept nogil:
    if link == LOGIT_LINK:
        return logit_chances(eta)
    if link == PROBIT_LINK:
        return chances_of(normal_law(BELOW, eta), normal_law(ABOVE, eta))
    if link == CLOGLOG_LINK:
        eta = least_of(splat(500), eta)
        return chances_of(mirrored(gumbel_law(ABOVE, -eta)), mirrored(gumbel_law(BELOW, -eta)))
    cdef Pack p, q, tiny = splat(1e-100)
    if link == LOG_LINK:
        eta = choose(is_at_most(eta, splat(0)), least_of(eta, -tiny), splat(NAN))
        return chances_of(Curve(eta, splat(1), splat(0)), mirrored(log_complement(-eta)))
    eta = choose(is_at_most(splat(0), eta) & is_at_most(eta, splat(1)), eta, splat(NAN))
    p, q = greatest_of(tiny, eta), greatest_of(tiny, 1.0 - eta)
    return chances_of(
        Curve(pack_log(p) + 0.0 * eta, splat(1) / p, splat(-1) / (p * p)),
        Curve(pack_log_ratio(q, splat(1), -eta).log + 0.0 * eta, splat(-1) / q,
              splat(-1) / (q * q)))


cdef inline void store_binomial(
    RowTile* tile, Py_ssize_t i, Chances chances, bint is_expected
) noexcept nogil:
    cdef Pack y = load_pack(tile.low + i)
    cdef Pack trials = splat(1) if tile.trials == NULL else load_pack(tile.trials + i)
    cdef Pack failures = trials - y, deviance
    cdef Jet jet = constant_jet(y * chances.yes.value + failures * chances.no.value)
    cdef Pack fisher = -trials * chances.yes.slope * chances.no.slope
    jet.slope[0] = y * chances.yes.slope + failures * chances.no.slope
    jet.bend[0] = y * chances.yes.bend + failures * chances.no.bend
    deviance = -jet.value
    if tile.trials != NULL:
        deviance = (
            count_divergence(y, trials * capped_exp(chances.yes.value),
                             pack_log(trials) + chances.yes.value)
            + count_divergence(failures, trials * capped_exp(chances.no.value),
                               pack_log(trials) + chances.no.value))
        jet.value = count_peak(y) + count_peak(failures) - count_peak(trials) - deviance
    store_mean_row(tile, i, jet, 1, deviance, pearson_of(jet.slope[0], fisher), fisher, is_expected)


cdef void logistic_rows(RowTile* tile, Py_ssize_t n) noexcept nogil:
    """Of single trials. Each stage has a short loop, so that the processor overlaps packs."""
    cdef double* odds = tile.table + ROW_PEARSON * LINE  # against the outcome that was seen
    cdef double* margins = tile.table + ROW_DEVIANCE * LINE
    cdef Pack sign, margin, lesser, greater_chance, value, miss
    cdef Bits is_likely
    cdef Py_ssize_t i
    for i from 0 <= i < n by WIDTH:
        margin = (2.0 * load_pack(tile.low + i) - 1.0) * load_pack(tile.eta + i)
        store_pack(margins + i, margin)
        store_pack(odds + i, capped_exp(-magnitude(margin)))
    for i from 0 <= i < n by WIDTH:
        lesser = load_pack(odds + i)
        value = least_of(splat(0), load_pack(margins + i)) - quick_log(1.0 + lesser, lesser)
        store_pack(tile.table + i, value)
    for i from 0 <= i < n by WIDTH:
        sign, lesser = 2.0 * load_pack(tile.low + i) - 1.0, load_pack(odds + i)
        is_likely = is_below(splat(0), load_pack(margins + i))
        greater_chance = splat(1) / (1.0 + lesser)
        miss = greater_chance * choose(is_likely, lesser, splat(1))
        store_pack(slopes_in(tile, 0) + i, sign * miss)
        store_pack(information_in(tile, 0, 0) + i, lesser * greater_chance * greater_chance)
        store_pack(odds + i, choose(is_likely, lesser, splat(1) / lesser))
        store_pack(margins + i, -load_pack(tile.table + i))


cdef void binomial_rows(const MeanLink* link, RowTile* tile, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef Chances chances
    if link.kind == LOGIT_LINK and tile.trials == NULL:
        logistic_rows(tile, n)
        return
    for i from 0 <= i < n by WIDTH:
        chances = linked_chances(load_pack(tile.eta + i), link.kind)
        store_binomial(tile, i, chances, link.is_expected)


cdef void beta_rows(RowTile* tile, Py_ssize_t n) noexcept nogil:
    """In the logit of the mean, and the log of a + b."""
    cdef Shared total
    cdef Jet jet = constant_jet(splat(0))
    cdef Pack y, p, q, a, b, spread, shortfalls
    cdef GammaTerms of_a, of_b
    cdef LogRatio above, below
    cdef Chances chances
    cdef Py_ssize_t i
    total.log = splat(NAN)
    for i from 0 <= i < n by WIDTH:
        y, chances = load_pack(tile.low + i), logit_chances(load_pack(tile.eta + i))
        share_shape(&total, load_pack(tile.eta + LINE + i))
        p, q = -chances.no.slope, chances.yes.slope
        a, b, spread = p * total.value, q * total.value, p * q * total.value
        of_a, of_b = gamma_terms(a), gamma_terms(b)
        above = pack_log_ratio(y, p, (y - p) / p)
        below = pack_log_ratio(1.0 - y, q, ((1.0 - y) - q) / q)
        shortfalls = a * above.shortfall + b * below.shortfall
        jet.value = (of_a.peak + of_b.peak - total.terms.peak - shortfalls
                     - (above.log + chances.yes.value) - (below.log + chances.no.value))
        jet.slope[0] = spread * (above.log + of_a.gap - below.log - of_b.gap)
        jet.slope[1] = a * of_a.gap + b * of_b.gap - total.value * total.terms.gap - shortfalls
        jet.bend[0] = jet.slope[0] * (q - p) - spread * (1.0 + q * of_a.slope + p * of_b.slope)
        jet.bend[1] = jet.slope[0] + spread * (of_b.slope - of_a.slope)
        jet.bend[2] = (jet.slope[1] - a * of_a.slope - b * of_b.slope
                       + total.value * total.terms.slope)
        store_jet(tile, i, jet, 2)


cdef void softmax_rows(RowTile* tile, Py_ssize_t n) noexcept nogil:
    """The target is the number of a state. State k + 1 has the kth predictor, and 0 has none."""
    cdef Pack y, top, total, own, inverse, chance, rest
    cdef Bits is_own
    cdef Py_ssize_t i
    cdef int k, m, size = tile.n_predictors
    for i from 0 <= i < n by WIDTH:
        y, top, own = load_pack(tile.low + i), splat(0), splat(0)
        for k in range(size):
            top = greatest_of(top, load_pack(tile.eta + k * LINE + i))
        total = capped_exp(-top)
        rest = only(~is_equal(y, splat(0)), total)  # the weight of the other states
        for k in range(size):
            is_own, chance = is_equal(y, splat(k + 1)), load_pack(tile.eta + k * LINE + i)
            own += only(is_own, chance)
            chance = capped_exp(chance - top)
            total += chance
            rest += only(~is_own, chance)
            store_pack(slopes_in(tile, k) + i, chance)
        inverse = splat(1) / total
        own = own - top - quick_log(total, choose(is_equal(own, top), rest, total - 1.0))
        store_pack(tile.table + i, own + 0.0 * total)
        store_pack(tile.table + ROW_DEVIANCE * LINE + i, -own)
        # From the last, since the slopes take the place of the chances.
        for k in range(size - 1, -1, -1):
            is_own = is_equal(y, splat(k + 1))
            chance = load_pack(slopes_in(tile, k) + i) * inverse
            for m in range(k):
                store_pack(information_in(tile, k, m) + i,
                           -chance * load_pack(slopes_in(tile, m) + i) * inverse)
            store_pack(information_in(tile, k, k) + i,
                       chance * choose(is_own, rest * inverse, 1.0 - chance))
            store_pack(slopes_in(tile, k) + i, choose(is_own, rest * inverse, -chance))
