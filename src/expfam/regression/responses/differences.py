"""Each row's derivatives in the predictors, by central differences of any log-likelihood."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats
from expfam.regression.responses.base import SLOPES, VALUE, information_line, new_table

# A step is about this share of a row's standard error. With five points, the errors of truncation
# and of rounding in a slope are then both near 1e-12.
CHANGE = 2e-3
MOST_TRIALS = 8  # of the steps' lengths
FEW_ROWS = 101  # that show how long a step is


class Probe(NamedTuple):
    """A step along one predictor, and the change that it makes to each row on either side."""

    step: Floats
    ahead: Floats
    behind: Floats


class Differences:
    """About the predictors `eta`."""

    def __init__(self, log_likelihood: Callable[[Floats], Floats], eta: Floats) -> None:
        self._log_likelihood, self._eta = log_likelihood, eta
        self._here = log_likelihood(eta)

    def _change(self, *steps: tuple[int, Floats]) -> Floats:
        moved = self._eta.copy()
        for k, step in steps:
            moved[k] += step
        return self._log_likelihood(moved) - self._here

    def _probe(self, k: int, step: Floats, longest: Floats | float) -> Probe:
        """With the steps' lengths changed until they suit the rows."""
        is_possible = np.isfinite(self._here)
        for _ in range(MOST_TRIALS):
            step = (self._eta[k] + np.minimum(step, longest)) - self._eta[k]  # which is exact
            probe = Probe(step, self._change((k, step)), self._change((k, -step)))
            odd, even = np.abs(probe.ahead - probe.behind) / 2, np.abs(probe.ahead + probe.behind)
            size = np.maximum(odd, np.sqrt(even)) / CHANGE
            size = np.where(is_possible, np.where(np.isfinite(size), size, 100), 1)
            typical = np.quantile(size[:: len(size) // FEW_ROWS + 1], 0.75, method="higher")
            is_off = typical > 4 or (typical < 0.1 and np.any(step < 0.9 * longest))
            if not is_off and size.max() < 40:
                break
            common = max(typical, 1e-3) if is_off else 1
            step = step / np.where(size > 10 * common, size, common)
        return probe

    def table(self, moving: Bools, steps: Floats, longest: list[Floats | float]) -> Floats:
        """From a first guess at each predictor's step, and a bound on it."""
        size, n_rows = self._eta.shape
        table = new_table(size, n_rows)
        table[VALUE] = self._here
        probes = {
            k: self._probe(k, np.full(n_rows, steps[k]), longest[k])
            for k in np.flatnonzero(moving).tolist()
        }
        for k, (step, ahead, behind) in probes.items():
            far_ahead, far_behind = self._change((k, 2 * step)), self._change((k, -2 * step))
            table[SLOPES + k] = (8 * (ahead - behind) - (far_ahead - far_behind)) / (12 * step)
            bend = (16 * (ahead + behind) - (far_ahead + far_behind)) / (12 * step**2)
            table[information_line(size, k, k)] = -bend
        for (k, first), (m, second) in combinations(probes.items(), 2):
            both = self._change((k, first.step), (m, second.step))
            both += self._change((k, -first.step), (m, -second.step))
            alone = first.ahead + first.behind + second.ahead + second.behind
            table[information_line(size, k, m)] = (alone - both) / (2 * first.step * second.step)
        return table
