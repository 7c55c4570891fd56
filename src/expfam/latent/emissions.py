"""The components during one E-step: their scores of a block, and their statistics of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from expfam._build import kernels
from expfam._types import Array, AxisIndex, Bools, Codes, Floats
from expfam.core.components import (
    Atom,
    FillsGaps,
    Gaussian,
    GaussianSums,
    Product,
    Whitened,
    as_gaussian,
)
from expfam.core.model import Model
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.families.base import BaseFamily
from expfam.latent.flat.layout import is_flat, scorer_of
from expfam.latent.flat.rows import NotFlat
from expfam.summaries.base import Summary
from expfam.summaries.totals import Totals

Stage = kernels.Stage
M = TypeVar("M", bound=Model)


class HasComponents(ABC):
    """A model with hidden states. If its rows are independent, it can be a component itself."""

    @abstractmethod
    def weigh(self, block: Block) -> Part:
        """A block's `Weighed`, whose totals are the log-likelihood and then the state counts."""


def stacked(members: Sequence[M]) -> M:
    """Members of one family as one model with a batch axis. What is free in any is free in it."""
    by_parameter = zip(*(member.parameter_values().values() for member in members), strict=True)
    values = {
        name: None if any(value is None for value in each) else np.array(each)
        for name, each in zip(members[0].domains, by_parameter, strict=True)
    }
    return members[0].with_values(values)


def stackable_sets(components: Sequence[BaseFamily]) -> list[list[int]]:
    """The numbers of the components, in sets that can each be stacked."""
    sets: dict[Hashable, list[int]] = {}
    for j, component in enumerate(components):
        key = None if isinstance(component, HasComponents) else component.stack_key()
        sets.setdefault(j if key is None else key, []).append(j)
    return list(sets.values())


@dataclass(eq=False)
class Weighed(Summary):
    """Of one group of rows: each set's statistics, with a batch axis over its components."""

    sets: list[Summary]
    totals: Totals  # the log-likelihood, and then the counts of the states

    def __post_init__(self) -> None:
        self.tally = self.totals.tally

    @property
    def state_counts(self) -> Floats:
        """The expected counts behind the model's own probabilities, end to end."""
        return self.totals.sums[..., 1:]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.sets)

    @classmethod
    def join(cls, parts: Sequence[Weighed], max_memory: float) -> Weighed:
        sets = zip(*(part.sets for part in parts), strict=True)
        totals = Totals.join([part.totals for part in parts], max_memory)
        return cls([same[0].join(same, max_memory) for same in sets], totals)

    def pool(self, codes: Codes, n_groups: int) -> Weighed:
        sets = []
        for joined in self.sets:
            n_components = len(joined.n) // len(codes)
            components = np.tile(np.arange(n_components, dtype=np.int32), len(codes))
            sets.append(joined.pool(components, n_components))
        return Weighed(sets, self.totals.pool(codes, n_groups))

    def take(self, *index: AxisIndex) -> Weighed:
        return Weighed(self.sets, self.totals.take(*index))


class Pass(NamedTuple):
    """What the compiled E-step gives."""

    log_likelihood: float
    counts: Floats  # the weight of each component's rows
    sets: list[Summary]


class CompiledGaussians:
    """Gaussian components of one family, which one kernel scores and summarises.

    The kernel takes only whole rows of finite numbers. Each method says if it met any other.
    """

    def __init__(self, form: Gaussian, whitened: Whitened) -> None:
        self._form, self._whitened = form, whitened

    @classmethod
    def of(cls, stack: Model, diagonal: bool) -> CompiledGaussians | None:
        """None if the family is not Gaussian, or if the kernel's squares would leave float64."""
        if (form := as_gaussian(stack)) is None:
            return None
        whitened = form.whitened(diagonal)
        return cls(form, whitened) if 1e-130 < np.abs(whitened.factors).max() < 1e130 else None

    def _rows(self, data: Data) -> Array | None:
        if not data.numeric or not data.shape[0]:
            return None
        if prod(data.shape[1:]) != self._whitened.means.shape[1]:
            return None
        return data.numbers().reshape(data.shape[0], -1)

    def write_scores(self, data: Data, table: Floats) -> bool:
        """Fill the table with each component's log density of each row, if the kernel can."""
        if (rows := self._rows(data)) is None:
            return False
        means, factors, peaks = self._whitened
        done = kernels.gaussian_pass(rows, None, means, factors, peaks, Stage.SCORES, table)
        return done is not None

    def mix(self, block: Block, weights: Floats) -> Pass | None:
        """The whole E-step of a mixture with these weights."""
        if (rows := self._rows(block.data)) is None:
            return None
        means, factors, peaks = self._whitened
        offsets = peaks + np.log(weights)
        sums = kernels.gaussian_pass(
            rows, block.weights, means, factors, offsets, Stage.FUSED, None
        )
        return None if sums is None else self._from_sums(*sums)

    def summarise(self, block: Block, responsibilities: Floats) -> Pass | None:
        """The statistics, where each component's weight of each row is known."""
        if (rows := self._rows(block.data)) is None:
            return None
        means, factors, peaks = self._whitened
        sums = kernels.gaussian_pass(
            rows, block.weights, means, factors, peaks, Stage.WEIGHED, responsibilities
        )
        return None if sums is None else self._from_sums(*sums)

    def _from_sums(
        self, log_likelihood: float, counts: Floats, first: Floats, second: Floats
    ) -> Pass:
        """From the sums of first and second powers, about the components' present means."""
        per_row = np.divide(1, counts, out=np.zeros(len(counts)), where=counts > 0)[:, None]
        shift = first * per_row
        if second.ndim == 2:
            spread = np.maximum(second * per_row - shift**2, 0)
        else:
            second = np.tril(second) + np.tril(second, -1).swapaxes(1, 2)
            spread = second * per_row[..., None] - shift[..., None] * shift[:, None]
        means = self._whitened.means
        centre = means + shift
        tally = np.vstack([counts, np.zeros((2, len(counts)))])
        moments = GaussianSums(tally, centre, shift - (centre - means), spread)
        return Pass(log_likelihood, counts, [self._form.summary_of_sums(moments)])


class Emissions:
    """The components, with each of the `sets` stacked so that it is worked on at once.

    Tables of scores and of responsibilities have the components along their first axis.
    """

    def __init__(
        self, components: Sequence[BaseFamily], sets: list[list[int]], diagonal: bool = False
    ) -> None:
        self._components, self._sets = components, sets
        atoms = [each.atom_location for each in components if isinstance(each, Atom)]
        self._atoms = [location for location in atoms if location is not None]
        # The components that give way to the atoms.
        self._densities = [
            j for j, each in enumerate(components) if atoms and each.row_spec.measure != "mass"
        ]
        self.compiled: CompiledGaussians | None = None
        if len(sets) == 1 and as_gaussian(components[0]) is not None:
            stack = self._stacks[0] if len(components) > 1 else stacked(components)
            if not stack.free_parameters() and not components[0].batch_shape:
                self.compiled = CompiledGaussians.of(stack, diagonal)

    @cached_property
    def _stacks(self) -> list[BaseFamily]:
        members = ([self._components[j] for j in own] for own in self._sets)
        return [stacked(each) if len(each) > 1 else each[0] for each in members]

    @cached_property
    def _flat_scorer(self) -> Callable[[Block, Floats], None] | None:
        """One kernel for all the columns of a product, in place of a call for each."""
        first = self._components[0]
        is_flat_product = len(self._sets) == 1 and isinstance(first, Product) and is_flat(first)
        is_single = not any(each.batch_shape for each in self._components)
        return scorer_of(self._components) if is_flat_product and is_single else None

    def _at_an_atom(self, data: Data) -> Bools:
        return np.isin(data.floats(), self._atoms)

    def less_atoms(self, data: Data, shares: Floats) -> Floats:
        """A copy of the shares, in which no density has any of a row that equals an atom."""
        shares = shares.copy()
        if self._densities:
            shares[self._densities] *= ~self._at_an_atom(data)
        return shares

    def write_scores(self, rows: Block, table: Floats) -> None:
        """Put the `scores` in a table, which may be a view with any strides."""
        if not (self.compiled and self.compiled.write_scores(rows.data, table)):
            table[...] = self.scores(rows.data)
        if rows.known is not None:
            table[_ruled_out(rows.known, len(table))] = -np.inf

    def scores(self, data: Data) -> Floats:
        """Each component's log density of each row."""
        first = self._components[0]
        is_list_of_rows = len(data.shape) == 1 + first.row_spec.ndim and not first.batch_shape
        if is_list_of_rows and self.compiled:
            table = np.empty((len(self._components), data.shape[0]))
            if self.compiled.write_scores(data, table) and not np.isnan(table.sum()):
                return table
        if is_list_of_rows and data.shape[0] and self._flat_scorer:
            table = np.empty((len(self._components), data.shape[0]))
            with suppress(NotFlat):
                self._flat_scorer(Block(data, None, np.inf, int), table)
                return table
        found: dict[int, Floats] = {}
        for own, stack in zip(self._sets, self._stacks, strict=True):
            # A family that fills gaps does so for one model at a time.
            if len(own) > 1 and is_list_of_rows and not isinstance(stack, FillsGaps):
                down_a_column = stack.members_at((slice(None), None))
                found.update(zip(own, down_a_column.logpdf_rows(data), strict=True))
            else:
                found.update((j, self._components[j].logpdf_rows(data)) for j in own)
        scores = np.array(np.broadcast_arrays(*(found[j] for j in sorted(found))), np.float64)
        if densities := self._densities:
            scores[densities] = np.where(self._at_an_atom(data), -np.inf, scores[densities])
        return scores

    def joint_scores(self, data: Data, weights: Floats) -> Floats:
        """log p(row, component), where the components have these weights."""
        scores, log_weights = np.moveaxis(self.scores(data), 0, -1), np.log(weights)
        joint = np.where(log_weights > -np.inf, scores + log_weights, -np.inf)
        return np.ascontiguousarray(np.moveaxis(joint, -1, 0))

    def responsibilities(
        self, data: Data, weights: Floats, known: Codes | None = None
    ) -> tuple[Floats, Floats]:
        """Each component's probability given each row, and the log density of the row."""
        table = self.joint_scores(data, weights)
        if known is not None:
            table[_ruled_out(known, len(table))] = -np.inf
        log_density = kernels.responsibilities(table.reshape(len(table), -1))
        return table, log_density.reshape(table.shape[1:])

    def summarise(self, block: Block, shares: Floats) -> list[Summary]:
        """The statistics of each set. `shares` holds each component's weight of each row."""
        return [self._summarise_set(own, block, shares) for own in self._sets]

    def _summarise_set(self, own: list[int], block: Block, shares: Floats) -> Summary:
        first = self._components[own[0]]
        fills_gaps = isinstance(first, FillsGaps) and not first.free_parameters()
        if len(own) == 1 or fills_gaps:
            each = [_expected_summary(self._components[j], block.weighing(shares[j])) for j in own]
            return each[0].join(each, block.max_memory)
        # The rows once for each component, as groups.
        data = block.data.take(np.tile(np.arange(block.n_rows), len(own)))
        rows = Block(data, shares[own].reshape(-1), block.max_memory, block.position, len(own))
        summary: Summary = first.summarise(rows)
        return summary


def mixed(
    scorer: Callable[[Block, Floats], None], frequencies: Floats, block: Block
) -> tuple[Floats, Floats]:
    """Each component's share of each row, and the row's log density, with no regard to order."""
    table = np.empty((len(frequencies), block.n_rows))
    scorer(block, table)
    table += np.log(frequencies)[:, None]
    return table, kernels.responsibilities(table)


def _ruled_out(known: Codes, k: int) -> Bools:
    """For each state and row, whether the row is known to be in another."""
    is_other: Bools = (known >= 0) & (known != np.arange(k)[:, None])
    return is_other


def _expected_summary(component: BaseFamily, block: Block) -> Summary:
    if isinstance(component, HasComponents):
        return component.weigh(replace(block, known=None, edges=None)).summary
    summarise: Callable[[Block], Summary] = component.summarise
    if isinstance(component, FillsGaps) and not component.free_parameters():
        summarise = component.expected_summary
    return summarise(block)
