"""Zero-inflated and hurdle models: point masses beside a regression, fitted by Newton's method."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from expfam._types import Floats, Seed
from expfam.core.components import Atom
from expfam.data.columns import Data
from expfam.data.pointwise import map_rows
from expfam.data.row_spec import measure_with_atoms
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.latent.components import atom_locations
from expfam.latent.gated.base import GATE, Combine, Gated
from expfam.regression.design.layout import Layout
from expfam.regression.design.rows import Reading, RegressionRows
from expfam.regression.design.terms import Levels
from expfam.regression.per_row import quantile_residuals, tails_at
from expfam.regression.predicted import Predicted
from expfam.regression.regression import Regression
from expfam.regression.responses.inflated import Inflated


def is_inflated_regression(components: object) -> bool:
    """Whether the user's components have both a point mass and a regression."""
    return isinstance(components, Sequence) and all(
        any(isinstance(each, kind) for each in components) for kind in (Atom, Regression)
    )


class InflatedRegression(Gated, Predicted, model_name="Mixture"):
    """The regression and the gate are predictors of one likelihood."""

    def __init__(
        self, gate: Regression, components: Sequence[BaseFamily], combine: Combine
    ) -> None:
        others = [(j, each) for j, each in enumerate(components) if not isinstance(each, Atom)]
        (self._key, regression), *more = others
        if (
            more
            or not isinstance(regression, Regression)
            or regression.row_spec.of_target.has_labels
        ):
            raise TypeError(
                "Beside point masses, a mixture can have only one regression, of numbers"
            )
        if len(set(atom_locations(components))) != len(components) - 1:
            raise ValueError("Each point mass beside a regression needs a value of its own")
        ours, theirs = regression.specification.levels, gate.specification.levels
        if unlike := [name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]]:
            raise ValueError(
                f"The regression and the weights need the same levels of {unlike[0]!r}"
            )
        if regression.row_spec.target in (gate.row_spec.columns or ()):
            raise ValueError(
                f"The weights cannot follow the target, {regression.row_spec.target!r}"
            )
        parts = list(components)
        parts[self._key] = _with_levels(regression, theirs)
        columns = dict.fromkeys((*(regression.column_names or ()), *(gate.column_names or ())))
        self.column_names = tuple(name for name in columns if name != gate.row_spec.target)
        super().__init__(_with_levels(gate, ours), parts, combine)

    @property
    def regression(self) -> Regression:
        """The component that is no point mass."""
        regression = self.named_parts[self._key]
        assert isinstance(regression, Regression)
        return regression

    @cached_property
    def row_spec(self) -> RegressionRows:
        own, gate = self.regression.row_spec, self.gate.row_spec
        atoms, measure = tuple(sorted(atom_locations(self.components))), own.measure
        if own.of_target.measure != "mass":
            with_atoms = measure_with_atoms(sorted({*atoms, *own.of_target.atoms}))
            measure = with_atoms + measure.removeprefix(own.of_target.measure)
        return replace(
            own,
            columns=self.column_names,
            inputs=tuple(dict.fromkeys(own.inputs + gate.inputs)),
            levels={**gate.levels, **own.levels},
            atoms=atoms,
            measure=measure,
        )

    @cached_property
    def layout(self) -> Layout:
        parts = (self._key, self.regression), (GATE, self.gate)
        return Layout(
            [each.prefixed(key) for key, part in parts for each in part.layout.predictors]
        )

    def response_for(self, is_partly_known: bool) -> Inflated:
        places = [j for j in range(len(self.components)) if j != self._key]
        atoms = dict(zip(places, atom_locations(self.components), strict=True))
        return Inflated(self.regression.specification.family_response(False), atoms)

    def with_levels(self, levels: Levels) -> Self:
        parts = self.named_parts.values()
        return self.with_parts(
            [_with_levels(p, levels) if isinstance(p, Regression) else p for p in parts]
        )

    def statistic_name(self) -> str:
        parts = self.named_parts.values()
        names = (
            each.statistic_name() if isinstance(each, Regression) else "PointMass" for each in parts
        )
        return f"Mixture({', '.join(names)})"

    def predict_rows(self, data: Data) -> Floats:
        weights, atoms = self.gate.predict_rows(data), self.response_for(False).atoms
        of_regression = weights[..., self._key] * self.regression.predict_rows(data)
        return of_regression + weights[..., list(atoms)] @ list(atoms.values())

    def residuals(
        self, data: Any, kind: str = "quantile", *, rng: Seed = None, workers: int | None = None
    ) -> Any:
        """How far each row's target is from what the model expects; NaN where a column is missing.

        Parameters
        ----------
        data, workers
            As in `logpdf`.
        kind : {"quantile", "pearson", "response"}
            As for a `Regression`.
        rng : int or numpy.random.Generator, optional
            The seed of the quantile residuals.

        Examples
        --------
        >>> rows = {"y": [0, 0, 2.0, 6.0]}
        >>> model = ef.Mixture([ef.PointMass(value=0), ef.Regression(ef.Exponential(), "y", [])])
        >>> model.fit(rows).model.residuals(rows, "response").round(6)
        array([-2., -2.,  0.,  4.])
        """
        if kind not in (kinds := ["pearson", "response", "quantile"]):
            raise ValueError(f"The residuals of this model are {kinds}, not {kind!r}")
        self.require_set("residuals")
        if self.batch_shape:
            raise ValueError("residuals needs one model, not a batch. Pick a group by fit[key].")
        found = map_rows(partial(_residuals, kind), self, data, None, None, workers)
        if kind != "quantile":
            return found
        return quantile_residuals(np.asarray(found), np.random.default_rng(rng))

    def joint_scores(self, data: Data) -> Floats:
        reading = Reading(self.row_spec, data)
        if (target := self.row_spec.target) not in reading.frame.names:
            raise DataError(
                f"A row's component depends on its target, but the data have no column {target!r}. "
                "For the target's mean, use given(data).mean."
            )
        eta, targets = self.predictors_of(reading), reading.targets()
        reading.require_levels()
        rows = np.broadcast_to(np.arange(reading.n_rows), eta.shape[1:]).ravel()
        scores = self.response_for(False).joint_scores(
            targets.take(rows), eta.reshape(len(eta), -1)
        )
        if (missing := reading.missing()) is not None:
            scores[:, missing[rows]] = np.nan
        return scores.T.reshape(*eta.shape[1:], len(scores))


def _residuals(kind: str, model: InflatedRegression, data: Data) -> Floats:
    """For "quantile", the tails at each row, along a last axis."""
    y = Reading(model.row_spec, data).targets().low.astype(np.float64)
    residuals = y - model.predict_rows(data)
    rows = np.flatnonzero(~np.isnan(residuals))
    if kind == "pearson" and len(rows):
        residuals[rows] /= np.sqrt(model.given(data.take(rows)).var)
    if kind != "quantile":
        return residuals
    tails = np.full((len(y), 4), np.nan)
    if len(rows):
        tails[rows] = tails_at(model.given(data.take(rows)), y[rows], None, None)
    return tails


def _with_levels(part: Regression, levels: Levels) -> Regression:
    """Coefficients that are given have settled what their columns are."""
    is_settled = any(name.endswith("coef") for name in part.set_values())
    return part if is_settled or not levels else part.with_levels(levels)
