# Random bits by the pack: an SFC64 generator in each lane.

cdef enum:
    SEED_WORDS = 16  # four words for each of at most four lanes


cdef struct Random:
    Bits a, b, c, counter


cdef inline Bits random_bits(Random* random) noexcept nogil:
    cdef Bits out = random.a + random.b + random.counter
    random.counter += 1
    random.a = random.b ^ (random.b >> 11)
    random.b = random.c + (random.c << 3)
    random.c = ((random.c << 24) | (random.c >> 40)) + out
    return out


cdef inline Pack random_uniform(Random* random) noexcept nogil:
    """Strictly between 0 and 1."""
    return from_bits((random_bits(random) >> 12) | bits_of(splat(1))) - (1 - DBL_EPSILON / 2)


cdef inline Random resumed(const uint64_t* words) noexcept nogil:
    cdef Random random
    memcpy(&random, words, sizeof(Random))
    return random


cdef inline void suspend(Random random, uint64_t* words) noexcept nogil:
    memcpy(words, &random, sizeof(Random))


cdef int check_streams(uint64_t[:, ::1] seeds, Py_ssize_t count) except -1:
    if seeds.shape[0] != count or seeds.shape[1] != SEED_WORDS:
        raise ValueError("a kernel needs one row of seed words for each chain")
    return 0


def random_words(uint64_t[:, ::1] seeds not None, Py_ssize_t count):
    """The first lane's output, through which the tests check the generator."""
    check_streams(seeds, 1)
    cdef Random random = resumed(&seeds[0, 0])
    return [bits_lane(random_bits(&random), 0) for _ in range(count)]


cdef inline Py_ssize_t draw_from_logs(double* logs, Py_ssize_t k, double uniform) noexcept nogil:
    """A state in proportion to exp(logs), which are overwritten; the likeliest if uniform < 0."""
    cdef Py_ssize_t j, best = 0
    cdef double total = 0
    for j in range(1, k):
        if logs[j] > logs[best]:
            best = j
    cdef double top = logs[best]
    if uniform < 0:
        return best
    for j in range(k):
        total += 1 if j == best else math.exp(logs[j] - top)
        logs[j] = total
    for j in range(k):
        if logs[j] > uniform * total:
            return j
    return best


PACK = WIDTH
STREAM_WORDS = SEED_WORDS
