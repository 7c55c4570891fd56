"""EM for a mixture or an HMM that is held as one flat vector, a point."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from expfam._build import kernels
from expfam._types import Floats
from expfam.core.components import Flags
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.latent.flat.layout import Form, Layout, is_flat
from expfam.latent.flat.passes import Passes
from expfam.latent.flat.rows import NotFlat, kernel_rows
from expfam.latent.hidden import Hidden
from expfam.latent.problem import HiddenProblem, Kept, Outcome, Settings
from expfam.latent.sample import Sample
from expfam.solvers.em import Held, Slots

BURST = 0.05  # seconds of compiled steps, between which Ctrl-C is heard


class Sums(NamedTuple):
    """One E-step, as flat_plan.pxi lays it out."""

    values: Floats
    objective: float
    n: float


class FlatChart(NamedTuple):
    """Coordinates about a point."""

    kernel: kernels.FlatModel
    origin: Floats

    def position(self, point: Floats, /) -> Floats:
        return self.kernel.position(self.origin, point)

    def model_at(self, position: Floats, /) -> Floats:
        return self.kernel.moved(self.origin, position)


class FlatAscent(HiddenProblem[Floats, Sums]):
    """NotFlat if the model or the rows do not suit the kernels."""

    has_slopes = True

    def __init__(self, settings: Settings, rows: Reader | Block) -> None:
        blank, floors = settings.blank, settings.floors.normal
        first, k = blank.named_parts[0], len(blank.named_parts)
        if len(blank.component_sets) > 1 or blank.relaxed() is not blank or not is_flat(first):
            raise NotFlat
        layout = Layout(first, k, len(floors), blank.covariance, blank.row_spec.in_sequences)
        floors = floors[layout.encoder.gaussian]
        # An entry that is free but may not move is a structural zero.
        states = np.where(settings.movable_states, np.nan, np.nan_to_num(blank.state_vector()))
        given = layout.point_of(states, blank.components)
        if not np.all(floors > 1e-110):
            raise NotFlat
        self.settings, self._layout = settings, layout
        self._form = Form(layout, given, floors, settings.pseudocount)
        self._take(rows)
        if not self._passes.has_every_column:
            raise NotFlat

    def _take(self, rows: Reader | Block) -> None:
        self._rows, self._passes = rows, Passes(self._form, rows)
        self.seconds = self._passes.seconds
        block = self._passes.only_block
        self._resident = None if block is None else kernel_rows(block)
        # The rows with none collapsed, and the point about which a start takes their moments.
        self._for_starts: tuple[kernels.FlatRows, Floats] | None = None

    def on_sample(self, block: Block) -> Self:
        if block is self._rows:
            return self
        twin = copy(self)
        FlatAscent._take(twin, block)
        return twin

    # Models and points

    def from_model(self, model: Hidden) -> Floats:
        point, given = (
            self._layout.point_of(model.state_vector(), model.components),
            self._form.given,
        )
        return np.where(np.isnan(given), point, given)

    def to_model(self, point: Floats) -> Hidden:
        blank = self.settings.blank
        components = self._layout.components_at(point, blank.components)
        states = blank.counts_by_parameter(self.state_vector(point).copy())
        return blank.with_parts(components).with_values(states)

    def state_vector(self, point: Floats) -> Floats:
        return point[: self._layout.n_states]

    def scorer(self, point: Floats) -> Callable[[Block, Floats], None]:
        return partial(self._form.write_scores, point)

    @cached_property
    def _free_probabilities(self) -> Floats:
        """1 for each entry of a point that is one, and 0 for the others."""
        marks = np.zeros(self._layout.size)
        marks[: self._layout.n_states] = marks[self._layout.probs] = 1
        return marks * np.isnan(self._form.given)

    def softened(self, point: Floats, share: float) -> Floats:
        even = self._form.kernel.rescaled(self._free_probabilities)
        softened: Floats = point + share * self._free_probabilities * (even - point)
        # A rate of 0 rules rows out as a probability does.
        rates = self._layout.rates[np.isnan(self._form.given[self._layout.rates])]
        softened[rates] += share * (point[rates] < share)
        return softened

    def snapped(self, point: Floats, distance: float, /) -> Floats | None:
        is_near = (point > 0) & (point < distance) & (self._free_probabilities > 0)
        return self._form.kernel.rescaled(point * ~is_near) if is_near.any() else None

    def start_from(
        self,
        sample: Sample,
        shares: Floats,
        rng: np.random.Generator,
        kept: Kept[Floats] | None = None,
    ) -> Floats:
        if self._for_starts is None:
            rows = kernel_rows(self._form.encoded(sample.block))
            self._for_starts = rows, self._point_amid(sample)
        rows, point = self._for_starts
        over_rows = kernels.FlatPass(self._form.kernel, rows)
        state_counts = self.settings.blank.rough_counts(shares)
        for _ in range(2):
            sums = over_rows.weigh(point, shares)
            sums[1 : 1 + len(state_counts)] = state_counts
            point, flags = self._form.kernel.maximise(point, sums)
            # Moments about a distant centre may have cancelled, which would show at a floor.
            if not np.count_nonzero(flags):
                break
        return point

    def _point_amid(self, sample: Sample) -> Floats:
        """One at which every component is like all the rows."""
        layout, given, scales = self._layout, self._form.given, sample.scales
        gaussian = layout.encoder.gaussian
        point = self._form.kernel.rescaled(self._free_probabilities)
        point[layout.means] = scales.centres[gaussian]
        point[layout.diagonals] = np.maximum(scales.deviations[gaussian], self._form.floors)
        point[layout.rates] = scales.centres[layout.encoder.counted]
        return np.where(np.isnan(given), point, given)

    # The steps

    def expect(self, point: Floats, /) -> Sums:
        return self.sums_at(point, self._passes.sums(point))

    def sums_at(self, point: Floats, values: Floats) -> Sums:
        """The E-step whose sums these are."""
        prior = self._form.kernel.log_prior(point) if self.settings.pseudocount else 0
        return Sums(values, values.item(0) + prior, self._passes.tally.item(0))

    def maximise(self, point: Floats, sums: Sums, /) -> tuple[Floats, tuple[Held, ...]]:
        following, flags = self._form.kernel.maximise(point, sums.values)
        return following, self.notes(flags, self._counts(sums.values))

    def notes(self, flags: Flags, counts: Floats) -> tuple[Held, ...]:
        """On the components that have no rows, and on those whose floors bind."""
        layout = self._layout
        if np.count_nonzero(counts) == len(counts) and not np.count_nonzero(flags):
            return ()
        notes, in_columns = [], np.zeros(layout.width, np.int8)
        for j, component in enumerate(self.settings.blank.components):
            in_columns[layout.encoder.gaussian] = flags[j]
            own = self.settings.floors.notes(component, in_columns)
            if not counts[j] and component.free_parameters():
                own = [Held("has no rows")]
            notes += [held._replace(component=j) for held in own]
        return tuple(notes)

    def chart(self, point: Floats, /) -> FlatChart:
        return FlatChart(self._form.kernel, point)

    def slopes(self, point: Floats, sums: Sums, /) -> Floats:
        return self._form.kernel.slopes(point, sums.values)

    def slots(self, start: Floats, /) -> Slots[Floats, Sums]:
        if self._resident is None:
            return super().slots(start)
        return CompiledSlots(self, kernels.FlatSteps(self._form.kernel, self._resident, start))

    def _counts(self, sums: Floats) -> Floats:
        first = 1 + self._layout.n_states
        return sums[first : first + self._layout.k]

    def outcome(self, sums: Sums) -> Outcome:
        return Outcome(self._passes.tally, sums.values.item(0), self._counts(sums.values))

    def heights(self, point: Floats, sums: Sums) -> Floats:
        heights: Floats = -np.log(point[self._layout.diagonals]).sum(axis=1)
        return heights

    def refusal(self, expected: Sums | None, sample: Sample) -> Exception:
        return NotFlat()


class CompiledSlots:
    """The `Slots` of a run that never calls Python."""

    def __init__(self, problem: FlatAscent, steps: kernels.FlatSteps) -> None:
        self._problem, self.steps = problem, steps
        self.steps_at_a_time = min(int(BURST / problem.seconds), 200) + 1

    @property
    def notes(self) -> tuple[Held, ...]:
        return self._problem.notes(self.steps.flags[:-1], self.steps.counts)

    def model(self, slot: int, /) -> Floats:
        point: Floats = self.steps.slots[slot].copy()
        return point

    def expected(self, slot: int, /) -> Sums:
        return self._problem.sums_at(self.steps.slots[slot], self.steps.sums[slot].copy())
