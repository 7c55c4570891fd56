# The small problems in a regression's step: factoring its information, and the lasso.

from scipy.linalg.cython_lapack cimport dpotrf, dtrtri


def inverse_roots(const double[:, :, ::1] matrices not None, const double[:, ::1] scales not None):
    """Lower triangles W, such that W'W inverts each matrix; and the least of its pivots.

    Pivots are in units of the `scales`. One that is not positive gives 0, and a W of NaN.
    """
    cdef Py_ssize_t g, i, j, d = matrices.shape[1]
    if not (0 < d == matrices.shape[2] == scales.shape[1] < 2**15
            and scales.shape[0] == matrices.shape[0]):
        raise ValueError("a kernel needs square matrices, and a scale for each of their rows")
    roots, pivots = np.zeros((matrices.shape[0], d, d)), np.zeros(matrices.shape[0])
    cdef double[:, :, ::1] root = roots
    cdef double[::1] least = pivots
    cdef double[:, ::1] work = np.empty((d + 1, d))
    cdef double* factor = &work[0, 0]
    cdef double* units = &work[d, 0]
    cdef int order = d, failure
    with nogil:
        for g in range(matrices.shape[0]):
            for i in range(d):
                units[i] = 1 / sqrt(scales[g, i])
                for j in range(i + 1):
                    factor[i * d + j] = matrices[g, i, j] * units[i] * units[j]
            if d > BLAS_WIDTH:
                dpotrf("U", &order, factor, &order, &failure)
            else:
                failure = not cholesky_in_place(factor, d)
            least[g] = INFINITY
            for i in range(d):
                failure |= not positive_finite(factor[i * d + i])
                least[g] = lesser(least[g], factor[i * d + i] * factor[i * d + i])
            if failure:
                least[g] = 0
                root[g, :, :] = NAN
                continue
            if d > BLAS_WIDTH:
                dtrtri("U", "N", &order, factor, &order, &failure)
                memcpy(&root[g, 0, 0], factor, d * d * sizeof(double))
            else:
                invert_lower(factor, d, &root[g, 0, 0])
            for i in range(d):
                for j in range(d):
                    root[g, i, j] = root[g, i, j] * units[j] if j <= i else 0
    return roots, pivots


def lasso_sweeps(
    const double[:, ::1] matrix not None, const double[::1] diagonal not None,
    const double[::1] penalties not None, double[::1] point not None, double[::1] slope not None,
    int n_sweeps,
):
    """Coordinate ascent on a concave quadratic less Σ penalty |x|, which has `slope` at `point`.

    Both change in place. The matrix and the diagonal are the information, as `design_sums` lays it
    out. Gives what the last sweep gained.
    """
    cdef Py_ssize_t size = matrix.shape[0], n_narrow = matrix.shape[1], i, j
    if not (size == penalties.shape[0] == point.shape[0] == slope.shape[0]
            == n_narrow + diagonal.shape[0] and n_narrow > 0):
        raise ValueError("a kernel needs a slope and a penalty for each coordinate")
    cdef double curvature, pull, change, gain = 0
    with nogil:
        for _ in range(n_sweeps):
            gain = 0
            for j in range(size):
                curvature = matrix[j, j] if j < n_narrow else diagonal[j - n_narrow]
                if not curvature > 0:
                    continue
                pull = curvature * point[j] + slope[j]
                change = math.copysign(greater(fabs(pull) - penalties[j], 0), pull) / curvature
                change, point[j] = change - point[j], change
                if change == 0:
                    continue
                gain += curvature * change * change / 2
                add_multiple(&slope[0], -change, &matrix[j, 0], n_narrow)
                if j >= n_narrow:
                    slope[j] -= change * curvature
                    continue
                for i in range(n_narrow, size):
                    slope[i] -= change * matrix[i, j]
            if gain == 0:
                break
    return gain
