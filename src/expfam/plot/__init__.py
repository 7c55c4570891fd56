"""The pictures of a fit, which `Fit.plot` draws with matplotlib."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from expfam.core.parameters import listed
from expfam.errors import needs
from expfam.plot import densities, networks, points, searches
from expfam.plot.subject import Subject
from expfam.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANEL_WIDTH, PANEL_HEIGHT = 5.2, 3.9  # inches


class Kind(NamedTuple):
    """A kind of picture. It is drawn only of a subject that it suits."""

    draw: Callable[[Subject, Axes], None]
    suits: Callable[[Subject], bool]


# In order of preference.
KINDS = {
    "states": Kind(points.states, points.has_states),
    "lattice": Kind(networks.lattice, networks.has_lattice),
    "couplings": Kind(networks.couplings, networks.has_couplings),
    "marginals": Kind(networks.marginals, networks.has_marginals),
    "predictions": Kind(points.predictions, points.has_predictions),
    "density": Kind(densities.density, densities.has_density),
    "qq": Kind(densities.quantiles, densities.has_quantiles),
    "scatter": Kind(points.scatter, points.has_scatter),
    "contours": Kind(searches.contours, searches.has_contours),
    "trace": Kind(searches.trace, searches.has_trace),
}


def draw(
    fit: Fit, data: Any, kind: str | Sequence[str] | None, ax: Any, options: Mapping[str, Any]
) -> Any:
    """`Fit.plot`. It returns `ax` as it was given, or else new axes."""
    fit.require_single("plot")
    subject = Subject(fit, data, options)
    kinds = _chosen_kinds(subject, kind, has_room_for_two=ax is None or np.size(ax) == 2)
    if ax is None:
        pyplot = needs("matplotlib.pyplot", "plot")
        size = PANEL_WIDTH * len(kinds), PANEL_HEIGHT
        _, ax = pyplot.subplots(1, len(kinds), figsize=size, layout="constrained")
    if np.size(ax) != len(kinds):
        raise ValueError(f"ax must hold one Axes for each of {kinds}")
    with np.errstate(all="ignore"):
        for name, panel in zip(kinds, np.ravel(ax), strict=True):
            KINDS[name].draw(subject, panel)
    return ax


def _chosen_kinds(
    subject: Subject, asked: str | Sequence[str] | None, has_room_for_two: bool
) -> list[str]:
    possible = [name for name, kind in KINDS.items() if kind.suits(subject)]
    if asked is not None:
        kinds = [asked] if isinstance(asked, str) else list(asked)
    elif possible[:2] == ["density", "qq"] and has_room_for_two:
        kinds = possible[:2]
    else:
        kinds = possible[:1]
    if kinds and set(kinds) <= set(possible):
        return kinds
    have = listed(map(repr, possible)) if possible else "none"
    message = f"The kinds of plot for this fit are {have}, not {kinds}"
    if "contours" in kinds and subject.fit.has_local_summary:
        message += ". Contours need sufficient statistics: sum logpdf(data) over a grid instead"
    elif subject.data is None:
        message += ". Others need data="
    raise ValueError(message)
