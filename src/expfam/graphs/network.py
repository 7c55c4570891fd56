"""What the models of discrete variables on a graph share: queries, scores and Gibbs chains."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data, as_data
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY, checked_count, checked_limit, require_memory
from expfam.data.row_spec import RowSpec
from expfam.data.threads import check_workers
from expfam.errors import DataError
from expfam.fitting.estimable import Estimable
from expfam.graphs.inference.blocks import Blocks
from expfam.graphs.inference.chains import Chains
from expfam.graphs.inference.checks import POOLED, Origin
from expfam.graphs.inference.diagnostics import BATCHES
from expfam.graphs.inference.exact import Exact, Sweep, each_row, tree_entries
from expfam.graphs.inference.factor_samplers import BlockSampler
from expfam.graphs.inference.graph import FactorGraph
from expfam.graphs.inference.mean_field import MeanField
from expfam.graphs.inference.sampled import MIN_CHAINS, Sampled, mirror_last
from expfam.graphs.inference.samplers import Sampler, dispersed
from expfam.graphs.inference.support import Support
from expfam.graphs.posterior import Posterior
from expfam.graphs.tables import discover
from expfam.graphs.variables import UNKNOWN, ByName, Variables

METHODS = ("exact", "gibbs", "mean_field")


@dataclass(frozen=True, kw_only=True)
class NetworkRows(RowSpec):
    """A row has a state, or a gap, for each variable."""

    variables: Variables
    ndim: int = 1
    measure: str = "mass"
    block_cells: int = 2**20

    def read(self, data: Any) -> Data:
        if isinstance(data, list | tuple) and len(data) and not isinstance(data[0], np.ndarray):
            return ArrayData(np.array(data, dtype=object))  # so that each label keeps its type
        return as_data(data)

    @property
    def wanted(self) -> Sequence[Hashable] | None:
        return None if isinstance(self.variables.names[0], int) else self.variables.names

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        own = self.variables.find(name)
        own = self.variables.find(place) if own is None and self.wanted is None else own
        return None if own is None else self.variables.states_of(own) or ()

    def aligned(self, data: Data) -> Data:
        return self.variables.aligned(data)


class Network(Estimable):
    _variables: Variables

    @property
    def states(self) -> Mapping[Hashable, Any]:
        """Each variable's states, in order."""
        mapping = ByName(self._variables, self._variables.states_of)
        return dict(mapping) if len(mapping) <= 10_000 else mapping

    def state_sets(self) -> list[Sequence[Hashable]]:
        # A network too large for a dict of its states is too large to search for a summary's note.
        states = self.states
        return [each for each in states.values() if each] if isinstance(states, dict) else []

    @property
    @abstractmethod
    def _graph(self) -> FactorGraph: ...

    @abstractmethod
    def _log_tables(self) -> np.ndarray: ...

    @abstractmethod
    def _log_total(self) -> float:
        """Of the weight of every state."""

    def _remembered(self, name: str, compute: Callable[[], Any]) -> Any:
        """A value of this model alone, worked out once."""
        memory = vars(self).setdefault("_memory", {})
        if name not in memory:
            with np.errstate(all="ignore"):
                memory[name] = compute()
        return memory[name]

    def _replace(self, **state: Any) -> Any:
        return super()._replace(**{"_memory": {}, **state})

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_memory": {}}

    # Rows

    @cached_property
    def row_spec(self) -> NetworkRows:
        return NetworkRows(variables=self._variables)

    def _coded(self, data: Data) -> tuple[np.ndarray, tuple[int, ...]]:
        """The codes as a matrix, and the shape of the rows."""
        shape = data.shape[:-1]
        if len(shape) != 1:
            data = data.array().map(lambda values: values.reshape(-1, values.shape[-1]))
        return self._variables.encode(data), shape

    def _log_weights(self, codes: np.ndarray) -> np.ndarray:
        """Of each row, summed over its missing states."""
        unknown = codes.min(axis=1, initial=0) == UNKNOWN
        codes[unknown] = 0
        tables = self._log_tables()
        totals = self._graph.compiled.score(tables, codes)
        if (gaps := np.isnan(totals)).any():
            totals[gaps] = each_row(self._graph, tables, codes[gaps], Sweep.SUM, MAX_MEMORY)
        totals[unknown] = -np.inf
        return totals

    def logpdf_rows(self, data: Data) -> Any:
        codes, shape = self._coded(data)
        return (self._log_weights(codes) - self._log_total()).reshape(shape)

    def _as_rows(self, codes: np.ndarray) -> Any:
        return self._variables.decode(codes)

    # Inference

    def _exact(self, evidence: np.ndarray, max_memory: float) -> Any:
        return Exact(self._graph, self._log_tables(), evidence, max_memory)

    def _sampler(
        self,
        evidence: np.ndarray,
        codes: np.ndarray,
        rng: np.random.Generator,
        max_memory: float = MAX_MEMORY,
    ) -> Sampler:
        def blocks() -> Blocks:
            return Blocks(Support(self._graph, self._log_tables(), evidence), max_memory)

        # Only the blocks for no evidence are kept, since there is no end to the others.
        usual = (evidence == ABSENT).all() and max_memory == MAX_MEMORY
        return BlockSampler(self._remembered("blocks", blocks) if usual else blocks(), codes, rng)

    def _sampler_at(self, codes: np.ndarray, rng: np.random.Generator) -> Sampler:
        """With no evidence."""
        return self._sampler(np.full(len(self._variables), ABSENT, np.int32), codes, rng)

    def _retuned(self, sampler: Sampler, rng: np.random.Generator) -> Sampler:
        """The chains of a model with the same structure, going on under this one."""
        return self._sampler(np.full(len(self._variables), ABSENT, np.int32), sampler.codes(), rng)

    def _work(self) -> float:
        """The table entries that exact inference would visit."""
        return tree_entries(self._graph, self._graph.nothing_seen())

    def first_fault(self, block: Block) -> Fault | None:
        variables, codes, _ = discover(self._variables, block)
        unknown = (codes == UNKNOWN) & block.counted(np.ones(block.n_rows, bool))[:, None]
        return variables.fault(block.data, unknown, block.position) if unknown.any() else None

    def _starts(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        if checked_count(chains) < 1:
            raise ValueError("Gibbs needs at least one chain")
        cards = self._variables.cards
        require_memory(12 * chains * len(cards), MAX_MEMORY, f"{chains} chains", "Run fewer.")
        return dispersed(cards, chains, rng)

    def _far_apart(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        """Starts that can show a disagreement: enough of them, and at least three dispersed."""
        starts = self._starts(max(chains, MIN_CHAINS) if checked_count(chains) else 0, rng)
        count = max(3, len(starts) // 2)
        starts[:count] = dispersed(self._variables.cards, count, rng)
        return starts

    def _conditioned(self, evidence: Any) -> tuple[Any, list[Any], list[np.ndarray]]:
        """The evidence on states; and the scopes and log tables that any other evidence adds."""
        return evidence, [], []

    def infer(
        self, evidence: Mapping[Hashable, Any] | None = None, method: str = "exact", *,
        sweeps: int = 2000, chains: int = 8, rng: Any = None, workers: int | None = None,
        progress: bool | None = None, max_memory: float | None = None,
    ) -> Posterior:  # fmt: skip
        """The variables given the evidence, which maps a name to a state or to a list of states.

        method: "exact", "gibbs" or "mean_field". Gibbs runs `chains`, four at least, for `sweeps`
        each, after a burn-in of a quarter as many.
        """
        self.require_set("infer")
        if method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {method!r}")
        check_workers(workers)
        evidence = (
            dict(evidence.items())
            if evidence is not None and hasattr(evidence, "items")
            else evidence
        )
        with np.errstate(all="ignore"):
            labelled, scopes, tables = self._conditioned(evidence)
        limit, (codes, masks) = checked_limit(max_memory), self._variables.evidence(labelled)
        scopes += [[place] for place in masks]
        tables += [np.where(mask, 0, -np.inf) for mask in masks.values()]
        model = _Extended(self, scopes, tables) if scopes else self
        answers: Any
        with np.errstate(all="ignore"):
            if method == "exact" or (codes != ABSENT).all():
                method, answers = "exact", model._exact(codes, limit)
            elif method == "gibbs":
                if checked_count(sweeps) < 2 * BATCHES:
                    raise ValueError(f"Gibbs needs at least {2 * BATCHES} sweeps, not {sweeps}")
                rng = np.random.default_rng(rng)
                sampler = model._sampler(codes, self._far_apart(chains, rng), rng, limit)
                support = Support(model._graph, model._log_tables(), codes)
                mirror_last(sampler, sweeps // 20, rng, workers)
                names = self._variables.names
                answers = Sampled(sampler, support, sweeps, names, workers, progress)
            else:
                rng = np.random.default_rng(0 if rng is None else rng)
                answers = MeanField(model._graph, model._log_tables(), codes, rng)
        if answers.log_partition == -np.inf:
            raise DataError(f"The evidence {evidence} is impossible: its probability is 0")
        return Posterior(self._variables, answers, method, self._as_rows)

    def gibbs(
        self, sweeps: int, chains: int = 1, start: Any = None, *, record: bool = False,
        rng: Any = None, workers: int | None = None, progress: bool | None = None,
    ) -> Chains:  # fmt: skip
        """Run Gibbs chains. `start` is one state for every variable, one row, or a row for each
        chain.

        record: keep the energy, and for spins the magnetisation, after each sweep.
        """
        self.require_set("gibbs")
        rng = np.random.default_rng(rng)
        with np.errstate(all="ignore"):
            codes, origin = self._starts(chains, rng), self._origin()
            if start is not None:
                codes[...] = self._start_codes(start, chains)
                origin = origin._replace(start=codes[: POOLED - 1].copy())
            started = Chains(self._sampler_at(codes, rng), origin, record)
            return started.run(sweeps, workers=workers, progress=progress)

    def _start_codes(self, start: Any, chains: int) -> np.ndarray:
        variables = self._variables
        if isinstance(start, Mapping) and not any(map(np.ndim, start.values())):
            codes = variables.evidence(start)[0][None]
        else:
            data = self._variables.aligned(self._lined_up(start))
            if not data.shape:
                data = data.array().map(lambda value: np.broadcast_to(value, len(variables)))
            codes = self._coded(data)[0]
        if codes.min() < 0 or len(codes) not in (1, chains):
            raise DataError(
                f"start needs a state of every variable, for one chain or for all {chains}"
            )
        if not self._all_possible(codes):
            raise DataError("start is impossible: its weight is 0")
        return codes

    def _all_possible(self, codes: np.ndarray) -> bool:
        return bool(np.isfinite(self._log_weights(np.asfortranarray(codes))).all())

    def _origin(self) -> Origin:
        return Origin(
            self._variables.cards, self._variables.decode, self._sampler_at, self._mirror_gain
        )

    def _mirror_gain(self, codes: np.ndarray) -> np.ndarray:
        cards = self._variables.cards
        images = ((codes + shift) % cards for shift in range(max(cards.max(), 2)))
        own, *others = (self._log_weights(np.asfortranarray(each, np.int32)) for each in images)
        return np.max(others, axis=0) - own


class _Extended:
    """A network with more factors, which evidence gave."""

    def __init__(self, network: Network, scopes: list[Any], tables: list[np.ndarray]) -> None:
        self._graph = network._graph.extended(scopes)
        self._tables = np.concatenate([network._log_tables(), *tables])

    def _log_tables(self) -> np.ndarray:
        return self._tables

    _exact: Any = Network._exact
    _remembered: Any = Network._remembered
    _sampler: Any = Network._sampler


def refuse_batches(options: dict[str, Any]) -> None:
    if unknown := options.keys() - {
        "sample_weight",
        "workers",
        "progress",
        "max_memory",
        "by",
        "axis",
    }:
        raise TypeError(f"A network has no option {min(unknown)!r}")
    if options.get("by") is not None or options.get("axis") is not None:
        raise ValueError("A network takes neither by= nor axis=. Fit each group's rows in turn.")
