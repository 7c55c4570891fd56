"""What only the data or a start can tell of a model's components, such as their states."""

from __future__ import annotations

from expfam.core.rows import Rows
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.families.base import BaseFamily
from expfam.fitting.iterative import checked_start
from expfam.latent.hidden import Hidden, as_component, as_mixture, families_in


def checked_hidden_start(model: Hidden, given: object) -> Hidden:
    """The user's `start`, if it is a model like this one in every component."""
    start = checked_start(model, given)
    for ours, theirs in zip(families_in(model), families_in(start), strict=True):
        checked_start(ours, theirs)
    if model.column_names and start.column_names and model.column_names != start.column_names:
        raise ValueError(f"start has the columns {start.column_names}, not {model.column_names}")
    return start


def with_structure(model: Hidden, reader: Rows, sample: Block, start: Hidden | None) -> Hidden:
    """The model with the columns and the states of the start, or else of all the rows."""
    components = []
    done: dict[int, BaseFamily] = {}  # so that a component that is repeated takes one pass
    for j, component in enumerate(model.components):
        like = None if start is None else start.named_parts[j]
        if id(component) not in done or (like is not None and like.state_sets()):
            done[id(component)] = _component_with_structure(component, reader, sample, like)
        components.append(done[id(component)])
    columns = model.column_names or (reader.names if model.row_spec.ndim else None)
    return model.with_structure(components, columns)


def _component_with_structure(
    component: BaseFamily, reader: Rows, sample: Block, start: BaseFamily | None
) -> BaseFamily:
    if mixture := as_mixture(component):
        like = None if start is None else as_mixture(start)
        return as_component(with_structure(mixture, reader, sample, like))
    spec = component.row_spec
    if spec.ndim and spec.target is None:
        component.checked_width(sample.data)
        if start is not None:
            start.checked_width(sample.data)
    names = component.column_names or (start and start.column_names) or reader.names
    if start is None:
        component = component.settled_by(reader)
    if start is not None:
        if component.lacks_structure() or component.state_sets() != start.state_sets():
            component = start.with_values(component.parameter_values())
    elif component.lacks_structure():
        ready = component if component.as_sufficient() else component.roughly_fitted(sample)
        part = reader.reduce(lambda block: Part(ready.summarise(block)))
        assert part is not None
        component = component.adopt(part.summary.take(0))[0]
    is_renamed = spec.ndim and names != component.column_names
    return component.with_columns(names) if is_renamed else component
