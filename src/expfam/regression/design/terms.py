"""The coefficients that some terms have, once it is known which of their variables are factors."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from itertools import combinations, product
from math import prod
from typing import Any, NamedTuple, TypeAlias

from expfam.regression.design.expressions import Variable, columns_of, is_declared_factor, name_of
from expfam.regression.design.formulas import Term, is_formula, read_formula

# The levels of each factor, by its name. The first is the reference.
Levels: TypeAlias = Mapping[Hashable, tuple[Hashable, ...]]


def checked_terms(given: Any, option: str) -> tuple[Term, ...]:
    """From a name, a list of names and of tuples of them, or a formula with no target."""
    if is_formula(given) and given.lstrip().startswith("~"):
        formula = read_formula(given)
        if formula.offset is not None or not formula.has_intercept:
            raise ValueError(f"The formula of {option} can have no offset, and needs its intercept")
        return formula.terms
    if isinstance(given, str | int):
        given = [given]
    if not isinstance(given, Iterable):
        raise TypeError(f"{option} must be a list of the names of columns, not {given!r}")
    terms = tuple(tuple(entry) if isinstance(entry, tuple | list) else (entry,) for entry in given)
    for term in terms:
        if not term or not all(isinstance(variable, Hashable) for variable in term):
            raise TypeError(f"{option} must hold the names of columns, or tuples of them")
        if len(set(term)) < len(term):
            raise ValueError(f"The columns of an interaction must be distinct, not {term}")
    if len(set(map(frozenset, terms))) < len(terms):
        raise ValueError(f"The columns of {option} must be distinct, not {as_given(terms)}")
    return terms


def as_given(terms: Iterable[Term]) -> tuple[Hashable, ...]:
    """As the constructor takes them: a variable alone, unless it could pass for an interaction."""
    return tuple(term if len(term) > 1 or isinstance(term[0], tuple) else term[0] for term in terms)


def variables_in(terms: Iterable[Term]) -> list[Variable]:
    """Each once."""
    return list(dict.fromkeys(variable for term in terms for variable in term))


def levels_of(variable: Variable, levels: Levels) -> tuple[Hashable, ...] | None:
    """None for a number. The levels that are listed for a column serve C() of it too."""
    own = levels.get(name_of(variable))
    if own is None and is_declared_factor(variable):
        return levels.get(columns_of(variable)[0])
    return own


class Contrast(NamedTuple):
    """A factor, each of whose levels from `first` has an indicator."""

    variable: Variable
    levels: tuple[Hashable, ...]
    first: int  # 1 where the reference is left out

    @property
    def width(self) -> int:
        """How many indicators."""
        return len(self.levels) - self.first


class Coding(NamedTuple):
    """A product of numbers, with a coefficient for each combination of some factors' indicators.

    The first factor varies fastest, as in R.
    """

    term: Term
    numbers: tuple[Variable, ...]
    contrasts: tuple[Contrast, ...]

    @property
    def width(self) -> int:
        """How many coefficients."""
        return prod(contrast.width for contrast in self.contrasts)

    def labels(self) -> list[Hashable]:
        """Such as "region[north]:age". That of a plain column is its name."""
        if len(self.term) == 1 and not self.contrasts:
            return [name_of(self.term[0])]
        names = {variable: str(name_of(variable)) for variable in self.numbers}
        labels: list[Hashable] = []
        backwards = self.contrasts[::-1]
        for levels in product(*(each.levels[each.first :] for each in backwards)):
            for contrast, level in zip(backwards, levels, strict=True):
                names[contrast.variable] = f"{columns_of(contrast.variable)[0]}[{level}]"
            labels.append(":".join(names[variable] for variable in self.term if variable in names))
        return labels


class Design:
    """The columns of one predictor, beside its intercept."""

    def __init__(self, terms: tuple[Term, ...], levels: Levels, has_intercept: bool = True) -> None:
        self.terms = terms
        # The products of factors that are spanned already, beside each product of numbers.
        spanned: set[tuple[frozenset[Variable], frozenset[Variable]]] = set()
        if has_intercept:
            spanned.add((frozenset(), frozenset()))
        by_term: dict[Term, list[Coding]] = {}
        for term in sorted(terms, key=len):
            factors = {v: own for v in term if (own := levels_of(v, levels)) is not None}
            numbers = tuple(variable for variable in term if variable not in factors)
            subsets = (s for size in range(len(factors) + 1) for s in combinations(factors, size))
            new = [s for s in subsets if (frozenset(numbers), frozenset(s)) not in spanned]
            spanned.update((frozenset(numbers), frozenset(subset)) for subset in new)
            by_term[term] = [
                Coding(
                    term, numbers, tuple(Contrast(v, factors[v], own[v]) for v in term if v in own)
                )
                for own in _joined([dict.fromkeys(subset, 1) for subset in new])
            ]
        self.codings = [coding for term in terms for coding in by_term[term] if coding.width]
        self.width = sum(coding.width for coding in self.codings)

    @cached_property
    def labels(self) -> tuple[Hashable, ...]:
        """Of the coefficients."""
        return tuple(label for coding in self.codings for label in coding.labels())


def _joined(parts: list[dict[Variable, int]]) -> list[dict[Variable, int]]:
    """Fewer parts that span the same. Each maps its factors to the first level with an indicator.

    A part, beside its product with one more factor's contrasts, is its product with all the levels.
    """
    for short, long in combinations(parts, 2):
        if len(long) == len(short) + 1 and short.items() <= long.items():
            (added,) = long.keys() - short.keys()
            if long[added]:
                rest = [part for part in parts if part is not short]
                return _joined([long | {added: 0} if part is long else part for part in rest])
    return parts
