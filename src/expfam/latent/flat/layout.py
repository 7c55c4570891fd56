"""Where the parameters of a mixture or an HMM lie in the flat vector that the kernels take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from typing import cast

import numpy as np

from expfam._build import kernels
from expfam._types import Floats, Ints
from expfam.core.components import (
    Entries,
    Flat,
    FlatCounts,
    FlatGaussian,
    FlatLabels,
    Product,
    leaves_of,
)
from expfam.core.model import Model
from expfam.data.block import Block
from expfam.families.base import BaseFamily
from expfam.latent.flat.rows import Encoder, FlatData, LabelColumns, kernel_rows


def is_flat(component: Model) -> bool:
    """Whether components like this one can be laid out."""
    distinct = {id(leaf): leaf for leaf in leaves_of(component)}.values()
    return all(isinstance(leaf, Flat) and leaf.is_flat() for leaf in distinct)


def _flat_leaves(component: Model) -> Sequence[Flat]:
    """Of a component that `is_flat`."""
    return cast(Sequence[Flat], leaves_of(component))


@cache
def _kind_of(family: type) -> int:
    """The place of its section among a point's."""
    return [issubclass(family, kind) for kind in (FlatGaussian, FlatCounts, FlatLabels)].index(True)


class Layout:
    """For components that differ only in their values, on rows of `width` columns.

    A point has the `n_states` probabilities of the states, and then the sections that
    flat_plan.pxi lists.
    """

    def __init__(
        self, like: Model, k: int, width: int, covariance: str, in_sequences: bool
    ) -> None:
        leaves = _flat_leaves(like)
        self.k, self.width, self.covariance, self.in_sequences = k, width, covariance, in_sequences
        self._leaf_width = width // len(leaves)
        is_joint = like.row_spec.ndim == 1 and not isinstance(like, Product)
        self.is_diagonal = not is_joint or covariance in ("diag", "spherical")
        self._sizes = [len(self._entries_of(leaf)) for leaf in leaves]
        kinds = np.array([_kind_of(type(leaf)) for leaf in leaves])
        gaussian, counted, labelled = (np.flatnonzero(kinds == kind).tolist() for kind in range(3))
        self.label_sizes = [self._sizes[j] for j in labelled]
        self.encoder = Encoder(
            width,
            list(range(width)) if is_joint else gaussian,
            counted,
            _label_columns(leaves, labelled, self.label_sizes),
            sum(self.label_sizes),
            self.is_diagonal,
            in_sequences,
        )
        d = self.n_gaussian = len(self.encoder.gaussian)
        self.n_states = k * (k + 1) if in_sequences else k
        lengths = np.array(
            [d, d if self.is_diagonal else d * d, len(counted), sum(self.label_sizes)]
        )
        starts = self.n_states + k * (np.cumsum(lengths) - lengths)
        self.size = int(self.n_states + k * lengths.sum())
        # For each component, the places of its entries in each section.
        self.means, self.roots, self.rates, self.probs = (
            start + np.arange(k * length).reshape(k, length)
            for start, length in zip(starts, lengths, strict=True)
        )
        self._places = np.hstack([self.means, self.roots])
        if not is_joint:
            self._places = self._places_by_column(kinds)

    def _entries_of(self, leaf: Flat) -> Entries:
        return leaf.flat_entries(self._leaf_width, self.is_diagonal)

    def _places_by_column(self, kinds: Ints) -> Ints:
        """Those of each column's entries in turn."""
        kind_of_entry = np.repeat(kinds, self._sizes)
        places = np.empty((self.k, len(kind_of_entry)), np.intp)
        pairs = np.stack([self.means, self.roots], axis=2).reshape(self.k, -1)
        for kind, section in enumerate([pairs, self.rates, self.probs]):
            places[:, kind_of_entry == kind] = section
        return places

    @cached_property
    def diagonals(self) -> Ints:
        """The places of each component's standard deviations, or of its factor's diagonal."""
        places: Ints = self.roots[:, :: 1 if self.is_diagonal else self.n_gaussian + 1]
        return places

    @property
    def seconds_per_row(self) -> float:
        """Roughly, of one thread's E-step."""
        d, n_lookups = self.n_gaussian, self.width - self.n_gaussian
        of_gaussians = 0.3 * d + (0 if self.is_diagonal else 0.07 * d * d)
        of_chain = 20 + 0.5 * self.k**2 if self.in_sequences else 0
        return 1e-9 * (self.k * (1.5 + of_gaussians + 0.25 * n_lookups) + 3 + of_chain)

    def point_of(self, states: Floats, components: Sequence[Model]) -> Floats:
        """With NaN for whatever is free."""
        point = np.zeros(self.size)
        point[: self.n_states] = states
        entries: dict[int, Entries] = {}  # so that a component that is repeated is read once
        for component, places in zip(components, self._places, strict=True):
            if id(component) not in entries:
                each = [self._entries_of(leaf) for leaf in _flat_leaves(component)]
                entries[id(component)] = each[0] if len(each) == 1 else list(chain(*each))
            point[places] = entries[id(component)]
        return point

    def components_at(self, point: Floats, blanks: Sequence[BaseFamily]) -> list[BaseFamily]:
        """The components whose free parameters are as the point has them."""
        ends = np.cumsum(self._sizes).tolist()
        spans = [slice(end - size, end) for end, size in zip(ends, self._sizes, strict=True)]

        def component_at(blank: BaseFamily, entries: Floats) -> object:
            leaves = _flat_leaves(blank)
            if not isinstance(blank, Product):
                return leaves[0].with_flat_entries(entries, self.width)
            listed, pairs = entries.tolist(), zip(leaves, spans, strict=True)
            return blank.with_parts([leaf.with_flat_entries(listed[at], 1) for leaf, at in pairs])

        return cast(list[BaseFamily], list(map(component_at, blanks, point[self._places])))


def _label_columns(
    leaves: Sequence[Flat], labelled: Sequence[int], sizes: Sequence[int]
) -> list[LabelColumns]:
    first_lines = np.cumsum([0, *sizes])
    alike: dict[object, tuple[FlatLabels, list[int]]] = {}
    for lookup, place in enumerate(labelled):
        leaf = leaves[place]
        assert isinstance(leaf, FlatLabels) and isinstance(leaf, Model)
        key = type(leaf), *leaf.fixed_settings().values()
        alike.setdefault(key, (leaf, []))[1].append(lookup)
    return [
        LabelColumns(leaf, [labelled[i] for i in lookups], lookups, first_lines[lookups])
        for leaf, lookups in alike.values()
    ]


class Form:
    """A layout with its constraints, and the kernel for them. It can be sent to a worker.

    `given` is a point with NaN for each entry that is free.
    """

    def __init__(self, layout: Layout, given: Floats, floors: Floats, pseudocount: float) -> None:
        self.layout, self.given, self.floors, self.pseudocount = layout, given, floors, pseudocount

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in self.__dict__.items() if name != "kernel"}

    @cached_property
    def kernel(self) -> kernels.FlatModel:
        """Of whichever build this process runs."""
        layout = self.layout
        return kernels.FlatModel(
            layout.k,
            layout.in_sequences,
            layout.is_diagonal,
            layout.covariance,
            self.floors,
            len(layout.encoder.counted),
            layout.label_sizes,
            self.given,
            self.pseudocount,
        )

    def encoded(self, block: Block) -> Block:
        """The block with `FlatData`, which it may have already."""
        return (
            block if isinstance(block.data, FlatData) else self.layout.encoder.encoded(block).block
        )

    def over(self, block: Block) -> kernels.FlatPass:
        """Room for passes over a block."""
        return kernels.FlatPass(self.kernel, kernel_rows(self.encoded(block)))

    def write_scores(self, point: Floats, block: Block, table: Floats) -> None:
        """Each component's log density of each row, to a table of any strides."""
        self.over(block).write_scores(point, table)


def scorer_of(components: Sequence[Model]) -> Callable[[Block, Floats], None]:
    """`Form.write_scores` for flat products that have every parameter set."""
    k, width = len(components), len(leaves_of(components[0]))
    layout = Layout(components[0], k, width, "full", False)
    point = layout.point_of(np.ones(k), components)
    return partial(Form(layout, point, np.zeros(layout.n_gaussian), 0).write_scores, point)
