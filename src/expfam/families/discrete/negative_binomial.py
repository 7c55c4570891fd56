"""The negative binomial distribution."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Array, Bools, Floats, Shape, Values
from expfam.core.domains import Positive
from expfam.core.linking import Linking, RowLaw
from expfam.core.options import Options, Solution
from expfam.core.protocols import Contradiction, MatchesMoments
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import COUNTS, LARGEST
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.counting import (
    by_table,
    expectation,
    poisson_draws,
    poisson_log_mass,
    summed_entropy,
)
from expfam.families.gamma_tails import gamma_tail
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.solvers.roots import find_histogram_roots
from expfam.summaries.base import Summary, collapsing
from expfam.summaries.gaps import Gaps
from expfam.summaries.histogram import Histogram


class NegativeBinomial(
    ClosedFormFamily[Histogram], SimpleExponentialFamily[Histogram], MatchesMoments[Histogram]
):
    """The negative binomial distribution, for counts that vary more than a Poisson's.

    It is a Poisson whose rate is Gamma, and has the variance mean + mean² / size. With p = size /
    (size + mean), the mass is::

        Γ(x + size) / (Γ(size) x!) p^size (1 - p)^x,   x = 0, 1, ...

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    size : float or array, optional
        Above 0, and not always whole. The smaller it is, the more the counts vary; inf is the
        Poisson.
    mean : float or array, optional
        From 0.

    Notes
    -----
    In SciPy this is ``nbinom(n=size, p=size / (size + mean))``. It is an exponential family only
    for a fixed size, and then T = x.

    The size is found by Newton's method, from a histogram of the data, and its standard error comes
    from the observed information. Data with no more spread than a Poisson's give size = inf.

    Examples
    --------
    >>> model = ef.NegativeBinomial().fit([0, 0, 1, 7, 2, 14]).model
    >>> np.round([model.size, model.mean], 3)
    array([0.5, 4. ])
    >>> model.sf([0, 10]).round(3)
    array([0.666, 0.111])
    >>> ef.NegativeBinomial().fit([2, 3, 4]).model
    NegativeBinomial(size=inf, mean=3.0)
    """

    size = Positive(limit=np.inf)
    mean = Positive(limit=0)
    limits = COUNTS
    row_spec = COUNT_ROWS
    must_be_fixed = ("size",)
    no_mle_reason = "every count is 0, which is likeliest as size falls to 0. Leave the mean free"

    def __init__(self, *, size: ArrayLike | None = None, mean: ArrayLike | None = None) -> None:
        super().__init__(size=size, mean=mean)

    def as_linked(self) -> Linking:
        return Linking.by_name(self.domains)._replace(law=RowLaw.NEGATIVE_BINOMIAL_ROWS)

    def _or_poisson(self, finite: Floats, limit: Floats | float) -> Floats:
        """The first where the size is finite, and the second where it is not."""
        return np.where(self.size < np.inf, finite, limit)

    # Distribution

    @by_table
    def log_density(self, x: Floats) -> Floats:
        # A Poisson mass at the posterior mean rate, with corrections that vanish as size grows.
        size, mean = self.size, self.mean
        ratio = (size + x) / (size + mean)
        correction = (
            kernels.gamma_peak(size)
            - kernels.gamma_peak(size + x)
            - size * kernels.log_shortfall(size + x, size + mean)
        )
        rate = mean * self._or_poisson(ratio, 1)
        return poisson_log_mass(x, rate) + self._or_poisson(correction, 0)

    def _tail(self, x: Floats, upper: bool) -> Floats:
        size, mean, count = self.size, self.mean, np.clip(x, 0, LARGEST) + 1
        # The incomplete beta function is given the smaller of p and 1 - p, which has the digits.
        direct = special.betaincc if upper else special.betainc
        mirrored = special.betainc if upper else special.betaincc
        tail = np.where(
            size < mean,
            direct(size, count, size / (size + mean)),
            mirrored(count, size, mean / (size + mean)),
        )
        tail = self._or_poisson(tail, gamma_tail(count, mean, upper=not upper))
        return np.where(x < 0, float(upper), np.where(x == np.inf, float(not upper), tail))

    def _cdf(self, x: Floats) -> Floats:
        return self._tail(x, upper=False)

    def _sf(self, x: Floats) -> Floats:
        return self._tail(x, upper=True)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        shape = self._or_poisson(self.size, 1)
        factors = self._or_poisson(rng.standard_gamma(shape, size) / shape, 1)
        return poisson_draws(rng, self.mean * factors, size)

    def _var(self) -> Floats:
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

    def _moment_estimates(self, summary: Histogram) -> tuple[Floats, Floats]:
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

    def contradiction(self, summary: Histogram) -> Contradiction | None:
        if self.mean is None:
            return None
        has_counts = summary.average(summary.values) > 0
        return Contradiction((self.mean == 0) & has_counts, "A mean of 0 allows only counts of 0")

    def _per_entry(self, summary: Histogram) -> NegativeBinomial:
        """A batch with each group's parameters repeated for each entry of its histogram."""
        return self.with_values(
            {name: summary.per_entry(value) for name, value in self.parameter_values().items()}
        )

    def mean_log_likelihood(self, summary: Histogram) -> Floats:
        return summary.average(self._per_entry(summary).log_density(summary.values))

    def compiled_losses(self, summary: Histogram) -> list[Term]:
        shares = summary.weights / summary.n
        return term(Loss.NEGATIVE_BINOMIAL, 2, self.size, self.mean, summary.values, shares)

    def _unit_stderr(self, summary: Histogram, free: tuple[str, ...]) -> Values:
        # For the size, the observed information: the expected one is an infinite sum.
        each, x = self._per_entry(summary), summary.values
        excess = (x - each.mean) / (each.size + each.mean)
        curvature = kernels.digamma_drops(each.size, x)[1] / each.size
        information = curvature - excess**2 / (each.size + x)
        return {"size": summary.average(information) ** -0.5, "mean": np.sqrt(self._var())}

    # Natural parameters. At size = inf they are the Poisson's.

    def _statistic(self, x: Floats) -> Floats:
        return vector(x)

    def _log_base(self, x: Floats) -> Floats:
        finite = -np.log(self.size + x) - special.betaln(self.size, x + 1)
        return self._or_poisson(finite, -special.gammaln(x + 1))

    def _natural(self) -> Floats:
        return vector(self._or_poisson(-np.log1p(self.size / self.mean), np.log(self.mean)))

    def values_from_natural(self, eta: Floats) -> Values:
        return {"mean": self._or_poisson(self.size / np.expm1(-eta[..., 0]), np.exp(eta[..., 0]))}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        inside: Bools = (eta[..., 0] < 0) | (self.size == np.inf)
        return inside

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        finite = self.size * np.log1p(1 / np.expm1(-eta[..., 0]))
        return self._or_poisson(finite, np.exp(eta[..., 0]))

    def _moments(self) -> Floats:
        return vector(self.mean)

    def values_from_moments(self, mu: Floats) -> Values:
        return {"mean": mu[..., 0]}

    def _fisher(self) -> Floats:
        return vector(self._var())[..., None]

    def _entropy(self) -> Floats:
        return summed_entropy(self, tail=self.mean / self.size)

    def _kl(self, other: NegativeBinomial) -> Floats:
        batch = np.broadcast_shapes(self.batch_shape, other.batch_shape)
        ours, theirs = self.broadcast_to(batch), other.broadcast_to(batch)
        divergence = np.empty(batch)
        for index in np.ndindex(batch):
            member = ours.members_at(index)
            log_ratio = partial(_log_ratio, other=theirs.members_at(index))
            divergence[index] = expectation(member, log_ratio, tail=member.mean / member.size)
        return divergence


def _log_ratio(model: NegativeBinomial, x: Floats, other: NegativeBinomial) -> Floats:
    return model.log_density(x) - other.log_density(x)
