"""Whether one fitted model is a special case of another, as far as that can be told.

A pair that no rule knows is let pass. A regression's columns are known only by their names.
Throughout, `small` is the model of the null hypothesis and `large` that of the full one.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from expfam._types import Bools
from expfam.comparison.comparable import parts_by_column
from expfam.comparison.hypotheses import (
    NUMBER_OF_STATES,
    Hypothesis,
    Nesting,
    NotNested,
    within_family,
)
from expfam.comparison.membership import in_exponential_family
from expfam.comparison.regressions import as_member_of, of_one_row, require_predictors_within
from expfam.comparison.special_cases import as_special_case
from expfam.comparison.subgraphs import Graphical, require_subgraph
from expfam.core.model import Model
from expfam.core.protocols import Summarised
from expfam.families.derived.curved.curved import Curved
from expfam.families.derived.custom.custom import Custom
from expfam.families.derived.independent import Independent
from expfam.families.derived.truncated import Truncated
from expfam.families.discrete.categorical import Categorical
from expfam.families.natural import ExponentialFamily
from expfam.graphs.network import Network
from expfam.latent.gated.base import Gated
from expfam.latent.hidden import Hidden
from expfam.latent.hmm import HMM, StationaryHMM
from expfam.regression.regression import Regression

# The forms of covariance that each form includes.
INCLUDES = {
    "full": ("full", "diag", "tied", "spherical"),
    "diag": ("diag", "spherical"),
    "tied": ("tied",),
    "spherical": ("spherical",),
}


def nesting(null: Hypothesis, full: Hypothesis) -> Nesting:
    """Raise ValueError if the null is no special case of the full model."""
    small, large = null.model, full.model
    if isinstance(large, Curved):
        if isinstance(small, Curved) and small.function is large.function:
            return within_family(null, full)
        nesting(null, Hypothesis.all_free(large.member))  # the curve itself cannot be checked
        return Nesting()
    if isinstance(small, Curved):
        free = tuple(small.member.domains) if null.free else ()
        return nesting(Hypothesis(small.member, free), full)
    if isinstance(large, Gated):
        return _in_gated(null, full, large)
    if isinstance(large, Hidden):
        return _in_hidden(null, full, large)
    if isinstance(small, Regression) and isinstance(large, Regression):
        return _in_regression(null, full, small, large)
    if isinstance(small, Independent) and isinstance(large, Independent):
        return _by_column(null, full, small, large)
    if isinstance(small, Graphical) and isinstance(large, Graphical):
        require_subgraph(null, small, large)
    return _in_family(null, full)


def _in_family(null: Hypothesis, full: Hypothesis) -> Nesting:
    small, large = null.model, full.model
    if isinstance(small, Truncated) and isinstance(large, Truncated):
        if (
            small.limits.bounds == large.limits.bounds
            or small.fixed_settings() == large.fixed_settings()
        ):
            inner = Hypothesis(small.family, null.free), Hypothesis(large.family, full.free)
            return nesting(*inner)._replace(member=None)
        raise NotNested("it has other bounds")
    if (special := as_special_case(null, full)) is not None:
        return special
    if _same_parameters(small, large):
        return within_family(null, full)
    if isinstance(large, Categorical) and not isinstance(small, Categorical):
        return Nesting()  # the G-test, against the shares of the values that occur
    if isinstance(large, ExponentialFamily) and set(large.must_be_fixed).isdisjoint(full.free):
        return in_exponential_family(small, large, full)
    # The rules above know each way in which one closed form of single values lies in another.
    if _is_closed_form(small) and large.as_sufficient() is not None and not large.row_spec.ndim:
        raise NotNested(f"no {large.model_name} is a {small.model_name}")
    return Nesting()


def _is_closed_form(model: Model) -> bool:
    """A Custom, a mixture or a family known only by its log density could be any distribution."""
    return model.as_sufficient() is not None and not isinstance(model, Custom | Hidden)


def _same_parameters(first: Model, second: Model) -> bool:
    """Whether the two are members of one family, with their entries in one order."""
    if type(first) is not type(second) or isinstance(first, Network):
        return False
    if not (isinstance(first, Summarised) and isinstance(second, Summarised)):
        return False
    names = first.domains.keys()
    return (
        names == second.domains.keys()
        and first.statistic_name() == second.statistic_name()
        and all(first.parameter_labels(name) == second.parameter_labels(name) for name in names)
    )


def _by_column(
    null: Hypothesis, full: Hypothesis, small: Independent, large: Independent
) -> Nesting:
    null_keys, full_keys = parts_by_column(small), parts_by_column(large)
    if null_keys.keys() != full_keys.keys():  # one of them goes by position
        null_keys = dict(zip(full_keys, null_keys.values(), strict=True))
    by_column = []
    for column, full_key in full_keys.items():
        null_key = null_keys[column]
        null_part = null.of_part(null_key, small.named_parts[null_key])
        full_part = full.of_part(full_key, large.named_parts[full_key])
        by_column.append(nesting(null_part, full_part))
    return Nesting.total(by_column)


def _in_regression(
    null: Hypothesis, full: Hypothesis, small: Regression, large: Regression
) -> Nesting:
    is_same_family = small.specification.family == large.specification.family
    if small.link != large.link and (small.on or not is_same_family):
        raise NotNested(f"its link is {small.link}, and the other's {large.link}")
    if small.link != large.link:
        return Nesting()
    require_predictors_within(small, large)
    if is_same_family and (member := as_member_of(small, large)) is not None:
        return within_family(Hypothesis(member, null.free), full)
    if small.specification.states is not None:
        return Nesting()
    return nesting(*(of_one_row(each.model, each.free) for each in (null, full)))._replace(
        member=None
    )


def _in_gated(null: Hypothesis, full: Hypothesis, large: Gated) -> Nesting:
    small = null.model
    if not isinstance(small, Gated | Hidden) or len(small.components) != len(large.components):
        raise ValueError(NUMBER_OF_STATES)
    if isinstance(small, Hidden):
        return Nesting()
    pairs = zip(small.named_parts.items(), large.named_parts.values(), strict=True)
    return Nesting.total(
        nesting(null.of_part(key, ours), full.of_part(key, theirs))
        for (key, ours), theirs in pairs
        if isinstance(ours, Regression)
    )


def _components(hypothesis: Hypothesis) -> list[Hypothesis]:
    model = hypothesis.model
    if not isinstance(model, Hidden):
        return [hypothesis]
    return [hypothesis.of_part(key, part) for key, part in model.named_parts.items()]


def _in_hidden(null: Hypothesis, full: Hypothesis, large: Hidden) -> Nesting:
    small, null_parts, full_parts = null.model, _components(null), _components(full)
    full_is_chain, of_states = large.row_spec.in_sequences, Nesting()
    if isinstance(small, Hidden):
        _require_included_covariance(small, large)
        if small.row_spec.in_sequences == full_is_chain and len(null_parts) == len(full_parts):
            of_states = _of_states(null, full, small, large)
        elif full_is_chain and len(null_parts) == len(full_parts):
            _require_allowed(np.atleast_2d(_possible(null, "weights")), large)
    if len(null_parts) > len(full_parts) or (small.row_spec.in_sequences and not full_is_chain):
        raise NotNested("it has more hidden structure")
    matched = _matched_components(null_parts, full_parts)
    spare = [part for place, part in enumerate(full_parts) if place not in matched]
    # A component with nothing to estimate, such as a point mass, can be left out by its weight.
    if spare and (full_is_chain or any(part.free for part in spare)):
        raise ValueError(NUMBER_OF_STATES)
    if spare and "weights" not in full.free:
        raise NotNested("that holds its weights fixed")
    return Nesting.total([of_states, Nesting(n_limits=len(spare)), *matched.values()])


def _of_states(null: Hypothesis, full: Hypothesis, small: Hidden, large: Hidden) -> Nesting:
    """How the null's own probabilities lie in the full model's, for as many states."""
    own_names = [name for name in large.domains if name not in large.owners]
    if not (isinstance(small, HMM) and isinstance(large, HMM)):
        return within_family(null, full, own_names)
    possible = _possible(null, "transition")
    _require_allowed(possible, large)
    if isinstance(large, StationaryHMM) and not isinstance(small, StationaryHMM):
        is_fixed = {"initial", "transition"}.isdisjoint(null.free)
        if not (is_fixed and np.allclose(small.initial @ small.transition, small.initial)):
            raise NotNested("that starts from its stationary distribution")
    elif isinstance(small, StationaryHMM) and not isinstance(large, StationaryHMM):
        if "transition" in null.free and "initial" not in full.free:
            raise NotNested("that holds initial fixed")
        null = Hypothesis(small.relaxed().with_values({"initial": small.initial}), null.free)
    how = within_family(null, full, own_names)
    if "transition" not in null.free:
        return how
    # Each transition that only the null forbids is held at a limit.
    allowed = large.permitted().get("transition", True)
    return how._replace(n_limits=how.n_limits + int((allowed & ~possible).sum()))


def _possible(null: Hypothesis, name: str) -> Bools:
    """The entries of a hidden model's own probabilities that the null lets be above 0."""
    model, value = null.model, null.model.parameter_values()[name]
    assert isinstance(model, Hidden)
    if name not in null.free:
        return value > 0
    return model.permitted().get(name, np.ones(value.shape, bool))


def _require_allowed(possible: Bools, large: Hidden) -> None:
    allowed = large.permitted().get("transition")
    if allowed is not None and (possible & ~allowed).any():
        raise NotNested("it has a transition that the other does not allow")


def _require_included_covariance(small: Hidden, large: Hidden) -> None:
    if small.row_spec.ndim or small.covariance == "tied":
        is_included = small.covariance in INCLUDES[large.covariance]
    else:
        is_included = large.covariance != "tied"  # in one column, the other forms are all the same
    if not is_included:
        raise NotNested(f"{small.covariance} covariances are not {large.covariance}")


def _matched_components(
    null_parts: Sequence[Hypothesis], full_parts: Sequence[Hypothesis]
) -> dict[int, Nesting]:
    """How each of the null's components lies in one of the full model's, by the latter's place."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    nested: dict[tuple[int, int], Nesting] = {}
    preference = np.zeros((len(null_parts), len(full_parts)))
    for i, null_part in enumerate(null_parts):
        for j, full_part in enumerate(full_parts):
            with suppress(NotNested):
                how = nested[i, j] = nesting(null_part, full_part)
                preference[i, j] = _preference(null_part, full_part, how)
    rows, columns = linear_sum_assignment(preference, maximize=True)
    chosen = [(int(i), int(j)) for i, j in zip(rows, columns, strict=True)]
    if not all(pair in nested for pair in chosen):
        raise NotNested("its components are not among the other's")
    return {j: nested[i, j] for i, j in chosen}


def _preference(null: Hypothesis, full: Hypothesis, how: Nesting) -> float:
    """For a pair of components that nest. Each consideration outweighs all that follow it."""
    score = 2.0
    if full.free:
        score += 1  # since only a component with nothing to estimate may be left over
    if type(null.model) is type(full.model):
        score += 0.1  # rather than a pair that passes only because no rule knows it
    if not how.n_limits:
        score += 0.01
    return score
