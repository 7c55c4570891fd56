"""The UAI competition's formats. Variables and states are the integers from 0."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from expfam.graphs.network import Network
from expfam.graphs.undirected.markov import MarkovNet
from expfam.io.text import FilePath, Words, write_text

_WORDS = r"#[^\n]*|([^\s#]+)"
MAX_STATES = 2**16


def read_uai(path: FilePath) -> MarkovNet:
    """A MARKOV or BAYES file, plain or gzipped, as a Markov network."""
    words = Words(path, _WORDS)
    if (kind := words.take("MARKOV or BAYES").upper()) not in ("MARKOV", "BAYES"):
        raise words.error("a UAI file starts with MARKOV or BAYES")
    n = words.whole("the number of variables", 1, len(words.words))
    cards = [words.whole("a number of states", 1, MAX_STATES) for _ in range(n)]
    if sum(cards) > 2**20 + len(words.words):
        raise words.error("the variables have more states than the tables could cover")
    scopes = []
    for _ in range(words.whole("the number of tables", 0, len(words.words))):
        size = words.whole("a table's number of variables", 0, min(n, 60))
        scopes.append([words.whole("a variable", 0, n - 1) for _ in range(size)])
        if len(set(scopes[-1])) < size:
            raise words.error("a table repeats a variable")
    tables = []
    for number, scope in enumerate(scopes):
        shape = [cards[v] for v in scope]
        size = words.whole(f"the size of table {number}", prod(shape), prod(shape))
        tables.append(words.weights(size, f"table {number}").reshape(shape))
        if not tables[-1].any():
            raise words.error(f"table {number} is all 0")
        if kind == "BAYES" and scope:
            _require_conditional(tables[-1], number, words)
        if not scope:
            scopes[number], tables[-1] = [0], np.full(cards[0], tables[-1])
    words.finish()
    for v in sorted(set(range(n)).difference(*scopes)):
        scopes.append([v])
        tables.append(np.ones(cards[v]))
    return MarkovNet(scopes, dict(enumerate(cards)), tables)


def _require_conditional(table: np.ndarray, number: int, words: Words) -> None:
    """A row of zeros, or part of one, is how evidence is often entered. More than 1 is not."""
    if (largest := table.sum(axis=-1).max()) > 1.01:
        raise words.error(
            f"table {number} of a BAYES file has a row that sums to {largest:.3g}. The order of a "
            "table must have its last variable, the child, varying fastest; pgmpy writes another "
            "order. Write a BIF file there instead."
        )


def read_uai_evidence(path: FilePath) -> dict[int, int]:
    """A count and then pairs of variable and state, with or without a 1 before them."""
    words, evidence = Words(path, _WORDS), {}  # type: ignore[var-annotated]
    if (
        len(words.words) % 2 == 0
        and words.peek() == "1"
        and words.words[1] == str(len(words.words) // 2 - 1)
    ):
        words.take("the number of samples")
    for _ in range(words.whole("the number of observed variables", 0, 2**31) if words.words else 0):
        variable, state = words.whole("a variable", 0, 2**31), words.whole("a state", 0, 2**31)
        if evidence.setdefault(variable, state) != state:
            raise words.error(f"variable {variable} has two states")
    words.finish()
    return evidence


def write_uai(model: Network, path: FilePath) -> None:
    """Any discrete network as a MARKOV file. Names and labels become their positions."""
    if not isinstance(model, Network) or model.row_spec.measure != "mass":
        raise TypeError(f"write_uai takes a network and then a path, not {model!r}")
    model.require_set("write_uai")
    graph, logs = model.graph, model.log_tables
    tables = getattr(model, "potentials", None)
    if tables is None or (isinstance(model, MarkovNet) and model.exact_logs is not None):
        if np.abs(logs[np.isfinite(logs)]).max(initial=0) > 708:
            raise ValueError("This model's potentials are beyond float64, and so a UAI file")
        tables = graph.split(np.exp(logs))
    rows: list[Any] = [
        [len(graph)],
        graph.cards,
        [len(tables)],
        *([len(s), *s] for s in graph.scope_list),
    ]
    for table in tables:
        rows += [[], [table.size], *table.reshape(-1, table.shape[-1]).tolist()]
    write_text(path, "MARKOV\n" + "".join(" ".join(map(str, row)) + "\n" for row in rows))
