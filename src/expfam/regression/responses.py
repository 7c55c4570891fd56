"""The families that a regression can have. For each, log p = base + peak − precision × misfit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam.core.options import Options
from expfam.families.continuous.gamma import Gamma
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI, Normal
from expfam.families.discrete.bernoulli import Bernoulli
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.poisson import Poisson
from expfam.regression.links import LINKS


class Response(ABC):
    links: ClassVar[tuple[str, ...]]  # the default first
    dispersion: ClassVar[str | None] = None
    trials = 1

    def __init__(self, family: Any, link: str) -> None:
        self.link_name = link
        # Whether a mean can reach the edge of its range, and whether scoring alone is slow.
        self.has_edge = (
            self.dispersion is None and link in ("identity", "log") and link != self.links[0]
        )
        self.has_own_curvature = self.dispersion == "shape" and link == "log"

    @property
    def link(self) -> Any:
        return LINKS[self.link_name]

    @abstractmethod
    def terms(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        """The misfit (half the unit deviance), minus its slope in eta, and its mean curvature."""

    @abstractmethod
    def member(self, mean: Any, dispersion: Any) -> Any:
        """The family at these means, unchecked."""

    def base(self, y: Any) -> Any:
        return np.zeros(np.shape(y))

    def peak(self, dispersion: Any) -> Any:
        return 0.0

    def precision(self, dispersion: Any) -> Any:
        return 1.0

    def estimate(self, misfit: Any, n: Any, options: Options) -> Any:
        """The dispersion, from the mean misfit."""
        raise NotImplementedError

    def unit_variance(self, dispersion: Any) -> Any:
        """That of the dispersion's estimate from one row."""
        raise NotImplementedError


class NormalResponse(Response):
    links = ("identity", "log", "inverse")
    dispersion = "sd"

    def terms(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        residual, slope = y - self.link.mean(eta), self.link.slope(eta)
        return residual**2 / 2, residual * slope, slope**2

    def member(self, mean: Any, dispersion: Any) -> Any:
        return Normal().with_values({"mean": mean, "sd": dispersion})

    def peak(self, dispersion: Any) -> Any:
        return -np.log(dispersion) - LOG_ROOT_TWO_PI

    def precision(self, dispersion: Any) -> Any:
        return dispersion**-2.0

    def estimate(self, misfit: Any, n: Any, options: Options) -> Any:
        return np.sqrt(2 * misfit * options.inflation(n))

    def unit_variance(self, dispersion: Any) -> Any:
        return dispersion**2 / 2


class GammaResponse(Response):
    links = ("log", "inverse", "identity")
    dispersion = "shape"

    def terms(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        mean = self.link.mean(eta)
        growth = self.link.slope(eta) / mean
        return kernels.log_shortfall(y, mean), (y - mean) / mean * growth, growth**2

    def member(self, mean: Any, dispersion: Any) -> Any:
        return Gamma().with_values({"shape": dispersion, "scale": mean / dispersion})

    def base(self, y: Any) -> Any:
        return -np.log(y)

    def peak(self, dispersion: Any) -> Any:
        return kernels.gamma_peak(dispersion)

    def precision(self, dispersion: Any) -> Any:
        return dispersion

    def estimate(self, misfit: Any, n: Any, options: Options) -> Any:
        return options.find_roots(kernels.solve_gamma_shape, np.asarray(misfit))[0]

    def unit_variance(self, dispersion: Any) -> Any:
        return dispersion / kernels.digamma_gaps(dispersion)[1]


class PoissonResponse(Response):
    links = ("log", "identity", "sqrt")

    def terms(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        mean = self.link.mean(eta)
        growth = 1.0 if self.link_name == "log" else self.link.slope(eta) / mean
        return kernels.poisson_divergence(y, mean), (y - mean) * growth, mean * growth**2

    def member(self, mean: Any, dispersion: Any) -> Any:
        return Poisson().with_values({"rate": mean})

    def base(self, y: Any) -> Any:
        return kernels.poisson_peak(y)


class BinomialResponse(Response):
    links = ("logit", "probit", "cloglog", "log", "identity")

    def __init__(self, family: Any, link: str) -> None:
        super().__init__(family, link)
        self.family, self.trials = family, family.trials

    def terms(self, y: Any, eta: Any) -> tuple[Any, Any, Any]:
        (yes, no, slope), failures = self.link.logs(eta), self.trials - y
        up, down = np.exp(slope - yes), np.exp(slope - no)
        misfit = -(y * yes + failures * no)
        if self.trials > 1:
            misfit += special.xlogy(y, y / self.trials) + special.xlogy(
                failures, failures / self.trials
            )
        return misfit, y * up - failures * down, self.trials * up * down

    def member(self, mean: Any, dispersion: Any) -> Any:
        return self.family.with_values({"p": mean / self.trials})

    def base(self, y: Any) -> Any:
        return self.member(y, None).log_density(y) if self.trials > 1 else super().base(y)


RESPONSES: dict[type, type[Response]] = {
    Normal: NormalResponse,
    Gamma: GammaResponse,
    Poisson: PoissonResponse,
    Binomial: BinomialResponse,
    Bernoulli: BinomialResponse,
}
