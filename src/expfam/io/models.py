"""A model as it is saved: what its constructor takes to build the structure, and its parameters."""

from __future__ import annotations

import inspect
import pkgutil
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from expfam.core.model import Model
from expfam.families import continuous, discrete, vector
from expfam.families.base import BaseFamily
from expfam.families.derived.curved.curved import Curved
from expfam.families.derived.custom.custom import Custom
from expfam.families.derived.independent import Independent
from expfam.graphs.directed.bayes import BayesNet
from expfam.graphs.undirected.ising import Ising
from expfam.graphs.undirected.layouts import Lattice
from expfam.graphs.undirected.markov import MarkovNet
from expfam.latent.hmm import HMM
from expfam.latent.mixture import Mixture
from expfam.regression.regression import Regression


def _families_in(*folders: ModuleType) -> dict[str, type[BaseFamily]]:
    """The families that these folders define, so that a new one needs no entry here."""
    families: dict[str, type[BaseFamily]] = {}
    for folder in folders:
        for found in pkgutil.iter_modules(folder.__path__, f"{folder.__name__}."):
            for name, kind in inspect.getmembers(import_module(found.name), inspect.isclass):
                is_own = kind.__module__ == found.name and issubclass(kind, BaseFamily)
                if is_own and kind.model_name == name and not inspect.isabstract(kind):
                    families[name] = kind
    return families


PLAIN_FAMILIES = _families_in(continuous, discrete, vector)  # those built from no other model
KINDS: dict[str, Any] = PLAIN_FAMILIES | {
    kind.__name__: kind
    for kind in (Independent, Regression, Mixture, HMM, BayesNet, MarkovNet, Ising)
}


def _blank(model: Any) -> Any:
    return model.with_values(dict.fromkeys(model.domains))


def _ising(model: Ising) -> dict[str, Any]:
    layout = model.layout
    if isinstance(layout, Lattice):
        tied = [model.is_tied("field"), model.is_tied("coupling")]
        return {"shape": layout.shape, "periodic": layout.wraps, "tied": tied, "spins": model.spins}
    nodes = len(model.nodes) if isinstance(model.nodes, range) else model.nodes
    return {"nodes": nodes, "edges": model.edges, "spins": model.spins}


def _lattice(tied: list[bool], **structure: Any) -> Ising:
    model = Ising.lattice(**structure)
    sizes = {"field": len(model.nodes), "coupling": model.layout.n_edges}
    own: Any = {
        name: np.zeros(sizes[name]) for name, one in zip(sizes, tied, strict=True) if not one
    }
    return Ising.lattice(**structure, **own) if own else model


def _structure(model: Any) -> dict[str, Any]:
    if isinstance(model, Independent):
        return {"parts": model.parts}
    if isinstance(model, Mixture | HMM):
        first = "components" if isinstance(model, Mixture) else "emissions"
        return {first: model.components, "covariance": model.covariance}
    if isinstance(model, Ising):
        return _ising(model)
    if isinstance(model, BayesNet | MarkovNet):
        states = {name: labels for name, labels in model.states.items() if labels is not None}
        if isinstance(model, MarkovNet):
            return {"cliques": model.cliques, "states": states, "features": model.features}
        nodes = {name: _blank(family) for name, family in model.dag.families.items()}
        return {"edges": model.edges, "nodes": nodes, "states": states, "latent": model.latent}
    return {name: getattr(model, name) for name in model.structure_names}


def describe(model: Any) -> dict[str, Any]:
    name, kind = model.model_name, KINDS.get(model.model_name)
    # A constructor may pick a subclass that is defined beside it, as that of Mixture does.
    if kind is None or type(model).__module__ != kind.__module__:
        held = (
            "holds a function" if isinstance(model, Custom | Curved) else "is not a built-in model"
        )
        raise TypeError(
            f"A {name} {held}, which JSON cannot keep. Save fit.params, and give them to the same "
            "model in your code; or use pickle, for files that you trust."
        )
    described = isinstance(model, Independent | Mixture | HMM)  # its parts have their own values
    values = {
        k: v for k, v in model.parameter_values().items() if not (described and k in model.owners)
    }
    values = {k: float(v) if isinstance(v, float) else v for k, v in values.items()}
    fields = {"name": name, "structure": _structure(model), "parameters": values}
    extras = {
        "groups": model.batch_groups,
        "axes": model.declared_axes,
        "columns": model.column_names,
        "logs": model.exact_logs if isinstance(model, MarkovNet) else None,
    }
    return fields | {key: value for key, value in extras.items() if value is not None}


def rebuild(
    name: str, structure: dict[str, Any], parameters: dict[str, Any], groups: Any = None,
    columns: Any = None, logs: Any = None, axes: Any = None,
) -> Model:  # fmt: skip
    """The parameters are put in as they are, since a constructor would round them afresh."""
    model = _lattice(**structure) if "periodic" in structure else KINDS[name](**structure)
    for key, value in parameters.items():
        domain = model.domains[key]
        if value is not None and logs is None:
            failed = np.isnan(value).any(axis=tuple(range(-domain.ndim, 0)))
            if not np.all(domain.contains(value) | failed):
                raise ValueError(f"{key} is out of its range")
    model = model.with_values(parameters)
    if logs is not None:
        model = model.with_exact_logs(logs)
    return model.with_columns(columns).labelled_as(groups, axes)
