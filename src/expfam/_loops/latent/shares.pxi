# From the scores of some components to each one's share of a row, a tile of rows at a time.

cdef enum:
    SPAN = 128  # rows in a tile


cdef void exp_shares(double* x, Py_ssize_t step, const double* tops, Py_ssize_t n) noexcept nogil:
    """exp(x - top) for n packs, `step` apart. n is a multiple of CHAINS."""
    cdef Pack[CHAINS] shares
    cdef Py_ssize_t i, p
    for i from 0 <= i < n by CHAINS:
        for p in range(CHAINS):
            shares[p] = load_pack(x + (i + p) * step) - load_pack(tops + (i + p) * WIDTH)
        # Smaller shares would only slow the sums down, as subnormal numbers.
        exp_packs(shares, CHAINS, -437)
        for p in range(CHAINS):
            store_pack(x + (i + p) * step, shares[p])


cdef void share_out(
    double* scores, Py_ssize_t k, Py_ssize_t span, const double* w, double* tops
) noexcept nogil:
    """Turn the first `span` rows of a tile of scores into weighted responsibilities.

    `tops` takes each row's best score and, after those, its sum of exp(score - best).
    """
    cdef Pack[CHAINS] found
    cdef Py_ssize_t c, p, at
    for at from 0 <= at < span by CHAINS * WIDTH:
        for p in range(CHAINS):
            found[p] = splat(-DBL_MAX)
        for c in range(k):
            for p in range(CHAINS):
                found[p] = greatest_of(load_pack(scores + c * SPAN + at + p * WIDTH), found[p])
        for p in range(CHAINS):
            store_pack(tops + at + p * WIDTH, found[p])
    for c in range(k):
        exp_shares(scores + c * SPAN, WIDTH, tops, span // WIDTH)
    for at from 0 <= at < span by CHAINS * WIDTH:
        for p in range(CHAINS):
            found[p] = splat(0)
        for c in range(k):
            for p in range(CHAINS):
                found[p] += load_pack(scores + c * SPAN + at + p * WIDTH)
        for p in range(CHAINS):
            store_pack(tops + SPAN + at + p * WIDTH, found[p])
            found[p] = load_pack(w + at + p * WIDTH) / greatest_of(found[p], splat(1))
        for c in range(k):
            for p in range(CHAINS):
                store_pack(scores + c * SPAN + at + p * WIDTH,
                           load_pack(scores + c * SPAN + at + p * WIDTH) * found[p])


cdef inline Pack log_sum_of(const double* tops, Py_ssize_t at) noexcept nogil:
    cdef Pack total = load_pack(tops + SPAN + at)
    return choose(is_below(splat(0), total),
                  load_pack(tops + at) + pack_log(greatest_of(total, splat(1))), splat(-INFINITY))


cdef double tile_loglik(
    const double* tops, const double* w, Py_ssize_t span, bint plain
) noexcept nogil:
    """With no weights, one logarithm of a product serves a whole lane."""
    cdef Pack total = splat(0), product = splat(1), weight
    cdef Py_ssize_t at
    for at from 0 <= at < span by WIDTH:
        weight = load_pack(w + at)
        if plain:
            total += load_pack(tops + at)
            product *= load_pack(tops + SPAN + at)
        else:
            total += only(is_below(splat(0), weight), weight * log_sum_of(tops, at))
    if any_lane(~is_below(splat(0), product)):
        return -INFINITY
    return lane_sum(total + pack_log(product))


def responsibilities(double[:, ::1] scores not None):
    """Normalise each column of scores in place, and return its log-sum-exp."""
    cdef Py_ssize_t i, c, n, start = 0, k = scores.shape[0], length = scores.shape[1]
    cdef cnp.ndarray out = np.empty(length + SPAN), scratch = np.ones((k + 3) * SPAN)
    cdef double* totals = doubles(out)
    cdef double* ones = doubles(scratch)
    cdef double* tile = ones + 3 * SPAN
    with nogil:
        while start < length:
            n = min(<Py_ssize_t>SPAN, length - start)
            for c in range(k):
                memcpy(tile + c * SPAN, &scores[c, start], 8 * n)
            share_out(tile, k, SPAN, ones, ones + SPAN)
            for c in range(k):
                memcpy(&scores[c, start], tile + c * SPAN, 8 * n)
            for i from 0 <= i < n by WIDTH:
                store_pack(totals + start + i, log_sum_of(ones + SPAN, i))
            start += n
    return out[:length]
