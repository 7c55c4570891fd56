# Hidden Markov chains, from a table with a row of log-likelihoods for each step.
#
# The forward pass turns each row into filtered probabilities, and the backward pass into smoothed
# ones, in place. A step at which any state is nearly unreachable keeps logarithms instead, since
# only there can a probability too small for float64 come to matter.

cdef double FAINT = 1e-100


cdef struct Markov:
    Py_ssize_t k, width      # the states, and those padded to whole packs
    const double* forward    # the transitions, k x width
    const double* backward   # transposed
    const double* logs       # of `backward`
    const double* log_initial
    double* work             # 4 x width


cdef inline int allow_interrupt(Py_ssize_t t, Py_ssize_t k) except -1 nogil:
    cdef Py_ssize_t period = 1 << 18 if k < 32 else 1 << 10
    if (t + 1) & (period - 1) == 0:
        with gil:
            PyErr_CheckSignals()
    return 0


cdef inline void propagate(
    const double* matrix, const double* vector, Py_ssize_t k, Py_ssize_t width, double* out
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Pack even, odd
    for j from 0 <= j < width by WIDTH:
        even, odd = vector[0] * load_pack(matrix + j), splat(0)
        for i in range(1, k - 1, 2):
            odd += vector[i] * load_pack(matrix + i * width + j)
            even += vector[i + 1] * load_pack(matrix + (i + 1) * width + j)
        if k % 2 == 0:
            odd += vector[k - 1] * load_pack(matrix + (k - 1) * width + j)
        store_pack(out + j, even + odd)


cdef inline double row_top(const double* row, Py_ssize_t width) noexcept nogil:
    cdef Pack top = splat(-DBL_MAX)
    cdef Py_ssize_t j
    for j from 0 <= j < width by WIDTH:
        top = greatest_of(load_pack(row + j), top)
    cdef double best = lane(top, 0)
    for j in range(1, WIDTH):
        best = greater(lane(top, j), best)
    return best


cdef inline void exp_row(
    const double* row, double less, Py_ssize_t width, double* out
) noexcept nogil:
    cdef Py_ssize_t j
    for j from 0 <= j < width by WIDTH:
        store_pack(out + j, pack_exp(load_pack(row + j) - less))


cdef double log_arrival(const Markov* chain, const double* logs, Py_ssize_t j) noexcept nogil:
    cdef const double* into = chain.logs + j * chain.width
    cdef double top = -DBL_MAX, total = 0
    cdef Py_ssize_t i
    for i in range(chain.k):
        top = greater(logs[i] + into[i], top)
    for i in range(chain.k):
        if logs[i] + into[i] > top - 40:
            total += math.exp(logs[i] + into[i] - top)
    return top + math.log(total)


cdef inline bint any_faint(const double* predicted, Py_ssize_t k, Py_ssize_t width) noexcept nogil:
    cdef Bits faint = bits_of(splat(0))
    cdef Py_ssize_t j
    cdef bint last = False
    for j from 0 <= j < width - WIDTH by WIDTH:
        faint |= is_below(load_pack(predicted + j), splat(FAINT))
    for j in range(width - WIDTH, k):
        last |= predicted[j] < FAINT
    return last or any_lane(faint)


cdef inline double filter_steps(
    const Markov* chain, Py_ssize_t k, Py_ssize_t width, double* table, Py_ssize_t n,
    uint8_t* in_logs, double* steps,
) except? 1e300 nogil:
    """Return the log-likelihood, and write each step's to `steps` unless that is NULL."""
    cdef double* predicted = chain.work
    cdef double* log_predicted = predicted + width
    cdef double* filtered = log_predicted + width
    cdef double* row
    cdef double top, total, loglik = 0, product = 1
    cdef bint exact = True  # whether `log_predicted` holds this step's prediction
    cdef Py_ssize_t t, j
    cdef Pack joint, sums
    memcpy(log_predicted, chain.log_initial, 8 * width)
    for t in range(n):
        allow_interrupt(t, k)
        row = table + t * width
        if exact:
            for j in range(width):
                row[j] += log_predicted[j]
        top, sums = row_top(row, width), splat(0)
        for j from 0 <= j < width by WIDTH:
            joint = pack_exp(load_pack(row + j) - top)
            joint = only(is_below(splat(1e-190), joint), joint)
            if not exact:
                joint *= load_pack(predicted + j)
            store_pack(filtered + j, joint)
            sums += joint
        total = lane_sum(sums)
        if not total > 0:
            for j in range(t, n if steps != NULL else 0):
                steps[j] = -INFINITY if j == t else NAN
            return -INFINITY
        loglik += top
        product *= total
        if not 1e-100 < product < 1e100:
            loglik, product = loglik + math.log(product), 1
        if steps != NULL:
            steps[t] = top + math.log(total)
        propagate(chain.forward, filtered, k, width, filtered + width)
        # The shares that were dropped are below 1e-190 of a total that may be small.
        in_logs[t] = any_faint(filtered + width, k, width)
        if in_logs[t]:
            for j in range(k):
                row[j] += (0 if exact else math.log(predicted[j])) - (top + math.log(total))
            for j in range(k):
                log_predicted[j] = (math.log(filtered[width + j] / total)
                                    if filtered[width + j] >= FAINT else log_arrival(chain, row, j))
        else:
            for j from 0 <= j < width by WIDTH:
                store_pack(row + j, load_pack(filtered + j) * (1 / total))
                store_pack(predicted + j, load_pack(filtered + width + j) * (1 / total))
        exact = in_logs[t]
    return loglik + math.log(product)


cdef inline int smooth_steps(
    const Markov* chain, Py_ssize_t k, Py_ssize_t width, double* table, Py_ssize_t n,
    const uint8_t* in_logs, double weight, double* products, double* moves,
) except -1 nogil:
    """Expected transitions are `moves`, plus `products` times the transition matrix."""
    cdef double* ratios = chain.work
    cdef double* filtered = ratios + width
    cdef double* back = filtered + width
    cdef double* rare = back + width
    cdef double* row = table + (n - 1) * width
    cdef double* now
    cdef double arrival, share
    cdef Py_ssize_t t, i, j
    if in_logs[n - 1]:
        exp_row(row, 0, width, row)
    for j in range(width):
        row[j] *= weight
    for t in range(n - 2, -1, -1):
        allow_interrupt(t, k)
        now = row = table + t * width
        if in_logs[t]:
            exp_row(row, 0, width, filtered)
            now = filtered
        propagate(chain.forward, now, k, width, ratios)
        if in_logs[t]:
            memset(rare, 0, 8 * width)
            for j in range(k):
                if ratios[j] < FAINT:
                    ratios[j], arrival = INFINITY, log_arrival(chain, row, j)
                    for i in range(k if row[width + j] > 0 else 0):
                        share = math.exp(row[i] + chain.logs[j * width + i] - arrival)
                        share *= row[width + j]
                        moves[i * width + j] += share
                        rare[i] += share
        for j from 0 <= j < width by WIDTH:
            store_pack(ratios + j, load_pack(row + width + j) * (
                splat(1) / greatest_of(load_pack(ratios + j), splat(1e-300))
            ))
        propagate(chain.backward, ratios, k, width, back)
        for i in range(k):
            for j from 0 <= j < width by WIDTH:
                add_pack(products + i * width + j, now[i] * load_pack(ratios + j))
        for j from 0 <= j < width by WIDTH:
            store_pack(row + j, load_pack(now + j) * load_pack(back + j))
        for j in range(k if in_logs[t] else 0):
            row[j] += rare[j]
    return 0


cdef inline double smooth_with_size(
    const Markov* chain, Py_ssize_t k, double* table, Py_ssize_t n, uint8_t* in_logs, double* steps,
    double weight, double* products,
) except? 1e300 nogil:
    cdef Py_ssize_t t, width = packs_in(k) * WIDTH
    cdef double loglik = filter_steps(chain, k, width, table, n, in_logs, steps)
    if loglik == -INFINITY:
        memset(table, 0, 8 * n * width)
    elif products != NULL:
        smooth_steps(chain, k, width, table, n, in_logs, weight, products, products + k * width)
    else:
        for t in range(n):
            if in_logs[t]:
                exp_row(table + t * width, 0, width, table + t * width)
    return loglik


cdef double smooth_sequence(
    const Markov* chain, double* table, Py_ssize_t n, uint8_t* in_logs, double* steps,
    double weight, double* products,
) except? 1e300 nogil:
    """The log-likelihood of one sequence. With no `products`, which `moves` follow, only filter."""
    # A constant size lets the compiler unroll the loops.
    if chain.k == 2:
        return smooth_with_size(chain, 2, table, n, in_logs, steps, weight, products)
    if chain.k == 3:
        return smooth_with_size(chain, 3, table, n, in_logs, steps, weight, products)
    if chain.k == 4:
        return smooth_with_size(chain, 4, table, n, in_logs, steps, weight, products)
    if chain.k == 8:
        return smooth_with_size(chain, 8, table, n, in_logs, steps, weight, products)
    return smooth_with_size(chain, chain.k, table, n, in_logs, steps, weight, products)


cdef Markov laid_out_chain(
    const double* initial, const double* transition, Py_ssize_t k, Py_ssize_t width, double* zeros
) noexcept nogil:
    """It takes 3 k + 6 rows of memory."""
    cdef Py_ssize_t i, j, size = k * width
    for i in range(width):
        zeros[3 * size + i] = math.log(initial[i]) if i < k else -INFINITY
        for j in range(k):
            if i < k:
                zeros[i * width + j] = zeros[size + j * width + i] = transition[i * k + j]
            zeros[2 * size + j * width + i] = math.log(zeros[size + j * width + i])
    return Markov(
        k, width, zeros, zeros + size, zeros + 2 * size, zeros + 3 * size, zeros + 3 * size + width
    )


@cython.internal
cdef class _Chain:
    cdef Markov chain
    cdef object arrays

    def __init__(self, initial, transition, double[:, ::1] table, const int64_t[::1] edges):
        k, width = len(initial), table.shape[1]
        check_edges(edges, table.shape[0])
        if np.shape(transition) != (k, k) or not k or width != packs_in(k) * WIDTH:
            raise ValueError("the table needs a column for each state, padded to whole packs")
        cdef const double[:, ::1] rows = np.array([initial, *transition], np.float64)
        self.arrays = np.zeros((3 * k + 6, width))
        np.asarray(table)[:, k:] = -INFINITY
        self.chain = laid_out_chain(&rows[0, 0], &rows[1, 0], k, width, doubles(self.arrays))


def forward_backward(
    double[:, ::1] table not None, const int64_t[::1] edges not None, initial, transition,
    const double[::1] weights, double[::1] steps,
):
    """Each sequence's log-likelihood, and the expected transitions.

    With a weight for each sequence the table becomes its weighted smoothed probabilities, and
    without, its filtered ones. `steps` takes each row's log-likelihood given those before it.
    """
    cdef _Chain holder = _Chain(initial, transition, table, edges)
    cdef const Markov* chain = &holder.chain
    cdef Py_ssize_t s, n, k = chain.k, width = chain.width, count = edges.shape[0] - 1
    cdef bint smooths = weights is not None
    if smooths and weights.shape[0] != count:
        raise ValueError("a kernel needs one weight for each sequence")
    cdef double* each_step = sized(steps, table.shape[0])
    cdef cnp.ndarray totals = np.zeros(count), sums = new_table(2 * k, width)
    cdef uint8_t[::1] in_logs = np.zeros(table.shape[0] + 1, np.uint8)
    cdef double* logliks = doubles(totals)
    cdef double* products = doubles(sums) if smooths else NULL
    cdef double* own
    with nogil:
        for s in range(count):
            n = edges[s + 1] - edges[s]
            if not n:
                continue
            own = NULL if each_step == NULL else each_step + edges[s]
            logliks[s] = smooth_sequence(chain, &table[edges[s], 0], n, &in_logs[edges[s]], own,
                                         weights[s] if smooths else 1, products)
    return totals, sums[:k, :k] * transition + sums[k:, :k]


def viterbi(double[:, ::1] table not None, const int64_t[::1] edges not None, initial, transition):
    """The likeliest path of each sequence, or -1 throughout where none is possible."""
    cdef _Chain holder = _Chain(initial, transition, table, edges)
    cdef const Markov* chain = &holder.chain
    cdef Py_ssize_t s, t, i, j, best, k = chain.k, width = chain.width
    with np.errstate(divide="ignore"):
        onward = np.log(holder.arrays[:k])
    cdef const double[:, ::1] logs = onward
    out = np.full(table.shape[0], -1, np.int64)
    cdef int64_t[::1] path = out
    cdef double* row
    cdef double top
    cdef Pack arrival
    with nogil:
        for s in range(edges.shape[0] - 1):
            for t in range(edges[s], edges[s + 1]):
                allow_interrupt(t, k)
                row = &table[t, 0]
                top = 0 if t == edges[s] else row_top(row - width, width)
                for j from 0 <= j < width by WIDTH:
                    arrival = splat(-INFINITY) if t > edges[s] else load_pack(chain.log_initial + j)
                    for i in range(0 if t == edges[s] else k):
                        arrival = greatest_of(row[i - width] + load_pack(&logs[i, j]), arrival)
                    add_pack(row + j, arrival - top)
            for t in range(edges[s + 1] - 1, edges[s] - 1, -1):
                row, best = &table[t, 0], 0
                for i in range(k):
                    row[i] += 0 if t == edges[s + 1] - 1 else logs[i, path[t + 1]]
                    best = i if row[i] > row[best] else best
                if not row[best] > -INFINITY:
                    break
                path[t] = best
    return out


def walk_chain(const double[:, ::1] cumulative not None, const double[::1] uniforms not None,
               const int64_t[::1] edges not None):
    """States by inversion. The rows are each state's transitions, and then the initial ones."""
    cdef Py_ssize_t s, t, state, k = cumulative.shape[1]
    check_edges(edges, uniforms.shape[0])
    if cumulative.shape[0] != k + 1 or not k:
        raise ValueError("a kernel needs a row for each state, and one more")
    out = np.zeros(uniforms.shape[0], np.int64)
    cdef int64_t[::1] path = out
    with nogil:
        for s in range(edges.shape[0] - 1):
            state = k
            for t in range(edges[s], edges[s + 1]):
                while path[t] < k - 1 and cumulative[state, path[t]] <= uniforms[t]:
                    path[t] += 1
                state = path[t]
    return out
