"""The compiled loops. Each checks its arguments, then runs without the GIL and keeps no state."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc cimport math
from libc.float cimport DBL_EPSILON, DBL_MAX, DBL_MIN
from libc.math cimport INFINITY, M_PI, NAN, fabs, isfinite, isnan, sqrt
from libc.stdint cimport (
    INT32_MAX,
    UINT32_MAX,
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

include "_loops/base/packs.pxi"
include "_loops/base/vector_math.pxi"
include "_loops/base/special.pxi"
include "_loops/base/arrays.pxi"
include "_loops/base/tiles.pxi"
include "_loops/base/small_matrices.pxi"
include "_loops/statistics/gap_terms.pxi"
include "_loops/statistics/gap_shortcuts.pxi"
include "_loops/statistics/gaps.pxi"
include "_loops/statistics/extremes.pxi"
include "_loops/statistics/scatter.pxi"
include "_loops/statistics/counts.pxi"
include "_loops/base/encode.pxi"
include "_loops/base/encode_text.pxi"
include "_loops/statistics/roots.pxi"
include "_loops/base/logsumexp.pxi"
include "_loops/statistics/losses.pxi"
include "_loops/statistics/descent.pxi"
include "_loops/base/random.pxi"
include "_loops/smooth/jets.pxi"
include "_loops/smooth/location_scale.pxi"
include "_loops/smooth/beta_binomial.pxi"
include "_loops/smooth/tweedie.pxi"
include "_loops/smooth/expansion.pxi"
include "_loops/smooth/steps.pxi"
include "_loops/smooth/ascent.pxi"
include "_loops/smooth/ends.pxi"
include "_loops/regression/row_tiles.pxi"
include "_loops/regression/mean_laws.pxi"
include "_loops/regression/located_rows.pxi"
include "_loops/regression/row_laws.pxi"
include "_loops/regression/design_tiles.pxi"
include "_loops/regression/design_sums.pxi"
include "_loops/regression/quadratics.pxi"
include "_loops/statistics/resampling.pxi"
include "_loops/graphs/factors.pxi"
include "_loops/graphs/least_fill.pxi"
include "_loops/graphs/elimination.pxi"
include "_loops/graphs/clique_tiles.pxi"
include "_loops/graphs/local_updates.pxi"
include "_loops/graphs/ising_graph.pxi"
include "_loops/graphs/ising_lattice.pxi"
include "_loops/graphs/spin_bits.pxi"
include "_loops/graphs/clusters.pxi"
include "_loops/graphs/mean_field.pxi"
include "_loops/graphs/factor_messages.pxi"
include "_loops/graphs/spin_messages.pxi"
include "_loops/graphs/pseudolikelihood.pxi"
include "_loops/graphs/family_counts.pxi"
include "_loops/graphs/best_parents.pxi"
include "_loops/graphs/orders.pxi"
include "_loops/graphs/graphical_lasso.pxi"
include "_loops/latent/shares.pxi"
include "_loops/latent/gaussians.pxi"
include "_loops/latent/gaussian_gaps.pxi"
include "_loops/latent/chains.pxi"
include "_loops/latent/windows.pxi"
include "_loops/latent/secants.pxi"
include "_loops/latent/climb.pxi"
include "_loops/latent/lookups.pxi"
include "_loops/latent/floors.pxi"
include "_loops/latent/flat_plan.pxi"
include "_loops/latent/flat_chart.pxi"
include "_loops/latent/flat_model.pxi"
include "_loops/latent/flat_pass.pxi"
include "_loops/latent/k_means.pxi"
