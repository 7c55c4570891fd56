# The mean and covariance of runs of vectors, centred as the gaps are.

from scipy.linalg.cython_blas cimport dsyrk

cdef enum:
    PANEL_ROWS = 4   # a panel of sums is two packs wide, and fills half the registers
    PADDING = 8      # rows are padded to whole cache lines, and so to whole panels
    BLAS_WIDTH = 48  # wider products are quicker in BLAS


cdef struct ScatterJob:
    Strided values, weights
    const double* offsets  # extra digits of each value, or NULL
    Py_ssize_t width       # the columns, padded to whole panels
    Py_ssize_t height      # rows in a tile
    double* raw            # height x columns
    double* centred        # height x width
    double* column         # height
    double* weight_buffer  # height
    double* centre         # width
    double* tile_shift     # width
    double* shift          # width
    double* products       # width x width; the upper triangle counts


cdef const double* load_matrix(
    const ScatterJob* job, Py_ssize_t start, Py_ssize_t n
) noexcept nogil:
    cdef const Strided* view = &job.values
    cdef Py_ssize_t i, j, d = view.columns, offset = start * view.row_step
    cdef const double* column
    if view.row_step == d * view.column_step:
        return load(view, offset, view.column_step, n * d, job.raw)
    for j in range(d):
        column = load(view, offset + j * view.column_step, view.row_step, n, job.column)
        for i in range(n):
            job.raw[i * d + j] = column[i]
    return job.raw


cdef inline void add_panel(
    const double* left, const double* right, Py_ssize_t n, Py_ssize_t width, double* out,
    const char* upcoming, Py_ssize_t share,
) noexcept nogil:
    cdef Pack[PANEL_ROWS] first, second
    cdef Pack near, far
    cdef Py_ssize_t i, j
    for j in range(PANEL_ROWS):
        first[j] = second[j] = splat(0)
    for i in range(n):
        prefetch(upcoming, i * share)
        near, far = held(load_pack(right)), held(load_pack(right + WIDTH))
        for j in range(PANEL_ROWS):
            first[j] += left[j] * near
            second[j] += left[j] * far
        left += width
        right += width
    for j in range(PANEL_ROWS):
        add_pack(out, first[j])
        add_pack(out + WIDTH, second[j])
        out += width


cdef void add_products(const ScatterJob* job, Py_ssize_t n, const char* upcoming) noexcept nogil:
    cdef int d = job.values.columns, width = job.width, rows = n
    cdef double one = 1
    cdef Py_ssize_t i = 0, j, panels = 0
    cdef Py_ssize_t share = min(64, 16 * PANEL_ROWS * 2 * WIDTH // (d + 2 * WIDTH) + 1)
    if d > BLAS_WIDTH:
        dsyrk("L", "N", &d, &rows, &one, job.centred, &width, &one, job.products, &width)
        return
    while i < d:
        j = i - i % (2 * WIDTH)
        while j < d:
            # Each panel fetches its share of the next tile, so that memory works meanwhile.
            add_panel(
                job.centred + i, job.centred + j, n, width, job.products + i * width + j,
                upcoming + panels * n * share, share,
            )
            panels += 1
            j += 2 * WIDTH
        i += PANEL_ROWS


cdef inline void centre_row(
    const ScatterJob* job, const double* x, Py_ssize_t row, double w, double* out
) noexcept nogil:
    cdef Py_ssize_t j, d = job.values.columns
    cdef double root
    for j in range(d):
        out[j] = x[j] - job.centre[j]
    if job.offsets != NULL:
        for j in range(d):
            out[j] += job.offsets[row * d + j]
    for j in range(d):
        job.tile_shift[j] += w * out[j]
    if w != 1:
        root = sqrt(w)
        for j in range(d):
            out[j] *= root


cdef void centre_plain_rows(const ScatterJob* job, const double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, j = 0, d = job.values.columns, width = job.width
    cdef double* out = job.centred
    cdef Pack centre, shift, deviation
    while j < d:
        # A last pack may run on into the next row. That lands in the padding, which is not used.
        centre, shift = load_pack(job.centre + j), splat(0)
        for i in range(n):
            deviation = load_upto(x + i * d + j, (n - i) * d - j) - centre
            store_pack(out + i * width + j, deviation)
            shift += deviation
        store_pack(job.tile_shift + j, shift)
        j += WIDTH


cdef Py_ssize_t centre_tile(
    const ScatterJob* job, const double* x, Py_ssize_t start, Py_ssize_t n, double* tally
) noexcept nogil:
    """Fill `centred` and `tile_shift` from the tile's complete rows, and return their number."""
    cdef Py_ssize_t i, j, absent, kept = 0, d = job.values.columns
    cdef Support finite = Support(-DBL_MAX, DBL_MAX, False)
    cdef const double* weights = NULL
    cdef double w, total = 0
    if job.weights.data != NULL:
        weights = load_rows(&job.weights, start, n, job.weight_buffer)
    elif job.offsets == NULL:
        centre_plain_rows(job, x, n)
        if all_inside(job.tile_shift, d, finite):
            tally[WEIGHT] += n
            return n
    cdef bint clean = all_inside(x, n * d, finite)
    memset(job.tile_shift, 0, d * sizeof(double))
    for i in range(n):
        w = 1 if weights == NULL else weights[i]
        if not w > 0:
            continue
        if clean or all_inside(x + i * d, d, finite):
            centre_row(job, x + i * d, start + i, w, job.centred + kept * job.width)
            total += w
            kept += 1
            continue
        absent = 0
        for j in range(d):
            absent += isnan(x[i * d + j]) != 0
        if absent == d:
            tally[MISSING] += d
        else:
            tally[BAD] += 1
    tally[WEIGHT] += total
    return kept


cdef void scatter_pass(
    const ScatterJob* job, Py_ssize_t start, Py_ssize_t stop, double* tally, bint with_products
) noexcept nogil:
    """Leave the mean deviation from `centre` in `shift`, and the sums of products."""
    cdef Py_ssize_t j, n, kept, d = job.values.columns
    cdef const double* x
    tally[WEIGHT] = tally[MISSING] = tally[BAD] = 0
    memset(job.shift, 0, d * sizeof(double))
    if with_products:
        memset(job.products, 0, d * job.width * sizeof(double))
    while start < stop:
        n = min(job.height, stop - start)
        x = load_matrix(job, start, n)
        kept = centre_tile(job, x, start, n, tally)
        for j in range(d):
            job.shift[j] += job.tile_shift[j]
        start += n
        if kept and with_products:
            add_products(job, kept, job.values.data + start * job.values.row_step)
    if tally[WEIGHT] > 0:
        for j in range(d):
            job.shift[j] /= tally[WEIGHT]


cdef void scatter_run(
    const ScatterJob* job, Py_ssize_t start, Py_ssize_t stop, double* tally, double* centre,
    double* offset, double* cov,
) noexcept nogil:
    cdef Py_ssize_t i, j, d = job.values.columns
    cdef double square, moved
    cdef bint settled
    memset(job.centre, 0, d * sizeof(double))
    scatter_pass(job, start, min(stop, start + job.height), tally, False)
    for _ in range(MAX_PASSES):
        for j in range(d):
            job.centre[j] += job.shift[j]
        scatter_pass(job, start, stop, tally, True)
        if tally[WEIGHT] == 0:
            return
        settled = True
        for j in range(d):
            square = job.products[j * job.width + j] / tally[WEIGHT]
            settled &= (square <= CANCELLATION * (square - job.shift[j] * job.shift[j])
                        or job.centre[j] + job.shift[j] == job.centre[j])
        if settled:
            break
    for i in range(d):
        moved = centre[i] = job.centre[i] + job.shift[i]
        offset[i] = job.shift[i] - (moved - job.centre[i])
        for j in range(i, d):
            cov[i * d + j] = cov[j * d + i] = (
                job.products[i * job.width + j] / tally[WEIGHT] - job.shift[i] * job.shift[j]
            )


def scatter(
    cnp.ndarray values not None, cnp.ndarray weights, const int64_t[::1] edges not None,
    const double[:, ::1] offsets=None,
):
    """The tally, centre, offset and covariance of the rows between each pair of edges."""
    cdef ScatterJob job
    job.values = strided(values, 2)
    job.weights = checked_weights(weights, job.values.rows)
    cdef Py_ssize_t g, d = job.values.columns, n_groups = edges.shape[0] - 1
    check_edges(edges, job.values.rows)
    if not 0 < d < 2**20:
        raise ValueError("a kernel needs between 1 and 2^20 columns")
    job.offsets = NULL
    if offsets is not None and job.values.rows:
        if offsets.shape[0] != job.values.rows or offsets.shape[1] != d:
            raise ValueError("a kernel needs one offset for each value")
        job.offsets = &offsets[0, 0]
    job.width = (d + PADDING - 1) // PADDING * PADDING
    job.height = 256 if d > BLAS_WIDTH else 2 * TILE // job.width
    cdef cnp.ndarray scratch = np.zeros(
        (2 * job.height + job.width + 3) * job.width + 2 * job.height + 8
    )
    job.centred = aligned(doubles(scratch))
    job.raw = job.centred + job.height * job.width
    job.products = job.raw + job.height * job.width
    job.centre = job.products + job.width * job.width
    job.tile_shift = job.centre + job.width
    job.shift = job.tile_shift + job.width
    job.column = job.shift + job.width
    job.weight_buffer = job.column + job.height

    tally, centre, offset = new_table(n_groups, 3), new_table(n_groups, d), new_table(n_groups, d)
    cov = np.zeros((n_groups, d, d))
    cdef double* tallies = doubles(tally)
    cdef double* centres = doubles(centre)
    cdef double* lows = doubles(offset)
    cdef double* covs = doubles(cov)
    with nogil:
        for g in range(n_groups):
            scatter_run(
                &job, edges[g], edges[g + 1], tallies + g * TALLY_ROWS, centres + g * d,
                lows + g * d, covs + g * d * d,
            )
    return tally.T, centre, offset, cov


WIDEST_WITHOUT_BLAS = BLAS_WIDTH
