# Moves in a search over the orders of the nodes, each of which takes its parents from those before.
#
# The order is a rank for each node, so that a move changes one number. Only the order of *near*
# nodes matters: those of which one is a candidate parent of the other.

cdef enum:
    MOST_LOSSES = 2   # on the way to a place, past which none further is looked at
    MOST_GROWTH = 3   # of a family, likewise
    MOST_GAINS = 1000  # that gain in one climb, for each node


cdef struct Near:
    int64_t node
    uint64_t its_bit  # among the candidates of the node whose list this is in, or 0
    uint64_t own_bit  # of that node among its candidates, or 0


@cython.final
cdef class Orders:
    """`families` has the `BestParents` of each node. `connect` must come before any move."""

    cdef list families
    cdef double[::1] ranks, old_ranks, gains
    cdef uint64_t[:, ::1] chosen_fields
    cdef Parents* chosen  # of each node, among its candidates before it; and then a copy of those
    cdef const int64_t[::1] near_edges
    cdef uint64_t[:, ::1] near_fields
    cdef Near* near
    cdef int32_t[::1] queue
    cdef uint8_t[::1] is_waiting
    cdef Py_ssize_t n_nodes, n_waiting, first_waiting
    cdef bint wakes  # whether a change of parents makes nodes wait
    cdef double tolerance
    cdef uint64_t[::1] seeds

    def __init__(self, families, ranks, double tolerance, uint64_t[:, ::1] seeds not None):
        check_streams(seeds, 1)
        self.families, self.ranks = list(families), np.array(ranks, np.float64)
        n = len(self.families)
        if len(self.ranks) != n or not all(isinstance(each, BestParents) for each in self.families):
            raise ValueError("a search needs the families and the rank of each node")
        self.old_ranks, self.gains = np.empty((2, n + 1))
        self.chosen_fields = np.zeros((2 * n + 1, 3), np.uint64)
        self.chosen = <Parents*>&self.chosen_fields[0, 0]
        self.queue, self.is_waiting = np.empty(n, np.int32), np.zeros(n, np.uint8)
        self.tolerance, self.seeds, self.n_nodes = tolerance, seeds[0], 0

    def connect(self, edges, fields):
        """The rows edges[v]:edges[v + 1] of `fields` are the `Near` records of node v."""
        if self.families is None:
            raise ValueError("a search needs the families and the rank of each node")
        cdef Py_ssize_t v, i, n = len(self.families)
        cdef uint64_t among
        self.n_nodes, self.near_edges = 0, np.array(edges, np.int64)
        check_edges(self.near_edges, len(fields))
        self.near_fields = np.vstack([np.array(fields, np.uint64), np.zeros((1, 3), np.uint64)])
        if len(edges) != n + 1 or np.diff(edges).max() >= n or np.max(self.near_fields[:, 0]) >= n:
            raise ValueError("a search needs a list of other nodes for each node")
        self.near, self.n_nodes = <Near*>&self.near_fields[0, 0], n
        for v in range(n):
            among = 0
            for i in range(self.near_edges[v], self.near_edges[v + 1]):
                if self.ranks[self.near[i].node] < self.ranks[v]:
                    among |= self.near[i].its_bit
            self.chosen[v] = (<BestParents>self.families[v]).afresh(
                among, self.chosen[v].members & among
            )

    cdef inline Parents parents_near(self, Py_ssize_t v, Parents known, uint64_t among) except *:
        return (<BestParents>self.families[v]).near(known, among)

    cdef int choose_among(self, Py_ssize_t v, uint64_t among) except -1:
        cdef uint64_t members = self.chosen[v].members
        self.chosen[v] = self.parents_near(v, self.chosen[v], among)
        if self.chosen[v].members != members:
            self.wait_kin(v, members)
        return 0

    def parents(self):
        """Each node's, as a set of its candidates."""
        return [self.chosen[v].members for v in range(self.n_nodes)]

    def total(self):
        """The score of the graph."""
        return sum([self.chosen[v].score for v in range(self.n_nodes)])

    cdef double uniform(self) noexcept:
        cdef Random random = resumed(&self.seeds[0])
        cdef double drawn = lane(random_uniform(&random), 0)
        suspend(random, &self.seeds[0])
        return drawn

    cdef Py_ssize_t sort_near(self, Py_ssize_t v, Py_ssize_t* first, Py_ssize_t* last) noexcept:
        """Put v's list in order. Give how many precede it, and how few and how many may."""
        cdef Near* near = self.near + self.near_edges[v]
        cdef Py_ssize_t i, j, now = 0, n = self.near_edges[v + 1] - self.near_edges[v]
        cdef Near moving
        for i in range(1, n):
            moving, j = near[i], i
            while j and self.ranks[near[j - 1].node] > self.ranks[moving.node]:
                near[j], j = near[j - 1], j - 1
            near[j] = moving
        first[0], last[0] = 0, n
        for i in range(n):
            now += self.ranks[near[i].node] < self.ranks[v]
            if (<BestParents>self.families[v]).required & near[i].its_bit:
                first[0] = i + 1
            elif (<BestParents>self.families[near[i].node]).required & near[i].own_bit:
                last[0] = min(last[0], i)
        return now

    cdef int put(self, Py_ssize_t v, Py_ssize_t place) except -1:
        """Anywhere after `place` of its sorted near nodes, and before the rest."""
        cdef const Near* near = self.near + self.near_edges[v]
        cdef Py_ssize_t i, other, n = self.near_edges[v + 1] - self.near_edges[v]
        cdef uint64_t own = 0
        cdef double low = self.ranks[near[place - 1].node] if place else -INFINITY
        cdef double high = self.ranks[near[place].node] if place < n else low + 2
        low = greater(low, high - 2) if not place else low
        self.ranks[v] = low + (high - low) * (0.2 + 0.6 * self.uniform())
        if high - low < 1e-6:  # before the floats run out
            np.asarray(self.ranks)[np.argsort(self.ranks, kind="stable")] = np.arange(self.n_nodes)
        for i in range(n):
            other = near[i].node
            if i < place:
                own |= near[i].its_bit
                self.choose_among(other, self.chosen[other].among & ~near[i].own_bit)
            else:
                self.choose_among(other, self.chosen[other].among | near[i].own_bit)
        return self.choose_among(v, own)

    cdef Py_ssize_t look_along(
        self, Py_ssize_t v, Py_ssize_t place, Py_ssize_t end, Py_ssize_t step
    ) except -1:
        """Set the `gains` of moving it to each place towards the end. Give the last that it set."""
        cdef Parents own = self.chosen[v], other
        cdef const Near* passed
        cdef double of_others = 0
        cdef int n_losses = 0
        cdef int most_parents = popcount(own.members) + MOST_GROWTH
        while place != end and n_losses < MOST_LOSSES and popcount(own.members) < most_parents:
            passed = self.near + self.near_edges[v] + min(place, place + step)
            other = self.chosen[passed.node]
            of_others += (self.parents_near(passed.node, other, other.among ^ passed.own_bit).score
                          - other.score)
            own = self.parents_near(v, own, own.among ^ passed.its_bit)
            place += step
            self.gains[place] = own.score - self.chosen[v].score + of_others
            n_losses += self.gains[place] < self.gains[place - step] - self.tolerance
        return place

    cdef bint improve(self, Py_ssize_t v) except -1:
        """Move it to its best place, at random among those that are level. Say if that gained."""
        cdef Py_ssize_t first, last, i, place = 0, n_level = 0
        cdef Py_ssize_t now = self.sort_near(v, &first, &last)
        cdef double top = 0
        if not first <= now <= last or first == last:
            return False
        self.gains[now] = 0
        first, last = self.look_along(v, now, first, -1), self.look_along(v, now, last, 1)
        for i in range(first, last + 1):
            top = greater(top, self.gains[i])
        for i in range(first, last + 1):
            if self.gains[i] >= top - self.tolerance:
                n_level += 1
                if self.uniform() * n_level < 1:
                    place = i
        # A level move wakes no node, or a climb could wander for ever.
        self.wakes = top > 3 * self.tolerance
        if n_level:
            self.put(v, place)
        return self.wakes

    cdef void wait(self, Py_ssize_t v) noexcept:
        if not self.is_waiting[v]:
            self.queue[(self.first_waiting + self.n_waiting) % self.n_nodes] = v
            self.is_waiting[v], self.n_waiting = 1, self.n_waiting + 1

    cdef void wait_kin(self, Py_ssize_t v, uint64_t old_parents) noexcept:
        """Its parents have changed, so it and those that it is or was joined to may move."""
        cdef Py_ssize_t i
        cdef const Near* near
        for i in range(self.near_edges[v], self.near_edges[v + 1] if self.wakes else 0):
            near = self.near + i
            if ((self.chosen[v].members | old_parents) & near.its_bit
                    or self.chosen[near.node].members & near.own_bit):
                self.wait(near.node)
        if self.wakes:
            self.wait(v)

    cdef int climb_waiting(self) except -1:
        """Improve the waiting nodes, and those that their gains disturb."""
        cdef Py_ssize_t v, steps_left = MOST_GAINS * self.n_nodes
        while self.n_waiting:
            v = self.queue[self.first_waiting]
            self.first_waiting = (self.first_waiting + 1) % self.n_nodes
            self.is_waiting[v], self.n_waiting = 0, self.n_waiting - 1
            if steps_left > 0 and self.improve(v):
                steps_left -= 1
                PyErr_CheckSignals()
        return 0

    def climb(self, const int32_t[::1] nodes not None):
        """Improve these nodes in turn, and go on from those that gain."""
        checked_codes(np.asarray(nodes), nodes.shape[0], self.n_nodes)
        for i in range(nodes.shape[0]):
            self.wait(nodes[i])
        self.climb_waiting()

    def kick(self, Py_ssize_t pivot, list movers not None):
        """Put some near nodes just on the other side of the pivot, and climb from there.

        Go back if that ends lower.
        """
        if not all([0 <= v < self.n_nodes for v in (pivot, *movers)]):
            raise ValueError("a kick needs nodes of the search")
        cdef Py_ssize_t v, i, first, last, now
        cdef double gain = 0
        memcpy(&self.old_ranks[0], &self.ranks[0], self.n_nodes * sizeof(double))
        memcpy(self.chosen + self.n_nodes, self.chosen, self.n_nodes * sizeof(Parents))
        for v in (pivot, *movers):
            self.is_waiting[v] = 1  # so that the others adapt before it can go back
        self.wakes = True
        for v in movers:
            now = self.sort_near(v, &first, &last)
            for i in range(self.near_edges[v + 1] - self.near_edges[v]):
                if self.near[self.near_edges[v] + i].node == pivot and first <= now <= last:
                    self.put(v, max(first, i) if i < now else min(last, i + 1))
        self.climb_waiting()
        for v in (*movers, pivot):
            self.is_waiting[v] = 0
        for v in (*movers, pivot):
            self.wait(v)
        self.climb_waiting()
        for v in range(self.n_nodes):
            gain += self.chosen[v].score - self.chosen[self.n_nodes + v].score
        if not gain >= -self.tolerance:
            memcpy(&self.ranks[0], &self.old_ranks[0], self.n_nodes * sizeof(double))
            memcpy(self.chosen, self.chosen + self.n_nodes, self.n_nodes * sizeof(Parents))
