"""Where each coefficient lies: among the model's parameters, and in the kernels' order.

In the model's order each predictor has its intercept and then its other coefficients, one
predictor after another. A parameter that follows no column is a predictor with only an intercept.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expfam._types import Array, Bools, Floats, Ints, Shape, Values
from expfam.core.domains import Domain
from expfam.regression.design.terms import Coding, Design
from expfam.regression.links import AT_LIMIT, Link, is_at_limit

FEWEST_WIDE = 16  # levels of a term that pay for being eliminated
MOST_SPREAD = 256  # coefficients that may be spread out into dense columns


@dataclass(frozen=True)
class Predictor:
    """link(a parameter of the family) = intercept + coef·columns."""

    link: Link
    domain: Domain
    design: Design
    intercept: str  # the name of the model's parameter
    coef: str | None
    is_constant: bool = False  # whether `intercept` names the family's parameter itself
    is_one_of_many: bool = False  # whether it has one row of parameters that others share

    def prefixed(self, key: Hashable) -> Predictor:
        """As it is named in a whole that has it under this key."""
        coef = self.coef and f"{key}.{self.coef}"
        return replace(self, intercept=f"{key}.{self.intercept}", coef=coef)

    @property
    def limits(self) -> tuple[float, ...]:
        """The ends of its range, as signs, at which a constant may come to rest."""
        if not self.is_constant:
            return ()
        with np.errstate(all="ignore"):
            return tuple(np.sign(self.link.forward(np.array(self.domain.closed_ends()))))


class Layout:
    """Some predictors."""

    def __init__(self, predictors: Sequence[Predictor]) -> None:
        self.predictors = tuple(predictors)
        widths = [1 + predictor.design.width for predictor in predictors]
        self.size = sum(widths)
        self.intercepts: Ints = np.cumsum([0, *widths[:-1]])
        self.constants = {each.intercept: each for each in predictors if each.is_constant}
        self._widths = widths

    @cached_property
    def owners(self) -> Ints:
        """The predictor of each coefficient."""
        return np.repeat(np.arange(len(self.predictors)), self._widths)

    @cached_property
    def have_units(self) -> Bools:
        """Which predictors do."""
        return np.array([predictor.link.has_units for predictor in self.predictors])

    @cached_property
    def are_leading(self) -> Bools:
        """Which coefficients are those of the linked parameter; for labels, of any state."""
        first = self.predictors[0].intercept
        return np.array([each.intercept == first for each in self.predictors])[self.owners]

    @cached_property
    def are_indicators(self) -> Bools:
        """Which have columns that hold only 0 and 1, as those of the intercepts do."""
        flags = []
        for predictor in self.predictors:
            flags.append(np.ones(1, bool))
            flags += [np.full(each.width, not each.numbers) for each in predictor.design.codings]
        return np.concatenate(flags)

    @cached_property
    def are_logarithmic(self) -> Bools:
        """Which are themselves logarithms or logits, so that a step of a few is a long one."""
        return self.are_indicators & ~self.have_units[self.owners]

    @cached_property
    def places(self) -> dict[str, Ints]:
        """Of each parameter's entries, in its shape."""
        each: dict[str, list[Ints]] = {}
        shared = set()
        for predictor, first in zip(self.predictors, self.intercepts, strict=True):
            each.setdefault(predictor.intercept, []).append(np.asarray(first))
            if predictor.coef is not None:
                slopes = np.arange(first + 1, first + 1 + predictor.design.width)
                each.setdefault(predictor.coef, []).append(slopes)
            if predictor.is_one_of_many:
                shared |= {predictor.intercept, predictor.coef}
        return {name: np.array(own) if name in shared else own[0] for name, own in each.items()}

    def entries(self, names: Sequence[str]) -> Ints:
        """The places of all the entries of these parameters, in turn."""
        return np.concatenate([np.zeros(0, np.intp), *(self.places[n].ravel() for n in names)])

    def mask_of(self, names: Collection[str]) -> Bools:
        """Which coefficients belong to these parameters."""
        mask = np.zeros(self.size, bool)
        for name in names:
            mask[self.places[name]] = True
        return mask

    def label_of(self, place: int) -> Hashable:
        """A coefficient's column; or for an intercept, the name of its parameter."""
        owner = int(self.owners[place])
        predictor, within = self.predictors[owner], place - self.intercepts[owner]
        return predictor.design.labels[int(within) - 1] if within else predictor.intercept

    @np.errstate(all="ignore")
    def coefficients(self, values: Values, batch: Shape) -> Floats:
        """Along a last axis, with NaN for the parameters that are not given."""
        coefficients = np.full((*batch, self.size), np.nan)
        for name in values.keys() & self.places.keys():
            value = values[name]
            if (constant := self.constants.get(name)) is not None:
                value = constant.link.forward(np.asarray(value))
                value = np.where(np.isinf(value), np.sign(value) * AT_LIMIT, value)
            coefficients[..., self.places[name]] = value
        return coefficients

    @np.errstate(all="ignore")
    def values(self, coefficients: Floats, names: Sequence[str]) -> Values:
        """These parameters."""
        values = {name: coefficients[..., self.places[name]] for name in names}
        for name in self.constants.keys() & names:
            values[name] = constant_value(self.constants[name], values[name])
        return values

    def slopes(self, coefficients: Floats) -> Floats:
        """Of the parameters' entries, each in its own coefficient."""
        slopes = np.ones(coefficients.shape)
        for name, constant in self.constants.items():
            place = self.places[name]
            slopes[..., place] = constant.link.slope(coefficients[..., place])
        return slopes

    def at_limits(self, coefficients: Floats) -> Bools:
        """Which are those of a constant that is at a limit."""
        at_limits = np.zeros(coefficients.shape, bool)
        for name, constant in self.constants.items():
            if constant.limits:
                place = self.places[name]
                at_limits[..., place] = is_at_limit(coefficients[..., place])
        return at_limits

    @cached_property
    def arrangement(self) -> Arrangement:
        """The usual one."""
        return Arrangement(self, is_spread=False)


def constant_value(constant: Predictor, eta: Floats) -> Floats:
    """The parameter, which may be at a limit."""
    for sign in constant.limits:
        eta = np.where(is_at_limit(eta) == sign, sign * np.inf, eta)
    return constant.link.inverse(eta)


class Dense(NamedTuple):
    """A column that the kernels take as numbers."""

    coding: Coding | None  # None for an intercept
    code: int  # the indicator, where the coding has factors


class Coded(NamedTuple):
    """A term that they take as integer codes."""

    coding: Coding
    first: int  # its first coefficient, in their order
    predictor: int


class Arrangement:
    """The kernels' order: the dense columns, and then the coded terms, with the widest last.

    With `is_spread`, all but wide terms are dense. That is slow, but lets a basis mix them.
    """

    def __init__(self, layout: Layout, is_spread: bool) -> None:
        self.dense: list[Dense] = []
        starts, order, coded = [], [], []
        for k, predictor in enumerate(layout.predictors):
            place = int(layout.intercepts[k])
            starts.append(len(self.dense))
            self.dense.append(Dense(None, 0))
            order.append(place)
            for coding in predictor.design.codings:
                places = range(place + 1, place + 1 + coding.width)
                place += coding.width
                if coding.contrasts and not (is_spread and coding.width <= MOST_SPREAD):
                    coded.append((coding, k, places))
                else:
                    self.dense += [Dense(coding, code) for code in range(coding.width)]
                    order += places
        self.n_dense, self.n_narrow = len(order), layout.size
        self.starts: Array = np.array([*starts, self.n_dense], np.int64)
        widest = max(coded, key=lambda term: len(term[2]), default=None)
        if widest is not None and len(widest[2]) >= FEWEST_WIDE:
            coded = [*(term for term in coded if term is not widest), widest]
            self.n_narrow -= len(widest[2])
        self.coded: list[Coded] = []
        for coding, k, places in coded:
            self.coded.append(Coded(coding, len(order), k))
            order += places
        self.order: Ints = np.array(order)  # the place in the model's order of each coefficient
        self.size, self.owners = layout.size, layout.owners[self.order]
        self.intercepts: Ints = self.starts[:-1]
