"""A hook of MkDocs. It gives each `::: name` of api.md a signature, and its members for users."""

import inspect
import re
from functools import cached_property
from pkgutil import resolve_name
from types import FunctionType

import expfam as ef

ENTRY = re.compile(r"^::: (\S+)$", re.MULTILINE)
TYPICAL_FAMILY = ef.Exponential  # whose members are shown under Model
# What users write, and do not call. These are shown under Family.
OVERRIDES = {"derivatives", "draw", "first_guess", "log_tail", "quantile"}


def members_for_users(kind: type) -> dict[str, str]:
    """Those whose docstring has an example, with the path of that docstring."""
    found = {}
    for name in sorted(dir(kind), key=lambda name: name != "fit"):
        member = inspect.getattr_static(kind, name)
        is_member = isinstance(
            member, FunctionType | classmethod | staticmethod | property | cached_property
        )
        if name.startswith("_") or not is_member:
            continue
        # An override with no docstring keeps that of its base.
        documented = (b for b in kind.__mro__ if name in vars(b) and getattr(b, name).__doc__)
        base = next(documented, None)
        if base and base.__module__.startswith("expfam") and ">>>" in getattr(base, name).__doc__:
            defined_as = getattr(vars(base)[name], "__name__", name)  # another, for an alias
            found[name] = f"{base.__module__}.{base.__qualname__}.{defined_as}"
    return found


def _call(name: str, thing: object) -> str:
    """As a user writes it, without the annotations."""
    parameters = inspect.signature(thing).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"```python\n{name}{inspect.Signature(bare)}\n```"


def _entry(path: str, anchors: dict[str, str]) -> list[str]:
    """Its paragraphs. `anchors` says where each docstring has been shown, and is added to."""
    thing, anchor = resolve_name(path), path.removeprefix("expfam.")
    name, is_imported = thing.__name__, anchor in ef.__all__ or anchor.startswith("sklearn.")
    spelled = f"ef.{name}" if anchor in ef.__all__ else path if is_imported else name
    paragraphs = [f"### `{spelled}` {{#{anchor}}}"]
    if is_imported and (inspect.isfunction(thing) or "Parameters\n" in thing.__doc__):
        paragraphs.append(_call(spelled, thing))
    if ">>>" in thing.__doc__:  # the type of a result may be for users only through its members
        paragraphs.append(f"::: {thing.__module__}.{name}")
    if not inspect.isclass(thing):
        return paragraphs

    kind = TYPICAL_FAMILY if thing is ef.Model else thing
    members = members_for_users(kind)
    if thing is not ef.Family:
        members = {member: members[member] for member in members if member not in OVERRIDES}
    shown_above = {
        member: anchors[source] for member, source in members.items() if source in anchors
    }
    links = [f"[`{m}`](#{at})" for m, at in shown_above.items() if not at.startswith("Model.")]
    if links:
        paragraphs.append(f"It also has {', '.join(links)}.")
    for member, source in members.items():
        if source in anchors and member not in shown_above:
            paragraphs.append(f"#### `{name}.{member}`\n\nThe same as `{anchors[source]}`.")
        elif source not in anchors:
            anchors[source] = f"{anchor}.{member}"
            paragraphs.append(f"#### `{name}.{member}` {{#{anchor}.{member}}}")
            if inspect.isfunction(value := getattr(kind, member)) or inspect.ismethod(value):
                paragraphs.append(_call(member, value))
            paragraphs.append(f"::: {source}")
    return paragraphs


def on_page_markdown(markdown: str, **context: object) -> str:
    anchors: dict[str, str] = {}
    return ENTRY.sub(lambda found: "\n\n".join(_entry(found[1], anchors)), markdown)


def on_page_content(html: str, **context: object) -> str:
    """Mend what mkdocstrings makes of numpydoc: its `::`, and a default that it cuts at a comma."""
    return re.sub(r", default:\s*<code>\([^)<]*</code>", "", html).replace("::</p>", ":</p>")
