"""Puts components that were given alike in the order of their means."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats, Ints
from expfam.core.model import Model
from expfam.latent.emissions import mixed
from expfam.latent.hidden import Hidden, as_component, as_mixture, families_in
from expfam.latent.sample import Sample


def arranged(model: Hidden, blank: Hidden, sample: Sample) -> tuple[Hidden, Ints]:
    """The fitted model in order, and the number that each of its components had before."""
    components = model.components
    for j, part in enumerate(blank.components):
        if (inner := as_mixture(components[j])) and (own := as_mixture(part)):
            components[j] = as_component(arranged(inner, own, sample)[0])
    model, order = model.with_parts(components), np.arange(len(components))
    own_values = blank.parameter_values()
    if blank.permitted() or any(own_values.get(name) is not None for name in type(blank).domains):
        return model, order  # what is given of the weights or the transitions tells states apart
    alike: dict[object, list[int]] = {}
    for j, component in enumerate(blank.components):
        alike.setdefault(component, []).append(j)
    for places in alike.values():
        if len(places) > 1:
            keys = _sort_keys(model, places, sample)
            order[places] = np.take(places, np.lexsort(keys.T[::-1]))
    return model if (np.diff(order) > 0).all() else model.reordered(order), order


def _sort_keys(model: Hidden, places: list[int], sample: Sample) -> Floats:
    """A row for each of these components: its mean or, with none, its parameters."""
    components = [model.named_parts[j] for j in places]
    has_target = components[0].row_spec.target is not None
    if not has_target and _needs_integral(components[0]):
        # Its own mean may be infinite. That of its rows never is.
        k = len(model.named_parts)
        shares, _ = mixed(model.emissions.write_scores, np.full(k, 1 / k), sample.block)
        return sample.features.means(shares)[places]
    keys = []
    for component in components:
        mean = None if has_target or _lacks_structure(component) else component.mean
        values = component.parameter_values().values() if mean is None else [mean]
        keys.append(np.concatenate([np.ravel(value) for value in values]))
    return np.array(keys)


def _needs_integral(component: Model) -> bool:
    if isinstance(component, Hidden):
        return any(map(_needs_integral, component.components))
    return component.as_sufficient() is None


def _lacks_structure(component: Model) -> bool:
    """As a Multinomial does whose rows have different totals. It then has no mean."""
    return any(each.lacks_structure() for each in families_in(component))
