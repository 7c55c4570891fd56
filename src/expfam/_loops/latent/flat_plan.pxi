# A mixture or an HMM as one flat vector, and its M-step.
#
# Its components are products of Gaussian columns, columns of counts and columns of labels.
# A point holds the states' probabilities, and then each of these for every component: the means,
# the roots (standard deviations, or a Cholesky factor), the rates, and the labels' probabilities.
# The sums of an E-step hold the log-likelihood, the states' counts, each component's weight, its
# weight in each Gaussian column, its moments about the point's means, and the lines of `Lookups`.

cdef struct Plan:
    Py_ssize_t k, width, d, root_size, n_counts, n_labelled, n_labels, n_lines
    bint chain, diagonal, tied, spherical
    Py_ssize_t means, roots, rates, probs, size                    # where they start in a point
    Py_ssize_t totals, seen, firsts, seconds, lines, sums_size  # and in the sums
    const int64_t* label_edges  # of each column's labels, among those of all
    const double* given         # a point, with NaN for each entry that is free
    const double* floors        # the least standard deviation in each Gaussian column
    double pseudocount


cdef void estimate_simplex(
    const double* counts, Py_ssize_t step, Py_ssize_t n, double pseudocount, const double* given,
    double* out,
) noexcept nogil:
    """Shares of the counts. With no counts, `out` stays. Beside free entries, a given one is 0."""
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(n):
        if isnan(given[j]):
            total += counts[j * step] + pseudocount
    for j in range(n if total > 0 else 0):
        if isnan(given[j]):
            out[j] = (counts[j * step] + pseudocount) / total


cdef inline Py_ssize_t state_rows(const Plan* plan) noexcept nogil:
    """The weights; or the initial probabilities and each row of the transitions."""
    return plan.k + 1 if plan.chain else 1


cdef void estimate_discrete(const Plan* plan, const double* sums, double* out) noexcept nogil:
    cdef Py_ssize_t c, j, at, k = plan.k, width = plan.width
    cdef const double* lines = sums + plan.lines
    cdef const double* seen = lines + plan.n_labels * width
    cdef const double* counted = seen + (plan.n_counts + 1) * width
    cdef const int64_t* edges = plan.label_edges
    cdef double extra = plan.pseudocount
    for at from 0 <= at < state_rows(plan) * k by k:
        estimate_simplex(sums + 1 + at, 1, k, extra, plan.given + at, out + at)
    for c in range(k):
        for j in range(plan.n_counts):
            at = plan.rates + c * plan.n_counts + j
            if isnan(plan.given[at]) and seen[j * width + c] + extra > 0:
                out[at] = (counted[j * width + c] + extra) / (seen[j * width + c] + extra)
        for j in range(plan.n_labelled):
            at = plan.probs + c * plan.n_labels + edges[j]
            estimate_simplex(lines + edges[j] * width + c, width, edges[j + 1] - edges[j], extra,
                             plan.given + at, out + at)


cdef void estimate_moments(
    const Plan* plan, const double* point, const double* sums, Py_ssize_t c, double* out,
    double* work,
) noexcept nogil:
    """A component's means, and in place of its roots their squares; 0 where it has no rows."""
    cdef Py_ssize_t i, j, at, d = plan.d
    cdef const double* seen = sums + plan.seen + c * d
    cdef const double* seconds = sums + plan.seconds + c * plan.root_size
    cdef double* spread = out + plan.roots + c * plan.root_size
    cdef double* shift = work       # of the rows' mean from the point's
    cdef double* misfit = work + d  # of the new mean from the rows'
    memset(spread, 0, 8 * plan.root_size)
    for i in range(d):
        if not seen[i] > 0:
            continue
        at = plan.means + c * d + i
        shift[i] = sums[plan.firsts + c * d + i] / seen[i]
        if isnan(plan.given[at]):
            out[at] = point[at] + shift[i]
        misfit[i] = (out[at] - point[at]) - shift[i]
        for j in range(i if plan.diagonal else 0, i + 1):
            at = i if plan.diagonal else i * d + j
            spread[at] = seconds[at] / seen[i] - shift[i] * shift[j] + misfit[i] * misfit[j]


cdef void constrain_spreads(const Plan* plan, const double* sums, double* spreads) noexcept nogil:
    cdef Py_ssize_t c, i, column, d = plan.d, size = plan.root_size
    cdef const double* seen = sums + plan.seen
    cdef double total, weight
    for i in range(size if plan.tied else 0):
        column, total, weight = i if plan.diagonal else i // d, 0, 0
        for c in range(plan.k):
            total += seen[c * d + column] * spreads[c * size + i]
            weight += seen[c * d + column]
        for c in range(plan.k):
            spreads[c * size + i] = total / weight
    for c in range(plan.k if plan.spherical else 0):
        total = inner_product(spreads + c * d, seen + c * d, d)
        total /= weighted_total(seen + c * d, NULL, d)
        for i in range(d):
            spreads[c * d + i] = total


cdef void rescale_simplexes(const Plan* plan, double* point) noexcept nogil:
    cdef Py_ssize_t c, j, at, k = plan.k
    cdef const int64_t* edges = plan.label_edges
    for at from 0 <= at < state_rows(plan) * k by k:
        estimate_simplex(point + at, 1, k, 0, plan.given + at, point + at)
    for c in range(k):
        for j in range(plan.n_labelled):
            at = plan.probs + c * plan.n_labels + edges[j]
            estimate_simplex(point + at, 1, edges[j + 1] - edges[j], 0, plan.given + at, point + at)


cdef double log_prior_of(const Plan* plan, const double* point) noexcept nogil:
    """What the pseudocount adds to the objective."""
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(plan.size if plan.pseudocount else 0):
        if isnan(plan.given[i]) and not plan.means <= i < plan.rates:
            total += math.log(point[i]) - (point[i] if plan.rates <= i < plan.probs else 0)
    return plan.pseudocount * total
