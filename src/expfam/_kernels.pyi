from enum import IntEnum
from typing import Any, final

import numpy as np
from typing_extensions import disjoint_base

_Array = np.ndarray
_Bounds = tuple[float, float, bool]

WIDEST_WITHOUT_BLAS: int

class Gap(IntEnum):
    SQUARE = 0
    LOG = 1
    INVERSE_LOG = 2
    LOG_BOTH = 3
    RECIPROCAL = 4
    LOG_SQUARE = 5
    COUNT = 6
    CIRCLE = 7

# packs.pxi, vector_math.pxi, arrays.pxi, tiles.pxi
def runs_avx2() -> bool: ...
def instruction_set() -> str: ...
def vector_math(x: _Array) -> _Array: ...
def readable(array: _Array) -> bool: ...
def all_within(values: _Array, bounds: _Bounds) -> bool: ...

# special.pxi
log_ratio: np.ufunc
log_shortfall: np.ufunc
poisson_divergence: np.ufunc
gamma_peak: np.ufunc
poisson_peak: np.ufunc
digamma_gaps: np.ufunc
digamma_drops: np.ufunc
resultant: np.ufunc

# gaps.pxi, extremes.pxi, scatter.pxi
def gaps(
    kind: int,
    values: _Array,
    weights: _Array | None,
    codes: _Array | None,
    n_groups: int,
    bounds: _Bounds,
) -> _Array: ...
def pool_gaps(kind: int, parts: _Array, codes: _Array, n_groups: int) -> _Array: ...
def extremes(
    values: _Array, weights: _Array | None, codes: _Array | None, n_groups: int, bounds: _Bounds
) -> _Array: ...
def scatter(
    values: _Array, weights: _Array | None, edges: _Array, offsets: _Array | None = None
) -> tuple[_Array, _Array, _Array, _Array]: ...

# counts.pxi, encode.pxi
def count_small(values: _Array, weights: _Array | None) -> tuple[_Array, float] | None: ...
def group_sums(
    values: _Array, weights: _Array | None, codes: _Array | None, n_groups: int
) -> _Array: ...
def group_order(codes: _Array, n_groups: int) -> tuple[_Array, _Array]: ...
def encode_records(values: _Array) -> tuple[_Array, _Array]: ...
def rank_dense(values: _Array, least: int, span: int) -> tuple[_Array, _Array]: ...
def encode_objects(values: _Array) -> tuple[_Array, _Array]: ...

# roots.pxi
solve_gamma_shape: np.ufunc
solve_digamma: np.ufunc
solve_beta_shape: np.ufunc
solve_kappa: np.ufunc
solve_log_series: np.ufunc

def solve_dirichlet(means: Any, gaps: Any, max_steps: int) -> tuple[_Array, _Array]: ...
def solve_size(
    values: _Array, weights: _Array, edges: _Array, means: _Array, starts: _Array, max_steps: int
) -> tuple[_Array, _Array]: ...

# logsumexp.pxi
def logsumexp_rows(values: _Array, out: _Array) -> None: ...

# losses.pxi, descent.pxi
sphere_peak: np.ufunc

class Loss(IntEnum):
    LOG_LINEAR = 0
    LOGITS = 1
    LOG_SERIES = 2
    NEGATIVE_BINOMIAL = 3
    GAMMA = 4
    INVERSE_GAUSSIAN = 5
    DIRICHLET = 6
    SPHERE = 7
    GAUSSIAN = 8

class Descent(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    STALLED = 2
    DIVERGED = 3

@disjoint_base
class Function:
    def __init__(self, size: int, python: Any) -> None: ...
    @property
    def size(self) -> int: ...
    def __call__(self, x: _Array) -> tuple[float, _Array]: ...

@final
class LossSum(Function):
    def __init__(self, terms: Any, free: _Array) -> None: ...

def descend(
    function: Function, path: _Array, trace: _Array, step: float, search: bool, tol: float
) -> tuple[int, Descent, float]: ...

# random.pxi, factors.pxi, elimination.pxi, clique_tiles.pxi, local_updates.pxi
PACK: int
STREAM_WORDS: int

def random_words(seeds: _Array, count: int) -> list[int]: ...

@final
class Factors:
    n_vars: int
    n_factors: int
    n_cells: int
    n_states: int
    widest: int
    def __init__(self, cards: Any, edges: Any, scopes: Any) -> None: ...
    def count(self, rows: _Array, weights: _Array | None) -> _Array: ...
    def score(self, tables: _Array, rows: _Array) -> _Array: ...

class Sweep(IntEnum):
    SUM = 0
    MAXIMISE = 1
    SPREAD = 2

@final
class Tree:
    n_messages: float
    n_entries: float
    def __init__(self, graph: Factors, order: _Array, tables: _Array) -> None: ...
    def plan(self, evidence: _Array, max_memory: float) -> bool: ...
    def advance(
        self, sweep: int, counts: _Array | None, marginals: _Array | None, budget: float
    ) -> bool: ...
    def log_total(self) -> float: ...
    def sample(self, n: int, seeds: _Array | None) -> _Array: ...
    def each_row(
        self,
        rows: _Array,
        weights: _Array | None,
        sweep: int,
        totals: _Array,
        counts: _Array | None,
        marginals: _Array | None,
        max_memory: float,
        budget: float,
    ) -> int: ...

def walsh_stages(values: _Array, first: int, last: int) -> None: ...
def gibbs_factors(
    graph: Factors,
    tables: _Array,
    moving: _Array,
    states: _Array,
    seeds: _Array,
    sweeps: int,
    kept: _Array | None,
    isolated: Tree | None = None,
    blocks: tuple[Tree, ...] = (),
) -> None: ...
def mean_field_sweeps(
    graph: Factors, tables: _Array, moving: _Array, q: _Array, sweeps: int, tol: float
) -> tuple[float, float]: ...

# ising_graph.pxi, ising_lattice.pxi
def colour_graph(edges: _Array, neighbours: _Array) -> _Array: ...

@final
class SpinPacks:
    def __init__(
        self, edges: _Array, neighbours: _Array, fields: _Array, couplings: _Array, reach: _Array
    ) -> None: ...
    def sweep(
        self,
        states: _Array,
        seeds: _Array,
        start: int,
        stop: int,
        sweeps: int,
        sums: _Array | None,
        kept: _Array | None,
    ) -> None: ...

@final
class SpinLattice:
    half: int
    margin: int
    size: int
    def __init__(
        self, beside: _Array, parities: _Array, length: int, wraps: bool, thresholds: Any
    ) -> None: ...
    def sweep(
        self, states: _Array, seeds: _Array, start: int, stop: int, sweeps: int, sums: _Array | None
    ) -> None: ...

# pseudolikelihood.pxi
def pack_spins(values: _Array, low: float, high: float) -> _Array | None: ...
def count_pairs(words: _Array, pairs: _Array, weights: _Array | None) -> _Array: ...
def logistic_conditionals(
    bits: _Array, weights: _Array, coefficients: _Array, curved: bool
) -> tuple[float, _Array, _Array]: ...
def factor_conditionals(
    graph: Factors, tables: _Array, rows: _Array, weights: _Array, by_row: bool
) -> tuple[float, _Array]: ...
def site_slopes(graph: Factors, tables: _Array, state: _Array) -> tuple[_Array, _Array, _Array]: ...

# gaussians.pxi, chains.pxi
class Stage(IntEnum):
    FUSED = 0
    SCORES = 1
    WEIGHED = 2

def gaussian_pass(
    values: _Array,
    weights: _Array | None,
    means: _Array,
    factors: _Array,
    offsets: _Array,
    stage: int,
    table: _Array | None,
) -> Any: ...
def responsibilities(scores: _Array) -> _Array: ...
def fill_gaussian(
    x: _Array, mean: _Array, precision: _Array, weights: _Array | None
) -> tuple[_Array, _Array]: ...
def forward_backward(
    table: _Array,
    edges: _Array,
    initial: _Array,
    transition: _Array,
    weights: _Array | None,
    steps: _Array | None,
) -> tuple[_Array, _Array]: ...
def smooth_windows(
    scores: _Array, windows: _Array, weights: _Array, initial: _Array, transition: _Array, lend: Any
) -> tuple[float, _Array, _Array, _Array] | None: ...
def least_fill_order(
    edges: _Array, neighbours: _Array, cards: _Array, weighted: bool, noise: _Array, limit: float
) -> _Array: ...
def viterbi(table: _Array, edges: _Array, initial: _Array, transition: _Array) -> _Array: ...
def walk_chain(cumulative: _Array, uniforms: _Array, edges: _Array) -> _Array: ...
def ancestral(
    graph: Factors, cumulative: _Array, order: _Array, rows: _Array, seeds: _Array
) -> None: ...
