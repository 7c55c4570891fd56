# Raises a covariance matrix until no direction is narrower than the floors of its columns allow.
# That is the maximum of the likelihood within them.

from scipy.linalg.cython_lapack cimport dsyev

cdef double FLATTEST = 1e-9  # of a variance, that may be left given the other columns

cdef enum:
    # A column's own spread is at its floor; or its spread given the others is.
    LOW = 1
    FLAT = 2


cdef inline Py_ssize_t floors_work(Py_ssize_t d) noexcept nogil:
    return d * d + 40 * d


cdef bint is_far_above_floors(
    const double* root, Py_ssize_t d, const double* floors, double* work
) noexcept nogil:
    """A quick test of a Cholesky factor, by the trace of the precision in units of the floors."""
    cdef Py_ssize_t i, j
    cdef double* least = work + d * d
    cdef double trace = 0
    invert_lower(root, d, work)
    for i in range(d):
        least[i] = FLATTEST * inner_product(root + i * d, root + i * d, i + 1)
        least[i] = greater(least[i], floors[i] * floors[i])
        for j in range(i + 1):
            work[i * d + j] *= work[i * d + j]
        trace += inner_product(work + i * d, least, i + 1)
    return trace < 1


cdef void raise_to_floors(
    double* cov, Py_ssize_t d, const double* floors, int8_t* flags, double* work
) noexcept nogil:
    """Of the lower triangle. Each direction that is raised flags one column."""
    cdef double* axes = work
    cdef double* least = work + d * d
    cdef double* eigenvalues = least + d
    cdef double* involved = eigenvalues + d  # each column's part in the directions that are raised
    cdef Py_ssize_t i, j, m, n_flat = 0
    cdef int size = d, room = 37 * d, failure
    memcpy(axes, cov, 8 * d * d)
    for i in range(d):
        least[i] = sqrt(greater(floors[i] * floors[i], FLATTEST * cov[i * d + i]))
        axes[i * d + i] -= least[i] * least[i]
        flags[i] = 0 if cov[i * d + i] > floors[i] * floors[i] else LOW
        n_flat -= flags[i]
    if cholesky_in_place(axes, d):
        return
    for i in range(d):
        for j in range(i + 1):
            axes[i * d + j] = cov[i * d + j] / least[i] / least[j]
            if not isfinite(axes[i * d + j]):
                return
    dsyev(b"V", b"U", &size, axes, &size, eigenvalues, involved + d, &room, &failure)
    memset(involved, 0, 8 * d)
    for m in range(0 if failure else d):
        if eigenvalues[m] >= 1:
            break
        n_flat += 1
        for i in range(d):
            involved[i] += axes[m * d + i] * axes[m * d + i]
            axes[m * d + i] *= least[i] * sqrt(1 - eigenvalues[m])
            add_multiple(cov + i * d, axes[m * d + i], axes + m * d, i + 1)
    for m in range(n_flat):
        j = -1
        for i in range(d):
            j = i if not flags[i] and (j < 0 or involved[i] > involved[j]) else j
        flags[j] = FLAT


def floored_covariances(stack, const double[::1] floors not None):
    """A copy of some covariance matrices, each raised to the floors; and a flag for each column."""
    cdef Py_ssize_t c, d = floors.shape[0]
    if not 0 < d < 40_000 or np.shape(stack)[1:] != (d, d):
        raise ValueError("the matrices do not match the floors")
    cdef cnp.ndarray lower = np.ascontiguousarray(np.tril(stack), np.float64)
    cdef cnp.ndarray flags = np.zeros((len(lower), d), np.int8), work = np.empty(floors_work(d))
    for c in range(len(lower)):
        raise_to_floors(doubles(lower) + c * d * d, d, &floors[0],
                        <int8_t*>doubles(flags) + c * d, doubles(work))
    return lower + np.tril(lower, -1).swapaxes(1, 2), flags
