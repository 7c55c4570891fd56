"""Undirected models as exponential families: p(x) = exp(η·T(x) − A(η))."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np

from expfam._types import Values
from expfam.core.model import Model
from expfam.core.options import Solution
from expfam.core.reading import Reader
from expfam.core.stats import Layout, Part, Stats
from expfam.data.blas import blas_for
from expfam.data.columns import Data
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError, NoMLEError
from expfam.families.base import SimpleFamily
from expfam.families.natural import SimpleExponentialFamily
from expfam.fitting.iterative import checked_start
from expfam.fitting.sufficient import gather
from expfam.graphs.inference.exact import Exact
from expfam.graphs.network import Network, NetworkRows, refuse_batches
from expfam.graphs.rows import CodedRows, expected_counts
from expfam.graphs.undirected.learning.driver import Fitting, Outcome
from expfam.graphs.variables import UNKNOWN
from expfam.results.fit import Fit
from expfam.solvers.base import Solver
from expfam.solvers.convex import Convex, escape
from expfam.solvers.newton import Newton

MAX_SCORED = 2.0**27  # table entries, past which a fit has no likelihood
MAX_COVARIED = 5000  # parameters, past which it has no standard errors
STEP = 1e-4  # in η, for the differences that give the Fisher information


class Undirected(Network, SimpleExponentialFamily, SimpleFamily):
    support_text = ""

    @cached_property
    def row_spec(self) -> NetworkRows:
        return NetworkRows(variables=self.variables, width=len(self.variables))

    def _has_columns(self) -> bool:
        return True

    def _finite_natural(self) -> np.ndarray:
        """η, with anything at a limit brought to a finite value."""
        return np.nan_to_num(self._natural(), posinf=0, neginf=0)

    @abstractmethod
    def _features(self, codes: np.ndarray) -> np.ndarray:
        """T of complete rows."""

    @abstractmethod
    def _pull(self, cells: np.ndarray) -> np.ndarray:
        """The mean of T, from the probability of each cell of the tables."""

    def _unconditioned(self) -> Any:
        return self.exact_inference(np.full(len(self.variables), ABSENT, np.int32), MAX_MEMORY)

    @cached_property
    def _log_total(self) -> float:
        with np.errstate(all="ignore"):
            return float(self._unconditioned().log_partition)

    @cached_property
    def _kept_fisher(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._fisher()

    def log_total(self) -> float:
        total = self._log_total
        if total == -np.inf:
            raise ValueError("Every state of this model has the weight 0")
        return float(total)

    cells_per_draw: Any = 0  # one piece, since each would repeat the inference

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return self.infer().sample(size[0], rng=rng)

    def _numbers(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each variable's states and their probabilities, if they are all numbers."""
        variables = self.variables
        if not all(isinstance(s, int | float) for states in variables.labels for s in states or ()):
            return None
        table = self.infer().to_array()
        values = np.zeros((len(variables.labels), table.shape[1]))
        for row, states in zip(values, variables.labels, strict=True):
            row[: len(states or ())] = np.array(states)
        return values, table

    def _mean(self) -> Any:
        found = self._numbers()
        return found and (found[0] * found[1]).sum(axis=1)

    def _var(self) -> Any:
        if (found := self._numbers()) is None:
            return None
        values, table = found
        return (table * (values - (table * values).sum(axis=1, keepdims=True)) ** 2).sum(axis=1)

    # Natural parameters

    def screen(self, data: Data) -> tuple[Any, Any, Any]:
        codes, shape = self._coded(data)
        lowest = codes.min(axis=1).reshape(shape)
        return np.maximum(codes, 0).reshape(*shape, codes.shape[1]), lowest >= 0, lowest > UNKNOWN

    def _statistic(self, x: Any) -> np.ndarray:
        features = self._features(x.reshape(-1, x.shape[-1]))
        return features.reshape(*x.shape[:-1], features.shape[-1])

    def _at(self, eta: np.ndarray) -> Self:
        return self.with_values(self.values_from_natural(eta))

    def from_natural(self, eta: Any) -> Self:
        """The model with this η, and the same structure."""
        eta = self._checked_vector(eta, "eta")
        if eta.ndim > 1 or not np.isfinite(eta).all():
            raise ValueError(f"eta must be one vector of finite numbers, not {eta}")
        with np.errstate(all="ignore"):
            return self._at(np.array(eta))

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        rows = eta.reshape(-1, eta.shape[-1])
        totals = [self._at(row).log_total() if np.isfinite(row).all() else np.nan for row in rows]
        return np.reshape(totals, eta.shape[:-1])

    def _moments_of(self, exact: Any) -> np.ndarray:
        return self._pull(exact.cells)

    def _moments(self) -> np.ndarray:
        self.log_total()
        return self._moments_of(self._unconditioned())

    def _tilted(self, step: np.ndarray) -> Self:
        return self._at(self._natural() + step)

    def _fisher(self) -> np.ndarray:
        rows = [
            self._tilted(step)._moments() - self._tilted(-step)._moments()
            for step in STEP * np.eye(self.natural_size)
        ]
        return (np.array(rows) + np.transpose(rows)) / (4 * STEP)

    def _mean_log_weight(self, other: Undirected) -> float:
        """Of the other model's tables, under this one."""
        cells = Exact(self.graph, self.log_tables, self.graph.nothing_seen(), MAX_MEMORY).cells
        return float(cells[cells > 0] @ other.log_tables[cells > 0])

    def _entropy(self) -> Any:
        return self.log_total() - self._mean_log_weight(self)

    def _kl(self, other: Undirected) -> Any:
        if self.variables != other.variables:
            raise ValueError("kl needs models of the same variables and states")
        return other.log_total() - self._mean_log_weight(other) - self._entropy()

    def from_moments(self, mu: Any) -> Self:
        """The model with E T = mu, and the same structure."""
        mu = self._checked_vector(mu, "mu")
        if mu.ndim > 1 or not np.isfinite(mu).all():
            raise ValueError(f"mu must be one vector of finite numbers, not {mu}")
        with np.errstate(all="ignore"), blas_for(len(mu)):
            return self.with_values(self.values_from_moments(mu))

    def values_from_moments(self, mu: np.ndarray) -> Values:
        def evaluate(eta: np.ndarray) -> tuple[float, np.ndarray]:
            inferred = self._at(eta)._unconditioned()
            return inferred.log_partition - eta @ mu, self._moments_of(inferred) - mu

        found = Newton().run(Convex(len(mu), evaluate, np.ones(len(mu))), np.zeros(len(mu)))
        if found.status != "converged" or escape(found, 1e-9) is not None:
            raise NoMLEError(f"No {self.model_name} has the moments {mu}")
        return self.values_from_natural(found.x)

    # Fitting

    @abstractmethod
    def _feature_totals(self, codes: np.ndarray) -> np.ndarray:
        """The sum of T over complete rows."""

    @abstractmethod
    def _total_log_weight(self, statistics: Any) -> float: ...

    @abstractmethod
    def _entries_from(self, cov: np.ndarray, free: tuple[str, ...]) -> np.ndarray:
        """The covariance of the free parameters' entries, from that of η."""

    def stats(self, data: Any, *, sample_weight: Any = None, **options: Any) -> Stats:
        """The sufficient statistics of complete rows, which the exact fit and mean field take."""
        refuse_batches(options)
        stats = gather(self, self.open_rows(data, sample_weight=sample_weight, **options))
        if stats.n_missing:
            raise DataError("Rows with missing cells have no sufficient statistics: fit the data")
        return stats

    def fit(  # type: ignore[override]
        self, data: Any, *, method: str = "auto", l1: float | str = 0, l2: float = 0,
        solver: Solver | None = None, start: Model | None = None, rng: Any = None, **options: Any,
    ) -> Fit:  # fmt: skip
        """Estimate the parameters that were left out.

        method: "exact", "pseudolikelihood", "gibbs", "mean_field", or "auto", which is exact where
        that is affordable and otherwise pseudolikelihood.
        l1, l2: subtract l1 Σ|J| and l2/2 Σ J² from the total. l1="ebic" chooses the graph.
        The other options are sample_weight, workers, progress and max_memory.
        """
        self.require_free()
        refuse_batches(options)
        start = None if start is None else checked_start(self, start)
        with np.errstate(all="ignore"):
            fitting = Fitting(self, data, method, l1, l2, options)
            with blas_for(fitting.space.size):
                return fitting.run(solver, start, rng)

    def score_fixed(self, data: Any, **options: Any) -> Fit:
        refuse_batches(options)
        return Fit(self, self.summarise_all(self.open_rows(data, **options)), (), "fixed", 0)

    def summarise_all(self, reader: Reader) -> Outcome:
        statistics = super().summarise_all(reader)
        outcome = Outcome(statistics.tally, statistics)
        if statistics.n_missing:
            total, counts = expected_counts(
                self, CodedRows(reader, self.variables), reader.max_memory
            )
            outcome.log_weight, outcome.expected = total, (counts, self.log_tables)
        return outcome

    def estimate(self, summary: Any, options: Any) -> Solution:
        layout = Layout(self.statistic_name(), None, None, None, False, False, MAX_MEMORY)
        fit = self.fit(Stats(layout, Part(summary.as_batch())), start=options.start)
        return Solution(fit.model.parameter_values())

    def log_likelihood(self, summary: Any) -> float | None:
        if self.exact_cost() > MAX_SCORED:
            return None
        if not isinstance(summary, Outcome):
            return self._total_log_weight(summary) - summary.n * self.log_total()
        seen = summary.log_weight
        if seen is None:
            seen = self._total_log_weight(summary.statistics)
        elif summary.expected is not None:
            counts, tables = summary.expected
            seen += counts[counts > 0] @ (self.log_tables - tables)[counts > 0]
        return float(seen - summary.n * self.log_total())

    def mean_log_likelihood(self, summary: Any) -> Any:
        return self.log_likelihood(summary) / summary.n

    def estimate_covariance(self, summary: Outcome, free: tuple[str, ...]) -> Any:
        cov, size = summary.cov, self.natural_size
        if cov is None or size > MAX_COVARIED:
            return None
        chosen = np.ix_(summary.free, summary.free)
        if isinstance(cov, str):
            fisher = self._kept_fisher[chosen]
            bread = np.linalg.pinv(fisher + np.diag(summary.ridge), 1e-11, hermitian=True)
            cov = bread @ fisher @ bread / summary.n
        whole = np.zeros((size, size))
        whole[chosen] = cov
        return self._entries_from(whole, free)
