"""A sample of the rows, on which EM's starts are made and compete."""

from __future__ import annotations

from functools import cached_property
from itertools import islice
from typing import NoReturn

import numpy as np

from expfam._types import Floats
from expfam.core.components import FillsGaps, Product
from expfam.core.options import Options
from expfam.core.reading import Reader
from expfam.core.stats import Part
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.support import REAL
from expfam.errors import NoMLEError
from expfam.families.base import BaseFamily
from expfam.latent.ascent import HiddenAscent
from expfam.latent.emissions import Emissions
from expfam.latent.hidden import Hidden
from expfam.latent.partitions import Features, columns_of
from expfam.latent.updates import floors
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint

BUDGET = 3e6  # cells times components, over all the starts
FEWEST_STARTS, MOST_STARTS = 6, 36


class Trial:
    """A sample `block` of the reader's rows. `blank` has only the model's fixed parameters."""

    def __init__(self, blank: Hidden, reader: Reader, block: Block, is_all_rows: bool) -> None:
        self.blank, self.block, self._reader = blank, block, reader
        weights = np.ones(block.n_rows) if block.weights is None else block.weights * 1.0
        self.features = Features(block.data, weights, self._numeric_columns())
        self.floors = self._floors(is_all_rows)

    @cached_property
    def ascent(self) -> HiddenAscent:
        """EM on the sample."""
        return HiddenAscent(self.blank, self._reader.of_sample(self.block), self.floors)

    def _numeric_columns(self) -> set[int]:
        first, shape = self.blank.named_parts[0], self.block.data.shape
        if isinstance(first, Product):
            families = list(first.named_parts.values())
        else:
            families = [first] * (shape[1] if len(shape) > 1 else 1)
        return {j for j, family in enumerate(families) if not family.row_spec.has_labels}

    def _floors(self, is_all_rows: bool) -> Floats:
        """Columns that are constant or missing in the sample are measured on all the rows."""
        features = self.features
        unknown = [j for j in features.numeric if not features.deviations[j]]

        def of_block(block: Block) -> Part:
            columns = columns_of(block.data)
            moments = [Gaps.of(Gap.SQUARE, block.holding(columns[j]), REAL) for j in unknown]
            return Part(Joint(moments))

        deviations = features.deviations.copy()
        if unknown and not is_all_rows:
            part = self._reader.reduce(of_block, quiet=True)
            assert part is not None and isinstance(part.summary, Joint)
            measured = part.summary.take(0)
            for place, j in enumerate(unknown):
                column = measured.part(place, Gaps)
                # The starts fill gaps with the centres, so they take these too.
                features.centres[j], deviations[j] = np.nan_to_num([column.centre, column.gap])
        return floors(features.centres, deviations)

    @cached_property
    def _filled(self) -> Block:
        """The sample as a start takes it. With no model to fill gaps yet, the centres do."""
        if not isinstance(self.blank.named_parts[0], FillsGaps):
            return self.block
        rows = self.block.data.floats()
        return self.block.holding_numbers(np.where(np.isnan(rows), self.features.centres, rows))

    def starts(self, restarts: int | None, rng: np.random.Generator) -> list[Hidden]:
        """Models from varied partitions. By default, there are more for small data."""
        k = len(self.blank.named_parts)
        affordable = BUDGET / (self.features.points.size * k)
        count = restarts or (int(np.clip(affordable, FEWEST_STARTS, MOST_STARTS)) if k > 1 else 1)
        attempts = range(3 * count + 6)
        with serial_blas:
            found = (self.start_from(self.features.partition(k, i, rng)) for i in attempts)
            starts = list(islice(filter(None, found), count))
            if k > 1 and (even := self.start_from(np.full((k, self.block.n_rows), 1 / k))):
                self.ascent.trivial = self.ascent.expect(even).objective + 1e-3
        return starts

    def start_from(self, shares: Floats) -> Hidden | None:
        """The model fitted to these shares of the rows. None if a component has no estimate."""
        blank = self.blank
        shares = blank.emissions.less_atoms(self.block.data, shares * self.features.weights)
        components = blank.components
        for j, component in enumerate(components):
            if component.as_sufficient() is None:
                try:
                    components[j] = component.roughly_fitted(self.block.weighing(shares[j]))
                except NoMLEError:
                    return None
        sets = Emissions(components, blank.component_sets).summarise(self._filled, shares)
        return self.ascent.first_estimate(components, sets, blank.rough_counts(shares))

    def refuse(self) -> NoReturn:
        """Say why there is no start: in a component's own words, if it has no estimate alone."""
        components = self.blank.components
        everything = np.tile(self.features.weights, (len(components), 1))
        shares = self.blank.emissions.less_atoms(self.block.data, everything)
        for component, weights in zip(components, shares, strict=True):
            if free := component.free_parameters():
                component.fit_data(self.block.data, Options(free), sample_weight=weights)
        raise NoMLEError("No start gave every component an estimate. Use fewer, or pass start=.")

    def responsibilities(self, model: Hidden, weights: Floats) -> Floats:
        """Each component's probability given each row alone; 0 for a row that is impossible."""
        table, log_density = model.emissions.responsibilities(self.block.data, weights)
        return np.where(log_density > -np.inf, table, 0)

    def arranged(self, model: Hidden) -> Hidden:
        """The model with the components that were given alike in order."""
        blank = self.blank
        if not set(type(blank).domains) <= set(blank.free_parameters()):
            return model  # fixed weights or transitions tell the states apart
        alike: dict[BaseFamily, list[int]] = {}
        for j, component in enumerate(blank.components):
            alike.setdefault(component, []).append(j)
        order = np.arange(len(model.named_parts))
        for places in alike.values():
            if len(places) > 1:
                keys = self._sort_keys(model, places)
                order[places] = np.take(places, np.lexsort(keys.T[::-1]))
        return model if (np.diff(order) > 0).all() else model.reordered(order)

    def _sort_keys(self, model: Hidden, places: list[int]) -> Floats:
        """A row for each of these components: its mean or, with none, its parameters."""
        components = [model.named_parts[j] for j in places]
        has_target = components[0].row_spec.target is not None
        if not has_target and components[0].as_sufficient() is None:
            # Its own mean needs an integral, which may be infinite. That of its rows never is.
            k = len(model.named_parts)
            return self.features.means(self.responsibilities(model, np.full(k, 1 / k)))[places]
        keys = []
        for component in components:
            mean = None if has_target else component.mean
            values = component.parameter_values().values() if mean is None else [mean]
            keys.append(np.concatenate([np.ravel(value) for value in values]))
        return np.array(keys)
