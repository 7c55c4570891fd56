"""The components that a user gives to a mixture or an HMM, and the rows that they describe."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from expfam.core.components import Atom, as_gaussian
from expfam.core.model import Model
from expfam.core.parameters import listed
from expfam.data.columns import Data
from expfam.data.row_spec import NUMPY_CELLS, RowSpec, measure_with_atoms
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.univariate import Univariate
from expfam.latent.covariances import check_covariance
from expfam.latent.emissions import HasComponents
from expfam.latent.flat.layout import is_flat

MAX_COMPONENTS = 10_000
MOST_NAMED = 6  # columns in an error


def checked_components(given: object, k: object, covariance: str) -> list[BaseFamily]:
    """From a family and a count, or from a list of families."""
    components = listed_components(given, k)
    _require_same_rows(components)
    check_covariance(covariance, components)
    return components


def listed_components(given: object, k: object) -> list[BaseFamily]:
    """The same, with each checked only by itself."""
    if isinstance(given, Sequence) and not isinstance(given, str | bytes):
        if not given:
            raise TypeError("The list of components is empty. Give one family or more.")
        if not (k is None or (isinstance(k, Integral) and k == len(given))):
            raise TypeError(f"The list has {len(given)} components, but k={k!r}. Leave k out.")
        return [_checked_component(each) for each in given]
    family = _checked_component(given)
    if not (isinstance(k, Integral) and 0 < int(k) <= MAX_COMPONENTS):
        raise TypeError(
            f"With one family, k must be a whole number of components from 1 to {MAX_COMPONENTS}, "
            f"not {k!r}. Give that, or a list of families."
        )
    return [family] * int(k)


def _checked_component(given: Any) -> BaseFamily:
    is_family_or_mixture = isinstance(given, BaseFamily | HasComponents)
    if is_family_or_mixture and not given.row_spec.in_sequences:
        component: BaseFamily = given
        return component
    if isinstance(given, type) and issubclass(given, BaseFamily):
        shown = f"the class itself. Call it: {given.__name__}()"
    else:
        shown = f"this {given.model_name}" if isinstance(given, Model) else repr(given)
    raise TypeError(f"A component must be a family such as Normal(), or a Mixture, not {shown}")


def _typical(components: Sequence[BaseFamily]) -> BaseFamily:
    """The component that says what the rows are. An atom goes with any measure."""
    return next((each for each in components if not isinstance(each, Atom)), components[0])


def _kind_of_rows(component: BaseFamily) -> str:
    spec = component.row_spec
    return f"a {spec.measure} for {'vectors' if spec.ndim else 'single values'}"


def _require_same_rows(components: Sequence[BaseFamily]) -> None:
    typical = _typical(components)
    for each in components:
        same_measure = isinstance(each, Atom) or each.row_spec.measure == typical.row_spec.measure
        if each.row_spec.ndim != typical.row_spec.ndim or not same_measure:
            raise ValueError(
                f"{each!r} and {typical!r} do not describe the same kind of rows: one has "
                f"{_kind_of_rows(each)}, and the other {_kind_of_rows(typical)}. Use components "
                "of one kind. Only a PointMass goes with any single values."
            )
    # Models of a target may each have inputs of their own.
    columns = {
        each.column_names
        for each in components
        if each.column_names and each.row_spec.target is None
    }
    if len(columns) > 1:
        raise ValueError(
            "The components need the same columns in the same order, not "
            f"{listed(sorted(map(str, columns)))}"
        )


def atom_locations(components: Sequence[BaseFamily]) -> list[float]:
    """Where the atoms lie, leaving out any that is free or that varies over a batch."""
    locations = [each.atom_location for each in components if isinstance(each, Atom)]
    known = [each for each in locations if each is not None]
    return [float(each.flat[0]) for each in known if not each.ndim or not np.ptp(each)]


@dataclass(frozen=True, kw_only=True)
class HiddenRows(RowSpec):
    """The rows of a model with hidden states. They are read as its first component reads them."""

    first: RowSpec
    # Where a row must be one value: the model's name and a component, for the error if it is not.
    named_in_refusal: tuple[str, str] | None = None

    @classmethod
    def of(
        cls, components: Sequence[BaseFamily], is_one_stack: bool, in_sequences: bool
    ) -> HiddenRows:
        """The rows that these components describe together."""
        typical = _typical(components)
        spec, measure = typical.row_spec, typical.row_spec.measure
        atoms = () if measure == "mass" else sorted({*atom_locations(components), *spec.atoms})
        if atoms:
            measure = measure_with_atoms(atoms)
        if is_one_stack and as_gaussian(typical) is not None:
            block_cells = 4 * NUMPY_CELLS if spec.ndim else NUMPY_CELLS
        elif is_one_stack and is_flat(typical):
            cells_of_scores = NUMPY_CELLS * (spec.width or 1) // len(components)
            block_cells = max(min(cells_of_scores, 4 * NUMPY_CELLS), 2**8)
        else:
            # NumPy holds a copy of the block for each component.
            block_cells = max(NUMPY_CELLS // len(components), 2**8)
        columns = dict.fromkeys(name for each in components for name in each.column_names or ())
        return cls(
            first=components[0].row_spec,
            ndim=spec.ndim,
            columns=tuple(columns) or None,
            has_labels=spec.has_labels,
            measure=measure,
            atoms=tuple(atoms),
            period=spec.period if len({each.row_spec.period for each in components}) == 1 else None,
            in_sequences=in_sequences,
            block_cells=block_cells,
        )

    def read(self, data: Any) -> Data:
        return self.first.read(data)

    def as_batch_of_rows(self, data: Data) -> Data:
        if self.named_in_refusal is None or len(data.shape) < 2 or data.shape[1:] == (1,):
            return data
        model, component = self.named_in_refusal
        refusal = f"This {model} takes one value a row, but the data have shape {data.shape}."
        if len(data.shape) > 2 or not data.shape[1]:
            raise DataError(f"{refusal} Lay the values end to end.")
        if data.names and len(data.names) <= MOST_NAMED:
            columns = ", ".join(f"{name!r}: {component}" for name in data.names)
            together = f"Independent({{{columns}}})"
        else:
            together = f"Independent([{component}] * {data.shape[1]})"
        alone = f"data[{data.names[0]!r}]" if data.names else "data[:, 0]"
        raise DataError(
            f"{refusal} To model the columns together, make each component {together}, or "
            f"MultivariateNormal() if they are correlated. For one column, pass {alone}."
        )

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        return self.first.states_in(name, place)


def on_a_line(components: Sequence[Model], refusal: str) -> list[Univariate]:
    """The components, if their values have one order. Otherwise a TypeError with this message."""
    ordered: list[Univariate] = [
        each for each in components if isinstance(each, Univariate) and not each.row_spec.period
    ]
    if len(ordered) < len(components):
        raise TypeError(refusal)
    return ordered
