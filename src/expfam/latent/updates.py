"""The M-step of the components: their own fits, with tied covariances and floors on the spread."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Values
from expfam.core.components import Floored, HasFloor, Product, TakesPseudocount, leaves_of
from expfam.core.composite import names_in_part, prefixed
from expfam.core.options import Options
from expfam.core.parameters import listed
from expfam.core.protocols import Smooth, solve
from expfam.errors import DataError, NoMLEError
from expfam.families.base import BaseFamily
from expfam.fitting.smooth.local import all_coordinates
from expfam.latent.emissions import stacked
from expfam.latent.floors import Floors
from expfam.solvers.em import Held
from expfam.summaries.base import Summary
from expfam.summaries.derivatives import Derivatives
from expfam.summaries.joint import Joint

NORMAL_ENTROPY = 0.5 * np.log(2 * np.pi * np.e)  # at a standard deviation of 1
# Times the floor, at which a density on rows that are all equal has collapsed. A user's formula
# may lose all its digits, and so stop shrinking, long before the floor itself.
EARLY_COLLAPSE = 1e6
UNCLAIMED_GAIN = 1.0  # nats that a further step promises, though EM could take none


class Estimate(NamedTuple):
    """One component's M-step."""

    component: BaseFamily | None  # None where it has no estimate
    notes: list[Held]  # each goes on from the component's name


class Constraints(NamedTuple):
    """What an M-step keeps to, or adds."""

    floors: Floors
    covariance: str = "full"
    pseudocount: float = 0


def update_set(
    blanks: Sequence[BaseFamily],
    current: Sequence[BaseFamily],
    summary: Summary,
    constraints: Constraints,
) -> tuple[list[BaseFamily], list[list[Held]]]:
    """The next components of one set, and what was held back in each.

    A component with no estimate keeps its `current` parameters.
    """
    estimates = estimate_set(blanks, current, summary, constraints)
    following = [
        before if found is None else found
        for before, (found, _) in zip(current, estimates, strict=True)
    ]
    return following, [estimate.notes for estimate in estimates]


def estimate_set(
    blanks: Sequence[BaseFamily],
    current: Sequence[BaseFamily] | None,
    summary: Summary,
    constraints: Constraints,
) -> list[Estimate]:
    """The M-step of components that stack. `blanks` are they with only their fixed parameters.

    `summary` has a group for each.
    """
    blank = stacked(blanks)
    if not (free := blank.free_parameters()):
        return [Estimate(each, []) for each in blanks]
    floors = constraints.floors
    is_unbounded = "density" in blank.row_spec.measure  # a mass is at most 1
    summary.tally[2] = 0  # rows outside one component's support are left to the others
    try:
        summary = blank.adopt(summary)[1]
        found = _maximisers(blanks, current, summary)
        if constraints.pseudocount:
            found |= _smoothed(blank, summary, constraints.pseudocount)
        unconstrained = {name: found[name] for name in free}
        values, at_floor = _floored(
            blank, unconstrained, _counts_by_column(blank, summary), constraints
        )
    except (NoMLEError, DataError):
        return [Estimate(None, [Held("has no estimate", is_unbounded)]) for _ in blanks]
    usable = (summary.n > 0) & ~_collapsed(blank.with_values(values), summary, floors.least)
    for name, value in values.items():
        usable &= blank.domains[name].contains(value)

    def estimate_of(j: int) -> Estimate:
        if not (own_free := blanks[j].free_parameters()):
            return Estimate(blanks[j], [])
        if usable[j]:
            notes = floors.notes(blanks[j], at_floor[j]) if at_floor[j].any() else []
            return Estimate(blanks[j].with_values({n: values[n][j] for n in own_free}), notes)
        if not summary.n[j] > 0:
            return Estimate(None, [Held("has no rows")])
        if is_unbounded:
            windfall = None if current is None else _windfall(current[j], summary.take(j), floors)
            return Estimate(None, [Held("has collapsed, and is held", True, windfall=windfall)])
        return Estimate(None, [Held("has no estimate")])

    return [estimate_of(j) for j in range(len(blanks))]


def _windfall(component: BaseFamily, summary: Summary, floors: Floors) -> float | None:
    """How much higher its density is on its rows than that of a Normal as wide as the data."""
    height = component.log_likelihood(summary) / summary.n
    widths = floors.deviations[floors.deviations > 0]
    windfall = float(height + (NORMAL_ENTROPY + np.log(widths)).sum())
    return max(windfall, 0) if np.isfinite(windfall) else None


def why_unsettled(
    last: BaseFamily, step: BaseFamily, summary: Summary, free: tuple[str, ...]
) -> Held | None:
    """Why Newton's steps on a component have ended, if that is not at a maximum.

    `step` is one more M-step on from `last`, which made the summary.
    """
    was_held = step is last  # and so has its note already
    if was_held or last.as_sufficient() is not None:
        return None
    if names := last.level_parameters(summary, free):
        return Held(f"tends to a limit of its family: the likelihood is level in {listed(names)}")
    summary = last.adopt(summary)[1]
    gain = step.log_likelihood(summary) - last.log_likelihood(summary)
    if gain > UNCLAIMED_GAIN or _is_pinned(last, summary, free):
        note = "stopped short of a maximum, where its density is not smooth in its parameters"
        return Held(note, stalled=True)
    return None


def _is_pinned(component: BaseFamily, summary: Summary, free: tuple[str, ...]) -> bool:
    """Whether the edge of its support stops a free parameter, which other rows might lie beyond."""
    if isinstance(component, Product):
        assert isinstance(summary, Joint)
        columns = zip(component.named_parts.items(), summary.parts, strict=True)
        return any(
            _is_pinned(part, own, names_in_part(key, part, free)) for (key, part), own in columns
        )
    if not (isinstance(component, Smooth) and isinstance(summary, Derivatives) and summary.n > 0):
        return False
    coordinates = all_coordinates(component)
    could_move = np.isin(coordinates.owners, free) & ~coordinates.at_limit(summary.at)
    return bool(
        (could_move & (np.diag(summary.outer) == 0) & (np.diag(summary.hessian) == 0)).any()
    )


def _maximisers(
    blanks: Sequence[BaseFamily], current: Sequence[BaseFamily] | None, summary: Summary
) -> Values:
    """Every parameter of a stack, whose members may each fix different ones."""
    free = blanks[0].free_parameters()
    if all(blank.free_parameters() == free for blank in blanks):
        stack = stacked(blanks)
        options = Options(free, start=None if current is None else stacked(current))
        return stack.parameter_values() | solve(stack, summary, options).values
    each = [
        _maximisers([blank], None if current is None else [current[j]], summary.take(np.array([j])))
        for j, blank in enumerate(blanks)
    ]
    return {name: np.concatenate([own[name] for own in each]) for name in each[0]}


def _smoothed(stack: BaseFamily, summary: Summary, pseudocount: float) -> Values:
    """The estimates that the pseudocount changes."""
    if not isinstance(stack, Product):
        return stack.smoothed(summary, pseudocount) if isinstance(stack, TakesPseudocount) else {}
    assert isinstance(summary, Joint)
    values: Values = {}
    for (key, column), own in zip(stack.named_parts.items(), summary.parts, strict=True):
        values |= prefixed(key, _smoothed(column, own, pseudocount))
    return values


def log_prior(blank: BaseFamily, component: BaseFamily) -> float:
    """What a pseudocount of 1 adds to the objective, for a component's free parameters."""
    pairs = zip(leaves_of(blank), leaves_of(component), strict=True)
    return sum(
        leaf.log_prior()
        for own, leaf in pairs
        if isinstance(leaf, TakesPseudocount) and own.free_parameters()
    )


def _counts_by_column(stack: BaseFamily, summary: Summary) -> list[Floats]:
    """For each of its `leaves_of`, the weight of each member's rows."""
    if isinstance(stack, Product):
        assert isinstance(summary, Joint)
        return [own.n for own in summary.parts]
    return [summary.n]


def _floored(
    blank: BaseFamily, values: Values, counts: Sequence[Floats], constraints: Constraints
) -> Floored:
    """The estimates of a stack within the model's constraints, and where each floor binds."""
    floors = constraints.floors
    if isinstance(blank, HasFloor):
        return blank.floored(values, counts[0], constraints.covariance, floors.normal)
    at_floor = np.zeros((len(counts[0]), len(floors.normal)), np.int8)
    if not isinstance(blank, Product):
        return Floored(values, at_floor)
    values = dict(values)
    for j, (key, column) in enumerate(blank.named_parts.items()):
        own = {name: values[f"{key}.{name}"] for name in column.free_parameters()}
        if isinstance(column, HasFloor):
            found = column.floored(own, counts[j], constraints.covariance, floors.normal[j : j + 1])
            values |= prefixed(key, found.values)
            at_floor[:, j] = found.at_floor[:, 0]
    return Floored(values, at_floor)


def within_floors(blank: BaseFamily, component: BaseFamily, floors: Floors) -> BaseFamily:
    """The component with any free spread that is below its floor raised to it."""
    own = component.parameter_values()
    values = {name: np.asarray(own[name])[None] for name in blank.free_parameters()}
    counts = [np.ones(1)] * len(leaves_of(blank))
    values, at_floor = _floored(blank, values, counts, Constraints(floors))
    if not at_floor.any():
        return component
    return component.with_values({name: value[0] for name, value in values.items()})


def _collapsed(stack: BaseFamily, summary: Summary, least: Floats) -> Bools:
    """Which densities of a family with no floor of its own have shrunk past the floor."""
    collapsed = np.zeros(len(summary.n), bool)
    if isinstance(stack, Product):
        assert isinstance(summary, Joint)
        for j, column in enumerate(stack.named_parts.values()):
            collapsed |= _collapsed(column, summary.parts[j], least[j : j + 1])
        return collapsed
    if isinstance(stack, HasFloor) or "density" not in stack.row_spec.measure:
        return collapsed
    if stack.as_sufficient() is None:
        collapsed |= _is_too_high(stack, summary, least)
    elif stack.stack_key() is not None:
        too_narrow = np.asarray(stack.var) < least**2
        collapsed |= too_narrow.all(axis=-1) if stack.row_spec.ndim else too_narrow
    return collapsed


def _is_too_high(stack: BaseFamily, summary: Summary, least: Floats) -> Bools:
    """Which densities are higher on their rows than a Normal at the floor would be.

    This needs no variance, which would take an integral, and may be infinite under any peak.
    """
    highest = -NORMAL_ENTROPY - np.log(least).sum()
    if isinstance(summary, Derivatives):
        # Where they were taken, since a long step on from there is only a guess.
        height = summary.value / summary.n
        highest = highest - np.where(summary.has_one_value, np.log(EARLY_COLLAPSE), 0)
    else:
        height = stack.mean_log_likelihood(summary)
    too_high: Bools = height > highest
    return too_high
