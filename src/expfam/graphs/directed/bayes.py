"""The Bayesian network."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from expfam._types import Array, Floats, Seed, Shape, Values
from expfam.core.draws import Sample
from expfam.core.model import Model
from expfam.core.reading import Reader
from expfam.core.stats import Stats
from expfam.data.blas import blas_for
from expfam.data.columns import Data
from expfam.data.frames import labelled_frame, with_gaps_filled
from expfam.data.limits import checked_count
from expfam.data.networkx_graphs import directed_edges, is_networkx
from expfam.families.vector.multivariate_normal import MultivariateNormal
from expfam.fitting.iterative import checked_start
from expfam.fitting.latent import checked_em
from expfam.graphs.directed import interventions, leaves, queries, sampling, uncertainty
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.counting import count_cells, require_countable
from expfam.graphs.directed.dag import Dag
from expfam.graphs.directed.declared import declare
from expfam.graphs.directed.driver import Settings, fit_network
from expfam.graphs.directed.em import EStep
from expfam.graphs.directed.structure.learner import SCORES, Learner
from expfam.graphs.directed.structure.rules import checked_rules
from expfam.graphs.directed.structure.table import read_table
from expfam.graphs.directed.summaries import Counted, NetworkSummary
from expfam.graphs.directed.survey import survey
from expfam.graphs.factors import Factor
from expfam.graphs.inference.graph import States
from expfam.graphs.posterior import Leaves
from expfam.graphs.reading import of_whole_rows, refuse_batches
from expfam.results.fit import Fit
from expfam.solvers.em import EM


class BayesNet(Directed):
    """A Bayesian network: the product over the nodes of p(node | its parents).

    Give the graph, and `fit` estimates the rest from a frame or a dict of columns, which may have
    gaps; or let `BayesNet.learn` find the graph too. Then `infer` answers one query, `predict`,
    `predict_proba` and `impute` answer one for each row, `do` sets nodes, and `sample` draws rows.

    Parameters
    ----------
    edges : list of pairs, or networkx.DiGraph
        Each is (parent, child). They must form no cycle.
    nodes : mapping or list, optional
        From a name to its family, which is `Categorical` by default. Any univariate family gets its
        own parameters for each combination of the node's Categorical parents, and a `Regression`
        takes other parents as its columns. A list of names adds nodes that have no edges.
    states : mapping, optional
        From a Categorical node to its labels, or their count. Otherwise a fit takes those that the
        column's type declares, or else the labels seen, sorted.
    latent : list, optional
        Categorical nodes that are never observed. They have two states by default.
    tables : mapping, optional
        From a Categorical node to probabilities that are held fixed, with an axis for each parent
        and then its own.

    Attributes
    ----------
    nodes, edges, states, latent
        The structure. The parameters are in `table(name)` and `node(name)`, and a fit names them
        "node.parameter".

    Examples
    --------
    Estimate the tables, and reason from an effect to its cause:

    >>> days = {
    ...     "rain": ["no", "no", "no", "no", "yes", "yes"],
    ...     "grass": ["dry", "dry", "dry", "wet", "wet", "wet"],
    ... }
    >>> model = ef.BayesNet([("rain", "grass")]).fit(days).model
    >>> model.table("grass")
    array([[0.75, 0.25],
           [0.  , 1.  ]])
    >>> model.infer({"grass": "wet"}).marginals["rain"].round(3)
    array([0.333, 0.667])

    A node of another family, under a parent that is never observed:

    >>> net = ef.BayesNet([("kind", "size")], {"size": ef.Normal()}, latent=["kind"])
    >>> fit = net.fit({"size": [1, 2, 3, 11, 12, 13]}, rng=0)
    >>> np.sort(fit.params["size.mean"]).round(3)
    array([ 2., 12.])
    """

    def __init__(
        self,
        edges: Any,
        nodes: Any = None,
        states: Mapping[Hashable, Any] | None = None,
        latent: Sequence[Hashable] = (),
        tables: Mapping[Hashable, Any] | None = None,
    ) -> None:
        if is_networkx(edges):
            given = nodes if isinstance(nodes, Mapping) else dict.fromkeys(nodes or ())
            edges, nodes = directed_edges(edges), {**dict.fromkeys(edges), **given}
        latent = (latent,) if isinstance(latent, str) else tuple(latent)
        states, tables = states or {}, dict(tables or {})
        dag = Dag(edges, nodes, [*states, *latent, *tables])
        variables, parts = declare(dag, states, latent, tables)
        super().__init__(dag, variables, parts, latent)

    def structure(self) -> dict[str, object]:
        blank_families = {
            name: family.with_values(dict.fromkeys(family.domains))
            for name, family in self.dag.families.items()
        }
        states = self.known_states()
        return {
            "edges": self.edges,
            "nodes": blank_families,
            "states": states,
            "latent": self.latent,
        }

    def __repr__(self) -> str:
        edges = self.edges
        shown = f"<{len(self.nodes)} nodes, {len(edges)} edges>"
        if 0 < len(edges) <= 8:
            shown = repr(edges)
        return f"BayesNet({shown}{'' if self.free_parameters() else ', tables=...'})"

    def to_multivariate_normal(self) -> MultivariateNormal:
        """The joint distribution of a linear-Gaussian network.

        Every node must be a `Normal`, or a Normal `Regression` with the identity link. One that
        `do` has set is a constant, and is left out.

        Returns
        -------
        MultivariateNormal
            Its columns are named as the nodes, and its `condition` answers queries.

        Examples
        --------
        >>> line = ef.Regression(ef.Normal(sd=1), "y", "x", intercept=0, coef=[2])
        >>> net = ef.BayesNet([("x", "y")], {"x": ef.Normal(mean=0, sd=1), "y": line})
        >>> net.to_multivariate_normal().cov
        array([[1., 2.],
               [2., 5.]])
        """
        self.require_set("to_multivariate_normal")
        return self.joint_normal

    # Queries

    # A network is never a batch, so this takes neither by= nor axis=.
    def logpdf(self, data: Any, *, workers: int | None = None) -> Any:  # type: ignore[override]
        """Each row's log probability, with its gaps summed out.

        Parameters
        ----------
        data : frame, dict of columns, array, scan, stream or Dask collection
            The rows. A label that is not one of its node's states is a DataError.
        workers : int, optional
            Threads; all the usable cores by default.

        Returns
        -------
        array

        Examples
        --------
        >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> net = ef.BayesNet([("rain", "wet")], tables=tables)
        >>> np.exp(net.logpdf({"rain": [1, None], "wet": [1, 1]})).round(2)
        array([0.18, 0.26])
        """
        self.require_set("logpdf")
        return queries.logpdf(self, data, workers)

    def logpdf_rows(self, data: Data) -> Floats:
        return queries.logpdf_rows(self, data)

    def predict_proba(self, data: Any, target: Hashable, *, workers: int | None = None) -> Floats:
        """The probability of each of the target's states, given the other cells of each row.

        Parameters
        ----------
        data : frame, dict of columns, array, scan, stream or Dask collection
            The rows. The target's own column is not read, and may be absent.
        target : hashable
            A Categorical node.
        workers : int, optional
            Threads; all the usable cores by default.

        Returns
        -------
        array of shape (rows, states)

        Examples
        --------
        >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> net = ef.BayesNet([("rain", "wet")], tables=tables)
        >>> net.predict_proba({"wet": [0, 1]}, "rain").round(3)
        array([[0.973, 0.027],
               [0.308, 0.692]])
        """
        self.require_set("predict_proba")
        return queries.predict_proba(self, data, target, workers)

    def predict(self, data: Any, target: Hashable, *, workers: int | None = None) -> Array:
        """The target's likeliest state, or else its mean, given the other cells of each row.

        Parameters
        ----------
        data : frame, dict of columns, array, scan, stream or Dask collection
            The rows. The target's own column is not read, and may be absent.
        target : hashable
            A Categorical node, a node with no children, or any of a linear-Gaussian network.
        workers : int, optional
            Threads; all the usable cores by default.

        Returns
        -------
        array

        Examples
        --------
        >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> net = ef.BayesNet([("rain", "wet")], tables=tables)
        >>> net.predict({"wet": [0, 1]}, "rain")
        array([0, 1])
        """
        self.require_set("predict")
        return queries.predict(self, data, target, workers)

    def do(self, settings: Mapping[Hashable, Any]) -> BayesNet:
        """The network in which some nodes are set from outside, as in an experiment.

        Unlike evidence, that says nothing of their causes. It is only as right as the directions of
        the edges, and data alone do not settle all of those.

        Parameters
        ----------
        settings : mapping
            From a node to its state, or to a number if it is not Categorical.

        Returns
        -------
        BayesNet
            Those nodes have no parents, and are certain of their values.

        Examples
        --------
        >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> net = ef.BayesNet([("rain", "wet")], tables=tables)
        >>> net.do({"wet": 1}).infer().marginals["rain"].round(3)
        array([0.8, 0.2])
        """
        self.require_set("do")
        return BayesNet(*interventions.intervened(self, settings), latent=self.latent)

    def impute(self, data: Any, *, workers: int | None = None) -> Any:
        """The data with each row's gaps filled by their jointly likeliest states.

        A node that is Normal, and linear in its parents, gets its mean given those states and the
        rest of the row. A gap in a node of any other family is refused.

        Parameters
        ----------
        data : frame, dict of columns or array
            The rows.
        workers : int, optional
            Threads; all the usable cores by default.

        Returns
        -------
        frame, dict or array
            A copy in the same container. Columns that are no nodes are kept, and each latent node
            gains one.

        Examples
        --------
        >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> net = ef.BayesNet([("rain", "wet")], tables=tables)
        >>> net.impute({"rain": [None, 0], "wet": [1, None]})
        {'rain': array([1, 0]), 'wet': array([1, 0])}
        """
        self.require_set("impute")
        read = self.row_spec.read(data)
        columns = queries.filled_columns(self, self.row_spec.aligned(read), workers)
        return with_gaps_filled(data, read, columns)

    def _split_evidence(
        self, evidence: Mapping[Hashable, Any] | None
    ) -> tuple[Mapping[Hashable, Any] | None, list[Factor]]:
        return queries.split_evidence(self, evidence)

    def _leaves(self, evidence: Mapping[Hashable, Any] | None) -> Leaves | None:
        return partial(leaves.marginal, self, dict(evidence or {})) if self.dag.others else None

    # Draws

    def sample(
        self, n: int, *, rng: Seed = None, backend: str | None = None, workers: int | None = None
    ) -> Any:
        """Draw independent rows.

        Parameters
        ----------
        n : int
            How many.
        rng : int or numpy.random.Generator, optional
            The seed.
        backend : {"pandas", "polars", "pyarrow"}, optional
            By default, the first that is installed.
        workers : int, optional
            Threads. The draws do not depend on it.

        Returns
        -------
        frame
            A column for each node. Text labels come as categories.

        Examples
        --------
        >>> tables = {"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]}
        >>> ef.BayesNet([("rain", "wet")], tables=tables).sample(5, rng=0).shape
        (5, 2)
        """
        self.require_set("sample")
        columns = sampling.draw_columns(self, checked_count(n), np.random.default_rng(rng), workers)
        return labelled_frame(columns, backend)

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        rows: Sample = self.sample(size[0], rng=rng)
        return rows

    def chain_starts(self, chains: int, rng: np.random.Generator) -> States:
        """The network's own draws, which are always possible."""
        super().chain_starts(chains, rng)  # for its checks
        return np.ascontiguousarray(sampling.draw_codes(self, chains, rng, 1))

    # Fitting

    def stats(self, data: Any, **options: Any) -> Stats:
        """The counts of a network of Categorical nodes, from complete rows.

        Parameters
        ----------
        data : frame, dict of columns, array, scan, stream or Dask collection
            The rows.
        **options
            `sample_weight`, `workers`, `progress` and `max_memory`.

        Returns
        -------
        Stats
            They add with +, and `fit` takes them in place of data.

        Examples
        --------
        >>> net = ef.BayesNet([("a", "b")])
        >>> total = net.stats({"a": [0], "b": [0]}) + net.stats({"a": [1, 1, 1], "b": [0, 1, 1]})
        >>> net.fit(total).model.table("a")
        array([0.25, 0.75])
        """
        refuse_batches(options)
        require_countable(self)
        return of_whole_rows(count_cells(self, self.open_rows(data, **options)))

    def fit(
        self,
        data: Any,
        *,
        pseudocount: float = 0,
        equivalent_sample_size: float = 0,
        solver: EM | None = None,
        start: Model | None = None,
        rng: Seed = None,
        **options: Any,
    ) -> Fit[BayesNet]:
        """Estimate what was left out: by counting or, with gaps or latent nodes, by EM.

        A combination of parents that no row has gets a uniform row of a table, and in any other
        family the fit of all the rows. The summary lists those.

        Parameters
        ----------
        data : frame, dict of columns, array, scan, stream, Dask collection or Stats
            Columns that are no nodes, or are latent, are ignored. An array has its columns in the
            order of `nodes`.
        pseudocount : float
            Added to each cell of each free table. Such a fit has no standard errors.
        equivalent_sample_size : float
            In place of that, the BDeu prior: this weight is spread evenly over each free table.
        solver : EM, optional
            The settings of EM, where it is needed.
        start : BayesNet, optional
            Where EM begins.
        rng : int or numpy.random.Generator, optional
            The seed of EM's random starts, which a latent node needs.
        **options
            `sample_weight`, `workers`, `progress` and `max_memory`, as for a family.

        Returns
        -------
        Fit
            After EM, `with_stderr(data)` adds the standard errors.

        Examples
        --------
        >>> net = ef.BayesNet([("a", "b")])
        >>> net.fit({"a": [0, 0, 1], "b": [0, 1, 1]}, pseudocount=1).params["a.probs"]
        array([0.6, 0.4])
        >>> net.fit({"a": [0, 0, 1, None], "b": [0, 1, 1, 0]}).params["a.probs"].round(3)
        array([0.75, 0.25])
        """
        self.require_free()
        refuse_batches(options)
        start = None if start is None else checked_start(self, start)
        assert isinstance(start, Directed | None)
        settings = Settings.of_priors(pseudocount, equivalent_sample_size)
        settings = settings._replace(solver=checked_em(solver), start=start, rng=rng)
        with self.blas_limit():
            return fit_network(self, data, settings, options)

    @staticmethod
    def learn(
        data: Any,
        score: str = "bic",
        max_parents: int | None = None,
        require: Any = (),
        forbid: Any = (),
        start: Any = None,
        rng: Seed = None,
        *,
        nodes: Mapping[Hashable, Any] | None = None,
        states: Mapping[Hashable, Any] | None = None,
        pseudocount: float = 0,
        equivalent_sample_size: float = 0,
        **options: Any,
    ) -> Fit[BayesNet]:
        """Find the graph with the best score, and fit it.

        Every column is a node. Labels, and whole numbers with up to 20 values, are Categorical. Any
        other is Normal, and linear in its parents. Rows with gaps are kept, by structural EM.

        Parameters
        ----------
        data : frame, dict of columns, array, scan, stream or Dask collection
            The rows, which must fit in memory.
        score : {"bic", "bdeu"}
            The log-likelihood less log(n) / 2 for each parameter; or, for labels alone, the
            marginal likelihood under the BDeu prior.
        max_parents : int, optional
            The most for one node. With 1 the graph is Chow and Liu's tree, less any edge that the
            score does not pay for.
        require, forbid : list of pairs, optional
            Edges (parent, child) that the graph must have, and that it must not.
        start : BayesNet, networkx.DiGraph or list of pairs, optional
            The graph from which the search begins.
        rng : int or numpy.random.Generator, optional
            The seed of the search. Without one, the same data give the same graph.
        nodes : mapping, optional
            From some columns to `Categorical()` or `Normal()`, to say which they are.
        states : mapping, optional
            From some columns to their labels, as in the constructor.
        pseudocount, equivalent_sample_size : float
            They smooth the tables, as in `fit`. The second is the prior of "bdeu" too, which is
            otherwise worth 1 row.
        **options
            `sample_weight`, `workers`, `progress` and `max_memory`, as for a family.

        Returns
        -------
        Fit
            Its model's `edges` are the graph. Graphs that fit equally may differ in the direction
            of some edges, so those are not evidence of cause.

        Examples
        --------
        >>> tables = {"a": [0.5, 0.5], "b": [0.5, 0.5], "c": [[[0.9, 0.1], [0.5, 0.5]]] * 2}
        >>> rows = ef.BayesNet([("a", "c"), ("b", "c")], tables=tables).sample(2000, rng=0)
        >>> ef.BayesNet.learn(rows, forbid=[("c", "b")]).model.edges
        [('b', 'c')]
        """
        refuse_batches(options)
        if not isinstance(score, str) or score.lower() not in SCORES:
            raise ValueError(f"score must be one of {SCORES}, not {score!r}")
        settings = Settings.of_priors(pseudocount, equivalent_sample_size)
        with np.errstate(all="ignore"):
            table = read_table(data, nodes, states, options)
            rules = checked_rules(table, max_parents, require, forbid, start)
            with blas_for(table.states.count(None)):
                return Learner(
                    table, rules, score.lower(), BayesNet, settings, options, rng
                ).learn()

    def score_fixed(self, data: Any, **reading: Any) -> Fit[BayesNet]:
        return fit_network(self, data, Settings(), reading)

    def summarise_all(self, rows: Reader) -> NetworkSummary:
        return EStep(self, rows, survey(self, rows).tally)(self)

    # Uncertainty. After EM, the covariance comes from `with_stderr`.

    def estimate_covariance(self, summary: NetworkSummary, free: tuple[str, ...]) -> Floats | None:
        return None if isinstance(summary, Counted) else summary.covariance

    def standard_errors(self, summary: NetworkSummary, free: tuple[str, ...]) -> Values:
        if isinstance(summary, Counted):
            return uncertainty.standard_errors(self, summary)
        return super().standard_errors(summary, free)

    def estimate_dependence(self, summary: NetworkSummary, free: tuple[str, ...]) -> Floats | None:
        if isinstance(summary, Counted):
            return uncertainty.dependence(self, summary, free)
        return summary.covariance
