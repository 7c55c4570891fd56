# Gibbs sweeps of ±1 spins on any graph, a pack at a time. No two spins in a pack are neighbours.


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


cdef struct Wiring:
    const int64_t* edges
    const int32_t* neighbours
    const int32_t* runs
    const double* couplings


cdef inline Pack pull(Wiring wiring, Py_ssize_t slot, const double* spins) noexcept nogil:
    cdef Pack others = (load_pack(spins + wiring.runs[slot]) if wiring.runs[slot] >= 0
                        else load_at(spins, wiring.neighbours + slot * WIDTH))
    return load_pack(wiring.couplings + slot * WIDTH) * others


cdef inline Pack pulls(Wiring wiring, Py_ssize_t pack, const double* spins) noexcept nogil:
    cdef Pack even = splat(0), odd = splat(0)
    cdef Py_ssize_t slot = wiring.edges[pack], stop = wiring.edges[pack + 1]
    if stop - slot == 4:
        return ((pull(wiring, slot, spins) + pull(wiring, slot + 1, spins))
                + (pull(wiring, slot + 2, spins) + pull(wiring, slot + 3, spins)))
    while slot + 1 < stop:
        even += pull(wiring, slot, spins)
        odd += pull(wiring, slot + 1, spins)
        slot += 2
    return even + odd + pull(wiring, slot, spins) if slot < stop else even + odd


cdef inline Pack draw_spins(Pack field, Random* random) noexcept nogil:
    """A rough exp decides nearly every spin, and the exact one the few that are close."""
    cdef Pack x = greatest_of(least_of(-2.0 * field, splat(700)), splat(-700))
    cdef Pack uniform = random_uniform(random), rounded = x * math.M_LOG2E + ROUNDER
    cdef Pack r = x - (rounded - ROUNDER) * math.M_LN2
    cdef Pack odds = ((1.0 + r) + r * r * (0.5 + r * (1. / 6 + r * (1. / 24)))) * from_bits(
        (bits_of(rounded) + 1023) << 52
    )
    cdef Pack margin = uniform * odds - (1.0 - uniform)
    if any_lane(is_below(magnitude(margin), 1e-4 * (1.0 - uniform))):
        margin = uniform * pack_exp(x) - (1.0 - uniform)
    return choose(is_below(margin, splat(0)), splat(1), splat(-1))


cdef void sweep_packs(
    Wiring wiring, const double* fields, const int64_t* reach, double* spins, Py_ssize_t start,
    Py_ssize_t stop, Random* stream,
) noexcept nogil:
    """Packs that share no edge go in two short loops, which overlap better than one long one."""
    cdef Pack[64] local
    cdef Random random = stream[0]
    cdef Py_ssize_t i, n
    while start < stop:
        n = min(reach[start], stop - start, 64)
        for i in range(n):
            local[i] = load_pack(fields + (start + i) * WIDTH) + pulls(wiring, start + i, spins)
        for i in range(n):
            store_pack(spins + (start + i) * WIDTH, draw_spins(local[i], &random))
        start += n
    stream[0] = random


@cython.final
cdef class SpinPacks:
    """Pack g has the slots edges[g]:edges[g + 1], each with a neighbour and a coupling a lane."""

    cdef const int64_t[::1] edges
    cdef const int32_t[:, ::1] neighbours
    cdef const double[:, ::1] fields, couplings
    cdef const int32_t[::1] runs  # the first neighbour of a slot whose neighbours are adjacent
    cdef const int64_t[::1] reach  # how many packs from each on are of its colour
    cdef Py_ssize_t n_packs

    def __init__(self, edges, neighbours, fields, couplings, reach):
        self.edges, self.neighbours = np.array(edges, np.int64), np.array(neighbours, np.int32)
        self.fields, self.couplings = fields, couplings
        check_edges(self.edges, len(neighbours))
        if not (np.shape(fields) == (len(edges) - 1, WIDTH) and len(neighbours)
                and np.shape(couplings) == np.shape(neighbours) == (len(neighbours), WIDTH)):
            raise ValueError("a kernel needs whole packs of fields, neighbours and couplings")
        neighbours = np.asarray(self.neighbours)
        checked_codes(neighbours.reshape(-1), neighbours.size, fields.size)
        adjacent = (np.diff(neighbours, axis=1) == 1).all(axis=1)
        self.runs = np.where(adjacent, neighbours[:, 0], -1).astype(np.int32)
        self.reach = np.maximum(np.reshape(reach, len(fields)), 1).astype(np.int64)
        self.n_packs = len(fields)

    def sweep(
        self, double[:, ::1] states not None, uint64_t[:, ::1] seeds not None, Py_ssize_t start,
        Py_ssize_t stop, Py_ssize_t sweeps, double[:, :, :, ::1] sums, int8_t[:, :, ::1] kept,
    ):
        """Update the packs start:stop. After each sweep, each lane's exponent and total spin go to
        `sums`, and the spins to `kept`.
        """
        cdef Py_ssize_t chain, sweep, pack, i, n = states.shape[0], size = self.n_packs * WIDTH
        cdef bint sums_up = sums is not None, keeps = kept is not None
        check_streams(seeds, n)
        if (states.shape[1] != size or not 0 <= start <= stop <= self.n_packs or not size
                or (sums_up and np.shape(sums) != (n, sweeps, 2, WIDTH))
                or (keeps and np.shape(kept) != (n, sweeps, size))):
            raise ValueError("the spins or the outputs do not match the graph")
        cdef double* spins
        cdef Random random
        cdef Pack field, own, exponent, total
        cdef Wiring wiring = Wiring(
            &self.edges[0], &self.neighbours[0, 0], &self.runs[0], &self.couplings[0, 0]
        )
        with nogil:
            for chain in range(n):
                spins, random = &states[chain, 0], resumed(&seeds[chain, 0])
                for sweep in range(sweeps):
                    sweep_packs(
                        wiring, &self.fields[0, 0], &self.reach[0], spins, start, stop, &random
                    )
                    if sums_up:
                        exponent = total = splat(0)
                        for pack in range(self.n_packs):
                            own = load_pack(spins + pack * WIDTH)
                            field = load_pack(&self.fields[pack, 0])
                            exponent += own * (field + 0.5 * pulls(wiring, pack, spins))
                            total += own
                        store_pack(&sums[chain, sweep, 0, 0], exponent)
                        store_pack(&sums[chain, sweep, 1, 0], total)
                    for i in range(size if keeps else 0):
                        kept[chain, sweep, i] = <int8_t>spins[i]
                suspend(random, &seeds[chain, 0])
