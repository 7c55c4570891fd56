"""Independent columns, each with a family of its own."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from expfam._types import Floats, Shape
from expfam.core.draws import Sample
from expfam.data.columns import Data
from expfam.families.base import BaseFamily
from expfam.families.derived.independent_fitting import FittedByColumn
from expfam.families.derived.independent_natural import NaturalByColumn
from expfam.families.derived.independent_rows import total
from expfam.families.matrices import vector
from expfam.families.univariate import Univariate


class Independent(FittedByColumn, NaturalByColumn):
    """The product of univariate families, one for each column of a table.

    Use it to fit columns of different kinds at once, or as the component of a `Mixture` or the
    emission of an `HMM`. The density of a row is the product of those of its columns. Each column
    uses the rows in which it is present.

    Parameters are named "column.parameter", and those that a part was given are held fixed. The
    natural parameters are those of the parts in turn, where all are exponential families.

    Parameters
    ----------
    parts : list or dict of univariate families
        A list by position, or a dict by column name. A `Family` of your own can be among them.

    Examples
    --------
    >>> people = {"age": [31, 45, None, 26], "city": ["Oslo", "Lima", "Oslo", "Oslo"]}
    >>> fit = ef.Independent({"age": ef.Normal(), "city": ef.Categorical()}).fit(people)
    >>> fit.params["age.mean"]
    34.0
    >>> fit.model.parts["city"]
    Categorical(states=('Lima', 'Oslo'), probs=[0.25, 0.75])
    >>> fit.model.logpdf({"age": [30], "city": ["Lima"]}).round(2)
    array([-4.51])
    """

    def __init__(self, parts: Sequence[BaseFamily] | Mapping[Any, BaseFamily]) -> None:
        if not isinstance(parts, Iterable):
            raise TypeError(
                f"Independent needs a family for each column, in a list or a dict, not {parts!r}"
            )
        named: dict[Hashable, BaseFamily] = dict(
            parts.items() if isinstance(parts, Mapping) else enumerate(parts)
        )
        if not named or len(set(map(str, named))) < len(named):
            raise ValueError("Independent needs one or more columns, with distinct names")
        for column, part in named.items():
            if not _is_univariate_family(part):
                raise TypeError(
                    f"Column {column!r} needs a univariate family such as Normal(), not {part!r}"
                )
        self._by_name = isinstance(parts, Mapping)
        self.column_names = tuple(named) if self._by_name else None
        super().__init__(named)

    @property
    def parts(self) -> list[BaseFamily] | dict[Hashable, BaseFamily]:
        """The family of each column, as the list or dict that was given.

        Examples
        --------
        >>> ef.Independent({"calls": ef.Poisson(rate=2)}).parts
        {'calls': Poisson(rate=2.0)}
        """
        return dict(self.named_parts) if self._by_name else list(self.named_parts.values())

    def structure(self) -> dict[str, object]:
        return {"parts": self.parts}

    def __repr__(self) -> str:
        return f"Independent({self.parts!r})"

    def to_scipy(self) -> Any:
        """The frozen scipy.stats distribution of each column.

        Returns
        -------
        list or dict
            Like `parts`.

        Examples
        --------
        >>> model = ef.Independent({"calls": ef.Poisson(rate=2)})
        >>> float(model.to_scipy()["calls"].mean())
        2.0
        """
        frozen = {column: part.to_scipy() for column, part in self.named_parts.items()}
        return frozen if self._by_name else list(frozen.values())

    def logpdf_rows(self, data: Data) -> Floats:
        return total(part.logpdf_rows(rows) for _, part, rows in self._beside(self._split(data)))

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        if self._by_name:
            return {column: part.draw(rng, size) for column, part in self.named_parts.items()}
        columns = [np.asarray(part.draw(rng, size)) for part in self.named_parts.values()]
        has_labels = any(values.dtype == object for values in columns)
        return np.stack(columns, axis=-1, dtype=object if has_labels else None)

    def _mean(self) -> Floats | None:
        return _stacked([part.mean for part in self.named_parts.values()])

    def _var(self) -> Floats | None:
        return _stacked([part.var for part in self.named_parts.values()])


def _is_univariate_family(part: object) -> bool:
    return isinstance(part, BaseFamily) and isinstance(part, Univariate) and not part.row_spec.ndim


def _stacked(by_column: list[Floats | float | None]) -> Floats | None:
    """A moment of each column along a last axis; None if any column has none."""
    moments = [moment for moment in by_column if moment is not None]
    return vector(*moments) if len(moments) == len(by_column) else None
