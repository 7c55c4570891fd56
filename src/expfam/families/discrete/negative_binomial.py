"""The negative binomial distribution."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Positive
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import COUNTS, LARGEST
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.counting import expectation, summed_entropy
from expfam.families.discrete.poisson import Poisson, log_mass, poisson_draws
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.solvers.roots import find_histogram_roots
from expfam.summaries.base import Summary, collapsing
from expfam.summaries.gaps import Gaps
from expfam.summaries.histogram import Histogram

_POISSON = Poisson()


class NegativeBinomial(ClosedFormFamily, SimpleExponentialFamily, MatchesMoments):
    """Counts from 0 with this mean and variance mean + mean² / size. size = inf is the Poisson.

    For a fixed size, T = x.
    """

    size = Positive(limit=np.inf)
    mean = Positive(limit=0)
    limits = COUNTS
    row_spec = COUNT_ROWS
    must_be_fixed = ("size",)
    no_mle_reason = "every count is 0, which is likeliest as size falls to 0. Leave the mean free"

    def __init__(self, *, size: Any = None, mean: Any = None) -> None:
        super().__init__(size=size, mean=mean)

    def _or_poisson(self, finite: Any, limit: Any) -> Any:
        return np.where(self.size < np.inf, finite, limit)

    # Distribution

    def log_density(self, x: Any) -> Any:
        # A Poisson mass at the posterior mean rate, with corrections that vanish as size grows.
        size, mean = self.size, self.mean
        ratio = (size + x) / (size + mean)
        correction = (
            kernels.gamma_peak(size)
            - kernels.gamma_peak(size + x)
            - size * kernels.log_shortfall(size + x, size + mean)
        )
        return log_mass(x, mean * self._or_poisson(ratio, 1)) + self._or_poisson(correction, 0)

    def _tail(self, x: Any, upper: bool) -> Any:
        size, mean, count = self.size, self.mean, np.clip(x, 0, LARGEST) + 1
        # The incomplete beta function is given the smaller of p and 1 - p, which has the digits.
        direct, mirrored = special.betainc, special.betaincc
        if upper:
            direct, mirrored = mirrored, direct
        tail = np.where(
            size < mean,
            direct(size, count, size / (size + mean)),
            mirrored(count, size, mean / (size + mean)),
        )
        poisson = _POISSON.with_values({"rate": mean})
        tail = self._or_poisson(tail, poisson._sf(x) if upper else poisson._cdf(x))
        return np.where(x < 0, float(upper), np.where(x == np.inf, float(not upper), tail))

    def _cdf(self, x: Any) -> Any:
        return self._tail(x, upper=False)

    def _sf(self, x: Any) -> Any:
        return self._tail(x, upper=True)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        shape = self._or_poisson(self.size, 1)
        factors = self._or_poisson(rng.standard_gamma(shape, size) / shape, 1)
        return poisson_draws(rng, self.mean * factors, size)

    def _var(self) -> Any:
        return self.mean * (1 + self.mean / self.size)

    def _scipy(self) -> tuple[str, Values]:
        if np.all(self.size == np.inf):
            return "poisson", {"mu": self.mean}
        if np.any(self.size == np.inf):
            raise ValueError(
                "SciPy cannot hold Poisson limits among negative binomials. Use fit[key].model."
            )
        return "nbinom", {"n": self.size, "p": self.size / (self.size + self.mean)}

    # Fitting

    def summarise(self, block: Block) -> Histogram:
        return collapsing(lambda rows: Histogram.of(rows, COUNTS), block)

    def _moment_estimates(self, summary: Histogram) -> tuple[Any, Any]:
        """The mean and the size. Data with no more spread than a Poisson's give size = inf."""
        average = summary.average(summary.values)
        mean = average if self.mean is None else self.mean
        excess = summary.average((summary.values - summary.per_entry(mean)) ** 2) - average
        # An excess within rounding of 0 is none.
        size = np.where((excess > 1e-14 * average) & (mean > 0), mean**2 / excess, np.inf)
        return mean, np.where((average == 0) & (mean > 0), np.nan, size)

    def estimate(self, summary: Histogram, options: Options) -> Solution:
        mean, start = self._moment_estimates(summary)
        if self.size is not None:
            return Solution({"mean": mean})
        size, steps = find_histogram_roots(
            kernels.solve_size,
            summary.values,
            summary.weights,
            summary.edges,
            mean,
            start,
            max_steps=options.max_steps,
            workers=options.workers,
        )
        return Solution({"mean": mean, "size": size}, steps)

    def summarise_spread(self, block: Block) -> Summary:
        return collapsing(super().summarise_spread, block)

    def match_moments(self, summary: Histogram, spread: Gaps, options: Options) -> Values:
        mean, size = self._moment_estimates(summary)
        return {"mean": mean, "size": size}

    def contradiction(self, summary: Histogram) -> tuple[Any, str] | None:
        if self.mean is None:
            return None
        return (self.mean == 0) & (
            summary.average(summary.values) > 0
        ), "A mean of 0 allows only counts of 0"

    def _per_entry(self, summary: Histogram) -> NegativeBinomial:
        return self.with_values(
            {name: summary.per_entry(value) for name, value in self.parameter_values().items()}
        )

    def mean_log_likelihood(self, summary: Histogram) -> Any:
        return summary.average(self._per_entry(summary).log_density(summary.values))

    def compiled_losses(self, summary: Histogram) -> list[Term]:
        shares = summary.weights / summary.n
        return term(Loss.NEGATIVE_BINOMIAL, 2, self.size, self.mean, summary.values, shares)

    def _unit_stderr(self, summary: Histogram, free: tuple[str, ...]) -> Values:
        # For the size, the observed information: the expected one is an infinite sum.
        each, x = self._per_entry(summary), summary.values
        excess = (x - each.mean) / (each.size + each.mean)
        information = kernels.digamma_drops(each.size, x)[1] / each.size - excess**2 / (
            each.size + x
        )
        return {"size": summary.average(information) ** -0.5, "mean": np.sqrt(self._var())}

    # Natural parameters. At size = inf they are the Poisson's.

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(x)

    def _log_base(self, x: Any) -> Any:
        return self._or_poisson(
            -np.log(self.size + x) - special.betaln(self.size, x + 1), _POISSON._log_base(x)
        )

    def _natural(self) -> np.ndarray:
        return vector(self._or_poisson(-np.log1p(self.size / self.mean), np.log(self.mean)))

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"mean": self._or_poisson(self.size / np.expm1(-eta[..., 0]), np.exp(eta[..., 0]))}

    def unchecked_in_domain(self, eta: np.ndarray) -> Any:
        return (eta[..., 0] < 0) | (self.size == np.inf)

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return self._or_poisson(
            self.size * np.log1p(1 / np.expm1(-eta[..., 0])), np.exp(eta[..., 0])
        )

    def _moments(self) -> np.ndarray:
        return vector(self.mean)

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"mean": mu[..., 0]}

    def _fisher(self) -> np.ndarray:
        return vector(self._var())[..., None]

    def _entropy(self) -> Any:
        return summed_entropy(self, tail=self.mean / self.size)

    def _kl(self, other: NegativeBinomial) -> Any:
        batch = np.broadcast_shapes(self.batch_shape, other.batch_shape)
        ours, theirs, result = self.broadcast_to(batch), other.broadcast_to(batch), np.empty(batch)
        for index in np.ndindex(batch):
            p, q = ours.members_at(index), theirs.members_at(index)
            result[index] = expectation(p, q._log_ratio_of, p.mean / p.size)
        return result

    def _log_ratio_of(self, other: NegativeBinomial, x: Any) -> Any:
        return other.log_density(x) - self.log_density(x)
