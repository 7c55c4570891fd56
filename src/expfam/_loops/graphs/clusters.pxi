# Swendsen-Wang moves for Potts models, of log weight Σ field[i, s_i] + Σ coupling [s_i = s_j].
#
# An edge that has what its coupling wants is bonded with the chance 1 - exp(-|coupling|), and the
# sites that bonds join change together. Where every coupling is positive, a cluster takes any
# state. Otherwise the states are paired at random, and a cluster may swap each for its partner.


cdef struct Links:
    # The edges of site v are edges[v]:edges[v + 1].
    const int32_t* edges
    const int32_t* others
    const double* couplings


cdef struct ClusterWork:
    double* chances   # of each edge, padded to a multiple of 64
    uint64_t* bonds   # a bit for each edge
    int32_t* labels   # of each site: one before it in its cluster, or itself
    int32_t* draws    # of each site
    int32_t* partners
    double* totals    # of the fields in each cluster
    double* logs


cdef inline int32_t root_of(int32_t* labels, int32_t v) noexcept nogil:
    """The first steps are taken whether or not they are needed, since few labels are deeper."""
    cdef int32_t own = labels[v], root = labels[labels[own]]
    while labels[root] != root:
        labels[root] = labels[labels[root]]
        root = labels[root]
    labels[own] = root
    return root


cdef void label_clusters(
    const int32_t* sites, const int32_t* others, Py_ssize_t n_sites, Py_ssize_t n_words,
    ClusterWork work,
) noexcept nogil:
    """A site takes the label of the first that it is bonded to, and its other bonds merge labels
    afterwards. The first loop has no branch on a label, since none could be predicted.
    """
    cdef int32_t* labels = work.labels
    cdef Py_ssize_t word, e, i
    cdef uint64_t left, merging
    cdef int32_t site, label, first, second, own = 0, last_site = NONE
    for i in range(n_sites):
        labels[i] = i
    for word in range(n_words):
        left, merging = work.bonds[word], 0
        while left:
            i, left = lowest_bit(left), left & (left - 1)
            e = 64 * word + i
            site, label = sites[e], labels[others[e]]
            own = label if site != last_site else own
            labels[site], last_site = own, site
            merging |= <uint64_t>(own != label) << i
        work.bonds[word] = merging
    for word in range(n_words):
        left = work.bonds[word]
        while left:
            e, left = 64 * word + lowest_bit(left), left & (left - 1)
            first, second = root_of(labels, sites[e]), root_of(labels, others[e])
            labels[max(first, second)] = min(first, second)


@cython.final
cdef class Clusters:
    """`pairs` has the sites i < j of each edge. `fields` has a row for each site, or is None."""

    cdef Links earlier, later  # the edges from each site to those before it, and after it
    cdef list arrays  # that those point into
    cdef const int32_t[::1] owners  # the later site of each of the `earlier` edges
    cdef const double[:, ::1] fields
    cdef Py_ssize_t n_sites, n_edges, n_states
    cdef Py_ssize_t n_words  # that have a bit for each edge, and at least one to spare
    cdef bint attracts, is_uniform, has_fields

    def __init__(self, Py_ssize_t n_sites, Py_ssize_t n_states, pairs, couplings, fields):
        if not (0 < n_sites < INT32_MAX and 0 < n_states < INT32_MAX and len(pairs) < 2**30
                and np.shape(pairs) == (len(couplings), 2) and np.ndim(couplings) == 1
                and np.all(pairs[:, 0] < pairs[:, 1]) and np.all(pairs[:, 1] < n_sites)
                and (fields is None or np.shape(fields) == (n_sites, n_states))):
            raise ValueError("not a Potts model")
        self.arrays, self.fields, self.has_fields = [], fields, fields is not None
        self.earlier = self.links(pairs[:, 1], pairs[:, 0], couplings, n_sites)
        self.later = self.links(pairs[:, 0], pairs[:, 1], couplings, n_sites)
        self.owners = np.pad(np.sort(pairs[:, 1]), (0, 64)).astype(np.int32)
        self.attracts = np.all(couplings >= 0)
        self.is_uniform = np.all(couplings == couplings[:1])
        self.n_words = len(pairs) // 64 + 1
        self.n_edges, self.n_states, self.n_sites = len(pairs), n_states, n_sites

    cdef Links links(self, sources, targets, couplings, Py_ssize_t n_sites) except *:
        order, starts = group_order(sources.astype(np.int32), n_sites)
        cdef const int32_t[::1] edges = starts.astype(np.int32)
        cdef const int32_t[::1] others = np.pad(targets[order], (0, 64)).astype(np.int32)
        cdef const double[::1] own = np.pad(couplings[order], (0, 64))
        self.arrays += [edges, others, own]
        return Links(&edges[0], &others[0], &own[0])

    cdef void set_chances(self, double beta, double* chances) noexcept nogil:
        cdef Py_ssize_t i
        cdef Pack strength
        for i in range(packs_in(self.n_edges)):
            strength = magnitude(load_pack(self.earlier.couplings + i * WIDTH))
            store_pack(chances + i * WIDTH, 1.0 - pack_exp(-beta * strength))

    cdef void mark_agreements(self, const int32_t* state, uint64_t* agreements) noexcept nogil:
        cdef const int32_t* sites = &self.owners[0]
        cdef const int32_t* others = self.earlier.others
        cdef Py_ssize_t word, j, e
        cdef uint64_t even, odd
        for word in range(self.n_words):
            even = odd = 0
            for j in range(62, -1, -2):
                e = 64 * word + j
                even = 4 * even + (state[sites[e]] == state[others[e]])
                odd = 4 * odd + (state[sites[e + 1]] == state[others[e + 1]])
            agreements[word] = even + 2 * odd
        agreements[self.n_words - 1] &= (<uint64_t>1 << self.n_edges % 64) - 1

    cdef void mark_wishes(self, const int32_t* state, ClusterWork work) noexcept nogil:
        """A negative coupling wants its sites to hold partners."""
        cdef Py_ssize_t e
        cdef uint64_t bit, is_met
        for e in range(self.n_edges):
            if self.earlier.couplings[e] < 0:
                is_met = work.partners[state[self.owners[e]]] == state[self.earlier.others[e]]
                bit = <uint64_t>1 << (e & 63)
                work.bonds[e >> 6] = (work.bonds[e >> 6] & ~bit) | (bit * is_met)

    cdef void keep_by_chance(self, ClusterWork work, Random* stream) noexcept nogil:
        cdef Random random = stream[0]
        cdef Pack chance = splat(work.chances[0])
        cdef Py_ssize_t word, j
        cdef bint is_uniform = self.is_uniform
        cdef uint64_t kept
        for word in range(self.n_words):
            kept = 0
            for j from 0 <= j < 64 by WIDTH:
                if not is_uniform:
                    chance = load_pack(work.chances + 64 * word + j)
                kept |= <uint64_t>lane_flags(is_below(random_uniform(&random), chance)) << j
            work.bonds[word] &= kept
        stream[0] = random

    cdef void pair_states(self, ClusterWork work, Random* random) noexcept nogil:
        """Of an odd number of states, one is its own partner."""
        cdef int32_t* shuffled = work.partners + self.n_states
        cdef Py_ssize_t i, j
        for i in range(self.n_states):
            j = <Py_ssize_t>(lane(random_uniform(random), 0) * (i + 1))
            shuffled[i] = shuffled[j]
            shuffled[j] = i
        for i in range(self.n_states):
            work.partners[shuffled[i]] = shuffled[min(i ^ 1, self.n_states - 1)]

    cdef void draw_evenly(self, int32_t* state, ClusterWork work, Random* stream) noexcept nogil:
        """Every site draws a state, and then takes that of the first in its cluster."""
        cdef Random random = stream[0]
        cdef Py_ssize_t v, j, n = self.n_sites
        cdef double n_states = self.n_states
        cdef Pack drawn
        cdef int8_t* flips = <int8_t*>work.draws
        if self.n_states == 2:
            for v from 0 <= v < n by BYTES:
                store_bytes(flips + v, as_bytes(random_bits(&random)) & splat_byte(1))
            for v in range(n):
                state[v] = flips[v]
        else:
            for v from 0 <= v < n by WIDTH:
                drawn = random_uniform(&random) * n_states
                for j in range(min(<Py_ssize_t>WIDTH, n - v)):
                    state[v + j] = <int32_t>lane(drawn, j)
        for v in range(n):
            state[v] = state[work.labels[v]]
        stream[0] = random

    cdef void draw_by_fields(
        self, int32_t* state, double beta, ClusterWork work, Random* random
    ) noexcept nogil:
        """Each cluster chooses a state or, unless the edges all attract, whether to swap."""
        cdef Py_ssize_t v, s, k = self.n_states if self.attracts else 2
        cdef int32_t* choices = work.draws
        cdef double* total
        memset(work.totals, 0, self.n_sites * k * sizeof(double))
        for v in range(self.n_sites):
            work.labels[v] = work.labels[work.labels[v]]
            total = work.totals + work.labels[v] * k
            if self.has_fields and self.attracts:
                for s in range(k):
                    total[s] += beta * self.fields[v, s]
            elif self.has_fields:
                total[1] += beta * (self.fields[v, work.partners[state[v]]]
                                    - self.fields[v, state[v]])
        for v in range(self.n_sites):
            if work.labels[v] == v:
                choices[v] = draw_from_logs(work.totals + v * k, k, lane(random_uniform(random), 0))
            if self.attracts:
                state[v] = choices[work.labels[v]]
            elif choices[work.labels[v]]:
                state[v] = work.partners[state[v]]

    cdef void sweep_sites(
        self, int32_t* state, double beta, double* logs, Random* random
    ) noexcept nogil:
        """Gibbs updates, since fields or frustration can pin a large cluster for ever."""
        cdef Py_ssize_t v, s, e
        for v in range(self.n_sites):
            for s in range(self.n_states):
                logs[s] = beta * self.fields[v, s] if self.has_fields else 0
            for e in range(self.earlier.edges[v], self.earlier.edges[v + 1]):
                logs[state[self.earlier.others[e]]] += beta * self.earlier.couplings[e]
            for e in range(self.later.edges[v], self.later.edges[v + 1]):
                logs[state[self.later.others[e]]] += beta * self.later.couplings[e]
            state[v] = draw_from_logs(logs, self.n_states, lane(random_uniform(random), 0))

    cdef void measure(
        self, const int32_t* state, const uint64_t* agreements, double* out
    ) noexcept nogil:
        """The log weight, and the sum of the states."""
        cdef Py_ssize_t v, word
        cdef int64_t total = 0
        cdef uint64_t left
        cdef double log_weight = 0
        for word in range(self.n_words):
            left = agreements[word]
            if self.is_uniform:
                log_weight += popcount(left) * self.earlier.couplings[0]
            while left and not self.is_uniform:
                log_weight += self.earlier.couplings[64 * word + lowest_bit(left)]
                left &= left - 1
        for v in range(self.n_sites if self.has_fields else 0):
            log_weight += self.fields[v, state[v]]
        for v in range(self.n_sites):
            total += state[v]
        out[0], out[1] = log_weight, total

    def sweep(
        self, int32_t[:, ::1] states not None, uint64_t[:, ::1] seeds not None,
        const double[::1] betas not None, double[:, :, ::1] sums,
    ):
        """Make a move of each chain at each beta, and measure it into `sums`."""
        cdef Py_ssize_t chain, sweep, n = states.shape[0], size = self.n_sites, k = self.n_states
        cdef bint sums_up = sums is not None, is_plain = self.attracts and not self.has_fields
        check_streams(seeds, n)
        if (not size or states.shape[1] != size
                or (sums_up and np.shape(sums) != (n, betas.shape[0], 2))):
            raise ValueError("the states or the outputs do not match the graph")
        checked_codes(np.asarray(states).reshape(-1), n * size, k)
        cdef double[::1] chances = np.zeros(self.n_edges + 64), logs = np.empty(k)
        cdef double[::1] totals = np.empty(1 if is_plain else size * (k if self.attracts else 2))
        cdef uint64_t[::1] agreements = np.empty(self.n_words, np.uint64)
        cdef uint64_t[::1] bonds = np.empty(self.n_words, np.uint64)
        cdef int32_t[::1] labels = np.empty(size, np.int32), partners = np.zeros(2 * k, np.int32)
        cdef int32_t[::1] draws = np.empty(size + BYTES, np.int32)
        cdef ClusterWork work = ClusterWork(
            &chances[0], &bonds[0], &labels[0], &draws[0], &partners[0], &totals[0], &logs[0]
        )
        cdef double beta = NAN
        cdef int32_t* state
        cdef Random random
        with nogil:
            for chain in range(n):
                state, random = &states[chain, 0], resumed(&seeds[chain, 0])
                self.mark_agreements(state, &agreements[0])
                for sweep in range(betas.shape[0]):
                    if betas[sweep] != beta:
                        beta = betas[sweep]
                        self.set_chances(beta, work.chances)
                    memcpy(work.bonds, &agreements[0], 8 * self.n_words)
                    if not self.attracts:
                        self.pair_states(work, &random)
                        self.mark_wishes(state, work)
                    self.keep_by_chance(work, &random)
                    label_clusters(&self.owners[0], self.earlier.others, size, self.n_words, work)
                    if is_plain:
                        self.draw_evenly(state, work, &random)
                    else:
                        self.draw_by_fields(state, beta, work, &random)
                        self.sweep_sites(state, beta, work.logs, &random)
                    self.mark_agreements(state, &agreements[0])
                    if sums_up:
                        self.measure(state, &agreements[0], &sums[chain, sweep, 0])
                suspend(random, &seeds[chain, 0])
