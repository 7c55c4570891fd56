/* A vector register as floats, twice as many as a pack has doubles. */
#ifndef EXPFAM_SINGLES_H
#define EXPFAM_SINGLES_H

#include "packs.h"

#define LANES (2 * WIDTH)
typedef float Singles __attribute__((vector_size(4 * LANES)));
typedef uint32_t SingleBits __attribute__((vector_size(4 * LANES)));

#define single_lane lane
#define singles_below(a, b) MASK((a) < (b))

PACKED Singles splat_single(float x) { Singles zero = {0}; return x - zero; }
PACKED Singles load_singles(const float *x) { Singles s; memcpy(&s, x, sizeof s); return s; }
PACKED void store_singles(float *out, Singles s) { memcpy(out, &s, sizeof s); }

PACKED Singles singles_at(const float *x, const int32_t *places) {
    Singles s = {0};
    for (int j = 0; j < LANES; j++) lane(s, j) = x[places[j]];
    return s;
}

/* WIDTH floats as a pack. */
PACKED Pack widened(const float *x) {
#ifdef __aarch64__
    return vcvt_f64_f32(vld1_f32(x)); /* GCC would convert them one at a time */
#else
    typedef float Half __attribute__((vector_size(4 * WIDTH)));
    Half half;
    memcpy(&half, x, sizeof half);
    return __builtin_convertvector(half, Pack);
#endif
}

PACKED Singles single_sizes(Singles x) { return (Singles)((SingleBits)x & 0x7fffffffu); }

/* -1 or +1, opposite to the sign of x. */
PACKED Singles opposite_signs(Singles x) {
    return (Singles)((~(SingleBits)x & 0x80000000u) | 0x3f800000u);
}

/* Multiples of 2^-23 from 0 to just under 1. */
PACKED Singles single_fractions(Bits random) {
    return (Singles)(((SingleBits)random >> 9) | 0x3f800000u) - 1.0f;
}

PACKED Singles clamped_singles(Singles x, float limit) {
#if WIDTH == 4
    return _mm256_max_ps(_mm256_min_ps(x, splat_single(limit)), splat_single(-limit));
#elif defined(__aarch64__)
    return vmaxnmq_f32(vminnmq_f32(x, splat_single(limit)), splat_single(-limit));
#else
    SingleBits inside = (SingleBits)(single_sizes(x) < limit);
    SingleBits edge = (SingleBits)(opposite_signs(x) * -limit);
    return (Singles)((inside & (SingleBits)x) | (~inside & edge));
#endif
}

/* exp of x within +-80, to 6e-5 of its value. */
PACKED Singles rough_exp(Singles x) {
    Singles rounded = x * 1.44269504f + 0x1.8p23f;
    Singles r = x - (rounded - 0x1.8p23f) * 0.693147181f;
    Singles series = (1.0f + r) + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24)));
    return series * (Singles)(((SingleBits)rounded + 127u) << 23);
}

#if WIDTH == 4
#define every_single(mask) (_mm256_movemask_ps((Singles)(mask)) == 0xff)
#else
#define every_single(mask) (!any_lane(~(mask)))
#endif

#endif
