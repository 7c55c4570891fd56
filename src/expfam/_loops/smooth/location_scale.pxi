# The laws of z = (x - location) / scale, or of the same in log x, with their exact derivatives.

cpdef enum Law:
    NORMAL
    LOGISTIC
    GUMBEL
    GUMBEL_MINIMUM
    EXPONENTIAL
    GEV
    GENERALIZED_PARETO
    STUDENT_T
    # These two have neither a location nor a scale.
    BETA_BINOMIAL
    TWEEDIE

cdef enum:
    JET_PACKS = 16  # that go through each stage of a formula together

cdef enum Part:
    DENSITY  # log f(z)
    ABOVE    # log P(Z > z)
    BELOW    # log P(Z <= z)

# Chebyshev's fit to (a + 5) times Mills' ratio at a, in (a - 5) / (a + 5). It errs by 1e-15.
cdef double[22] MILLS_SERIES = [
    1.9280810471531566, -1.6678665951889602, 1.241547061574112, -0.785911075546513,
    0.41364471572283257, -0.17325473408858127, 0.052125502566804774, -0.00750328279751953,
    -0.001999963221976319, 0.001365858972460602, -0.00014882715858108018, -0.0001247347706242904,
    4.1797125108612746e-05, 9.972185047784481e-06, -6.911540871716396e-06, -8.312058543802341e-07,
    1.0518405364537404e-06, 9.084093631967981e-08, -1.4317350442869585e-07,
    -1.3040741682711164e-08, 1.2401133980442927e-08, 1.3515990755087705e-09,
]


cdef struct Standard:
    # A function of z and the shape. `slope` and `bend` are its derivatives in z.
    Pack value, slope, bend, by_shape, mixed, shape_bend


cdef struct Shape:
    double value, inverse
    double constant, constant_slope, constant_bend  # the term of a log density that has no z


# Laws with no shape

cdef inline Curve mirrored(Curve curve) noexcept nogil:
    return Curve(curve.value, -curve.slope, curve.bend)


cdef inline Curve normal_above(Pack z) noexcept nogil:
    cdef Pack size = magnitude(z), inverse = splat(1) / (size + 5.0), mills = splat(0)
    cdef Pack log_density = -0.5 * z * z - 0.5 * math.log(2 * M_PI)
    cdef Bits is_lesser = is_below(splat(0), z)
    cdef int k
    for k in range(21, -1, -1):
        mills = mills * ((size - 5.0) * inverse) + MILLS_SERIES[k]
    mills *= inverse
    cdef Pack density = choose(is_lesser, splat(1), capped_exp(log_density))
    cdef Pack tail = choose(is_lesser, mills, 1.0 - density * mills)
    cdef Pack hazard = density / tail
    cdef Pack excess = choose(is_lesser, mills - 1.0, -density * mills)
    cdef Pack value = only(is_lesser, log_density) + quick_log(tail, excess)
    return Curve(value, -hazard, hazard * (z - hazard))


cdef inline Curve normal_law(Part part, Pack z) noexcept nogil:
    if part == DENSITY:
        return Curve(-0.5 * z * z - 0.5 * math.log(2 * M_PI), -z, splat(-1))
    return normal_above(z) if part == ABOVE else mirrored(normal_above(-z))


cdef inline Curve logistic_law(Part part, Pack z) noexcept nogil:
    cdef Pack odds = capped_exp(-magnitude(z))
    cdef Pack greater = splat(1) / (1.0 + odds), log_greater = -quick_log(1.0 + odds, odds)
    cdef Pack lesser = odds * greater
    cdef Bits is_high = is_below(splat(0), z)
    cdef Pack below = choose(is_high, greater, lesser), above = choose(is_high, lesser, greater)
    if part == DENSITY:
        return Curve(2.0 * log_greater - magnitude(z), above - below, -2.0 * lesser * greater)
    if part == ABOVE:
        return Curve(log_greater - only(is_high, z), -below, -lesser * greater)
    return Curve(log_greater + only(~is_high, z), above, -lesser * greater)


cdef inline Curve log_complement(Pack t) noexcept nogil:
    """log(1 - exp(-t)), for t > 0."""
    cdef Pack rest = pack_exp(-t), chance = -pack_expm1(-t)
    cdef Pack odds = rest / chance
    return Curve(pack_log_ratio(chance, splat(1), -rest).log, odds, -odds * (1.0 + odds))


cdef inline Curve gumbel_law(Part part, Pack z) noexcept nogil:
    cdef Pack t = capped_exp(-z), near, share
    cdef Curve tail
    if part == DENSITY:
        return Curve(-z - t, t - 1.0, -t)
    if part == BELOW:
        return Curve(-t, t, -t)
    # Beyond 100 the tail is exp(-z) to the last bit, and that may underflow.
    near = least_of(greatest_of(t, splat(math.exp(-100))), splat(1000))
    tail = log_complement(near)
    share = near * tail.slope
    return Curve(tail.value - greatest_of(z - 100.0, splat(0)), -share,
                 share * (1.0 - share - near))


cdef inline Curve exponential_law(Part part, Pack z) noexcept nogil:
    if part == BELOW:
        return log_complement(z)
    return Curve(-z, splat(-1), splat(0))


cdef void plain_laws(Law law, Part part, const Pack* z, Py_ssize_t n, Curve* out) noexcept nogil:
    """The GEV is a Gumbel of its warped z, and the generalized Pareto an Exponential."""
    cdef Py_ssize_t p
    cdef Part opposite = DENSITY if part == DENSITY else BELOW if part == ABOVE else ABOVE
    if law == NORMAL:
        for p in range(n):
            out[p] = normal_law(part, z[p])
    elif law == LOGISTIC:
        for p in range(n):
            out[p] = logistic_law(part, z[p])
    elif law == GUMBEL or law == GEV:
        for p in range(n):
            out[p] = gumbel_law(part, z[p])
    elif law == GUMBEL_MINIMUM:
        for p in range(n):
            out[p] = mirrored(gumbel_law(opposite, -z[p]))
    else:
        for p in range(n):
            out[p] = exponential_law(part, z[p])


# Laws with a shape

cdef inline Standard warped(Pack z, Pack log, const Shape* shape) noexcept nogil:
    """log(1 + shape z) / shape, which is z at a shape of 0, given that logarithm."""
    cdef double xi = shape.value, inverse = shape.inverse
    cdef Pack slope = splat(1) / (1.0 + xi * z)
    cdef Pack v = z * slope + 0.0 * (xi * z)  # NaN if that overflows, and so the row is impossible
    cdef Pack r = xi * v
    # log = r + r²/2 + r³ rest. For a small r the series has the digits that differences lose.
    cdef Bits is_small = is_below(magnitude(r), splat(0.02))
    cdef Pack q = r * r
    cdef Pack rest = ((1. / 3 + r * (1. / 4)) + q * (1. / 5 + r * (1. / 6))
                      + q * q * ((1. / 7 + r * (1. / 8)) + q * (1. / 9 + r * (1. / 10))))
    cdef Pack beyond_first = 0.5 + r * rest
    return Standard(
        choose(is_small, v + v * r * beyond_first, log * inverse),
        slope,
        -xi * slope * slope,
        choose(is_small, -v * v * beyond_first, (r - log) * (inverse * inverse)),
        -v * slope,
        choose(is_small, 2.0 * v * v * v * rest,
               (2.0 * (log - r) - q) * (inverse * inverse * inverse)),
    )


cdef inline Standard warped_law(Part part, Pack z, Standard h, Curve f, double xi) noexcept nogil:
    """From the warp of z, and a law with no shape there."""
    cdef Standard g = Standard(
        f.value,
        f.slope * h.slope,
        f.bend * h.slope * h.slope + f.slope * h.bend,
        f.slope * h.by_shape,
        f.bend * h.slope * h.by_shape + f.slope * h.mixed,
        f.bend * h.by_shape * h.by_shape + f.slope * h.shape_bend,
    )
    cdef Pack v = z * h.slope
    if part == DENSITY:
        # The Jacobian, -log(1 + shape z).
        g = Standard(g.value - xi * h.value, g.slope - xi * h.slope, g.bend - xi * h.bend,
                     g.by_shape - v, g.mixed - h.slope * h.slope, g.shape_bend + v * v)
    cdef Bits inside = is_below(splat(-1), xi * z)
    if not any_lane(~inside):
        return g
    cdef bint is_certain = part == (ABOVE if xi > 0 else BELOW)
    return Standard(choose(inside, g.value, splat(0 if is_certain else -INFINITY)),
                    only(inside, g.slope), only(inside, g.bend), only(inside, g.by_shape),
                    only(inside, g.mixed), only(inside, g.shape_bend))


cdef inline Standard student_law(Pack z, Standard h, const Shape* shape) noexcept nogil:
    """Its density, from the warp of z². The shape is 1 / df, so that the Normal is at 0."""
    cdef double power = 1 + shape.value
    cdef Pack pull = z * h.slope
    return Standard(
        shape.constant - 0.5 * power * h.value,
        -power * pull,
        power * h.slope * (1.0 - 2.0 * h.slope),
        shape.constant_slope - 0.5 * (h.value + power * h.by_shape),
        pull * (power * z * pull - 1.0),
        shape.constant_bend - h.by_shape - 0.5 * power * h.shape_bend,
    )


# The odd terms in 1 / df of the log density at 0.
cdef double[6] STUDENT_SERIES = [-1. / 4, 1. / 24, -1. / 20, 17. / 112, -31. / 36, 691. / 88]


cdef Shape student_shape(double tau) noexcept nogil:
    """By the series at 30 or more degrees of freedom, and from there down in steps of two."""
    cdef double df = 1 / tau, raised = df, ratio = 1, first = 0, second = 0
    cdef double value = 0, slope = 0, bend = 0, u, power
    cdef int k
    while raised < 30:
        ratio *= raised / (raised + 1)
        u = 1 / (raised * (raised + 1))
        first += u
        second -= (2 * raised + 1) * u * u
        raised += 2
    u = tau if raised == df else 1 / raised
    for k in range(5, -1, -1):
        power = 2 * k + 1
        value = value * u * u + STUDENT_SERIES[k]
        slope = slope * u * u + power * STUDENT_SERIES[k]
        bend = bend * u * u + power * (power - 1) * STUDENT_SERIES[k] if k else bend * u
    value = value * u - 0.5 * math.log(2 * M_PI)
    if raised == df:
        return Shape(tau, df, value, slope, bend)
    # These are derivatives in df, until the last line.
    first += 0.5 * (u - tau) - u * u * slope
    second += 0.5 * (tau * tau - u * u) + u * u * u * (2 * slope + u * bend)
    value += math.log(ratio * sqrt(raised * tau))
    return Shape(tau, df, value, -df * df * first, df * df * df * (2 * first + df * second))


cdef inline void locate(Standard g, Pack z, Pack log_jacobian, Part part, Jet* jet) noexcept nogil:
    """On the axes of the location in units of the scale, the log of the scale, and the shape."""
    cdef double is_density = part == DENSITY
    jet.value = g.value + is_density * log_jacobian
    jet.slope[0], jet.slope[1], jet.slope[2] = -g.slope, -is_density - z * g.slope, g.by_shape
    jet.bend[0], jet.bend[1] = g.bend, z * g.bend + g.slope
    jet.bend[2] = z * jet.bend[1]
    jet.bend[3], jet.bend[4], jet.bend[5] = -g.mixed, -z * g.mixed, g.shape_bend


cdef void located_laws(
    Law law, Part part, const Pack* z, const Pack* log_jacobians, Py_ssize_t n, Shape shape,
    Jet* out,
) noexcept nogil:
    """Each stage has a short loop of its own, in which the processor overlaps several packs."""
    cdef Pack[JET_PACKS] inner, logs
    cdef Standard[JET_PACKS] warps
    cdef Curve[JET_PACKS] curves
    cdef Pack zero = splat(0)
    cdef Py_ssize_t p
    if law < GEV:
        plain_laws(law, part, z, n, curves)
        for p in range(n):
            locate(Standard(curves[p].value, curves[p].slope, curves[p].bend, zero, zero, zero),
                   z[p], log_jacobians[p], part, out + p)
        return
    for p in range(n):
        inner[p] = z[p] * z[p] if law == STUDENT_T else z[p]
        logs[p] = quick_log(1.0 + shape.value * inner[p], shape.value * inner[p])
    for p in range(n):
        warps[p] = warped(inner[p], logs[p], &shape)
        inner[p] = warps[p].value
    if law == STUDENT_T:
        for p in range(n):
            locate(student_law(z[p], warps[p], &shape), z[p], log_jacobians[p], part, out + p)
        return
    plain_laws(law, part, inner, n, curves)
    for p in range(n):
        locate(warped_law(part, z[p], warps[p], curves[p], shape.value), z[p], log_jacobians[p],
               part, out + p)
