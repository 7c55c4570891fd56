"""The compiled loops. Each checks its arguments, then runs without the GIL and keeps no state."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc cimport math
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, M_PI, NAN, fabs, isfinite, isnan, sqrt
from libc.stdint cimport (
    INT32_MAX,
    int8_t,
    int16_t,
    int32_t,
    int64_t,
    uint8_t,
    uint16_t,
    uint32_t,
    uint64_t,
)
from libc.stdlib cimport free, realloc
from libc.string cimport memchr, memcmp, memcpy, memmove, memset

import numpy as np

cnp.import_array()

include "_loops/packs.pxi"
include "_loops/vector_math.pxi"
include "_loops/special.pxi"
include "_loops/arrays.pxi"
include "_loops/tiles.pxi"
include "_loops/gap_terms.pxi"
include "_loops/gap_shortcuts.pxi"
include "_loops/gaps.pxi"
include "_loops/extremes.pxi"
include "_loops/scatter.pxi"
include "_loops/counts.pxi"
include "_loops/encode.pxi"
include "_loops/roots.pxi"
include "_loops/logsumexp.pxi"
include "_loops/losses.pxi"
include "_loops/descent.pxi"
include "_loops/random.pxi"
include "_loops/factors.pxi"
include "_loops/least_fill.pxi"
include "_loops/elimination.pxi"
include "_loops/clique_tiles.pxi"
include "_loops/local_updates.pxi"
include "_loops/ising_graph.pxi"
include "_loops/ising_lattice.pxi"
include "_loops/spin_bits.pxi"
include "_loops/pseudolikelihood.pxi"
include "_loops/shares.pxi"
include "_loops/gaussians.pxi"
include "_loops/gaussian_gaps.pxi"
include "_loops/chains.pxi"
include "_loops/windows.pxi"
