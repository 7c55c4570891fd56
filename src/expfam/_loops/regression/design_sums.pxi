# The fused pass of a regression: each row's derivatives times the design, summed for each group.
#
# A group's sums lie end to end: the totals; the gradient; each column's sum of squares; the
# information of each of the last coefficients alone; and that of every coefficient with each of
# the first `n_narrow`. The last ones are those of one coded term, so no row has two of them.

cdef enum:
    # The totals.
    TOTAL_WEIGHT, TOTAL_VALUE, TOTAL_DEVIANCE, TOTAL_PEARSON, TOTAL_SIZE, TOTAL_TARGET, N_TOTALS

cdef enum:
    LEFT_LINES = 3   # a panel of products fills twelve registers
    RIGHT_LINES = 4


ctypedef double* Line


cpdef enum Depth:
    GRADIENT_ONLY
    WITH_INFORMATION
    WITH_SQUARES


cdef struct DesignSums:
    Py_ssize_t n_narrow
    double* totals
    double* gradient
    double* squares
    double* diagonal
    double* matrix


cdef struct Workspace:
    double* weights     # a line
    double* left        # LEFT_LINES lines
    double* by_rows     # the tile's dense columns, weighted, with each row's together
    double* by_levels   # the sums of those for each coefficient, which then share a cache line
    Py_ssize_t padded   # the length of one of those rows
    Py_ssize_t next_row, next_column  # of the next tile, that no loop has yet asked memory for


cdef inline const char* next_to_fetch(const Design* design, Workspace* work) noexcept nogil:
    """One column of the next tile. Each loop of products asks for one, to keep memory busy."""
    cdef const Strided* column
    while work.next_column < design.n_dense:
        column = design.dense + work.next_column
        work.next_column += 1
        if column.data != NULL:
            return column.data + work.next_row * column.row_step
    return <const char*>design.x


cdef inline void add_line_products(
    const double* left, int n_left, const double* right, Py_ssize_t n_right, Py_ssize_t n,
    const Line* outs, Py_ssize_t column, const char* upcoming,
) noexcept nogil:
    """Of a few lines with RIGHT_LINES others, of which the first `n_right` count."""
    cdef Pack[LEFT_LINES][RIGHT_LINES] sums
    cdef Pack[LEFT_LINES] lefts
    cdef Pack one_right
    cdef Py_ssize_t i
    cdef int a, b
    for a in range(n_left):
        for b in range(RIGHT_LINES):
            sums[a][b] = splat(0)
    for i from 0 <= i < n by WIDTH:
        prefetch(upcoming, i * sizeof(double))
        for a in range(n_left):
            lefts[a] = held(load_pack(left + a * LINE + i))
        for b in range(RIGHT_LINES):
            one_right = held(load_pack(right + b * LINE + i))
            for a in range(n_left):
                sums[a][b] += lefts[a] * one_right
    for a in range(n_left):
        for b in range(RIGHT_LINES):
            if b < n_right:
                outs[a][column + b] += lane_sum(sums[a][b])


cdef void add_dense_block(
    const Design* design, const RowTile* tile, int k, int m, Py_ssize_t n, Workspace* work,
    DesignSums* sums,
) noexcept nogil:
    """The information of predictor k's columns with those of m <= k. At m = k, the gradient too."""
    cdef const double* weights = information_in(tile, k, m)
    cdef Py_ssize_t first = design.starts[k], last = design.starts[k + 1], row, j, i, stop
    cdef Py_ssize_t n_lines = last - first + (k == m)
    cdef Line[LEFT_LINES] outs
    cdef const double* x
    cdef const char* upcoming
    cdef double* left
    cdef int a, n_left
    for row from first <= row < first + n_lines by LEFT_LINES:
        n_left = min(<Py_ssize_t>LEFT_LINES, first + n_lines - row)
        for a in range(n_left):
            left, x = work.left + a * LINE, design.x + (row + a) * LINE
            if row + a == last:
                memcpy(left, slopes_in(tile, k), n * sizeof(double))
                outs[a] = sums.gradient
                continue
            for i from 0 <= i < n by WIDTH:
                store_pack(left + i, load_pack(weights + i) * load_pack(x + i))
            outs[a] = sums.matrix + (row + a) * sums.n_narrow
        stop = min(design.starts[m + 1], row + n_left)
        for j from design.starts[m] <= j < stop by RIGHT_LINES:
            x, upcoming = design.x + j * LINE, next_to_fetch(design, work)
            if n_left == 1:
                add_line_products(work.left, 1, x, stop - j, n, outs, j, upcoming)
            elif n_left == 2:
                add_line_products(work.left, 2, x, stop - j, n, outs, j, upcoming)
            else:
                add_line_products(work.left, LEFT_LINES, x, stop - j, n, outs, j, upcoming)


cdef void weigh_by_rows(
    const Design* design, const RowTile* tile, int k, Py_ssize_t n, Workspace* work
) noexcept nogil:
    """Each row's dense columns times their information with predictor k, and then its slope."""
    cdef const double* weights
    cdef const double* x
    cdef double* out
    cdef Py_ssize_t i, j, padded = work.padded
    cdef int m
    for m in range(design.n_predictors):
        weights = information_in(tile, k, m)
        for j in range(design.starts[m], design.starts[m + 1]):
            x, out = design.x + j * LINE, work.by_rows + j
            for i in range(n):
                out[i * padded] = weights[i] * x[i]
    x, out = slopes_in(tile, k), work.by_rows + design.n_dense
    for i in range(n):
        out[i * padded] = x[i]


cdef inline void add_level_rows(
    const Coded* term, Py_ssize_t n, const double* by_rows, Py_ssize_t padded, double* by_levels
) noexcept nogil:
    cdef const int64_t* places = term.places
    cdef const double* factors = term.factors
    cdef Py_ssize_t i, j
    cdef double* out
    cdef double factor
    for i in range(n):
        out, factor = by_levels + places[i] * padded, factors[i]
        for j from 0 <= j < padded by WIDTH:
            add_pack(out + j, factor * load_pack(by_rows + i * padded + j))


cdef inline void add_level_pairs(
    const Coded* term, const Coded* other, const double* weights, Py_ssize_t n, double* out,
    Py_ssize_t row_step, Py_ssize_t column_step,
) noexcept nogil:
    cdef const int64_t* rows = term.places
    cdef const int64_t* columns = other.places
    cdef const double* first = term.factors
    cdef const double* second = other.factors
    cdef Py_ssize_t i
    for i in range(n):
        out[rows[i] * row_step + columns[i] * column_step] += weights[i] * first[i] * second[i]


cdef void add_coded(
    const Design* design, const RowTile* tile, Py_ssize_t n, Workspace* work, DesignSums* sums
) noexcept nogil:
    """The gradient and the information of the coded terms. `gather_levels` completes them."""
    cdef const Coded* term
    cdef const double* weights
    cdef Py_ssize_t t, u, n_narrow = sums.n_narrow
    cdef int weighed = -1
    for t in range(design.n_coded):
        term = design.coded + t
        if term.predictor != weighed:
            weighed = term.predictor
            weigh_by_rows(design, tile, weighed, n, work)
        # Short rows have loops of their own, which are unrolled.
        if work.padded == WIDTH:
            add_level_rows(term, n, work.by_rows, WIDTH, work.by_levels)
        elif work.padded == 2 * WIDTH:
            add_level_rows(term, n, work.by_rows, 2 * WIDTH, work.by_levels)
        else:
            add_level_rows(term, n, work.by_rows, work.padded, work.by_levels)
        for u in range(t):
            weights = information_in(tile, weighed, design.coded[u].predictor)
            add_level_pairs(term, design.coded + u, weights, n, sums.matrix, n_narrow, 1)
        if term.values.data == NULL:
            continue  # the square of an indicator is its product with the intercept
        weights = information_in(tile, weighed, weighed)
        if term.first < n_narrow:
            add_level_pairs(term, term, weights, n, sums.matrix, n_narrow, 1)
        else:
            add_level_pairs(term, term, weights, n, sums.diagonal - n_narrow, 1, 0)


cdef void gather_levels(const Design* design, Workspace* work, DesignSums* sums) noexcept nogil:
    """Move a group's sums for each level to their places, and leave zeros for the next."""
    cdef const Coded* term
    cdef double* own
    cdef Py_ssize_t t, j, n_narrow = sums.n_narrow
    cdef double square
    for t in range(design.n_coded):
        term = design.coded + t
        for j in range(term.first, term.first + term.width):
            own = work.by_levels + j * work.padded
            memcpy(sums.matrix + j * n_narrow, own, design.n_dense * sizeof(double))
            sums.gradient[j], square = own[design.n_dense], own[design.starts[term.predictor]]
            if term.values.data == NULL and j < n_narrow:
                sums.matrix[j * n_narrow + j] = square
            elif term.values.data == NULL:
                sums.diagonal[j - n_narrow] = square
            memset(own, 0, work.padded * sizeof(double))


cdef void add_squares(const Design* design, Py_ssize_t n, double* squares) noexcept nogil:
    """Of the rows that count, whatever their weights."""
    cdef const double* x
    cdef const Coded* term
    cdef Py_ssize_t i, j
    for j in range(design.n_dense):
        x = design.x + j * LINE
        squares[j] += weighted_total(x, x, n)
    for j in range(design.n_coded):
        term = design.coded + j
        for i in range(n):
            squares[term.places[i]] += term.factors[i] * term.factors[i]


cdef void add_totals(
    RowTile* tile, const double* weights, bint is_weighted, Py_ssize_t n, double* totals
) noexcept nogil:
    """It leaves the derivatives weighted, and 0 in what fills the last pack."""
    cdef Py_ssize_t i, line, whole = packs_in(n) * WIDTH
    cdef Pack size = splat(0)
    cdef double* values
    for line in range(table_lines(tile.n_predictors)):
        values = tile.table + line * LINE
        for i in range(n, whole):
            values[i] = 0
        if line < ROW_SLOPES:
            totals[TOTAL_VALUE + line] += weighted_total(values, weights, n)
        elif is_weighted:
            for i from 0 <= i < whole by WIDTH:
                store_pack(values + i, load_pack(values + i) * load_pack(weights + i))
    for i from 0 <= i < whole by WIDTH:
        size += magnitude(load_pack(tile.table + i)) * load_pack(weights + i)
    totals[TOTAL_SIZE] += lane_sum(size)
    totals[TOTAL_WEIGHT] += weighted_total(weights, NULL, n) if is_weighted else n
    totals[TOTAL_TARGET] += weighted_total(tile.low, weights, n)


cdef void add_tile(
    const Design* design, const RowTile* tile, Py_ssize_t n, Depth depth, Workspace* work,
    DesignSums* sums,
) noexcept nogil:
    cdef Py_ssize_t i, j, whole = packs_in(n) * WIDTH
    cdef const double* slopes
    cdef const Coded* term
    cdef int k, m
    for k in range(design.n_predictors):
        if depth == GRADIENT_ONLY:
            for j in range(design.starts[k], design.starts[k + 1]):
                sums.gradient[j] += weighted_total(slopes_in(tile, k), design.x + j * LINE, n)
            continue
        for m in range(k + 1):
            add_dense_block(design, tile, k, m, whole, work, sums)
    if depth == GRADIENT_ONLY:
        for j in range(design.n_coded):
            term = design.coded + j
            slopes = slopes_in(tile, term.predictor)
            for i in range(n):
                sums.gradient[term.places[i]] += slopes[i] * term.factors[i]
    else:
        add_coded(design, tile, n, work, sums)
    if depth == WITH_SQUARES:
        add_squares(design, n, sums.squares)


def design_sums(
    tuple columns not None, const double[:, ::1] coefficients not None,
    const double[:, ::1] centres not None, const double[:, :, ::1] bases, tuple targets not None,
    cnp.ndarray weights, tuple law, const double[:, ::1] given, Py_ssize_t n_narrow, Depth depth,
):
    """A row of sums for each group. With no `law`, the table of derivatives is `given`.

    Of the square corner of the information, only the lower triangle counts.
    """
    cdef Design design
    _columns = open_design(&design, columns, coefficients, centres, bases)
    cdef Targets target = targets_of(targets)
    cdef Strided frequencies = checked_weights(weights, design.n_rows)
    cdef Py_ssize_t size = design.size, n_lines = table_lines(design.n_predictors)
    cdef Response response
    cdef bint is_given = law is None
    if not is_given:
        response = response_of(law, design.n_predictors, &target)
    elif given is None or not (given.shape[0] == n_lines
                               and given.shape[1] == design.edges[design.n_groups]):
        raise ValueError("a kernel needs a law, or the derivatives of each row")
    if target.low.rows != design.n_rows or not (
        n_narrow == size or (design.n_coded and n_narrow == design.coded[design.n_coded - 1].first)
    ):
        raise ValueError("a kernel needs a target for each row, and one wide term at most")

    cdef RowTile tile
    _tile = lay_tile(&tile, &target, design.n_predictors)
    cdef Workspace work
    work.padded = packs_in(design.n_dense + 1) * WIDTH if design.n_coded else 0
    scratch = np.zeros((1 + LEFT_LINES + work.padded) * LINE + work.padded * size + 8)
    work.weights = aligned(doubles(scratch))
    work.left, work.by_rows = work.weights + LINE, work.weights + (1 + LEFT_LINES) * LINE
    work.by_levels = work.by_rows + work.padded * LINE
    cdef Py_ssize_t g, start, n, line, width = N_TOTALS + size
    if depth != GRADIENT_ONLY:
        width += size + (size - n_narrow) + size * n_narrow
    out = np.zeros((design.n_groups, width))
    cdef double* table = doubles(out)
    cdef DesignSums sums
    sums.n_narrow = n_narrow
    with nogil:
        for n in range(LINE):
            work.weights[n] = 1
        for g in range(design.n_groups):
            sums.totals = table + g * width
            sums.gradient = sums.totals + N_TOTALS
            sums.squares = sums.gradient + size
            sums.diagonal = sums.squares + size
            sums.matrix = sums.diagonal + (size - n_narrow)
            for start from design.edges[g] <= start < design.edges[g + 1] by ROWS:
                n = min(<Py_ssize_t>ROWS, design.edges[g + 1] - start)
                predict_tile(&design, g, start, n, False, tile.eta)
                fetch_targets(&target, design.rows, start, n, &tile)
                if frequencies.data != NULL:
                    fetch_line(&frequencies, design.rows, start, n, work.weights)
                if is_given:
                    for line in range(n_lines):
                        memcpy(tile.table + line * LINE, &given[line, start], n * sizeof(double))
                else:
                    differentiate_tile(&response, &tile, n)
                add_totals(&tile, work.weights, frequencies.data != NULL, n, sums.totals)
                work.next_row, work.next_column = start + n, 0
                if design.rows != NULL:
                    work.next_row = design.rows[start + n - 1]
                add_tile(&design, &tile, n, depth, &work, &sums)
            if depth != GRADIENT_ONLY:
                gather_levels(&design, &work, &sums)
    return out
