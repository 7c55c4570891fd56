"""The families that a regression can have. For each, log p = base + peak − precision × misfit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Floats
from expfam.core.options import Options
from expfam.families.continuous.gamma import Gamma
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI, Normal
from expfam.families.discrete.bernoulli import Bernoulli
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.poisson import Poisson
from expfam.families.family import Family
from expfam.regression.links import LINKS, PROBABILITY_LOGS, Link

ONE = np.ones(())  # the dispersion of a family that has none


class Terms(NamedTuple):
    """Each row's part in the fit."""

    misfit: Floats  # half the unit deviance
    score: Floats  # minus its slope in the predictor
    weight: Floats  # its expected curvature


class Response(ABC):
    links: ClassVar[tuple[str, ...]]  # the default first
    dispersion: ClassVar[str | None] = None  # the name of that parameter, if there is one
    trials = 1

    def __init__(self, family: Family, link: str) -> None:
        self.family, self.link_name = family, link
        # Whether a mean can reach the edge of its range, and whether scoring alone is slow.
        is_unusual = link in ("identity", "log") and link != self.links[0]
        self.has_edge = self.dispersion is None and is_unusual
        self.has_own_curvature = self.dispersion == "shape" and link == "log"

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def is_linear(self) -> bool:
        """Whether the misfit is a quadratic in the coefficients."""
        return False

    @abstractmethod
    def terms(self, y: Floats, eta: Floats) -> Terms:
        """At the linear predictor `eta`."""

    @abstractmethod
    def member(self, mean: Floats, dispersion: Floats) -> Family:
        """The family at these means, unchecked."""

    def base(self, y: Floats) -> Floats:
        return np.zeros(np.shape(y))

    def peak(self, dispersion: Floats) -> Floats | float:
        return 0.0

    def precision(self, dispersion: Floats) -> Floats:
        return dispersion

    def estimate(self, misfit: Floats, n: Floats, options: Options) -> Floats:
        """The dispersion, from the mean misfit."""
        raise NotImplementedError

    def unit_variance(self, dispersion: Floats) -> Floats:
        """That of the dispersion's estimate from one row."""
        raise NotImplementedError


class NormalResponse(Response):
    links = ("identity", "log", "inverse")
    dispersion = "sd"

    @property
    def is_linear(self) -> bool:
        return self.link_name == "identity"

    def terms(self, y: Floats, eta: Floats) -> Terms:
        residual, slope = y - self.link.mean(eta), self.link.slope(eta)
        return Terms(residual**2 / 2, residual * slope, slope**2)

    def member(self, mean: Floats, dispersion: Floats) -> Family:
        return self.family.with_values({"mean": mean, "sd": dispersion})

    def peak(self, dispersion: Floats) -> Floats:
        log_peak: Floats = -np.log(dispersion) - LOG_ROOT_TWO_PI
        return log_peak

    def precision(self, dispersion: Floats) -> Floats:
        return dispersion**-2.0

    def estimate(self, misfit: Floats, n: Floats, options: Options) -> Floats:
        return np.sqrt(2 * misfit * options.inflation(n))

    def unit_variance(self, dispersion: Floats) -> Floats:
        return dispersion**2 / 2


class GammaResponse(Response):
    links = ("log", "inverse", "identity")
    dispersion = "shape"

    def terms(self, y: Floats, eta: Floats) -> Terms:
        mean = self.link.mean(eta)
        growth = self.link.slope(eta) / mean
        return Terms(kernels.log_shortfall(y, mean), (y - mean) / mean * growth, growth**2)

    def member(self, mean: Floats, dispersion: Floats) -> Family:
        return self.family.with_values({"shape": dispersion, "scale": mean / dispersion})

    def base(self, y: Floats) -> Floats:
        return -np.log(y)

    def peak(self, dispersion: Floats) -> Floats:
        return kernels.gamma_peak(dispersion)

    def estimate(self, misfit: Floats, n: Floats, options: Options) -> Floats:
        return options.find_roots(kernels.solve_gamma_shape, np.asarray(misfit))[0]

    def unit_variance(self, dispersion: Floats) -> Floats:
        return dispersion / kernels.digamma_gaps(dispersion)[1]


class PoissonResponse(Response):
    links = ("log", "identity", "sqrt")

    def terms(self, y: Floats, eta: Floats) -> Terms:
        mean = self.link.mean(eta)
        growth = 1.0 if self.link_name == "log" else self.link.slope(eta) / mean
        return Terms(kernels.poisson_divergence(y, mean), (y - mean) * growth, mean * growth**2)

    def member(self, mean: Floats, dispersion: Floats) -> Family:
        return self.family.with_values({"rate": mean})

    def base(self, y: Floats) -> Floats:
        return kernels.poisson_peak(y)


class BinomialResponse(Response):
    links = ("logit", "probit", "cloglog", "log", "identity")

    def __init__(self, family: Family, link: str) -> None:
        super().__init__(family, link)
        assert isinstance(family, Binomial)
        self.trials = family.trials

    def terms(self, y: Floats, eta: Floats) -> Terms:
        log_yes, log_no, log_slope = PROBABILITY_LOGS[self.link_name](eta)
        failures = self.trials - y
        up, down = np.exp(log_slope - log_yes), np.exp(log_slope - log_no)
        misfit = -(y * log_yes + failures * log_no)
        if self.trials > 1:
            of_successes = special.xlogy(y, y / self.trials)
            misfit += of_successes + special.xlogy(failures, failures / self.trials)
        return Terms(misfit, y * up - failures * down, self.trials * up * down)

    def member(self, mean: Floats, dispersion: Floats) -> Family:
        return self.family.with_values({"p": mean / self.trials})

    def base(self, y: Floats) -> Floats:
        return self.member(y, ONE).log_density(y) if self.trials > 1 else super().base(y)


RESPONSES: dict[type[Family], type[Response]] = {
    Normal: NormalResponse,
    Gamma: GammaResponse,
    Poisson: PoissonResponse,
    Binomial: BinomialResponse,
    Bernoulli: BinomialResponse,
}
