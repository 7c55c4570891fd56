"""A target of numbers, under any family."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from expfam._types import Array, Bools, Floats, Values
from expfam.core.chances import Chances
from expfam.core.domains import Positive, Real
from expfam.core.linking import Linking, RowLaw
from expfam.core.protocols import Ordered
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.data.partly_known import Ends
from expfam.data.support import LARGEST, SMALLEST, Support
from expfam.families.discrete.trials import WithTrials
from expfam.fitting.smooth.as_component import rough_values
from expfam.regression.design.layout import Predictor, constant_value
from expfam.regression.design.rows import Targets
from expfam.regression.links import IDENTITY, LOG
from expfam.regression.responses.base import SLOPES, VALUE, Law, Response, Sample, information_line
from expfam.regression.responses.differences import CHANGE, Differences
from expfam.regression.responses.laws import CANONICAL, law_of

FAR_GUESS = 3.0  # the predictor from which to start a parameter whose guess is a limit
NEAR_EDGE = 1e-3  # of the predictor's typical size, within which differences are taken further in


class FamilyResponse(Response):
    """`family` has no values but those that no predictor gives. `limits` are of all its members."""

    def __init__(
        self,
        family: Ordered,
        linking: Linking,
        predictors: Sequence[Predictor],
        limits: Support,
        is_partly_known: bool,
    ) -> None:
        self.family, self.linking, self.limits = family, linking, limits
        self.predictors, self.n_predictors = predictors, len(predictors)
        self.link, self.is_partly_known = predictors[0].link, is_partly_known
        self._form = None if isinstance(family, WithTrials) else family.as_form()
        self._law = law_of(linking, self._form, [each.link for each in predictors], is_partly_known)
        self.is_differenced = self._law is None
        self._range = self.link.range_in(predictors[0].domain)
        if linking.law in CANONICAL and not is_partly_known:
            assert linking.law is not None
            self.has_deviance = self.has_variance_function = True
            self.dispersion = linking.dispersion
            # The slopes in the mean do not cancel those in a dispersion that follows columns.
            is_plain = all(each.is_constant for each in predictors[1:])
            self.is_canonical = is_plain and CANONICAL[linking.law] == self.link.name

    def law(self, is_expected: bool = False) -> Law | None:
        if self._law is None or not is_expected:
            return self._law
        return *self._law[:3], True, self._law[4]

    def advice(self) -> str:
        return self.family.advice_without_maximum()

    # The distribution

    def values_at(self, eta: Floats) -> Values:
        """The parameters that the predictors give."""
        values = {}
        for name, predictor, own in zip(self.linking.domains, self.predictors, eta, strict=True):
            if not predictor.is_constant:
                values[name] = predictor.link.inverse(own)
                continue
            # One number is quicker, and is all that some formulas can take.
            is_shared = own.size > 0 and own.flat[0] == own.flat[-1] and own.min() == own.max()
            values[name] = constant_value(predictor, own.flat[0] if is_shared else own)
        return values

    def member(self, values: Values, trials: Array | None) -> Ordered:
        """The family with those, unchecked."""
        family = self.family
        if isinstance(family, WithTrials) and trials is not None:
            family = family.with_trials(trials)
        return family.with_values(self.linking.to_family(values))

    def _log_likelihood(self, targets: Targets, chances: Chances | None, eta: Floats) -> Floats:
        values = self.values_at(eta)
        is_member = np.ones(eta.shape[1], bool)
        for name, domain in self.linking.domains.items():
            is_member &= domain.contains(values[name])
        if not is_member.any():
            return np.full(len(is_member), -np.inf)
        if not is_member.all():  # a formula need not take what is out of range
            values = self.values_at(np.where(is_member, eta, eta[:, is_member.argmax(), None]))
        member = self.member(values, targets.trials)
        if chances is None:
            return np.where(is_member, member.logpdf_rows(ArrayData(targets.low)), -np.inf)
        try:
            return np.where(is_member, chances.under(member), -np.inf)
        except ValueError:
            # Tails that are integrated refuse a member so extreme that its total is not 1.
            return np.full(len(is_member), -np.inf)

    def _chances(self, targets: Targets) -> Chances | None:
        if targets.high is None:
            return None
        return Chances(Ends(targets.low, targets.high, targets.entry))

    def log_densities(self, targets: Targets, eta: Floats) -> Floats:
        if self._law is not None:
            return super().log_densities(targets, eta)
        return self._log_likelihood(targets, self._chances(targets), eta)

    def table(
        self, targets: Targets, eta: Floats, moving: Bools, is_expected: bool = False
    ) -> Floats:
        if self._law is not None:
            return super().table(targets, eta, moving, is_expected)
        log_likelihood = partial(self._log_likelihood, targets, self._chances(targets))
        steps = np.full(self.n_predictors, CHANGE)
        longest: list[Floats | float] = [
            np.inf if predictor.link.has_units else CHANGE for predictor in self.predictors
        ]
        typical = np.abs(eta[0]).mean() or 1.0
        if self.link.has_units:
            steps[0] *= typical
        low, high = sorted(self._range)
        if low == -np.inf and high == np.inf:
            return Differences(log_likelihood, eta).table(moving, steps, longest)
        # No step can cross an edge, so a row that is at one is differenced a little way in.
        slack = np.minimum(eta[0] - low, high - eta[0])
        longest[0] = CHANGE * np.maximum(slack, NEAR_EDGE * typical)
        inside = eta.copy()
        inside[0] = np.clip(eta[0], low + 3 * longest[0], high - 3 * longest[0])
        table = Differences(log_likelihood, inside).table(moving, steps, longest)
        table[VALUE] = log_likelihood(eta)
        for k in range(self.n_predictors):
            information = table[information_line(self.n_predictors, k, 0)]
            table[SLOPES + k] -= information * (eta[0] - inside[0])
        return table

    # Starts

    @cached_property
    def _acts_on(self) -> str | None:
        """What the first predictor shifts: "values", "logs", or neither."""
        domain, limits, name = self.predictors[0].domain, self.limits, self.linking.linked
        if limits.whole or limits.high < LARGEST or self.family.row_spec.period:
            return None
        if limits.low == -LARGEST:
            is_location = isinstance(domain, Real) and self.link is IDENTITY
            return "values" if is_location else None
        if self.family.row_spec.atoms or limits.low not in (0, SMALLEST):
            return None
        is_scale = isinstance(domain, Positive) and self.link is LOG and name in ("mean", "scale")
        has_log_location = self._form is not None and self._form.in_logs and self.link is IDENTITY
        is_log_location = has_log_location and isinstance(domain, Real)
        return "logs" if is_scale or is_log_location else None

    def linearised(self, values: Floats) -> Floats | None:
        if self._acts_on != "logs":
            return values if self._acts_on else None
        is_positive = values > 0
        return np.log(np.where(is_positive, values, values[is_positive].min(initial=1)))

    def from_residuals(self, residuals: Floats) -> Floats:
        return np.exp(residuals) if self._acts_on == "logs" else residuals

    def guess(self, sample: Sample) -> Floats:
        values: Values = {}
        is_counted = isinstance(self.family, WithTrials) or self.linking.law == RowLaw.POISSON_ROWS
        if not is_counted:
            rows = ArrayData(sample.values)
            block = Block.of_groups(rows, sample.weights, sample.n_groups, sample.groups)
            values = self.linking.from_family(
                self.family.set_values() | rough_values(self.family, block)
            )
        if is_counted or self.linking.law == RowLaw.NEGATIVE_BINOMIAL_ROWS:
            # Half a row more on each side keeps a mean of counts from the ends of its range.
            tried = sample.sums(1.0 if sample.trials is None else sample.trials)
            half = 0.5 * np.minimum(sample.sums(1.0) / 10, 1)
            values[self.linking.linked] = (sample.sums(sample.values) + half) / (tried + 2 * half)
        eta = np.zeros((sample.n_groups, self.n_predictors))
        for k, name in enumerate(self.linking.domains):
            link, value = self.predictors[k].link, values.get(name, np.nan)
            eta[:, k] = link.forward(np.asarray(value))
            if k == 0:  # a mean below 0 has no logarithm
                eta[:, 0] = np.where(np.isnan(eta[:, 0]), link.forward(np.abs(value)), eta[:, 0])
        inside = self.link.forward(np.array(0.5))
        eta[:, 0] = np.where(np.isnan(eta[:, 0]), inside, eta[:, 0])
        return np.nan_to_num(eta, nan=0, posinf=FAR_GUESS, neginf=-FAR_GUESS)

    def safer(self, intercepts: Floats) -> Floats:
        """A scale doubles, as does a mean that could fall below 0. A real shape is halved."""
        safer = intercepts.copy()
        for k, (name, domain) in enumerate(self.linking.domains.items()):
            if self.predictors[k].link.has_units and isinstance(domain, Positive):
                safer[:, k] *= 2
            elif name == "scale":
                safer[:, k] += np.log(2)
            elif k and isinstance(domain, Real):
                safer[:, k] /= 2
        return safer

    # The ends of the range

    @cached_property
    def _orientation(self) -> int:
        """1 if the target grows with the linked parameter, -1 if it shrinks, and 0 if unknown."""
        if self.linking.linked in ("mean", "location", "scale") or self.linking.law is not None:
            return 1
        if self._acts_on is not None:
            return 1
        if not self.limits.whole:
            return 0
        # By the mass of the least count, at two values in the parameter's range.
        eta = np.zeros((self.n_predictors, 2))
        eta[0] = self.link.forward(np.array([0.3, 0.6]))
        least = np.full(2, self.limits.low)
        targets = Targets(least, None, None, None, least)
        before, after = self._log_likelihood(targets, None, eta)
        return int(np.nan_to_num(np.sign(before - after)))

    def _extremes(self, targets: Targets) -> tuple[Bools, Bools]:
        """The rows that are ever likelier as the linked parameter falls, and as it rises."""
        limits, spec = self.limits, self.family.row_spec
        low, high = targets.low, targets.low if targets.high is None else targets.high
        top = limits.high if targets.trials is None else targets.trials
        at_bottom = (high == limits.low) & spec.has_mass_at(high)
        at_top = (low == top) & spec.has_mass_at(low)
        if targets.high is not None:
            is_open = low < limits.low if limits.whole else low <= limits.low
            at_bottom |= is_open & (low < high)
            at_top |= (high >= top) & (low < high)
        if not self._orientation:
            at_bottom[:] = at_top[:] = False
        return (at_bottom, at_top) if self._orientation > 0 else (at_top, at_bottom)

    @property
    def has_edges(self) -> bool:
        is_bounded = bool(np.isfinite(self._range).any())
        return is_bounded and (self._may_have_extremes or bool(self._harmless_edges))

    @cached_property
    def _harmless_edges(self) -> list[float]:
        """Those at which every row stays possible, as under an InverseGaussian of infinite mean."""
        edges, y = [], np.full(2, np.clip(0.5, self.limits.low, self.limits.high))
        for end, other in (self._range, self._range[::-1]):
            if np.isfinite(end) and not self.limits.whole:
                eta = np.zeros((self.n_predictors, 2))
                eta[0] = end + np.sign(other - end) * np.array([1e-10, 1e-14])
                near, nearer = self.log_densities(Targets(y, None, None, None, y), eta)
                edges += [end] * bool(abs(near - nearer) < 1e-7)
        return edges

    @property
    def _may_have_extremes(self) -> bool:
        return self.limits.whole or bool(self.family.row_spec.atoms) or self.is_partly_known

    def edges(self, targets: Targets) -> tuple[Floats, Floats] | None:
        if not self.has_edges:
            return None
        low, high = np.full(len(targets.low), -np.inf), np.full(len(targets.low), np.inf)
        for rows, end, other in zip(
            self._extremes(targets), self._range, self._range[::-1], strict=True
        ):
            (low if end < other else high)[rows | (end in self._harmless_edges)] = end
        return low, high

    def harmless_moves(self, targets: Targets) -> Iterator[Floats]:
        if not self._may_have_extremes:
            return
        may_run = {
            -np.inf: np.zeros(len(targets.low), bool),
            np.inf: np.zeros(len(targets.low), bool),
        }
        may_run.update(zip(self._range, self._extremes(targets), strict=True))
        for sign in (1, -1):
            # A row that may not run down must not move down, and so too for up.
            moves = np.zeros((self.n_predictors, len(targets.low)))
            moves[0] = sign * ~may_run[-sign * np.inf]
            yield moves
