"""The methods of `infer`. Each is an engine: a function from a query to its answers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Codes, Seed
from expfam.data.limits import MAX_MEMORY, checked_count, require_memory
from expfam.graphs.factors import Factorised
from expfam.graphs.inference import annealing, mean_field
from expfam.graphs.inference.answers import Answers
from expfam.graphs.inference.diagnostics import BATCHES
from expfam.graphs.inference.factor_samplers import FactorSampler
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.iteration import Limits
from expfam.graphs.inference.loopy import Loopy
from expfam.graphs.inference.sampled import Sampled, mirror_last
from expfam.graphs.inference.samplers import Sampler
from expfam.graphs.inference.support import Support

ZERO_PENALTY = 8.0  # in nats, beyond the log of the number of tables, for a 0 while it is annealed


class Query(NamedTuple):
    """A question on numbered variables, with the user's settings. None leaves one to the engine."""

    model: Factorised
    cards: Codes
    evidence: Codes  # a state of each variable, or ABSENT
    names: Sequence[Hashable]  # of the variables, for messages
    starts: Callable[[int, np.random.Generator], States]  # of this many Gibbs chains
    sweeps: int | None
    chains: int | None
    damping: float | None
    tol: float | None
    rng: Seed
    workers: int | None
    progress: bool | None
    max_memory: float

    def limits(self, default: Limits) -> Limits:
        """Those of an iteration."""
        sweeps = default.sweeps if self.sweeps is None else checked_count(self.sweeps, "sweeps")
        tol = default.tol if self.tol is None else self.tol
        if not (sweeps and isinstance(tol, Real) and 0 <= float(tol) < 1):
            raise ValueError(
                f"sweeps must be from 1, and tol from 0 to 1; not {sweeps} and {tol!r}"
            )
        return Limits(sweeps, float(tol))


def _exact(query: Query) -> Answers:
    return query.model.exact_inference(query.evidence, query.max_memory)


def _gibbs(query: Query) -> Answers:
    model, sweeps = query.model, 2000 if query.sweeps is None else query.sweeps
    if checked_count(sweeps, "sweeps") < 2 * BATCHES:
        raise ValueError(f"Gibbs needs at least {2 * BATCHES} sweeps, not {sweeps}")
    rng = np.random.default_rng(query.rng)
    starts = query.starts(8 if query.chains is None else query.chains, rng)
    sampler = model.gibbs_sampler(query.evidence, starts, rng, query.max_memory)
    support = Support(model.graph, model.log_tables, query.evidence)
    mirror_last(sampler, sweeps // 20, rng, query.workers)
    return Sampled(sampler, support, sweeps, query.names, query.workers, query.progress)


def _mean_field(query: Query) -> Answers:
    rng = np.random.default_rng(0 if query.rng is None else query.rng)
    limits, spins = query.limits(Limits(10_000, 1e-9)), query.model.as_spins()
    if spins is None:
        peak = mean_field.peak_of_tables(query.model, query.evidence, limits, rng, query.workers)
    else:
        peak = mean_field.peak_of_spins(spins, query.evidence, limits, rng, query.workers)
    return mean_field.MeanField(query.cards, peak, limits)


def _loopy(query: Query) -> Answers:
    model, damping = query.model, query.damping
    if not (damping is None or (isinstance(damping, Real) and 0 <= float(damping) < 1)):
        raise ValueError(f"damping must be at least 0 and less than 1, not {damping!r}")
    limits = query.limits(Limits(1000, 1e-9))
    return Loopy(model, model.as_spins(), query.cards, query.evidence, limits, damping)


def _annealing(query: Query) -> Answers:
    rng, n_variables = np.random.default_rng(query.rng), len(query.cards)
    n_chains = 256 if n_variables <= 256 else 64
    if query.chains is not None:
        n_chains = checked_count(query.chains, "chains")
    sweeps = None if query.sweeps is None else checked_count(query.sweeps, "sweeps")
    fewest_chains, fewest_sweeps = 2 * annealing.FEWEST_EFFECTIVE, annealing.FIRST_SWEEPS
    if n_chains < fewest_chains or (sweeps is not None and sweeps < fewest_sweeps):
        raise ValueError(
            f"Annealing needs at least {fewest_chains} chains and {fewest_sweeps} sweeps"
        )
    size = 12 * n_chains * n_variables + 32 * (sweeps or 0)
    require_memory(size, MAX_MEMORY, f"Annealing {n_chains} chains", "Run fewer, or fewer sweeps.")
    path = _path_to(query.model, query.cards, query.evidence, rng)
    return annealing.Annealed(path, n_chains, sweeps, query.workers, query.progress)


def _path_to(
    model: Factorised, cards: Codes, evidence: Codes, rng: np.random.Generator
) -> annealing.Path:
    """At a beta of 0 every state must count, since those that zeros allow cannot be counted."""

    def cooled(codes: States) -> Sampler:
        return model.single_site_sampler(evidence, codes, rng)

    if not model.has_zeros():
        return annealing.Path(cards, evidence, cooled, cooled)
    graph, tables = model.graph, model.log_tables
    is_finite, starts = np.isfinite(tables), graph.cell_edges[:-1]
    least = np.minimum.reduceat(np.where(is_finite, tables, np.inf), starts)
    floors = np.nan_to_num(least, posinf=0) - ZERO_PENALTY - np.log(len(starts))
    softened = np.where(is_finite, tables, np.repeat(floors, np.diff(graph.cell_edges)))

    def cooling(codes: States) -> Sampler:
        return FactorSampler(graph, softened, evidence, codes, rng)

    def are_possible(codes: States) -> Bools:
        return np.isfinite(graph.compiled.score(tables, np.asfortranarray(codes, np.int32)))

    return annealing.Path(cards, evidence, cooling, cooled, are_possible)


METHODS: dict[str, Callable[[Query], Answers]] = {
    "exact": _exact,
    "gibbs": _gibbs,
    "mean_field": _mean_field,
    "loopy": _loopy,
    "annealing": _annealing,
}
