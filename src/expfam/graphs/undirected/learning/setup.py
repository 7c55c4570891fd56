"""From the user's data and options to a method, and the problem for it to solve."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from expfam.core.penalties import ebic_gamma, is_penalty
from expfam.core.reading import Reader
from expfam.core.stats import Stats
from expfam.data.limits import checked_limit
from expfam.errors import NOTHING, DataError
from expfam.fitting.sufficient import checked_statistics, gather
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.learning.methods import METHODS, ExactLikelihood, Method, Observed
from expfam.graphs.undirected.learning.problem import Learnable, Problem
from expfam.graphs.undirected.learning.selection import GAMMA
from expfam.graphs.undirected.learning.with_gaps import PseudolikelihoodWithGaps

AFFORDABLE = 2.0**22  # table entries in each step of an exact fit that "auto" chooses
PATH_COST = 1000  # of a path of penalties, in fits
METHODS_WITH_GAPS: dict[str, type[Method]] = {
    kind.name: kind for kind in (ExactLikelihood, PseudolikelihoodWithGaps)
}


class Fitting(NamedTuple):
    """A fit that is ready to run."""

    method: Method
    problem: Problem
    gamma: float | None  # of the extended BIC, where that is to choose the graph


def prepare(
    model: Learnable,
    data: Any,
    method_name: str,
    l1: float | str,
    l2: float,
    reading: Mapping[str, Any],
    gamma: float | None = None,
) -> Fitting:
    """Check the options, and take the data's statistics. `reading` is for `open_rows`."""
    names = ("auto", *METHODS)
    if method_name not in names:
        raise ValueError(f"method must be one of {names}, not {method_name!r}")
    gamma = ebic_gamma(l1, gamma, GAMMA)
    selects_graph = gamma is not None
    if not is_penalty(l2):
        raise ValueError(f"l2 must be a number from 0, not {l2!r}")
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
    observed = Observed(reader, model.variables, has_gaps, max_memory, reading.get("progress"))
    if method_name == "auto":
        budget = AFFORDABLE / PATH_COST if selects_graph else AFFORDABLE
        is_exact = reader is None or model.exact_cost() <= budget
        if has_gaps and reader is not None and not is_exact:
            is_exact = not CodedRows(reader, model.variables).times_seen().all()
        method_name = "exact" if is_exact else "pseudolikelihood"
    if has_gaps and method_name not in METHODS_WITH_GAPS:
        raise DataError(
            f'{int(summary.n_missing)} cells are missing, which only method="exact" and '
            '"pseudolikelihood" take. Use one of those, or drop their rows.'
        )
    method = (METHODS_WITH_GAPS if has_gaps else METHODS)[method_name](observed)
    # Until the path sets the penalty, all that matters is that there is one.
    first_l1 = 1.0 if selects_graph else float(l1)
    problem = model.fitting_problem(summary, first_l1, float(l2), method.rows_with_gaps)
    return Fitting(method, problem, gamma)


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
