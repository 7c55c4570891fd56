# The one pass that serves every law: the log-likelihood of rows, with its gradient and Hessian.
#
# Rows are sorted into queues by what is known of them, so that each formula runs on whole packs.
# Truncation divides a row's chance by that of being seen, which is a censored row of weight -w.

cdef enum:
    QUEUE = 256    # rows that wait for one formula
    POINT_SLOTS = 4      # of a point: the parameters on the three axes, and then an origin

cdef enum:
    # The slots of a law that has a location. z is (x - origin - location) / scale, or in logs
    # (log(x / origin) - location) / scale. The origin keeps the digits of data far from 0.
    LOCATION, SCALE, SHAPE, ORIGIN


cdef struct Form:
    Law law
    bint in_logs
    double trials
    double low, high  # to which it is truncated


cdef struct Observed:
    # Row i lies in (low[i], high[i]], or is exact if they are equal. x[i] is typical of that.
    const double* x
    const double* low    # NULL, like `high`, where every row is exact
    const double* high
    const double* entry  # or NULL
    const double* w      # or NULL


cdef struct RowSums:
    double value
    double[AXES] slope
    double[PAIRS] bend
    double[PAIRS] outer  # the products of the rows' slopes, where they were asked for
    double size          # the sum of the terms' magnitudes, which sets the rounding of the value
    double weight, count


cdef struct Member:
    # A form at one point, with what its rows share.
    Form form
    double[POINT_SLOTS] point
    double inverse_scale, log_jacobian
    double centre  # the x at which z is 0
    double floor   # and one below which there is no mass
    bint with_outer
    Shape shape
    BetaBinomial beta_binomial
    Tweedie tweedie


cdef struct Queue:
    Py_ssize_t size
    double[QUEUE + 4] x, other, w


cdef struct Queues:
    Queue exact, above, below
    Queue high_between, low_between  # intervals, by the tail that has their digits


cdef inline bint has_location(Law law) noexcept nogil:
    return law < BETA_BINOMIAL


cdef inline bint is_warped(Law law) noexcept nogil:
    return law == GEV or law == GENERALIZED_PARETO


cdef void set_member(Member* member, const Form* form, const double* point) noexcept nogil:
    cdef double shape = point[SHAPE]
    member.form, member.with_outer = form[0], False
    memcpy(member.point, point, sizeof(member.point))
    if form.law == BETA_BINOMIAL:
        member.beta_binomial = beta_binomial_at(form.trials, point[0], point[1])
    elif form.law == TWEEDIE:
        set_tweedie(&member.tweedie, point[0], point[1], point[2])
    elif form.law == STUDENT_T and shape >= 0:
        member.shape = student_shape(shape)
    else:
        member.shape = Shape(shape, 1 / shape, 0, 0, 0)
    member.inverse_scale, member.log_jacobian = 1 / point[SCALE], -math.log(point[SCALE])
    member.centre, member.floor = point[ORIGIN] + point[LOCATION], -INFINITY
    if form.in_logs:
        member.centre, member.floor = point[ORIGIN] * math.exp(point[LOCATION]), 0
        member.log_jacobian -= math.log(point[ORIGIN])
    if form.law == EXPONENTIAL or form.law == GENERALIZED_PARETO:
        member.floor = member.centre


cdef inline Pack from_origin(Pack x, double origin, bint in_logs) noexcept nogil:
    if not in_logs:
        return x - origin
    cdef Pack ratio = x * (1 / origin), excess = (x - origin) * (1 / origin)
    if any_lane(~(is_below(splat(DBL_MIN), ratio) & is_below(ratio, splat(DBL_MAX)))):
        return pack_log_ratio(x, splat(origin), (x - origin) / splat(origin)).log
    return quick_log(ratio, excess)


cdef void jets_of(
    Member* member, Part part, const double* x, Py_ssize_t n, Jet* out
) noexcept nogil:
    """Of up to JET_PACKS packs of values. The last is repeated to fill its pack."""
    cdef Pack[JET_PACKS] t, log_jacobians
    cdef double origin = member.point[ORIGIN], location = member.point[LOCATION]
    cdef bint in_logs = member.form.in_logs
    cdef Py_ssize_t p, n_packs = packs_in(n)
    cdef Law law = member.form.law
    for p in range(n_packs - 1):
        t[p] = load_pack(x + p * WIDTH)
    t[n_packs - 1] = load_upto(x + (n_packs - 1) * WIDTH, n - (n_packs - 1) * WIDTH)
    if law == BETA_BINOMIAL:
        for p in range(n_packs):
            out[p] = beta_binomial_law(t[p], &member.beta_binomial)
    elif law == TWEEDIE:
        for p in range(n_packs):
            out[p] = tweedie_law(t[p], &member.tweedie, WIDTH)
    else:
        for p in range(n_packs):
            t[p] = from_origin(t[p], origin, in_logs)
        for p in range(n_packs):
            log_jacobians[p] = member.log_jacobian - <double>in_logs * t[p]
            t[p] = (t[p] - location) * member.inverse_scale
        located_laws(law, part, t, log_jacobians, n_packs, member.shape, out)


cdef void add_jets(
    const Jet* jets, const double* w, Py_ssize_t n, bint with_outer, RowSums* sums
) noexcept nogil:
    cdef Pack[JET_PACKS] weights
    cdef Jet total = constant_jet(splat(0))
    cdef Pack size = splat(0)
    cdef Py_ssize_t p, n_packs = packs_in(n)
    cdef int i
    for p in range(n_packs):
        weights[p] = splat(1) if w == NULL else load_upto(w + p * WIDTH, n - p * WIDTH)
    weights[n_packs - 1] = only(is_below(lane_numbers(), splat(n - (n_packs - 1) * WIDTH)),
                                weights[n_packs - 1])
    for p in range(n_packs):
        total = jet_sum(total, weights[p], jets[p])
        size += magnitude(weights[p] * jets[p].value)
    sums.value += lane_sum(total.value)
    sums.size += lane_sum(size)
    for i in range(AXES):
        sums.slope[i] += lane_sum(total.slope[i])
    for i in range(PAIRS):
        sums.bend[i] += lane_sum(total.bend[i])
    if with_outer:
        total = constant_jet(splat(0))
        for p in range(n_packs):
            total = with_cross_terms(total, 0.5 * weights[p], jets[p], jets[p])
        for i in range(PAIRS):
            sums.outer[i] += lane_sum(total.bend[i])


cdef inline Jet jet_between(Jet near, Jet far) noexcept nogil:
    """The log of one tail less a smaller one, from their logs."""
    cdef Jet apart = jet_sum(near, splat(-1), far)
    near = jet_where(is_below(apart.value, splat(100)),
                     jet_sum(near, splat(1), jet_through(log_complement(apart.value), apart)), near)
    # Equal tails leave no chance, and the logarithm would not say so.
    near.value = choose(is_below(splat(0), apart.value), near.value, splat(NAN))
    return near


cdef void add_rows(
    Member* member, Part part, const double* x, const double* other, const double* w,
    Py_ssize_t n, RowSums* sums,
) noexcept nogil:
    """With `other`, each row's chance is its tail at x less its tail there."""
    cdef Jet[JET_PACKS] jets, lesser
    cdef Py_ssize_t p, start, size
    for start from 0 <= start < n by JET_PACKS * WIDTH:
        size = min(n - start, <Py_ssize_t>(JET_PACKS * WIDTH))
        jets_of(member, part, x + start, size, jets)
        if other != NULL:
            jets_of(member, part, other + start, size, lesser)
            for p in range(packs_in(size)):
                jets[p] = jet_between(jets[p], lesser[p])
        add_jets(jets, w + start if w != NULL else w, size, member.with_outer, sums)


cdef inline void enqueue(Queue* queue, double x, double w, bint wanted) noexcept nogil:
    """With no branch, since which rows are censored cannot be predicted."""
    queue.x[queue.size], queue.w[queue.size] = x, w
    queue.size += wanted


cdef void enqueue_interval(
    const Member* member, Queues* queues, double low, double high, double w, RowSums* sums
) noexcept nogil:
    cdef double length = member.point[SCALE] * (low if member.form.in_logs else 1)
    if is_warped(member.form.law):
        length += member.shape.value * (low - member.centre)
    if low <= member.floor:
        enqueue(&queues.below, greater(high, member.floor), w, high < INFINITY)
    elif high == INFINITY:
        enqueue(&queues.above, low, w, True)
    elif high - low < 1e-5 * length:
        # The tails would cancel, and the density is as good as constant.
        enqueue(&queues.exact, low / 2 + high / 2, w, True)
        sums.value += w * math.log(high - low)
    elif low > member.centre:
        queues.high_between.other[queues.high_between.size] = high
        enqueue(&queues.high_between, low, w, True)
    else:
        queues.low_between.other[queues.low_between.size] = low
        enqueue(&queues.low_between, high, w, True)


cdef void flush(Member* member, Queues* queues, RowSums* sums) noexcept nogil:
    add_rows(member, DENSITY, queues.exact.x, NULL, queues.exact.w, queues.exact.size, sums)
    add_rows(member, ABOVE, queues.above.x, NULL, queues.above.w, queues.above.size, sums)
    add_rows(member, BELOW, queues.below.x, NULL, queues.below.w, queues.below.size, sums)
    add_rows(member, ABOVE, queues.high_between.x, queues.high_between.other,
             queues.high_between.w, queues.high_between.size, sums)
    add_rows(member, BELOW, queues.low_between.x, queues.low_between.other,
             queues.low_between.w, queues.low_between.size, sums)
    clear(queues)


cdef inline void clear(Queues* queues) noexcept nogil:
    queues.exact.size = queues.above.size = queues.below.size = 0
    queues.high_between.size = queues.low_between.size = 0


cdef void add_censored(
    Member* member, const Observed* rows, Py_ssize_t start, Py_ssize_t stop, RowSums* sums
) noexcept nogil:
    cdef Queues queues
    cdef Py_ssize_t first, i
    cdef double low, high, w
    cdef bint is_exact, is_above
    clear(&queues)
    for first from start <= first < stop by QUEUE:
        for i in range(first, min(stop, first + QUEUE)):
            low = greater(rows.low[i], member.form.low)
            high = lesser(rows.high[i], member.form.high)
            w = 1 if rows.w == NULL else rows.w[i]
            is_exact, is_above = low == high, (high == INFINITY) & (low > member.floor)
            enqueue(&queues.exact, low, w, is_exact)
            enqueue(&queues.above, low, w, is_above)
            if is_exact + is_above == 0:
                enqueue_interval(member, &queues, low, high, w, sums)
        flush(member, &queues, sums)


cdef void add_truncation(
    Member* member, const Observed* rows, Py_ssize_t start, Py_ssize_t stop, RowSums* sums
) noexcept nogil:
    """A run of rows with the same entry is one term."""
    cdef Queues queues
    cdef Py_ssize_t i, n_waiting = 0
    cdef double run = 0
    clear(&queues)
    if rows.entry == NULL:
        enqueue_interval(member, &queues, member.form.low, member.form.high, -sums.weight, sums)
        stop = start
    for i in range(start, stop):
        run += 1 if rows.w == NULL else rows.w[i]
        if i + 1 == stop or rows.entry[i + 1] != rows.entry[i]:
            enqueue_interval(member, &queues, greater(rows.entry[i], member.form.low),
                             member.form.high, -run, sums)
            run, n_waiting = 0, n_waiting + 1
            if n_waiting % QUEUE == 0:
                flush(member, &queues, sums)
    flush(member, &queues, sums)


cdef void add_tweedie(
    Member* member, const Observed* rows, Py_ssize_t start, Py_ssize_t stop, RowSums* sums
) noexcept nogil:
    """Its zeros are all one term."""
    cdef Queue amounts
    cdef Py_ssize_t first, i
    cdef double w, zeros = 0
    for first from start <= first < stop by QUEUE:
        amounts.size = 0
        for i in range(first, min(stop, first + QUEUE)):
            w = 1 if rows.w == NULL else rows.w[i]
            enqueue(&amounts, rows.x[i], w, rows.x[i] > 0)
            zeros += w * (rows.x[i] == 0)
        add_rows(member, DENSITY, amounts.x, NULL, amounts.w, amounts.size, sums)
    cdef Jet zero = tweedie_zero(&member.tweedie)
    if zeros > 0:
        add_jets(&zero, &zeros, 1, member.with_outer, sums)


cdef void expand_group(
    const Form* form, const double* point, const Observed* rows, Py_ssize_t start,
    Py_ssize_t stop, bint with_outer, RowSums* sums,
) noexcept nogil:
    cdef Member member
    cdef const double* w = rows.w + start if rows.w != NULL else rows.w
    memset(sums, 0, sizeof(RowSums))
    if start == stop:
        return
    set_member(&member, form, point)
    member.with_outer = with_outer
    sums.count = stop - start
    sums.weight = sums.count if w == NULL else weighted_total(w, NULL, stop - start)
    if form.law == TWEEDIE:
        add_tweedie(&member, rows, start, stop, sums)
    elif rows.low == NULL:
        add_rows(&member, DENSITY, rows.x + start, NULL, w, stop - start, sums)
    else:
        add_censored(&member, rows, start, stop, sums)
    if rows.entry != NULL or form.low > -INFINITY or form.high < INFINITY:
        add_truncation(&member, rows, start, stop, sums)


cdef Form form_of(tuple form) except *:
    cdef Form checked
    checked.law, checked.in_logs, checked.trials, checked.low, checked.high = form
    if not NORMAL <= checked.law <= TWEEDIE:
        raise ValueError("there is no such law")
    return checked


cdef const double* column_of(cnp.ndarray values, Py_ssize_t rows) except? NULL:
    if values is None:
        return NULL
    if not (cnp.PyArray_TYPE(values) == cnp.NPY_DOUBLE and cnp.PyArray_ISCARRAY_RO(values)
            and cnp.PyArray_SIZE(values) == rows):
        raise ValueError("a kernel needs one contiguous float64 for each row")
    return <const double*>cnp.PyArray_DATA(values)


cdef Observed observed_rows(
    const Form* form, tuple columns, const int64_t[::1] edges, Py_ssize_t n_groups
) except *:
    """From (x, low, high, entry, weights), which the caller keeps alive."""
    x, low, high, entry, weights = columns
    cdef Py_ssize_t n = len(x)
    cdef Observed rows = Observed(column_of(x, n), column_of(low, n), column_of(high, n),
                                  column_of(entry, n), column_of(weights, n))
    check_edges(edges, n)
    if edges.shape[0] != n_groups + 1 or (low is None) != (high is None):
        raise ValueError("a kernel needs the edges of every group, and both ends or neither")
    needs_tails = (low is not None or entry is not None
                   or form.low > -INFINITY or form.high < INFINITY)
    if needs_tails and form.law >= STUDENT_T:
        raise ValueError("this law has no compiled tails")
    return rows


SUMS = np.dtype([
    ("value", "f8"), ("slope", "f8", AXES), ("bend", "f8", PAIRS), ("outer", "f8", PAIRS),
    ("size", "f8"), ("weight", "f8"), ("count", "f8"),
])


cdef void* records_of(cnp.ndarray records, dtype, size_t size) except NULL:
    """The memory of an array whose dtype mirrors a struct of this size."""
    if not (records.dtype == dtype and <size_t>cnp.PyArray_ITEMSIZE(records) == size
            and cnp.PyArray_NDIM(records) == 1 and cnp.PyArray_ISCARRAY(records)):
        raise ValueError("a kernel needs a contiguous array of its own records")
    return cnp.PyArray_DATA(records)


def expand_rows(
    tuple form not None, tuple columns not None, const int64_t[::1] edges not None,
    const double[:, ::1] points not None, bint with_outer,
):
    """The SUMS of each group's rows at its own point."""
    cdef Form checked = form_of(form)
    cdef Py_ssize_t g, n_groups = points.shape[0]
    cdef Observed rows = observed_rows(&checked, columns, edges, n_groups)
    if points.shape[1] != POINT_SLOTS:
        raise ValueError("a point has four slots")
    out = np.empty(n_groups, SUMS)
    cdef RowSums* sums = <RowSums*>records_of(out, SUMS, sizeof(RowSums))
    with nogil:
        for g in range(n_groups):
            expand_group(&checked, &points[g, 0], &rows, edges[g], edges[g + 1], with_outer,
                         sums + g)
    return out
