"""A model taken apart for drawing: into weighted pieces that are no mixtures, and into columns."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from expfam.core.components import Atom
from expfam.core.model import Model
from expfam.families.continuous.normal import Normal
from expfam.families.derived.independent import Independent
from expfam.families.univariate import Univariate
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.latent.mixture import Mixture


class Piece(NamedTuple):
    """One term in the distribution of one column."""

    number: int  # of the component that it belongs to
    weight: float  # within that component
    model: Univariate


def unmixed(model: Model) -> list[tuple[float, Model]]:
    """Those that have weight in a mixture, to any depth. Any other model has all the weight."""
    if not isinstance(model, Mixture):
        return [(1.0, model)]
    return [
        (float(weight * share), leaf)
        for weight, component in zip(model.weights, model.components, strict=True)
        if weight > 0
        for share, leaf in unmixed(component)
    ]


def marginals(model: Model, places: Sequence[int]) -> Sequence[Model] | None:
    """The distribution of each of these columns alone; None where no family describes it."""
    if isinstance(model, Independent):
        parts = list(model.named_parts.values())
        return [parts[place] for place in places]
    if isinstance(model, MultivariateNormal):
        deviations = np.sqrt(model.var)
        return [Normal(mean=model.mean[place], sd=deviations[place]) for place in places]
    return [model] if isinstance(model, Univariate) else None


def pieces_of(components: Sequence[Model], places: Sequence[int]) -> list[list[Piece]] | None:
    """For each of these columns, the pieces of all the components; None if any is not known."""
    columns: list[list[Piece]] = [[] for _ in places]
    for number, component in enumerate(components):
        for weight, leaf in unmixed(component):
            if (own := marginals(leaf, places)) is None:
                return None
            for pieces, marginal in zip(columns, own, strict=True):
                for share, part in unmixed(marginal):
                    assert isinstance(part, Univariate)
                    pieces.append(Piece(number, weight * share, part))
    return columns


def is_discrete(pieces: Sequence[Piece]) -> bool:
    """Whether they all have masses, and none a density."""
    return all(piece.model.row_spec.measure == "mass" for piece in pieces)


def states_of(pieces: Sequence[Piece]) -> list[Hashable]:
    """The labels that they can take; none if they take numbers."""
    of_each = (piece.model.row_spec.states or () for piece in pieces)
    return list(dict.fromkeys(state for states in of_each for state in states))


def period_of(pieces: Sequence[Piece]) -> float | None:
    """That with which all their densities repeat, if they do."""
    periods = {piece.model.row_spec.period for piece in pieces if not isinstance(piece.model, Atom)}
    return periods.pop() if len(periods) == 1 else None
