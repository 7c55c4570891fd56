"""Users' labels in a picture: spelled as they are, cut to a length, and kept from overlapping."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from expfam.plot.style import POINTS_PER_INCH

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import XAxis, YAxis

LONGEST = 24  # characters
LETTER = 0.62  # the usual width of one, over the size of the font
LINE = 1.2  # the height of a line of text, likewise
SMALLEST_FONT = 6.5  # points
NAMED = "named ticks"  # the id of an axis that has them


def text(label: object) -> str:
    """A label as it is spelled. Between dollar signs, matplotlib would read a formula."""
    return str(label).replace("$", r"\$")


def short_text(label: object, longest: int = LONGEST) -> str:
    """A long one loses its middle, since labels that begin alike tend to end differently."""
    spelled = str(label)
    if len(spelled) <= longest:
        return text(spelled)
    n_last = longest // 3
    return text(f"{spelled[: longest - n_last - 1]}…{spelled[-n_last:]}")


def inches_for(names: Iterable[object]) -> float:
    """About what the longest of them takes as the label of a tick."""
    return max(len(short_text(name)) for name in names) * LETTER * 10 / POINTS_PER_INCH


def name_ticks(axis: XAxis | YAxis, names: Sequence[object], most: int = 40) -> None:
    """Put the names at 0, 1, 2 and so on; or evenly spaced ones, if there are too many to read."""
    places = range(0, len(names), 1 if len(names) <= most else ceil(2 * len(names) / most))
    axis.set_ticks(places, [short_text(names[place]) for place in places])
    axis.set_gid(NAMED)


def keep_names_apart(panels: Sequence[Axes]) -> None:
    """Turn, shrink and at last thin out the names of ticks, once all else has been drawn."""
    named = [axis for ax in panels for axis in (ax.xaxis, ax.yaxis) if axis.get_gid() == NAMED]
    named = [axis for axis in named if len(axis.get_majorticklocs()) > 1]
    # Names take room from their panel, so each pass starts from the layout that they now give.
    for adjust in (_turn, _shrink) if named else ():
        _lay_out(named[0].axes)
        for axis in named:
            adjust(axis)


def _lay_out(ax: Axes) -> None:
    figure = ax.figure.figure  # the whole one, if that is a subfigure
    if engine := figure.get_layout_engine():
        engine.execute(figure)


def _spacing(axis: XAxis | YAxis) -> float:
    """From one tick to the next, in points."""
    ax, ticks = axis.axes, axis.get_majorticklocs()[:2]
    ax.apply_aspect()
    across, up = np.ptp(ax.transData.transform(np.column_stack([ticks, ticks])), axis=0)
    return float((across if axis is ax.xaxis else up) * POINTS_PER_INCH / ax.figure.dpi)


def _turn(axis: XAxis | YAxis) -> None:
    """Slant names that are too wide to lie side by side, or stand them up if they are close."""
    if axis is not axis.axes.xaxis:
        return
    labels, spacing = axis.get_ticklabels(), _spacing(axis)
    widest = max(label.get_window_extent().width for label in labels)
    if widest * POINTS_PER_INCH / axis.axes.figure.dpi < 0.8 * spacing:
        return
    has_room_to_slant = spacing > 2.5 * float(labels[0].get_fontsize())
    for label in labels:
        label.set(rotation=40 if has_room_to_slant else 90, rotation_mode="anchor", ha="right")
        label.set(va="top" if has_room_to_slant else "center")


def _shrink(axis: XAxis | YAxis) -> None:
    labels = axis.get_ticklabels()
    size = min(float(labels[0].get_fontsize()), _spacing(axis) / LINE)
    stride = ceil(SMALLEST_FONT / size)
    for place, label in enumerate(labels):
        label.set(fontsize=max(size, SMALLEST_FONT), visible=place % stride == 0)
