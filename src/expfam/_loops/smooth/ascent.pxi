# Newton's method for one group, as a record that is told the sums at each point that it asks for.
#
# So the same steps serve rows in the cache, where the loop is compiled too, and rows that take a
# pass over files or machines.

cpdef enum Verdict:
    CLIMBING
    AT_PEAK
    NO_PEAK
    STUCK
    NO_START  # the rows were impossible wherever it was tried

cdef enum:
    MOST_STEPS = 300
    MOST_HELD_STEPS = 12  # with the shape held, before a fresh search
    MOST_REFUSALS = 25
    MOST_WIDENINGS = 500
    FEW_ROWS = 50         # below which a Student t's likelihood may have a second peak


cdef struct Ascent:
    double[POINT_SLOTS] trial  # where the sums are wanted next
    double[POINT_SLOTS] first  # the guess
    double[POINT_SLOTS] point  # the last that was accepted
    double[POINT_SLOTS] end    # the best end of any search so far, or the first search's
    RowSums at_point, at_end
    double[AXES] step    # from the point to the trial
    double[2] extremes   # of the rows, where every row must lie in the support; or NaN
    double tolerance     # the length of a step that need not be checked
    double pivot         # the least of the scaled Hessian at the point
    int32_t[AXES] free
    int32_t verdict, end_verdict
    int32_t steps, end_steps, refusals, retries
    int32_t has_point, holds_shape, may_detour


ASCENT = np.dtype([
    *[(name, "f8", POINT_SLOTS) for name in ("trial", "first", "point", "end")],
    ("at_point", SUMS), ("at_end", SUMS), ("step", "f8", AXES), ("extremes", "f8", 2),
    ("tolerance", "f8"), ("pivot", "f8"), ("free", "i4", AXES),
    *[(name, "i4") for name in ("verdict", "end_verdict", "steps", "end_steps", "refusals",
                                "retries", "has_point", "holds_shape", "may_detour")],
])


cdef struct Advice:
    double[AXES] step
    double gain   # that the quadratic foresees
    double pivot  # 0 unless the Hessian is negative definite


cdef Advice newton_advice(const Form* form, const RowSums* sums, const bint* moves) noexcept nogil:
    """Uphill whatever the curvature: a Hessian that is not definite is damped until it is."""
    cdef double[PAIRS] m
    cdef double[AXES] g, unit, d
    cdef double damping = 0, l10 = 0, l20 = 0, l21 = 0
    cdef bint is_definite = False, has_margin = True
    cdef Advice advice
    cdef int i, j
    for i in range(PAIRS):
        m[i] = -sums.bend[i]
    if has_location(form.law):
        # From the log of the scale to the axes of `move_point`.
        m[1] -= sums.slope[LOCATION]
        m[2] -= sums.slope[SCALE]
    for i in range(AXES):
        unit[i] = fabs(m[pair_of(i, i)]) + 1e-6 * fabs(sums.slope[i])
        unit[i] = 1 / sqrt(unit[i] + DBL_MIN) if moves[i] else 0
        g[i] = sums.slope[i] * unit[i]
        for j in range(i + 1):
            m[pair_of(i, j)] *= unit[i]
            m[pair_of(i, j)] *= unit[j]
        m[pair_of(i, i)] += not moves[i]
    while damping < 1e30:
        d[0] = m[0] + damping
        l10, l20 = m[1] / d[0], m[3] / d[0]
        d[1] = m[2] + damping - l10 * m[1]
        l21 = (m[4] - l10 * m[3]) / d[1]
        d[2] = m[5] + damping - l20 * m[3] - l21 * l21 * d[1]
        is_definite = d[0] > 1e-13 and d[1] > 1e-13 and d[2] > 1e-13
        if is_definite and has_margin:
            break
        has_margin = is_definite
        damping = damping * (1.5 if is_definite else 4) + 1e-12
    g[1] -= l10 * g[0]
    g[2] -= l20 * g[0] + l21 * g[1]
    advice.gain = (g[0] * (g[0] / d[0]) + g[1] * (g[1] / d[1]) + g[2] * (g[2] / d[2])) / 2
    advice.pivot = lesser(d[0], lesser(d[1], d[2])) if damping == 0 else 0
    g[2] /= d[2]
    g[1] = g[1] / d[1] - l21 * g[2]
    g[0] = g[0] / d[0] - l10 * g[1] - l20 * g[2]
    for i in range(AXES):
        advice.step[i] = g[i] * unit[i]
    return advice


cdef Advice advice_at(
    const Form* form, const Ascent* ascent, const double* point, const RowSums* sums
) noexcept nogil:
    """The same, but a Student t's shape stays at its limit of 0 unless both would leave it."""
    cdef bint[AXES] moves = [ascent.free[0], ascent.free[1],
                             ascent.free[SHAPE] and not ascent.holds_shape]
    cdef Advice advice = newton_advice(form, sums, moves)
    if form.law == STUDENT_T and moves[SHAPE] and point[SHAPE] == 0:
        if sums.slope[SHAPE] <= 0 or advice.step[SHAPE] <= 0:
            moves[SHAPE] = False
            advice = newton_advice(form, sums, moves)
    return advice


cdef void propose(
    const Form* form, Ascent* ascent, const double* point, double* step
) noexcept nogil:
    """Shorten a step from a point as far as is known to be needed, and make its end the trial."""
    cdef double[POINT_SLOTS] start
    cdef double factor = 1 / greater(step_length(form, point, ascent.first, step), 1)
    cdef int _, i
    memcpy(start, point, sizeof(start))
    if form.law == STUDENT_T and start[SHAPE] + factor * step[SHAPE] < 0:
        factor = -start[SHAPE] / step[SHAPE]
    cdef double room = room_at_extremes(start, ascent.extremes)
    for _ in range(60):
        for i in range(AXES):
            step[i] *= factor
        move_point(form, start, step, ascent.trial)
        if not (is_warped(form.law)
                and room_at_extremes(ascent.trial, ascent.extremes) < 0.05 * lesser(room, 1)):
            return
        factor = 0.7


cdef void begin_search(const Form* form, Ascent* ascent) noexcept nogil:
    """From the trial, with every row within the support if the extremes can see to that."""
    ascent.steps = ascent.refusals = ascent.has_point = 0
    ascent.at_point.value, ascent.pivot = -INFINITY, 0
    cdef double room = room_at_extremes(ascent.trial, ascent.extremes)
    if is_warped(form.law) and room <= 0:
        room = (1 - room) / (1 - lesser(1e-9 - room, 0.5))
        if ascent.free[SHAPE] and not ascent.holds_shape:
            ascent.trial[SHAPE] /= room
        elif ascent.free[SCALE]:
            ascent.trial[SCALE] *= room


cdef void end_search(const Form* form, Ascent* ascent, Verdict verdict) noexcept nogil:
    """Keep the end if it is the best so far, and try another shape if that may pay."""
    if ascent.holds_shape and verdict != NO_START:
        memcpy(ascent.trial, ascent.point, sizeof(ascent.point))
        ascent.holds_shape = False
        begin_search(form, ascent)
        return
    cdef double rise = ascent.at_point.value - ascent.at_end.value
    cdef bint is_higher = ascent.end_verdict != AT_PEAK or rise > 1e-10 * ascent.at_point.size
    if ascent.end_verdict in (CLIMBING, NO_START) or (verdict == AT_PEAK and is_higher):
        memcpy(ascent.end, ascent.point, sizeof(ascent.point))
        ascent.at_end, ascent.end_verdict, ascent.end_steps = ascent.at_point, verdict, ascent.steps
    cdef int few_rows = FEW_ROWS if form.law == STUDENT_T else FEW_ROWS // 3 * is_warped(form.law)
    cdef bint has_rivals = ascent.at_end.count < few_rows
    if (ascent.free[SHAPE] and 0 <= ascent.retries < RETRIES
            and (ascent.end_verdict != AT_PEAK or has_rivals)):
        memcpy(ascent.trial, ascent.first, sizeof(ascent.first))
        ascent.trial[SHAPE] = other_shape(form.law, ascent.retries)
        if form.law == TWEEDIE and ascent.free[1]:
            ascent.trial[1] *= math.pow(ascent.first[0], ascent.first[2] - ascent.trial[2])
        ascent.retries += 1
        ascent.holds_shape = True
        begin_search(form, ascent)
    else:
        ascent.verdict = ascent.end_verdict


cdef inline bint is_possible(const RowSums* sums) noexcept nogil:
    cdef double total = sums.value
    cdef int i
    for i in range(PAIRS):
        total += 0 * sums.bend[i]
    return isfinite(total)


cdef bint widen_start(const Form* form, Ascent* ascent, const RowSums* sums) noexcept nogil:
    """Try a wider member, if the rows are impossible or far out in a light tail. False if not."""
    cdef bint is_far = has_location(form.law) and sums.slope[SCALE] > 1e3 * sums.weight
    if (is_possible(sums) and not is_far) or ascent.refusals >= MOST_WIDENINGS:
        return False
    ascent.refusals += 1
    if ascent.free[SCALE] and ascent.trial[SCALE] < 1e300:
        ascent.trial[SCALE] *= 4
    elif not has_location(form.law) or is_possible(sums):
        return False
    elif ascent.free[SHAPE] and not ascent.holds_shape and ascent.refusals < 50:
        ascent.trial[SHAPE] /= 2
    elif ascent.free[LOCATION]:
        # With the scale held, only a move can help: ever further, to either side in turn.
        ascent.trial[LOCATION] = ascent.first[LOCATION] + ascent.first[SCALE] * math.pow(
            -1.3, ascent.refusals)
    else:
        return False
    return True


cdef void accept_trial(const Form* form, Ascent* ascent, const RowSums* sums) noexcept nogil:
    """Make it the point, and end the search or propose a step."""
    ascent.steps += ascent.has_point
    memcpy(ascent.point, ascent.trial, sizeof(ascent.point))
    ascent.at_point, ascent.has_point, ascent.refusals = sums[0], True, 0
    cdef Advice advice = advice_at(form, ascent, ascent.point, sums)
    cdef double length = step_length(form, ascent.point, ascent.point, advice.step)
    # On a ridge of equal maxima the pivot shrinks with each step, and at a peak it settles.
    cdef bint is_peak = advice.pivot > 0 and (
        length < 1e-2 * advice.pivot or fabs(advice.pivot - ascent.pivot) < 0.1 * advice.pivot)
    # Only a step that gains little is sure to keep the rows in a support that moves with it. A
    # mere start need not be sure.
    cdef bint is_close = length < ascent.tolerance and (
        advice.gain * sums.count < 1e-3 * sums.weight or ascent.tolerance > 1e-3
        or not is_warped(form.law) or ascent.point[SHAPE] > -0.1)
    cdef bint is_level = advice.gain < 1e-15 * sums.size
    ascent.pivot = advice.pivot
    memcpy(ascent.step, advice.step, sizeof(advice.step))
    propose(form, ascent, ascent.point, ascent.step)
    ascent.may_detour = True
    if is_peak and (is_close or (is_level and length < 1e-4)):
        memcpy(ascent.point, ascent.trial, sizeof(ascent.point))
        ascent.at_point.value += advice.gain
        end_search(form, ascent, AT_PEAK)
    elif (
        (is_level and (length > 1e-2 or advice.pivot == 0))
        or sums.size < 1e-14 * sums.weight  # every row has become certain
        or has_run_off(form, ascent.point, ascent.first, ascent.free[SHAPE])
        or ascent.steps >= (MOST_HELD_STEPS if ascent.holds_shape else MOST_STEPS)
    ):
        end_search(form, ascent, NO_PEAK)


cdef void advance_ascent(const Form* form, Ascent* ascent, const RowSums* sums) noexcept nogil:
    """Take in the sums at the trial."""
    cdef Advice advice
    cdef int i
    if not ascent.has_point:
        if widen_start(form, ascent, sums):
            return
        if is_possible(sums):
            accept_trial(form, ascent, sums)
        else:
            memcpy(ascent.point, ascent.first, sizeof(ascent.point))
            end_search(form, ascent, NO_START)
        return
    # Under truncation the terms may be huge and cancel, and their rounding must not pass for gain.
    cdef double rounding = 1e-13 * ascent.at_point.size - 1e-15 * sums.size
    if is_possible(sums) and sums.value >= ascent.at_point.value - rounding:
        accept_trial(form, ascent, sums)
        return
    if ascent.may_detour and is_possible(sums):
        # A step along a curved ridge falls off it, and one more step climbs back further on.
        ascent.may_detour = False
        advice = advice_at(form, ascent, ascent.trial, sums)
        propose(form, ascent, ascent.trial, advice.step)
        return
    ascent.refusals += 1
    if ascent.refusals > MOST_REFUSALS:
        # Censored rows that have all become certain have no peak, whatever stopped the search.
        end_search(form, ascent, NO_PEAK if ascent.at_point.size < 1e-6 * sums.weight else STUCK)
        return
    for i in range(AXES):
        ascent.step[i] *= 0.3
    ascent.may_detour = ascent.refusals < 3
    propose(form, ascent, ascent.point, ascent.step)


def start_ascents(
    tuple form not None, tuple columns not None, const int64_t[::1] edges not None,
    const double[:, ::1] given not None, tuple free not None,
    const double[:, ::1] extremes not None, double tolerance,
):
    """An ASCENT for each group. Slots that are NaN in `given` are guessed from its rows.

    `free` says which axes move, and `extremes` has the least and the greatest x of each group.
    """
    cdef Form checked = form_of(form)
    cdef Py_ssize_t g, n_groups = given.shape[0]
    cdef Observed rows = observed_rows(&checked, columns, edges, n_groups)
    if given.shape[1] != POINT_SLOTS or (extremes.shape[0], extremes.shape[1]) != (n_groups, 2):
        raise ValueError("each group needs four slots and two extremes")
    cdef int32_t[AXES] moves = free
    out = np.zeros(n_groups, ASCENT)
    cdef Ascent* ascent = <Ascent*>records_of(out, ASCENT, sizeof(Ascent))
    with nogil:
        for g in range(n_groups):
            memcpy(ascent.first, &given[g, 0], sizeof(ascent.first))
            if has_location(checked.law):
                guess_location(&checked, &rows, edges[g], edges[g + 1], &extremes[g, 0],
                               ascent.first)
            else:
                guess_by_moments(&checked, &rows, edges[g], edges[g + 1], &extremes[g, 0],
                                 ascent.first)
            memcpy(ascent.trial, ascent.first, sizeof(ascent.first))
            memcpy(ascent.free, moves, sizeof(moves))
            ascent.tolerance = tolerance
            ascent.extremes[0] = extremes[g, 0] if rows.low == NULL else NAN
            ascent.extremes[1] = extremes[g, 1] if rows.low == NULL else NAN
            begin_search(&checked, ascent)
            if moves[0] and moves[1] and ascent.extremes[0] == ascent.extremes[1]:
                # One value has no spread, which need not take a long search to find.
                memcpy(ascent.end, ascent.first, sizeof(ascent.first))
                ascent.verdict = NO_PEAK
            ascent += 1
    return out


def advance_ascents(tuple form not None, cnp.ndarray ascents not None, cnp.ndarray sums not None):
    """Tell each that is still climbing the SUMS at its trial."""
    cdef Form checked = form_of(form)
    cdef Ascent* each = <Ascent*>records_of(ascents, ASCENT, sizeof(Ascent))
    cdef RowSums* found = <RowSums*>records_of(sums, SUMS, sizeof(RowSums))
    cdef Py_ssize_t g, n_groups = len(ascents)
    if len(sums) != n_groups:
        raise ValueError("each ascent needs its sums")
    with nogil:
        for g in range(n_groups):
            if each[g].verdict == CLIMBING:
                advance_ascent(&checked, each + g, found + g)


def finish_ascents(
    tuple form not None, tuple columns not None, const int64_t[::1] edges not None,
    cnp.ndarray ascents not None, list route=None,
):
    """Take each to its verdict, while its rows are in the cache.

    A single group's ascent is copied to the end of `route` after each step.
    """
    cdef Form checked = form_of(form)
    cdef Ascent* each = <Ascent*>records_of(ascents, ASCENT, sizeof(Ascent))
    cdef Py_ssize_t g = 0, budget, n_groups = len(ascents)
    cdef Observed rows = observed_rows(&checked, columns, edges, n_groups)
    cdef bint is_recorded = route is not None
    cdef RowSums sums
    while g < n_groups:
        budget = 1 if is_recorded else 2**20  # rows, between looks for Ctrl-C
        with nogil:
            while g < n_groups and budget > 0:
                if each[g].verdict != CLIMBING:
                    g += 1
                    continue
                expand_group(&checked, each[g].trial, &rows, edges[g], edges[g + 1], False, &sums)
                advance_ascent(&checked, each + g, &sums)
                budget -= edges[g + 1] - edges[g] + 16
        if is_recorded and budget < 1:
            route.append((<char*>each)[:sizeof(Ascent)])
        PyErr_CheckSignals()
