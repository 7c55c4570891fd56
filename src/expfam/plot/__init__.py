"""The pictures of a fit, which `Fit.plot` draws with matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from expfam.core.parameters import listed
from expfam.errors import needs
from expfam.plot import densities, networks, searches
from expfam.plot.subject import Subject
from expfam.results.fit import Fit

# In order of preference: each kind, what draws it, and whether it suits a subject.
KINDS = {
    "states": (densities.states, lambda s: s.model.row_spec.in_sequences and s.data is not None),
    "lattice": (networks.lattice, networks.is_lattice),
    "couplings": (networks.couplings, lambda s: hasattr(s.model, "coupling_matrix")),
    "marginals": (networks.marginals, networks.has_marginals),
    "predictions": (densities.predictions, densities.has_predictions),
    "density": (densities.density, densities.has_density),
    "qq": (densities.quantiles, densities.has_quantiles),
    "scatter": (densities.scatter, densities.has_scatter),
    "contours": (searches.contours, searches.has_contours),
    "trace": (searches.trace, lambda s: s.fit.trace is not None and len(s.fit.trace) > 1),
}
SIZE = 5.2, 3.9  # inches, of each panel


def draw(fit: Fit, data: Any, kind: str | Sequence[str] | None, ax: Any, options: Any) -> Any:
    fit.require_single("plot")
    subject = Subject(fit, data, options)
    possible = [name for name, (_, suits) in KINDS.items() if suits(subject)]
    if kind is None:
        paired = possible[:2] == ["density", "qq"] and (ax is None or np.size(ax) == 2)
        kind = possible[: 1 + paired]
    kinds = [kind] if isinstance(kind, str) else list(kind)
    if not kinds or not set(kinds) <= set(possible):
        have = listed(map(repr, possible)) if possible else "none"
        advice = ". Others need data=" * (data is None)
        raise ValueError(f"The kinds of plot for this fit are {have}, not {kinds}{advice}")
    if ax is None:
        size = SIZE[0] * len(kinds), SIZE[1]
        pyplot = needs("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(1, len(kinds), figsize=size, layout="constrained")[1]
    if np.size(ax) != len(kinds):
        raise ValueError(f"ax must hold one Axes for each of {kinds}")
    with np.errstate(all="ignore"):
        for name, axes in zip(kinds, np.ravel(ax), strict=True):
            KINDS[name][0](subject, axes)
    return ax
