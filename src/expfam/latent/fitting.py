"""The fit of a mixture or an HMM: starts on a sample of the rows, and then EM on them all."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from expfam.core.estimation import NOTHING
from expfam.core.expectation import Ascent, Expected, checked_em
from expfam.core.fit import Fit
from expfam.core.iterative import checked_start
from expfam.core.model import listed
from expfam.core.reading import Reader
from expfam.core.request import Request
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.data.threads import serial_blas
from expfam.errors import DataError, NoMLEError
from expfam.families.independent import Independent
from expfam.latent.emissions import Emissions, alike
from expfam.latent.hidden import Hidden, spread_names
from expfam.latent.starts import Features
from expfam.latent.updates import floors, update_set
from expfam.solvers.em import EM, Run

SAMPLE = 10_000  # rows, at least, on which the starts compete
BUDGET = 3e6  # cells times components, over all the starts


class HiddenAscent(Ascent):
    blank: Any

    def __init__(self, blank: Hidden, reader: Reader, least: np.ndarray) -> None:
        super().__init__(blank, lambda model: model._summary_at(reader))
        self.least = least

    def maximise(self, model: Any, expected: Expected) -> tuple[Any, tuple[str, ...]]:
        weighed = expected.statistics
        return self.updated(model, weighed.sets, weighed.totals.sums[1:])

    def updated(
        self, model: Any, summaries: list[Any], counts: np.ndarray
    ) -> tuple[Any, tuple[str, ...]]:
        """With no `model` to fall back on, it is None where a component has no estimate."""
        parts: dict[int, Any] = {}
        blank, notes = self.blank, []
        for own, summary in zip(blank._sets, summaries, strict=True):
            current = model and [model._parts[j] for j in own]
            found, held = update_set(
                [blank._parts[j] for j in own], current, summary, blank.covariance, self.least
            )
            parts.update(zip(own, found, strict=True))
            notes += [
                f"Component {j} {note}." for j, each in zip(own, held, strict=True) for note in each
            ]
        if any(part is None for part in parts.values()):
            return None, ()
        values = {}
        for name, table in blank._of_counts(counts).items():
            totals = table.sum(axis=-1, keepdims=True)
            if name in self.free:
                before = 1 / table.shape[-1] if model is None else getattr(model, name)
                values[name] = np.where(totals > 0, table / totals, before)
        return blank._with_parts([parts[j] for j in sorted(parts)])._with(values), tuple(notes)

    def impossibility(self, run: Run) -> str:
        return str(run.expected.fault or super().impossibility(run))

    def start_from(self, block: Block, shares: np.ndarray, filled: Block) -> Any:
        """The model fitted to these shares of the rows."""
        blank = self.blank
        shares = shares * (1 if block.weights is None else block.weights)
        emissions = Emissions(blank.components, blank._sets)
        if emissions.atoms and emissions.spread:
            shares[emissions.spread] *= ~emissions.beside_atoms(block.data)
        parts = blank.components
        for j, part in enumerate(parts):
            if part._is_local and part._free():
                try:
                    parts[j] = part._fit(
                        block.data, Request(part._free()), sample_weight=shares[j]
                    ).model
                except NoMLEError:
                    return None
        summaries = Emissions(parts, blank._sets).summarise(filled, shares)
        return self.updated(None, summaries, blank._counts_of(shares, block))[0]

    def arranged(self, model: Any) -> Any:
        """Components that were given alike go by their means; or, with none, from the heaviest."""
        blank, order = self.blank, np.arange(len(model._parts))
        if any(getattr(blank, name) is not None for name in type(blank)._domains):
            return model
        for own in blank._sets if blank._parts[0]._stacks else [list(order)]:
            for same in {blank._parts[j]: None for j in own}:
                places = np.array([j for j in own if blank._parts[j] == same])
                keys = np.array([_sort_key(model._parts[j]) for j in places])
                order[places] = places[np.lexsort(keys.T[::-1])] if len(places) > 1 else places
        return model if (np.diff(order) > 0).all() else model._reordered(order)


def _sort_key(part: Any) -> np.ndarray:
    mean = getattr(part, "mean", None)
    values = part._values().values() if mean is None else [mean]
    return np.concatenate([np.ravel(value) for value in values])


def _summarise(part: Any, block: Block) -> Part:
    return Part(part._summarise(block))


def _completed(model: Hidden, reader: Reader, start: Any, width: Any) -> Hidden:
    """The model with the structure that only the data or the start can tell, such as states."""
    parts, done = model.components, {}
    for j, part in enumerate(parts):
        if part._event_ndim and not hasattr(part, "target"):
            part._checked_width(width)
        if start is not None:
            values = {name: part._values()[name] for name in part._domains}
            part = start._parts[j]._with(values)
        elif part._lacks_structure():
            if part not in done:
                found: Any = reader.reduce(partial(_summarise, part))
                done[part] = part._adopt(found.summary.take(0))[0]
            part = done[part]
        parts[j] = (
            part._replace(_columns=part._columns or reader.names) if part._event_ndim else part
        )
    columns = model._columns or (reader.names if model._event_ndim else None)
    return model._with_parts(parts)._replace(_sets=alike(parts), _columns=columns)


def _checked(model: Hidden, start: Any) -> Any:
    if edges := [name for name in model._free() if name in model._edges]:
        raise ValueError(f"EM cannot move a bound of the support: give a value for {listed(edges)}")
    if model._batch_shape:
        raise ValueError("EM fits one model: its fixed parameters cannot be arrays over groups")
    spreads = [f"{j}.{name}" for j in model._parts for name in spread_names(model._parts[0]) or ()]
    if model.covariance != "full" and not set(spreads) <= set(model._free()):
        raise ValueError(
            f"covariance={model.covariance!r} needs the components' spreads to be free"
        )
    if start is not None:
        for ours, theirs in zip(
            model.components, checked_start(model, start).components, strict=True
        ):
            checked_start(ours, theirs)
    return start


@np.errstate(all="ignore")
def fit_hidden(
    model: Hidden, data: Any, solver: Any, start: Any, rng: Any, options: dict[str, Any]
) -> Fit:
    free, start, solver = model._require_free(), _checked(model, start), checked_em(solver)
    if start is not None and start._columns:
        model = model._replace(_columns=model._columns or start._columns)
    reader, k = Reader(model, data, **options), len(model._parts)
    rng = np.random.default_rng(0 if start is not None else rng)
    block, whole = reader.sample(max(SAMPLE, 200 * k), rng)
    if block is None or not block.counted(np.ones(block.n_rows, bool)).any():
        raise DataError(NOTHING)
    blank = _completed(model, reader, start, block.data)
    first = blank._parts[0]
    columns = first._parts.values() if isinstance(first, Independent) else [first]
    weights = np.ones(block.n_rows) if block.weights is None else block.weights.astype(np.float64)
    features = Features(block.data, weights, [column._reads_labels for column in columns])
    least = floors(features.centres, features.deviations)
    ascent = HiddenAscent(blank, reader, least)
    if start is not None:
        begin = blank._with({name: start._values()[name] for name in free})
        return ascent.fit(ascent.best([begin], solver, reader.progress), solver)

    filled = block
    if first._expects:
        rows = block.data.floats()
        filled = block.holding(ArrayData(np.where(np.isnan(rows), features.centres, rows)))
    count = solver.restarts or int(
        np.clip(BUDGET / (features.points.size * k), 6, 36 if k > 1 else 1)
    )
    trial = ascent if whole else HiddenAscent(blank, reader.of_sample(block), least)
    with serial_blas:
        found = (
            trial.start_from(block, features.partition(k, i, rng), filled)
            for i in range(3 * count + 6)
        )
        starts = [start for start, _ in zip(filter(None, found), range(count), strict=False)]
        if k > 1 and (even := trial.start_from(block, np.full((k, block.n_rows), 1 / k), filled)):
            trial.trivial = trial.expect(even).objective + 1e-3
    if not starts:
        for part in blank.components:
            if part._free():
                part._fit(block.data, Request(part._free()), sample_weight=block.weights)
        raise NoMLEError("No start gave every component an estimate. Use fewer, or pass start=.")
    if not whole:
        rough = EM(accelerate=solver.accelerate, tol=1e-6, max_iter=300)
        try:
            starts = [trial.best(starts, rough, reader.progress).model]
        except DataError:
            starts = starts[:1]  # the full pass says which row is at fault
        # What the sample lacked, the other rows may have.
        starts = [ascent.softened(starts[0], 1e-4)]
    return ascent.fit(ascent.best(starts, solver, reader.progress), solver, ascent.arranged)
