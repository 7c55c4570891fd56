# Square matrices by rows, too small to be worth a call to LAPACK.

cdef inline double inner_product(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef Pack total = splat(0)
    cdef double rest = 0
    cdef Py_ssize_t i, whole = n // WIDTH * WIDTH
    for i from 0 <= i < whole by WIDTH:
        total += load_pack(x + i) * load_pack(y + i)
    for i in range(whole, n):
        rest += x[i] * y[i]
    return lane_sum(total) + rest


cdef inline void add_multiple(
    double* out, double factor, const double* x, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i, whole = n // WIDTH * WIDTH
    for i from 0 <= i < whole by WIDTH:
        add_pack(out + i, factor * load_pack(x + i))
    for i in range(whole, n):
        out[i] += factor * x[i]


cdef bint cholesky_in_place(double* matrix, Py_ssize_t d) noexcept nogil:
    """Of the lower triangle. False if the matrix is not positive definite."""
    cdef Py_ssize_t i, j
    cdef double* row
    cdef double inverse
    for j in range(d):
        row = matrix + j * d
        row[j] -= inner_product(row, row, j)
        if not row[j] > 0:
            return False
        row[j] = sqrt(row[j])
        inverse = 1 / row[j]
        # By columns, so that no product waits for the one before.
        for i in range(j + 1, d):
            matrix[i * d + j] -= inner_product(matrix + i * d, row, j)
            matrix[i * d + j] *= inverse
            row[i] = 0
    return True


cdef void invert_lower(const double* lower, Py_ssize_t d, double* out) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double* row
    cdef double inverse
    memset(out, 0, 8 * d * d)
    for j in range(d):
        row, inverse = out + j * d, 1 / lower[j * d + j]
        row[j] = 1
        for i in range(j + 1):
            row[i] *= inverse
        for i in range(j + 1, d):
            add_multiple(out + i * d, -lower[i * d + j], row, j + 1)
