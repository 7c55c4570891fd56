# Belief propagation between spins, with each message as the odds of +1.
#
# An update is then a ratio of sums, with no exp or log. The caller keeps the odds within range.


cdef struct Mail:
    const int64_t* edges
    const int32_t* replies     # for each lane of each slot, the lane that sends to it
    const double* own_odds     # exp(2 field)
    const double* agreements   # exp(2 coupling)
    double* sent
    double* received           # by one pack


cdef inline Pack hear(
    Mail mail, Py_ssize_t at, Py_ssize_t n, Pack belief, double* received
) noexcept nogil:
    """Gather what half a pack is sent in its n slots, and multiply that into its belief."""
    cdef Py_ssize_t slot
    cdef Pack message
    for slot in range(n):
        message = load_at(mail.sent, mail.replies + at + slot * LANES)
        store_pack(received + slot * WIDTH, message)
        belief *= message
    return belief


cdef inline Bits answer(
    Mail mail, Py_ssize_t at, Py_ssize_t n, Pack belief, const double* received, bint maximises,
    bint is_damped, double damping, double tol,
) noexcept nogil:
    """Send half a pack's messages. Give the lanes in which one changed by over a share `tol`."""
    cdef Py_ssize_t slot
    cdef Pack message, agreement, old, above, below, excess = splat(0)
    for slot in range(n):
        message = load_pack(received + slot * WIDTH)
        agreement, old = load_pack(mail.agreements + at), load_pack(mail.sent + at)
        if maximises:
            above = greatest_of(agreement * belief, message)
            below = greatest_of(agreement * message, belief)
        else:
            above = agreement * belief + message
            below = agreement * message + belief
        if is_damped:
            # To first order this mixes the logarithms, and it treats both signs alike.
            below *= old
            message = old * (((2 - damping) * above + damping * below)
                             / ((2 - damping) * below + damping * above))
        else:
            message = above / below
        excess = greatest_of(excess, magnitude(message - old) - tol * old)
        store_pack(mail.sent + at, message)
        at += LANES
    return is_below(splat(0), excess)


cdef inline bint update_messages(
    Mail mail, Py_ssize_t pack, Py_ssize_t n, double* received, bint maximises, bint is_damped,
    double damping, double tol,
) noexcept nogil:
    cdef Py_ssize_t at = mail.edges[pack] * LANES
    cdef const double* own_odds = mail.own_odds + pack * LANES
    cdef Pack first = hear(mail, at, n, load_pack(own_odds), received)
    cdef Pack second = hear(mail, at + WIDTH, n, load_pack(own_odds + WIDTH), received + n * WIDTH)
    return any_lane(
        answer(mail, at, n, first, received, maximises, is_damped, damping, tol)
        | answer(mail, at + WIDTH, n, second, received + n * WIDTH, maximises, is_damped, damping,
                 tol)
    )


@cython.final
cdef class SpinMessages:
    """A pack's slots hold the messages that it sends. `end_lanes` has the lanes of each edge."""

    cdef SpinPacks packs
    cdef Mail mail
    cdef tuple arrays  # that the mail points into
    cdef uint8_t[::1] stale  # the packs that have had news since their last update
    cdef bint is_busy  # whether so many have that all are updated, and none is flagged

    def __init__(self, SpinPacks packs not None, const int32_t[::1] end_lanes not None):
        cdef Py_ssize_t i, size = packs.n_slots * LANES
        if not size or end_lanes.shape[0] % 2:
            raise ValueError("a kernel needs a lane for both ends of each edge")
        checked_codes(np.asarray(end_lanes), end_lanes.shape[0], size)
        cdef int32_t[::1] replies = np.arange(size, dtype=np.int32)
        cdef double[::1] own_odds = np.empty(packs.n_packs * LANES), agreements = np.empty(size)
        cdef double[::1] sent = np.ones(size)
        cdef double[::1] received = np.empty((np.diff(packs.arrays[0]).max() + 1) * LANES)
        with nogil:
            for i in range(end_lanes.shape[0]):
                replies[end_lanes[i]] = end_lanes[i ^ 1]
            for i from 0 <= i < packs.n_packs * LANES by WIDTH:
                store_pack(&own_odds[i], pack_exp(2.0 * load_pack(packs.wiring.fields + i)))
            for i from 0 <= i < size by WIDTH:
                store_pack(&agreements[i], pack_exp(2.0 * load_pack(packs.wiring.couplings + i)))
        self.arrays = replies, own_odds, agreements, sent, received
        self.mail = Mail(
            packs.wiring.edges, &replies[0], &own_odds[0], &agreements[0], &sent[0], &received[0]
        )
        self.stale, self.is_busy, self.packs = np.ones(packs.n_packs, np.uint8), True, packs

    cdef Py_ssize_t sweep(self, bint maximises, double damping, double tol) noexcept nogil:
        """Give the number of packs whose messages changed."""
        cdef Mail mail = self.mail
        cdef double[4 * LANES] four
        cdef uint8_t* stale = &self.stale[0]
        cdef Py_ssize_t pack, n, n_changed = 0
        cdef bint changed, is_plain = not (maximises or damping), is_busy = self.is_busy
        for pack in range(self.packs.n_packs):
            if not stale[pack]:
                continue
            n = mail.edges[pack + 1] - mail.edges[pack]
            if is_plain and n == 4:  # as on a square lattice, where it all stays in registers
                changed = update_messages(mail, pack, 4, four, False, False, 0, tol)
            else:
                changed = update_messages(mail, pack, n, mail.received, maximises, damping > 0,
                                          damping, tol)
            n_changed += changed
            if not is_busy:
                if changed:
                    mark_neighbours(&self.packs.wiring, pack, stale)
                stale[pack] = changed and damping > 0
        return n_changed

    def run(self, Py_ssize_t sweeps, bint maximises, double damping, double tol):
        """Sweep over the packs. Say whether the messages have settled."""
        if self.packs is None:
            raise ValueError("the messages have no graph")
        cdef Py_ssize_t n_changed = 1
        with nogil:
            while sweeps > 0 and n_changed:
                sweeps, n_changed = sweeps - 1, self.sweep(maximises, damping, tol * (1 - damping))
                self.is_busy &= 2 * n_changed > self.packs.n_packs
        return not n_changed

    def beliefs(self):
        """Each lane's odds of +1; and Bethe's log Z, plus the sum of the fields and the couplings.

        Once the messages have settled, an edge's total is that of the spin at one end times the
        denominator of the message from the other. Each end takes half of that.
        """
        if self.packs is None:
            raise ValueError("the messages have no graph")
        out = np.empty(self.packs.n_packs * LANES)
        cdef double[::1] odds = out
        cdef Mail mail = self.mail
        cdef const double* present = &self.packs.present[0, 0]
        cdef Py_ssize_t pack, half, slot, n, at, own
        cdef Pack belief, cavity, ratio, total = splat(0)
        with nogil:
            for pack in range(self.packs.n_packs):
                n = mail.edges[pack + 1] - mail.edges[pack]
                for half in range(2):
                    at, own = mail.edges[pack] * LANES + half * WIDTH, pack * LANES + half * WIDTH
                    belief = hear(mail, at, n, load_pack(mail.own_odds + own), mail.received)
                    store_pack(&odds[own], belief)
                    total += load_pack(present + own) * pack_log1p(belief)
                    for slot in range(n):
                        # An empty lane has an agreement and a message of 1, so adds nothing.
                        cavity = belief / load_pack(mail.received + slot * WIDTH)
                        ratio = load_pack(mail.agreements + at + slot * LANES) + cavity
                        total += 0.5 * pack_log(ratio / (1.0 + belief))
        return out, lane_sum(total)
