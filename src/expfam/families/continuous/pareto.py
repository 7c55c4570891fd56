"""The Pareto distribution."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.domains import Positive, PositiveBound
from expfam.core.forms import SCALE, Form, Law, Reciprocal, ScaleOfLogs
from expfam.core.options import Options, Solution
from expfam.core.protocols import Contradiction, MatchesMoments
from expfam.data.block import Block
from expfam.data.support import LARGEST, POSITIVE, Support
from expfam.families.built_in import from_log_sf
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.extremes import Extremes
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint


def _least(summary: Joint) -> Floats:
    return summary.part(1, Extremes).least


def _mean_log_excess(summary: Joint, scale: Floats) -> Floats:
    """The mean of log(x / scale)."""
    logs = summary.part(0, Gaps)
    return kernels.log_ratio(logs.centre, scale) + logs.offset


class Pareto(ClosedFormFamily[Joint], SimpleExponentialFamily[Joint], MatchesMoments[Joint]):
    """The Pareto distribution, for amounts above a threshold whose tail is a power law.

    It suits large incomes, large losses and the sizes of cities. The density is::

        shape scale^shape / x^(shape + 1),   x >= scale

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    shape : float or array, optional
        The tail index, above 0. The mean is finite only above 1, and the variance only above 2.
    scale : float or array, optional
        The least possible value, above 0.

    Notes
    -----
    In SciPy this is ``pareto(b=shape, scale=scale)``. It is an exponential family only for a fixed
    scale, and then T = log x.

    The fit has a closed form. A free scale is estimated by the least value, and has no Fisher
    standard error. Values that are all equal have no estimate of both parameters, and raise
    `NoMLEError`.

    Examples
    --------
    >>> model = ef.Pareto(scale=1).fit([1.2, 1.7, 3.1, 2.2, 14.8]).model
    >>> round(float(model.shape), 3)
    0.939
    >>> model.sf([10, 100]).round(3)
    array([0.115, 0.013])
    """

    shape = Positive()
    scale = PositiveBound()
    must_be_fixed = ("scale",)

    def __init__(self, *, shape: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(shape=shape, scale=scale)

    @cached_property
    def limits(self) -> Support:
        if self.scale is None or np.ndim(self.scale) or np.isnan(self.scale):
            return POSITIVE
        tail = Support(f"finite numbers from its scale, {self.scale}", float(self.scale))
        return tail.advising(if_below="Fit only the values from scale= up, or lower it.")

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        density = np.log(self.shape) - self.shape * kernels.log_ratio(x, self.scale) - np.log(x)
        return np.where(x < self.scale, -np.inf, density)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        log_ratio = kernels.log_ratio(np.maximum(x, self.scale), self.scale)
        return from_log_sf(-self.shape * log_ratio, upper)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return np.minimum(self.scale * np.exp(rng.standard_exponential(size) / self.shape), LARGEST)

    def _mean(self) -> Floats:
        return self.scale * self.shape / np.maximum(self.shape - 1, 0)

    def _var(self) -> Floats:
        return self._mean() ** 2 / (self.shape * np.maximum(self.shape - 2, 0))

    def _scipy(self) -> tuple[str, Values]:
        return "pareto", {"b": self.shape, "scale": self.scale}

    # Fitting

    def as_form(self) -> Form | None:
        if self.limits is POSITIVE:
            return None  # the kernels neither move a bound nor check the rows against it
        roles = {"shape": Reciprocal(SCALE), "scale": ScaleOfLogs()}
        return Form(Law.EXPONENTIAL, roles, in_logs=True)

    def summarise(self, block: Block) -> Joint:
        return Joint([Gaps.of(Gap.LOG_SQUARE, block, self.limits), Extremes.of(block, self.limits)])

    def contradiction(self, summary: Joint) -> Contradiction | None:
        if self.scale is None:
            return None
        least = _least(summary)
        message = f"Pareto needs values from its scale, {self.scale}, not {least}"
        return Contradiction(least < self.scale, message)

    def estimate(self, summary: Joint, options: Options) -> Solution:
        scale = _least(summary) if self.scale is None else self.scale
        return Solution({"shape": 1 / _mean_log_excess(summary, scale), "scale": scale})

    def match_moments(self, summary: Joint, spread: Gaps, options: Options) -> Values:
        shape, mean = self.shape, spread.centre
        if self.scale is not None:
            shape = mean / spread.mean_less(self.scale)
        elif shape is None:
            shape = 1 + np.hypot(1, mean / spread.gap)
        return {"shape": shape, "scale": mean * (shape - 1) / shape}

    def mean_log_likelihood(self, summary: Joint) -> Floats:
        excess = _mean_log_excess(summary, self.scale)
        value = np.log(self.shape) - np.log(self.scale) - (self.shape + 1) * excess
        return np.where(_least(summary) < self.scale, -np.inf, value)

    def compiled_losses(self, summary: Joint) -> list[Term]:
        excess = _mean_log_excess(summary, self.scale)
        return term(Loss.LOG_LINEAR, 2, self.shape * excess, 1, 1)

    def _unit_stderr(self, summary: Joint, free: tuple[str, ...]) -> Values:
        return {"shape": self.shape}

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(np.log(x))

    def _natural(self) -> Floats:
        return vector(-self.shape - 1)

    def values_from_natural(self, eta: Floats) -> Values:
        return {"shape": -eta[..., 0] - 1}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return eta[..., 0] < -1

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return (eta[..., 0] + 1) * np.log(self.scale) - np.log(-eta[..., 0] - 1)

    def _moments(self) -> Floats:
        return vector(np.log(self.scale) + 1 / self.shape)

    def values_from_moments(self, mu: Floats) -> Values:
        return {"shape": 1 / (mu[..., 0] - np.log(self.scale))}

    def _fisher(self) -> Floats:
        return vector(self.shape**-2)[..., None]

    def _entropy(self) -> Floats:
        return np.log(self.scale / self.shape) + 1 / self.shape + 1

    def _kl(self, other: Pareto) -> Floats:
        lead = kernels.log_ratio(self.scale, other.scale)
        divergence = other.shape * lead + kernels.log_shortfall(other.shape, self.shape)
        return np.where(lead < 0, np.inf, divergence)
