"""From the user's data and options to a method, and the problem for it to solve."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from expfam.core.reading import Reader
from expfam.core.stats import Stats
from expfam.data.limits import checked_limit
from expfam.errors import NOTHING, DataError
from expfam.fitting.sufficient import checked_statistics, gather
from expfam.graphs.undirected.learning.methods import METHODS, Method, Observed
from expfam.graphs.undirected.learning.problem import Learnable, Problem

AFFORDABLE = 2.0**22  # table entries in each step of an exact fit that "auto" chooses
PATH_COST = 1000  # of a path of penalties, in fits


class Fitting(NamedTuple):
    """A fit that is ready to run."""

    method: Method
    problem: Problem
    selects_graph: bool  # by the extended BIC


def prepare(
    model: Learnable,
    data: Any,
    method_name: str,
    l1: float | str,
    l2: float,
    reading: Mapping[str, Any],
) -> Fitting:
    """Check the options, and take the data's statistics. `reading` is for `open_rows`."""
    names = ("auto", *METHODS)
    if method_name not in names:
        raise ValueError(f"method must be one of {names}, not {method_name!r}")
    selects_graph = isinstance(l1, str) and l1 == "ebic"
    if not ((selects_graph or _is_penalty(l1)) and _is_penalty(l2)):
        raise ValueError(f'l1 and l2 must be numbers from 0, or l1 "ebic"; not {l1!r} and {l2!r}')
    max_memory = checked_limit(reading.get("max_memory"))
    if isinstance(data, Stats):
        reader, stats = None, checked_statistics(model, data, **reading)
    else:
        reader = model.open_rows(data, **reading)
        _require_enough_passes(model, reader, method_name)
        stats = gather(model, reader)
    if stats.part is None or not stats.n:
        raise DataError(NOTHING)
    model, summary = model.adopt(stats.part.summary.take(0))
    has_gaps = bool(summary.n_missing)
    if method_name == "auto":
        budget = AFFORDABLE / PATH_COST if selects_graph else AFFORDABLE
        is_exact = has_gaps or reader is None or model.exact_cost() <= budget
        method_name = "exact" if is_exact else "pseudolikelihood"
    if has_gaps and not METHODS[method_name].takes_gaps:
        raise DataError(
            f'{int(summary.n_missing)} cells are missing, which only method="exact" sums out. '
            "Use that, or drop their rows."
        )
    observed = Observed(reader, model.variables, has_gaps, max_memory, reading.get("progress"))
    method = METHODS[method_name](observed)
    # Until the path sets the penalty, all that matters is that there is one.
    first_l1 = 1.0 if selects_graph else float(l1)
    problem = model.fitting_problem(summary, first_l1, float(l2), method.rows_with_gaps)
    return Fitting(method, problem, selects_graph)


def _is_penalty(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < np.inf


def _require_enough_passes(model: Learnable, reader: Reader, method_name: str) -> None:
    """Refuse a stream before it is used up, where it is known that one pass will not do."""
    if reader.repeatable:
        return
    if method_name == "auto":
        needs_rows = model.variables.known and model.exact_cost() > AFFORDABLE
    else:
        needs_rows = METHODS[method_name].needs_rows
    if needs_rows:
        reader.require_passes("This fit")
