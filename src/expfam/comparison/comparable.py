"""What a likelihood is of: its measure and its columns. Only those that agree can be compared."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from expfam.core.model import Model
from expfam.data.row_spec import measure_with_atoms
from expfam.errors import DataError
from expfam.families.derived.independent import Independent
from expfam.families.univariate import Univariate
from expfam.families.vector.multinomial import Multinomial
from expfam.graphs.directed.bayes import BayesNet
from expfam.graphs.network import Network
from expfam.latent.gated.classes import GatedClasses
from expfam.latent.hidden import Hidden

COLUMNS_SHOWN = 20  # in an error


def components_of(model: Model) -> Sequence[Model]:
    """Those of a mixture or an HMM. Any other model is its own only component."""
    return model.components if isinstance(model, Hidden) else [model]


def latent_nodes(model: Model) -> tuple[Hashable, ...]:
    """The variables of a network that are never observed."""
    return model.latent if isinstance(model, BayesNet) else ()


def target_of(model: Model) -> Hashable:
    """The column that a regression, or a mixture of them, predicts. None for any other model."""
    return components_of(model)[0].row_spec.target


def takes_totals_as_given(model: Model) -> bool:
    """Whether it explains each row only given its total, as a Multinomial with no `trials` does."""
    first = components_of(model)[0]
    return isinstance(first, Multinomial) and first.trials is None


def measure_of(model: Model) -> str:
    """What its likelihood is, in words such as "density" or "mass"."""
    measure = model.row_spec.measure
    return f"{measure} given each row's total" if takes_totals_as_given(model) else measure


def scored_columns(model: Model) -> Sequence[Hashable] | None:
    """The columns whose likelihood it gives: a range if it only counts them, None if unknown."""
    if (target := target_of(model)) is not None:
        return [target]
    if isinstance(model, GatedClasses):
        return scored_columns(model.plain)
    if isinstance(model, BayesNet):
        return [name for name in model.nodes if name not in model.latent]
    if isinstance(model, Network):
        return model.variables.names
    if model.column_names:
        return model.column_names
    width = model.row_spec.width
    return range(width) if width else None


def parts_by_column(model: Independent) -> dict[Hashable, Hashable]:
    """The key of each column's part. They differ where a list of parts was fitted to a frame."""
    keys = list(model.named_parts)
    return dict(zip(model.column_names or keys, keys, strict=True))


def periods(model: Model) -> dict[Hashable, float]:
    """The columns along which its density repeats, with their periods. A lone one is called 0."""
    found: dict[Hashable, float] = {}
    if isinstance(model, Hidden):
        for component in model.components:
            found |= periods(component)
    elif isinstance(model, Independent):
        for column, key in parts_by_column(model).items():
            if period := model.named_parts[key].row_spec.period:
                found[column] = period
    elif period := model.row_spec.period:
        found[0] = period
    return found


def as_distribution_of_numbers(model: Model) -> Univariate | None:
    """The model, if its values are numbers, and it has a cdf and quantiles."""
    if not isinstance(model, Univariate):
        return None
    if isinstance(model, Hidden) and periods(model):
        return None  # each component cuts the circle at a place of its own
    for component in components_of(model):
        # Labels have a mean only if they are numbers. Any other mean may cost an integral.
        has_labels = component.row_spec.has_labels
        if has_labels and isinstance(component, Univariate) and component.mean is None:
            return None
    return model


def require_comparable(named: Sequence[tuple[str, Model]]) -> None:
    """Raise unless the models share their measure and their columns. The names are for errors."""
    first_name, first = named[0]
    for name, model in named[1:]:
        if measure_of(model) != measure_of(first):
            raise ValueError(
                f"Cannot compare {first_name} with {name}: the likelihood of one is a "
                f"{measure_of(first)} and of the other a {measure_of(model)}. "
                + _way_to_compare(first, model)
            )
    known = [(name, own) for name, model in named if (own := scored_columns(model)) is not None]
    # Those that only count their columns come last, so that names meet names.
    known.sort(key=lambda pair: isinstance(pair[1], range))
    for name, columns in known[1:]:
        first_name, first_columns = known[0]
        if not _same_columns(first_columns, columns):
            ours, theirs = list(first_columns[:COLUMNS_SHOWN]), list(columns[:COLUMNS_SHOWN])
            raise DataError(
                f"Cannot compare {first_name}, a model of the columns {ours}, with {name}, a model "
                f"of {theirs}: fewer columns always look likelier. Give every model the same "
                "columns; in a network, those that it lacks can be nodes with no edges."
            )


def _way_to_compare(first: Model, second: Model) -> str:
    """For two models whose measures differ."""
    if takes_totals_as_given(first) != takes_totals_as_given(second):
        return "Give every Multinomial its trials=."
    measures = {first.row_spec.measure, second.row_spec.measure}
    if measures == {"density", measure_with_atoms([0.0])}:
        return "Give the density a mass at 0 too: Mixture([PointMass(value=0), ...])."
    return "Compare models of one kind at a time."


def _same_columns(first: Sequence[Hashable], second: Sequence[Hashable]) -> bool:
    if len(first) != len(second):
        return False
    if first == second or set(first) == set(second):
        return True
    # A model that numbers its columns takes named ones in their order.
    numbers = set(range(len(first)))
    return any(
        set(one) == numbers and not any(isinstance(name, int) for name in other)
        for one, other in ((first, second), (second, first))
    )
