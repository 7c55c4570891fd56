# The moment-matching equations that have no closed form, and the one Newton solver for them.
# Each solver returns the root and its number of steps; the root is NaN where there is none.

cdef enum:
    INNER_STEPS = 100
    MOST_CONSTANTS = 4  # of an equation, with the cap on its steps

cdef object FLOAT64 = np.float64


cdef struct Residual:
    double value  # negative below the root, and positive above
    double slope  # its derivative in log x


cdef struct Root:
    double x
    int steps


ctypedef Residual (*Equation)(double x, const void* given) noexcept nogil


cdef inline Root newton(
    Equation equation, const void* given, double x, int max_steps
) noexcept nogil:
    """Newton's method in log x, kept within a bracket and a reach that doubles until it has one."""
    cdef double low = 0, high = INFINITY, reach = 1, step, moved
    cdef Residual residual
    cdef int steps
    for steps in range(max_steps):
        if not positive_finite(x):
            return Root(NAN, steps)
        residual = equation(x, given)
        if residual.value < 0:
            low = x
        elif residual.value > 0:
            high = x
        else:
            return Root(x if residual.value == 0 else NAN, steps)
        step = -residual.value / residual.slope
        if not (0 < residual.slope < INFINITY and fabs(step) <= reach):
            step = math.copysign(reach, -residual.value)
            reach = lesser(2 * reach, 32)
        elif fabs(step) < 1e-9:
            # Convergence is quadratic, so this step leaves an error below the rounding.
            return Root(x + x * step, steps + 1)
        moved = x * math.exp(step)
        if not low < moved < high:
            moved = sqrt(low) * sqrt(high)
        x = moved
        if high - low < 1e-15 * low:
            return Root(x, steps + 1)
    return Root(x, max_steps)


cdef Residual gamma_equation(double shape, const void* given) noexcept nogil:
    cdef Psi psi = psi_of(shape)
    cdef double ratio = (<const double*>given)[0] / psi.gap
    return Residual(1 - 1 / ratio, psi.slope / (psi.gap * ratio))


@cython.ufunc
cdef (double, int) solve_gamma_shape(double gap, double max_steps) noexcept nogil:
    """The a with log a - digamma(a) = gap."""
    if not positive_finite(gap):
        return NAN, 0
    # Greenwood and Durand's approximation, within 0.02% up to a gap of 17.
    cdef double start = (
        0.5000876 + gap * (0.1648852 - gap * 0.0544274) if gap <= 0.5772
        else (8.898919 + gap * (9.05995 + gap * 0.9775373)) / (17.79728 + gap * (11.968477 + gap))
    ) / gap
    cdef Root root = newton(gamma_equation, &gap, start, <int>max_steps)
    return root.x, root.steps


cdef Residual digamma_equation(double a, const void* given) noexcept nogil:
    cdef double base = (<const double*>given)[0], gap = (<const double*>given)[1]
    cdef Psi psi = psi_of(a)
    return Residual(log_ratio_of(a, base) - psi.gap + gap, 1 + psi.slope)


cdef Root inverse_digamma(double base, double gap, int max_steps) noexcept nogil:
    cdef double[2] given = [base, gap]
    cdef double target = math.log(base) - gap
    if not positive_finite(base):
        return Root(NAN, 0)
    cdef double start = math.exp(target) + 0.5 if target >= -2.22 else -1 / (target + 0.5772)
    return newton(digamma_equation, given, start, max_steps)


@cython.ufunc
cdef (double, int) solve_digamma(double base, double gap, double max_steps) noexcept nogil:
    """The a with digamma(a) = log(base) - gap."""
    cdef Root root = inverse_digamma(base, gap, <int>max_steps)
    return root.x, root.steps


cdef Residual beta_equation(double a, const void* given) noexcept nogil:
    cdef double b = (<const double*>given)[0], target = (<const double*>given)[1]
    cdef Psi drop = psi_drop(a, b)
    cdef double rise = math.log1p(b / a) + drop.gap
    return Residual(math.log(target / rise), (b / (a + b) + drop.slope) / rise)


@cython.ufunc
cdef (double, int) solve_beta_shape(double target, double b, double max_steps) noexcept nogil:
    """The a with digamma(a + b) - digamma(a) = target."""
    cdef double[2] given = [b, target]
    cdef double start = b / math.expm1(target) + lesser(b, 0.5) / (0.5 + target)
    cdef Root root = newton(beta_equation, given, start, <int>max_steps)
    return root.x, root.steps


cdef struct Simplex:
    const double* means
    const double* gaps
    double* alpha
    Py_ssize_t size


cdef Residual dirichlet_equation(double total, const void* given) noexcept nogil:
    """1 - sum(alpha) / total, where each alpha matches its own moment given the total."""
    cdef const Simplex* data = <const Simplex*>given
    cdef Psi whole = psi_of(total), part
    cdef Residual residual = Residual(0, 0)
    cdef double base, gap, alpha, tilt
    cdef Py_ssize_t j
    for j in range(data.size):
        base, gap = total * data.means[j], data.gaps[j] + whole.gap
        alpha = data.alpha[j] = inverse_digamma(base, gap, INNER_STEPS).x
        part = psi_of(alpha)
        # log(alpha / base), refined by one more Newton step: it may be below alpha's rounding.
        tilt = log_ratio_of(alpha, base)
        tilt = (tilt * part.slope + (part.gap - gap)) / (1 + part.slope)
        residual.value -= data.means[j] * math.expm1(tilt)
        residual.slope += alpha / total * (part.slope - whole.slope) / (1 + part.slope)
    return residual


def solve_dirichlet(means, gaps, int max_steps):
    """The alpha with E log x = log(means) - gaps, along the last axis. The means sum to 1."""
    means, gaps = (np.ascontiguousarray(a, np.float64) for a in np.broadcast_arrays(means, gaps))
    alpha = np.full_like(means, NAN)
    steps = np.zeros(means.shape[:means.ndim - 1], np.int32)
    cdef int32_t[::1] counts = steps.reshape(-1)
    cdef Simplex data = Simplex(
        doubles(means), doubles(gaps), doubles(alpha), means.shape[means.ndim - 1]
    )
    cdef Py_ssize_t g, j
    cdef double gap
    cdef Root root
    with nogil:
        for g in range(counts.shape[0]):
            gap = 0
            for j in range(data.size):
                gap -= data.means[j] * math.expm1(-data.gaps[j])
            root = newton(dirichlet_equation, &data, (data.size - 1) / (2 * gap), max_steps)
            dirichlet_equation(root.x, &data)
            counts[g] = root.steps
            data.means += data.size
            data.gaps += data.size
            data.alpha += data.size
    return alpha, steps


cdef Residual kappa_equation(double kappa, const void* given) noexcept nogil:
    cdef double odds = (<const double*>given)[0], dimension = (<const double*>given)[1]
    cdef Resultant model = resultant_of(kappa, dimension)
    return Residual(
        math.log(model.length / model.gap / odds), model.slope / (model.length * model.gap)
    )


@cython.ufunc
cdef (double, int) solve_kappa(
    double length, double gap, double dimension, double max_steps
) noexcept nogil:
    """The kappa whose mean resultant length is `length`, which is 1 - gap."""
    if length <= 0:
        return 0, 0
    cdef double[2] given = [length / gap, dimension]
    cdef double start = length * (dimension - length * length) / (gap * (1 + length))
    cdef Root root = newton(kappa_equation, given, start, <int>max_steps)
    return root.x, root.steps


cdef Residual log_series_equation(double rate, const void* given) noexcept nogil:
    # With p = 1 - exp(-rate), the mean less 1 is (exp(rate) - 1 - rate) / rate.
    cdef double growth = math.expm1(rate)
    cdef double excess = shortfall_of(1 + growth, 1, growth) / rate if rate > 1e-20 else rate / 2
    return Residual(math.log(excess / (<const double*>given)[0]), growth / excess - 1)


@cython.ufunc
cdef (double, int) solve_log_series(double excess, double max_steps) noexcept nogil:
    """The p of the log series whose mean is 1 + excess."""
    if excess == 0:
        return 0, 0
    cdef Root root = newton(log_series_equation, &excess, math.log1p(2 * excess), <int>max_steps)
    return -math.expm1(-root.x), root.steps


cdef struct Counted:
    const double* values
    const double* weights
    Py_ssize_t size
    double mean


cdef Residual size_equation(double size, const void* given) noexcept nogil:
    """Minus the score for a negative binomial's size, as the ratio of its two positive parts."""
    cdef const Counted* data = <const Counted*>given
    cdef double gain = 0, gain_slope = 0, loss = 0, loss_slope = 0, x, w, excess
    cdef Psi drop
    cdef Py_ssize_t i
    for i in range(data.size):
        x, w = data.values[i], data.weights[i]
        drop = psi_drop(size, x)
        excess = (x - data.mean) / (size + data.mean)
        gain += w * drop.gap
        gain_slope += w * drop.slope
        loss += w * shortfall_of(size + x, size + data.mean, excess)
        loss_slope += w * excess * excess * size / (size + x)
    return Residual(math.log(loss / gain), gain_slope / gain - loss_slope / loss)


def solve_size(
    const double[::1] values not None, const double[::1] weights not None,
    const int64_t[::1] edges not None, const double[::1] means not None,
    const double[::1] starts not None, int max_steps,
):
    """The negative binomial size of each run of a histogram. An infinite start stays so."""
    cdef Py_ssize_t g, n_groups = edges.shape[0] - 1
    check_edges(edges, min(values.shape[0], weights.shape[0]))
    if means.shape[0] != n_groups or starts.shape[0] != n_groups:
        raise ValueError("a kernel needs one mean and one start for each group")
    sizes, steps = np.array(starts), np.zeros(n_groups, np.int32)
    cdef double[::1] roots = sizes
    cdef int32_t[::1] counts = steps
    cdef Counted data
    cdef Root root
    with nogil:
        for g in range(n_groups):
            if positive_finite(starts[g]) and edges[g] < edges[g + 1]:
                data = Counted(
                    &values[edges[g]], &weights[edges[g]], edges[g + 1] - edges[g], means[g]
                )
                root = newton(size_equation, &data, starts[g], max_steps)
                roots[g], counts[g] = root.x, root.steps
    return sizes, steps


def one_root(cnp.ufunc solver not None, *constants):
    """What one of these ufuncs gives for single numbers, in a third of the time of NumPy's call."""
    cdef double[MOST_CONSTANTS + 1] numbers  # and then the root
    cdef (char*)[MOST_CONSTANTS + 2] places
    cdef cnp.npy_intp[MOST_CONSTANTS + 2] strides
    cdef cnp.npy_intp count = 1
    cdef int i, steps, n = len(constants)
    if not (n == solver.nin <= MOST_CONSTANTS and solver.nout == 2 and solver.ntypes == 1):
        raise TypeError("not a solver of these constants")
    for i in range(n + 2):
        # On Windows an int is listed as a long, which has the same size there.
        if not cnp.PyArray_EquivTypenums(
            solver.types[i], cnp.NPY_DOUBLE if i <= n else cnp.NPY_INT
        ):
            raise TypeError("not a solver of these constants")
        places[i], strides[i] = <char*>&numbers[i] if i <= n else <char*>&steps, 0
    for i in range(n):
        numbers[i] = constants[i]
    solver.functions[0](places, &count, strides, solver.data[0])
    return FLOAT64(numbers[n]), steps
