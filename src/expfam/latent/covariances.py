"""What `covariance=` means for Gaussian components: the parameters that it ties or removes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from expfam._types import Floats
from expfam.core.components import COVARIANCES, as_gaussian
from expfam.core.composite import Composite
from expfam.core.model import Model
from expfam.core.parameters import listed
from expfam.families.base import BaseFamily
from expfam.latent.emissions import stackable_sets


def spread_names(component: Model) -> tuple[str, ...]:
    """The parameters that `covariance` constrains. Only a Gaussian family has any."""
    form = as_gaussian(component)
    return () if form is None else form.spread_names()


def check_covariance(covariance: str, components: Sequence[BaseFamily]) -> None:
    """Raise ValueError unless the components can take this form."""
    if not isinstance(covariance, str) or covariance not in COVARIANCES:
        raise ValueError(f"covariance must be one of {COVARIANCES}, not {covariance!r}")
    if covariance == "full":
        return
    form = as_gaussian(components[0]) if len(stackable_sets(components)) == 1 else None
    if form is None or covariance not in form.covariance_forms():
        raise ValueError(
            f"covariance={covariance!r} does not suit components of "
            f"{listed(dict.fromkeys(each.model_name for each in components))}. It needs every one "
            "to be a Normal, or every one a MultivariateNormal with no graph. Independent Normals "
            'can be "tied" too. Use those, or leave covariance= out.'
        )


def obeys(covariance: str, components: Sequence[Model]) -> bool:
    """Whether the components' spreads already have this form."""
    if covariance == "full":
        return True
    names = spread_names(components[0])
    spreads = np.array([[each.parameter_values()[name] for name in names] for each in components])
    if covariance == "tied":
        return bool((spreads == spreads[0]).all())
    if spreads.ndim == 2:  # standard deviations, and so no covariances
        return True
    variances = spreads if covariance == "diag" else spreads[..., :1, :1]
    return bool((spreads == variances * np.eye(spreads.shape[-1])).all())


def count_removed(covariance: str, components: Sequence[Model], free: tuple[str, ...]) -> int:
    """How many of the numbers in the free spreads this form takes away."""
    first, k = components[0], len(components)
    each = first.count_parameters(tuple(n for n in spread_names(first) if f"0.{n}" in free))
    kept = {
        "full": k * each,
        "tied": each,
        "diag": k * min(first.row_spec.width or 1, each),
        "spherical": k * min(1, each),
    }
    return k * each - kept[covariance]


def constrained_basis(
    covariance: str, model: Composite[BaseFamily], free: tuple[str, ...]
) -> Floats:
    """A basis for the model's chart, along which the spreads keep this form."""
    values, spreads = model.parameter_values(), spread_names(model.named_parts[0])
    # Coordinates that have the same label move together. Those with None stay at 0.
    labels: list[Hashable] = []
    for name in free:
        domain = model.domains[name]
        own_name = model.owners[name][1] if name in model.owners else name
        size = int(domain.movable(values[name]).sum())
        if own_name in spreads and covariance == "tied":
            labels += [(own_name, i) for i in range(size)]
        elif own_name in spreads and domain.ndim == 2:
            for i, j in zip(*np.tril_indices(len(values[name])), strict=True):
                variance = (name, i) if covariance == "diag" else name
                labels.append(variance if i == j else None)
        else:
            labels += [(name, i) for i in range(size)]
    columns = {label: j for j, label in enumerate(dict.fromkeys(filter(None, labels)))}
    numbers = np.array([columns.get(label, -1) for label in labels])
    return np.array(numbers[:, None] == np.arange(len(columns)), np.float64)
