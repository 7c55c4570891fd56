# The graphical lasso, by ascent on one column of the covariance at a time.
#
# That column's best value is the covariance times the slopes of a lasso of it on the others.
# Coordinate descent finds those where it is quick, and an active-set method where it is not.

cdef enum:
    QUICK_PASSES = 8
    EXACT_ROUNDS = 200


cdef struct Lasso:
    Py_ssize_t d, column
    const double* cov
    const double* target
    const double* penalties
    double* slopes
    double* fitted  # cov times the slopes


cdef void set_fitted(const Lasso* lasso) noexcept nogil:
    cdef Py_ssize_t i
    memset(lasso.fitted, 0, 8 * lasso.d)
    for i in range(lasso.d):
        if lasso.slopes[i] != 0:
            add_multiple(lasso.fitted, lasso.slopes[i], lasso.cov + i * lasso.d, lasso.d)


cdef double lasso_pass(const Lasso* lasso, double least) noexcept nogil:
    """One pass, which skips changes up to `least`. The diagonal is 1. Give the largest change."""
    cdef Py_ssize_t i
    cdef double pull, slope, largest = 0
    for i in range(lasso.d):
        pull = lasso.slopes[i] + lasso.target[i] - lasso.fitted[i]
        slope = math.copysign(greater(fabs(pull) - lasso.penalties[i], 0), pull)
        if fabs(slope - lasso.slopes[i]) > least and i != lasso.column:
            add_multiple(lasso.fitted, slope - lasso.slopes[i], lasso.cov + i * lasso.d, lasso.d)
            largest = greater(largest, fabs(slope - lasso.slopes[i]))
            lasso.slopes[i] = slope
    return largest


cdef void drop_from_factor(double* lower, Py_ssize_t k, Py_ssize_t gone) noexcept nogil:
    """The Cholesky factor without one row and column, whose rows then lie k - 1 apart."""
    cdef Py_ssize_t i, j
    cdef double length, cosine, sine, first, second
    for j in range(gone + 1, k):
        first, second = lower[j * k + j - 1], lower[j * k + j]
        length = math.hypot(first, second)
        cosine, sine = first / length, second / length
        for i in range(j, k):
            first, second = lower[i * k + j - 1], lower[i * k + j]
            lower[i * k + j - 1] = cosine * first + sine * second
            lower[i * k + j] = cosine * second - sine * first
    for i in range(k - 1):
        memmove(lower + i * (k - 1), lower + (i + (i >= gone)) * k, 8 * (i + 1))


cdef bint solve_active(
    const Lasso* lasso, int32_t* active, double* lower, double* goal
) noexcept nogil:
    """The best slopes with the present signs. One that would change its sign stops at 0."""
    cdef Py_ssize_t i, j, gone, k = 0
    cdef double share, slope
    for i in range(lasso.d):
        active[k] = i
        k += lasso.slopes[i] != 0
    for i in range(k):
        for j in range(i + 1):
            lower[i * k + j] = lasso.cov[active[i] * lasso.d + active[j]]
    if not cholesky_in_place(lower, k):
        return False
    while k:
        for i in range(k):
            j = active[i]
            goal[i] = lasso.target[j] - math.copysign(lasso.penalties[j], lasso.slopes[j])
            goal[i] = (goal[i] - inner_product(lower + i * k, goal, i)) / lower[i * k + i]
        for i in range(k - 1, -1, -1):
            goal[i] /= lower[i * k + i]
            add_multiple(goal, -goal[i], lower + i * k, i)
        share, gone = 1, NONE
        for i in range(k):
            slope = lasso.slopes[active[i]]
            if (goal[i] * slope < 0 and lasso.penalties[active[i]] > 0
                    and slope / (slope - goal[i]) < share):
                share, gone = slope / (slope - goal[i]), i
        for i in range(k):
            lasso.slopes[active[i]] += share * (goal[i] - lasso.slopes[active[i]])
        if gone == NONE:
            break
        lasso.slopes[active[gone]] = 0
        drop_from_factor(lower, k, gone)
        memmove(active + gone, active + gone + 1, 4 * (k - 1 - gone))
        k -= 1
    set_fitted(lasso)
    return True


def graphical_lasso_columns(
    const double[:, ::1] target not None, const double[:, ::1] penalties not None,
    double[:, ::1] cov not None, double[:, ::1] slopes not None, double[::1] residuals not None,
    Py_ssize_t start, Py_ssize_t stop, bint exactly,
):
    """Update some columns of `cov`, whose diagonal is 1, with their slopes and residual variances.

    Give the largest change, over its column's residual variance; or NaN if `cov` is singular.
    Unless `exactly`, a lasso that converges quickly is solved only roughly.
    """
    cdef Py_ssize_t i, j, d = target.shape[0]
    if not (np.shape(target) == np.shape(penalties) == np.shape(cov) == np.shape(slopes) == (d, d)
            and residuals.shape[0] == d and 0 <= start < stop <= d):
        raise ValueError("a kernel needs square matrices of one size, and some of their columns")
    cdef double[:, ::1] work = np.empty((d + 2, d))
    cdef int32_t[::1] active = np.empty(d + 1, np.int32)
    cdef Lasso lasso = Lasso(d, 0, &cov[0, 0], NULL, NULL, NULL, &work[0, 0])
    cdef double first, last, change, largest = 0
    cdef bint is_solved
    with nogil:
        for j in range(start, stop):
            lasso.column, lasso.slopes = j, &slopes[j, 0]
            lasso.target, lasso.penalties = &target[j, 0], &penalties[j, 0]
            set_fitted(&lasso)
            first, is_solved = lasso_pass(&lasso, 0), False
            for _ in range(0 if exactly else QUICK_PASSES):
                last = lasso_pass(&lasso, 0.1 * first)
                is_solved = last == 0
                if is_solved:
                    break
            for _ in range(0 if is_solved else EXACT_ROUNDS):
                if not solve_active(&lasso, &active[0], &work[2, 0], &work[1, 0]):
                    break
                if lasso_pass(&lasso, 1e-13) == 0:
                    break
            residuals[j], change = 1 - inner_product(lasso.slopes, lasso.fitted, d), 0
            if not residuals[j] > 0:
                largest = NAN
                break
            lasso.fitted[j] = 1
            for i in range(d):
                change = greater(change, fabs(lasso.fitted[i] - cov[j, i]))
                cov[j, i] = cov[i, j] = lasso.fitted[i]
            largest = greater(largest, change / residuals[j])
    return largest
