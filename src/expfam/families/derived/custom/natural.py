"""A Custom family as an exponential family: A(η), its derivatives, and their inverses."""

from __future__ import annotations

from typing import Self

import numpy as np

from expfam._types import Array, Bools, Floats, Values
from expfam.errors import NoMLEError
from expfam.families.derived.custom.distribution import CustomDistribution, distinct_rows
from expfam.families.derived.custom.form import LARGEST_STATISTIC, NAME_BREAKS, Terms
from expfam.families.derived.custom.matching import match_moments
from expfam.families.derived.custom.normalising import Normalised
from expfam.families.natural import SimpleExponentialFamily
from expfam.summaries.joint import Joint


class UnseenColumn(ValueError):
    """A fault in a family's definition, and so no sign that η is outside its domain."""


class CustomNatural(CustomDistribution, SimpleExponentialFamily[Joint]):
    """The natural parameters' side of a `Custom`."""

    def _check_together(self) -> None:
        if not np.all(self.in_domain(self.natural)):
            raise ValueError(f"natural = {self.natural} is outside the domain: the total diverges")
        self._require_seen(self.natural)

    def _require_seen(self, eta: Floats) -> None:
        """A column that η gives weight to, and that is 0 everywhere, hides a window."""
        if self.form.breaks:
            return

        def unseen(member: Normalised) -> Bools:
            has_gaps = member.grid.interpolated().any()
            is_zero: Bools = ~np.logical_or.reduce(member.grid.t, axis=(0, 1))
            return has_gaps & is_zero & (np.abs(member.eta) > 1e-9)

        columns = self._each(unseen, eta, (self.natural_size,)).nonzero()[-1]
        if columns.size:
            raise UnseenColumn(
                f"Column {columns[0]} of the statistic is 0 wherever it was tried. {NAME_BREAKS}"
            )

    @np.errstate(all="ignore")
    def has_form_of(self, other: Self) -> bool:
        """Whether T, log h and the support agree, at every node that either model relies on."""
        ours, theirs = self.form, other.form
        if ours.support != theirs.support or self.natural_size != other.natural_size:
            return False
        if (ours.statistic, ours.log_base) == (theirs.statistic, theirs.log_base):
            return True
        for model, form in ((self, theirs), (other, ours)):
            grid = model.grid_in_use()
            if not form.agrees(grid.x, Terms(grid.t, grid.base)):
                return False
        return True

    def _statistic(self, x: Array) -> Floats:
        terms, _ = self._terms_at(x)
        return terms.t

    def _log_base(self, x: Array) -> Floats:
        terms, _ = self._terms_at(x)
        return terms.base

    def _natural(self) -> Floats:
        return self.natural

    def values_from_natural(self, eta: Floats) -> Values:
        self._require_seen(eta)
        return {"natural": eta}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return ~np.isnan(self.unchecked_log_partition(eta))

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return self._each(lambda member: member.log_partition, eta)

    def _moments(self) -> Floats:
        def mean(member: Normalised) -> Floats:
            return member.reference + member.weighed.mean()

        return self._each(mean, self.natural, (self.natural_size,))

    def values_from_moments(self, mu: Floats) -> Values:
        rows, codes = distinct_rows(mu)
        return {"natural": np.array([self._natural_with(row) for row in rows])[codes]}

    def _natural_with(self, moments: Floats) -> Floats:
        try:
            if not (np.abs(moments) < LARGEST_STATISTIC).all():
                raise NoMLEError("they are not finite, or too large to square")
            member = match_moments(self.form, moments)
        except NoMLEError as error:
            raise NoMLEError(f"No Custom has the moments {moments}: {error}.") from None
        self._require_same_total(member)
        return member.eta

    def _fisher(self) -> Floats:
        shape = (self.natural_size, self.natural_size)
        return self._each(lambda member: member.weighed.moments()[1], self.natural, shape)

    def _entropy(self) -> Floats:
        def mean_log_base(member: Normalised) -> float:
            mass = member.node_mass
            return float(mass[mass > 0] @ member.grid.base[mass > 0])

        return -self.exponent_at(self._moments()) - self._each(mean_log_base, self.natural)

    def _kl(self, other: Self) -> Floats:
        if not self.has_form_of(other):
            raise ValueError("kl needs the same statistic, support and log_base in both models")
        moments = self._moments()
        return self.exponent_at(moments) - other.exponent_at(moments)
