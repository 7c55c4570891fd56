"""The fit of a mixture or an HMM: starts on a sample of the rows, and then EM on them all."""

from __future__ import annotations

from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from expfam._types import Seed
from expfam.core.parameters import listed
from expfam.core.reading import Reader
from expfam.core.stats import Part
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.fitting.expected import Expected, keeping_rows
from expfam.fitting.iterative import checked_start
from expfam.fitting.latent import checked_em
from expfam.fitting.outcomes import NOTHING
from expfam.latent.ascent import HiddenAscent
from expfam.latent.covariances import spread_names
from expfam.latent.emissions import Weighed
from expfam.latent.hidden import Hidden
from expfam.latent.starts import Trial
from expfam.results.fit import Fit
from expfam.solvers.em import EM, Run

SAMPLE = 10_000  # rows, at least, on which the starts compete
LARGEST_SAMPLE = 2**21  # cells, to which the sample grows if it lacks something
GROWTH = 8  # from one sample to the next

HiddenRun = Run[Hidden, Expected[Weighed]]


@np.errstate(all="ignore")
def fit_hidden(
    model: Hidden, data: Any, solver: object, start: object, rng: Seed, **reading: Any
) -> Fit:
    """`fit`, with the user's arguments as they came. `reading` has those of `open_rows`."""
    _require_fittable(model)
    begin = None if start is None else _checked_start(model, start)
    em = checked_em(solver)
    if begin is not None and begin.column_names:
        model = model.with_columns(begin.column_names)
    reader = model.open_rows(data, **reading)
    reader.require_passes("EM")
    with blas_for(reader.width):
        if begin is not None:
            return _fit_from(model, reader, em, begin)
        return _search(model, reader, em, np.random.default_rng(rng))


def _require_fittable(model: Hidden) -> None:
    free, bounds = model.require_free(), model.support_bounds()
    if free_bounds := [name for name in free if name in bounds]:
        raise ValueError(
            f"EM cannot move a bound of the support: give a value for {listed(free_bounds)}"
        )
    if model.batch_shape:
        raise ValueError("EM fits one model: its fixed parameters cannot be arrays over groups")
    if model.covariance != "full":
        names = spread_names(model.named_parts[0])
        if not {f"{j}.{name}" for j in model.named_parts for name in names} <= set(free):
            raise ValueError(
                f"covariance={model.covariance!r} needs the components' spreads to be free"
            )


def _checked_start(model: Hidden, given: object) -> Hidden:
    start = checked_start(model, given)
    for ours, theirs in zip(model.components, start.components, strict=True):
        checked_start(ours, theirs)
    if model.column_names and start.column_names and model.column_names != start.column_names:
        raise ValueError(f"start has the columns {start.column_names}, not {model.column_names}")
    return start


def _first_sample_size(model: Hidden) -> int:
    return max(SAMPLE, 200 * len(model.named_parts))


def _sampled(
    model: Hidden, reader: Reader, size: int, rng: np.random.Generator, start: Hidden | None = None
) -> tuple[Trial, bool]:
    """A sample of about this many rows, and whether that is all of them."""
    block, is_all_rows = reader.sample(size, rng)
    if block is None or not block.counted(np.ones(block.n_rows, bool)).any():
        raise DataError(NOTHING)
    blank = _with_structure(model, reader, block, start)
    return Trial(blank, reader, block, is_all_rows), is_all_rows


def _with_structure(model: Hidden, reader: Reader, sample: Block, start: Hidden | None) -> Hidden:
    """The model with the structure that only the data or the start can tell, such as states."""
    components = []
    adopted: dict[BaseFamily, BaseFamily] = {}  # so that equal components share one pass
    for j, component in enumerate(model.components):
        spec = component.row_spec
        if spec.ndim and spec.target is None:
            component.checked_width(sample.data)
        if start is not None:
            component = start.named_parts[j].with_values(component.parameter_values())
        elif component.lacks_structure():
            if component not in adopted:
                adopted[component] = _adopting(component, reader, sample)
            component = adopted[component]
        if spec.ndim:
            component = component.with_columns(component.column_names or reader.names)
        components.append(component)
    columns = model.column_names or (reader.names if model.row_spec.ndim else None)
    return model.with_structure(components, columns)


def _adopting(component: BaseFamily, reader: Reader, sample: Block) -> BaseFamily:
    """The component with the structure that all the rows show."""
    ready = component
    if component.as_sufficient() is None:
        ready = component.roughly_fitted(sample)
    part = reader.reduce(lambda block: Part(ready.summarise(block)))
    assert part is not None
    return component.adopt(part.summary.take(0))[0]


def _fit_from(model: Hidden, reader: Reader, solver: EM, start: Hidden) -> Fit:
    """EM from the user's start. The sample gives only the floors, so its seed is fixed."""
    rng = np.random.default_rng(0)
    trial, is_all_rows = _sampled(model, reader, _first_sample_size(model), rng, start)
    ascent = HiddenAscent(trial.blank, reader, trial.floors)
    run = ascent.best([ascent.from_users_start(start)], solver, reader.progress)
    fit = ascent.fit(run, solver)
    return keeping_rows(fit, trial.block) if is_all_rows else fit


def _search(model: Hidden, reader: Reader, solver: EM, rng: np.random.Generator) -> Fit:
    """Let starts compete on a sample, which grows until it gives one that suits all the rows."""
    size = _first_sample_size(model)
    while True:
        trial, is_all_rows = _sampled(model, reader, size, rng)
        starts = trial.starts(solver.restarts, rng)
        size *= GROWTH
        is_last = is_all_rows or size * prod(trial.block.data.shape[1:]) > LARGEST_SAMPLE
        if not starts:
            if is_last:
                trial.refuse()
            continue
        if is_all_rows:
            run = trial.ascent.best(starts, solver, reader.progress)
            return keeping_rows(trial.ascent.fit(run, solver, trial.arranged), trial.block)
        ascent = HiddenAscent(trial.blank, reader, trial.floors)
        # What the sample lacked, the other rows may have.
        start = ascent.softened(_winner(trial, starts, solver, reader.progress), 1e-4)
        if is_last or not _is_at_a_limit(start) or np.isfinite(ascent.expect(start).objective):
            run = _challenged(ascent.best([start], solver, reader.progress), trial)
            return ascent.fit(run, solver, trial.arranged)


def _winner(trial: Trial, starts: list[Hidden], solver: EM, progress: bool | None) -> Hidden:
    """The best model on the sample, which need only be roughly converged."""
    rough = EM(accelerate=solver.accelerate, tol=1e-6, max_iter=300)
    with suppress(DataError):  # the pass over all the rows says which one is at fault
        return trial.ascent.best(starts, rough, progress).model
    return starts[0]


def _is_at_a_limit(model: Hidden) -> bool:
    values = model.parameter_values().items()
    return any(np.any(model.domains[name].on_boundary(value)) for name, value in values)


def _challenged(run: HiddenRun, trial: Trial) -> HiddenRun:
    """The better of a mixture's run, and one with its small component moved to split the largest.

    On a sample, a small chance cluster can outscore the parting of two that overlap. All the rows
    can tell which is real.
    """
    model, free, n_sampled = run.model, trial.ascent.free, trial.block.n_rows
    if "weights" not in free or len(model.component_sets) > 1 or not run.converged:
        return run
    weights, n_parameters = model.parameter_values()["weights"], model.count_parameters(free)
    small, large = int(weights.argmin()), int(weights.argmax())
    if small == large or weights[small] * n_sampled > 5 * n_parameters / len(weights):
        return run
    shares = trial.responsibilities(model, weights)
    side = trial.features.halves(shares, large)
    shares[small], shares[large] = shares[large] * side, shares[large] * ~side
    if (start := trial.start_from(shares)) is None:
        return run
    rival = Run(run.problem, run.solver, start)
    # A start from the sample trails by its noise. Beyond that, the small component is real.
    noise = 2 * n_parameters * run.expected.n / n_sampled
    if rival.trace[0] > run.trace[-1] - noise:
        rival.advance(max(40, len(run.trace)), lambda: None)
    if rival.trace[-1] <= run.trace[-1]:
        return run
    return min(run, rival.advance(run.solver.max_iter, lambda: None), key=Run.rank)
