# Each row's log-likelihood, with its derivatives in the predictors, under any compiled law.

cpdef enum RowLaw:
    NORMAL_ROWS
    GAMMA_ROWS
    INVERSE_GAUSSIAN_ROWS
    POISSON_ROWS
    NEGATIVE_BINOMIAL_ROWS
    TWEEDIE_ROWS
    BINOMIAL_ROWS
    BETA_ROWS
    SOFTMAX_ROWS
    LOCATED_ROWS

cdef int[8] PREDICTORS_OF_LAW = [2, 2, 2, 1, 2, 3, 1, 2]


cdef struct Response:
    RowLaw law
    MeanLink link
    Placing placing
    int shape_line  # the predictor that a law needs as one number for a run of rows, or -1


cdef Response response_of(tuple law, int n_predictors, const Targets* targets) except *:
    """From (law, link, power, is_expected, placing), the last (form, threshold, axes, signs)."""
    cdef Response response
    cdef int k
    memset(&response, 0, sizeof(response))
    response.law, response.link.kind, response.link.power, response.link.is_expected, placing = law
    response.shape_line = 2 if response.law == TWEEDIE_ROWS else -1
    if not (NORMAL_ROWS <= response.law <= LOCATED_ROWS and n_predictors > 0):
        raise ValueError("there is no such law")
    if response.law < SOFTMAX_ROWS and n_predictors != PREDICTORS_OF_LAW[<int>response.law]:
        raise ValueError("this law has another number of predictors")
    cdef bint needs_tails = targets.high.data != NULL or targets.entry.data != NULL
    if response.law == LOCATED_ROWS:
        form, response.placing.threshold, axes, signs = placing
        response.placing.form = form_of(form)
        if not (has_location(response.placing.form.law) and n_predictors <= AXES):
            raise ValueError("this law has no location")
        for k in range(n_predictors):
            response.placing.axes[k], response.placing.signs[k] = axes[k], signs[k]
            if not 0 <= response.placing.axes[k] < AXES:
                raise ValueError("there is no such axis")
            if response.placing.axes[k] == SHAPE:
                response.shape_line = k
    if needs_tails and (response.law != LOCATED_ROWS or response.placing.form.law == STUDENT_T):
        raise ValueError("this law has no compiled tails")
    return response


cdef void differentiate_runs(const Response* response, RowTile* tile, Py_ssize_t n) noexcept nogil:
    cdef const double* shapes = tile.eta + response.shape_line * LINE
    cdef Py_ssize_t start = 0, stop
    while start < n:
        stop = start + 1
        while stop < n and shapes[stop] == shapes[start]:
            stop += 1
        if response.law == TWEEDIE_ROWS:
            tweedie_rows(&response.link, tile, start, stop)
        else:
            located_rows(&response.placing, shapes[start], tile, start, stop)
        start = stop


cdef void differentiate_tile(const Response* response, RowTile* tile, Py_ssize_t n) noexcept nogil:
    """Fill the table. A law leaves alone the lines of a deviance that it does not have."""
    if response.shape_line >= 0:
        differentiate_runs(response, tile, n)
    elif response.law == NORMAL_ROWS:
        normal_rows(&response.link, tile, n)
    elif response.law == GAMMA_ROWS:
        gamma_rows(&response.link, tile, n)
    elif response.law == INVERSE_GAUSSIAN_ROWS:
        inverse_gaussian_rows(&response.link, tile, n)
    elif response.law == POISSON_ROWS:
        poisson_rows(&response.link, tile, n)
    elif response.law == NEGATIVE_BINOMIAL_ROWS:
        negative_binomial_rows(&response.link, tile, n)
    elif response.law == BINOMIAL_ROWS:
        binomial_rows(&response.link, tile, n)
    elif response.law == BETA_ROWS:
        beta_rows(tile, n)
    elif response.law == SOFTMAX_ROWS:
        softmax_rows(tile, n)
    else:
        located_rows(&response.placing, 0, tile, 0, n)


def row_derivatives(tuple law not None, tuple columns not None, const double[:, ::1] eta not None):
    """The table of derivatives, with a column for each row, given a line of each predictor."""
    cdef Targets targets = targets_of(columns)
    cdef Py_ssize_t start, size, line, n = eta.shape[1]
    if n != targets.low.rows or eta.shape[0] > 2**12:
        raise ValueError("a kernel needs the predictors of each row")
    cdef Response response = response_of(law, eta.shape[0], &targets)
    cdef RowTile tile
    _memory = lay_tile(&tile, &targets, eta.shape[0])
    out = np.empty((table_lines(eta.shape[0]), n))
    cdef double[:, ::1] table = out
    with nogil:
        for start from 0 <= start < n by ROWS:
            size = min(<Py_ssize_t>ROWS, n - start)
            fetch_targets(&targets, NULL, start, size, &tile)
            for line in range(eta.shape[0]):
                memcpy(tile.eta + line * LINE, &eta[line, start], size * sizeof(double))
            differentiate_tile(&response, &tile, size)
            for line in range(table.shape[0]):
                memcpy(&table[line, start], tile.table + line * LINE, size * sizeof(double))
    return out
