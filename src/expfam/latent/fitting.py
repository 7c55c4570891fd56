"""The fit of a mixture or an HMM, from the user's arguments to the result."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from expfam._types import Seed
from expfam.core.components import Gaussian, HasFloor, leaves_of
from expfam.core.model import Model
from expfam.core.parameters import listed
from expfam.core.reading import Reader
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.sampling import STRETCH
from expfam.data.threads import progress_bar
from expfam.errors import NOTHING, DataError, resumable
from expfam.fitting.expected import MOST_CELLS, Expected, keeping_rows
from expfam.fitting.latent import checked_em, em_fit
from expfam.fitting.outcomes import OVERFLOW
from expfam.latent.ascent import HiddenAscent
from expfam.latent.covariances import obeys, spread_names
from expfam.latent.flat.rows import NotFlat
from expfam.latent.flat_ascent import FlatAscent
from expfam.latent.floors import Floors, checked_min_sd
from expfam.latent.hidden import Hidden, families_in
from expfam.latent.known import KnownReader, naming_note
from expfam.latent.order import arranged
from expfam.latent.problem import HiddenProblem, Settings
from expfam.latent.sample import Sample, rows_for_starts
from expfam.latent.scales import Scales, completed, numeric_columns, scales_in
from expfam.latent.search.rounds import Search
from expfam.latent.structure import checked_hidden_start, with_structure
from expfam.results.fit import Fit
from expfam.solvers.em import EM, E, Ending, M, Run
from expfam.summaries.base import TINY_WEIGHT

LEAST_SUM = 1e-303  # of weighted squares


@np.errstate(all="ignore")
def fit_hidden(
    model: Hidden,
    data: Any,
    solver: object,
    start: object,
    rng: Seed,
    pseudocount: Any = 0,
    min_sd: Any = None,
    **reading: Any,
) -> Fit:
    """`fit`, with the user's arguments as they came. `reading` has those of `open_rows`."""
    require_fittable(model, pseudocount, min_sd)
    begin = None if start is None else checked_hidden_start(model, start)
    em = checked_em(solver)
    if begin is not None and begin.column_names:
        model = model.with_columns(begin.column_names)
    reader = model.open_rows(data, **reading)
    reader.require_passes("EM")
    with blas_for(reader.width):
        # From a start, the sample gives only the floors, so its seed is fixed.
        generator = np.random.default_rng(rng if begin is None else 0)
        blank, sample = _sampled(model, reader, begin, generator)
        floors = floors_of(blank, sample.scales, min_sd)
        settings = Settings(blank, floors, float(pseudocount), begin)
        return _Fitting(settings, reader, sample, em, generator).fit()


def floors_of(model: Hidden, scales: Scales, min_sd: object) -> Floors:
    """On columns with these scales, and with the user's `min_sd`."""
    width, k = len(scales.centres), len(list(families_in(model)))
    asked = None if min_sd is None else checked_min_sd(min_sd, width, model.column_names)
    return Floors.of(scales, asked, k, model.covariance == "spherical")


def _sampled(
    model: Hidden, reader: Reader, start: Hidden | None, rng: np.random.Generator
) -> tuple[Hidden, Sample]:
    """The model with the structure that the rows show, and a first sample of them."""
    families, size = list(families_in(model)), STRETCH
    needs_scales = start is None or model.row_spec.measure != "mass"
    if needs_scales:
        is_joint = isinstance(families[0], Gaussian) and model.covariance == "full"
        size = rows_for_starts(len(families), reader.width, is_joint, model.row_spec.in_sequences)
    block, is_all_rows = reader.sample(size, rng)
    if block is None or not block.counted(np.ones(block.n_rows, bool)).any():
        raise DataError(NOTHING)
    blank = with_structure(model, reader, block, start)
    numeric = numeric_columns(families[0], block.data) if needs_scales else []
    scales = scales_in(block, numeric)
    scales = scales if is_all_rows else completed(scales, numeric, reader)
    return blank, Sample(block, is_all_rows, numeric, scales)


def require_fittable(model: Hidden, pseudocount: object, min_sd: object) -> None:
    """Raise ValueError unless EM can fit the model, with these options."""
    free, bounds = model.require_free(), model.support_bounds()
    if free_bounds := [name for name in bounds if name in free]:
        family = next(
            leaf
            for each in families_in(model)
            for leaf in leaves_of(each)
            if set(leaf.support_bounds()) & set(leaf.free_parameters())
        )
        own = [name for name in family.support_bounds() if name in family.free_parameters()]
        example = f"{family.model_name}({', '.join(f'{name}=...' for name in own)})"
        raise ValueError(
            f"EM cannot move a bound of the support: give a value for {listed(free_bounds)}, "
            f"as in {example}"
        )
    if model.batch_shape:
        raise ValueError(
            "Fixed parameters that are arrays over groups need by=. For a value in each component, "
            "give a list of families, as in [Normal(sd=1), Normal(sd=2)]."
        )
    _require_free_spreads(model)
    if not (isinstance(pseudocount, Real) and 0 <= float(pseudocount) < 1e100):
        raise ValueError(f"pseudocount must be a finite number from 0, not {pseudocount!r}")
    leaves = (leaf for family in families_in(model) for leaf in leaves_of(family))
    if min_sd is not None and not any(isinstance(leaf, HasFloor) for leaf in leaves):
        names = listed(dict.fromkeys(family.model_name for family in families_in(model)))
        raise ValueError(
            f"min_sd applies to Normal and MultivariateNormal components, and not to {names}. "
            "Leave it out, or hold the parameter that sets their spread fixed."
        )


def _require_free_spreads(model: Hidden) -> None:
    is_constrained = model.covariance != "full"
    for component in model.components:
        if isinstance(component, Hidden):
            _require_free_spreads(component)
        elif is_constrained and (
            held := [name for name in spread_names(component) if name in component.set_values()]
        ):
            raise ValueError(
                f"covariance={model.covariance!r} needs the components' spreads to be free, but "
                f"{component.model_name} was given its {listed(held)}. Leave out one or the other."
            )


@dataclass
class _Fitting:
    """One fit, once its options are checked. `sample` may have all the reader's rows."""

    settings: Settings
    reader: Reader
    sample: Sample
    solver: EM
    rng: np.random.Generator

    def fit(self) -> Fit:
        settings, blank = self.settings, self.settings.blank
        if settings.start is not None:
            ending = self._ending(settings, self._from_users_start(settings.start))
        else:
            relaxed = blank.relaxed()
            ending = self._ending(replace(settings, blank=relaxed), None)
            if relaxed is not blank:
                ending = self._ending(settings, self._tied(ending.model))
        self._require_sums_in_range(float(ending.expected.n))
        ending = self._in_order(ending)
        fit = em_fit(ending, blank.free_parameters(), self._n_params(ending.model))
        fit.notes += self._remarks()
        if self.sample.block.known is None:  # labels may identify what the rows alone could not
            fit = fit.with_identification()
        block = self._all_rows_if_few()
        return fit if block is None else keeping_rows(fit, block)

    def _require_sums_in_range(self, total_weight: float) -> None:
        """Tiny weights times the squares of small deviations would have lost their digits."""
        deviations = self.sample.scales.deviations
        least = deviations[deviations > 0].min(initial=1)
        if total_weight < TINY_WEIGHT and total_weight * least**2 < LEAST_SUM:
            raise DataError(OVERFLOW)

    def _in_order(self, ending: Ending[Hidden, Expected]) -> Ending[Hidden, Expected]:
        """With the components in their final order, and named so in the notes."""
        model, blank = ending.model, self.settings.blank
        order = np.arange(len(blank.named_parts))
        if self.settings.start is None and self.sample.block.known is None:
            model, order = arranged(model, blank, self.sample)
        notes = [held for held in ending.notes if held.component is None]
        for number, before in enumerate(order.tolist() if ending.notes else ()):
            own = (held for held in ending.notes if held.component == before)
            notes += [held.said_of(f"Component {number}") for held in own]
        ending.expected.at = model
        return ending._replace(model=model, notes=tuple(notes))

    def _all_rows_if_few(self) -> Block | None:
        reader, n_rows = self.reader, self.reader.n_rows or 0
        if self.sample.is_all_rows:
            return self.sample.block
        is_few = reader.in_memory and n_rows * reader.width <= MOST_CELLS
        return reader.sample(n_rows, self.rng)[0] if is_few else None

    def _tied(self, relaxed: Hidden) -> Hidden:
        """The model that is one M-step of the states from the best without their constraint."""
        settings, blank = self.settings, self.settings.blank
        counts = relaxed.summarise_all(self.reader).statistics.state_counts
        counts = counts + settings.pseudocount * settings.movable_states
        values = blank.state_estimates(counts, relaxed)
        return blank.with_parts(relaxed.components).with_values(values)

    def _n_params(self, model: Hidden) -> int | None:
        """Where the start's zeros hold some that the model would count."""
        blank = self.settings.blank
        held = int((blank.free_states() & ~self.settings.movable_states).sum())
        return model.count_parameters(blank.free_parameters()) - held if held else None

    def _remarks(self) -> tuple[str, ...]:
        remarks = []
        if pseudocount := self.settings.pseudocount:
            remarks.append(f"Each count was given a pseudocount of {pseudocount:g}.")
        if isinstance(self.reader, KnownReader):
            remarks.append("The log-likelihood is that of the rows and their labels together.")
            if names := self.reader.names_of_states:
                remarks.append(naming_note(names))
        return tuple(remarks)

    def _from_users_start(self, start: Hidden) -> Hidden:
        """The start, within the model's constraints. One of another covariance takes a step."""
        floors, general = self.settings.floors, HiddenAscent(self.settings, self.reader)
        if self.settings.pseudocount:
            # The prior rules out a probability of 0.
            start = general.softened(general.from_model(start), 1e-9)
        if not _obeys_covariance(self.settings.blank, start):
            start = general.from_model(start)
            return general.maximise(start, general.expect(start))[0]
        return general.within_floors(start) if (floors.normal > floors.least).any() else start

    def _ending(self, settings: Settings, start: Hidden | None) -> Ending[Hidden, Expected]:
        """With every step compiled, where the components and the rows allow."""
        # A single run is better shared among threads, by the reader's blocks.
        is_whole = self.sample.is_all_rows and (start is None or not self.reader.in_memory)
        with suppress(NotFlat):
            rows = self.sample.block if is_whole else self.reader
            return self._ending_of(FlatAscent(settings, rows), start)
        return self._ending_of(HiddenAscent(settings, self.reader), start)

    def _ending_of(
        self, problem: HiddenProblem[M, E], start: Hidden | None
    ) -> Ending[Hidden, Expected]:
        with progress_bar(None, self.reader.progress, "step") as tick:
            search = Search(problem, self.reader, self.solver, self.rng, tick)
            with resumable(search.latest):
                if start is None:
                    run = search.best(self.sample)
                else:
                    run = Run(problem, self.solver, problem.from_model(start))
                    if not np.isfinite(run.objective):
                        raise problem.refusal(run.expected, self.sample)
                    run = search.finished(run)
                ending = run.ending()
        model = problem.to_model(ending.model)
        tally, loglik, _ = problem.outcome(ending.expected)
        expected: Expected = Expected(model, None, tally, loglik)
        expected.objective = ending.expected.objective
        return Ending(model, expected, ending.notes, ending.trace, ending.converged)


def _obeys_covariance(blank: Model, start: Model) -> bool:
    if not (isinstance(blank, Hidden) and isinstance(start, Hidden)):
        return True
    is_obeyed_within = all(map(_obeys_covariance, blank.components, start.components))
    return is_obeyed_within and obeys(blank.covariance, start.components)
