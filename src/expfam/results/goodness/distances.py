"""Tests on the distribution function, for continuous values that may be censored on the right."""

from __future__ import annotations

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Floats
from expfam.core.protocols import Ordered
from expfam.data.columns import ArrayData
from expfam.data.partly_known import Ends
from expfam.results.goodness.censoring import Censoring
from expfam.results.goodness.scheme import MOST_SIMULATED, Scheme, draws_above, log_above
from expfam.results.resamples import whole_size

MOST_ROWS = 2**20  # of a sample in which few values are exact
NEAR_ONE = 1 - 1e-4  # from where the upper tail needs its own formula


class Distances(Scheme):
    """Each value is replaced by its probability given its entry, which should then be uniform.

    Under censoring the sample's own distribution is Kaplan and Meier's.
    """

    names = ("ks", "ad", "cvm")

    def __init__(
        self,
        model: Ordered,
        ends: Ends,
        weights: Floats,
        has_free_bound: bool,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._ends, self._weights = model, ends, weights
        self._has_free_bound, self._total = has_free_bound, whole_size(weights.sum())
        is_event = ends.low == ends.high
        exact_share = max(weights @ is_event / weights.sum(), MOST_SIMULATED / MOST_ROWS)
        self.cells = min(self._total, int(MOST_SIMULATED / exact_share))
        # Evenly along the total weight, which takes each row once where there are no weights.
        marks = (np.arange(self.cells) + 0.5) * (weights.sum() / self.cells)
        order = (
            rng.permutation(len(weights)) if self.cells < self._total else np.arange(len(weights))
        )
        self._design = ends.take(order[np.searchsorted(np.cumsum(weights[order]), marks)])
        self._censoring = None
        if not is_event.all():
            self._censoring = Censoring(model, ends, weights, self._design)

    def observed(self) -> tuple[Floats, Floats]:
        order = np.argsort(self._ends.low)
        low, high, entry = self._ends.take(order)
        rows = Ends(low[None], high[None], entry)
        distances = self._distances(self._model, rows, self._weights[order])
        reported = distances[:, 0] * [1, self._total, self._total]
        return reported, _comparable(distances, self._total)[:, 0]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Ends, None]:
        shape, entry = (count, self.cells), self._design.entry
        if self._censoring is not None:
            return self._censoring.draw(rng, shape), None
        x = draws_above(self._model, entry, rng, shape)
        if entry is None:
            x.sort()
        return Ends(x, x, entry), None

    def statistics(self, members: Ordered, samples: Ends, weights: Floats | None) -> Floats:
        return _comparable(self._distances(members, samples, np.ones(self.cells)), self.cells)

    def _distances(self, members: Ordered, samples: Ends, weights: Floats) -> Floats:
        """Samples with no censoring and no entry must be in order already."""
        x, spec = samples.low, members.row_spec
        lower, upper = _tails(members, x, samples.entry)
        before = None
        if spec.atoms:
            below = _tails(members, np.nextafter(x, -np.inf), samples.entry)[0]
            before = np.where(spec.has_mass_at(x) & (x == samples.high), below, lower)
        if not (lower.all() and upper.all()):
            # A value may be rounded onto a bound, or be its estimate. That is no infinite distance.
            floor = (
                members.limits.low
                if samples.entry is None
                else np.maximum(samples.entry, members.limits.low)
            )
            is_bound = (x <= floor) | (x >= members.limits.high) | self._has_free_bound
            edge = is_bound * (0.5 / weights.sum()) * ((lower == 0) * 1.0 - (upper == 0))
            lower, upper = lower + edge, upper - edge
        if self._censoring is None and samples.entry is None:
            levels = (np.cumsum(weights) / weights.sum())[None]
            levels[0, -1] = 1
            return kernels.edf_distances(lower, upper, before, levels)
        is_censored = x < samples.high
        order = np.lexsort((is_censored, -upper, lower))
        lower, upper = (np.take_along_axis(tail, order, 1) for tail in (lower, upper))
        is_censored = np.take_along_axis(is_censored, order, 1)
        before = None if before is None else np.take_along_axis(before, order, 1)
        return kernels.edf_distances(lower, upper, before, _levels(weights[order], is_censored))


def _tails(members: Ordered, x: Floats, entry: Floats | None) -> tuple[Floats, Floats]:
    """The chances of up to x and of more, given the entry."""
    if entry is not None:
        log_upper = log_above(members, x, entry)
        return 0.0 - np.expm1(log_upper), np.exp(log_upper)
    lower = np.ascontiguousarray(members.tail_rows(ArrayData(x), upper=False))
    upper, cells = 1 - lower, np.nonzero(lower > NEAR_ONE)
    if len(cells[0]):
        own = members.members_at((cells[0], 0)) if members.batch_shape else members
        upper[cells] = own.tail_rows(ArrayData(x[cells]), upper=True)
    return lower, upper


def _levels(weights: Floats, is_censored: Bools) -> Floats:
    """Kaplan and Meier's distribution function along each sorted sample."""
    at_risk = np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
    levels: Floats = 1 - np.cumprod(1 - np.where(is_censored, 0, weights / at_risk), axis=1)
    return levels


def _comparable(distances: Floats, n: int) -> Floats:
    """On scales that hold for any large n. The first has Bol'shev's correction."""
    scaled: Floats = distances * np.array([np.sqrt(n), n, n])[:, None]
    scaled[0] += 1 / (6 * np.sqrt(n))
    return scaled
