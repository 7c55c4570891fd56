"""How one regression lies in another. Their columns are known only by their names."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from expfam.comparison.hypotheses import Hypothesis, NotNested
from expfam.core.model import Model
from expfam.regression.design.terms import Coding, Design
from expfam.regression.regression import Regression

OTHERWISE = "If they are combinations of its own columns, pass assume_nested=True."


def _is_spanned(coding: Coding, design: Design) -> bool:
    """Whether a term of the design has the same numbers, and all the same factors or more."""

    def factors(own: Coding) -> set[object]:
        return set(own.term) - set(own.numbers)

    return any(
        set(each.numbers) == set(coding.numbers) and factors(each) >= factors(coding)
        for each in design.codings
    )


def require_predictors_within(small: Regression, large: Regression) -> None:
    """Raise NotNested if only the small one has some column, offset or exposure."""
    designs = {each.coef: each.design for each in large.layout.predictors}
    for predictor in small.layout.predictors:
        if predictor.coef is None:
            continue
        ours, theirs = predictor.design, designs.get(predictor.coef, Design((), {}))
        values = small.parameter_values()[predictor.coef]
        used = {label for label, own in zip(ours.labels, values.T, strict=True) if np.any(own)}
        lacking = used - set(theirs.labels)
        extra = [
            label
            for coding in ours.codings
            if not _is_spanned(coding, theirs)
            for label in coding.labels()
            if label in lacking
        ]
        if extra:
            raise NotNested(
                f"that lacks its columns {extra[:12]}",
                f"Add them to it, or rank the two by compare(). {OTHERWISE}",
            )
    became_column = large.offset is None and small.offset in large.on
    for name, is_excused in (("offset", became_column), ("exposure", False)):
        own, other = (each.fixed_settings().get(name) for each in (small, large))
        if own != other and not is_excused:
            raise NotNested(
                f"its {name} is {own!r}, and the other's {other!r}",
                "If they differ by multiples of the other's columns, pass assume_nested=True.",
            )


def as_member_of(small: Regression, large: Regression) -> Regression | None:
    """The large one with the small one's distribution, where their coefficients correspond."""
    labels = small.coef_labels
    is_alike = small.domains.keys() | {"coef"} == large.domains.keys() | {"coef"}
    is_simple = small.offset == large.offset and not small.specification.varying
    if not (is_alike and is_simple and small.specification.states is None):
        return None
    if not set(labels) <= set(large.coef_labels):
        return None
    slopes: dict[Hashable, float] = dict(zip(labels, small.coef, strict=True))
    coef = np.array([slopes.get(label, 0.0) for label in large.coef_labels])
    return large.with_values(small.parameter_values() | {"coef": coef})


def of_one_row(model: Model, free: tuple[str, ...]) -> Hypothesis:
    """What a regression says of a row whose linked parameter is a half, as a plain family."""
    assert isinstance(model, Regression)
    own, layout = model.specification, model.layout
    eta = model.coefficients()[layout.intercepts]
    eta[0] = own.first_link.forward(np.array(0.5))
    response = own.family_response(False)
    trials = None if own.row_spec.trials is None else np.array([10])
    member = response.member(response.values_at(eta), trials)
    held = {name for name in layout.constants if name not in free}
    return Hypothesis(
        member, tuple(name for name in own.family.free_parameters() if name not in held)
    )
