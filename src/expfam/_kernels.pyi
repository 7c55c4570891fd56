from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Literal, Protocol, TypeAlias, final, overload, type_check_only

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

from expfam._types import Array, Bools, Codes, Floats, Ints, Records

_Numbers: TypeAlias = NDArray[np.number | np.bool_]  # of any width, read without a copy
_Operand: TypeAlias = _Numbers | float
_Edges: TypeAlias = Ints | NDArray[np.int64]  # run i lies between entries i and i + 1
_Steps: TypeAlias = NDArray[np.int32]  # how many each root took
_Words: TypeAlias = NDArray[np.uint64]  # packed bits, or the states of random generators
_Marks: TypeAlias = NDArray[np.uint8]  # 0 or 1
_Bounds: TypeAlias = tuple[float, float, bool]  # low, high, and whether only whole numbers
_Form: TypeAlias = tuple[int, bool, float, float, float]  # law, in logs, trials, low and high
_Columns: TypeAlias = tuple[Floats | None, ...]  # x, low, high, entry and weights

# The ufuncs, by what they take and give. They broadcast their arguments.
@type_check_only
class _Unary(Protocol):
    def __call__(self, x: _Operand, /) -> Floats: ...

@type_check_only
class _Binary(Protocol):
    def __call__(self, x: _Operand, y: _Operand, /) -> Floats: ...

@type_check_only
class _Quaternary(Protocol):
    def __call__(self, x: _Operand, a: _Operand, b: _Operand, c: _Operand, /) -> Floats: ...

@type_check_only
class _UnaryToPair(Protocol):
    def __call__(self, x: _Operand, /) -> tuple[Floats, Floats]: ...

@type_check_only
class _BinaryToPair(Protocol):
    def __call__(self, x: _Operand, y: _Operand, /) -> tuple[Floats, Floats]: ...

@type_check_only
class _BinaryToTriple(Protocol):
    def __call__(self, x: _Operand, y: _Operand, /) -> tuple[Floats, Floats, Floats]: ...

@type_check_only
class _UnaryRoot(Protocol):
    def __call__(self, x: _Operand, max_steps: float, /) -> tuple[Floats, _Steps]: ...

@type_check_only
class _BinaryRoot(Protocol):
    def __call__(self, x: _Operand, y: _Operand, max_steps: float, /) -> tuple[Floats, _Steps]: ...

@type_check_only
class _TernaryRoot(Protocol):
    def __call__(
        self, x: _Operand, y: _Operand, z: _Operand, max_steps: float, /
    ) -> tuple[Floats, _Steps]: ...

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
def vector_math(x: Floats) -> Floats: ...
def readable(array: Array) -> bool: ...
def all_within(values: _Numbers, bounds: _Bounds) -> bool: ...

# special.pxi
log_ratio: _Binary
log_shortfall: _Binary
poisson_divergence: _Binary
gamma_peak: _Unary
poisson_peak: _Unary
digamma_gaps: _UnaryToPair
digamma_drops: _BinaryToPair
resultant: _BinaryToTriple

# gaps.pxi, extremes.pxi, scatter.pxi
def gaps(
    kind: int,
    values: _Numbers,
    weights: _Numbers | None,
    codes: Codes | None,
    n_groups: int,
    bounds: _Bounds,
) -> Floats: ...
def pool_gaps(kind: int, parts: Floats, codes: Codes, n_groups: int) -> Floats: ...
def extremes(
    values: _Numbers, weights: _Numbers | None, codes: Codes | None, n_groups: int, bounds: _Bounds
) -> Floats: ...
def scatter(
    values: _Numbers, weights: _Numbers | None, edges: _Edges, offsets: Floats | None = None
) -> tuple[Floats, Floats, Floats, Floats]: ...

# counts.pxi, encode.pxi, encode_text.pxi
def count_small(values: _Numbers, weights: _Numbers | None) -> tuple[Floats, float] | None: ...
def group_sums(
    values: Floats, weights: _Numbers | None, codes: Codes | None, n_groups: int
) -> Floats: ...
def group_order(codes: Codes, n_groups: int) -> tuple[Ints, Ints]: ...
def encode_records(values: Array) -> tuple[Codes, Codes]: ...
def rank_dense(values: _Numbers, least: int, span: int) -> tuple[Ints, Codes]: ...
def encode_objects(values: Array) -> tuple[Codes, Codes]: ...
def encode_text(column: object) -> tuple[Array, Codes] | None: ...

# roots.pxi
def one_root(solver: object, *constants: Floats | float) -> tuple[Floats, Codes]: ...

solve_gamma_shape: _UnaryRoot
solve_digamma: _BinaryRoot
solve_beta_shape: _BinaryRoot
solve_kappa: _TernaryRoot
solve_log_series: _UnaryRoot

def solve_dirichlet(means: _Operand, gaps: _Operand, max_steps: float) -> tuple[Floats, _Steps]: ...
def solve_size(
    values: Floats, weights: Floats, edges: _Edges, means: Floats, starts: Floats, max_steps: int
) -> tuple[Floats, _Steps]: ...

# _loops/smooth
class Law(IntEnum):
    NORMAL = 0
    LOGISTIC = 1
    GUMBEL = 2
    GUMBEL_MINIMUM = 3
    EXPONENTIAL = 4
    GEV = 5
    GENERALIZED_PARETO = 6
    STUDENT_T = 7
    BETA_BINOMIAL = 8
    TWEEDIE = 9

class Link(IntEnum):
    POWER_LINK = 0
    LOG_LINK = 1
    LOGIT_LINK = 2
    PROBIT_LINK = 3
    CLOGLOG_LINK = 4

class RowLaw(IntEnum):
    NORMAL_ROWS = 0
    GAMMA_ROWS = 1
    INVERSE_GAUSSIAN_ROWS = 2
    POISSON_ROWS = 3
    NEGATIVE_BINOMIAL_ROWS = 4
    TWEEDIE_ROWS = 5
    BINOMIAL_ROWS = 6
    BETA_ROWS = 7
    SOFTMAX_ROWS = 8
    LOCATED_ROWS = 9

class Depth(IntEnum):
    GRADIENT_ONLY = 0
    WITH_INFORMATION = 1
    WITH_SQUARES = 2

class Verdict(IntEnum):
    CLIMBING = 0
    AT_PEAK = 1
    NO_PEAK = 2
    STUCK = 3
    NO_START = 4

SUMS: np.dtype[np.void]
ASCENT: np.dtype[np.void]
beta_binomial_log_mass: _Quaternary
tweedie_log_density: _Quaternary

def expand_rows(
    form: _Form, columns: _Columns, edges: _Edges, points: Floats, with_outer: bool
) -> Records: ...
def start_ascents(
    form: _Form,
    columns: _Columns,
    edges: _Edges,
    given: Floats,
    free: tuple[bool, ...],
    extremes: Floats,
    tolerance: float,
) -> Records: ...
def advance_ascents(form: _Form, ascents: Records, sums: Records) -> None: ...
def finish_ascents(
    form: _Form,
    columns: _Columns,
    edges: _Edges,
    ascents: Records,
    route: list[bytes] | None = None,
) -> None: ...
def upper_ends(x: Floats, event: _Numbers) -> Floats: ...
def typical_values(low: Floats, high: Floats, bounds: _Bounds) -> Floats: ...

# resampling.pxi
def random_places(seeds: _Words, n: int, count: int) -> Ints: ...
def edf_distances(
    lower: Floats, upper: Floats, before: Floats | None, levels: Floats
) -> Floats: ...

# logsumexp.pxi
def logsumexp_rows(values: _Numbers, out: Floats) -> None: ...

# losses.pxi, descent.pxi
sphere_peak: _Binary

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
    def __init__(self, size: int, python: Callable[[Floats], tuple[float, Floats]]) -> None: ...
    @property
    def size(self) -> int: ...
    def __call__(self, x: Floats) -> tuple[float, Floats]: ...

@final
class LossSum(Function):
    def __init__(self, terms: Sequence[tuple[int, float, int, Floats]], free: Bools) -> None: ...

def descend(
    function: Function, path: Floats, trace: Floats, step: float, search: bool, tol: float
) -> tuple[int, Descent, float]: ...

# random.pxi, factors.pxi, elimination.pxi, clique_tiles.pxi, local_updates.pxi
PACK: int
STREAM_WORDS: int

def random_words(seeds: _Words, count: int) -> list[int]: ...

@final
class Factors:
    n_vars: int
    n_factors: int
    n_cells: int
    n_states: int
    widest: int
    def __init__(self, cards: ArrayLike, edges: ArrayLike, scopes: ArrayLike) -> None: ...
    def count(self, rows: Codes, weights: Floats | None) -> Floats: ...
    def score(self, tables: Floats, rows: Codes) -> Floats: ...

class Sweep(IntEnum):
    SUM = 0
    MAXIMISE = 1
    SPREAD = 2

@final
class Tree:
    n_messages: float
    n_entries: float
    def __init__(self, graph: Factors, order: Codes | Ints, tables: Floats) -> None: ...
    def plan(self, evidence: Codes, max_memory: float) -> bool: ...
    def advance(
        self, sweep: int, counts: Floats | None, marginals: Floats | None, budget: float
    ) -> bool: ...
    def log_total(self) -> float: ...
    def sample(self, n: int, seeds: _Words | None) -> Codes: ...
    def each_row(
        self,
        rows: Codes,
        weights: Floats | None,
        sweep: int,
        totals: Floats,
        counts: Floats | None,
        marginals: Floats | None,
        max_memory: float,
        budget: float,
        seeds: _Words | None = None,
    ) -> int: ...

def walsh_stages(values: Floats, first: int, last: int) -> None: ...
def gibbs_factors(
    graph: Factors,
    tables: Floats,
    moving: Codes,
    states: Codes,
    seeds: _Words,
    betas: Floats,
    kept: Codes | None,
    isolated: Tree | None = None,
    blocks: tuple[Tree, ...] = (),
) -> None: ...
def gibbs_gaps(
    graph: Factors, tables: Floats, gaps: _Marks, rows: Codes, seeds: _Words, sweeps: int
) -> None: ...

# ising_graph.pxi, ising_lattice.pxi, clusters.pxi
SPIN_LANES: int

def colour_graph(edges: _Edges, neighbours: Codes) -> Codes: ...
def lanes_of_ends(ends: Codes, first_lanes: _Edges) -> Codes: ...

@final
class SpinPacks:
    def __init__(
        self,
        edges: _Edges,
        neighbours: Codes | Ints,
        fields: Floats,
        couplings: Floats,
        reach: Ints,
        present: Floats,
    ) -> None: ...
    def sweep(
        self,
        states: NDArray[np.float32],
        seeds: _Words,
        start: int,
        stop: int,
        betas: Floats,
        sums: Floats | None,
        kept: NDArray[np.int8] | None,
    ) -> None: ...

@final
class SpinLattice:
    half: int
    margin: int
    size: int
    def __init__(
        self,
        beside: Ints,
        parities: NDArray[np.integer],
        length: int,
        wraps: bool,
        copies: int,
        field: float,
        coupling: float,
    ) -> None: ...
    def sweep(
        self,
        states: NDArray[np.int8],
        seeds: _Words,
        start: int,
        stop: int,
        betas: Floats,
        sums: Floats | None,
    ) -> None: ...

@final
class Clusters:
    def __init__(
        self, n_sites: int, n_states: int, pairs: Ints, couplings: Floats, fields: Floats | None
    ) -> None: ...
    def sweep(self, states: Codes, seeds: _Words, betas: Floats, sums: Floats | None) -> None: ...

# mean_field.pxi, factor_messages.pxi, spin_messages.pxi
def mean_field_sweeps(
    graph: Factors, tables: Floats, moving: Codes, q: Floats, stale: _Marks, sweeps: int, tol: float
) -> bool: ...
def mean_log_weight(graph: Factors, tables: Floats, q: Floats) -> float: ...
def spin_mean_field_sweeps(
    packs: SpinPacks, means: Floats, stale: _Marks, sweeps: int, tol: float
) -> bool: ...
def factors_by_breadth(graph: Factors) -> Codes: ...

@final
class FactorMessages:
    def __init__(
        self, graph: Factors, tables: Floats, beliefs: Floats, floor: float, maximises: bool
    ) -> None: ...
    def run(self, order: Codes, sweeps: int, damping: float, tol: float) -> bool: ...
    def log_totals(self, order: Codes) -> float: ...
    def decode(self, order: Codes) -> Codes: ...

@final
class SpinMessages:
    def __init__(self, packs: SpinPacks, end_lanes: Codes) -> None: ...
    def run(self, sweeps: int, maximises: bool, damping: float, tol: float) -> bool: ...
    def beliefs(self) -> tuple[Floats, float]: ...

# family_counts.pxi, best_parents.pxi, orders.pxi, graphical_lasso.pxi
@final
class CodedColumns:
    def __init__(
        self, codes: NDArray[np.uint16], cards: ArrayLike, weights: Floats | None, unit: float
    ) -> None: ...
    def scores(self, family: Codes, others: Codes, prior: float) -> Floats: ...
    def score(self, family: list[int], prior: float) -> float: ...
    def collapsed(self, columns: Codes, most: int) -> CodedColumns | None: ...

def residual_variances(
    cov: Floats, family: Codes, others: Codes | None, floors: Floats
) -> Floats: ...

@final
class BestParents:
    scorer: Callable[[list[int]], float]
    def __init__(
        self,
        scorer: Callable[[list[int]], float],
        required: int,
        start: int,
        most: int,
        tolerance: float,
    ) -> None: ...

@final
class Orders:
    def __init__(
        self, families: Sequence[BestParents], ranks: ArrayLike, tolerance: float, seeds: _Words
    ) -> None: ...
    def connect(self, edges: _Edges, fields: _Words) -> None: ...
    def parents(self) -> list[int]: ...
    def total(self) -> float: ...
    def climb(self, nodes: Codes) -> None: ...
    def kick(self, pivot: int, movers: list[int]) -> None: ...

def graphical_lasso_columns(
    target: Floats,
    penalties: Floats,
    cov: Floats,
    slopes: Floats,
    residuals: Floats,
    start: int,
    stop: int,
    exactly: bool,
) -> float: ...

# pseudolikelihood.pxi
def pack_spins(values: _Numbers, low: float, high: float) -> _Words | None: ...
def count_pairs(
    words: _Words, pairs: Ints | NDArray[np.int64], weights: Floats | None
) -> Floats: ...
def logistic_conditionals(
    bits: NDArray[np.uint8], weights: Floats, coefficients: Floats, curved: bool
) -> tuple[float, Floats, Floats]: ...
def factor_conditionals(
    graph: Factors, tables: Floats, rows: Codes, weights: Floats, by_row: bool
) -> tuple[float, Floats]: ...
def site_slopes(graph: Factors, tables: Floats, state: Codes) -> tuple[Floats, Ints, Ints]: ...

# gaussians.pxi, chains.pxi
class Stage(IntEnum):
    FUSED = 0
    SCORES = 1
    WEIGHED = 2

# The log-likelihood, and each component's weight, first moments and second moments.
_GaussianSums: TypeAlias = tuple[float, Floats, Floats, Floats]

@overload
def gaussian_pass(
    values: _Numbers,
    weights: _Numbers | None,
    means: Floats,
    factors: Floats,
    offsets: Floats,
    stage: Literal[Stage.SCORES],
    table: Floats | None,
) -> tuple[()] | None: ...
@overload
def gaussian_pass(
    values: _Numbers,
    weights: _Numbers | None,
    means: Floats,
    factors: Floats,
    offsets: Floats,
    stage: Literal[Stage.FUSED, Stage.WEIGHED],
    table: Floats | None,
) -> _GaussianSums | None: ...
@overload
def gaussian_pass(
    values: _Numbers,
    weights: _Numbers | None,
    means: Floats,
    factors: Floats,
    offsets: Floats,
    stage: int,
    table: Floats | None,
) -> _GaussianSums | tuple[()] | None: ...
def responsibilities(scores: Floats) -> Floats: ...
def fill_gaussian(
    x: Floats, mean: Floats, precision: Floats, weights: Floats | None
) -> tuple[Floats, Floats]: ...
def forward_backward(
    table: Floats,
    edges: _Edges,
    initial: Floats,
    transition: Floats,
    weights: Floats | None,
    steps: Floats | None,
) -> tuple[Floats, Floats]: ...
def smooth_windows(
    scores: Floats,
    windows: _Edges,
    weights: Floats,
    initial: Floats,
    transition: Floats,
    lend: Callable[[int], Floats],
) -> tuple[float, Floats, Floats, Floats] | None: ...

@disjoint_base
class Steps:
    has_slopes: bool

@final
class Climb:
    n: float
    def __init__(self, steps: Steps, accelerate: bool) -> None: ...
    @property
    def present(self) -> int: ...
    @property
    def n_iter(self) -> int: ...
    @property
    def objective(self) -> float: ...
    @property
    def gain_left(self) -> float: ...
    def trace(self) -> Floats: ...
    def advance(self, until: int, enough: float) -> None: ...

_Flags: TypeAlias = NDArray[np.int8]

def floored_covariances(stack: Floats, floors: Floats) -> tuple[Floats, _Flags]: ...

@final
class FlatModel:
    def __init__(
        self,
        k: int,
        chain: bool,
        diagonal: bool,
        covariance: str,
        floors: Floats,
        n_counts: int,
        label_sizes: Sequence[int],
        given: Floats,
        pseudocount: float,
    ) -> None: ...
    def maximise(self, point: Floats, sums: Floats) -> tuple[Floats, _Flags]: ...
    def position(self, origin: Floats, point: Floats) -> Floats: ...
    def slopes(self, point: Floats, sums: Floats) -> Floats: ...
    def moved(self, origin: Floats, position: Floats) -> Floats: ...
    def rescaled(self, point: Floats) -> Floats: ...
    def log_prior(self, point: Floats) -> float: ...

@final
class FlatRows:
    def __init__(
        self,
        numbers: _Numbers,
        has_gaps: bool,
        lines: _Numbers,
        counts: Floats | None,
        base: Floats | None,
        weights: _Numbers | None,
        known: Codes | None,
        edges: _Edges | None,
    ) -> None: ...

@final
class FlatPass:
    def __init__(self, model: FlatModel, rows: FlatRows) -> None: ...
    def write_scores(self, point: Floats, table: Floats) -> None: ...
    def mix(self, point: Floats) -> Floats: ...
    def weigh(self, point: Floats, shares: Floats) -> Floats: ...

@final
class FlatSteps(Steps):
    def __init__(self, model: FlatModel, rows: FlatRows, start: Floats) -> None: ...
    @property
    def slots(self) -> Floats: ...
    @property
    def sums(self) -> Floats: ...
    @property
    def flags(self) -> _Flags: ...
    @property
    def counts(self) -> Floats: ...

def row_derivatives(
    law: tuple[object, ...], columns: tuple[_Numbers | None, ...], eta: Floats
) -> Floats: ...
def linear_predictors(
    columns: tuple[object, ...],
    coefficients: Floats,
    centres: Floats,
    bases: Floats | None,
    of_magnitudes: bool,
) -> Floats: ...
def design_sums(
    columns: tuple[object, ...],
    coefficients: Floats,
    centres: Floats,
    bases: Floats | None,
    targets: tuple[_Numbers | None, ...],
    weights: _Numbers | None,
    law: tuple[object, ...] | None,
    given: Floats | None,
    n_narrow: int,
    depth: Depth,
) -> Floats: ...
def inverse_roots(matrices: Floats, scales: Floats) -> tuple[Floats, Floats]: ...
def lasso_sweeps(
    matrix: Floats, diagonal: Floats, penalties: Floats, point: Floats, slope: Floats, n_sweeps: int
) -> float: ...

CHUNK_ROWS: int

def k_means(
    chunks: Floats, weights: Floats, uniforms: Floats, steps: int
) -> tuple[Codes, float]: ...
def least_fill_order(
    edges: _Edges, neighbours: Codes, cards: Floats, weighted: bool, noise: Floats, limit: float
) -> Codes: ...
def viterbi(table: Floats, edges: _Edges, initial: Floats, transition: Floats) -> Ints: ...
def walk_chain(cumulative: Floats, uniforms: Floats, edges: _Edges) -> Ints: ...
def ancestral(
    graph: Factors, cumulative: Floats, order: Codes, rows: Codes, seeds: _Words
) -> None: ...
