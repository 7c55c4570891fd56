# Belief propagation on any factor graph, in logarithms.
#
# A variable's belief is the sum of the messages that its factors send it. A state whose belief is
# -inf is proved impossible, and its messages no longer matter.


cdef void exp_in_place(double* x, Py_ssize_t n, double shift) noexcept nogil:
    """exp(x - shift). The memory must have room for a whole last pack."""
    cdef Py_ssize_t i
    for i in range(packs_in(n)):
        store_pack(x + i * WIDTH,
                   pack_exp(least_of(load_pack(x + i * WIDTH) - shift, splat(0))))


cdef inline double along_state(
    const double* cells, Py_ssize_t size, Py_ssize_t card, Py_ssize_t stride, bint maximises
) noexcept nogil:
    """The sum or the greatest of the cells of one state, whose first is at `cells`."""
    cdef double total = -INFINITY if maximises else 0
    cdef Py_ssize_t start = 0, i
    while start < size:
        for i in range(start, start + stride):
            total = greater(total, cells[i]) if maximises else total + cells[i]
        start += card * stride
    return total


cdef double log_along_state(
    const double* logs, Py_ssize_t size, Py_ssize_t card, Py_ssize_t stride
) noexcept nogil:
    """The logarithm of that sum, where the cells are logarithms too."""
    cdef double top = along_state(logs, size, card, stride, True), total = 0
    cdef Py_ssize_t start = 0, i
    while start < size and top > -INFINITY:
        for i in range(start, start + stride):
            total += math.exp(logs[i] - top)
        start += card * stride
    return top + math.log(total)


@cython.final
cdef class FactorMessages:
    """`beliefs` starts as 0 for each state that the evidence allows, and -inf for the others.

    No message falls below `floor`, since round a loop of near-zeros one may fall for ever.
    """

    cdef Factors graph
    cdef const double[::1] tables
    cdef double[::1] beliefs, messages, logs, weights, cavities, sums
    cdef const int64_t[::1] state_starts, message_starts
    cdef uint8_t[::1] stale  # the factors that have had news since their last update
    cdef double floor
    cdef bint maximises

    def __init__(
        self, Factors graph not None, const double[::1] tables not None,
        double[::1] beliefs not None, double floor, bint maximises,
    ):
        graph.check_tables(tables)
        if beliefs.shape[0] != graph.n_states or np.min(np.diff(graph.edges), initial=1) < 1:
            raise ValueError("a kernel needs a belief in each state, and a variable in each table")
        self.state_starts = np.cumsum(graph.cards, dtype=np.int64) - graph.cards
        starts = np.append(0, np.cumsum(np.take(graph.cards, graph.scopes), dtype=np.int64))
        self.message_starts, self.messages = starts, np.zeros(starts[graph.scopes.shape[0]])
        self.logs, self.weights = np.zeros((2, np.diff(graph.starts).max(initial=0) + WIDTH))
        self.cavities, self.sums = np.ones((2, np.diff(starts[graph.edges]).max(initial=0) + WIDTH))
        self.stale = np.ones(graph.n_factors, np.uint8)
        self.tables, self.beliefs, self.floor, self.maximises = tables, beliefs, floor, maximises
        self.graph = graph

    cdef double weigh_cells(self, Py_ssize_t f) noexcept nogil:
        """Set `logs` to the table plus what its variables hear from elsewhere. Give the largest."""
        cdef Py_ssize_t place, v, card, s, i, size = 1
        cdef const double* table = &self.tables[self.graph.starts[f]]
        cdef const double* belief
        cdef const double* message
        cdef double* cavity
        cdef double* logs = &self.logs[0]
        cdef double top = -INFINITY
        logs[0] = 0
        for place in range(self.graph.edges[f + 1] - 1, self.graph.edges[f] - 1, -1):
            v = self.graph.scopes[place]
            card, belief = self.graph.cards[v], &self.beliefs[self.state_starts[v]]
            message = &self.messages[self.message_starts[place]]
            cavity = &self.cavities[self.message_starts[place]
                                    - self.message_starts[self.graph.edges[f]]]
            for s in range(card - 1, -1, -1):
                cavity[s] = belief[s] - message[s]
                for i in range(size):
                    logs[s * size + i] = logs[i] + cavity[s]
            size *= card
        for i in range(size):
            logs[i] += table[i]
            top = greater(top, logs[i])
        return top

    cdef void sum_cells(self, Py_ssize_t f, double top) noexcept nogil:
        """Set `sums` to the log weight of each state of each variable of a factor, less `top`."""
        cdef Py_ssize_t place, s, i, card, stride, n = 0
        cdef Py_ssize_t size = self.graph.starts[f + 1] - self.graph.starts[f]
        cdef double* cells = &self.logs[0] if self.maximises else &self.weights[0]
        cdef double* sums = &self.sums[0]
        cdef Pack some
        if not self.maximises:
            memcpy(cells, &self.logs[0], size * sizeof(double))
            exp_in_place(cells, size, top)
        for place in range(self.graph.edges[f], self.graph.edges[f + 1]):
            card, stride = self.graph.cards[self.graph.scopes[place]], self.graph.strides[place]
            for s in range(card):
                if self.maximises:
                    sums[n] = along_state(cells + s * stride, size, card, stride, True) - top
                else:
                    sums[n] = along_state(cells + s * stride, size, card, stride, False)
                n += 1
        if self.maximises:
            return
        for i in range(packs_in(n)):
            some = greatest_of(load_upto(sums + i * WIDTH, n - i * WIDTH), splat(1e-300))
            store_pack(sums + i * WIDTH, pack_log(some))
        # A sum that may have lost terms to underflow is taken again, in logarithms.
        n = 0
        for place in range(self.graph.edges[f], self.graph.edges[f + 1]):
            card, stride = self.graph.cards[self.graph.scopes[place]], self.graph.strides[place]
            for s in range(card):
                if sums[n] < -600 and self.cavities[n] > -INFINITY:
                    sums[n] = log_along_state(&self.logs[s * stride], size, card, stride) - top
                n += 1

    cdef inline bint send(
        self, Py_ssize_t place, Py_ssize_t at, double damping, double tol
    ) noexcept nogil:
        """Replace one message, from the `sums` and `cavities` at `at`. Say if it has changed."""
        cdef Py_ssize_t s, v = self.graph.scopes[place], card = self.graph.cards[v]
        cdef double* message = &self.messages[self.message_starts[place]]
        cdef double* belief = &self.beliefs[self.state_starts[v]]
        cdef double* fresh = &self.sums[at]
        cdef const double* cavity = &self.cavities[at]
        cdef double step, top = -INFINITY
        cdef bint changed = False
        for s in range(card):
            fresh[s] = fresh[s] - cavity[s] if cavity[s] > -INFINITY else -INFINITY
            top = greater(top, fresh[s])
        for s in range(card):
            if fresh[s] == -INFINITY:
                changed |= belief[s] > -INFINITY
                belief[s] = -INFINITY
                continue
            step = greater(fresh[s] - top, self.floor) - message[s]
            changed |= fabs(step) > tol * (1 - message[s])
            message[s] += (1 - damping) * step
            belief[s] = cavity[s] + message[s]
        return changed

    cdef bint update(self, Py_ssize_t f, double damping, double tol) noexcept nogil:
        cdef Py_ssize_t place, i, v, first = self.graph.edges[f]
        cdef double top = self.weigh_cells(f)
        cdef bint moved = False
        if top == -INFINITY:
            self.stale[f] = 0
            return False  # the evidence is impossible, as the factor's total will show
        self.sum_cells(f, top)
        for place in range(first, self.graph.edges[f + 1]):
            if self.send(place, self.message_starts[place] - self.message_starts[first], damping,
                         tol):
                moved, v = True, self.graph.scopes[place]
                for i in range(self.graph.place_edges[v], self.graph.place_edges[v + 1]):
                    self.stale[self.graph.owners[self.graph.places[i]]] = 1
        self.stale[f] = moved and damping > 0
        return moved

    cdef int check_order(self, const int32_t[::1] order) except -1:
        if self.graph is None:
            raise ValueError("the messages have no graph")
        checked_codes(np.asarray(order), order.shape[0], self.graph.n_factors)
        return 0

    def run(self, const int32_t[::1] order not None, Py_ssize_t sweeps, double damping, double tol):
        """A sweep takes these factors backwards and then forwards. Say if the messages settled."""
        self.check_order(order)
        cdef Py_ssize_t i, f, n = order.shape[0]
        cdef bint moved = True
        with nogil:
            while sweeps > 0 and moved:
                sweeps, moved = sweeps - 1, False
                for i in range(-n, n):
                    f = order[i if i >= 0 else -1 - i]
                    if self.stale[f]:
                        moved |= self.update(f, damping, tol)
        return not moved

    def log_totals(self, const int32_t[::1] order not None):
        """The sum over these factors of the log total of their cells, as `weigh_cells` has them."""
        self.check_order(order)
        cdef Py_ssize_t i, f, size
        cdef double top, total = 0
        with nogil:
            for i in range(order.shape[0]):
                f = order[i]
                top, size = self.weigh_cells(f), self.graph.starts[f + 1] - self.graph.starts[f]
                if top > -INFINITY:
                    exp_in_place(&self.logs[0], size, top)
                    top += math.log(along_state(&self.logs[0], size, 1, size, False))
                total += top
        return total

    def decode(self, const int32_t[::1] order not None):
        """A state, from each factor's best cell among those that agree with the ones before."""
        self.check_order(order)
        out = np.full(self.graph.n_vars, NONE, np.int32)
        cdef int32_t[::1] state = out
        cdef Py_ssize_t i, f, place, cell, best, v
        cdef bint agrees
        with nogil:
            for i in range(order.shape[0]):
                f, best = order[i], NONE
                self.weigh_cells(f)
                for cell in range(self.graph.starts[f + 1] - self.graph.starts[f]):
                    agrees = best == NONE or self.logs[cell] > self.logs[best]
                    for place in range(self.graph.edges[f], self.graph.edges[f + 1]):
                        v = self.graph.scopes[place]
                        if agrees and state[v] != NONE:
                            agrees = state[v] == self.state_in(cell, place)
                    if agrees:
                        best = cell
                for place in range(self.graph.edges[f], self.graph.edges[f + 1]):
                    state[self.graph.scopes[place]] = self.state_in(best, place)
        return out

    cdef inline int32_t state_in(self, Py_ssize_t cell, Py_ssize_t place) noexcept nogil:
        return cell // self.graph.strides[place] % self.graph.cards[self.graph.scopes[place]]


def factors_by_breadth(Factors graph not None):
    """The factors, each after one that it touches. On a tree, that is from the root outwards."""
    out = np.empty(graph.n_factors, np.int32)
    cdef int32_t[::1] order = out
    cdef uint8_t[::1] listed = np.zeros(graph.n_factors, np.uint8)
    cdef uint8_t[::1] reached = np.zeros(graph.n_vars, np.uint8)
    cdef Py_ssize_t root, place, i, v, f, done = 0, n = 0
    with nogil:
        for root in range(graph.n_factors):
            if not listed[root]:
                order[n], listed[root], n = root, 1, n + 1
            while done < n:
                for place in range(graph.edges[order[done]], graph.edges[order[done] + 1]):
                    v = graph.scopes[place]
                    for i in range(graph.place_edges[v], 0 if reached[v] else
                                   graph.place_edges[v + 1]):
                        f = graph.owners[graph.places[i]]
                        if not listed[f]:
                            order[n], listed[f], n = f, 1, n + 1
                    reached[v] = 1
                done += 1
    return out
