# The chart of a `FlatModel`, and the slope of the objective in it.
#
# Means, and a Cholesky factor's entries off its diagonal, are their own coordinates. The other
# entries move by their logarithms, and probabilities are then rescaled to sum to 1.

cdef void chart_units(const Plan* plan, const double* point, double* units) noexcept nogil:
    """For each entry that is its own coordinate, the deviation of its column; 0 for the rest."""
    cdef Py_ssize_t c, i, j, d = plan.d
    cdef const double* root
    cdef double unit
    memset(units, 0, 8 * plan.size)
    for c in range(plan.k):
        root = point + plan.roots + c * plan.root_size
        for i in range(d):
            unit = root[i] if plan.diagonal else sqrt(inner_product(root + i * d, root + i * d, d))
            units[plan.means + c * d + i] = unit
            for j in range(0 if plan.diagonal else i):
                units[plan.roots + (c * d + i) * d + j] = unit


cdef void chart_position(
    const Plan* plan, const double* origin, const double* units, const double* point, double* out
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(plan.size):
        if units[i] or point[i] == origin[i]:
            out[i] = point[i] - origin[i]
        else:
            out[i] = math.log(point[i] / origin[i])
            out[i] = out[i] if isfinite(out[i]) else 0


cdef void simplex_gradient(
    const double* counts, Py_ssize_t step, Py_ssize_t n, double pseudocount, const double* given,
    const double* probabilities, double* out,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(n):
        total += counts[j * step] + pseudocount if isnan(given[j]) else 0
    for j in range(n):
        out[j] = counts[j * step] + pseudocount - total * probabilities[j]


cdef void joint_gradient(
    const Plan* plan, const double* point, const double* sums, Py_ssize_t c, double* out,
    double* work,
) noexcept nogil:
    """For the whitener W: W'W firsts for the means, and W'(W seconds W' - n) for the root."""
    cdef Py_ssize_t i, j, d = plan.d
    cdef const double* root = point + plan.roots + c * d * d
    cdef const double* seconds = sums + plan.seconds + c * d * d
    cdef double* whitener = work
    cdef double* scatter = work + d * d
    cdef double* row = work + 2 * d * d
    cdef double* whitened = row + d
    cdef double* of_root = out + plan.roots + c * d * d
    invert_lower(root, d, whitener)
    for i in range(d):
        for j in range(i + 1):
            scatter[i * d + j] = scatter[j * d + i] = seconds[i * d + j]
    for i in range(d):
        memset(row, 0, 8 * d)
        for j in range(i + 1):
            add_multiple(row, whitener[i * d + j], scatter + j * d, i + 1)
        for j in range(i + 1):
            whitened[j] = inner_product(row, whitener + j * d, j + 1)
        whitened[i] -= sums[plan.totals + c]
        for j in range(i + 1):
            add_multiple(of_root + j * d, whitener[i * d + j], whitened, j + 1)
        add_multiple(out + plan.means + c * d,
                     inner_product(whitener + i * d, sums + plan.firsts + c * d, i + 1),
                     whitener + i * d, i + 1)
    for i in range(d):
        of_root[i * d + i] *= root[i * d + i]


cdef void chart_gradient(
    const Plan* plan, const double* point, const double* sums, const int8_t* flags, double* out,
    double* work,
) noexcept nogil:
    """That of the expected log-likelihood, which is the same. It is 0 for what cannot move."""
    cdef Py_ssize_t c, j, at, k = plan.k, d = plan.d, width = plan.width
    cdef const double* lines = sums + plan.lines
    cdef const double* seen = lines + plan.n_labels * width
    cdef const double* counted = seen + (plan.n_counts + 1) * width
    cdef const int64_t* edges = plan.label_edges
    cdef double variance, extra = plan.pseudocount
    memset(out, 0, 8 * plan.size)
    for at from 0 <= at < state_rows(plan) * k by k:
        simplex_gradient(sums + 1 + at, 1, k, extra, plan.given + at, point + at, out + at)
    for c in range(k):
        for j in range(plan.n_counts):
            at = plan.rates + c * plan.n_counts + j
            out[at] = counted[j * width + c] + extra - (seen[j * width + c] + extra) * point[at]
        for j in range(plan.n_labelled):
            at = plan.probs + c * plan.n_labels + edges[j]
            simplex_gradient(lines + edges[j] * width + c, width, edges[j + 1] - edges[j], extra,
                             plan.given + at, point + at, out + at)
        if not plan.diagonal:
            joint_gradient(plan, point, sums, c, out, work)
        for at in range(c * d, (c + 1) * d):
            if plan.diagonal:
                variance = point[plan.roots + at] * point[plan.roots + at]
                out[plan.means + at] = sums[plan.firsts + at] / variance
                out[plan.roots + at] = 0 if flags[at] else (
                    sums[plan.seconds + at] / variance - sums[plan.seen + at]
                )
            elif flags[at]:
                memset(out + plan.roots + c * d * d, 0, 8 * d * d)
    for at in range(plan.size):
        out[at] = out[at] if isnan(plan.given[at]) else 0
