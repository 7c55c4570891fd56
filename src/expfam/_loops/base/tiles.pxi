# One column of data as tiles that fit the cache, screened for missing and impossible values.

cdef enum:
    TILE = 1024

cdef enum:
    # The rows that every table of statistics starts with.
    WEIGHT, MISSING, BAD, TALLY_ROWS


cdef struct Support:
    double low, high  # both included, and finite
    bint whole


cdef struct Rows:
    Strided values, weights
    const int32_t* codes
    Py_ssize_t n_groups
    Support support


cdef struct Tile:
    Py_ssize_t size
    const double* x
    const double* w    # NULL without weights
    const int32_t* g   # NULL within one group
    double[TILE] x_buffer
    double[TILE] w_buffer
    int32_t[TILE] g_buffer


cdef Rows rows_of(
    cnp.ndarray values, cnp.ndarray weights, cnp.ndarray codes, Py_ssize_t n_groups, tuple bounds
) except *:
    cdef Rows rows
    rows.values = strided(values, 1)
    rows.weights = checked_weights(weights, rows.values.rows)
    rows.codes = checked_codes(codes, rows.values.rows, n_groups)
    rows.n_groups = n_groups
    rows.support.low, rows.support.high, rows.support.whole = bounds
    return rows


cdef Strided checked_weights(cnp.ndarray weights, Py_ssize_t rows) except *:
    cdef Strided view = strided(weights, 1)
    if weights is not None and view.rows != rows:
        raise ValueError("a kernel needs one weight for each row")
    return view


cdef inline void read_tile(
    const Rows* rows, Py_ssize_t start, Py_ssize_t stop, Tile* tile
) noexcept nogil:
    tile.size = min(<Py_ssize_t>TILE, stop - start)
    tile.x = load_rows(&rows.values, start, tile.size, &tile.x_buffer[0])
    tile.w = NULL
    tile.g = NULL
    if rows.codes != NULL:
        tile.g = rows.codes + start
    if rows.weights.data != NULL:
        tile.w = load_rows(&rows.weights, start, tile.size, &tile.w_buffer[0])


cdef inline Bits inside(Pack x, Support support) noexcept nogil:
    cdef Bits mask = is_at_most(splat(support.low), x) & is_at_most(x, splat(support.high))
    cdef Pack size
    if support.whole:
        size = least_of(magnitude(x), splat(TWO_TO_52))
        mask &= is_equal((size + TWO_TO_52) - TWO_TO_52, size)
    return mask


cdef inline bint all_inside(const double* x, Py_ssize_t n, Support support) noexcept nogil:
    cdef Bits mask = is_equal(splat(0), splat(0))
    cdef Py_ssize_t i
    for i in range(n // WIDTH):
        # The tile after this one arrives while this one is worked on.
        prefetch(x + i * WIDTH, TILE * sizeof(double))
        mask &= inside(load_pack(x + i * WIDTH), support)
    if n % WIDTH:
        mask &= inside(load_upto(x + n - n % WIDTH, n % WIDTH), support)
    return every_lane(mask)


cdef inline bint keep_whole_pack(
    Tile* tile, Support support, Py_ssize_t start, Py_ssize_t kept
) noexcept nogil:
    """Move a pack of rows to follow those that are kept, unless one of them is to be dropped."""
    cdef Pack x = load_pack(tile.x + start)
    cdef Pack w = splat(1) if tile.w == NULL else load_pack(tile.w + start)
    if any_lane(~(inside(x, support) & is_below(splat(0), w))):
        return False
    store_pack(&tile.x_buffer[kept], x)
    if tile.w != NULL:
        store_pack(&tile.w_buffer[kept], w)
    if tile.g != NULL:
        memmove(&tile.g_buffer[kept], tile.g + start, WIDTH * sizeof(int32_t))
    return True


cdef bint screen_tile(
    Tile* tile, Support support, double* tallies, Py_ssize_t group_step
) noexcept nogil:
    """Drop the rows that are weightless, missing or bad, and say whether there were any.

    Group g's counts are at tallies[g * group_step + MISSING] and + BAD.
    """
    cdef Py_ssize_t start, i, kept = 0
    cdef Py_ssize_t group = 0
    cdef double x
    if all_inside(tile.x, tile.size, support) and (
        tile.w == NULL or all_inside(tile.w, tile.size, Support(DBL_MIN, DBL_MAX, False))
    ):
        return False
    for start from 0 <= start < tile.size by WIDTH:
        if start + WIDTH <= tile.size and keep_whole_pack(tile, support, start, kept):
            kept += WIDTH
            continue
        for i in range(start, min(start + WIDTH, tile.size)):
            x = tile.x[i]
            if tile.w != NULL:
                if not tile.w[i] > 0:
                    continue
                tile.w_buffer[kept] = tile.w[i]
            if tile.g != NULL:
                group = tile.g_buffer[kept] = tile.g[i]
            if bits_lane(inside(splat(x), support), 0):
                tile.x_buffer[kept] = x
                kept += 1
            else:
                tallies[group * group_step + (MISSING if isnan(x) else BAD)] += 1
    tile.size = kept
    tile.x = tile.x_buffer
    if tile.w != NULL:
        tile.w = tile.w_buffer
    if tile.g != NULL:
        tile.g = tile.g_buffer
    return True


cdef inline double tile_weight(const Tile* tile) noexcept nogil:
    return tile.size if tile.w == NULL else weighted_total(tile.w, NULL, tile.size)


def all_within(cnp.ndarray values not None, tuple bounds not None):
    """Whether every value lies within (low, high, whole). NaN does not."""
    cdef Rows rows = rows_of(values, None, None, 1, bounds)
    cdef Tile tile
    cdef Py_ssize_t start = 0
    cdef bint within = True
    with nogil:
        while within and start < rows.values.rows:
            read_tile(&rows, start, rows.values.rows, &tile)
            within = all_inside(tile.x, tile.size, rows.support)
            start += TILE
    return within
