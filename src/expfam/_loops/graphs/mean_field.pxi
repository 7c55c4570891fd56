# Coordinate ascent for mean field. A variable is visited only while it is stale: that is, if a
# neighbour has moved by more than the tolerance since its last visit.


cdef struct Beliefs:
    const int32_t* cards
    const int32_t* scopes
    const int64_t* strides
    const int64_t* starts  # of each variable's states
    const double* q


cdef double expected_cell(
    const Beliefs* beliefs, const double* table, Py_ssize_t place, Py_ssize_t stop, Py_ssize_t skip
) noexcept nogil:
    """A table's mean over the variables from `place` on, but for one that is already fixed."""
    place += place == skip
    if place >= stop:
        return table[0]
    cdef Py_ssize_t s, v = beliefs.scopes[place]
    cdef const double* q = beliefs.q + beliefs.starts[v]
    cdef double total = 0
    for s in range(beliefs.cards[v]):
        if q[s] > 0:
            total += q[s] * expected_cell(
                beliefs, table + s * beliefs.strides[place], place + 1, stop, skip
            )
    return total


cdef Beliefs beliefs_of(
    Factors graph, const double[::1] tables, const int64_t[::1] starts, double[::1] q
) except *:
    graph.check_tables(tables)
    if not graph.scopes.shape[0] or np.max(np.diff(graph.edges)) > 1000:
        raise ValueError("a kernel needs factors, each of at most 1000 variables")
    return Beliefs(
        &graph.cards[0], &graph.scopes[0], &graph.strides[0], &starts[0], sized(q, graph.n_states)
    )


def mean_field_sweeps(
    Factors graph not None, const double[::1] tables not None, const int32_t[::1] moving not None,
    double[::1] q not None, uint8_t[::1] stale not None, Py_ssize_t sweeps, double tol,
):
    """Improve the marginals q of any factor graph. Say whether they have settled."""
    checked_codes(np.asarray(moving), moving.shape[0], graph.n_vars)
    if stale.shape[0] != graph.n_vars:
        raise ValueError("a kernel needs a flag for each variable")
    cdef const int64_t[::1] starts = np.cumsum(graph.cards, dtype=np.int64) - graph.cards
    cdef Beliefs beliefs = beliefs_of(graph, tables, starts, q)
    cdef cnp.ndarray scratch = np.empty(graph.widest)
    cdef double* logs = doubles(scratch)
    cdef Py_ssize_t i, j, s, v, f, place
    cdef double top, total, change
    cdef bint moved = True
    with nogil:
        while sweeps > 0 and moved:
            sweeps, moved = sweeps - 1, False
            for i in range(moving.shape[0]):
                v, top, total, change = moving[i], -INFINITY, 0, 0
                if not stale[v]:
                    continue
                for s in range(graph.cards[v]):
                    logs[s] = 0
                    for j in range(graph.place_edges[v], graph.place_edges[v + 1]):
                        place = graph.places[j]
                        f = graph.owners[place]
                        logs[s] += expected_cell(
                            &beliefs, &tables[graph.starts[f] + s * graph.strides[place]],
                            graph.edges[f], graph.edges[f + 1], place,
                        )
                    top = greater(top, logs[s])
                for s in range(graph.cards[v]):
                    logs[s] = math.exp(logs[s] - top)
                    total += logs[s]
                for s in range(graph.cards[v] if top > -INFINITY else 0):
                    change = greater(change, fabs(logs[s] / total - q[starts[v] + s]))
                    q[starts[v] + s] = logs[s] / total
                if change > tol:
                    moved = True
                    for j in range(graph.place_edges[v], graph.place_edges[v + 1]):
                        f = graph.owners[graph.places[j]]
                        for place in range(graph.edges[f], graph.edges[f + 1]):
                            stale[graph.scopes[place]] = 1
                stale[v] = 0
    return not moved


def mean_log_weight(
    Factors graph not None, const double[::1] tables not None, double[::1] q not None
):
    """That of independent variables with the marginals q."""
    cdef const int64_t[::1] starts = np.cumsum(graph.cards, dtype=np.int64) - graph.cards
    cdef Beliefs beliefs = beliefs_of(graph, tables, starts, q)
    cdef double total = 0
    cdef Py_ssize_t f
    with nogil:
        for f in range(graph.n_factors):
            total += expected_cell(
                &beliefs, &tables[graph.starts[f]], graph.edges[f], graph.edges[f + 1], NONE
            )
    return total


cdef inline bint update_means(
    const Wiring* wiring, Py_ssize_t pack, double* means, double tol
) noexcept nogil:
    """Set a pack's means to the tanh of their local fields. Say whether any has moved."""
    cdef Pack[2] fields, decays
    cdef Pack others, mean
    cdef Py_ssize_t slot, half, at
    cdef bint moved = False
    for half in range(2):
        fields[half] = load_pack(wiring.fields + pack * LANES + half * WIDTH)
    for slot in range(wiring.edges[pack], wiring.edges[pack + 1]):
        for half in range(2):
            at = slot * LANES + half * WIDTH
            others = (load_pack(means + wiring.runs[slot] + half * WIDTH) if wiring.runs[slot] >= 0
                      else load_at(means, wiring.neighbours + at))
            fields[half] += load_pack(wiring.couplings + at) * others
    for half in range(2):
        decays[half] = -2.0 * magnitude(fields[half])
    exp_packs(decays, 2, -708)
    for half in range(2):
        at = pack * LANES + half * WIDTH
        mean = (1.0 - decays[half]) / (1.0 + decays[half])
        mean = choose(is_below(fields[half], splat(0)), -mean, mean)
        moved |= any_lane(is_below(splat(2 * tol), magnitude(mean - load_pack(means + at))))
        store_pack(means + at, mean)
    return moved


def spin_mean_field_sweeps(
    SpinPacks packs not None, double[::1] means not None, uint8_t[::1] stale not None,
    Py_ssize_t sweeps, double tol,
):
    """Improve the mean of each lane of the packs. Say whether they have settled."""
    if not 0 < packs.n_packs == stale.shape[0] or means.shape[0] != packs.n_packs * LANES:
        raise ValueError("a kernel needs a mean for each lane, and a flag for each pack")
    cdef Py_ssize_t pack
    cdef bint moved = True
    with nogil:
        while sweeps > 0 and moved:
            sweeps, moved = sweeps - 1, False
            for pack in range(packs.n_packs):
                if stale[pack] and update_means(&packs.wiring, pack, &means[0], tol):
                    mark_neighbours(&packs.wiring, pack, &stale[0])
                    moved = True
                stale[pack] = 0
    return not moved
