"""The pictures of a fit, which `Fit.plot` draws with matplotlib."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from expfam.core.parameters import listed
from expfam.errors import needs
from expfam.plot import densities, networks, points, profiles, searches, sequences
from expfam.plot.subject import PANEL, Subject
from expfam.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Kind(NamedTuple):
    """A kind of picture. It is drawn only of a subject that it suits."""

    draw: Callable[[Subject, Axes], None]
    suits: Callable[[Subject], bool]
    is_preferred: Callable[[Subject], bool] = lambda subject: True  # to those after it
    size: Callable[[Subject], tuple[float, float]] = lambda subject: PANEL  # in inches


# In order of preference.
KINDS = {
    "states": Kind(sequences.states, sequences.has_states, size=lambda subject: (9, PANEL[1])),
    "images": Kind(profiles.images, profiles.has_images, size=profiles.size_of_images),
    "profiles": Kind(
        profiles.profiles,
        profiles.has_profiles,
        profiles.prefers_profiles,
        profiles.size_of_profiles,
    ),
    "lattice": Kind(networks.lattice, networks.has_lattice),
    "couplings": Kind(networks.couplings, networks.has_couplings),
    "marginals": Kind(networks.marginals, networks.has_marginals),
    "predictions": Kind(points.predictions, points.has_predictions),
    "density": Kind(densities.density, densities.has_density, densities.prefers_density),
    "qq": Kind(densities.quantiles, densities.has_quantiles),
    "scatter": Kind(points.scatter, points.has_scatter),
    "transitions": Kind(sequences.transitions, sequences.has_transitions),
    "contours": Kind(searches.contours, searches.has_contours),
    "trace": Kind(searches.trace, searches.has_trace),
}


def draw(
    fit: Fit, data: Any, kind: str | Sequence[str] | None, ax: Any, options: Mapping[str, Any]
) -> Any:
    """`Fit.plot`. It returns `ax` as it was given, or else new axes."""
    fit.require_single("plot")
    if fit.failed:
        raise ValueError(f"This group has no fit to plot: its status is {fit.status!r}")
    subject = Subject(fit, data, options)
    with np.errstate(all="ignore"):
        if kind is None:
            kinds = _default_kinds(subject, has_room_for_two=ax is None or np.size(ax) == 2)
        else:
            kinds = [kind] if isinstance(kind, str) else list(kind)
        if not kinds or not all(name in KINDS and KINDS[name].suits(subject) for name in kinds):
            raise _refusal(subject, kinds)
        if ax is None:
            ax = _new_axes([KINDS[name].size(subject) for name in kinds])
        if np.size(ax) != len(kinds):
            raise ValueError(f"ax must hold one Axes for each of {kinds}")
        for name, panel in zip(kinds, np.ravel(ax), strict=True):
            KINDS[name].draw(subject, panel)
    return ax


def _new_axes(sizes: Sequence[tuple[float, float]]) -> Any:
    widths, heights = zip(*sizes, strict=True)
    return needs("matplotlib.pyplot", "plot").subplots(
        1,
        len(sizes),
        figsize=(sum(widths), max(heights)),
        width_ratios=widths,
        layout="constrained",
    )[1]


def _possible_kinds(subject: Subject) -> list[str]:
    return [name for name, kind in KINDS.items() if kind.suits(subject)]


def _default_kinds(subject: Subject, has_room_for_two: bool) -> list[str]:
    possible = _possible_kinds(subject)
    ranked = [name for name in possible if KINDS[name].is_preferred(subject)] or possible
    return ranked[:2] if ranked[:2] == ["density", "qq"] and has_room_for_two else ranked[:1]


def _refusal(subject: Subject, kinds: list[str]) -> ValueError:
    possible = _possible_kinds(subject)
    have = listed(map(repr, possible)) if possible else "none"
    message = f"The kinds of plot for this fit are {have}, not {kinds}"
    if "contours" in kinds and subject.fit.has_local_summary:
        message += ". Contours need sufficient statistics: sum logpdf(data) over a grid instead"
    elif "images" in kinds and "profiles" in possible and "images" not in possible:
        message += ". Images need columns of numbers, and shape=(height, width)"
    elif subject.data is None:
        message += ". Others need data="
    return ValueError(message)
