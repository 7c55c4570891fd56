"""Link functions: from a mean to the linear predictor, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._types import Floats

Function = Callable[[Floats], Floats]
# For a probability: the logs of it, of its complement and of the slope, with none rounded to 0.
Logs = Callable[[Floats], tuple[Floats, Floats, Floats]]


class Link(NamedTuple):
    forward: Function
    mean: Function
    slope: Function  # of the mean in the predictor


def _logit_logs(eta: Floats) -> tuple[Floats, Floats, Floats]:
    rest = np.log1p(np.exp(-np.abs(eta)))
    yes, no = np.minimum(eta, 0) - rest, np.minimum(-eta, 0) - rest
    return yes, no, yes + no


def _probit_logs(eta: Floats) -> tuple[Floats, Floats, Floats]:
    return special.log_ndtr(eta), special.log_ndtr(-eta), -0.5 * (eta**2 + np.log(2 * np.pi))


def _cloglog_logs(eta: Floats) -> tuple[Floats, Floats, Floats]:
    rate = np.exp(np.minimum(eta, 700))
    return np.where(eta < -40, eta, np.log(-np.expm1(-rate))), -rate, eta - rate


def _of_probability(forward: Function, logs: Logs) -> Link:
    return Link(forward, lambda eta: np.exp(logs(eta)[0]), lambda eta: np.exp(logs(eta)[2]))


PROBABILITY_LOGS: dict[str, Logs] = {
    "logit": _logit_logs,
    "probit": _probit_logs,
    "cloglog": _cloglog_logs,
    "log": lambda eta: (eta, np.log(-np.expm1(eta)), eta),
    "identity": lambda eta: (np.log(eta), np.log1p(-eta), np.zeros(())),
}
LINKS = {
    "identity": Link(np.positive, np.positive, np.ones_like),
    "log": Link(np.log, np.exp, np.exp),
    "inverse": Link(lambda mean: 1 / mean, lambda eta: 1 / eta, lambda eta: -1 / eta**2),
    "sqrt": Link(np.sqrt, lambda eta: np.where(eta >= 0, eta**2, np.nan), lambda eta: 2 * eta),
    "logit": _of_probability(special.logit, _logit_logs),
    "probit": _of_probability(special.ndtri, _probit_logs),
    "cloglog": _of_probability(lambda mean: np.log(-np.log1p(-mean)), _cloglog_logs),
}
