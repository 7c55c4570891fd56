"""The likelihood as a function: on a grid, and profiled."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from expfam._types import Values
from expfam.core.chart import Chart
from expfam.core.options import Options
from expfam.core.parameters import listed
from expfam.core.protocols import solve
from expfam.core.surfaces import local_surface, objective_of
from expfam.data.columns import as_data
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import NoMLEError
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.objective import Objective

if TYPE_CHECKING:
    from expfam.results.fit import Fit

GRID_CHUNK = 4096
STIFFNESS = 30  # of the spring that holds a profiled entry, against the likelihood's own


def require_single(fit: Fit, purpose: str) -> None:
    if fit.batch_shape:
        raise ValueError(f"{purpose} needs one fit, not a batch. Pick a group by fit[key].")


def is_local(fit: Fit) -> bool:
    return bool((fit.model.as_sufficient() is None) or fit.method == "em")


def require_maximum(fit: Fit, purpose: str) -> None:
    if fit.collapsed:
        raise ValueError(f"{purpose} cannot use a collapsed fit: its likelihood rests on a floor")
    short = np.isin(fit.status, ("max_iter", "diverged", "stalled")).any()
    if short or not fit.is_maximum or fit.loglik is None:
        raise ValueError(
            f"{purpose} needs a converged fit by maximum likelihood, with no ddof or penalty"
        )


@np.errstate(all="ignore")
def loglik_grid(fit: Fit, axes: Values) -> np.ndarray:
    require_single(fit, "loglik_grid")
    model, summary = fit.model, fit.statistics
    if is_local(fit):
        raise ValueError(f"The likelihood of {model!r} needs the data: sum logpdf(data) instead")
    shapes = {name: np.shape(value) for name, value in model.parameter_values().items()}
    scalars = [name for name, shape in shapes.items() if prod(shape) == 1]
    if not 1 <= len(axes) <= 2 or not set(axes) <= set(scalars):
        raise ValueError(f"loglik_grid takes one or two of {scalars}, not {list(axes)}")
    lines = [as_data(values).floats() for values in axes.values()]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("loglik_grid needs a list of values for each parameter")
    shape = tuple(map(len, lines))
    require_memory(8 * prod(shape), MAX_MEMORY, f"A grid of shape {shape}", "Make it coarser.")
    grid, flat = np.full(prod(shape), -np.inf), summary.as_batch()
    chunk = max(1, min(GRID_CHUNK, 2**24 // max(1, summary.nbytes)))
    for first in range(0, len(grid), chunk):
        cells = np.arange(first, min(len(grid), first + chunk))
        places = np.unravel_index(cells, shape)
        values = {
            name: line[at].reshape(-1, *shapes[name])
            for name, line, at in zip(axes, lines, places, strict=True)
        }
        inside = np.all([model.domains[name].contains(v) for name, v in values.items()], axis=0)
        if inside.any():
            members = model.with_values({name: value[inside] for name, value in values.items()})
            found = members.log_likelihood(flat.take(np.zeros(inside.sum(), np.intp)))
            grid[cells[inside]] = np.where(np.isnan(found), -np.inf, found)
    return grid.reshape(shape)


@np.errstate(all="ignore")
def profile_intervals(
    fit: Fit, level: float, names: tuple[str, ...], summarise: Callable[[Any], Any] | None
) -> dict[str, tuple[Any, Any]]:
    if unknown := [name for name in names if name not in fit.free]:
        raise ValueError(f"Only {listed(fit.free)} can be profiled, not {listed(unknown)}")
    reach, intervals = -special.ndtri((1 - level) / 2), {}
    for name in names or fit.free:
        if summarise is None and not fit.model.domains[name].ndim:
            intervals[name] = _by_refitting(fit, name, reach)
        else:
            intervals[name] = _by_springs(fit, name, reach, summarise)
    return intervals


def _crossing(distance: Callable[[float], float], reach: float, first: float) -> float:
    """The least step at which the root of the deviance is `reach`; infinite if there is none."""
    from scipy import optimize  # slow to import

    near, far = 0.0, first
    while distance(far) < reach:
        near, far = far, 2 * far
        if abs(far) > 1e15 * abs(first):
            return np.copysign(np.inf, first)
    return float(
        optimize.brentq(
            lambda s: min(distance(s), 3 * reach) - reach, near, far, xtol=1e-9 * abs(first)
        )
    )


def _by_refitting(fit: Fit, name: str, reach: float) -> tuple[float, float]:
    model, summary = fit.model, fit.statistics
    domain, estimate, unit = (
        model.domains[name],
        model.parameter_values()[name],
        model.step_unit(name),
    )
    others = tuple(other for other in fit.free if other != name)
    blank = model.with_values(dict.fromkeys(others))

    def distance(value: Any) -> float:
        if not domain.contains(value):
            return np.inf
        held = blank.with_values({name: value})
        try:
            held = held.with_values(solve(held, summary, Options(others, start=model)).values)
        except NoMLEError:
            return np.inf
        deviance = 2 * (fit.loglik - held.log_likelihood(summary))
        return float(np.sqrt(max(deviance, 0))) if np.isfinite(deviance) else np.inf

    origin = estimate
    if domain.on_boundary(estimate):
        # Measure from a point so near the limit that the likelihood cannot tell them apart.
        origin = next(
            value for value in domain.approaching(estimate) if distance(value) < reach / 2
        )
    ends = []
    for sign in (-1, 1):
        step = sign / np.sqrt(summary.n)
        step = _crossing(lambda s: distance(domain.moved(origin, s, unit)), reach, step)
        end = domain.moved(origin, step, unit)
        # Rounding may end the range before the likelihood has fallen far enough.
        if (
            np.isfinite(step)
            and distance(domain.moved(origin, step * (1 - 1e-6), unit)) < 0.9 * reach
        ):
            end = (
                end if name in model.support_bounds() else domain.moved(origin, sign * np.inf, unit)
            )
        ends.append(float(end))
    return domain.ordered(estimate, *ends)


def _by_springs(
    fit: Fit, name: str, reach: float, summarise: Callable[[Any], Any] | None
) -> tuple[Any, Any]:
    """A spring pulls one entry aside. However far it yields, the others are then at their best."""
    model, n = fit.model, float(fit.statistics.n)
    smooth = tuple(other for other in fit.free if other not in model.support_bounds())
    chart = Chart(model, smooth, fit.statistics)
    mean = (
        objective_of(chart, fit.statistics)
        if summarise is None
        else local_surface(chart, summarise)
    )
    zero, estimate = np.zeros(chart.size), model.parameter_values()[name]
    lowest = mean.evaluate(zero)[0]
    sizes, axes = np.linalg.eigh(mean.hessian(zero) * n)
    basis = axes / np.sqrt(np.maximum(sizes, 1e-12 * sizes[-1]))
    probes = 1e-3 * np.concatenate([basis.T, -basis.T, zero[None]])
    ends = np.full((2, np.size(estimate)), np.nan)

    def entry(z: np.ndarray, j: int) -> tuple[float, np.ndarray]:
        around = chart.values_at(basis @ z + probes)[name].reshape(len(probes), -1)[:, j]
        return around[-1], (around[: len(z)] - around[len(z) : -1]) / 2e-3

    for j in range(ends.shape[1]):
        centre, slope = entry(zero, j)
        error = np.linalg.norm(slope)
        if not error > 0:
            continue

        def pulled(pull: float, j: int = j, centre: float = centre, error: Any = error) -> Any:
            def evaluate(z: np.ndarray) -> tuple[float, np.ndarray]:
                (value, gradient), (at, slope) = mean.evaluate(basis @ z), entry(z, j)
                stretch = (at - centre) / error - pull
                return (
                    n * (value - lowest) + STIFFNESS * stretch**2 / 2,
                    n * gradient @ basis + STIFFNESS * stretch * slope / error,
                )

            return LBFGS(tol=1e-6, max_iter=200).run(Objective(chart.size, evaluate), zero).x

        def distance(pull: float, pulled: Any = pulled) -> float:
            return float(np.sqrt(max(2 * n * (mean.evaluate(basis @ pulled(pull))[0] - lowest), 0)))

        for side, sign in enumerate((-1, 1)):
            pull = _crossing(distance, reach, sign * 1.5 * reach)
            ends[side, j] = entry(pulled(pull), j)[0] if np.isfinite(pull) else pull
    low, high = ends.reshape(2, *np.shape(estimate))
    return low, high
