# The E-step of Gaussian components, fused over tiles of rows that stay in the cache.
# A tile is stored by columns, so that each lane of a pack is a row.

cpdef enum Stage:
    FUSED    # responsibilities from the scores, and at once their sums
    SCORES   # only write the scores to the table
    WEIGHED  # only sum, with the responsibilities in the table

cdef enum:
    STRIP = 16  # rows, which fill four of the widest packs

# A share that is this small a part of its component's weight cannot change a sum.
cdef double NEGLIGIBLE_SHARE = 1e-16


cdef struct Scores:  # a table of components by rows
    double* first
    Py_ssize_t component_step, row_step


cdef struct Gaussians:
    Py_ssize_t k, d, padded
    Py_ssize_t span        # the rows of the tile that are in use, in whole strips
    bint diagonal
    const double* means
    const double* factors  # lower triangular whiteners, or the inverse of each deviation
    double* x              # d x SPAN
    double* centred        # padded x SPAN
    double* weighted       # padded x SPAN
    double* picked         # (d + 1) x SPAN: the rows that one component has a share of, and those
    double* scores         # k x SPAN
    double* sums           # a pack for each of: the weight, d firsts, and the seconds


cdef inline Py_ssize_t in_fours(Py_ssize_t n) noexcept nogil:
    return (n + 3) // 4 * 4


cdef inline Py_ssize_t sums_size(const Gaussians* g) noexcept nogil:
    return WIDTH * (1 + g.padded + (g.padded if g.diagonal else g.padded * g.padded))


cdef inline Py_ssize_t tiles_size(const Gaussians* g) noexcept nogil:
    return (4 * g.padded + g.k + 4) * SPAN


cdef double* lay_out_tiles(Gaussians* g, double* zeros) noexcept nogil:
    """Return the three rows that are left, for `share_tile`."""
    g.x, g.centred, g.weighted = zeros, zeros + g.padded * SPAN, zeros + 2 * g.padded * SPAN
    g.picked, g.scores = zeros + 3 * g.padded * SPAN, zeros + (4 * g.padded + 1) * SPAN
    return g.scores + g.k * SPAN


cdef Py_ssize_t read_columns(Gaussians* g, const Strided* view, Py_ssize_t start) noexcept nogil:
    """Fill the tile from this row on, and say how many rows it has."""
    cdef Py_ssize_t i, n = min(<Py_ssize_t>SPAN, view.rows - start)
    cdef const double* line
    for i in range(g.d):
        line = load(view, start * view.row_step + i * view.column_step, view.row_step, n,
                    g.x + i * SPAN)
        if line != g.x + i * SPAN:
            memcpy(g.x + i * SPAN, line, 8 * n)
    for i in range(0, SPAN * g.d * view.itemsize, 64):
        prefetch(view.data, (start + SPAN) * view.row_step + i)
    g.span = (n + STRIP - 1) // STRIP * STRIP
    return n


cdef void score_tile(const Gaussians* g, Py_ssize_t c, double offset) noexcept nogil:
    cdef Py_ssize_t i, j, p, at, d = g.d
    cdef const double* mean = g.means + c * d
    cdef const double* factor = g.factors + c * (d if g.diagonal else d * d)
    cdef const double* x = g.x
    cdef double* centred = g.centred
    cdef Pack[4] z, next_z, square
    cdef Pack deviation
    for at from 0 <= at < g.span by 4 * WIDTH:
        for p in range(4):
            square[p] = splat(0)
        for i in range(d if g.diagonal else d % 2):
            for p in range(4):
                deviation = load_pack(x + i * SPAN + at + p * WIDTH) - mean[i]
                z[p] = deviation * factor[i]
                square[p] += z[p] * z[p]
                if not g.diagonal:
                    store_pack(centred + p * WIDTH, deviation)
        # Two rows of the whitener at a time give the sums enough to overlap.
        for i in range(d if g.diagonal else d % 2, d, 2):
            for p in range(4):
                deviation = load_pack(x + i * SPAN + at + p * WIDTH) - mean[i]
                store_pack(centred + (4 * i + p) * WIDTH, deviation)
                z[p], next_z[p] = deviation * factor[i * d + i], deviation * factor[i * d + d + i]
            for p in range(4):
                deviation = load_pack(x + (i + 1) * SPAN + at + p * WIDTH) - mean[i + 1]
                store_pack(centred + (4 * i + 4 + p) * WIDTH, deviation)
                next_z[p] += deviation * factor[i * d + d + i + 1]
            for j in range(i):
                for p in range(4):
                    deviation = held(load_pack(centred + (4 * j + p) * WIDTH))
                    z[p] += factor[i * d + j] * deviation
                    next_z[p] += factor[i * d + d + j] * deviation
            for p in range(4):
                square[p] += z[p] * z[p]
                square[p] += next_z[p] * next_z[p]
        for p in range(4):
            store_pack(g.scores + c * SPAN + at + p * WIDTH, offset - 0.5 * square[p])


cdef inline void add_block(
    const double* left, const double* right, Py_ssize_t apart, Py_ssize_t step, Py_ssize_t n,
    double* out, Py_ssize_t columns,
) noexcept nogil:
    """Add the inner products of two series of packs with four to a block of a matrix of packs."""
    cdef Pack[4] first, second
    cdef Pack upper, lower, value
    cdef Py_ssize_t p, at
    for p in range(4):
        first[p], second[p] = load_pack(out + p * WIDTH), load_pack(out + (columns + p) * WIDTH)
    for at from 0 <= at < n * step by step:
        upper, lower = held(load_pack(left + at)), held(load_pack(left + apart + at))
        for p in range(4):
            value = held(load_pack(right + p * apart + at))
            first[p] += value * upper
            second[p] += value * lower
    for p in range(4):
        store_pack(out + p * WIDTH, first[p])
        store_pack(out + (columns + p) * WIDTH, second[p])


cdef inline void copy_values(
    const double* x, Py_ssize_t step, double* out, Py_ssize_t out_step, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    if step == out_step == 1:
        memmove(out, x, 8 * n)
    else:
        for i in range(n):
            out[i * out_step] = x[i * step]


cdef Py_ssize_t pick_rows(const Gaussians* g, const double* shares, double least) noexcept nogil:
    """Gather the rows whose shares are above `least`, if they are few, and give their span."""
    cdef int32_t[SPAN] places
    cdef Py_ssize_t i, j, at, n = 0
    for at from 0 <= at < g.span by WIDTH:
        if any_lane(is_below(splat(least), load_pack(shares + at))):
            for i in range(at, at + WIDTH):
                places[n] = i
                n += shares[i] > least
            if 2 * n > at + 2 * STRIP:
                return g.span
    cdef Py_ssize_t span = (n + STRIP - 1) // STRIP * STRIP
    if span == g.span:
        return span
    for i in range(n, span):
        places[i] = places[0]
    for j in range(g.d):
        for at from 0 <= at < span by WIDTH:
            store_pack(g.picked + j * SPAN + at, load_at(g.x + j * SPAN, &places[at]))
    for i in range(span):
        g.picked[g.d * SPAN + i] = shares[places[i]] if i < n else 0
    return span


cdef void sum_tile(const Gaussians* g, Py_ssize_t c) noexcept nogil:
    cdef Py_ssize_t i, j, p, at, d = g.d, padded = g.padded, span = g.span
    cdef const double* shares = g.scores + c * SPAN
    cdef const double* x = g.x
    cdef double* centred = g.centred
    cdef double* weighted = g.weighted
    cdef double* sums = g.sums + c * sums_size(g)
    cdef double* seconds = sums + WIDTH * (1 + padded)
    cdef Pack[4] first, second
    cdef Pack deviation, product, mean
    sums[0] += weighted_total(shares, NULL, span)
    if d > 2 and not g.diagonal:
        span = pick_rows(g, shares, NEGLIGIBLE_SHARE * sums[0])
        if not span:
            return
        if span < g.span:
            x, shares = g.picked, g.picked + d * SPAN
    for i in range(d):
        mean = splat(g.means[c * d + i])
        for p in range(4):
            first[p] = second[p] = splat(0)
        for at from 0 <= at < span by 4 * WIDTH:
            for p in range(4):
                deviation = load_pack(x + i * SPAN + at + p * WIDTH) - mean
                product = deviation * load_pack(shares + at + p * WIDTH)
                first[p] += product
                if g.diagonal:
                    second[p] += product * deviation
                else:
                    store_pack(centred + i * SPAN + at + p * WIDTH, deviation)
                    store_pack(weighted + i * SPAN + at + p * WIDTH, product)
        add_pack(sums + WIDTH * (1 + i), (first[0] + first[1]) + (first[2] + first[3]))
        if g.diagonal:
            add_pack(seconds + WIDTH * i, (second[0] + second[1]) + (second[2] + second[3]))
    for j in range(0, 0 if g.diagonal else d, 4):
        for i in range(j, d, 2):
            add_block(weighted + i * SPAN, centred + j * SPAN, SPAN, WIDTH, span // WIDTH,
                      seconds + WIDTH * (i * padded + j), padded)


cdef inline double log_peak(double factor) noexcept nogil:
    """What one column adds to the log density at the mean."""
    return math.log(factor / sqrt(2 * M_PI))


cdef void score_tile_with_gaps(const Gaussians* g, Py_ssize_t c, double offset) noexcept nogil:
    """For diagonal components. Each cell that is present brings its own `log_peak`."""
    cdef Py_ssize_t i, at
    cdef double* scores = g.scores + c * SPAN
    cdef double factor, peak
    cdef Pack x, z
    for at from 0 <= at < g.span by WIDTH:
        store_pack(scores + at, splat(offset))
    for i in range(g.d):
        factor = g.factors[c * g.d + i]
        peak = log_peak(factor)
        for at from 0 <= at < g.span by WIDTH:
            x = load_pack(g.x + i * SPAN + at)
            z = (x - g.means[c * g.d + i]) * factor
            add_pack(scores + at, only(is_equal(x, x), peak - 0.5 * z * z))


cdef void sum_tile_with_gaps(const Gaussians* g, Py_ssize_t c, double* seen) noexcept nogil:
    """For diagonal components. `seen` takes the weight of each column's cells."""
    cdef Py_ssize_t i, at
    cdef const double* shares = g.scores + c * SPAN
    cdef double* sums = g.sums + c * sums_size(g)
    cdef Pack x, share, deviation, weight, first, second
    sums[0] += weighted_total(shares, NULL, g.span)
    for i in range(g.d):
        weight = first = second = splat(0)
        for at from 0 <= at < g.span by WIDTH:
            x = load_pack(g.x + i * SPAN + at)
            share = only(is_equal(x, x), load_pack(shares + at))
            deviation = only(is_equal(x, x), x - g.means[c * g.d + i])
            weight += share
            first += share * deviation
            second += share * deviation * deviation
        seen[i] += lane_sum(weight)
        add_pack(sums + WIDTH * (1 + i), first)
        add_pack(sums + WIDTH * (1 + g.padded + i), second)


cdef double gathered_moments(
    const Gaussians* g, Py_ssize_t c, double* firsts, double* seconds
) noexcept nogil:
    """A component's sums, with only the lower triangle of a matrix. Return its weight."""
    cdef const double* sums = g.sums + c * sums_size(g)
    cdef const double* products = sums + WIDTH * (1 + g.padded)
    cdef Py_ssize_t i, j
    for i in range(g.d):
        firsts[i] = lane_sum(load_pack(sums + WIDTH * (1 + i)))
        if g.diagonal:
            seconds[i] = lane_sum(load_pack(products + WIDTH * i))
        for j in range(0 if g.diagonal else i + 1):
            seconds[i * g.d + j] = lane_sum(load_pack(products + WIDTH * (i * g.padded + j)))
    return sums[0]


cdef Scores scores_in(double[:, :] table, Py_ssize_t k, Py_ssize_t n) except *:
    if table is None or table.shape[0] != k or table.shape[1] != n:
        raise ValueError("the table does not match the components and the rows")
    cdef double* first = NULL
    if k * n:
        first = &table[0, 0]
    return Scores(first, table.strides[0] // 8, table.strides[1] // 8)


cdef void write_tile(
    const Gaussians* g, Scores table, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    cdef double* first = table.first + start * table.row_step
    cdef Py_ssize_t c
    for c in range(g.k):
        copy_values(g.scores + c * SPAN, 1, first + c * table.component_step, table.row_step, n)


cdef void read_shares(
    const Gaussians* g, Scores table, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    cdef const double* first = table.first + start * table.row_step
    cdef Py_ssize_t c
    for c in range(g.k):
        copy_values(first + c * table.component_step, table.row_step, g.scores + c * SPAN, 1, n)
        memset(g.scores + c * SPAN + n, 0, 8 * (SPAN - n))


cdef double share_tile(
    const Gaussians* g, const Strided* weights, Py_ssize_t start, Py_ssize_t n, double* w
) noexcept nogil:
    """Turn the tile's scores into weighted responsibilities, and return its log-likelihood."""
    cdef Py_ssize_t i
    if weights.data == NULL:
        for i in range(n):
            w[i] = 1
    else:
        memmove(w, load_rows(weights, start, n, w), 8 * n)
    memset(w + n, 0, 8 * (SPAN - n))
    share_out(g.scores, g.k, g.span, w, w + SPAN)
    return tile_loglik(w + SPAN, w, g.span, weights.data == NULL and g.k < 30_000 and n == g.span)


def gaussian_pass(
    cnp.ndarray values not None, cnp.ndarray weights, const double[:, ::1] means not None,
    cnp.ndarray factors not None, const double[::1] offsets not None, Stage stage,
    double[:, :] table,
):
    """The log-likelihood, and each component's weight and moments about its mean (the lower
    triangle counts). None if a value is not finite. The table is components x rows.
    """
    cdef Strided view = strided(values, 2)
    cdef Strided weighing = checked_weights(weights, view.rows)
    cdef Gaussians g
    cdef Scores shares
    g.k, g.d, g.diagonal = means.shape[0], means.shape[1], cnp.PyArray_NDIM(factors) == 2
    factors = np.ascontiguousarray(factors, np.float64)
    if (not g.k * g.d or view.columns != g.d or offsets.shape[0] != g.k
            or list(np.shape(factors)) != [g.k] + [g.d] * (2 - g.diagonal)):
        raise ValueError("the components do not match the rows")
    if stage != FUSED:
        shares = scores_in(table, g.k, view.rows)
    g.padded, g.means, g.factors = in_fours(g.d), &means[0, 0], doubles(factors)
    cdef cnp.ndarray scratch = np.zeros(tiles_size(&g) + 8)
    cdef cnp.ndarray sums = new_table(g.k, sums_size(&g) if stage != SCORES else 0)
    cdef double* w = lay_out_tiles(&g, aligned(doubles(scratch)))
    cdef Py_ssize_t c, n, start = 0
    cdef double loglik = 0
    cdef bint finite = True
    g.sums = doubles(sums)
    with nogil:
        while finite and start < view.rows:
            n = read_columns(&g, &view, start)
            finite = all_inside(g.x, g.d * SPAN, Support(-DBL_MAX, DBL_MAX, False))
            if stage == WEIGHED:
                read_shares(&g, shares, start, n)
            else:
                for c in range(g.k):
                    score_tile(&g, c, offsets[c])
            if stage == SCORES:
                write_tile(&g, shares, start, n)
            elif stage == FUSED:
                loglik += share_tile(&g, &weighing, start, n, w)
            for c in range(g.k if stage != SCORES else 0):
                sum_tile(&g, c)
            start += n
    if not (finite and isfinite(loglik)):
        return None
    if stage == SCORES:
        return ()
    cdef Py_ssize_t root_size = g.d if g.diagonal else g.d * g.d
    cdef cnp.ndarray firsts = new_table(g.k, g.d), seconds = np.zeros(np.shape(factors))
    totals = [
        gathered_moments(&g, c, doubles(firsts) + c * g.d, doubles(seconds) + c * root_size)
        for c in range(g.k)
    ]
    return loglik, np.array(totals), firsts, seconds
