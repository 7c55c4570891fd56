# Gradient descent on a sum of compiled losses, or on a Python function.

cpdef enum Descent:
    RUNNING, CONVERGED, STALLED, DIVERGED

cdef enum:
    HALVINGS = 100


cdef class Function:
    """A function of `size` numbers. This one calls `python(x)` for the value and the gradient."""

    cdef readonly Py_ssize_t size
    cdef object python

    def __init__(self, Py_ssize_t size, python):
        if size < 1:
            raise ValueError("a function needs at least one coordinate")
        self.size, self.python = size, python

    cdef double at(self, const double* x, double* gradient) except? -1 nogil:
        with gil:
            value, found = self.python(np.array(<const double[:self.size]>x))
            np.asarray(<double[:self.size]>gradient)[:] = found
            return value

    def __call__(self, const double[::1] x not None):
        if not 0 < x.shape[0] == self.size:
            raise ValueError("a kernel needs one number for each coordinate")
        gradient = np.zeros(self.size)
        return self.at(&x[0], doubles(gradient)), gradient


@cython.final
cdef class LossSum(Function):
    """Terms (kind, weight, size, constants) over runs of coordinates, of which some are free."""

    cdef const int64_t[:, ::1] layout  # of each term: kind, size, and the number of constants
    cdef const double[::1] weights, constants
    cdef const int64_t[::1] free
    cdef double[:, ::1] scratch

    def __init__(self, terms, free):
        kinds, weights, sizes, constants = zip(*terms)
        layout = np.column_stack([kinds, sizes, [len(each) for each in constants]]).astype(np.int64)
        if not all(size > 0 and loss_fits(kind, n, size) for kind, size, n in layout):
            raise ValueError("a loss has the wrong number of constants or coordinates")
        if np.shape(free) != (sum(sizes),):
            raise ValueError("a kernel needs one flag for each coordinate")
        self.layout, self.weights = layout, np.array(weights, np.float64)
        self.constants = np.concatenate(constants, dtype=np.float64)
        self.free, self.scratch = np.flatnonzero(free).astype(np.int64), np.zeros((2, len(free)))
        Function.__init__(self, self.free.shape[0], None)

    cdef double at(self, const double* x, double* gradient) except? -1 nogil:
        cdef double* point = &self.scratch[0, 0]
        cdef double* slope = &self.scratch[1, 0]
        cdef const double* constants = &self.constants[0]
        cdef double value = 0
        cdef Py_ssize_t i, term, size
        if self.layout.shape[0] == 1 and self.size == self.scratch.shape[1] and (
            self.weights[0] == 1
        ):
            return loss_at(self.layout[0, 0], constants, self.layout[0, 2], x, self.size, gradient)
        for i in range(self.size):
            point[self.free[i]] = x[i]
        for term in range(self.layout.shape[0]):
            size = self.layout[term, 1]
            value += self.weights[term] * loss_at(
                self.layout[term, 0], constants, self.layout[term, 2], point, size, slope
            )
            for i in range(size):
                slope[i] *= self.weights[term]
            constants += self.layout[term, 2]
            point += size
            slope += size
        for i in range(self.size):
            gradient[i] = self.scratch[1, self.free[i]]
        return value


cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef inline bint all_below(const double* x, Py_ssize_t n, double limit) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not fabs(x[i]) < limit:
            return False
    return True


cdef inline bint sufficient(double before, double after, double fall, double turn) noexcept nogil:
    """Armijo's test. Where the values differ only by rounding, the slope at the end decides."""
    if fabs(after - before) > 1e-13 * greater(fabs(before), 1e-300):
        return after <= before - 1e-4 * fall
    return -0.8 <= turn <= 1 - 1e-9


cdef Py_ssize_t descend_on_a_line(
    LossSum loss, double* path, double* trace, Py_ssize_t rows, double step, double tol
) noexcept nogil:
    """Fixed steps on a loss of one coordinate, which stays in a register, while all goes well."""
    cdef int kind = loss.layout[0, 0]
    cdef const double* c = &loss.constants[0]
    cdef double value, slope = 0, x = path[0]
    cdef Py_ssize_t t
    if loss.scratch.shape[1] > 1 or loss.weights[0] != 1 or kind not in (LOG_SERIES, LOG_LINEAR):
        return 0
    for t in range(rows):
        value = (log_series_loss(c, &x, &slope) if kind == LOG_SERIES
                 else log_linear_loss(c, &x, &slope))
        if not (fabs(value) < 1e30 and tol <= fabs(slope) < INFINITY):
            return max(t - 1, 0)
        path[t], trace[t] = x, value
        x -= step * slope
    return rows - 1


def descend(
    Function function not None, double[:, ::1] path not None, double[::1] trace not None,
    double step, bint search, double tol,
):
    """Fill the rows after path[0]. Return how many, the outcome, and the step to try next."""
    cdef Py_ssize_t i, t = 0, size = function.size
    if size < 1 or path.shape[1] != size or not 0 < path.shape[0] == trace.shape[0]:
        raise ValueError("a kernel needs a row of the path and of the trace for each iteration")
    cdef cnp.ndarray scratch = new_table(2, size)
    cdef double* gradient = doubles(scratch)
    cdef double* following = gradient + size
    cdef double* x = &path[0, 0]
    cdef double value, length, square = 0, turn = 0
    cdef Descent outcome = RUNNING
    cdef LossSum loss = function if isinstance(function, LossSum) and not search else None
    with nogil:
        if loss is not None:
            t = descend_on_a_line(loss, x, &trace[0], trace.shape[0], step, tol)
            x += t
        trace[t] = function.at(x, gradient)
        while outcome == RUNNING:
            if all_below(gradient, size, tol):
                outcome = CONVERGED
            if outcome != RUNNING or t + 1 == trace.shape[0]:
                break
            length = step
            if search:
                square = dot(gradient, gradient, size)
            for _ in range(HALVINGS):
                for i in range(size):
                    x[size + i] = x[i] - length * gradient[i]
                value = function.at(x + size, following)
                if isfinite(value) and all_below(following, size, INFINITY):
                    if not search:
                        break
                    turn = dot(gradient, following, size) / square
                    if sufficient(trace[t], value, length * square, turn):
                        break
                length /= 2
            else:
                outcome = STALLED if search else DIVERGED
                break
            if search:
                # Barzilai and Borwein's step: the inverse of the curvature along the last one.
                step = length / (1 - turn) if turn < 0.999 else 4 * length
            t += 1
            x += size
            trace[t] = value
            gradient, following = following, gradient
            if fabs(value) > 1e300 or (tol > 0 and value > trace[0] + 1e30 * (1 + fabs(trace[0]))):
                outcome = DIVERGED
    return t, outcome, step
