"""Families as users write them: a log density, and nothing else."""

import math

import numpy as np
from scipy import special

import expfam as ef

LINE, HALF_LINE = ef.Interval(-np.inf, np.inf), ef.Interval(0, np.inf)
COUNTS = ef.Integers(0, np.inf)


class Lomax(ef.Family):
    shape = ef.Positive()
    scale = ef.Positive()
    support = ef.Interval(0, np.inf)

    def log_density(self, x):
        return np.log(self.shape / self.scale) - (self.shape + 1) * np.log1p(x / self.scale)


class GeneralisedPoisson(ef.Family):
    """Consul and Jain's counts, which are Poisson where `excess` is 0."""

    rate = ef.Positive()
    excess = ef.Probability(one=False)
    support = COUNTS

    def log_density(self, x):
        total = self.rate + self.excess * x
        return np.log(self.rate) + (x - 1) * np.log(total) - total - special.gammaln(x + 1)


class Weibull(ef.Family):
    shape = ef.Positive()
    scale = ef.Positive()
    support = HALF_LINE

    def log_density(self, x):
        z = x / self.scale
        return np.log(self.shape / self.scale) + (self.shape - 1) * np.log(z) - z**self.shape


class OwnNormal(ef.Family):
    mean = ef.Real()
    sd = ef.Positive()
    support = LINE

    def log_density(self, x):
        return -(((x - self.mean) / self.sd) ** 2) / 2 - np.log(self.sd * np.sqrt(2 * np.pi))


class OwnGamma(ef.Family):
    shape = ef.Positive()
    rate = ef.Positive()
    support = HALF_LINE

    def log_density(self, x):
        constant = self.shape * np.log(self.rate) - special.gammaln(self.shape)
        return constant + (self.shape - 1) * np.log(x) - self.rate * x


class OwnNegativeBinomial(ef.Family):
    size = ef.Positive()
    mean = ef.Positive()
    support = COUNTS

    def log_density(self, x):
        size, p = self.size, self.size / (self.size + self.mean)
        ways = special.gammaln(x + size) - special.gammaln(size) - special.gammaln(x + 1)
        return ways + size * np.log(p) + x * np.log1p(-p)


class StudentT(ef.Family):
    df = ef.Positive()
    location = ef.Real()
    scale = ef.Positive()
    support = LINE

    def log_density(self, x):
        z, df = (x - self.location) / self.scale, self.df
        constant = special.betaln(df / 2, 0.5) + np.log(np.sqrt(df) * self.scale)
        return -(df + 1) / 2 * np.log1p(z * z / df) - constant


class GEV(ef.Family):
    """Its support depends on its parameters, and its formula is NaN at a shape of 0."""

    location = ef.Real()
    scale = ef.Positive()
    shape = ef.Real()
    support = LINE

    def log_density(self, x):
        log_t = -np.log1p(self.shape * (x - self.location) / self.scale) / self.shape
        return (self.shape + 1) * log_t - np.exp(log_t) - np.log(self.scale)


class SkewNormal(ef.Family):
    """Its likelihood has an inflection at a shape of 0, whatever the data."""

    loc = ef.Real()
    scale = ef.Positive()
    shape = ef.Real()
    support = LINE

    def log_density(self, x):
        z = (x - self.loc) / self.scale
        normal = -np.log(self.scale) - (z**2 + np.log(2 * np.pi)) / 2
        return normal + np.log(2) + special.log_ndtr(self.shape * z)


class Laplace(ef.Family):
    """Its likelihood has a kink at every value."""

    location = ef.Real()
    scale = ef.Positive()
    support = LINE

    def log_density(self, x):
        return -np.abs(x - self.location) / self.scale - np.log(2 * self.scale)


class ShiftedExponential(ef.Family):
    """Its maximum is where the least value meets the end of the support."""

    shift = ef.Real()
    scale = ef.Positive()
    support = LINE

    def log_density(self, x):
        z = (x - self.shift) / self.scale
        return np.where(z >= 0, -z - np.log(self.scale), -np.inf)


class ShiftedWeibull(ef.Family):
    """For a shape below 1 its likelihood has a pole."""

    shape = ef.Positive()
    shift = ef.Real()
    scale = ef.Positive()
    support = LINE

    def log_density(self, x):
        z = (x - self.shift) / self.scale
        return np.log(self.shape / self.scale) + (self.shape - 1) * np.log(z) - z**self.shape


class ZeroInflatedPoisson(ef.Family):
    zeros = ef.Probability()
    rate = ef.Positive()
    support = COUNTS

    def log_density(self, x):
        poisson = x * np.log(self.rate) - self.rate - special.gammaln(x + 1)
        return np.log(self.zeros * (x == 0) + (1 - self.zeros) * np.exp(poisson))


class ConwayMaxwell(ef.Family):
    """On arrays of parameters its sum would run over the batch too, with no error."""

    rate = ef.Positive()
    decay = ef.Positive()
    support = ef.Integers(0, 99)

    def log_density(self, x):
        def term(k):
            return k * np.log(self.rate) - self.decay * special.gammaln(k + 1)

        return term(x) - special.logsumexp(term(np.arange(100)[:, None]))


class PlainGamma(OwnGamma):
    """It fails on arrays of parameters."""

    def log_density(self, x):
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        return constant + (self.shape - 1) * np.log(x) - self.rate * x
