"""A Bayesian network's structure, parameters and likelihood, on which its fits and queries work."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from expfam._types import Codes, Floats, Ints, Shape
from expfam.core.composite import Composite
from expfam.core.stats import Fault
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.frames import labelled_frame
from expfam.data.labels import ABSENT, Encoded
from expfam.data.networkx_graphs import Edge, Links
from expfam.data.row_spec import COMPILED_CELLS
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.graphs.directed import gaussian
from expfam.graphs.directed.dag import Dag, Names
from expfam.graphs.directed.declared import key_shape, scopes_of, shaped_nodes
from expfam.graphs.directed.node import Node
from expfam.graphs.directed.rows import BayesRows, as_frame, labelled_columns
from expfam.graphs.directed.summaries import Counted, NetworkSummary, Statistics
from expfam.graphs.inference.graph import FactorGraph, States, T
from expfam.graphs.network import Network
from expfam.graphs.reading import digest
from expfam.graphs.tables import graph_of
from expfam.graphs.variables import Labels, Variables
from expfam.summaries.scatter import Scatter

MIXED_CELLS = 2**16  # in a block of rows, where other families add a table for each row
FEWEST_ROWS = 1024  # in such a block, since every node takes some Python for each
LISTED = 5  # combinations that a note names


class Directed(Composite[Node, NetworkSummary], Network[NetworkSummary]):
    """A product of one conditional distribution for each node.

    Its `variables` and `graph` are those of the labelled nodes alone.
    """

    dag: Dag
    latent: Names

    def __init__(
        self, dag: Dag, variables: Variables, nodes: Mapping[Hashable, Node], latent: Names
    ) -> None:
        self.dag, self.variables, self.latent = dag, variables, latent
        super().__init__(nodes)

    def with_states_of(self, found: Variables) -> Self:
        """A copy that takes these states for each node that has none yet."""
        variables = self.variables.completed_by(found)
        if variables is self.variables:
            return self
        families = {name: node.family for name, node in self.named_parts.items()}
        nodes = shaped_nodes(self.dag, variables, families)
        return self._replace(variables=variables, named_parts=nodes)

    # Structure

    @property
    def nodes(self) -> tuple[Hashable, ...]:
        """The names of the variables.

        Examples
        --------
        >>> ef.BayesNet([("a", "c"), ("b", "c")]).nodes
        ('a', 'c', 'b')
        """
        return self.dag.names

    @property
    def edges(self) -> list[Edge]:
        """Pairs of a parent and its child.

        Examples
        --------
        >>> ef.BayesNet([("a", "c"), ("b", "c")]).edges
        [('a', 'c'), ('b', 'c')]
        """
        return list(self.dag.edges)

    def links(self) -> Links:
        return Links(self.nodes, self.edges, is_directed=True)

    @property
    def states(self) -> Mapping[Hashable, Labels | None]:
        """Each Categorical node's states, in order; None where the data have yet to show them.

        Examples
        --------
        >>> ef.BayesNet([("a", "b")], states={"a": ["no", "yes"]}).states
        {'a': ('no', 'yes'), 'b': None}
        """
        return {name: self.variables.states_if_known(i) for name, i in self.dag.place.items()}

    def parents(self, name: Hashable) -> tuple[Hashable, ...]:
        """The parents of a node.

        Parameters
        ----------
        name : hashable
            The node.

        Returns
        -------
        tuple
            In the order of the edges, which is that of the axes of the node's table.

        Examples
        --------
        >>> ef.BayesNet([("a", "c"), ("b", "c")]).parents("c")
        ('a', 'b')
        """
        return self.dag.parents[self.dag.checked_node(name)]

    def node(self, name: Hashable) -> Any:
        """The family of a node.

        Parameters
        ----------
        name : hashable
            The node.

        Returns
        -------
        Model
            Of the class that was given in `nodes`. Its parameters have an axis for each
            Categorical parent.

        Examples
        --------
        >>> net = ef.BayesNet([("group", "x")], {"x": ef.Poisson()})
        >>> net.fit({"group": ["a", "a", "b"], "x": [1, 2, 6]}).model.node("x")
        Poisson(rate=[1.5, 6.0])
        """
        return self.named_parts[self.dag.checked_node(name)].family

    def table(self, name: Hashable) -> Floats:
        """The probabilities of a Categorical node's states, given those of its parents.

        Parameters
        ----------
        name : hashable
            The node.

        Returns
        -------
        array
            With an axis for each of `parents(name)` and then the node's own. Like any parameter,
            it is None while it is left to be estimated.

        Examples
        --------
        >>> ef.BayesNet([("a", "b")]).fit({"a": [0, 0, 1], "b": [0, 1, 1]}).model.table("b")
        array([[0.5, 0.5],
               [0. , 1. ]])
        """
        if self.dag.checked_node(name) not in self.dag.place:
            raise ValueError(f"{name!r} is not Categorical, so has no table. Use node({name!r}).")
        return self.named_parts[name].parameter_values()["probs"]

    def identity(self) -> tuple[object, ...]:
        return frozenset(self.dag.parents.items()), frozenset(self.named_parts.items()), self.latent

    def statistic_name(self) -> str:
        """Equal for two networks that can use each other's counts. It is saved."""
        name = digest(self.dag.parents)
        return f"BayesNet({len(self.nodes)} nodes, {len(self.dag.edges)} edges {name})"

    # The combinations of a node's keys, which are numbered in row-major order

    def key_shape(self, name: Hashable) -> Shape:
        """How many states each of a node's keys has."""
        return key_shape(self.dag, self.variables, name)

    def combination_codes(self, name: Hashable, codes: Codes) -> Codes:
        """The number of each row's combination, or ABSENT where it lacks a key."""
        return self._combinations(name, codes[:, self.dag.key_places(name)])

    def combinations_in(self, name: Hashable, data: Data) -> Codes:
        """The same from aligned rows, of which it reads only the keys."""
        keys = np.empty((data.shape[0], len(self.dag.keys[name])), np.int32, order="F")
        for column, key in zip(keys.T, self.dag.keys[name], strict=True):
            own = as_frame(data).column_named(key)
            column[:] = self.variables.encode_column(self.dag.place[key], own)
        return self._combinations(name, keys)

    def _combinations(self, name: Hashable, keys: Codes) -> Codes:
        places = self.dag.key_places(name)
        if not places:
            return np.zeros(len(keys), np.int32)
        numbers = np.ravel_multi_index(tuple(np.maximum(keys, 0).T), self.variables.cards[places])
        return np.where(keys.min(axis=1) < 0, ABSENT, numbers).astype(np.int32)

    def _key_texts(self, name: Hashable) -> list[list[str]]:
        """The text "key=state", for each state of each of a node's keys."""
        return [
            [f"{key}={state}" for state in self.variables.states_of(self.dag.place[key])]
            for key in self.dag.keys[name]
        ]

    def combinations_in_words(self, name: Hashable, numbers: list[int] | Ints) -> str:
        """The first few of some combinations, for a message."""
        texts = self._key_texts(name)
        cells = zip(*np.unravel_index(numbers[:LISTED], self.key_shape(name)), strict=True)
        named = [", ".join(own[i] for own, i in zip(texts, cell, strict=True)) for cell in cells]
        if len(numbers) > LISTED:
            named.append(f"and {len(numbers) - LISTED} more")
        return "; ".join(named)

    def entry_labels(self, name: str, value: Floats) -> list[str]:
        node, own = self.owners[name]
        axes, family = self._key_texts(node), self.named_parts[node].family
        if family.domains[own].ndim:
            axes.append(list(map(str, family.parameter_labels(own) or range(np.shape(value)[-1]))))
        return [f"{name}[{', '.join(cell)}]" if cell else name for cell in product(*axes)]

    # The factor graph

    @cached_property
    def graph(self) -> FactorGraph:
        return graph_of(self.variables, scopes_of(self.dag), np.inf)

    def _compute_log_tables(self) -> Floats:
        tables = [self.table(name).reshape(-1) for name in self.dag.labelled]
        cells = np.concatenate(tables or [np.ones(1)])
        return np.log(cells, out=cells)

    def log_total(self) -> float:
        return 0.0

    def split_cells(self, cells: NDArray[T]) -> dict[Hashable, NDArray[T]]:
        """A value for each cell of the factor graph, as a table for each labelled node."""
        # Not strict, since the placeholder's table is no node's.
        return dict(zip(self.dag.labelled, self.graph.split(cells), strict=False))

    # Rows

    @cached_property
    def row_spec(self) -> BayesRows:
        return BayesRows(
            variables=self.variables,
            nodes=self.nodes,
            latent=self.latent,
            measure=self._measure(),
            block_cells=max(MIXED_CELLS, FEWEST_ROWS * len(self.nodes))
            if self.dag.others
            else COMPILED_CELLS,
        )

    def _measure(self) -> str:
        if not self.dag.others:
            return "mass"
        # A Regression's measure goes on to name its target.
        each = [
            f"{family.row_spec.measure.split(' of ')[0]} in {name}"
            for name, family in self.dag.families.items()
        ]
        return ", ".join(sorted(each))

    def blas_limit(self) -> AbstractContextManager[None]:
        return blas_for(len(self.dag.others))

    def encode_rows(self, data: Data) -> Codes:
        return self.variables.encode(labelled_columns(self.dag, data))

    def decode_columns(self, codes: States) -> dict[Hashable, Encoded]:
        """The column of each labelled node."""
        return {
            name: Encoded(self.variables.state_array(place), codes[:, place])
            for name, place in self.dag.place.items()
        }

    def decode_rows(self, codes: States) -> Any:
        return labelled_frame(self.decode_columns(codes), None)

    def first_fault(self, block: Block) -> Fault | None:
        return super().first_fault(block.holding(labelled_columns(self.dag, block.data)))

    # The likelihood

    @cached_property
    def joint_normal(self) -> MultivariateNormal:
        """The distribution of a linear-Gaussian network; a ValueError for any other."""
        return gaussian.joint_normal(self.dag, self.named_parts)

    def _tables_log_likelihood(self, counts: Floats) -> float:
        seen = counts > 0
        return float(counts[seen] @ self.log_tables[seen])

    def expected_log_likelihood(self, statistics: Statistics) -> float:
        """That of the complete rows, from the statistics of an E-step."""
        if isinstance(statistics, Scatter):
            return float(self.joint_normal.expected_log_likelihood(statistics))
        counts, summaries = statistics
        of_others = sum(
            float(self.named_parts[name].log_likelihood(summary))
            for name, summary in zip(self.dag.others, summaries, strict=True)
        )
        return self._tables_log_likelihood(counts) + of_others

    def log_likelihood(self, summary: NetworkSummary) -> Floats:
        if not isinstance(summary, Counted):
            return summary.loglik_near(self)
        # A combination with no estimate holds NaN.
        of_others = sum(np.nansum(fit.loglik) for fit in summary.fits.values())
        of_tables = self._tables_log_likelihood(summary.counts)
        return np.asarray(of_tables + of_others + summary.pooled_loglik)
