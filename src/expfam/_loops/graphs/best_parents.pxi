# The best parents of one node among some of its candidates, by single changes to a set of them.
#
# A set has a bit for each candidate. Scores come from a Python function, so this holds the GIL.

cdef enum:
    FEW_CANDIDATES = 4  # up to which every set is tried, since some gain only together


cdef struct Parents:
    uint64_t among    # the candidates that they were chosen from
    uint64_t members
    double score


@cython.final
cdef class BestParents:
    """`scorer` takes a list of the numbers of some candidates. Every answer is kept, since a search
    asks the same questions many times.
    """

    cdef public object scorer
    cdef dict scores, answers
    cdef uint64_t required, start
    cdef int most
    cdef double tolerance

    def __init__(self, scorer, uint64_t required, uint64_t start, int most, double tolerance):
        self.scorer, self.required, self.most, self.tolerance = scorer, required, most, tolerance
        self.start = start | required if popcount(start | required) <= most else required
        self.scores, self.answers = {}, {}

    cdef double score(self, uint64_t members) except? -1:
        found = self.scores.get(members)
        if found is None:
            listed = [bit for bit in range(64) if members >> bit & 1]
            found = self.scores[members] = self.scorer(listed)
        return found

    cdef Parents best_flip(self, Parents best, uint64_t members, uint64_t flips) except *:
        """The better of `best` and of the sets that differ from this one in one of the `flips`."""
        cdef uint64_t changed
        cdef double score
        while flips:
            changed, flips = members ^ (flips & -flips), flips & (flips - 1)
            score = self.score(changed)
            if score > best.score + self.tolerance:
                best.members, best.score = changed, score
        return best

    cdef Parents with_one_of(self, Parents now, uint64_t others, bint swaps) except *:
        """With the best of the others added or, if none gains so, in place of a parent."""
        cdef Parents best = now
        cdef uint64_t spare = now.members & ~self.required
        if popcount(now.members) < self.most:
            best = self.best_flip(best, now.members, others)
        else:
            swaps = True
        while swaps and spare and best.members == now.members:
            best = self.best_flip(best, now.members ^ (spare & -spare), others)
            spare &= spare - 1
        return best

    cdef Parents climbed(self, uint64_t among, uint64_t members, bint swaps=False) except *:
        cdef Parents best = Parents(among, members, self.score(members))
        while True:
            members = best.members
            best = self.best_flip(best, members, members & ~self.required)
            if best.members == members:
                best = self.with_one_of(best, among & ~members, swaps)
            if best.members == members:
                return best

    cdef Parents best_of_all(self, uint64_t among) except *:
        cdef Parents best = Parents(among, self.required, self.score(self.required))
        cdef uint64_t spare = among & ~self.required, some = spare
        cdef double score
        while some:
            if popcount(some | self.required) <= self.most:
                score = self.score(some | self.required)
                if score > best.score + self.tolerance:
                    best = Parents(among, some | self.required, score)
            some = (some - 1) & spare
        return best

    cdef Parents better(self, Parents best, uint64_t start) except *:
        cdef Parents other = self.climbed(best.among, start)
        return other if other.score > best.score + self.tolerance else best

    cdef Parents afresh(self, uint64_t among, uint64_t members) except *:
        """From these parents, and from some other starts. `among` must have the required ones."""
        cdef Parents best = self.climbed(among, members | self.required, True)
        if popcount(among) <= FEW_CANDIDATES:
            best = self.best_of_all(among)
        best = self.better(self.better(best, self.required), self.start & among | self.required)
        self.answers[among] = best.members
        return best

    cdef Parents near(self, Parents known, uint64_t among) except *:
        """From those of a like set of candidates, of which only the differences need trying."""
        cdef uint64_t members, gained = among & ~known.among
        cdef bint has_lost = known.members & ~among != 0
        cdef Parents best = Parents(among, known.members, known.score)
        if not (gained or has_lost):
            return best
        answer = self.answers.get(among)
        if answer is not None:
            members = answer
            if has_lost or self.score(members) > known.score:
                best = Parents(among, members, self.score(members))
            return best
        if popcount(among) <= FEW_CANDIDATES:
            best = self.best_of_all(among)
        elif has_lost:
            best = self.climbed(among, known.members & among)
        else:
            best = self.with_one_of(best, gained, True)
            if best.members != known.members:
                best = self.climbed(among, best.members)
        self.answers[among] = best.members
        return best
