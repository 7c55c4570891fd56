"""The Bayesian network."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from expfam._types import Values
from expfam.core.composite import Composite, names_in_part
from expfam.core.domains import Simplex
from expfam.core.model import Model
from expfam.core.reading import Reader
from expfam.core.stats import Layout, Part, Stats
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import CodedData, Data, FrameData
from expfam.data.labels import ABSENT, Encoded
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError
from expfam.families.matrices import block_diagonal, diagonal, outer
from expfam.fitting.iterative import checked_start
from expfam.fitting.latent import Expected
from expfam.graphs.directed import gaussian
from expfam.graphs.directed.estimation import Counted, expect, fit_network, survey
from expfam.graphs.directed.queries import Queries
from expfam.graphs.directed.structure import Dag, Node
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.network import NetworkRows, refuse_batches
from expfam.graphs.rows import CodedRows
from expfam.graphs.tables import Tables, graph_of
from expfam.graphs.variables import Variables, declared_states
from expfam.results.fit import Fit
from expfam.solvers.em import EM

PLACEHOLDER = Variables((None,), [(0,)])  # a network with no labelled node still needs a graph


@dataclass(frozen=True, kw_only=True)
class BayesRows(NetworkRows):
    nodes: tuple[Hashable, ...]
    latent: tuple[Hashable, ...]

    @property
    def wanted(self) -> Any:
        return [name for name in self.nodes if name not in self.latent]

    def aligned(self, data: Data) -> Data:
        """A column for each node. Latent ones hold only gaps."""
        seen = self.wanted
        if not isinstance(data, FrameData):
            if len(data.shape) != 2 or data.shape[1] not in (len(seen), len(self.nodes)):
                raise DataError(
                    f"Expected a frame, or a column for each of {len(seen)} nodes; not shape "
                    f"{data.shape}"
                )
            names = seen if data.shape[1] == len(seen) else self.nodes
            names = range(len(names)) if set(names) == set(range(len(names))) else names
            data = FrameData(names, [data.column(j) for j in range(len(names))])
        columns = dict(zip(seen, data.select(seen).columns, strict=True)) if seen else {}
        gaps = CodedData(
            Encoded(np.zeros(0), np.broadcast_to(np.int8(ABSENT), data.shape[0])), None, None
        )
        return FrameData(self.nodes, [columns.get(name, gaps) for name in self.nodes])


class BayesNet(Composite, Queries):
    """The product over the nodes of p(node | its parents). `edges` are (parent, child) pairs.

    nodes: maps a name to its family, Categorical by default; or lists names.
    states: maps a name to its labels or their count. A latent node has two by default.
    tables: maps a name to its probabilities, with an axis for each parent and then its own.
    """

    latent: tuple[Hashable, ...]

    def __init__(
        self, edges: Sequence[tuple[Hashable, Hashable]], nodes: Any = None,
        states: Mapping[Hashable, Any] | None = None, latent: Sequence[Hashable] = (),
        tables: Mapping[Hashable, Any] | None = None,
    ) -> None:  # fmt: skip
        latent, tables = (latent,) if isinstance(latent, str) else tuple(latent), dict(tables or {})
        dag = Dag(edges, nodes, [*(states or ()), *latent, *tables])
        labels = {name: dag.families[name].states for name in dag.labelled}
        for name in (*(states or ()), *latent, *tables):
            if name not in labels:
                raise ValueError(
                    f"Only a Categorical node has states or a table, or is latent; not {name!r}"
                )
        labels |= {name: declared_states(given) for name, given in (states or {}).items()}
        for name in dag.labelled:
            given = tables.get(name, dag.families[name].probs)
            if given is not None:
                if np.ndim(given) != len(dag.keys[name]) + 1:
                    raise ValueError(
                        f"The table of {name!r} needs an axis for each of {(*dag.keys[name], name)}"
                    )
                tables[name] = Simplex(len(dag.keys[name]) + 1).checked(
                    f"The table of {name!r}", given
                )
                for axis, size in zip((*dag.keys[name], name), tables[name].shape, strict=False):
                    labels[axis] = labels[axis] or declared_states(size)
        labels |= {name: (0, 1) for name in latent if labels[name] is None}
        variables = Variables(dag.labelled, list(labels.values())) if labels else PLACEHOLDER
        parts = {}
        for name, family in dag.families.items():
            if name in labels:
                family = family.with_values({"probs": tables.get(name)})
            parts[name] = Node(family, len(dag.keys[name]))
        super().__init__(parts)
        measure = (
            "mass"
            if not dag.others
            else ", ".join(
                sorted(
                    f"{f.row_spec.measure.split(' of ')[0]} in {n}" for n, f in dag.families.items()
                )
            )
        )
        vars(self).update(
            _dag=dag, latent=latent, _measure=measure, _cells=2**16 if dag.others else 2**20
        )
        vars(self).update(vars(self._with_states(variables)))

    def _with_states(self, variables: Variables) -> Self:
        model, dag = self._replace(variables=variables), self._dag
        graph_of(variables, model._scopes, MAX_MEMORY)
        parts = []
        for name, node in self.named_parts.items():
            family, shape = node.family, model._key_shape(name)
            if name in dag.place:
                family = family._replace(states=variables.states_if_known(dag.place[name]))
                wanted = (*shape, len(family.states or ()))
                if family.probs is not None and family.probs.shape != wanted:
                    raise ValueError(
                        f"The table of {name!r} needs shape {wanted}, not {family.probs.shape}"
                    )
            elif all(shape):
                try:
                    family = family.broadcast_to(shape)
                except ValueError:
                    raise ValueError(f"The parameters of {name!r} need the shape {shape}") from None
            parts.append(node._replace(family=family))
        return model.with_parts(parts)

    # Structure

    @property
    def nodes(self) -> tuple[Hashable, ...]:
        """The names of the variables."""
        return self._dag.names

    @property
    def edges(self) -> list[tuple[Hashable, Hashable]]:
        """Pairs of a parent and its child."""
        return list(self._dag.edges)

    @property
    def states(self) -> Mapping[Hashable, Any]:
        """Each Categorical node's states, in order."""
        return {name: self.variables.states_if_known(i) for name, i in self._dag.place.items()}

    def parents(self, name: Hashable) -> tuple[Hashable, ...]:
        """In the order of the edges."""
        return self._dag.parents[self._checked_node(name)]

    def node(self, name: Hashable) -> Any:
        """The node's family. Its parameters have an axis for each Categorical parent."""
        return self.named_parts[self._checked_node(name)].family

    def table(self, name: Hashable) -> np.ndarray:
        """The probabilities, with an axis for each of `parents(name)` and then the node's own."""
        if self._checked_node(name) not in self._dag.place:
            raise ValueError(f"{name!r} is not Categorical, so has no table. Use node({name!r}).")
        return self.node(name).probs

    def to_multivariate_normal(self) -> Any:
        """The joint distribution of a linear-Gaussian network, with columns named as the nodes."""
        self.require_set("to_multivariate_normal")
        return gaussian.joint_normal(self)

    def blas_limit(self) -> AbstractContextManager[None]:
        return blas_for(len(self._dag.others))

    def _key_shape(self, name: Hashable) -> tuple[int, ...]:
        return tuple(
            len(self.variables.states_of(place) or ()) for place in self._dag.key_places(name)
        )

    def entry_labels(self, name: str, value: Any) -> list[str]:
        node, own = self.owners[name]
        axes = [[f"{key}={state}" for state in self.states[key]] for key in self._dag.keys[node]]
        family = self.named_parts[node].family
        if family.domains[own].ndim:
            axes.append(list(map(str, family.parameter_labels(own) or range(np.shape(value)[-1]))))
        return [f"{name}[{', '.join(cell)}]" if cell else name for cell in product(*axes)]

    def identity(self) -> tuple[Any, ...]:
        return (
            frozenset(self._dag.parents.items()),
            frozenset(self.named_parts.items()),
            self.latent,
        )

    def __repr__(self) -> str:
        edges = self.edges
        shown = (
            repr(edges) if 0 < len(edges) <= 8 else f"<{len(self.nodes)} nodes, {len(edges)} edges>"
        )
        return f"BayesNet({shown}{'' if self.free_parameters() else ', tables=...'})"

    @property
    def _scopes(self) -> Any:
        return self._dag.scopes or ((0,),)

    @cached_property
    def graph(self) -> FactorGraph:
        return graph_of(self.variables, self._scopes, np.inf)

    def _compute_log_tables(self) -> np.ndarray:
        tables = [self.table(name).reshape(-1) for name in self._dag.labelled]
        return np.log(np.concatenate(tables or [np.ones(1)]))

    def log_total(self) -> float:
        return 0.0

    # Rows

    @cached_property
    def row_spec(self) -> NetworkRows:
        return BayesRows(
            variables=self.variables,
            nodes=self.nodes,
            latent=self.latent,
            measure=self._measure,
            block_cells=self._cells,
        )

    def _labelled(self, data: Any) -> Data:
        return (
            data.select(self._dag.labelled)
            if self._dag.labelled
            else FrameData(
                [None],
                [
                    CodedData(
                        Encoded(np.zeros(1, int), np.zeros(data.shape[0], np.int8)), None, None
                    )
                ],
            )
        )

    def encode_rows(self, data: Any) -> np.ndarray:
        return self.variables.encode(self._labelled(data))

    # Fitting

    def statistic_name(self) -> str:
        digest = hashlib.sha256(repr(self._dag.parents).encode()).hexdigest()[:8]
        return f"BayesNet({len(self.nodes)} nodes, {len(self._dag.edges)} edges {digest})"

    def _gather(self, reader: Reader) -> Stats:
        def summarise(block: Block) -> Part:
            block = block.holding(self._labelled(block.data))
            tables = Tables.of(block, self.variables, self._scopes)
            return Part(tables, None, self.first_fault(block) if tables.n_bad.any() else None)

        part = reader.reduce(summarise)
        if part and part.fault:
            raise DataError(part.fault.describe(int(part.summary.n_bad[0])))
        return Stats(
            Layout(self.statistic_name(), None, None, None, False, False, reader.max_memory), part
        )

    def _require_countable(self) -> None:
        if self._dag.others or self.latent:
            raise ValueError(
                "Only a network of observed Categorical nodes has statistics: fit the data"
            )

    def stats(self, data: Any, **options: Any) -> Stats:
        """The counts of a network of Categorical nodes, from complete rows. They add with +."""
        refuse_batches(options)
        self._require_countable()
        stats = self._gather(self.open_rows(data, **options))
        if stats.n_missing:
            raise DataError("Rows with missing cells have no sufficient statistics: fit the data")
        return stats

    def fit(
        self, data: Any, *, pseudocount: float = 0, solver: EM | None = None,
        start: Model | None = None, rng: Any = None, **options: Any,
    ) -> Fit:  # fmt: skip
        """Estimate what was left out: by counting or, with gaps or latent nodes, by EM.

        pseudocount: added to each cell of each free table.
        The other options are sample_weight, workers, progress and max_memory.
        """
        self.require_free()
        refuse_batches(options)
        start = None if start is None else checked_start(self, start)
        with self.blas_limit():
            return fit_network(self, data, pseudocount, solver, start, rng, options)

    def score_fixed(self, data: Any, **options: Any) -> Fit:
        return fit_network(self, data, 0, None, None, None, options)

    def summarise_all(self, reader: Reader) -> Expected:
        rows = None if self._dag.others else CodedRows(reader, self.variables)
        return expect(self, reader, rows, survey(self, reader).tally)

    def _tables_loglik(self, counts: np.ndarray) -> float:
        return float(counts[counts > 0] @ self.log_tables[counts > 0])

    def expected_log_likelihood(self, statistics: Any) -> float:
        if gaussian.is_linear(self._dag):
            return float(gaussian.joint_normal(self).expected_log_likelihood(statistics))
        counts, sets = statistics
        others = zip(self._dag.others, sets, strict=True)
        return self._tables_loglik(counts) + sum(
            np.where(own.n > 0, self.named_parts[name].flat().log_likelihood(own), 0).sum()
            for name, own in others
        )

    def log_likelihood(self, summary: Any) -> Any:
        if not isinstance(summary, Counted):
            return summary.loglik_near(self)
        return self._tables_loglik(summary.counts) + sum(
            np.nansum(f.loglik) for f in summary.fits.values()
        )

    def estimate_covariance(self, summary: Any, free: tuple[str, ...]) -> Any:
        return summary.covariance

    def standard_errors(self, summary: Any, free: tuple[str, ...]) -> Values:
        if not isinstance(summary, Counted):
            return super().standard_errors(summary, free)
        errors = {}
        for name, counts in zip(self._dag.labelled, self.graph.split(summary.counts), strict=False):
            table = self.table(name)
            errors[f"{name}.probs"] = np.sqrt(
                table * (1 - table) / counts.sum(axis=-1, keepdims=True)
            )
        for name, fit in summary.fits.items():
            for key, error in fit.flat_stderr.items():
                errors[f"{name}.{key}"] = np.reshape(
                    error, np.shape(self.node(name).parameter_values()[key])
                )
        return errors

    def estimate_dependence(self, summary: Any, free: tuple[str, ...]) -> Any:
        if not isinstance(summary, Counted):
            return summary.covariance
        blocks = []
        for name, node in self.named_parts.items():
            if not (names := names_in_part(name, node, free)):
                continue
            if name in self._dag.place:
                rows = self.table(name).reshape(node.size, -1)
                blocks += list(diagonal(rows) - outer(rows))
                continue
            fit, sizes = summary.fits[name], node.flat().count_entries(names)
            own = fit.model.estimate_dependence(fit.statistics, names)
            own = np.broadcast_to(
                np.eye(sum(sizes)) if own is None else own, (node.size, sum(sizes), sum(sizes))
            )
            # From the order by combination to that by parameter.
            places = np.split(
                np.arange(node.size * sum(sizes)).reshape(node.size, -1),
                np.cumsum(sizes)[:-1],
                axis=1,
            )
            order = np.concatenate([each.reshape(-1) for each in places])
            blocks.append(block_diagonal(list(own))[np.ix_(order, order)])
        return block_diagonal(blocks)
