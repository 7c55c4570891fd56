"""Rows that are partly known: censored, binned or truncated, by `event=`, `upper=` and `entry=`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Ints, Shape
from expfam.data.block import Block, Position
from expfam.data.columns import ArrayData, Box, Data, FrameData
from expfam.data.containers import as_data
from expfam.data.labels import as_list
from expfam.data.row_spec import RowSpec
from expfam.data.support import Support
from expfam.errors import DataError

END_OPTIONS = ("event", "upper", "entry")
TRUTHS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "0"], 0.0),
}


def given_ends(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the three options that were given, with one number as a float."""
    given = {name: options[name] for name in END_OPTIONS if options.get(name) is not None}
    if "event" in given and "upper" in given:
        raise ValueError(
            "Give event= or upper=, not both. A row that is only known to be greater than x has "
            "an upper of inf."
        )
    # An int would be taken for the name of a column.
    return {
        name: float(value) if isinstance(value, Real | np.bool_) else value
        for name, value in given.items()
    }


def require_order(spec: RowSpec, purpose: str) -> None:
    """Raise ValueError unless the rows are independent numbers on a line."""
    spec = spec.of_ordered_value
    if spec.target is not None:
        raise ValueError(f"{purpose} takes one regression, and not a mixture that holds any")
    kinds = {"labels": spec.has_labels, "angles": spec.period, "sequences": spec.in_sequences}
    kinds["several columns"] = bool(spec.ndim)
    if unordered := [kind for kind, holds in kinds.items() if holds]:
        raise ValueError(
            f"{purpose} needs a model of single numbers on a line, or one Regression of those. "
            f"This is a model of {unordered[0]}."
        )


class Ends(NamedTuple):
    """What is known of each row: it lies in (low, high], or is exact where the two are equal."""

    low: Floats
    high: Floats
    entry: Floats | None  # the row was seen only because it is above this

    def take(self, rows: slice | Bools | Ints) -> Ends:
        """Some of the rows."""
        entry = None if self.entry is None else self.entry[rows]
        return Ends(self.low[rows], self.high[rows], entry)

    @classmethod
    def joined(cls, parts: Sequence[Ends]) -> Ends:
        """The rows of each in turn."""
        lows, highs, entries = zip(*parts, strict=True)
        entry = None if entries[0] is None else np.concatenate(entries)
        return cls(np.concatenate(lows), np.concatenate(highs), entry)


class PartlyKnown(Data):
    """Values, with the options that say how much is known of each. All are cut alike."""

    numeric = True

    def __init__(self, values: Data, options: Mapping[str, Data]) -> None:
        self.values, self.options = values, options
        self.shape, self.name = values.shape, values.name

    @classmethod
    def of(
        cls, values: Data, given: Mapping[str, Any], reduced: tuple[int, ...] = ()
    ) -> PartlyKnown:
        """With the user's options, each of which is one number or lines up with the values."""
        shape = values.shape
        return cls(
            values,
            {
                name: ArrayData(np.broadcast_to(option, shape))
                if isinstance(option, float)
                else spread_over(f"{name}=", as_data(option), shape, reduced)
                for name, option in given.items()
            },
        )

    def _each(self, change: Callable[[Data], Data]) -> PartlyKnown:
        options = {name: change(option) for name, option in self.options.items()}
        return PartlyKnown(change(self.values), options)

    def box(self, index: Box) -> PartlyKnown:
        return self._each(lambda part: part.box(index))

    def rearranged(self, rearrange: Callable[[Array], Array]) -> PartlyKnown:
        return self._each(lambda part: part.rearranged(rearrange))

    def prepared(self) -> PartlyKnown:
        return self._each(lambda part: part.prepared())

    def array(self) -> ArrayData:
        return self.values.array()

    def missing(self) -> Bools:
        return self.values.missing()

    def followed_by(self, others: Sequence[Data]) -> PartlyKnown:
        rest = [other for other in others if isinstance(other, PartlyKnown)]
        options = {
            name: option.followed_by([other.options[name] for other in rest])
            for name, option in self.options.items()
        }
        return PartlyKnown(self.values.followed_by([other.values for other in rest]), options)

    def _numbers_of(self, name: str) -> Array:
        option = self.options[name]
        if name == "event" and not option.numeric:
            labels, codes = option.labels()
            truths = [TRUTHS.get(str(label).strip().lower(), label) for label in as_list(labels)]
            known = [truth if isinstance(truth, Real) else np.nan for truth in truths]
            return np.array([*known, np.nan], np.float64)[codes]  # a gap's code is -1
        try:
            return option.numbers().reshape(-1)
        except DataError as error:
            raise DataError(f"{name}=: {error}") from None

    def checked(self, spec: RowSpec) -> PartlyKnown:
        """Itself, if every row is right. Once it is cut, an error could not name the row."""

        def position(row: int) -> Position:
            index = tuple(map(int, np.unravel_index(row, self.shape)))
            return index if len(index) > 1 else row

        self.ends(spec, position)
        return self

    def ends(
        self, spec: RowSpec, position: Callable[[int], Position] = int, weights: Array | None = None
    ) -> Ends:
        """In row-major order, and checked in each row that is present and has weight."""
        low = high = np.ascontiguousarray(self.values.floats().reshape(-1))
        entry = None

        def require(is_right: Bools, name: str, rule: str) -> None:
            if is_right.all():
                return
            wrong = ~is_right & ~(np.isnan(low) & ~np.isfinite(high))
            if len(rows := np.flatnonzero(wrong if weights is None else wrong & (weights > 0))):
                row = int(rows[0])
                flat = self.rearranged(np.ravel) if len(self.shape) != 1 else self
                value = flat.options[name].box((slice(row, row + 1),)).array()
                shown = np.nan if value.full_mask()[0] else as_list(value.values)[0]
                raise DataError(
                    f"{name}= must {rule}, but at index {position(row)} it is {shown!r} and x is "
                    f"{low[row]}." + (f" {len(rows)} rows are so." if len(rows) > 1 else "")
                )

        if "event" in self.options:
            high = kernels.upper_ends(low, self._numbers_of("event"))
            rule = "be true, yes or 1 where x is exact, and false, no or 0 where it is censored"
            require(~np.isnan(high), "event", rule)
        elif "upper" in self.options:
            high = np.ascontiguousarray(self._numbers_of("upper"), np.float64)
            require(low <= high, "upper", "be at least x, with inf or -inf for an end that is open")
        if "entry" in self.options:
            entry = np.ascontiguousarray(self._numbers_of("entry"), np.float64)
            if (is_above := entry > low).any():
                # A value at its entry may have been rounded down, to be kept as a float32.
                with np.errstate(over="ignore"):
                    is_rounded = is_above & np.isfinite(low) & (entry.astype(np.float32) == low)
                entry = np.where(is_rounded, low, entry)
            is_open = (low == -np.inf) & (entry < high)
            require((entry <= low) | is_open, "entry", "be at most x, with -inf for no truncation")
            is_excluded = (entry == high) & spec.has_mass_at(high)
            require(~is_excluded, "entry", "be below a count, which is not seen at its entry")
            low = np.where(is_open, entry, low) if is_open.any() else low
        return Ends(low, high, entry)


class Bounded(ArrayData):
    """Partly known rows once they are checked. The values are typical of their `ends`."""

    def __init__(self, typical: Floats, ends: Ends) -> None:
        super().__init__(typical)
        self.ends = ends


def bounded(block: Block, spec: RowSpec, limits: Support) -> Block:
    """The block with `Bounded` data, if its rows are partly known.

    A row that says nothing is missing, and one that the limits rule out has a value outside them.
    """
    if not isinstance(block.data, PartlyKnown):
        return block
    ends = block.data.ends(spec, block.position, block.weights)
    typical = ends.low
    if ends.high is not ends.low:
        typical = kernels.typical_values(ends.low, ends.high, limits.bounds)
    return block.holding(Bounded(typical, ends))


def ends_of_rows(block: Block, spec: RowSpec) -> tuple[Ends, Floats]:
    """Those of any rows, with their weights. Rows that say nothing are left out."""
    if isinstance(block.data, PartlyKnown):
        ends = block.data.ends(spec, block.position, block.weights)
    else:
        ends = Ends(x := block.data.floats(), x, None)
    is_kept = (ends.low <= ends.high) & ((ends.low > -np.inf) | (ends.high < np.inf))
    kept = np.flatnonzero(block.counted(is_kept))
    return ends.take(kept), block.row_weights()[kept]


def with_known_target(data: Data, spec: RowSpec, given: Mapping[str, Any]) -> FrameData:
    """A regression's columns, in which the options say how much is known of the target."""
    assert isinstance(data, FrameData)
    target = PartlyKnown.of(data.column_named(spec.target), given)
    pairs = zip(data.names, data.columns, strict=True)
    return FrameData(data.names, [target if name == spec.target else own for name, own in pairs])


def split_ends(
    data: Data, given: Mapping[str, Any], shared: Sequence[Hashable] = ()
) -> tuple[Data, dict[str, Any]]:
    """Take the columns that the options name out of a frame, but for the `shared` ones."""
    names = {option: name for option, name in given.items() if isinstance(name, str)}
    if not names:
        return data, dict(given)
    if not isinstance(data, FrameData):
        raise DataError(f"{min(names)}= can name a column only where the data are a frame")
    for option, name in names.items():
        data.require_column(name, option)
    columns = {option: data.column_named(name) for option, name in names.items()}
    if set(data.names) <= set(names.values()):
        raise DataError(f"The data have no column to fit beside {list(data.names)}")
    return data.without([name for name in names.values() if name not in shared]), {
        **given,
        **columns,
    }


def spread_over(name: str, given: Data, rows_shape: Shape, reduced: tuple[int, ...]) -> Data:
    """An option with an entry for each row, or for each place along the reduced axes."""
    shape = given.shape
    if shape == rows_shape:
        return given
    if shape == tuple(rows_shape[a] for a in reduced):
        shape = tuple(n if a in reduced else 1 for a, n in enumerate(rows_shape))
    broadcasts = len(shape) == len(rows_shape) != 1 and all(
        n in (1, full) for n, full in zip(shape, rows_shape, strict=True)
    )
    if not broadcasts:
        raise DataError(f"{name} has shape {given.shape}, but the rows have shape {rows_shape}")
    return given.rearranged(lambda values: np.broadcast_to(values.reshape(shape), rows_shape))
