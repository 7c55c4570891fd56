"""Fitting undirected models."""

import time

import numpy as np
from race import Race, race, record, shared, shown
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import expfam as ef


def twenty(name):
    return np.loadtxt(shared() / "twenty" / f"{name}.train.data.gz", np.int8, delimiter=",")


@race("Ising pseudolikelihood, plants, `l2=1`", "scikit-learn for each node, one thread")
def test_pseudolikelihood():
    x = twenty("plants")
    x = x[:, x.std(axis=0) > 0]
    n, columns = x.shape[1], x.astype(float)

    def peer():
        # Each coupling is in two regressions, so each takes half the penalty.
        regression, matrix = LogisticRegression(C=2, solver="newton-cholesky"), np.zeros((n, n))
        with threadpool_limits(1):
            for i in range(n):
                others = np.arange(n) != i
                matrix[i, others] = regression.fit(columns[:, others], x[:, i]).coef_[0]
        return (matrix + matrix.T) / 2

    def check(fit, theirs):
        assert np.corrcoef(fit.model.coupling, theirs[np.triu_indices(n, 1)])[0, 1] > 0.97

    model = ef.Ising(n, spins=(0, 1))
    return Race(lambda: model.fit(x, method="pseudolikelihood", l2=1), peer, check)


def test_methods_on_nltcs():
    x, model = twenty("nltcs"), ef.Ising(16, spins=(0, 1))
    best = model.fit(x)
    for method in ("exact", "gibbs", "pseudolikelihood", "mean_field"):
        start = time.perf_counter()
        fit = model.fit(x, method=method, rng=0)
        seconds, loss = time.perf_counter() - start, (best.loglik - fit.loglik) / fit.n
        error = np.sqrt(np.mean((fit.model.coupling - best.model.coupling) ** 2))
        assert loss > -1e-9
        errors = {
            "Nats_lost_a_row": f"{max(loss, 0):.2g}",
            "RMS_error_of_couplings": f"{error:.2g}",
        }
        record("undirected", Method=f"`{method}`", Time=shown(seconds), **errors)
