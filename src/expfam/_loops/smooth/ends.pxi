# The ends of rows that are partly known.

def upper_ends(const double[::1] x not None, cnp.ndarray event not None):
    """x where the event is 1, infinity where it is 0, and NaN where it is anything else."""
    cdef Strided flags = checked_weights(event, x.shape[0])
    out = np.empty(x.shape[0] + WIDTH)
    cdef double* upper = doubles(out)
    cdef double[TILE] buffer
    cdef const double* flag
    cdef Pack flags_here
    cdef Py_ssize_t i, start, size
    with nogil:
        for start from 0 <= start < x.shape[0] by TILE:
            size = min(<Py_ssize_t>TILE, x.shape[0] - start)
            flag = load_rows(&flags, start, size, &buffer[0])
            for i from 0 <= i < size by WIDTH:
                flags_here = load_upto(flag + i, size - i)
                store_pack(upper + start + i, choose(
                    is_equal(flags_here, splat(1)), load_upto(&x[start + i], size - i),
                    choose(is_equal(flags_here, splat(0)), splat(INFINITY), splat(NAN))))
    return out[:x.shape[0]]


cdef double typical_value(double low, double high, Support support) noexcept nogil:
    if not low < high or (low == -INFINITY and high == INFINITY):
        return low if low == high else NAN
    cdef double least = greater(math.floor(low) + 1 if support.whole else low, support.low)
    cdef double greatest = lesser(math.floor(high) if support.whole else high, support.high)
    if least > greatest or low >= support.high:
        # No value will do. Whichever end shows that, the caller finds it outside the support.
        return high if low < support.high or high < INFINITY else greater(low, support.high + 1)
    if high == INFINITY:
        return least if low >= support.low else lesser(least + 1, greatest)
    if low == -INFINITY:
        return greatest
    return math.floor(least / 2 + greatest / 2) if support.whole else least / 2 + greatest / 2


def typical_values(
    const double[::1] low not None, const double[::1] high not None, tuple bounds not None
):
    """For each row, a value in (low, high] and in the support; NaN if the row says nothing."""
    if high.shape[0] != low.shape[0]:
        raise ValueError("a kernel needs both ends of each row")
    cdef Support support
    support.low, support.high, support.whole = bounds
    cdef Py_ssize_t i, j, n = low.shape[0]
    out = np.empty(n + WIDTH)
    cdef double* typical = doubles(out)
    cdef Pack x, upper
    cdef Bits is_plain
    with nogil:
        for i from 0 <= i < n by WIDTH:
            # A value that is exact, or censored on the right, is mostly typical of itself.
            x, upper = load_upto(&low[i], n - i), load_upto(&high[i], n - i)
            is_plain = ((is_equal(x, upper) | is_equal(upper, splat(INFINITY)))
                        & is_at_most(splat(support.low), x) & is_below(x, splat(support.high)))
            store_pack(typical + i, x)
            if support.whole or any_lane(~is_plain):
                for j in range(i, min(i + WIDTH, n)):
                    typical[j] = typical_value(low[j], high[j], support)
    return out[:n]
