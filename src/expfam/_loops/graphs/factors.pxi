# A flattened factor graph: discrete variables, and tables over some of them in one array.

cdef enum:
    ROW_TILE = 512


@cython.final
cdef class Factors:
    """Factor f has the variables scopes[edges[f]:edges[f + 1]], the last varying fastest."""

    cdef const int32_t[::1] cards, scopes
    cdef const int64_t[::1] edges
    cdef int64_t[::1] strides, starts
    # The places in `scopes` of each variable, and the factor of each place.
    cdef const int64_t[::1] places, place_edges, owners
    cdef readonly Py_ssize_t n_vars, n_factors, n_cells, n_states, widest

    def __init__(self, cards, edges, scopes):
        self.cards, self.scopes = np.array(cards, np.int32), np.array(scopes, np.int32)
        self.edges = np.array(edges, np.int64)
        check_edges(self.edges, self.scopes.shape[0])
        if (not len(cards) or np.min(self.cards) < 1 or edges[0]
                or edges[len(edges) - 1] != len(scopes)):
            raise ValueError("a factor graph needs variables with states, and whole scopes")
        self.places, self.place_edges = group_order(np.asarray(self.scopes), len(cards))
        self.owners = np.repeat(np.arange(len(edges) - 1), np.diff(self.edges))
        self.strides, self.starts = np.empty(len(scopes), np.int64), np.zeros(len(edges), np.int64)
        cdef Py_ssize_t f, i, j, size
        for f in range(len(edges) - 1):
            size = 1
            for i in range(self.edges[f + 1] - 1, self.edges[f] - 1, -1):
                self.strides[i] = size
                if <double>size * self.cards[self.scopes[i]] + self.starts[f] > 1e15:
                    raise ValueError("a factor graph's tables are too large")
                size *= self.cards[self.scopes[i]]
                for j in range(self.edges[f], i):
                    if self.scopes[j] == self.scopes[i]:
                        raise ValueError("a factor repeats a variable")
            self.starts[f + 1] = self.starts[f] + size
        self.n_vars, self.n_factors = len(cards), len(edges) - 1
        self.n_cells, self.widest = self.starts[self.n_factors], np.max(self.cards)
        self.n_states = np.sum(self.cards, dtype=np.int64)

    cdef int check_tables(self, const double[::1] tables) except -1:
        if tables.shape[0] != self.n_cells or not self.n_vars:
            raise ValueError("a kernel needs one number for each cell of the tables")
        return 0

    cdef int check_states(self, const int32_t[:, :] rows, int least) except -1:
        """`least` is -1 where a state may be missing."""
        cdef Py_ssize_t i, v
        cdef const int32_t* column
        cdef uint32_t top
        cdef bint within = rows.shape[1] == self.n_vars
        with nogil:
            for v in range(self.n_vars if within and rows.shape[0] else 0):
                top, column = 0, &rows[0, v]
                if rows.strides[0] == sizeof(int32_t):
                    for i in range(rows.shape[0]):
                        top = max(top, <uint32_t>column[i] - least)
                else:
                    for i in range(rows.shape[0]):
                        top = max(top, <uint32_t>rows[i, v] - least)
                within &= top < <uint32_t>self.cards[v] - least
        if not within:
            raise ValueError("a state lies outside its variable's range")
        return 0

    cdef inline Py_ssize_t cell(self, Py_ssize_t f, const int32_t* state) noexcept nogil:
        cdef Py_ssize_t i, at = self.starts[f]
        for i in range(self.edges[f], self.edges[f + 1]):
            at += self.strides[i] * state[self.scopes[i]]
        return at

    cdef void conditional(
        self, const double* tables, Py_ssize_t v, const int32_t* state, double* logs
    ) noexcept nogil:
        """The log weight of each state of v, given the others."""
        cdef Py_ssize_t i, j, place, stride
        cdef const double* line
        memset(logs, 0, self.cards[v] * sizeof(double))
        for i in range(self.place_edges[v], self.place_edges[v + 1]):
            place = self.places[i]
            stride = self.strides[place]
            line = tables + self.cell(self.owners[place], state) - stride * state[v]
            for j in range(self.cards[v]):
                logs[j] += line[j * stride]

    cdef bint cells_of(
        self, Py_ssize_t f, const int32_t[::1, :] rows, Py_ssize_t start, Py_ssize_t n,
        int32_t* cells,
    ) noexcept nogil:
        """Each row's cell in one table, negative where a state is missing. Say if none is."""
        cdef Py_ssize_t i, place
        cdef const int32_t* column
        cdef int32_t card, signs = 0
        memset(cells, 0, n * sizeof(int32_t))
        for place in range(self.edges[f], self.edges[f + 1]):
            column, card = &rows[start, self.scopes[place]], self.cards[self.scopes[place]]
            for i in range(n):
                cells[i] = (cells[i] * card + column[i]) | ((cells[i] | column[i]) >> 31)
        for i in range(n):
            signs |= cells[i]
        return signs >= 0

    cdef int check_columns(self, const int32_t[::1, :] rows) except -1:
        if self.n_cells > INT32_MAX:
            raise ValueError("a kernel counts fewer than 2^31 cells")
        return self.check_states(rows, -1)

    def count(self, const int32_t[::1, :] rows not None, const double[::1] weights):
        """The weight in each cell, over the rows that have all of that table's variables."""
        self.check_columns(rows)
        if weights is not None and weights.shape[0] != rows.shape[0]:
            raise ValueError("a kernel needs one weight for each row")
        cdef cnp.ndarray table = np.zeros(self.n_cells)
        cdef double* counts = doubles(table)
        cdef double* own
        cdef int32_t[ROW_TILE] cells
        cdef uint16_t[COPIES * 64] small
        cdef Py_ssize_t f, i, j, n, size, start = 0
        cdef bint weighted = weights is not None
        with nogil:
            while start < rows.shape[0]:
                n = min(<Py_ssize_t>ROW_TILE, rows.shape[0] - start)
                for f in range(self.n_factors):
                    own, size = counts + self.starts[f], self.starts[f + 1] - self.starts[f]
                    if (self.cells_of(f, rows, start, n, cells) and not weighted and size <= 64
                            and n == ROW_TILE):
                        memset(small, 0, size * COPIES * sizeof(uint16_t))
                        for i in range(ROW_TILE // COPIES):
                            for j in range(COPIES):
                                small[cells[i * COPIES + j] * COPIES + j] += 1
                        for i in range(size):
                            own[i] += (small[4 * i] + small[4 * i + 1] + small[4 * i + 2]
                                       + small[4 * i + 3])
                        continue
                    for i in range(n):
                        if cells[i] >= 0:
                            own[cells[i]] += weights[start + i] if weighted else 1
                start += n
        return table

    def score(self, const double[::1] tables not None, const int32_t[::1, :] rows not None):
        """The sum of each row's cells, and NaN where a state is missing."""
        self.check_tables(tables)
        self.check_columns(rows)
        cdef cnp.ndarray table = np.zeros(rows.shape[0])
        cdef double* out = doubles(table)
        cdef int32_t[ROW_TILE] cells
        cdef Py_ssize_t f, i, n, start = 0
        with nogil:
            while start < rows.shape[0]:
                n = min(<Py_ssize_t>ROW_TILE, rows.shape[0] - start)
                for f in range(self.n_factors):
                    self.cells_of(f, rows, start, n, cells)
                    for i in range(n):
                        out[start + i] += NAN if cells[i] < 0 else tables[self.starts[f] + cells[i]]
                start += n
        return table
