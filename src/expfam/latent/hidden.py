"""What a mixture and a hidden Markov model share: their components, and the frame of an E-step."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Ints, Values
from expfam.core.components import Atom
from expfam.core.draws import Sample, each_column
from expfam.core.model import Model
from expfam.core.parameters import short
from expfam.core.reading import READING_OPTIONS, Reader
from expfam.core.rows import Rows
from expfam.core.stats import Fault, Part
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.errors import NOTHING, DataError
from expfam.families.base import BaseFamily
from expfam.fitting.estimable import Estimable
from expfam.fitting.expected import Expected
from expfam.latent.components import HiddenRows
from expfam.latent.covariances import constrained_basis, count_removed
from expfam.latent.emissions import Emissions, HasComponents, Weighed, stackable_sets
from expfam.latent.known import KnownReader
from expfam.latent.uncertainty import WithUncertainty
from expfam.results.fit import Fit
from expfam.summaries.base import Summary, Tallied
from expfam.summaries.totals import Totals

MOST_SHOWN = 8  # components in a repr


class Hidden(WithUncertainty[Expected[Weighed]], Estimable[Expected[Weighed]], HasComponents):
    """Each row comes from one of several components, and which one is hidden.

    The class's own parameters are the probabilities of those hidden states.
    """

    structure_names = ("covariance",)
    covariance: str
    component_sets: list[list[int]]  # the numbers of the components that stack together
    _in_sequences: ClassVar[bool] = False

    def __init__(
        self, components: Sequence[BaseFamily], covariance: str, **own: ArrayLike | None
    ) -> None:
        self.covariance, self.component_sets = covariance, stackable_sets(components)
        is_one_stack = len(self.component_sets) == 1
        self._rows_like = HiddenRows.of(components, is_one_stack, self._in_sequences)
        self.column_names = self._rows_like.columns
        super().__init__(dict(enumerate(components)), **own)

    @cached_property
    def row_spec(self) -> RowSpec:
        first = self.named_parts[0].row_spec
        return replace(self._rows_like, first=first, columns=self.column_names)

    @cached_property
    def spec_without_axis(self) -> RowSpec:
        """The `row_spec` where `axis=` is no way out, if the data have too many columns."""
        spec = self.row_spec
        assert isinstance(spec, HiddenRows)
        if spec.ndim or isinstance(self, BaseFamily):
            return spec
        family = next((each for each in families_in(self) if not isinstance(each, Atom)), None)
        return replace(spec, named_in_refusal=(self.model_name, repr(family or self.components[0])))

    @property
    def components(self) -> list[BaseFamily]:
        """The family of each hidden state.

        Examples
        --------
        >>> ef.Mixture(ef.Normal(sd=1), 2).components
        [Normal(sd=1.0), Normal(sd=1.0)]
        """
        return list(self.named_parts.values())

    def __repr__(self) -> str:
        components = self.components
        if all(each == components[0] for each in components):
            shown = [repr(components[0]), str(len(components))]
        elif len(components) <= MOST_SHOWN:
            shown = [repr(components)]
        else:
            shown = [f"<{len(components)} components>"]
        values = self.set_values()
        shown += [f"{name}={short(values[name])}" for name in type(self).domains if name in values]
        if self.covariance != "full":
            shown.append(f"covariance={self.covariance!r}")
        return f"{self.model_name}({', '.join(shown)})"

    def with_structure(
        self, components: Sequence[BaseFamily], columns: tuple[Hashable, ...] | None
    ) -> Self:
        """A copy with components that have learnt their columns, states and the like."""
        return self._replace(
            named_parts=dict(enumerate(components)),
            component_sets=stackable_sets(components),
            column_names=columns,
        )

    def open_rows(self, data: Any, labels: Any = None, **options: Any) -> Reader:
        spec = self.row_spec if options.get("axis") is not None else self.spec_without_axis
        is_usual = labels is None and spec is self.row_spec
        if is_usual or not READING_OPTIONS.issuperset(options):
            return super().open_rows(data, **options)  # which names any unknown option
        if labels is None:
            return Reader(spec, data, **options)
        return KnownReader(spec, len(self.named_parts), data, labels, **options)

    def count_parameters(self, free: tuple[str, ...]) -> int:
        removed = count_removed(self.covariance, self.components, free)
        return super().count_parameters(free) - removed

    def chart_basis(self, summary: Tallied, free: tuple[str, ...]) -> Floats | None:
        if self.covariance == "full":
            return None
        return constrained_basis(self.covariance, self, free)

    @cached_property
    def emissions(self) -> Emissions:
        """The components, ready to score and to summarise rows."""
        diagonal = self.covariance in ("diag", "spherical")
        return Emissions(self.components, self.component_sets, diagonal)

    def _draw_given(self, states: Ints, rng: np.random.Generator) -> Sample:
        """A row from each of these components."""
        order, edges = kernels.group_order(states.astype(np.int32), len(self.named_parts))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        counts = zip(self.components, np.diff(edges).tolist(), strict=True)
        draws = [component.draw(rng, (n,)) for component, n in counts]

        def in_order(pieces: Sequence[Array]) -> Array:
            return np.concatenate(pieces).take(places, axis=0)

        return each_column(in_order, draws)

    # The hidden states

    @abstractmethod
    def rough_counts(self, shares: Floats) -> Floats:
        """State counts for a start, from each component's weight of each row."""

    @abstractmethod
    def counts_by_parameter(self, counts: Floats) -> Values:
        """The state counts behind each of the model's own parameters, in its shape."""

    @abstractmethod
    def reordered(self, order: Ints) -> Self:
        """The same distribution, with its states in this order."""

    def state_vector(self) -> Floats:
        """The probabilities that the state counts are behind, in their order. NaN if free."""
        k = len(self.named_parts)
        places = self.counts_by_parameter(np.zeros(k * (k + 1) if self._in_sequences else k))
        values = {name: getattr(self, name) for name in places}
        return np.concatenate(
            [
                np.full(own.size, np.nan) if values[name] is None else values[name].ravel()
                for name, own in places.items()
            ]
        )

    def free_states(self) -> Bools:
        """Which entries of the `state_vector` are left to be estimated, and may be above 0."""
        marks, permitted = np.zeros(len(self.state_vector())), self.permitted()
        for name, own in self.counts_by_parameter(marks).items():
            if name in self.domains and getattr(self, name) is None:
                own[...] = permitted.get(name, True)
        return marks > 0

    def permitted(self) -> dict[str, Bools]:
        """For any of the model's own parameters that has structural zeros, its other entries."""
        return {}

    def relaxed(self) -> Self:
        """The model without any constraint that ties its own parameters to each other.

        Starts compete on that. Its parameters include all of this model's.
        """
        return self

    def state_estimates(self, state_counts: Floats, before: Hidden | None) -> Values:
        """The M-step of the model's own free parameters, from `before` if there is one."""
        values, own = {}, self.parameter_values()
        for name, counts in self.counts_by_parameter(state_counts).items():
            if name not in own or own[name] is not None:
                continue
            permitted = self.permitted().get(name, np.ones(counts.shape, bool))
            counts = np.where(permitted, counts, 0)
            totals = counts.sum(axis=-1, keepdims=True)
            # A state that is never left keeps what it had.
            kept = permitted / permitted.sum(axis=-1, keepdims=True)
            if before is not None:
                kept = before.parameter_values()[name]
            values[name] = np.where(totals > 0, counts / totals, kept)
        return values

    # The E-step

    def weigh_under(self, block: Block, weights: Floats) -> tuple[Part, Floats]:
        """The E-step of independent rows with these weights, and each component's shares."""
        shares, log_density = self.emissions.responsibilities(block.data, weights, block.known)
        gaps = block.data.missing()
        has_data = ~self._empty_rows(gaps.reshape(block.n_rows, -1))
        row_weights = has_data * (1.0 if block.weights is None else block.weights)
        shares *= row_weights
        log_likelihood = np.where(row_weights > 0, log_density, 0) @ row_weights
        sums = np.append(log_likelihood, shares.sum(axis=1))
        sets = self.emissions.summarise(block, shares)
        return self._weighed_part(
            block, sets, sums, gaps, impossible=~(log_density > -np.inf)
        ), shares

    def _summarised(
        self, rows: Block, shares: Floats, sums: Floats, impossible: Bools | None = None
    ) -> Part:
        """Some rows' part of the E-step, given each state's weight of each."""
        compiled = self.emissions.compiled
        if compiled and (found := compiled.summarise(rows, shares)):
            return self._weighed_part(rows, found.sets, sums, None, impossible)
        rows = rows.holding(rows.data.prepared())
        sets = self.emissions.summarise(rows, np.ascontiguousarray(shares))
        return self._weighed_part(rows, sets, sums, rows.data.missing(), impossible)

    def summarise_all(self, rows: Rows) -> Expected[Weighed]:
        _ = self.emissions  # once, and not by each thread
        with serial_blas:
            part = rows.reduce(self.weigh, quiet=True)
        if part is None or not part.summary.n[0] > 0:
            raise DataError(NOTHING)
        weighed = part.summary.take(0)
        assert isinstance(weighed, Weighed)
        if part.fault is None:
            return Expected(self, weighed, weighed.tally, weighed.totals.sums[0])
        expected = Expected(self, weighed, weighed.tally, -np.inf)
        expected.fault = part.fault.describe(int(weighed.n_bad))
        return expected

    def _weighed_part(
        self,
        block: Block,
        sets: list[Summary],
        sums: Floats,
        gaps: Bools | None = None,
        impossible: Bools | None = None,
    ) -> Part:
        """What `weigh` returns. `gaps` marks any missing cells, and `impossible` any such rows."""
        tally, fault = np.zeros((3, 1)), None
        tally[0] = block.n_rows if block.weights is None else block.weights.sum(dtype=np.float64)
        if gaps is not None and gaps.any():
            gaps = gaps.reshape(block.n_rows, -1)
            tally[0] = block.sums(~self._empty_rows(gaps)[:, None])[0]
            tally[1] = gaps.sum(axis=1) @ block.counted(np.ones(block.n_rows, bool))
        if impossible is not None and (impossible := block.counted(impossible)).any():
            tally[2] = impossible.sum()
            fault = self._fault_at(block, int(impossible.argmax()))
        return Part(Weighed(sets, Totals(tally, sums[None])), None, fault)

    def _fault_at(self, block: Block, row: int) -> Fault:
        """An impossible row, in the words of a component if it is outside all their supports."""
        alone = block.part(slice(row, row + 1))
        families = sorted(families_in(self), key=lambda family: isinstance(family, Atom))
        faults = [family.first_fault(alone) for family in families]
        if all(faults) and (first := faults[0]) and not first.incomplete:
            spec = self.components[0].row_spec
            if not (spec.ndim or spec.has_labels) and first.value in (0, 1):
                remedy = f"Add PointMass(value={first.value:g}) to the components."
                first = first._replace(remedy=remedy)
            elif families[0].support_bounds():  # which a family alone could estimate
                first = first._replace(remedy="Widen its bounds, or add a component for such rows.")
            return first._replace(position=block.position(row))
        value = alone.data.array().values.tolist()[0]
        rule = f"{self.model_name} needs rows that are possible"
        remedy = "It has no probability under the values that were given, or those of start=."
        return Fault(block.position(row), value, rule, remedy=remedy)

    def _empty_rows(self, gaps: Bools) -> Bools:
        """The rows that say nothing. A model of a target needs every one of its columns."""
        needs_every_column = self.named_parts[0].row_spec.target is not None
        return np.asarray(gaps.any(axis=1) if needs_every_column else gaps.all(axis=1))

    # The likelihood

    def expected_log_likelihood(self, weighed: Weighed) -> float:
        """That of the rows and their states together, which the M-step maximises."""
        values, counts = self.parameter_values(), self.counts_by_parameter(weighed.state_counts)
        total = sum(special.xlogy(n, values[name]).sum() for name, n in counts.items())
        return float(total + self.component_log_likelihoods(weighed).sum())

    def component_log_likelihoods(self, weighed: Weighed) -> Floats:
        """Each component's part of that."""
        totals = np.zeros(len(self.named_parts))
        for own, summary in zip(self.component_sets, weighed.sets, strict=True):
            for place, j in enumerate(own):
                component, statistics = self.named_parts[j], summary.take(place)
                if mixture := as_mixture(component):
                    assert isinstance(statistics, Weighed)
                    totals[j] = mixture.expected_log_likelihood(statistics)
                elif statistics.n > 0:
                    totals[j] = component.log_likelihood(component.adopt(statistics)[1])
        return totals

    def log_likelihood(self, summary: Expected[Weighed]) -> Floats:
        return summary.loglik_near(self)

    def score_fixed(self, data: Any, **reading: Any) -> Fit:
        with np.errstate(all="ignore"):
            return Fit(self, self.summarise_all(self.open_rows(data, **reading)), (), "fixed", 0)


def as_mixture(component: Model) -> Hidden | None:
    """The component, if it is itself a mixture."""
    return component if isinstance(component, Hidden) else None


def as_component(mixture: Hidden) -> BaseFamily:
    """A mixture is a family in all but how it is fitted, so `as_mixture` is asked before that."""
    return cast(BaseFamily, mixture)


def families_in(model: Model) -> Iterator[BaseFamily]:
    """The components, with those of any that is a mixture in its place."""
    for component in model.components if isinstance(model, Hidden) else [model]:
        if isinstance(component, Hidden):
            yield from families_in(component)
        else:
            assert isinstance(component, BaseFamily)
            yield component
