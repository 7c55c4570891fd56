# log(sum(exp(x))) of each row, as top + log1p(rest), so that a dominant term costs no digits.

cdef enum:
    STACK = 64  # rows reduced side by side
    KEPT = 64   # columns of a stack that stay in the buffer between its two passes


cdef struct ExpSum:
    Pack top
    Pack below  # the sum of exp(x - top) over the values below the top
    Pack ties   # how many equal it


cdef inline void add_exps(ExpSum* totals, const Pack* x, int n) noexcept nogil:
    """One pack to each of n sums."""
    cdef Pack[CHAINS] shares
    cdef Bits tied
    cdef int p
    for p in range(n):
        shares[p] = x[p] - totals[p].top
    exp_packs(shares, n, -708)
    for p in range(n):
        tied = is_equal(x[p], totals[p].top)
        totals[p].below += only(~tied, shares[p])
        totals[p].ties += only(tied, splat(1))


cdef inline void add_exp(ExpSum* total, Pack x) noexcept nogil:
    add_exps(total, &x, 1)


cdef inline Pack finished(ExpSum total) noexcept nogil:
    # A NaN in the row has reached `below`, whatever the top is.
    cdef Pack rest = greatest_of(total.below + (total.ties - 1.0), splat(0))
    return total.top + choose(is_equal(total.below, total.below), pack_log1p(rest), total.below)


cdef void reduce_stack(
    const Strided* view, Py_ssize_t start, Py_ssize_t n, double* out
) noexcept nogil:
    """Short rows: transpose a few, and let each lane of a pack hold one row."""
    cdef double[KEPT * STACK] buffer
    cdef ExpSum[STACK] totals
    cdef const double* kept[KEPT]
    cdef const double* x
    cdef Pack[CHAINS] packs
    cdef Py_ssize_t i, j, p, offset = start * view.row_step, whole = n // WIDTH // CHAINS * CHAINS
    cdef const char* upcoming = view.data + offset + n * view.row_step
    for i in range(packs_in(n)):
        totals[i] = ExpSum(splat(-INFINITY), splat(0), splat(0))
    for j in range(view.columns):
        x = kept[j % KEPT] = load(
            view, offset + j * view.column_step, view.row_step, n, &buffer[j % KEPT * STACK]
        )
        for i in range(packs_in(n)):
            totals[i].top = greatest_of(load_upto(x + i * WIDTH, n - i * WIDTH), totals[i].top)
    for j in range(view.columns):
        if view.columns <= KEPT:
            x = kept[j]
        else:
            x = load(view, offset + j * view.column_step, view.row_step, n, &buffer[0])
        for i from 0 <= i < whole by CHAINS:
            for p in range(CHAINS):
                packs[p] = load_pack(x + (i + p) * WIDTH)
                if p * WIDTH % 8 == 0:
                    prefetch(upcoming, (j * n + (i + p) * WIDTH) * view.itemsize)
            add_exps(&totals[i], packs, CHAINS)
        for i in range(whole, packs_in(n)):
            add_exp(&totals[i], load_upto(x + i * WIDTH, n - i * WIDTH))
    for i in range(packs_in(n)):
        store_pack(&buffer[i * WIDTH], finished(totals[i]))
    memcpy(out, buffer, n * sizeof(double))


cdef double reduce_row(const Strided* view, Py_ssize_t row) noexcept nogil:
    cdef double[TILE] buffer
    cdef const double* x
    cdef Span span = Span(0, 0, 0, INFINITY, -INFINITY)
    cdef Py_ssize_t i, k, n, offset = row * view.row_step
    cdef Py_ssize_t tiles = (view.columns + TILE - 1) // TILE, step = view.column_step
    cdef double below = 0, ties = 0
    cdef ExpSum whole, rest
    for k in range(tiles):
        n = min(<Py_ssize_t>TILE, view.columns - k * TILE)
        widen_span(load(view, offset + k * TILE * step, step, n, &buffer[0]), n, &span)
    for k in range(tiles):
        n = min(<Py_ssize_t>TILE, view.columns - k * TILE)
        x = load(view, offset + k * TILE * step, step, n, &buffer[0])
        whole = rest = ExpSum(splat(span.greatest), splat(0), splat(0))
        for i in range(n // WIDTH):
            add_exp(&whole, load_pack(x + i * WIDTH))
        for i in range(n - n % WIDTH, n):
            add_exp(&rest, splat(x[i]))
        below += lane_sum(whole.below) + lane(rest.below, 0)
        ties += lane_sum(whole.ties) + lane(rest.ties, 0)
    return lane(finished(ExpSum(splat(span.greatest), splat(below), splat(ties))), 0)


def logsumexp_rows(cnp.ndarray values not None, double[::1] out not None):
    """Write the log-sum-exp of each row of a matrix to `out`."""
    cdef Strided view = strided(values, 2)
    cdef Py_ssize_t i
    if out.shape[0] != view.rows:
        raise ValueError("a kernel needs one output for each row")
    cdef bint down_columns = view.rows >= 8 and abs(view.row_step) < abs(view.column_step)
    with nogil:
        if view.columns <= KEPT or down_columns:
            for i in range((view.rows + STACK - 1) // STACK):
                reduce_stack(
                    &view, i * STACK, min(<Py_ssize_t>STACK, view.rows - i * STACK), &out[i * STACK]
                )
        else:
            for i in range(view.rows):
                out[i] = reduce_row(&view, i)
