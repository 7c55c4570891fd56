# The passes that turn rows, or the tables of several parts, into a table of gaps.

cdef enum:
    SUMS_STEP = 8  # doubles in a Sums
    # A first guess, the plain mean, a zoom and two refinements; ordinary data need one pass.
    MAX_PASSES = 6
    GUESS_ROWS = 2  # for each group, on average, from which its first centre is taken
    CACHED_GROUPS = 4096  # whose sums stay in the second cache, and so need no asking for


cdef struct GapJob:
    Gap kind
    Rows rows
    const double* parts  # a table to pool, or NULL. Its centres and weights are then the rows.
    uint8_t* unsettled   # for each group, where the rows have codes


cdef struct TileTerms:
    double[TILE] centre
    double[TILE] zoom
    double[TILE] deviation
    double[TILE] divergence
    double[TILE] extra


cdef inline void fill_terms(Gap kind, const double* x, Py_ssize_t n, TileTerms* out) noexcept nogil:
    cdef PackTerms terms
    cdef Py_ssize_t i = 0
    while i < n:
        # Adding -0.0 changes nothing, so the compiler drops the offset.
        terms = pack_terms(
            kind, load_upto(x + i, n - i), splat(-0.0), load_upto(&out.centre[i], n - i),
            load_upto(&out.zoom[i], n - i),
        )
        if kind == COUNT:
            terms.extra = large_poisson_peak(load_upto(x + i, n - i))
        store_pack(&out.deviation[i], terms.deviation)
        store_pack(&out.divergence[i], terms.divergence)
        store_pack(&out.extra[i], terms.extra)
        i += WIDTH


cdef void compute_terms(Gap kind, const double* x, Py_ssize_t n, TileTerms* out) noexcept nogil:
    # A constant kind in each call gives each a loop of its own, with no branch left in it.
    cdef Py_ssize_t i
    if kind == SQUARE:
        fill_terms(SQUARE, x, n, out)
    elif kind == LOG_BOTH:
        fill_terms(LOG_BOTH, x, n, out)
    elif kind == RECIPROCAL:
        fill_terms(RECIPROCAL, x, n, out)
    elif kind == LOG_SQUARE:
        fill_terms(LOG_SQUARE, x, n, out)
    elif kind == CIRCLE:
        fill_terms(CIRCLE, x, n, out)
    elif kind == COUNT:
        fill_terms(COUNT, x, n, out)
        for i in range(n):
            if 0 <= x[i] < ASYMPTOTIC:
                out.extra[i] = SMALL_POISSON_PEAKS[<int>x[i]]
    else:
        fill_terms(LOG, x, n, out)


cdef bint clean_tile(const GapJob* job, Tile* tile, Sums* sums) noexcept nogil:
    """Screen the tile and put it on the kind's own scale. Say whether that changed it."""
    cdef bint changed = screen_tile(tile, job.rows.support, <double*>sums, SUMS_STEP)
    cdef double x
    cdef Py_ssize_t i
    if job.parts != NULL:
        return changed
    if job.kind == INVERSE_LOG:
        for i in range(tile.size):
            tile.x_buffer[i] = 1 / tile.x[i]
    elif job.kind == CIRCLE and not all_inside(tile.x, tile.size, Support(-1e3, 1e3, False)):
        for i in range(tile.size):
            x = tile.x[i]
            tile.x_buffer[i] = x if fabs(x) <= 1e3 else math.atan2(math.sin(x), math.cos(x))
    else:
        return changed
    tile.x = tile.x_buffer
    return True


cdef inline bint is_unsettled(const GapJob* job, Py_ssize_t group) noexcept nogil:
    return job.unsettled == NULL or job.unsettled[group]


cdef inline void clear_sums(const GapJob* job, Sums* sums, Py_ssize_t n_groups) noexcept nogil:
    cdef Py_ssize_t g
    for g in range(n_groups):
        if is_unsettled(job, g):
            sums[g].weight = sums[g].missing = sums[g].bad = 0
            sums[g].deviation = sums[g].divergence = sums[g].extra = 0


cdef void drop_settled(const GapJob* job, Tile* tile) noexcept nogil:
    cdef int32_t[TILE] rows
    cdef const uint8_t* unsettled = job.unsettled
    cdef const int32_t* groups = tile.g
    cdef Py_ssize_t i, kept = 0
    for i in range(tile.size):
        rows[kept] = i
        kept += unsettled[groups[i]]
    for i in range(kept):
        tile.x_buffer[i], tile.g_buffer[i] = tile.x[rows[i]], groups[rows[i]]
        if tile.w != NULL:
            tile.w_buffer[i] = tile.w[rows[i]]
    tile.size, tile.x, tile.g = kept, tile.x_buffer, tile.g_buffer
    if tile.w != NULL:
        tile.w = tile.w_buffer


cdef void find_centres(
    const GapJob* job, Py_ssize_t start, Py_ssize_t stop, Sums* sums, Py_ssize_t n_groups,
    bint again,
) noexcept nogil:
    """Give each group that has no centre its plain mean."""
    cdef Tile tile
    cdef Py_ssize_t i, g
    cdef double w
    clear_sums(job, sums, n_groups)
    while start < stop:
        read_tile(&job.rows, start, stop, &tile)
        start += TILE
        if again and tile.g != NULL:
            drop_settled(job, &tile)
        clean_tile(job, &tile, sums)
        if tile.g == NULL:
            sums.weight += tile_weight(&tile)
            sums.deviation += weighted_total(tile.x, tile.w, tile.size)
            continue
        for i in range(tile.size):
            w = 1 if tile.w == NULL else tile.w[i]
            sums[tile.g[i]].weight += w
            sums[tile.g[i]].deviation += w * tile.x[i]
    for g in range(n_groups):
        if is_unsettled(job, g) and isnan(sums[g].centre) and sums[g].weight > 0:
            sums[g].centre = sums[g].deviation / sums[g].weight
            if job.kind == LOG_BOTH:
                sums[g].centre = lesser(job.rows.support.high, sums[g].centre)


cdef void add_run(const GapJob* job, Py_ssize_t start, Py_ssize_t stop, Sums* sums) noexcept nogil:
    cdef Tile tile
    cdef TileTerms terms
    cdef Gap shortcut = LOG if job.kind == INVERSE_LOG else job.kind
    cdef Py_ssize_t i
    for i in range(min(<Py_ssize_t>TILE, stop - start)):
        terms.centre[i] = sums.centre
        terms.zoom[i] = sums.zoom
    while start < stop:
        read_tile(&job.rows, start, stop, &tile)
        start += TILE
        if job.kind != INVERSE_LOG:
            take_shortcut(shortcut, &tile, job.rows.support, sums)
        if tile.size and clean_tile(job, &tile, sums):
            take_shortcut(shortcut, &tile, job.rows.support, sums)
        if tile.size:
            compute_terms(job.kind, tile.x, tile.size, &terms)
            sums.weight += tile_weight(&tile)
            sums.deviation += weighted_total(terms.deviation, tile.w, tile.size)
            sums.divergence += weighted_total(terms.divergence, tile.w, tile.size)
            sums.extra += weighted_total(terms.extra, tile.w, tile.size)


cdef inline void add_terms(Sums* sums, double w, Terms terms) noexcept nogil:
    sums.weight += w
    sums.deviation += w * terms.deviation
    sums.divergence += w * terms.divergence
    sums.extra += w * terms.extra


cdef void add_groups(
    const GapJob* job, Py_ssize_t start, Py_ssize_t stop, Sums* sums, bint again
) noexcept nogil:
    cdef Tile tile
    cdef TileTerms terms
    cdef Sums* group
    # Short tiles keep their groups' sums in the first cache between the two loops.
    cdef Py_ssize_t i, step = TILE if again else TILE // 8
    while start < stop:
        read_tile(&job.rows, start, min(stop, start + step), &tile)
        start += step
        if again:
            drop_settled(job, &tile)
        clean_tile(job, &tile, sums)
        for i in range(tile.size):
            group = sums + tile.g[i]
            if isnan(group.centre):
                group.centre = tile.x[i]
            terms.centre[i], terms.zoom[i] = group.centre, group.zoom
        compute_terms(job.kind, tile.x, tile.size, &terms)
        for i in range(tile.size):
            if not again and start + i < stop:
                prefetch(sums + job.rows.codes[start + i], 0)
            add_terms(
                sums + tile.g[i],
                1 if tile.w == NULL else tile.w[i],
                Terms(terms.deviation[i], terms.divergence[i], terms.extra[i]),
            )


cdef bint multiply_groups(const GapJob* job, Sums* sums) noexcept nogil:
    """`multiply_logs` for rows with codes. It declines values near float64's limits."""
    cdef Tile tile
    cdef Support usual = job.rows.support
    cdef Py_ssize_t i, start = 0, stop = job.rows.values.rows
    cdef bint are_far_apart = job.rows.n_groups > CACHED_GROUPS
    usual.low, usual.high = greater(usual.low, 1 / FURTHEST_FACTOR), FURTHEST_FACTOR
    usual.high = lesser(usual.high, job.rows.support.high)
    while start < stop:
        read_tile(&job.rows, start, stop, &tile)
        if job.kind != LOG or not all_inside(tile.x, tile.size, usual):
            clean_tile(job, &tile, sums)
            if not all_inside(tile.x, tile.size, Support(1 / FURTHEST_FACTOR, FURTHEST_FACTOR, 0)):
                return False
        for i in range(tile.size):
            if are_far_apart:
                prefetch(sums + job.rows.codes[min(start + i + 48, stop - 1)], 0)
            multiply_in(sums + tile.g[i], tile.x[i])
        start += TILE
    return True


cdef bint settle_by_products(const GapJob* job, Sums* sums, double* out) noexcept nogil:
    """Settle the groups that the shortcut sums precisely, and say whether that is all of them."""
    cdef Py_ssize_t g, n_groups = job.rows.n_groups
    cdef bint all_settled = True
    if job.parts != NULL or job.rows.weights.data != NULL or job.kind not in (LOG, INVERSE_LOG):
        return False
    clear_sums(job, sums, n_groups)
    cdef bint multiplied = multiply_groups(job, sums)
    for g in range(n_groups):
        job.unsettled[g] = not (multiplied and settle_product(sums + g, out + g, n_groups))
        all_settled &= not job.unsettled[g]
        sums[g].centre, sums[g].zoom = NAN, 1
    return all_settled


cdef void add_parts(const GapJob* job, Sums* sums) noexcept nogil:
    """The terms of a pack of parts are worked out together, whether or not each is needed."""
    cdef Py_ssize_t first, i, n = job.rows.values.rows
    cdef const int32_t* codes = job.rows.codes
    cdef const double* part
    cdef double[WIDTH] centres, zooms
    cdef PackTerms of_means
    cdef Terms terms
    cdef Sums* group
    cdef int j
    for first from 0 <= first < n by WIDTH:
        for j in range(WIDTH):
            prefetch(sums + codes[min(first + j + 32, n - 1)], 0)
            group = sums + codes[min(first + j, n - 1)]
            centres[j], zooms[j] = group.centre, group.zoom
        of_means = pack_terms(
            job.kind, load_upto(job.parts + CENTRE * n + first, n - first),
            load_upto(job.parts + OFFSET * n + first, n - first), load_upto(centres, WIDTH),
            load_upto(zooms, WIDTH),
        )
        for i in range(first, min(first + WIDTH, n)):
            if not job.unsettled[codes[i]]:
                continue
            part, group, j = job.parts + i, sums + codes[i], i - first
            group.missing += part[MISSING * n]
            group.bad += part[BAD * n]
            if part[WEIGHT * n] > 0:
                terms = Terms(
                    lane(of_means.deviation, j), lane(of_means.divergence, j),
                    lane(of_means.extra, j),
                )
                terms = terms_of_part(job.kind, part, n, terms, group.centre, group.zoom)
                add_terms(group, part[WEIGHT * n], terms)


cdef void converge(
    const GapJob* job, Py_ssize_t start, Py_ssize_t stop, Sums* sums, Py_ssize_t n_groups,
    double* out,
) noexcept nogil:
    """Pass over the rows until every group's centre is near its mean.

    Passes skip the groups that have settled.
    """
    cdef bint settled, all_settled, lost = isnan(sums.centre)
    cdef bint again = job.unsettled != NULL and memchr(job.unsettled, 0, n_groups) != NULL
    cdef Py_ssize_t g, stop_guessing
    if job.rows.codes != NULL and job.parts == NULL:
        stop_guessing = min(stop, TILE + GUESS_ROWS * n_groups)
        find_centres(job, start, stop_guessing, sums, n_groups, again)
        lost = False
    for _ in range(MAX_PASSES):
        if lost:
            find_centres(job, start, stop, sums, n_groups, again)
        clear_sums(job, sums, n_groups)
        if job.parts != NULL:
            add_parts(job, sums)
        elif job.rows.codes != NULL:
            add_groups(job, start, stop, sums, again)
        else:
            add_run(job, start, stop, sums)
        all_settled, lost, again = True, False, True
        for g in range(n_groups):
            if is_unsettled(job, g):
                settled = settle(job.kind, sums + g, out + g, job.rows.n_groups)
                all_settled &= settled
                lost |= sums[g].weight > 0 and isnan(sums[g].centre)
                if job.unsettled != NULL:
                    job.unsettled[g] = not settled
        if all_settled:
            return


cdef void summarise_runs(const GapJob* job, double* out) noexcept nogil:
    cdef Py_ssize_t g, length = job.rows.values.rows // job.rows.n_groups
    cdef Sums sums
    for g in range(job.rows.n_groups):
        sums.centre, sums.zoom = NAN, 1
        if length > 2 * TILE:
            # The first tile's mean is nearly always near enough, and saves a pass over memory.
            converge(job, g * length, g * length + TILE, &sums, 1, out + g)
            sums.zoom = 1
        converge(job, g * length, (g + 1) * length, &sums, 1, out + g)


cdef cnp.ndarray run_gap_job(GapJob* job):
    cdef Py_ssize_t g, n_groups = job.rows.n_groups
    cdef cnp.ndarray table = new_table(GAP_ROWS, n_groups)
    cdef double* out = doubles(table)
    if job.rows.codes == NULL:
        with nogil:
            summarise_runs(job, out)
        return table
    cdef cnp.ndarray scratch = np.empty((n_groups + 1) * SUMS_STEP)
    cdef Sums* sums = <Sums*>aligned(doubles(scratch))
    cdef cnp.ndarray flags = np.ones(n_groups, np.uint8)
    job.unsettled = <uint8_t*>cnp.PyArray_DATA(flags)
    with nogil:
        for g in range(n_groups):
            sums[g].centre, sums[g].zoom = NAN, 1
        if not settle_by_products(job, sums, out):
            converge(job, 0, job.rows.values.rows, sums, n_groups, out)
    return table


def gaps(
    Gap kind, cnp.ndarray values not None, cnp.ndarray weights, cnp.ndarray codes,
    Py_ssize_t n_groups, tuple bounds not None,
):
    """Rows of weight, missing, bad, centre, offset, gap and extra, with a column for each group."""
    cdef GapJob job = GapJob(kind, rows_of(values, weights, codes, n_groups, bounds), NULL, NULL)
    return run_gap_job(&job)


def pool_gaps(Gap kind, parts, cnp.ndarray codes not None, Py_ssize_t n_groups):
    """Merge the columns of a table of gaps that share a code."""
    cdef cnp.ndarray table = np.ascontiguousarray(parts, dtype=np.float64)
    if cnp.PyArray_NDIM(table) != 2 or len(table) != GAP_ROWS:
        raise ValueError("not a table of gaps")
    bounds = (-DBL_MAX, 1 - DBL_EPSILON / 2 if kind == LOG_BOTH else DBL_MAX, False)
    cdef GapJob job = GapJob(
        kind, rows_of(table[CENTRE], table[WEIGHT], codes, n_groups, bounds), doubles(table), NULL
    )
    return run_gap_job(&job)
