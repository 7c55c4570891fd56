"""The pictures of a fit, which `Fit.plot` draws with matplotlib."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from expfam.core.model import Model
from expfam.core.parameters import listed
from expfam.errors import needs
from expfam.plot import (
    densities,
    diagrams,
    networks,
    points,
    predictions,
    profiles,
    searches,
    sequences,
    tails,
)
from expfam.plot.names import keep_names_apart
from expfam.plot.style import PANEL, simplify_log_ticks, thin_long_ticks
from expfam.plot.subject import Subject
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
    "couplings": Kind(networks.couplings, networks.has_couplings, size=networks.size_of_couplings),
    "marginals": Kind(networks.marginals, networks.has_marginals, size=networks.size_of_marginals),
    "predictions": Kind(predictions.predictions, predictions.has_predictions),
    "survival": Kind(tails.survival, tails.has_tail, tails.prefers_survival),
    "density": Kind(densities.density, densities.has_density, densities.prefers_density),
    "qq": Kind(densities.quantiles, densities.has_quantiles),
    "return_level": Kind(tails.return_levels, tails.has_tail, lambda subject: False),
    "scatter": Kind(points.scatter, points.has_scatter),
    "transitions": Kind(sequences.transitions, sequences.has_transitions),
    "graph": Kind(
        diagrams.graph, diagrams.has_graph, lambda subject: False, diagrams.size_of_graph
    ),
    "contours": Kind(searches.contours, searches.has_contours),
    "trace": Kind(searches.trace, searches.has_trace),
}
OVERLAID = ("survival", "density", "qq", "return_level")  # the kinds that can show several models


def draw(
    fit: Fit,
    data: Any,
    kind: str | Sequence[str] | None,
    ax: Any,
    options: Mapping[str, Any],
    rivals: Sequence[tuple[str, Model]] = (),
) -> Any:
    """`Fit.plot`. It returns `ax` as it was given, or else new axes.

    `rivals` are the named models of a comparison, which are drawn in place of the fit's own.
    """
    if isinstance(data, str):
        raise TypeError(f"The first argument is the data. Did you mean kind={data!r}?")
    fit.require_single("plot")
    if fit.failed:
        raise ValueError(f"This group has no fit to plot: its status is {fit.status!r}")
    subject = Subject(fit, data, options, rivals)
    if rivals and not tails.has_tail(subject):
        raise ValueError(
            f"Only models of single numbers can be overlaid, and a {fit.model.model_name} is not "
            "one. Plot the fits one at a time, as by best.plot(data) or fits[1].plot(data)."
        )
    with np.errstate(all="ignore"):
        if kind is None:
            kinds = _default_kinds(
                subject, has_room_for_two=np.size(ax) == 2 or (ax is None and not rivals)
            )
        else:
            kinds = [kind] if isinstance(kind, str) else list(kind)
        if not kinds or not set(kinds) <= set(_possible_kinds(subject)):
            raise _refusal(subject, kinds)
        if ax is None:
            ax = _new_axes([KINDS[name].size(subject) for name in kinds])
        if np.size(ax) != len(kinds):
            raise ValueError(f"ax must hold one Axes for each of {kinds}, but has {np.size(ax)}")
        if not all(
            isinstance(each, needs("matplotlib.axes", "plot").Axes) for each in np.ravel(ax)
        ):
            raise TypeError(f"ax must be an Axes of Matplotlib, or a list of them, not {ax!r}")
        for name, panel in zip(kinds, np.ravel(ax), strict=True):
            KINDS[name].draw(subject, panel)
            simplify_log_ticks(panel)
            thin_long_ticks(panel)
        keep_names_apart(list(np.ravel(ax)))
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
    names = OVERLAID if subject.is_comparison else KINDS
    return [name for name in names if KINDS[name].suits(subject)]


def _default_kinds(subject: Subject, has_room_for_two: bool) -> list[str]:
    possible = _possible_kinds(subject)
    ranked = [name for name in possible if KINDS[name].is_preferred(subject)] or possible
    return ranked[:2] if ranked[:2] == ["density", "qq"] and has_room_for_two else ranked[:1]


def _refusal(subject: Subject, kinds: list[str]) -> ValueError:
    possible = _possible_kinds(subject)
    name = "comparison" if subject.is_comparison else subject.fit.model.model_name
    message = f"The kinds of plot for this {name} are {listed(map(repr, possible))}, not {kinds}"
    if not possible:
        message = f"This {name} has no picture"
    if "contours" in kinds and subject.fit.has_local_summary:
        message += (
            ". Contours need sufficient statistics, and are not drawn for networks or mixtures: "
            "sum logpdf(data) over a grid instead"
        )
    elif "images" in kinds and "profiles" in possible and "images" not in possible:
        message += ". Images need columns of numbers, and shape=(height, width)"
    elif subject.data is None and set(kinds) <= KINDS.keys():
        message += ". Others need data=" if possible else " without data="
    return ValueError(message)
