"""From statistics to a Fit: solve, then say how each group fared."""

from __future__ import annotations

import warnings
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam.core.fit import Fit
from expfam.core.stats import Stats
from expfam.errors import ConvergenceWarning, DataError, GroupWarning, NoMLEError
from expfam.solvers.roots import MAX_STEPS, Roots

if TYPE_CHECKING:
    from expfam.core.family import Family

METHODS = ("mle", "moments")
_OVERFLOW = "The data or weights are too large or too small for float64 to sum. Change their units."
_CALLER = 5  # the stack level of whoever called fit()


class Request(Roots):
    """What a fit asks of a family, and the solver that the family may use for it."""

    def __init__(
        self, free: tuple[str, ...], method: str, ddof: float, workers: int | None,
        max_steps: int = MAX_STEPS,
    ) -> None:  # fmt: skip
        self.free, self.method, self.ddof = free, method, ddof
        self.workers, self.max_steps = workers, max_steps

    def inflation(self, n: Any) -> Any:
        """What `ddof` multiplies a variance by."""
        return np.where(n > self.ddof, n / (n - self.ddof), np.nan) if self.ddof else 1.0

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"Variances are divided by n - {self.ddof}, not by n.",) if self.ddof else ()

    def of_part(self, part: Family, summary: Any, spread: Any) -> dict[str, Any]:
        """The estimates of one part of a composite, whose steps count towards this request."""
        own = Request(part._free(), self.method, self.ddof, self.workers, self.max_steps)
        values = _estimate(part, summary, spread, own)
        if own.steps is not None:
            self.record(own.steps)
        return values


def _estimate(family: Family, summary: Any, spread: Any, request: Request) -> dict[str, Any]:
    if not request.free:
        return {}
    if spread is None:
        values = family._estimate(summary, request)
    else:
        values = family._match_moments(summary, spread, request)
    return {name: values[name] for name in request.free}


@np.errstate(all="ignore")
def fit_statistics(family: Family, stats: Stats, request: Request) -> Fit:
    layout, part = stats._layout, stats._part
    if part is None:
        raise DataError("There are no rows to fit")
    summary: Any = part.summary if layout.keyed else part.summary.take(stats._batch_index())
    spread = None
    if layout.with_spread:
        summary, spread = summary.parts
        spread = spread if request.method == "moments" else None
    if layout.columns:
        family = family._replace(_columns=layout.columns)
    if len(request.free) < len(family._domains):
        family = _spread_fixed(family, stats, np.shape(summary.n))
    if part.groups is None:
        return _fit_one(family, summary, spread, request)
    return _fit_batch(family, summary, spread, request, stats)


def _spread_fixed(family: Family, stats: Stats, batch: tuple[int, ...]) -> Family:
    """Give each group its own value of the fixed parameters."""
    groups = stats._part.groups if stats._part and stats._layout.keyed else None
    if family._groups is not None and groups is not None:
        return family._index(family._groups.places_of(groups, "The fixed parameters have"))
    if not (batch or family._batch_shape):
        return family
    try:
        return family._broadcast(batch)
    except ValueError:
        raise DataError(
            f"The fixed parameters have shape {family._batch_shape}, but the fit has shape "
            f"{batch}. Pass by= or axis= to fit a batch."
        ) from None


def _fit_one(family: Family, summary: Any, spread: Any, request: Request) -> Fit:
    n = summary.n
    if not 0 < n < np.inf:
        raise DataError(
            _OVERFLOW if n else "There is nothing to fit: every row is missing or has no weight"
        )
    family, summary = family._adopt(summary)
    contradiction = family._contradiction(summary)
    if contradiction and contradiction[0]:
        raise DataError(contradiction[1])
    values = _estimate(family, summary, spread, request)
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
    steps = 0 if request.steps is None else int(request.steps)
    status = None
    if steps >= request.max_steps:
        status = "max_iter"
        warnings.warn(f"Newton's method stopped after {steps} steps", ConvergenceWarning, _CALLER)
    return Fit(
        family._with(values), summary, request.free, request.method, steps, status,
        has_stderr=spread is None, trace=partial(_trace, family, summary, spread, request, steps),
        notes=request.notes,
    )  # fmt: skip


@np.errstate(all="ignore")
def _trace(family: Family, summary: Any, spread: Any, request: Request, steps: int) -> np.ndarray:
    """The solve is repeated with each cap on its steps, so that a fit need not record them."""
    capped = (
        Request(request.free, request.method, request.ddof, 1, cap) for cap in range(steps + 1)
    )
    models = (family._with(_estimate(family, summary, spread, each)) for each in capped)
    return np.array([model._loglik(summary) for model in models])


def _fit_batch(family: Family, summary: Any, spread: Any, request: Request, stats: Stats) -> Fit:
    assert stats._part is not None
    family, summary = family._adopt(summary)
    batch = np.shape(summary.n)
    values = _estimate(family, summary, spread, request)
    found = np.ones(batch, bool)
    for name, value in values.items():
        found &= family._domains[name].contains(value)
    steps = np.zeros(batch, np.int32) if request.steps is None else request.steps
    bad = summary.n_bad > 0
    if contradiction := family._contradiction(summary):
        bad |= contradiction[0] & (summary.n > 0)
    if not found.all():
        bad |= ~found & summary.overflowed
    outcomes = {
        "bad_data": bad,
        "no_data": family._lacks_data(summary),
        "no_mle": ~found,
        "max_iter": steps >= request.max_steps,
    }
    failed = bad | outcomes["no_data"] | ~found
    status = np.full(batch, "converged", "U9")
    for outcome, where in reversed(outcomes.items()):
        status[where] = outcome
    for name, value in values.items():
        ndim = family._domains[name].ndim
        values[name] = np.where(failed.reshape(batch + (1,) * ndim), np.nan, value)
    if failed.any():
        counts = ", ".join(f"{n} {what}" for what, n in Counter(status[failed].tolist()).items())
        fault = stats._part.fault
        detail = f" {fault.describe(int(summary.n_bad.sum()))}" if fault else ""
        warnings.warn(
            f"{failed.sum()} of {failed.size} groups have no fit and hold NaN ({counts}); "
            f"see Fit.status.{detail}",
            GroupWarning,
            _CALLER,
        )
    if capped := np.count_nonzero(outcomes["max_iter"] & ~failed):
        warnings.warn(f"{capped} groups stopped at the iteration cap", ConvergenceWarning, _CALLER)
    groups = stats._part.groups if stats._layout.keyed else None
    model = family._with(values)._replace(_groups=groups)
    return Fit(
        model, summary, request.free, request.method, steps, status, has_stderr=spread is None,
        notes=request.notes,
    )  # fmt: skip
