# Counting: small whole numbers, sums by group, and the order that sorts rows by group.

cdef enum:
    BINS = 2048
    # Neighbouring values count into different copies, so a repeated value waits for no store.
    COPIES = 4
    # Floats are binned and counted in short turns, so that memory is read during both.
    BINNED = 128


cdef bint bin_floats(const double* x, Py_ssize_t n, int64_t* bins) noexcept nogil:
    """Write each value's bin, BINS for a NaN. Fail on anything else."""
    cdef Bits are_whole = is_equal(splat(0), splat(0))
    cdef Pack value, rounded, greatest = splat(0)
    cdef Py_ssize_t i
    for i in range(packs_in(n)):
        prefetch(x + i * WIDTH, LOOK_AHEAD)
        value = load_upto(x + i * WIDTH, n - i * WIDTH)
        greatest = greatest_of(value, greatest)
        value = least_of(value, splat(BINS))
        rounded = greatest_of(value, splat(0)) + TWO_TO_52
        are_whole &= is_equal(rounded - TWO_TO_52, value)
        store_pack(bins + i * WIDTH, from_bits(bits_of(rounded) & MANTISSA_BITS))
    return not any_lane(~(are_whole & is_below(greatest, splat(BINS))))


cdef bint count_floats(const double* x, Py_ssize_t n, uint32_t* counts) noexcept nogil:
    cdef int64_t[BINNED] bins
    cdef Py_ssize_t start, i, j
    for start from 0 <= start <= n - BINNED by BINNED:
        if not bin_floats(x + start, BINNED, bins):
            return False
        for i in range(BINNED // COPIES):
            for j in range(COPIES):
                counts[bins[i * COPIES + j] * COPIES + j] += 1
    start = n - n % BINNED
    return bin_floats(x + start, n - start, bins) and count_tile(bins, n - start, BINS + 1, counts)


cdef inline bint count_tile(
    const int64_t* bins, Py_ssize_t n, uint64_t limit, uint32_t* counts
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef uint64_t bin
    for i in range(n // 8):
        prefetch(bins + i * 8, LOOK_AHEAD)
        for j in range(8):
            bin = bins[i * 8 + j]
            if bin >= limit:
                return False
            counts[bin * COPIES + j % COPIES] += 1
    for i in range(n - n % 8, n):
        bin = bins[i]
        if bin >= limit:
            return False
        counts[bin * COPIES] += 1
    return True


cdef inline bint weigh_one(uint64_t bin, double w, uint64_t limit, double* totals) noexcept nogil:
    """A missing value is counted, not weighed."""
    if bin < BINS:
        totals[bin * COPIES] += w
    elif bin < limit:
        totals[bin * COPIES] += 1.0 if w > 0 else 0.0
    else:
        return False
    return True


cdef inline bint weigh_tile(
    const int64_t* bins, const double* w, Py_ssize_t n, uint64_t limit, double* totals
) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n // 8):
        prefetch(bins + i * 8, LOOK_AHEAD)
        prefetch(w + i * 8, LOOK_AHEAD)
        for j in range(8):
            if not weigh_one(bins[i * 8 + j], w[i * 8 + j], limit, totals + j % COPIES):
                return False
    for i in range(n - n % 8, n):
        if not weigh_one(bins[i], w[i], limit, totals):
            return False
    return True


def count_small(cnp.ndarray values not None, cnp.ndarray weights):
    """The weight of each whole number from 0, and the count of NaNs. None if others occur."""
    cdef Strided view = strided(values, 1)
    cdef Strided weighing = checked_weights(weights, view.rows)
    if view.rows > INT32_MAX:
        raise ValueError("too many rows for one call")
    cdef cnp.ndarray table = np.zeros(BINS + 1)
    cdef cnp.ndarray scratch = np.zeros((BINS + 1) * COPIES, "u4" if weights is None else "f8")
    cdef double* out = doubles(table)
    cdef double* totals = doubles(scratch)
    cdef uint32_t* counts = <uint32_t*>totals
    cdef double[TILE] buffer
    cdef int64_t[TILE] bin_buffer
    cdef const int64_t* bins = bin_buffer
    cdef uint64_t limit = BINS + (view.kind == b"f")
    cdef Py_ssize_t i, n, top = 0, start = 0
    cdef bint small = True
    with nogil:
        while small and start < view.rows:
            n = min(<Py_ssize_t>TILE, view.rows - start)
            if view.kind == b"f" and weighing.data == NULL:
                small = count_floats(load_rows(&view, start, n, &buffer[0]), n, counts)
                start += n
                continue
            if view.kind == b"f":
                small = bin_floats(load_rows(&view, start, n, &buffer[0]), n, bin_buffer)
            else:
                bins = load_rows(&view, start, n, &bin_buffer[0])
            if small and weighing.data == NULL:
                small = count_tile(bins, n, limit, counts)
            elif small:
                small = weigh_tile(
                    bins, load_rows(&weighing, start, n, &buffer[0]), n, limit, totals
                )
            start += n
        for i in range((BINS + 1) * COPIES):
            out[i // COPIES] += counts[i] if weighing.data == NULL else totals[i]
        for i in range(BINS):
            if out[i] > 0:
                top = i + 1
    return (table[:top], out[BINS]) if small else None


def group_sums(
    const double[:, :] values not None, cnp.ndarray weights, cnp.ndarray codes, Py_ssize_t n_groups
):
    """The weighted sum of each group's rows. A weightless row adds nothing, whatever it holds."""
    cdef Py_ssize_t rows = values.shape[0], width = values.shape[1]
    cdef Strided weighing = checked_weights(weights, rows)
    cdef const int32_t* groups = checked_codes(codes, rows, n_groups)
    cdef cnp.ndarray table = new_table(n_groups, width)
    cdef double* totals = doubles(table)
    cdef double* total
    cdef double[TILE] buffer
    cdef const double* tile_weights = NULL
    cdef double w = 1
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(rows):
            if weighing.data != NULL:
                if i % TILE == 0:
                    tile_weights = load_rows(
                        &weighing, i, min(<Py_ssize_t>TILE, rows - i), &buffer[0]
                    )
                w = tile_weights[i % TILE]
            if w != 0:
                total = totals + width * (i // (rows // n_groups) if groups == NULL else groups[i])
                for j in range(width):
                    total[j] += w * values[i, j]
    return table


def group_order(cnp.ndarray codes not None, Py_ssize_t n_groups):
    """The stable order that sorts rows by their codes, and the edges of the groups in it."""
    cdef Py_ssize_t i, rows = cnp.PyArray_SIZE(codes)
    cdef const int32_t* groups = checked_codes(codes, rows, n_groups)
    order, edges = np.empty(rows, np.int64), np.zeros(n_groups + 2, np.int64)
    cdef int64_t[::1] places = order
    cdef int64_t[::1] cursors = edges
    with nogil:
        for i in range(rows):
            cursors[<Py_ssize_t>groups[i] + 2] += 1
        for i in range(n_groups):
            cursors[i + 2] += cursors[i + 1]
        for i in range(rows):
            places[cursors[groups[i] + 1]] = i
            cursors[groups[i] + 1] += 1
    return order, edges[:n_groups + 1]
