# The least and the greatest value of each group.

cdef struct Span:
    double weight, missing, bad, least, greatest

cdef enum:
    SPAN_STEP = 5  # doubles in a Span


cdef void widen_span(const double* x, Py_ssize_t n, Span* span) noexcept nogil:
    cdef Pack[CHAINS] least, negated
    cdef Pack value
    cdef Py_ssize_t j, steps = n // CHAINS // WIDTH
    for j in range(CHAINS):
        least[j], negated[j] = splat(span.least), splat(-span.greatest)
    for _ in range(steps):
        for j in range(CHAINS):
            value = next_pack(&x, j)
            least[j] = least_of(value, least[j])
            negated[j] = least_of(-value, negated[j])
    span.least, span.greatest = chain_least(least), -chain_least(negated)
    for j in range(n - steps * CHAINS * WIDTH):
        span.least = lesser(x[j], span.least)
        span.greatest = greater(x[j], span.greatest)


cdef void add_spans(
    const Rows* rows, Py_ssize_t start, Py_ssize_t stop, Span* spans
) noexcept nogil:
    cdef Tile tile
    cdef Span* span
    cdef Py_ssize_t i
    while start < stop:
        read_tile(rows, start, stop, &tile)
        start += TILE
        screen_tile(&tile, rows.support, <double*>spans, SPAN_STEP)
        if tile.g == NULL:
            spans.weight += tile_weight(&tile)
            widen_span(tile.x, tile.size, spans)
            continue
        for i in range(tile.size):
            span = spans + tile.g[i]
            span.weight += 1 if tile.w == NULL else tile.w[i]
            span.least = lesser(span.least, tile.x[i])
            span.greatest = greater(span.greatest, tile.x[i])


def extremes(
    cnp.ndarray values not None, cnp.ndarray weights, cnp.ndarray codes, Py_ssize_t n_groups,
    tuple bounds not None,
):
    """Rows of weight, missing, bad, least and greatest, with a column for each group."""
    cdef Rows rows = rows_of(values, weights, codes, n_groups, bounds)
    cdef cnp.ndarray table = new_table(n_groups, SPAN_STEP)
    cdef Span* spans = <Span*>doubles(table)
    cdef Py_ssize_t g, length
    with nogil:
        for g in range(n_groups):
            spans[g].least, spans[g].greatest = INFINITY, -INFINITY
        if rows.codes != NULL:
            add_spans(&rows, 0, rows.values.rows, spans)
        else:
            length = rows.values.rows // n_groups
            for g in range(n_groups):
                add_spans(&rows, g * length, (g + 1) * length, spans + g)
    return table.T
