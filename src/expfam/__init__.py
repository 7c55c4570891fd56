"""Fast, exact maximum-likelihood fitting of exponential families."""

from expfam._build import build_info
from expfam.core.compare import Comparison, compare
from expfam.core.fit import Fit
from expfam.core.model import Model
from expfam.core.stats import Stats
from expfam.custom.curved import Curved
from expfam.custom.custom import Custom
from expfam.custom.supports import Integers, Interval
from expfam.data.logsumexp import logsumexp
from expfam.data.streams import stream
from expfam.directed.bayes import BayesNet
from expfam.errors import (
    ConvergenceWarning,
    DataError,
    GroupWarning,
    NoMLEError,
    RedundancyWarning,
    TooLargeError,
)
from expfam.families.bernoulli import Bernoulli
from expfam.families.beta import Beta
from expfam.families.binomial import Binomial
from expfam.families.categorical import Categorical
from expfam.families.dirichlet import Dirichlet
from expfam.families.exponential import Exponential
from expfam.families.gamma import Gamma
from expfam.families.geometric import Geometric
from expfam.families.independent import Independent
from expfam.families.inverse_gamma import InverseGamma
from expfam.families.inverse_gaussian import InverseGaussian
from expfam.families.log_normal import LogNormal
from expfam.families.log_series import LogSeries
from expfam.families.multinomial import Multinomial
from expfam.families.multivariate_normal import MultivariateNormal
from expfam.families.negative_binomial import NegativeBinomial
from expfam.families.normal import Normal
from expfam.families.pareto import Pareto
from expfam.families.point_mass import PointMass
from expfam.families.poisson import Poisson
from expfam.families.uniform import Uniform
from expfam.families.von_mises import VonMises
from expfam.families.von_mises_fisher import VonMisesFisher
from expfam.graphical.ising import Ising
from expfam.graphical.markov import MarkovNet
from expfam.inference.chains import Chains
from expfam.io.bif import read_bif, write_bif
from expfam.io.saving import load, save
from expfam.io.scan import scan
from expfam.io.uai import read_uai, read_uai_evidence, write_uai
from expfam.latent.hmm import HMM
from expfam.latent.mixture import Mixture
from expfam.networks.posterior import Posterior
from expfam.ratio_test import lr_test
from expfam.regression.regression import Regression
from expfam.solvers.descent import GradientDescent
from expfam.solvers.em import EM
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.minimize import minimize
from expfam.solvers.newton import Newton

__version__ = "0.1.0"

__all__ = [
    "EM",
    "HMM",
    "LBFGS",
    "BayesNet",
    "Bernoulli",
    "Beta",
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
    "Fit",
    "Gamma",
    "Geometric",
    "GradientDescent",
    "GroupWarning",
    "Independent",
    "Integers",
    "Interval",
    "InverseGamma",
    "InverseGaussian",
    "Ising",
    "LogNormal",
    "LogSeries",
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
    "Posterior",
    "RedundancyWarning",
    "Regression",
    "Stats",
    "TooLargeError",
    "Uniform",
    "VonMises",
    "VonMisesFisher",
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
