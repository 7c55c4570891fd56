"""The built-in families that are special cases of others with no sufficient statistics."""

from __future__ import annotations

import numpy as np

from expfam.comparison.hypotheses import Hypothesis, Nesting, NotNested, within_family
from expfam.core.model import Model
from expfam.families.built_in import BuiltInFamily
from expfam.families.compiled import CompiledFamily
from expfam.families.continuous.exponential import Exponential
from expfam.families.continuous.generalized_pareto import GeneralizedPareto
from expfam.families.continuous.gev import GEV
from expfam.families.continuous.gumbel import Gumbel
from expfam.families.continuous.normal import Normal
from expfam.families.continuous.pareto import Pareto
from expfam.families.continuous.student_t import StudentT
from expfam.families.continuous.weibull import Weibull
from expfam.families.discrete.beta_binomial import BetaBinomial
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.negative_binomial import NegativeBinomial
from expfam.families.discrete.poisson import Poisson


def as_special_case(null: Hypothesis, full: Hypothesis) -> Nesting | None:
    """How one built-in family lies in another. None where these rules say nothing."""
    small, large = null.model, full.model
    if isinstance(small, Binomial) and isinstance(large, BetaBinomial):
        if small.trials != large.trials or not full.holds_nothing:
            raise NotNested("that has other trials, or holds a or b")
        return Nesting(n_limits=1)  # a + b is infinite
    if (found := _as_member(small, large)) is not None:
        member, renamed = found
        free = tuple(new for name in null.free for new in renamed[name])
        return within_family(Hypothesis(member, free), full)
    is_other_family = isinstance(small, BuiltInFamily) and type(small) is not type(large)
    if isinstance(large, CompiledFamily) and is_other_family and null.holds_nothing:
        raise NotNested(f"not every {small.model_name} is a {large.model_name}")
    return None


def _as_member(small: Model, large: Model) -> tuple[Model, dict[str, list[str]]] | None:
    """The member that is the same distribution, and the parameters that each of small's moves."""
    match small, large:
        case Poisson() as poisson, NegativeBinomial():
            return NegativeBinomial(size=np.inf, mean=poisson.rate), {"rate": ["mean"]}
        case Exponential() as exponential, Weibull():
            return Weibull(shape=1, scale=exponential.scale), {"scale": ["scale"]}
        case Exponential() as exponential, GeneralizedPareto(threshold=0):
            return GeneralizedPareto(scale=exponential.scale, shape=0), {"scale": ["scale"]}
        case Pareto() as pareto, GeneralizedPareto(threshold=least) if pareto.scale == least:
            member = GeneralizedPareto(
                scale=least / pareto.shape, shape=1 / pareto.shape, threshold=least
            )
            return member, {"shape": ["scale", "shape"], "scale": []}
        case Gumbel() as gumbel, GEV():
            same = {"location": ["location"], "scale": ["scale"]}
            return GEV(location=gumbel.location, scale=gumbel.scale, shape=0), same
        case Normal() as normal, StudentT():
            renamed = {"mean": ["location"], "sd": ["scale"]}
            return StudentT(df=np.inf, location=normal.mean, scale=normal.sd), renamed
    return None
