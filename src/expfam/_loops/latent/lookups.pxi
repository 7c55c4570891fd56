# The E-step of columns of labels and of counts. A row names some lines of a table, and its scores
# are their sum. Each lane of a pack is a component, so many labels cost no more than few.

cdef enum:
    BAND = 48  # columns whose lines stay in the first cache while a tile of rows goes by


cdef struct Lookups:
    Py_ssize_t k, width     # the components, and those padded to fours
    Py_ssize_t n_lookups    # lines that a row names
    Py_ssize_t n_counts     # columns of counts, each of which multiplies a line of its own
    Py_ssize_t blank_line   # that of a missing value. Those of the counts follow it.
    double* logs            # lines x width
    double* sums            # the same
    double* tile            # SPAN x width: the rows' scores, or their shares


cdef inline void visit_lines(
    const Lookups* t, const int32_t* starts, Py_ssize_t n, double* row, Py_ssize_t at,
    Py_ssize_t n_packs, bint is_scoring,
) noexcept nogil:
    """Add n lines of `logs` to some packs of a row; or else add those to the lines of `sums`."""
    cdef Pack[4] own
    cdef double* table = (t.logs if is_scoring else t.sums) + at
    cdef double* line
    cdef Py_ssize_t j, p
    for p in range(n_packs):
        own[p] = load_pack(row + at + p * WIDTH)
    for j in range(n):
        line = table + starts[j]
        for p in range(n_packs):
            if is_scoring:
                own[p] += load_pack(line + p * WIDTH)
            else:
                add_pack(line + p * WIDTH, own[p])
    for p in range(n_packs if is_scoring else 0):
        store_pack(row + at + p * WIDTH, own[p])


cdef inline void visit_labels(
    const Lookups* t, const Strided* view, Py_ssize_t start, Py_ssize_t n, bint is_scoring
) noexcept nogil:
    cdef int32_t[BAND] starts
    cdef Py_ssize_t i, j, at, left, first, size
    cdef uint32_t last = t.blank_line, width = t.width
    cdef const char* given
    cdef double* row
    for first from 0 <= first < t.n_lookups by BAND:
        size = min(<Py_ssize_t>BAND, t.n_lookups - first)
        for i in range(n):
            given, row = view.data + (start + i) * view.row_step, t.tile + i * t.width
            if view.itemsize == 2:
                for j in range(size):
                    starts[j] = min(<uint32_t>(<const uint16_t*>given)[first + j], last) * width
            else:
                for j in range(size):
                    starts[j] = min((<const uint32_t*>given)[first + j], last) * width
            for at from 0 <= at < t.k by 4 * WIDTH:
                # A constant number of packs stays in registers.
                left = packs_in(t.k - at)
                if left == 1:
                    visit_lines(t, starts, size, row, at, 1, is_scoring)
                elif left == 2:
                    visit_lines(t, starts, size, row, at, 2, is_scoring)
                elif left == 3:
                    visit_lines(t, starts, size, row, at, 3, is_scoring)
                else:
                    visit_lines(t, starts, size, row, at, 4, is_scoring)


cdef void score_lookups(
    const Lookups* t, const Strided* lines, const double* counts, Py_ssize_t start, Py_ssize_t n,
    double* scores,
) noexcept nogil:
    """Add to a tile of scores those of n rows."""
    cdef Py_ssize_t i, j, at
    cdef const double* log_rates = t.logs + (t.blank_line + 1) * t.width
    cdef Pack count, total
    memset(t.tile, 0, 8 * n * t.width)
    for i in range(n if t.n_counts else 0):
        for at from 0 <= at < t.k by WIDTH:
            total = splat(0)
            for j in range(t.n_counts):
                # A count of 0 is possible at a rate of 0.
                count = splat(counts[(start + i) * t.n_counts + j])
                total += only(is_below(splat(0), count),
                              count * load_pack(log_rates + j * t.width + at))
            store_pack(t.tile + i * t.width + at, total)
    visit_labels(t, lines, start, n, True)
    for j in range(t.k):
        for i in range(n):
            scores[j * SPAN + i] += t.tile[i * t.width + j]


cdef void sum_lookups(
    const Lookups* t, const Strided* lines, const double* counts, Py_ssize_t start, Py_ssize_t n,
    const double* shares,
) noexcept nogil:
    """Add each of n rows' shares to the lines that it names."""
    cdef Py_ssize_t i, j
    cdef double* counted = t.sums + (t.blank_line + 1) * t.width
    memset(t.tile, 0, 8 * n * t.width)
    for j in range(t.k):
        copy_values(shares + j * SPAN, 1, t.tile + j, t.width, n)
    visit_labels(t, lines, start, n, False)
    for i in range(n):
        for j in range(t.n_counts):
            add_multiple(counted + j * t.width, counts[(start + i) * t.n_counts + j],
                         t.tile + i * t.width, t.width)
