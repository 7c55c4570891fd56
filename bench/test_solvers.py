"""Gradient descent."""

import math
import warnings

import numpy as np
from numpy.testing import assert_allclose
from race import Race, race, random

import expfam as ef


@race("Gradient descent, LogSeries, 1e6 fixed steps", "The same loop in Python")
def test_gradient_descent():
    x, steps, step = random().logseries(0.8, 1000), 1_000_000, 1e-5
    mean, base = float(x.mean()), float(np.log(x).mean())
    solver = ef.GradientDescent(step=step, tol=0, max_iter=steps)

    def ours():
        with warnings.catch_warnings(action="ignore", category=ef.ConvergenceWarning):
            return ef.LogSeries().fit(x, solver=solver, start=ef.LogSeries(p=0.5)).trace

    def peer():
        exp, log, log1p, logit, trace = math.exp, math.log, math.log1p, 0.0, []
        for _ in range(steps + 1):
            odds = exp(logit)
            rate = log1p(odds)
            trace.append(log(rate) - mean * (logit - rate))
            logit -= step * (odds / rate - mean) / (1 + odds)
        return trace

    def check(trace, losses):
        assert_allclose(trace, -len(x) * (np.array(losses) + base), rtol=1e-9)

    return Race(ours, peer, check)
