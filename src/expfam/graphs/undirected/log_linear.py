"""Undirected models as exponential families: p(x) = exp(η·T(x) − A(η))."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from expfam._types import Bools, Floats, Values
from expfam.core.protocols import M, Summariser
from expfam.core.reading import Reader
from expfam.data.blas import blas_for
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError, NoMLEError
from expfam.families.natural import ExponentialFamily
from expfam.fitting.sufficient import gather
from expfam.graphs.factors import ExactAnswers
from expfam.graphs.inference.exact import Exact, advising
from expfam.graphs.inference.graph import States
from expfam.graphs.network import Network
from expfam.graphs.reading import NetworkRows
from expfam.graphs.rows import CodedRows, expected_counts
from expfam.graphs.undirected.outcome import Outcome
from expfam.graphs.variables import UNKNOWN
from expfam.solvers.convex import Convex, escape
from expfam.solvers.newton import Newton

MAX_SCORED = 2.0**27  # table entries, past which a fit has no likelihood
MAX_COVARIED = 5000  # parameters, past which it has no standard errors
APPROXIMATIONS = (
    'Use gibbs() for draws, infer(method="gibbs") or "loopy" for marginals, and '
    'infer(method="annealing") for log Z.'
)
STEP = 1e-4  # in η, for the differences that give the Fisher information


def require_summable(log_weights: Values) -> None:
    """A ValueError if a sum of these over a state could overflow."""
    for name, value in log_weights.items():
        if np.any(np.isfinite(value) & (np.abs(value) > 1e290)):
            raise ValueError(f"{name} is too large to sum: it must be within ±1e290")


class LogLinear(Network[Outcome[M]], ExponentialFamily[Outcome[M]], Summariser[Outcome[M]]):
    """A network whose log tables are linear in η. It is generic in the statistics of its rows.

    Those are sufficient only for complete rows, so `as_sufficient` is None.
    """

    @property
    def nodes(self) -> Sequence[Hashable]:
        """The names of the variables, in the order of an array's columns.

        Examples
        --------
        >>> ef.MarkovNet([("a", "b"), ("b", "c")]).nodes
        ('a', 'b', 'c')
        """
        return self.variables.names

    @cached_property
    def row_spec(self) -> NetworkRows:
        return NetworkRows(variables=self.variables, width=len(self.variables))

    def _has_columns(self) -> bool:
        return True

    # The features

    @property
    @abstractmethod
    def natural_size(self) -> int: ...

    @abstractmethod
    def features_of(self, codes: States) -> Floats:
        """T of each complete row."""

    @abstractmethod
    def feature_totals(self, codes: States) -> Floats:
        """The sum of T over complete rows."""

    @abstractmethod
    def feature_sums(self, cells: Floats) -> Floats:
        """The sum of T from a count for each cell of the tables, or its mean from probabilities."""

    def statistic_rows(self, data: Data) -> Floats:
        codes, shape = self._coded(data)
        features = self.features_of(np.maximum(codes, 0))
        is_complete = codes.min(axis=1, keepdims=True) >= 0
        return np.where(is_complete, features, np.nan).reshape(*shape, features.shape[-1])

    def log_base_rows(self, data: Data) -> Floats:
        codes, shape = self._coded(data)
        lowest = codes.min(axis=1).reshape(shape)
        return np.select([lowest == UNKNOWN, lowest < 0], [-np.inf, np.nan], 0.0)

    # Natural parameters

    def at_natural(self, eta: Floats) -> Self:
        """`from_natural`, unchecked."""
        return self.with_values(self.values_from_natural(eta))

    def unchecked_in_domain(self, eta: Floats) -> Bools | np.bool_ | bool:
        return ~np.isposinf(eta).any(axis=-1)

    def finite_natural(self) -> Floats:
        """η, with anything at a limit brought to a finite value."""
        return np.nan_to_num(self._natural(), posinf=0, neginf=0)

    def starting_natural(self) -> Floats:
        """The same, in the form that a fit which starts from this model takes."""
        return self.finite_natural()

    def _one_vector(self, given: Any, name: str) -> Floats:
        vector = self._checked_vector(given, name)
        if vector.ndim > 1 or not np.isfinite(vector).all():
            raise ValueError(f"{name} must be one vector of finite numbers, not {vector}")
        return vector

    def from_natural(self, eta: Any) -> Self:
        """The model with these natural parameters, and the same structure.

        Parameters
        ----------
        eta : array
            One vector of finite numbers.

        Returns
        -------
        Ising or MarkovNet

        Examples
        --------
        >>> ef.Ising(2).from_natural([0, 0.1, 0.5]).coupling
        array([0.5])
        """
        eta = self._one_vector(eta, "eta")
        require_summable({"eta": eta})
        with np.errstate(all="ignore"):
            return self.at_natural(np.array(eta))

    def from_moments(self, mu: Any) -> Self:
        """The model with E T = mu, and the same structure.

        Parameters
        ----------
        mu : array
            One vector of finite numbers.

        Returns
        -------
        Ising or MarkovNet

        Raises
        ------
        NoMLEError
            If no model with finite η has these moments.

        Examples
        --------
        >>> ef.Ising(2).from_moments([0, 0, 0.6]).coupling.round(3)
        array([0.693])
        """
        mu = self._one_vector(mu, "mu")
        with np.errstate(all="ignore"), blas_for(len(mu)):
            return self.at_natural(self._natural_with_moments(mu))

    def values_from_moments(self, mu: Floats) -> Values:
        return self.values_from_natural(self._natural_with_moments(mu))

    def _natural_with_moments(self, mu: Floats) -> Floats:
        def evaluate(eta: Floats) -> tuple[float, Floats]:
            inferred = self.at_natural(eta).unconditioned()
            return inferred.log_partition - float(eta @ mu), self.moments_of(inferred) - mu

        found = Newton().run(Convex(len(mu), evaluate, np.ones(len(mu))), np.zeros(len(mu)))
        if found.status != "converged" or escape(found, 1e-9) is not None:
            raise NoMLEError(f"No {self.model_name} has the moments {mu}")
        return found.x

    # What exact inference gives

    def unconditioned(self) -> ExactAnswers:
        """Exact inference with no evidence."""
        with advising(APPROXIMATIONS):
            return self.exact_inference(self.variables.nothing_seen(), MAX_MEMORY)

    def _summed(self, log_tables: Floats) -> Exact:
        """The same by the junction tree, for any tables on its graph."""
        return Exact(self.graph, log_tables, self.graph.nothing_seen(), MAX_MEMORY, APPROXIMATIONS)

    @cached_property
    def _log_total(self) -> float:
        with np.errstate(all="ignore"):
            return float(self.unconditioned().log_partition)

    def log_total(self) -> float:
        if self._log_total == -np.inf:
            raise ValueError("Every state of this model has the weight 0")
        return self._log_total

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        require_summable({"eta": eta})
        totals = list(map(self._log_partition_at, eta.reshape(-1, eta.shape[-1])))
        return np.reshape(totals, eta.shape[:-1])

    def _log_partition_at(self, eta: Floats) -> float:
        """A(η) of one vector; or its limit, where some entries are -inf."""
        if np.isfinite(eta).all():
            return self.at_natural(eta).log_total()
        is_limit = np.isneginf(eta)
        if not np.isfinite(eta[~is_limit]).all():
            return np.nan  # the caller tells +inf from NaN
        # Each cell's total of the features whose weight is -inf
        totals = self.at_natural(is_limit.astype(np.float64)).log_tables
        if totals.min() < 0:
            return np.inf  # a spin of -1 turns that weight into +inf
        finite_tables = self.at_natural(np.where(is_limit, 0, eta)).log_tables
        tables = np.where(totals > 0, -np.inf, finite_tables)
        return self._summed(tables).log_partition

    def moments_of(self, inferred: ExactAnswers) -> Floats:
        """E T, from what `exact_inference` gave with no evidence."""
        assert isinstance(inferred, Exact)
        return self.feature_sums(inferred.cells)

    def _moments(self) -> Floats:
        self.log_total()  # which refuses a model with no weight
        return self.moments_of(self.unconditioned())

    def _tilted(self, step: Floats) -> Self:
        """The model at η + step."""
        return self.at_natural(self._natural() + step)

    @abstractmethod
    def has_quick_fisher(self, max_memory: float) -> bool:
        """Whether `fisher` comes from a list of every state, and not by differences."""

    def unchecked_fisher(self) -> Floats:
        """`fisher`, with no check of its size."""
        self.log_total()

        def moments_after(step: Floats) -> Floats:
            return self.moments_of(self._tilted(step).unconditioned())

        steps = STEP * np.eye(self.natural_size)
        changes = np.array([moments_after(step) - moments_after(-step) for step in steps])
        return (changes + changes.T) / (4 * STEP)

    def _fisher(self) -> Floats:
        return self.unchecked_fisher()

    def _mean_log_weight(self, other: Self) -> float:
        """Of the other model's tables, under this one."""
        cells = self._summed(self.log_tables).cells
        return float(cells[cells > 0] @ other.log_tables[cells > 0])

    def _entropy(self) -> float:
        return self.log_total() - self._mean_log_weight(self)

    def _kl(self, other: Self) -> float:
        if self.variables != other.variables:
            raise ValueError("kl needs models of the same variables and states")
        return other.log_total() - self._mean_log_weight(other) - self._entropy()

    # The likelihood

    @abstractmethod
    def summarise(self, block: Block) -> M: ...

    def adopt(self, summary: M) -> tuple[Self, M]:
        """The model with the states that the data reveal, and the statistics in its terms."""
        return self, summary

    @abstractmethod
    def _total_log_weight(self, statistics: M) -> float:
        """Of complete rows."""

    def summarise_all(self, rows: Reader) -> Outcome[M]:
        part = gather(self, rows).part
        if part is None:
            raise DataError("There are no rows")
        _, statistics = self.adopt(cast("M", part.summary.take(0)))  # Stats hold any summary
        outcome = Outcome(statistics.tally, statistics)
        if statistics.n_missing:
            coded = CodedRows(rows, self.variables)
            outcome.log_weight, counts = expected_counts(self, coded, rows.max_memory)
            outcome.expected = counts, self.log_tables
        return outcome

    # Only these models can be too large to score, and `Fit.loglik` allows for that.
    def log_likelihood(self, summary: Outcome[M]) -> float | None:  # type: ignore[override]
        """The total; None where exact inference would take too long."""
        log_weight = summary.log_weight
        if np.isnan(log_weight or 0) or (
            summary.annealed is None and self.exact_cost() > MAX_SCORED
        ):
            return None
        if log_weight is None:
            log_weight = self._total_log_weight(summary.statistics)
        elif summary.expected is not None:
            # To first order about the model that made the summary.
            counts, tables = summary.expected
            log_weight += float(counts[counts > 0] @ (self.log_tables - tables)[counts > 0])
        log_total = self.log_total() if summary.annealed is None else summary.annealed[0]
        return float(log_weight - summary.n * log_total)

    # Uncertainty

    @abstractmethod
    def _covariance_of_entries(self, cov: Floats, free: tuple[str, ...]) -> Floats | None:
        """That of the free parameters' entries, from that of η."""

    @cached_property
    def _kept_fisher(self) -> Floats:
        with np.errstate(all="ignore"):
            return self.unchecked_fisher()

    def estimate_covariance(self, summary: Outcome[M], free: tuple[str, ...]) -> Floats | None:
        size = self.natural_size
        if summary.cov is None or summary.free is None or size > MAX_COVARIED:
            return None
        estimated, cov = np.ix_(summary.free, summary.free), np.zeros((size, size))
        if isinstance(summary.cov, np.ndarray):
            cov[estimated] = summary.cov
        else:
            fisher = self._kept_fisher[estimated]
            bread = np.linalg.pinv(fisher + np.diag(summary.ridge), 1e-11, hermitian=True)
            cov[estimated] = bread @ fisher @ bread / summary.n
        return self._covariance_of_entries(cov, free)
