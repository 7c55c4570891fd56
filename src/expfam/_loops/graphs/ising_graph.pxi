# Gibbs sweeps of ±1 spins on any graph, a pack at a time. No two spins in a pack are neighbours.
#
# Here a pack is LANES spins. Floats decide nearly every one, and doubles the few that are close.

cdef extern from "_loops/base/singles.h" nogil:
    ctypedef float Singles
    enum: LANES
    float single_lane(Singles singles, int j)
    Bits singles_below(Singles a, Singles b)
    Singles splat_single(float x)
    Singles load_singles(const float* x)
    void store_singles(float* out, Singles singles)
    Singles singles_at(const float* x, const int32_t* places)
    Pack widened(const float* x)
    Singles single_sizes(Singles x)
    Singles opposite_signs(Singles x)
    Singles single_fractions(Bits random)
    Singles clamped_singles(Singles x, float limit)
    Singles rough_exp(Singles x)
    bint every_single(Bits mask)

SPIN_LANES = LANES


def colour_graph(const int64_t[::1] edges not None, const int32_t[::1] neighbours not None):
    """A greedy colouring of the nodes, whose neighbours lie between `edges`."""
    cdef Py_ssize_t v, i, n = edges.shape[0] - 1
    check_edges(edges, neighbours.shape[0])
    checked_codes(np.asarray(neighbours), neighbours.shape[0], n)
    out = np.full(n, n, np.int32)
    cdef int32_t[::1] colours = out
    cdef int32_t[::1] taken_by = np.full(n + 1, -1, np.int32)
    with nogil:
        for v in range(n):
            for i in range(edges[v], edges[v + 1]):
                taken_by[colours[neighbours[i]]] = v
            i = 0
            while i < n and taken_by[i] == v:
                i += 1
            colours[v] = i
    return out


def lanes_of_ends(const int32_t[::1] ends not None, const int64_t[::1] first_lanes not None):
    """The ends at each spin take a slot each in turn, from that spin's first lane."""
    checked_codes(np.asarray(ends), ends.shape[0], first_lanes.shape[0])
    out = np.empty(ends.shape[0], np.int32)
    cdef int32_t[::1] lanes = out
    cdef uint32_t[::1] next_lanes = np.asarray(first_lanes).astype(np.uint32)
    cdef Py_ssize_t i
    with nogil:
        for i in range(ends.shape[0]):
            lanes[i] = next_lanes[ends[i]]
            next_lanes[ends[i]] += LANES
    return out


cdef struct Wiring:
    const int64_t* edges
    const int32_t* neighbours
    const int32_t* runs
    const int64_t* reach
    const double* fields
    const double* couplings
    const float* rough_fields
    const float* rough_couplings
    const float* errors  # for each pack, a bound on the rounding of its rough local fields


cdef inline Singles rough_pull(Wiring wiring, Py_ssize_t slot, const float* spins) noexcept nogil:
    cdef Singles others = (load_singles(spins + wiring.runs[slot]) if wiring.runs[slot] >= 0
                           else singles_at(spins, wiring.neighbours + slot * LANES))
    return load_singles(wiring.rough_couplings + slot * LANES) * others


cdef inline Singles rough_pulls(Wiring wiring, Py_ssize_t pack, const float* spins) noexcept nogil:
    cdef Singles even = splat_single(0), odd = splat_single(0)
    cdef Py_ssize_t slot = wiring.edges[pack], stop = wiring.edges[pack + 1]
    if stop - slot == 4:
        return ((rough_pull(wiring, slot, spins) + rough_pull(wiring, slot + 1, spins))
                + (rough_pull(wiring, slot + 2, spins) + rough_pull(wiring, slot + 3, spins)))
    while slot + 1 < stop:
        even += rough_pull(wiring, slot, spins)
        odd += rough_pull(wiring, slot + 1, spins)
        slot += 2
    return even + odd + rough_pull(wiring, slot, spins) if slot < stop else even + odd


cdef inline void exact_pulls(
    const Wiring* wiring, Py_ssize_t pack, const float* spins, Pack* halves
) noexcept nogil:
    cdef float[LANES] gathered
    cdef const float* others
    cdef Py_ssize_t slot, half
    halves[0] = halves[1] = splat(0)
    for slot in range(wiring.edges[pack], wiring.edges[pack + 1]):
        if wiring.runs[slot] >= 0:
            others = spins + wiring.runs[slot]
        else:
            store_singles(gathered, singles_at(spins, wiring.neighbours + slot * LANES))
            others = gathered
        for half in range(2):
            halves[half] += (load_pack(wiring.couplings + slot * LANES + half * WIDTH)
                             * widened(others + half * WIDTH))


cdef void draw_exactly(
    const Wiring* wiring, Py_ssize_t pack, float* spins, double beta, const float* fractions,
    const double* remainders,
) noexcept nogil:
    """A spin's uniform number is its fraction, and then the further digits of its remainder."""
    cdef Pack[2] pulls
    cdef Pack field, uniform, odds, drawn
    cdef Py_ssize_t half, j, at
    exact_pulls(wiring, pack, spins, pulls)
    for half in range(2):
        at = half * WIDTH
        field = load_pack(wiring.fields + pack * LANES + at) + pulls[half]
        odds = pack_exp(least_of(-2.0 * beta * field, splat(700)))
        uniform = widened(fractions + at) + load_pack(remainders + at) * 2.0 ** -23
        drawn = choose(is_below(uniform * odds, 1.0 - uniform), splat(1), splat(-1))
        for j in range(WIDTH):
            spins[pack * LANES + at + j] = <float>lane(drawn, j)


cdef void sweep_packs(
    const Wiring* shared, float* spins, Py_ssize_t start, Py_ssize_t stop, double beta,
    Random* stream,
) noexcept nogil:
    """Packs that share no edge go in two short loops, which overlap better than one long one."""
    cdef Singles[64] exponents
    cdef Singles uniform, total, margin, slack
    cdef float[LANES] fractions
    cdef double[LANES] remainders
    cdef Wiring wiring = shared[0]
    cdef Random random = stream[0]
    cdef float rough_beta = <float>lesser(beta, 1e30)
    cdef Py_ssize_t i, n, pack
    while start < stop:
        n = min(wiring.reach[start], stop - start, 64)
        for i in range(n):
            total = (load_singles(wiring.rough_fields + (start + i) * LANES)
                     + rough_pulls(wiring, start + i, spins))
            exponents[i] = clamped_singles(splat_single(-2 * rough_beta) * total, 80)
        for i in range(n):
            pack = start + i
            # The spin is +1 with the chance 1 / total, which is known to within the slack.
            total = splat_single(1) + rough_exp(exponents[i])
            slack = splat_single(<float>2e-5 + rough_beta * wiring.errors[pack])
            uniform = single_fractions(random_bits(&random))
            margin = uniform * total - splat_single(1)
            if every_single(singles_below(slack * total, single_sizes(margin))):
                store_singles(spins + pack * LANES, opposite_signs(margin))
                continue
            store_singles(fractions, uniform)
            store_pack(remainders, random_uniform(&random))
            store_pack(&remainders[WIDTH], random_uniform(&random))
            draw_exactly(shared, pack, spins, beta, fractions, remainders)
        start += n
    stream[0] = random


cdef void measure_packs(
    const Wiring* wiring, Py_ssize_t n_packs, const float* spins, const double* present,
    double* out,
) noexcept nogil:
    """Each lane's log weight, and then each lane's total of the spins that are present."""
    cdef Pack[2] pulls, exponents, totals
    cdef Pack own
    cdef Py_ssize_t pack, half, at
    exponents[0] = exponents[1] = totals[0] = totals[1] = splat(0)
    for pack in range(n_packs):
        exact_pulls(wiring, pack, spins, pulls)
        for half in range(2):
            at = pack * LANES + half * WIDTH
            own = widened(spins + at)
            exponents[half] += own * (load_pack(wiring.fields + at) + 0.5 * pulls[half])
            totals[half] += own * load_pack(present + at)
    for half in range(2):
        store_pack(out + half * WIDTH, exponents[half])
        store_pack(out + LANES + half * WIDTH, totals[half])


@cython.final
cdef class SpinPacks:
    """Pack g has the slots edges[g]:edges[g + 1], each with a neighbour and a coupling a lane.

    `reach` is how many packs from each on are of its colour, and `present` is 1 in each lane that
    holds a spin. Any other lane must have no field and no couplings.
    """

    cdef Wiring wiring
    cdef tuple arrays  # that the wiring points into
    cdef const double[:, ::1] present
    cdef Py_ssize_t n_packs, n_slots

    def __init__(self, edges, neighbours, fields, couplings, reach, present):
        cdef const int64_t[::1] slot_edges = np.array(edges, np.int64)
        cdef const int32_t[:, ::1] others = np.array(neighbours, np.int32)
        cdef const double[:, ::1] own_fields = fields, own_couplings = couplings
        check_edges(slot_edges, len(neighbours))
        if not (np.shape(fields) == np.shape(present) == (len(edges) - 1, LANES) and len(fields)
                and np.shape(couplings) == np.shape(neighbours) == (len(neighbours), LANES)
                and len(neighbours)):
            raise ValueError("a kernel needs whole packs of fields, neighbours and couplings")
        checked_codes(np.asarray(others).reshape(-1), others.size, fields.size)
        cdef const int64_t[::1] reaches = np.maximum(reach, 1).reshape(len(fields)).astype(np.int64)
        cdef int32_t[::1] runs = np.empty(len(neighbours), np.int32)
        cdef float[::1] errors = np.empty(len(fields), np.float32)
        cdef float[:, ::1] rough_fields = np.empty(fields.shape, np.float32)
        cdef float[:, ::1] rough_couplings = np.empty(couplings.shape, np.float32)
        cdef double[LANES] sizes
        cdef double largest
        cdef bint adjacent
        cdef Py_ssize_t pack, slot, j, n_terms
        with nogil:
            for pack in range(own_fields.shape[0]):
                for j in range(LANES):
                    sizes[j] = fabs(own_fields[pack, j])
                    rough_fields[pack, j] = as_single(own_fields[pack, j])
                for slot in range(slot_edges[pack], slot_edges[pack + 1]):
                    adjacent = True
                    for j in range(LANES):
                        sizes[j] += fabs(own_couplings[slot, j])
                        rough_couplings[slot, j] = as_single(own_couplings[slot, j])
                        adjacent &= others[slot, j] - j == others[slot, 0]
                    runs[slot] = others[slot, 0] if adjacent else NONE
                largest, n_terms = 0, slot_edges[pack + 1] - slot_edges[pack] + 3
                for j in range(LANES):
                    largest = greater(largest, sizes[j])
                errors[pack] = as_single(6e-8 * n_terms * largest)
        self.arrays = (slot_edges, others, runs, reaches, own_fields, own_couplings, rough_fields,
                       rough_couplings, errors)
        self.wiring = Wiring(
            &slot_edges[0], &others[0, 0], &runs[0], &reaches[0], &own_fields[0, 0],
            &own_couplings[0, 0], &rough_fields[0, 0], &rough_couplings[0, 0], &errors[0],
        )
        self.present, self.n_slots, self.n_packs = present, len(neighbours), len(fields)

    def sweep(
        self, float[:, ::1] states not None, uint64_t[:, ::1] seeds not None, Py_ssize_t start,
        Py_ssize_t stop, const double[::1] betas not None, double[:, :, :, ::1] sums,
        int8_t[:, :, ::1] kept,
    ):
        """Update the packs start:stop once at each beta. After each sweep, each lane's exponent
        and total spin go to `sums`, and the spins to `kept`.
        """
        cdef Py_ssize_t chain, sweep, i, n = states.shape[0], size = self.n_packs * LANES
        cdef Py_ssize_t sweeps = betas.shape[0]
        cdef bint sums_up = sums is not None, keeps = kept is not None
        check_streams(seeds, n)
        if (states.shape[1] != size or not 0 <= start <= stop <= self.n_packs or not size
                or (sums_up and np.shape(sums) != (n, sweeps, 2, LANES))
                or (keeps and np.shape(kept) != (n, sweeps, size))):
            raise ValueError("the spins or the outputs do not match the graph")
        cdef float* spins
        cdef Random random
        with nogil:
            for chain in range(n):
                spins, random = &states[chain, 0], resumed(&seeds[chain, 0])
                for sweep in range(sweeps):
                    sweep_packs(&self.wiring, spins, start, stop, betas[sweep], &random)
                    if sums_up:
                        measure_packs(&self.wiring, self.n_packs, spins, &self.present[0, 0],
                                      &sums[chain, sweep, 0, 0])
                    for i in range(size if keeps else 0):
                        kept[chain, sweep, i] = <int8_t>spins[i]
                suspend(random, &seeds[chain, 0])


cdef inline float as_single(double x) noexcept nogil:
    return <float>greater(lesser(x, 1e30), -1e30)


cdef inline void mark_neighbours(
    const Wiring* wiring, Py_ssize_t pack, uint8_t* stale
) noexcept nogil:
    """Flag the packs that read this one."""
    cdef Py_ssize_t slot, j
    for slot in range(wiring.edges[pack], wiring.edges[pack + 1]):
        if wiring.runs[slot] >= 0:
            stale[wiring.runs[slot] // LANES] = stale[(wiring.runs[slot] + LANES - 1) // LANES] = 1
            continue
        for j in range(LANES):
            stale[<uint32_t>wiring.neighbours[slot * LANES + j] // LANES] = 1
