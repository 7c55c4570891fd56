"""What a family may offer as a component of a mixture or an HMM. None of it is required.

EM asks for these capabilities, and never for a family. Where a method works on a stack, the model
is a batch with one member for each component.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Generic, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from expfam._types import Array, Bools, Floats, Values
from expfam.core.composite import Composite, P
from expfam.core.model import Model
from expfam.core.protocols import M
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.summaries.base import Summary
from expfam.summaries.joint import Joint

COVARIANCES = ("full", "diag", "tied", "spherical")
FLOOR = 1e-9  # of a deviation against the data's, and of a variance given the other columns
LOW, FLAT = 1, 2  # a column's own spread is at its floor; or its spread given the others is

Entries: TypeAlias = list[float] | Floats  # a list is quicker for the few of one column
Flags: TypeAlias = NDArray[np.int8]


class Atom(ABC):
    """All the mass lies on one value. Beside densities, a row that equals it is the atom's."""

    @property
    @abstractmethod
    def atom_location(self) -> Floats | None:
        """That value; None while it is free."""


class Circular(ABC):
    """A family of angles, in radians."""

    @abstractmethod
    def resultant(self) -> NDArray[np.complex128]:
        """E exp(i x)."""

    @abstractmethod
    def mean_square_from(self, angle: Floats) -> Floats:
        """That of the turn from an angle to x, taken the shorter way round."""


class FillsGaps(ABC, Generic[M]):
    """A family whose statistics need whole rows, and which can fill a row's gaps in the E-step."""

    @abstractmethod
    def expected_summary(self, block: Block) -> M:
        """The statistics that the rows are expected to have under this model, given their cells."""


class Product(Composite[P, Joint]):
    """Each part is the family of one column, in order. The summary holds each part's own."""

    @cached_property
    def _keys(self) -> list[Hashable]:
        return list(self.named_parts)

    def key_at(self, column: int) -> Hashable:
        """The name of the part for the column at this place."""
        return self._keys[column]

    def part_at(self, column: int) -> P:
        """The family of the column at this place."""
        return self.named_parts[self.key_at(column)]


class Floored(NamedTuple):
    """The estimates of a stack, within the constraints on its spreads."""

    values: Values
    at_floor: Flags  # shape (components, columns): 0, or else LOW or FLAT


class HasFloor(ABC):
    """A family whose likelihood can be maximised with the spreads tied, or kept above a floor."""

    @abstractmethod
    def floored(self, values: Values, counts: Floats, covariance: str, floors: Floats) -> Floored:
        """Constrain a stack's estimates.

        `counts` has the weight of each component's rows, and `floors` the least standard deviation
        in each column.
        """

    @abstractmethod
    def floored_name(self, column: int, flag: int) -> str:
        """What a note calls the spread that this flag is of."""


class TakesPseudocount(ABC, Generic[M]):
    """A family whose estimate can be 0, and so rule out a value that the data happened to lack."""

    @abstractmethod
    def smoothed(self, summary: M, pseudocount: float) -> Values:
        """The estimates, with the pseudocount added to each count."""

    @abstractmethod
    def log_prior(self) -> float:
        """What those estimates maximise beside the likelihood, for a pseudocount of 1."""


class Flat(ABC):
    """A family for which all of EM is compiled, on a flat vector of its entries."""

    def is_flat(self) -> bool:
        """Whether this member's structure allows that."""
        return True

    @abstractmethod
    def flat_entries(self, width: int, is_diagonal: bool) -> Entries:
        """Those of a model of this many columns, with NaN for any that is free."""

    @abstractmethod
    def with_flat_entries(self, entries: Entries, width: int) -> Self:
        """The model whose free parameters are as these entries have them."""


class FlatGaussian(Flat):
    """The entries are the means, and then the lower Cholesky factor of the covariance: by rows,
    or only its diagonal.
    """


class FlatCounts(Flat):
    """A Poisson, whose one entry is its rate."""


class FlatLabels(Flat):
    """The entries are the probability of each of its labels."""

    @abstractmethod
    def label_places(self, data: Data) -> tuple[Array, Bools, Bools]:
        """The place of each value's label, which values are among them, and which are missing."""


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


def leaves_of(model: Model) -> list[Model]:
    """The family of each column of a product; or else the model itself."""
    return list(model.named_parts.values()) if isinstance(model, Product) else [model]


def or_nan(value: Floats | None) -> float:
    """One number among the entries of a `Flat` family."""
    return np.nan if value is None else float(value)
