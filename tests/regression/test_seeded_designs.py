"""Hundreds of random designs, against statsmodels, or at an edge a constrained optimiser."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special

import expfam as ef

pytestmark = pytest.mark.kernels


def seeds(count, quick):
    return [pytest.param(s, marks=() if s < quick else pytest.mark.sweep) for s in range(count)]


LINKS = sm.families.links
MODELS = [
    (ef.Normal(sd=0.3), "identity", sm.families.Gaussian(), 1),
    (ef.Normal(sd=0.3), "log", sm.families.Gaussian(LINKS.Log()), 1),
    (ef.Gamma(shape=3), "log", sm.families.Gamma(LINKS.Log()), 1),
    (ef.Gamma(shape=9), "inverse", sm.families.Gamma(), 3),
    (ef.InverseGaussian(shape=20), "log", sm.families.InverseGaussian(LINKS.Log()), 0),
    (ef.InverseGaussian(shape=20), "inverse_square", sm.families.InverseGaussian(), 4),
    (ef.Poisson(), "log", sm.families.Poisson(), 1.5),
    (ef.Poisson(), "log", sm.families.Poisson(), 9),
    (ef.Poisson(), "sqrt", sm.families.Poisson(LINKS.Sqrt()), 5),
    (ef.Bernoulli(), "logit", sm.families.Binomial(), 0),
    (ef.Bernoulli(), "probit", sm.families.Binomial(LINKS.Probit()), 0),
    (ef.Binomial(trials="n"), "cloglog", sm.families.Binomial(LINKS.CLogLog()), -1),
    (ef.Binomial(trials="n"), "logit", sm.families.Binomial(), 0),
    (ef.NegativeBinomial(size=4), "log", sm.families.NegativeBinomial(alpha=0.25), 2),
    (ef.Tweedie(dispersion=1, power=1.4), "log", sm.families.Tweedie(var_power=1.4), 1),
]
TERMS = [
    "x",
    "x + z + g",
    "g * x",
    "g * h + z",
    "wide + x",
    "g:x + h",
    "x * z + I(x**2)",
    "g + wide:x",
]


@pytest.mark.parametrize("seed", seeds(300, quick=40))
def test_it_agrees_with_statsmodels(seed):
    rng = np.random.default_rng(seed)
    family, link, peer, level = MODELS[seed % len(MODELS)]
    terms, n = TERMS[seed % len(TERMS)], int(rng.integers(500, 900))
    rows = pd.DataFrame(
        {
            "x": rng.uniform(-1, 1, n),
            "z": rng.normal(rng.choice([0, 50]), 10.0 ** rng.integers(-1, 3), n),
            "g": rng.choice([*"abc"], n),
            "h": rng.choice([*"uv"], n),
            "wide": rng.choice([f"w{j:02}" for j in range(18)], n),
            "n": rng.integers(1, 900 if seed % 2 else 9, n),
            "o": rng.uniform(0, 0.2, n),
            "w": rng.integers(1, 4, n) if seed % 3 else 1,
        }
    )
    truth = ef.Regression(family, "y", ["x"], link, offset="o", intercept=level, coef=[0.4])
    rows["y"] = truth.sample(rows, rng=rng)
    rows.loc[rng.integers(0, n, seed % 4), ["x"]] = np.nan
    held = {name: value for name, value in family.set_values().items() if name in ("size", "power")}
    model = ef.Regression(family.unset().with_values(held), f"y ~ {terms} + offset(o)", link=link)
    fit = model.fit(rows, sample_weight="w")

    kept = rows.dropna(subset=list(model.column_names))
    target = "y + I(n - y)" if "n" in model.column_names else "y"
    with warnings.catch_warnings(action="ignore"):
        glm = smf.glm(f"{target} ~ {terms}", kept, family=peer, offset=kept.o, freq_weights=kept.w)
        theirs = glm.fit(
            tol=1e-11,
            tol_criterion="params",
            use_t="dispersion" in fit.params or fit.params.keys() & {"sd", "shape"},
        )
    names = [name.replace("[T.", "[") for name in theirs.params.index]
    places = [names.index(name) for name in ("Intercept", *fit.model.coef_labels)]
    ours, errors = fit.table()[: len(places)], theirs.bse.to_numpy()[places]
    assert fit.status == "converged" and len(places) == len(names)
    assert np.abs((ours.estimate - theirs.params.to_numpy()[places]) / errors).max() < 1e-6
    assert_allclose(ours.stderr, errors, rtol=1e-6)
    assert_allclose(ours.pvalue, theirs.pvalues.to_numpy()[places], rtol=1e-3, atol=1e-12)
    assert_allclose(
        (ours.high - ours.low), np.ptp(theirs.conf_int().to_numpy(), axis=1)[places], rtol=1e-6
    )
    assert_allclose(fit.deviance, theirs.deviance, rtol=1e-8)
    assert_allclose(fit.model.residuals(kept), theirs.resid_deviance, atol=2e-6)
    assert_allclose(fit.model.residuals(kept, "pearson"), theirs.resid_pearson, atol=2e-6)


class OwnPoisson(ef.Family):
    rate = ef.Positive(limit=0)
    support = ef.Integers(0, np.inf)

    def log_density(self, x):
        return special.xlogy(x, self.rate) - self.rate - special.gammaln(x + 1)


EDGES = [
    (ef.Bernoulli(), "identity", (0, 1)),
    (ef.Bernoulli(), "log", (-np.inf, 0)),
    (ef.Poisson(), "identity", (0, np.inf)),
    (ef.Poisson(), "sqrt", (0, np.inf)),
    (ef.NegativeBinomial(size=3), "identity", (0, np.inf)),
    (OwnPoisson(), "identity", (0, np.inf)),
]


@pytest.mark.parametrize("seed", seeds(120, quick=18))
def test_it_agrees_with_a_constrained_optimiser(seed):
    rng = np.random.default_rng(seed)
    (family, link, (low, high)), n, width = EDGES[seed % 6], int(rng.integers(25, 80)), 1 + seed % 5
    columns = rng.normal(size=(n, width)).round(seed % 4 if seed % 4 else 9)
    signal = columns @ rng.normal(size=width)
    y = (
        rng.random(n) < special.expit(2 * signal)
        if high <= 1
        else rng.poisson(2 * np.maximum(signal, 0))
    )
    fit = ef.Regression(family, "y", range(width), link).fit({**dict(enumerate(columns.T)), "y": y})

    design = np.column_stack([np.ones(n), columns])
    inverse = {"identity": np.positive, "log": np.exp, "sqrt": np.square}[link]

    def loss(coefficients):
        mean = inverse(np.clip(design @ coefficients, low + 1e-14, high - 1e-14))
        return -family.with_values(dict.fromkeys(family.free_parameters(), mean)).logpdf(y).sum()

    start = np.append(
        {"log": np.log, "sqrt": np.sqrt}.get(link, np.positive)(y.mean()), np.zeros(width)
    )
    bounds = optimize.LinearConstraint(design, low, high)
    with warnings.catch_warnings(action="ignore"):
        theirs = optimize.minimize(loss, start, method="SLSQP", constraints=bounds, tol=1e-13)
    ours = np.append(fit.params["intercept"], fit.params["coef"])
    eta = design @ ours
    assert low <= eta.min() and eta.max() <= high
    assert fit.status == (
        "boundary" if min(eta.min() - low, high - eta.max()) < 1e-8 else "converged"
    )
    assert fit.loglik == pytest.approx(-loss(ours)) and fit.loglik > -theirs.fun - 1e-5


def is_separated(design, y):
    """By linear programming: some direction harms no row, and helps one."""
    signed = design * np.where(y, 1, -1)[:, None]
    found = optimize.linprog(-signed.sum(axis=0), -signed, np.zeros(len(y)), bounds=(-1, 1))
    return found.fun < -1e-7


@pytest.mark.parametrize(
    "link",
    ["logit", *(pytest.param(link, marks=pytest.mark.sweep) for link in ("probit", "cloglog"))],
)
def test_separation_agrees_with_linear_programming(link, rng):
    verdicts = []
    for trial in range(150):
        n, width = rng.integers(8, 30), rng.integers(1, 5)
        columns = rng.normal(size=(n, width)).round(trial % 3)
        y = rng.random(n) < special.expit(2 * columns.sum(axis=1))
        design = np.column_stack([np.ones(n), columns])
        if np.linalg.matrix_rank(design) <= width:
            continue
        model = ef.Regression(ef.Bernoulli(), "y", range(width), link)
        rows = {**dict(enumerate(columns.T * 10.0 ** (trial % 7 - 3))), "y": y}
        verdicts.append(is_separated(design, y))
        if verdicts[-1]:
            with pytest.raises(ef.NoMLEError, match=r"separate|one outcome"):
                model.fit(rows)
        else:
            assert model.fit(rows).status == "converged"
    assert 30 < sum(verdicts) < 120
