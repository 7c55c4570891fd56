"""The parameters by which a regression knows a family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Domain, Positive, Probability

RowLaw = kernels.RowLaw
LINKED_BY_DEFAULT = ("mean", "location", "scale")


class Dispersion(NamedTuple):
    """The variance is a function of the mean, times this power of this parameter."""

    name: str
    power: float


class Linking(NamedTuple):
    """The first parameter is the one that follows the columns."""

    domains: Mapping[str, Domain]
    law: kernels.RowLaw | None = None  # that has their derivatives, if it is not the family's form
    dispersion: Dispersion | None = None
    # Where they are not the family's own parameters:
    to_family: Callable[[Values], Values] = dict
    from_family: Callable[[Values], Values] = dict

    @classmethod
    def by_name(cls, domains: Mapping[str, Domain]) -> Linking:
        """A family's own, led by its mean, its location, its scale, or else its first."""
        smooth = {name: domain for name, domain in domains.items() if not domain.bounds_support}
        first = [name for name in LINKED_BY_DEFAULT if name in smooth][:1]
        return cls({name: smooth[name] for name in [*first, *smooth]})

    @property
    def linked(self) -> str:
        """The name of the first."""
        return next(iter(self.domains))


def _shares_of_total(values: Values) -> Values:
    mean, precision = values["mean"], values["precision"]
    return {"a": mean * precision, "b": (1 - mean) * precision}


def _total_of_shares(values: Values) -> Values:
    precision = values["a"] + values["b"]
    return {"mean": values["a"] / precision, "precision": precision}


# The a and b of a beta distribution, by its mean and by their sum.
BY_MEAN_SHARE = Linking(
    {"mean": Probability(zero=False, one=False), "precision": Positive()},
    to_family=_shares_of_total,
    from_family=_total_of_shares,
)
