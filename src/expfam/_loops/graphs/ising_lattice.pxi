# Gibbs sweeps on a lattice with one field and one coupling, with a byte for each ±1 spin.
#
# A row keeps its even and its odd sites apart, so each half updates at once from the other half
# and from the same half of the rows beside it. Each half has a ghost site at both ends: a copy
# where the row wraps round, and otherwise 0. A row of zeros stands beyond any open side.

cdef extern from "_loops/base/bytes.h" nogil:
    ctypedef int8_t Bytes
    enum: BYTES
    Bytes as_bytes(Bits bits)
    int8_t byte_lane(Bytes bytes, int j)
    Bytes bytes_below(Bytes a, Bytes b)
    Bytes bytes_equal(Bytes a, Bytes b)
    Bytes splat_byte(int8_t x)
    Bytes load_bytes(const int8_t* x)
    void store_bytes(int8_t* out, Bytes bytes)
    Bytes look_up(Bytes table, Bytes index)
    bint any_byte(Bytes mask)

cdef enum:
    MARGIN = 64  # bytes before the first row and after the last


cdef struct Odds:
    # P(up) for each sum of neighbours plus 8, as a fraction of 2^64: two bytes, and the rest.
    Bytes high, low, lanes
    const uint64_t* whole


cdef inline Bytes neighbour_sum(
    const int8_t* own, const int8_t* across, const int64_t* beside, bint deep
) noexcept nogil:
    cdef Bytes total = (load_bytes(across) + load_bytes(across + 1)
                        + load_bytes(own + beside[0]) + load_bytes(own + beside[1]))
    if deep:
        total += load_bytes(own + beside[2]) + load_bytes(own + beside[3])
    return total


cdef inline void update_half(
    int8_t* own, const int8_t* across, const int64_t* beside, bint deep, Py_ssize_t n,
    const Odds* odds, Random* random,
) noexcept nogil:
    """16 random bits decide nearly every spin. A tie with the threshold's draws 64 more."""
    cdef Bytes index, high, low, first, second, tied, up, wanted
    cdef int8_t[BYTES] ties, sums, decided
    cdef int j
    while n > 0:
        index = (neighbour_sum(own, across, beside, deep) + splat_byte(8))
        high, low = look_up(odds.high, index), look_up(odds.low, index)
        first = as_bytes(random_bits(random))
        second = as_bytes(random_bits(random))
        tied = bytes_equal(first, high)
        up = bytes_below(first, high) | (tied & bytes_below(second, low))
        tied &= bytes_equal(second, low)
        if any_byte(tied):
            store_bytes(ties, tied)
            store_bytes(sums, index)
            store_bytes(decided, up)
            for j in range(BYTES):
                if ties[j] and bits_lane(random_bits(random), 0) < odds.whole[sums[j] & 15] << 16:
                    decided[j] = -1
            up = load_bytes(decided)
        up = ~up | splat_byte(1)
        if n < BYTES:
            wanted = bytes_below(odds.lanes, splat_byte(n))
            up = (up & wanted) | (load_bytes(own) & ~wanted)
        store_bytes(own, up)
        own, across, n = own + BYTES, across + BYTES, n - BYTES


@cython.final
cdef class SpinLattice:
    """`beside` has the rows next to each row, with the number of rows for none."""

    cdef const int64_t[:, ::1] beside
    cdef const uint8_t[::1] parities
    cdef const uint64_t[::1] thresholds
    cdef Py_ssize_t n_rows, n_even, n_odd
    cdef bint wraps, deep
    cdef readonly Py_ssize_t half, margin, size

    def __init__(self, beside, parities, Py_ssize_t length, bint wraps, thresholds):
        n_rows, beside = len(parities), np.array(beside, np.int64)
        if (np.shape(beside) not in ((n_rows, 2), (n_rows, 4)) or np.shape(thresholds) != (16,)
                or not 0 <= beside.min() <= beside.max() <= n_rows
                or not (2 if wraps else 0) < length < 2**40):
            raise ValueError("not a lattice")
        self.n_even, self.n_odd = (length + 1) // 2, length // 2
        self.half, self.margin = (self.n_even + 2 + BYTES - 1) // BYTES * BYTES, MARGIN
        self.beside = 2 * self.half * (beside - np.arange(n_rows)[:, None])
        self.parities, self.thresholds = np.array(parities, np.uint8), np.array(thresholds, "u8")
        self.wraps, self.deep = wraps, beside.shape[1] == 4
        self.n_rows, self.size = n_rows, 2 * MARGIN + 2 * self.half * (n_rows + 1)

    cdef inline void copy_ghosts(self, int8_t* even) noexcept nogil:
        cdef int8_t* odd = even + self.half
        if self.n_even == self.n_odd:
            even[self.half - 1], even[self.n_even] = odd[self.n_odd - 1], even[0]
        else:
            even[self.half - 1], odd[self.n_odd] = even[self.n_even - 1], even[0]

    cdef inline void sweep_rows(
        self, int8_t* spins, Py_ssize_t start, Py_ssize_t stop, bint deep, const Odds* odds,
        Random* random,
    ) noexcept nogil:
        cdef Py_ssize_t row, half = self.half, n_even = self.n_even, n_odd = self.n_odd
        cdef const int64_t* all_beside = &self.beside[0, 0]
        cdef const uint8_t* parities = &self.parities[0]
        cdef const int64_t* beside
        cdef int8_t* even
        cdef bint wraps = self.wraps
        cdef int colour
        for colour in range(2):
            for row in range(start, stop):
                even, beside = spins + 2 * half * row, all_beside + row * (4 if deep else 2)
                if (parities[row] ^ colour) & 1:
                    update_half(even + half, even, beside, deep, n_odd, odds, random)
                    if wraps and n_even == n_odd:
                        even[half - 1] = even[half + n_odd - 1]
                elif not wraps or n_even == n_odd:
                    update_half(even, even + half - 1, beside, deep, n_even, odds, random)
                    if wraps:
                        even[n_even] = even[0]
                else:
                    # In a ring of odd length the last site is next to the first, so it waits.
                    update_half(even, even + half - 1, beside, deep, n_odd, odds, random)
                    self.copy_ghosts(even)
                    update_half(even + n_odd, even + half - 1 + n_odd, beside, deep, 1, odds,
                                random)
                    self.copy_ghosts(even)

    cdef void measure(self, const int8_t* spins, double* out) noexcept nogil:
        """The sum of the products along the edges, and of the spins."""
        cdef Py_ssize_t row, parity, i, start, n
        cdef const int8_t* own
        cdef const int8_t* across
        cdef const int64_t* beside
        cdef int64_t third, fourth, products = 0, total = 0
        cdef int16_t some_products, some_spins
        cdef int8_t deep = self.deep
        for row in range(self.n_rows):
            beside = &self.beside[row, 0]
            third, fourth = beside[2 * deep], beside[3 * deep]
            for parity in range(2):
                own = spins + (2 * row + parity) * self.half
                across = own - self.half if parity else own + self.half - 1
                start, n = 0, self.n_odd if parity else self.n_even
                while start < n:
                    some_products = some_spins = 0
                    for i in range(start, min(n, start + 4096)):
                        some_spins += own[i]
                        some_products += own[i] * <int8_t>(
                            across[i] + across[i + 1] + own[i + beside[0]] + own[i + beside[1]]
                            + ((own[i + third] + own[i + fourth]) & -deep)
                        )
                    products, total, start = (
                        products + some_products, total + some_spins, start + 4096
                    )
        out[0], out[1] = products / 2.0, total

    def sweep(
        self, int8_t[:, ::1] states not None, uint64_t[:, ::1] seeds not None, Py_ssize_t start,
        Py_ssize_t stop, Py_ssize_t sweeps, double[:, :, ::1] sums,
    ):
        """Update the rows start:stop of each chain, and measure it after each sweep into `sums`."""
        cdef Py_ssize_t chain, sweep, j, n = states.shape[0]
        cdef bint sums_up = sums is not None
        check_streams(seeds, n)
        if (states.shape[1] != self.size or not 0 <= start <= stop <= self.n_rows or not self.size
                or (sums_up and np.shape(sums) != (n, sweeps, 2))):
            raise ValueError("the spins or the outputs do not match the lattice")
        cdef int8_t[BYTES] high, low, lanes
        for j in range(BYTES):
            high[j] = (self.thresholds[j % 16] >> 56) ^ 0x80
            low[j] = (self.thresholds[j % 16] >> 48) ^ 0x80
            lanes[j] = j
        cdef Odds odds = Odds(load_bytes(high), load_bytes(low), load_bytes(lanes),
                              &self.thresholds[0])
        cdef int8_t* spins
        cdef Random random
        with nogil:
            for chain in range(n):
                spins, random = &states[chain, MARGIN], resumed(&seeds[chain, 0])
                for j in range(start, stop if self.wraps else 0):
                    self.copy_ghosts(spins + 2 * self.half * j)
                for sweep in range(sweeps):
                    if self.deep:
                        self.sweep_rows(spins, start, stop, True, &odds, &random)
                    else:
                        self.sweep_rows(spins, start, stop, False, &odds, &random)
                    if sums_up:
                        self.measure(spins, &sums[chain, sweep, 0])
                suspend(random, &seeds[chain, 0])
