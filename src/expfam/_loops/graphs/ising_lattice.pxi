# Gibbs sweeps on a lattice with one field and one coupling, with a byte for each ±1 spin.
#
# A row keeps its even and its odd sites apart, so each half updates at once from the other half
# and from the same half of the rows beside it. Each half has a ghost site at both ends: a copy
# where the row wraps round, and otherwise 0. A row of zeros stands beyond any open side.
#
# Several chains may be interleaved, so that short rows still fill the registers. A site then takes
# `copies` bytes, one for each of them.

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
    uint64_t[16] whole


cdef void set_odds(Odds* odds, double field, double coupling, double beta) noexcept nogil:
    cdef int8_t[BYTES] high, low, lanes
    cdef double chance
    cdef int j
    for j in range(16):
        chance = 1 / (1 + math.exp(-2 * beta * (field + coupling * (j - 8)))) if beta else 0.5
        odds.whole[j] = <uint64_t>(chance * TWO_TO_64) if chance < 1 else ~(<uint64_t>0)
    for j in range(BYTES):
        high[j] = (odds.whole[j % 16] >> 56) ^ 0x80
        low[j] = (odds.whole[j % 16] >> 48) ^ 0x80
        lanes[j] = j
    odds.high, odds.low, odds.lanes = load_bytes(high), load_bytes(low), load_bytes(lanes)


cdef inline Bytes neighbour_sum(
    const int8_t* own, const int8_t* across, Py_ssize_t copies, const int64_t* beside, bint deep
) noexcept nogil:
    cdef Bytes total = (load_bytes(across) + load_bytes(across + copies)
                        + load_bytes(own + beside[0]) + load_bytes(own + beside[1]))
    if deep:
        total += load_bytes(own + beside[2]) + load_bytes(own + beside[3])
    return total


cdef inline void update_half(
    int8_t* own, const int8_t* across, Py_ssize_t copies, const int64_t* rows_beside, bint deep,
    Py_ssize_t n, const Odds* odds, Random* random,
) noexcept nogil:
    """16 random bits decide nearly every spin. A tie with the threshold's draws 64 more."""
    cdef Bytes index, high, low, first, second, tied, up, wanted
    cdef int8_t[BYTES] ties, sums, decided
    # Copied, since a compiler must assume that each store of bytes changes the originals.
    cdef Bytes highs = odds.high, lows = odds.low
    cdef int64_t[4] beside
    cdef int j
    for j in range(4 if deep else 2):
        beside[j] = rows_beside[j]
    while n > 0:
        index = neighbour_sum(own, across, copies, beside, deep) + splat_byte(8)
        high, low = look_up(highs, index), look_up(lows, index)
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


cdef inline void copy_site(int8_t* out, const int8_t* site, Py_ssize_t copies) noexcept nogil:
    if copies == 1:
        out[0] = site[0]
    elif copies == BYTES:
        store_bytes(out, load_bytes(site))
    else:
        memcpy(out, site, copies)


cdef inline void add_bytes(int32_t* totals, Bytes some) noexcept nogil:
    cdef int8_t[BYTES] each
    cdef int j
    store_bytes(each, some)
    for j in range(BYTES):
        totals[j] += each[j]


@cython.final
cdef class SpinLattice:
    """`beside` has the rows next to each row, with the number of rows for none."""

    cdef const int64_t[:, ::1] beside
    cdef const uint8_t[::1] parities
    cdef double field, coupling
    cdef Py_ssize_t n_rows, copies
    cdef Py_ssize_t n_even, n_odd  # the bytes of a row's even and odd sites
    cdef bint wraps, deep
    cdef readonly Py_ssize_t half, margin, size

    def __init__(
        self, beside, parities, Py_ssize_t length, bint wraps, Py_ssize_t copies, double field,
        double coupling,
    ):
        n_rows, beside = len(parities), np.array(beside, np.int64)
        if (np.shape(beside) not in ((n_rows, 2), (n_rows, 4)) or copies < 1 or BYTES % copies
                or not 0 <= beside.min() <= beside.max() <= n_rows
                or not (2 if wraps else 0) < length < 2**40):
            raise ValueError("not a lattice")
        self.n_even, self.n_odd = (length + 1) // 2 * copies, length // 2 * copies
        self.half, self.margin = (self.n_even + 2 * copies + BYTES - 1) // BYTES * BYTES, MARGIN
        self.beside = 2 * self.half * (beside - np.arange(n_rows)[:, None])
        self.parities, self.copies = np.array(parities, np.uint8), copies
        self.wraps, self.deep = wraps, beside.shape[1] == 4
        self.field, self.coupling = field, coupling
        self.n_rows, self.size = n_rows, 2 * MARGIN + 2 * self.half * (n_rows + 1)

    cdef inline void copy_ghosts(self, int8_t* even) noexcept nogil:
        cdef int8_t* odd = even + self.half
        cdef Py_ssize_t copies = self.copies
        if self.n_even == self.n_odd:
            copy_site(odd - copies, odd + self.n_odd - copies, copies)
            copy_site(even + self.n_even, even, copies)
        else:
            copy_site(odd - copies, even + self.n_even - copies, copies)
            copy_site(odd + self.n_odd, even, copies)

    cdef inline void sweep_rows(
        self, int8_t* spins, Py_ssize_t start, Py_ssize_t stop, bint deep, const Odds* odds,
        Random* random,
    ) noexcept nogil:
        cdef Py_ssize_t row, half = self.half, n_even = self.n_even, n_odd = self.n_odd
        cdef Py_ssize_t copies = self.copies
        cdef const int64_t* all_beside = &self.beside[0, 0]
        cdef const uint8_t* parities = &self.parities[0]
        cdef const int64_t* beside
        cdef int8_t* even
        cdef int8_t* odd
        cdef bint wraps = self.wraps
        cdef int colour
        for colour in range(2):
            for row in range(start, stop):
                even, beside = spins + 2 * half * row, all_beside + row * (4 if deep else 2)
                odd = even + half
                if (parities[row] ^ colour) & 1:
                    update_half(odd, even, copies, beside, deep, n_odd, odds, random)
                    if wraps and n_even == n_odd:
                        copy_site(odd - copies, odd + n_odd - copies, copies)
                elif not wraps or n_even == n_odd:
                    update_half(even, odd - copies, copies, beside, deep, n_even, odds, random)
                    if wraps:
                        copy_site(even + n_even, even, copies)
                else:
                    # In a ring of odd length the last site is next to the first, so it waits.
                    update_half(even, odd - copies, copies, beside, deep, n_odd, odds, random)
                    copy_site(odd + n_odd, even, copies)
                    update_half(even + n_odd, odd - copies + n_odd, copies, beside, deep, copies,
                                odds, random)
                    copy_site(odd - copies, even + n_odd, copies)

    cdef void measure(self, const int8_t* spins, Bytes lanes, double* out) noexcept nogil:
        """Each chain's sum of the products along the edges, and then each one's of the spins."""
        cdef int32_t[BYTES] products, totals
        cdef Bytes some_products = splat_byte(0), some_spins = splat_byte(0), around, sites, down
        cdef const int8_t* own
        cdef const int8_t* across
        cdef Py_ssize_t row, parity, at, j, n, pending = 0, copies = self.copies
        memset(products, 0, sizeof(products))
        memset(totals, 0, sizeof(totals))
        for row in range(self.n_rows):
            for parity in range(2):
                own = spins + (2 * row + parity) * self.half
                across = own - self.half if parity else own + self.half - copies
                n = self.n_odd if parity else self.n_even
                for at from 0 <= at < n by BYTES:
                    sites = load_bytes(own + at)
                    around = neighbour_sum(
                        own + at, across + at, copies, &self.beside[row, 0], self.deep
                    )
                    if n - at < BYTES:
                        sites &= bytes_below(lanes, splat_byte(n - at))
                        around &= bytes_below(lanes, splat_byte(n - at))
                    down = bytes_below(sites, splat_byte(0))
                    some_products += (around ^ down) - down
                    some_spins += sites
                    pending += 1
                    if pending == 21:  # times 6 neighbours is all that a byte holds
                        add_bytes(products, some_products)
                        add_bytes(totals, some_spins)
                        some_products, some_spins, pending = splat_byte(0), splat_byte(0), 0
        add_bytes(products, some_products)
        add_bytes(totals, some_spins)
        memset(out, 0, 2 * copies * sizeof(double))
        for j in range(BYTES):
            out[j & (copies - 1)] += products[j] / 2.0
            out[copies + (j & (copies - 1))] += totals[j]

    def sweep(
        self, int8_t[:, ::1] states not None, uint64_t[:, ::1] seeds not None, Py_ssize_t start,
        Py_ssize_t stop, const double[::1] betas not None, double[:, :, :, ::1] sums,
    ):
        """Update the rows start:stop once at each beta, and measure each sweep into `sums`."""
        cdef Py_ssize_t unit, sweep, row, n = states.shape[0]
        cdef bint sums_up = sums is not None
        check_streams(seeds, n)
        if (states.shape[1] != self.size or not 0 <= start <= stop <= self.n_rows or not self.size
                or (sums_up and np.shape(sums) != (n, betas.shape[0], 2, self.copies))):
            raise ValueError("the spins or the outputs do not match the lattice")
        cdef Odds odds
        cdef double beta = 1
        cdef int8_t* spins
        cdef Random random
        with nogil:
            set_odds(&odds, self.field, self.coupling, beta)
            for unit in range(n):
                spins, random = &states[unit, MARGIN], resumed(&seeds[unit, 0])
                for row in range(start, stop if self.wraps else 0):
                    self.copy_ghosts(spins + 2 * self.half * row)
                for sweep in range(betas.shape[0]):
                    if betas[sweep] != beta:
                        beta = betas[sweep]
                        set_odds(&odds, self.field, self.coupling, beta)
                    if self.deep:
                        self.sweep_rows(spins, start, stop, True, &odds, &random)
                    else:
                        self.sweep_rows(spins, start, stop, False, &odds, &random)
                    if sums_up:
                        self.measure(spins, odds.lanes, &sums[unit, sweep, 0, 0])
                suspend(random, &seeds[unit, 0])
