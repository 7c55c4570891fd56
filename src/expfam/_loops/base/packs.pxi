# Vector registers as number types, and sums over them. To Cython a Pack is one double.

cdef extern from "_loops/base/packs.h" nogil:
    ctypedef double Pack
    ctypedef uint64_t Bits  # a pack's bit patterns, or a mask of the lanes where a test holds
    enum: WIDTH
    Pack splat(double x)
    double lane(Pack pack, int j)
    uint64_t bits_lane(Bits bits, int j)
    Pack load_pack(const double* x)
    Pack held(Pack pack)
    Pack load_upto(const double* x, Py_ssize_t n)
    Pack load_at(const double* x, const int32_t* places)
    void store_pack(void* out, Pack pack)
    Bits bits_of(Pack pack)
    Pack from_bits(Bits bits)
    Bits is_below(Pack a, Pack b)
    Bits is_at_most(Pack a, Pack b)
    Bits is_equal(Pack a, Pack b)
    Pack choose(Bits mask, Pack a, Pack b)
    Pack least_of(Pack a, Pack b)
    Pack greatest_of(Pack a, Pack b)
    bint any_lane(Bits mask)
    int lane_flags(Bits mask)  # a bit for each lane
    void prefetch(const void* base, Py_ssize_t bytes)

cdef extern from "_loops/base/cpu.h" nogil:
    bint cpu_has_avx2()

cdef enum:
    CHAINS = 4  # independent accumulators in a sum, which hide the latency of an addition
    LOOK_AHEAD = 4096  # bytes


def runs_avx2():
    """Whether this processor can run the AVX2 build."""
    return cpu_has_avx2()


def instruction_set():
    """The instruction set that this module was compiled for."""
    return "avx2" if WIDTH == 4 else "baseline"


cdef inline Py_ssize_t packs_in(Py_ssize_t n) noexcept nogil:
    return (n + WIDTH - 1) // WIDTH


cdef inline double lesser(double a, double b) noexcept nogil:
    return a if a < b else b


cdef inline double greater(double a, double b) noexcept nogil:
    return a if a > b else b


cdef inline Pack magnitude(Pack x) noexcept nogil:
    return greatest_of(-x, x)


cdef inline Pack only(Bits mask, Pack x) noexcept nogil:
    """x where the mask holds, and 0 elsewhere."""
    return from_bits(mask & bits_of(x))


cdef inline void add_pack(double* total, Pack pack) noexcept nogil:
    store_pack(total, load_pack(total) + pack)


cdef inline bint every_lane(Bits mask) noexcept nogil:
    cdef int j
    for j in range(WIDTH):
        if not bits_lane(mask, j):
            return False
    return True


cdef inline double lane_sum(Pack pack) noexcept nogil:
    cdef double total = lane(pack, 0)
    cdef int j
    for j in range(1, WIDTH):
        total += lane(pack, j)
    return total


cdef inline double chain_sum(const Pack* chains) noexcept nogil:
    return lane_sum((chains[0] + chains[1]) + (chains[2] + chains[3]))


cdef inline double chain_least(const Pack* chains) noexcept nogil:
    cdef Pack pack = least_of(least_of(chains[0], chains[1]), least_of(chains[2], chains[3]))
    cdef double least = lane(pack, 0)
    cdef int j
    for j in range(1, WIDTH):
        least = lesser(lane(pack, j), least)
    return least


cdef inline Pack next_pack(const double** x, int chain) noexcept nogil:
    """Step through a stream, asking for each cache line well before it is needed."""
    if chain * WIDTH % 8 == 0:
        prefetch(x[0], LOOK_AHEAD)
    x[0] += WIDTH
    return load_pack(x[0] - WIDTH)


cdef double weighted_total(const double* x, const double* w, Py_ssize_t n) noexcept nogil:
    """The sum of w * x, or of x where w is NULL."""
    cdef Pack[CHAINS] totals
    cdef double rest = 0
    cdef Py_ssize_t i, j, steps = n // CHAINS // WIDTH
    for j in range(CHAINS):
        totals[j] = splat(0)
    if w == NULL:
        for i in range(steps):
            for j in range(CHAINS):
                totals[j] += load_pack(x + (i * CHAINS + j) * WIDTH)
    else:
        for i in range(steps):
            for j in range(CHAINS):
                totals[j] += (load_pack(w + (i * CHAINS + j) * WIDTH)
                              * load_pack(x + (i * CHAINS + j) * WIDTH))
    for i in range(steps * CHAINS * WIDTH, n):
        rest += x[i] if w == NULL else w[i] * x[i]
    return chain_sum(totals) + rest
