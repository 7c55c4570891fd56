"""The exact likelihood of an undirected model, as an objective."""

from __future__ import annotations

from expfam._types import Floats
from expfam.graphs.inference.spins import Enumerated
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
        return space.model_at(theta).unchecked_fisher()

    # This also refuses a model that is too large, before any step is taken.
    first = space.model_at(space.base[space.free]).exact_inference(no_evidence, max_memory)
    has_cheap_hessian = (
        rows_with_gaps is None and isinstance(first, Enumerated) and space.size <= MAX_DENSE_FISHER
    )
    return space.with_ridge(loss, hessian if has_cheap_hessian else None)
