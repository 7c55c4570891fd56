# The arithmetic on one tile of a clique: k rows, one for each state of its variable, of `width`.


cdef inline void gather_tile(
    const Input* inputs, Py_ssize_t m, const Py_ssize_t* indices, Py_ssize_t k, Py_ssize_t width,
    double* tile,
) noexcept nogil:
    cdef const double* source
    cdef const Py_ssize_t* index
    cdef double* row
    cdef Py_ssize_t i, j, s
    if m == 0:
        memset(tile, 0, 8 * k * width)
    for i in range(m):
        index = indices + i * width
        for s in range(k):
            source = inputs[i].source + inputs[i].offset + s * inputs[i].own_stride
            row = tile + s * width
            if i == 0:
                for j in range(width):
                    row[j] = source[index[j]]
            else:
                for j in range(width):
                    row[j] += source[index[j]]


cdef inline void exponentiate(
    double* tile, Py_ssize_t k, Py_ssize_t width, const double* less
) noexcept nogil:
    """exp(tile - less), where a column that is all -inf gives 0. The tile has room to spare."""
    cdef Py_ssize_t j, s
    for s in range(k):
        for j in range(width):
            tile[s * width + j] -= greater(less[j], -DBL_MAX)
    store_pack(tile + k * width, splat(0))
    for j in range(packs_in(k * width)):
        store_pack(tile + j * WIDTH, pack_exp(load_pack(tile + j * WIDTH)))


cdef inline void reduce_tile(
    double* tile, Py_ssize_t k, Py_ssize_t width, double* out, bint maximise
) noexcept nogil:
    cdef Py_ssize_t j, s
    for j in range(width):
        out[j] = tile[j]
    for s in range(1, k):
        for j in range(width):
            out[j] = greater(tile[s * width + j], out[j])
    if maximise:
        return
    exponentiate(tile, k, width, out)
    for s in range(1, k):
        for j in range(width):
            tile[j] += tile[s * width + j]
    for j in range(width // WIDTH):
        store_pack(out + j * WIDTH, load_pack(out + j * WIDTH)
                   + pack_log(greatest_of(load_pack(tile + j * WIDTH), splat(1))))
    for j in range(width - width % WIDTH, width):
        out[j] += math.log(greater(tile[j], 1))


cdef inline void believe_tile(
    double* tile, Py_ssize_t k, Py_ssize_t width, const double* up, const double* down
) noexcept nogil:
    """The separator's probability, times that of the variable given it."""
    cdef Py_ssize_t j, s
    exponentiate(tile, k, width, up)
    for s in range(k):
        for j in range(width):
            tile[s * width + j] *= down[j]


cdef inline void scatter_tile(
    const Input* inputs, Py_ssize_t m, const Py_ssize_t* indices, Py_ssize_t k, Py_ssize_t width,
    const double* tile,
) noexcept nogil:
    cdef double* target
    cdef const Py_ssize_t* index
    cdef Py_ssize_t i, j, s
    for i in range(m):
        index = indices + i * width
        for s in range(k if inputs[i].target != NULL else 0):
            target = inputs[i].target + inputs[i].offset + s * inputs[i].own_stride
            if width > 8 and index[width - 1] == 0:
                target[0] += weighted_total(tile + s * width, NULL, width)
            else:
                for j in range(width):
                    target[index[j]] += tile[s * width + j]


def walsh_stages(double[::1] values not None, int first, int last):
    """Some stages of the Walsh-Hadamard transform, in place."""
    cdef Py_ssize_t i, start, half, n = values.shape[0]
    cdef double* x
    cdef double a
    cdef int stage
    if not 0 <= first <= last < 62 or n % (<Py_ssize_t>1 << last):
        raise ValueError("the transform needs a power of 2")
    with nogil:
        for stage in range(first, last):
            half = <Py_ssize_t>1 << stage
            for start in range(n // (2 * half)):
                x = &values[2 * half * start]
                for i in range(half):
                    a = x[i]
                    x[i] = a + x[half + i]
                    x[half + i] = a - x[half + i]
