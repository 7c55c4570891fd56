# Local updates on any factor graph: Gibbs sweeps, and mean field.


def gibbs_factors(
    Factors graph not None, const double[::1] tables not None, const int32_t[::1] moving not None,
    int32_t[:, ::1] states not None, uint64_t[:, ::1] seeds not None, Py_ssize_t sweeps,
    int32_t[:, :, ::1] kept, Tree isolated=None, tuple blocks not None=(),
):
    """Sweep each chain over the `moving` variables. `kept` takes its state after each sweep.

    A sweep first draws the unobserved variables of each tree together. `isolated` is already
    summed, since its variables have no neighbour that moves. Those in `blocks` are only planned.
    """
    graph.check_tables(tables)
    graph.check_states(states, 0)
    check_streams(seeds, states.shape[0])
    checked_codes(np.asarray(moving), moving.shape[0], graph.n_vars)
    cdef bint keeps = kept is not None
    if keeps and np.shape(kept) != (states.shape[0], sweeps, graph.n_vars):
        raise ValueError("a kernel keeps one state for each chain and sweep")
    cdef bint has_isolated = isolated is not None
    if has_isolated and not (isolated.graph is graph and isolated.planned and isolated.summed):
        raise ValueError("an isolated block needs a summed tree of the same graph")
    cdef Py_ssize_t n_blocks = len(blocks)
    cdef cnp.ndarray addresses = np.empty(n_blocks, np.uintp)
    cdef void** trees = <void**>cnp.PyArray_DATA(addresses)
    for number, tree in enumerate(blocks):
        if not (isinstance(tree, Tree) and (<Tree>tree).graph is graph and (<Tree>tree).planned):
            raise ValueError("a block needs a planned tree of the same graph")
        trees[<Py_ssize_t>number] = <void*>tree
    cdef cnp.ndarray scratch = np.empty(graph.widest)
    cdef double* logs = doubles(scratch)
    cdef int32_t* state
    cdef Random random
    cdef Py_ssize_t chain, sweep, i, v
    with nogil:
        for chain in range(states.shape[0]):
            state, random = &states[chain, 0], resumed(&seeds[chain, 0])
            for sweep in range(sweeps):
                if has_isolated:
                    isolated.redraw(state, logs, &random)
                for i in range(n_blocks):
                    (<Tree>trees[i]).sum_given(state)
                    (<Tree>trees[i]).redraw(state, logs, &random)
                for i in range(moving.shape[0]):
                    v = moving[i]
                    graph.conditional(&tables[0], v, state, logs)
                    state[v] = draw_from_logs(logs, graph.cards[v],
                                              lane(random_uniform(&random), 0))
                if keeps:
                    memcpy(&kept[chain, sweep, 0], state, graph.n_vars * sizeof(int32_t))
            suspend(random, &seeds[chain, 0])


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


def mean_field_sweeps(
    Factors graph not None, const double[::1] tables not None, const int32_t[::1] moving not None,
    double[::1] q not None, Py_ssize_t sweeps, double tol,
):
    """Coordinate ascent on the marginals q. Return the last sweep's largest change, and the bound.
    """
    graph.check_tables(tables)
    checked_codes(np.asarray(moving), moving.shape[0], graph.n_vars)
    if not graph.scopes.shape[0] or np.max(np.diff(graph.edges)) > 1000:
        raise ValueError("a kernel needs factors, each of at most 1000 variables")
    cdef const int64_t[::1] starts = np.cumsum(graph.cards, dtype=np.int64) - graph.cards
    cdef Beliefs beliefs = Beliefs(
        &graph.cards[0], &graph.scopes[0], &graph.strides[0], &starts[0], sized(q, graph.n_states)
    )
    cdef cnp.ndarray scratch = np.empty(graph.widest)
    cdef double* logs = doubles(scratch)
    cdef Py_ssize_t i, j, s, v, f, place
    cdef double top, total, change = INFINITY, bound = 0
    with nogil:
        while sweeps > 0 and change > tol:
            sweeps, change = sweeps - 1, 0
            for i in range(moving.shape[0]):
                v, top, total = moving[i], -INFINITY, 0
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
        for f in range(graph.n_factors):
            bound += expected_cell(
                &beliefs, &tables[graph.starts[f]], graph.edges[f], graph.edges[f + 1], NONE
            )
        for i in range(graph.n_states):
            if q[i] > 0:
                bound -= q[i] * math.log(q[i])
    return change, bound


def ancestral(
    Factors graph not None, const double[::1] cumulative not None,
    const int32_t[::1] order not None, int32_t[::1, :] rows not None,
    uint64_t[:, ::1] seeds not None,
):
    """Draw each table's last variable given its others, taking the tables in this order."""
    graph.check_tables(cumulative)
    graph.check_columns(rows)
    check_streams(seeds, 1)
    checked_codes(np.asarray(order), order.shape[0], graph.n_factors)
    if np.min(rows, initial=0) < 0 or np.min(np.diff(graph.edges), initial=1) < 1:
        raise ValueError("a kernel needs complete rows, and a variable in each table")
    cdef Random random = resumed(&seeds[0, 0])
    cdef int32_t[ROW_TILE] cells
    cdef double[ROW_TILE] uniforms
    cdef const double* line
    cdef int32_t* column
    cdef Py_ssize_t i, j, s, f, k, n, state, start = 0
    with nogil:
        while start < rows.shape[0]:
            n = min(<Py_ssize_t>ROW_TILE, rows.shape[0] - start)
            for j in range(order.shape[0]):
                f = order[j]
                column = &rows[start, graph.scopes[graph.edges[f + 1] - 1]]
                k = graph.cards[graph.scopes[graph.edges[f + 1] - 1]]
                memset(column, 0, n * sizeof(int32_t))
                graph.cells_of(f, rows, start, n, cells)
                for i in range(packs_in(n)):
                    store_pack(&uniforms[i * WIDTH], random_uniform(&random))
                for i in range(n):
                    line, state = &cumulative[graph.starts[f] + cells[i]], 0
                    for s in range(k - 1):
                        state += line[s] <= uniforms[i]
                    column[i] = state
            start += n
