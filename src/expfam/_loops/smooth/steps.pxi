# What Newton's method needs to know of each law: where to start, how to move, and where to stop.

cdef enum:
    SAMPLED = 64  # rows that a first guess takes its quartiles from
    RETRIES = 3

cdef double LEAST_SHAPE = -0.99  # of a warped law, whose likelihood has no bound below -1

# Each law's median and interquartile range, at the shape from which it starts.
cdef double[8] MEDIANS = [0, 0, 0.37, -0.37, 0.69, 0.37, 0.72, 0]
cdef double[8] QUARTILE_RANGES = [1.35, 2.2, 1.57, 1.57, 1.1, 1.65, 1.2, 1.45]
cdef double[8] FIRST_SHAPES = [0, 0, 0, 0, 0, 0.1, 0.1, 0.2]
cdef double[RETRIES] OTHER_WARPS = [-0.4, 0.8, -0.75]
cdef double[RETRIES] OTHER_STUDENTS = [0, 1, 2.5]
cdef double[RETRIES] OTHER_POWERS = [1.5, 1.2, 1.8]


cdef inline double other_shape(Law law, int retry) noexcept nogil:
    """From which to search again."""
    if law == TWEEDIE:
        return OTHER_POWERS[retry]
    return OTHER_STUDENTS[retry] if law == STUDENT_T else OTHER_WARPS[retry]


cdef inline void guess(double* slot, double value) noexcept nogil:
    """A slot that is not NaN was given."""
    if isnan(slot[0]):
        slot[0] = value


cdef void quartiles_of(
    const Observed* rows, Py_ssize_t start, Py_ssize_t stop, double* out
) noexcept nogil:
    """Of some evenly spaced rows. Each is ranked against all the others, which needs no branch."""
    cdef double[SAMPLED + 4] x, w
    cdef Py_ssize_t i, j, row, n = min(stop - start, <Py_ssize_t>SAMPLED)
    cdef double total = 0, stride = <double>(stop - start) / n
    cdef Pack weight_up_to, candidates
    cdef Pack[3] least
    for i in range(n):
        row = start + <Py_ssize_t>((i + 0.5) * stride)
        x[i], w[i] = rows.x[row], 1 if rows.w == NULL else rows.w[row]
        total += w[i]
    least[0] = least[1] = least[2] = splat(DBL_MAX)
    for i from 0 <= i < n by WIDTH:
        candidates, weight_up_to = load_upto(x + i, n - i), splat(0)
        for j in range(n):
            weight_up_to += only(is_at_most(splat(x[j]), candidates), splat(w[j]))
        for j in range(3):
            least[j] = least_of(least[j], choose(
                is_below(weight_up_to, splat(total * (j + 1) / 4)), least[j], candidates))
    for j in range(3):
        out[j] = lane(least[j], 0)
        for i in range(1, WIDTH):
            out[j] = lesser(lane(least[j], i), out[j])


cdef void guess_location(
    const Form* form, const Observed* rows, Py_ssize_t start, Py_ssize_t stop,
    const double* extremes, double* point,
) noexcept nogil:
    """From the quartiles, which a heavy tail does not disturb."""
    cdef double[5] t = [extremes[0], extremes[0] / 2 + extremes[1] / 2, extremes[1],
                        extremes[0], extremes[1]]
    cdef int k
    if stop > start:
        quartiles_of(rows, start, stop, t)
    guess(point + ORIGIN, t[1])
    for k in range(5):
        t[k] = lane(from_origin(splat(t[k]), point[ORIGIN], form.in_logs), 0)
    cdef double spread = (t[2] - t[0]) / QUARTILE_RANGES[<int>form.law]
    if not isnan(point[LOCATION]):
        spread = greater(fabs(t[1] - point[LOCATION]), spread)
    if not spread > 0:
        spread = (t[4] - t[3]) / 4
    if not spread > 0:
        spread = 1 if form.in_logs or point[ORIGIN] == 0 else fabs(point[ORIGIN])
    guess(point + SCALE, spread)
    guess(point + LOCATION, t[1] - MEDIANS[<int>form.law] * point[SCALE])
    guess(point + SHAPE, FIRST_SHAPES[<int>form.law])


cdef void guess_by_moments(
    const Form* form, const Observed* rows, Py_ssize_t start, Py_ssize_t stop,
    const double* extremes, double* point,
) noexcept nogil:
    # One more row, midway between the extremes, keeps the mean off the ends of the support.
    cdef double unit = extremes[1] if extremes[1] > 0 else 1
    cdef double x = (extremes[0] / unit + 1) / 2, w, total = 0, mean = 0, square = 0, zeros = 0
    cdef Py_ssize_t i
    for i in range(start, stop):
        w = 1 if rows.w == NULL else rows.w[i]
        total += w
        mean += w * (rows.x[i] / unit)
        square += w * (rows.x[i] / unit) ** 2
        zeros += w * (rows.x[i] == 0)
    w = total / (stop - start) if stop > start else 1
    mean, square = (mean + w * x) / (total + w), (square + w * x * x) / (total + w)
    cdef double relative_variance = greater(square / (mean * mean) - 1, 1e-15), p, rho, shape
    mean *= unit
    if form.law == BETA_BINOMIAL:
        p = lesser(mean / form.trials, 1 - 0.5 / (stop - start + 1) / form.trials)
        rho = (relative_variance * mean / (1 - p) - 1) / form.trials
        rho = lesser(greater(rho, 0.1 / form.trials), 0.9)
        guess(point, p * (1 / rho - 1) if isnan(point[1]) else point[1] * p / (1 - p))
        guess(point + 1, point[0] * (1 - p) / p)
        guess(point + 2, 0)
    else:
        # The share of zeros gives the mean count, and with the variance, the amounts' shape.
        shape = 1 / greater(-math.log(zeros / (total + w)) * relative_variance - 1, 0.1)
        guess(point, mean)
        guess(point + 2, lesser((shape + 2) / (shape + 1), 1.9) if zeros > 0 else 1.5)
        guess(point + 1, relative_variance * math.pow(mean, 2 - point[2]))
    guess(point + ORIGIN, 0)


cdef void move_point(
    const Form* form, const double* point, const double* step, double* out
) noexcept nogil:
    """A step is linear in z, in which most of these likelihoods are concave."""
    memcpy(out, point, POINT_SLOTS * sizeof(double))
    out[SHAPE] += step[SHAPE]
    if has_location(form.law):
        out[SCALE] /= 1 - step[SCALE]
        out[LOCATION] += out[SCALE] * step[LOCATION]
    else:
        out[0] *= math.exp(step[0])
        out[1] *= math.exp(step[1])
    if form.law == STUDENT_T and out[SHAPE] < 1e-12 * point[SHAPE]:
        out[SHAPE] = 0


cdef double step_length(
    const Form* form, const double* point, const double* first, const double* step
) noexcept nogil:
    """1 for the longest step that is to be tried."""
    cdef double shape = point[SHAPE], length
    if form.law == BETA_BINOMIAL:
        return greater(fabs(step[0]), fabs(step[1])) / 2
    if form.law == TWEEDIE:
        # The mean count is what matters, since the dispersion's units change with the power.
        length = greater(fabs(step[0]), fabs(step[1] + step[2] * math.log(point[0]))) / 2
        return greater(length, 1.5 * fabs(step[2]) / (2 - shape if step[2] > 0 else shape - 1))
    # A location that has come far may go as far again.
    length = fabs(step[LOCATION]) / (4 + fabs(point[LOCATION] - first[LOCATION]) / point[SCALE])
    length = greater(length, greater(step[SCALE] / 0.75, -step[SCALE] / 3))
    length = greater(length, fabs(step[SHAPE]) / (0.3 * (1 + greater(shape, 0))))
    return greater(length, -step[SHAPE] / (0.6 * (1 + shape)) if shape > -1 else 0)


cdef bint has_run_off(
    const Form* form, const double* point, const double* first, bint moves_shape
) noexcept nogil:
    """Whether the point is on its way to a limit that is no member of the family."""
    if form.law == BETA_BINOMIAL:
        return point[0] + point[1] > 1e9 * form.trials or lesser(point[0], point[1]) < 1e-30
    if form.law == TWEEDIE:
        return moves_shape and not 1 + 1e-4 < point[2] < 2 - 1e-6
    if moves_shape and not LEAST_SHAPE < point[SHAPE] < 100:
        return True
    return point[SCALE] < greater(1e-30 * first[SCALE], 1e-14 * fabs(point[LOCATION]))


cdef inline double room_at_extremes(const double* point, const double* extremes) noexcept nogil:
    """For a warped law, 1 + shape z at the extreme that is nearest to the end of the support."""
    cdef double extreme = extremes[0] if point[SHAPE] > 0 else extremes[1]
    return 1 + point[SHAPE] * (extreme - point[ORIGIN] - point[LOCATION]) / point[SCALE]
