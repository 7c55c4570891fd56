"""What every mixture with a gate does for its users."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special

from expfam._types import Floats, Ints, Seed, Shape
from expfam.core.composite import Composite
from expfam.core.draws import Sample
from expfam.core.model import Model
from expfam.data.columns import Data
from expfam.data.pointwise import map_rows
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.discrete.categorical import Categorical
from expfam.fitting.estimable import Estimable
from expfam.regression.regression import Regression
from expfam.summaries.base import Tallied

GATE = "weights"  # its key among the parts, which its parameters' names begin with
COMPONENT = ("component",)  # the gate's target, which no column is likely to be called

Combine = Callable[..., Model]  # the constructor of a mixture


def gate_for(weights_on: Any, n_components: int, weights: Any) -> Regression:
    """From the user's columns, or from a regression of the components' numbers on them."""
    states = tuple(range(n_components))
    if n_components < 2:
        raise ValueError("weights_on= needs two components or more. With one, leave it out.")
    if isinstance(weights_on, Regression):
        if weights_on.specification.states != states:
            raise ValueError(f"A Regression as weights_on= must be of Categorical(states={states})")
        return weights_on
    if weights is None:
        return Regression(
            Categorical(states=states), COMPONENT, () if weights_on is None else weights_on
        )
    if weights_on is not None:
        raise ValueError("Give weights= or weights_on=, not both")
    given = Categorical(states=states, probs=weights).probs
    if not given.all():
        raise ValueError("Beside a regression, each weight must be above 0")
    return Regression(
        Categorical(states=states), COMPONENT, (), intercept=np.log(given[..., 1:] / given[..., :1])
    )


class Gated(Composite[BaseFamily, Tallied], Estimable[Tallied], model_name="Mixture"):
    """A `Mixture` whose weights follow columns. The first component is the reference."""

    def __init__(
        self, gate: Regression, components: Sequence[BaseFamily], combine: Combine
    ) -> None:
        self.combine = combine
        super().__init__({GATE: gate, **dict(enumerate(components))})

    @property
    def gate(self) -> Regression:
        """The regression of the components' numbers, whose `predict` gives each row's weights."""
        gate = self.named_parts[GATE]
        assert isinstance(gate, Regression)
        return gate

    @property
    def components(self) -> list[BaseFamily]:
        """The family of each hidden state."""
        return [part for key, part in self.named_parts.items() if key != GATE]

    def structure(self) -> dict[str, object]:
        return {"components": self.components, "weights_on": self.gate, **self.fixed_settings()}

    def __repr__(self) -> str:
        gate = self.gate
        is_bare = not (gate.set_values() or gate.specification.levels)
        shown = {"weights_on": list(gate.on) if is_bare else gate, **self.fixed_settings()}
        settings = (f"{name}={value!r}" for name, value in shown.items() if value != "full")
        return f"{self.model_name}({self.components}, {', '.join(settings)})"

    def entry_labels(self, name: str, value: Floats) -> list[str]:
        key, own = self.owners[name]
        return [f"{key}.{label}" for label in self.named_parts[key].entry_labels(own, value)]

    # Rows

    @abstractmethod
    def joint_scores(self, data: Data) -> Floats:
        """log p(row, component), along a last axis. It is NaN where a row lacks a weight."""

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        raise TypeError("This mixture draws only given the columns: use sample(data)")

    def predict_proba(self, data: Any, *, by: Any = None, workers: int | None = None) -> Any:
        """Each component's probability, given the columns and the row's own values.

        For those given the columns alone, use `given(data).weights`.

        Parameters
        ----------
        data, by, workers
            As in `logpdf`.

        Examples
        --------
        >>> rows = {"z": [0, 0, 0, 1, 1, 1], "y": [0, 0, 2.0, 0, 3.0, 1.0]}
        >>> parts = [ef.PointMass(value=0), ef.Regression(ef.Exponential(), "y", [])]
        >>> ef.Mixture(parts, weights_on="z").fit(rows).model.predict_proba(rows)[:, 0]
        array([1., 1., 0., 1., 0., 0.])
        """
        self.require_set("predict_proba")
        return map_rows(_posterior, self, data, by, None, workers)

    def predict(self, data: Any, *, by: Any = None, workers: int | None = None) -> Any:
        """The likeliest component of each row, and -1 for one that is impossible or incomplete.

        For the mean of a target, use `given(data).mean`.

        Parameters
        ----------
        data, by, workers
            As in `logpdf`.

        Examples
        --------
        >>> rows = {"z": [0, 0, 0, 1, 1, 1], "y": [0, 0, 2.0, 0, 3.0, 1.0]}
        >>> parts = [ef.PointMass(value=0), ef.Regression(ef.Exponential(), "y", [])]
        >>> ef.Mixture(parts, weights_on="z").fit(rows).model.predict(rows)
        array([0, 0, 1, 0, 1, 1])
        """
        self.require_set("predict")
        return map_rows(_likeliest, self, data, by, None, workers)

    def given(self, data: Any, *, by: Any = None) -> Any:
        """The mixture in each row, as one model with array parameters.

        Parameters
        ----------
        data, by
            As in `logpdf`. The data need only have the columns that the parameters follow.

        Examples
        --------
        >>> rows = {"z": [0, 0, 0, 1, 1, 1], "y": [0, 0, 2.0, 0, 3.0, 1.0]}
        >>> parts = [ef.PointMass(value=0), ef.Regression(ef.Exponential(), "y", [])]
        >>> ef.Mixture(parts, weights_on="z").fit(rows).model.given({"z": [0, 1]}).mean.round(3)
        array([0.667, 1.333])
        """
        self.require_set("given")
        weights = self.gate.given(data, by=by)
        parts = [
            each.given(data, by=by) if isinstance(each, Regression) else _for_each_row(each)
            for each in self.components
        ]
        labelled = [each.labelled_as(None, weights.declared_axes) for each in parts]
        return self.combine(labelled, weights=weights.probs)

    def sample(
        self, data: Any, *, by: Any = None, rng: Seed = None, workers: int | None = None
    ) -> Any:
        """A draw for each row of the data.

        Parameters
        ----------
        data, by
            As in `given`.
        rng : int or numpy.random.Generator, optional
            The seed.
        workers : int, optional
            Threads. The draws do not depend on it.

        Examples
        --------
        >>> rows = {"z": [0, 0, 0, 1, 1, 1], "y": [0, 0, 2.0, 0, 3.0, 1.0]}
        >>> parts = [ef.PointMass(value=0), ef.Regression(ef.Exponential(), "y", [])]
        >>> ef.Mixture(parts, weights_on="z").fit(rows).model.sample(rows, rng=0).shape
        (6,)
        """
        if isinstance(data, Integral):
            raise DataError(
                f"This mixture draws one row for each row of the columns {list(self.covariates)}, "
                "so pass a frame or a dict of those, and not a count"
            )
        draws = self.given(data, by=by).sample(1, rng=rng, workers=workers)
        return (
            {name: own[0] for name, own in draws.items()} if isinstance(draws, dict) else draws[0]
        )

    @property
    def covariates(self) -> tuple[Hashable, ...]:
        """The columns that the weights follow."""
        spec = self.gate.row_spec
        return tuple(name for name in spec.columns or () if name != spec.target)


def _for_each_row(component: BaseFamily) -> BaseFamily:
    """One that follows no column. After `by=`, that is a point mass, whose groups all agree."""
    return component.members_at(0) if component.batch_shape else component


def _posterior(model: Gated, rows: Data) -> Floats:
    probabilities: Floats = special.softmax(model.joint_scores(rows), axis=-1)
    return probabilities


def _likeliest(model: Gated, rows: Data) -> Ints:
    scores = model.joint_scores(rows)
    return np.where(scores.max(axis=-1) > -np.inf, scores.argmax(axis=-1), -1)
