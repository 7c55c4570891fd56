"""The two steps of EM for a mixture or an HMM."""

from __future__ import annotations

from collections.abc import Sequence

from expfam._types import Floats
from expfam.core.rows import Rows
from expfam.families.base import BaseFamily
from expfam.fitting.expected import Expected
from expfam.fitting.latent import Ascent
from expfam.latent.covariances import obeys
from expfam.latent.emissions import Weighed
from expfam.latent.hidden import Hidden
from expfam.latent.updates import estimate_set, update_set, why_unsettled
from expfam.solvers.em import Held
from expfam.summaries.base import Summary


class HiddenAscent(Ascent[Hidden, Weighed]):
    """`floors` has the least standard deviation in each column of the rows."""

    def __init__(self, blank: Hidden, rows: Rows, floors: Floats) -> None:
        super().__init__(blank, lambda model: model.summarise_all(rows))
        self._floors = floors

    def maximise(
        self, model: Hidden, expected: Expected[Weighed]
    ) -> tuple[Hidden, tuple[Held, ...]]:
        blank, weighed = self.blank, expected.statistics
        components, notes = model.components, []
        for own, summary in zip(blank.component_sets, weighed.sets, strict=True):
            blanks, current = [blank.named_parts[j] for j in own], [components[j] for j in own]
            floors = self._floors_for(blanks[0])
            following, all_notes = update_set(blanks, current, summary, blank.covariance, floors)
            for j, component, own_notes in zip(own, following, all_notes, strict=True):
                components[j] = component
                notes += [held.said_of(f"Component {j}") for held in own_notes]
        return self._assembled(components, weighed.state_counts, model), tuple(notes)

    def first_estimate(
        self, known: Sequence[BaseFamily], sets: Sequence[Summary], state_counts: Floats
    ) -> Hidden | None:
        """An M-step for what the `known` components lack. None if one of them has no estimate."""
        blank, components = self.blank, list(known)
        for own, summary in zip(blank.component_sets, sets, strict=True):
            blanks = [known[j] for j in own]
            floors = self._floors_for(blanks[0])
            estimates = estimate_set(blanks, None, summary, blank.covariance, floors)
            for j, (component, _) in zip(own, estimates, strict=True):
                if component is None:
                    return None
                components[j] = component
        return self._assembled(components, state_counts, None)

    def _floors_for(self, component: BaseFamily) -> Floats:
        """Those of the columns that the component has a distribution for."""
        if (target := component.row_spec.target) is None:
            return self._floors
        return self._floors[[(self.blank.column_names or ()).index(target)]]

    def _divergences(
        self, model: Hidden, following: Hidden, expected: Expected[Weighed]
    ) -> tuple[Held, ...]:
        notes = list(super()._divergences(model, following, expected))
        for own, summary in zip(model.component_sets, expected.statistics.sets, strict=True):
            for place, j in enumerate(own):
                last, step = model.named_parts[j], following.named_parts[j]
                free = self.blank.named_parts[j].free_parameters()
                if held := why_unsettled(last, step, summary.take(place), free):
                    notes.append(held.said_of(f"Component {j}"))
        return tuple(notes)

    def _assembled(
        self, components: Sequence[BaseFamily], state_counts: Floats, before: Hidden | None
    ) -> Hidden:
        """The model with these components, and with its free probabilities from the counts."""
        values = self.blank.state_estimates(state_counts, before)
        return self.blank.with_parts(components).with_values(values)

    def from_users_start(self, start: Hidden) -> Hidden:
        """The start; or, if it lacks the model's form of covariance, one step on from it."""
        values = start.parameter_values()
        model = self.blank.with_values({name: values[name] for name in self.free})
        if obeys(model.covariance, model.components):
            return model
        return self.maximise(model, self.expect(model))[0]
