# The E-step of a `FlatModel`, and both steps together for a `Climb` that never takes the GIL.

@cython.final
cdef class FlatRows:
    """Rows in the terms of a model. Each array but `numbers` and `lines` may be None.

    `numbers` are the Gaussian columns, which may hold NaN only if `has_gaps`, and under a full
    covariance only in whole rows. `lines` and `counts`
    are as `Lookups` takes them, and `base` is each row's part of its score that no parameter
    changes. `known` is a state, or -1. `edges` divide sequences.
    """
    cdef Strided numbers, lines, weights
    cdef const double* counts
    cdef const double* base
    cdef const int32_t* known
    cdef const int64_t* edges
    cdef Py_ssize_t n, n_counts, n_sequences
    cdef bint has_gaps
    cdef object arrays

    def __init__(
        self, cnp.ndarray numbers not None, bint has_gaps, cnp.ndarray lines not None,
        const double[:, ::1] counts, const double[::1] base, cnp.ndarray weights,
        const int32_t[::1] known, const int64_t[::1] edges,
    ):
        self.numbers, self.lines, self.has_gaps = strided(numbers, 2), strided(lines, 2), has_gaps
        cdef Py_ssize_t n = self.numbers.rows
        self.weights = checked_weights(weights, n)
        sizes = [len(each) for each in (lines, counts, base, known) if each is not None]
        if not n or set(sizes) != {n}:
            raise ValueError("the parts of the rows differ in length")
        if self.lines.columns and not (
            cnp.PyArray_ISCARRAY_RO(lines) and self.lines.kind == b"u"
            and self.lines.itemsize in (2, 4)
        ):
            raise ValueError("the lines must be contiguous, in unsigned integers of 2 or 4 bytes")
        if counts is not None and counts.shape[1]:
            self.counts, self.n_counts = &counts[0, 0], counts.shape[1]
        if base is not None:
            self.base = &base[0]
        if known is not None:
            self.known = &known[0]
        if edges is not None:
            check_edges(edges, n)
            if edges[0] or edges[edges.shape[0] - 1] != n:
                raise ValueError("the sequences do not cover the rows")
            self.edges, self.n_sequences = &edges[0], edges.shape[0] - 1
        self.n, self.arrays = n, (numbers, lines, counts, base, weights, known, edges)


@cython.final
cdef class FlatPass:
    """The memory of one thread's passes over some rows."""
    cdef FlatModel model
    cdef FlatRows rows
    cdef const Plan* plan
    cdef Gaussians g
    cdef Lookups t
    cdef double* factors
    cdef double* offsets  # of each component's scores
    cdef double* w        # a tile's weights, and then two rows for `share_out`
    cdef double* seen     # each component's weight in each Gaussian column, where there are gaps
    cdef bint has_gaps    # that the tiles keep
    cdef Py_ssize_t n_empty
    cdef int32_t[SPAN] empty  # the rows of a tile that were filled, and count for nothing
    cdef object arrays
    # For whole sequences
    cdef double* table
    cdef double* chain_memory
    cdef uint8_t* in_logs

    def __init__(self, FlatModel model not None, FlatRows rows not None):
        cdef const Plan* plan = &model.plan
        cdef Py_ssize_t k = plan.k, d = plan.d, n_lookups = plan.n_labelled + plan.n_counts
        if (not k * rows.n or rows.numbers.columns != d or rows.lines.columns != n_lookups
                or rows.n_counts != plan.n_counts):
            raise ValueError("the rows do not match the form of the model")
        self.g.k, self.g.d, self.g.padded, self.g.diagonal = k, d, in_fours(d), plan.diagonal
        cdef Py_ssize_t lines = plan.n_lines * plan.width
        cdef cnp.ndarray memory = np.zeros(
            tiles_size(&self.g) + k * (sums_size(&self.g) + plan.root_size + 1 + d) + 2 * lines
            + SPAN * plan.width * (n_lookups > 0) + 8
        )
        self.w = lay_out_tiles(&self.g, aligned(doubles(memory)))
        self.g.sums = self.w + 3 * SPAN
        self.t.logs = self.g.sums + k * sums_size(&self.g)
        self.t.sums, self.t.tile = self.t.logs + lines, self.t.logs + 2 * lines
        self.g.factors = self.factors = self.t.tile + SPAN * plan.width * (n_lookups > 0)
        self.offsets = self.factors + k * plan.root_size
        self.seen = self.offsets + k
        self.t.k, self.t.width, self.t.n_lookups = k, plan.width, n_lookups
        self.t.n_counts, self.t.blank_line = plan.n_counts, plan.n_labels + plan.n_counts
        self.has_gaps = rows.has_gaps and plan.diagonal
        self.model, self.rows, self.plan, self.arrays = model, rows, plan, [memory]

    cdef int open_chain(self) except -1:
        cdef Py_ssize_t k = self.plan.k, width = packs_in(k) * WIDTH
        if self.rows.edges == NULL:
            raise ValueError("a chain needs sequences")
        cdef cnp.ndarray table = np.empty(self.rows.n * width)
        cdef cnp.ndarray chain = np.zeros((5 * k + 6) * width)
        cdef cnp.ndarray in_logs = np.empty(self.rows.n, np.uint8)
        self.table, self.chain_memory = doubles(table), doubles(chain)
        self.in_logs = <uint8_t*>doubles(in_logs)
        self.arrays += [table, chain, in_logs]
        return 0

    cdef void prepare_scores(self, const double* point, bint with_weights) noexcept nogil:
        cdef const Plan* plan = self.plan
        cdef Py_ssize_t c, i, d = plan.d, width = plan.width
        cdef const double* root
        cdef double* factor
        cdef double* logs
        cdef double rate
        self.g.means = point + plan.means
        for c in range(plan.k):
            root = point + plan.roots + c * plan.root_size
            factor = self.factors + c * plan.root_size
            self.offsets[c] = math.log(point[c]) if with_weights else 0
            for i in range(d if plan.diagonal else 0):
                factor[i] = 1 / root[i]
            if not plan.diagonal:
                invert_lower(root, d, factor)
            for i in range(0 if self.has_gaps else d):
                self.offsets[c] += log_peak(factor[i if plan.diagonal else i * d + i])
            logs = self.t.logs + c
            for i in range(plan.n_labels):
                logs[i * width] = math.log(point[plan.probs + c * plan.n_labels + i])
            for i in range(plan.n_counts):
                rate = point[plan.rates + c * plan.n_counts + i]
                logs[(plan.n_labels + i) * width] = -rate
                logs[(self.t.blank_line + 1 + i) * width] = math.log(rate)

    cdef void clear_sums(self, const double* point) noexcept nogil:
        self.g.means = point + self.plan.means
        memset(self.g.sums, 0, 8 * self.g.k * sums_size(&self.g))
        memset(self.t.sums, 0, 8 * self.plan.n_lines * self.plan.width)
        memset(self.seen, 0, 8 * self.g.k * self.g.d)

    cdef Py_ssize_t read(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t i, j, n = read_columns(&self.g, &self.rows.numbers, start)
        self.n_empty = 0
        for i in range(n if self.rows.has_gaps and self.g.d and not self.has_gaps else 0):
            if isnan(self.g.x[i]):
                self.empty[self.n_empty], self.n_empty = i, self.n_empty + 1
                for j in range(self.g.d):
                    self.g.x[j * SPAN + i] = self.g.means[j]
        return n

    cdef void score(self, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
        """Of a tile that has been read."""
        cdef Py_ssize_t c, i
        cdef double* scores
        for c in range(self.g.k):
            if self.has_gaps:
                score_tile_with_gaps(&self.g, c, self.offsets[c])
            else:
                score_tile(&self.g, c, self.offsets[c])
        if self.t.n_lookups:
            score_lookups(&self.t, &self.rows.lines, self.rows.counts, start, n, self.g.scores)
        for c in range(self.g.k):
            scores = self.g.scores + c * SPAN
            for i in range(self.n_empty):
                scores[self.empty[i]] = 0
            for i in range(n if self.rows.base != NULL else 0):
                scores[i] += self.rows.base[start + i]
            for i in range(n if self.rows.known != NULL else 0):
                if 0 <= self.rows.known[start + i] != c:
                    scores[i] = -INFINITY

    cdef void add_tile(self, Py_ssize_t start, Py_ssize_t n) noexcept nogil:
        """Of a tile that has been read, and whose scores have become shares."""
        cdef Py_ssize_t c, i
        for c in range(self.g.k):
            for i in range(self.n_empty):
                self.g.scores[c * SPAN + self.empty[i]] = 0
            if self.has_gaps:
                sum_tile_with_gaps(&self.g, c, self.seen + c * self.g.d)
            else:
                sum_tile(&self.g, c)
        if self.t.n_lookups:
            sum_lookups(&self.t, &self.rows.lines, self.rows.counts, start, n, self.g.scores)

    cdef void gather_sums(self, double* sums) noexcept nogil:
        """All but the log-likelihood and the states' counts."""
        cdef const Plan* plan = self.plan
        cdef Py_ssize_t c, i, d = plan.d
        cdef double total
        for c in range(plan.k):
            sums[plan.totals + c] = total = gathered_moments(
                &self.g, c, sums + plan.firsts + c * d, sums + plan.seconds + c * plan.root_size
            )
            for i in range(d):
                sums[plan.seen + c * d + i] = self.seen[c * d + i] if self.has_gaps else total
        memcpy(sums + plan.lines, self.t.sums, 8 * plan.n_lines * plan.width)

    cdef void score_all(self, const double* point, Scores table) noexcept nogil:
        cdef Py_ssize_t n, start
        self.prepare_scores(point, False)
        for start from 0 <= start < self.rows.n by SPAN:
            n = self.read(start)
            self.score(start, n)
            write_tile(&self.g, table, start, n)

    cdef void weigh_all(self, const double* point, Scores shares, double* sums) noexcept nogil:
        cdef Py_ssize_t n, start
        self.clear_sums(point)
        for start from 0 <= start < self.rows.n by SPAN:
            n = self.read(start)
            read_shares(&self.g, shares, start, n)
            self.add_tile(start, n)
        self.gather_sums(sums)

    cdef void mix_all(self, const double* point, double* sums) noexcept nogil:
        cdef Py_ssize_t n, start
        self.prepare_scores(point, True)
        self.clear_sums(point)
        sums[0] = 0
        for start from 0 <= start < self.rows.n by SPAN:
            n = self.read(start)
            self.score(start, n)
            sums[0] += share_tile(&self.g, &self.rows.weights, start, n, self.w)
            self.add_tile(start, n)
        self.gather_sums(sums)
        memcpy(sums + 1, sums + self.plan.totals, 8 * self.plan.k)

    cdef int smooth_all(self, const double* point, double* sums) except -1 nogil:
        cdef Py_ssize_t i, j, s, first, n, k = self.plan.k, width = packs_in(k) * WIDTH
        cdef Markov chain = laid_out_chain(point, point + k, k, width, self.chain_memory)
        cdef double* products = self.chain_memory + (3 * k + 6) * width
        cdef double* moves = products + k * width
        cdef Scores table = Scores(self.table, 1, width)
        cdef double loglik, weight = 1
        self.score_all(point, table)
        for j in range(k, width):
            for i in range(self.rows.n):
                self.table[i * width + j] = -INFINITY
        memset(products, 0, 16 * k * width)
        memset(sums, 0, 8 * (1 + k))
        for s in range(self.rows.n_sequences):
            first, n = self.rows.edges[s], self.rows.edges[s + 1] - self.rows.edges[s]
            if not n:
                continue
            if self.rows.weights.data != NULL:
                weight = load_rows(&self.rows.weights, first, 1, &weight)[0]
            loglik = smooth_sequence(&chain, self.table + first * width, n, self.in_logs + first,
                                     NULL, weight, products)
            sums[0] += weight * loglik if weight else 0
            for j in range(k):
                sums[1 + j] += self.table[first * width + j]
        for i in range(k):
            for j in range(k):
                sums[1 + k + i * k + j] = (
                    products[i * width + j] * point[k + i * k + j] + moves[i * width + j]
                )
        self.weigh_all(point, table, sums)
        return 0

    cdef const double* entries(self, point) except NULL:
        if self.model is None:
            raise ValueError("a pass needs a model")
        return self.model.entries(point)

    def write_scores(self, point, double[:, :] table not None):
        """Each component's log density of each row, to a table of components by rows."""
        cdef const double* entries = self.entries(point)
        cdef Scores scores = scores_in(table, self.g.k, self.rows.n)
        with nogil:
            self.score_all(entries, scores)

    def mix(self, point):
        """The sums of a mixture's E-step."""
        cdef const double* entries = self.entries(point)
        cdef cnp.ndarray out = np.zeros(self.plan.sums_size)
        cdef double* sums = doubles(out)
        with nogil:
            self.mix_all(entries, sums)
        return out

    def weigh(self, point, double[:, :] shares not None):
        """The sums, less the log-likelihood and the states' counts, where the shares are known."""
        cdef const double* entries = self.entries(point)
        cdef Scores table = scores_in(shares, self.g.k, self.rows.n)
        cdef cnp.ndarray out = np.zeros(self.plan.sums_size)
        cdef double* sums = doubles(out)
        with nogil:
            self.weigh_all(entries, table, sums)
        return out


@cython.final
cdef class FlatSteps(Steps):
    """Both steps, on rows that one thread holds. The slots are the rows of `slots` and `sums`."""
    cdef FlatModel model
    cdef FlatRows rows
    cdef FlatPass work
    cdef readonly cnp.ndarray slots, sums
    cdef readonly cnp.ndarray flags   # of the last M-step
    cdef readonly cnp.ndarray counts  # the weight of each component's rows in that
    cdef cnp.ndarray chart
    cdef double* point_memory
    cdef double* sums_memory
    cdef int8_t* flag_memory
    cdef double* count_memory
    cdef double* units
    cdef int origin

    def __init__(self, FlatModel model not None, FlatRows rows not None, start):
        cdef const Plan* plan = &model.plan
        cdef const double* entries = model.entries(start)
        self.slots, self.sums = new_table(SLOTS, plan.size), new_table(SLOTS, plan.sums_size)
        # The last row takes the flags of a trial, which nothing reads.
        self.flags = np.zeros((plan.k + 1, plan.d), np.int8)
        self.counts = np.ones(plan.k)
        self.count_memory = doubles(self.counts)
        self.chart = np.empty(3 * plan.size + len(model.new_work()))
        self.point_memory, self.sums_memory = doubles(self.slots), doubles(self.sums)
        self.flag_memory, self.size = <int8_t*>doubles(self.flags), plan.size
        self.points, self.units = doubles(self.chart), doubles(self.chart) + 2 * plan.size
        memcpy(self.point_memory, entries, 8 * plan.size)
        self.model, self.rows, self.has_slopes = model, rows, True

    cdef int open(self) except -1:
        self.work = FlatPass(self.model, self.rows)
        return self.work.open_chain() if self.model.plan.chain else 0

    cdef int close(self) except -1:
        self.work = None
        return 0

    cdef inline double* point(self, int slot) noexcept nogil:
        return self.point_memory + slot * self.size

    cdef inline double* sums_of(self, int slot) noexcept nogil:
        return self.sums_memory + slot * self.model.plan.sums_size

    cdef double run_expect(self, int slot) except? 1e300 nogil:
        if self.model.plan.chain:
            self.work.smooth_all(self.point(slot), self.sums_of(slot))
        else:
            self.work.mix_all(self.point(slot), self.sums_of(slot))
        return self.sums_of(slot)[0] + log_prior_of(&self.model.plan, self.point(slot))

    cdef int run_maximise(self, int slot, int into) except -1 nogil:
        cdef const Plan* plan = &self.model.plan
        memcpy(self.count_memory, self.sums_of(slot) + plan.totals, 8 * plan.k)
        return self.model.estimate(self.point(slot), self.sums_of(slot), self.point(into),
                                   self.flag_memory, self.units + self.size)

    cdef int run_locate(self, int origin, int first, int second) except -1 nogil:
        cdef const Plan* plan = &self.model.plan
        self.origin = origin
        chart_units(plan, self.point(origin), self.units)
        chart_position(plan, self.point(origin), self.units, self.point(first), self.points)
        chart_position(plan, self.point(origin), self.units, self.point(second),
                       self.points + self.size)
        return 0

    cdef int run_slopes(self, int slot, int following) except -1 nogil:
        self.origin = slot
        self.model.write_slopes(self.point(slot), self.sums_of(slot), self.point(following),
                                self.flag_memory, self.points, self.units + self.size)
        return 0

    cdef int run_place(self, int into) except -1 nogil:
        cdef const Plan* plan = &self.model.plan
        cdef int8_t* spare_flags = self.flag_memory + plan.k * plan.d
        self.model.move(self.point(self.origin), self.units, self.points + self.size,
                        self.point(into), spare_flags, self.units + self.size)
        return True
