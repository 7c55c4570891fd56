# The missing cells of Gaussian rows.


def fill_gaussian(
    double[:, ::1] x not None, const double[::1] mean not None,
    const double[:, ::1] precision not None, const double[::1] weights,
):
    """Put the conditional mean in place of each NaN. Return what each row's log density gains when
    those are integrated out, and the weighted sum of their conditional covariances.
    """
    cdef Py_ssize_t row, i, j, a, m, d = x.shape[1]
    cdef bint weighted = weights is not None
    if mean.shape[0] != d or np.shape(precision) != (d, d) or (
        weighted and weights.shape[0] != x.shape[0]
    ):
        raise ValueError("the model or the weights do not match the rows")
    gains, spread = np.zeros(x.shape[0]), np.zeros((d, d))
    cdef double[::1] gain = gains
    cdef double[:, ::1] total = spread
    cdef double[:, ::1] block = np.empty((d, d))
    cdef double[::1] pull = np.empty(d)
    cdef int64_t[::1] absent = np.empty(d + 1, np.int64)
    cdef double pivot, factor
    with nogil:
        for row in range(x.shape[0]):
            m = 0
            for j in range(d):
                if isnan(x[row, j]):
                    absent[m], x[row, j] = j, mean[j]
                    m += 1
            for i in range(m):
                pull[i] = 0
                for j in range(d):
                    pull[i] += precision[absent[i], j] * (x[row, j] - mean[j])
                for j in range(m):
                    block[i, j] = precision[absent[i], absent[j]]
            # Gauss and Jordan's inversion in place, which a positive-definite block lets go
            # unpivoted.
            for a in range(m):
                pivot, block[a, a] = block[a, a], 1
                gain[row] += 0.5 * math.log(2 * M_PI / pivot)
                for j in range(m):
                    block[a, j] /= pivot
                for i in range(m):
                    if i != a:
                        factor, block[i, a] = block[i, a], 0
                        for j in range(m):
                            block[i, j] -= factor * block[a, j]
            for i in range(m):
                for j in range(m):
                    x[row, absent[i]] -= block[i, j] * pull[j]
                    if weighted and m < d:
                        total[absent[i], absent[j]] += weights[row] * block[i, j]
    return gains, spread
