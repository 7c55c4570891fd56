# A junction tree with a clique for each unobserved variable, planned from an elimination order.
#
# Messages towards the roots are logarithms, so nothing overflows or underflows. Those away from
# them are probabilities. A clique's table is never stored: it is summed a tile at a time.

cpdef enum Sweep:
    SUM
    MAXIMISE
    SPREAD  # the pass away from the roots, after SUM

cdef enum:
    CLIQUE_TILE = 256
    MAX_SEPARATOR = 60
    NONE = -1


cdef struct Clique:
    int32_t variable
    int32_t n_separator
    Py_ssize_t separator  # in `Tree.separators`; by the order of elimination, the last fastest
    Py_ssize_t size, message
    Py_ssize_t first_factor, first_child, sibling, n_inputs


cdef struct Input:
    const double* source
    double* target     # where SPREAD adds the marginal, or NULL
    Py_ssize_t offset, own_stride
    Py_ssize_t[MAX_SEPARATOR] strides


cdef struct Buffer:
    void* data
    Py_ssize_t size


cdef inline void* reserve(Buffer* buffer, Py_ssize_t size) except NULL nogil:
    cdef void* grown
    if size >= buffer.size:
        size += min(size, 1 << 20) + 64
        grown = realloc(buffer.data, size)
        if grown == NULL:
            with gil:
                raise MemoryError()
        buffer.data, buffer.size = grown, size
    return buffer.data


@cython.final
cdef class Tree:
    """Working memory for one thread. `plan` fits it to a pattern of evidence."""

    cdef Factors graph
    cdef const int32_t[::1] order
    cdef const double[::1] tables
    cdef int32_t[::1] state, clique_of, slot
    cdef int64_t[::1] base, next_factor, state_starts
    cdef Buffer clique_buffer, separator_buffer, up_buffer, down_buffer
    cdef Buffer input_buffer, index_buffer, tile_buffer
    cdef Clique* cliques
    cdef int32_t* separators
    cdef Py_ssize_t n_cliques, first_constant, at_clique, at_tile
    cdef readonly double n_messages, n_entries
    cdef bint planned, summed

    def __init__(self, Factors graph not None, order, const double[::1] tables not None):
        graph.check_tables(tables)
        if not np.array_equal(np.sort(order), np.arange(graph.n_vars)):
            raise ValueError("an order must list every variable once")
        self.graph, self.order, self.tables = graph, np.array(order, np.int32), tables
        self.state, self.clique_of, self.slot = np.full((3, graph.n_vars), NONE, np.int32)
        self.base, self.next_factor = np.zeros((2, graph.n_factors), np.int64)
        self.state_starts = np.cumsum(graph.cards, dtype=np.int64) - graph.cards
        self.cliques = <Clique*>reserve(&self.clique_buffer, graph.n_vars * sizeof(Clique))

    def __dealloc__(self):
        free(self.clique_buffer.data)
        free(self.separator_buffer.data)
        free(self.up_buffer.data)
        free(self.down_buffer.data)
        free(self.input_buffer.data)
        free(self.index_buffer.data)
        free(self.tile_buffer.data)

    cdef void assign_factors(self) noexcept nogil:
        """Each factor goes to the clique of its first variable to be eliminated."""
        cdef Py_ssize_t f, i, v, first, at
        self.n_cliques, self.first_constant = 0, NONE
        for i in range(self.graph.n_vars):
            v = self.order[i]
            if self.graph.cards[v] == 1:
                self.state[v] = 0
            if self.state[v] == NONE:
                self.clique_of[v] = self.n_cliques
                self.cliques[self.n_cliques] = Clique(v, 0, 0, 1, 0, NONE, NONE, NONE, 0)
                self.n_cliques += 1
            else:
                self.clique_of[v] = INT32_MAX
        for f in range(self.graph.n_factors):
            first, at = INT32_MAX, self.graph.starts[f]
            for i in range(self.graph.edges[f], self.graph.edges[f + 1]):
                v = self.graph.scopes[i]
                at += self.graph.strides[i] * max(self.state[v], 0)
                first = min(first, self.clique_of[v])
            self.base[f] = at
            if first == INT32_MAX:
                self.next_factor[f], self.first_constant = self.first_constant, f
            else:
                self.next_factor[f] = self.cliques[first].first_factor
                self.cliques[first].first_factor = f
                self.cliques[first].n_inputs += 1

    cdef inline bint take_in(self, Clique* clique, int32_t v) noexcept nogil:
        cdef int32_t* separator = self.separators + clique.separator
        cdef Py_ssize_t j, i = clique.n_separator
        if self.state[v] != NONE or v == clique.variable:
            return True
        while i and self.clique_of[separator[i - 1]] > self.clique_of[v]:
            i -= 1
        if i and separator[i - 1] == v:
            return True
        if <double>clique.size * self.graph.cards[v] > 1e17:
            return False
        for j in range(clique.n_separator, i, -1):
            separator[j] = separator[j - 1]
        separator[i] = v
        clique.n_separator += 1
        clique.size *= self.graph.cards[v]
        return True

    cdef int plan_state(self, double max_memory) except -1 nogil:
        """Say whether the messages fit in the memory."""
        cdef Py_ssize_t c, f, i, child, used = 0
        cdef Clique* clique
        cdef Clique* parent
        cdef bint fits = True
        self.assign_factors()
        self.n_messages = self.n_entries = 0
        self.planned = self.summed = False
        for c in range(self.n_cliques):
            self.separators = <int32_t*>reserve(&self.separator_buffer, 4 * (used + MAX_SEPARATOR))
            clique = self.cliques + c
            clique.separator, f, child = used, clique.first_factor, clique.first_child
            while f != NONE:
                for i in range(self.graph.edges[f], self.graph.edges[f + 1]):
                    fits &= self.take_in(clique, self.graph.scopes[i])
                f = self.next_factor[f]
            while child != NONE:
                for i in range(1, self.cliques[child].n_separator):
                    fits &= self.take_in(clique, self.separators[self.cliques[child].separator + i])
                child = self.cliques[child].sibling
            clique.message = <Py_ssize_t>self.n_messages
            self.n_messages += clique.size
            self.n_entries += <double>clique.size * self.graph.cards[clique.variable]
            if not fits or self.n_messages > 1e17:
                return False
            if clique.n_separator:
                parent = self.cliques + self.clique_of[self.separators[used]]
                clique.sibling, parent.first_child = parent.first_child, c
                parent.n_inputs += 1
            used += clique.n_separator
        if 16 * self.n_messages > max_memory:
            return False
        reserve(&self.up_buffer, 8 * <Py_ssize_t>self.n_messages)
        self.at_clique = self.at_tile = 0
        self.planned = True
        return True

    cdef Input* inputs_of(self, const Clique* clique, double* counts) except NULL nogil:
        cdef Input* inputs = <Input*>reserve(&self.input_buffer, clique.n_inputs * sizeof(Input))
        cdef Input* one = inputs
        cdef const int32_t* separator = self.separators + clique.separator
        cdef const Clique* child
        cdef Py_ssize_t i, v, stride, f = clique.first_factor, c = clique.first_child
        for i in range(clique.n_separator):
            self.slot[separator[i]] = i
        while f != NONE:
            one.source = &self.tables[self.base[f]]
            one.target = NULL if counts == NULL else counts + self.base[f]
            for i in range(clique.n_separator):
                one.strides[i] = 0
            for i in range(self.graph.edges[f], self.graph.edges[f + 1]):
                v = self.graph.scopes[i]
                if v == clique.variable:
                    one.own_stride = self.graph.strides[i]
                elif self.clique_of[v] != INT32_MAX:
                    one.strides[self.slot[v]] = self.graph.strides[i]
            f, one = self.next_factor[f], one + 1
        while c != NONE:
            child, stride = self.cliques + c, 1
            one.source = <double*>self.up_buffer.data + child.message
            one.target = <double*>self.down_buffer.data + child.message
            for i in range(clique.n_separator):
                one.strides[i] = 0
            for i in range(child.n_separator - 1, 0, -1):
                v = self.separators[child.separator + i]
                one.strides[self.slot[v]] = stride
                stride *= self.graph.cards[v]
            one.own_stride = stride
            c, one = child.sibling, one + 1
        return inputs

    cdef int run_clique(
        self, const Clique* clique, Sweep sweep, double* counts, double* marginals, double* budget
    ) except -1 nogil:
        """Go on from `at_tile` while the budget lasts, and say whether the clique is finished."""
        cdef Input* inputs = self.inputs_of(clique, counts)
        cdef const int32_t* separator = self.separators + clique.separator
        cdef Py_ssize_t k = self.graph.cards[clique.variable], m = clique.n_inputs
        cdef Py_ssize_t i, j, s, card, rest, length, width = 1, outer = clique.n_separator
        while (outer and (width == 1
               or width * self.graph.cards[separator[outer - 1]] <= CLIQUE_TILE)):
            outer -= 1
            width *= self.graph.cards[separator[outer]]
        cdef Py_ssize_t* indices = <Py_ssize_t*>reserve(&self.index_buffer, 8 * m * width)
        cdef Py_ssize_t* index
        cdef double* tile = <double*>reserve(&self.tile_buffer, 8 * ((k + 1) * width + 2 * WIDTH))
        cdef double* up = <double*>self.up_buffer.data + clique.message
        for i in range(m):
            index, length = indices + i * width, 1
            index[0] = 0
            for s in range(clique.n_separator - 1, outer - 1, -1):
                card = self.graph.cards[separator[s]]
                for j in range(length, length * card):
                    index[j] = index[j - length] + inputs[i].strides[s]
                length *= card
        while self.at_tile * width < clique.size:
            if budget[0] < 0:
                return False
            budget[0] -= k * width * (m + 4)
            rest = self.at_tile
            for i in range(m):
                inputs[i].offset = 0
            for s in range(outer - 1, -1, -1):
                card = self.graph.cards[separator[s]]
                for i in range(m):
                    inputs[i].offset += rest % card * inputs[i].strides[s]
                rest //= card
            gather_tile(inputs, m, indices, k, width, tile)
            j = self.at_tile * width
            if sweep == SPREAD:
                believe_tile(tile, k, width, up + j, <double*>self.down_buffer.data
                             + clique.message + j)
                scatter_tile(inputs, m, indices, k, width, tile)
                if marginals != NULL:
                    for s in range(k):
                        marginals[self.state_starts[clique.variable] + s] += weighted_total(
                            tile + s * width, NULL, width
                        )
            else:
                reduce_tile(tile, k, width, up + j, sweep == MAXIMISE)
            self.at_tile += 1
        self.at_tile = 0
        return True

    cdef int run(
        self, Sweep sweep, double weight, double* counts, double* marginals, double* budget
    ) except -1 nogil:
        """Go on with a pass while the budget lasts, and say whether it is finished."""
        cdef Py_ssize_t c, v, f = self.first_constant
        if sweep == SPREAD and not (self.at_clique or self.at_tile):
            reserve(&self.down_buffer, 8 * <Py_ssize_t>self.n_messages)
            while counts != NULL and f != NONE:
                counts[self.base[f]] += weight
                f = self.next_factor[f]
            for v in range(self.graph.n_vars if marginals != NULL else 0):
                if self.clique_of[v] == INT32_MAX:
                    marginals[self.state_starts[v] + self.state[v]] += weight
        while self.at_clique < self.n_cliques:
            c = self.n_cliques - 1 - self.at_clique if sweep == SPREAD else self.at_clique
            if sweep == SPREAD and not self.at_tile:
                self.open_clique(self.cliques + c, weight)
            if not self.run_clique(self.cliques + c, sweep, counts, marginals, budget):
                return False
            self.at_clique += 1
        self.at_clique, self.summed = 0, True
        return True

    cdef void open_clique(self, const Clique* clique, double weight) noexcept nogil:
        cdef double* down = <double*>self.down_buffer.data
        cdef Py_ssize_t c = clique.first_child
        if not clique.n_separator:
            down[clique.message] = weight
        while c != NONE:
            memset(down + self.cliques[c].message, 0, 8 * self.cliques[c].size)
            c = self.cliques[c].sibling

    cdef double total(self) noexcept nogil:
        cdef double value = 0
        cdef Py_ssize_t c, f = self.first_constant
        while f != NONE:
            value += self.tables[self.base[f]]
            f = self.next_factor[f]
        for c in range(self.n_cliques):
            if not self.cliques[c].n_separator:
                value += (<double*>self.up_buffer.data)[self.cliques[c].message]
        return value

    cdef int draw(self, int32_t[:, :] rows, Random* random) except -1 nogil:
        """Fill rows from the roots outwards: at random, or with the likeliest states."""
        cdef const Clique* clique
        cdef Input* inputs
        cdef double* logs = <double*>reserve(&self.tile_buffer, 8 * self.graph.widest)
        cdef Py_ssize_t c, row, i, s, at, k
        for c in range(self.n_cliques - 1, -1, -1):
            clique = self.cliques + c
            inputs, k = self.inputs_of(clique, NULL), self.graph.cards[clique.variable]
            for row in range(rows.shape[0]):
                memset(logs, 0, 8 * k)
                for i in range(clique.n_inputs):
                    at = 0
                    for s in range(clique.n_separator):
                        at += (inputs[i].strides[s]
                               * rows[row, self.separators[clique.separator + s]])
                    for s in range(k):
                        logs[s] += inputs[i].source[at + s * inputs[i].own_stride]
                rows[row, clique.variable] = draw_from_logs(
                    logs, k, -1 if random == NULL else lane(random_uniform(random), 0)
                )
        return 0

    cdef int sum_given(self, const int32_t* state) except -1 nogil:
        """Sum afresh, with the variables that the plan observed in these other states."""
        cdef Py_ssize_t c, f, i, v
        cdef double endless = INFINITY
        for c in range(self.n_cliques):
            f = self.cliques[c].first_factor
            while f != NONE:
                self.base[f] = self.graph.starts[f]
                for i in range(self.graph.edges[f], self.graph.edges[f + 1]):
                    v = self.graph.scopes[i]
                    if self.clique_of[v] == INT32_MAX:
                        self.base[f] += self.graph.strides[i] * state[v]
                f = self.next_factor[f]
        self.at_clique = self.at_tile = 0
        return self.run(SUM, 1, NULL, NULL, &endless)

    cdef void redraw(self, int32_t* state, double* logs, Random* random) noexcept nogil:
        """Draw the unobserved variables of one state. Threads may share a tree to do this."""
        cdef const Clique* child
        cdef const double* line
        cdef Py_ssize_t c, f, i, s, v, k, at, stride, other
        for c in range(self.n_cliques - 1, -1, -1):
            v = self.cliques[c].variable
            k, state[v] = self.graph.cards[v], 0
            memset(logs, 0, 8 * k)
            f = self.cliques[c].first_factor
            while f != NONE:
                i = self.graph.edges[f]
                while self.graph.scopes[i] != v:
                    i += 1
                line = &self.tables[self.graph.cell(f, state)]
                for s in range(k):
                    logs[s] += line[s * self.graph.strides[i]]
                f = self.next_factor[f]
            other = self.cliques[c].first_child
            while other != NONE:
                child, at, stride = self.cliques + other, 0, 1
                for i in range(child.separator + child.n_separator - 1, child.separator, -1):
                    at += stride * state[self.separators[i]]
                    stride *= self.graph.cards[self.separators[i]]
                line = <double*>self.up_buffer.data + child.message + at
                for s in range(k):
                    logs[s] += line[s * stride]
                other = child.sibling
            state[v] = draw_from_logs(logs, k, lane(random_uniform(random), 0))

    def plan(self, const int32_t[::1] evidence not None, double max_memory):
        """Take a state for each variable, or -1, and say whether the messages fit the memory."""
        self.graph.check_states(np.asarray(evidence)[None], NONE)
        self.state[:] = evidence
        return bool(self.plan_state(max_memory))

    def advance(self, Sweep sweep, double[::1] counts, double[::1] marginals, double budget):
        """Do part of a pass. SPREAD adds to the cells' and the states' probabilities."""
        if not self.planned or (sweep == SPREAD and not self.summed):
            raise ValueError("a tree is planned, summed and then spread")
        cdef double* cells = sized(counts, self.graph.n_cells)
        cdef double* states = sized(marginals, self.graph.n_states)
        cdef bint finished
        budget = greater(budget, 1)
        with nogil:
            finished = self.run(sweep, 1, cells, states, &budget)
        return finished

    def log_total(self):
        return self.total() if self.summed else NAN

    def sample(self, Py_ssize_t n, uint64_t[:, ::1] seeds):
        """Exact draws after SUM; with no seeds, the likeliest state after MAXIMISE."""
        if not self.summed:
            raise ValueError("a tree is summed before it is sampled")
        out = np.tile(self.state, (n, 1))
        cdef int32_t[:, :] rows = out
        cdef Random random
        cdef Random* source = NULL
        if seeds is not None:
            check_streams(seeds, 1)
            random, source = resumed(&seeds[0, 0]), &random
        with nogil:
            self.draw(rows, source)
        return out

    def each_row(
        self, int32_t[:, :] rows not None, const double[::1] weights, Sweep sweep,
        double[::1] totals not None, double[::1] counts, double[:, ::1] marginals,
        double max_memory, double budget, uint64_t[:, ::1] seeds=None,
    ):
        """Infer rows in turn while the budget lasts: how many, or -1 - the one that is too large.

        SUM gives the totals, SPREAD the counts and marginals too, and MAXIMISE fills the gaps.
        With `seeds`, SUM fills them too, at random.
        """
        self.graph.check_states(rows, NONE)
        cdef Py_ssize_t v, i = 0, n = rows.shape[0]
        cdef bint weighted = weights is not None, by_row = marginals is not None
        if totals.shape[0] != n or (weighted and weights.shape[0] != n) or (
            by_row and (marginals.shape[0] != n or marginals.shape[1] != self.graph.n_states)
        ):
            raise ValueError("a kernel needs one weight and one output for each row")
        cdef double* cells = sized(counts, self.graph.n_cells)
        cdef double endless = INFINITY
        cdef Random random
        cdef bint draws = seeds is not None and sweep == SUM
        if draws:
            check_streams(seeds, 1)
            random = resumed(&seeds[0, 0])
        with nogil:
            while i < n and budget >= 0:
                for v in range(self.graph.n_vars):
                    self.state[v] = rows[i, v]
                if not self.plan_state(max_memory):
                    i = -1 - i
                    break
                self.run(MAXIMISE if sweep == MAXIMISE else SUM, 1, NULL, NULL, &endless)
                totals[i] = self.total()
                if sweep == SPREAD and totals[i] > -INFINITY:
                    self.run(SPREAD, weights[i] if weighted else 1, cells,
                             &marginals[i, 0] if by_row else NULL, &endless)
                elif sweep == MAXIMISE or draws:
                    for v in range(self.graph.n_vars):
                        rows[i, v] = self.state[v]
                    self.draw(rows[i:i + 1], &random if draws else NULL)
                budget -= 10 * (self.n_entries + self.graph.n_factors) + 300 * self.n_cliques
                i += 1
        if draws:
            suspend(random, &seeds[0, 0])
        return i


cdef double* sized(double[::1] array, Py_ssize_t size) except? NULL:
    if array is None or size == 0:
        return NULL
    if array.shape[0] != size:
        raise ValueError("an output has the wrong length")
    return &array[0]
