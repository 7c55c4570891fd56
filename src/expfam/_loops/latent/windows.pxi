# Forward and backward passes over several windows of a chain at once, one in each lane of a pack.
#
# A window is (begin, first, last, end). Only the rows first:last count: the margins around them
# let the chain forget how the window began and ended. One with no first margin starts a sequence.

cdef enum:
    STRIDE = 32  # steps that stay in the cache together


cdef struct Windows:
    Py_ssize_t k, rows
    const double* forward   # the transitions, k x padded
    const double* backward  # transposed
    const double* log_initial
    const double* scores    # k x rows
    double* shares          # k x rows, and a column for those that do not count
    # The rest hold a pack for each of `padded` states.
    double* filtered        # at each step, after one of zeros
    double* emitted         # at each step, over its likelihood given the steps before
    double* message
    double* products        # for each state


cdef inline void propagate_lanes(
    const double* matrix, const double* vector, Py_ssize_t k, Py_ssize_t padded, double* out
) noexcept nogil:
    cdef Py_ssize_t i, j, p
    cdef Pack[4] total
    cdef Pack value
    for j from 0 <= j < padded by 4:
        for p in range(4):
            total[p] = splat(0)
        for i in range(k):
            value = held(load_pack(vector + i * WIDTH))
            for p in range(min(4, k)):
                total[p] += matrix[i * padded + j + p] * value
        for p in range(4):
            store_pack(out + (j + p) * WIDTH, total[p])


cdef inline void emit_stride(
    const Windows* w, Py_ssize_t k, const int64_t* bounds, Pack first, Py_ssize_t start,
    double* tops,
) noexcept nogil:
    """Each step's likelihoods over their greatest, whose logarithm goes to `tops`."""
    cdef Py_ssize_t t, j, own, rows = w.rows, step = in_fours(k) * WIDTH
    cdef const double* scores = w.scores
    cdef double* out = w.emitted + start * step
    cdef int32_t[WIDTH] places
    cdef double[WIDTH] lengths
    cdef Pack top, score
    cdef Bits inside
    for own in range(WIDTH):
        lengths[own] = bounds[4 * own + 3] - bounds[4 * own] - start
    for t in range(STRIDE):
        top, inside = splat(-DBL_MAX), is_below(splat(t), load_pack(lengths))
        for own in range(WIDTH):
            places[own] = min(bounds[4 * own] + start + t, bounds[4 * own + 3] - 1)
        for j in range(k):
            prefetch(scores + j * rows + places[t % WIDTH], 8 * STRIDE)
            prefetch(w.shares + j * rows + places[t % WIDTH], 0)
            score = only(inside, load_at(scores + j * rows, places))
            if start + t == 0:
                score += only(is_equal(first, splat(0)), splat(w.log_initial[j]))
            store_pack(out + t * step + j * WIDTH, score)
            top = greatest_of(score, top)
        store_pack(tops + t * WIDTH, top)
    for j in range(k):
        exp_shares(out + j * WIDTH, step, tops, STRIDE)


cdef inline Bits counted_at(const Pack* counted, Py_ssize_t t) noexcept nogil:
    return is_at_most(counted[0], splat(t)) & is_below(splat(t), counted[1])


cdef inline bint filter_lanes(
    const Windows* w, Py_ssize_t k, const int64_t* bounds, const Pack* counted, Py_ssize_t steps,
    Pack* loglik,
) noexcept nogil:
    """False where a state is so nearly unreachable that it needs logarithms."""
    cdef Py_ssize_t t, j, padded = in_fours(k), step = padded * WIDTH
    cdef double[STRIDE * WIDTH] tops
    cdef double* predicted = w.message
    cdef double* filtered
    cdef double* emitted
    cdef Pack joint, total, least, scale = splat(1), product = splat(1), logs = splat(0)
    cdef Bits counts
    for j in range(k):
        store_pack(predicted + j * WIDTH, splat(1))
    for t in range(steps):
        if t % STRIDE == 0:
            emit_stride(w, k, bounds, counted[0], t, tops)
        filtered, emitted, total = w.filtered + (t + 1) * step, w.emitted + t * step, splat(0)
        for j from 0 <= j < k * WIDTH by WIDTH:
            joint = load_pack(predicted + j) * scale * load_pack(emitted + j)
            store_pack(filtered + j, joint)
            total += joint
        propagate_lanes(w.forward, filtered, k, padded, predicted)
        scale, least = splat(1) / total, total
        for j from 0 <= j < k * WIDTH by WIDTH:
            store_pack(filtered + j, load_pack(filtered + j) * scale)
            store_pack(emitted + j, load_pack(emitted + j) * scale)
            least = least_of(load_pack(predicted + j), least)
        if any_lane(~is_at_most(splat(FAINT), least)):
            return False
        counts = counted_at(counted, t)
        logs += only(counts, load_pack(&tops[t % STRIDE * WIDTH]))
        product *= choose(counts, total, splat(1))
        if any_lane(is_below(product, splat(1e-200))):
            logs, product = logs + pack_log(product), splat(1)
    loglik[0] = logs + pack_log(product)
    return True


cdef inline void smooth_stride(
    const Windows* w, Py_ssize_t k, const int64_t* bounds, const Pack* counted, Pack weights,
    Py_ssize_t start, double* seams,
) noexcept nogil:
    cdef Py_ssize_t t, i, j, own, side, padded = in_fours(k), rows = w.rows
    cdef Py_ssize_t step = padded * WIDTH
    cdef double* message = w.message
    cdef double* arrivals = message + step
    cdef double* shares = w.shares
    cdef double* filtered
    cdef double* emitted
    cdef int32_t[WIDTH] places
    cdef Pack back, smoothed, weight
    cdef Bits counts, meets
    for t in range(start + STRIDE - 1, start - 1, -1):
        filtered, emitted = w.filtered + (t + 1) * step, w.emitted + t * step
        counts = counted_at(counted, t)
        weight = only(counts, weights)
        for side in range(2):
            meets = is_equal(counted[side], splat(t + 1))
            for j from 0 <= j < (k * WIDTH if any_lane(meets) else 0) by WIDTH:
                back = only(meets, load_pack(filtered + j))
                add_pack(seams + 2 * side * step + j, back)
                add_pack(seams + (2 * side + 1) * step + j, back * load_pack(message + j))
        for own in range(WIDTH):
            places[own] = bounds[4 * own] + t if bits_lane(counts, own) else rows
        for j in range(k):
            back = load_pack(message + j * WIDTH)
            smoothed = back * load_pack(filtered + j * WIDTH) * weights
            for own in range(WIDTH):
                shares[j * (rows + 1) + places[own]] = lane(smoothed, own)
            back *= load_pack(emitted + j * WIDTH)
            store_pack(arrivals + j * WIDTH, back)
            store_pack(emitted + j * WIDTH, back * weight)
        propagate_lanes(w.backward, arrivals, k, padded, message)
    for i from 0 <= i < k by 2:
        for j from 0 <= j < k by 4:
            add_block(w.filtered + start * step + i * WIDTH, w.emitted + start * step + j * WIDTH,
                      WIDTH, step, STRIDE, w.products + (i * padded + j) * WIDTH, padded)


cdef inline double smooth_group(
    const Windows* w, Py_ssize_t k, const int64_t* windows, const double* weights, Py_ssize_t n,
    double* seams,
) noexcept nogil:
    """The weighted log-likelihood of n windows, or NaN."""
    cdef int64_t[4 * WIDTH] bounds
    cdef double[3 * WIDTH] lanes
    cdef Pack[2] counted
    cdef Pack logliks
    cdef Py_ssize_t j, own, start, steps = 0
    for own in range(WIDTH):
        # Spare lanes repeat the last window, with no rows that count.
        memcpy(&bounds[4 * own], windows + 4 * min(own, n - 1), 32)
        for j in range(2):
            lanes[j * WIDTH + own] = bounds[4 * own + 1 + j * (own < n)] - bounds[4 * own]
        lanes[2 * WIDTH + own] = weights[min(own, n - 1)]
        steps = max(steps, bounds[4 * own + 3] - bounds[4 * own])
    steps = (steps + STRIDE - 1) // STRIDE * STRIDE
    counted[0], counted[1] = load_pack(&lanes[0]), load_pack(&lanes[WIDTH])
    cdef Pack weight = load_pack(&lanes[2 * WIDTH])
    if not filter_lanes(w, k, bounds, counted, steps, &logliks):
        return NAN
    for j in range(k):
        store_pack(w.message + j * WIDTH, splat(1))
    for start from steps - STRIDE >= start >= 0 by STRIDE:
        smooth_stride(w, k, bounds, counted, weight, start, seams)
    return lane_sum(weight * logliks)


def smooth_windows(
    const double[:, ::1] scores not None, const int64_t[:, ::1] windows not None,
    const double[::1] weights not None, initial, transition, lend,
):
    """The weighted log-likelihood, smoothed probabilities (states x rows) and expected transitions
    of the rows that count; and each window's filtered and smoothed probabilities at the rows
    first - 1 and last - 1. None if the chain needs logarithms.

    Like lengths should be neighbours. `lend(size)` gives the memory, in which the result lies.
    What the padding holds there reaches only the padding of the products.
    """
    cdef Windows w
    w.k, w.rows = scores.shape[0], scores.shape[1]
    cdef Py_ssize_t k = w.k, padded = in_fours(k), count = windows.shape[0], step = padded * WIDTH
    spans = np.diff(windows, prepend=0, append=w.rows)
    if (not k * count or windows.shape[1] != 4 or weights.shape[0] != count or spans.min() < 0
            or spans[:, 2].min() < 1 or np.shape(transition) != (k, k) or w.rows >= INT32_MAX):
        raise ValueError("the windows, their weights or the chain do not match the scores")
    cdef Py_ssize_t n, group, steps = spans[:, 1:4].sum(axis=1).max() + STRIDE
    cdef Py_ssize_t size = k * (w.rows + 1)
    cdef double[::1] scratch = lend(size + (2 * steps + 3) * step + 8)
    if scratch.shape[0] < size + (2 * steps + 3) * step + 8:
        raise ValueError("a kernel was lent too little memory")
    chain, products = np.zeros((2 * k + 1, padded)), np.zeros((padded, padded, WIDTH))
    chain[:-1, :k] = np.vstack([transition, np.transpose(transition)])
    with np.errstate(divide="ignore"):
        chain[-1, :k] = np.log(initial)
    seams = np.zeros((packs_in(count), 4, padded, WIDTH))
    w.scores, w.shares, w.products = &scores[0, 0], &scratch[0], doubles(products)
    w.forward = doubles(chain)
    w.backward, w.log_initial = w.forward + k * padded, w.forward + 2 * k * padded
    w.message = aligned(w.shares + size)
    w.emitted, w.filtered = w.message + 2 * step, w.message + (2 + steps) * step
    cdef double* seam = doubles(seams)
    cdef const int64_t* own
    cdef double loglik = 0
    with nogil:
        memset(w.filtered, 0, 8 * step)
        for group from 0 <= group < count by WIDTH:
            own, n = &windows[group, 0], min(<Py_ssize_t>WIDTH, count - group)
            # A constant size lets the compiler unroll the loops.
            loglik += (smooth_group(&w, 2, own, &weights[group], n, seam) if k == 2
                       else smooth_group(&w, 3, own, &weights[group], n, seam) if k == 3
                       else smooth_group(&w, 4, own, &weights[group], n, seam) if k == 4
                       else smooth_group(&w, 8, own, &weights[group], n, seam) if k == 8
                       else smooth_group(&w, k, own, &weights[group], n, seam))
            seam += 4 * step
            if isnan(loglik):
                break
    if not isfinite(loglik):
        return None
    shares = np.asarray(scratch[:size]).reshape(k, -1)[:, :-1]
    seams = np.moveaxis(seams, -1, 1).reshape(-1, 2, 2, padded)[:count, ..., :k]
    return loglik, shares, products[:k, :k].sum(axis=2) * transition, seams
