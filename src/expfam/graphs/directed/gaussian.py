"""Linear-Gaussian networks as one MultivariateNormal."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam.core.domains import cholesky
from expfam.data.columns import Data, as_data
from expfam.families.continuous.normal import Normal
from expfam.families.vector.multivariate_normal import MultivariateNormal


def is_linear(dag: Any) -> bool:
    return not dag.labelled and all(
        type(family) is Normal
        or (
            (family.row_spec.target is not None)
            and family.as_sufficient() is not None
            and family.offset is None
        )
        for family in dag.families.values()
    )


def joint_normal(model: Any) -> MultivariateNormal:
    dag = model._dag
    if not is_linear(dag):
        raise ValueError(
            "This needs every node to be a Normal, or a Normal Regression with the identity link"
        )
    place, n = {name: i for i, name in enumerate(dag.names)}, len(dag.names)
    mean, root = np.zeros(n), np.zeros((n, n))
    for name in dag.order:
        family, i = model.named_parts[name].family, place[name]
        if type(family) is Normal:
            mean[i] = family.mean
        else:
            parents = [place[parent] for parent in family.on]
            mean[i] = family.intercept + family.coef @ mean[parents]
            root[i] = family.coef @ root[parents]
        root[i, i] = family.sd
    return MultivariateNormal(mean=mean, cov=root @ root.T).with_columns(dag.names)


def with_moments(names: Any, scatter: Any) -> tuple[Data, np.ndarray]:
    """A few weighted rows that have this mean and covariance, and so the same linear fits."""
    steps = np.sqrt(len(names)) * cholesky(scatter.cov).T
    rows = scatter.centre + np.vstack([steps, -steps])
    return as_data(dict(zip(names, rows.T, strict=True))), np.full(len(rows), scatter.n / len(rows))
