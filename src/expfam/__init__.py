"""Fast, exact maximum-likelihood fitting of exponential families."""

from expfam._build import build_info
from expfam.comparison.compare import compare
from expfam.comparison.ranking import Comparison
from expfam.comparison.ratio_test import lr_test
from expfam.core.domains import Positive, Probability, Real
from expfam.core.model import Model
from expfam.core.stats import Stats
from expfam.data.logsumexp import logsumexp
from expfam.data.streams import stream
from expfam.errors import (
    ConvergenceWarning,
    DataError,
    GroupWarning,
    NoMLEError,
    RedundancyWarning,
    TooLargeError,
)
from expfam.families.continuous.beta import Beta
from expfam.families.continuous.exponential import Exponential
from expfam.families.continuous.gamma import Gamma
from expfam.families.continuous.generalized_pareto import GeneralizedPareto
from expfam.families.continuous.gev import GEV
from expfam.families.continuous.gumbel import Gumbel
from expfam.families.continuous.inverse_gamma import InverseGamma
from expfam.families.continuous.inverse_gaussian import InverseGaussian
from expfam.families.continuous.log_logistic import LogLogistic
from expfam.families.continuous.log_normal import LogNormal
from expfam.families.continuous.logistic import Logistic
from expfam.families.continuous.normal import Normal
from expfam.families.continuous.pareto import Pareto
from expfam.families.continuous.student_t import StudentT
from expfam.families.continuous.tweedie import Tweedie
from expfam.families.continuous.uniform import Uniform
from expfam.families.continuous.von_mises import VonMises
from expfam.families.continuous.weibull import Weibull
from expfam.families.derived.curved.curved import Curved
from expfam.families.derived.custom.custom import Custom
from expfam.families.derived.independent import Independent
from expfam.families.derived.truncated import Truncated
from expfam.families.discrete.bernoulli import Bernoulli
from expfam.families.discrete.beta_binomial import BetaBinomial
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.categorical import Categorical
from expfam.families.discrete.geometric import Geometric
from expfam.families.discrete.log_series import LogSeries
from expfam.families.discrete.negative_binomial import NegativeBinomial
from expfam.families.discrete.point_mass import PointMass
from expfam.families.discrete.poisson import Poisson
from expfam.families.family import Family
from expfam.families.supports import Integers, Interval
from expfam.families.vector.dirichlet import Dirichlet
from expfam.families.vector.multinomial import Multinomial
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.families.vector.von_mises_fisher import VonMisesFisher
from expfam.graphs.directed.bayes import BayesNet
from expfam.graphs.inference.chains import Chains
from expfam.graphs.posterior import Posterior
from expfam.graphs.undirected.ising import Ising
from expfam.graphs.undirected.markov import MarkovNet
from expfam.io.bif import read_bif, write_bif
from expfam.io.saving import load, save
from expfam.io.scan import scan
from expfam.io.uai import read_uai, read_uai_evidence, write_uai
from expfam.latent.hmm import HMM
from expfam.latent.mixture import Mixture
from expfam.regression.regression import Regression
from expfam.results.fit import Fit
from expfam.solvers.descent import GradientDescent
from expfam.solvers.em import EM
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.minimize import minimize
from expfam.solvers.newton import Newton

__version__ = "0.2.0"

__all__ = [
    "EM",
    "GEV",
    "HMM",
    "LBFGS",
    "BayesNet",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Chains",
    "Comparison",
    "ConvergenceWarning",
    "Curved",
    "Custom",
    "DataError",
    "Dirichlet",
    "Exponential",
    "Family",
    "Fit",
    "Gamma",
    "GeneralizedPareto",
    "Geometric",
    "GradientDescent",
    "GroupWarning",
    "Gumbel",
    "Independent",
    "Integers",
    "Interval",
    "InverseGamma",
    "InverseGaussian",
    "Ising",
    "LogLogistic",
    "LogNormal",
    "LogSeries",
    "Logistic",
    "MarkovNet",
    "Mixture",
    "Model",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Newton",
    "NoMLEError",
    "Normal",
    "Pareto",
    "PointMass",
    "Poisson",
    "Positive",
    "Posterior",
    "Probability",
    "Real",
    "RedundancyWarning",
    "Regression",
    "Stats",
    "StudentT",
    "TooLargeError",
    "Truncated",
    "Tweedie",
    "Uniform",
    "VonMises",
    "VonMisesFisher",
    "Weibull",
    "build_info",
    "compare",
    "load",
    "logsumexp",
    "lr_test",
    "minimize",
    "read_bif",
    "read_uai",
    "read_uai_evidence",
    "save",
    "scan",
    "stream",
    "write_bif",
    "write_uai",
]
