/* A pack is as many doubles as one vector register holds. Arithmetic on packs is written with
   the ordinary operators, so a loop over them is vector code whatever the optimiser decides. */
#ifndef EXPFAM_PACKS_H
#define EXPFAM_PACKS_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* clang-cl has the extensions, though it does not define __GNUC__. */
#if !defined(__GNUC__) && !defined(__clang__)
#error "expfam needs the vector extensions of GCC or Clang; on Windows, use clang-cl"
#endif

#ifdef __AVX2__
#include <immintrin.h>
#define WIDTH 4
#else
#define WIDTH 2
#endif

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#define PACKED static inline __attribute__((always_inline))
typedef double Pack __attribute__((vector_size(8 * WIDTH)));
typedef uint64_t Bits __attribute__((vector_size(8 * WIDTH)));
#define MASK(comparison) ((Bits)(comparison))
#define lane(pack, j) ((pack)[j])
#define prefetch(base, bytes) __builtin_prefetch((const void *)((uintptr_t)(base) + (bytes)))

#define bits_lane lane
#define is_below(a, b) MASK((a) < (b))
#define is_at_most(a, b) MASK((a) <= (b))
#define is_equal(a, b) MASK((a) == (b))

PACKED Pack splat(double x) { Pack zero = {0}; return x - zero; }
PACKED Pack load_pack(const double *x) { Pack p; memcpy(&p, x, sizeof p); return p; }
PACKED void store_pack(void *out, Pack p) { memcpy(out, &p, sizeof p); }
PACKED Bits bits_of(Pack p) { Bits b; memcpy(&b, &p, sizeof b); return b; }
PACKED Pack from_bits(Bits b) { Pack p; memcpy(&p, &b, sizeof p); return p; }

/* Keeps a pack in a register, where a compiler would load it again for each use. */
PACKED Pack held(Pack p) {
#ifdef __x86_64__
    __asm__("" : "+x"(p));
#endif
    return p;
}

/* The first of n values, repeating the last where fewer than a pack are left. */
PACKED Pack load_upto(const double *x, ptrdiff_t n) {
    Pack p = splat(0);
    if (n >= WIDTH) return load_pack(x);
    for (int j = 0; j < WIDTH; j++) lane(p, j) = x[j < n ? j : n - 1];
    return p;
}

PACKED Pack load_at(const double *x, const int32_t *places) {
    Pack p = splat(0);
    for (int j = 0; j < WIDTH; j++) lane(p, j) = x[places[j]];
    return p;
}

/* least and greatest give b where either is NaN. */
#if WIDTH == 4
PACKED Pack choose(Bits mask, Pack a, Pack b) { return _mm256_blendv_pd(b, a, (Pack)mask); }
#define any_lane(mask) (_mm256_movemask_pd((Pack)(mask)) != 0)
#define lane_flags(mask) _mm256_movemask_pd((Pack)(mask))
#define least_of _mm256_min_pd
#define greatest_of _mm256_max_pd
#else
PACKED Pack choose(Bits mask, Pack a, Pack b) {
    return from_bits((mask & bits_of(a)) | (~mask & bits_of(b)));
}
PACKED int any_lane(Bits mask) { return (mask[0] | mask[1]) != 0; }
PACKED int lane_flags(Bits mask) { return (mask[0] & 1) | (mask[1] & 2); }
#ifdef __SSE2__
#include <emmintrin.h>
#define least_of _mm_min_pd
#define greatest_of _mm_max_pd
#else
PACKED Pack least_of(Pack a, Pack b) { return choose(is_below(a, b), a, b); }
PACKED Pack greatest_of(Pack a, Pack b) { return choose(is_below(b, a), a, b); }
#endif
#endif

#endif
