"""What a picture is of: a fit, and a sample of its data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from expfam._types import Floats, Ints, Shape
from expfam.comparison.comparable import as_distribution_of_numbers, components_of, target_of
from expfam.core.model import Model
from expfam.core.parameters import listed
from expfam.core.reading import READING_OPTIONS, Reader
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.labels import ABSENT, as_list, positions, shortened
from expfam.data.partly_known import Ends, ends_of_rows, given_ends
from expfam.errors import DataError
from expfam.families.derived.truncated import Truncated
from expfam.families.univariate import Univariate
from expfam.latent.gated.classes import GatedClasses
from expfam.latent.hmm import HMM
from expfam.latent.mixture import Mixture
from expfam.plot.expectations import Chances, Spread, expectations
from expfam.plot.names import name_ticks, text
from expfam.plot.pieces import Piece, period_of, pieces_of, states_of, unmixed
from expfam.plot.steps import Steps, expected_shares, steps_of
from expfam.plot.style import MAX_BINNED, MAX_NAMED, MAX_POINTS
from expfam.plot.turns import Turn
from expfam.results.fit import Fit
from expfam.results.goodness.cells import as_bins
from expfam.results.survival import Survival, survival_of

if TYPE_CHECKING:
    from matplotlib.axis import XAxis, YAxis

M = TypeVar("M", bound=Model)

PICTURE_OPTIONS = ("columns", "shape", "log", "rate")
HEAVY = 10  # times as far from the median to the 99.9th percentile as to the 90th; 4 for exp(-x)


class Empirical(NamedTuple):
    """The distribution of one column of numbers. It is empty where no data were given."""

    values: Floats  # in order
    shares: Floats  # of the total weight

    def share_of(self, value: float | Floats) -> float:
        """That of the rows with exactly this value."""
        return float(self.shares[self.values == value].sum())


def _checked_shape(shape: Any) -> Shape | None:
    if shape is None:
        return None
    if np.shape(shape) != (2,) or not all(isinstance(n, Integral) and int(n) > 0 for n in shape):
        raise ValueError(f"shape must be an image's (height, width), not {shape!r}")
    return int(shape[0]), int(shape[1])


def _checked_rate(rate: object) -> float:
    if not (isinstance(rate, Real) and 0 < float(rate) < np.inf):
        raise ValueError(f"rate must be the number of rows in one unit of time, not {rate!r}")
    return float(rate)


def _reading_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that say how to read the data."""
    reading = {name: value for name, value in options.items() if name not in PICTURE_OPTIONS}
    if unknown := reading.keys() - READING_OPTIONS:
        raise TypeError(
            f"plot has no option {min(unknown)!r}. It takes {listed(PICTURE_OPTIONS)}, and those "
            "of fit that describe the rows, such as sample_weight. To change the style, use the "
            "Axes that it returns."
        )
    return reading


class Subject:
    """A fit, with the data and the options that the user gave."""

    def __init__(
        self,
        fit: Fit,
        data: Any,
        options: Mapping[str, Any],
        rivals: Sequence[tuple[str, Model]] = (),
    ) -> None:
        self.fit, self.data, self._rivals = fit, data, rivals[:MAX_NAMED]
        self.options = _reading_options(options)
        self.is_comparison = bool(rivals)
        self.is_partly_known = data is not None and bool(given_ends(self.options))
        if fit.is_partly_known and data is not None and not self.is_partly_known:
            raise ValueError(
                f"This {fit.model.model_name} was fitted to censored or truncated rows. Pass the "
                "event=, upper= or entry= of the fit, to plot them."
            )
        self._plain = self._with_mean_weights(fit.model)
        self.model: Model = self.seen(self._plain)
        self.components = components_of(self.model)
        self._log, self.rate = options.get("log"), _checked_rate(options.get("rate", 1))
        self.shape = _checked_shape(options.get("shape"))  # of an image that a row holds
        self._chosen = self._places_of(options.get("columns"))

    # The rows

    @cached_property
    def reader(self) -> Reader:
        """All of the data."""
        reader: Reader = self.fit.model.open_rows(self.data, **self.options)
        reader.require_passes("A plot")
        if reader.keyed or reader.shape:
            raise ValueError(
                "plot takes neither by= nor axis=. Pass the rows of one group, to fit[key].plot."
            )
        return reader

    def _with_mean_weights(self, model: Model) -> Model:
        """A mixture whose weights follow columns is drawn with their means over the rows."""
        if not isinstance(model, GatedClasses) or self.data is None:
            return model
        block = self._sample(MAX_BINNED)
        weights, own = model.row_weights(block)
        means = np.average(weights, axis=0, weights=own.row_weights())
        return model.plain.with_values({"weights": means})

    def rows(self, most: int) -> Block:
        """All of them, or a sample, in the columns of `model`. Their weights are positive."""
        block = self._sample(most)
        return block.holding(self._own_columns(block.data))

    def classified(self) -> tuple[Data, Ints]:
        """As many rows as can be points, and the likeliest component of each, or else -1."""
        model = self.fit.model
        if isinstance(model, HMM):
            return self.steps.rows, self.steps.path
        rows = self._sample(MAX_POINTS).data
        if isinstance(model, Mixture | GatedClasses):
            return self._own_columns(rows), model.predict(rows)
        return rows, np.zeros(rows.shape[0], np.intp)

    def _own_columns(self, rows: Data) -> Data:
        model = self.fit.model
        return model.own_columns(rows) if isinstance(model, GatedClasses) else rows

    def _sample(self, most: int) -> Block:
        block, _ = self.reader.sample(most, np.random.default_rng(0))
        if block is None or not (kept := block.counted(np.ones(block.n_rows, bool))).any():
            raise DataError("There are no rows to plot")
        weights = block.row_weights()
        return block.holding(block.data.take(np.flatnonzero(kept))).weighing(weights[kept])

    @cached_property
    def steps(self) -> Steps:
        """Those of an HMM's data."""
        assert isinstance(self.model, HMM)
        return steps_of(self.model, self.reader, MAX_POINTS)

    @cached_property
    def binned(self) -> Block:
        """The rows for a histogram, of the first column that is shown."""
        block = self.rows(MAX_BINNED)
        return block.holding(self._column(block.data, self.places[0]))

    @cached_property
    def empirical(self) -> Empirical:
        """That of the same column, where it holds numbers."""
        if self.data is None:
            return Empirical(np.zeros(0), np.zeros(0))
        if self.is_partly_known:
            _, stops, levels = self.survival
            shares = -np.diff(levels, prepend=1)
            return Empirical(stops[stops < np.inf], shares[stops < np.inf])
        values, weights = self.binned.data.floats(), self.binned.weights
        assert weights is not None
        if turn := self.binned_turn:
            values = turn.holding(values)
        order = np.argsort(values)
        order = order[np.isfinite(values[order])]
        if not len(order):
            raise DataError("There are no values to plot")
        return Empirical(values[order], weights[order] / weights[order].sum())

    # Rows that may be partly known

    @cached_property
    def _observed(self) -> tuple[Ends, Floats]:
        ends, weights = ends_of_rows(self.rows(MAX_BINNED), self._plain.row_spec)
        if not len(weights):
            raise DataError("There are no values to plot")
        return ends, weights

    @property
    def ends(self) -> Ends:
        """What is known of each row that is shown."""
        return self._observed[0]

    @property
    def n_shown(self) -> float:
        """Their total weight."""
        return float(self._observed[1].sum())

    @cached_property
    def survival(self) -> Survival:
        """Their distribution, with no family assumed."""
        return survival_of(*self._observed)

    @cached_property
    def bins(self) -> Floats | None:
        """The edges, if the rows are known only by bins that do not overlap."""
        bins = as_bins(self.ends, whole=False) if self.is_partly_known else None
        edges = np.zeros(0) if bins is None else np.union1d(bins.low, bins.high)
        return edges[np.isfinite(edges)] if np.isfinite(edges).sum() > 2 else None

    @cached_property
    def entry(self) -> float | None:
        """The least, if it cuts off any of the model. The rows say nothing of what lies below."""
        is_regression = target_of(self.fit.model) is not None
        if is_regression or not self.is_partly_known or self.ends.entry is None:
            return None
        entry, model = float(self.ends.entry.min()), self.fit.model
        return entry if entry > -np.inf and model.cdf(entry) > 0 else None

    def seen(self, model: M) -> M | Truncated:
        """A model of the rows as they are seen, which is above that entry."""
        if self.entry is None:
            return model
        has_mass = model.row_spec.has_mass_at(np.floor(np.asarray(self.entry)))
        return Truncated(model, low=np.nextafter(self.entry, np.inf) if has_mass else self.entry)

    # The curves, and their axes

    @cached_property
    def curves(self) -> list[tuple[str, Univariate]]:
        """The models of single values to draw, with their names."""
        named = self._rivals or [(self.fit.model.full_name, self._plain)]
        seen = [(text(name), self.seen(model)) for name, model in named]
        return [(name, model) for name, model in seen if isinstance(model, Univariate)]

    @cached_property
    def has_log_chances(self) -> bool:
        """Whether densities and tails go on a log axis, as they do for a heavy tail."""
        model = as_distribution_of_numbers(self.model)
        if self._log is not None or model is None or model.row_spec.has_labels:
            return bool(self._log)
        # A model's tail matters only as far out as the rows reach, which censoring may cut short.
        reach = 0.999 if self.data is None else min(0.999, float(self.empirical.shares.sum()))
        middle, high, far = model.ppf([0.5, 0.9, reach])
        return bool(far - middle > HEAVY * (high - middle) > 0)

    @cached_property
    def has_log_values(self) -> bool:
        """Whether the values do too, for which they must be positive."""
        if not self.has_log_chances or (model := as_distribution_of_numbers(self.model)) is None:
            return False
        return bool(model.ppf(1e-3) > 0 and np.all(self.empirical.values[:1] > 0))

    # The columns

    @cached_property
    def _names(self) -> Sequence[Hashable]:
        """Of all the model's columns; their numbers, if they have no other."""
        _, first = unmixed(self.components[0])[0]
        return self.model.column_names or range(first.row_spec.width or 1)

    def _places_of(self, columns: Any) -> list[int] | None:
        if columns is None:
            return None
        if not self.model.row_spec.ndim:
            raise ValueError(
                f"columns= picks among several columns, but this {self.model.model_name} has one. "
                "Leave it out, and pass that column as the data."
            )
        is_one = not np.iterable(columns) or isinstance(columns, str)
        is_one = is_one or (isinstance(columns, tuple) and columns in self._names)
        wanted = [columns] if is_one else list(columns)
        places = positions(
            [each if isinstance(each, Hashable) else None for each in wanted], self._names
        )
        if not wanted or (places == ABSENT).any():
            raise ValueError(
                f"columns= must name some of {shortened(self._names)}, not {shortened(wanted)}"
            )
        chosen: list[int] = places.tolist()
        return chosen

    @cached_property
    def places(self) -> Sequence[int]:
        """Of the columns to show, in order. A picture that has room for fewer takes the first."""
        if self._chosen is not None:
            return self._chosen
        target = target_of(self.model)
        return range(len(self._names)) if target is None else [self._names.index(target)]

    def column_name(self, place: int) -> Hashable:
        """Its label, or else its number."""
        return self._names[place]

    def column_title(self, place: int) -> str:
        """What to write along an axis that shows it."""
        if self.model.row_spec.ndim:
            return text(self._names[place]) if self.model.column_names else f"column {place}"
        head = None if self.data is None else self.reader.head
        name = None if head is None else head.name
        return text(name or "value")

    def _column(self, rows: Data, place: int) -> Data:
        return rows.column(place) if self.model.row_spec.ndim else rows

    def pieces_in(self, place: int) -> list[Piece]:
        """Those of one column; none where its distribution alone is not known."""
        return (pieces_of(self.components, [place]) or [[]])[0]

    @cached_property
    def pieces(self) -> list[list[Piece]] | None:
        """Those of each column that is shown."""
        return pieces_of(self.components, self.places)

    @cached_property
    def expectations(self) -> list[Chances | Spread] | None:
        """What the components expect in each of them."""
        return expectations(self.components, self.places, self.pieces)

    def turn(self, place: int, angles: Floats) -> Turn | None:
        """The one in which to draw a column's values, if they are angles."""
        if not (period := period_of(self.pieces_in(place))):
            return None
        used = Turn.used_by(angles, period)
        if (ordered := as_distribution_of_numbers(self.model)) is None:
            return used
        # A model with quantiles has cut the circle already, opposite its peak.
        return Turn.around(float(used.holding(ordered.ppf(0.5))), period)

    @cached_property
    def binned_turn(self) -> Turn | None:
        """That of the column of the histogram."""
        angles = np.zeros(0) if self.data is None else self.binned.data.floats()
        return self.turn(self.places[0], angles)

    def along(self, axis: XAxis | YAxis, rows: Data, place: int) -> Floats:
        """Where a column's values lie. Labels go by their rank, and are written along the axis."""
        column, pieces = self._column(rows, place), self.pieces_in(place)
        states = states_of(pieces)
        if not states and (pieces or column.numeric):
            return column.floats()
        found = column.labels()
        labels = as_list(found.labels)
        states = list(dict.fromkeys([*states, *labels]))
        name_ticks(axis, states)
        ranks = found.recoded(positions(labels, states))
        return np.where(ranks == ABSENT, np.nan, ranks)

    # The components

    @cached_property
    def shares(self) -> Floats:
        """Each component's share of the rows."""
        model = self.model
        if not isinstance(model, HMM):
            return model.weights if isinstance(model, Mixture) else np.ones(1)
        if self.data is None:
            return expected_shares(model, self.fit.n)
        if not (total := self.steps.totals.sum()):
            raise DataError("There are no rows to plot")
        shares: Floats = self.steps.totals / total
        return shares

    def component_title(self, number: int, noun: str = "component") -> str:
        """With its share. An HMM's are always called states."""
        noun, share = "state" if isinstance(self.model, HMM) else noun, self.shares[number]
        return f"{noun} {number} ({'<1%' if 0 < share < 0.005 else f'{share:.0%}'})"
