"""Whether the graph of one network lies within that of another."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import combinations
from math import prod
from typing import TypeAlias

from expfam.comparison.comparable import latent_nodes
from expfam.comparison.hypotheses import NUMBER_OF_STATES, Hypothesis, NotNested
from expfam.graphs.directed.bayes import BayesNet
from expfam.graphs.undirected.ising import Ising
from expfam.graphs.undirected.markov import MarkovNet

Graphical: TypeAlias = BayesNet | Ising | MarkovNet


def require_subgraph(null: Hypothesis, small: Graphical, large: Graphical) -> None:
    """Raise ValueError if the graphs alone show that `small`, the null's model, is not nested."""
    null_states, full_states = _n_hidden_states(small), _n_hidden_states(large)
    if null_states < full_states:
        raise ValueError(NUMBER_OF_STATES)
    if null_states > 1 or set(small.nodes) != set(large.nodes):
        return
    if not null.holds_nothing:
        return  # values that are held may make an edge do nothing
    if extra := _interactions(small) - _interactions(large):
        raise NotNested(f"it joins {sorted(min(extra, key=repr), key=repr)}, and that does not")
    if isinstance(small, BayesNet) and isinstance(large, BayesNet):
        _require_same_colliders(small, large)


def _n_hidden_states(model: Graphical) -> int:
    return prod(len(model.states[name] or ()) for name in latent_nodes(model))


def _interactions(model: Graphical) -> set[frozenset[Hashable]]:
    """The pairs of variables that share a table."""
    tables: Sequence[Sequence[Hashable]]
    if isinstance(model, BayesNet):
        tables = [(name, *model.parents(name)) for name in model.nodes]
    elif isinstance(model, Ising):
        tables = [tuple(edge) for edge in model.edges]
    else:
        tables = model.cliques
    return {frozenset(pair) for table in tables for pair in combinations(table, 2)}


def _require_same_colliders(small: BayesNet, large: BayesNet) -> None:
    """Each edge must be in `large`; and a - b - c, with a and c apart there, directed alike."""
    joined = set(map(frozenset, large.edges))
    neighbours: dict[Hashable, list[Hashable]] = {name: [] for name in small.nodes}
    for parent, child in small.edges:
        if frozenset((parent, child)) not in joined:
            raise NotNested(f"it joins {parent!r} and {child!r}, and that does not")
        neighbours[parent].append(child)
        neighbours[child].append(parent)
    for middle, beside in neighbours.items():
        for ends in map(frozenset, combinations(beside, 2)):
            collide_in_small = ends <= set(small.parents(middle))
            collide_in_large = ends <= set(large.parents(middle))
            if ends not in joined and collide_in_small != collide_in_large:
                raise NotNested(f"{sorted(ends, key=repr)} meet at {middle!r} in only one of them")
