# Resamples of rows, and the distances between a sample and a model.

def random_places(uint64_t[:, ::1] seeds not None, Py_ssize_t n, Py_ssize_t count):
    """`count` whole numbers below n, each as likely as any other to within n / 2^52."""
    check_streams(seeds, 1)
    if not (0 < n <= INT32_MAX and count >= 0):
        raise ValueError("a resample needs from 1 to 2^31 rows")
    out = np.empty(count + WIDTH, np.int64)
    cdef int64_t* places = <int64_t*>cnp.PyArray_DATA(out)
    cdef Random random = resumed(&seeds[0, 0])
    cdef Pack rounded
    cdef Py_ssize_t i
    with nogil:
        for i from 0 <= i < count by WIDTH:
            rounded = least_of(random_uniform(&random) * <double>n - 0.5, splat(n - 1)) + ROUNDER
            store_pack(places + i, from_bits(bits_of(rounded) - bits_of(splat(ROUNDER))))
        suspend(random, &seeds[0, 0])
    return out[:count]


def edf_distances(
    const double[:, ::1] lower not None, const double[:, ::1] upper not None,
    const double[:, ::1] before, const double[:, ::1] levels not None,
):
    """Kolmogorov's distance, and the integrals of Anderson-Darling and Cramér-von Mises.

    Each row is a sorted sample, with the model's `lower` and `upper` tails at its values, and where
    the model has atoms, the lower tail `before` them. `levels` has the sample's own distribution
    function at each value, in a row for each sample or in one for all. If that ends below 1, as
    after censoring, the integrals end at the last value.
    """
    cdef Py_ssize_t s, i, n_samples = lower.shape[0], n = lower.shape[1]
    before = lower if before is None else before
    if not (n and (upper.shape[0], upper.shape[1]) == (before.shape[0], before.shape[1])
            == (n_samples, n) and levels.shape[1] == n and levels.shape[0] in (1, n_samples)):
        raise ValueError("a kernel needs the tails and the level of each value")
    out = np.empty((3, n_samples))
    cdef double[:, ::1] distances = out
    cdef const double* level
    cdef Pack largest, squares, weighted, start, stop, rest, height, width
    cdef Bits is_step
    cdef double first, last, final_level
    with nogil:
        for s in range(n_samples):
            level = &levels[s if levels.shape[0] > 1 else 0, 0]
            largest = squares = weighted = splat(0)
            # Between one value and the next the level is constant, so each integral has a formula.
            for i from 0 <= i < n - 1 by WIDTH:
                start = load_upto(&lower[s, i], n - 1 - i)
                stop = load_upto(&before[s, i + 1], n - 1 - i)
                rest = load_upto(&upper[s, i + 1], n - 1 - i) + (
                    load_upto(&lower[s, i + 1], n - 1 - i) - stop)
                height, width = load_upto(level + i, n - 1 - i), stop - start
                is_step = is_at_most(start, stop) & is_below(lane_numbers(), splat(n - 1 - i))
                largest = greatest_of(
                    only(is_step, greatest_of(height - start, stop - height)), largest)
                squares += only(is_step, width * (
                    (start - height) * (stop - height) + width * width * (1. / 3)))
                weighted += only(is_step, (
                    height * height * log_quotient(stop, start) - width
                    + (1.0 - height) * (1.0 - height)
                    * log_quotient(load_upto(&upper[s, i], n - 1 - i), rest)))
            first, last, final_level = before[s, 0], upper[s, n - 1], level[n - 1]
            distances[0, s] = greater(first, final_level - lower[s, n - 1])
            for i in range(WIDTH):
                distances[0, s] = greater(lane(largest, i), distances[0, s])
            distances[1, s] = lane_sum(weighted) - first - math.log(
                upper[s, 0] + (lower[s, 0] - first))
            distances[2, s] = lane_sum(squares) + first * first * first / 3
            if final_level >= 1:
                distances[1, s] -= math.log(lower[s, n - 1]) + last
                distances[2, s] += last * last * last / 3
    return out


cdef inline Pack log_quotient(Pack a, Pack b) noexcept nogil:
    """log(a / b) for a >= b >= 0, and 0 where they are equal."""
    cdef Pack log = choose(is_equal(b, splat(0)), splat(INFINITY),
                           pack_log_ratio(a, b, (a - b) / b).log)
    return only(is_below(b, a), log)
