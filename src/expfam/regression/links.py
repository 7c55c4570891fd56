"""Link functions: from a mean to the linear predictor, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

Function = Callable[[Any], Any]


class Link(NamedTuple):
    forward: Function
    mean: Function
    slope: Function  # of the mean in the predictor
    # For a probability: the logs of it, of its complement and of the slope, with none rounded to 0.
    logs: Function | None = None


def _logit_logs(eta: Any) -> tuple[Any, Any, Any]:
    rest = np.log1p(np.exp(-np.abs(eta)))
    yes, no = np.minimum(eta, 0) - rest, np.minimum(-eta, 0) - rest
    return yes, no, yes + no


def _probit_logs(eta: Any) -> tuple[Any, Any, Any]:
    return special.log_ndtr(eta), special.log_ndtr(-eta), -0.5 * (eta**2 + np.log(2 * np.pi))


def _cloglog_logs(eta: Any) -> tuple[Any, Any, Any]:
    rate = np.exp(np.minimum(eta, 700))
    return np.where(eta < -40, eta, np.log(-np.expm1(-rate))), -rate, eta - rate


def _of_probability(forward: Function, logs: Function) -> Link:
    return Link(forward, lambda eta: np.exp(logs(eta)[0]), lambda eta: np.exp(logs(eta)[2]), logs)


LINKS = {
    "identity": Link(
        np.positive, np.positive, np.ones_like, lambda eta: (np.log(eta), np.log1p(-eta), 0.0)
    ),
    "log": Link(np.log, np.exp, np.exp, lambda eta: (eta, np.log(-np.expm1(eta)), eta)),
    "inverse": Link(lambda mean: 1 / mean, lambda eta: 1 / eta, lambda eta: -1 / eta**2),
    "sqrt": Link(np.sqrt, lambda eta: np.where(eta >= 0, eta**2, np.nan), lambda eta: 2 * eta),
    "logit": _of_probability(special.logit, _logit_logs),
    "probit": _of_probability(special.ndtri, _probit_logs),
    "cloglog": _of_probability(lambda mean: np.log(-np.log1p(-mean)), _cloglog_logs),
}
