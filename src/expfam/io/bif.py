"""The Bayesian Interchange Format, as bnlearn, pgmpy, aGrUM and JavaBayes write it."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import product
from math import prod

import numpy as np

from expfam._types import Floats, Shape
from expfam.data.labels import Places
from expfam.data.limits import MAX_MEMORY
from expfam.graphs.directed.bayes import BayesNet
from expfam.io.text import FilePath, Words, write_text

# A name that needs no quotes; and comments, or else a quoted name, a mark or a bare name
_BARE = r'(?:[^\s{}()\[\];,|"/]|/(?![/*]))+'
_WORDS = rf'(?<!:)//[^\n]*|/\*.*?(?:\*/|\Z)|("[^"\n]*"|[{{}}()\[\];"]|{_BARE})'
ROUNDING = 0.0101  # of a row's sum
MAX_AXES = 60  # of a table, within NumPy's limit
MAX_CELLS = MAX_MEMORY // 64


class _Parser(Words):
    """It gathers the variables and the tables as it reads their blocks."""

    def __init__(self, path: FilePath) -> None:
        super().__init__(path, _WORDS)
        self.states: dict[Hashable, Places] = {}
        self.declared_at: dict[Hashable, int] = {}  # the word that an error about each points to
        self.parents: dict[str, list[str]] = {}
        self.tables: dict[Hashable, Floats] = {}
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

    def entries(self) -> Iterator[str]:
        """The first word of each entry of a block, less its properties."""
        self.expect("{")
        while (word := self.take("'}'").lower()) != "}":
            if word != "property":
                yield word
            else:
                while self.take("';'") != ";":
                    pass

    def network(self) -> None:
        while self.peek() != "{":
            self.name()
        for entry in self.entries():
            raise self.error(f"expected 'property', but found {entry[:40]!r}")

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
            states = self.names_until("}")
            self.states[name] = Places.of(states)
            if not count == len(states) == len(self.states[name]):
                raise self.error(f"{name!r} needs {count} distinct states, but has {states[:20]}")
            self.expect(";")
        if name not in self.states:
            raise self.error(f"{name!r} has no type")

    def probabilities(self, shape: Shape, child: str) -> Floats:
        """Probabilities whose first axis, the child's, is put last."""
        listed = self.weights(prod(shape), f"the table of {child!r}")
        values = np.moveaxis(listed.reshape(shape), 0, -1)
        self.expect(";")
        sums = values.sum(axis=-1, keepdims=True)
        if (wrong := np.abs(sums - 1) > ROUNDING).any():
            raise self.error(f"a row of {child!r} sums to {sums[wrong][0]:.6g}")
        # Rows that are right to rounding keep every digit.
        rescaled: Floats = values / np.where(np.abs(sums - 1) < 1e-14, 1, sums)
        return rescaled

    def probability(self) -> None:
        self.expect("(")
        names, start = self.names_until(")"), self.at - 1
        if unknown := [name for name in names if name not in self.states]:
            raise self.error(f"{unknown[0]!r} is not declared")
        if not 0 < len(set(names)) == len(names) <= MAX_AXES or names[0] in self.tables:
            raise self.error(f"{names} repeats a variable or a table, or is too long or empty")
        child, parents = names[0], names[1:]
        self.tables[child] = self.table(child, parents, start)
        self.parents[child], self.declared_at[child] = parents, start

    def table(self, child: str, parents: list[str], start: int) -> Floats:
        """The body of a probability block: single rows, over a whole table or a default row."""
        n_states = len(self.states[child])
        shape = tuple(len(self.states[parent]) for parent in parents)
        self.cells += n_states * prod(shape)
        if self.cells > MAX_CELLS:
            raise self.error(f"the table of {child!r} takes the network past {MAX_CELLS} cells")
        rows: dict[str | tuple[int, ...], Floats] = {}
        for word in self.entries():
            if word not in ("(", "table", "default"):
                raise self.error(f"expected a row, 'table' or 'default', but found {word[:40]!r}")
            key = self.combination(parents) if word == "(" else word
            if key in rows:
                raise self.error(f"a row of {child!r} is given twice")
            listed_shape = (n_states, *shape) if word == "table" else (n_states,)
            rows[key] = self.probabilities(listed_shape, child)
        default = rows.pop("default", None)
        rest = rows.pop("table", default)
        if rest is None and len(rows) < prod(shape):
            message = f"the table of {child!r} has {len(rows)} of its {prod(shape)} rows"
            raise self.error(message, start)
        if rest is not None and not rows:
            return np.broadcast_to(rest, (*shape, n_states))  # so a default row takes no memory
        table = np.zeros((*shape, n_states))
        if rest is not None:
            table[...] = rest
        for key, row in rows.items():
            assert isinstance(key, tuple)
            table[key] = row
        return table

    def combination(self, parents: list[str]) -> tuple[int, ...]:
        """The number of each parent's state, from the labels that open a row."""
        labels = self.names_until(")")
        pairs = list(zip(parents, labels, strict=False))
        if len(labels) != len(parents) or any(label not in self.states[p] for p, label in pairs):
            raise self.error(f"{labels} are not states of {parents}")
        return tuple(self.states[parent][label] for parent, label in pairs)


def read_bif(path: FilePath) -> BayesNet:
    """Read a Bayesian network from a BIF file, as bnlearn, pgmpy, aGrUM or JavaBayes write it.

    Parameters
    ----------
    path : str or path
        A file of UTF-8, gzipped if its name ends in .gz.

    Returns
    -------
    BayesNet
        Its names and states are strings. A row within 0.01 of summing to 1 is rescaled.

    Raises
    ------
    DataError
        If the file is malformed. The message gives the line.

    Examples
    --------
    >>> ef.write_bif(ef.BayesNet([], ["coin"], tables={"coin": [0.25, 0.75]}), "coin.bif")
    >>> model = ef.read_bif("coin.bif")
    >>> model.states, model.table("coin")
    ({'coin': ('0', '1')}, array([0.25, 0.75]))
    """
    parser = _Parser(path)
    blocks = {
        "network": parser.network,
        "variable": parser.variable,
        "probability": parser.probability,
    }
    while parser.peek() is not None:
        word = parser.take("a block").lower()
        if word not in blocks:
            raise parser.error(
                f"expected 'network', 'variable' or 'probability', but found {word[:40]!r}"
            )
        blocks[word]()
    for name in parser.states:
        if name not in parser.tables:
            raise parser.error(f"{name!r} has no table", parser.declared_at[name])
    edges = [(parent, child) for child, parents in parser.parents.items() for parent in parents]
    try:
        states = {name: list(own) for name, own in parser.states.items()}
        return BayesNet(edges, list(states), states, tables=parser.tables)
    except ValueError as error:
        at_fault = [at for name, at in parser.declared_at.items() if repr(name) in str(error)]
        raise parser.error(str(error), max(at_fault, default=None)) from None


def _spelled(labels: Iterable[Hashable]) -> list[str]:
    texts = list(map(str, labels))
    if len(set(texts)) < len(texts) or any(re.search(r'["\n\r]', text) for text in texts):
        raise ValueError(
            f"BIF needs names that are distinct as text, with no quote or line break: {texts[:20]}"
        )
    return [text if re.fullmatch(_BARE, text) else f'"{text}"' for text in texts]


def write_bif(model: BayesNet, path: FilePath) -> None:
    """Write a Bayesian network as a BIF file, with every digit of its probabilities.

    Parameters
    ----------
    model : BayesNet
        Of Categorical nodes. Names and states become text, quoted where they must be.
    path : str or path
        The file is gzipped if its name ends in .gz.

    Examples
    --------
    >>> model = ef.BayesNet([("a", "b")]).fit({"a": ["x", "y"], "b": ["u", "v"]}).model
    >>> ef.write_bif(model, "net.bif")
    >>> ef.read_bif("net.bif") == model
    True
    """
    if not isinstance(model, BayesNet) or len(model.states) < len(model.nodes):
        raise TypeError(
            f"write_bif takes a BayesNet of Categorical nodes and then a path, not {model!r}"
        )
    model.require_set("write_bif")
    names = dict(zip(model.nodes, _spelled(model.nodes), strict=True))
    states = {name: _spelled(labels or ()) for name, labels in model.states.items()}
    lines = ["network unknown {", "}"]
    for name, labels in states.items():
        kind = f"  type discrete [ {len(labels)} ] {{ {', '.join(labels)} }};"
        lines += [f"variable {names[name]} {{", kind, "}"]
    for name in model.nodes:
        parents = model.parents(name)
        given = f" | {', '.join(names[parent] for parent in parents)}" if parents else ""
        lines.append(f"probability ( {names[name]}{given} ) {{")
        combinations = product(*(states[parent] for parent in parents))
        rows = model.table(name).reshape(-1, len(states[name])).tolist()
        for combination, row in zip(combinations, rows, strict=True):
            opening = f"({', '.join(combination)})" if parents else "table"
            lines.append(f"  {opening} {', '.join(map(repr, row))};")
        lines.append("}")
    write_text(path, "\n".join(lines) + "\n")
