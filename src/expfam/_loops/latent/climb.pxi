# The loop of EM, with its acceleration and its rule for stopping. It is the only one: a model's two
# steps may be compiled or in Python, and the loop sees only numbered slots that hold models.
#
# Where EM is slow, a model that knows its gradient takes quasi-Newton steps, and any other takes
# SQUAREM's leaps. Neither is ever allowed to lower the objective.

cdef enum:
    SLOTS = 4  # the model before, the present one, its M-step, and a trial

cdef double RARE = 0.1   # an expected count, below which a probability is near 0
cdef double SLOW = 0.25  # of one step's gain, that the next must have for EM to be called that


cdef class Steps:
    """A model's side of EM. A subclass in Python defines `expect`, `maximise`, `locate`, `slopes`
    and `place`, and a compiled one overrides the methods that call those.
    """
    cdef public bint has_slopes
    # The rows that `locate` or `slopes` found. The loop writes a move over the second, for `place`.
    cdef double* points
    cdef Py_ssize_t size  # of each
    cdef object located

    cdef int open(self) except -1:
        """Take any memory that the steps need."""
        return 0

    cdef int close(self) except -1:
        return 0

    cdef double run_expect(self, int slot) except? 1e300 nogil:
        """The E-step of a slot's model, and its objective."""
        with gil:
            return self.expect(slot)

    cdef int run_maximise(self, int slot, int into) except -1 nogil:
        with gil:
            self.maximise(slot, into)
        return 0

    cdef int run_locate(self, int origin, int first, int second) except -1 nogil:
        """The finite coordinates of two models, in a chart about a third."""
        with gil:
            return self.keep(self.locate(origin, first, second), 2)

    cdef int run_slopes(self, int slot, int following) except -1 nogil:
        """In a chart about a slot's model: the step to its M-step, the gradient, and the unit of
        each coordinate, with 0 for a logarithm. Charts about two models differ only by a shift.
        """
        with gil:
            return self.keep(self.slopes(slot), 3)

    cdef int keep(self, rows, Py_ssize_t count) except -1:
        self.located = np.array(rows, np.float64, order="C").reshape(count, -1)
        if self.has_slopes and self.size not in (0, self.located.shape[1]):
            raise ValueError("the charts of one run differ in size")
        self.size, self.points = self.located.shape[1], doubles(self.located)
        return 0

    cdef int run_place(self, int into) except -1 nogil:
        """The model at the second row of `points` in that chart. 0 if there is none."""
        with gil:
            return bool(self.place(self.located[1], into))


@cython.final
cdef class Climb:
    """One ascent from the model in slot 0."""
    cdef Steps steps
    cdef int before, following, trial
    cdef int plain          # models, up to three, that plain steps of EM join to the present one
    cdef bint accelerate
    cdef double longest_leap  # in steps of EM
    cdef double slowness      # about 1 / (1 - the rate of convergence), as the leaps measured it
    cdef bint is_slow         # whether the secants have taken over
    cdef bint is_reviving     # whether it has converged but for probabilities that are near 0
    cdef double gain_unrevived
    cdef Py_ssize_t next_revival  # the iteration before which none is tried again
    cdef double rejected      # the objective of the last trial that failed
    cdef double stride        # in quasi-Newton steps, which grows while no peak is in sight
    cdef Secants secants
    cdef cnp.ndarray secant_memory
    cdef double* objectives
    cdef cnp.ndarray history
    cdef public double n  # the weight of the rows, by which rounding is judged
    cdef readonly int present
    cdef readonly Py_ssize_t n_iter
    cdef readonly double objective
    cdef readonly double gain_left  # an estimate; 0 once no step can gain

    def __init__(self, Steps steps not None, bint accelerate):
        self.steps, self.accelerate = steps, accelerate
        self.present, self.before, self.following, self.trial = 0, 1, 2, 3
        self.plain, self.longest_leap, self.slowness, self.gain_left = 1, 4, 1, INFINITY
        self.stride = 1
        steps.open()
        with nogil:
            self.objective = steps.run_expect(0)
        steps.close()
        self.history = np.full(1, self.objective)

    def trace(self):
        """The objective at the start, and after each iteration."""
        return self.history[:self.n_iter + 1].copy()

    def advance(self, Py_ssize_t until, double enough):
        """Go on to iteration `until`, or until the gain that is left is at most `enough`."""
        if until >= len(self.history):
            self.history = np.append(self.history, np.empty(until + 1))
        self.objectives = doubles(self.history)
        self.steps.open()
        with nogil:
            while self.n_iter < until and self.gain_left > enough:
                if self.is_reviving:
                    self.revive()
                    continue
                self.step()
                if self.gain_left <= enough and self.accelerate and self.steps.has_slopes:
                    self.doubt_convergence()
        self.steps.close()

    cdef int step(self) except -1 nogil:
        cdef double rounding = 1e-14 * (fabs(self.objective) + self.n)
        self.steps.run_maximise(self.present, self.following)
        if self.is_slow:
            return self.step_by_secants(rounding)
        if self.accelerate and self.plain == 3 and not self.steps.has_slopes:
            if self.leap():
                self.plain = 1
                return 0
            self.plain = 0
        if not (self.accept(&self.following, 10 * rounding) or self.backtrack()):
            self.gain_left = 0
            return 0
        self.plain = min(self.plain + 1, 3)
        if self.plain == 3:
            self.estimate_gain_left(rounding)
        return 0

    cdef int step_by_secants(self, double rounding) except -1 nogil:
        cdef Secants* secants = &self.secants
        self.steps.run_slopes(self.present, self.following)
        if secants.last == NULL:
            with gil:
                self.make_room_for_secants()
        cdef bint is_concave = close_secant(secants, self.steps.points,
                                            self.steps.points + secants.size)
        self.stride = 1 if is_concave else lesser(2 * self.stride, 64)
        cdef double promised = self.try_secants(rounding)
        if isnan(promised):
            promised = 0
            if self.accept(&self.following, 10 * rounding):
                open_secant(secants, secants.last + 2 * secants.size)
            elif not self.backtrack():
                self.gain_left = 0
                return 0
        # The directions that are slowest show only now and then.
        cdef Py_ssize_t window = min(3 + self.n_iter // 10, self.n_iter)
        cdef double gain = self.objective - self.objectives[self.n_iter - window]
        cdef const double* last = self.objectives + self.n_iter - window
        if window == 3 and last[3] - last[2] < SLOW * (last[2] - last[1]) < SLOW * SLOW * gain:
            gain = last[3] - last[2]  # as the gains fall quickly and steadily
        # However small the gains are, they will grow if the slope has been growing.
        promised = promised if is_concave else 1e3 * gain
        self.gain_left = DBL_MIN if gain <= rounding else gain + promised
        return 0

    cdef int make_room_for_secants(self) except -1:
        cdef Secants* secants = &self.secants
        secants.size, secants.room = self.steps.size, room_for_secants(self.steps.size)
        self.secant_memory = np.empty(3 * secants.size * (secants.room + 1))
        secants.last = doubles(self.secant_memory)
        secants.pairs = secants.last + 3 * secants.size
        return 0

    cdef double try_secants(self, double rounding) except? 1e300 nogil:
        """Take a quasi-Newton step, and return the gain that it promised. NaN if none gains."""
        cdef Secants* secants = &self.secants
        cdef Py_ssize_t i, attempt, size = secants.size
        cdef double* direction = self.steps.points
        cdef double* move = direction + size
        cdef const double* units = move + size
        cdef const double* gradient = secants.last + size
        cdef const double* em_step = gradient + size
        cdef double slope, length = self.stride, before = self.objective, short_by
        if not secants.count and self.stride == 1:
            return NAN
        # These two rows still hold EM's step and the gradient, of which `secants` has copies.
        secant_direction(secants, direction, move)
        for i in range(size):
            if units[i]:
                length = lesser((units[i] + fabs(em_step[i])) / fabs(direction[i]), length)
        for attempt in range(2):
            for i in range(size):
                move[i] = length * direction[i]
                # A probability on its way to 0 has long steps, which must not shorten the rest.
                if not units[i]:
                    move[i] = greater(move[i], lesser(em_step[i], 0) - 1)
                    move[i] = lesser(move[i], greater(em_step[i], 0) + 1)
            slope = weighted_total(move, gradient, size)
            if not slope > rounding:
                break
            if self.steps.run_place(self.trial) and self.accept(&self.trial, 0):
                open_secant(secants, move)
                return slope / 2
            # The peak of a parabola through what is known.
            short_by = before + slope - self.rejected
            length *= greater(lesser(slope / (2 * short_by), 0.5), 0.1)
            self.stride = 1
        secants.count = 0
        return NAN

    cdef int doubt_convergence(self) except -1 nogil:
        if not self.plan_revival(RARE):
            return 0
        # It may be able to grow only as another gives way, which takes many small steps.
        self.gain_left = greater(self.gain_left, lesser(1e4 * self.gain_left, 1e-2))
        if self.n_iter >= self.next_revival:
            self.is_reviving, self.next_revival = True, self.n_iter + 10
            self.gain_unrevived, self.gain_left = self.gain_left, INFINITY
        return 0

    cdef int plan_revival(self, double count) except -1 nogil:
        """A probability near 0 may be growing, by gains too small to see. Whether any is; and the
        move that gives each of those this expected count.
        """
        self.steps.run_maximise(self.present, self.following)
        self.steps.run_slopes(self.present, self.following)
        cdef Py_ssize_t i, size = self.steps.size
        cdef const double* em_step = self.steps.points
        cdef const double* gradient = em_step + size
        cdef const double* units = gradient + size
        cdef double* move = self.steps.points + size  # in the gradient's place
        cdef double own_count
        cdef bint found = False
        for i in range(size):
            own_count, move[i] = gradient[i] / math.expm1(em_step[i]), 0
            if not units[i] and em_step[i] > 1e-4 and 0 < own_count < count / 2:
                move[i], found = math.log(count / own_count), True
        return found

    cdef int revive(self) except -1 nogil:
        cdef double[2] counts = [RARE, RARE / 100]
        cdef double rounding = 1e-13 * (fabs(self.objective) + self.n)
        cdef Py_ssize_t attempt
        self.is_reviving = False
        for attempt in range(2):
            if (self.plan_revival(counts[attempt]) and self.steps.run_place(self.trial)
                    and self.accept(&self.trial, -rounding)):
                self.plain, self.secants.is_open, self.secants.count = 1, False, 0
                return 0
        self.gain_left = self.gain_unrevived
        return 0

    cdef int accept(self, int* slot, double slack) except -1 nogil:
        """Move to the slot's model, unless that lowers the objective by more than `slack`."""
        cdef double objective = self.steps.run_expect(slot[0])
        if not objective >= self.objective - slack:
            self.rejected = objective
            return False
        self.before, self.present, slot[0] = self.present, slot[0], self.before
        self.n_iter += 1
        self.objectives[self.n_iter] = self.objective = objective
        return True

    cdef int backtrack(self) except -1 nogil:
        """Try part of the M-step, which a floor or a Newton step in a part can make overshoot."""
        cdef double[4] shares = [0.5, 0.1, 1e-2, 1e-4]
        cdef Py_ssize_t i, attempt
        self.steps.run_locate(self.present, self.following, self.following)
        cdef double* whole_step = self.steps.points
        for attempt in range(4):
            for i in range(self.steps.size):
                whole_step[self.steps.size + i] = shares[attempt] * whole_step[i]
            if self.steps.run_place(self.trial) and self.accept(&self.trial, 0):
                return True
        return False

    cdef int leap(self) except -1 nogil:
        """Try SQUAREM, from two steps. The chart is about the last, so that its zeros stay."""
        self.steps.run_locate(self.following, self.before, self.present)
        cdef Py_ssize_t i, size = self.steps.size
        cdef const double* first = self.steps.points
        cdef double* second = self.steps.points + size
        cdef double step, bend, step_square = 0, bend_square = 1e-300, farthest = 0
        for i in range(size):
            step, bend = second[i] - first[i], first[i] - 2 * second[i]
            if not is_drifting(step, bend):
                step_square += step * step
                bend_square += bend * bend
        cdef double length = sqrt(step_square / bend_square)
        if not length > 1.2:
            return False
        self.slowness = greater(lesser(length, 1e4), self.slowness / 2)
        cdef double alpha = lesser(length, self.longest_leap)
        for i in range(size):
            step, bend = second[i] - first[i], first[i] - 2 * second[i]
            second[i] = first[i] + 2 * alpha * step + alpha * alpha * bend
            if is_drifting(step, bend):
                second[i] = greater(lesser(second[i], 2), -2)
            farthest = greater(fabs(second[i]), farthest)
        for i in range(size if farthest > 4 else 0):
            second[i] *= 4 / farthest
        if self.steps.run_place(self.trial) and self.accept(&self.trial, 0):
            self.longest_leap = greater(self.longest_leap, 3 * alpha)
            return True
        self.longest_leap = greater(alpha / 3, 2)
        return False

    cdef void estimate_gain_left(self, double rounding) noexcept nogil:
        """The gains to come, as a geometric series from the last two."""
        cdef const double* last = self.objectives + self.n_iter - 2
        cdef double gain = last[2] - last[1], earlier_gain = last[1] - last[0]
        cdef double series = gain / (earlier_gain - gain) if earlier_gain > gain else 1e4
        # A gain within rounding is no proof that the parameters have stopped.
        self.gain_left = DBL_MIN if gain <= rounding / 20 else gain * greater(series, self.slowness)
        self.is_slow = self.accelerate and self.steps.has_slopes and gain > SLOW * earlier_gain


cdef inline bint is_drifting(double step, double bend) noexcept nogil:
    """A probability on its way to 0 moves steadily, and says nothing of the rate."""
    return fabs(bend) < 1e-2 * fabs(step) and fabs(step) > 0.02
