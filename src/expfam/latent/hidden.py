"""What a mixture and a hidden Markov model share: components, and their fit by EM."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.composite import Composite
from expfam.core.draws import each_column
from expfam.core.parameters import listed, short
from expfam.core.reading import Reader
from expfam.core.stats import Fault, Part
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.row_spec import RowSpec
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.continuous.normal import Normal
from expfam.families.derived.independent import Independent
from expfam.families.discrete.point_mass import PointMass
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.fitting.estimable import Estimable
from expfam.fitting.latent import Expected
from expfam.fitting.outcomes import NOTHING
from expfam.latent.emissions import Emissions, Weighed, alike
from expfam.results.fit import Fit
from expfam.summaries.totals import Totals

COVARIANCES = ("full", "diag", "tied", "spherical")
MAX_COMPONENTS = 10_000


def spread_names(part: Any) -> list[str] | None:
    """The parameters that `covariance` constrains; None if the family is not Gaussian."""
    if isinstance(part, Independent) and all(type(p) is Normal for p in part.named_parts.values()):
        return [f"{key}.sd" for key in part.named_parts]
    return ["sd"] if type(part) is Normal else ["cov"] if type(part) is MultivariateNormal else None


@dataclass(frozen=True, kw_only=True)
class HiddenRows(RowSpec):
    """Rows are read as the first component reads them."""

    first: RowSpec

    def read(self, data: Any) -> Data:
        return self.first.read(data)

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        return self.first.states_in(name, place)


class Hidden(Composite, Estimable):
    covariance: str
    _sets: list[list[int]]
    structure_names = ("covariance",)

    def _gather_components(self, given: Any, k: Any, covariance: str) -> list[Any]:
        if isinstance(given, Sequence) and k in (None, len(given)):
            parts = list(given)
        elif (
            isinstance(k, Integral)
            and 0 < int(k) <= MAX_COMPONENTS
            and isinstance(given, BaseFamily)
        ):
            parts = [given] * int(k)
        else:
            raise TypeError(
                f"Give a family and a count from 1 to {MAX_COMPONENTS}, or a list of families"
            )
        for part in parts or [None]:
            if (
                not isinstance(part, BaseFamily)
                or isinstance(part, Hidden)
                or hasattr(part, "infer")
            ):
                raise TypeError(f"A component must be a family such as Normal(), not {part!r}")
        first = next((part for part in parts if not isinstance(part, PointMass)), parts[0])
        for part in parts:
            if part.row_spec.ndim != first.row_spec.ndim or (
                part.row_spec.measure != first.row_spec.measure and not isinstance(part, PointMass)
            ):
                raise ValueError(f"{part!r} and {first!r} do not describe the same kind of rows")
        named = {
            part.column_names
            for part in parts
            if part.column_names and not (part.row_spec.target is not None)
        }
        if len(named) > 1:
            raise ValueError(
                f"The components need the same columns in the same order, not {listed(named)}"
            )
        if covariance not in COVARIANCES:
            raise ValueError(f"covariance must be one of {COVARIANCES}, not {covariance!r}")
        gaussian = len(alike(parts)) == 1 and spread_names(first) is not None
        fixed_form = getattr(first, "graph", None) is not None or (
            covariance == "spherical" and isinstance(first, Independent)
        )
        if covariance != "full" and (fixed_form or not gaussian):
            raise ValueError(
                f"covariance={covariance!r} needs every component to be a Normal, or every one a "
                'MultivariateNormal with no graph. Independent Normals can be "tied" too.'
            )
        atoms = sorted(
            {
                float(p.value)
                for p in parts
                if isinstance(p, PointMass) and p.value is not None and not np.ndim(p.value)
            }
        )
        measure = first.row_spec.measure
        if atoms and measure != "mass":
            measure = f"{measure} with mass at {listed(atoms)}"
        columns = dict.fromkeys(column for part in parts for column in part.column_names or ())
        cells = (
            2**17 * (1 + 3 * first.row_spec.ndim) if gaussian else max(2**17 // len(parts), 2**8)
        )
        self.covariance, self._sets, self.column_names = (
            covariance,
            alike(parts),
            tuple(columns) or None,
        )
        self._reading = {
            "measure": measure,
            "block_cells": cells,
            "ndim": first.row_spec.ndim,
            "has_labels": first.row_spec.has_labels,
        }
        return parts

    @cached_property
    def row_spec(self) -> RowSpec:
        first = self.named_parts[0].row_spec
        return HiddenRows(first=first, columns=self.column_names, **self._reading)

    @property
    def components(self) -> list[Any]:
        """The family of each hidden state."""
        return list(self.named_parts.values())

    def __repr__(self) -> str:
        parts = self.components
        same = all(part == parts[0] for part in parts)
        shown = [
            f"{parts[0]!r}, {len(parts)}"
            if same
            else repr(parts)
            if len(parts) <= 8
            else f"<{len(parts)} components>"
        ]
        for name in type(self).domains:
            if (value := getattr(self, name)) is not None:
                shown.append(f"{name}={short(value)}")
        shown += [f"covariance={self.covariance!r}"] * (self.covariance != "full")
        return f"{self.model_name}({', '.join(shown)})"

    def count_parameters(self, free: tuple[str, ...]) -> int:
        count, k, first = super().count_parameters(free), len(self.named_parts), self.named_parts[0]
        spreads = tuple(n for n in spread_names(first) or () if f"0.{n}" in free)
        each, d = first.count_parameters(spreads), first.row_spec.width or 1
        kept = {
            "full": k * each,
            "tied": each,
            "diag": k * min(d, each),
            "spherical": k * min(1, each),
        }
        return count - k * each + kept[self.covariance]

    def chart_basis(self, summary: Any, free: tuple[str, ...]) -> np.ndarray | None:
        """Coordinates that keep the covariances tied, diagonal or spherical."""
        if self.covariance == "full":
            return None
        labels: list[Any] = []
        values = self.parameter_values()
        for name in free:
            _key, own = self.owners.get(name, (None, name))
            size = int(self.domains[name].movable(values[name]).sum())
            if own not in (spread_names(self.named_parts[0]) or ()) or (
                own != "cov" and self.covariance != "tied"
            ):
                labels += [(name, i) for i in range(size)]
            elif self.covariance == "tied":
                labels += [(own, i) for i in range(size)]
            else:
                cells = zip(*np.tril_indices(len(values[name])), strict=True)
                labels += [
                    (name, i * (self.covariance == "diag")) if i == j else ("", 0) for i, j in cells
                ]
        columns = [label for label in dict.fromkeys(labels) if label[0]]
        return np.array([[label == column for column in columns] for label in labels], np.float64)

    # Rows

    def _emissions(self) -> Emissions:
        cached = vars(self).get("_cached")
        if cached is None or cached[0] is not self.named_parts:
            covs = [p.cov for p in self.components if getattr(p, "cov", None) is not None]
            diagonal = self.covariance in ("diag", "spherical")
            diagonal = diagonal and all(np.count_nonzero(cov) == cov.shape[-1] for cov in covs)
            cached = vars(self)["_cached"] = (
                self.named_parts,
                Emissions(self.components, self._sets, diagonal),
            )
        return cached[1]

    def __getstate__(self) -> Values:
        return {**super().__getstate__(), "_cached": None}

    def _drawn(self, states: np.ndarray, rng: np.random.Generator) -> Any:
        """A row from each of these components."""
        order, edges = kernels.group_order(states.astype(np.int32), len(self.named_parts))
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        counts = zip(self.components, np.diff(edges).tolist(), strict=True)
        draws = [part.draw(rng, (n,)) for part, n in counts]
        return each_column(lambda parts: np.concatenate(parts).take(places, axis=0), draws)

    # The E-step

    @abstractmethod
    def _weigh(self, block: Block) -> Part:
        """A block's `Weighed`, whose totals are the log-likelihood and then the state counts."""

    @abstractmethod
    def _counts_of(self, shares: np.ndarray, block: Block) -> np.ndarray:
        """Rough state counts, from each component's weight of each row."""

    @abstractmethod
    def _of_counts(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        """The counts behind each of the model's own parameters."""

    @abstractmethod
    def _reordered(self, order: np.ndarray) -> Self: ...

    def _part(
        self, block: Block, sets: list[Any], sums: np.ndarray, gaps: Any, impossible: Any
    ) -> Part:
        """`gaps` marks the missing cells and `impossible` the rows; either may be None."""
        tally, fault = np.zeros((3, 1)), None
        weights = np.ones(1) if block.weights is None else block.weights
        tally[0] = block.n_rows if block.weights is None else weights.sum(dtype=np.float64)
        if gaps is not None and gaps.any():
            gaps = gaps.reshape(block.n_rows, -1)
            tally[0] = block.sums(~self._empty_rows(gaps)[:, None])[0]
            tally[1] = gaps.sum(axis=1) @ block.counted(np.ones(block.n_rows, bool))
        if impossible is not None and (impossible := block.counted(impossible)).any():
            row, tally[2] = int(impossible.argmax()), impossible.sum()
            value = block.data.box((slice(row, row + 1),)).array().values.tolist()[0]
            fault = Fault(block.position(row), value, self._why_impossible(block, row))
        return Part(Weighed(sets, Totals(tally, sums[None])), None, fault)

    def _why_impossible(self, block: Block, row: int) -> str:
        if len(self._sets) == 1:
            outside = self.named_parts[0].first_fault(block.part(slice(row, row + 1)))
            if outside and not outside.incomplete:
                return str(outside.rule)
        return f"{self.model_name} needs rows that are possible"

    def _empty_rows(self, gaps: np.ndarray) -> Any:
        return (
            gaps.any(axis=1)
            if (self.named_parts[0].row_spec.target is not None)
            else gaps.all(axis=1)
        )

    def summarise_all(self, reader: Reader) -> Expected:
        self._emissions()
        with serial_blas:
            part = reader.reduce(self._weigh, quiet=True)
        if part is None or not part.summary.n[0] > 0:
            raise DataError(NOTHING)
        weighed: Any = part.summary.take(0)
        expected = Expected(
            self, weighed, weighed.tally, -np.inf if part.fault else weighed.totals.sums[0]
        )
        expected.fault = part.fault and part.fault.describe(int(weighed.n_bad))
        return expected

    def expected_log_likelihood(self, weighed: Weighed) -> float:
        counts = self._of_counts(weighed.totals.sums[1:])
        total = sum(special.xlogy(n, getattr(self, name)).sum() for name, n in counts.items())
        for own, summary in zip(self._sets, weighed.sets, strict=True):
            for place, j in enumerate(own):
                if summary.n[place] > 0:
                    part = self.named_parts[j]
                    total += part.log_likelihood(part.adopt(summary.take(place))[1])
        return float(total)

    def log_likelihood(self, summary: Any) -> Any:
        return summary.loglik_near(self)

    def estimate_covariance(self, summary: Any, free: tuple[str, ...]) -> Any:
        return summary.covariance

    def score_fixed(self, data: Any, **options: Any) -> Any:
        with np.errstate(all="ignore"):
            return Fit(self, self.summarise_all(self.open_rows(data, **options)), (), "fixed", 0)
