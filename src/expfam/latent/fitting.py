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
from expfam.errors import DataError, resumable
from expfam.fitting.expected import MOST_CELLS, Expected, keeping_rows
from expfam.fitting.latent import checked_em, em_fit
from expfam.fitting.outcomes import NOTHING
from expfam.latent.ascent import HiddenAscent
from expfam.latent.covariances import obeys, spread_names
from expfam.latent.flat.rows import NotFlat
from expfam.latent.flat_ascent import FlatAscent
from expfam.latent.floors import Floors, checked_min_sd
from expfam.latent.hidden import Hidden
from expfam.latent.known import KnownReader
from expfam.latent.order import arranged
from expfam.latent.problem import HiddenProblem, Settings
from expfam.latent.sample import Sample
from expfam.latent.scales import completed, numeric_columns, scales_in
from expfam.latent.search.rounds import LARGEST_SAMPLE, Search
from expfam.latent.structure import checked_hidden_start, families_in, with_structure
from expfam.results.fit import Fit
from expfam.solvers.em import EM, E, Ending, M, Run

SAMPLE = 3000  # rows on which the starts compete, and twice that of sequences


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
    _require_fittable(model, pseudocount, min_sd)
    begin = None if start is None else checked_hidden_start(model, start)
    em = checked_em(solver)
    if begin is not None and begin.column_names:
        model = model.with_columns(begin.column_names)
    reader = model.open_rows(data, **reading)
    reader.require_passes("EM")
    with blas_for(reader.width):
        # From a start, the sample gives only the floors, so its seed is fixed.
        generator = np.random.default_rng(rng if begin is None else 0)
        needs_scales = begin is None or model.row_spec.measure != "mass"
        size = _sample_size(model, reader.width) if needs_scales else STRETCH
        block, is_all_rows = reader.sample(size, generator)
        if block is None or not block.counted(np.ones(block.n_rows, bool)).any():
            raise DataError(NOTHING)
        blank = with_structure(model, reader, block, begin)
        numeric = numeric_columns(next(families_in(blank)), block.data) if needs_scales else []
        scales = scales_in(block, numeric)
        sample = Sample(
            block, numeric, scales if is_all_rows else completed(scales, numeric, reader)
        )
        if min_sd is not None:
            min_sd = checked_min_sd(min_sd, reader.width, blank.column_names)
        k = sum(1 for _ in families_in(blank))
        floors = Floors.of(sample.scales, min_sd, k, blank.covariance == "spherical")
        settings = Settings(blank, floors, float(pseudocount), begin)
        fit = _Fitting(settings, reader, sample, is_all_rows, em, generator).fit()
    return fit


def _require_fittable(model: Hidden, pseudocount: object, min_sd: object) -> None:
    free, bounds = model.require_free(), model.support_bounds()
    if free_bounds := [name for name in bounds if name in free]:
        raise ValueError(
            f"EM cannot move a bound of the support: give a value for {listed(free_bounds)}"
        )
    if model.batch_shape:
        raise ValueError("Fixed parameters that are arrays over groups need by=")
    _require_free_spreads(model)
    if not (isinstance(pseudocount, Real) and 0 <= float(pseudocount) < 1e100):
        raise ValueError(f"pseudocount must be a finite number from 0, not {pseudocount!r}")
    leaves = (leaf for family in families_in(model) for leaf in leaves_of(family))
    if min_sd is not None and not any(isinstance(leaf, HasFloor) for leaf in leaves):
        raise ValueError("min_sd applies to Normal and MultivariateNormal components")


def _require_free_spreads(model: Hidden) -> None:
    for component in model.components:
        if isinstance(component, Hidden):
            _require_free_spreads(component)
        elif model.covariance != "full" and set(spread_names(component)) & set(
            component.set_values()
        ):
            raise ValueError(
                f"covariance={model.covariance!r} needs the components' spreads to be free"
            )


def _sample_size(model: Hidden, width: int) -> int:
    """Enough rows for each component, and for a covariance matrix if it has one."""
    families = list(families_in(model))
    is_joint = isinstance(families[0], Gaussian) and model.covariance == "full"
    wanted = max(SAMPLE, len(families) * max(100, 6 * width * is_joint))
    affordable = max(LARGEST_SAMPLE // max(width, len(families), 1), 10 * len(families))
    return min(wanted * (1 + model.row_spec.in_sequences), affordable)


@dataclass
class _Fitting:
    """One fit, once its options are checked. `sample` may have all the reader's rows."""

    settings: Settings
    reader: Reader
    sample: Sample
    is_all_rows: bool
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
        model, order = ending.model, list(range(len(blank.named_parts)))
        if settings.start is None and self.sample.block.known is None:
            model, numbers = arranged(model, blank, self.sample)
            order = numbers.tolist()
        notes = [
            held if held.component is None else held._replace(component=order.index(held.component))
            for held in ending.notes
        ]
        notes.sort(key=lambda held: held.component or 0)
        said = tuple(
            held if held.component is None else held.said_of(f"Component {held.component}")
            for held in notes
        )
        ending.expected.at = model
        fit = em_fit(
            ending._replace(model=model, notes=said), blank.free_parameters(), self._n_params(model)
        )
        fit.notes += self._remarks()
        if self.sample.block.known is None:  # labels may identify what the rows alone could not
            fit = fit.with_identification()
        block = self._all_rows_if_few()
        return fit if block is None else keeping_rows(fit, block)

    def _all_rows_if_few(self) -> Block | None:
        reader, n_rows = self.reader, self.reader.n_rows or 0
        if self.is_all_rows:
            return self.sample.block
        is_few = reader.in_memory and n_rows * reader.width <= MOST_CELLS
        return reader.sample(n_rows, self.rng)[0] if is_few else None

    def _tied(self, relaxed: Hidden) -> Hidden:
        """The model that is one M-step of the states from the best without their constraint."""
        blank, counts = (
            self.settings.blank,
            relaxed.summarise_all(self.reader).statistics.state_counts,
        )
        counts = counts + self.settings.pseudocount * self.settings.movable_states
        return blank.with_parts(relaxed.components).with_values(
            blank.state_estimates(counts, relaxed)
        )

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
                remarks.append(f"The first components are, in order, {listed(map(repr, names))}.")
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
        is_whole = self.is_all_rows and (start is None or not self.reader.in_memory)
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
                    run = search.best(self.sample, self.is_all_rows)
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
