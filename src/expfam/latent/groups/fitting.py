"""`by=` for mixtures and HMMs: each group is fitted alone, and the results make a batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from expfam._types import Array, Floats, Seed
from expfam.data.axes import Axes
from expfam.data.groups import Groups
from expfam.errors import NOTHING, DataError, GroupWarning, NoMLEError, warn
from expfam.fitting.expected import Expected
from expfam.latent.groups.result import GroupedFit
from expfam.latent.groups.rows import NO_AXIS, Group, GroupRows
from expfam.latent.groups.threads import each_group, warning_once
from expfam.latent.hidden import Hidden
from expfam.latent.known import naming_note
from expfam.latent.structure import checked_hidden_start, with_structure
from expfam.results.fit import Fit

ROUGH_ROWS = 10_000  # on which a component with no sufficient statistics is made ready for a pass

H = TypeVar("H", bound=Hidden)


class Failure(NamedTuple):
    """Why a group has no fit."""

    status: str
    reason: str
    tally: Floats


def fit_by(
    fit_rows: Callable[..., Fit],
    model: Hidden,
    data: Any,
    solver: object,
    start: object,
    rng: Seed,
    /,
    by: Any = None,
    **options: Any,
) -> Fit:
    """`fit`, with the user's arguments as they came. `fit_rows` takes them all but `by`."""
    if by is None:
        if options.get("axis") is not None:
            raise ValueError(NO_AXIS)
        return fit_rows(model, data, solver, start, rng, **options)
    model.require_free()
    begin = None if start is None else checked_hidden_start(model, start)
    if begin is not None and not model.column_names:
        model = model.with_columns(begin.column_names)
    rows = GroupRows(model.spec_without_axis, data, by, **options)
    names = rows.number_labels(len(model.named_parts))
    model = _with_shared_structure(model, rows, begin)
    blanks = members_for(model, rows.groups, "The fixed parameters have")
    starts = None if begin is None else members_for(begin, rows.groups, "start= has")
    seed = np.random.default_rng(rng).integers(2**63, size=2).tolist()

    def fit_group(number: int, group: Group) -> Fit:
        # A group that failed before has nothing to begin from.
        own_start = None if starts is None or starts[number].failed_members() else starts[number]
        own_rng = np.random.default_rng([*seed, number])
        return fit_rows(blanks[number], group.data, solver, own_start, own_rng, **group.options)

    fit = _batch_fit(blanks, rows, fit_group)
    fit.notes += (naming_note(names),) if names else ()
    return fit


def score_by(model: Hidden, data: Any, by: Any, **reading: Any) -> Fit:
    """`score_fixed` of each group."""
    rows = GroupRows(model.spec_without_axis, data, by, **reading)
    members = members_for(model, rows.groups, "The model has")

    def score(number: int, group: Group) -> Fit:
        return members[number].score_fixed(group.data, **group.options)

    return _batch_fit(members, rows, score)


def map_groups(
    query: Callable[[H, Group], Array], model: H, rows: GroupRows, unfitted: Array
) -> Any:
    """query(member, group), with each row's result in its place.

    `unfitted` is the result of one row, in a group that has no fit.
    """
    members = members_for(model, rows.groups, "The model has")
    result = np.empty((rows.data.shape[0], *unfitted.shape), unfitted.dtype)

    def fill(number: int) -> None:
        member, group = members[number], rows.group(number)
        result[group.rows] = unfitted if member.failed_members() else query(member, group)

    each_group(rows, fill)
    return result if rows.axes is None else rows.axes.labelled(result)


def members_for(model: H, groups: Groups, whose: str) -> list[H]:
    """Each group's own member of a batch, or else the one model. An error starts with `whose`."""
    if not model.batch_shape:
        return [model] * len(groups)
    if model.batch_groups is not None:
        return [model.members_at(int(at)) for at in model.batch_groups.places_of(groups, whose)]
    if model.batch_shape != (len(groups),):
        raise DataError(f"{whose} shape {model.batch_shape}, but there are {len(groups)} groups")
    model = model.laid_along(Axes.of_labels(groups.labels))
    return [model.members_at(number) for number in range(len(groups))]


@np.errstate(all="ignore")
def _with_shared_structure(model: Hidden, rows: GroupRows, start: Hidden | None) -> Hidden:
    """With what only the start or the data can tell, such as states, the same for every group."""
    reader = rows.reader(keyed=False)
    sample, _ = reader.sample(ROUGH_ROWS, np.random.default_rng(0))
    if sample is None:
        raise DataError(NOTHING)
    like = None if start is None else _first_member(start)
    shaped = with_structure(_first_member(model), reader, sample, like)
    batch = shaped.with_values(model.parameter_values())
    return batch.labelled_as(model.batch_groups, model.declared_axes)


def _first_member(model: Hidden) -> Hidden:
    return model.members_at((0,) * len(model.batch_shape)) if model.batch_shape else model


def _batch_fit(
    blanks: Sequence[Hidden], rows: GroupRows, fit_group: Callable[[int, Group], Fit]
) -> GroupedFit:
    """The fits of the groups, whose fixed parameters `blanks` have. A failure spoils no other."""

    def attempt(number: int) -> Fit | Failure:
        group = rows.group(number)  # a fault in the options is the call's, and not the group's
        try:
            return fit_group(number, group)
        except (DataError, NoMLEError) as error:
            tally = rows.tally(number)
            status = "no_mle" if isinstance(error, NoMLEError) else "bad_data"
            return Failure(status if tally[0] else "no_data", str(error), tally)

    try:
        with warning_once():
            outcomes = each_group(rows, attempt)
    except KeyboardInterrupt:
        raise KeyboardInterrupt from None  # without the `model`, which is of just one group
    _report_failures(outcomes, rows)
    like = next(each.model for each in outcomes if isinstance(each, Fit))
    method = next(each.method for each in outcomes if isinstance(each, Fit))
    fits = [
        each if isinstance(each, Fit) else _failed_fit(blank, like, method, each)
        for blank, each in zip(blanks, outcomes, strict=True)
    ]
    values = [fit.model.parameter_values() for fit in fits]
    stacked = {name: np.array([own[name] for own in values]) for name in like.domains}
    batch = _with_columns_of(like, blanks[0]).with_values(stacked)
    return GroupedFit(batch.labelled_as(rows.groups, None), fits)


def _report_failures(outcomes: Sequence[Fit | Failure], rows: GroupRows) -> None:
    """Warn of the groups that have no fit. If none has one, there are no shapes for a batch."""
    failures = {j: each for j, each in enumerate(outcomes) if isinstance(each, Failure)}
    if not failures:
        return
    number, first = next(iter(failures.items()))
    detail = rows.in_group(number, first.reason)
    if len(failures) == len(outcomes):
        kind = NoMLEError if first.status == "no_mle" else DataError
        raise kind(f"No group has a fit. {detail}")
    statuses = Counter(each.status for each in failures.values())
    counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
    warn(
        f"{len(failures)} of {len(outcomes)} groups have no fit and hold NaN ({counts}); "
        f"see Fit.status. {detail}",
        GroupWarning,
    )


def _with_columns_of(fitted: Hidden, blank: Hidden) -> Hidden:
    """The fitted model may have more structure, such as a count of trials, that others lack."""
    pairs = zip(blank.components, fitted.components, strict=True)
    components = [ours.with_columns(theirs.column_names) for ours, theirs in pairs]
    return blank.with_structure(components, fitted.column_names)


def _failed_fit(blank: Hidden, like: Hidden, method: str, failure: Failure) -> Fit:
    """With NaN for each free parameter, in the shape that it has in a model that was fitted."""
    free, values = blank.free_parameters(), like.parameter_values()
    unknown = {name: np.full(np.shape(values[name]), np.nan) for name in free}
    model = _with_columns_of(like, blank).with_values(unknown)
    nothing: Expected = Expected(model, None, failure.tally, np.nan)
    notes = (failure.reason,)
    return Fit(model, nothing, free, method, 0, failure.status, has_stderr=False, notes=notes)
