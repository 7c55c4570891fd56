# The E-step of Gaussian components, fused over tiles of rows that stay in the cache.
# A tile is stored by columns, so that each lane of a pack is a row.

cpdef enum Stage:
    FUSED    # responsibilities from the scores, and at once their sums
    SCORES   # only write the scores to the table
    WEIGHED  # only sum, with the responsibilities in the table


cdef struct Gaussians:
    Py_ssize_t k, d, padded
    bint diagonal
    const double* means
    const double* factors  # lower triangular whiteners, or the inverse of each deviation
    double* x              # d x SPAN
    double* centred        # padded x SPAN
    double* weighted       # padded x SPAN
    double* scores         # k x SPAN
    double* sums           # a pack for each of: the weight, d firsts, and the seconds


cdef inline Py_ssize_t in_fours(Py_ssize_t n) noexcept nogil:
    return (n + 3) // 4 * 4


cdef inline Py_ssize_t sums_size(const Gaussians* g) noexcept nogil:
    return WIDTH * (1 + g.padded + (g.padded if g.diagonal else g.padded * g.padded))


cdef void score_tile(const Gaussians* g, Py_ssize_t c, double offset) noexcept nogil:
    cdef Py_ssize_t i, j, p, at, d = g.d
    cdef const double* mean = g.means + c * d
    cdef const double* factor = g.factors + c * (d if g.diagonal else d * d)
    cdef const double* x = g.x
    cdef double* centred = g.centred
    cdef Pack[4] z, next_z, square
    cdef Pack deviation
    for at from 0 <= at < SPAN by 4 * WIDTH:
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


cdef void sum_tile(const Gaussians* g, Py_ssize_t c) noexcept nogil:
    cdef Py_ssize_t i, j, p, at, d = g.d, padded = g.padded
    cdef const double* shares = g.scores + c * SPAN
    cdef const double* x = g.x
    cdef double* centred = g.centred
    cdef double* weighted = g.weighted
    cdef double* sums = g.sums + c * sums_size(g)
    cdef double* seconds = sums + WIDTH * (1 + padded)
    cdef Pack[4] first, second
    cdef Pack deviation, product, mean
    sums[0] += weighted_total(shares, NULL, SPAN)
    for i in range(d):
        mean = splat(g.means[c * d + i])
        for p in range(4):
            first[p] = second[p] = splat(0)
        for at from 0 <= at < SPAN by 4 * WIDTH:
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
    for i in range(0, 0 if g.diagonal else d, 2):
        for j in range(0, i + 2, 4):
            add_block(weighted + i * SPAN, centred + j * SPAN, SPAN, WIDTH, SPAN // WIDTH,
                      seconds + WIDTH * (i * padded + j), padded)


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
    g.k, g.d, g.diagonal = means.shape[0], means.shape[1], cnp.PyArray_NDIM(factors) == 2
    factors = np.ascontiguousarray(factors, np.float64)
    if (not g.k * g.d or view.columns != g.d or offsets.shape[0] != g.k
            or list(np.shape(factors)) != [g.k] + [g.d] * (2 - g.diagonal)
            or (stage != FUSED and np.shape(table) != (g.k, view.rows))):
        raise ValueError("the components or the table do not match the rows")
    g.padded, g.means, g.factors = in_fours(g.d), &means[0, 0], doubles(factors)
    cdef cnp.ndarray scratch = np.zeros((3 * g.padded + g.k + 3) * SPAN + 8)
    cdef cnp.ndarray sums = new_table(g.k, sums_size(&g) if stage != SCORES else 0)
    g.x = aligned(doubles(scratch))
    g.centred, g.weighted = g.x + g.padded * SPAN, g.x + 2 * g.padded * SPAN
    g.scores, g.sums = g.x + 3 * g.padded * SPAN, doubles(sums)
    cdef double* w = g.scores + g.k * SPAN
    cdef const double* line
    cdef Py_ssize_t i, c, n, start = 0
    cdef double loglik = 0
    cdef bint finite = True, plain = weighing.data == NULL and g.k < 30_000
    with nogil:
        for i in range(SPAN):
            w[i] = 1
        while finite and start < view.rows:
            n = min(<Py_ssize_t>SPAN, view.rows - start)
            for i in range(g.d):
                line = load(&view, start * view.row_step + i * view.column_step, view.row_step, n,
                            g.x + i * SPAN)
                if line != g.x + i * SPAN:
                    memcpy(g.x + i * SPAN, line, 8 * n)
            for i in range(0, SPAN * g.d * view.itemsize, 64):
                prefetch(view.data, (start + SPAN) * view.row_step + i)
            finite = all_inside(g.x, g.d * SPAN, Support(-DBL_MAX, DBL_MAX, False))
            if stage == WEIGHED:
                for c in range(g.k):
                    copy_values(&table[c, start], table.strides[1] // 8, g.scores + c * SPAN, 1, n)
                    memset(g.scores + c * SPAN + n, 0, 8 * (SPAN - n))
            else:
                for c in range(g.k):
                    score_tile(&g, c, offsets[c])
            if stage == SCORES:
                for c in range(g.k):
                    copy_values(g.scores + c * SPAN, 1, &table[c, start], table.strides[1] // 8, n)
            elif stage == FUSED:
                if weighing.data != NULL:
                    memmove(w, load_rows(&weighing, start, n, w), 8 * n)
                memset(w + n, 0, 8 * (SPAN - n))
                share_out(g.scores, g.k, w, w + SPAN)
                loglik += tile_loglik(w + SPAN, w, plain and n == SPAN)
            for c in range(g.k if stage != SCORES else 0):
                sum_tile(&g, c)
            start += n
    if not (finite and isfinite(loglik)):
        return None
    if stage == SCORES:
        return ()
    totals = sums.reshape(g.k, -1, WIDTH).sum(axis=2)
    seconds = totals[:, 1 + g.padded:]
    if not g.diagonal:
        seconds = seconds.reshape(g.k, g.padded, g.padded)[:, :g.d]
    return loglik, totals[:, 0], totals[:, 1:1 + g.d], seconds[..., :g.d]
