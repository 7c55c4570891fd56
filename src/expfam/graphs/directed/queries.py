"""What a Bayesian network says of rows: their likelihood, their gaps, and new ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sized
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam.data.block import Block
from expfam.data.columns import as_data
from expfam.data.frames import labelled_frame, with_gaps_filled
from expfam.data.labels import Encoded, narrowed, object_array, shortened
from expfam.data.limits import MAX_MEMORY, checked_count
from expfam.data.threads import run_all
from expfam.errors import DataError
from expfam.graphs.directed import gaussian
from expfam.graphs.directed.rows import Evidence, combinations, own_columns, require_inputs
from expfam.graphs.directed.structure import Dag
from expfam.graphs.factors import Factor
from expfam.graphs.inference.exact import Sweep, streams
from expfam.graphs.network import Network

DRAWS = 2**16  # rows from one random stream
CELLS = 2**18  # in a block of rows that is inferred


def _has_entries(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "shape", None) == ()
    return isinstance(value, Sized) and not is_scalar


class Queries(Network):
    _dag: Dag
    named_parts: dict[Hashable, Any]
    _labelled: Any
    latent: tuple[Hashable, ...]

    def _checked_node(self, name: Hashable) -> Hashable:
        if name not in self._dag.parents:
            raise DataError(f"There is no node {name!r}, only {shortened(self._dag.names)}")
        return name

    def logpdf(self, data: Any, *, workers: int | None = None) -> Any:  # type: ignore[override]
        """Each row's log probability, with its gaps summed out."""
        self.require_set("logpdf")

        def of_block(block: Block) -> np.ndarray:
            scores = self.logpdf_rows(block.data)
            if scores.min() == -np.inf:
                self._require_known(block)
            return scores

        return self._by_block(data, of_block, workers, np.zeros(0))

    def logpdf_rows(self, data: Any) -> Any:
        if not (gaussian.is_linear(self._dag) and (gaps := data.missing().any(axis=1)).any()):
            return Evidence(self, data).scores(MAX_MEMORY) if data.shape[0] else np.zeros(0)
        scores = np.empty(len(gaps))
        scores[gaps] = gaussian.joint_normal(self).logpdf_rows(data.take(np.flatnonzero(gaps)))
        scores[~gaps] = self.logpdf_rows(data.take(np.flatnonzero(~gaps)))
        return scores

    def _split_evidence(self, evidence: Any) -> tuple[Any, list[Factor]]:
        dag = self._dag
        if not dag.labelled:
            raise ValueError(
                "infer gives the probabilities of Categorical nodes, and there are none. For a "
                "linear-Gaussian network use to_multivariate_normal().condition(evidence)."
            )
        given = {self._checked_node(name): value for name, value in dict(evidence or {}).items()}
        # A list of states, or anything like one, is for the variables to read or to refuse.
        several = {name for name, value in given.items() if _has_entries(value)}
        if several.intersection(dag.others):
            raise DataError("Evidence on a node that is not Categorical must be one number")
        row: Any = as_data(
            {name: [None if name in several else given.get(name)] for name in dag.names}
        )
        require_inputs(dag, row)
        observed = [name for name in dag.others if name in given]
        scores = [
            self.named_parts[name]
            .flat()
            .members_at((slice(None), None))
            .logpdf_rows(own_columns(dag, name, row))
            for name in observed
        ]
        scopes = [dag.key_places(name) or [0] for name in observed]
        tables = [
            np.resize(s, self.variables.cards[scope]).reshape(-1)
            for s, scope in zip(scores, scopes, strict=True)
        ]
        on_states = {name: value for name, value in given.items() if name in dag.place}
        return on_states, list(map(Factor, scopes, tables))

    def _by_block(
        self, data: Any, function: Callable[[Block], np.ndarray], workers: int | None,
        empty: np.ndarray, **state: Any,
    ) -> np.ndarray:  # fmt: skip
        with np.errstate(all="ignore"):
            reader = self._replace(_cells=CELLS, **state).open_rows(
                data, workers=workers, every_row=True
            )
            return reader.by_row(function, empty)

    def _require_known(self, block: Block) -> None:
        if fault := self.first_fault(block.holding(self._labelled(block.data))):
            raise DataError(f"{fault.rule}, but has {fault.value!r} at index {fault.position}")

    def _require_possible(self, block: Block, totals: np.ndarray) -> None:
        if not totals.min() > -np.inf:
            self._require_known(block)
        if (impossible := ~(totals > -np.inf)).any():
            raise DataError(
                f"The row at index {block.position(int(impossible.argmax()))} is impossible"
            )

    def predict_proba(
        self, data: Any, target: Hashable, *, workers: int | None = None
    ) -> np.ndarray:
        """The probability of each of the target's states, given the other cells of each row.

        The target's own column is not read, and may be absent.
        """
        self.require_set("predict_proba")
        if self._checked_node(target) not in self._dag.place:
            raise ValueError(f"predict_proba needs a Categorical target, and {target!r} is not")
        if users := [name for name in self._dag.others if target in self._dag.inputs(name)]:
            raise ValueError(
                f"{target!r} cannot be the target: {users[0]!r} regresses on its value"
            )
        place = self._dag.place[target]

        def of_block(block: Block) -> np.ndarray:
            evidence = Evidence(self, block.data)
            # The target and each row's number share a table, whose counts are what is wanted.
            blank = np.zeros((block.n_rows, self.variables.cards[place]))
            evidence.add([place], blank)
            counts = np.zeros(evidence.graph.n_cells)
            self._require_possible(block, evidence.run(Sweep.SPREAD, MAX_MEMORY, counts=counts))
            return counts[-blank.size :].reshape(blank.shape)

        empty = np.zeros((0, self.variables.cards[place]))
        return self._by_block(data, of_block, workers, empty, latent=(*self.latent, target))

    def impute(self, data: Any, *, workers: int | None = None) -> Any:
        """The data with each row's gaps filled by their jointly likeliest states.

        A linear-Gaussian network fills in conditional means. Columns that are no nodes are kept.
        """
        self.require_set("impute")
        dag, read = self._dag, self.row_spec.read(data)
        rows: Any = self.row_spec.aligned(read)
        if gaussian.is_linear(dag):
            if np.isinf(rows.floats()).any():
                raise DataError("impute needs finite numbers")
            filled = gaussian.joint_normal(self).fill_gaps(rows.floats())[0]
            return with_gaps_filled(data, read, dict(zip(dag.names, filled.T, strict=True)))
        if dag.others and rows.select(dag.others).missing().any():
            raise DataError("impute fills Categorical nodes, but a node of another family has gaps")

        def of_block(block: Block) -> np.ndarray:
            evidence = Evidence(self, block.data)
            self._require_possible(block, evidence.run(Sweep.MAXIMISE, MAX_MEMORY))
            return evidence.rows[:, : len(dag.labelled)]

        return with_gaps_filled(
            data,
            read,
            self._columns_of(
                self._by_block(rows, of_block, workers, np.zeros((0, len(dag.labelled)), int))
            ),
        )

    def _columns_of(self, codes: np.ndarray) -> dict[Hashable, Any]:
        return {
            name: Encoded(narrowed(object_array(self.variables.states_of(i))), codes[:, i])
            for name, i in self._dag.place.items()
        }

    def decode_rows(self, codes: np.ndarray) -> Any:
        return labelled_frame(self._columns_of(codes), None)

    def chain_starts(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        super().chain_starts(
            chains, rng
        )  # for its checks: the network's own draws are always possible
        return np.ascontiguousarray(self._draw_codes(chains, rng, 1))

    def _draw_codes(self, n: int, rng: np.random.Generator, workers: int | None) -> np.ndarray:
        dag, graph = self._dag, self.graph
        sums = [np.cumsum(table, axis=-1) for table in graph.split(np.exp(self.log_tables))]
        cumulative = np.concatenate([(each / each[..., -1:]).reshape(-1) for each in sums])
        order = np.array([dag.place[name] for name in dag.order if name in dag.place], np.int32)
        codes = np.zeros((n, len(graph)), np.int32, order="F")
        seeds = streams(rng, -(-n // DRAWS), 1)

        def draw(number: int) -> None:
            part = codes[number * DRAWS : (number + 1) * DRAWS]
            rows = np.zeros(part.shape, np.int32, order="F")
            kernels.ancestral(graph.compiled, cumulative, order, rows, seeds[number])
            part[...] = rows

        run_all(len(seeds), draw, workers)
        return codes

    def sample(
        self, n: int, *, rng: Any = None, backend: str | None = None, workers: int | None = None
    ) -> Any:
        """`n` rows as a frame, of pandas, Polars or pyarrow. Text labels come as categories."""
        self.require_set("sample")
        dag, n, rng = self._dag, checked_count(n), np.random.default_rng(rng)
        with np.errstate(all="ignore"):
            codes = self._draw_codes(n, rng, workers)
            columns = self._columns_of(codes)
            for name in dag.others:
                family = self.named_parts[name].flat().members_at(combinations(self, name, codes))
                if dag.inputs(name) or (family.row_spec.target is not None):
                    inputs = {
                        p: c.labels[c.codes] if isinstance(c := columns[p], Encoded) else c
                        for p in dag.inputs(name)
                    }
                    means = family._predict_rows(as_data(inputs or {name: np.zeros(n)}))
                    family = family._response.member(means, family._dispersion)
                columns[name] = family.draw(rng, (n,))
        return labelled_frame({name: columns[name] for name in dag.names}, backend)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return self.sample(size[0], rng=rng)
