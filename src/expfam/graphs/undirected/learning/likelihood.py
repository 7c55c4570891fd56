"""The exact likelihood of an undirected model, as an objective."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats
from expfam.graphs.rows import CodedRows, expected_counts
from expfam.graphs.undirected.learning.space import Space
from expfam.solvers.convex import Convex

MAX_DENSE_FISHER = 1500  # free parameters, up to which Newton's steps take the whole Hessian


def exact_objective(space: Space, rows_with_gaps: CodedRows | None, max_memory: float) -> Convex:
    """The mean negative log-likelihood. Missing cells are summed out, which needs the rows."""
    no_evidence = space.model.variables.nothing_seen()

    def loss(theta: Floats) -> tuple[float, Floats]:
        model = space.model_at(theta)
        inferred = model.exact_inference(no_evidence, max_memory)
        if rows_with_gaps is None:
            log_weight, target = float(space.eta(theta) @ space.target), space.target
        else:
            total, counts = expected_counts(model, rows_with_gaps, max_memory)
            log_weight, target = total / space.n, model.feature_sums(counts) / space.n
        return inferred.log_partition - log_weight, model.moments_of(inferred) - target

    def hessian(theta: Floats) -> Floats:
        floor = np.diag(space.least_curvature * space.scale**2)
        return space.model_at(theta).unchecked_fisher() + floor

    first = space.model_at(space.base[space.free])
    first.exact_inference(no_evidence, max_memory)  # refuses a model that is too large
    has_cheap_hessian = (
        rows_with_gaps is None
        and first.has_quick_fisher(max_memory)
        and space.size <= MAX_DENSE_FISHER
    )
    return space.with_ridge(loss, hessian if has_cheap_hessian else None)
