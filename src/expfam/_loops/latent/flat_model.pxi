# The form of a flat mixture or HMM, with the steps of EM that need no rows.

@cython.final
cdef class FlatModel:
    """`given` is a point with NaN for each entry that is free."""
    cdef Plan plan
    cdef object arrays

    def __init__(
        self, Py_ssize_t k, bint chain, bint diagonal, str covariance, floors, Py_ssize_t n_counts,
        label_sizes, given, double pseudocount,
    ):
        cdef Plan* plan = &self.plan
        cdef cnp.ndarray least = np.array(floors, np.float64), fixed = np.array(given, np.float64)
        cdef cnp.ndarray edges = np.cumsum([0, *label_sizes], dtype=np.int64)
        plan.k, plan.width, plan.d, plan.chain = k, in_fours(k), len(least), chain
        plan.diagonal, plan.root_size = diagonal, plan.d if diagonal else plan.d * plan.d
        plan.tied, plan.spherical = covariance == "tied", diagonal and covariance == "spherical"
        plan.n_counts, plan.n_labelled, plan.n_labels = n_counts, len(label_sizes), edges.max()
        plan.n_lines, plan.pseudocount = plan.n_labels + 2 * n_counts + 1, pseudocount
        plan.means = state_rows(plan) * k
        plan.roots = plan.means + k * plan.d
        plan.rates = plan.roots + k * plan.root_size
        plan.probs = plan.rates + k * n_counts
        plan.size = plan.probs + k * plan.n_labels
        plan.totals = 1 + plan.means
        plan.seen = plan.totals + k
        plan.firsts = plan.seen + k * plan.d
        plan.seconds = plan.firsts + k * plan.d
        plan.lines = plan.seconds + k * plan.root_size
        plan.sums_size = plan.lines + plan.n_lines * plan.width
        if (k < 1 or n_counts < 0 or min(label_sizes, default=1) < 1
                or plan.n_lines * plan.width > INT32_MAX
                or np.shape(fixed) != (plan.size,) or cnp.PyArray_NDIM(least) != 1):
            raise ValueError("the given values do not match the form of the model")
        self.arrays = least, fixed, edges
        plan.floors, plan.given = doubles(least), doubles(fixed)
        plan.label_edges = <const int64_t*>cnp.PyArray_DATA(edges)

    cdef const double* entries(self, const double[::1] point) except NULL:
        if not self.plan.k or point is None or point.shape[0] != self.plan.size:
            raise ValueError("a point does not match the form of the model")
        return &point[0]

    cdef cnp.ndarray new_work(self):
        return np.empty(2 * self.plan.root_size + 40 * self.plan.d + 1)

    cdef void take_root(self, double* spread, int8_t* flags, double* work) noexcept nogil:
        """Of one covariance matrix, once it is raised to the floors."""
        cdef Py_ssize_t d = self.plan.d
        cdef double* cov = work + floors_work(d)
        memcpy(cov, spread, 8 * d * d)
        if cholesky_in_place(spread, d) and is_far_above_floors(spread, d, self.plan.floors, work):
            return
        memcpy(spread, cov, 8 * d * d)
        raise_to_floors(spread, d, self.plan.floors, flags, work)
        if not cholesky_in_place(spread, d):
            spread[0] = NAN  # which no E-step accepts

    cdef int estimate(
        self, const double* point, const double* sums, double* out, int8_t* flags, double* work
    ) except -1 nogil:
        """The M-step. `flags` takes, for each component, the columns in which a floor binds."""
        cdef const Plan* plan = &self.plan
        cdef Py_ssize_t c, i, at, d = plan.d, size = plan.root_size
        memcpy(out, point, 8 * plan.size)
        memset(flags, 0, plan.k * d)
        estimate_discrete(plan, sums, out)
        for c in range(plan.k if d else 0):
            estimate_moments(plan, point, sums, c, out, work)
        constrain_spreads(plan, sums, out + plan.roots)
        for c in range(plan.k):
            for i in range(d if plan.diagonal else d > 0):
                at = plan.roots + c * size + i
                if not (isnan(plan.given[at]) and (plan.tied or sums[plan.seen + c * d + i] > 0)):
                    memcpy(out + at, point + at, 8 if plan.diagonal else 8 * size)
                elif plan.diagonal:
                    flags[c * d + i] = not out[at] > plan.floors[i] * plan.floors[i]
                    out[at] = plan.floors[i] if flags[c * d + i] else sqrt(out[at])
                else:
                    self.take_root(out + at, flags + c * d, work)
        return 0

    cdef int move(
        self, const double* origin, const double* units, const double* position, double* out,
        int8_t* flags, double* work,
    ) except -1 nogil:
        """The point at these coordinates, within the floors."""
        cdef const Plan* plan = &self.plan
        cdef Py_ssize_t c, i, j, d = plan.d
        cdef double* root
        for i in range(plan.size):
            out[i] = origin[i]
            if position[i] and isnan(plan.given[i]):
                out[i] = out[i] + position[i] if units[i] else out[i] * math.exp(position[i])
        rescale_simplexes(plan, out)
        for c in range(plan.k if d else 0):
            root = out + plan.roots + c * plan.root_size
            if plan.diagonal:
                for i in range(d):
                    if isnan(plan.given[plan.roots + c * d + i]):
                        root[i] = greater(root[i], plan.floors[i])
            elif (isnan(plan.given[root - out])
                  and not is_far_above_floors(root, d, plan.floors, work)):
                for i in range(d):
                    memset(work + i * d, 0, 8 * d)
                    for j in range(i + 1):
                        work[i * d + j] = inner_product(root + i * d, root + j * d, j + 1)
                memcpy(root, work, 8 * d * d)
                self.take_root(root, flags, work)
        return 0

    cdef void write_slopes(
        self, const double* point, const double* sums, const double* following,
        const int8_t* flags, double* out, double* work,
    ) noexcept nogil:
        cdef double* units = out + 2 * self.plan.size
        chart_units(&self.plan, point, units)
        chart_position(&self.plan, point, units, following, out)
        chart_gradient(&self.plan, point, sums, flags, out + self.plan.size, work)

    def maximise(self, point, const double[::1] sums not None):
        """The next point; and for each component and Gaussian column, whether a floor binds."""
        cdef const double* present = self.entries(point)
        if sums.shape[0] != self.plan.sums_size:
            raise ValueError("the sums do not match the form of the model")
        cdef cnp.ndarray out = np.empty(self.plan.size), work = self.new_work()
        cdef cnp.ndarray flags = np.empty((self.plan.k, self.plan.d), np.int8)
        self.estimate(present, &sums[0], doubles(out), <int8_t*>doubles(flags), doubles(work))
        return out, flags

    def position(self, origin, point):
        """The coordinates of a point, in a chart about the origin."""
        cdef cnp.ndarray units = np.empty(self.plan.size), out = np.empty(self.plan.size)
        cdef const double* centre = self.entries(origin)
        chart_units(&self.plan, centre, doubles(units))
        chart_position(&self.plan, centre, doubles(units), self.entries(point), doubles(out))
        return out

    def slopes(self, point, const double[::1] sums not None):
        """The three rows that `Steps.run_slopes` gives."""
        following, flags = self.maximise(point, sums)
        cdef cnp.ndarray out = new_table(3, self.plan.size), work = self.new_work()
        self.write_slopes(self.entries(point), &sums[0], doubles(following),
                          <int8_t*>doubles(flags), doubles(out), doubles(work))
        return out

    def moved(self, origin, position):
        """The point at these coordinates."""
        cdef cnp.ndarray units = np.empty(self.plan.size), out = np.empty(self.plan.size)
        cdef cnp.ndarray flags = np.empty(self.plan.d, np.int8), work = self.new_work()
        cdef const double* centre = self.entries(origin)
        chart_units(&self.plan, centre, doubles(units))
        self.move(centre, doubles(units), self.entries(position), doubles(out),
                  <int8_t*>doubles(flags), doubles(work))
        return out

    def rescaled(self, point):
        """A copy whose free probabilities sum to 1."""
        self.entries(point)
        cdef cnp.ndarray out = np.array(point, np.float64)
        rescale_simplexes(&self.plan, doubles(out))
        return out

    def log_prior(self, point):
        """What the pseudocount adds to the objective."""
        return log_prior_of(&self.plan, self.entries(point))
