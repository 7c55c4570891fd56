"""A model as it is saved: its name, its `structure()`, and its parameters."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Hashable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from expfam._types import Floats
from expfam.core.model import Model
from expfam.data.axes import Axes
from expfam.data.groups import Groups
from expfam.families import continuous, derived, discrete, vector
from expfam.families.base import BaseFamily
from expfam.families.derived.curved.curved import Curved
from expfam.families.derived.custom.custom import Custom
from expfam.families.derived.independent import Independent
from expfam.graphs.directed.bayes import BayesNet
from expfam.graphs.undirected.ising import Ising
from expfam.graphs.undirected.markov import MarkovNet
from expfam.graphs.undirected.potts import Potts
from expfam.latent.gated.base import Gated
from expfam.latent.hidden import Hidden
from expfam.latent.hmm import HMM
from expfam.latent.mixture import Mixture
from expfam.regression.regression import Regression

HOLD_FUNCTIONS = (Custom, Curved)


def _families_in(*folders: ModuleType) -> dict[str, type[BaseFamily]]:
    """The families that these folders define, so that a new one needs no entry here."""
    families: dict[str, type[BaseFamily]] = {}
    for folder in folders:
        for found in pkgutil.iter_modules(folder.__path__, f"{folder.__name__}."):
            for name, kind in inspect.getmembers(import_module(found.name), inspect.isclass):
                if kind.__module__ != found.name or not issubclass(kind, BaseFamily):
                    continue
                is_concrete = kind.model_name == name and not inspect.isabstract(kind)
                if is_concrete and not issubclass(kind, HOLD_FUNCTIONS):
                    families[name] = kind
    return families


PLAIN_FAMILIES = _families_in(continuous, discrete, vector)  # those built from no other model
_OTHERS: tuple[type[Model], ...] = (Regression, Mixture, HMM, BayesNet, MarkovNet, Potts, Ising)
# The only classes that a file can name.
KINDS: dict[str, type[Model]] = {
    **PLAIN_FAMILIES,
    **_families_in(derived),
    **{kind.model_name: kind for kind in _OTHERS},
}


def _require_savable(model: Model) -> None:
    kind = KINDS.get(model.model_name)
    # A user's class may have a built-in's name. A subclass beside the built-in is the package's.
    if isinstance(model, Gated) or (kind is not None and type(model).__module__ == kind.__module__):
        return
    why = "holds a function" if isinstance(model, HOLD_FUNCTIONS) else "is not a built-in model"
    raise TypeError(
        f"A {model.model_name} {why}, which JSON cannot keep. Save fit.params, and give them to "
        "the same model in your code; or use pickle, for files that you trust."
    )


def describe(model: Model) -> dict[str, object]:
    """What is saved of a model. Its keys are part of the format, and the arguments of `rebuild`."""
    _require_savable(model)
    # These have their parts in their structure, and each part is saved with its own values.
    in_parts = model.owners if isinstance(model, Independent | Hidden | Gated) else ()
    parameters = {
        name: float(value) if isinstance(value, float) else value
        for name, value in model.parameter_values().items()
        if name not in in_parts
    }
    optional = {
        "groups": model.batch_groups,
        "axes": model.declared_axes,
        "columns": model.column_names,
        "logs": model.exact_logs if isinstance(model, MarkovNet) else None,
    }
    return {
        "name": model.model_name,
        "structure": model.structure(),
        "parameters": parameters,
        **{key: value for key, value in optional.items() if value is not None},
    }


def rebuild(
    name: str,
    structure: Mapping[str, Any],
    parameters: Mapping[str, Floats | float | None],
    groups: Groups | None = None,
    axes: Axes | None = None,
    columns: tuple[Hashable, ...] | None = None,
    logs: Floats | None = None,
) -> Model:
    """The parameters are put in as they are, since a constructor would round them afresh."""
    model = KINDS[name].from_structure(structure)
    for key, value in parameters.items():
        domain = model.domains[key]
        # Potentials that come from logarithms may have overflowed.
        if value is not None and logs is None:
            failed = np.isnan(value).any(axis=tuple(range(-domain.ndim, 0)))
            if not np.all(domain.contains(np.asarray(value)) | failed):
                raise ValueError(f"{key} is out of its range")
    model = model.with_values(parameters)
    if logs is not None:
        if not isinstance(model, MarkovNet):
            raise ValueError(f"a {name} has no logarithms of potentials")
        model = model.with_exact_logs(logs)
    return model.with_columns(columns).labelled_as(groups, axes)
