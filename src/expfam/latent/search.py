"""The fit of a mixture or an HMM: starts on a sample of the rows, and then EM on them all."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NoReturn

import numpy as np

from expfam.core.options import Options
from expfam.core.parameters import listed
from expfam.core.reading import Reader
from expfam.core.stats import Part
from expfam.data.blas import blas_for, serial_blas
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data
from expfam.data.support import REAL
from expfam.errors import DataError, NoMLEError
from expfam.families.derived.independent import Independent
from expfam.fitting.iterative import checked_start
from expfam.fitting.latent import Ascent, Expected, checked_em
from expfam.fitting.outcomes import NOTHING
from expfam.latent.emissions import Emissions, alike
from expfam.latent.hidden import Hidden, spread_names
from expfam.latent.starts import Features
from expfam.latent.updates import floors, obeys, update_set
from expfam.results.fit import Fit
from expfam.solvers.em import EM, Held, Run
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint

SAMPLE = 10_000  # rows, at least, on which the starts compete
LARGEST_SAMPLE = 2**21  # cells, to which the sample grows if it lacks something
BUDGET = 3e6  # cells times components, over all the starts


class HiddenAscent(Ascent):
    blank: Any

    def __init__(self, blank: Hidden, reader: Reader, least: np.ndarray) -> None:
        super().__init__(blank, lambda model: model.summarise_all(reader))
        self.least = least

    def maximise(self, model: Any, expected: Expected) -> tuple[Any, tuple[Held, ...]]:
        weighed = expected.statistics
        return self.updated(model, weighed.sets, weighed.totals.sums[1:])

    def updated(
        self, model: Any, summaries: list[Any], counts: np.ndarray
    ) -> tuple[Any, tuple[Held, ...]]:
        """With no `model` to fall back on, it is None where a component has no estimate."""
        parts: dict[int, Any] = {}
        blank, notes = self.blank, []
        for own, summary in zip(blank._sets, summaries, strict=True):
            current = model and [model.named_parts[j] for j in own]
            found, held = update_set(
                [blank.named_parts[j] for j in own], current, summary, blank.covariance, self.least
            )
            parts.update(zip(own, found, strict=True))
            for j, each in zip(own, held, strict=True):
                notes += [Held(f"Component {j} {note}.", collapsed) for note, collapsed in each]
        if any(part is None for part in parts.values()):
            return None, ()
        values = {}
        for name, table in blank._of_counts(counts).items():
            totals = table.sum(axis=-1, keepdims=True)
            if name in self.free:
                before = 1 / table.shape[-1] if model is None else getattr(model, name)
                values[name] = np.where(totals > 0, table / totals, before)
        return blank.with_parts([parts[j] for j in sorted(parts)]).with_values(values), tuple(notes)

    def start_from(self, block: Block, shares: np.ndarray, filled: Block) -> Any:
        """The model fitted to these shares of the rows."""
        blank = self.blank
        shares = shares * (1 if block.weights is None else block.weights)
        emissions = Emissions(blank.components, blank._sets)
        if emissions.atoms and emissions.spread:
            shares[emissions.spread] *= ~emissions.beside_atoms(block.data)
        parts = blank.components
        for j, part in enumerate(parts):
            if (part.as_sufficient() is None) and part.free_parameters():
                try:
                    parts[j] = part.fit_data(
                        block.data, Options(part.free_parameters()), sample_weight=shares[j]
                    ).model
                except NoMLEError:
                    return None
        summaries = Emissions(parts, blank._sets).summarise(filled, shares)
        return self.updated(None, summaries, blank._counts_of(shares, block))[0]

    def begun(self, start: Any) -> Any:
        """The start; or, if it lacks the model's form of covariance, one step on from it."""
        model = self.blank.with_values({name: start.parameter_values()[name] for name in self.free})
        names = spread_names(model.named_parts[0]) if model.covariance != "full" else None
        spreads = [
            [part.parameter_values()[name] for name in names or ()] for part in model.components
        ]
        if obeys(np.array(spreads), model.covariance):
            return model
        return self.maximise(model, self.expect(model))[0]

    def arranged(self, model: Any) -> Any:
        """Components that were given alike go by their means or, with none, their parameters."""
        blank, order = self.blank, np.arange(len(model.named_parts))
        if any(getattr(blank, name) is not None for name in type(blank).domains):
            return model
        for own in blank._sets if (blank.named_parts[0].stack_key() is not None) else [list(order)]:
            for same in {blank.named_parts[j]: None for j in own}:
                places = np.array([j for j in own if blank.named_parts[j] == same])
                keys = np.array([_sort_key(model.named_parts[j]) for j in places])
                order[places] = places[np.lexsort(keys.T[::-1])] if len(places) > 1 else places
        return model if (np.diff(order) > 0).all() else model._reordered(order)


def _sort_key(part: Any) -> np.ndarray:
    mean = getattr(part, "mean", None)
    values = part.parameter_values().values() if mean is None else [mean]
    return np.concatenate([np.ravel(value) for value in values])


def _summarise(part: Any, block: Block) -> Part:
    return Part(part.summarise(block))


def _completed(model: Hidden, reader: Reader, start: Any, width: Any) -> Hidden:
    """The model with the structure that only the data or the start can tell, such as states."""
    parts, done = model.components, {}
    for j, part in enumerate(parts):
        if part.row_spec.ndim and not (part.row_spec.target is not None):
            part.checked_width(width)
        if start is not None:
            values = {name: part.parameter_values()[name] for name in part.domains}
            part = start.named_parts[j].with_values(values)
        elif part.lacks_structure():
            if part not in done:
                found: Any = reader.reduce(partial(_summarise, part))
                done[part] = part.adopt(found.summary.take(0))[0]
            part = done[part]
        parts[j] = (
            part.with_columns(part.column_names or reader.names) if part.row_spec.ndim else part
        )
    columns = model.column_names or (reader.names if model.row_spec.ndim else None)
    return model.with_parts(parts)._replace(_sets=alike(parts), column_names=columns)


def _checked(model: Hidden, start: Any) -> Any:
    model.require_free()
    if edges := [name for name in model.free_parameters() if name in model.support_bounds()]:
        raise ValueError(f"EM cannot move a bound of the support: give a value for {listed(edges)}")
    if model.batch_shape:
        raise ValueError("EM fits one model: its fixed parameters cannot be arrays over groups")
    spreads = [
        f"{j}.{name}"
        for j in model.named_parts
        for name in spread_names(model.named_parts[0]) or ()
    ]
    if model.covariance != "full" and not set(spreads) <= set(model.free_parameters()):
        raise ValueError(
            f"covariance={model.covariance!r} needs the components' spreads to be free"
        )
    if start is not None:
        for ours, theirs in zip(
            model.components, checked_start(model, start).components, strict=True
        ):
            checked_start(ours, theirs)
        if model.column_names and start.column_names and model.column_names != start.column_names:
            raise ValueError(
                f"start has the columns {start.column_names}, not {model.column_names}"
            )
    return start


def _numeric_columns(model: Hidden, data: Data) -> dict[int, Data]:
    first = model.named_parts[0]
    columns = [data] if len(data.shape) == 1 else [data.column(j) for j in range(data.shape[1])]
    families = (
        first.named_parts.values() if isinstance(first, Independent) else [first] * len(columns)
    )
    pairs = enumerate(zip(columns, families, strict=False))
    return {j: column for j, (column, family) in pairs if not family.row_spec.has_labels}


def _floors(model: Hidden, features: Features, reader: Reader | None) -> np.ndarray:
    """Columns that are constant or missing in the sample are measured on all of the reader."""
    centres, deviations = features.centres, features.deviations.copy()
    unknown = [j for j in features.numeric if not deviations[j]]

    def of_block(block: Block) -> Part:
        columns = _numeric_columns(model, block.data)
        return Part(Joint([Gaps.of(Gap.SQUARE, block.holding(columns[j]), REAL) for j in unknown]))

    if reader is not None and unknown:
        part: Any = reader.reduce(of_block, quiet=True)
        for j, column in zip(unknown, part.summary.take(0).parts, strict=True):
            centres[j], deviations[j] = np.nan_to_num([column.centre, column.gap])
    return floors(centres, deviations)


def _filled(blank: Hidden, block: Block, features: Features) -> Block:
    if not blank.named_parts[0]._expects:
        return block
    rows = block.data.floats()
    return block.holding(ArrayData(np.where(np.isnan(rows), features.centres, rows)))


def _challenged(run: Run, trial: HiddenAscent, block: Block, features: Features) -> Run:
    """On a sample, a small chance cluster can outscore the parting of two that overlap. So where a
    component is small, it is tried as half of the largest, on all the rows.
    """
    model, k, n = run.model, len(run.model.named_parts), block.n_rows
    if model.row_spec.in_sequences or len(model._sets) > 1 or not run.converged:
        return run
    size = model.count_parameters(trial.free)
    small, large = model.weights.argmin(), model.weights.argmax()
    if "weights" not in trial.free or small == large or model.weights[small] * n > 5 * size / k:
        return run
    shares = np.nan_to_num(model.predict_proba(block.data).T)
    side = features.halves(shares, large)
    shares[small], shares[large] = shares[large] * side, shares[large] * ~side
    if (start := trial.start_from(block, shares, _filled(trial.blank, block, features))) is None:
        return run
    rival = Run(run.problem, run.solver, start)
    # A start from the sample trails by its noise. Beyond that, the small component is real.
    if rival.trace[0] > run.trace[-1] - 2 * size * run.expected.n / n:
        rival.advance(max(40, len(run.trace)), lambda: None)
    if rival.trace[-1] <= run.trace[-1]:
        return run
    return min(run, rival.advance(2**62, lambda: None), key=Run.rank)


def _starts(
    trial: HiddenAscent, block: Block, features: Features, solver: EM, rng: np.random.Generator
) -> list[Any]:
    filled, k = _filled(trial.blank, block, features), len(trial.blank.named_parts)
    count = solver.restarts or int(
        np.clip(BUDGET / (features.points.size * k), 6, 36 if k > 1 else 1)
    )
    with serial_blas:
        found = (
            trial.start_from(block, features.partition(k, i, rng), filled)
            for i in range(3 * count + 6)
        )
        starts = [start for start, _ in zip(filter(None, found), range(count), strict=False)]
        if k > 1 and (even := trial.start_from(block, np.full((k, block.n_rows), 1 / k), filled)):
            trial.trivial = trial.expect(even).objective + 1e-3
    return starts


def _refuse(blank: Hidden, block: Block, weights: np.ndarray) -> NoReturn:
    """Why there is no start: in a component's own words, if it has no estimate even alone."""
    emissions = Emissions(blank.components, blank._sets)
    if emissions.atoms and emissions.spread:
        weights = weights * ~emissions.beside_atoms(block.data)
    for part in blank.components:
        if part.free_parameters():
            part.fit_data(block.data, Options(part.free_parameters()), sample_weight=weights)
    raise NoMLEError("No start gave every component an estimate. Use fewer, or pass start=.")


def _at_a_limit(model: Any) -> bool:
    return any(np.any(model.domains[n].on_boundary(v)) for n, v in model.parameter_values().items())


@np.errstate(all="ignore")
def fit_hidden(
    model: Hidden, data: Any, solver: Any, start: Any, rng: Any, options: dict[str, Any]
) -> Fit:
    start, solver = _checked(model, start), checked_em(solver)
    if start is not None and start.column_names:
        model = model.with_columns(start.column_names)
    reader = model.open_rows(data, **options)
    reader.require_passes("EM")
    with blas_for(reader.width):
        return _search(model, reader, solver, start, np.random.default_rng(0 if start else rng))


def _search(model: Hidden, reader: Reader, solver: EM, start: Any, rng: np.random.Generator) -> Fit:
    size = max(SAMPLE, 200 * len(model.named_parts))
    while True:
        block, whole = reader.sample(size, rng)
        if block is None or not block.counted(np.ones(block.n_rows, bool)).any():
            raise DataError(NOTHING)
        blank = _completed(model, reader, start, block.data)
        weights = np.ones(block.n_rows) if block.weights is None else block.weights * 1.0
        features = Features(block.data, weights, list(_numeric_columns(blank, block.data)))
        least = _floors(blank, features, None if whole else reader)
        ascent = HiddenAscent(blank, reader, least)
        if start is not None:
            return ascent.fit(ascent.best([ascent.begun(start)], solver, reader.progress), solver)
        trial = HiddenAscent(blank, reader.of_sample(block), least)
        starts = _starts(trial, block, features, solver, rng)
        last = whole or 8 * size * prod(block.data.shape[1:]) > LARGEST_SAMPLE
        size *= 8
        if starts and whole:
            return trial.fit(trial.best(starts, solver, reader.progress), solver, trial.arranged)
        if starts:
            rough = EM(accelerate=solver.accelerate, tol=1e-6, max_iter=300)
            with suppress(DataError):  # the full pass says which row is at fault
                starts = [trial.best(starts, rough, reader.progress).model]
            # What the sample lacked, the other rows may have.
            begin = ascent.softened(starts[0], 1e-4)
            if last or not _at_a_limit(begin) or np.isfinite(ascent.expect(begin).objective):
                run = ascent.best([begin], solver, reader.progress)
                run = _challenged(run, trial, block, features)
                return ascent.fit(run, solver, ascent.arranged)
        elif last:
            _refuse(blank, block, weights)
