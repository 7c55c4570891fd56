# k-means, from which EM starts. The points lie in chunks of rows, each stored by columns.

cdef enum:
    CHUNK = 16  # rows, which fill at most 8 packs


cdef struct Points:
    Py_ssize_t n_chunks, d
    const double* x  # chunks x d x CHUNK
    const double* w  # 0 in the padding


cdef inline void chunk_distances(
    const Points* points, Py_ssize_t chunk, const double* centre, Pack* squares
) noexcept nogil:
    cdef const double* x = points.x + chunk * points.d * CHUNK
    cdef Py_ssize_t j, p
    cdef Pack deviation
    for p in range(CHUNK // WIDTH):
        squares[p] = splat(0)
    for j in range(points.d):
        for p in range(CHUNK // WIDTH):
            deviation = load_pack(x + j * CHUNK + p * WIDTH) - centre[j]
            squares[p] += deviation * deviation


cdef double with_centre(
    const Points* points, const double* centre, const double* nearest, double* out, double* chances
) noexcept nogil:
    """The inertia with one more centre. `out` takes each row's squared distance to its nearest,
    and `chances` the running total of those at the end of each chunk.
    """
    cdef Pack[8] squares
    cdef Pack total
    cdef Py_ssize_t chunk, p, at
    cdef double inertia = 0
    for chunk in range(points.n_chunks):
        chunk_distances(points, chunk, centre, squares)
        total = splat(0)
        for p in range(CHUNK // WIDTH):
            at = chunk * CHUNK + p * WIDTH
            squares[p] = least_of(squares[p], load_pack(nearest + at))
            store_pack(out + at, squares[p])
            total += squares[p] * load_pack(points.w + at)
        chances[chunk] = inertia = inertia + lane_sum(total)
    return inertia


cdef void draw_centre(
    const Points* points, const double* nearest, const double* chances, double uniform, double* out
) noexcept nogil:
    """A row, in proportion to its weight times its squared distance."""
    cdef double mark = uniform * chances[points.n_chunks - 1]
    cdef Py_ssize_t j, chunk = 0, row = 0
    while chunk < points.n_chunks - 1 and chances[chunk] <= mark:
        chunk += 1
    mark -= chances[chunk - 1] if chunk else 0
    for j in range(CHUNK):
        if mark >= 0 and points.w[chunk * CHUNK + j] > 0:
            row, mark = j, mark - points.w[chunk * CHUNK + j] * nearest[chunk * CHUNK + j]
    for j in range(points.d):
        out[j] = points.x[(chunk * points.d + j) * CHUNK + row]


cdef void seed_centres(
    const Points* points, const double* uniforms, Py_ssize_t k, Py_ssize_t n_draws,
    double* centres, double* work,
) noexcept nogil:
    """Greedy k-means++: each seed but the first is the best of a few draws."""
    cdef Py_ssize_t i, c, n = points.n_chunks * CHUNK, d = points.d
    cdef double* nearest = work
    cdef double* tried = work + n
    cdef double* chances = work + 2 * n
    cdef double* tried_chances = chances + points.n_chunks
    cdef double* drawn = tried_chances + points.n_chunks
    cdef double inertia, least, total = 0
    for i in range(n):
        nearest[i], total = 1, total + points.w[i]
        chances[i // CHUNK] = total
    draw_centre(points, nearest, chances, uniforms[0], centres)
    for i in range(n):
        nearest[i] = INFINITY
    for c in range(1, k):
        with_centre(points, centres + (c - 1) * d, nearest, nearest, chances)
        least = INFINITY
        for i in range(n_draws):
            draw_centre(points, nearest, chances, uniforms[c * n_draws + i], drawn)
            inertia = with_centre(points, drawn, nearest, tried, tried_chances)
            if inertia < least:
                least = inertia
                memcpy(centres + c * d, drawn, 8 * d)


cdef Py_ssize_t assign_rows(
    const Points* points, const double* centres, Py_ssize_t k, int32_t* members, double* totals,
    double* inertia,
) noexcept nogil:
    """Give each row to its nearest centre, and say how many changed. `totals` follows them: each
    centre's sum of rows, and then their weight.
    """
    cdef Pack[8] squares, least, best
    cdef Py_ssize_t chunk, c, p, j, row, changed = 0, d = points.d
    cdef int32_t old
    cdef double value
    inertia[0] = 0
    for chunk in range(points.n_chunks):
        for p in range(CHUNK // WIDTH):
            least[p], best[p] = splat(INFINITY), splat(0)
        for c in range(k):
            chunk_distances(points, chunk, centres + c * d, squares)
            for p in range(CHUNK // WIDTH):
                best[p] = choose(is_below(squares[p], least[p]), splat(c), best[p])
                least[p] = least_of(squares[p], least[p])
        for p in range(CHUNK // WIDTH):
            inertia[0] += lane_sum(least[p] * load_pack(points.w + chunk * CHUNK + p * WIDTH))
        for p in range(CHUNK):
            row = chunk * CHUNK + p
            old, members[row] = members[row], <int32_t>lane(best[p // WIDTH], p % WIDTH)
            if old == members[row]:
                continue
            changed += 1
            for j in range(d + 1):
                value = points.w[row] * (points.x[(chunk * d + j) * CHUNK + p] if j < d else 1)
                totals[members[row] * (d + 1) + j] += value
                totals[old * (d + 1) + j] -= value
    return changed


def k_means(
    const double[:, :, ::1] chunks not None, const double[::1] weights not None,
    const double[:, ::1] uniforms not None, Py_ssize_t steps,
):
    """The number of each row's centre, after at most this many steps of Lloyd's algorithm; and
    the weighted sum of the squared distances to those.

    `uniforms` has a row for each centre, with an entry for each draw of its seed.
    """
    cdef Py_ssize_t c, j, k = uniforms.shape[0], d = chunks.shape[1], n = weights.shape[0]
    if (not k * d * n * uniforms.shape[1] or chunks.shape[2] != CHUNK
            or chunks.shape[0] * CHUNK != n):
        raise ValueError("the points do not match their weights")
    cdef Points points = Points(chunks.shape[0], d, &chunks[0, 0, 0], &weights[0])
    cdef double[:, ::1] centres = np.zeros((k, d))
    cdef double[:, ::1] totals = np.zeros((k + 1, d + 1))  # the last is of rows with no centre yet
    cdef double[::1] work = np.empty(3 * n + d)
    out = np.full(n, k, np.int32)
    cdef int32_t[::1] members = out
    cdef double inertia
    with nogil:
        seed_centres(&points, &uniforms[0, 0], k, uniforms.shape[1], &centres[0, 0], &work[0])
        # A few rows at the borders may go on changing for long, and EM will settle them.
        while n // 1000 < assign_rows(
            &points, &centres[0, 0], k, &members[0], &totals[0, 0], &inertia
        ):
            steps -= 1
            if steps < 1:
                break
            for c in range(k):
                for j in range(d if totals[c, d] > 0 else 0):
                    centres[c, j] = totals[c, j] / totals[c, d]
    return out, inertia


CHUNK_ROWS = CHUNK
