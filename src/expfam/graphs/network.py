"""What the models of discrete variables on a graph share: queries, scores and Gibbs chains."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from expfam._types import Codes, Floats, Seed, Shape
from expfam.core.model import S
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY, checked_count, checked_limit, require_memory
from expfam.data.networkx_graphs import HasLinks
from expfam.data.threads import check_workers
from expfam.errors import DataError
from expfam.fitting.estimable import Estimable
from expfam.graphs.factors import Factor, Factorised
from expfam.graphs.inference.chains import Chains
from expfam.graphs.inference.checks import POOLED, Origin
from expfam.graphs.inference.clusters import ClusterSampler
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.sampled import MIN_CHAINS
from expfam.graphs.inference.samplers import Sampler, dispersed
from expfam.graphs.methods import METHODS, Query
from expfam.graphs.posterior import Leaves, Posterior
from expfam.graphs.reading import NetworkRows
from expfam.graphs.rows import clear_unknown, log_weights
from expfam.graphs.tables import discover
from expfam.graphs.variables import UNKNOWN, Labels, Variables


class Network(Estimable[S], Factorised, HasLinks):
    """A model of named variables with labelled states, whose weight is a product of tables."""

    variables: Variables

    @property
    def states(self) -> Mapping[Hashable, Labels | None]:
        """Each variable's states, in order; None where the data have yet to show them.

        Examples
        --------
        >>> ef.MarkovNet([("a", "b")], states={"a": ["no", "yes"], "b": 3}).states
        {'a': ('no', 'yes'), 'b': (0, 1, 2)}
        """
        return self.variables.by_name(self.variables.states_if_known)

    def known_states(self) -> dict[Hashable, Labels]:
        """The states of the variables that have them yet."""
        return {name: labels for name, labels in self.states.items() if labels is not None}

    def state_sets(self) -> list[Sequence[Hashable]]:
        # A network too large for a dict of its states is too large to search for a summary's note.
        states = self.states
        return [each for each in states.values() if each] if isinstance(states, dict) else []

    @abstractmethod
    def log_total(self) -> float:
        """The logarithm of the total weight of every state."""

    # Rows

    @cached_property
    def row_spec(self) -> NetworkRows:
        return NetworkRows(variables=self.variables)

    def encode_rows(self, data: Data) -> Codes:
        """The code of each variable's state in each row."""
        return self.variables.encode(data)

    def decode_rows(self, codes: States) -> Any:
        """Rows of labels, in the container in which users get this model's draws."""
        return self.variables.decode(codes)

    def _coded(self, data: Data) -> tuple[Codes, Shape]:
        """The codes as a matrix, and the shape of the rows."""
        shape = data.shape[:-1]
        if len(shape) != 1:
            data = data.array().map(lambda values: values.reshape(-1, values.shape[-1]))
        return self.variables.encode(data), shape

    def _log_weights(self, codes: Codes) -> Floats:
        """Of each row, summed over its missing states."""
        unknown = clear_unknown(codes)
        totals = log_weights(self.graph, self.log_tables, codes)
        totals[unknown] = -np.inf
        return totals

    def logpdf_rows(self, data: Data) -> Floats:
        codes, shape = self._coded(data)
        return (self._log_weights(codes) - self.log_total()).reshape(shape)

    def first_fault(self, block: Block) -> Fault | None:
        """The first cell of the block that holds no state of its variable."""
        variables, codes, _ = discover(self.variables, block)
        unknown = (codes == UNKNOWN) & block.counted(np.ones(block.n_rows, bool))[:, None]
        return variables.fault(block.data, unknown, block.position) if unknown.any() else None

    # Inference

    def infer(
        self,
        evidence: Mapping[Hashable, Any] | None = None,
        method: str = "exact",
        *,
        sweeps: int | None = None,
        chains: int | None = None,
        damping: float | None = None,
        tol: float | None = None,
        rng: Seed = None,
        workers: int | None = None,
        progress: bool | None = None,
        max_memory: float | None = None,
    ) -> Posterior:
        """The distribution of the variables, given some evidence.

        Parameters
        ----------
        evidence : mapping, optional
            From a variable's name to its state, to a list of the states that it may have, or to a
            dict with the likelihood of what was seen under each state.
        method : {"exact", "gibbs", "loopy", "mean_field", "annealing"}
            The junction tree; sampling; belief propagation; the nearest independent distribution;
            or annealed importance sampling, which is for `log_partition`.
        sweeps : int, optional
            How long each Gibbs chain runs after a burn-in of a quarter as many, 2000 by default.
            The most that "loopy" and "mean_field" make, 1000 and 10,000. The steps of temperature
            in "annealing", which by default it chooses.
        chains : int, optional
            How many Gibbs chains: 8 by default, and 4 at least. "annealing" runs 64 or more.
        damping : float, optional
            The share of its old value that a message of "loopy" keeps. By default 0 for 100
            sweeps, and then 0.5.
        tol : float, optional
            The largest change at which "loopy" and "mean_field" have converged, 1e-9 by default.
        rng : int or numpy.random.Generator, optional
            The seed of the chains, or of the starts of mean field.
        workers : int, optional
            Threads. The result does not depend on it.
        progress : bool, optional
            Show a bar. By default, only for a slow run on a terminal.
        max_memory : float, optional
            The bytes that a junction tree may take; 4 GiB by default.

        Returns
        -------
        Posterior

        Raises
        ------
        DataError
            If the evidence is impossible.
        TooLargeError
            If exact inference would need more than `max_memory`.

        Examples
        --------
        >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> net = ef.BayesNet([("rain", "wet")], tables=tables)
        >>> net.infer({"wet": 1}).marginals["rain"].round(3)
        array([0.308, 0.692])
        """
        self.require_set("infer")
        if not isinstance(method, str) or method not in METHODS:
            raise ValueError(f"method must be one of {tuple(METHODS)}, not {method!r}")
        check_workers(workers)
        if evidence is not None and hasattr(evidence, "items"):
            evidence = dict(evidence.items())
        with np.errstate(all="ignore"):
            on_states, factors = self._split_evidence(evidence)
            limit = checked_limit(max_memory)
            codes, soft_factors = self.variables.evidence(on_states)
            if (codes != ABSENT).all():
                method = "exact"
            query = Query(
                self.times([*factors, *soft_factors]),
                self.variables.cards,
                codes,
                self.variables.names,
                self._far_apart,
                sweeps,
                chains,
                damping,
                tol,
                rng,
                workers,
                progress,
                limit,
            )
            answers = METHODS[method](query)
        if answers.log_partition == -np.inf:
            raise DataError(f"The evidence {evidence} is impossible: its probability is 0")
        return Posterior(self.variables, answers, method, self.decode_rows, self._leaves(evidence))

    def _leaves(self, evidence: Mapping[Hashable, Any] | None) -> Leaves | None:
        """The marginals of any nodes that are not among its variables."""
        return None

    def _split_evidence(
        self, evidence: Mapping[Hashable, Any] | None
    ) -> tuple[Mapping[Hashable, Any] | None, list[Factor]]:
        """The evidence on the variables' states, and the factors that any other evidence adds."""
        return evidence, []

    def _far_apart(self, chains: int, rng: np.random.Generator) -> States:
        """Starts that can show a disagreement: enough of them, and at least three dispersed."""
        if checked_count(chains) > 0:
            chains = max(chains, MIN_CHAINS)
        starts = self.chain_starts(chains, rng)
        count = max(3, len(starts) // 2)
        starts[:count] = dispersed(self.variables.cards, count, rng)
        return starts

    # Gibbs chains

    def gibbs(
        self,
        sweeps: int,
        chains: int = 1,
        start: Any = None,
        *,
        clusters: bool = False,
        beta: Any = None,
        record: bool = False,
        rng: Seed = None,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Chains:
        """Run Gibbs chains.

        Parameters
        ----------
        sweeps : int
            How many times each variable is updated.
        chains : int
            How many independent chains.
        start : optional
            One state for every variable, one row, or a row for each chain.
        clusters : bool
            Make each sweep a Swendsen-Wang move, which changes whole clusters at once. It is for
            Ising and Potts models, and mixes far more quickly near a critical point.
        beta : float or array, optional
            The inverse temperature, by which the log weights are multiplied: 1 by default. It may
            be a schedule, with one for each sweep.
        record : bool
            Keep the energy, and for spins the magnetisation, after each sweep.
        rng : int or numpy.random.Generator, optional
            The seed.
        workers : int, optional
            Threads. The result does not depend on it.
        progress : bool, optional
            Show a bar. By default, only for a slow run on a terminal.

        Returns
        -------
        Chains
            They hold their last states, and can be run further.

        Examples
        --------
        >>> model = ef.Ising.lattice((4, 4), field=0, coupling=0.2)
        >>> model.gibbs(100, chains=3, rng=0).state.shape
        (3, 16)
        """
        self.require_set("gibbs")
        if not isinstance(clusters, bool | np.bool_):
            raise TypeError(f"clusters must be True or False, not {clusters!r}")
        generator = np.random.default_rng(rng)
        with np.errstate(all="ignore"):
            codes, origin = self.chain_starts(chains, generator), self._origin()
            if start is not None:
                codes[...] = self._start_codes(start, chains)
                origin = origin._replace(start=codes[: POOLED - 1].copy())
            if clusters:
                origin = origin._replace(sampler_at=self._cluster_sampler_at)
            elif beta is not None:
                origin = origin._replace(sampler_at=self.tempered_sampler_at)
            started = Chains(origin.sampler_at(codes, generator), origin, record)
            return started.run(sweeps, beta=beta, workers=workers, progress=progress)

    def chain_starts(self, chains: int, rng: np.random.Generator) -> States:
        """A row of states for each chain to start from."""
        if checked_count(chains) < 1:
            raise ValueError("Gibbs needs at least one chain")
        cards = self.variables.cards
        require_memory(12 * chains * len(cards), MAX_MEMORY, f"{chains} chains", "Run fewer.")
        return dispersed(cards, chains, rng)

    def sampler_at(self, codes: States, rng: np.random.Generator) -> Sampler:
        """Chains with no evidence, one from each row of `codes`."""
        return self.gibbs_sampler(self.variables.nothing_seen(), codes, rng)

    def tempered_sampler_at(self, codes: States, rng: np.random.Generator) -> Sampler:
        """The same, for sweeps at any beta."""
        return self.sampler_at(codes, rng)

    def _cluster_sampler_at(self, codes: States, rng: np.random.Generator) -> Sampler:
        if (agreements := self.as_agreements()) is None:
            raise ValueError(
                "clusters=True needs an Ising or a Potts model: variables with the same number of "
                "states, tables of one or two of them with no zeros and, past two states, pairs "
                "whose weight depends only on whether they agree. An infinite field is such a "
                "zero. Leave clusters= out."
            )
        return ClusterSampler(agreements, codes, rng)

    def retuned_sampler(self, sampler: Sampler, rng: np.random.Generator) -> Sampler:
        """The chains of a model with the same structure, going on under this one."""
        return self.gibbs_sampler(self.variables.nothing_seen(), sampler.codes(), rng)

    def _start_codes(self, start: Any, chains: int) -> Codes:
        variables = self.variables
        if isinstance(start, Mapping) and not any(map(np.ndim, start.values())):
            codes = variables.evidence(start).codes[None]
        else:
            data = variables.aligned(self._lined_up(start))
            if not data.shape:
                data = data.array().map(lambda value: np.broadcast_to(value, len(variables)))
            codes, _ = self._coded(data)
        if codes.min() < 0 or len(codes) not in (1, chains):
            raise DataError(
                f"start needs a state of every variable, for one chain or for all {chains}"
            )
        if not self._all_possible(codes):
            raise DataError("start is impossible: its weight is 0")
        return codes

    def _all_possible(self, codes: Codes) -> bool:
        return bool(np.isfinite(self._log_weights(np.asfortranarray(codes))).all())

    def _origin(self) -> Origin:
        variables = self.variables
        return Origin(variables.cards, variables.decode, self.sampler_at, self._mirror_gain)

    def _mirror_gain(self, codes: States) -> Floats:
        """The most log weight that each row gains if all its variables move on by equal steps."""
        cards = self.variables.cards
        images = ((codes + shift) % cards for shift in range(max(cards.max(), 2)))
        own, *others = (self._log_weights(np.asfortranarray(each, np.int32)) for each in images)
        gain: Floats = np.max(others, axis=0) - own
        return gain
