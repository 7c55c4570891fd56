# A greedy order of elimination: next comes the variable that joins the fewest pairs of neighbours.

from heapq import heapify, heappop, heappush

cdef enum:
    MOST_NEIGHBOURS = 36  # past which a clique is hopeless whatever their states


cdef tuple fill_score(
    list around, Py_ssize_t v, const double[::1] cards, bint weighted, const double[::1] noise
):
    """The pairs that it would join, or their states; its clique's entries; and the variable."""
    cdef set own = around[v]
    if len(own) > MOST_NEIGHBOURS:
        return INFINITY, len(own), v
    if len(own) < 2:
        return 0, 0, v
    cdef list others = list(own)
    cdef double[MOST_NEIGHBOURS] sizes
    cdef double fill = 0, entries = cards[v]
    cdef Py_ssize_t i, j
    for i in range(len(others)):
        sizes[i], own = cards[<Py_ssize_t>others[i]], around[others[i]]
        entries *= sizes[i]
        for j in range(i):
            if others[j] not in own:
                fill += sizes[i] * sizes[j] if weighted else 1
    return fill * noise[v], entries, v


def least_fill_order(
    const int64_t[::1] edges not None, const int32_t[::1] neighbours not None,
    const double[::1] cards not None, bint weighted, const double[::1] noise not None, double limit,
):
    """The order, as far as it gets within `limit` entries."""
    cdef Py_ssize_t i, n = cards.shape[0]
    check_edges(edges, neighbours.shape[0])
    checked_codes(np.asarray(neighbours), neighbours.shape[0], n)
    if edges.shape[0] != n + 1 or noise.shape[0] != n:
        raise ValueError("a kernel needs the neighbours, the states and the noise of each variable")
    cdef list flat = np.asarray(neighbours).tolist(), order = []
    cdef list around = [set(flat[edges[i]:edges[i + 1]]) for i in range(n)]
    cdef list scores = [fill_score(around, i, cards, weighted, noise) for i in range(n)]
    cdef list heap = scores.copy()
    cdef set own, changed
    cdef double total = 0
    heapify(heap)
    while heap and total < limit:
        PyErr_CheckSignals()
        fill, entries, v = entry = heappop(heap)
        if scores[v] is not entry:
            continue
        if fill == INFINITY:
            break
        order.append(v)
        own, scores[v], total = around[v], None, total + entries
        changed = set(own)
        for a in own:
            around[a].remove(v)
        for a in own if fill else ():
            for b in own:
                if a != b and b not in <set>around[a]:
                    changed |= around[a] & around[b]
                    around[a].add(b)
                    around[b].add(a)
        for a in changed:
            scores[a] = fill_score(around, a, cards, weighted, noise)
            heappush(heap, scores[a])
    return np.array(order, np.int32)
