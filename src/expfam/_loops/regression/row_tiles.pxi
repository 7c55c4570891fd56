# Some rows of a regression while they are in the cache: what is known of each, and its derivatives.

cdef enum:
    ROWS = 256           # in a tile
    LINE = ROWS + 8      # from one line of a tile to the next, which then fall in other cache sets

cdef enum:
    # The lines that a table of derivatives begins with. Then come the slopes in each predictor, and
    # minus the second derivatives in each pair, in the order of `pair_of`.
    ROW_VALUE, ROW_DEVIANCE, ROW_PEARSON, ROW_SLOPES


cdef struct Targets:
    # A row's value lies in (low, high]. All but `low` may be absent.
    Strided low, high, entry, trials


cdef struct RowTile:
    int n_predictors
    double* low
    double* high    # NULL where every row is exact
    double* entry   # or NULL
    double* trials  # or NULL
    double* eta     # a line for each predictor
    double* table   # of derivatives


cdef inline Py_ssize_t table_lines(Py_ssize_t n_predictors) noexcept nogil:
    return ROW_SLOPES + n_predictors + n_predictors * (n_predictors + 1) // 2


cdef inline double* slopes_in(const RowTile* tile, int k) noexcept nogil:
    return tile.table + (ROW_SLOPES + k) * LINE


cdef inline double* information_in(const RowTile* tile, int k, int m) noexcept nogil:
    return tile.table + (ROW_SLOPES + tile.n_predictors + pair_of(k, m)) * LINE


cdef inline void store_jet(RowTile* tile, Py_ssize_t i, Jet jet, int n_axes) noexcept nogil:
    """Whose axes are the predictors."""
    cdef int k
    store_pack(tile.table + i, jet.value)
    for k in range(n_axes):
        store_pack(tile.table + (ROW_SLOPES + k) * LINE + i, jet.slope[k])
    for k in range(n_axes * (n_axes + 1) // 2):
        store_pack(tile.table + (ROW_SLOPES + n_axes + k) * LINE + i, -jet.bend[k])


cdef inline void gather_as(
    const number* x, Py_ssize_t step, const int32_t* rows, Py_ssize_t n, wide* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = <wide>(<const number*>(<const char*>x + rows[i] * step))[0]


cdef const wide* fetch(
    const Strided* view, const int32_t* rows, Py_ssize_t start, Py_ssize_t n, wide* buffer
) noexcept nogil:
    """As `load_rows`, of the rows whose numbers are listed in `rows` unless that is NULL."""
    if rows == NULL:
        return load_rows(view, start, n, buffer)
    cdef const char* x = view.data
    cdef Py_ssize_t i, step = view.row_step, size = view.itemsize
    rows += start
    if view.kind == b"f" and size == 8:
        gather_as(<const double*>x, step, rows, n, buffer)
    elif view.kind == b"i" and size == 8:
        gather_as(<const int64_t*>x, step, rows, n, buffer)
    elif view.kind == b"i" and size == 2:
        gather_as(<const int16_t*>x, step, rows, n, buffer)
    elif view.kind == b"i" and size == 1:
        gather_as(<const int8_t*>x, step, rows, n, buffer)
    elif view.kind == b"f":
        gather_as(<const float*>x, step, rows, n, buffer)
    else:
        for i in range(n):
            load_rows(view, rows[i], 1, buffer + i)
    return buffer


cdef void fetch_line(
    const Strided* view, const int32_t* rows, Py_ssize_t start, Py_ssize_t n, double* line
) noexcept nogil:
    """Into a line, with the last value repeated for one pack more."""
    cdef const double* values = fetch(view, rows, start, n, line)
    cdef Py_ssize_t i
    if values != line:
        memcpy(line, values, n * sizeof(double))
    for i in range(n, n + WIDTH):
        line[i] = line[n - 1]


cdef void fetch_targets(
    const Targets* targets, const int32_t* rows, Py_ssize_t start, Py_ssize_t n, RowTile* tile
) noexcept nogil:
    fetch_line(&targets.low, rows, start, n, tile.low)
    if tile.high != NULL:
        fetch_line(&targets.high, rows, start, n, tile.high)
    if tile.entry != NULL:
        fetch_line(&targets.entry, rows, start, n, tile.entry)
    if tile.trials != NULL:
        fetch_line(&targets.trials, rows, start, n, tile.trials)


cdef Targets targets_of(tuple columns) except *:
    """From (low, high, entry, trials), which the caller keeps alive."""
    low, high, entry, trials = columns
    if low is None:
        raise ValueError("a kernel needs the target")
    cdef Py_ssize_t n = len(low)
    return Targets(checked_weights(low, n), checked_weights(high, n), checked_weights(entry, n),
                   checked_weights(trials, n))


cdef cnp.ndarray lay_tile(RowTile* tile, const Targets* targets, int n_predictors):
    """Gives the memory, which the caller keeps alive."""
    memory = np.zeros((4 + n_predictors + table_lines(n_predictors)) * LINE + 8)
    tile.n_predictors, tile.low = n_predictors, aligned(doubles(memory))
    tile.high = tile.low + LINE if targets.high.data != NULL else <double*>NULL
    tile.entry = tile.low + 2 * LINE if targets.entry.data != NULL else <double*>NULL
    tile.trials = tile.low + 3 * LINE if targets.trials.data != NULL else <double*>NULL
    tile.eta = tile.low + 4 * LINE
    tile.table = tile.eta + n_predictors * LINE
    return memory
