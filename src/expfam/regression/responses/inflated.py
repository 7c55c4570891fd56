"""Point masses beside a regression, with weights that follow columns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from expfam._types import Bools, Floats
from expfam.regression.design.rows import Targets
from expfam.regression.responses.base import (
    DEVIANCE,
    PEARSON,
    SLOPES,
    VALUE,
    Response,
    Sample,
    information_line,
    new_table,
)
from expfam.regression.responses.of_family import FamilyResponse
from expfam.regression.responses.softmax import log_odds, log_probabilities


class Inflated(Response):
    """The regression's predictors come first, and then those of the weights.

    `atoms` has the value of each component but the regression, by its number. Where the regression
    can give none of them, its rows are known, and its errors are those that it would have alone.
    """

    may_level_off = True

    def __init__(self, inner: FamilyResponse, atoms: Mapping[int, float]) -> None:
        self.inner, self.atoms, self.n_components = inner, atoms, len(atoms) + 1
        self.own = next(j for j in range(self.n_components) if j not in atoms)
        self.n_predictors = inner.n_predictors + len(atoms)
        self.is_differenced = inner.is_differenced
        self._is_apart = not self._can_be_own(np.array([*atoms.values()])).any()
        if self._is_apart and inner.dispersion is not None:
            self.has_variance_function, self.is_canonical = True, inner.is_canonical
            self.dispersion = inner.dispersion._replace(name=f"{self.own}.{inner.dispersion.name}")

    def dispersed_weight(self, n: Floats, deviance_total: Floats) -> Floats:
        """It has no deviance, so that line of its table counts the regression's rows."""
        return deviance_total

    def advice(self) -> str:
        return self.inner.advice()

    def _can_be_own(self, values: Floats) -> Bools:
        """Which rows the regression could have given. A density gives way to an atom."""
        has_mass = self.inner.family.row_spec.has_mass_at(values)
        is_atom = np.isin(values, list(self.atoms.values()))
        return self.inner.limits.contains(values) & (has_mass | ~is_atom)

    def _joint(self, targets: Targets, eta: Floats, own_rows: Bools, own: Floats) -> Floats:
        """log p(row, component), given the regression's log density of its own rows."""
        scores = np.full((self.n_components, len(own_rows)), -np.inf)
        scores[self.own, own_rows] = own
        for j, value in self.atoms.items():
            scores[j, targets.low == value] = 0
        joint: Floats = scores + log_probabilities(eta[self.inner.n_predictors :])
        return joint

    def joint_scores(self, targets: Targets, eta: Floats) -> Floats:
        """log p(row, component), with the components along the first axis."""
        rows, size = self._can_be_own(targets.low), self.inner.n_predictors
        own = self.inner.log_densities(targets.take(rows), eta[:size, rows]) if rows.any() else 0.0
        return self._joint(targets, eta, rows, np.asarray(own))

    def log_densities(self, targets: Targets, eta: Floats) -> Floats:
        total: Floats = special.logsumexp(self.joint_scores(targets, eta), axis=0)
        return total

    def table(
        self, targets: Targets, eta: Floats, moving: Bools, is_expected: bool = False
    ) -> Floats:
        """The information is that of the complete data, less the variance of their slopes."""
        rows = self._can_be_own(targets.low)
        size = self.inner.n_predictors
        whole = self.n_predictors
        inner = new_table(size, len(rows))
        if rows.any():
            inner[:, rows] = self.inner.table(
                targets.take(rows), eta[:size, rows], moving[:size], is_expected and self._is_apart
            )
        joint = self._joint(targets, eta, rows, inner[VALUE, rows])
        table = new_table(whole, len(rows))
        top = joint.max(axis=0)
        shares = np.exp(joint - top)
        total = shares.sum(axis=0)
        shares /= total
        table[VALUE], table[DEVIANCE], table[PEARSON] = top + np.log(total), rows, inner[PEARSON]
        weights, own = np.exp(log_probabilities(eta[size:])), shares[self.own]
        slopes = inner[SLOPES : SLOPES + size]
        table[SLOPES : SLOPES + size] = own * slopes
        table[SLOPES + size : SLOPES + whole] = (shares - weights)[1:]
        for m, k in combinations_with_replacement(range(whole), 2):
            first, second = m - size + 1, k - size + 1  # their components, where they have any
            if k < size:
                complete = inner[information_line(size, k, m)]
                information = own * (complete - (1 - own) * slopes[k] * slopes[m])
            elif m < size:
                information = own * slopes[m] * (shares[second] - (second == self.own))
            else:
                information = weights[first] * ((k == m) - weights[second])
                information -= shares[first] * ((k == m) - shares[second])
            table[information_line(whole, k, m)] = information
        return table

    def guess(self, sample: Sample) -> Floats:
        """The regression is given half of any rows that an atom could have too."""
        counts = np.zeros((sample.n_groups, self.n_components))
        own = self._can_be_own(sample.values).astype(np.float64)
        for j, value in self.atoms.items():
            at_atom = sample.values == value
            own[at_atom] /= 2
            counts[:, j] = sample.sums(at_atom * (1 - own))
        counts[:, self.own] = sample.sums(own)
        inner = self.inner.guess(sample._replace(weights=sample.weights * own))
        return np.hstack([inner, log_odds(counts)])

    @property
    def has_edges(self) -> bool:
        return self.inner.has_edges

    def edges(self, targets: Targets) -> tuple[Floats, Floats] | None:
        return self.inner.edges(targets)

    def harmless_moves(self, targets: Targets) -> Iterator[Floats]:
        """Those of the regression's own predictors."""
        own = self._can_be_own(targets.low)
        for moves in self.inner.harmless_moves(targets):
            yield np.vstack([moves * own, np.zeros((len(self.atoms), len(own)))])
