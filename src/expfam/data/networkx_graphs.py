"""A model's graph as a plain record, and its translation to and from networkx."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from expfam._types import Floats
from expfam.errors import needs

Edge = tuple[Hashable, Hashable]


class Links(NamedTuple):
    """Named nodes, and the edges between them."""

    nodes: Sequence[Hashable]
    edges: Sequence[Edge]
    weights: Sequence[float] | None = None  # of each edge, where one number describes it
    is_directed: bool = False
    quantity: str = "coupling"  # what a weight is

    @classmethod
    def weighted(cls, nodes: Sequence[Hashable], edges: Sequence[Edge], weights: Floats) -> Links:
        """An edge whose weight is 0 is none."""
        return cls(nodes, list(compress(edges, weights)), weights[weights != 0].tolist())


class HasLinks(ABC):
    """A model that has a graph."""

    @abstractmethod
    def links(self) -> Links:
        """That graph."""

    def to_networkx(self) -> Any:
        """The model's graph, with every node.

        Returns
        -------
        networkx.DiGraph or networkx.Graph
            An edge's "weight" is its coupling in an Ising or a Potts model, and its partial
            correlation in a `MultivariateNormal`. An edge whose weight is 0 is left out.

        Examples
        --------
        >>> list(ef.BayesNet([("rain", "wet")]).to_networkx().successors("rain"))
        ['wet']
        """
        networkx, links = needs("networkx", "graphs"), self.links()
        graph = networkx.DiGraph() if links.is_directed else networkx.Graph()
        graph.add_nodes_from(links.nodes)
        if links.weights is None:
            graph.add_edges_from(links.edges)
        else:
            pairs = zip(links.edges, links.weights, strict=True)
            graph.add_weighted_edges_from((*edge, weight) for edge, weight in pairs)
        return graph


def is_networkx(given: object) -> bool:
    """Whether it is a networkx graph, without the import of that."""
    return hasattr(given, "is_directed") and hasattr(given, "adj")


def directed_edges(graph: Any) -> list[Edge]:
    """Each node's parents come in the order in which they were added."""
    if not graph.is_directed():
        raise ValueError("A BayesNet needs a directed graph, such as a networkx.DiGraph")
    return [(parent, child) for child in graph for parent in graph.predecessors(child)]


def undirected_edges(graph: Any) -> list[Edge]:
    """In the order of the graph's own list of them."""
    if graph.is_directed():
        raise ValueError("This model has no arrows: pass graph.to_undirected()")
    return list(graph.edges())
