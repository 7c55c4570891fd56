"""The Normal distribution."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.components import (
    Entries,
    FlatGaussian,
    Floored,
    Gaussian,
    GaussianSums,
    HasFloor,
    Whitened,
    or_nan,
    pooled,
)
from expfam.core.domains import Positive, Real
from expfam.core.forms import SCALE, Form, Law, Location, Role
from expfam.core.linking import Dispersion, Linking, RowLaw
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.support import REAL
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import symmetric, vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps

LOG_ROOT_TWO_PI = float(0.5 * np.log(2 * np.pi))


def standard_log_tail(z: Floats, upper: bool) -> Floats:
    """log P(Z > z), or log P(Z <= z)."""
    log_tail: Floats = special.log_ndtr(-z if upper else z)
    return log_tail


def mean_log_density(shift: Floats | float, spread: Floats | float, sd: Floats) -> Floats:
    """Over data whose mean is `shift` from the model's, with standard deviation `spread`."""
    return -0.5 * (shift / sd) ** 2 - (0.5 * (spread / sd) ** 2 + np.log(sd) + LOG_ROOT_TWO_PI)


class Normal(
    ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps], Gaussian, HasFloor, FlatGaussian
):
    """The Normal, or Gaussian, distribution.

    Its density is exp(-(x - mean)² / (2 sd²)) / (sd √(2π)), with T = (x, x²). `fit` divides the sum
    of squares by n, which is maximum likelihood; with ``ddof=1`` it divides by n - 1.

    Parameters
    ----------
    mean : float or array, optional
        The centre. A parameter that is left out is estimated by `fit`.
    sd : float or array, optional
        The standard deviation, above 0.

    Examples
    --------
    >>> ef.Normal().fit([1, 5]).model
    Normal(mean=3.0, sd=2.0)
    >>> round(ef.Normal().fit([1, 5], ddof=1).params["sd"], 3)
    2.828
    >>> ef.Normal(mean=0).fit([-2, 2]).model
    Normal(mean=0.0, sd=2.0)
    >>> ef.Normal(mean=0, sd=1).cdf([0, 1.96]).round(3)
    array([0.5  , 0.975])
    """

    mean = Real()
    sd = Positive()
    limits = REAL
    natural_size = 2

    def __init__(self, *, mean: ArrayLike | None = None, sd: ArrayLike | None = None) -> None:
        super().__init__(mean=mean, sd=sd)

    def as_linked(self) -> Linking:
        return Linking(self.domains, RowLaw.NORMAL_ROWS, Dispersion("sd", 2))

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        return mean_log_density(x - self.mean, 0, self.sd)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return standard_log_tail((x - self.mean) / self.sd, upper)

    def _cdf(self, x: Floats) -> Floats:
        return special.ndtr((x - self.mean) / self.sd)

    def _sf(self, x: Floats) -> Floats:
        return special.ndtr((self.mean - x) / self.sd)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return rng.normal(self.mean, self.sd, size)

    def _var(self) -> Floats:
        return self.sd**2

    def _scipy(self) -> tuple[str, Values]:
        return "norm", {"loc": self.mean, "scale": self.sd}

    # Fitting

    def as_form(self) -> Form:
        return Form(Law.NORMAL, {"mean": Location(), "sd": Role(SCALE)})

    def stand_ins(self, summary: Gaps) -> Floats:
        return vector(summary.centre - summary.gap, summary.centre + summary.gap)

    def special_options(self) -> frozenset[str]:
        return frozenset({"ddof"})

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.SQUARE, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        sd = summary.gap
        if self.mean is not None:
            sd = np.hypot(sd, summary.mean_less(self.mean))
        return Solution({"mean": summary.centre, "sd": sd * options.inflation(summary.n) ** 0.5})

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        return mean_log_density(summary.mean_less(self.mean), summary.gap, self.sd)

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        shift, spread = summary.mean_less(self.mean) / self.sd, summary.gap / self.sd
        return term(Loss.GAUSSIAN, 2, shift, spread**2)

    def step_unit(self, name: str) -> Floats:
        return self.sd

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {"mean": self.sd, "sd": self.sd / np.sqrt(2)}

    # As a component

    def spread_names(self) -> tuple[str, ...]:
        return ("sd",)

    def whitened(self, diagonal: bool) -> Whitened:
        peaks = mean_log_density(0, 0, self.sd)
        return Whitened(self.mean[:, None].copy(), 1 / self.sd[:, None], peaks)

    def summary_of_sums(self, sums: GaussianSums) -> Gaps:
        unused = np.zeros(len(sums.centre))
        rows = [sums.tally, sums.centre.T, sums.offset.T, np.sqrt(sums.spread.T), unused]
        return Gaps(Gap.SQUARE, np.vstack(rows))

    def floored(self, values: Values, counts: Floats, covariance: str, floors: Floats) -> Floored:
        if "sd" not in values:
            return Floored(values, np.zeros((len(counts), 1), np.int8))
        sd = np.sqrt(pooled(values["sd"] ** 2, counts)) if covariance == "tied" else values["sd"]
        is_low = (sd <= floors[0])[:, None].astype(np.int8)
        return Floored(values | {"sd": np.maximum(sd, floors[0])}, is_low)

    def floored_name(self, column: int, flag: int) -> str:
        return "sd"

    def flat_entries(self, width: int, is_diagonal: bool) -> Entries:
        return [or_nan(self.mean), or_nan(self.sd)]

    def with_flat_entries(self, entries: Entries, width: int) -> Self:
        return self.with_values(dict(zip(("mean", "sd"), entries, strict=True)))

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(x, x * x)

    def _log_base(self, x: Floats) -> float:
        return -LOG_ROOT_TWO_PI

    def _natural(self) -> Floats:
        return vector(self.mean / self.sd / self.sd, -0.5 / self.sd**2)

    def values_from_natural(self, eta: Floats) -> Values:
        var = -0.5 / eta[..., 1]
        return {"mean": eta[..., 0] * var, "sd": np.sqrt(var)}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return eta[..., 1] < 0

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return -(eta[..., 0] ** 2) / (4 * eta[..., 1]) - 0.5 * np.log(-2 * eta[..., 1])

    def _moments(self) -> Floats:
        return vector(self.mean, self.mean**2 + self.sd**2)

    def values_from_moments(self, mu: Floats) -> Values:
        return {"mean": mu[..., 0], "sd": np.sqrt(mu[..., 1] - mu[..., 0] ** 2)}

    def _fisher(self) -> Floats:
        var = self.sd**2
        return symmetric(var, 2 * self.mean * var, 2 * var * (var + 2 * self.mean**2))

    def _entropy(self) -> Floats:
        return -mean_log_density(0, self.sd, self.sd)

    def _kl(self, other: Normal) -> Floats:
        shift, growth = (self.mean - other.mean) / other.sd, (self.sd - other.sd) / other.sd
        return 0.5 * (shift**2 + growth**2) + kernels.log_shortfall(self.sd, other.sd)
