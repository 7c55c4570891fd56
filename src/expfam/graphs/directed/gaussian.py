"""Linear-Gaussian networks as one MultivariateNormal."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np

from expfam._types import Floats
from expfam.core.array_domains import correlation_of
from expfam.data.columns import Data
from expfam.data.containers import as_data
from expfam.families.discrete.point_mass import PointMass
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.graphs.directed.dag import Dag, Names, as_regression, is_linear_gaussian
from expfam.graphs.directed.node import Node
from expfam.summaries.scatter import Scatter


def joint_normal(dag: Dag, nodes: Mapping[Hashable, Node]) -> MultivariateNormal:
    """The distribution of all the nodes together, but for any that `do` has made constant."""
    varying = [name for name in dag.names if type(dag.families[name]) is not PointMass]
    others = [name for name in varying if not is_linear_gaussian(dag.families[name])]
    if others or not varying:
        raise ValueError(
            "This needs every node to be a Normal, or a Normal Regression with the identity link, "
            f"and {(others or dag.names)[0]!r} is not"
        )
    place, n = {name: i for i, name in enumerate(dag.names)}, len(dag.names)
    # Row i of the root has node i's dependence on each node's own standard noise.
    mean, root = np.zeros(n), np.zeros((n, n))
    for name in dag.order:
        family, i = nodes[name].family, place[name]
        values = family.parameter_values()
        if type(family) is PointMass:
            mean[i] = values["value"]
            continue
        if (regression := as_regression(family)) is None:
            mean[i] = values["mean"]
        else:
            parents = [place[parent] for parent in regression.on]
            mean[i] = regression.intercept + regression.coef @ mean[parents]
            root[i] = regression.coef @ root[parents]
        root[i, i] = values["sd"]
    kept = [place[name] for name in varying]
    joint = MultivariateNormal(mean=mean[kept], cov=root[kept] @ root[kept].T)
    return joint.with_columns(tuple(varying))


def rows_with_moments(names: Names, scatter: Scatter) -> tuple[Data, Floats]:
    """A few rows and their weights, with this mean and covariance and so the same linear fits."""
    sd = np.sqrt(np.diagonal(scatter.cov))
    # Not a Cholesky factor, since the covariance may be singular.
    spreads, axes = np.linalg.eigh(correlation_of(scatter.cov))
    steps = (np.sqrt(len(names) * np.maximum(spreads, 0)) * axes).T * sd
    rows = scatter.centre + (scatter.offset + np.vstack([steps, -steps]))
    return as_data(dict(zip(names, rows.T, strict=True))), np.full(len(rows), scatter.n / len(rows))
