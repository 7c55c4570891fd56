"""Writes api.md from the signatures and docstrings. Run it after a change to either."""

import inspect
from functools import cached_property
from pathlib import Path
from typing import Any

import expfam as ef
from expfam.core.domains import Domain
from expfam.sklearn import Estimator

SECTIONS = {
    "Families": "families.continuous families.discrete families.vector",
    "Families built from others, and your own": (
        "families.derived families.family families.supports core.domains"
    ),
    "Regression": "regression",
    "Mixtures and HMMs": "latent",
    "Networks": "graphs.directed graphs.undirected",
    "Results": "core.model core.stats results comparison graphs.inference graphs.posterior",
    "Solvers": "solvers",
    "Data and files": "data io",
    "Other": "_build sklearn",
    "Errors and warnings": "errors",
}
NOT_BUILT_BY_USERS = (ef.Chains, ef.Comparison, ef.Fit, ef.Posterior, ef.Stats)


def signature(call: Any) -> str:
    asked = inspect.signature(call).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in asked if p.name != "self"]
    return str(inspect.Signature(bare))


def entry(name: str, thing: Any, indent: str = "") -> str:
    plain = thing in NOT_BUILT_BY_USERS or name.endswith(("Error", "Warning"))
    text = inspect.getdoc(thing)
    assert text, f"{name} has no docstring"
    title = name + signature(thing) if callable(thing) and not plain else name
    summary = " ".join(text.split("\n\n")[0].split()).replace("*", r"\*")
    return f"{indent}- `{title}`:\n{indent}  {summary}"


def members(kind: type) -> dict[str, Any]:
    found = {name: getattr(kind, name, None) for name in dir(kind) if name[0] != "_"}
    found = {n: v for n, v in found.items() if not isinstance(v, Domain)}
    kinds = property | cached_property
    found = {n: v for n, v in found.items() if inspect.isroutine(v) or isinstance(v, kinds)}
    # Those without an example are for the engines, and not for users.
    return {n: v for n, v in found.items() if ">>>" in (inspect.getdoc(v) or "")}


OPENING = """\
# API reference

Every name is in `expfam`, but for `expfam.sklearn`, which has its own import.
`help()` of a name gives its parameters and an example. `python docs/api.py` writes this page.

## What models share

Each is a `Model`, and its parameters are its attributes. One that is given is held fixed; one that
is None is left to be estimated. `cdf`, `sf` and `ppf` are for univariate models, and the calls on η
and T for exponential families. An HMM has no moments, and hidden states rule out `stats`.
"""


def page() -> str:
    public = {name: getattr(ef, name) for name in ef.__all__ if name != "Model"}
    public["sklearn.Estimator"] = Estimator
    common = members(ef.Exponential)
    lines = [OPENING, *(entry(name, value) for name, value in common.items())]
    for title, folders in SECTIONS.items():
        lines.append(f"\n## {title}\n")
        for name, thing in sorted(public.items()):
            if not thing.__module__.removeprefix("expfam.").startswith(tuple(folders.split())):
                continue
            lines.append(entry(name, thing))
            if inspect.isclass(thing) and issubclass(thing, (ef.Model, *NOT_BUILT_BY_USERS)):
                own = [(n, entry(n, value, "  ")) for n, value in members(thing).items()]
                shared = common if issubclass(thing, ef.Model) else {}
                lines += [t for n, t in own if n not in shared or t != entry(n, shared[n], "  ")]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
