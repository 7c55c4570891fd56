"""The Bayesian Interchange Format, as bnlearn, pgmpy, aGrUM and JavaBayes write it."""

from __future__ import annotations

import re
from itertools import product
from math import prod
from typing import Any

import numpy as np

from expfam.data.limits import MAX_MEMORY
from expfam.graphs.directed.bayes import BayesNet
from expfam.io.text import FilePath, Words, write_text

_BARE = r'(?:[^\s{}()\[\];,|"/]|/(?![/*]))+'
_WORDS = rf'(?<!:)//[^\n]*|/\*.*?(?:\*/|\Z)|("[^"\n]*"|[{{}}()\[\];"]|{_BARE})'
ROUNDING = 0.0101  # of a row's sum
MAX_CELLS = MAX_MEMORY // 64


class _Parser(Words):
    def __init__(self, path: FilePath) -> None:
        super().__init__(path, _WORDS)
        self.states: dict[Any, list[str]] = {}
        self.declared_at: dict[str, int] = {}
        self.parents: dict[str, list[str]] = {}
        self.tables: dict[Any, np.ndarray] = {}
        self.cells = 0

    def expect(self, word: str) -> None:
        if (found := self.take(repr(word))).lower() != word:
            raise self.error(f"expected {word!r}, but found {found[:40]!r}")

    def name(self) -> str:
        word = self.take("a name")
        if word in '{}()[];"':
            raise self.error(f"expected a name, but found {word!r}")
        return word.strip('"')

    def names_until(self, end: str) -> list[str]:
        names = []
        while self.peek() != end:
            names.append(self.name())
        self.at += 1
        return names

    def entries(self) -> Any:
        """The first word of each entry of a block, less its properties."""
        self.expect("{")
        while (word := self.take("'}'").lower()) != "}":
            if word != "property":
                yield word
            else:
                while self.take("';'") != ";":
                    pass

    def variable(self) -> None:
        name = self.name()
        if name in self.declared_at:
            raise self.error(f"{name!r} is declared twice")
        self.declared_at[name] = self.at - 1
        for word in self.entries():
            if word != "type":
                raise self.error(f"expected 'type' or 'property', but found {word[:40]!r}")
            self.expect("discrete")
            self.expect("[")
            count = self.whole("the number of states", 1, len(self.words))
            self.expect("]")
            self.expect("{")
            states = self.states[name] = self.names_until("}")
            if not count == len(states) == len(set(states)):
                raise self.error(f"{name!r} needs {count} distinct states, but has {states[:20]}")
            self.expect(";")
        if name not in self.states:
            raise self.error(f"{name!r} has no type")

    def rows(self, shape: tuple[int, ...], child: str) -> np.ndarray:
        """Probabilities whose first axis, the child's, is put last."""
        values = np.moveaxis(
            self.weights(prod(shape), f"the table of {child!r}").reshape(shape), 0, -1
        )
        self.expect(";")
        sums = values.sum(axis=-1, keepdims=True)
        if (wrong := np.abs(sums - 1) > ROUNDING).any():
            raise self.error(f"a row of {child!r} sums to {sums[wrong][0]:.6g}")
        return values / np.where(np.abs(sums - 1) < 1e-14, 1, sums)

    def probability(self) -> None:
        self.expect("(")
        names, start = self.names_until(")"), self.at - 1
        if unknown := [name for name in names if name not in self.states]:
            raise self.error(f"{unknown[0]!r} is not declared")
        if not 0 < len(set(names)) == len(names) <= 60 or names[0] in self.tables:
            raise self.error(f"{names} repeats a variable or a table, or is too long or empty")
        child, parents = names[0], names[1:]
        k, shape = len(self.states[child]), tuple(len(self.states[parent]) for parent in parents)
        self.cells += k * prod(shape)
        if self.cells > MAX_CELLS:
            raise self.error(f"the table of {child!r} takes the network past {MAX_CELLS} cells")
        rows: dict[Any, np.ndarray] = {}
        for word in self.entries():
            key: Any = word
            if word == "(":
                labels = self.names_until(")")
                if len(labels) != len(parents) or any(
                    s not in self.states[p] for p, s in zip(parents, labels, strict=True)
                ):
                    raise self.error(f"{labels} are not states of {parents}")
                key = tuple(self.states[p].index(s) for p, s in zip(parents, labels, strict=True))
            elif word not in ("table", "default"):
                raise self.error(f"expected a row, 'table' or 'default', but found {word[:40]!r}")
            if key in rows:
                raise self.error(f"a row of {child!r} is given twice")
            rows[key] = self.rows((k, *shape) if word == "table" else (k,), child)
        default = rows.pop("default", None)
        rest = rows.pop("table", default)
        if rest is None and len(rows) < prod(shape):
            raise self.error(
                f"the table of {child!r} has {len(rows)} of its {prod(shape)} rows", start
            )
        table = np.array(np.broadcast_to(0.0 if rest is None else rest, (*shape, k)))
        for key, row in rows.items():
            table[key] = row
        self.parents[child], self.tables[child], self.declared_at[child] = parents, table, start


def read_bif(path: FilePath) -> BayesNet:
    """A network from a BIF file, plain or gzipped. Names and states are strings."""
    parser = _Parser(path)
    while parser.peek() is not None:
        word = parser.take("a block").lower()
        if word == "network":
            while parser.peek() != "{":
                parser.name()
            for entry in parser.entries():
                raise parser.error(f"expected 'property', but found {entry[:40]!r}")
        elif word in ("variable", "probability"):
            getattr(parser, word)()
        else:
            raise parser.error(
                f"expected 'network', 'variable' or 'probability', but found {word[:40]!r}"
            )
    for name in parser.states.keys() - parser.tables.keys():
        raise parser.error(f"{name!r} has no table", parser.declared_at[name])
    edges = [(parent, child) for child, parents in parser.parents.items() for parent in parents]
    try:
        return BayesNet(edges, list(parser.states), parser.states, tables=parser.tables)
    except ValueError as error:
        at_fault = [at for name, at in parser.declared_at.items() if repr(name) in str(error)]
        raise parser.error(str(error), max(at_fault, default=None)) from None


def _spelled(labels: Any) -> list[str]:
    texts = list(map(str, labels))
    if len(set(texts)) < len(texts) or any(re.search(r'["\n\r]', text) for text in texts):
        raise ValueError(
            f"BIF needs names that are distinct as text, with no quote or line break: {texts[:20]}"
        )
    return [text if re.fullmatch(_BARE, text) else f'"{text}"' for text in texts]


def write_bif(model: BayesNet, path: FilePath) -> None:
    """A network of Categorical nodes. Names and states become text, quoted where they must be."""
    if not isinstance(model, BayesNet) or len(model.states) < len(model.nodes):
        raise TypeError(
            f"write_bif takes a BayesNet of Categorical nodes and then a path, not {model!r}"
        )
    model.require_set("write_bif")
    names = dict(zip(model.nodes, _spelled(model.nodes), strict=True))
    states = {name: _spelled(labels) for name, labels in model.states.items()}
    lines = ["network unknown {", "}"]
    for name, labels in states.items():
        lines += [
            f"variable {names[name]} {{",
            f"  type discrete [ {len(labels)} ] {{ {', '.join(labels)} }};",
            "}",
        ]
    for name in model.nodes:
        parents = model.parents(name)
        rows = model.table(name).reshape(-1, len(states[name])).tolist()
        given = f" | {', '.join(names[parent] for parent in parents)}" if parents else ""
        lines.append(f"probability ( {names[name]}{given} ) {{")
        for labels, row in zip(
            map(list, product(*(states[parent] for parent in parents))), rows, strict=True
        ):
            lines.append(
                f"  {'(' + ', '.join(labels) + ')' if parents else 'table'} "
                f"{', '.join(map(repr, row))};"
            )
        lines.append("}")
    write_text(path, "\n".join(lines) + "\n")
