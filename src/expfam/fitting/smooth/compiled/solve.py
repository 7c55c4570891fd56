"""From the verdicts of the ascents to a solution, or to the reason why there is none."""

from __future__ import annotations

import numpy as np

from expfam.core.forms import Form
from expfam.core.options import Options, Solution
from expfam.core.protocols import CONSTANT, Smooth
from expfam.core.rows import Rows
from expfam.errors import DataError, NoMLEError
from expfam.fitting.smooth.compiled.climbs import Climbs
from expfam.fitting.smooth.compiled.derivatives import Route, as_derivatives
from expfam.fitting.smooth.compiled.runs import AT_PEAK, NO_START, STUCK
from expfam.fitting.smooth.survey import Solved, Survey

# By verdict. A group that never began has no usable rows, which `batch_fit` will say more exactly.
STATUSES = np.array(["bad_data", "converged", "no_mle", "stalled", "bad_data"], "U9")


def solve_compiled(family: Smooth, form: Form, rows: Rows, options: Options) -> Solved:
    """In a batch, a group with no estimate holds NaN. A single fit raises the reason."""
    survey = Survey(family, rows, options, with_moments=False)
    climbs, free = Climbs(survey, form, rows), options.free
    ascents = climbs.ascents
    verdicts, points, steps = ascents["verdict"], ascents["end"], ascents["end_steps"]
    estimates = form.values_at(points, free)
    is_found = (verdicts == AT_PEAK) | (verdicts == STUCK)
    for name, value in estimates.items():
        is_found &= family.domains[name].contains(value)
    if not (survey.is_batch or is_found[0]):
        end = survey.family.with_values({name: value[0] for name, value in estimates.items()})
        raise _refusal(end, survey, verdicts[0], rows)
    if not is_found.all():
        estimates = {name: np.where(is_found, value, np.nan) for name, value in estimates.items()}

    sums = ascents["at_end"]
    sums["slope"] = 0
    sums["bend"][verdicts != AT_PEAK] = 0  # so that there are no errors
    values = survey.flat_family().parameter_values() | estimates
    flat = as_derivatives(form, values, points, sums, survey.tally.reshape(3, -1))
    flat.outer = -flat.hessian
    summary, batch = flat.take(survey.stats.batch_index()), survey.batch
    if survey.is_batch:
        estimates = {name: value.reshape(batch) for name, value in estimates.items()}
        solution = Solution(estimates, steps.reshape(batch), STATUSES[verdicts].reshape(batch))
    else:
        assert climbs.route is not None
        estimates = {name: value[0] for name, value in estimates.items()}
        history = Route(form, free, climbs.route)
        solution = Solution(estimates, int(steps[0]), str(STATUSES[verdicts[0]]), history)
    return Solved(survey.family, solution, summary, survey.stats)


def _refusal(end: Smooth, survey: Survey, verdict: int, rows: Rows) -> ValueError:
    name = end.model_name
    if verdict == NO_START:
        return DataError(
            f"The values from {survey.least[0]} to {survey.greatest[0]} are impossible, or too "
            f"unlikely for float64, under every {survey.family!r} that was tried. Free the "
            "parameters that are held, or pass another start=."
        )
    if survey.least[0] == survey.greatest[0] and not (rows.is_partly_known or end.limits.whole):
        return NoMLEError(f"{name} has no maximum-likelihood estimate: {CONSTANT}.")
    return NoMLEError(
        f"{name} has no maximum-likelihood estimate: the likelihood is level or still rising at "
        f"{end!r}. {end.advice_without_maximum()}"
    )
