"""The two steps of EM for a mixture or an HMM of any components, by their own methods."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from expfam._types import Floats
from expfam.core.chart import Chart
from expfam.core.components import FillsGaps
from expfam.core.options import Options
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.errors import DataError, NoMLEError
from expfam.families.base import BaseFamily
from expfam.fitting.expected import Expected
from expfam.fitting.latent import IMPOSSIBLE, Ascent
from expfam.latent.emissions import Emissions, Weighed
from expfam.latent.hidden import Hidden, as_component, as_mixture
from expfam.latent.partitions import KINDS
from expfam.latent.problem import HiddenProblem, Kept, Outcome, Settings
from expfam.latent.sample import Sample
from expfam.latent.updates import (
    Constraints,
    estimate_set,
    log_prior,
    update_set,
    why_unsettled,
    within_floors,
)
from expfam.solvers.em import Coordinates, Held
from expfam.summaries.base import Summary

SECONDS_PER_CELL = 2e-8  # roughly, for each component


class HiddenAscent(Ascent[Hidden, Weighed], HiddenProblem[Hidden, Expected[Weighed]]):
    """A component that is itself a mixture takes its own M-step, on its share of the rows."""

    overhead = 1e-3

    def __init__(self, settings: Settings, reader: Reader) -> None:
        super().__init__(settings.blank, lambda model: model.summarise_all(reader))
        self.settings, self._reader = settings, reader
        cells = (reader.n_rows or 1e6) * reader.width * len(self.blank.named_parts)
        self.seconds = SECONDS_PER_CELL * cells
        # The same for each component that is a mixture.
        self._inner = {
            j: HiddenAscent(Settings(mixture, settings.floors, settings.pseudocount), reader)
            for j, part in enumerate(self.blank.components)
            if (mixture := as_mixture(part))
        }

    def on_sample(self, block: Block) -> Self:
        return type(self)(self.settings, self._reader.of_sample(block))

    def from_model(self, model: Hidden) -> Hidden:
        values = model.parameter_values()
        return self.blank.with_values({name: values[name] for name in self.free})

    def to_model(self, model: Hidden) -> Hidden:
        return model

    def state_vector(self, model: Hidden) -> Floats:
        return model.state_vector()

    def scorer(self, model: Hidden) -> Callable[[Block, Floats], None]:
        return model.emissions.write_scores

    def _even(self, name: str, probabilities: Floats) -> Floats | float:
        of_states = self.blank.counts_by_parameter(self.settings.movable_states.astype(np.float64))
        if name not in of_states:
            return super()._even(name, probabilities)
        even: Floats = of_states[name] / of_states[name].sum(axis=-1, keepdims=True)
        return even

    def _constraints(self, component: BaseFamily) -> Constraints:
        """With the floors of the columns that the component has a distribution for."""
        floors, blank = self.settings.floors, self.blank
        if (target := component.row_spec.target) is not None:
            floors = floors.of_column((blank.column_names or ()).index(target))
        return Constraints(floors, blank.covariance, self.settings.pseudocount)

    def _family_sets(self, weighed: Weighed) -> Iterator[tuple[list[int], Summary]]:
        """Each set of components that are not mixtures, with its statistics."""
        pairs = zip(self.blank.component_sets, weighed.sets, strict=True)
        return ((own, summary) for own, summary in pairs if own[0] not in self._inner)

    def _inner_sets(self, weighed: Weighed) -> Iterator[tuple[int, HiddenAscent, Weighed]]:
        """Each component that is a mixture, with its problem and its statistics."""
        for (j, *_), summary in zip(self.blank.component_sets, weighed.sets, strict=True):
            if j in self._inner:
                assert isinstance(summary, Weighed)
                yield j, self._inner[j], summary.take(0)

    # The steps

    def expect(self, model: Hidden, /) -> Expected[Weighed]:
        expected = self.summarise(model)
        if self.settings.pseudocount:
            expected.objective += self.settings.pseudocount * self.log_prior(model)
        return expected

    def log_prior(self, model: Hidden) -> float:
        """What a pseudocount of 1 adds to the objective."""
        total = float(np.log(model.state_vector()[self.settings.movable_states]).sum())
        for j, blank in enumerate(self.blank.components):
            if j in self._inner:
                total += self._inner[j].log_prior(_mixture_at(model, j))
            else:
                total += log_prior(blank, model.named_parts[j])
        return total

    def maximise(
        self, model: Hidden, expected: Expected[Weighed], /
    ) -> tuple[Hidden, tuple[Held, ...]]:
        return self.estimate(model, expected.statistics)

    def estimate(self, model: Hidden, weighed: Weighed) -> tuple[Hidden, tuple[Held, ...]]:
        """The M-step, from the statistics alone."""
        blank, components, notes = self.blank, model.components, []
        for own, summary in self._family_sets(weighed):
            blanks, current = [blank.named_parts[j] for j in own], [components[j] for j in own]
            following, all_notes = update_set(
                blanks, current, summary, self._constraints(blanks[0])
            )
            for j, component, own_notes in zip(own, following, all_notes, strict=True):
                components[j] = component
                notes += [held._replace(component=j) for held in own_notes]
        for j, inner, statistics in self._inner_sets(weighed):
            mixture, inner_notes = inner.estimate(_mixture_at(model, j), statistics)
            components[j] = as_component(mixture)
            notes += [_within(j, held) for held in inner_notes]
        return self._assembled(components, weighed.state_counts, model), tuple(notes)

    def _assembled(
        self, components: Sequence[BaseFamily], state_counts: Floats, before: Hidden | None
    ) -> Hidden:
        """The model with these components, and with its free probabilities from the counts."""
        counts = state_counts + self.settings.pseudocount * self.settings.movable_states
        values = self.blank.state_estimates(counts, before)
        return self.blank.with_parts(components).with_values(values)

    def chart(self, model: Hidden, /) -> Coordinates[Hidden]:
        floors, chart = self.settings.floors, Chart(model, self.free)
        return _FlooredChart(chart, self) if (floors.normal > floors.least).any() else chart

    def within_floors(self, model: Hidden) -> Hidden:
        """The model with any free spread that is below its floor raised to it."""
        components = model.components
        for j, blank in enumerate(self.blank.components):
            if j in self._inner:
                components[j] = as_component(self._inner[j].within_floors(_mixture_at(model, j)))
            else:
                components[j] = within_floors(blank, components[j], self._constraints(blank).floors)
        return model.with_parts(components)

    def _divergences(
        self, model: Hidden, following: Hidden, expected: Expected[Weighed]
    ) -> tuple[Held, ...]:
        notes = super()._divergences(model, following, expected)
        return notes + self.unsettled_components(model, following, expected.statistics)

    def unsettled_components(
        self, model: Hidden, following: Hidden, weighed: Weighed
    ) -> tuple[Held, ...]:
        """Notes on those whose Newton steps have ended, but not at a maximum."""
        notes = []
        for own, summary in self._family_sets(weighed):
            for place, j in enumerate(own):
                last, step = model.named_parts[j], following.named_parts[j]
                free = self.blank.named_parts[j].free_parameters()
                if held := why_unsettled(last, step, summary.take(place), free):
                    notes.append(held._replace(component=j))
        for j, inner, statistics in self._inner_sets(weighed):
            before, after = _mixture_at(model, j), _mixture_at(following, j)
            notes += [
                _within(j, held) for held in inner.unsettled_components(before, after, statistics)
            ]
        return tuple(notes)

    def outcome(self, expected: Expected[Weighed]) -> Outcome:
        counts = np.zeros(len(self.blank.named_parts))
        for own, summary in zip(self.blank.component_sets, expected.statistics.sets, strict=True):
            counts[own] = summary.n
        return Outcome(expected.tally, expected.loglik, counts)

    def heights(self, model: Hidden, expected: Expected[Weighed]) -> Floats:
        return model.component_log_likelihoods(expected.statistics) / self.outcome(expected).counts

    # Starts

    def start_from(
        self,
        sample: Sample,
        shares: Floats,
        rng: np.random.Generator,
        kept: Kept[Hidden] | None = None,
    ) -> Hidden | None:
        blank = self.blank
        shares = blank.emissions.less_atoms(sample.block.data, shares)
        components = blank.components
        # Those that no summary can fit afresh come first, each by itself.
        for j, component in enumerate(components):
            if j not in self._inner and component.as_sufficient() is not None:
                continue
            if kept is not None and j in kept.components:
                components[j] = kept.model.named_parts[j]
            elif (found := self._roughly_fitted(j, sample, shares[j], rng)) is None:
                return None
            else:
                components[j] = found
        sets = Emissions(components, blank.component_sets).summarise(self._filled(sample), shares)
        for own, summary in zip(blank.component_sets, sets, strict=True):
            if own[0] in self._inner:
                continue
            blanks = [components[j] for j in own]
            estimates = estimate_set(blanks, None, summary, self._constraints(blanks[0]))
            for j, (estimate, _) in zip(own, estimates, strict=True):
                if estimate is None:
                    return None
                components[j] = estimate
        return self._assembled(components, blank.rough_counts(shares), None)

    def _roughly_fitted(
        self, j: int, sample: Sample, weights: Floats, rng: np.random.Generator
    ) -> BaseFamily | None:
        component = self.blank.named_parts[j]
        if mixture := as_mixture(component):
            among = np.divide(
                weights, sample.weights, where=weights > 0, out=np.zeros(len(weights))
            )
            k, number = len(mixture.named_parts), int(rng.integers(len(KINDS)))
            shares = sample.features.partition(k, number, rng, among)
            found = self._inner[j].start_from(sample, shares * weights, rng)
            return None if found is None else as_component(found)
        try:
            return component.roughly_fitted(sample.block.weighing(weights))
        except NoMLEError:
            return None

    def _filled(self, sample: Sample) -> Block:
        """The sample as a start takes it. With no model to fill gaps yet, the centres do."""
        if not isinstance(self.blank.named_parts[0], FillsGaps):
            return sample.block
        rows = sample.block.data.floats()
        return sample.block.holding_numbers(np.where(np.isnan(rows), sample.scales.centres, rows))

    def refusal(self, expected: Expected[Weighed] | None, sample: Sample) -> Exception:
        if expected is not None:
            return DataError(expected.fault or IMPOSSIBLE)
        _fit_each_alone(self.blank, sample.block.data, sample.weights)
        return NoMLEError("No start gave every component an estimate. Use fewer, or pass start=.")


def _fit_each_alone(blank: Hidden, data: Data, weights: Floats) -> None:
    """A component that has no estimate even on all the rows says why, in its own words."""
    shares = blank.emissions.less_atoms(data, np.tile(weights, (len(blank.named_parts), 1)))
    for component, own in zip(blank.components, shares, strict=True):
        if mixture := as_mixture(component):
            _fit_each_alone(mixture, data, own)
        elif free := component.free_parameters():
            component.fit_data(data, Options(free), sample_weight=own)


def _mixture_at(model: Hidden, j: int) -> Hidden:
    mixture = as_mixture(model.named_parts[j])
    assert mixture is not None
    return mixture


def _within(j: int, held: Held) -> Held:
    """A note on a component of the mixture that is component j."""
    return held._replace(note=f"has a component that {held.note}", component=j)


class _FlooredChart(NamedTuple):
    """A leap below a floor would reach a likelihood that no M-step could keep."""

    chart: Chart[Hidden]
    ascent: HiddenAscent

    def position(self, model: Hidden, /) -> Floats:
        return self.chart.position(model)

    def model_at(self, position: Floats, /) -> Hidden | None:
        model = self.chart.model_at(position)
        return None if model is None else self.ascent.within_floors(model)
