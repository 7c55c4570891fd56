"""Pictures of what each class of a mixture, or state of an HMM, expects in every column."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, isqrt, prod, sqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from expfam._types import Floats, Ints, Shape
from expfam.comparison.comparable import target_of
from expfam.errors import needs
from expfam.latent.hidden import Hidden
from expfam.plot.expectations import Chances, Spread
from expfam.plot.names import name_ticks, short_text, text
from expfam.plot.pieces import is_discrete
from expfam.plot.style import PANEL, component_colour
from expfam.plot.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CLASSES = 24  # the heaviest are shown
MAX_APART = 60  # columns that have gaps between them
MAX_WRITTEN = 14  # columns whose numbers are written out
LONGEST_STATE = 12  # characters
BAND = 0.86  # of the height that a class has
SMALLEST_IMAGE = 6  # along a side, of one whose shape is guessed


class _Band(NamedTuple):
    """Where one class is drawn."""

    number: int
    floor: float


def _classes_shown(subject: Subject) -> Ints:
    return np.sort(np.argsort(-subject.shares, kind="stable")[:MAX_CLASSES])


def _left_out(subject: Subject) -> str:
    count = len(subject.components)
    return f"the {MAX_CLASSES} largest of {count}" if count > MAX_CLASSES else ""


def has_profiles(subject: Subject) -> bool:
    model = subject.model
    if not (isinstance(model, Hidden) and model.row_spec.ndim) or target_of(model) is not None:
        return False
    return subject.expectations is not None


def prefers_profiles(subject: Subject) -> bool:
    """Measurements are better seen in a scatter plot, if there are data."""
    return subject.data is None or any(map(is_discrete, subject.pieces or ()))


def size_of_profiles(subject: Subject) -> tuple[float, float]:
    width = min(max(PANEL[0], 2 + 0.75 * len(subject.places)), 11)
    return width, min(max(PANEL[1], 1.2 + 1.1 * len(subject.components)), 9)


def profiles(subject: Subject, ax: Axes) -> None:
    """A band for each class. In it, a column has a stack of probabilities, or else its mean."""
    columns, shown = subject.expectations, _classes_shown(subject)
    assert columns is not None
    bands = [_Band(int(number), len(shown) - 1 - rank) for rank, number in enumerate(shown)]
    half = 0.42 if len(columns) <= MAX_APART else 0.5
    stacks = {x: column for x, column in enumerate(columns) if isinstance(column, Chances)}
    spreads = {x: column for x, column in enumerate(columns) if isinstance(column, Spread)}
    is_written = len(columns) <= MAX_WRITTEN and len(bands) <= 8
    notes = [_left_out(subject)]
    if stacks:
        notes.append(_stacks(ax, stacks, bands, half, is_written))
    if spreads:
        notes.append(_spreads(ax, spreads, bands, half, is_written))
    titles = [subject.component_title(band.number, "class").replace(" (", "\n(") for band in bands]
    if len(bands) > 10:
        titles = [title.replace("\n", " ") for title in titles]
    ax.set_yticks([band.floor + BAND / 2 for band in bands], titles)
    name_ticks(ax.xaxis, [subject.column_name(place) for place in subject.places])
    if not subject.model.column_names:
        ax.set_xlabel("column")
    ax.set(xlim=(-0.5, len(columns) - 0.5), ylim=(-0.04, len(bands) - 1 + BAND + 0.04))
    ax.set_title("; ".join(filter(None, notes)), size=9, loc="left")
    ax.spines[:].set_visible(False)
    ax.tick_params(left=False)


def _tints(colour: str, depths: Floats) -> Floats:
    """From nearly white at a depth of 0, to a colour at 1 on which black text can still be read."""
    full = np.array(needs("matplotlib.colors", "plot").to_rgb(colour))
    tints: Floats = 1 - (0.12 + 0.68 * depths[:, None]) * (1 - full)
    return tints


def _boxes(ax: Axes, x: Floats, half: float, low: Floats, high: Floats, fills: Floats) -> None:
    """As one collection, since thousands of bars would take seconds."""
    corners = [(x - half, low), (x + half, low), (x + half, high), (x - half, high)]
    style = {"edgecolors": "white", "lw": 0.5} if half < 0.5 else {"lw": 0, "antialiased": False}
    polygons = needs("matplotlib.collections", "plot").PolyCollection
    ax.add_collection(polygons(np.transpose(corners, (2, 0, 1)), facecolors=fills, **style))


def _stacks(
    ax: Axes, columns: dict[int, Chances], bands: Sequence[_Band], half: float, is_written: bool
) -> str:
    """The last state lies lowest and is darkest, so that a binary column is one bar."""
    x = np.concatenate([[at] * len(each.states) for at, each in columns.items()]).astype(float)
    depths = np.concatenate([np.linspace(1, 0, len(each.states)) for each in columns.values()])
    heights = np.hstack([each.table[:, ::-1] for each in columns.values()])
    tops = np.hstack([each.table[:, ::-1].cumsum(axis=1) for each in columns.values()])
    labels = [state for each in columns.values() for state in each.states[::-1]]
    kinds = {tuple(each.states) for each in columns.values()}
    is_binary = len(kinds) == 1 and len(labels) == 2 * len(columns)
    for number, floor in bands:
        high, height = floor + BAND * tops[number], BAND * heights[number]
        _boxes(ax, x, half, high - height, high, _tints(component_colour(number), depths))
        if is_written and is_binary:
            for at, chance in zip(x[::2], heights[number, ::2], strict=True):
                _write(ax, at, floor + BAND / 2, f"{chance:.2f}")
        elif is_written:
            lines = heights[number] / max(0.12, 0.04 * len(bands))  # of text, that each can hold
            for j in np.flatnonzero(lines > 1):
                chance = f"\n{heights[number, j]:.2f}" if lines[j] > 2 else ""
                words = short_text(labels[j], LONGEST_STATE) + chance
                _write(ax, x[j], high[j] - height[j] / 2, words, size=7)
    if is_binary:
        return f"bars: probability of the value {text(labels[0])}"
    if len(kinds) == 1:
        upwards = (short_text(state, LONGEST_STATE) for state in kinds.pop()[::-1])
        return "bars, from the bottom: " + ", ".join(upwards)
    return "bars: probabilities, with the last state lowest"


def _spreads(
    ax: Axes, columns: dict[int, Spread], bands: Sequence[_Band], half: float, is_written: bool
) -> str:
    """Each column has a scale of its own, which all the classes share."""
    x, numbers = np.array(list(columns), float), [band.number for band in bands]
    means = np.column_stack([each.means for each in columns.values()])
    deviations = np.column_stack([each.deviations for each in columns.values()])
    low = np.fmin.reduce((means - deviations)[numbers])
    span = np.fmax.reduce((means + deviations)[numbers]) - low
    middles = np.where(span > 0, 0.06 + 0.88 * (means - low) / span, 0.5)
    reaches = np.where(span > 0, 0.88 * deviations / span, 0)
    for number, floor in bands:
        colour, y, reach = component_colour(number), floor + BAND * middles[number], reaches[number]
        floors = np.full(len(x), float(floor))
        _boxes(ax, x, half, floors, floors + BAND, _tints(colour, np.zeros(len(x))))
        at, is_apart = x - 0.22 * is_written, half < 0.5
        ax.vlines(at, y - BAND * reach, y + BAND * reach, colour, lw=1.5 if is_apart else 0.2)
        ax.plot(at, y, "o", color=colour, ms=6 if is_apart else 2, mew=0)
        if is_written:
            for place, height, mean in zip(x, y, means[number], strict=True):
                inside = np.clip(height, floor + 0.12 * BAND, floor + 0.88 * BAND)
                _write(
                    ax,
                    place + 0.13,
                    inside,
                    f"{mean:.0f}" if 1e3 <= abs(mean) < 1e5 else f"{mean:.3g}",
                )
    return "dots: mean ± sd"


def _write(ax: Axes, x: float, y: float, words: str, size: float = 8) -> None:
    ax.text(x, y, words, ha="center", va="center", size=size)


# Columns that are pixels


def _means(subject: Subject) -> Floats | None:
    """With a row for each class; None if some column holds labels with no order of size."""
    by_column = [column.means for column in subject.expectations or ()]
    known = [means for means in by_column if means is not None]
    return np.column_stack(known) if known and len(known) == len(by_column) else None


def _image_shape(subject: Subject, means: Floats) -> Shape | None:
    """The one given; or a square, if then each mean is much like the one below it."""
    n_columns = means.shape[1]
    if subject.shape is not None:
        if prod(subject.shape) != n_columns:
            raise ValueError(f"shape={subject.shape} does not hold the {n_columns} columns")
        return subject.shape
    side = isqrt(n_columns)
    if side < SMALLEST_IMAGE or side**2 != n_columns:
        return None
    below, far = (np.abs(means[:, lag:] - means[:, :-lag]).mean() for lag in (side, side // 2))
    return (side, side) if below < 0.7 * far else None


def has_images(subject: Subject) -> bool:
    if not has_profiles(subject) or (means := _means(subject)) is None:
        return False
    return _image_shape(subject, means) is not None


def _grid(subject: Subject) -> tuple[int, int]:
    """How many images go down, and how many across."""
    count = len(_classes_shown(subject))
    down = max(1, round(sqrt(count / 2.5)))
    return down, ceil(count / down)


def size_of_images(subject: Subject) -> tuple[float, float]:
    down, across = _grid(subject)
    return 1.2 + 1.5 * across, 0.4 + 1.7 * down


def images(subject: Subject, ax: Axes) -> None:
    """Each class's means as an image."""
    means = _means(subject)
    assert means is not None
    shape = _image_shape(subject, means)
    assert shape is not None
    shown = _classes_shown(subject)
    down, across = _grid(subject)
    height, low, high = shape[0] / shape[1], np.nanmin(means[shown]), np.nanmax(means[shown])
    for rank, number in enumerate(shown):
        left, top = 1.08 * (rank % across), (height + 0.25) * (rank // across)
        extent = left, left + 1, top + height, top
        image = ax.imshow(means[number].reshape(shape), "gray", vmin=low, vmax=high, extent=extent)
        title = subject.component_title(number, "class")
        ax.text(left + 0.5, top - 0.03, title, ha="center", va="bottom", size=8)
    ax.set(xlim=(0, 1.08 * across - 0.08), ylim=((height + 0.25) * down - 0.25, -0.2))
    ax.set_title(_left_out(subject), size=9, loc="left")
    ax.set_axis_off()
    ax.figure.colorbar(image, ax=ax, label="mean", shrink=0.8)
