"""The sizes, colours and markers that all pictures share."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

import numpy as np

from expfam._types import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANEL = 5.2, 3.9  # inches, unless a picture needs more
POINTS_PER_INCH = 72
DIGIT_EMS = 0.64  # the width of a digit
MAX_BINNED = 200_000  # rows in a histogram
MAX_POINTS = 4000  # markers
MAX_NAMED = 10  # components in a legend
BAR_COLOUR, POINT_COLOUR = "0.72", "0.3"  # of the data


def component_colour(number: int) -> str:
    """One of matplotlib's cycle of ten."""
    return f"C{number % 10}"


def colours_of_rows(numbers: Ints, n_components: int) -> list[str]:
    """By the component of each. Those with none, or with no choice of one, are grey."""
    return [
        component_colour(number) if number >= 0 and n_components > 1 else POINT_COLOUR
        for number in numbers.tolist()
    ]


class Stroke(TypedDict):
    """Options of matplotlib's `plot`."""

    color: str
    zorder: float


def rival_style(rank: int) -> Stroke:
    """That of a model in a comparison, where the better lie on top."""
    return Stroke(color=component_colour(rank), zorder=2.5 - rank / 100)


def marker_size(n_points: int) -> float:
    """A diameter, in points. A few markers must be easy to see, and many must not merge."""
    return _by_crowd(n_points, few=6.5, many=2.5)


def marker_opacity(n_points: int) -> float:
    """Low for many markers, so that it shows where they lie thickest."""
    return _by_crowd(n_points, few=0.9, many=0.4)


def _by_crowd(n_points: int, few: float, many: float) -> float:
    return float(np.interp(np.log(max(n_points, 1)), np.log([30, MAX_POINTS]), [few, many]))


def add_legend(ax: Axes) -> None:
    """Where it hides least, on a backing that keeps it legible over any data."""
    ax.legend(fontsize="small", edgecolor="none", framealpha=0.85)


def simplify_log_ticks(ax: Axes) -> None:
    """Write plain numbers along a short logarithmic axis, where 2 × 10⁻¹ and the like collide."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() != "log":
            continue
        decades = np.ptp(np.log10(axis.get_view_interval()))
        if decades < 2:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if decades > 0.8 else MaxNLocator(4))
            axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def thin_long_ticks(ax: Axes) -> None:
    """Matplotlib allows three ems for a number along the bottom, which 125000 overflows."""
    from matplotlib.ticker import AutoLocator

    is_in_range = np.abs(ax.get_xlim()).max() < 1e300  # beyond which finding the ticks overflows
    if type(locator := ax.xaxis.get_major_locator()) is not AutoLocator or not is_in_range:
        return
    labels = ax.get_xticklabels()
    if ems := max((DIGIT_EMS * len(label.get_text()) for label in labels), default=0):
        width = (ems + 1) * float(labels[0].get_fontsize())
        if width * len(labels) > room_in(ax)[0]:
            locator.set_params(nbins=max(int(room_in(ax)[0] / width), 2))


def room_in(ax: Axes) -> Floats:
    """Its width and height, in points."""
    return np.array([side * POINTS_PER_INCH / ax.figure.dpi for side in ax.bbox.size])
