# A regression's columns, read where they lie a tile at a time, and the predictors that they give.
#
# A coefficient belongs to a dense column, or to one level of a coded term. The dense ones come
# first, in the order of their predictors. They are taken about a centre, and perhaps in a basis.

cdef struct Coded:
    # A row adds its value, or 1, times the coefficient first + code. A code below 0 adds nothing.
    Strided codes, values
    Py_ssize_t first, width
    int predictor
    # Of the tile. A row that adds nothing has the value 0, so that no loop has to branch.
    int64_t* places
    double* factors


cdef struct Design:
    int n_predictors
    Py_ssize_t n_rows, n_dense, n_coded, size, n_groups
    Strided* dense          # one with no data is the constant 1
    const int64_t* starts   # of each predictor's dense columns, and the end of the last
    Coded* coded
    Strided offset          # of the first predictor
    const int32_t* rows     # the numbers of those that count, sorted by group; NULL for all
    const int64_t* edges    # of the groups among those
    const double* coefficients
    const double* centres
    const double* bases     # upper triangular, or NULL
    double* x               # a line for each dense column, and some of zeros
    double* spare           # a line


cdef list open_design(
    Design* design, tuple columns, const double[:, ::1] coefficients, const double[:, ::1] centres,
    const double[:, :, ::1] bases,
):
    """From (n_rows, dense, starts, coded, offset, rows, edges). The caller keeps the result alive.

    Each of `coded` is (codes, values, first, width, predictor), in the order of the coefficients.
    """
    cdef const int64_t[::1] starts, edges
    cdef tuple dense, coded
    cdef Py_ssize_t j, end
    cdef Coded* term
    design.n_rows, dense, starts, coded, offset, rows, edges = columns
    if starts is None or edges is None or not 2 <= starts.shape[0] <= 2**12:
        raise ValueError("a kernel needs the edges of its predictors and of its groups")
    design.n_predictors, design.n_dense, design.n_coded = len(starts) - 1, len(dense), len(coded)
    design.n_groups, design.size = coefficients.shape[0], coefficients.shape[1]
    design.rows, design.bases = NULL, NULL
    if rows is not None:
        design.rows = checked_codes(rows, len(rows), design.n_rows)
    check_edges(edges, design.n_rows if rows is None else len(rows))
    check_edges(starts, design.n_dense)
    if not (edges.shape[0] - 1 == design.n_groups == centres.shape[0] and starts[0] == 0
            and 0 < centres.shape[1] == design.n_dense == starts[design.n_predictors]):
        raise ValueError("a kernel needs a centre for each group and each dense column")
    if bases is not None and not (bases.shape[0] == design.n_groups
                                  and bases.shape[1] == bases.shape[2] == design.n_dense):
        raise ValueError("a kernel needs a square basis for each group")
    design.starts, design.edges = &starts[0], &edges[0]
    design.offset = checked_weights(offset, design.n_rows)
    design.coefficients, design.centres = &coefficients[0, 0], &centres[0, 0]
    if bases is not None:
        design.bases = &bases[0, 0, 0]

    records = np.empty(design.n_dense * sizeof(Strided) + design.n_coded * sizeof(Coded), np.uint8)
    lines = np.zeros((design.n_dense + 4 + 2 * design.n_coded) * LINE + 8)
    design.dense = <Strided*>cnp.PyArray_DATA(records)
    design.coded = <Coded*>(design.dense + design.n_dense)
    design.x = aligned(doubles(lines))
    design.spare = design.x + (design.n_dense + 3) * LINE
    for j in range(design.n_dense):
        design.dense[j] = checked_weights(dense[j], design.n_rows)
    end = design.n_dense
    for j in range(design.n_coded):
        term = design.coded + j
        codes, values, term.first, term.width, term.predictor = coded[j]
        term.codes = checked_weights(codes, design.n_rows)
        term.values = checked_weights(values, design.n_rows)
        if not (codes is not None and term.codes.kind == b"i" and term.first == end
                and 0 < term.width <= design.size and 0 <= term.predictor < design.n_predictors):
            raise ValueError("a kernel needs coded terms with integer codes, one after another")
        end += term.width
        term.factors = design.spare + (2 * j + 1) * LINE
        term.places = <int64_t*>(term.factors + LINE)
    if end != design.size:
        raise ValueError("a kernel needs a coefficient for each column")
    return [records, lines]


cdef void read_dense(Design* design, Py_ssize_t g, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, j, m, size = design.n_dense, whole = n // WIDTH * WIDTH
    cdef const double* values
    cdef const double* basis = design.bases + g * size * size
    cdef double* line
    cdef double centre
    for j in range(size):
        line, centre = design.x + j * LINE, design.centres[g * size + j]
        if design.dense[j].data == NULL:
            for i from 0 <= i < n by WIDTH:
                store_pack(line + i, splat(1))
            continue
        values = fetch(design.dense + j, design.rows, start, n, design.spare)
        for i from 0 <= i < whole by WIDTH:
            store_pack(line + i, load_pack(values + i) - centre)
        if whole < n:
            store_pack(line + whole, load_upto(values + whole, n - whole) - centre)
    if design.bases == NULL:
        return
    whole = packs_in(n) * WIDTH
    for j in range(size - 1, -1, -1):
        line = design.x + j * LINE
        for i in range(whole):
            line[i] *= basis[j * size + j]
        for m in range(j):
            if basis[m * size + j] != 0:
                add_multiple(line, basis[m * size + j], design.x + m * LINE, whole)


cdef void read_coded(Design* design, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
    cdef const int64_t* codes
    cdef Coded* term
    cdef Py_ssize_t i, j
    cdef int64_t code, first, width, is_level
    cdef int64_t* places
    cdef int64_t* factors
    cdef int64_t one = 0x3ff0000000000000
    cdef const double* values
    for j in range(design.n_coded):
        term = design.coded + j
        codes = fetch(&term.codes, design.rows, start, n, term.places)
        first, width, places, factors = term.first, term.width, term.places, <int64_t*>term.factors
        for i in range(n):
            code = codes[i]
            is_level = -<int64_t>((code >= 0) & (code < width))
            places[i], code = first + (code & is_level), one & is_level
            memcpy(factors + i, &code, sizeof(double))
        if term.values.data != NULL:
            values = fetch(&term.values, design.rows, start, n, design.spare)
            for i in range(n):
                term.factors[i] *= values[i]


cdef void combine_dense(
    const double* x, const double* coefficients, Py_ssize_t width, Py_ssize_t n, double* eta
) noexcept nogil:
    """It runs on into what a line has to spare."""
    cdef Pack[CHAINS] sums
    cdef Py_ssize_t i, j, c
    for i from 0 <= i < n by CHAINS * WIDTH:
        for c in range(CHAINS):
            sums[c] = splat(0)
        # The intercept comes last, so that it takes no digits from the terms.
        for j in range(width - 1, -1, -1):
            for c in range(CHAINS):
                sums[c] += coefficients[j] * load_pack(x + j * LINE + i + c * WIDTH)
        for c in range(CHAINS):
            store_pack(eta + i + c * WIDTH, sums[c])


cdef void predict_tile(
    Design* design, Py_ssize_t g, Py_ssize_t start, Py_ssize_t n, bint of_magnitudes, double* eta
) noexcept nogil:
    """Read the rows from `start`, and write a line of each predictor."""
    cdef const double* coefficients = design.coefficients + g * design.size
    cdef const int64_t* starts = design.starts
    cdef const double* offsets
    cdef const Coded* term
    cdef double* line
    cdef Py_ssize_t i, j, k
    read_dense(design, g, start, n)
    read_coded(design, start, n)
    if of_magnitudes:
        for i in range(design.n_dense * LINE):
            design.x[i] = fabs(design.x[i])
        for j in range(design.n_coded):
            for i in range(n):
                design.coded[j].factors[i] = fabs(design.coded[j].factors[i])
    for k in range(design.n_predictors):
        combine_dense(design.x + starts[k] * LINE, coefficients + starts[k],
                      starts[k + 1] - starts[k], n, eta + k * LINE)
    for j in range(design.n_coded):
        term = design.coded + j
        line = eta + term.predictor * LINE
        for i in range(n):
            line[i] += coefficients[term.places[i]] * term.factors[i]
    if design.offset.data != NULL:
        offsets = fetch(&design.offset, design.rows, start, n, design.spare)
        add_multiple(eta, 1, offsets, n)
    for k in range(design.n_predictors):
        for i in range(n, n + WIDTH):
            eta[k * LINE + i] = eta[k * LINE + n - 1]


def linear_predictors(
    tuple columns not None, const double[:, ::1] coefficients not None,
    const double[:, ::1] centres not None, const double[:, :, ::1] bases, bint of_magnitudes,
):
    """A line of each predictor over the rows that count; or that of the columns' magnitudes."""
    cdef Design design
    _memory = open_design(&design, columns, coefficients, centres, bases)
    lines = np.empty(design.n_predictors * LINE)
    out = np.zeros((design.n_predictors, design.edges[design.n_groups]))
    cdef double* eta = doubles(lines)
    cdef double[:, ::1] table = out
    cdef Py_ssize_t g, k, start, n
    with nogil:
        for g in range(design.n_groups):
            for start from design.edges[g] <= start < design.edges[g + 1] by ROWS:
                n = min(<Py_ssize_t>ROWS, design.edges[g + 1] - start)
                predict_tile(&design, g, start, n, of_magnitudes, eta)
                for k in range(design.n_predictors):
                    memcpy(&table[k, start], eta + k * LINE, n * sizeof(double))
    return out
