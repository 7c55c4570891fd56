# The laws of a location and a scale, where each row has its own, and may be partly known.

cdef struct Placing:
    # Predictor k, times signs[k], is the location, the log of the scale, or the shape.
    Form form
    double threshold  # the location, where no predictor is
    int[AXES] axes
    double[AXES] signs


cdef struct Located:
    # Up to JET_PACKS packs of rows that have one shape.
    const Placing* placing
    Py_ssize_t n_packs
    Shape shape
    double floor  # below which there is no mass
    Pack[JET_PACKS] location, log_scale, inverse_scale


cdef bint located_part(
    const Located* rows, Part part, const Pack* x, const Bits* wanted, Jet* out
) noexcept nogil:
    """Say whether any row wants it. The others are given a harmless value."""
    cdef Pack[JET_PACKS] z, log_jacobians
    cdef bint in_logs = rows.placing.form.in_logs, is_wanted = False
    cdef Py_ssize_t p
    for p in range(rows.n_packs):
        is_wanted |= any_lane(wanted[p])
    if not is_wanted:
        return False
    for p in range(rows.n_packs):
        z[p] = choose(wanted[p], x[p], splat(1))
        if in_logs:
            z[p] = from_origin(z[p], 1, True)
    for p in range(rows.n_packs):
        log_jacobians[p] = -rows.log_scale[p] - <double>in_logs * z[p]
        z[p] = choose(wanted[p], (z[p] - rows.location[p]) * rows.inverse_scale[p], splat(0.5))
    located_laws(rows.placing.form.law, part, z, log_jacobians, rows.n_packs, rows.shape, out)
    return True


cdef void add_one_tail(
    const Located* rows, Part part, const Pack* near, const Pack* far, const Bits* wanted,
    const Bits* is_bounded, Jet* out,
) noexcept nogil:
    """For the wanted rows: the tail at `near`, less that at `far` where they are bounded."""
    cdef Jet[JET_PACKS] greater_tails, lesser_tails
    cdef Py_ssize_t p
    if not located_part(rows, part, near, wanted, greater_tails):
        return
    if located_part(rows, part, far, is_bounded, lesser_tails):
        for p in range(rows.n_packs):
            greater_tails[p] = jet_where(
                is_bounded[p], jet_between(greater_tails[p], lesser_tails[p]), greater_tails[p])
    for p in range(rows.n_packs):
        out[p] = jet_where(wanted[p], greater_tails[p], out[p])


cdef void located_chances(
    const Located* rows, const Pack* low, const Pack* high, Jet* out
) noexcept nogil:
    """The log chance of (low, high], or the log density where the two are equal."""
    cdef Bits[JET_PACKS] by_density, by_above, by_below, above_bounded, below_bounded
    cdef Pack[JET_PACKS] middle
    cdef Bits has_low, has_high, is_between, is_narrow, is_high
    cdef bint in_logs = rows.placing.form.in_logs
    cdef Pack centre, width
    cdef Py_ssize_t p
    for p in range(rows.n_packs):
        has_low, has_high = is_below(splat(rows.floor), low[p]), is_below(high[p], splat(INFINITY))
        by_density[p], middle[p] = is_equal(low[p], high[p]), low[p]
        is_between = has_low & has_high & ~by_density[p]
        above_bounded[p] = below_bounded[p] = is_between
        if any_lane(is_between):
            # The tails of a narrow interval would cancel, and its density is as good as constant.
            width = (high[p] - low[p]) * rows.inverse_scale[p]
            is_narrow = is_between & is_below(width, 1e-5 * low[p] if in_logs else splat(1e-5))
            by_density[p] |= is_narrow
            middle[p] = choose(is_narrow, 0.5 * low[p] + 0.5 * high[p], low[p])
            centre = capped_exp(rows.location[p]) if in_logs else rows.location[p]
            is_high = is_below(centre, low[p])
            above_bounded[p] = is_between & ~is_narrow & is_high
            below_bounded[p] = is_between & ~is_narrow & ~is_high
        by_above[p] = (has_low & ~has_high) | above_bounded[p]
        by_below[p] = (~has_low & has_high & ~by_density[p]) | below_bounded[p]
    cdef bint has_densities = located_part(rows, DENSITY, middle, by_density, out)
    for p in range(rows.n_packs):
        if has_densities:
            is_narrow = by_density[p] & ~is_equal(low[p], high[p])
            if any_lane(is_narrow):
                out[p].value += only(is_narrow, pack_log(high[p] - low[p]))
        if not has_densities or any_lane(~(by_density[p] | by_above[p] | by_below[p])):
            out[p] = jet_where(by_density[p], out[p], constant_jet(splat(0)))
    add_one_tail(rows, ABOVE, low, high, by_above, above_bounded, out)
    add_one_tail(rows, BELOW, high, low, by_below, below_bounded, out)


cdef void place_rows(Located* rows, const RowTile* tile, Py_ssize_t first) noexcept nogil:
    cdef const Placing* placing = rows.placing
    cdef Py_ssize_t p
    cdef Shared scale
    cdef int k
    scale.log = splat(NAN)
    for p in range(rows.n_packs):
        rows.location[p], rows.log_scale[p] = splat(placing.threshold), splat(0)
        for k in range(tile.n_predictors):
            if placing.axes[k] == LOCATION:
                rows.location[p] = load_pack(tile.eta + k * LINE + first + p * WIDTH)
            elif placing.axes[k] == SCALE:
                rows.log_scale[p] = placing.signs[k] * load_pack(
                    tile.eta + k * LINE + first + p * WIDTH)
        has_changed(&scale, -rows.log_scale[p])
        rows.inverse_scale[p] = scale.value


cdef void store_located(
    const Located* rows, const Jet* jets, RowTile* tile, Py_ssize_t first
) noexcept nogil:
    """By the chain rule, from the law's axes to the predictors."""
    cdef const int* axes = &rows.placing.axes[0]
    cdef bint is_reciprocal = rows.placing.form.law == STUDENT_T  # its shape is 1 / df
    cdef double of_shape = rows.shape.value if is_reciprocal else 1
    cdef Pack[AXES] factors
    cdef Pack slope, bend
    cdef Py_ssize_t p, i
    cdef int k, m
    for p in range(rows.n_packs):
        i = first + p * WIDTH
        store_pack(tile.table + i, jets[p].value)
        for k in range(tile.n_predictors):
            factors[k] = rows.placing.signs[k] * (
                rows.inverse_scale[p] if axes[k] == LOCATION
                else splat(of_shape if axes[k] == SHAPE else 1))
            slope = factors[k] * jets[p].slope[axes[k]]
            store_pack(slopes_in(tile, k) + i, slope)
            for m in range(k + 1):
                bend = factors[k] * factors[m] * jets[p].bend[pair_of(axes[k], axes[m])]
                if is_reciprocal and m == k and axes[k] == SHAPE:
                    bend -= slope
                store_pack(information_in(tile, k, m) + i, -bend)


cdef void located_rows(
    const Placing* placing, double shape, RowTile* tile, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    """Of rows whose predictor of the shape has this value."""
    cdef const Form* form = &placing.form
    cdef Located rows
    cdef Pack[JET_PACKS] low, high
    cdef Jet[JET_PACKS] jets, seen
    cdef Py_ssize_t p, first
    cdef bint is_truncated = tile.entry != NULL or form.low > -INFINITY or form.high < INFINITY
    rows.placing, rows.floor = placing, 0 if form.in_logs else -INFINITY
    if form.law == EXPONENTIAL or form.law == GENERALIZED_PARETO:
        rows.floor = placing.threshold
    rows.shape = (student_shape(math.exp(-shape)) if form.law == STUDENT_T
                  else Shape(shape, 1 / shape, 0, 0, 0))
    for first from start <= first < stop by JET_PACKS * WIDTH:
        rows.n_packs = min(<Py_ssize_t>JET_PACKS, packs_in(stop - first))
        place_rows(&rows, tile, first)
        for p in range(rows.n_packs):
            low[p] = high[p] = load_pack(tile.low + first + p * WIDTH)
            if tile.high != NULL:
                low[p] = greatest_of(low[p], splat(form.low))
                high[p] = least_of(load_pack(tile.high + first + p * WIDTH), splat(form.high))
        located_chances(&rows, low, high, jets)
        if is_truncated:
            for p in range(rows.n_packs):
                low[p], high[p] = splat(form.low), splat(form.high)
                if tile.entry != NULL:
                    low[p] = greatest_of(load_pack(tile.entry + first + p * WIDTH), low[p])
            located_chances(&rows, low, high, seen)
            for p in range(rows.n_packs):
                jets[p] = jet_sum(jets[p], splat(-1), seen[p])
        store_located(&rows, jets, tile, first)
