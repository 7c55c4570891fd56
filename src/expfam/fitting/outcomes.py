"""From a solution to a Fit: says how each group fared, and warns of those that fell short."""

from __future__ import annotations

from collections import Counter
from typing import TypeVar

import numpy as np

from expfam._types import Bools, Shape, Strings, Values
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.parameters import listed
from expfam.core.protocols import Summarised
from expfam.core.stats import Stats
from expfam.data.axes import Axes
from expfam.errors import NOTHING, DataError, GroupWarning, warn
from expfam.results.fit import Fit
from expfam.solvers.base import complain
from expfam.summaries.base import Summary

OVERFLOW = "The data or weights are too large or too small for float64 to sum. Change their units."
MOST_NAMED = 4  # parameters in a message

M = TypeVar("M", bound=Model)


def opened(family: M, stats: Stats, options: Options) -> tuple[M, Summary, Options]:
    """The family, the summary and the start, each in the shape of the batch."""
    layout, part = stats.layout, stats.part
    if part is None:
        raise DataError("There are no rows to fit")
    summary = part.summary if layout.keyed else part.summary.take(stats.batch_index())
    if layout.columns:
        family = family.with_columns(layout.columns)
    if len(options.free) < len(family.domains):
        family = _for_each_group(family, stats, np.shape(summary.n))
    if options.start is not None:
        start = _for_each_group(options.start, stats, np.shape(summary.n))
        options = options._replace(start=start)
    if part.groups is None and not 0 < float(summary.n) < np.inf:
        raise DataError(OVERFLOW if summary.n else NOTHING)
    return family, summary, options


def _for_each_group(family: M, stats: Stats, batch: Shape) -> M:
    """Give each group its own value of the fixed parameters."""
    groups = stats.part.groups if stats.part and stats.layout.keyed else None
    if family.batch_groups is not None and groups is not None:
        return family.members_at(family.batch_groups.places_of(groups, "The fixed parameters have"))
    if not (batch or family.batch_shape):
        return family
    if stats.layout.axes is not None:
        family = family.laid_along(stats.layout.axes)
    elif groups is not None and family.declared_axes is not None:
        family = family.laid_along(Axes.of_labels(groups.labels))
    try:
        return family.broadcast_to(batch)
    except ValueError:
        raise DataError(
            f"The fixed parameters have shape {family.batch_shape}, but the fit has shape "
            f"{batch}. Pass by= or axis= to fit a batch."
        ) from None


def single_fit(
    family: Model,
    solution: Solution,
    summary: Summary,
    options: Options,
    has_stderr: bool = True,
    notes: tuple[str, ...] = (),
) -> Fit:
    """The fit of one group, whose solution is known to be within the domains."""
    steps, status = int(solution.steps), solution.status
    if status is None and steps >= options.max_steps:
        status = "max_iter"
    if status is not None:
        complain(str(status), options.solver or "The solver")
    return Fit(
        family.with_values(solution.values),
        summary,
        options.free,
        options.method,
        steps,
        status,
        has_stderr=has_stderr,
        history=solution.history,
        notes=options.notes + notes,
        is_maximum=has_stderr and not options.ddof,
    )


def batch_fit(
    family: Summarised,
    solution: Solution,
    summary: Summary,
    options: Options,
    stats: Stats,
    has_stderr: bool = True,
) -> Fit:
    """The fits of many groups. One that fails holds NaN, and spoils no other."""
    assert stats.part is not None
    batch = np.shape(summary.n)
    steps = np.full(batch, solution.steps, np.int32)
    status = np.full(batch, "converged", "U9")
    if solution.status is None:
        status[steps >= options.max_steps] = "max_iter"
    else:
        status[...] = solution.status
    idle = family.idle_parameters(summary)
    idle = {name: where for name, where in idle.items() if name in solution.values and where.any()}
    failed = _mark_failures(status, family, solution, summary, idle)
    values, kept = _estimates(family, solution, status, failed, idle)
    if failed.any():
        counts = ", ".join(f"{n} {what}" for what, n in Counter(status[failed].tolist()).items())
        fault = stats.part.fault
        detail = f" {fault.describe(int(summary.n_bad.sum()))}" if fault else ""
        if kept.any():
            names = _phrase([name for name in family.separate_parameters() if name in values])
            detail = f" {kept.sum()} of them keep their estimates of {names}.{detail}"
        warn(
            f"{failed.sum()} of {failed.size} groups have no fit and hold NaN ({counts}); "
            f"see Fit.status.{detail}",
            GroupWarning,
        )
    for outcome, count in Counter(status[(status != "converged") & ~failed].tolist()).items():
        complain(outcome, options.solver or "the solver", count)
    groups = stats.part.groups if stats.layout.keyed else None
    notes = options.notes
    if idle:
        notes += (
            f"Wherever a component has no weight, its parameters hold NaN: {_phrase([*idle])}.",
        )
    return Fit(
        family.with_values(values).labelled_as(groups, stats.layout.axes),
        summary,
        options.free,
        options.method,
        steps,
        status,
        has_stderr=has_stderr,
        notes=notes,
        is_maximum=has_stderr and not options.ddof,
    )


def _phrase(names: list[str]) -> str:
    others = [f"{len(names) - MOST_NAMED} more"] if len(names) > MOST_NAMED else []
    return listed([*names[:MOST_NAMED], *others])


def _estimates(
    family: Summarised, solution: Solution, status: Strings, failed: Bools, idle: dict[str, Bools]
) -> tuple[Values, Bools]:
    """The values, with NaN for those that mean nothing; and the failed groups that keep some."""
    values: Values = {}
    kept, separate = np.zeros(failed.shape, bool), set(family.separate_parameters())
    for name, value in solution.values.items():
        domain, lost = family.domains[name], failed
        if name in separate:
            lost = failed & ((status == "bad_data") | ~np.asarray(domain.contains(value)))
            kept |= failed & ~lost
        if name in idle:
            lost = lost | idle[name]
        values[name] = np.where(lost.reshape(lost.shape + (1,) * domain.ndim), np.nan, value)
    return values, kept


def _mark_failures(
    status: Strings,
    family: Summarised,
    solution: Solution,
    summary: Summary,
    idle: dict[str, Bools],
) -> Bools:
    """Write the cause into `status` for each group that has no fit, and say which those are."""
    found = np.ones(status.shape, bool)
    for name, value in solution.values.items():
        found &= family.domains[name].contains(value) | idle.get(name, False)
    bad, empty = summary.n_bad > 0, family.lacks_data(summary)
    if contradiction := family.contradiction(summary):
        bad |= contradiction[0] & (summary.n > 0)
    if not found.all():
        bad |= ~found & (summary.overflowed | ((status == "bad_data") & ~empty))
    status[~found] = "no_mle"
    status[empty] = "no_data"
    status[bad] = "bad_data"
    failed: Bools = bad | empty | ~found
    return failed
