"""What a likelihood is of: its measure and its columns. Only those that agree can be compared."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from expfam.core.model import Model
from expfam.errors import DataError


def target_of(model: Model) -> Hashable:
    """The column that a regression, or a mixture of them, predicts. None for any other model."""
    first = getattr(model, "components", [model])[0]
    return getattr(first, "target", None)


def measure_of(model: Model) -> str:
    """A Multinomial with no `trials` takes each row's total as given, which others explain."""
    first = getattr(model, "components", [model])[0]
    return str(model.row_spec.measure) + " given each row's total" * (
        getattr(first, "trials", 0) is None
    )


def scored_columns(model: Model) -> Sequence[Hashable] | None:
    """The columns whose likelihood it gives: a range if it only counts them, None if unknown."""
    if (target := target_of(model)) is not None:
        return [target]
    if hasattr(model, "nodes"):
        latent = getattr(model, "latent", ())
        return [name for name in model.nodes if name not in latent] if latent else model.nodes
    width = model.row_spec.width
    return model.column_names or (range(width) if width else None)


def periods(model: Model) -> dict[Hashable, float]:
    """The columns along which its density repeats, with their periods. A lone one is called 0."""
    if hasattr(model, "components"):
        return {c: period for part in model.components for c, period in periods(part).items()}
    parts = getattr(model, "parts", [model])
    names = parts if isinstance(parts, dict) else model.column_names or range(len(parts))
    each = zip(names, parts.values() if isinstance(parts, dict) else parts, strict=False)
    return {name: part.row_spec.period for name, part in each if part.row_spec.period}


def require_comparable(named: Sequence[tuple[str, Model]]) -> None:
    """Of models, each under its name for errors."""
    first_name, first = named[0]
    for name, model in named[1:]:
        if measure_of(model) != measure_of(first):
            raise ValueError(
                f"Cannot compare {first_name} with {name}: the likelihood of one is a "
                f"{measure_of(first)} and of the other a {measure_of(model)}"
            )
    known = [(name, own) for name, model in named if (own := scored_columns(model)) is not None]
    # Those that only count their columns come last, so that names meet names.
    known.sort(key=lambda pair: isinstance(pair[1], range))
    for name, columns in known[1:]:
        first_name, first_columns = known[0]
        if not _same_columns(first_columns, columns):
            ours, theirs = list(first_columns[:20]), list(columns[:20])
            raise DataError(
                f"Cannot compare {first_name}, a model of the columns {ours}, with {name}, a model "
                f"of {theirs}: fewer columns always look likelier. Give every model the same "
                "columns; in a network, those that it lacks can be nodes with no edges."
            )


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
