"""The UAI competition's formats. Variables and states are the integers from 0."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from expfam._types import Floats
from expfam.graphs.network import Network
from expfam.graphs.undirected.markov import MarkovNet
from expfam.io.text import FilePath, Words, write_text

_WORDS = r"#[^\n]*|([^\s#]+)"
MAX_STATES = 2**16
MAX_AXES = 60  # of a table, within NumPy's limit
MAX_LOG = 708  # the largest logarithm, of either sign, whose exponential is a normal float64


def read_uai(path: FilePath) -> MarkovNet:
    """Read a network from a file in the UAI competition's format.

    Parameters
    ----------
    path : str or path
        A MARKOV or BAYES file, gzipped if its name ends in .gz.

    Returns
    -------
    MarkovNet
        Its variables and states are the integers from 0.

    Examples
    --------
    >>> ef.write_uai(ef.MarkovNet([("a", "b")], potentials=[[[1, 2], [3, 4]]]), "net.uai")
    >>> ef.read_uai("net.uai").infer().marginals
    {0: array([0.3, 0.7]), 1: array([0.4, 0.6])}
    """
    words = Words(path, _WORDS)
    if (kind := words.take("MARKOV or BAYES").upper()) not in ("MARKOV", "BAYES"):
        raise words.error("a UAI file starts with MARKOV or BAYES")
    n = words.whole("the number of variables", 1, len(words.words))
    cards = [words.whole("a number of states", 1, MAX_STATES) for _ in range(n)]
    if sum(cards) > 2**20 + len(words.words):
        raise words.error("the variables have more states than the tables could cover")
    n_tables = words.whole("the number of tables", 0, len(words.words))
    scopes = [_read_scope(words, n) for _ in range(n_tables)]
    tables = []
    for number, scope in enumerate(scopes):
        table = _read_table(words, number, [cards[v] for v in scope])
        if not scope:  # a constant, which any variable can carry
            scopes[number], table = [0], np.full(cards[0], table)
        elif kind == "BAYES":
            _require_conditional(table, number, words)
        tables.append(table)
    words.finish()
    for unused in sorted(set(range(n)).difference(*scopes)):
        scopes.append([unused])
        tables.append(np.ones(cards[unused]))
    return MarkovNet(scopes, dict(enumerate(cards)), tables)


def _read_scope(words: Words, n_variables: int) -> list[int]:
    size = words.whole("a table's number of variables", 0, min(n_variables, MAX_AXES))
    scope = [words.whole("a variable", 0, n_variables - 1) for _ in range(size)]
    if len(set(scope)) < size:
        raise words.error("a table repeats a variable")
    return scope


def _read_table(words: Words, number: int, shape: list[int]) -> Floats:
    size = words.whole(f"the size of table {number}", prod(shape), prod(shape))
    table = words.weights(size, f"table {number}").reshape(shape)
    if not table.any():
        raise words.error(f"table {number} is all 0")
    return table


def _require_conditional(table: Floats, number: int, words: Words) -> None:
    """A row of zeros, or part of one, is how evidence is often entered. More than 1 is not."""
    if (largest := table.sum(axis=-1).max()) > 1.01:
        raise words.error(
            f"table {number} of a BAYES file has a row that sums to {largest:.3g}. The order of a "
            "table must have its last variable, the child, varying fastest; pgmpy writes another "
            "order. Write a BIF file there instead."
        )


def read_uai_evidence(path: FilePath) -> dict[int, int]:
    """Read a UAI evidence file.

    Parameters
    ----------
    path : str or path
        It has a count and then pairs of variable and state, with or without a 1 before them.

    Returns
    -------
    dict
        From each observed variable to its state, as `infer` takes it.

    Examples
    --------
    >>> with open("net.uai.evid", "w") as file:
    ...     print("2  0 1  3 0", file=file)
    >>> ef.read_uai_evidence("net.uai.evid")
    {0: 1, 3: 0}
    """
    words = Words(path, _WORDS)
    n_words = len(words.words)
    if n_words % 2 == 0 and words.words[:2] == ["1", str(n_words // 2 - 1)]:
        words.take("the number of samples")
    n_observed = words.whole("the number of observed variables", 0, 2**31) if n_words else 0
    evidence: dict[int, int] = {}
    for _ in range(n_observed):
        variable, state = words.whole("a variable", 0, 2**31), words.whole("a state", 0, 2**31)
        if evidence.setdefault(variable, state) != state:
            raise words.error(f"variable {variable} has two states")
    words.finish()
    return evidence


def write_uai(model: Network, path: FilePath) -> None:
    """Write any discrete network as a MARKOV file of the UAI competition.

    Parameters
    ----------
    model : BayesNet, MarkovNet or Ising
        Its names and labels become their positions.
    path : str or path
        The file is gzipped if its name ends in .gz.

    Examples
    --------
    >>> ef.write_uai(ef.Ising(3, field=0, coupling=0.5), "spins.uai")
    >>> ef.read_uai("spins.uai").states
    {0: (0, 1), 1: (0, 1), 2: (0, 1)}
    """
    if not isinstance(model, Network) or model.row_spec.measure != "mass":
        raise TypeError(f"write_uai takes a network and then a path, not {model!r}")
    model.require_set("write_uai")
    graph, tables = model.graph, _potentials(model)
    lines: list[Sequence[float]] = [[len(graph)], graph.cards.tolist(), [len(tables)]]
    lines += [[len(scope), *scope] for scope in graph.scope_list]
    for table in tables:
        lines += [[], [table.size], *table.reshape(-1, table.shape[-1]).tolist()]
    write_text(path, "MARKOV\n" + "".join(" ".join(map(str, line)) + "\n" for line in lines))


def _potentials(model: Network) -> list[Floats]:
    """The table of each factor."""
    logs = model.log_tables
    # Unless it holds logarithms, a MarkovNet's own tables keep every digit that was given.
    if isinstance(model, MarkovNet) and model.exact_logs is None and (own := model.potentials):
        return own
    if np.abs(logs[np.isfinite(logs)]).max(initial=0) > MAX_LOG:
        raise ValueError("This model's potentials are beyond float64, and so a UAI file")
    return model.graph.split(np.exp(logs))
