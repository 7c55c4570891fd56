# Draws on any factor graph, a variable at a time: Gibbs sweeps, and ancestral sampling.


def gibbs_factors(
    Factors graph not None, const double[::1] tables not None, const int32_t[::1] moving not None,
    int32_t[:, ::1] states not None, uint64_t[:, ::1] seeds not None,
    const double[::1] betas not None, int32_t[:, :, ::1] kept, Tree isolated=None,
    tuple blocks not None=(),
):
    """Sweep each chain over the `moving` variables. `kept` takes its state after each sweep.

    A sweep first draws the unobserved variables of each tree together. `isolated` is already
    summed, since its variables have no neighbour that moves. Those in `blocks` are only planned.
    There is a sweep for each of `betas`, which scale the log weights of the `moving` variables.
    """
    graph.check_tables(tables)
    graph.check_states(states, 0)
    check_streams(seeds, states.shape[0])
    checked_codes(np.asarray(moving), moving.shape[0], graph.n_vars)
    cdef Py_ssize_t sweeps = betas.shape[0]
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
    cdef Py_ssize_t chain, sweep, i, s, v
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
                    for s in range(graph.cards[v] if betas[sweep] != 1 else 0):
                        logs[s] *= betas[sweep] if logs[s] > -INFINITY else 1
                    state[v] = draw_from_logs(logs, graph.cards[v],
                                              lane(random_uniform(&random), 0))
                if keeps:
                    memcpy(&kept[chain, sweep, 0], state, graph.n_vars * sizeof(int32_t))
            suspend(random, &seeds[chain, 0])


def gibbs_gaps(
    Factors graph not None, const double[::1] tables not None, const uint8_t[:, ::1] gaps not None,
    int32_t[:, ::1] rows not None, uint64_t[:, ::1] seeds not None, Py_ssize_t sweeps,
):
    """Sweep each row over the variables that `gaps` marks in it."""
    graph.check_tables(tables)
    graph.check_states(rows, 0)
    check_streams(seeds, 1)
    if np.shape(gaps) != np.shape(rows):
        raise ValueError("a kernel needs a flag for each cell")
    cdef cnp.ndarray scratch = np.empty(graph.widest)
    cdef double* logs = doubles(scratch)
    cdef Random random = resumed(&seeds[0, 0])
    cdef Py_ssize_t row, v
    with nogil:
        for row in range(rows.shape[0]):
            for _ in range(sweeps):
                for v in range(graph.n_vars):
                    if gaps[row, v]:
                        graph.conditional(&tables[0], v, &rows[row, 0], logs)
                        rows[row, v] = draw_from_logs(logs, graph.cards[v],
                                                      lane(random_uniform(&random), 0))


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
