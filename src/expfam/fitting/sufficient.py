"""From statistics to a Fit: solve, then say how each group fared."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam.core.request import Request
from expfam.core.stats import Stats
from expfam.data.axes import Axes
from expfam.data.blas import blas_for
from expfam.errors import DataError, GroupWarning, NoMLEError, warn
from expfam.fitting.iterative import descend
from expfam.results.fit import Fit
from expfam.results.history import Replay
from expfam.solvers.base import complain

if TYPE_CHECKING:
    from expfam.families.base import Family

NOTHING = "There is nothing to fit: every row is missing or has no weight"
_OVERFLOW = "The data or weights are too large or too small for float64 to sum. Change their units."


def opened(family: Family, stats: Stats, request: Request) -> tuple[Any, Any]:
    """The family and the summary in the shape of the batch, as the request's start is put too."""
    layout, part = stats._layout, stats._part
    if part is None:
        raise DataError("There are no rows to fit")
    summary = part.summary if layout.keyed else part.summary.take(stats._batch_index())
    if layout.columns:
        family = family._replace(_columns=layout.columns)
    if len(request.free) < len(family._domains):
        family = _spread_fixed(family, stats, np.shape(summary.n))
    if request.start is not None:
        request.start = _spread_fixed(request.start, stats, np.shape(summary.n))
    if part.groups is None and not 0 < float(summary.n) < np.inf:
        raise DataError(_OVERFLOW if summary.n else NOTHING)
    return family, summary


@np.errstate(all="ignore")
def fit_statistics(family: Family, stats: Stats, request: Request) -> Fit:
    width = stats._layout.width
    if width is None and request.solver is None and family._stacks:
        return _fit_opened(family, stats, request)  # by formulas, with no matrices
    with blas_for(width):
        return _fit_opened(family, stats, request)


def _fit_opened(family: Family, stats: Stats, request: Request) -> Fit:
    family, summary = opened(family, stats, request)
    spread = None
    if stats._layout.with_spread:
        summary, spread = summary.parts
        spread = spread if request.method == "moments" else None
    family, summary = family._adopt(summary)
    if summary.tally.ndim == 1:
        return _fit_one(family, summary, spread, request)
    values = request.estimate(family, summary, spread)
    if request.solver is not None:
        values = _by_solver(family, values, summary, request)
    return batch_fit(family, values, summary, request, stats, spread is None)


def _by_solver(family: Family, exact: Any, summary: Any, request: Request) -> Any:
    """The family's own estimate comes first: it alone can tell a limit, or that there is none."""
    request.steps = request.status = None
    for name, value in exact.items():
        inside = np.asarray(family._domains[name].contains(value))
        exact[name] = np.where(inside[..., *[None] * family._domains[name].ndim], value, np.nan)
    best = family._with(exact)
    blank = {name: np.zeros(best._event_shape(name, value)) for name, value in exact.items()}
    values = request.group_by_group(best, summary, blank, descend)
    return {name: values[name] for name in request.free}


def _spread_fixed(family: Any, stats: Stats, batch: tuple[int, ...]) -> Any:
    """Give each group its own value of the fixed parameters."""
    groups = stats._part.groups if stats._part and stats._layout.keyed else None
    if family._groups is not None and groups is not None:
        return family._index(family._groups.places_of(groups, "The fixed parameters have"))
    if not (batch or family._batch_shape):
        return family
    if stats._layout.axes is not None:
        family = family._laid_along(stats._layout.axes)
    elif groups is not None and family._axes is not None:
        family = family._laid_along(Axes.of_labels(groups.labels))
    try:
        return family._broadcast(batch)
    except ValueError:
        raise DataError(
            f"The fixed parameters have shape {family._batch_shape}, but the fit has shape "
            f"{batch}. Pass by= or axis= to fit a batch."
        ) from None


def _fit_one(family: Family, summary: Any, spread: Any, request: Request) -> Fit:
    n = summary.n
    contradiction = family._contradiction(summary)
    if contradiction and contradiction[0]:
        raise DataError(contradiction[1])
    values = request.estimate(family, summary, spread)
    for name, value in values.items():
        if not family._domains[name].contains(value):
            if summary.overflowed:
                raise DataError(_OVERFLOW)
            if n <= request.ddof:
                raise DataError(f"ddof={request.ddof} needs a total weight above it, not {n}")
            what = "maximum-likelihood" if spread is None else "method-of-moments"
            raise NoMLEError(
                f"{type(family).__name__} has no {what} estimate of {name}: "
                f"{family._why_no_mle(summary, request)}."
            )
    if request.solver is not None:
        values = _by_solver(family, values, summary, request)
    if request.history is None:
        again = partial(_capped, family, summary, spread, request.free, request.ddof, request.start)
        request.history = Replay(again, int(request.steps or 0), summary, request.free)
    return single_fit(family._with(values), summary, request, spread is None)


def _capped(
    family: Family, summary: Any, spread: Any, free: tuple[str, ...], ddof: float, start: Any,
    cap: int,
) -> Family:  # fmt: skip
    request = Request(free, ddof=ddof, max_steps=cap, start=start)
    return family._with(request.estimate(family, summary, spread))


def single_fit(model: Any, summary: Any, request: Request, has_stderr: bool = True) -> Fit:
    steps, status = int(request.steps or 0), request.status
    if status is None and steps >= request.max_steps:
        status = "max_iter"
    if status is not None:
        complain(str(status), request.solver or "The solver")
    return Fit(
        model, summary, request.free, request.method, steps, status, has_stderr=has_stderr,
        history=request.history, notes=request.notes, is_maximum=has_stderr and not request.ddof,
    )  # fmt: skip


def batch_fit(
    family: Family, values: Any, summary: Any, request: Request, stats: Stats,
    has_stderr: bool = True,
) -> Fit:  # fmt: skip
    assert stats._part is not None
    batch = np.shape(summary.n)
    found = np.ones(batch, bool)
    for name, value in values.items():
        found &= family._domains[name].contains(value)
    steps = np.zeros(batch, np.int32) if request.steps is None else request.steps
    bad = summary.n_bad > 0
    if contradiction := family._contradiction(summary):
        bad |= contradiction[0] & (summary.n > 0)
    if not found.all():
        bad |= ~found & summary.overflowed
    outcomes = {"bad_data": bad, "no_data": family._lacks_data(summary), "no_mle": ~found}
    failed = bad | outcomes["no_data"] | ~found
    status = np.full(batch, "converged", "U9")
    if request.status is None:
        status[steps >= request.max_steps] = "max_iter"
    else:
        status[...] = request.status
    for outcome, where in reversed(outcomes.items()):
        status[where] = outcome
    for name, value in values.items():
        ndim = family._domains[name].ndim
        values[name] = np.where(failed.reshape(batch + (1,) * ndim), np.nan, value)
    if failed.any():
        counts = ", ".join(f"{n} {what}" for what, n in Counter(status[failed].tolist()).items())
        fault = stats._part.fault
        detail = f" {fault.describe(int(summary.n_bad.sum()))}" if fault else ""
        warn(
            f"{failed.sum()} of {failed.size} groups have no fit and hold NaN ({counts}); "
            f"see Fit.status.{detail}",
            GroupWarning,
        )
    for outcome, count in Counter(status[(status != "converged") & ~failed].tolist()).items():
        complain(outcome, request.solver or "the solver", count)
    groups = stats._part.groups if stats._layout.keyed else None
    model = family._with(values)._labelled_as(groups, stats._layout.axes)
    return Fit(
        model, summary, request.free, request.method, steps, status, has_stderr=has_stderr,
        notes=request.notes, is_maximum=has_stderr and not request.ddof,
    )  # fmt: skip
