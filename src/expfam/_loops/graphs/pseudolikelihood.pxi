# Pseudolikelihoods: each variable's log odds given the others.


cdef inline void add_row(double* total, const double* row, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(width // WIDTH):
        add_pack(total + i * WIDTH, load_pack(row + i * WIDTH))


cdef void add_marked_rows(
    double* total, const double* rows, uint64_t marks, Py_ssize_t width
) noexcept nogil:
    cdef Pack[CHAINS] sums
    cdef Py_ssize_t p, start
    cdef uint64_t left
    for start from 0 <= start < width by CHAINS * WIDTH:
        for p in range(CHAINS):
            sums[p] = splat(0)
        left = marks
        while left:
            for p in range(CHAINS):
                sums[p] += load_pack(rows + lowest_bit(left) * width + start + p * WIDTH)
            left &= left - 1
        for p in range(CHAINS):
            if start + p * WIDTH < width:
                add_pack(total + start + p * WIDTH, sums[p])


def logistic_conditionals(
    const uint8_t[:, ::1] bits not None, const double[::1] weights not None,
    const double[:, ::1] coefficients not None, bint curved,
):
    """A logistic regression of each bit on them all, at a cost that follows the bits that are set.

    coefficients[j, i] is bit j's term in bit i's log odds, with the constant's last, and its rows
    are padded to whole packs. Return the loss, its gradient and, if `curved`, each bit's Hessian
    as [j, k, i] for j >= k.
    """
    cdef Py_ssize_t n = bits.shape[1], width = coefficients.shape[1]
    if (weights.shape[0] != bits.shape[0] or coefficients.shape[0] != n + 1 or width % WIDTH
            or not 0 < n <= width <= 1000 * WIDTH):
        raise ValueError("the coefficients or the weights do not match the bits")
    cdef cnp.ndarray slopes = new_table(n + 1, width), scratch = new_table(2 + 64 + CHAINS, width)
    cdef cnp.ndarray curvatures = np.zeros((n + 1 if curved else 0, n + 1, width))
    cdef int32_t[::1] active = np.empty(n + 1, np.int32)
    cdef double* gradient = doubles(slopes)
    cdef double* hessian = doubles(curvatures)
    cdef double* logits = doubles(scratch)
    cdef double* signs = logits + width
    # Of 64 rows, which share each visit to the Hessians, since those outgrow the cache.
    cdef double* variances = signs + width
    cdef uint64_t[::1] marks = np.zeros(n + 1, np.uint64)
    cdef Py_ssize_t row, i, j, k, m
    cdef Pack wrong, odds, share, product, excess
    cdef double w, loss = 0
    with nogil:
        for row in range(bits.shape[0]):
            m, w = 0, weights[row]
            for j in range(n):
                active[m], signs[j] = j, -1 if bits[row, j] else 1
                m += bits[row, j] != 0
            active[m] = n
            memcpy(logits, &coefficients[n, 0], 8 * width)
            for j in range(m):
                add_row(logits, &coefficients[active[j], 0], width)
            product, excess = splat(1), splat(0)
            for i in range(width // WIDTH):
                # The log odds of the state that was not seen. A padding lane has no sign.
                wrong = load_pack(logits + i * WIDTH) * load_pack(signs + i * WIDTH)
                odds = pack_exp(-magnitude(wrong)) * magnitude(load_pack(signs + i * WIDTH))
                product *= 1.0 + odds
                excess += greatest_of(wrong, splat(0))
                share = splat(1) / (1.0 + odds)
                store_pack(variances + row % 64 * width + i * WIDTH, w * odds * share * share)
                store_pack(logits + i * WIDTH, w * load_pack(signs + i * WIDTH)
                           * choose(is_below(wrong, splat(0)), odds * share, share))
            loss += w * lane_sum(excess + pack_log(product))
            for j in range(m + 1):
                add_row(gradient + active[j] * width, logits, width)
                marks[active[j]] |= <uint64_t>1 << row % 64
            if curved and (row % 64 == 63 or row == bits.shape[0] - 1):
                for j in range(n, -1, -1):
                    for k in range(j + 1 if marks[j] else 0):
                        if marks[j] & marks[k]:
                            add_marked_rows(hessian + (j * (n + 1) + k) * width, variances,
                                            marks[j] & marks[k], width)
                    marks[j] = 0
    return loss, slopes, curvatures


cdef inline double conditional_slopes(
    Factors graph, const double* tables, Py_ssize_t v, const int32_t* state, double* slopes
) noexcept nogil:
    """Return -log p(v | the others), and give its slope in the log weight of each state of v."""
    cdef Py_ssize_t s
    cdef double top = -INFINITY, total = 0
    graph.conditional(tables, v, state, slopes)
    for s in range(graph.cards[v]):
        top = greater(top, slopes[s])
    cdef double shortfall = top - slopes[state[v]]
    for s in range(graph.cards[v]):
        slopes[s] = math.exp(slopes[s] - top)
        total += slopes[s]
    for s in range(graph.cards[v]):
        slopes[s] = slopes[s] / total - (s == state[v])
    return shortfall + math.log(total)


def factor_conditionals(
    Factors graph not None, const double[::1] tables not None, const int32_t[:, ::1] rows not None,
    const double[::1] weights not None, bint by_row,
):
    """Minus the pseudolikelihood of a factor graph, and its gradient in the cells or each row's."""
    graph.check_tables(tables)
    graph.check_states(rows, 0)
    if weights.shape[0] != rows.shape[0]:
        raise ValueError("a kernel needs one weight for each row")
    cdef cnp.ndarray slopes = new_table(rows.shape[0] if by_row else 1, graph.n_cells)
    cdef cnp.ndarray scratch = np.empty(graph.widest)
    cdef double* logs = doubles(scratch)
    cdef double* gradient = doubles(slopes)
    cdef double* line
    cdef const int32_t* state
    cdef Py_ssize_t row, v, s, i, place
    cdef double loss = 0
    with nogil:
        for row in range(rows.shape[0]):
            state = &rows[row, 0]
            for v in range(graph.n_vars):
                loss += weights[row] * conditional_slopes(graph, &tables[0], v, state, logs)
                for i in range(graph.place_edges[v], graph.place_edges[v + 1]):
                    place = graph.places[i]
                    line = gradient + graph.cell(graph.owners[place], state)
                    line -= graph.strides[place] * state[v]
                    for s in range(graph.cards[v]):
                        line[s * graph.strides[place]] += weights[row] * logs[s]
            if by_row:
                gradient += graph.n_cells
    return loss, slopes


def site_slopes(
    Factors graph not None, const double[::1] tables not None, const int32_t[::1] state not None
):
    """The gradient in the cells of each variable's term in one row's pseudolikelihood loss.

    It is a sparse matrix by rows: the slopes, their cells, and where each variable's begin.
    """
    graph.check_tables(tables)
    graph.check_states(np.asarray(state)[None], 0)
    starts = np.append(0, np.cumsum(np.diff(graph.place_edges) * graph.cards))
    cdef double[::1] slopes = np.empty(starts[graph.n_vars])
    cdef int64_t[::1] cells = np.empty(starts[graph.n_vars], np.int64)
    cdef cnp.ndarray scratch = np.empty(graph.widest)
    cdef double* own = doubles(scratch)
    cdef Py_ssize_t v, s, i, place, cell, at = 0
    with nogil:
        for v in range(graph.n_vars):
            conditional_slopes(graph, &tables[0], v, &state[0], own)
            for i in range(graph.place_edges[v], graph.place_edges[v + 1]):
                place = graph.places[i]
                cell = graph.cell(graph.owners[place], &state[0])
                for s in range(graph.cards[v]):
                    slopes[at], cells[at] = own[s], cell + (s - state[v]) * graph.strides[place]
                    at += 1
    return np.asarray(slopes), np.asarray(cells), starts
