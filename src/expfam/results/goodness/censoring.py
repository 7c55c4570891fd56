"""Samples of a model that are censored on the right in the way that some rows were."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Floats, Ints
from expfam.core.protocols import Ordered
from expfam.data.partly_known import Ends
from expfam.results.goodness.scheme import draws_above, log_above, quantiles_above
from expfam.results.survival import kaplan_meier


class Stratum(NamedTuple):
    """Simulated rows of similar entries, with Kaplan and Meier's estimate of when a watch ends."""

    columns: Ints
    times: Floats
    levels: Floats  # the chance of being watched past each time but the last
    own_levels: Floats  # and up to the time at which each column's own row was exact


class Censoring:
    """A simulated row is censored when its own row was, or else at a time drawn from later ones.

    The end of a watch often depends on the entry, as a policy's limit does on its deductible. So
    times are drawn from rows of similar entries, as the cumulative hazard since the entry.
    """

    def __init__(self, model: Ordered, ends: Ends, weights: Floats, design: Ends) -> None:
        """`design` has the rows that a sample imitates."""
        self._model, self._design = model, design
        times, self._own_times = self._times_of(ends), self._times_of(design)
        is_censored, cuts = ends.low < ends.high, _cuts(design)
        of_rows, of_columns = _stratum_numbers(ends, cuts), _stratum_numbers(design, cuts)
        self._strata = []
        for number in np.unique(of_columns):
            rows, columns = of_rows == number, np.flatnonzero(of_columns == number)
            ended, _, levels = kaplan_meier(times[rows], is_censored[rows], weights[rows], None)
            own_levels = np.append(1, levels)[np.searchsorted(ended, self._own_times[columns])]
            # Past its last censored row a watch may be endless, unless others were seen later.
            last = np.inf if times[rows].max() == times.max() else times.max()
            self._strata.append(Stratum(columns, np.append(ended, last), levels, own_levels))

    def _times_of(self, rows: Ends) -> Floats:
        return rows.low if rows.entry is None else -log_above(self._model, rows.low, rows.entry)

    def draw(self, rng: np.random.Generator, shape: tuple[int, int]) -> Ends:
        """With a row of each array for each sample."""
        model, (low, high, entry) = self._model, self._design
        limits = np.empty(shape)
        for columns, ended, levels, own_levels in self._strata:
            chances = own_levels * rng.random((shape[0], len(columns)))
            limits[:, columns] = ended[np.searchsorted(-levels, -chances)]
        limits = np.where(low < high, self._own_times, np.maximum(limits, self._own_times))
        times = draws_above(model, None, rng, shape) if entry is None else rng.exponential(1, shape)
        x = np.minimum(times, limits)
        if entry is not None:
            x = quantiles_above(model, entry, np.exp(-x))
        return Ends(x, np.where(times <= limits, x, np.inf), entry)


def _cuts(rows: Ends) -> Floats:
    """The greatest entry of each stratum. More rows make strata both narrower and larger."""
    if rows.entry is None:
        return np.zeros(0)
    n_strata = round(len(rows.entry) ** 0.3)
    return np.unique(np.quantile(rows.entry, np.arange(1, n_strata) / n_strata, method="lower"))


def _stratum_numbers(rows: Ends, cuts: Floats) -> Ints:
    if rows.entry is None:
        return np.zeros(len(rows.low), np.intp)
    return np.searchsorted(cuts, rows.entry)
