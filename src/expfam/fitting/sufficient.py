"""The Sufficient engine: one pass gives statistics, and the family solves for its parameters."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np

from expfam._types import Array, Values
from expfam.core.options import METHODS, Options, Solution
from expfam.core.parameters import listed
from expfam.core.protocols import M, Summarised, Summariser, solve, solve_each_group
from expfam.core.rows import Rows
from expfam.core.stats import Layout, Part, Stats
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.data.limits import MAX_MEMORY, checked_limit
from expfam.data.partly_known import given_ends
from expfam.data.threads import check_workers
from expfam.errors import DataError, IncompleteRows, NoMLEError
from expfam.fitting.iterative import descend
from expfam.fitting.outcomes import OVERFLOW, batch_fit, opened, single_fit
from expfam.results.fit import Fit
from expfam.results.history import Replay
from expfam.summaries.base import Summary
from expfam.summaries.joint import Joint


def needs_spread(family: Summariser, method: str) -> bool:
    """Whether the method needs the variance beside the family's own statistics."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    return method == "moments" and family.as_moment_matcher() is not None


def gather(
    family: Summariser,
    rows: Rows,
    with_spread: bool = False,
    summarise: Callable[[Block], Summary] | None = None,
) -> Stats:
    """One pass: the family's summary of each group, or another's if `summarise` is given.

    Without groups, a row outside the support is a DataError.
    """
    head = rows.head if family.row_spec.ndim else None
    layout = Layout(
        family.statistic_name(),
        None if head is None else family.checked_width(head),
        None if head is None else rows.names,
        rows.shape,
        rows.keyed,
        with_spread,
        rows.max_memory,
        rows.axes,
    )
    matcher = family.as_moment_matcher() if with_spread else None
    of_block = summarise or family.summarise

    def part_of(block: Block) -> Part:
        summary = of_block(block)
        if matcher is not None:
            summary = Joint([summary, matcher.summarise_spread(block)])
        fault = family.first_fault(block) if np.count_nonzero(summary.tally[2]) else None
        return Part(summary, block.groups, fault)

    part = rows.reduce(part_of)
    if part and part.fault and part.groups is None:
        fault = part.fault
        if fault.column is None and rows.head is not None:
            fault = fault._replace(column=rows.head.name)
        error = IncompleteRows if fault.incomplete else DataError
        raise error(fault.describe(int(part.summary.n_bad[0])))
    return Stats(layout, part and part.sorted())


def summary_of_all(family: Summarised[M], rows: Rows) -> M:
    """One pass: the summary of rows that are in no groups."""
    part = gather(family, rows).part
    if part is None:
        raise DataError("There are no rows")
    summary = cast(M, part.summary.take(0))  # a Part does not know its kind of summary
    return family.adopt(summary)[1]


def closed_form_start(family: Summarised, sample: Block) -> Values:
    """Each group's estimate from exact values, with NaN where it has none."""
    family, summary = family.adopt(family.summarise(sample))
    return solve(family, summary, Options(family.free_parameters())).values


def checked_statistics(
    family: Summariser, stats: Stats, method: str = "mle", **reading: Any
) -> Stats:
    """Statistics that were taken before, if the family can be fitted from them."""
    if given := [n for n in ("sample_weight", "by", "axis") if reading.get(n) is not None]:
        raise ValueError(f"Pass {listed(given)} to stats(): statistics already include them")
    if ends := given_ends(reading):
        raise ValueError(f"{min(ends)}= needs the rows, since such rows have no statistics")
    check_workers(reading.get("workers"))
    checked_limit(reading.get("max_memory"))
    layout, spec = stats.layout, family.row_spec
    if layout.family != family.statistic_name():
        raise DataError(
            f"These are statistics of {layout.family}, not of {family.statistic_name()}"
        )
    if needs_spread(family, method) and not layout.with_spread:
        raise DataError(
            'The method of moments needs the variance: use stats(data, method="moments")'
        )
    if layout.width is not None and spec.width not in (None, layout.width):
        raise DataError(f"These statistics have {layout.width} columns, not {spec.width}")
    if layout.columns and spec.columns and layout.columns != spec.columns:
        raise DataError(f"These statistics have the columns {layout.columns}, not {spec.columns}")
    return stats


@np.errstate(all="ignore")
def fit_statistics(family: Summarised, stats: Stats, options: Options) -> Fit:
    """The fit of one group, or of a batch."""
    width = stats.layout.width
    if width is None and options.solver is None and family.row_spec.in_place:
        return _fit(family, stats, options)  # by formulas, with no matrices
    with blas_for(width):
        return _fit(family, stats, options)


@np.errstate(all="ignore")
def fit_few_values(family: Summarised, values: Array) -> Fit | None:
    """The default fit of one block of numbers, on which the engine would take longer than the work.

    None if there is anything to report, which is left to the engine.
    """
    free = family.require_free()
    if len(free) < len(family.domains) and family.batch_shape:
        return None
    summary = family.summarise(Block(ArrayData(values), None, MAX_MEMORY, int)).take(0)
    n, _, n_bad = summary.tally.tolist()
    if n_bad or not n or ((contradiction := family.contradiction(summary)) and contradiction.where):
        return None
    options = _default_options(free)
    found, steps, status, _ = family.estimate(summary, options)
    estimates, steps = {}, int(steps)
    for name in free:
        estimates[name] = found[name]
        if not family.domains[name].contains(found[name]):
            return None
    if status is not None or steps >= options.max_steps:
        return None
    history = Replay(family, summary, None, options, steps)
    return Fit(family.with_values(estimates), summary, free, "mle", steps, history=history)


_default_options = cache(Options)


def _fit(family: Summarised, stats: Stats, options: Options) -> Fit:
    family, summary, options = opened(family, stats, options)
    spread = None
    if stats.layout.with_spread:
        assert isinstance(summary, Joint)
        summary, variances = summary.parts
        spread = variances if options.method == "moments" else None
    family, summary = family.adopt(summary)
    if summary.tally.ndim == 1:
        return _fit_one(family, summary, spread, options)
    solution = solve(family, summary, options, spread)
    if options.solver is not None:
        solution = _by_solver(family, solution, summary, options)
    return batch_fit(family, solution, summary, options, stats, has_stderr=spread is None)


def _fit_one(family: Summarised, summary: Summary, spread: Summary | None, options: Options) -> Fit:
    contradiction = family.contradiction(summary)
    if contradiction and contradiction[0]:
        raise DataError(contradiction[1])
    solution = solve(family, summary, options, spread)
    for name, value in solution.values.items():
        if not family.domains[name].contains(value):
            raise _no_estimate(family, name, summary, options, by_moments=spread is not None)
    if options.solver is not None:
        solution = _by_solver(family, solution, summary, options)
    if solution.history is None:
        replay = Replay(family, summary, spread, options, int(solution.steps))
        solution = solution._replace(history=replay)
    return single_fit(family, solution, summary, options, has_stderr=spread is None)


def _no_estimate(
    family: Summarised, name: str, summary: Summary, options: Options, by_moments: bool
) -> ValueError:
    if summary.overflowed:
        return DataError(OVERFLOW)
    if summary.n <= options.ddof:
        return DataError(f"ddof={options.ddof} needs a total weight above it, not {summary.n}")
    kind = "method-of-moments" if by_moments else "maximum-likelihood"
    cause = family.why_no_mle(summary, options)
    return NoMLEError(f"{family.model_name} has no {kind} estimate of {name}: {cause}.")


def _by_solver(family: Summarised, exact: Solution, summary: Summary, options: Options) -> Solution:
    """The family's own estimate comes first: it alone can tell a limit, or that there is none."""
    values = {}
    for name, value in exact.values.items():
        domain = family.domains[name]
        inside = np.asarray(domain.contains(value))
        values[name] = np.where(inside.reshape(inside.shape + (1,) * domain.ndim), value, np.nan)
    best = family.with_values(values)
    like = {name: np.zeros(best.parameter_shape(name, value)) for name, value in values.items()}
    found = solve_each_group(best, summary, options, like, descend)
    return found._replace(values={name: found.values[name] for name in options.free})
