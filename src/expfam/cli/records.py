"""The output of --json."""

from __future__ import annotations

import json
from collections.abc import Mapping

import numpy as np

from expfam.comparison.ranking import Comparison
from expfam.data.labels import as_list
from expfam.families.discrete.categorical import Categorical
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.regression.regression import Regression
from expfam.regression.result import RegressionFit
from expfam.results.fit import Fit


def _figures(fit: Fit) -> dict[str, object]:
    tests = (
        {"pvalues": fit.pvalues, "deviance": fit.deviance} if isinstance(fit, RegressionFit) else {}
    )
    return {
        "params": fit.params,
        "stderr": fit.stderr,
        **tests,
        "loglik": fit.loglik,
        "aic": fit.aic,
        "bic": fit.bic,
        "n": fit.n,
        "n_missing": fit.n_missing,
        "status": fit.status,
        "collapsed": fit.collapsed,
    }


def fit_record(fit: Fit) -> dict[str, object]:
    """What is printed of a fit."""
    model = fit.model
    record: dict[str, object] = {"family": model.model_name}
    if isinstance(model, Regression):
        record |= {"target": str(model.target), "link": model.link, "terms": model.coef_labels}
        model = model.specification.family
        record["family"] = model.model_name
    if isinstance(model, Categorical):
        record["states"] = model.states
    if isinstance(model, MultivariateNormal):
        record["columns"] = model.columns
    if fit.groups is None:
        return record | _figures(fit)
    record["groups"] = [{"group": key, **_figures(fit[key])} for key in as_list(fit.groups)]
    return record


def ranking_record(ranking: Comparison) -> dict[str, object]:
    """What is printed of a comparison."""
    return {
        "best": ranking.best.model.model_name,
        "fits": [fit_record(fit) for fit in ranking.fits],
        "failures": ranking.failures,
        "notes": ranking.notes,
    }


def _plain(value: object) -> object:
    """For JSON, which has no arrays, no NaN and no infinity."""
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float) and not np.isfinite(value):
        return None if np.isnan(value) else str(value)
    return value


def as_json(record: Mapping[str, object]) -> str:
    """A record as text."""
    return json.dumps(_plain(record), indent=2, default=str)
