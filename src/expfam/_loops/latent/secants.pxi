# Limited-memory BFGS in which EM's own step stands for the first guess at the inverse Hessian
# times the gradient (Jamshidian and Jennrich, 1997). It learns the directions in which EM is slow.

cdef enum:
    MOST_SECANTS = 30
    SECANT_CELLS = 1 << 14  # so that a large model keeps fewer


cdef struct Secants:
    Py_ssize_t size, room, count, newest
    bint is_open     # whether `last` holds a move, and the slopes from before it
    double* last     # the move, the gradient and EM's step
    double* pairs    # for each secant: the move, and the fall in the gradient and in EM's step
    double[MOST_SECANTS] curvatures


cdef inline Py_ssize_t room_for_secants(Py_ssize_t size) noexcept nogil:
    return min(max(SECANT_CELLS // size, 6 if size < 8 * SECANT_CELLS else 2), MOST_SECANTS)


cdef bint close_secant(Secants* s, const double* em_step, const double* gradient) noexcept nogil:
    """Learn from the last move, given the slopes after it. False if it showed no peak ahead."""
    cdef Py_ssize_t size = s.size
    cdef bint is_concave = True
    cdef double curvature
    if s.is_open:
        add_multiple(s.last + size, -1, gradient, size)
        add_multiple(s.last + 2 * size, -1, em_step, size)
        curvature = weighted_total(s.last, s.last + size, size)
        is_concave = curvature > 0
        if is_concave:
            s.newest, s.count = (s.newest + 1) % s.room, min(s.count + 1, s.room)
            s.curvatures[s.newest] = curvature
            memcpy(s.pairs + 3 * size * s.newest, s.last, 24 * size)
    memcpy(s.last + size, gradient, 8 * size)
    memcpy(s.last + 2 * size, em_step, 8 * size)
    s.is_open = False
    return is_concave


cdef inline void open_secant(Secants* s, const double* move) noexcept nogil:
    memcpy(s.last, move, 8 * s.size)
    s.is_open = True


cdef void secant_direction(const Secants* s, double* step, double* gradient) noexcept nogil:
    """Turn EM's step into the quasi-Newton one, by the two loops. The gradient is spoilt."""
    cdef double[MOST_SECANTS] weights
    cdef Py_ssize_t age, at, size = s.size
    cdef const double* pair
    for age in range(s.count):
        at = (s.newest - age + s.room) % s.room
        pair = s.pairs + 3 * size * at
        weights[age] = weighted_total(pair, gradient, size) / s.curvatures[at]
        add_multiple(gradient, -weights[age], pair + size, size)
        add_multiple(step, -weights[age], pair + 2 * size, size)
    for age in range(s.count - 1, -1, -1):
        at = (s.newest - age + s.room) % s.room
        pair = s.pairs + 3 * size * at
        weights[age] -= weighted_total(pair + size, step, size) / s.curvatures[at]
        add_multiple(step, weights[age], pair, size)
