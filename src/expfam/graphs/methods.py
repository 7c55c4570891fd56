"""The methods of `infer`. Each is a function from a query to its answers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from expfam._types import Codes, Floats, Seed
from expfam.data.limits import checked_count
from expfam.graphs.factors import Factorised
from expfam.graphs.inference.diagnostics import BATCHES
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.mean_field import MeanField
from expfam.graphs.inference.sampled import Sampled, mirror_last
from expfam.graphs.inference.support import Support


class Query(NamedTuple):
    """A question on numbered variables, with the user's settings for every method."""

    model: Factorised
    evidence: Codes  # a state of each variable, or ABSENT
    names: Sequence[Hashable]  # of the variables, for messages
    starts: Callable[[np.random.Generator], States]  # of Gibbs chains
    sweeps: int
    rng: Seed
    workers: int | None
    progress: bool | None
    max_memory: float


class Answers(Protocol):
    """What every method can tell."""

    @property
    def log_partition(self) -> float | None:
        """The log of the total weight that agrees with the evidence, where it has an estimate."""

    @property
    def marginals(self) -> Floats:
        """The probability of each state of each variable, in one vector."""

    def joint(self, variables: Sequence[int]) -> Floats:
        """The probabilities of these variables together, with an axis for each."""


def _exact(query: Query) -> Answers:
    return query.model.exact_inference(query.evidence, query.max_memory)


def _gibbs(query: Query) -> Answers:
    model, sweeps = query.model, query.sweeps
    if checked_count(sweeps) < 2 * BATCHES:
        raise ValueError(f"Gibbs needs at least {2 * BATCHES} sweeps, not {sweeps}")
    rng = np.random.default_rng(query.rng)
    sampler = model.gibbs_sampler(query.evidence, query.starts(rng), rng, query.max_memory)
    support = Support(model.graph, model.log_tables, query.evidence)
    mirror_last(sampler, sweeps // 20, rng, query.workers)
    return Sampled(sampler, support, sweeps, query.names, query.workers, query.progress)


def _mean_field(query: Query) -> Answers:
    rng = np.random.default_rng(0 if query.rng is None else query.rng)
    return MeanField(query.model.graph, query.model.log_tables, query.evidence, rng)


METHODS: dict[str, Callable[[Query], Answers]] = {
    "exact": _exact,
    "gibbs": _gibbs,
    "mean_field": _mean_field,
}
