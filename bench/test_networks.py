"""Bayesian networks."""

import warnings

import numpy as np
import pyagrum as gum
from numpy.testing import assert_allclose
from pgmpy.models import DiscreteBayesianNetwork
from race import Race, race, random, shared

import expfam as ef


def path_of(name):
    return str(shared() / "bif" / f"{name}.bif")


@race("BayesNet counts, alarm, 1e6 rows", "pgmpy")
def test_counts():
    truth = ef.read_bif(path_of("alarm"))
    frame = truth.sample(1_000_000, rng=0)

    def peer():
        with warnings.catch_warnings(action="ignore"):
            return DiscreteBayesianNetwork(truth.edges).fit(frame)

    def check(fit, theirs):
        for name in truth.nodes:
            ours = fit.model.table(name)
            assert_allclose(
                np.sort(ours, axis=None), np.sort(theirs.get_cpds(name).values, axis=None)
            )

    return Race(lambda: ef.BayesNet(truth.edges).fit(frame), peer, check)


@race("BayesNet EM, alarm, 2e5 rows, 20% missing, 3 steps", "pyAgrum, scaled from 300")
def test_em():
    truth, network = ef.read_bif(path_of("alarm")), gum.loadBN(path_of("alarm"))
    frame = truth.sample(200_000, rng=0)
    frame = frame.mask(random().random(frame.shape) < 0.2)
    few, solver = frame[:300].astype(object).fillna("?"), ef.EM(accelerate=False, tol=0, max_iter=3)
    # Both start halfway between the true tables and even ones.
    tables = {n: (t := truth.table(n)) / 2 + 0.5 / t.shape[-1] for n in truth.nodes}
    start = ef.BayesNet(truth.edges, truth.nodes, truth.states, tables=tables)
    for name in truth.nodes:
        network.cpt(name).translate(1 / len(truth.states[name])).scale(0.5)

    def ours(rows=frame):
        with warnings.catch_warnings(action="ignore"):
            return truth.unset().fit(rows, start=start, solver=solver, pseudocount=1)

    def peer():
        learner = gum.BNLearner(few, network, ["?"])
        learner.useEMWithRateCriterion(1e-15, 0)
        learner.EMsetMaxIter(3)
        learner.useSmoothingPrior(1)
        return learner.learnParameters(network)

    def check(fit, theirs):
        model = ours(frame[:300]).model
        for name in truth.nodes:
            tables = model.table(name), theirs.cpt(name).toarray()
            assert_allclose(*(np.sort(table, axis=None) for table in tables), atol=1e-6)

    return Race(ours, peer, check, peer_work=300 / 200_000)


def marginals(name):
    from expfam.graphs.tables import _graph

    model, network = ef.read_bif(path_of(name)), gum.loadBN(path_of(name))

    def ours():
        _graph.cache_clear()  # so that every call compiles its junction tree
        return model._replace().infer().marginals

    def peer():
        inference = gum.LazyPropagation(network)
        inference.makeInference()
        return {node: inference.posterior(node).toarray() for node in model.nodes}

    def check(found, theirs):
        for node in model.nodes:
            assert_allclose(found[node], theirs[node], atol=1e-5)

    return Race(ours, peer, check)


@race("All marginals of pigs, with compilation", "pyAgrum `LazyPropagation`")
def test_pigs():
    return marginals("pigs")


@race("All marginals of andes", "pyAgrum")
def test_andes():
    return marginals("andes")


@race("All marginals of water", "pyAgrum")
def test_water():
    return marginals("water")
