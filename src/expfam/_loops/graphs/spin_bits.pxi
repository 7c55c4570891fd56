# Spins packed into bits, and the counts of their pairs.

cdef extern from * nogil:
    int popcount "__builtin_popcountll"(uint64_t word)
    int lowest_bit "__builtin_ctzll"(uint64_t word)


def pack_spins(cnp.ndarray values not None, double low, double high):
    """For each column, words whose bits mark the rows that hold `high`. None if any holds neither.
    """
    cdef Strided view = strided(values, 2)
    cdef Py_ssize_t i, j, n, start, row, n_words = (view.rows + 63) // 64
    out = np.zeros((n_words, view.columns), np.uint64)
    cdef uint64_t[:, ::1] words = out
    cdef double[TILE] buffer
    cdef const double* x
    cdef uint64_t* word
    cdef uint64_t strange = 0
    cdef bint by_rows = abs(view.column_step) <= abs(view.row_step)
    with nogil:
        for row in range(view.rows if by_rows else 0):
            start = 0
            while start < view.columns:
                n, word = min(<Py_ssize_t>TILE, view.columns - start), &words[row // 64, start]
                x = load(&view, row * view.row_step + start * view.column_step, view.column_step,
                         n, &buffer[0])
                for j in range(n):
                    word[j] |= <uint64_t>(x[j] == high) << (row % 64)
                    strange |= (x[j] != high) & (x[j] != low)
                start += n
        for j in range(0 if by_rows else view.columns):
            for start in range(n_words):
                n, word = min(64, view.rows - 64 * start), &words[start, j]
                x = load(&view, 64 * start * view.row_step + j * view.column_step, view.row_step,
                         n, &buffer[0])
                for i in range(n):
                    word[0] |= <uint64_t>(x[i] == high) << i
                    strange |= (x[i] != high) & (x[i] != low)
    return None if strange else np.ascontiguousarray(out.T)


def count_pairs(
    const uint64_t[:, ::1] words not None, const int64_t[:, :] pairs not None,
    const double[::1] weights,
):
    """The weight of the rows in which both columns of each pair have their bit set."""
    cdef Py_ssize_t e, k, n_words = words.shape[1]
    cdef bint weighted = weights is not None
    if pairs.shape[1] != 2 or (weighted and weights.shape[0] != 64 * n_words) or (
        pairs.shape[0] and not 0 <= np.min(pairs) <= np.max(pairs) < words.shape[0]
    ):
        raise ValueError("a kernel needs pairs of columns, and a weight for each bit")
    cdef cnp.ndarray table = np.zeros(pairs.shape[0])
    cdef double* counts = doubles(table)
    cdef const uint64_t* first
    cdef const uint64_t* second
    cdef uint64_t both
    cdef int64_t count
    cdef double total
    with nogil:
        for e in range(pairs.shape[0] if n_words else 0):
            first, second, count, total = &words[pairs[e, 0], 0], &words[pairs[e, 1], 0], 0, 0
            for k in range(0 if weighted else n_words):
                count += popcount(first[k] & second[k])
            for k in range(n_words if weighted else 0):
                both = first[k] & second[k]
                while both:
                    total += weights[64 * k + lowest_bit(both)]
                    both &= both - 1
            counts[e] = count + total
    return table
