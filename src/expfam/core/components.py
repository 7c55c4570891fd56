"""What a family may offer as a component of a mixture or an HMM. None of it is required.

EM asks for these capabilities, and never for a family. Where a method works on a stack, the model
is a batch with one member for each component.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import Generic, NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Values
from expfam.core.composite import Composite, P
from expfam.core.model import Model
from expfam.core.protocols import M
from expfam.data.block import Block
from expfam.summaries.base import Summary
from expfam.summaries.joint import Joint

COVARIANCES = ("full", "diag", "tied", "spherical")
FLOOR = 1e-9  # of a deviation against the data's, and of a correlation matrix's eigenvalues


class Atom(ABC):
    """All the mass lies on one value. Beside densities, a row that equals it is the atom's."""

    @property
    @abstractmethod
    def atom_location(self) -> Floats | None:
        """That value; None while it is free."""


class FillsGaps(ABC, Generic[M]):
    """A family whose statistics need whole rows, and which can fill a row's gaps in the E-step."""

    @abstractmethod
    def expected_summary(self, block: Block) -> M:
        """The statistics that the rows are expected to have under this model, given their cells."""


class Product(Composite[P, Joint]):
    """Each part is the family of one column, in order. The summary holds each part's own."""


class Floored(NamedTuple):
    """The estimates of a stack, within the constraints on its spreads."""

    values: Values
    at_floor: dict[str, Bools]  # which components, under the name that a note gives to the spread


class HasFloor(ABC):
    """A family whose likelihood can be maximised with the spreads tied, or kept above a floor."""

    @abstractmethod
    def floored(self, values: Values, counts: Floats, covariance: str, floors: Floats) -> Floored:
        """Constrain a stack's estimates.

        `counts` has the weight of each component's rows, and `floors` the least standard deviation
        in each column.
        """


def pooled(variances: Floats, counts: Floats) -> Floats:
    """The weighted mean of the components' variances or covariances, for each of them to share."""
    used = counts > 0
    mean = np.tensordot(counts[used], variances[used], 1) / counts.sum()
    return np.broadcast_to(mean, variances.shape)


class Whitened(NamedTuple):
    """A stack as the kernel takes it: log density = peak - |factor (x - mean)|² / 2."""

    means: Floats  # shape (components, columns)
    factors: Floats  # a matrix for each component, or only its diagonal
    peaks: Floats


class GaussianSums(NamedTuple):
    """The moments of each component's rows, as the kernel gives them."""

    tally: Floats
    centre: Floats  # shape (components, columns). The mean is centre + offset.
    offset: Floats
    spread: Floats  # the covariance matrix, or only its diagonal where the factors had no more


class Gaussian(ABC):
    """A family that the compiled E-step can score and summarise in one pass."""

    @abstractmethod
    def spread_names(self) -> tuple[str, ...]:
        """The parameters that `covariance=` constrains: standard deviations, or a covariance."""

    def covariance_forms(self) -> tuple[str, ...]:
        """The values of `covariance=` that it can take."""
        return COVARIANCES

    @abstractmethod
    def whitened(self, diagonal: bool) -> Whitened:
        """Of a stack. With `diagonal`, the M-step needs no covariances between columns."""

    @abstractmethod
    def summary_of_sums(self, sums: GaussianSums) -> Summary:
        """The family's own summary, with a group for each component."""


class GaussianColumns(Gaussian):
    """A product of Gaussian columns, as one Gaussian with a diagonal covariance."""

    def __init__(self, columns: Mapping[Hashable, Gaussian]) -> None:
        self._columns = columns

    def spread_names(self) -> tuple[str, ...]:
        columns = self._columns.items()
        return tuple(f"{key}.{name}" for key, column in columns for name in column.spread_names())

    def covariance_forms(self) -> tuple[str, ...]:
        return "full", "diag", "tied"  # the columns are fitted apart, so cannot share a variance

    def whitened(self, diagonal: bool) -> Whitened:
        columns = [column.whitened(True) for column in self._columns.values()]
        return Whitened(
            np.hstack([column.means for column in columns]),
            np.hstack([column.factors for column in columns]),
            np.sum([column.peaks for column in columns], axis=0),
        )

    def summary_of_sums(self, sums: GaussianSums) -> Joint:
        tally, centre, offset, spread = sums
        summaries = []
        for j, column in enumerate(self._columns.values()):
            own = GaussianSums(tally, centre[:, [j]], offset[:, [j]], spread[:, [j]])
            summaries.append(column.summary_of_sums(own))
        return Joint(summaries)


def as_gaussian(model: Model) -> Gaussian | None:
    """The model's Gaussian form, if it has one."""
    if isinstance(model, Gaussian):
        return model
    if not isinstance(model, Product):
        return None
    columns = {key: part for key, part in model.named_parts.items() if isinstance(part, Gaussian)}
    return GaussianColumns(columns) if len(columns) == len(model.named_parts) else None
