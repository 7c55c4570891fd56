# The table of a node and its parents, reduced to the score of that family.
#
# A small table of rows with no weights is counted on bitmaps, by AND and popcount. Any other takes
# an increment for each row.

cdef enum:
    BITMAP_STATES = 16   # the most that a column with bitmaps has
    BITMAP_CELLS = 192   # past which increments are quicker
    BITMAP_TILE = 128    # words
    SMALL_TABLE = 1024   # cells, up to which rows take turns among four copies
    LARGEST_TABLE = 1 << 24


cdef inline int64_t count_both(const uint64_t* a, const uint64_t* b, Py_ssize_t n) noexcept nogil:
    """n is a multiple of 4."""
    cdef int64_t first = 0, second = 0
    cdef Py_ssize_t i
    for i from 0 <= i < n by 4:
        first += popcount(a[i] & b[i]) + popcount(a[i + 1] & b[i + 1])
        second += popcount(a[i + 2] & b[i + 2]) + popcount(a[i + 3] & b[i + 3])
    return first + second


cdef inline double count_term(double n, double prior) noexcept nogil:
    if not n > 0:
        return 0
    return math.lgamma(n + prior) - math.lgamma(prior) if prior else n * math.log(n)


cdef double family_score(
    const double* counts, Py_ssize_t n_states, Py_ssize_t n_combinations, double unit, double prior
) noexcept nogil:
    """The log-likelihood, or under a prior of this total weight the marginal one (BDeu).

    The child's state is the first axis of the counts.
    """
    cdef double score = 0, n, total, of_row = prior / n_combinations
    cdef Py_ssize_t s, j
    for j in range(n_combinations):
        total = 0
        for s in range(n_states):
            n = counts[s * n_combinations + j] * unit
            score += count_term(n, of_row / n_states)
            total += n
        score -= count_term(total, of_row)
    return score


@cython.final
cdef class CodedColumns:
    """`codes` has a row for each column of the data. A data row counts as `unit` times its weight.
    """

    cdef const uint16_t[:, ::1] codes
    cdef const int32_t[::1] cards
    cdef const double[::1] weights
    cdef uint64_t[:, ::1] bitmaps  # of each state of each column, and last of all the rows
    cdef const int64_t[::1] first_bitmap  # of each column, or NONE
    cdef Py_ssize_t n_columns, n_rows, n_words
    cdef double unit
    cdef bint weighted

    def __init__(
        self, const uint16_t[:, ::1] codes not None, cards, const double[::1] weights, double unit
    ):
        cards, self.weighted = np.array(cards, np.int32), weights is not None
        if (cards.shape != (codes.shape[0],) or not codes.size
                or np.any(np.max(codes, axis=1) >= cards)
                or (self.weighted and weights.shape[0] != codes.shape[1])):
            raise ValueError("a kernel needs rows of states, and a weight for each or none")
        self.codes, self.cards, self.weights, self.unit = codes, cards, weights, unit
        self.n_rows, self.n_words = codes.shape[1], (codes.shape[1] + 255) // 256 * 4
        sizes = np.where((cards <= BITMAP_STATES) & (not self.weighted), cards, 0).astype(np.int64)
        self.first_bitmap = np.where(sizes, np.cumsum(sizes) - sizes, NONE)
        bitmaps = np.zeros((sizes.sum() + 1, 8 * self.n_words), np.uint8)
        cdef Py_ssize_t v, n_bytes = (self.n_rows + 7) // 8
        for v in range(len(cards)):
            if sizes[v]:
                is_state = np.asarray(codes[v]) == np.arange(sizes[v], dtype=np.uint16)[:, None]
                bitmaps[self.first_bitmap[v]:][:sizes[v], :n_bytes] = np.packbits(is_state, axis=1)
        bitmaps[len(bitmaps) - 1, :n_bytes] = np.packbits(np.ones(self.n_rows, bool))
        self.bitmaps, self.n_columns = bitmaps.view(np.uint64), len(cards)

    cdef void mask_cells(
        self, const int32_t* base, Py_ssize_t n_base, Py_ssize_t start, Py_ssize_t n,
        uint64_t* masks,
    ) noexcept nogil:
        """For n words of rows, a bitmap of each cell of the base's table."""
        cdef Py_ssize_t i, s, cell, word, size = 1
        cdef const uint64_t* states
        cdef const uint64_t* source
        cdef uint64_t* target
        memcpy(masks, &self.bitmaps[self.bitmaps.shape[0] - 1, start], 8 * n)
        for i in range(n_base - 1, -1, -1):
            for s in range(self.cards[base[i]] - 1, -1, -1):
                states = &self.bitmaps[self.first_bitmap[base[i]] + s, start]
                for cell in range(size):
                    source = masks + cell * BITMAP_TILE
                    target = masks + (s * size + cell) * BITMAP_TILE
                    for word in range(n):
                        target[word] = source[word] & states[word]
            size *= self.cards[base[i]]

    cdef void count_by_bits(
        self, const int32_t* base, Py_ssize_t n_base, Py_ssize_t size, const int32_t* others,
        Py_ssize_t n_others, const int64_t* starts, uint64_t* masks, double* counts,
    ) noexcept nogil:
        """The tables of those others that have a start. A last state takes what the rest leave."""
        cdef Py_ssize_t start, n, cell, i, s, card
        cdef int64_t in_cell, left, count
        cdef const uint64_t* mask
        cdef double* own
        for start from 0 <= start < self.n_words by BITMAP_TILE:
            n = min(<Py_ssize_t>BITMAP_TILE, self.n_words - start)
            self.mask_cells(base, n_base, start, n, masks)
            for cell in range(size):
                mask = masks + cell * BITMAP_TILE
                in_cell = count_both(mask, mask, n)
                for i in range(n_others if in_cell else 0):
                    if starts[i] == NONE:
                        continue
                    card, left = self.cards[others[i]], in_cell
                    own = counts + starts[i] + cell * card
                    for s in range(card - 1):
                        if left:
                            count = count_both(
                                mask, &self.bitmaps[self.first_bitmap[others[i]] + s, start], n
                            )
                            own[s] += count
                            left -= count
                    own[card - 1] += left

    cdef void number_cells(
        self, const int32_t* base, Py_ssize_t n_base, uint32_t* cells
    ) noexcept nogil:
        cdef Py_ssize_t i, row
        cdef const uint16_t* column
        cdef uint32_t card
        memset(cells, 0, 4 * self.n_rows)
        for i in range(n_base):
            column, card = &self.codes[base[i], 0], self.cards[base[i]]
            for row in range(self.n_rows):
                cells[row] = cells[row] * card + column[row]

    cdef void count_by_rows(
        self, const uint32_t* cells, Py_ssize_t size, Py_ssize_t other, double* counts
    ) noexcept nogil:
        """With copies, an increment need not wait for that of an equal row just before it."""
        cdef Py_ssize_t card = self.cards[other], n_cells = size * card, start, n, i
        cdef bint is_small = n_cells <= SMALL_TABLE and 16 * n_cells <= self.n_rows
        cdef uint32_t copies = 4 if is_small else 1
        cdef const uint16_t* column = &self.codes[other, 0]
        cdef uint32_t[ROW_TILE] places
        memset(counts, 0, 8 * copies * n_cells)
        for start from 0 <= start < self.n_rows by ROW_TILE:
            n = min(<Py_ssize_t>ROW_TILE, self.n_rows - start)
            for i in range(n):
                places[i] = ((cells[start + i] * <uint32_t>card + column[start + i]) * copies
                             + (<uint32_t>i & (copies - 1)))
            if self.weighted:
                for i in range(n):
                    counts[places[i]] += self.weights[start + i]
            else:
                for i in range(n):
                    counts[places[i]] += 1
        for i in range(n_cells if copies > 1 else 0):
            counts[i] = (counts[4 * i] + counts[4 * i + 1]) + (counts[4 * i + 2]
                                                               + counts[4 * i + 3])

    def scores(
        self, const int32_t[::1] family not None, const int32_t[::1] others not None, double prior
    ):
        """The `family_score` of a child and then its parents, with each other as one more."""
        checked_codes(np.asarray(family), family.shape[0], self.n_columns)
        checked_codes(np.asarray(others), others.shape[0], self.n_columns)
        if not family.shape[0]:
            raise ValueError("a family needs a child")
        cdef cnp.ndarray out = np.empty(others.shape[0])
        cdef double* found = doubles(out)
        if others.shape[0]:
            with nogil:
                self.score_each(&family[0], family.shape[0], &others[0], others.shape[0], prior,
                                found)
        return out

    def score(self, list family not None, double prior):
        """That of one family, which lists the child and then any parents."""
        cdef int32_t[64] columns
        cdef Py_ssize_t i, n = len(family)
        cdef double found
        for i in range(min(n, 64)):
            columns[i] = family[i]
            n *= 0 <= columns[i] < self.n_columns
        if not 0 < n <= 64:
            raise ValueError("a family needs from 1 to 64 of the columns")
        self.score_each(columns, n - 1, &columns[n - 1], 1, prior, &found)
        return found

    cdef int score_each(
        self, const int32_t* base, Py_ssize_t n_base, const int32_t* others, Py_ssize_t n_others,
        double prior, double* found,
    ) except -1 nogil:
        """The child is the first of the base or, if that is empty, the other column."""
        cdef Py_ssize_t i, card, n_states, size = 1, n_by_bits = 0, widest = 0
        cdef bint has_bitmaps = True
        cdef Buffer of_starts = Buffer(NULL, 0), work = Buffer(NULL, 0)
        cdef int64_t* starts
        cdef double* bit_counts
        cdef double* row_counts
        cdef void* cells
        for i in range(n_base):
            size = min(size * self.cards[base[i]], LARGEST_TABLE + 1)
            has_bitmaps &= self.first_bitmap[base[i]] != NONE
        for i in range(n_others):
            if size * self.cards[others[i]] > LARGEST_TABLE:
                raise ValueError("a table is too large to count")
        try:
            starts = <int64_t*>reserve(&of_starts, 8 * n_others)
            for i in range(n_others):
                card, starts[i] = self.cards[others[i]], NONE
                if (has_bitmaps and self.first_bitmap[others[i]] != NONE
                        and size * max(card - 1, 1) <= BITMAP_CELLS):
                    starts[i], n_by_bits = n_by_bits, n_by_bits + size * card
                else:
                    widest = max(widest, card)
            # The counts by bits, those by rows, and then either the masks or the rows' cells
            bit_counts = <double*>reserve(&work, 8 * (n_by_bits + size * widest + 4 * SMALL_TABLE)
                                          + max(8 * size * BITMAP_TILE * (n_by_bits > 0),
                                                4 * self.n_rows * (widest > 0)))
            row_counts = bit_counts + n_by_bits
            cells = row_counts + size * widest + 4 * SMALL_TABLE
            if n_by_bits:
                memset(bit_counts, 0, 8 * n_by_bits)
                self.count_by_bits(base, n_base, size, others, n_others, starts, <uint64_t*>cells,
                                   bit_counts)
            if widest:
                self.number_cells(base, n_base, <uint32_t*>cells)
            for i in range(n_others):
                if starts[i] == NONE:
                    self.count_by_rows(<uint32_t*>cells, size, others[i], row_counts)
                n_states = self.cards[base[0] if n_base else others[i]]
                found[i] = family_score(
                    row_counts if starts[i] == NONE else bit_counts + starts[i], n_states,
                    size * self.cards[others[i]] // n_states, self.unit, prior,
                )
        finally:
            free(of_starts.data)
            free(work.data)
        return 0

    def collapsed(self, const int32_t[::1] columns not None, Py_ssize_t most):
        """These columns alone, with equal rows as one. None if over `most` rows would be left."""
        checked_codes(np.asarray(columns), columns.shape[0], self.n_columns)
        cards = np.take(self.cards, columns)
        if not (len(cards) and np.log2(cards).sum() < 63 and 0 < most < 2**24):
            return None
        cdef int shift = 62 - int(most).bit_length()
        # Open addressing. A slot holds the number of a distinct row.
        cdef int32_t[::1] slots = np.full(1 << (64 - shift), NONE, np.int32)
        cdef uint64_t[::1] keys = np.empty(most, np.uint64)
        cdef int64_t[::1] firsts = np.empty(most, np.int64)
        cdef double[::1] totals = np.zeros(most)
        cdef uint64_t[ROW_TILE] cells
        cdef const uint16_t* column
        cdef Py_ssize_t start = 0, n, i, j, at, found = 0
        cdef uint64_t card, golden = 0x9E3779B97F4A7C15ULL
        with nogil:
            while start < self.n_rows and found + ROW_TILE <= most:
                n = min(<Py_ssize_t>ROW_TILE, self.n_rows - start)
                memset(cells, 0, sizeof(cells))
                for j in range(columns.shape[0]):
                    column, card = &self.codes[columns[j], start], self.cards[columns[j]]
                    for i in range(n):
                        cells[i] = cells[i] * card + column[i]
                for i in range(n):
                    at = (cells[i] * golden) >> shift
                    while slots[at] != NONE and keys[slots[at]] != cells[i]:
                        at = (at + 1) & (slots.shape[0] - 1)
                    if slots[at] == NONE:
                        slots[at], keys[found], firsts[found] = found, cells[i], start + i
                        found += 1
                    totals[slots[at]] += self.weights[start + i] if self.weighted else 1
                start += n
        if start < self.n_rows:
            return None
        codes = np.asarray(self.codes)[np.ix_(columns, firsts[:found])]
        return CodedColumns(np.ascontiguousarray(codes), cards, totals[:found].copy(), self.unit)


def residual_variances(
    const double[:, :, ::1] cov not None, const int32_t[::1] family not None,
    const int32_t[::1] others, const double[::1] floors not None,
):
    """In each cell, the variance of a child given its parents; or given those and each other too.

    `family` lists the child and then its parents. A variance is 0 where any of the columns, given
    those before it, has no more than its floor.
    """
    cdef Py_ssize_t d = cov.shape[1], k = family.shape[0] - 1, cell, i, j, v
    cdef Py_ssize_t n_others = 0 if others is None else others.shape[0]
    if cov.shape[2] != d or floors.shape[0] != d or k < 0:
        raise ValueError("a kernel needs square matrices, a floor for each column, and a child")
    checked_codes(np.asarray(family), k + 1, d)
    if n_others:
        checked_codes(np.asarray(others), n_others, d)
    cdef cnp.ndarray out = new_table(cov.shape[0], 1 if others is None else n_others)
    cdef cnp.ndarray work = new_table(k + 2, k + 1)
    cdef double* found = doubles(out)
    # The rows of a Cholesky factor: of the parents, then the child, and then another column
    cdef double* lower = doubles(work)
    cdef double* of_child = lower + k * (k + 1)
    cdef double* row
    cdef double left = 0, own, shared
    cdef bint is_alone = others is None
    with nogil:
        for cell in range(cov.shape[0]):
            for i in range(k + 1 + n_others):
                v = family[(i + 1) % (k + 1)] if i <= k else others[i - k - 1]
                row = lower + min(i, k + 1) * (k + 1)
                for j in range(min(i, k)):
                    row[j] = ((cov[cell, family[j + 1], v]
                               - inner_product(row, lower + j * (k + 1), j)) / lower[j * (k + 2)])
                own = cov[cell, v, v] - inner_product(row, row, min(i, k))
                if not own > floors[v]:
                    if i <= k:
                        break
                elif i < k:
                    row[i] = sqrt(own)
                elif i == k:
                    left = own
                    if is_alone:
                        found[cell] = left
                else:
                    shared = cov[cell, family[0], v] - inner_product(row, of_child, k)
                    own = left - shared * shared / own
                    found[cell * n_others + i - k - 1] = own if own > floors[family[0]] else 0
    return out
