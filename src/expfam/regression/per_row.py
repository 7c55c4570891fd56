"""What a regression says of each row: its target's distribution, its mean, and its residual."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._types import Array, Bools, Floats
from expfam.core.protocols import Ordered
from expfam.data.columns import ArrayData, Data
from expfam.errors import DataError
from expfam.families.base import WithMoments
from expfam.regression.design.rows import Reading
from expfam.regression.model import RegressionModel
from expfam.regression.responses.base import DEVIANCE, PEARSON
from expfam.regression.responses.softmax import log_probabilities
from expfam.regression.specification import Specification

RESIDUALS = ("deviance", "pearson", "response", "quantile")


class Inputs(NamedTuple):
    """What the columns give some rows."""

    eta: Floats  # with a first axis over the predictors, and NaN in a row that lacks a column
    trials: Array | None

    @classmethod
    def of(cls, model: RegressionModel, reading: Reading) -> Inputs:
        """A label that is no level is a DataError."""
        eta, trials = model.predictors_of(reading), reading.trials()
        reading.require_levels()
        if (missing := reading.missing()) is not None:
            eta = np.where(missing, np.nan, eta)
        return cls(eta, None if model.row_spec.trials is None else trials)

    @classmethod
    def in_rows(cls, model: RegressionModel, data: Data) -> Inputs:
        """The same, where nothing else is read."""
        return cls.of(model, Reading(model.row_spec, data))

    def as_table(self) -> Floats:
        """With a last axis over the predictors, and then any trials."""
        lines = [*self.eta, *([] if self.trials is None else [self.trials + 0 * self.eta[0]])]
        return np.stack(lines, axis=-1)

    @classmethod
    def from_table(cls, specification: Specification, table: Floats) -> Inputs:
        """From `as_table`."""
        lines = np.moveaxis(table, -1, 0)
        has_trials = specification.row_spec.trials is not None
        return cls(lines[:-1], lines[-1]) if has_trials else cls(lines, None)

    def take(self, cells: Bools) -> Inputs:
        """Some rows, along one axis."""
        trials = None if self.trials is None else np.broadcast_to(self.trials, cells.shape)[cells]
        return Inputs(self.eta[:, cells], trials)


def table_of_inputs(model: RegressionModel, data: Data) -> Floats:
    """One array, as `map_rows` needs."""
    return Inputs.in_rows(model, data).as_table()


def in_range(specification: Specification, inputs: Inputs) -> Bools:
    """The rows that have a distribution."""
    inside: Bools = ~np.asarray(np.isnan(inputs.eta).any(axis=0))
    if specification.states is not None:
        return inside & np.isfinite(inputs.eta).all(axis=0)
    values = specification.family_response(False).values_at(inputs.eta)
    for name, domain in specification.linking.domains.items():
        inside = inside & domain.contains(values[name])
    if inputs.trials is not None:
        inside = (
            inside & (inputs.trials >= 0) & (inputs.trials < 2.0**63) & (inputs.trials % 1 == 0)
        )
    return inside


def member_of(specification: Specification, inputs: Inputs) -> Ordered:
    """The target's distribution in each row, unchecked."""
    if specification.states is not None:
        probs = np.moveaxis(np.exp(log_probabilities(inputs.eta)), 0, -1)
        return specification.family.with_values({"probs": probs})
    response = specification.family_response(False)
    return response.member(response.values_at(inputs.eta), inputs.trials)


def checked_member(specification: Specification, inputs: Inputs) -> Ordered:
    """The same; a DataError if a row has none."""
    with np.errstate(all="ignore"):
        if not (inside := in_range(specification, inputs)).all():
            row = np.argmin(inside)
            if np.isnan(inputs.eta[0].flat[row]):
                raise DataError(
                    f"Row {row} has a missing column, so no distribution. Drop such rows."
                )
            raise DataError(
                f"In row {row} the {specification.link} link gives a value out of range"
            )
        return member_of(specification, inputs)


def means_of(specification: Specification, inputs: Inputs) -> Floats:
    """For labels, the probability of each state along a last axis."""
    if specification.states is not None:
        if (np.count_nonzero(inputs.eta == np.inf, axis=0) > 1).any():
            raise DataError(
                "A row's columns are so large that the odds of several states are infinite. "
                "Rescale them, or make such values NaN."
            )
        # A state whose odds alone are infinite is certain.
        eta = np.minimum(inputs.eta, np.finfo(float).max)
        return np.moveaxis(np.exp(log_probabilities(eta)), 0, -1)
    if specification.linking.law is not None:  # the linked parameter is the mean, for one trial
        trials = specification.row_spec.fixed_trials if inputs.trials is None else inputs.trials
        return trials * specification.first_link.inverse(inputs.eta[0])
    means = np.full(inputs.eta.shape[1:], np.nan)
    if (inside := in_range(specification, inputs)).any():
        member = member_of(specification, inputs.take(inside))
        assert isinstance(member, WithMoments)
        means[inside] = member.mean
    return means


def residuals_of(kind: str, model: RegressionModel, data: Data) -> Floats:
    """Those of a kind. For "quantile", the tails at each end of the row, along a last axis."""
    specification, reading = model.specification, Reading(model.row_spec, data)
    inputs, targets = Inputs.of(model, reading), reading.targets()
    reading.require_levels()
    usable = in_range(specification, inputs)
    for left_out in (reading.missing(), reading.bad()):
        usable = usable if left_out is None else usable & ~left_out
    rows = np.broadcast_to(np.arange(reading.n_rows), usable.shape)[usable]
    inputs, targets = inputs.take(usable), targets.take(rows)
    response, y = specification.response(False), targets.low
    if kind == "quantile":
        found = tails_at(member_of(specification, inputs), y, targets.high, targets.entry)
    elif specification.states is not None:
        if kind == "deviance":
            found = np.sqrt(-2 * response.log_densities(targets, inputs.eta))
        else:
            probs = means_of(specification, inputs)
            found = (y[:, None] == np.arange(probs.shape[1])) - probs
            found /= np.sqrt(probs * (1 - probs)) if kind == "pearson" else 1
    else:
        found = y - means_of(specification, inputs)
        if kind != "response" and response.has_variance_function:
            table = response.table(targets, inputs.eta, np.zeros(len(inputs.eta), bool))
            squares = 2 * table[DEVIANCE] if kind == "deviance" else table[PEARSON]
            dispersion = response.dispersion
            scale = 1 if dispersion is None else np.exp(dispersion.power * inputs.eta[1])
            found = np.sign(found) * np.sqrt(scale * np.maximum(squares, 0))
        elif kind == "pearson" and len(found):
            member = member_of(specification, inputs)
            assert isinstance(member, WithMoments)
            found /= np.sqrt(member.var)
    residuals = np.full(usable.shape + found.shape[1:], np.nan)
    residuals[usable] = found
    return residuals


def tails_at(member: Ordered, low: Floats, high: Floats | None, entry: Floats | None) -> Floats:
    """The cdf at each end of what is known of a row, and then the sf, given that it was seen."""
    high = low if high is None else high
    if not len(low):
        return np.zeros((0, 4))
    is_mass = (low == high) & member.row_spec.has_mass_at(low)
    ends = [np.where(is_mass, np.nextafter(low, -np.inf), low), high]
    below, above = (
        [member.tail_rows(ArrayData(x), upper) for x in ends] for upper in (False, True)
    )
    if entry is not None:
        unseen, seen = (member.tail_rows(ArrayData(entry), upper) for upper in (False, True))
        below, above = [(each - unseen) / seen for each in below], [each / seen for each in above]
    return np.stack([*below, *above], axis=-1)


def quantile_residuals(tails: Floats, rng: np.random.Generator) -> Floats:
    """Dunn and Smyth's: the Normal quantile of a uniform draw between the two ends."""
    share = rng.random(tails.shape[:-1])
    below, above = (tails[..., j] + share * (tails[..., j + 1] - tails[..., j]) for j in (0, 2))
    residuals: Floats = np.where(below < above, special.ndtri(below), -special.ndtri(above))
    return residuals
